"""Train and evaluate the frame head."""
