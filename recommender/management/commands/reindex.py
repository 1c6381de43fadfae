import time
from functools import partial
from typing import Any

import django
from django.core.management.base import CommandError, CommandParser
from django.db import connection
from django.db.models import QuerySet
from django.db.models.sql import Query
from django.template.defaultfilters import pluralize
from tqdm import tqdm

from classifiers.core.concurrency import limit_blas_threads, open_process_pool
from recommender.importers.library import rescan_libraries
from recommender.jobs import (
    claim_job,
    clear_backoff,
    delete_source_crash_records,
    queue_library_scan,
    reclaim_orphaned_jobs,
    register_job_owner,
    reset_job_crash_counts,
)
from recommender.library.titles import replace_unprintable_characters
from recommender.management.base import (
    MatineeCommand,
    create_progress_bar,
    create_progress_callback,
    find_film_by_argument,
    get_text_process_count,
)
from recommender.models import Crash, Film, Job, Scan, Score, Stage
from recommender.services.screening import queue_jobs_for_stale_results
from recommender.tasks.stages import JobMonitor, run_job

POLL_INTERVAL_SECONDS = 0.5
"""The wait before claiming again, when workers have leased all the remaining jobs."""
PARALLEL_STAGES = (Stage.TEXT, Stage.LEVELS, Stage.MODERATION)
"""Their jobs use one core each, and precede all other jobs of their film."""


class Command(MatineeCommand):
    help = "Rescans the libraries, and recomputes stale findings, levels and the ranking model."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--all", action="store_true", help="also recompute results that are up to date")
        parser.add_argument(
            "--movie",
            action="append",
            help="recompute only this film: its id, IMDb id, directory or title; repeatable",
        )
        parser.add_argument(
            "--stage",
            action="append",
            choices=[stage.value for stage in Stage],
            help="recompute only this stage; repeatable",
        )
        parser.add_argument("--queue", action="store_true", help="queue the jobs for the workers, and exit")

    def handle(self, *args: Any, **options: Any) -> None:
        films = Film.objects.all()
        selected_stages = tuple(map(Stage, options["stage"] or Stage))
        selected_jobs = Job.objects.filter(stage__in=selected_stages)
        if options["movie"]:
            films = films.filter(pk__in=[find_film_by_argument(name).pk for name in options["movie"]])
            selected_stages = tuple(set(selected_stages) - {Stage.RANKING})
            selected_jobs = selected_jobs.filter(film__in=films)
        reclaim_orphaned_jobs()
        if force := options["all"] or bool(options["movie"]):
            # Worker crashes are counted twice: for each job, and for the source file that was being read.
            reset_job_crash_counts(selected_jobs)
            delete_source_crash_records(Crash.objects.filter(source__film__in=films))
        # With --movie, only the libraries that contain `films` are scanned.
        scan_errors = rescan_libraries(films) if options["movie"] else self._run_library_scan_job()
        for message in scan_errors:
            self.stderr.write(message)
        queue_jobs_for_stale_results(films, selected_stages, force)
        if options["queue"]:
            self.stdout.write(f"Queued {selected_jobs.count()} jobs.")
            return
        completed_film_ids = self._run_jobs(selected_jobs)
        # A `Score` row is a film's stored assessment. Its `problems` describe missing or unreadable files.
        for score in Score.objects.exclude(problems=[]).select_related("film").order_by("film__search_key"):
            for problem in score.problems if score.film_id in completed_film_ids else ():
                self.stderr.write(replace_unprintable_characters(f"{score.film}: {problem}"))
        if updated_film_ids := completed_film_ids - {None}:
            self.stdout.write(
                f"Brought {len(updated_film_ids)} film{pluralize(len(updated_film_ids))} up to date."
            )
        if None in completed_film_ids:
            self.stdout.write("The ranking model is up to date.")
        if not completed_film_ids and not selected_jobs.exists():
            self.stdout.write("Everything is up to date.")
        if errors := [
            replace_unprintable_characters(f"{job}: {job.error}")
            for job in selected_jobs.exclude(error="").select_related("film")
        ]:
            raise CommandError("\n".join(["Some jobs failed:", *errors]))

    def _run_library_scan_job(self) -> list[str]:
        """Scan all libraries, and return an error message for each unreadable one.

        It runs as a job, so it never overlaps a worker's scan.
        """
        queue_library_scan()
        scan_jobs = Job.objects.filter(stage=Stage.SCAN)
        self._run_jobs(scan_jobs)
        if failed_job := scan_jobs.exclude(error="").first():
            raise CommandError(f"The libraries could not be scanned: {failed_job.error}")
        return list(Scan.objects.get().problems)

    def _run_jobs(self, selected_jobs: QuerySet[Job]) -> set[int | None]:
        """Run `selected_jobs`, and wait for those that a live worker has leased.

        Returns the ids of the films whose jobs all completed. None represents the jobs that have no film.
        """
        selected_film_ids: set[int | None] = set(selected_jobs.values_list("film_id", flat=True))
        clear_backoff(selected_jobs)
        job_count = selected_jobs.filter(error="").count()
        process_count = get_text_process_count(selected_jobs.filter(stage=Stage.TEXT, error="").count())
        with limit_blas_threads(), create_progress_bar("Screening", "job", job_count) as progress_bar:
            # Other processes cannot see the jobs of an open transaction.
            if process_count > 1 and not connection.in_atomic_block:
                parallel_jobs = selected_jobs.filter(stage__in=PARALLEL_STAGES)
                with open_process_pool(process_count - 1, django.setup) as pool:
                    # The futures are not read: a job whose process fails is released, and then runs here.
                    for _ in range(process_count - 1):
                        pool.submit(_run_claimable_jobs, parallel_jobs.query)
                    _complete_jobs(parallel_jobs, progress_bar)
            _complete_jobs(selected_jobs, progress_bar)
        return selected_film_ids - set(selected_jobs.values_list("film_id", flat=True))


def _complete_jobs(jobs: QuerySet[Job], progress_bar: tqdm) -> None:
    """Run `jobs` until only failed ones remain."""
    pending_jobs = jobs.filter(error="")
    with register_job_owner() as owner:
        while pending_jobs.exists():
            if job := claim_job(jobs, owner):
                run_job(job, JobMonitor(job, on_progress=partial(_report_progress, progress_bar, job)))
                # Recount, because a job can queue others, and other processes can complete some.
                progress_bar.total = progress_bar.n + 1 + pending_jobs.count()
                progress_bar.update()
            else:
                time.sleep(POLL_INTERVAL_SECONDS)
                reclaim_orphaned_jobs()


def _report_progress(progress_bar: tqdm, job: Job, fraction: float) -> None:
    """Formats `job` only now, because that takes queries, and most jobs report no progress."""
    create_progress_callback(progress_bar, replace_unprintable_characters(str(job)))(fraction)


def _run_claimable_jobs(query: Query) -> None:
    """Runs in a pool process. It takes `query` because pickling a queryset evaluates it."""
    jobs = QuerySet[Job](Job, query)
    with register_job_owner() as owner:
        while job := claim_job(jobs, owner):
            run_job(job, JobMonitor(job))
