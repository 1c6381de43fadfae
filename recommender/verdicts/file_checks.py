"""Check that a film's files are readable, and plausibly of that film and that edition.

A file that is present but fails a check is a blocker: it withholds the film, and its message names the fix.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import NamedTuple

from classifiers.core.formatting import format_timestamp
from classifiers.core.types import (
    MISSING_TOOL_FLAG,
    UNREADABLE_FLAG,
    ContentCategory,
    ReviewStatus,
    ScreeningResult,
    ScreeningStatus,
    SourceType,
)
from classifiers.levels.episodes import subtract_advert_time
from classifiers.levels.estimator import estimate_levels
from classifiers.levels.multipart import is_whole_dialogue
from classifiers.levels.scale import FilmMetadata, LevelEstimate
from classifiers.screening.text import add_problem
from recommender.library.file_names import is_same_edition
from recommender.library.filesystem import SUBTITLE_SUFFIXES, UNSUPPORTED_VIDEO_ERRORS
from recommender.library.labels import is_possibly_english
from recommender.verdicts.assessment import (
    FilmEvidence,
    NamedResult,
    is_redundant_dialogue,
    list_source_problems,
)

UNREAD_SOURCE_SUFFIX = ": not screened yet"
MIN_RUNTIME_FRACTION = 2 / 3
"""A video shorter than this fraction of the stated runtime is not the whole film."""
STANDARD_RUNTIME_FRACTIONS = (0.8, 1.12)
MAX_RUNTIME_DIFFERENCE_SECONDS = 600
"""A video whose length is outside both of these tolerances is not the catalogue's edition or film."""
MAX_PLACEHOLDER_SECONDS = 60
"""A video this short cannot be another film under a wrong name."""
PLACEHOLDER_ERRORS = tuple(UNSUPPORTED_VIDEO_ERRORS[suffix] for suffix in (".disc", ".strm"))
"""Such a file only points to a video that is elsewhere, so no present content is unread."""
CONFLICT_CATEGORIES = tuple(
    category for category in ContentCategory if category != ContentCategory.SUBSTANCES
)
"""Dialogue predicts substances too weakly to show that a track is of another film."""
MAX_SUBTITLE_SHORTFALL = 1.0
"""Subtitles lower no level if their 90% range ends more than this below one of the catalogue's levels."""
REDUCED_EDITION_PATTERN = re.compile(r"(family|clean|tv|airline)[ ._-](cut|edit|edition|version)", re.I)
"""The label of an edition that only removes content, so the standard edition's findings may not be in it."""
STANDARD_EDITION_TRACK_PROBLEM = (
    "it is a duplicate of the standard edition's subtitles, so it lacks the lines that this edition adds"
)


class CheckedFiles(NamedTuple):
    results: list[ScreeningResult]
    """A result that fails a check is partial, so it can only raise a level."""
    problems: tuple[str, ...]
    blockers: tuple[str, ...]


class _Conflict(NamedTuple):
    problem: str
    is_blocker: bool


def check_files(evidence: FilmEvidence) -> CheckedFiles:
    """Return the film's own results, problems and blockers, before an admin's waivers."""
    sources = [(name, result) for name, result in evidence.results if result.status != ScreeningStatus.ABSENT]
    blockers = [problem for problem in evidence.file_problems if not problem.endswith(PLACEHOLDER_ERRORS)]
    blockers += _find_unreadable_sources(sources, evidence)
    if short_video := _describe_short_video(evidence, sources):
        has_dialogue = any(
            result.source_type == SourceType.SUBTITLES and result.is_usable for _, result in sources
        )
        if has_dialogue or (evidence.video_length or 0) > MAX_PLACEHOLDER_SECONDS:
            blockers.append(short_video)
        sources = [(name, _demote_feature(result, short_video)) for name, result in sources]
    for index, (name, result) in enumerate(sources):
        if conflict := _find_conflict(result, evidence):
            sources[index] = name, add_problem(result, conflict.problem)
            blockers += [f"{name}: {conflict.problem}"] * conflict.is_blocker
        elif result.status == ScreeningStatus.WHOLE and _is_standard_edition_track(name, evidence):
            sources[index] = name, add_problem(result, STANDARD_EDITION_TRACK_PROBLEM)
    unread = (name + UNREAD_SOURCE_SUFFIX for name in evidence.unread_sources)
    problems = filter(None, [*evidence.file_problems, *unread, *list_source_problems(sources), short_video])
    # A video's frames, tracks and audio may all report the same damage.
    return CheckedFiles(
        [result for _, result in sources],
        tuple(dict.fromkeys(problems)),
        tuple(dict.fromkeys(blockers)) if evidence.has_files else (),
    )


def is_standard_edition(evidence: FilmEvidence) -> bool:
    """Whether neither the edition label nor the video's length indicates another edition or a namesake.

    A video below `MIN_RUNTIME_FRACTION` is a fragment, which `check_files` reports.
    """
    runtime = evidence.catalogue.runtime if evidence.catalogue else None
    length = None if evidence.is_recording else evidence.video_length
    if runtime and length and abs(length - runtime) > MAX_RUNTIME_DIFFERENCE_SECONDS:
        min_fraction, max_fraction = STANDARD_RUNTIME_FRACTIONS
        if length / runtime > max_fraction or MIN_RUNTIME_FRACTION <= length / runtime < min_fraction:
            return False
    return is_same_edition(evidence.edition, "")


def may_extend_standard_edition(edition: str) -> bool:
    return not is_same_edition(edition, "") and not REDUCED_EDITION_PATTERN.fullmatch(edition)


