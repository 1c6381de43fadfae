"""Read the shipped catalogue: the plain facts of every film that Matinee knows."""
