"""Rank films for profiles. Ranking only orders films, and never changes which are allowed."""

import threading
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import chain, compress
from weakref import WeakKeyDictionary

import numpy as np

from classifiers.ranking.model import (
    MIN_RELEVANT_STARS,
    HistoryEntry,
    RankingItem,
    RankingModel,
    get_ranking_version,
)
from classifiers.ranking.ranker import Ranker
from classifiers.ranking.vectors import MAX_PLOT_CHARS
from recommender.access.context import AccessContext
from recommender.catalogue.snapshot import CatalogueSnapshot, FilmMetadataTable, GenreTable
from recommender.models import FeedbackMark, RankingModelRecord
from recommender.models.jobs import fetch_rows

RatingHistory = list[HistoryEntry]

FEEDBACK_SQL = 'SELECT film_id, stars, "timestamp", mark FROM recommender_userfeedback WHERE profile_id = %s'
FILM_SQL = "SELECT id, imdb_id, year, SUBSTR(plot, 1, %s) FROM recommender_film WHERE series_id IS NULL"
RATING_BYTES = 400
MIN_SHELF_FILM_COUNT = 4
MAX_SHELF_SOURCE_COUNT = 8
"""The number of liked films that are tried for a shelf, which bounds the home page's time."""
YEAR_MISMATCH_PENALTY = 0.5
"""Added to the search distance of a title candidate whose year differs by more than one."""

_ranker_lock = threading.Lock()
_rankers: WeakKeyDictionary[FilmMetadataTable, dict[str, tuple[Ranker, GenreTable]]] = WeakKeyDictionary()
"""For each metadata table and model revision, the ranker and its genres. Freed with the table."""


def build_ranking_items(metadata: FilmMetadataTable) -> list[RankingItem]:
    """Return the ranking model's input for every film, in row order. An episode's is empty."""
    items = [RankingItem("", "", None, (), "")] * len(metadata.ids)
    films = fetch_rows(FILM_SQL, MAX_PLOT_CHARS)
    rows = metadata.find_rows(film[0] for film in films).tolist()
    for row, (pk, imdb_id, year, plot) in zip(rows, films, strict=True):
        if row >= 0:
            items[row] = RankingItem(
                imdb_id or f"film-{pk}", metadata.titles[row], year, metadata.genres[row], plot
            )
    return items


def get_ranker(catalogue: CatalogueSnapshot) -> Ranker:
    """Return the cached ranker for `catalogue`, rebuilding it if the model or the genres changed."""
    with _ranker_lock:
        rankers_by_revision = _rankers.setdefault(catalogue.metadata, {})
        if catalogue.ranking_revision not in rankers_by_revision:
            rankers_by_revision.clear()  # Free the previous ranker before building the next.
            local_model = _load_local_model()
            ranker = Ranker(build_ranking_items(catalogue.metadata), local_model)
            rankers_by_revision[catalogue.ranking_revision] = (
                ranker.copy_with_genres(catalogue.genres.genres_by_row),
                catalogue.genres,
            )
        ranker, genres = rankers_by_revision[catalogue.ranking_revision]
        if genres is not catalogue.genres:
            ranker = ranker.copy_with_genres(catalogue.genres.genres_by_row)
            rankers_by_revision[catalogue.ranking_revision] = ranker, catalogue.genres
        return ranker


def _load_local_model() -> RankingModel | None:
    """Return the model retrained on this installation's ratings, or None if it is missing or outdated."""
    stored = RankingModelRecord.objects.filter(version=get_ranking_version()).first()
    return RankingModel.from_bytes(bytes(stored.weights)) if stored else None


def build_rating_history(
    metadata: FilmMetadataTable, ratings: Iterable[tuple[int, float, float | None]]
) -> RatingHistory:
    """Convert (film id, stars, timestamp) `ratings` to a history by catalogue row.

    Unknown films and episodes are dropped.
    """
    ratings = list(ratings)
    rows = metadata.find_rows(film_id for film_id, _, _ in ratings).tolist()
    return [
        HistoryEntry(row, stars, time)
        for row, (_, stars, time) in zip(rows, ratings, strict=True)
        if row >= 0 and not metadata.episode_mask[row]
    ]


