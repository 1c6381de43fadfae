"""Screen one source file of a film. Start at `sources`, which dispatches by source type."""
