"""Merge IMDb's catalogue, the MPA's ratings, the labelled films and MovieLens into one record a film."""

import csv
import lzma
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from classifiers.catalogue.films import CatalogueFilm, save_catalogue
from classifiers.core.files import read_table
from classifiers.core.formatting import move_article_to_front
from classifiers.levels import certificates, descriptors, rating_boards
from classifiers.training.catalogue import imdb
from classifiers.training.datasets import (
    RESERVED_DIVISOR,
    compute_cache_key,
    compute_with_pickle_cache,
    require_data_path,
)

LABELLED_FILMS_FILE = "films.csv.xz"
MOVIELENS_FILES = ("ml-latest-small/links.csv", "ml-latest-small/movies.csv")
MOVIELENS_TITLE_PATTERN = re.compile(r"(?P<title>.+?)(?: \(.*\))? \((?P<year>\d{4})\)")
"""MovieLens writes `Postman, The (Postino, Il) (1994)`."""
PORNOGRAPHY_GENRE = "Adult"


@dataclass(frozen=True, slots=True)
class FilmFacts(CatalogueFilm):
    """A film's catalogue fields, and other people's material that is for training and must not ship."""

    votes: int = 0
    subgenres: tuple[str, ...] = ()
    """Without the names in `genres`."""
    keywords: tuple[str, ...] = ()
    plot: str = ""
    reason: str = ""
    """The MPA's sentence, from which `descriptors` are parsed. Empty if no rating is joined."""
    similar_ids: tuple[str, ...] = ()
    guide_grades: Mapping[str, int] = field(default_factory=dict)
    """The known Parents Guide grades, 0-3, by content category. Empty for a reserved film."""


class _Listing(NamedTuple):
    """A film's row in MovieLens or in `LABELLED_FILMS_FILE`."""

    title: str
    year: int
    genres: tuple[str, ...]
    certificate: str = ""
    plot: str = ""
    tmdb_id: int | None = None


def is_reserved_film(imdb_id: str) -> bool:
    """Return whether a film is in the reserved test set, whose content must never be trained on."""
    return int(imdb_id.removeprefix("tt")) % RESERVED_DIVISOR == 0


def load_film_facts(data_directory: Path) -> dict[str, FilmFacts]:
    """Return the facts of every film in the datasets, by IMDb id. The result is cached on disk."""
    file_names = (imdb.IMDB_CATALOGUE_FILE, imdb.MPA_RATINGS_FILE, LABELLED_FILMS_FILE, *MOVIELENS_FILES)
    cache_key = compute_cache_key(
        [require_data_path(data_directory, name).stat().st_size for name in file_names],
        [CatalogueFilm.__slots__, FilmFacts.__slots__],
        *(imdb, certificates, rating_boards, descriptors, _merge_datasets, _build_facts),
    )
    return compute_with_pickle_cache("film_facts", cache_key, lambda: _merge_datasets(data_directory))


def select_catalogue_films(facts: Mapping[str, FilmFacts]) -> list[FilmFacts]:
    """Return the films that ship, in ascending order of IMDb number."""
    films = (film for film in facts.values() if PORNOGRAPHY_GENRE not in film.genres)
    return sorted(films, key=lambda film: int(film.imdb_id.removeprefix("tt")))


def split_genres(text: str) -> tuple[str, ...]:
    return tuple(genre for genre in text.split("|") if genre not in ("", "IMAX", "(no genres listed)"))


def _merge_datasets(data_directory: Path) -> dict[str, FilmFacts]:
    catalogue = imdb.load_imdb_catalogue(data_directory)
    listings: dict[str, list[_Listing]] = defaultdict(list)
    for imdb_id, listing in (
        *_read_labelled_films(data_directory, catalogue),
        *read_movielens_listings(data_directory),
    ):
        listings[imdb_id].append(listing)
    return {
        imdb_id: _build_facts(imdb_id, listings.get(imdb_id, ()), catalogue)
        for imdb_id in sorted({*catalogue.entries, *listings})
    }


