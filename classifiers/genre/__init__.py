"""Estimate a film's genres from its subtitles, poster and video."""
