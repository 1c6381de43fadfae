"""An in-memory snapshot of the catalogue as arrays, refreshed at the start of each request.

Each snapshot has a thread-safe LRU cache for the values that requests derive from it.
"""

import gc
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
from cachetools import LRUCache
from django.db.models import FloatField
from django.db.models.functions import Coalesce

from classifiers.catalogue.films import find_indexes_in_sorted_array, load_catalogue
from classifiers.levels.catalogue_estimates import load_catalogue_estimates
from classifiers.levels.limits import get_board_age
from classifiers.topics.detection import load_catalogue_topics
from recommender.catalogue.metadata import FilmMetadataTable, GenreTable
from recommender.models import CatalogueState, Score
from recommender.verdicts.assessment import VERDICT_INPUT_DTYPE, build_catalogue_assessment
from recommender.verdicts.decision import ContentPolicy, compute_ages, compute_decisions, get_certificate_age

MAX_CACHE_BYTES = 12_000_000
MAX_RANKING_CACHE_BYTES = 6_000_000
DEFAULT_VALUE_BYTES = 6_000
"""The size of a film with its assessment, assumed for any value that has no `nbytes`."""
ENTRY_OVERHEAD_BYTES = 500

PENDING_AGE = -1
MAX_CACHED_POLICIES = 16
SCORE_BATCH_SIZE = 2000
DECISION_DTYPE = np.dtype([("recommended", "?"), ("withheld", "?"), ("sort_key", "f8")])


class LruCache:
    """A size-bounded cache that belongs to one catalogue snapshot.

    Keys must include every other input of their value.
    """

    def __init__(self, max_bytes: int = MAX_CACHE_BYTES) -> None:
        self._values: LRUCache[Hashable, Any] = LRUCache(
            max_bytes, lambda value: min(_estimate_size(value), max_bytes)
        )
        self._lock = threading.Lock()

    def get_or_compute[Value](self, key: Hashable, compute_value: Callable[[], Value]) -> Value:
        """Return the value for `key`, calling `compute_value` outside the lock on a miss."""
        with self._lock, suppress(KeyError):
            return self._values[key]
        value = compute_value()
        with self._lock:
            self._values[key] = value
        return value

    def get_or_compute_many[Value](
        self,
        key: Hashable,
        item_ids: Sequence[int],
        compute_values: Callable[[list[int]], Mapping[int, Value]],
    ) -> dict[int, Value]:
        """Return the values for `item_ids` under `key`.

        `compute_values` gets the missing ids, and may omit some.
        """
        with self._lock:
            values_by_id = {
                item_id: value
                for item_id in item_ids
                if (value := self._values.get((key, item_id))) is not None
            }
        if missing_ids := [item_id for item_id in item_ids if item_id not in values_by_id]:
            computed = compute_values(missing_ids)
            values_by_id |= computed
            with self._lock:
                self._values.update({(key, item_id): value for item_id, value in computed.items()})
        return values_by_id

    def clear_entries(self) -> None:
        with self._lock:
            self._values.clear()


def _estimate_size(value: object) -> int:
    size = len(value) if isinstance(value, str) else getattr(value, "nbytes", DEFAULT_VALUE_BYTES)
    return ENTRY_OVERHEAD_BYTES + size


class CatalogueVerdicts:
    """The verdicts of all films under one content policy. A film in neither mask is unscreened.

    A series is recommended if any episode is, and otherwise withheld if any episode is.
    """

    def __init__(self, metadata: FilmMetadataTable, decisions: np.ndarray) -> None:
        """`decisions` has a record of `DECISION_DTYPE` for each film."""
        self._metadata, self.decisions = metadata, decisions
        self.recommended_mask = metadata.reduce_to_series(decisions["recommended"])
        self.withheld_mask = metadata.reduce_to_series(decisions["withheld"]) & ~self.recommended_mask

    @cached_property
    def safest_first_rows(self) -> np.ndarray:
        """Rows in ascending order of fuzzy score, then of summed levels. Unscreened films come last.

        A series sorts as its mildest episode.
        """
        metadata = self._metadata
        sort_keys = np.where(metadata.series_mask, np.nan, self.decisions["sort_key"])
        np.fmin.at(sort_keys, metadata.episode_series_rows, sort_keys[metadata.episode_rows])
        return np.argsort(sort_keys, kind="stable").astype(np.int32)


