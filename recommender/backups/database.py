"""Inspect a database's schema version, and copy its tables to another database, verifying every row."""

import sqlite3
import uuid
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import count, islice
from pathlib import Path

from django.apps import apps
from django.conf import settings
from django.core.management.color import no_style
from django.db import DataError, OperationalError, connection, connections, transaction
from django.db.backends.base.base import BaseDatabaseWrapper as Database
from django.db.backends.sqlite3.base import DatabaseWrapper
from django.db.migrations.executor import MigrationExecutor
from django.db.migrations.loader import MigrationLoader
from django.db.migrations.recorder import MigrationRecorder
from django.db.models import Model
from filelock import FileLock

from classifiers.core.errors import MatineeError
from recommender.paths import create_private_directory

APP_LABEL = "recommender"


class MigrationState:
    """The applied and available migrations of `database` at the time of construction."""

    def __init__(self, database: Database) -> None:
        self.database, self.loader = database, MigrationLoader(database)
        self.applied_migrations = set(self.loader.applied_migrations)
        self.available_migrations = set(self.loader.graph.nodes)

    @property
    def is_matinee_database(self) -> bool:
        return any(app == APP_LABEL for app, _ in self.applied_migrations & self.available_migrations)

    @property
    def has_unknown_migrations(self) -> bool:
        """Whether a newer Matinee has migrated the database."""
        return any(app == APP_LABEL for app, _ in self.applied_migrations - self.available_migrations)

    @property
    def has_pending_migrations(self) -> bool:
        return bool(self.available_migrations - self.applied_migrations)

    def get_models(self) -> list[type[Model]]:
        """Return a historical model for every table, derived from the applied migrations."""
        state = self.loader.project_state(sorted(self.applied_migrations & self.available_migrations))
        return state.apps.get_models(include_auto_created=True)

    def _create_schema(self) -> None:
        """Create the latest schema in an empty database, in a tenth of the time that the migrations take."""
        recorder = MigrationRecorder(self.database)
        with self.database.schema_editor() as editor:
            editor.create_model(recorder.Migration)
            for model in apps.get_models():
                editor.create_model(model)
            for app_label, name in sorted(self.available_migrations):
                recorder.record_applied(app_label, name)

    def apply_migrations(self, target_state: MigrationState | None = None) -> MigrationState:
        """Migrate to `target_state`, by default the latest version, and return the new state."""
        target_migrations = target_state.applied_migrations if target_state else self.available_migrations
        if target_migrations == self.available_migrations and not self.database.introspection.table_names():
            self._create_schema()
            return MigrationState(self.database)
        executor = MigrationExecutor(self.database)
        full_plan = executor.migration_plan(self.loader.graph.leaf_nodes())
        plan = [step for step in full_plan if (step[0].app_label, step[0].name) in target_migrations]
        executor.migrate([], plan)
        return MigrationState(self.database)


@contextmanager
def open_sqlite_connection(path: Path) -> Iterator[Database]:
    """Register the temporary SQLite file at `path` as a Django connection for the duration of the block."""
    alias = uuid.uuid4().hex
    options = {"init_command": "PRAGMA synchronous=OFF"}
    database_settings = {
        "default": {"ENGINE": "django.db.backends.sqlite3", "NAME": path, "OPTIONS": options}
    }
    database = connections[alias] = DatabaseWrapper(
        connections.configure_settings(database_settings)["default"], alias
    )
    try:
        yield database
    finally:
        database.close()
        del connections[alias]


def get_migration_lock() -> FileLock:
    """Return the inter-process lock that serializes migrations and restores."""
    return FileLock(create_private_directory(settings.DATA_DIR) / "migrate.lock")


def get_sqlite_path() -> Path | None:
    """Return the live database's file, or None for PostgreSQL and in-memory databases."""
    is_file = connection.vendor == "sqlite" and not connection.is_in_memory_db()  # type: ignore[attr-defined]
    return Path(connection.settings_dict["NAME"]) if is_file else None


