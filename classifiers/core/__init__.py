"""Errors, data types, configuration, file access and model storage that every classifier shares."""
