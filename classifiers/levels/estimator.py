"""Estimate a film's levels from its sources. NumPy only: the web process runs it after each review."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from classifiers.core.model_store import get_weights_version
from classifiers.core.types import DIALOGUE_SOURCE_TYPES, ContentCategory, ScreeningResult, SourceType
from classifiers.levels.ensemble import (
    METADATA_BLOCKS,
    compute_probability_table,
    get_residual_stds,
    get_subset_index,
)
from classifiers.levels.model import LEVELS_WEIGHTS_NAME, LevelWeights, load_level_weights
from classifiers.levels.multipart import merge_dialogue_parts
from classifiers.levels.scale import (
    CATEGORY_INDEX,
    TABLE_DECIMALS,
    FilmMetadata,
    LevelEstimate,
    apply_floors,
    compute_level_ranges,
)
from classifiers.levels.sources import (
    CERTIFICATE_SOURCE,
    FACTS_SOURCE,
    FACTS_STD_KEY,
    RAISE_ONLY_PREFIX,
    REASON_SOURCE,
    TAGS_SOURCE,
    TEXT_SOURCE_TYPES,
    LevelSource,
    build_catalogue_sources,
    build_metadata_sources,
    compare_with_catalogue,
    convert_result_to_level_source,
    demote_source,
    merge_floors,
)

ESTIMATOR_REVISION = 5
MIN_CALIBRATION_FILMS = 200
VIDEO_STD_MULTIPLIER = 1.15
"""The poster head also scores video, for which too few films are labelled to measure its error."""
UNCALIBRATED_TAIL_PROBABILITY = 0.04
CALIBRATED_SOURCES = (*SourceType, FACTS_SOURCE, REASON_SOURCE)
BLOCKS_BY_SOURCE = {
    "subtitles": ("counts", "dialogue"),
    "reviews": ("reviews",),
    "certificate": ("certificate",),
    "genres": ("description",),
    "poster": ("poster",),
}
MAX_USEFUL_STD_RATIO = 0.98
"""A missing source is suggested if it would reduce the residual std below this ratio."""


def get_estimator_version() -> str:
    """Return a version string that changes when stored estimates must be recomputed."""
    return f"{ESTIMATOR_REVISION}-{get_weights_version(LEVELS_WEIGHTS_NAME)}"


def estimate_levels(
    results: Sequence[ScreeningResult],
    metadata: FilmMetadata,
    catalogue_estimate: LevelEstimate | None = None,
    weights: LevelWeights | None = None,
    *,
    raise_only_results: Sequence[ScreeningResult] = (),
    raise_only_estimates: Sequence[LevelEstimate] = (),
) -> LevelEstimate | None:
    """Return the film's levels, or None if there is only `metadata` and it says too little.

    The sources of `catalogue_estimate` are combined with `results`. Only complete dialogue, where the
    catalogue has none, can bring a level below the catalogue's. `raise_only_results` and
    `raise_only_estimates` may belong to another copy or film, so they can only raise a level.
    """
    weights = weights or load_level_weights()
    sources = [
        convert_result_to_level_source(result, weights) for result in merge_dialogue_parts(results, weights)
    ]
    sources += [
        demote_source(convert_result_to_level_source(result, weights)) for result in raise_only_results
    ]
    has_evidence = any(source.signals or source.floors for source in sources)
    related_sources = [
        demote_source(source)
        for estimate in raise_only_estimates
        for source in build_catalogue_sources(estimate.signals, estimate.floors, is_sufficient=False)
        if source.name in (SourceType.SUBTITLES, FACTS_SOURCE)
    ]
    metadata_sources = list(build_metadata_sources(metadata, weights))
    if catalogue_estimate is None:
        names = {source.name for source in metadata_sources}
        if has_evidence or (CERTIFICATE_SOURCE in names and names & {REASON_SOURCE, TAGS_SOURCE}):
            sources += [*metadata_sources, *related_sources]
            return build_estimate(sources, weights, predict_exceedance_table(sources, weights))
        return None

    catalogue_sources = list(
        build_catalogue_sources(
            catalogue_estimate.signals, catalogue_estimate.floors, catalogue_estimate.sufficient
        )
    )
    is_stricter, increment = compare_with_catalogue(metadata, catalogue_estimate, weights)
    # Metadata that supports a recommendation must also count towards the levels.
    is_needed = not catalogue_estimate.sufficient and has_sufficient_evidence(
        [*sources, *catalogue_sources, *metadata_sources]
    )
    additions = [*(metadata_sources if is_stricter or is_needed else ()), *related_sources]
    additions += [
        replace(
            source,
            name=TAGS_SOURCE,
            signals={"facts": source.signals["facts"] + increment},
            is_from_catalogue=False,
        )
        for source in catalogue_sources
        if source.name == FACTS_SOURCE and increment.any()
    ]
    if not has_evidence and not additions:
        return catalogue_estimate
    can_lower = "dialogue" in _merge_trusted_signals(sources).keys() - catalogue_estimate.signals.keys()
    sources += [*additions, *catalogue_sources]
    table = predict_exceedance_table(sources, weights)
    return build_estimate(
        sources, weights, table if can_lower else np.maximum(table, catalogue_estimate.table)
    )


def predict_exceedance_table(sources: Sequence[LevelSource], weights: LevelWeights) -> np.ndarray:
    """Return the probability table of `sources`, shape (categories, LIMIT_COUNT).

    The catalogue's facts and an NFO's metadata overlap, so each is combined with the files separately, and
    the highest probabilities are used. So is a rating reason, which mild genres must not offset.
    """
    facts_sources = [source for source in sources if "facts" in source.signals]
    other_sources = [source for source in sources if "facts" not in source.signals]
    file_sources = [source for source in other_sources if source.signals.keys().isdisjoint(METADATA_BLOCKS)]
    groups = [[replace(source, can_lower_level=True), *file_sources] for source in facts_sources]
    if len(file_sources) < len(other_sources) or not any(source.can_lower_level for source in facts_sources):
        groups.append(other_sources)
    groups += [[source, *file_sources] for source in other_sources if source.name == REASON_SOURCE]
    return np.max([_combine_group(group, weights) for group in groups], axis=0)


def _combine_group(sources: Sequence[LevelSource], weights: LevelWeights) -> np.ndarray:
    """Combine the sources with `can_lower_level`. The others, and the floors, can only raise the result."""
    sources = _demote_weak_sources(sources)
    trusted = _merge_trusted_signals(sources)
    mean_offset, std_multiplier = _compute_adjustments(sources)

    def compute_table(signals: dict[str, np.ndarray]) -> np.ndarray:
        return compute_probability_table(signals, weights.tensors, mean_offset, std_multiplier)

    # The stack was fitted on dialogue only together with its counts, so those two blocks rise together.
    table = compute_table(trusted)
    raise_only = _merge_signals(source for source in sources if not source.can_lower_level)
    for group in [("counts", block) if block == "dialogue" else (block,) for block in raise_only]:
        raised = {
            block: np.maximum(raise_only[block], trusted.get(block, raise_only[block])) for block in group
        }
        table = np.maximum(table, compute_table(trusted | raised))

    # If a stronger source exists, a source with findings in a category must not lower that category.
    for name, stronger_blocks in (
        (SourceType.REVIEWS, {"dialogue", "facts"}),
        (SourceType.POSTER, {"dialogue", "reviews", "facts"}),
    ):
        rows = [
            CATEGORY_INDEX[category]
            for source in sources
            if source.name == name
            for category in source.flagged_categories
        ]
        if rows and name in trusted and stronger_blocks & trusted.keys():
            other_signals = {block: signal for block, signal in trusted.items() if block != name}
            table[rows] = np.maximum(table, compute_table(other_signals))[rows]

    floors = merge_floors([source.floors for source in sources])
    return apply_floors(table, np.array([floors.get(category, (0,))[0] for category in ContentCategory]))


def _compute_adjustments(sources: Sequence[LevelSource]) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean offset and the std multiplier for video findings, dialogue and sparse facts."""
    trusted = [source for source in sources if source.can_lower_level]
    zeros = np.zeros(len(ContentCategory))
    video_offset = np.max([zeros, *(source.video_offset for source in sources)], axis=0)
    dialogues = [source for source in trusted if source.name in DIALOGUE_SOURCE_TYPES]
    dialogue_offset = np.max([source.mean_offset for source in dialogues] or [zeros], axis=0)
    facts_sources = [source for source in trusted if "facts" in source.signals]
    multipliers = [source.std_multiplier for source in (*dialogues[:1], *facts_sources)]
    video_multiplier = VIDEO_STD_MULTIPLIER if any(source.is_video for source in trusted) else 1.0
    return (
        video_offset + dialogue_offset,
        np.prod([zeros + video_multiplier, *multipliers], axis=0),
    )


