"""Estimate a film's levels of violence, language, fright, sex and substances, with their uncertainty."""
