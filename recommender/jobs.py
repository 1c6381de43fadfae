"""The job queue in the database, the leases that workers hold on its jobs, and process liveness.

Job rows are authoritative: broker messages only wake workers, and may be lost.

Each process holds a file lock in the data directory, which the kernel releases when it exits. An exit counts
as a crash only if faulthandler wrote a fatal signal to the file, or if the parent worker is still alive.
"""

import faulthandler
import fcntl
import logging
import threading
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import TextIO

from django.conf import settings
from django.db import Error, connection, transaction
from django.db.models import F, Q, QuerySet
from django.utils import timezone

from recommender.models import Crash, Job, Source, Stage
from recommender.models.jobs import MAX_CRASHES
from recommender.models.writes import insert_for_films
from recommender.paths import create_private_directory

LEASE_DURATION = timedelta(seconds=90)
INITIAL_BACKOFF = timedelta(seconds=2)
MAX_BACKOFF_EXPONENT = 8
"""Limits the backoff to about 9 minutes."""
_REQUEUE_SQL = f"""
    (film_id, stage) DO UPDATE SET request_count = recommender_job.request_count + 1, error = ''
    WHERE recommender_job.crash_count < {MAX_CRASHES}
"""
UNCLAIMED_FIELDS = {"owner": "", "leased_until": None, "current_source_id": None, "progress": 0.0}

log = logging.getLogger(__name__)

FATAL_ERROR_PREFIX = "Fatal Python error: "
KILLED_MESSAGE = "killed, most likely for want of memory"


@transaction.atomic
def queue_jobs(film_ids: Iterable[int], stage: Stage) -> None:
    """Queue `stage` for each film. A failed job is reset, unless it has reached `MAX_CRASHES`."""
    insert_for_films(Job(stage=stage), film_ids, _REQUEUE_SQL)


@transaction.atomic
def queue_retraining() -> None:
    _upsert_jobs(Q(stage=Stage.RANKING), [Job(stage=Stage.RANKING)])


@transaction.atomic
def queue_library_scan() -> None:
    _upsert_jobs(Q(stage=Stage.SCAN), [Job(stage=Stage.SCAN)])


@transaction.atomic
def queue_upload_screening() -> None:
    _upsert_jobs(Q(stage=Stage.UPLOAD), [Job(stage=Stage.UPLOAD)])


def _upsert_jobs(existing_filter: Q, new_jobs: list[Job]) -> None:
    Job.objects.filter(existing_filter, crash_count__lt=MAX_CRASHES).update(
        request_count=F("request_count") + 1, error=""
    )
    Job.objects.bulk_create(new_jobs, ignore_conflicts=True)


def filter_claimable_jobs(jobs: QuerySet[Job]) -> QuerySet[Job]:
    """Return those of `jobs` that have no error and no current lease."""
    return jobs.filter(Q(leased_until=None) | Q(leased_until__lt=timezone.now()), error="")


def get_next_job(jobs: QuerySet[Job]) -> Job | None:
    """Return the next claimable job, ordered by stage, then attempts, then id."""
    claimable_jobs = filter_claimable_jobs(jobs)
    # Building a query takes longer than scanning the stages of thousands of jobs.
    queued_stages = set(Job.objects.values_list("stage", flat=True).distinct())
    for stage in filter(queued_stages.__contains__, Stage):
        if job := claimable_jobs.filter(stage=stage).order_by("attempts", "id").first():
            return job
    return None


def claim_job(jobs: QuerySet[Job], owner: str) -> Job | None:
    """Lease the next of `jobs` to `owner`. The update is conditional, so only one worker can succeed."""
    while job := get_next_job(jobs):
        lease_fields = UNCLAIMED_FIELDS | {
            "owner": owner,
            "leased_until": timezone.now() + LEASE_DURATION,
            "cause": "",
        }
        attempts = min(job.attempts + 1, MAX_BACKOFF_EXPONENT)
        if filter_claimable_jobs(Job.objects.filter(pk=job.pk)).update(attempts=attempts, **lease_fields):
            job.owner = owner
            return job
    return None


def filter_owned_job(job: Job) -> QuerySet[Job]:
    """Return a queryset of the row of `job`, which is empty once `job.owner` has lost the lease."""
    return Job.objects.filter(pk=job.pk, owner=job.owner)


@transaction.atomic
def finish_job(job: Job) -> None:
    """Delete `job`, or release it if it was requested again while running."""
    if not filter_owned_job(job).filter(request_count=job.request_count).delete()[0]:
        release_job(job)


def release_job(job: Job, error: str = "") -> None:
    """Clear the lease of `job`. A non-empty `error` marks it as failed."""
    filter_owned_job(job).update(attempts=0, error=error, **UNCLAIMED_FIELDS)


def defer_job(job: Job, error_message: str) -> None:
    """Release `job` after a transient error and record `error_message`.

    The job becomes claimable after `INITIAL_BACKOFF * 2**job.attempts`.
    """
    retry_time = timezone.now() + INITIAL_BACKOFF * 2**job.attempts
    filter_owned_job(job).update(cause=error_message, **UNCLAIMED_FIELDS | {"leased_until": retry_time})


