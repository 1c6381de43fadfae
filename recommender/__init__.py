"""The Django project: the catalogue, background jobs, pages, API and commands."""
