"""Train and evaluate the scene classifiers and PADK-means."""
