"""Request, list, validate and evict stored previews, and generate them in a job stage."""

import hashlib
from typing import Any

from django.db import transaction
from django.db.models import QuerySet

from classifiers.core.errors import MatineeError, ModelUnavailableError, ScreeningPaused
from classifiers.core.types import (
    TIMED_SOURCE_TYPES,
    ContentCategory,
    ProgressCallback,
    ScreeningStatus,
    SourceType,
)
from classifiers.levels.limits import Limits, find_exceeded_categories, get_reliable_levels
from classifiers.previews.inputs import (
    collect_timed_findings,
    exceeds_preview_sex_threshold,
    find_over_limit_finding_spans,
    may_exceed_sex_limit,
)
from classifiers.previews.scenes import is_overlapping
from recommender.access.context import AccessContext
from recommender.catalogue.scores import load_assessment, lock_film
from recommender.jobs import queue_jobs, reset_job_crash_counts
from recommender.library.titles import replace_unprintable_characters
from recommender.models import Film, Job, Preview, PreviewStatus, Source, Stage
from recommender.paths import create_private_directory
from recommender.verdicts.decision import ContentPolicy, find_avoided_topics, require_no_avoided_topics

PREVIEW_DURATIONS_SECONDS = (30, 60, 120)
"""The durations that the film page offers."""
MAX_PENDING_PREVIEWS = 10
MAX_STORED_PREVIEWS = 100
"""A preview needs at most 16 MB of disk space per minute."""


@transaction.atomic
def request_preview(film_id: int, policy: ContentPolicy, seconds: int) -> None:
    """Queue a preview of `seconds` duration.

    It replaces any preview of the film that has the same limits as `policy`.
    """
    film = lock_film(film_id)
    levels: dict[str, Any] = {
        category.value: policy.limits.get_limit(category) for category in ContentCategory
    }
    if not film.videos:
        raise MatineeError("The library has no video of this film to cut a preview from.")
    require_no_avoided_topics(load_assessment(film), policy)
    replaced_ids = [preview.pk for preview in film.previews.all() if preview.limits == Limits(**levels)]
    failed_jobs = Job.objects.filter(stage=Stage.PREVIEW).exclude(error="")
    pending_previews = Preview.objects.filter(status=PreviewStatus.WAITING).exclude(
        film__jobs__in=failed_jobs
    )
    if pending_previews.exclude(pk__in=replaced_ids).count() >= MAX_PENDING_PREVIEWS:
        raise MatineeError(
            f"{MAX_PENDING_PREVIEWS} previews are waiting already. Ask again when some are done."
        )
    Preview.objects.filter(pk__in=replaced_ids).delete()
    Preview.objects.create(film=film, levels=levels, seconds=seconds)
    reset_job_crash_counts(failed_jobs.filter(film=film))
    queue_jobs([film_id], Stage.PREVIEW)


def list_visible_previews(access: AccessContext, film_id: int) -> list[Preview]:
    """Return the film's previews whose limits are at least as strict as those of `access`.

    There are none if the film has a topic that `access` avoids.
    """
    access.get_row_or_404(film_id)
    previews = Preview.objects.filter(film=film_id).select_related("film__score")
    policy = access.policy
    if (
        previews
        and policy.avoided_topics
        and find_avoided_topics(load_assessment(previews[0].film).inputs, policy)
    ):
        return []
    return [preview for preview in previews if preview.is_within(policy.limits)]


def is_playable(preview: Preview) -> bool:
    """Return whether `preview` is ready and still valid.

    It becomes invalid when its fingerprint changes, or when a finding that exceeds its limits overlaps a
    clip.
    """
    film, limits = preview.film, preview.limits
    if (
        preview.status != PreviewStatus.READY
        or not preview.path.is_file()
        or preview.input_digest != compute_preview_fingerprint(film, limits)
    ):
        return False
    if limits.unlimited:
        return True
    sources = _get_timed_sources(film).exclude(status="").prefetch_related("findings")
    findings = collect_timed_findings(
        dict(preview.part_starts), [(source.part_number, source.to_screening_result()) for source in sources]
    )
    excluded_spans = find_over_limit_finding_spans(
        findings, limits, get_reliable_levels(load_assessment(film).estimate, limits)
    )
    return not any(is_overlapping(span, clip) for span in excluded_spans for clip in preview.clips)


