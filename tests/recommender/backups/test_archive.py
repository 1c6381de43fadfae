"""`backup`, `restore` and the move to PostgreSQL."""

import os
import sqlite3
import zipfile
from contextlib import closing
from pathlib import Path
from urllib.request import urlopen

import pytest
from filelock import FileLock, Timeout

from classifiers.core.errors import MatineeError
from recommender.backups import archive
from recommender.backups.archive import open_backup
from recommender.paths import SCAN_LOCK_NAME, SQLITE_FILE_NAME, SYNC_LOCK_NAME
from tests.support.films import make_clean_film
from tests.support.installation import Installation, create_temporary_postgresql
from tests.support.servers import embedded_only, needs_servers

TABLES_CHANGED_BY_RESTORE = ("recommender_cataloguestate",)


def read_all_rows(path):
    """Return every row of a backup or an SQLite file, by table name."""
    with open_backup(Path(str(path).strip())) as migration_state:
        return {
            model._meta.db_table: list(
                model.objects.using(migration_state.database.alias).order_by("pk").values()
            )
            for model in migration_state.get_models()
            if model._meta.db_table not in TABLES_CHANGED_BY_RESTORE
        }


@pytest.fixture(autouse=True)
def allow_temporary_databases(django_db_blocker):
    with django_db_blocker.unblock():
        yield


def test_restore_recovers_every_row_and_backs_up_the_replaced_data(install, household_backup, tmp_path):
    install.run_checked("restore", household_backup)
    original = read_all_rows(household_backup)
    assert original["recommender_thumbnail"][0]["jpeg"] == bytes(range(256))
    for table in ("edit", "editsettings", "cleancopy", "cleancopyallowance"):
        assert len(original[f"recommender_{table}"]) == 1
    (episode,) = [row for row in original["recommender_film"] if row["type"] == "episode"]
    overrides = {(row["film_id"], row["allowed"]) for row in original["recommender_override"]}
    assert overrides == {(episode["series_id"], True), (episode["id"], False)}
    install.execute_sql("UPDATE recommender_userfeedback SET stars = 1")
    install.execute_sql("INSERT INTO django_session VALUES ('parent', '', '2999-01-01 00:00:00')")
    replaced_backup = install.run_checked("restore", household_backup).split()[-1]
    assert [row["stars"] for row in read_all_rows(replaced_backup)["recommender_userfeedback"]] == [1]

    install.run_checked("backup", tmp_path / "again.zip")
    assert read_all_rows(tmp_path / "again.zip") == original
    assert {path.stat().st_mode & 0o777 for path in (Path(replaced_backup), tmp_path / "again.zip")} == {
        0o600
    }
    assert "exists already" in install.run_command("backup", tmp_path / "again.zip").stderr

    install.run_checked("restore", replaced_backup)
    assert install.execute_sql("SELECT stars FROM recommender_userfeedback") == [(1,)]
    assert install.execute_sql("SELECT * FROM django_session") == []


def test_running_server_and_workers_reload_after_restore(small_install, library, tmp_path):
    install = small_install
    make_clean_film(library)
    with install.serve_site(library) as (address, _):

        def fetch_titles():
            page = urlopen(address).read().decode()
            return [title for title in ("Meadow", "Hedgerow", "Pasture") if title in page]

        earlier_backup = install.run_checked("backup").strip()
        # Make equally many changes before and after the restore, so that a revision counter alone would not
        # detect it.
        for name in ("Hedgerow", "Pasture"):
            make_clean_film(tmp_path / name, f"{name} (2020)")
            install.run_checked("import_library", tmp_path / name)
            install.wait_until_idle()
            assert fetch_titles() == ["Meadow", name]
            install.run_checked("restore", earlier_backup)
        assert fetch_titles() == ["Meadow"]
        make_clean_film(library, "Pasture (2020)")
        install.run_checked("restore", earlier_backup)
        install.wait_until(lambda: "Pasture" in fetch_titles())


