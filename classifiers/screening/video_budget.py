"""Decide which frames of a long video are classified, from signals that need no decoding or little of it.

Packet sizes choose about one I-frame in 5 seconds for the coarse pass. Those frames' priorities, the sound
and the subtitles then choose the frames that are refined, within a budget that grows with the duration.
A second budget adds context frames: coarse frames on both sides of a probable one, which can corroborate it.
"""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from classifiers.core.types import SceneHint, Span
from classifiers.media.decoder import PacketGroup
from classifiers.vision.features import KeyFrameFeatures
from classifiers.vision.scene_findings import MIN_CANDIDATE_PRIORITY

SAMPLE_INTERVAL_SECONDS = 5.0
MIN_SAMPLE_INTERVAL_SECONDS = 3.5
MAX_SAMPLE_INTERVAL_SECONDS = 6.5
MAX_STATIC_SHOT_SECONDS = 12.0
"""The longest span that one I-frame may represent, if its packet group is a single static shot."""
MIN_CHANGE_PACKET_FRACTION = 0.4
"""An inter frame that is this large, relative to its group's I-frame, holds a cut or fast motion."""
MIN_SPIKE_RATIO = 3.0
"""So does one that exceeds the 95th percentile of its group's inter frames by this factor."""
FIXED_INTERVAL_TOLERANCE_SECONDS = 0.02
"""Adjacent packet groups whose durations differ by less indicate that I-frames do not mark cuts."""

SECONDS_PER_REFINED_FRAME = 25.0
MAX_BUDGET_FRAMES = 40.0
"""The initial budget, and the most that calm footage can save."""
STRONG_PRIORITY = 0.5
MAX_UNREFINED_SECONDS = 20.0
"""A frame of `STRONG_PRIORITY` always has a refined frame within this distance, whatever the budget."""
MAX_BUDGET_THRESHOLD = 1.0
"""The priority that a frame needs when the budget is empty."""
HINT_PRIORITY_WEIGHT = 0.5
"""The priority that a sound or a subtitle hint with a score of 1 gives to a harmless-looking frame."""
EXTRA_FRAME_WEIGHT = 0.8
"""The priority of a frame between two coarse frames, relative to the higher of theirs."""
NEIGHBOUR_SECONDS = 8.0
NEIGHBOUR_DISCOUNT = 0.7
"""Each refined frame within `NEIGHBOUR_SECONDS` scales a candidate's priority by this factor."""
MIN_FRAME_DISTANCE_SECONDS = 0.7
MAX_INTER_FRAME_OFFSET_SECONDS = 1.0
"""How far after a coarse frame an extra frame is taken, if no I-frame is available."""

MIN_CONTEXT_PRIORITY = 0.15
"""A coarse frame with this priority gets context frames, while their budget is at least half full."""
SECONDS_PER_CONTEXT_FRAME = 20.0


def find_group_index(groups: Sequence[PacketGroup], time: float) -> int:
    """Return the index of the packet group that contains `time`."""
    return max(0, bisect_right(groups, time, key=lambda group: group.start) - 1)


def plan_coarse_samples(groups: Sequence[PacketGroup]) -> dict[float, Span]:
    """Map the time of each coarse frame of the consecutive `groups` to the span that it represents."""
    start, end = groups[0].start, groups[-1].end
    times = [start]
    while (
        end - times[-1] > MAX_SAMPLE_INTERVAL_SECONDS and (time := _choose_next_time(groups, times[-1])) < end
    ):
        times.append(time)
    boundaries = [start, *(estimate_boundary(groups, *pair) for pair in pairwise(times)), end]
    return dict(zip(times, pairwise(boundaries), strict=True))