def compute_calibrated_ranges(
    table: np.ndarray, sources: Sequence[LevelSource], weights: LevelWeights
) -> tuple[np.ndarray, bool]:
    """Return the ranges, shape (categories, 2), and whether enough labelled films calibrate `sources`."""
    tails, calibrated = select_tail_probabilities(sources, weights)
    return compute_level_ranges(table, tails), calibrated


def select_tail_probabilities(
    sources: Sequence[LevelSource], weights: LevelWeights
) -> tuple[np.ndarray, bool]:
    """Return the probability that a range excludes per side, and whether it is calibrated for `sources`."""
    subset_index = get_subset_index(_merge_trusted_signals(sources))
    calibrated = bool(
        weights.tensors["stack.film_counts"][subset_index] >= MIN_CALIBRATION_FILMS
        and not any(source.is_video and source.signals for source in sources)
        and not _is_transcript_based(sources)
        # An episode's calibration fits the probabilities at the limits, not the ranges' coverage.
        and not any(
            source.name == SourceType.SUBTITLES and source.std_multiplier.max() > 1 for source in sources
        )
        and any(source.can_lower_level and source.name in CALIBRATED_SOURCES for source in sources)
    )
    tails = weights.tensors["stack.tail_probabilities"][subset_index]
    return tails if calibrated else np.minimum(tails, UNCALIBRATED_TAIL_PROBABILITY), calibrated


