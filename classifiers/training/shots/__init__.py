"""Train and evaluate the shot boundary detector."""
