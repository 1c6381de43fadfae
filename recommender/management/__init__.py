"""The `matinee` commands, and the code that they share."""