def _build_facts(imdb_id: str, listings: Sequence[_Listing], catalogue: imdb.ImdbCatalogue) -> FilmFacts:
    if not (entry := catalogue.entries.get(imdb_id)):
        title, year, genres, _, plot, _ = listings[0]
        entry = imdb.ImdbEntry(imdb_id, title, None, [], year, None, None, [], list(genres), plot)
    certificate = catalogue.resolve_certificate(entry, listings[0].certificate if listings else "")
    rating = catalogue.mpa_ratings.get(imdb_id)
    # The reason for a milder certificate describes an edited version.
    reason = rating.reason if rating and certificate and rating.label == certificate.text else ""
    titles: dict[str, str] = {}
    for title in (*entry.titles, *(listing.title for listing in listings)):
        titles.setdefault(imdb.normalize_title(title), title)
    is_reserved = is_reserved_film(imdb_id)
    guide = {} if is_reserved else entry.guide or {}
    return FilmFacts(
        imdb_id,
        entry.title,
        entry.year,
        genres=tuple(entry.genres),
        runtime=60.0 * entry.runtime if entry.runtime else None,
        tmdb_id=listings[-1].tmdb_id if listings else None,
        aliases=tuple(titles.values())[1:],
        other_years=tuple(sorted({listing.year for listing in listings} - {entry.year})),
        certificate=certificate,
        board_certificates=imdb.list_board_certificates(entry, certificate),
        descriptors=_parse_reason(reason),
        votes=entry.votes,
        subgenres=tuple(name for name in entry.subgenres if name not in entry.genres),
        keywords=tuple(entry.keywords),
        plot=entry.plot or "",
        reason=reason,
        similar_ids=() if is_reserved else tuple(entry.similar or ()),
        guide_grades={category: grade for category, grade in guide.items() if grade is not None},
    )


_parse_reason = cache(descriptors.parse_rating_reason)


def _read_labelled_films(
    data_directory: Path, catalogue: imdb.ImdbCatalogue
) -> Iterator[tuple[str, _Listing]]:
    """Yield the facts, but not the labels, of each row that does not describe a namesake."""
    with lzma.open(data_directory / LABELLED_FILMS_FILE, "rt", encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            entry = catalogue.entries.get(row["imdb_id"])
            if not (entry and imdb.is_namesake_row(row, entry)):
                genres = split_genres(row["genres"])
                listing = _Listing(row["title"], int(row["year"]), genres, row["certificate"], row["plot"])
                yield row["imdb_id"], listing


def read_movielens_listings(data_directory: Path) -> Iterator[tuple[str, _Listing]]:
    links, movies = (read_table(require_data_path(data_directory, name), set()) for name in MOVIELENS_FILES)
    links_by_movie = {row["movieid"]: row for _, row in links}
    for _, row in movies:
        if match := MOVIELENS_TITLE_PATTERN.fullmatch(row["title"]):
            link = links_by_movie[row["movieid"]]
            title, genres = move_article_to_front(match["title"].strip()), split_genres(row["genres"])
            tmdb_id = int(link["tmdbid"]) if link.get("tmdbid") else None
            yield f"tt{link['imdbid']}", _Listing(title, int(match["year"]), genres, tmdb_id=tmdb_id)


def write_catalogue_facts(data_directory: Path) -> None:
    """Write the shipped facts file. Only the fields of `CatalogueFilm` are stored."""
    save_catalogue(list(map(_add_short_title, select_catalogue_films(load_film_facts(data_directory)))))


def _add_short_title(film: FilmFacts) -> FilmFacts:
    """Add the title without its bracketed suffix as an alias, because file names usually omit it."""
    short_title = re.sub(r"(?<=\w) \([^()]+\)$", "", film.title)
    is_known = short_title in (film.title, *film.aliases)
    return film if is_known else replace(film, aliases=(*film.aliases, short_title))
