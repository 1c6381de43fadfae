"""Scan a library's directories, and parse file names and NFO files. Does not use the database."""
