"""Compute the scoring networks' input features for each film from one user's rating history."""

from array import array
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from itertools import batched, pairwise
from typing import TYPE_CHECKING

import numpy as np

from classifiers.ranking.collaborative import CollaborativeModel
from classifiers.ranking.model import (
    SCORING_CHUNK_FILMS,
    HistoryEntry,
    RankingItem,
    compute_recency_weights,
    convert_stars_to_preference,
    convert_timestamp_to_year,
    get_year_index,
    normalise_timestamps,
)
from classifiers.ranking.vectors import CatalogueVectors, extract_distinct_words, normalise_rows

if TYPE_CHECKING:
    from scipy.sparse import csr_array

CENTROID_WEIGHTINGS = ("loved", "recent", "latest", "disliked")
NEAREST_WEIGHTINGS = ("loved", "latest")
YEAR_WEIGHTINGS = ("liked", "latest")
COLLABORATIVE_WEIGHTINGS = {
    "ease": ("liked", "recent", "loved", "disliked"),
    "transitions": ("liked", "recent", "latest", "watched", "rare", "disliked"),
    "successors": ("recent",),
}
CONTENT_FEATURES = (
    *(("centroid", weighting) for weighting in CENTROID_WEIGHTINGS),
    *(("nearest", weighting) for weighting in NEAREST_WEIGHTINGS),
    *(("title", weighting) for weighting in NEAREST_WEIGHTINGS),
    *((name, None) for name in ("prior_popularity", "era", "newness", "recency", "released")),
)
"""(signal, history weighting) of each row of the content network's input. The weights fix the order.

The weightings "recent" and "latest" decay slowly and fast over the history. The signals "recency" and
"newness" decay slowly and fast with a film's age.
"""
ALL_FEATURES = (
    *CONTENT_FEATURES,
    *(("year", weighting) for weighting in YEAR_WEIGHTINGS),
    *((name, weighting) for name, weightings in COLLABORATIVE_WEIGHTINGS.items() for weighting in weightings),
    *((name, None) for name in ("popularity", "rarity", "quality", "trend")),
)
"""The full network's input. "year" is not a content feature, because it would penalise every film that is
newer than the history."""

SLOW_DECAY_RATING_COUNT = 12.0
MEDIUM_DECAY_RATING_COUNT = 6.0
FAST_DECAY_RATING_COUNT = 2.5
"""A rating's weight falls by a factor of e after this many later ratings."""
MAX_NEAREST_FILMS = 10
"""The "nearest" signal compares a film with this many rated films for each weighting."""
ENCODING_BATCH_SIZE = 2000
MIN_RELEASE_YEAR = 1880
RELEASE_YEARS = np.arange(MIN_RELEASE_YEAR, MIN_RELEASE_YEAR + 200, dtype=np.float32)
"""The first element stands for an unknown year."""
SIMILARITY_DECAY_YEARS = 3.0
ERA_DECAY_YEARS = 20.0
"""The similarity of two release years is `exp(-difference / decay)`."""
FAST_RELEASE_DECAY_YEARS = 2.0
SLOW_RELEASE_DECAY_YEARS = 8.0
UNRELEASED_RAMP_YEARS = 3.0
MIN_UNDATED_LAG_YEARS = 1.5
SINGLE_RATING_LAG_YEARS = 60.0
"""An undated history ends this many years, divided by its length, after its newest film's release."""
COLLABORATIVE_GAIN = 30.0
COLLABORATIVE_NORM_FLOOR = 0.01
"""Added to the norm, so that normalisation does not amplify a few weak similarities."""