def has_sufficient_evidence(sources: Sequence[LevelSource]) -> bool:
    """Return whether `sources` can support a recommendation.

    That takes one sufficient source, or a certificate with reviews or images, which alone do not reveal adult
    themes.
    """
    blocks = _merge_signals(source for source in sources if source.can_lower_level).keys()
    return not any(source.is_stale for source in sources) and (
        any(source.is_sufficient for source in sources)
        or ("certificate" in blocks and not blocks.isdisjoint({"reviews", "poster"}))
    )


def _demote_weak_sources(sources: Sequence[LevelSource]) -> list[LevelSource]:
    """Clear `can_lower_level` on sources for which a better one exists.

    A mild trailer does not imply a mild film, so video yields to text, a poster or the catalogue. A
    transcript yields to complete subtitles.
    """
    trusted = {source.name for source in sources if source.can_lower_level}
    raise_only = (
        {SourceType.TRAILER, SourceType.FEATURE}
        if trusted & {*TEXT_SOURCE_TYPES, SourceType.POSTER}
        or any("facts" in source.signals and source.can_lower_level for source in sources)
        else set()
    )
    raise_only |= {SourceType.SPEECH} if SourceType.SUBTITLES in trusted else set()
    return [
        replace(source, can_lower_level=False) if source.name in raise_only else source for source in sources
    ]


def _is_transcript_based(sources: Sequence[LevelSource]) -> bool:
    return any(
        source.can_lower_level and source.name == SourceType.SPEECH
        for source in _demote_weak_sources(sources)
    )


def _merge_trusted_signals(sources: Iterable[LevelSource]) -> dict[str, np.ndarray]:
    """Return the merged signals that can lower a level, as one of the ensemble's subsets."""
    signals = _merge_signals(source for source in sources if source.can_lower_level)
    excluded_blocks = METADATA_BLOCKS if "facts" in signals else ()
    return {block: signal for block, signal in signals.items() if block not in excluded_blocks}


def _merge_signals(sources: Iterable[LevelSource]) -> dict[str, np.ndarray]:
    """Return each signal block's element-wise maximum over `sources`."""
    merged: dict[str, np.ndarray] = {}
    for source in sources:
        for block, signal in source.signals.items():
            merged[block] = np.maximum(signal, merged.get(block, signal))
    return merged


