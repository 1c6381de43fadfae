"""Compute a film's verdict from its evidence. Does not use the database."""
