"""Run a job: dispatch it to its stage, and handle preemption and errors.

The libraries are rescanned periodically. The job table allows one scan job, so scans never overlap.
"""

import logging
import time
from collections.abc import Callable, Collection
from contextlib import suppress

from django.conf import settings
from django.db import InterfaceError, OperationalError, connection
from django.utils import timezone

from classifiers.core.errors import MatineeError, ModelUnavailableError, ScreeningPaused, is_disk_full
from classifiers.core.types import ProgressCallback
from recommender.catalogue.scores import rescore_film
from recommender.edits.clean_copy import write_requested_copies
from recommender.importers.library import rescan_libraries
from recommender.importers.uploads import screen_pending_uploads
from recommender.jobs import (
    defer_job,
    filter_claimable_jobs,
    filter_owned_job,
    finish_job,
    queue_jobs,
    queue_library_scan,
    release_job,
)
from recommender.library.titles import replace_unprintable_characters
from recommender.models import Film, Job, Scan, Stage
from recommender.services.clips import render_pending_clips
from recommender.services.flashing import check_film_for_flashing, queue_flashing_checks
from recommender.services.previews import generate_pending_previews
from recommender.services.ratings import retrain_ranking_model
from recommender.services.recordings import segment_film
from recommender.services.screening import (
    delete_stale_checkpoints,
    find_outdated_films,
    queue_jobs_for_stale_results,
    queue_next_stages,
    screen_stale_sources,
    store_measured_runtime,
)
from recommender.services.triage import queue_triage, triage_film

log = logging.getLogger(__name__)

POLL_INTERVAL_SECONDS = 2.0
"""The interval at which a running job polls the job table."""
PREEMPTED_BY: dict[str, tuple[Stage, ...]] = {
    # These resume from a checkpoint, so preemption is cheap.
    Stage.FEATURE: Stage.FEATURE.earlier_stages,
    Stage.SPEECH: Stage.SPEECH.earlier_stages,
    Stage.FLASHING: Stage.FLASHING.earlier_stages,
    # These restart from the beginning, so only latency-sensitive stages preempt them.
    Stage.TRACKS: (Stage.TEXT, Stage.PREVIEW, Stage.SCENE_CLIP),
    Stage.SEGMENT: (Stage.TEXT, Stage.PREVIEW, Stage.SCENE_CLIP, Stage.TRACKS),
}


def run_scheduled_scan() -> None:
    """Rescan all libraries, queue stale work and delete stale checkpoints."""
    problems = rescan_libraries()
    queue_jobs_for_stale_results(Film.objects.all())
    queue_triage()
    delete_stale_checkpoints()
    Scan.objects.update_or_create(pk=1, defaults={"scanned_at": timezone.now(), "problems": problems})


def queue_scan_if_due() -> None:
    if not settings.RESCAN_EVERY:
        return
    now = timezone.now()
    last_scan_time = Scan.objects.get_or_create(pk=1, defaults={"scanned_at": now})[0].scanned_at
    if (
        last_scan_time > now - settings.RESCAN_EVERY
        or Job.objects.filter(stage=Stage.SCAN, error="").exists()
    ):
        return
    # A conditional update, so that only one worker queues the scan. A failed scan waits a full interval.
    if Scan.objects.filter(scanned_at=last_scan_time).update(scanned_at=now):
        queue_library_scan()


class JobMonitor:
    """A progress callback that records a job's progress, and raises `ScreeningPaused` when it must stop.

    `stages` are the stages that this process runs. `should_continue` returns False on shutdown.
    """

    def __init__(
        self,
        job: Job,
        stages: Collection[Stage] = (),
        should_continue: Callable[[], bool] = lambda: True,
        on_progress: ProgressCallback | None = None,
    ) -> None:
        self.job, self.should_continue, self.on_progress = job, should_continue, on_progress
        self.preempting_jobs = Job.objects.filter(
            stage__in=set(PREEMPTED_BY.get(job.stage, ())) & set(stages)
        )
        self.waiting_job: Job | None = None
        self.last_poll_time = time.monotonic()

    def __call__(self, fraction: float) -> None:
        if self.on_progress:
            self.on_progress(fraction)
        if time.monotonic() - self.last_poll_time < POLL_INTERVAL_SECONDS:
            return
        self.last_poll_time = time.monotonic()
        try:
            if (
                not self.should_continue()
                or not filter_owned_job(self.job).update(progress=fraction)
                or self._should_preempt()
            ):
                raise ScreeningPaused
        except OperationalError, InterfaceError:
            connection.close()  # The database may recover before there is a result to store.

    def _should_preempt(self) -> bool:
        """Return whether a preempting job stayed unclaimed for two polls, which means no worker is idle."""
        previous_job, self.waiting_job = (
            self.waiting_job,
            filter_claimable_jobs(self.preempting_jobs).order_by("pk").first(),
        )
        return previous_job is not None and previous_job == self.waiting_job


def is_transient_error(error: BaseException) -> bool:
    """Return whether `error` or its cause is a database outage or a full disk."""
    if isinstance(error, OperationalError | InterfaceError) or is_disk_full(error):
        return True
    return error.__cause__ is not None and is_transient_error(error.__cause__)


def run_job(job: Job, progress: ProgressCallback) -> None:
    """Run the claimed `job`. A film-specific error is stored on the job, so that other jobs continue.

    `ModelUnavailableError` and transient errors are re-raised, since they would affect every job.
    """
    try:
        _dispatch_job(job, progress)
    except ScreeningPaused:
        release_job(job)
    except ModelUnavailableError, KeyboardInterrupt, SystemExit:
        release_job(job)
        raise
    except Exception as error:
        cause = replace_unprintable_characters(str(error))
        if is_transient_error(error):
            with suppress(OperationalError, InterfaceError):
                defer_job(job, cause)
            raise
        if not isinstance(error, MatineeError) and filter_owned_job(job).exists():
            log.exception("The job %s failed", job)
            cause = f"{type(error).__name__}: {cause}"
        release_job(job, cause)
    else:
        finish_job(job)


def _dispatch_job(job: Job, progress: ProgressCallback) -> None:
    match Stage(job.stage), job.film_id:
        case Stage.UPLOAD, _:
            screen_pending_uploads(progress)
        case Stage.SCAN, _:
            run_scheduled_scan()
        case Stage.RANKING, _:
            retrain_ranking_model()
        case Stage.LEVELS, int(film_id):
            rescore_film(film_id, with_copies=False)
            queue_next_stages(film_id, Stage.LEVELS)
            queue_jobs(find_outdated_films(Film.objects.filter(pk=film_id), Stage.SEGMENT), Stage.SEGMENT)
            queue_flashing_checks(Film.objects.filter(pk=film_id))
        case Stage.MODERATION, int(film_id):
            triage_film(film_id)
        case Stage.PREVIEW, int(film_id):
            generate_pending_previews(film_id, progress)
        case Stage.SCENE_CLIP, int(film_id):
            render_pending_clips(film_id, progress)
        case Stage.CLEAN_COPY, int(film_id):
            write_requested_copies(film_id, progress)
        case Stage.SEGMENT, int(film_id):
            segment_film(film_id, progress)
        case Stage.FLASHING, int(film_id):
            check_film_for_flashing(film_id, progress)
        case stage, int(film_id):
            screen_stale_sources(job, film_id, progress)
            if stage == Stage.FEATURE:
                store_measured_runtime(film_id)
            queue_next_stages(film_id, stage)
