"""The metadata and genres of every film in the database as arrays."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property

import numpy as np
from django.db import connection

from classifiers.catalogue.films import find_indexes_in_sorted_array, load_catalogue, parse_imdb_number
from recommender.catalogue.search import AliasSearchIndex, TitleSearchIndex, index_catalogue_aliases
from recommender.models import Film
from recommender.verdicts.decision import get_certificate_age

METADATA_SQL = """
    SELECT title, CAST(genres AS text), certificate, CASE WHEN is_in_catalogue THEN imdb_id END,
        id, COALESCE(original_copy_id, id), year, COALESCE(runtime, catalogue_runtime),
        directory IS NOT NULL, directory IS NOT NULL AND NOT is_sample,
        type = 'series', COALESCE(series_id, 0)
    FROM recommender_film ORDER BY id
"""
"""Raw SQL, because the ORM would parse the same genres again for every film."""
METADATA_BATCH_SIZE = 1000
NUMERIC_COLUMN_COUNT = 10
GENRE_DISPLAY_NAMES = {
    "Children": "Family",
    "Science Fiction": "Sci-Fi",
    "Film Noir": "Film-Noir",
    "Imax": "",
}

GenreTuple = tuple[str, ...]


@dataclass(frozen=True, eq=False)
class GenreTable:
    """The genres of every film in the catalogue."""

    known_genres: Sequence[GenreTuple]
    """The genres from metadata, indexed by catalogue row."""
    estimated_genres: dict[int, GenreTuple] = field(default_factory=dict)
    """The estimated genres by row, for films with no known genre."""

    @cached_property
    def genres_by_row(self) -> list[GenreTuple]:
        return [
            genre_names or self.estimated_genres.get(row, ())
            for row, genre_names in enumerate(self.known_genres)
        ]

    @cached_property
    def rows_by_genre(self) -> dict[str, np.ndarray]:
        """The catalogue rows of each genre, keyed by its display name."""
        rows_by_combination = defaultdict(list)
        rows: dict[str, list[int]] = defaultdict(list)
        for row, genre_names in enumerate(self.genres_by_row):
            rows_by_combination[genre_names].append(row)
        for genre_names, film_rows in rows_by_combination.items():
            for name in map(str.title, genre_names):
                rows[GENRE_DISPLAY_NAMES.get(name, name)] += film_rows
        return {name: np.array(film_rows) for name, film_rows in sorted(rows.items()) if name}

    def merge_estimates(self, estimates: dict[int, GenreTuple]) -> GenreTable:
        """Return a table that includes `estimates`. If none is new, return `self` to keep caches valid."""
        changed_estimates = {
            row: genre_names
            for row, genre_names in estimates.items()
            if not self.known_genres[row] and genre_names != self.estimated_genres.get(row, ())
        }
        return (
            GenreTable(self.known_genres, self.estimated_genres | changed_estimates)
            if changed_estimates
            else self
        )


class FilmMetadataTable:
    """Film metadata as parallel arrays, shape (films,), sorted by film id. A film's index is its "row".

    `runtimes` are in seconds. Unknown years, runtimes and certificate ages are NaN.
    """

    def __init__(self, revision: str) -> None:
        self.revision = revision
        self.titles: list[str] = []
        self.genres: list[GenreTuple] = []
        # Thousands of films have the same genres, and share one tuple.
        parse_genres = cache(lambda text: tuple(json.loads(text)))
        parse_certificate_age = cache(get_certificate_age)
        numeric_batches = [np.empty((NUMERIC_COLUMN_COUNT, 0))]
        with connection.cursor() as cursor:
            cursor.execute(METADATA_SQL)
            # In batches, because the retained titles would pin the memory of all rows that surround them.
            while rows := cursor.fetchmany(METADATA_BATCH_SIZE):
                titles, genres, certificates, imdb_ids, *numbers = zip(*rows, strict=True)
                self.titles += titles
                self.genres += map(parse_genres, genres)
                numbers += [
                    tuple(map(parse_certificate_age, certificates)),
                    tuple(map(parse_imdb_number, imdb_ids)),
                ]
                numeric_batches.append(np.array(numbers, float))
        ids, original_ids, years, runtimes, has_files, owned, is_series, series_ids, ages, imdb_numbers = (
            np.hstack(numeric_batches)
        )
        self.ids = ids.astype(np.int64)
        self.years, self.runtimes, self.certificate_ages = years.copy(), runtimes.copy(), ages.copy()
        self.has_files_mask, self.owned_mask = has_files > 0, owned > 0
        self.imdb_numbers = imdb_numbers.astype(np.int64)
        """0 for a film that is not in the shipped catalogue, and for a copy."""
        self._original_rows = find_indexes_in_sorted_array(self.ids, original_ids.astype(np.int64))
        self.series_mask, self.episode_mask = is_series > 0, series_ids > 0
        self.episode_rows = np.flatnonzero(self.episode_mask & self.has_files_mask)
        """The rows of the episodes that have files. `episode_series_rows` has their series' rows."""
        self.episode_series_rows = find_indexes_in_sorted_array(
            self.ids, series_ids[self.episode_rows].astype(np.int64)
        )

    def list_episode_rows(self, series_row: int) -> np.ndarray:
        """Return the rows of the series' episodes that have files."""
        return self.episode_rows[self.episode_series_rows == series_row]

    def reduce_to_series(self, mask: np.ndarray) -> np.ndarray:
        """Return a copy of `mask` in which a series is true if any of its episodes that has files is."""
        mask = mask & ~self.series_mask
        mask[self.episode_series_rows[mask[self.episode_rows]]] = True
        return mask

    def expand_to_episodes(self, mask: np.ndarray) -> np.ndarray:
        """Return a mask of the episodes, with files, whose series is true in `mask`."""
        episode_mask = np.zeros_like(mask)
        episode_mask[self.episode_rows] = mask[self.episode_series_rows]
        return episode_mask

    @cached_property
    def title_index(self) -> TitleSearchIndex:
        return TitleSearchIndex(self.titles, self.years)

    @cached_property
    def alias_index(self) -> AliasSearchIndex:
        """The index of the alternative titles in the database, built on the first search."""
        aliases_by_film = dict(Film.objects.exclude(aliases=[]).values_list("pk", "aliases"))
        aliases = {
            (row, title)
            for row, names in zip(
                self.find_rows(aliases_by_film).tolist(), aliases_by_film.values(), strict=True
            )
            for title, _ in names
            if row >= 0
        }
        film_rows = np.array([row for row, _ in aliases], np.int32)
        return AliasSearchIndex([title for _, title in aliases], film_rows, self.years)

    @cached_property
    def _catalogue_rows(self) -> np.ndarray:
        """Each film's row in the shipped catalogue, or -1."""
        return find_indexes_in_sorted_array(load_catalogue().imdb_numbers, self.imdb_numbers)

    def compute_search_distances(self, query: str) -> np.ndarray:
        """Return each film's smallest search distance from `query` over its titles, shape (films,).

        A copy inherits its original's aliases.
        """
        catalogue = load_catalogue()
        # Index -1, for a film that is not in the catalogue, selects the appended infinity.
        shipped_distances = np.append(index_catalogue_aliases(catalogue).compute_distances(query), np.inf)
        alias_distances = np.minimum(
            self.alias_index.compute_distances(query), shipped_distances[self._catalogue_rows]
        )
        distances: np.ndarray = np.minimum(
            self.title_index.compute_distances(query), alias_distances[self._original_rows]
        )
        return distances

    def find_rows(self, film_ids: Iterable[int]) -> np.ndarray:
        """Return the row of each of `film_ids`, or -1 for an unknown id."""
        requested_ids = np.fromiter((pk if 0 < pk < 2**63 else 0 for pk in film_ids), np.int64)
        return find_indexes_in_sorted_array(self.ids, requested_ids)

    def build_mask(self, film_ids: Iterable[int]) -> np.ndarray:
        """Return a boolean array, shape (films,), that is true for `film_ids`. Unknown ids are ignored."""
        rows, mask = self.find_rows(film_ids), np.zeros(len(self.ids), bool)
        mask[rows[rows >= 0]] = True
        return mask
