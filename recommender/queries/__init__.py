"""Read-only queries. Those that list films are restricted by an access context."""
