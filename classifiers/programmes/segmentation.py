"""Split a TV recording into programmes and advert breaks, from its boundary logits and content probabilities.

`edge_times` holds the times between consecutive intervals, and a boundary is an edge between two segments. An
ident, an image that a channel shows between programmes, is evidence of a boundary.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from classifiers.core.inference import sigmoid
from classifiers.core.model_store import Tensors, load_weights
from classifiers.programmes.classifier import predict_boundary_logits, predict_content_probabilities
from classifiers.programmes.features import extract_recording_features
from classifiers.programmes.idents import IdentTemplate
from classifiers.programmes.types import (
    ADVERT_BREAK,
    CONTENT_TYPES,
    MAX_BREAK_SECONDS,
    MIN_BREAK_SKIP_CONFIDENCE,
    PROGRAMME_WEIGHTS_NAME,
    IdentMatch,
    ProgrammeSegment,
    Segmentation,
    get_content_classification_method,
)
from classifiers.vision.features import get_compatible_backbone

MIN_SEGMENT_SECONDS = 18.0
"""Allows a 20 s segment, less the black frames and fades at its ends."""
CONTENT_PROBABILITY_SMOOTHING = 0.02
"""Added before the logarithm, to bound the penalty for one misclassified interval."""
IDENT_SEARCH_SECONDS = 10.0
"""Maximum distance from an ident match to its boundary, because the frame may be inside a title sequence."""
IDENT_BOUNDARY_LOGIT = 4.0
"""The minimum logit of the boundary that is assigned to an ident."""
IDENT_START_LOGIT_BONUS = 2.0
"""Favours a cut within `IDENT_START_TOLERANCE_SECONDS` of an ident's first frame as its boundary."""
IDENT_START_TOLERANCE_SECONDS = 0.5
NEIGHBOURHOOD_SECONDS = 420.0
"""The window on each side of a run in which the dominant content type is measured."""
MIN_DOMINANT_TYPE_SECONDS = 240.0
"""The dominant type is one long programme only if it fills this much of the window."""
MIN_DOMINANT_TYPE_FRACTION = 0.7
"""It must also fill this fraction of the window's time outside breaks."""
MAX_MERGED_SCENE_SECONDS = 180.0
"""A shorter run of another type, inside a long programme, is relabelled as one of its scenes."""
BAR_SIZE_TOLERANCE = 0.03
"""Black bars that differ by less than this fraction of the frame count as equal."""

# Keys in the config of the weights file.
VITERBI_CONFIG_KEY = "balance"
BOUNDARY_BIAS_KEY = "junction_bias"
CONTENT_WEIGHT_KEY = "kind_weight"


@dataclass(frozen=True)
class ViterbiParameters:
    """The weights of the segmentation score, tuned on validation recordings."""

    boundary_bias: float
    """Added to every boundary logit."""
    content_weight: float
    """Weight of one second of content log-probability, relative to a boundary logit."""

    @classmethod
    def from_config(cls, config: Mapping[str, float]) -> ViterbiParameters:
        """Load the parameters from their keys in the weights file."""
        return cls(config[BOUNDARY_BIAS_KEY], config[CONTENT_WEIGHT_KEY])

    def to_config(self) -> dict[str, float]:
        return {BOUNDARY_BIAS_KEY: self.boundary_bias, CONTENT_WEIGHT_KEY: self.content_weight}


@dataclass(frozen=True)
class _IntervalRun:
    """The intervals with indexes in [`start_index`, `end_index`), and their predicted content type."""

    start_index: int
    end_index: int
    content_type: str
    confidence: float


