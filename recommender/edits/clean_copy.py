"""Write a video's clean copy: check the subtitles against the speech, mute the lines, and record the copy."""

import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from django.conf import settings
from django.db import transaction

from classifiers.core.errors import MatineeError, UnreadableFileError
from classifiers.core.files import create_output_file
from classifiers.core.types import (
    DialogueTrack,
    ProgressCallback,
    ScreeningResult,
    ScreeningStatus,
    SourceType,
    Span,
)
from classifiers.dialogue.alignment import SpeechProbe
from classifiers.dialogue.coverage import describe_missing_dialogue
from classifiers.media.container import list_dialogue_streams, may_be_english
from classifiers.media.demuxer import Demuxer
from classifiers.media.muting import FORMAT_BY_SUFFIX, write_muted_copy
from classifiers.screening.sources import screen_source
from recommender.catalogue.scores import rescore_film
from recommender.edits.allowances import MAX_LINE_COUNT_RATIO, allow_clean_copy
from recommender.edits.effective import (
    EditInputs,
    ScreenedTrack,
    compute_effective_edits,
    merge_spans,
    subtract_spans,
)
from recommender.edits.masking import NOTICE_CUE
from recommender.edits.queries import get_edit_settings, load_edit_inputs, split_parent_edits
from recommender.importers.library import import_library
from recommender.library.filesystem import MASKED_SUBTITLE_SUFFIX, SUBTITLE_SUFFIXES, compute_sampled_digest
from recommender.library.film_files import SourceFile, probe_runtime
from recommender.library.nfo import FilmDetails
from recommender.library.titles import replace_unprintable_characters
from recommender.models import CleanCopy, EditAction, Profile, Source
from recommender.services.preview_inputs import list_source_files
from recommender.services.results import load_cues
from recommender.verdicts.assessment import FilmEvidence
from recommender.verdicts.combination import assess_evidence
from recommender.verdicts.decision import RULE_SETS, ContentPolicy


@dataclass(frozen=True)
class CleanCopyRequest:
    video: SourceFile
    files: Sequence[SourceFile]
    """All the files of the film, including `video`."""
    details: FilmDetails
    policy: ContentPolicy
    profile: Profile | None = None
    stored_video: Source | None = None
    """The catalogue's row for `video`, if it has one."""


@dataclass(frozen=True)
class CleanCopyResult:
    mutes: list[Span]
    notes: list[str]
    """Sentences about what the copy leaves out, or leaves in."""


@dataclass(frozen=True)
class _CandidateTrack:
    name: str
    result: ScreeningResult
    video_start: float
    runtime: float

    @property
    def track(self) -> ScreenedTrack:
        return ScreenedTrack(self.result.cues, self.result.findings, self.video_start)


def write_clean_copy(
    request: CleanCopyRequest, output_path: Path, overwrite: bool, progress: ProgressCallback
) -> CleanCopyResult:
    """Write the copy atomically, and record it if the video is in the catalogue. Raises `MatineeError`."""
    _validate_output_path(output_path, request.files)
    path = request.video.path
    # The `paper` rule set has no limits by which to select lines.
    policy = replace(request.policy, rules=RULE_SETS[0])
    try:
        with create_output_file(output_path, overwrite) as temporary_path:
            audio_indexes, duration, notes = _select_audio_streams(path)
            candidates = _load_candidate_tracks(request, progress)
            inputs = _build_edit_inputs(request, candidates)
            has_later_part = request.video.part_number < request.video.part_count
            probes = [SpeechProbe(path, index, duration, has_later_part) for index in audio_indexes]
            tracks, offset = _select_aligned_tracks(candidates, inputs, policy, probes[0], notes)
            edits = compute_effective_edits(replace(inputs, tracks=tracks), policy)
            mutes = merge_spans(
                (start + min(offset, 0), end + max(offset, 0))
                for start, end in edits.get_spans(EditAction.MUTE)
            )
            for probe in probes[1:]:
                if probe.check_cues(tracks[0].list_video_cues(), mutes).problem:
                    audio_indexes.remove(probe.stream_index)
                    notes.append(f"Audio track {probe.stream_index} is left out: its speech is different.")
            if skip_count := len(edits.get_spans(EditAction.SKIP)):
                notes.append(f"The picture is unchanged, so scenes to skip are left in: {skip_count}.")
            cues = [NOTICE_CUE, *edits.masked_cues]
            write_muted_copy(path, temporary_path, audio_indexes, mutes, cues, progress)
    except UnreadableFileError as error:
        raise MatineeError(f"{replace_unprintable_characters(path.name)}: {error}.") from error
    if request.stored_video:
        all_tracks = [*inputs.tracks, *(candidate.track for candidate in candidates)]
        all_mutes = compute_effective_edits(replace(inputs, tracks=all_tracks), policy).get_spans(
            EditAction.MUTE
        )
        CleanCopy.objects.create(
            original=request.stored_video,
            path=replace_unprintable_characters(os.path.realpath(output_path)),
            digest=compute_sampled_digest(output_path),
            original_digest=compute_sampled_digest(path),
            muted_spans=mutes,
            ignored_spans=[span for mute in all_mutes for span in subtract_spans(mute, mutes)],
        )
    return CleanCopyResult(mutes, notes)


