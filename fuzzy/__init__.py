"""Mamdani fuzzy inference from four content scores to one score of 1-100. Independent of Django and of
`classifiers`.
"""