def build_estimate(sources: list[LevelSource], weights: LevelWeights, table: np.ndarray) -> LevelEstimate:
    """Return the estimate that has the probability `table`, which was computed from `sources`."""
    tails, calibrated = select_tail_probabilities(sources, weights)
    used_sources = [source for source in sources if source.signals or source.floors]
    names = _list_names(used_sources)
    trusted = _merge_trusted_signals(sources)
    raise_only = _merge_signals(source for source in sources if not source.can_lower_level)
    signals = trusted | {RAISE_ONLY_PREFIX + block: signal for block, signal in raise_only.items()}
    for source in sources:
        if source.name == FACTS_SOURCE:
            signals[FACTS_STD_KEY] = source.std_multiplier
    source_tables = [
        predict_exceedance_table([source for source in used_sources if source.name == name], weights)
        if len(names) > 1
        else table
        for name in names
    ]
    return LevelEstimate(
        **compute_table_fields(table[None], tails[None])[0],
        calibrated=calibrated,
        sufficient=has_sufficient_evidence(sources),
        sources=names,
        contributions=dict(
            zip(names, _compute_levels(np.reshape(source_tables, (-1, *table.shape))), strict=True)
        ),
        floors=merge_floors([source.floors for source in sources]),
        notes=_build_notes(sources),
        missing_source="subtitles"
        if _is_transcript_based(sources)
        else _find_most_useful_source(set(trusted), weights),
        signals={key: signal.round(2).tolist() for key, signal in signals.items()},
        catalogue_sources=_list_names(source for source in used_sources if source.is_from_catalogue),
        own_sources=_list_names(source for source in used_sources if not source.is_from_catalogue),
    )


def compute_table_fields(tables: np.ndarray, tail_probabilities: np.ndarray) -> list[dict[str, Any]]:
    """Return the `LevelEstimate` fields derived from each of `tables`. Both arguments have a row per film."""
    ranges = compute_level_ranges(tables, tail_probabilities).tolist()
    rounded_tables = tables.round(TABLE_DECIMALS).astype(np.float32)
    return [
        {
            "levels": levels,
            "ranges": dict(zip(CATEGORY_INDEX, map(tuple, bounds), strict=True)),
            "table": table,
        }
        for levels, bounds, table in zip(_compute_levels(tables), ranges, rounded_tables, strict=True)
    ]


def _list_names(sources: Iterable[LevelSource]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(source.name for source in sources))


def _compute_levels(tables: np.ndarray) -> list[dict[ContentCategory, float]]:
    levels = tables.sum(axis=-1, dtype=float).round(2).tolist()
    return [dict(zip(CATEGORY_INDEX, film_levels, strict=True)) for film_levels in levels]


def _build_notes(sources: list[LevelSource]) -> tuple[str, ...]:
    trusted = {source.name for source in sources if source.can_lower_level}
    notes = [source.note for source in sources if source.note and source.name not in trusted]
    visual_types = [
        source_type.value
        for source_type in (SourceType.TRAILER, SourceType.FEATURE, SourceType.POSTER)
        if source_type in trusted
    ]
    if visual_types and not trusted & {*TEXT_SOURCE_TYPES, FACTS_SOURCE}:
        subject = " and ".join(visual_types).replace("feature", "film's picture")
        verb = "tells" if len(visual_types) == 1 else "tell"
        notes.append(f"A {subject} alone {verb} little: nothing that is said in the film was read.")
    if _is_transcript_based(sources):
        notes.append(
            "The dialogue was transcribed from the sound, which misses words, so the ranges are wider."
        )
    return tuple(dict.fromkeys(notes))


def _find_most_useful_source(trusted: set[str], weights: LevelWeights) -> str:
    # Subtitles are the only source that can settle language, whatever the other axes would gain.
    if "dialogue" not in trusted:
        return "subtitles"
    current_stds = get_residual_stds(trusted, weights.tensors)
    std_ratios = {
        name: float((get_residual_stds(trusted | set(blocks), weights.tensors) / current_stds).mean())
        for name, blocks in BLOCKS_BY_SOURCE.items()
        if "facts" not in trusted or blocks[0] not in METADATA_BLOCKS
    }
    best = min(std_ratios, key=std_ratios.__getitem__)
    return best if std_ratios[best] < MAX_USEFUL_STD_RATIO else ""
