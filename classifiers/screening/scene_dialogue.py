"""Relate a film's dialogue to its video: hints that guide screening, and the lines spoken in each scene."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from classifiers.core.types import (
    DIALOGUE_SOURCE_TYPES,
    Cue,
    Finding,
    SceneHint,
    ScreeningResult,
    ScreeningStatus,
    SourceType,
)
from classifiers.levels.intervals import INTERVAL_LABELS
from classifiers.sound.captions import find_caption_hints

MAX_SCENE_LINES = 12
VIDEO_SOURCE_TYPES = (SourceType.FEATURE, SourceType.TRAILER)


@dataclass(frozen=True)
class SourceLocation:
    """A source's file, and its position in the film."""

    source_type: SourceType
    path: Path
    part_number: int = 0
    """Counts from 1, or is 0 if the source covers the whole film."""


LocatedResult = tuple[SourceLocation, ScreeningResult]


def list_scene_hints(video: SourceLocation, results: Sequence[LocatedResult]) -> list[SceneHint]:
    """Return the hints for `video` from the best subtitles among `results`, in the video's own times."""
    if video.source_type not in VIDEO_SOURCE_TYPES:
        return []
    subtitles = [item for item in results if item[0].source_type != SourceType.SPEECH]
    for track, offset_seconds in _iter_timed_tracks(video, subtitles):
        hints = find_caption_hints(track.cues) + [
            SceneHint(finding.start or 0.0, finding.end or 0.0, finding.category.value, finding.score)
            for finding in track.findings
            if finding.label in INTERVAL_LABELS.values()
        ]
        return [
            replace(hint, start=max(hint.start - offset_seconds, 0.0), end=hint.end - offset_seconds)
            for hint in hints
            if hint.end > offset_seconds
        ]
    return []


def list_video_cues(video: SourceLocation, results: Sequence[LocatedResult]) -> list[Cue]:
    """Return the cues of the best dialogue among `results`, in the times of `video`."""
    for track, offset_seconds in _iter_timed_tracks(video, results):
        return [
            replace(cue, start=cue.start - offset_seconds, end=cue.end - offset_seconds) for cue in track.cues
        ]
    return []


def attach_spoken_lines(finding: Finding, cues: Sequence[Cue]) -> Finding:
    """Return `finding` with the first `MAX_SCENE_LINES` of `cues` that overlap it."""
    start, end = finding.start or 0.0, finding.end or 0.0
    lines = [(round(max(cue.start, 0.0), 3), cue.text) for cue in cues if cue.start < end and start < cue.end]
    return replace(finding, lines=tuple(lines[:MAX_SCENE_LINES]))


def find_part_offset(
    track_part_number: int, video_part_number: int, part_durations: Iterable[tuple[int, float | None]]
) -> float | None:
    """Return the start of a feature video in a dialogue track, in seconds, or None if it is unknown.

    `part_durations` has the part number and the duration of each of the film's feature videos.
    """
    if track_part_number == video_part_number:
        return 0.0
    earlier_durations = [duration for number, duration in part_durations if 0 < number < video_part_number]
    if track_part_number or len(earlier_durations) != video_part_number - 1 or not all(earlier_durations):
        return None
    return sum(filter(None, earlier_durations), 0.0)


def _iter_timed_tracks(
    video: SourceLocation, results: Sequence[LocatedResult]
) -> Iterator[tuple[ScreeningResult, float]]:
    """Yield each track that is timed to `video`, best first, with the video's start in it in seconds."""
    tracks = [
        (location, result)
        for location, result in results
        if location.source_type in DIALOGUE_SOURCE_TYPES and result.is_usable and result.cues
    ]
    tracks.sort(
        key=lambda item: (
            item[1].status != ScreeningStatus.WHOLE,
            item[0].source_type == SourceType.SPEECH,
            item[0].path == video.path,
            -len(item[1].cues),
            item[0].path.name,
        )
    )
    part_durations = [
        (location.part_number, result.duration)
        for location, result in results
        if location.source_type == SourceType.FEATURE
    ]
    for location, result in tracks:
        if location.path == video.path:
            yield result, 0.0
        elif video.source_type == SourceType.FEATURE:
            offset_seconds = find_part_offset(location.part_number, video.part_number, part_durations)
            if offset_seconds is not None:
                yield result, offset_seconds
