"""Fit item-to-item similarities and rating statistics, and align them with a catalogue.

In a similarity matrix, rows are rated films and columns are recommended films. `user_indexes`, `film_indexes`
and `stars` are parallel arrays with one entry for each rating.
"""

import threading
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from classifiers.ranking.model import (
    MIN_RELEVANT_STARS,
    RATING_YEAR_COUNT,
    SECONDS_PER_DAY,
    SIMILARITY_NAMES,
    RankingItem,
    RankingModel,
    RatingArrays,
    compute_recency_weights,
    convert_stars_to_preference,
    convert_timestamp_to_year,
    get_year_index,
)

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MAX_EASE_FILMS = 6000
"""EASE inverts a dense films-by-films matrix, so it covers only this many of the most rated films."""
MIN_EASE_RATINGS = 5
EASE_PENALTY = 12.0
"""The L2 penalty is this times the square root of the number of users."""
MAX_EASE_NEIGHBOURS = 150
TRANSITION_WINDOW_RATINGS = 40
"""Maximum distance, in ratings, between two films of one history that count as a transition."""
TRANSITION_DECAY = 0.95
BACKWARD_TRANSITION_WEIGHT = 0.4
"""Weight of a film rated before the source film, relative to one rated after it."""
TRANSITION_SHRINKAGE = 5.0
TARGET_POPULARITY_EXPONENT = 0.3
"""Transitions are divided by the target's rating count to this power, so popular films do not dominate."""
MAX_TRANSITIONS_PER_FILM = 150
MAX_TRANSITIONS_PER_RATING = 8
MAX_TOTAL_TRANSITIONS = 1_500_000
MAX_SUCCESSOR_FILMS = 2000
MAX_SUCCESSOR_USERS = 1000
MAX_SPLITS_PER_USER = 12
SUCCESSOR_PENALTY = 15.0
PAST_DECAY_RATING_COUNT, MIN_FUTURE_DECAY_RATING_COUNT = 12.0, 6.0
MAX_COUNTED_RATINGS_PER_USER = 100
"""Caps each user's contribution to `capped_rating_count`, so that one prolific user cannot dominate."""

FULL_WEIGHT_RATING_COUNT = 30_000
"""A local model with this `capped_rating_count`, about 500 MovieLens users, gets weight 1."""
POPULARITY_SMOOTHING = 0.002
"""Popularity is `log1p(fraction of users who rated the film / this)`."""
PRIOR_MEAN_STARS = 3.4
PRIOR_RATING_COUNT = 8.0
"""A film's mean rating is shrunk towards `PRIOR_MEAN_STARS`, as if by this many extra ratings."""
TREND_DECAY_YEARS = 1.0
"""Ratings from another year count towards a year's popularity with weight `exp(-difference / this)`."""
HALF_COVERAGE_RATING_COUNT = 1.0
"""A film's coverage is `rating count / (rating count + this)`."""


def fit_ease(
    user_indexes: np.ndarray, film_indexes: np.ndarray, stars: np.ndarray, film_count: int
) -> csr_array:
    """Fit EASE (Steck 2019), and return each film's largest weights, shape (film_count, film_count).

    Off the diagonal, B = -P / diag(P), where P = inverse(X'X + penalty * I).
    """
    from scipy import linalg, sparse

    popular_films = _find_popular_films(film_indexes, MAX_EASE_FILMS)
    if len(popular_films) < 2:
        return sparse.csr_array((film_count, film_count), dtype=np.float32)
    preferences = sparse.csr_array(
        (convert_stars_to_preference(stars), (user_indexes, film_indexes)),
        shape=(user_indexes.max() + 1, film_count),
    )[:, popular_films]
    gram = (preferences.T @ preferences).toarray()
    gram[np.diag_indices_from(gram)] += EASE_PENALTY * np.sqrt(preferences.shape[0])
    weights = linalg.inv(gram, overwrite_a=True, check_finite=False, assume_a="pos")
    weights /= -weights.diagonal().copy()
    np.fill_diagonal(weights, 0)
    return _prune_weights(weights, popular_films, film_count)


