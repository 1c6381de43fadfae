"""Split a film into scenes short enough for a preview, each with the pauses at which it may be cut."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import NamedTuple

from classifiers.core.types import Cue, Span

MAX_SCENE_SECONDS = 10.0
MAX_CUE_SECONDS = 20.0
"""A longer cue is a sign or a watermark, not dialogue."""
MAX_PAUSE_SECONDS = 2.5
"""A longer gap between cues ends a conversation."""
LEAD_IN_SECONDS = 1.0
"""The silence that a scene may include before its first cue."""
LEAD_OUT_SECONDS = 1.5
"""The silence that a scene may include after its last cue."""
CUE_OVERLAP_TOLERANCE_SECONDS = 0.01
"""Cues that overlap by less than this are treated as consecutive."""
TARGET_NON_DIALOGUE_SCENE_SECONDS = 8.0
MIN_NON_DIALOGUE_SCENE_SECONDS = 1.0
OPENING_FRACTION = 0.04
"""This fraction at the film's start, with its logos and titles, is excluded from previews."""
ENDING_FRACTION = 0.25
"""This fraction at the film's end, with its climax and credits, is excluded from previews."""
SENTENCE_END_PATTERN = re.compile(r"(?<!\.\.)[.!?♪)\]。！？][\"'”’]?$")


class SpeechPause(NamedTuple):
    """A span without speech, in seconds. Its duration may be zero."""

    start: float
    end: float
    cut_penalty: float = 0.0
    """From 0 to 1. High if the pause is in mid-sentence or its audio is loud."""


@dataclass(frozen=True)
class PreviewScene:
    """A candidate span for a preview, with its possible cut points and its dialogue."""

    pauses: tuple[SpeechPause, ...]
    """In chronological order. The first and the last delimit the scene."""
    cues: tuple[Cue, ...] = ()

    @property
    def start(self) -> float:
        return self.pauses[0].start

    @property
    def end(self) -> float:
        return self.pauses[-1].end


def get_spoiler_free_span(film_duration: float) -> Span:
    """Return the span between the film's opening and its ending, in seconds."""
    return OPENING_FRACTION * film_duration, (1 - ENDING_FRACTION) * film_duration


def split_dialogue_scenes(cues: Sequence[Cue]) -> list[PreviewScene]:
    """Group `cues`, which must be sorted by start time, into scenes of dialogue."""
    dialogue_cues = [cue for cue in cues if cue.end - cue.start <= MAX_CUE_SECONDS]
    if not dialogue_cues:
        return []
    running_ends = list(accumulate((cue.end for cue in dialogue_cues), max))
    # gaps[n] precedes cue n. Its duration is negative where cues overlap.
    gaps = [
        SpeechPause(
            end,
            start,
            float(bool(text) and not SENTENCE_END_PATTERN.search(text) and start - end < MAX_PAUSE_SECONDS),
        )
        for end, start, text in zip(
            [min(0.0, dialogue_cues[0].start), *running_ends],
            [*(cue.start for cue in dialogue_cues), running_ends[-1] + 2 * MAX_PAUSE_SECONDS],
            ["", *(cue.text for cue in dialogue_cues)],
            strict=True,
        )
    ]
    long_gap_indexes = [
        index for index in range(1, len(dialogue_cues)) if _get_gap_duration(gaps[index]) > MAX_PAUSE_SECONDS
    ]
    cue_ranges = pairwise([0, *long_gap_indexes, len(dialogue_cues)])
    return [
        PreviewScene(
            _build_scene_pauses(gaps[start_index : end_index + 1]),
            tuple(dialogue_cues[start_index:end_index]),
        )
        for cue_range in cue_ranges
        for start_index, end_index in _split_cue_range(gaps, *cue_range)
    ]


