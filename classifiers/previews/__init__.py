"""Generate a short preview of a film. Start at `rendering.generate_preview`."""