@embedded_only
def test_no_scan_or_sync_can_run_during_a_restore(household_backup, settings, tmp_path, monkeypatch):
    settings.DATA_DIR = tmp_path
    sync_lock_path = tmp_path / SYNC_LOCK_NAME.format(connection_id=7)
    with FileLock(sync_lock_path):
        pass
    locked_paths = []

    def record_locked_paths(*_):
        for path in (tmp_path / SCAN_LOCK_NAME, sync_lock_path):
            with pytest.raises(Timeout):
                FileLock(path, timeout=0).acquire()
            locked_paths.append(path)

    monkeypatch.setattr(archive, "get_sqlite_path", lambda: tmp_path / SQLITE_FILE_NAME)
    monkeypatch.setattr(archive, "copy_sqlite_file", record_locked_paths)
    archive.restore_backup(household_backup)
    assert len(locked_paths) == 2


def extract_and_modify(household, directory, sql):
    with zipfile.ZipFile(household) as zip_file:
        path = Path(zip_file.extract(SQLITE_FILE_NAME, directory))
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute(sql)
    return path


@embedded_only
@pytest.mark.parametrize(
    ("sql", "expected_message"),
    [
        ("INSERT INTO django_migrations VALUES (999, 'recommender', '0999_next', '2030-01-01')", "a newer"),
        ("DROP TABLE django_migrations", "not a Matinee backup"),
        ("DROP TABLE recommender_userfeedback", "no such table"),
        ("DELETE FROM recommender_profile", "invalid foreign key"),
    ],
)
def test_a_newer_foreign_or_incomplete_database_is_refused(household_backup, tmp_path, sql, expected_message):
    with pytest.raises(MatineeError, match=expected_message):
        read_all_rows(extract_and_modify(household_backup, tmp_path, sql))


@embedded_only
@pytest.mark.parametrize(
    "corrupt",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data[:5000] + b"overwritten" + data[5011:],
        lambda data: data.replace(SQLITE_FILE_NAME.encode(), b"holiday-pic.jpg"),
        lambda data: b"SQLite format 3\0" + data,
    ],
    ids=["empty", "truncated", "overwritten", "another zip", "not SQLite after all"],
)
def test_a_damaged_archive_is_refused(household_backup, tmp_path, corrupt):
    (tmp_path / "bad.zip").write_bytes(corrupt(household_backup.read_bytes()))
    with pytest.raises(MatineeError, match=r"damaged|not a Matinee backup"):
        read_all_rows(tmp_path / "bad.zip")


@embedded_only
def test_a_damaged_database_is_replaced_only_by_a_good_backup_and_is_kept(household_backup, tmp_path):
    install, corrupt_bytes = Installation(tmp_path), b"not a database " * 1000
    assert "no database to back up" in install.run_command("backup").stderr
    (tmp_path / SQLITE_FILE_NAME).write_bytes(corrupt_bytes)
    assert "Run `matinee restore`" in install.run_command("export").stderr
    assert "not a Matinee backup" in install.run_command("restore", __file__).stderr
    assert (tmp_path / SQLITE_FILE_NAME).read_bytes() == corrupt_bytes
    install.run_checked("restore", household_backup)
    assert install.execute_sql("SELECT stars FROM recommender_userfeedback") == [(4.5,)]
    assert [path.read_bytes() for path in tmp_path.glob("backups/*")] == [corrupt_bytes]


@needs_servers
def test_move_to_postgresql_requires_an_empty_target(household_backup, library, tmp_path):
    Installation(tmp_path / "data").run_checked("restore", household_backup)
    source = tmp_path / "data" / SQLITE_FILE_NAME
    before = source.read_bytes()
    with create_temporary_postgresql(os.environ["DATABASE_URL"]) as url:
        install = Installation(tmp_path / "data", url)
        assert "Copied and checked" in install.run_checked("move_to_postgresql")
        assert "has data already" in install.run_command("move_to_postgresql").stderr
        assert read_all_rows(install.run_checked("backup")) == read_all_rows(household_backup)
        make_clean_film(library, "New (2022)")
        assert "1 added" in install.run_checked("import_library", library)
    assert source.read_bytes() == before