def build_catalogue_request(
    video: Source, policy: ContentPolicy, profile: Profile | None
) -> CleanCopyRequest:
    video_file = SourceFile(SourceType.FEATURE, Path(video.path), video.part_number, video.part_count)
    return CleanCopyRequest(
        video_file, list_source_files(video.film), video.film.details, policy, profile, video
    )


def _validate_output_path(output_path: Path, files: Sequence[SourceFile]) -> None:
    name = replace_unprintable_characters(str(output_path))
    if output_path.exists() and any(file.path.exists() and output_path.samefile(file.path) for file in files):
        raise MatineeError(f"{name} is one of the film's own files, which are never written to.")
    if output_path.suffix.lower() not in FORMAT_BY_SUFFIX:
        raise MatineeError(f"{name} must end in one of {', '.join(FORMAT_BY_SUFFIX)}.")
    for sibling in output_path.parent.glob("*"):
        if (
            sibling.suffix.lower() in SUBTITLE_SUFFIXES - {".txt"}
            and sibling.name.startswith(f"{output_path.stem}.")
            and not sibling.name.endswith(MASKED_SUBTITLE_SUFFIX)
        ):
            raise MatineeError(
                f"A player would show the unmasked {replace_unprintable_characters(sibling.name)} with "
                f"{name}. Choose another name or directory."
            )


def _select_audio_streams(path: Path) -> tuple[list[int], float, list[str]]:
    """Return the indexes of the audio streams that the subtitles can describe, the duration, and notes."""
    with Demuxer(path) as demuxer:
        streams = list_dialogue_streams(demuxer.container)
        indexes = [stream.index for stream in list(filter(may_be_english, streams)) or streams[:1]]
        if not indexes:
            raise UnreadableFileError("it has no sound track that can be decoded")
        notes = []
        if omitted_count := len(demuxer.container.streams.audio) - len(indexes):
            notes.append(
                f"Dubs and commentaries cannot be muted by the subtitles. Left out: {omitted_count}."
            )
        if demuxer.container.streams.subtitles:
            notes.append("One masked English track replaces the video's own subtitle tracks.")
    if not (duration := probe_runtime(None, [SourceFile(SourceType.FEATURE, path)])):
        raise UnreadableFileError("its duration cannot be determined")
    return indexes, duration, notes


def _load_candidate_tracks(request: CleanCopyRequest, progress: ProgressCallback) -> list[_CandidateTrack]:
    """Return the subtitles of the video. A current stored result is used, for its review decisions."""
    part = request.video.part_number
    videos = [file for file in request.files if file.source_type == SourceType.FEATURE]
    stored_sources = request.stored_video.film.sources.all() if request.stored_video else ()
    sources_by_file = {
        (source.source_type, source.path, source.screened_fingerprint): source for source in stored_sources
    }
    candidates = []
    for file in request.files:
        if file.source_type != SourceType.SUBTITLES or file.part_number not in (0, part):
            continue
        runtime = probe_runtime(None, videos, file.part_number) or 0
        if source := sources_by_file.get((file.source_type, str(file.path), file.fingerprint)):
            result = replace(source.to_screening_result(), track=DialogueTrack(load_cues(source)))
        else:
            position = file.part_number, file.part_count
            result = screen_source(file.source_type, file.path, runtime, progress, part=position)
        earlier_videos = [video for video in videos if video.part_number < part and not file.part_number]
        if result.status != ScreeningStatus.ABSENT:
            name = replace_unprintable_characters(file.path.name)
            candidates.append(
                _CandidateTrack(name, result, probe_runtime(None, earlier_videos) or 0, runtime)
            )
    return candidates


def _build_edit_inputs(request: CleanCopyRequest, candidates: Sequence[_CandidateTrack]) -> EditInputs:
    if not (video := request.stored_video):
        evidence = FilmEvidence(request.details, [(item.name, item.result) for item in candidates])
        return EditInputs(assess_evidence(evidence), own_words=get_edit_settings(request.profile).words)
    if split_parent_edits(video, request.profile)[1]:
        raise MatineeError(
            f"The video was replaced after a parent edited it for {request.profile}. Apply or delete those "
            "edits on the film's page first."
        )
    return load_edit_inputs(video.film, video, request.profile)


