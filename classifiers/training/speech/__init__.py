"""Measure Whisper's errors, and calibrate the levels model for them. Whisper itself is not trained."""