class WeightedHistory:
    """One user's latest rating of each film, as arrays. Undated ratings count as the oldest.

    `weights` maps each weighting's name to one weight for each rated film. "recent" and "latest" are "liked"
    with a slow and a fast recency decay. "watched" is equal for all ratings above two stars, with a decay.
    """

    def __init__(self, ratings: Sequence[HistoryEntry]) -> None:
        table = np.array([(r.index, r.stars, r.time) for r in ratings], float).reshape(-1, 3)
        table[:, 2] = normalise_timestamps(table[:, 2])
        table = table[np.lexsort((-table[:, 1], -table[:, 2]))]
        films, self.stars, self._timestamps = table[np.unique(table[:, 0], return_index=True)[1]].T
        self.film_indexes, timestamps = films.astype(int), self._timestamps
        self.latest_timestamp = timestamps.max(initial=-np.inf)
        preferences = convert_stars_to_preference(self.stars)
        self.weights = {
            "liked": preferences,
            "recent": preferences * compute_recency_weights(timestamps, SLOW_DECAY_RATING_COUNT),
            "latest": preferences * compute_recency_weights(timestamps, FAST_DECAY_RATING_COUNT),
            "watched": (preferences > 0) * compute_recency_weights(timestamps, MEDIUM_DECAY_RATING_COUNT),
            "loved": np.interp(self.stars, [3.0, 5.0], [0.0, 1.0]),
            "disliked": np.interp(self.stars, [1.0, 3.0], [1.0, 0.0]),
        }

    def compute_rarity_weights(self, popularity: np.ndarray) -> np.ndarray:
        """Return "liked" with a recency decay in which equal timestamps are ordered by falling `popularity`.

        In one session, users tend to rate the best known films first. `popularity` is by rated film.
        """
        ranks = np.unique(np.c_[self._timestamps, -popularity], axis=0, return_inverse=True)[1]
        return self.weights["liked"] * compute_recency_weights(ranks.ravel(), MEDIUM_DECAY_RATING_COUNT)

    def stack_weights(self, weightings: Sequence[str]) -> np.ndarray:
        """Return the weights of `weightings`, shape (weightings, rated films)."""
        return np.array([self.weights[weighting] for weighting in weightings], np.float32)

    def compute_dislike_weight(self) -> float:
        """Return a weight from 0 to 1 that grows with the fraction of low ratings."""
        disliked = self.weights["disliked"].sum()
        return float(np.sqrt(disliked / (disliked + self.weights["liked"].sum() + 1e-9)))


