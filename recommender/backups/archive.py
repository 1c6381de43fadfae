"""Write backup archives, and restore the live database from an archive or an SQLite file.

An archive is a zip of one SQLite file, which includes the stored frames.
"""

import os
import re
import shutil
import sqlite3
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from typing import NamedTuple

from django.conf import settings
from django.contrib.auth.models import Permission, User
from django.contrib.contenttypes.models import ContentType
from django.contrib.sessions.models import Session
from django.db import DatabaseError, connections
from django.utils import timezone
from filelock import FileLock

from classifiers.core.errors import MatineeError
from classifiers.core.files import create_output_file
from recommender.backups.database import (
    MigrationState,
    copy_sqlite_file,
    copy_tables,
    get_migration_lock,
    get_sqlite_path,
    open_sqlite_connection,
)
from recommender.jobs import UNCLAIMED_FIELDS, is_any_worker_alive
from recommender.models import CatalogueState, ExportDirectory, Job
from recommender.paths import SCAN_LOCK_NAME, SQLITE_FILE_NAME, SYNC_LOCK_NAME, create_private_directory

SQLITE_HEADER = b"SQLite format 3\0"
PRIVATE_FILE_MODE = 0o600
TIMESTAMP_FORMAT = "%Y%m%d-%H%M%S"


class CorruptDatabaseError(MatineeError):
    """An SQLite file failed `PRAGMA integrity_check`."""


class BackupFile(NamedTuple):
    """An archive in the backup directory."""

    path: Path
    created_at: datetime
    size_bytes: int


def get_backup_directory() -> Path:
    return create_private_directory(create_private_directory(settings.DATA_DIR) / "backups")


def list_backups() -> list[BackupFile]:
    """Return the archives in the backup directory, newest first. Symlinks are ignored."""
    backups = []
    for path in get_backup_directory().glob("[!.]*.zip"):
        with suppress(FileNotFoundError):
            if path.is_file(follow_symlinks=False) and path.name.isprintable():
                backups.append(BackupFile(path, _get_creation_time(path), path.stat().st_size))
    return sorted(backups, key=lambda backup: backup.created_at, reverse=True)


def _get_creation_time(path: Path) -> datetime:
    """Return the timestamp in the file's name, which survives copying, or else its modification time."""
    with suppress(ValueError):
        if match := re.search(r"\d{8}-\d{6}", path.name):
            return datetime.strptime(match[0], TIMESTAMP_FORMAT).replace(tzinfo=UTC)
    return datetime.fromtimestamp(path.stat().st_mtime, UTC)


def create_backup(target: Path | None = None, overwrite: bool = False, label: str = "") -> Path:
    """Write a consistent snapshot of the live database, and return the archive's path.

    `target` is a file or a directory, by default `backups/` in the data directory. `label` is appended to a
    generated file name.
    """
    live_database = connections["default"]
    if target is None or target.is_dir():
        target = get_unused_backup_path(label, ".zip", target)
    elif target.resolve() == Path(live_database.settings_dict["NAME"]).resolve():
        raise MatineeError(f"{target} is the database itself.")
    with (
        create_output_file(target, overwrite) as temporary_path,
        create_temporary_database("backup") as copy_path,
    ):
        temporary_path.chmod(PRIVATE_FILE_MODE)
        if live_database.vendor == "sqlite":
            copy_sqlite_file(Path(live_database.settings_dict["NAME"]), copy_path)
            check_sqlite_integrity(copy_path, "The database")
        else:
            migration_state = MigrationState(live_database)
            if migration_state.has_unknown_migrations:
                raise MatineeError("The database was written by a newer Matinee, which must back it up.")
            with open_sqlite_connection(copy_path) as database:
                MigrationState(database).apply_migrations(target_state=migration_state)
                copy_tables(migration_state.get_models(), live_database, database)
        with temporary_path.open("wb") as file:
            with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
                archive.write(copy_path, SQLITE_FILE_NAME)
            file.flush()
            os.fsync(file.fileno())
    return target