def fit_successors(ratings: RatingArrays, film_count: int) -> csr_array:
    """Regress the films liked after a split of a history on those before it, shape (film_count, film_count).

    This is a ridge regression that uses only the day of each earlier rating. Unlike transition counts, it
    discounts films that are rated together. `ratings` must be sorted by user and time.
    """
    from scipy import linalg, sparse

    popular_films = _find_popular_films(ratings.item, MAX_SUCCESSOR_FILMS)
    columns = np.full(film_count, len(popular_films))
    columns[popular_films] = np.arange(len(popular_films))
    splits = [
        (user_ratings[:index], user_ratings[index:])
        for user_ratings in islice(ratings.split_by_user(), MAX_SUCCESSOR_USERS)
        for count in [len(user_ratings.item)]
        for index in np.linspace(3, count - 2, min(count // 4, MAX_SPLITS_PER_USER), dtype=int)
    ]
    if len(popular_films) < 2 or not splits:
        return sparse.csr_array((film_count, film_count), dtype=np.float32)
    # The extra column receives the less rated films.
    inputs, targets = np.zeros((2, len(splits), len(popular_films) + 1), np.float32)
    for input_row, target_row, (past, future) in zip(inputs, targets, splits, strict=True):
        weights = compute_recency_weights(np.floor(past.time / SECONDS_PER_DAY), PAST_DECAY_RATING_COUNT)
        weights *= convert_stars_to_preference(past.stars)
        input_row[columns[past.item]] = weights / (np.linalg.norm(weights) + 1e-6)
        decay = max(MIN_FUTURE_DECAY_RATING_COUNT, len(past.item) / 4)
        weights = np.exp(-np.minimum(np.arange(len(future.item)) / decay, 30))
        weights *= future.stars >= MIN_RELEVANT_STARS
        target_row[columns[future.item]] = weights / (np.linalg.norm(weights) + 0.5)
    inputs, targets = inputs[:, :-1], targets[:, :-1]
    gram = inputs.T @ inputs
    gram[np.diag_indices_from(gram)] += SUCCESSOR_PENALTY
    return _prune_weights(linalg.solve(gram, inputs.T @ targets, assume_a="pos"), popular_films, film_count)


def _find_popular_films(film_indexes: np.ndarray, max_count: int) -> np.ndarray:
    rating_counts = np.bincount(film_indexes)
    popular_films = np.argsort(-rating_counts, kind="stable")[:max_count]
    return popular_films[rating_counts[popular_films] >= MIN_EASE_RATINGS]


def _prune_weights(weights: np.ndarray, popular_films: np.ndarray, film_count: int) -> csr_array:
    """Return the largest `weights` of each row, reindexed from `popular_films` to all `film_count` films."""
    from scipy import sparse

    top_indexes = np.array([_find_top_indexes(np.abs(row), MAX_EASE_NEIGHBOURS) for row in weights])
    values = np.take_along_axis(weights, top_indexes, axis=1)
    coordinates = (np.repeat(popular_films, top_indexes.shape[1]), popular_films[top_indexes.ravel()])
    return sparse.csr_array((values.ravel(), coordinates), shape=(film_count, film_count))


def count_transitions(
    user_indexes: np.ndarray, film_indexes: np.ndarray, stars: np.ndarray, film_count: int
) -> csr_array:
    """Return weighted counts of each film being liked soon after another, shape (film_count, film_count).

    The ratings must be sorted by user and time.
    """
    from scipy import sparse

    rating_counts = np.bincount(film_indexes, minlength=film_count)
    damping = (rating_counts + TRANSITION_SHRINKAGE) ** -TARGET_POPULARITY_EXPONENT
    max_neighbours = np.minimum(rating_counts * MAX_TRANSITIONS_PER_RATING, MAX_TRANSITIONS_PER_FILM)
    max_neighbours = np.ceil(
        max_neighbours * min(1, MAX_TOTAL_TRANSITIONS / max(float(max_neighbours.sum()), 1.0))
    ).astype(int)
    offsets = np.r_[-TRANSITION_WINDOW_RATINGS:0, 1 : TRANSITION_WINDOW_RATINGS + 1]
    offset_weights = TRANSITION_DECAY ** np.abs(offsets) * np.where(
        offsets < 0, BACKWARD_TRANSITION_WEIGHT, 1
    )
    # Pad with -1, so that a window past either end of the array matches no user.
    padded_users, target_weights = (
        np.pad(user_indexes, (0, TRANSITION_WINDOW_RATINGS), constant_values=-1),
        convert_stars_to_preference(stars) * damping[film_indexes],
    )

    columns, values, row_offsets = [np.zeros(0, np.int32)], [np.zeros(0)], [0]
    rows_by_film = np.argsort(film_indexes, kind="stable")
    for row, end in enumerate(np.cumsum(rating_counts)):
        source_rows = rows_by_film[end - rating_counts[row] : end, None]
        source_index, offset_index = np.nonzero(
            padded_users[source_rows + offsets] == padded_users[source_rows]
        )
        neighbour_rows = source_rows[source_index, 0] + offsets[offset_index]
        targets, target_index = np.unique(film_indexes[neighbour_rows], return_inverse=True)
        scores = np.bincount(
            target_index, target_weights[neighbour_rows] * offset_weights[offset_index]
        ) / np.sqrt(rating_counts[row] + TRANSITION_SHRINKAGE)
        top_indexes = np.sort(
            _find_top_indexes(scores, min(int(max_neighbours[row]), int(np.count_nonzero(scores))))
        )
        columns.append(targets[top_indexes])
        values.append(scores[top_indexes])
        row_offsets.append(row_offsets[-1] + len(top_indexes))
    return sparse.csr_array(
        (np.concatenate(values), np.concatenate(columns), row_offsets), shape=(film_count, film_count)
    )


def _find_top_indexes(values: np.ndarray, count: int) -> np.ndarray:
    return np.argpartition(-values, count)[:count] if count < len(values) else np.arange(len(values))


def fit_collaborative_statistics(items: Sequence[RankingItem], ratings: RatingArrays) -> RankingModel:
    """Fit all but the scoring network. `ratings` must be deduplicated, and sorted by user and time."""
    from scipy.sparse import csr_array

    rated_items, film_indexes = np.unique(ratings.item, return_inverse=True)
    _, user_indexes, user_counts = np.unique(ratings.user, return_inverse=True, return_counts=True)
    film_indexes, user_indexes, film_count = (
        film_indexes.astype(np.int32),
        user_indexes.astype(np.int32),
        len(rated_items),
    )
    rating_counts = np.bincount(film_indexes, minlength=film_count)

    is_dated = np.isfinite(ratings.time)
    year_indexes = get_year_index(convert_timestamp_to_year(ratings.time[is_dated]))
    ranking_model = RankingModel(
        keys=[items[index].key for index in rated_items],
        user_count=len(user_counts),
        capped_rating_count=int(np.minimum(user_counts, MAX_COUNTED_RATINGS_PER_USER).sum()),
        rating_counts=rating_counts.astype(np.float32),
        mean_stars=(np.bincount(film_indexes, ratings.stars, film_count) / rating_counts).astype(np.float32),
        matrices={
            "ease": fit_ease(user_indexes, film_indexes, ratings.stars, film_count),
            "transitions": count_transitions(user_indexes, film_indexes, ratings.stars, film_count),
            "successors": fit_successors(
                RatingArrays(user_indexes, film_indexes, ratings.stars, ratings.time), film_count
            ),
            "yearly": csr_array(
                (np.ones(len(year_indexes), np.float32), (year_indexes, film_indexes[is_dated])),
                shape=(RATING_YEAR_COUNT, film_count),
            ),
        },
        yearly_user_counts=np.bincount(
            np.unique(user_indexes[is_dated] * RATING_YEAR_COUNT + year_indexes) % RATING_YEAR_COUNT,
            minlength=RATING_YEAR_COUNT,
        ),
    )
    # Round to the storage precision, so that the model ranks identically before and after saving.
    return RankingModel.from_tensors(ranking_model.to_tensors())


class _MixtureComponent(NamedTuple):
    model: RankingModel
    catalogue_indexes: np.ndarray
    """The index in `items` of each of the model's films, or -1."""
    weight: float
    preceding_weights: np.ndarray
    """For each of `items`, the weight that an earlier component has taken."""


class CollaborativeModel:
    """The item similarities, popularity and mean ratings of `items`, mixed from two models.

    The local model's weight grows with its rating count, and applies only to the films that it has ratings
    for. Only the films that either model has ratings for get a column. The matrices are built on first use.
    """

    def __init__(
        self, items: Sequence[RankingItem], shipped_model: RankingModel, local_model: RankingModel | None
    ) -> None:
        index_by_key = {item.key: index for index, item in enumerate(items)}
        indexes_by_model = {
            model: np.array([index_by_key.get(key, -1) for key in model.keys], np.int32)
            for model in (local_model, shipped_model)
            if model
        }
        self.film_indexes = np.setdiff1d(np.concatenate(list(indexes_by_model.values())), -1)
        """The index in `items` of each column."""
        column_count = len(self.film_indexes)
        self.columns = np.full(len(items), -1, np.int32)
        """The column of each of `items`, or -1."""
        self.columns[self.film_indexes] = np.arange(column_count)
        self._components: list[_MixtureComponent] = []
        self._matrices: tuple[dict[str, csr_array], np.ndarray] | None = None
        self._lock = threading.Lock()
        self.quality, rating_rates = np.zeros((2, column_count), np.float32)
        self.coverage = np.zeros(len(items), np.float32)
        """From 0 to 1 for each of `items`: how far its ratings suffice for collaborative filtering."""
        self.local_weights = np.zeros(len(items), np.float32)
        """The local model's weight for each of `items`."""

        for model, catalogue_indexes in indexes_by_model.items():
            is_in_catalogue = catalogue_indexes >= 0
            if not is_in_catalogue.any():
                continue
            film_indexes = catalogue_indexes[is_in_catalogue]
            columns, rating_counts = self.columns[film_indexes], model.rating_counts[is_in_catalogue]
            weight = (
                min(1, model.capped_rating_count / FULL_WEIGHT_RATING_COUNT) if model is local_model else 1
            )
            self._components.append(
                _MixtureComponent(model, catalogue_indexes, weight, self.local_weights.copy())
            )
            film_weights = weight * (1 - self.local_weights[film_indexes])
            weighted_counts = film_weights * rating_counts
            rating_rates[columns] += weighted_counts / model.user_count
            self.coverage[film_indexes] += weighted_counts / (rating_counts + HALF_COVERAGE_RATING_COUNT)
            stars_offsets = model.mean_stars[is_in_catalogue] - PRIOR_MEAN_STARS
            self.quality[columns] += weighted_counts * stars_offsets / (rating_counts + PRIOR_RATING_COUNT)
            if model is local_model:
                self.local_weights[film_indexes] = weight

        self.popularity = np.log1p(rating_rates / POPULARITY_SMOOTHING)

    @property
    def similarities(self) -> dict[str, csr_array]:
        """The matrix of each of `SIMILARITY_NAMES`, shape (items, columns)."""
        return self.get_matrices()[0]

    @property
    def yearly_popularity(self) -> np.ndarray:
        """Popularity around each calendar year, shape (RATING_YEAR_COUNT, columns)."""
        return self.get_matrices()[1]

    def get_matrices(self) -> tuple[dict[str, csr_array], np.ndarray]:
        """Return `similarities` and `yearly_popularity`. The first call builds them and frees the models."""
        with self._lock:
            if self._matrices is None:
                self._matrices = self._mix_similarities(), self._mix_yearly_popularity()
                self._components.clear()
            return self._matrices

    def _mix_yearly_popularity(self) -> np.ndarray:
        yearly_rates = np.zeros((RATING_YEAR_COUNT, len(self.film_indexes)), np.float16)
        for model, catalogue_indexes, weight, preceding_weights in self._components:
            is_in_catalogue = catalogue_indexes >= 0
            film_indexes = catalogue_indexes[is_in_catalogue]
            columns, film_weights = self.columns[film_indexes], weight * (1 - preceding_weights[film_indexes])
            for year_rates, model_rates in zip(
                yearly_rates, _compute_yearly_rating_rates(model), strict=True
            ):
                year_rates[columns] += film_weights * model_rates[is_in_catalogue] / POPULARITY_SMOOTHING
        return np.log1p(yearly_rates, out=yearly_rates)

    def _mix_similarities(self) -> dict[str, csr_array]:
        from scipy.sparse import csr_array

        zeros = csr_array((len(self.columns), len(self.film_indexes)), dtype=np.float32)
        return {
            name: sum(
                (part.weight * self._align_similarities(part, name) for part in self._components), zeros
            )
            for name in SIMILARITY_NAMES
        }

    def _align_similarities(self, component: _MixtureComponent, name: str) -> csr_array:
        """Reindex the matrix `name` of `component` by its `catalogue_indexes`.

        An entry is down-weighted by `preceding_weights` only if the local model covers both of its films.
        """
        from scipy.sparse import csr_array

        model, catalogue_indexes, _, preceding_weights = component
        similarities = model.matrices[name]
        sources = np.repeat(catalogue_indexes, np.diff(similarities.indptr))
        targets = catalogue_indexes[similarities.indices]
        is_in_catalogue = (sources >= 0) & (targets >= 0)
        sources, targets = sources[is_in_catalogue], targets[is_in_catalogue]
        weights = 1 - np.minimum(preceding_weights[sources], preceding_weights[targets])
        coo_parts = (similarities.data[is_in_catalogue] * weights, (sources, self.columns[targets]))
        return csr_array(coo_parts, shape=(len(self.columns), len(self.film_indexes)))


def _compute_yearly_rating_rates(ranking_model: RankingModel) -> Iterator[np.ndarray]:
    """Yield the smoothed fraction of each year's users who rated each film. Later years repeat the last."""
    for year_index in range(RATING_YEAR_COUNT):
        year_weights = np.exp(-np.abs(np.arange(RATING_YEAR_COUNT) - year_index) / TREND_DECAY_YEARS) * (
            ranking_model.yearly_user_counts > 0
        )
        weighted_user_count = year_weights @ ranking_model.yearly_user_counts
        yield (
            (year_weights / weighted_user_count).astype(np.float32) @ ranking_model.matrices["yearly"]
            if weighted_user_count
            else ranking_model.rating_counts / ranking_model.user_count
        )
