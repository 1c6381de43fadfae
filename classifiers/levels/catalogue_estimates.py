"""The catalogue's level estimates: probability tables, and the signals that combine with local files."""

import io
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from classifiers.core.model_store import LazyMapping, get_weights_version, load_weights
from classifiers.levels.ensemble import MAX_MODEL_PROBABILITY
from classifiers.levels.estimator import (
    build_estimate,
    compute_table_fields,
    get_estimator_version,
    select_tail_probabilities,
)
from classifiers.levels.model import load_level_weights
from classifiers.levels.scale import TABLE_DECIMALS, LevelEstimate
from classifiers.levels.sources import (
    FACTS_REFERENCE_KEY,
    LevelSource,
    build_catalogue_sources,
    compute_strong_word_floor,
)

CATALOGUE_ESTIMATES_NAME = "catalogue/levels"
"""Its one tensor is a compressed `.npz` archive."""
PROBABILITY_STEP_COUNT = 80
PROBABILITY_BY_CODE = (
    np.append(
        np.minimum(np.sin(np.linspace(0, np.pi / 2, PROBABILITY_STEP_COUNT)) ** 2, MAX_MODEL_PROBABILITY), 1
    )
    .round(TABLE_DECIMALS)
    .astype(np.float32)
)
"""The steps are finest in the tails, which determine the ranges. The last code is for a floor."""
SIGNAL_SCALE = 20
"""Signals are stored as integers, in units of the reciprocal of this."""
SIGNAL_PREFIX = "signals."
ROW_PREFIX = "rows."
"""Each signal array has an array of the ascending row indexes of its films, unless every film has it."""


@dataclass(frozen=True, eq=False)
class CatalogueEstimates:
    """The estimates of all catalogue films, as arrays in ascending order of IMDb number."""

    arrays: dict[str, np.ndarray]
    _templates: dict[tuple[int, ...], tuple[LevelEstimate, np.ndarray]] = field(default_factory=dict)
    """The cache of `_get_template`."""

    @cached_property
    def imdb_numbers(self) -> np.ndarray:
        return self.arrays["imdb_number_steps"].cumsum()

    @property
    def tables(self) -> np.ndarray:
        """float32, shape (films, categories, LIMIT_COUNT). Not cached, because it takes 10 MB."""
        return PROBABILITY_BY_CODE[self.arrays["table_codes"]]

    @cached_property
    def levels(self) -> np.ndarray:
        """Shape (films, categories)."""
        return self.tables.sum(axis=-1, dtype=float).round(2)

    @property
    def sufficient(self) -> np.ndarray:
        """Whether each estimate can support a recommendation."""
        return self.arrays["sufficient"]

    def get_estimates(self, imdb_ids: Iterable[str]) -> dict[str, LevelEstimate]:
        """Return the estimates of those of `imdb_ids` that are in the catalogue, computed in one batch."""
        row_by_id = {
            imdb_id: row
            for imdb_id in imdb_ids
            if (match := re.fullmatch(r"tt([0-9]{1,12})", imdb_id))
            and (row := _find_index(self.imdb_numbers, int(match[1]))) is not None
        }
        if not (rows := list(row_by_id.values())):
            return {}
        templates, tail_probabilities = zip(*map(self._get_template, rows), strict=True)
        table_fields = compute_table_fields(self._read_tables(rows), np.array(tail_probabilities))
        estimates = map(self._fill_template, templates, rows, table_fields, strict=True)
        return dict(zip(row_by_id, estimates, strict=True))

    def _fill_template(
        self, template: LevelEstimate, row: int, table_fields: dict[str, Any]
    ) -> LevelEstimate:
        return replace(
            template,
            **table_fields,
            # Lists and exports read neither field, and computing them takes most of the time.
            contributions=LazyMapping(lambda: self._build_estimate(row).contributions),
            signals=LazyMapping(lambda: self._build_estimate(row).signals),
        )

    @cached_property
    def _signal_masks(self) -> np.ndarray:
        """Shape (films,): a bit mask of the optional signals that each film has."""
        masks = np.zeros(len(self.imdb_numbers), np.int32)
        for bit, name in enumerate(name for name in self.arrays if name.startswith(ROW_PREFIX)):
            masks[self.arrays[name]] |= 1 << bit
        return masks

    def _get_template(self, row: int) -> tuple[LevelEstimate, np.ndarray]:
        """Return the estimate and tail probabilities of a film with the sources and floors of `row`."""
        key = (
            self._signal_masks.item(row),
            self.arrays["strong_word_counts"].item(row),
            self.sufficient.item(row),
        )
        if key not in self._templates:
            tail_probabilities, _ = select_tail_probabilities(self._build_sources(row), load_level_weights())
            self._templates[key] = self._build_estimate(row), tail_probabilities
        return self._templates[key]

    def _build_estimate(self, row: int) -> LevelEstimate:
        estimate = build_estimate(self._build_sources(row), load_level_weights(), self._read_tables(row))
        reference = self._read_signals(row)[FACTS_REFERENCE_KEY]
        return replace(estimate, signals={**estimate.signals, FACTS_REFERENCE_KEY: reference})

    def _build_sources(self, row: int) -> list[LevelSource]:
        floors = compute_strong_word_floor(int(self.arrays["strong_word_counts"][row]), load_level_weights())
        return list(build_catalogue_sources(self._read_signals(row), floors, bool(self.sufficient[row])))

    def _read_tables(self, rows: int | list[int]) -> np.ndarray:
        return PROBABILITY_BY_CODE[self.arrays["table_codes"][rows]]

    def _read_signals(self, row: int) -> dict[str, list[float]]:
        signals = {}
        for name, values in self.arrays.items():
            if name.startswith(SIGNAL_PREFIX):
                key = name.removeprefix(SIGNAL_PREFIX)
                rows = self.arrays.get(ROW_PREFIX + key)
                if (index := row if rows is None else _find_index(rows, row)) is not None:
                    signals[key] = (values[:, index] / SIGNAL_SCALE).tolist()
        return signals


def get_catalogue_estimates_version() -> str:
    """Return a version string that changes with the estimates, and with the estimator."""
    return f"{get_weights_version(CATALOGUE_ESTIMATES_NAME)}-{get_estimator_version()}"


def load_catalogue_estimates() -> CatalogueEstimates:
    """Return the shipped estimates, cached until their version changes."""
    return _load_cached_estimates(get_catalogue_estimates_version())


@lru_cache(maxsize=1)
def _load_cached_estimates(version: str) -> CatalogueEstimates:
    """`version` is only the cache key."""
    tensors, _ = load_weights(CATALOGUE_ESTIMATES_NAME)
    return CatalogueEstimates(dict(np.load(io.BytesIO(tensors["archive"].tobytes()))))


def _find_index(sorted_values: np.ndarray, value: int) -> int | None:
    index = int(sorted_values.searchsorted(value))
    return index if index < len(sorted_values) and sorted_values[index] == value else None