def segment_intervals(
    weights: Tensors,
    parameters: ViterbiParameters,
    method: str,
    intervals: np.ndarray,
    ident_matches: Sequence[IdentMatch],
    duration: float,
) -> list[ProgrammeSegment]:
    """Return segments that cover a recording of `duration` seconds without gaps.

    `method` names the content classifier. Each of `ident_matches` raises the logit of a nearby boundary.
    """
    content_probabilities = predict_content_probabilities(weights, intervals, method)
    edge_times = compute_interval_edges(intervals, duration)
    boundary_logits = predict_boundary_logits(weights, intervals, content_probabilities)
    ident_boundaries = _find_ident_boundaries(boundary_logits, edge_times, ident_matches)
    boundary_logits[ident_boundaries] = np.maximum(boundary_logits[ident_boundaries], IDENT_BOUNDARY_LOGIT)
    edge_probabilities = np.concatenate([[1.0], sigmoid(boundary_logits[1:]), [1.0]])

    def classify_run(start_index: int, end_index: int) -> _IntervalRun:
        # Classify the run on its own, so that no window includes intervals of an adjacent segment.
        probabilities = np.average(
            predict_content_probabilities(weights, intervals[start_index:end_index], method),
            0,
            np.diff(edge_times)[start_index:end_index],
        )
        if (
            not intervals["starts_shot"][start_index + 1 : end_index].any()
            or edge_times[end_index] - edge_times[start_index] > MAX_BREAK_SECONDS
        ):
            # A break has several shots and a bounded duration.
            probabilities[CONTENT_TYPES.index(ADVERT_BREAK)] = 0
        return _IntervalRun(
            start_index, end_index, CONTENT_TYPES[probabilities.argmax()], float(probabilities.max())
        )

    def get_edge_confidence(run: _IntervalRun) -> float:
        return min(
            float(edge_probabilities[max(0, edge_index - 1) : edge_index + 2].max())
            for edge_index in (run.start_index, run.end_index)
        )

    def build_segment(run: _IntervalRun) -> ProgrammeSegment:
        start, end = edge_times[[run.start_index, run.end_index]].tolist()
        is_between_idents = (
            run.content_type == ADVERT_BREAK
            and run.start_index in ident_boundaries
            and run.end_index in ident_boundaries
        )
        confidence = min(
            get_edge_confidence(run), max(run.confidence, MIN_BREAK_SKIP_CONFIDENCE * is_between_idents)
        )
        segment_matches = tuple(match for match in ident_matches if start <= match.time < end)
        return ProgrammeSegment(
            round(start, 2), round(end, 2), run.content_type, round(confidence, 2), segment_matches
        )

    runs = [
        classify_run(*pair)
        for pair in pairwise(
            [
                *decode_segment_starts(boundary_logits, content_probabilities, edge_times, parameters),
                len(intervals),
            ]
        )
    ]
    runs = _merge_runs(
        runs,
        [
            previous_run.content_type == next_run.content_type == ADVERT_BREAK
            for previous_run, next_run in pairwise(runs)
        ],
        edge_times,
    )
    is_uncertain_break = np.array(
        [
            run.content_type == ADVERT_BREAK and get_edge_confidence(run) < MIN_BREAK_SKIP_CONFIDENCE
            for run in runs
        ]
    )
    return [
        build_segment(run)
        for run in _merge_scenes_into_programmes(
            runs, is_uncertain_break, ident_boundaries, intervals, edge_times
        )
    ]


def compute_interval_edges(intervals: np.ndarray, duration: float) -> np.ndarray:
    """Return edge times from 0 to `duration`, shape (intervals + 1,). Black gaps are split evenly."""
    return np.concatenate([[0.0], (intervals["end"][:-1] + intervals["start"][1:]) / 2, [duration]])


def decode_segment_starts(
    boundary_logits: np.ndarray,
    content_probabilities: np.ndarray,
    edge_times: np.ndarray,
    parameters: ViterbiParameters,
) -> list[int]:
    """Return the index of each segment's first interval, by Viterbi decoding with a minimum segment duration.

    `boundary_logits` has shape (intervals,), `content_probabilities` (intervals, types) and `edge_times`
    (intervals + 1,).
    """
    interval_scores = (
        parameters.content_weight
        * np.diff(edge_times)[:, None]
        * np.log(content_probabilities + CONTENT_PROBABILITY_SMOOTHING)
    )
    cumulative_scores = np.vstack(
        [np.zeros(content_probabilities.shape[1]), np.cumsum(interval_scores, axis=0)]
    )
    latest_starts = np.searchsorted(edge_times, edge_times - MIN_SEGMENT_SECONDS, side="right")
    # For a final segment of each type, `start_by_type` is its best start index so far, and
    # `start_scores_by_type` is the score at that start minus the cumulative score.
    start_by_type = np.zeros(content_probabilities.shape[1], int)
    start_scores_by_type = np.zeros(content_probabilities.shape[1])
    best_scores = np.zeros(len(edge_times))
    backpointers = np.zeros(len(edge_times), int)
    next_start = 1
    for end_index in range(1, len(edge_times)):
        for start_index in range(next_start, latest_starts[end_index]):
            if edge_times[start_index] >= MIN_SEGMENT_SECONDS:
                score = (
                    best_scores[start_index]
                    + boundary_logits[start_index]
                    + parameters.boundary_bias
                    - cumulative_scores[start_index]
                )
                start_by_type[score > start_scores_by_type] = start_index
                start_scores_by_type = np.maximum(start_scores_by_type, score)
        next_start = max(next_start, latest_starts[end_index])
        type_index = (start_scores_by_type + cumulative_scores[end_index]).argmax()
        best_scores[end_index] = start_scores_by_type[type_index] + cumulative_scores[end_index, type_index]
        backpointers[end_index] = start_by_type[type_index]
    reversed_starts = [int(backpointers[-1])]
    while reversed_starts[-1]:
        reversed_starts.append(int(backpointers[reversed_starts[-1]]))
    return reversed_starts[::-1]


def _find_ident_boundaries(
    boundary_logits: np.ndarray, edge_times: np.ndarray, ident_matches: Sequence[IdentMatch]
) -> list[int]:
    """Return the most probable boundary index near each match, except at the recording's start and end."""
    ident_boundaries = []
    times = edge_times[:-1]
    for match in ident_matches:
        nearby_indexes = np.flatnonzero(
            (times > match.start - IDENT_SEARCH_SECONDS) & (times < match.end + IDENT_SEARCH_SECONDS)
        )
        if (
            len(nearby_indexes)
            and match.start > IDENT_SEARCH_SECONDS
            and match.end < edge_times[-1] - IDENT_SEARCH_SECONDS
        ):
            logit_bonus = IDENT_START_LOGIT_BONUS * (
                np.abs(times[nearby_indexes] - match.start) < IDENT_START_TOLERANCE_SECONDS
            )
            ident_boundaries.append(
                int(nearby_indexes[(boundary_logits[nearby_indexes] + logit_bonus).argmax()])
            )
    return ident_boundaries


