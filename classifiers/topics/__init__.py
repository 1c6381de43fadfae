"""Detect the topics that a profile can avoid, from descriptors, tags, subtitles and the catalogue."""