class UserPreferences:
    """The ratings and marks of one or more profiles.

    Instances are shared between requests and used as cache keys.
    """

    def __init__(
        self,
        catalogue: CatalogueSnapshot,
        histories: dict[str, RatingHistory],
        marks: Sequence[tuple[int, str]] = (),
    ) -> None:
        """`histories` is keyed by display name, which is empty for "you".

        `marks` holds (film id, mark) pairs.
        """
        self._catalogue = catalogue
        self._cache = catalogue.ranking_cache
        self._metadata = catalogue.metadata
        self.histories = {name: history for name, history in histories.items() if history}
        self._rated_rows = {
            name: np.array([rated.index for rated in history]) for name, history in self.histories.items()
        }
        self.rated_mask = np.zeros(len(self._metadata.ids), bool)
        for rows in self._rated_rows.values():
            self.rated_mask[rows] = True
        self.masks_by_mark = {
            mark: self._metadata.build_mask(film_id for film_id, film_mark in marks if film_mark == mark)
            for mark in FeedbackMark
        }
        self.nbytes = self.rated_mask.nbytes * (1 + len(FeedbackMark)) + RATING_BYTES * int(
            self.rated_mask.sum()
        )

    def compute_scores(self) -> np.ndarray:
        """Return the ranking score of every film, shape (films,). Higher is better."""
        return self._cache.get_or_compute((self, "scores"), self._score_films)

    def get_ranking_reasons(self, rows: list[int], visible_mask: np.ndarray) -> list[str]:
        """Return `get_strong_reasons`, with a generic reason for each of `rows` that has none."""
        default_reason = "Ranked by popularity and your taste" if self.histories else "Ranked by popularity"
        return [reason or default_reason for reason in self.get_strong_reasons(rows, visible_mask)]

    def get_strong_reasons(self, rows: list[int], visible_mask: np.ndarray) -> list[str]:
        """Return, for each of `rows`, a reason that names a very similar liked film, or an empty string.

        A liked film outside `visible_mask` is never named.
        """
        reasons: dict[int, str] = {}
        for name in self.histories:
            visible_bytes = visible_mask[self._rated_rows[name]].tobytes()
            profile_reasons = self._cache.get_or_compute_many(
                (self, name, visible_bytes), rows, partial(self._explain_rows, name, visible_bytes)
            )
            reasons = {row: reason for row, reason in profile_reasons.items() if reason} | reasons
        return [reasons.get(row, "") for row in rows]

    @property
    def _ranker(self) -> Ranker:
        return get_ranker(self._catalogue)

    def _score_films(self) -> np.ndarray:
        if len(self.histories) == 1:
            return self._ranker.score_films(*self.histories.values())
        return self._ranker.score_films_for_group(list(self.histories.values()))

    def _explain_rows(self, name: str, visible_bytes: bytes, rows: list[int]) -> dict[int, str]:
        history = list(compress(self.histories[name], visible_bytes))
        liked_rows = self._ranker.explain_scores(history, rows)
        return {
            row: ""
            if liked_row is None
            else f"Because {name or 'you'} liked {self._metadata.titles[liked_row]}"
            for row, liked_row in zip(rows, liked_rows, strict=True)
        }


def load_user_preferences(access: AccessContext) -> UserPreferences:
    """Return the viewing profiles' preferences. Feedback is queried on every call, and is the cache key."""
    catalogue = access.catalogue
    feedback_by_name = {
        profile.name if access.view_as_name else "": tuple(fetch_rows(FEEDBACK_SQL, profile.pk))
        for profile in access.viewing_profiles
    }

    def build_preferences() -> UserPreferences:
        histories = {
            name: build_rating_history(
                catalogue.metadata, (feedback[:3] for feedback in feedback_rows if feedback[1])
            )
            for name, feedback_rows in feedback_by_name.items()
        }
        return UserPreferences(
            catalogue,
            histories,
            [(feedback[0], feedback[3]) for feedback in chain(*feedback_by_name.values())],
        )

    return catalogue.ranking_cache.get_or_compute(
        ("preferences", *feedback_by_name.items()), build_preferences
    )


def find_liked_film_shelves(
    access: AccessContext, preferences: UserPreferences, shelf_count: int, shelf_size: int, owned_only: bool
) -> list[tuple[int, list[int]]]:
    """Return up to `shelf_count` pairs of a liked film's row and the rows of its most similar unseen films.

    All the films are allowed for `access`, and none is on two shelves. The latest liked films come first.
    """
    catalogue, metadata = access.catalogue, access.catalogue.metadata
    allowed_mask = access.allowed_mask & ~metadata.episode_mask

    def build_shelves() -> list[tuple[int, list[int]]]:
        candidate_mask = allowed_mask & ~(
            preferences.rated_mask
            | preferences.masks_by_mark[FeedbackMark.SEEN]
            | preferences.masks_by_mark[FeedbackMark.NOT_INTERESTED]
        )
        if owned_only:
            candidate_mask &= metadata.owned_mask
        entries = sorted(
            chain(*preferences.histories.values()), key=lambda entry: (-(entry.time or 0), -entry.stars)
        )
        liked_rows = dict.fromkeys(
            entry.index
            for entry in entries
            if entry.stars >= MIN_RELEVANT_STARS and allowed_mask[entry.index]
        )
        shelves: list[tuple[int, list[int]]] = []
        for liked_row in list(liked_rows)[:MAX_SHELF_SOURCE_COUNT]:
            rows = get_ranker(catalogue).find_close_films(liked_row, candidate_mask)[:shelf_size]
            if len(rows) >= min(MIN_SHELF_FILM_COUNT, shelf_size):
                shelves.append((liked_row, rows.tolist()))
                candidate_mask[rows] = False
            if len(shelves) >= shelf_count:
                break
        return shelves

    return catalogue.cache.get_or_compute(
        (
            "liked shelves",
            preferences,
            shelf_count,
            shelf_size,
            owned_only,
            np.packbits(allowed_mask).tobytes(),
        ),
        build_shelves,
    )


def find_title_candidates(
    catalogue: CatalogueSnapshot, title: str, year: int | None, count: int
) -> list[int]:
    """Return the rows of up to `count` films or series that `title` may mean, best first, visible or not.

    Equally good matches are ordered by nearness to `year`, then owned first, then by popularity.
    """
    metadata = catalogue.metadata

    def find_rows() -> list[int]:
        distances = metadata.compute_search_distances(title)
        rows = np.flatnonzero(np.isfinite(distances) & ~metadata.episode_mask)
        year_gaps = np.abs(metadata.years[rows] - year) if year else np.zeros(len(rows))
        popularity = catalogue.ranking_cache.get_or_compute(
            "popularity", lambda: get_ranker(catalogue).score_films([])
        )
        costs = distances[rows] + YEAR_MISMATCH_PENALTY * (year_gaps > 1)
        order = np.lexsort([-popularity[rows], ~metadata.owned_mask[rows], year_gaps, costs])
        return list(rows[order[:count]].tolist())

    return catalogue.cache.get_or_compute(("title candidates", title, year, count), find_rows)
