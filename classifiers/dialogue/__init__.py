"""Extract a film's dialogue from subtitle files, embedded tracks, bitmap subtitles and speech."""
