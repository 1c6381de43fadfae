"""Rank films for a user from ratings, their order in time, genres and text."""
