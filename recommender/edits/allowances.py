"""Offer a clean copy of a film that is withheld for its language alone, and store a parent's allowance."""

from dataclasses import dataclass, replace
from pathlib import Path

from django.conf import settings
from django.db import transaction
from django.db.models import prefetch_related_objects

from classifiers.core.errors import MatineeError
from classifiers.core.types import Span
from recommender.access.clean_copies import build_language_only_mask
from recommender.access.context import build_profile_context, fetch_overrides
from recommender.edits.effective import MARGIN_SECONDS, compute_effective_edits, subtract_spans
from recommender.edits.queries import load_edit_inputs
from recommender.jobs import queue_jobs
from recommender.models import CleanCopy, CleanCopyAllowance, EditAction, Film, Profile, Source, Stage
from recommender.verdicts.decision import ContentPolicy

MAX_LINE_COUNT_RATIO = 1.25
"""If one track has this many times the muted lines of another, the other is censored or incomplete."""


@dataclass(frozen=True)
class LibraryCopy:
    """A clean copy that is in a library, as one profile's parent sees it."""

    film: Film
    parts: list[tuple[Source, CleanCopy]]
    is_allowed: bool
    problem: str
    """Why it cannot be allowed now. Empty if it can."""


def is_withheld_for_language_alone(profile: Profile, film: Film) -> bool:
    """Return whether only the language limit keeps `film` from `profile`, and no parent has denied it."""
    access = build_profile_context(profile)
    (row,) = access.catalogue.metadata.find_rows([film.pk])
    if (
        access.allowed_mask[row]
        or not build_language_only_mask(access.catalogue, profile.policy, [film.pk])[0]
    ):
        return False
    denied_ids = {pk for is_allowed, *ids in fetch_overrides(profile) if not is_allowed for pk in ids}
    return denied_ids.isdisjoint({film.pk, film.series_id} - {None})


def list_library_copies(profile: Profile, film: Film) -> list[LibraryCopy]:
    """Return the library's films that contain a clean copy of a video of `film`."""
    copies = {copy.digest: copy for copy in CleanCopy.objects.filter(original__film=film).exclude(digest="")}
    if not copies:
        return []
    prefetch_related_objects([film], "sources__findings")
    videos = Source.objects.filter_videos().filter(digest__in=copies, film__directory__isnull=False)
    access, library_copies = build_profile_context(profile), []
    for copy_film in Film.objects.filter(pk__in=videos.values("film")).prefetch_related("sources"):
        parts = [(video, copies[video.digest]) for video in copy_film.videos if video.digest in copies]
        (row,) = access.catalogue.metadata.find_rows([copy_film.pk])
        problem = _describe_problem(profile, film, copy_film, parts)
        library_copies.append(LibraryCopy(copy_film, parts, bool(access.allowed_mask[row]), problem))
    return library_copies


def _describe_problem(
    profile: Profile, film: Film, copy_film: Film, parts: list[tuple[Source, CleanCopy]]
) -> str:
    paths = {video.path for video, _ in parts}
    for source in copy_film.sources.all():
        if source.source_type in ("feature", "subtitles") and source.fingerprint and source.path not in paths:
            return f"{Path(source.path).name} is beside it, and is not masked or muted. Move that file away."
    originals, missing_count = {video.pk: video for video in film.videos}, 0
    for _, copy in parts:
        original = originals.get(copy.original_id)
        if not original or original.digest != copy.original_digest:
            return "It was made from a video that has since been replaced."
        missing_count += _count_missing_mutes(profile, profile.policy, film, original, copy)
    return f"It lacks {missing_count} of the mutes for {profile}. Make a new copy." if missing_count else ""


def _count_missing_mutes(
    profile: Profile, policy: ContentPolicy, film: Film, original: Source, copy: CleanCopy
) -> int:
    """Return the number of mutes of `original` under `policy` that `copy` lacks.

    `copy.muted_spans` must cover one uncensored track, and with `copy.ignored_spans` every track.
    """
    inputs = load_edit_inputs(film, original, profile)
    mutes_by_track = [
        compute_effective_edits(replace(inputs, tracks=tracks), policy).get_spans(EditAction.MUTE)
        for tracks in [[track] for track in inputs.tracks] or [[]]
    ]
    best_track_count = min(
        _count_uncovered_mutes(mutes, copy.muted_spans)
        for mutes in mutes_by_track
        if MAX_LINE_COUNT_RATIO * len(mutes) >= max(map(len, mutes_by_track))
    )
    known_spans = copy.muted_spans + copy.ignored_spans
    return max(best_track_count, *(_count_uncovered_mutes(mutes, known_spans) for mutes in mutes_by_track))


def _count_uncovered_mutes(mutes: list[Span], spans: list[Span]) -> int:
    tolerance = MARGIN_SECONDS[EditAction.MUTE]
    return sum(any(end - start > tolerance for start, end in subtract_spans(mute, spans)) for mute in mutes)


def withdraw_outdated_allowances(profile: Profile | None = None, film_id: int | None = None) -> int:
    """Delete each allowance whose copy lacks a current mute of its profile, and return their count.

    `profile` and the original's `film_id` restrict the check. Saving a film's `Score` calls this function, so
    it covers every change to the evidence.
    """
    if not CleanCopyAllowance.objects.exists():  # The join below is ten times slower to build.
        return 0
    rows = CleanCopyAllowance.objects.select_related("profile", "clean_copy__original__film")
    rows = rows.filter(profile=profile) if profile else rows
    withdrawn_count = 0
    for row in rows.filter(clean_copy__original__film=film_id) if film_id else rows:
        original, policy = row.clean_copy.original, row.profile.policy
        # The allowance is valid down to `row.language_limit`, whatever the profile's current limit is.
        policy = replace(policy, limits=replace(policy.limits, language=row.language_limit))
        prefetch_related_objects([original.film], "sources__findings")
        if _count_missing_mutes(row.profile, policy, original.film, original, row.clean_copy):
            withdrawn_count += row.delete()[0]
    return withdrawn_count


@transaction.atomic
def allow_clean_copy(profile: Profile, film: Film, copy_film_id: int) -> None:
    """Allow the clean copy `copy_film_id` of `film`. Raises `MatineeError` if it does not suit `profile`."""
    _require_language_only(profile, film)
    copy = next((item for item in list_library_copies(profile, film) if item.film.pk == copy_film_id), None)
    if not copy or copy.problem:
        raise MatineeError(copy.problem if copy else f"That is no longer a clean copy of {film}.")
    for video, clean_copy in copy.parts:
        CleanCopyAllowance.objects.update_or_create(
            profile=profile,
            video=video,
            defaults={
                "clean_copy": clean_copy,
                "fingerprint": video.fingerprint,
                "language_limit": profile.limits.language,
            },
        )


@transaction.atomic
def request_clean_copy(profile: Profile, film: Film) -> None:
    """Queue a copy of `film`, which the worker allows for `profile` once it is written."""
    if not settings.CLEAN_COPY_DIR or not film.videos:
        raise MatineeError("Making a copy here needs a video, and the setting MATINEE_CLEAN_COPY_DIR.")
    _require_language_only(profile, film)
    CleanCopy.objects.update_or_create(
        original=film.videos[0], requested_for=profile, defaults={"problem": ""}
    )
    queue_jobs([film.pk], Stage.CLEAN_COPY)


def _require_language_only(profile: Profile, film: Film) -> None:
    if not is_withheld_for_language_alone(profile, film):
        raise MatineeError(f"A clean copy is offered only if language alone keeps {film} from {profile}.")