def _choose_next_time(groups: Sequence[PacketGroup], last_time: float) -> float:
    index = find_group_index(groups, last_time + MAX_SAMPLE_INTERVAL_SECONDS)
    eligible_groups = [
        group for group in groups[: index + 1] if group.start >= last_time + MIN_SAMPLE_INTERVAL_SECONDS
    ]
    if eligible_groups:
        # A group with much data is a long shot, or one with much motion. Even spacing breaks near ties.
        return max(
            eligible_groups,
            key=lambda group: group.byte_count / (1 + abs(group.start - last_time - SAMPLE_INTERVAL_SECONDS)),
        ).start
    group = groups[index]
    if group.start > last_time:
        return group.start
    if group.duration <= MAX_STATIC_SHOT_SECONDS and _is_static_shot(groups, index):
        return group.end
    # A slide show, or a corrupt timestamp, gives a long group with few frames.
    frame_seconds = group.duration / len(group.packets)
    interval = max(frame_seconds, min(SAMPLE_INTERVAL_SECONDS, (group.end - last_time) / 2))
    return min(last_time + interval, group.end)


def _is_static_shot(groups: Sequence[PacketGroup], index: int) -> bool:
    key_size, *inter_sizes = (packet.size for packet in groups[index].packets)
    if not inter_sizes:
        return True
    max_size = min(MIN_CHANGE_PACKET_FRACTION * key_size, MIN_SPIKE_RATIO * np.quantile(inter_sizes, 0.95))
    return _may_mark_cuts(groups, index) and max(inter_sizes) < max_size


def _may_mark_cuts(groups: Sequence[PacketGroup], index: int) -> bool:
    """Return whether the group at `index` has neighbours, and differs from each of them in duration."""
    neighbours = [*groups[max(0, index - 1) : index], *groups[index + 1 : index + 2]]
    return bool(neighbours) and all(
        abs(neighbour.duration - groups[index].duration) >= FIXED_INTERVAL_TOLERANCE_SECONDS
        for neighbour in neighbours
    )


def estimate_boundary(groups: Sequence[PacketGroup], earlier_time: float, later_time: float) -> float:
    """Return the time at which the content probably changes between two frames: a cut, or the midpoint."""
    midpoint = (earlier_time + later_time) / 2
    cut_times = [
        group.start
        for index, group in enumerate(groups)
        if earlier_time < group.start <= later_time and _may_mark_cuts(groups, index - 1)
    ]
    return min(cut_times, key=lambda time: abs(time - midpoint), default=midpoint)


@dataclass(frozen=True)
class _Candidate:
    time: float
    priority: float


class RefinementBudget:
    """A token bucket of refined frames. Call `select_times` for each chunk of one video, in order.

    The emptier the bucket, the higher the priority that a frame needs.
    """

    def __init__(self) -> None:
        self._available_frames = MAX_BUDGET_FRAMES
        self._last_refined_time = -np.inf

    def select_times(
        self,
        groups: Sequence[PacketGroup],
        coarse_frames: Sequence[KeyFrameFeatures],
        priorities: np.ndarray,
        hints: Sequence[SceneHint],
    ) -> list[float]:
        """Return the sorted times to refine in `groups`. `priorities` has one value for each coarse frame.

        `hints` are the sound events and the subtitle hints.
        """
        income = (groups[-1].end - groups[0].start) / SECONDS_PER_REFINED_FRAME
        self._available_frames = min(self._available_frames + income, MAX_BUDGET_FRAMES)
        candidates = _list_candidates(groups, coarse_frames, priorities, hints)
        selected_times: list[float] = []
        for index in np.argsort(-priorities, kind="stable"):
            time = coarse_frames[index].time
            if priorities[index] >= STRONG_PRIORITY and not _count_nearby(
                [self._last_refined_time, *selected_times], time, MAX_UNREFINED_SECONDS
            ):
                selected_times.append(time)

        def compute_value(candidate: _Candidate) -> float:
            if _count_nearby(selected_times, candidate.time, MIN_FRAME_DISTANCE_SECONDS):
                return 0.0
            neighbour_count = _count_nearby(selected_times, candidate.time, NEIGHBOUR_SECONDS)
            return candidate.priority * NEIGHBOUR_DISCOUNT**neighbour_count

        while candidates:
            best_candidate = max(candidates, key=compute_value)
            threshold = np.interp(
                self._available_frames - len(selected_times),
                (0, MAX_BUDGET_FRAMES),
                (MAX_BUDGET_THRESHOLD, MIN_CANDIDATE_PRIORITY),
            )
            if compute_value(best_candidate) <= threshold:
                break
            selected_times.append(best_candidate.time)
        self._available_frames = max(0.0, self._available_frames - len(selected_times))
        self._last_refined_time = max([self._last_refined_time, *selected_times])
        return sorted(selected_times)


