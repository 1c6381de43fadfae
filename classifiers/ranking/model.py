"""The ranking model's data types: its input films and ratings, its parameters, and their serialisation."""

import json
from collections.abc import Iterator, Mapping
from compression import zstd
from dataclasses import dataclass, fields
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from classifiers.core.errors import MatineeError
from classifiers.core.model_store import (
    LazyMapping,
    Tensors,
    compute_tensor_checksum,
    get_weights_version,
    load_weights,
    save_weights,
)

if TYPE_CHECKING:
    from scipy.sparse import csr_array

SECONDS_PER_DAY = 86400
SECONDS_PER_YEAR = 365.2425 * SECONDS_PER_DAY
FIRST_RATING_YEAR = 1995
SIMILARITY_NAMES = ("ease", "transitions", "successors")
RATING_YEAR_COUNT = 64
MIN_RELEVANT_STARS = 4.0
"""The minimum rating that counts as a successful recommendation."""
MAX_STARS = 5.0

RANKING_WEIGHTS_NAME = "ranking"
RANKING_FORMAT_VERSION = 3
"""Increment this when the stored tensors or the scoring network's input features change."""
SCORING_CHUNK_FILMS = 4096
"""Films scored at a time, so that the hidden activations stay in the CPU cache."""


@dataclass(frozen=True, slots=True)
class RankingItem:
    """The metadata of one film."""

    key: str
    """The IMDb id, or any other unique string if the film has none."""
    title: str
    year: int | None = None
    genres: tuple[str, ...] = ()
    plot: str = ""


class HistoryEntry(NamedTuple):
    """One rating in a user's history: the film's index, stars (0.5-5), and Unix time if known."""

    index: int  # type: ignore[assignment]  # Shadows the unused tuple.index.
    stars: float
    time: float | None = None


@dataclass(frozen=True)
class RatingArrays:
    """Ratings as parallel arrays.

    `item` indexes the list of films, `stars` is 0.5-5, and `time` is Unix time, or 0 or NaN if unknown.
    """

    user: np.ndarray
    item: np.ndarray
    stars: np.ndarray
    time: np.ndarray

    def __getitem__(self, rows: np.ndarray | slice) -> RatingArrays:
        return RatingArrays(self.user[rows], self.item[rows], self.stars[rows], self.time[rows])

    def split_by_user(self) -> Iterator[RatingArrays]:
        """Yield each user's ratings. The arrays must be sorted by user."""
        starts = np.unique(self.user, return_index=True)[1]
        return (self[start:end] for start, end in pairwise([*starts, len(self.user)]))

    def to_history(self, date_precision: str = "exact") -> list[HistoryEntry]:
        """Convert to a history with `date_precision` "exact", "day" (as IMDb and Letterboxd export) or
        "none".
        """
        days = np.floor(self.time / SECONDS_PER_DAY) * SECONDS_PER_DAY
        time = {"exact": self.time, "day": days, "none": np.zeros(len(days))}[date_precision]
        return list(map(HistoryEntry, self.item.tolist(), self.stars.tolist(), time.tolist(), strict=True))


def normalise_timestamps(timestamps: np.ndarray) -> np.ndarray:
    """Replace unknown `timestamps` with minus infinity, so that undated ratings sort first."""
    return np.where(timestamps > 0, timestamps, -np.inf)


def convert_timestamp_to_year(timestamps: np.ndarray) -> np.ndarray:
    """Convert Unix `timestamps` to fractional calendar years."""
    return 1970 + timestamps / SECONDS_PER_YEAR


def get_year_index(years: np.ndarray) -> np.ndarray:
    """Return the row of the "yearly" matrix for each of `years`, clipped to its range."""
    return np.clip(years - FIRST_RATING_YEAR, 0, RATING_YEAR_COUNT - 1).astype(int)


def convert_stars_to_preference(stars: np.ndarray) -> np.ndarray:
    """Map `stars` (0.5-5) to an implicit preference from 0 to 1."""
    return np.interp(stars, [2.0, 3.0, 4.0, 5.0], [0.0, 0.6, 0.9, 1.0]).astype(np.float32)


def compute_recency_weights(timestamps: np.ndarray, decay_ratings: float) -> np.ndarray:
    """Return weights that decay exponentially with recency rank. Equal timestamps share their mean weight."""
    _, group_indexes, group_sizes = np.unique(-timestamps, return_inverse=True, return_counts=True)
    rank_weights = np.exp(-np.minimum(np.arange(len(timestamps)) / decay_ratings, 30))
    return (np.add.reduceat(rank_weights, np.cumsum(group_sizes) - group_sizes) / group_sizes)[group_indexes]


@dataclass(frozen=True, eq=False)
class ScoringNetwork:
    """A network with one hidden layer and a skip connection. The field names are keys in the weights file.

    `score = direct @ features + output @ tanh(hidden @ features + context_weights @ context + bias)`

    `direct`, `hidden` and `output` are non-negative, so the score is monotonic in every film feature.
    """

    direct: np.ndarray
    hidden: np.ndarray
    context_weights: np.ndarray
    bias: np.ndarray
    output: np.ndarray

    def __call__(self, features: np.ndarray, context: np.ndarray) -> np.ndarray:
        """Return scores, shape (films,), for `features` of shape (features, films) and a user's `context`."""
        offset = (self.context_weights @ context + self.bias)[:, None]
        scores = self.direct @ features
        for start in range(0, len(scores), SCORING_CHUNK_FILMS):
            activations = self.hidden @ features[:, start : start + SCORING_CHUNK_FILMS]
            activations += offset
            scores[start : start + SCORING_CHUNK_FILMS] += self.output @ np.tanh(activations, out=activations)
        return scores

    def to_tensors(self, prefix: str) -> Tensors:
        return {f"{prefix}.{field_name}": array for field_name, array in vars(self).items()}

    @classmethod
    def from_tensors(cls, tensors: Tensors, prefix: str) -> ScoringNetwork:
        return cls(*(tensors[f"{prefix}.{field.name}"] for field in fields(cls)))