@contextmanager
def open_backup(path: Path) -> Iterator[MigrationState]:
    """Yield a validated, fully migrated temporary copy of the backup or SQLite file at `path`."""
    with create_temporary_database("restore") as copy_path:
        _extract_database(path, copy_path)
        check_sqlite_integrity(copy_path, str(path))
        with open_sqlite_connection(copy_path) as database:
            try:
                migration_state = MigrationState(database)
                if migration_state.has_unknown_migrations:
                    raise MatineeError(f"{path} was written by a newer Matinee. Upgrade this one first.")
                if not migration_state.is_matinee_database:
                    raise MatineeError(f"{path} is not a Matinee backup.")
                migration_state = migration_state.apply_migrations()
                for model in migration_state.get_models():
                    model._base_manager.using(database.alias).first()
                database.check_constraints()
            except DatabaseError as error:
                raise MatineeError(f"{path} cannot be used as a Matinee database: {error}.") from error
            yield migration_state


def _extract_database(path: Path, copy_path: Path) -> None:
    try:
        with path.open("rb") as file:
            header = file.read(len(SQLITE_HEADER))
        if header == SQLITE_HEADER:
            return copy_sqlite_file(path, copy_path)
        with (
            zipfile.ZipFile(path) as archive,
            archive.open(SQLITE_FILE_NAME) as member,
            copy_path.open("wb") as file,
        ):
            shutil.copyfileobj(member, file)
    except KeyError:
        raise MatineeError(f"{path} is not a Matinee backup.") from None
    except (OSError, sqlite3.OperationalError) as error:
        raise MatineeError(f"Cannot unpack {path}: {getattr(error, 'strerror', None) or error}.") from error
    # zipfile raises the last three for a damaged header.
    except (sqlite3.Error, zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError) as error:
        raise MatineeError(f"{path} is damaged, or is not a Matinee backup: {error}.") from error


def check_sqlite_integrity(path: Path, display_label: str) -> None:
    """Raise `CorruptDatabaseError`, naming `display_label`, if the SQLite file at `path` is corrupt."""
    try:
        with closing(sqlite3.connect(path)) as database:
            (result,) = database.execute("PRAGMA integrity_check(1)").fetchone()
    except sqlite3.OperationalError:
        raise  # An I/O or locking error does not indicate corruption.
    except sqlite3.DatabaseError as error:
        result = str(error)
    if result != "ok":
        raise CorruptDatabaseError(f"{display_label} is damaged: {' '.join(result.split())}.")


def get_unused_backup_path(label: str, suffix: str, directory: Path | None = None) -> Path:
    """Return an unused timestamped path in `directory`, by default `backups/` in the data directory."""
    directory = directory or get_backup_directory()
    stem = "-".join(filter(None, [timezone.now().strftime(TIMESTAMP_FORMAT), label]))
    candidate_paths = (
        directory / f"{stem}{f'-{number}' if number > 1 else ''}{suffix}" for number in count(1)
    )
    return next(path for path in candidate_paths if not path.exists())


@contextmanager
def create_temporary_database(purpose: str) -> Iterator[Path]:
    """Yield the path of an empty, private SQLite file, and delete it afterwards.

    The path depends only on `purpose`, so each run removes what a killed run left.
    """
    directory = create_private_directory(settings.DATA_DIR) / f"{purpose}.scratch"
    with FileLock(directory.with_suffix(".lock")):
        shutil.rmtree(directory, ignore_errors=True)
        path = create_private_directory(directory) / SQLITE_FILE_NAME
        try:
            path.touch(PRIVATE_FILE_MODE)
            yield path
        finally:
            shutil.rmtree(directory, ignore_errors=True)


MIGRATION_POPULATED_TABLES = {ContentType._meta.db_table, Permission._meta.db_table}


