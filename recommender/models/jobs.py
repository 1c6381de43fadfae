"""Background jobs, crash counts, library scans, and shared state: revisions and the ranking model."""

import uuid
from collections.abc import Callable, Sized
from enum import StrEnum
from functools import cache
from typing import Any

from django.db import connection, models

MAX_CRASHES = 3
"""After this many worker crashes, a source is quarantined or a job is marked as failed."""


def create_enum_field(enum_class: type[StrEnum], default: str = "") -> models.CharField[str, str]:
    """Return a CharField whose choices are the values of `enum_class`."""
    choices = [(member.value, member.value) for member in enum_class]
    return models.CharField(max_length=12, choices=choices, default=default)


class JobQueue(StrEnum):
    """The Celery queues. Each has its own worker, so that slow jobs do not delay fast ones."""

    TEXT = "text"
    """Jobs that take seconds, and produce a film's first verdict."""
    VIDEO = "video"
    """Jobs that decode an image or a video."""


class Stage(StrEnum):
    """Job types in priority order.

    Text comes first, so a new library has verdicts before its videos are screened.
    """

    UPLOAD = "upload"
    SCAN = "scan"
    TEXT = "text"
    LEVELS = "levels"
    MODERATION = "desk"
    RANKING = "taste"
    PREVIEW = "preview"
    SCENE_CLIP = "clip"
    CLEAN_COPY = "clean_copy"
    TRACKS = "tracks"
    VIDEO = "video"
    FEATURE = "feature"
    SEGMENT = "segment"
    SPEECH = "speech"
    FLASHING = "flashing"

    @property
    def earlier_stages(self) -> tuple[Stage, ...]:
        order = tuple(Stage)
        return order[: order.index(self)]

    @property
    def queue(self) -> JobQueue:
        return JobQueue.TEXT if self in Stage.PREVIEW.earlier_stages else JobQueue.VIDEO


class Job(models.Model):
    """A pending stage of one film. The row is deleted on completion."""

    film = models.ForeignKey("Film", models.CASCADE, null=True, related_name="jobs")
    """None for the upload, scan and ranking stages, which cover the whole installation."""
    stage = create_enum_field(Stage)
    request_count = models.PositiveIntegerField(default=0)
    """Incremented whenever the job is queued again, so that a request during a run is not lost."""
    owner = models.CharField(max_length=32, default="")
    leased_until = models.DateTimeField(null=True)
    """When the owner's lease expires. With no owner, when the deferred job becomes claimable."""
    attempts = models.PositiveSmallIntegerField(default=0)
    """The number of consecutive failed runs. Jobs with fewer are claimed first within a stage."""
    error = models.TextField(default="")
    """Set if the job failed. It is retried at the next scan, `reindex` or `serve`."""
    progress = models.FloatField(default=0.0)
    """The progress of the current run, from 0 to 1."""
    current_source_id = models.BigIntegerField(null=True)
    """The id of the source being screened, to attribute a crash.

    Not a foreign key: a scan may delete the source.
    """
    crash_count = models.PositiveSmallIntegerField(default=0)
    """The number of crashes that happened while no source was being screened."""
    cause = models.TextField(default="")
    """Why the last run was interrupted."""

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["film", "stage"], name="unique_job_film_stage"),
            models.UniqueConstraint(
                fields=["stage"], condition=models.Q(film=None), name="unique_global_job_stage"
            ),
        ]
        indexes = [models.Index(fields=["stage", "attempts", "id"], name="job_order")]

    def __str__(self) -> str:
        return f"{self.film or 'The catalogue'}: {self.stage}"


class Crash(models.Model):
    """The crash count of a source file. Deleted when screening succeeds or an admin retries the file."""

    source = models.OneToOneField("Source", models.CASCADE, related_name="crash")
    fingerprint = models.TextField()
    """The fingerprint of the file that crashed. Replacing the file resets the count."""
    count = models.PositiveSmallIntegerField(default=0)
    cause = models.TextField()

    def __str__(self) -> str:
        return f"it stopped the screening {self.count} times ({self.cause}), and is set aside"

    @classmethod
    def get_quarantined(cls) -> models.QuerySet[Crash]:
        """Return the records of unchanged files that reached `MAX_CRASHES`, and are no longer screened."""
        return cls.objects.filter(count__gte=MAX_CRASHES, fingerprint=models.F("source__fingerprint"))


class Scan(models.Model):
    """A singleton that records the latest scan of the libraries."""

    scanned_at = models.DateTimeField()
    problems = models.JSONField(default=list)
    """Stored so that `reindex` can print them when a worker ran the scan."""

    def __str__(self) -> str:
        return f"Scan at {self.scanned_at}"