@dataclass(frozen=True, eq=False)
class CatalogueSnapshot:
    """The catalogue at one revision, with the caches that are valid for that revision."""

    metadata: FilmMetadataTable
    decision_inputs: np.ndarray
    """Structured array, shape (films,): each film's inputs to the verdict decision."""
    _ages: np.ndarray
    """The cache of `get_ages`, shape (films,). Like `decision_inputs`, it passes to the next snapshot."""
    genres: GenreTable
    score_revision: int
    ranking_revision: str
    ranking_cache: LruCache
    """For values that depend on no score. It passes to the next snapshot if that has the same ranker."""
    cache: LruCache = field(default_factory=LruCache)
    _verdicts_by_policy: dict[ContentPolicy, CatalogueVerdicts] = field(default_factory=dict)

    def get_ages(self, rows: Sequence[int] | np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return the `compute_ages` of `rows`. A rescore invalidates only the rescored films' ages."""
        with _snapshot_lock:
            if (self._ages[rows] == PENDING_AGE).any():
                pending = np.flatnonzero(self._ages == PENDING_AGE)
                certificate_ages = self.metadata.certificate_ages[pending]
                self._ages[pending] = compute_ages(self.decision_inputs[pending], certificate_ages)
            return np.array(self._ages[rows])

    def get_verdicts(self, policy: ContentPolicy) -> CatalogueVerdicts:
        """Return the verdicts of all films under `policy`, cached."""
        if (verdicts := self._verdicts_by_policy.get(policy)) is None:
            if len(self._verdicts_by_policy) >= MAX_CACHED_POLICIES:
                self._verdicts_by_policy.clear()
            verdicts = CatalogueVerdicts(self.metadata, self._decide_rows(policy, slice(None)))
            self._verdicts_by_policy[policy] = verdicts
        return verdicts

    def _decide_rows(self, policy: ContentPolicy, rows: list[int] | slice) -> np.ndarray:
        """Return a record of `DECISION_DTYPE` for each of `rows`."""
        inputs = self.decision_inputs[rows]
        decisions = compute_decisions(inputs, self.metadata.certificate_ages[rows], policy)
        records = np.empty(len(inputs), DECISION_DTYPE)
        records["recommended"], records["withheld"] = decisions.recommended, decisions.not_recommended
        records["sort_key"] = decisions.fuzzy + np.nansum(inputs["levels"], axis=1) / 1000
        return records

    def _apply_rescores(self, state: CatalogueState) -> CatalogueSnapshot:
        """Return the snapshot for `state`, which has the same metadata revision, from the newer scores."""
        # Update in place: finished requests survive until garbage collection, and each would retain a copy.
        metadata, inputs, ages = self.metadata, self.decision_inputs, self._ages
        rescored_rows = _load_scores(metadata, inputs, ages, after_revision=self.score_revision)
        genres = _load_genre_estimates(metadata, self.genres, after_revision=self.score_revision)
        ranking_cache = self.ranking_cache
        if genres is not self.genres or state.ranking_revision != self.ranking_revision:
            ranking_cache.clear_entries()
            ranking_cache = LruCache(MAX_RANKING_CACHE_BYTES)
        snapshot = CatalogueSnapshot(
            metadata, inputs, ages, genres, state.score_revision, state.ranking_revision, ranking_cache
        )
        # Beyond one batch, it is cheaper to recompute only the policies that are requested again.
        if len(rescored_rows) <= SCORE_BATCH_SIZE:
            for policy, verdicts in self._verdicts_by_policy.copy().items():
                decisions = verdicts.decisions.copy()
                decisions[rescored_rows] = snapshot._decide_rows(policy, rescored_rows)
                snapshot._verdicts_by_policy[policy] = CatalogueVerdicts(metadata, decisions)
        self._verdicts_by_policy.clear()  # Values in `ranking_cache` can keep this snapshot alive.
        return snapshot


_snapshot_lock = threading.Lock()
_current_snapshot: list[CatalogueSnapshot] = []


def get_catalogue_snapshot() -> CatalogueSnapshot:
    """Return the up-to-date snapshot.

    This costs one query if nothing changed. After a rescore, only the rescored films are reloaded.
    """
    with _snapshot_lock:
        state = CatalogueState.load_current()
        previous = _current_snapshot[0] if _current_snapshot else None
        if previous and (previous.metadata.revision, previous.score_revision, previous.ranking_revision) == (
            state.metadata_revision,
            state.score_revision,
            state.ranking_revision,
        ):
            return previous
        if previous:
            # Cached values refer back to the snapshot. Break the cycle to free them without garbage
            # collection.
            previous.cache.clear_entries()
            if (
                previous.metadata.revision == state.metadata_revision
                and previous.score_revision <= state.score_revision
            ):
                _current_snapshot[0] = previous._apply_rescores(state)
                return _current_snapshot[0]
            previous = None
            _current_snapshot.clear()
            gc.collect()  # Free the previous metadata before allocating its replacement.
        _current_snapshot.append(_load_snapshot(state))
        return _current_snapshot[0]


def _load_snapshot(state: CatalogueState) -> CatalogueSnapshot:
    metadata = FilmMetadataTable(state.metadata_revision)
    # A film that has files is unscreened until it has a score.
    inputs = build_catalogue_inputs(np.where(metadata.has_files_mask, 0, metadata.imdb_numbers))
    ages = np.full(len(inputs), PENDING_AGE, np.float32)
    _load_scores(metadata, inputs, ages, after_revision=-1)
    genres = _load_genre_estimates(metadata, GenreTable(metadata.genres), after_revision=-1)
    ranking_cache = LruCache(MAX_RANKING_CACHE_BYTES)
    return CatalogueSnapshot(
        metadata, inputs, ages, genres, state.score_revision, state.ranking_revision, ranking_cache
    )


def build_catalogue_inputs(imdb_numbers: np.ndarray) -> np.ndarray:
    """Return the catalogue's decision inputs for each of `imdb_numbers`. An unknown number is unscreened."""
    inputs = build_catalogue_assessment().inputs.repeat(len(imdb_numbers))
    catalogue, estimates, topics = load_catalogue(), load_catalogue_estimates(), load_catalogue_topics()
    consensus_ages = np.rint(catalogue.board_certificates.compute_means(get_board_age))
    for field_name, sorted_numbers, values in (
        ("table", estimates.imdb_numbers, estimates.tables),
        ("levels", estimates.imdb_numbers, estimates.levels),
        ("sufficient", estimates.imdb_numbers, estimates.sufficient),
        ("has_levels", estimates.imdb_numbers, np.ones_like(estimates.sufficient)),
        ("topics", topics.imdb_numbers, topics.probabilities),
        ("consensus_age", catalogue.imdb_numbers, consensus_ages),
    ):
        indexes = find_indexes_in_sorted_array(sorted_numbers, imdb_numbers)
        for start in range(0, len(indexes), SCORE_BATCH_SIZE):  # Batches bound the temporary copy.
            rows = start + np.flatnonzero(indexes[start : start + SCORE_BATCH_SIZE] >= 0)
            inputs[field_name][rows] = values[indexes[rows]]
    return inputs


def _load_scores(
    metadata: FilmMetadataTable, inputs: np.ndarray, ages: np.ndarray, after_revision: int
) -> list[int]:
    """Update `inputs` in place with the scores after `after_revision`, and return the updated rows.

    Their `ages` are invalidated. Their certificates and runtimes in `metadata` are updated too, so that
    screening, which can change both, does not force a reload of all the metadata.
    """
    runtime = Coalesce("film__runtime", "film__catalogue_runtime", output_field=FloatField())
    scores = (
        Score.objects.filter(revision__gt=after_revision)
        .values_list("film_id", "inputs", "film__certificate", runtime)
        .iterator()
    )
    updated_rows: list[int] = []
    while batch := list(islice(scores, SCORE_BATCH_SIZE)):
        film_ids, packed_inputs, certificates, runtimes = zip(*batch, strict=True)
        rows = metadata.find_rows(film_ids)
        is_known = rows >= 0
        rows = rows[is_known]
        metadata.certificate_ages[rows] = np.array(list(map(get_certificate_age, certificates)))[is_known]
        metadata.runtimes[rows] = np.array(runtimes, float)[is_known]
        inputs[rows] = np.frombuffer(b"".join(packed_inputs), VERDICT_INPUT_DTYPE)[is_known]
        ages[rows] = PENDING_AGE
        updated_rows += rows.tolist()
    return updated_rows


def _load_genre_estimates(metadata: FilmMetadataTable, genres: GenreTable, after_revision: int) -> GenreTable:
    estimates = dict(
        Score.objects.filter(revision__gt=after_revision, film__genres=[]).values_list("film_id", "genres")
    )
    rows_and_genres = zip(metadata.find_rows(estimates).tolist(), estimates.values(), strict=True)
    return genres.merge_estimates({row: tuple(names) for row, names in rows_and_genres if row >= 0})