def clear_backoff(jobs: QuerySet[Job]) -> None:
    """Make the deferred jobs among `jobs` claimable immediately."""
    jobs.filter(owner="").exclude(leased_until=None).update(leased_until=None)


@transaction.atomic
def release_owner_jobs(owner: str, crash_cause: str = "") -> None:
    """Release the jobs of a terminated `owner`.

    With `crash_cause`, count a crash for the source that was being screened or, without one, for the job.
    """
    for job in Job.objects.select_for_update().filter(owner=owner):
        owned_job = filter_owned_job(job)
        if crash_cause and (source := Source.objects.filter(pk=job.current_source_id or 0).first()):
            _count_crash(source, crash_cause)
        elif crash_cause:
            crash_count = job.crash_count + 1
            error = (
                f"it stopped the screening {crash_count} times ({crash_cause})"
                if crash_count >= MAX_CRASHES
                else ""
            )
            owned_job.update(crash_count=crash_count, error=error)
        owned_job.update(cause=crash_cause, **UNCLAIMED_FIELDS)


def _count_crash(source: Source, cause: str) -> None:
    previous_crash = Crash.objects.filter(source=source, fingerprint=source.fingerprint).first()
    fields = {
        "fingerprint": source.fingerprint,
        "count": previous_crash.count + 1 if previous_crash else 1,
        "cause": cause,
    }
    Crash.objects.update_or_create(source=source, defaults=fields)


def reset_job_crash_counts(jobs: QuerySet[Job]) -> None:
    """Reset the crash count and error of `jobs`, for a manual retry."""
    jobs.filter(crash_count__gt=0).update(crash_count=0, error="")


@transaction.atomic
def delete_source_crash_records(crashes: QuerySet[Crash]) -> None:
    """Delete `crashes` and mark their quarantined sources as stale, for a manual retry."""
    Source.objects.filter(crash__in=crashes).update(screened_version="")
    crashes.delete()


@contextmanager
def register_worker() -> Iterator[str]:
    """Yield a new worker id, which is alive until the block exits or `unregister_worker` is called."""
    name = uuid.uuid4().hex
    with _acquire_lock(name):
        try:
            yield name
        finally:
            unregister_worker(name)


def unregister_worker(worker: str) -> None:
    _get_lock_path(worker).unlink(missing_ok=True)


def is_worker_alive(worker: str) -> bool:
    return _is_locked(_get_lock_path(worker))


def is_any_worker_alive() -> bool:
    return any(map(_is_locked, _get_lock_directory().glob("*.lock")))


@contextmanager
def register_job_owner(worker: str = "") -> Iterator[str]:
    """Yield an owner id for claiming jobs.

    Its lock is held and its leases are renewed until the block exits.
    """
    owner = uuid.uuid4().hex
    stop_event = threading.Event()
    renewal_thread = threading.Thread(target=_renew_leases, args=(owner, stop_event), daemon=True)
    name = f"{owner}-{worker}"
    with _acquire_lock(name) as file:
        faulthandler.enable(file, all_threads=False)
        renewal_thread.start()
        try:
            yield owner
        finally:
            faulthandler.disable()
            stop_event.set()
            renewal_thread.join()
            # Drop the worker id from the name, so that a leftover file is not counted as a crash.
            released_file = _get_lock_path(name).replace(_get_lock_path(owner))
            with suppress(Error):  # `reclaim_orphaned_jobs` releases the job later.
                release_owner_jobs(owner)
                released_file.unlink()


def reclaim_orphaned_jobs() -> None:
    """Release the jobs of dead processes that used this data directory, before their leases expire."""
    for path in _get_lock_directory().glob("*.lock"):
        with suppress(FileNotFoundError):
            if not _is_locked(path):
                owner, _, worker = path.stem.partition("-")
                traceback_text = path.read_text(errors="replace")
                crash_cause = traceback_text.partition("\n")[0].removeprefix(FATAL_ERROR_PREFIX).lower()
                release_owner_jobs(
                    owner, crash_cause or (KILLED_MESSAGE if worker and is_worker_alive(worker) else "")
                )
                path.unlink()
                if traceback_text:
                    log.error("A worker crashed. %s", traceback_text)


def _acquire_lock(name: str) -> TextIO:
    # Lock before renaming, or another process could mistake the new file for a dead process's.
    temporary_path = _get_lock_path(name).with_suffix(".draft")
    file = temporary_path.open("w")
    fcntl.flock(file, fcntl.LOCK_EX)
    temporary_path.replace(_get_lock_path(name))
    return file


def _is_locked(path: Path) -> bool:
    try:
        with path.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def _renew_leases(owner: str, stop_event: threading.Event) -> None:
    while not stop_event.wait(LEASE_DURATION.total_seconds() / 4):
        try:
            Job.objects.filter(owner=owner).update(leased_until=timezone.now() + LEASE_DURATION)
        except Error as error:
            log.warning("A job's lease could not be renewed: %s", error)
        connection.close()


def _get_lock_path(name: str) -> Path:
    return _get_lock_directory() / f"{name}.lock"


def _get_lock_directory() -> Path:
    return create_private_directory(create_private_directory(settings.DATA_DIR) / "workers")