class ContextBudget:
    """A token bucket of context frames. Call `select_times` for each chunk of one video, in order."""

    def __init__(self) -> None:
        self._available_frames = MAX_BUDGET_FRAMES

    def select_times(
        self,
        groups: Sequence[PacketGroup],
        coarse_frames: Sequence[KeyFrameFeatures],
        priorities: np.ndarray,
        refined_times: Sequence[float],
    ) -> list[float]:
        """Return sorted times: at most one in each gap of `coarse_frames` without `refined_times`."""
        income = (groups[-1].end - groups[0].start) / SECONDS_PER_CONTEXT_FRAME
        self._available_frames = min(self._available_frames + income, MAX_BUDGET_FRAMES)
        gaps = pairwise([*(frame.time for frame in coarse_frames), groups[-1].end])
        candidates = [
            _Candidate(_choose_extra_time(groups, start, end), priorities[index : index + 2].max())
            for index, (start, end) in enumerate(gaps)
            if end - start >= 2 * MIN_FRAME_DISTANCE_SECONDS
            and not any(start < time < end for time in refined_times)
        ]
        selected_times = []
        for candidate in sorted(candidates, key=lambda candidate: -candidate.priority):
            threshold = np.interp(
                self._available_frames,
                (1, MAX_BUDGET_FRAMES / 2),
                (MAX_BUDGET_THRESHOLD, MIN_CONTEXT_PRIORITY),
            )
            if candidate.priority > threshold:
                selected_times.append(candidate.time)
                self._available_frames -= 1
        return sorted(selected_times)


def _count_nearby(times: Sequence[float], time: float, max_distance: float) -> int:
    return sum(abs(other_time - time) <= max_distance for other_time in times)


def _list_candidates(
    groups: Sequence[PacketGroup],
    coarse_frames: Sequence[KeyFrameFeatures],
    visual_priorities: np.ndarray,
    hints: Sequence[SceneHint],
) -> list[_Candidate]:
    """Return each coarse frame, a frame between it and the next, and a frame in each short hint."""
    candidates = []
    next_times = [*(frame.time for frame in coarse_frames[1:]), groups[-1].end]
    for index, frame in enumerate(coarse_frames):
        overlapping_hints = [hint for hint in hints if hint.start < frame.end and frame.start <= hint.end]
        hint_priority = HINT_PRIORITY_WEIGHT * max((hint.score for hint in overlapping_hints), default=0.0)
        priority = 1 - (1 - visual_priorities[index]) * (1 - hint_priority)
        hint_times = [
            (hint.start + hint.end) / 2
            for hint in overlapping_hints
            if hint.end - hint.start <= SAMPLE_INTERVAL_SECONDS
        ]
        candidates += [
            _Candidate(time, priority)
            for time in (*hint_times, frame.time)
            if frame.start <= time < frame.end
        ]
        candidates.append(
            _Candidate(
                _choose_extra_time(groups, frame.time, next_times[index]),
                EXTRA_FRAME_WEIGHT * max(priority, *visual_priorities[index : index + 2]),
            )
        )
    return candidates


def _choose_extra_time(groups: Sequence[PacketGroup], time: float, next_time: float) -> float:
    """Prefer an I-frame between the two times, which is cheap to decode and probably shows another shot."""
    midpoint = (time + next_time) / 2
    max_distance = midpoint - time - MIN_FRAME_DISTANCE_SECONDS
    return min(
        (group.start for group in groups if abs(group.start - midpoint) < max_distance),
        key=lambda start: abs(start - midpoint),
        default=min(midpoint, time + MAX_INTER_FRAME_OFFSET_SECONDS),
    )
