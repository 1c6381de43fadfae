"""Segment a TV recording into programmes and breaks. Start at `segmentation`."""
