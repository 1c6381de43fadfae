"""Export verdicts to Kodi, Plex and Jellyfin."""
