"""Summaries of a library scan, for assertions."""

from recommender.library.film_files import read_edition_files
from recommender.library.scanner import scan_library
from recommender.library.titles import format_film_name


def scan_films(root):
    """Map each edition's name and label to its files, with source type initials and part numbers."""
    films = {}
    for edition in scan_library(str(root)).editions:
        film = read_edition_files(edition)
        videos = {source.path for source in film.sources if source.source_type == "feature"}
        name = f"{format_film_name(film.names[0].title, film.names[0].year)} {film.edition}".strip()
        assert name not in films
        films[name] = {
            f"{item.source_type[0]} {item.path.name}"
            + (f" {item.part_number}/{item.part_count}" if item.part_count else "")
            for item in film.sources
            if item.source_type == "feature" or item.path not in videos
        }
    return films


def get_skipped_text(root):
    return "\n".join(scan_library(str(root)).skipped)
