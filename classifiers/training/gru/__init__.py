"""Train and evaluate the offence GRU."""
