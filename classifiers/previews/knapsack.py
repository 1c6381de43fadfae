"""Fit scenes to a target duration, as a multiple-choice knapsack problem.

Each scene contributes at most one clip, which may start and end at any of the scene's speech pauses.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations, product

import numpy as np

from classifiers.core.types import Span
from classifiers.previews.safety import AnalysedScene
from classifiers.previews.scenes import SpeechPause

TICK_SECONDS = 0.02
"""Time resolution of the knapsack."""
DURATION_TOLERANCE_SECONDS = 0.8
"""Maximum difference between the clips' total duration and the target."""
MIN_CLIP_SECONDS = 1.5
MIN_PAUSE_PADDING_SECONDS = 0.15
"""The part of a pause that is retained when a clip is trimmed to fit."""
MIN_EDGE_SHOT_SECONDS = 0.4
"""A shorter shot at the start or end of a clip looks like an editing error, and is penalised."""
# The unit of cost is the value of one second of the best-ranked scene.
CLIP_COST = 0.5
CUT_PENALTY_WEIGHT = 8.0
"""Multiplies the `cut_penalty` of the pauses at both ends of a clip."""
SHORT_EDGE_SHOT_COST = 1.5
TRIMMED_PAUSE_COST = 0.5
"""The cost of each end of a clip that is trimmed from its preferred cut time."""
DURATION_ERROR_COST = 2.0
"""The cost per second by which the total duration differs from the target."""


def solve_clip_knapsack(
    candidates: Sequence[AnalysedScene], values_per_second: Sequence[float], target_seconds: float
) -> list[Span]:
    """Return the most valuable clips that total `target_seconds`, in order, or [] if no combination fits.

    At most one clip is taken from each of `candidates`. `values_per_second` has one entry for each candidate.
    """
    capacity = round((target_seconds + DURATION_TOLERANCE_SECONDS) / TICK_SECONDS) + 1
    best_values = np.full(capacity, -np.inf)
    best_values[0] = 0
    choices = []
    for candidate, value_per_second in zip(candidates, values_per_second, strict=True):
        clips = list(_enumerate_clips(candidate, min(MIN_CLIP_SECONDS, target_seconds / 2)))
        previous_values = best_values.copy()
        chosen_indexes = np.full(capacity, -1, np.int16)
        for clip_index, (clip, cost) in enumerate(clips):
            if (tick_count := _count_ticks(clip)) < capacity:
                new_values = (
                    previous_values[: capacity - tick_count]
                    + value_per_second * tick_count * TICK_SECONDS
                    - cost
                )
                chosen_indexes[tick_count:][new_values > best_values[tick_count:]] = clip_index
                best_values[tick_count:] = np.maximum(new_values, best_values[tick_count:])
        choices.append((clips, chosen_indexes))
    duration_errors = np.abs(np.arange(capacity) * TICK_SECONDS - target_seconds)
    best_values = np.where(
        duration_errors <= DURATION_TOLERANCE_SECONDS,
        best_values - DURATION_ERROR_COST * duration_errors,
        -np.inf,
    )
    remaining_ticks = int(best_values.argmax())
    if not np.isfinite(best_values[remaining_ticks]):
        return []
    selected_clips = []
    for clips, chosen_indexes in reversed(choices):
        if chosen_indexes[remaining_ticks] >= 0:
            selected_clips.append(clips[chosen_indexes[remaining_ticks]][0])
            remaining_ticks -= _count_ticks(selected_clips[-1])
    return sorted(selected_clips)


def _count_ticks(clip: Span) -> int:
    return round((clip[1] - clip[0]) / TICK_SECONDS)


def _enumerate_clips(candidate: AnalysedScene, min_seconds: float) -> Iterator[tuple[Span, float]]:
    """Yield (span, cost) for each way to trim the candidate's scene to at least `min_seconds`."""
    for first_pause, last_pause in combinations(candidate.scene.pauses, 2):
        _, preferred_start = _find_cut_times(first_pause, candidate.shot_boundaries)
        preferred_end, _ = _find_cut_times(last_pause, candidate.shot_boundaries)
        start_times = dict.fromkeys(
            [preferred_start, max(preferred_start, first_pause.end - MIN_PAUSE_PADDING_SECONDS)]
        )
        end_times = dict.fromkeys(
            [preferred_end, min(preferred_end, last_pause.start + MIN_PAUSE_PADDING_SECONDS)]
        )
        for start, end in product(start_times, end_times):
            if end - start >= min_seconds:
                short_shot_count = sum(
                    start < next_shot_start < start + MIN_EDGE_SHOT_SECONDS
                    or end - MIN_EDGE_SHOT_SECONDS < previous_shot_end < end
                    for previous_shot_end, next_shot_start in candidate.shot_boundaries
                )
                cost = (
                    CLIP_COST
                    + CUT_PENALTY_WEIGHT * (first_pause.cut_penalty + last_pause.cut_penalty)
                    + SHORT_EDGE_SHOT_COST * short_shot_count
                )
                yield (
                    (start, end),
                    cost + TRIMMED_PAUSE_COST * ((start != preferred_start) + (end != preferred_end)),
                )


def _find_cut_times(pause: SpeechPause, shot_boundaries: Sequence[Span]) -> tuple[float, float]:
    """Return (clip end, clip start) for a cut in `pause`: a shot boundary in it, else its midpoint."""
    midpoint = (pause.start + pause.end) / 2
    boundaries_in_pause = [
        boundary for boundary in shot_boundaries if pause.start <= boundary[0] and boundary[1] <= pause.end
    ]
    return min(
        boundaries_in_pause, key=lambda boundary: abs(boundary[0] - midpoint), default=(midpoint, midpoint)
    )