def _select_aligned_tracks(
    candidates: Sequence[_CandidateTrack],
    inputs: EditInputs,
    policy: ContentPolicy,
    probe: SpeechProbe,
    notes: list[str],
) -> tuple[list[ScreenedTrack], float]:
    """Return the tracks that match the speech, with a complete one first, and that one's offset.

    Raises `MatineeError` unless some complete track matches.
    """
    complete, partial, problems = [], [], []
    line_counts = {True: 0, False: 0}
    for candidate in candidates:
        result = candidate.result
        if not result.is_usable or not result.cues:
            problems.append(f"{candidate.name}: {result.problem or 'it has no lines'}")
            continue
        edits = compute_effective_edits(replace(inputs, tracks=[candidate.track], parent_edits=()), policy)
        cues, mutes = candidate.track.list_video_cues(), edits.get_spans(EditAction.MUTE)
        alignment = probe.check_cues(cues, mutes)
        line_counts[not alignment.problem] = max(line_counts[not alignment.problem], len(mutes))
        if alignment.problem:
            problems.append(
                f"{candidate.name}: the subtitles do not align with the speech: {alignment.problem}"
            )
        elif result.status == ScreeningStatus.WHOLE or (
            # A long gap between cues is harmless if nobody speaks in it.
            result.problem == describe_missing_dialogue(result.cues, candidate.runtime)
            and probe.is_all_speech_subtitled(cues)
        ):
            complete.append((candidate.track, alignment.offset))
        else:
            partial.append(candidate.track)
            problems.append(f"{candidate.name}: {result.problem}")
    if not complete or line_counts[False] > MAX_LINE_COUNT_RATIO * line_counts[True]:
        raise MatineeError(
            "No copy was written, because it needs complete English subtitles that are timed to this video. "
            + " ".join(f"{problem.rstrip('.')}." for problem in problems or ["It has none"])
        )
    notes += [f"{problem.rstrip('.')}." for problem in problems]
    return [*(track for track, _ in complete), *partial], complete[0][1]


def write_requested_copies(film_id: int, progress: ProgressCallback) -> None:
    """Write each requested copy of the film into `CLEAN_COPY_DIR`, import it, and allow it."""
    requests = CleanCopy.objects.filter(original__film=film_id, requested_for__isnull=False, problem="")
    while request := requests.select_related("original__film", "requested_for").first():
        try:
            _fulfil_request(request, progress)
        except MatineeError as error:
            requests.filter(pk=request.pk).update(problem=replace_unprintable_characters(str(error)))


def _fulfil_request(request: CleanCopy, progress: ProgressCallback) -> None:
    film, profile, root = request.original.film, request.requested_for, settings.CLEAN_COPY_DIR
    if not profile or not root or not root.is_dir():
        raise MatineeError("MATINEE_CLEAN_COPY_DIR is not a directory that the worker can reach.")
    title = re.sub(r'[<>:"/\\|?*]', "", str(film.series or film)).lstrip(".")[:60]
    id_tag = f" [imdbid-{imdb_id}]" if (imdb_id := (film.original_copy or film).imdb_id) else ""
    names = (f"{title}{id_tag} {{edition-Clean{f' {number}' * (number > 1)}}}" for number in count(1))
    directory = next(root / name for name in names if not (root / name).exists())
    try:
        directory.mkdir()
    except OSError as error:
        raise MatineeError(
            f"Cannot create a directory in MATINEE_CLEAN_COPY_DIR: {error.strerror}."
        ) from error
    try:
        for video in film.videos:
            part_suffix = f" - part{video.part_number}" * bool(video.part_number)
            stem = (f"{title} {film.episode_number}" if film.series else directory.name) + part_suffix
            copy_request = build_catalogue_request(video, profile.policy, profile)
            write_clean_copy(copy_request, directory / f"{stem}.mkv", False, progress)
        import_library(root)
        rescore_film(film.pk)  # A new copy withholds the original until then, which prevents the allowance.
        with transaction.atomic():
            imported_video = Source.objects.filter(path__startswith=f"{directory.resolve()}{os.sep}").first()
            if not imported_video:
                raise MatineeError("The scan did not import the copy from MATINEE_CLEAN_COPY_DIR.")
            allow_clean_copy(profile, film, imported_video.film_id)
            request.delete()
    except BaseException:
        shutil.rmtree(directory)
        raise