def compute_preview_fingerprint(film: Film, limits: Limits) -> str:
    """Return a digest of the film's files and of how its levels compare with `limits`."""
    sources = list(_get_timed_sources(film).defer("features"))
    components: list[object] = [
        *sorted(source.fingerprint for source in sources if source.source_type == SourceType.FEATURE)
    ]
    if not limits.unlimited:
        levels = get_reliable_levels(load_assessment(film).estimate, limits)
        components += sorted(
            source.fingerprint for source in sources if source.source_type == SourceType.SUBTITLES
        )
        components += [
            source.part_number
            for source in sources
            if source.source_type == SourceType.SPEECH and source.status == ScreeningStatus.WHOLE
        ]
        components += [
            may_exceed_sex_limit(levels, limits),
            sorted(find_exceeded_categories(levels, limits)),
            # Previews stored without a substances limit keep their digest.
            sorted(set(levels) - {ContentCategory.SUBSTANCES}),
            exceeds_preview_sex_threshold(levels, limits),
        ]
    return hashlib.sha256(repr(components).encode()).hexdigest()


def evict_old_previews() -> None:
    """Delete the finished previews beyond `MAX_STORED_PREVIEWS`, and any orphaned files."""
    finished_ids = Preview.objects.exclude(status=PreviewStatus.WAITING).values_list("pk", flat=True)
    Preview.objects.filter(pk__in=list(finished_ids[MAX_STORED_PREVIEWS:])).delete()
    # List the files before the rows. A row is created before its file, so a file in progress is never
    # deleted.
    files = set(Preview.get_directory().glob("*.mp4"))
    for path in files - {preview.path for preview in Preview.objects.only("name")}:
        path.unlink(missing_ok=True)


def _get_timed_sources(film: Film) -> QuerySet[Source]:
    return Source.objects.filter(film=film, source_type__in=TIMED_SOURCE_TYPES)


def generate_pending_previews(film_id: int, progress: ProgressCallback) -> None:
    """Generate the film's pending previews. An error specific to one is stored in its `notes` for display."""
    pending_previews = Preview.objects.filter(film=film_id, status=PreviewStatus.WAITING)
    while preview := pending_previews.select_related("film__score").last():
        create_private_directory(Preview.get_directory())
        try:
            _generate_preview(preview, progress)
        except BaseException as error:
            preview.path.unlink(missing_ok=True)
            if not isinstance(error, MatineeError) or isinstance(
                error, ModelUnavailableError | ScreeningPaused
            ):
                raise
            pending_previews.filter(pk=preview.pk).update(
                status=PreviewStatus.FAILED, notes=[replace_unprintable_characters(str(error))]
            )
        evict_old_previews()


def _generate_preview(preview: Preview, progress: ProgressCallback) -> None:
    from classifiers.previews.rendering import generate_preview
    from recommender.services.preview_inputs import build_inputs_from_catalogue

    fingerprint = compute_preview_fingerprint(preview.film, preview.limits)
    preview_inputs = build_inputs_from_catalogue(
        preview.film, ContentPolicy(preview.limits), lambda _: progress(0)
    )
    generated = generate_preview(preview_inputs, preview.seconds, preview.limits, preview.path, progress)
    Preview.objects.filter(name=preview.name).update(
        status=PreviewStatus.READY,
        notes=generated.notes,
        clips=generated.clips,
        part_starts=[(video_part.part_number, video_part.start) for video_part in preview_inputs.video_parts],
        input_digest=fingerprint,
    )
