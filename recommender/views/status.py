"""The status page: the progress of screening, servers, failures, exports and the films with problems."""

from typing import Any, cast

from django.contrib import messages
from django.contrib.auth.models import User
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from recommender.access.authentication import READ_METHODS, WRITE_METHODS, require_admin
from recommender.access.context import AccessContext
from recommender.audit import log_action
from recommender.jobs import delete_source_crash_records, reset_job_crash_counts
from recommender.models import Crash, ExportDirectory, Film, Job, Library, Stage
from recommender.queries.progress import (
    filter_scores_with_problems,
    get_screening_progress,
    list_file_problems,
    list_unscreenable_film_ids,
)
from recommender.services.screening import queue_jobs_for_stale_results
from recommender.views.servers import list_connections

STATUS_LIST_SIZE = 25
STAGE_LABELS: dict[str, str] = {
    Stage.UPLOAD: "Reading uploaded subtitles",
    Stage.SCAN: "Looking for films",
    Stage.TEXT: "Reading subtitles",
    Stage.LEVELS: "Working out the age and levels",
    Stage.MODERATION: "Preparing the review desk",
    Stage.RANKING: "Learning from your ratings",
    Stage.PREVIEW: "Making a preview",
    Stage.SCENE_CLIP: "Cutting clips for the review desk",
    Stage.CLEAN_COPY: "Making a clean copy",
    Stage.TRACKS: "Reading the video’s own subtitles",
    Stage.VIDEO: "Screening the trailer and poster",
    Stage.FEATURE: "Screening the film’s video",
    Stage.SEGMENT: "Finding the breaks in a recording",
    Stage.SPEECH: "Listening to the dialogue",
    Stage.FLASHING: "Checking for flashing lights",
}


def build_progress_context(access: AccessContext) -> dict[str, Any]:
    """Return the context of `settings/progress.html`."""
    progress = get_screening_progress(access.catalogue)
    counts = progress.pending_job_counts
    return {
        "progress": progress,
        "running_jobs": [(job, STAGE_LABELS[job.stage]) for job in progress.running_jobs],
        "pending_counts": [(STAGE_LABELS[stage], counts[stage]) for stage in Stage if stage in counts],
        "unreadable_libraries": Library.objects.exclude(problem="").defer("skipped"),
    }


@require_admin(READ_METHODS, WRITE_METHODS)
def show_status(request: HttpRequest, access: AccessContext) -> HttpResponse:
    """Render the status page. A POST retries the failed jobs and, given `crashed`, the quarantined files."""
    if request.method in WRITE_METHODS:
        if "crashed" in request.POST:
            delete_source_crash_records(Crash.get_quarantined())
        reset_job_crash_counts(Job.objects.exclude(error=""))
        queue_jobs_for_stale_results(Film.objects.all())
        messages.success(request, "Matinee will try again.")
        return redirect("status")
    context = build_progress_context(access)
    jobs = Job.objects.select_related("film__series").order_by("pk")
    scores = filter_scores_with_problems().select_related("film__series").defer("estimate", "observations")
    page = Paginator(scores, STATUS_LIST_SIZE).get_page(request.GET.get("page"))
    unscreened_ids = [] if context["progress"].is_scanning else list_unscreenable_film_ids(access.catalogue)
    context |= {
        "failed_jobs": [(job, STAGE_LABELS[job.stage]) for job in jobs.exclude(error="")[:STATUS_LIST_SIZE]],
        "interrupted_jobs": [
            (job, STAGE_LABELS[job.stage])
            for job in jobs.filter(error="").exclude(cause="")[:STATUS_LIST_SIZE]
        ],
        "crashes": Crash.get_quarantined()
        .select_related("source__film")
        .order_by("source__film__search_key")[:STATUS_LIST_SIZE],
        "page": page,
        "problems": [(score.film, list_file_problems(score)) for score in page],
        "unscreened": Film.objects.filter(pk__in=unscreened_ids[:STATUS_LIST_SIZE]).select_related("series"),
        "unscreened_count": len(unscreened_ids),
        "connections": list_connections(),
        "exports": ExportDirectory.objects.select_related("profile").defer("file_digests", "inputs"),
    }
    return render(request, "settings/status.html", context)


@require_admin(WRITE_METHODS)
def submit_export_removal(request: HttpRequest, access: AccessContext, export_id: int) -> HttpResponse:
    if export := ExportDirectory.objects.filter(pk=export_id).first():
        export.delete()
        log_action(cast(User, request.user), f"Stopped updating the files in {export}")
        messages.success(request, "Those files are no longer kept up to date.")
    return redirect("status")