def _merge_scenes_into_programmes(
    runs: list[_IntervalRun],
    is_uncertain_break: np.ndarray,
    ident_boundaries: list[int],
    intervals: np.ndarray,
    edge_times: np.ndarray,
) -> list[_IntervalRun]:
    """Relabel and merge the runs that are scenes of one long programme.

    A scene change can be mistaken for a boundary, and a scene for another content type. `is_uncertain_break`
    marks breaks with low-confidence edges, which may be fast-cut scenes.
    """
    starts, ends = edge_times[[run.start_index for run in runs]], edge_times[[run.end_index for run in runs]]
    bar_fractions = np.array(
        [np.quantile(intervals["bars"][run.start_index : run.end_index], 0.1, axis=0) for run in runs]
    )
    type_indexes = np.array([CONTENT_TYPES.index(run.content_type) for run in runs])
    is_in_programme = []
    has_same_bars_as_next = np.abs(np.diff(bar_fractions, axis=0)).max(axis=1) < BAR_SIZE_TOLERANCE
    for index, run in enumerate(runs):
        window_start, window_end = starts[index] - NEIGHBOURHOOD_SECONDS, ends[index] + NEIGHBOURHOOD_SECONDS
        nearby_seconds = (np.minimum(ends, window_end) - np.maximum(starts, window_start)).clip(0) * (
            type_indexes != CONTENT_TYPES.index(ADVERT_BREAK)
        )
        has_same_bars = np.abs(bar_fractions - bar_fractions[index]).max(axis=1) < BAR_SIZE_TOLERANCE
        seconds_by_type = np.bincount(type_indexes, nearby_seconds * has_same_bars, len(CONTENT_TYPES))
        dominant_type = CONTENT_TYPES[seconds_by_type.argmax()]
        is_scene = (
            run.start_index not in ident_boundaries and ends[index] - starts[index] < MAX_MERGED_SCENE_SECONDS
        )
        can_merge = run.content_type == dominant_type or (
            is_scene and (run.content_type != ADVERT_BREAK or is_uncertain_break[index])
        )
        is_in_programme.append(
            can_merge
            and seconds_by_type.max()
            >= max(MIN_DOMINANT_TYPE_FRACTION * nearby_seconds.sum(), MIN_DOMINANT_TYPE_SECONDS)
        )
        if is_in_programme[-1]:
            runs[index] = replace(run, content_type=dominant_type)
    is_same_programme = [
        is_in_programme[index]
        and is_in_programme[index + 1]
        and previous_run.content_type == next_run.content_type
        and next_run.start_index not in ident_boundaries
        for index, (previous_run, next_run) in enumerate(pairwise(runs))
    ]
    return _merge_runs(runs, (has_same_bars_as_next & np.array(is_same_programme, bool)).tolist(), edge_times)


def _merge_runs(
    runs: list[_IntervalRun], merge_flags: list[bool], edge_times: np.ndarray
) -> list[_IntervalRun]:
    """Merge each run into its predecessor where `merge_flags`, of length `len(runs) - 1`, is true."""
    merged_runs = runs[:1]
    for run, should_merge in zip(runs[1:], merge_flags, strict=True):
        if should_merge:
            previous_run = merged_runs.pop()
            durations = np.diff(edge_times[[previous_run.start_index, run.start_index, run.end_index]])
            confidences = [previous_run.confidence, run.confidence]
            # A break takes the minimum confidence, because its uncertain part may belong to the film.
            confidence = (
                min(confidences)
                if run.content_type == ADVERT_BREAK
                else float(np.average(confidences, weights=durations))
            )
            run = _IntervalRun(previous_run.start_index, run.end_index, run.content_type, confidence)
        merged_runs.append(run)
    return merged_runs


def segment_recording(
    path: Path, idents: Sequence[IdentTemplate] = (), on_progress: Callable[[float], None] | None = None
) -> Segmentation:
    """Segment the recording at `path`, using `idents` as evidence of boundaries.

    `on_progress` is called on the calling thread with the fraction completed. Raises `UnreadableFileError` if
    the file has no usable video.
    """
    weights, config = load_weights(PROGRAMME_WEIGHTS_NAME)
    method = get_content_classification_method()
    features = extract_recording_features(
        path,
        idents,
        get_compatible_backbone(PROGRAMME_WEIGHTS_NAME, config),
        on_progress or (lambda fraction: None),
    )
    segments = segment_intervals(
        weights,
        ViterbiParameters.from_config(config[VITERBI_CONFIG_KEY]),
        method,
        features.intervals,
        features.ident_matches,
        features.duration,
    )
    return Segmentation(segments, features.problem)