def restore_backup(path: Path, require_admin: bool = False) -> Path | None:
    """Replace the live database with the one at `path`.

    Return the copy of the replaced data, or None if there was none. With `require_admin`, raise
    `MatineeError` if the backup has no active admin.
    """
    with open_backup(path) as backup, _lock_scans_and_syncs(), get_migration_lock():
        admins = User.objects.using(backup.database.alias).filter(is_staff=True, is_active=True)
        if require_admin and not admins.exists():
            raise MatineeError(
                f"{path.name} has no admin account, so nobody could sign in. Use `matinee restore` for it."
            )
        _invalidate_process_state(backup)
        # A session that was in a parent's profile at backup time may since have switched to a child's.
        Session.objects.using(backup.database.alias).all().delete()
        if live_file := get_sqlite_path():
            preserved_path = _preserve_sqlite_file(live_file)
            backup.database.close()
            live_file.touch(PRIVATE_FILE_MODE)
            copy_sqlite_file(Path(backup.database.settings_dict["NAME"]), live_file)
        else:
            live_state = MigrationState(connections["default"])
            if live_state.has_unknown_migrations:
                raise MatineeError("The database was written by a newer Matinee. Restore into an empty one.")
            preserved_path = create_backup(label="before-restore") if live_state.is_matinee_database else None
            copy_tables(backup.get_models(), backup.database, live_state.apply_migrations().database)
        return preserved_path


@contextmanager
def _lock_scans_and_syncs() -> Iterator[None]:
    """Wait for running scans and syncs to finish, and block new ones.

    They hold film ids in memory, and in a restored database those ids can belong to other films.
    """
    with ExitStack() as stack:
        stack.enter_context(FileLock(settings.DATA_DIR / SCAN_LOCK_NAME))
        for path in sorted(settings.DATA_DIR.glob(SYNC_LOCK_NAME.format(connection_id="*"))):
            stack.enter_context(FileLock(path))
        yield


def move_to_postgresql(path: Path) -> int:
    """Copy the SQLite database at `path` into the empty live database, and return the row count."""
    if is_any_worker_alive():
        raise MatineeError("Stop the site and its workers first, or their later writes would not be copied.")
    with get_migration_lock():
        live_state = MigrationState(connections["default"])
        if live_state.has_unknown_migrations or _has_rows(live_state):
            raise MatineeError(
                "The database of DATABASE_URL has data already. Name an empty one; or to replace that data, "
                "keeping a copy of it, give the SQLite file to `matinee restore`."
            )
        with open_backup(path) as source:
            _invalidate_process_state(source)
            return copy_tables(source.get_models(), source.database, live_state.apply_migrations().database)


def _has_rows(migration_state: MigrationState) -> bool:
    models = {model._meta.db_table: model for model in migration_state.get_models()}
    tables = set(migration_state.database.introspection.table_names()) - {
        "django_migrations",
        *MIGRATION_POPULATED_TABLES,
    }
    return any(table not in models or models[table]._base_manager.exists() for table in tables)


def _invalidate_process_state(migration_state: MigrationState) -> None:
    """Renew the revisions and release all jobs, so that servers reload and workers lose their leases."""
    alias = migration_state.database.alias
    CatalogueState.objects.using(alias).update(
        metadata_revision=uuid.uuid4().hex, ranking_revision=uuid.uuid4().hex
    )
    ExportDirectory.objects.using(alias).update(inputs={})  # Their files may be newer than the backup.
    Job.objects.using(alias).update(attempts=0, **UNCLAIMED_FIELDS)


def _preserve_sqlite_file(live_file: Path) -> Path | None:
    if not live_file.exists():
        return None
    try:
        check_sqlite_integrity(live_file, "The database")
    except CorruptDatabaseError:
        # SQLite cannot copy or overwrite a corrupt file, so move it unchanged, with its write-ahead log.
        preserved_path = get_unused_backup_path("damaged", ".sqlite3")
        for suffix in ("-wal", "-shm", ""):
            if (component_path := Path(f"{live_file}{suffix}")).exists():
                shutil.move(component_path, f"{preserved_path}{suffix}")
        return preserved_path
    return create_backup(label="before-restore")