def get_trusted_catalogue_estimate(evidence: FilmEvidence) -> LevelEstimate | None:
    """Return the catalogue's estimate if it is certainly of this film and edition."""
    is_trusted = evidence.is_match_certain and is_standard_edition(evidence)
    return evidence.catalogue.estimate if evidence.catalogue and is_trusted else None


def get_expected_runtime(evidence: FilmEvidence) -> float | None:
    """Return the seconds that complete dialogue must cover, or None if unknown.

    The catalogue's runtime is used when there is no video, or only a fragment of one.
    """
    stated_runtime, length = _get_stated_runtime(evidence), evidence.video_length or 0
    if length and length >= MIN_RUNTIME_FRACTION * stated_runtime:
        return length if evidence.is_episode else max(length, evidence.details.runtime or 0)
    return stated_runtime or None


def _get_stated_runtime(evidence: FilmEvidence) -> float:
    if evidence.is_episode and evidence.video_length:
        shortest_runtime = MAX_PLACEHOLDER_SECONDS / MIN_RUNTIME_FRACTION
        return max(subtract_advert_time(evidence.details.runtime or 0), shortest_runtime)
    catalogue_runtime = evidence.catalogue.runtime if evidence.catalogue else None
    return max(evidence.details.runtime or 0, catalogue_runtime or 0)


def _find_unreadable_sources(sources: Sequence[NamedResult], evidence: FilmEvidence) -> Iterator[str]:
    results, catalogue_estimate = [result for _, result in sources], get_trusted_catalogue_estimate(evidence)
    is_catalogue_sufficient = bool(catalogue_estimate and catalogue_estimate.sufficient)
    for name, result in sources:
        # Transcription is optional. The video's own result reports a damaged file.
        if result.source_type == SourceType.SPEECH and (
            is_catalogue_sufficient
            or MISSING_TOOL_FLAG in result.features
            or is_redundant_dialogue(result, results)
        ):
            continue
        if is_catalogue_sufficient and _is_foreign_sidecar(name):
            continue  # It would not be screened even if it were readable.
        if MISSING_TOOL_FLAG in result.features:
            yield f"{name}: {result.problem}"
        elif result.status == ScreeningStatus.FAILED or UNREADABLE_FLAG in result.features:
            yield f"{name}: {result.problem.rstrip('.')}; replace or delete the file"


def _is_foreign_sidecar(name: str) -> bool:
    path = PurePath(name)
    return path.suffix.lower() in SUBTITLE_SUFFIXES and not is_possibly_english(path.stem)


def _describe_short_video(evidence: FilmEvidence, sources: Sequence[NamedResult]) -> str:
    """Return the problem if the video is too short to be the film, or an empty string."""
    length = evidence.video_length
    if not length:
        return ""
    # A stray cue or a tape's timecode inflates a track's duration, but no film has a cue every second.
    dialogue_lengths = (
        result.duration or 0
        for _, result in sources
        if result.source_type == SourceType.SUBTITLES and result.item_count > length
    )
    expected = max([_get_stated_runtime(evidence), *dialogue_lengths])
    if length >= MIN_RUNTIME_FRACTION * expected:
        return ""
    return (
        f"the video is too short: {format_timestamp(length, always_show_hours=True)} of a film that runs "
        f"{format_timestamp(expected, always_show_hours=True)}; replace it with the whole film, or "
        "correct its name or NFO"
    )


def _demote_feature(result: ScreeningResult, problem: str) -> ScreeningResult:
    """Keep the findings of a video that is too short, but not as those of the whole film."""
    is_whole = (
        result.source_type in (SourceType.FEATURE, SourceType.SPEECH)
        and result.status == ScreeningStatus.WHOLE
    )
    return replace(result, status=ScreeningStatus.PARTIAL, problem=problem) if is_whole else result


def _find_conflict(result: ScreeningResult, evidence: FilmEvidence) -> _Conflict | None:
    """Return the conflict if whole subtitles are much milder than the catalogue's estimate, or None.

    It is a blocker if the 90% ranges of the two estimates do not overlap in some category.
    """
    expected = evidence.catalogue.estimate if evidence.catalogue else None
    if expected is None or result.source_type != SourceType.SUBTITLES or not is_whole_dialogue(result):
        return None
    # Dismissing a finding does not make the track another film's.
    findings = tuple(replace(finding, review_status=ReviewStatus.OPEN) for finding in result.findings)
    actual = estimate_levels([replace(result, findings=findings)], FilmMetadata())
    if actual is None:
        return None

    def find_category_below(minimums: Mapping[ContentCategory, float]) -> ContentCategory | None:
        gaps = {category: minimums[category] - actual.ranges[category][1] for category in CONFLICT_CATEGORIES}
        category = max(gaps, key=gaps.__getitem__)
        return category if gaps[category] > 0 else None

    if category := find_category_below({category: low for category, (low, _) in expected.ranges.items()}):
        return _Conflict(
            f"its {category} level is far below the catalogue's for this film, so it may be censored or of "
            "another film; replace the subtitles, or correct the film's name",
            is_blocker=True,
        )
    can_lower_levels = get_trusted_catalogue_estimate(evidence) and "dialogue" not in expected.signals
    minimums = {category: level - MAX_SUBTITLE_SHORTFALL for category, level in expected.levels.items()}
    if can_lower_levels and (category := find_category_below(minimums)):
        problem = f"its {category} level is below the catalogue's, so it can only raise the levels"
        return _Conflict(problem, is_blocker=False)
    return None


def _is_standard_edition_track(name: str, evidence: FilmEvidence) -> bool:
    return may_extend_standard_edition(evidence.edition) and any(
        name in copy.identical_subtitles for copy in evidence.copies if is_same_edition(copy.edition, "")
    )
