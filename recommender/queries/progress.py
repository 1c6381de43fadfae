"""Queries for the status page: the progress of screening, and the films that need an admin's attention."""

from dataclasses import dataclass

import numpy as np
from django.db.models import Count, Q, QuerySet, TextField, Value
from django.db.models.functions import Cast, Replace

from recommender.catalogue.snapshot import CatalogueSnapshot
from recommender.models import Job, Score, Stage
from recommender.verdicts.file_checks import UNREAD_SOURCE_SUFFIX

DIALOGUE_STAGES = (Stage.TEXT, Stage.TRACKS)
"""The stages that a film's first verdict waits for."""
SCREENING_STAGES = (*DIALOGUE_STAGES, Stage.VIDEO, Stage.FEATURE, Stage.SPEECH, Stage.FLASHING)
MAX_RUNNING_JOBS = 20


@dataclass(frozen=True)
class ScreeningProgress:
    """Counts of the owned films and episodes. A film with a failed job is unfinished."""

    title_count: int
    dialogue_screened_count: int
    fully_screened_count: int
    pending_job_counts: dict[str, int]
    """By stage, without failed jobs."""
    running_jobs: list[Job]

    @property
    def is_scanning(self) -> bool:
        """Whether a scan is pending. Until it ends, new films have no jobs and would count as screened."""
        return Stage.SCAN in self.pending_job_counts


def get_screening_progress(catalogue: CatalogueSnapshot) -> ScreeningProgress:
    title_count = int(_build_title_mask(catalogue).sum())
    unfinished_counts = Job.objects.filter(film__directory__isnull=False, film__is_sample=False).aggregate(
        dialogue=Count("film", distinct=True, filter=Q(stage__in=DIALOGUE_STAGES)),
        any_stage=Count("film", distinct=True, filter=Q(stage__in=SCREENING_STAGES)),
    )
    pending_jobs = Job.objects.filter(error="")
    return ScreeningProgress(
        title_count,
        # A scan may have added films since the snapshot was loaded.
        max(title_count - unfinished_counts["dialogue"], 0),
        max(title_count - unfinished_counts["any_stage"], 0),
        dict(pending_jobs.values_list("stage").annotate(Count("pk"))),
        list(pending_jobs.exclude(owner="").select_related("film__series").order_by("pk")[:MAX_RUNNING_JOBS]),
    )


def list_unscreenable_film_ids(catalogue: CatalogueSnapshot) -> list[int]:
    """Return the ids of the owned films that have no levels, and no pending job that could provide them."""
    mask = _build_title_mask(catalogue) & ~catalogue.decision_inputs["has_levels"]
    if mask.any():
        jobs = Job.objects.filter(error="", film__isnull=False, stage__in=(*SCREENING_STAGES, Stage.LEVELS))
        mask &= ~catalogue.metadata.build_mask(jobs.values_list("film", flat=True).distinct())
    return catalogue.metadata.ids[mask].tolist()


def filter_scores_with_problems() -> QuerySet[Score]:
    """Return the scores of the films in a library for which `list_file_problems` is not empty."""
    # Removing the suffix with its closing quote leaves a closing quote only after the other problems.
    # SQLite and PostgreSQL have no common function that iterates over a JSON array.
    remainder = Replace(
        Cast("problems", TextField()), Value(f'{UNREAD_SOURCE_SUFFIX}"'), output_field=TextField()
    )
    return (
        Score.objects.alias(remainder=remainder)
        .filter(Q(remainder__contains='", "') | Q(remainder__endswith='"]'), film__directory__isnull=False)
        .order_by("film__search_key", "pk")
    )


def list_file_problems(score: Score) -> list[str]:
    """Return `score.problems` without the files that are only waiting to be screened."""
    return [problem for problem in score.problems if not problem.endswith(UNREAD_SOURCE_SUFFIX)]


def _build_title_mask(catalogue: CatalogueSnapshot) -> np.ndarray:
    return catalogue.metadata.owned_mask & ~catalogue.metadata.series_mask