@dataclass(frozen=True, eq=False)
class RankingModel:
    """A ranking model of the films that have ratings. Its arrays are indexed like `keys`."""

    keys: list[str]
    user_count: int
    capped_rating_count: int
    """The number of ratings, capped for each user. It sets this model's weight against the shipped one."""
    rating_counts: np.ndarray
    mean_stars: np.ndarray
    matrices: Mapping[str, csr_array]
    """The `SIMILARITY_NAMES` have shape (films, films). "ease" is how strongly the same users like both
    films, "transitions" is how often the column's film is liked soon after the row's, and "successors" is the
    same as a regression weight. "yearly" has shape (RATING_YEAR_COUNT, films): the number of ratings in each
    calendar year."""
    yearly_user_counts: np.ndarray
    scoring_network: ScoringNetwork | None = None
    """None if there were too few ratings to train one."""

    def to_tensors(self) -> Tensors:
        tensors: Tensors = {
            "keys": np.frombuffer(json.dumps(self.keys, separators=(",", ":")).encode(), np.uint8),
            "sizes": np.array([self.user_count, self.capped_rating_count]),
            "counts": self.rating_counts,
            "mean_stars": self.mean_stars,
            "yearly_users": self.yearly_user_counts,
        }
        for name, matrix in self.matrices.items():
            tensors[f"{name}.data"] = matrix.data.astype(np.float16)
            # The differences wrap around at each new row, and compress to about half the size.
            index_steps = np.diff(matrix.indices, prepend=0).astype(np.min_scalar_type(len(self.keys)))
            tensors[f"{name}.indices"] = np.frombuffer(zstd.compress(index_steps.tobytes()), np.uint8)
            tensors[f"{name}.indptr"] = matrix.indptr.astype(np.int32)
        return tensors | (self.scoring_network.to_tensors("network") if self.scoring_network else {})

    @classmethod
    def from_tensors(cls, tensors: Tensors) -> RankingModel:
        keys = json.loads(tensors["keys"].tobytes())

        def load_matrix(name: str) -> csr_array:
            from scipy.sparse import csr_array

            data, packed, row_offsets = (tensors[f"{name}.{part}"] for part in ("data", "indices", "indptr"))
            index_steps = np.frombuffer(zstd.decompress(packed.tobytes()), np.min_scalar_type(len(keys)))
            indices = index_steps.cumsum(dtype=index_steps.dtype)
            csr_parts = (data.astype(np.float32), indices.astype(np.int32), row_offsets)
            return csr_array(csr_parts, shape=(len(row_offsets) - 1, len(keys)))

        user_count, capped_rating_count = tensors["sizes"].tolist()
        return cls(
            keys=keys,
            user_count=user_count,
            capped_rating_count=capped_rating_count,
            rating_counts=tensors["counts"],
            mean_stars=tensors["mean_stars"],
            matrices=LazyMapping(lambda: {name: load_matrix(name) for name in (*SIMILARITY_NAMES, "yearly")}),
            yearly_user_counts=tensors["yearly_users"],
            scoring_network=ScoringNetwork.from_tensors(tensors, "network")
            if "network.bias" in tensors
            else None,
        )

    def to_bytes(self) -> bytes:
        """Serialise the model as safetensors, with its format version and a checksum."""
        tensors = self.to_tensors() | {"format": np.array([RANKING_FORMAT_VERSION])}
        checksum = np.frombuffer(compute_tensor_checksum(tensors, "").encode(), np.uint8)
        return safetensors.numpy.save(tensors | {"sha256": checksum})

    @classmethod
    def from_bytes(cls, data: bytes) -> RankingModel:
        """Load the output of `to_bytes`. Raises `MatineeError` if it is damaged or in another format."""
        try:
            tensors = safetensors.numpy.load(bytes(data))
            is_intact = tensors.pop("sha256").tobytes() == compute_tensor_checksum(tensors, "").encode()
            if is_intact and tensors["format"].tolist() == [RANKING_FORMAT_VERSION]:
                return cls.from_tensors(tensors)
        except SafetensorError, KeyError, ValueError:
            is_intact = False
        cause = "from another version of Matinee" if is_intact else "damaged"
        raise MatineeError(f"The stored ranking model is {cause}. Retrain it with `matinee reindex --all`.")


@dataclass(frozen=True, eq=False)
class ShippedRankingWeights:
    """The contents of the ranking weights file."""

    ranking_model: RankingModel
    content_network: ScoringNetwork
    """Takes no collaborative feature, so it scores films without ratings and is never refitted locally."""

    def write_weights(self) -> None:
        tensors = self.ranking_model.to_tensors() | self.content_network.to_tensors("content_network")
        save_weights(RANKING_WEIGHTS_NAME, tensors, {})

    @classmethod
    def read_weights(cls) -> ShippedRankingWeights:
        tensors, _ = load_weights(RANKING_WEIGHTS_NAME)
        return cls(
            RankingModel.from_tensors(tensors), ScoringNetwork.from_tensors(tensors, "content_network")
        )


def get_ranking_version() -> str:
    """Return a string that changes with the storage format and with the shipped weights."""
    return f"{RANKING_FORMAT_VERSION}-{get_weights_version(RANKING_WEIGHTS_NAME)}"
