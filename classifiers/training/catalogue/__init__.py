"""Collect the facts of every film in the public datasets, and write the shipped catalogue."""
