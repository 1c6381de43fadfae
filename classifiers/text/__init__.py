"""Detect profanity, offence and the language of English text, and read film reviews."""
