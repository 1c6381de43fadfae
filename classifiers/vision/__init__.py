"""Detect shots, select key frames, and classify frames and scenes."""
