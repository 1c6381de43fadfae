"""Train and evaluate the ranking model."""