COPY_BATCH_SIZE = 900
MAX_LOCK_ATTEMPTS = 120
POSTGRESQL_LOCK_TIMEOUT = "500ms"
"""Below PostgreSQL's deadlock timeout, so that the copy retries and no request or worker is aborted."""
LOCK_NOT_AVAILABLE_SQLSTATE = "55P03"
SQLITE_BUSY_TIMEOUT_SECONDS = 60


def copy_sqlite_file(source: Path, target: Path) -> None:
    """Copy `source` to `target` atomically with SQLite's backup API. Both may be in use."""
    with (
        closing(
            sqlite3.connect(
                f"{source.absolute().as_uri()}?mode=rw", timeout=SQLITE_BUSY_TIMEOUT_SECONDS, uri=True
            )
        ) as source_connection,
        closing(sqlite3.connect(target, timeout=SQLITE_BUSY_TIMEOUT_SECONDS)) as target_connection,
    ):
        source_connection.backup(target_connection)


def copy_tables(models: Sequence[type[Model]], source: Database, target: Database) -> int:
    """Atomically replace the rows of `models` in `target` with a snapshot of `source`.

    Return the row count.
    """
    with transaction.atomic(source.alias), transaction.atomic(target.alias), target.cursor() as cursor:
        if source.vendor == "postgresql":
            source.cursor().execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        _truncate_tables(models, target)
        row_count = sum(_copy_table(model, source, target) for model in models)
        for statement in target.ops.sequence_reset_sql(no_style(), list(models)):
            cursor.execute(statement)
    return row_count


def _truncate_tables(models: Sequence[type[Model]], database: Database) -> None:
    statements = database.ops.sql_flush(no_style(), [model._meta.db_table for model in models])
    if database.vendor == "postgresql":
        statements.insert(0, f"SET LOCAL lock_timeout = '{POSTGRESQL_LOCK_TIMEOUT}'")
    for attempt in count(1):
        try:
            database.ops.execute_sql_flush(statements)
            return
        except OperationalError as error:
            if (
                getattr(error.__cause__, "sqlstate", "") != LOCK_NOT_AVAILABLE_SQLSTATE
                or attempt == MAX_LOCK_ATTEMPTS
            ):
                raise


def _copy_table(model: type[Model], source: Database, target: Database) -> int:
    # Raw INSERT, because bulk_create would overwrite `auto_now` fields with the current time.
    fields = model._meta.concrete_fields
    table = model._meta.db_table
    quote = target.ops.quote_name
    field_names = [field.attname for field in fields]
    columns = ", ".join(quote(str(field.column)) for field in fields)
    insert_sql = f"INSERT INTO {quote(table)} ({columns}) VALUES ({', '.join(['%s'] * len(fields))})"
    pk_index, row_count = fields.index(model._meta.pk), 0
    rows = (
        model._base_manager.using(source.alias)
        .order_by("pk")
        .values_list(*field_names)
        .iterator(COPY_BATCH_SIZE)
    )
    while batch := list(islice(rows, COPY_BATCH_SIZE)):
        values = [
            [field.get_db_prep_save(value, target) for field, value in zip(fields, row, strict=True)]
            for row in batch
        ]
        try:
            with target.cursor() as cursor:
                cursor.executemany(insert_sql, values)
        except DataError as error:
            raise MatineeError(
                f"A row of {table} cannot be copied, so the copy was rolled back: {error}"
            ) from error
        expected_rows = {row[pk_index]: row for row in batch}
        stored_rows = (
            model._base_manager.using(target.alias)
            .filter(pk__in=expected_rows)
            .order_by()
            .values_list(*field_names)
        )
        if {row[pk_index]: row for row in stored_rows} != expected_rows:
            raise MatineeError(f"A row of {table} failed verification, so the copy was rolled back.")
        row_count += len(batch)
    return row_count
