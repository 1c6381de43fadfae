"""Merge the dialogue of a multi-part film, so that its parts count as one complete track."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from classifiers.core.types import (
    DIALOGUE_SOURCE_TYPES,
    EXCERPT_FLAG,
    VIDEO_PART_KEY,
    Cue,
    PartPosition,
    ScreeningResult,
    ScreeningStatus,
    SourceType,
)
from classifiers.dialogue.coverage import MIN_FEATURE_FILM_CUES, MIN_FEATURE_FILM_SECONDS
from classifiers.levels.model import LevelWeights, compute_dialogue_signal, load_level_weights
from classifiers.levels.term_counts import DialogueCounts, count_dialogue_terms, extract_cue_terms

PART_FEATURE_KEYS = ("part", "parts", "timed", "terms", "said", "said_calmly", "pace")
"""Keys of stored features."""


def add_part_features(
    result: ScreeningResult, cues: Sequence[Cue], part: PartPosition, is_timed: bool
) -> ScreeningResult:
    """Return `result` with its term counts as features. Counts can be summed over parts; levels cannot.

    `is_timed` is whether `cues` were checked against the part's runtime.
    """
    dialogue_counts = count_dialogue_terms(result, cues, extract_cue_terms(cues))
    vocabulary = load_level_weights().vocabularies["dialogue"]
    known_terms = [term for term in dialogue_counts.term_counts if term in vocabulary]
    counts = (
        [counter[term] for term in known_terms]
        for counter in (vocabulary, dialogue_counts.term_counts, dialogue_counts.benign_term_counts)
    )
    values: Any = (*part, float(is_timed), *counts, dialogue_counts.pace)
    return replace(result, features=result.features | dict(zip(PART_FEATURE_KEYS, values, strict=True)))


def is_whole_dialogue(result: ScreeningResult, part_number: int = 0) -> bool:
    """Return whether `result` covers all the dialogue of the film, or of the part `part_number`."""
    is_whole = result.source_type in DIALOGUE_SOURCE_TYPES and result.status == ScreeningStatus.WHOLE
    return (
        is_whole
        and EXCERPT_FLAG not in result.features
        and result.features.get("part", 0) in (0, part_number)
    )


def has_whole_dialogue(results: Sequence[ScreeningResult], part_number: int = 0) -> bool:
    """Return whether `results` hold a complete track, a clip's subtitles, or all parts' dialogue."""
    clips = (
        item for item in results if item.source_type == SourceType.SUBTITLES and EXCERPT_FLAG in item.features
    )
    if any(item.status == ScreeningStatus.WHOLE for item in clips) or any(
        is_whole_dialogue(item, part_number) for item in results
    ):
        return True
    return bool(_select_result_per_part(results)) and not describe_missing_parts(results)


def merge_dialogue_parts(results: Sequence[ScreeningResult], weights: LevelWeights) -> list[ScreeningResult]:
    """Return `results`, with a complete set of parts replaced by one result for the whole film."""
    result_by_part = _select_result_per_part(results)
    if not result_by_part or describe_missing_parts(results):
        return list(results)
    if any(item.features["model"] != weights.config["text_model_id"] for item in result_by_part.values()):
        return list(results)
    other_results = [item for item in results if not any(item is part for part in result_by_part.values())]
    return [
        *other_results,
        _merge_part_results([result_by_part[part_number] for part_number in sorted(result_by_part)], weights),
    ]


def describe_missing_parts(results: Sequence[ScreeningResult]) -> str:
    """Return why the complete parts in `results` do not cover the film, or an empty string."""
    result_by_part = _select_result_per_part(results)
    if not result_by_part:
        return ""
    features: list[dict[str, Any]] = [item.features for item in result_by_part.values()]
    part_count = max(int(item["parts"]) for item in features)
    if missing_parts := [
        str(part_number) for part_number in range(1, part_count + 1) if part_number not in result_by_part
    ]:
        subject = (
            f"part {missing_parts[0]} has"
            if len(missing_parts) == 1
            else f"parts {', '.join(missing_parts)} have"
        )
        return f"it covers only one part of the film, and {subject} no whole subtitles"
    total_seconds = sum(item.duration or 0 for item in result_by_part.values())
    is_short = total_seconds < MIN_FEATURE_FILM_SECONDS and not all(item["timed"] for item in features)
    if is_short or sum(item.item_count for item in result_by_part.values()) < MIN_FEATURE_FILM_CUES:
        return "its parts together are too short for a feature film"
    return ""


def downgrade_incomplete_video_parts(results: Sequence[ScreeningResult]) -> list[ScreeningResult]:
    """Return `results`, with every video part marked `PARTIAL` unless all parts are `WHOLE`."""
    parts: list[Any] = [
        item.features.get(VIDEO_PART_KEY) if item.status == ScreeningStatus.WHOLE else None
        for item in results
    ]
    complete_parts = {int(part[0]) for part in parts if part}
    return [
        replace(result, status=ScreeningStatus.PARTIAL)
        if part and complete_parts != set(range(1, int(part[1]) + 1))
        else result
        for result, part in zip(results, parts, strict=True)
    ]


def _select_result_per_part(results: Sequence[ScreeningResult]) -> dict[int, ScreeningResult]:
    """Return the best complete result by part number: subtitles before speech, then the most cues."""
    result_by_part = {}
    for result in sorted(
        results, key=lambda item: (item.source_type == SourceType.SUBTITLES, item.item_count)
    ):
        part_number: Any = result.features.get("part", 0)
        if part_number and is_whole_dialogue(result, part_number):
            result_by_part[int(part_number)] = result
    return result_by_part


def _merge_part_results(parts: list[ScreeningResult], weights: LevelWeights) -> ScreeningResult:
    part_features: list[dict[str, Any]] = [part.features for part in parts]
    terms = list(weights.vocabularies["dialogue"])

    def sum_term_counts(name: str) -> Counter[str]:
        term_counts: Counter[str] = Counter()
        for features in part_features:
            term_counts.update(
                dict(zip((terms[int(index)] for index in features["terms"]), features[name], strict=True))
            )
        return +term_counts

    # Each pace feature is a signed log1p of a count or of minutes, so invert it before summing.
    paces = np.array([features["pace"] for features in part_features])
    pace = np.sign(paces.sum(axis=0)) * np.log1p(np.expm1(np.abs(paces)).sum(axis=0))
    signal = compute_dialogue_signal(
        DialogueCounts(sum_term_counts("said"), sum_term_counts("said_calmly"), {}, pace.tolist()), weights
    )
    # If any part is a transcript, the merged result is one too, and takes its calibration.
    base_result = next((part for part in parts if part.source_type == SourceType.SPEECH), parts[0])
    base_features = {
        name: value for name, value in base_result.features.items() if name not in PART_FEATURE_KEYS
    }
    totals = {
        name: sum(features[name] for features in part_features)
        for name in base_features
        if name.startswith(("words_", "terms_"))
    }
    return replace(
        base_result,
        findings=tuple(finding for part in parts for finding in part.findings),
        item_count=sum(part.item_count for part in parts),
        features=base_features | totals | {"dialogue": signal.tolist()},
    )
