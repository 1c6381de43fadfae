"""Train and evaluate the genre classifiers."""