class ContentModel:
    """The content vectors, title words, popularity priors and release years of `items`."""

    def __init__(self, items: Sequence[RankingItem], catalogue_vectors: CatalogueVectors) -> None:
        self._catalogue_vectors = catalogue_vectors
        self._rows = rows = catalogue_vectors.find_rows(item.key for item in items)
        self._encoded_items = {index: items[index] for index in np.flatnonzero(rows < 0).tolist()}
        """The films that are not in the catalogue, by index."""
        self._titles = [item.title for item in items]
        self.log_popularity = np.log(catalogue_vectors.get_popularity(rows))
        year_indexes = np.array([item.year or 0 for item in items], int) - MIN_RELEASE_YEAR
        self._year_indexes = np.where(year_indexes < len(RELEASE_YEARS), year_indexes.clip(0), 0)
        self.release_years = RELEASE_YEARS[self._year_indexes]

    @cached_property
    def vectors(self) -> np.ndarray:
        """Shape (films, dimensions). Built on first use, because ranking by popularity does not need them."""
        return self._encode_items(self._catalogue_vectors.decode_films(self._rows), self._encoded_items)

    @cached_property
    def _title_vectors(self) -> csr_array:
        """Built on first use, because a viewer without ratings does not need them."""
        return _build_title_vectors(self._titles)

    @cached_property
    def _titles_by_word(self) -> csr_array:
        return self._title_vectors.T.tocsr()

    def copy_with_genres(self, film_genres: Sequence[tuple[str, ...]]) -> ContentModel:
        """Return a model in which the films outside the catalogue are encoded with `film_genres`."""
        changed_items = {
            index: replace(item, genres=film_genres[index])
            for index, item in self._encoded_items.items()
            if item.genres != film_genres[index]
        }
        if not changed_items:
            return self
        model = copy(self)
        model._encoded_items = self._encoded_items | changed_items
        if "vectors" in vars(self):
            model.vectors = self._encode_items(self.vectors.copy(), changed_items)
        return model

    def _encode_items(self, vectors: np.ndarray, items_by_index: dict[int, RankingItem]) -> np.ndarray:
        """Overwrite the rows of `vectors` that are in `items_by_index`, and return `vectors`."""
        for batch in batched(items_by_index, ENCODING_BATCH_SIZE, strict=False):
            items = [items_by_index[index] for index in batch]
            vectors[list(batch)] = self._catalogue_vectors.encode_items(items)
        return vectors

    def average_year_similarities(
        self, film_indexes: np.ndarray, weights: np.ndarray, decay_years: float
    ) -> np.ndarray:
        """Return each film's weighted mean similarity in release year to `film_indexes`.

        `weights` has shape (weightings, len(film_indexes)), and the result (weightings, films).
        """
        differences = np.abs(self.release_years[film_indexes, None] - RELEASE_YEARS)
        table = weights / (weights.sum(axis=1, keepdims=True) + 1e-9) @ np.exp(-differences / decay_years)
        table[:, 0] = 0
        return table.take(self._year_indexes, axis=1, mode="clip")

    def sum_title_similarities(self, film_indexes: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return each film's weighted sum of title cosines to `film_indexes`, shape (weightings, films)."""
        word_weights = weights @ self._title_vectors[film_indexes]
        words = np.flatnonzero(word_weights.any(axis=0))
        return word_weights[:, words] @ self._titles_by_word[words]

    def compute_title_cosines(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return (self._title_vectors[sources] @ self._title_vectors[targets].T).toarray()

    def estimate_current_year(self, history: WeightedHistory) -> float:
        """Return the fractional year of the latest rating, estimated from release years if it is undated."""
        if np.isfinite(history.latest_timestamp):
            return float(convert_timestamp_to_year(history.latest_timestamp))
        last_year = self.release_years.max() + 1
        newest_year = self.release_years[history.film_indexes].max()
        lag = max(MIN_UNDATED_LAG_YEARS, SINGLE_RATING_LAG_YEARS / len(history.film_indexes))
        return float(min(newest_year + lag, last_year) if newest_year > MIN_RELEASE_YEAR else last_year)

    def extract_features(self, history: WeightedHistory) -> np.ndarray:
        """Return the `CONTENT_FEATURES`, shape (features, films)."""
        features = np.empty((len(CONTENT_FEATURES), len(self.vectors)), np.float32)
        centroid_rows, nearest_rows, title_rows, (popularity, era), date_rows = np.split(
            features,
            np.cumsum([len(CENTROID_WEIGHTINGS), len(NEAREST_WEIGHTINGS), len(NEAREST_WEIGHTINGS), 2]),
        )
        self._write_vector_features(history, centroid_rows, nearest_rows)
        weights = history.stack_weights(NEAREST_WEIGHTINGS)
        title_rows[:] = self.sum_title_similarities(history.film_indexes, normalise_rows(weights))
        # Shared title words indicate a sequel only if the content is also similar.
        title_rows *= np.maximum(nearest_rows, centroid_rows[CENTROID_WEIGHTINGS.index("loved")])
        np.sqrt(title_rows, out=title_rows)

        popularity[:] = self.log_popularity
        liked_weights = history.stack_weights(["liked"])
        era[:] = self.average_year_similarities(history.film_indexes, liked_weights, ERA_DECAY_YEARS)[0]
        ages = self.estimate_current_year(history) - RELEASE_YEARS
        date_table = np.array(
            [
                np.exp(-np.abs(ages - 1) / FAST_RELEASE_DECAY_YEARS),
                np.exp(-np.abs(ages - 1) / SLOW_RELEASE_DECAY_YEARS),
                np.clip(ages / UNRELEASED_RAMP_YEARS, -1, 0),
            ]
        )
        date_table.take(self._year_indexes, axis=1, out=date_rows, mode="clip")
        return features

    def _write_vector_features(
        self, history: WeightedHistory, centroid_rows: np.ndarray, nearest_rows: np.ndarray
    ) -> None:
        rated_vectors = self.vectors[history.film_indexes]
        centroids = normalise_rows(history.stack_weights(CENTROID_WEIGHTINGS) @ rated_vectors)
        centroids[CENTROID_WEIGHTINGS.index("disliked")] *= -history.compute_dislike_weight()
        # One matrix product serves both signals, because reading the vectors dominates its cost.
        queries = [centroids]
        for weighting in NEAREST_WEIGHTINGS:
            order = np.lexsort((-history.weights["recent"], -history.weights[weighting]))
            queries.append(rated_vectors[order[history.weights["loved"][order] > 0][:MAX_NEAREST_FILMS]])
        query_matrix, offsets = np.vstack(queries), np.cumsum([len(query) for query in queries]).tolist()
        for start in range(0, len(self.vectors), SCORING_CHUNK_FILMS):
            chunk = slice(start, start + SCORING_CHUNK_FILMS)
            cosines = query_matrix @ self.vectors[chunk].T
            centroid_rows[:, chunk] = cosines[: len(centroids)]
            for row, (first, stop) in zip(nearest_rows, pairwise(offsets), strict=True):
                row[chunk] = sharpen_cosines(cosines[first:stop].max(axis=0, initial=0))

    def extract_context(self, history: WeightedHistory) -> np.ndarray:
        """Return the features that describe the user and are the same for every film."""
        recent_weights, latest_weights = history.weights["recent"], history.weights["latest"]
        context = [
            np.log(len(history.film_indexes)),
            np.log1p(latest_weights.sum() ** 2 / (latest_weights @ latest_weights + 1e-9)),
            np.isfinite(history.latest_timestamp),
            np.average(self.log_popularity[history.film_indexes], weights=recent_weights + 1e-9),
            history.stars.mean(),
        ]
        return np.array(context, np.float32)


def sharpen_cosines(cosines: np.ndarray) -> np.ndarray:
    """Raise `cosines` to the fourth power, so that only close neighbours have a large value."""
    return np.square(np.square(cosines))


def _build_title_vectors(titles: Sequence[str]) -> csr_array:
    """Return one unit-length, IDF-weighted row for each title. A word in only one title has no weight."""
    from scipy.sparse import csr_array

    column_by_word: dict[str, int] = {}
    word_columns, word_counts = array("i"), array("i")
    for title in titles:
        words = sorted(extract_distinct_words(title))
        word_columns.extend([column_by_word.setdefault(word, len(column_by_word)) for word in words])
        word_counts.append(len(words))
    rows, columns = np.repeat(np.arange(len(titles), dtype=np.int32), word_counts), np.asarray(word_columns)
    title_counts = np.bincount(columns)[columns]
    weights = np.log1p(len(titles) / title_counts) * (title_counts > 1)
    weights /= np.sqrt(np.bincount(rows, weights**2))[rows] + 1e-9
    return csr_array((weights.astype(np.float32), (rows, columns)), shape=(len(titles), len(column_by_word)))


def extract_all_features(
    content: ContentModel, model: CollaborativeModel, history: WeightedHistory, content_features: np.ndarray
) -> np.ndarray:
    """Return `ALL_FEATURES` of the films in `model.film_indexes`, shape (features, films with ratings)."""
    year_similarities = content.average_year_similarities(
        history.film_indexes, history.stack_weights(YEAR_WEIGHTINGS), SIMILARITY_DECAY_YEARS
    )
    blocks = [block.take(model.film_indexes, axis=1) for block in (content_features, year_similarities)]
    # Column -1, for a film without ratings, selects the appended zero.
    popularity = np.pad(model.popularity, (0, 1))[model.columns[history.film_indexes]]
    weights_by_name = history.weights | {"rare": history.compute_rarity_weights(popularity)}
    for name, weightings in COLLABORATIVE_WEIGHTINGS.items():
        weights = np.array([weights_by_name[weighting] for weighting in weightings], np.float32)
        sums = np.ascontiguousarray(weights @ model.similarities[name][history.film_indexes])
        # Normalise, so that the sums depend on neither the history's length nor the number of users.
        norm_floor = COLLABORATIVE_NORM_FLOOR * weights.max(axis=1) + 1e-9
        sums *= (COLLABORATIVE_GAIN / (np.linalg.norm(sums, axis=1) + norm_floor))[:, None]
        np.arcsinh(sums, out=sums)
        if "disliked" in weightings:
            sums[weightings.index("disliked")] *= -history.compute_dislike_weight()
        blocks.append(sums)
    trend = model.yearly_popularity[get_year_index(np.array(content.estimate_current_year(history)))]
    # The weights are non-negative, so favouring less known films takes a feature of its own.
    return np.vstack([*blocks, model.popularity, -model.popularity, model.quality, trend], dtype=np.float32)
