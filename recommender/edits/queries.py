"""Load a video's stored evidence and a parent's edits, and report what they may leave in.

The functions expect a film with `sources__findings` prefetched. `video` is None for a film without one.
"""

from collections.abc import Iterator
from pathlib import Path

from django.db.models import Q

from classifiers.core.types import DIALOGUE_SOURCE_TYPES, Finding, ScreeningStatus, SourceType
from classifiers.screening.scene_dialogue import find_part_offset
from recommender.catalogue.scores import load_assessment
from recommender.edits.effective import EditInputs, EffectiveEdits, ScreenedTrack, compute_effective_edits
from recommender.library.filesystem import compute_sampled_digest
from recommender.models import CleanCopy, Edit, EditSettings, Film, Profile, Source
from recommender.models.sources import USABLE_STATUSES
from recommender.services.results import load_cues
from recommender.verdicts.decision import ContentPolicy, find_avoided_topics

MAX_LENGTH_DIFFERENCE_SECONDS = 1.0
"""A replacement file whose length is this close is taken for another encoding of the same release."""


def load_effective_edits(
    film: Film, video: Source | None, policy: ContentPolicy, profile: Profile | None
) -> EffectiveEdits:
    return compute_effective_edits(load_edit_inputs(film, video, profile), policy)


def load_edit_inputs(film: Film, video: Source | None, profile: Profile | None) -> EditInputs:
    """Return the inputs of `video`. A clean copy's include the original's scenes and parent's edits."""
    tracks = []
    findings: list[Finding] = []
    for source, video_start in iterate_dialogue_sources(film, video):
        result = source.to_screening_result()
        tracks.append(ScreenedTrack(load_cues(source), result.findings, video_start))
    parent_edits: list[Edit] = []
    for source in (video, *_find_original_videos(video)) if video else ():
        findings += source.to_screening_result().findings if has_current_result(source) else ()
        parent_edits += split_parent_edits(source, profile)[0]
    return EditInputs(load_assessment(film), tracks, findings, parent_edits, get_edit_settings(profile).words)


def get_edit_settings(profile: Profile | None) -> EditSettings:
    """Return the stored settings of `profile`, or unsaved defaults."""
    return (profile and EditSettings.objects.filter(profile=profile).first()) or EditSettings()


def split_parent_edits(video: Source, profile: Profile | None) -> tuple[list[Edit], list[Edit]]:
    """Return the parent's edits that apply to the current file, and those that are suspended.

    An edit is suspended if the file has been replaced by one whose length is different, or not yet known.
    """
    if not profile or not (rows := list(video.edits.filter(profile=profile))):
        return [], []
    digest, length = get_video_identity(video)
    active: list[Edit] = []
    suspended: list[Edit] = []
    for row in rows:
        is_same_timeline = row.video_digest == digest or (
            length and row.video_length and abs(length - row.video_length) <= MAX_LENGTH_DIFFERENCE_SECONDS
        )
        (active if is_same_timeline else suspended).append(row)
    return active, suspended


def get_video_identity(video: Source) -> tuple[str, float | None]:
    """Return the digest of the file that is at `video.path` now, and the film's length if it is current."""
    digest = compute_sampled_digest(Path(video.path)) or video.digest
    # Reading the video's subtitle tracks is the first stage that measures a new file.
    is_measured = digest == video.digest and any(
        source.source_type == SourceType.SUBTITLES and source.screened_fingerprint == video.fingerprint
        for source in video.film.sources.all()
    )
    return digest, video.film.video_length if is_measured else None


def iterate_dialogue_sources(film: Film, video: Source | None) -> Iterator[tuple[Source, float]]:
    """Yield each usable dialogue source of `video`, best first, with the video's start on its clock."""
    part = video.part_number if video else 0
    part_durations = [(source.part_number, source.duration) for source in film.videos]
    tracks = [
        source
        for source in film.sources.all()
        if source.source_type in DIALOGUE_SOURCE_TYPES and source.status in USABLE_STATUSES
    ]
    for track in sorted(
        tracks,
        key=lambda source: (source.status != ScreeningStatus.WHOLE, source.source_type == SourceType.SPEECH),
    ):
        if (offset_seconds := find_part_offset(track.part_number, part, part_durations)) is not None:
            yield track, offset_seconds


def list_edit_warnings(
    film: Film, video: Source | None, policy: ContentPolicy, profile: Profile | None
) -> list[str]:
    """Return a clause for each type of content that the edits of `video` may leave in."""
    warnings = [
        f"an avoided topic, {topic.label}, was found, and its scenes are left in"
        for topic in find_avoided_topics(load_assessment(film).inputs, policy)
    ]
    if policy.has_limits and not (video and _is_whole(video)):
        warnings.append("its pictures have not been screened in full, so scenes may be left in")
    if policy.has_limits and not any(_is_whole(track) for track, _ in iterate_dialogue_sources(film, video)):
        warnings.append("its dialogue has not been read in full, so words may be left in")
    if video and split_parent_edits(video, profile)[1]:
        warnings.append(f"its video was replaced, so a parent’s edits for {profile} are not applied")
    return warnings


def has_current_result(source: Source) -> bool:
    return source.status in USABLE_STATUSES and source.screened_fingerprint == source.fingerprint


def _is_whole(source: Source) -> bool:
    return has_current_result(source) and source.status == ScreeningStatus.WHOLE


def _find_original_videos(video: Source) -> list[Source]:
    """Return the video of which `video` is a clean copy, if that file has not been replaced since."""
    copies = CleanCopy.objects.filter(~Q(digest=""), digest=video.digest).select_related("original")
    return [copy.original for copy in copies[:1] if copy.original.digest == copy.original_digest]
