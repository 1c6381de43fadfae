"""The 0-10 level scale, and the input and output types of the estimator.

A probability table has shape (..., categories, LIMIT_COUNT). `table[category, limit]` is the probability that
the film exceeds that integer limit, so its sum over the last axis is the expected level.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from classifiers.core.types import ContentCategory
from classifiers.levels.certificates import Certificate
from classifiers.levels.descriptors import Descriptor

MAX_LEVEL = 10
LIMIT_COUNT = MAX_LEVEL + 1
TABLE_DECIMALS = 4
CATEGORY_COUNT = len(ContentCategory)
CATEGORY_INDEX = {category: row for row, category in enumerate(ContentCategory)}
LABEL_STEPS = {
    ContentCategory.VIOLENCE: 1,
    ContentCategory.LANGUAGE: 1,
    ContentCategory.FRIGHT: 3,
    ContentCategory.SEX: 1,
    ContentCategory.SUBSTANCES: 3,
}
"""The step between the values of human labels: fright and substances are only labelled 0, 3, 6 or 9."""
LABEL_BOUNDARIES = {
    category: np.arange(step / 2, MAX_LEVEL - step / 2 + 0.01, step) for category, step in LABEL_STEPS.items()
}
"""The boundaries between label values. Each value represents an interval of a continuous scale."""
LIMIT_THRESHOLDS = np.arange(MAX_LEVEL) + 0.5
"""The level from which a film exceeds each integer limit. No film exceeds `MAX_LEVEL`."""
BOUNDARY_INTERPOLATION = {
    category: np.array([np.interp(LIMIT_THRESHOLDS, boundaries, basis) for basis in np.eye(len(boundaries))])
    for category, boundaries in LABEL_BOUNDARIES.items()
}
"""Linear interpolation matrices, shape (boundaries, thresholds), clamped at both ends."""
_STEPS = np.array([LABEL_STEPS[category] for category in ContentCategory])
_BOUNDARY_COLUMNS = np.array(
    [
        np.searchsorted(
            LIMIT_THRESHOLDS,
            np.pad(boundaries, (0, LIMIT_COUNT - len(boundaries)), constant_values=MAX_LEVEL),
        )
        for boundaries in (LABEL_BOUNDARIES[category] for category in ContentCategory)
    ]
)
"""The table column of each label boundary, padded with the last column, whose probability is 0."""


def apply_floors(table: np.ndarray, floors: np.ndarray) -> np.ndarray:
    """Return `table` with probability 1 for every limit below `floors`, shape (..., categories)."""
    return np.where(np.arange(LIMIT_COUNT) < floors[..., None], 1.0, table)


def compute_level_ranges(table: np.ndarray, tail_probabilities: np.ndarray) -> np.ndarray:
    """Return ranges (..., categories, 2) that contain the level and exclude `tail_probabilities` per side."""
    exceedance = table[..., np.arange(CATEGORY_COUNT)[:, None], _BOUNDARY_COLUMNS]
    above = np.concatenate([np.ones((*table.shape[:-1], 1)), exceedance[..., :-1]], -1)
    label_probabilities = np.maximum(above - exceedance, 1e-9)
    # Each label's probability is uniform over its step, so the bounds vary continuously.
    low, high = (
        _STEPS * (((above - tails[..., None]) / label_probabilities).clip(0, 1).sum(-1) - 0.5)
        for tails in (1 - tail_probabilities, tail_probabilities)
    )
    level, floor = table.sum(-1), (table >= 1).sum(-1)
    return np.stack([low.clip(floor, level), high.clip(level, MAX_LEVEL)], -1).round(2)


@dataclass(frozen=True)
class FilmMetadata:
    """The metadata that the estimator uses besides screening results."""

    certificate: Certificate | None = None
    genres: tuple[str, ...] = ()
    plot: str = ""
    year: int | None = None
    title: str = ""
    can_certificate_lower_level: bool = True
    """False if `certificate` may be of another edition or film. It can then only raise a level."""
    board_certificates: tuple[Certificate, ...] = ()
    """The certificates of individual boards. They can only raise a level."""
    descriptors: tuple[Descriptor, ...] = ()
    """Parsed from the rating reason."""
    tags: tuple[str, ...] = ()
    is_reason_sufficient: bool = True
    """False if `descriptors` may be incomplete or of another copy. They then support no recommendation."""
    runtime: float | None = None
    """Seconds."""


@dataclass(frozen=True)
class LevelEstimate:
    """A film's expected levels, 0-10, with their uncertainty and their explanation."""

    levels: dict[ContentCategory, float]
    ranges: dict[ContentCategory, tuple[float, float]]
    """The 90% prediction interval of each level."""
    table: np.ndarray = field(repr=False, compare=False)
    """float32, shape (categories, LIMIT_COUNT): the probability of exceeding each integer limit."""
    calibrated: bool
    """Whether enough labelled films had these sources to calibrate `ranges`."""
    sufficient: bool
    """Whether the sources can support a recommendation to a viewer with limits."""
    sources: tuple[str, ...]
    contributions: Mapping[str, dict[ContentCategory, float]] = field(default_factory=dict)
    """The levels that each source gives alone."""
    floors: dict[ContentCategory, tuple[float, str]] = field(default_factory=dict)
    """The minimum level that observed content guarantees, and the reason to display."""
    notes: tuple[str, ...] = ()
    """Warnings to display about weak evidence."""
    missing_source: str = ""
    """The name of the absent source that would narrow the ranges most."""
    signals: Mapping[str, list[float]] = field(default_factory=dict, repr=False)
    """The ensemble's inputs by block, from which a catalogue estimate is combined with local files."""
    catalogue_sources: tuple[str, ...] = ()
    """The names in `sources` that the catalogue provides."""
    own_sources: tuple[str, ...] = ()
    """The names in `sources` that the user's files provide. A name can also be in `catalogue_sources`."""

    def to_json(self) -> dict[str, Any]:
        return {
            "levels": {category.value: level for category, level in self.levels.items()},
            "ranges": {category.value: list(bounds) for category, bounds in self.ranges.items()},
            "table": self.table.astype(float).round(TABLE_DECIMALS).tolist(),
            "calibrated": self.calibrated,
            "sufficient": self.sufficient,
            "sources": list(self.sources),
            "contributions": {
                source: {category.value: level for category, level in levels.items()}
                for source, levels in self.contributions.items()
            },
            "floors": {category.value: list(floor) for category, floor in self.floors.items()},
            "notes": list(self.notes),
            "missing": self.missing_source,
            "signals": dict(self.signals),
            "catalogue_sources": list(self.catalogue_sources),
            "own_sources": list(self.own_sources),
        }

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        """Parse the output of `to_json`, restoring the key order, which PostgreSQL does not keep."""
        categories = [category for category in ContentCategory if category in data["levels"]]
        return cls(
            levels={category: data["levels"][category] for category in categories},
            ranges={category: tuple(data["ranges"][category]) for category in categories},
            table=np.array(data["table"], np.float32),
            calibrated=data["calibrated"],
            sufficient=data["sufficient"],
            sources=tuple(data["sources"]),
            contributions={
                source: {category: levels[category] for category in ContentCategory}
                for source in data["sources"]
                if (levels := data["contributions"].get(source))
            },
            floors={
                category: tuple(data["floors"][category])
                for category in ContentCategory
                if category in data["floors"]
            },
            notes=tuple(data["notes"]),
            missing_source=data["missing"],
            signals=data["signals"],
            catalogue_sources=tuple(data["catalogue_sources"]),
            own_sources=tuple(data["own_sources"]),
        )