def fetch_rows(sql: str, *parameters: object) -> list[tuple[Any, ...]]:
    """Execute `sql` with `parameters` bound to its `%s` placeholders, and return all rows.

    This is only for the queries that every page runs, where the ORM takes 0.6 to 1.2 ms longer to build each
    one (timeit, CPU time, SQLite). The catalogue state, token, overrides and feedback would each add over 20%
    to a 2.8 ms `/api/films/ID`; the visitor's profiles 19% to the home page; and an account's profiles 10% to
    a film page.
    """
    with connection.cursor() as cursor:
        cursor.execute(sql, parameters)  # type: ignore[arg-type]
        return cursor.fetchall()


def fetch_instances[Instance: models.Model](
    model: type[Instance], clauses: str, *parameters: object
) -> list[Instance]:
    """Return the instances of `model` that the SQL `clauses` select. Its table's alias is its `model_name`.

    Like `fetch_rows`, this is for frequent queries. Unlike `Manager.raw`, it prepares each model once.
    """
    select_sql, field_names, converters = _prepare_select(model, connection.vendor)
    instances = []
    for row in map(list, fetch_rows(f"{select_sql} {clauses}", *parameters)):
        for index, convert, column in converters:
            row[index] = convert(row[index], column, connection)
        instances.append(model.from_db(connection.alias, field_names, row))
    return instances


@cache
def _prepare_select(
    model: type[models.Model], vendor: str
) -> tuple[str, list[str], list[tuple[int, Callable[..., Any], Any]]]:
    """Return the SELECT of all columns, their field names, and their converters. `vendor` is a cache key."""
    options: Any = model._meta
    alias, fields = options.model_name, options.concrete_fields
    columns = [field.get_col(options.db_table) for field in fields]
    converters = [
        (index, convert, column)
        for index, column in enumerate(columns)
        for convert in connection.ops.get_db_converters(column) + column.get_db_converters(connection)
    ]
    column_sql = ", ".join(f"{alias}.{connection.ops.quote_name(field.column)}" for field in fields)
    select_sql = f"SELECT {column_sql} FROM {options.db_table} {alias}"
    return select_sql, [field.attname for field in fields], converters


def join_placeholders(values: Sized) -> str:
    return ", ".join(["%s"] * len(values))


class CatalogueState(models.Model):
    """A singleton of revisions that invalidate in-memory snapshots.

    Update it in the transaction that changes the data.
    """

    metadata_revision = models.CharField(max_length=32, default="")
    """A random revision, renewed when films are added or their metadata changes.

    A changed certificate or runtime needs only a rescore.
    """
    score_revision = models.BigIntegerField(default=0)
    """Incremented on each rescore, so that a process reloads only the newer scores."""
    ranking_revision = models.CharField(max_length=32, default="")
    """A random revision, renewed when the ranking model changes."""
    seed_catalogue_version = models.TextField(default="")
    """The version of the shipped catalogue that was last imported."""
    triaged_policies_digest = models.CharField(max_length=32, default="")
    """A digest of the profiles' policies when every film was last queued for triage."""

    def __str__(self) -> str:
        return f"{self.metadata_revision} {self.score_revision}"

    @classmethod
    def load_current(cls) -> CatalogueState:
        column_names = (
            "id",
            "metadata_revision",
            "score_revision",
            "ranking_revision",
            "seed_catalogue_version",
        )
        for row in fetch_rows(
            f"SELECT {', '.join(column_names)} FROM recommender_cataloguestate WHERE id = 1"
        ):
            return cls.from_db("default", column_names, row)
        return cls.objects.get_or_create(pk=1)[0]

    @classmethod
    def renew_revision(cls, field_name: str = "metadata_revision") -> None:
        """Assign a random value to `field_name`: "metadata_revision" or "ranking_revision"."""
        cls.objects.update_or_create(pk=1, defaults={field_name: uuid.uuid4().hex})

    @classmethod
    def increment_score_revision(cls) -> int:
        """Increment and return `score_revision`.

        The row stays locked until commit, so revisions become visible in order.
        """
        state = cls.objects.select_for_update().get_or_create(pk=1)[0]
        state.score_revision += 1
        state.save(update_fields=["score_revision"])
        return state.score_revision


class RankingModelRecord(models.Model):
    """The ranking model retrained on this installation's ratings. There is at most one row."""

    version = models.TextField()
    weights = models.BinaryField()

    def __str__(self) -> str:
        return self.version