def split_non_dialogue_spans(available_spans: Iterable[Span]) -> Iterator[tuple[Span, Span]]:
    """Split each of `available_spans` into equal scenes, and yield (scene span, enclosing span) pairs.

    Their pauses are detected later, from the audio.
    """
    for start, end in available_spans:
        if end - start >= MIN_NON_DIALOGUE_SCENE_SECONDS:
            scene_count = max(1, round((end - start) / TARGET_NON_DIALOGUE_SCENE_SECONDS))
            start_times = [start + (end - start) * index / scene_count for index in range(scene_count)]
            yield from ((span, (start, end)) for span in pairwise([*start_times, end]))


def subtract_spans(span: Span, excluded_spans: Iterable[Span]) -> list[Span]:
    """Return the parts of `span` outside all `excluded_spans`, in order."""
    start, end = span
    remaining_spans = []
    for excluded_start, excluded_end in sorted(
        excluded for excluded in excluded_spans if is_overlapping(excluded, span)
    ):
        if excluded_start > start:
            remaining_spans.append((start, excluded_start))
        start = max(start, excluded_end)
    return [*remaining_spans, (start, end)] if end > start else remaining_spans


def is_overlapping(first: Span, second: Span) -> bool:
    return first[0] < second[1] and second[0] < first[1]


def trim_scene(scene: PreviewScene, excluded_spans: Iterable[Span]) -> PreviewScene | None:
    """Return the longest pause-to-pause part of `scene` outside `excluded_spans`, if there is one."""
    fragments = []
    for start, end in subtract_spans((scene.start, scene.end), excluded_spans):
        pauses = tuple(
            SpeechPause(max(pause.start, start), min(pause.end, end), pause.cut_penalty)
            for pause in scene.pauses
            if pause.start <= end and pause.end >= start
        )
        if len(pauses) > 1:
            fragments.append(replace(scene, pauses=pauses))
    return max(fragments, key=lambda fragment: fragment.end - fragment.start, default=None)


def _get_gap_duration(gap: SpeechPause) -> float:
    return gap.end - gap.start


def _split_cue_range(
    gaps: Sequence[SpeechPause], start_index: int, end_index: int
) -> Iterator[tuple[int, int]]:
    """Split cues [`start_index`, `end_index`) recursively at the best gap, into scene-sized ranges."""
    start, end = gaps[start_index].end, gaps[end_index].start
    # Roll-up captions all overlap, so a long enough range may also be split between overlapping cues.
    split_indexes = [
        index
        for index in range(start_index + 1, end_index)
        if _get_gap_duration(gaps[index]) > -CUE_OVERLAP_TOLERANCE_SECONDS or end - start > MAX_CUE_SECONDS
    ]
    if end - start <= MAX_SCENE_SECONDS or not split_indexes:
        yield start_index, end_index
        return

    def score_split(index: int) -> float:
        distance_from_centre = abs(2 * gaps[index].end - start - end) / (end - start)
        return (
            _get_gap_duration(gaps[index])
            - MAX_PAUSE_SECONDS * gaps[index].cut_penalty
            - distance_from_centre
        )

    best_index = max(split_indexes, key=score_split)
    yield from _split_cue_range(gaps, start_index, best_index)
    yield from _split_cue_range(gaps, best_index, end_index)


def _build_scene_pauses(gaps: Sequence[SpeechPause]) -> tuple[SpeechPause, ...]:
    """Convert the gaps around a scene's cues to pauses, shortening long leading and trailing gaps.

    Adjacent scenes share a short gap, so they join seamlessly if both are selected.
    """
    leading_gap, *inner_gaps, trailing_gap = gaps
    if _get_gap_duration(leading_gap) > MAX_PAUSE_SECONDS:
        leading_gap = leading_gap._replace(start=leading_gap.end - LEAD_IN_SECONDS)
    if _get_gap_duration(trailing_gap) > MAX_PAUSE_SECONDS:
        trailing_gap = trailing_gap._replace(end=trailing_gap.start + LEAD_OUT_SECONDS)
    usable_gaps = [
        leading_gap,
        *(gap for gap in inner_gaps if _get_gap_duration(gap) > -CUE_OVERLAP_TOLERANCE_SECONDS),
        trailing_gap,
    ]
    return tuple(gap._replace(start=min(gap.start, gap.end)) for gap in usable_gaps)
