"""Train and evaluate the topic models."""
