"""Inject faults into real processes during a job, and compare the result with a fault-free run."""

import os
import resource
import signal
import subprocess
import sys
from contextlib import contextmanager
from urllib.error import HTTPError
from urllib.request import urlopen

import pytest

from recommender.models.jobs import MAX_CRASHES
from tests.support.installation import Installation, wait_until
from tests.support.servers import PostgreSQLServer, RedisServer, embedded_only, needs_servers

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="finds processes in /proc")

ACTIVE_FEATURE_JOB_SQL = (
    "SELECT owner FROM recommender_job WHERE stage = 'feature' AND current_source_id IS NOT NULL"
)
USER_DATA_QUERIES = (
    "SELECT id, review_status, start FROM recommender_findingrecord "
    "WHERE review_status <> 'open' ORDER BY id",
    "SELECT id, finding_id, subject FROM recommender_auditlogentry ORDER BY id",
    "SELECT profile_id, film_id, stars FROM recommender_userfeedback",
)


def capture_state(install):
    return install.export_films(), [install.execute_sql(sql) for sql in USER_DATA_QUERIES]


@pytest.fixture(scope="module")
def expected_state(household_backup, tmp_path_factory):
    install = Installation(tmp_path_factory.mktemp("undisturbed"))
    install.run_checked("restore", household_backup)
    install.run_checked("reindex")
    films, (rulings, actions, ratings) = result = capture_state(install)
    assert sum(film["owned"] for film in films) == 5
    assert [ruling for _, ruling, _ in rulings] == ["dismissed", "confirmed"]
    assert (len(actions), len(ratings)) == (2, 1)
    return result


@contextmanager
def pause_during_feature(install, *processes, previous_owners=()):
    """Suspend `processes` while a feature is being screened by an owner that is not in `previous_owners`."""
    owner = wait_until(
        lambda: [row for row in install.execute_sql(ACTIVE_FEATURE_JOB_SQL) if row not in previous_owners],
        interval_seconds=0.05,
    )[0]
    for process in processes:
        process.signal_group(signal.SIGSTOP)
    assert install.execute_sql(ACTIVE_FEATURE_JOB_SQL) == [owner], "the film ended before the fault"
    yield owner
    for process in processes:
        process.signal_group(signal.SIGCONT)


@pytest.mark.parametrize(
    ("command", "kill_count"), [pytest.param("worker", MAX_CRASHES, marks=embedded_only), ("reindex", 1)]
)
def test_sigkill_loses_no_data_and_quarantines_no_file(
    install, household_backup, expected_state, command, kill_count
):
    install.run_checked("restore", household_backup)
    owners = []
    for _ in range(kill_count):
        with (
            install.start_command(command) as process,
            pause_during_feature(install, process, previous_owners=owners) as owner,
        ):
            owners.append(owner)
            process.signal_group(signal.SIGKILL)
    # With a lease that never expires, the job can only be recovered by detecting its dead owner.
    install.execute_sql("UPDATE recommender_job SET leased_until = '2999-01-01 00:00:00' WHERE owner <> ''")
    with install.start_command(command):
        install.wait_until_idle()
    assert install.execute_sql("SELECT * FROM recommender_crash") == []
    assert capture_state(install) == expected_state


def test_only_the_crashing_file_is_quarantined_until_retried(install, household_backup, expected_state):
    install.run_checked("restore", household_backup)
    with install.start_command("reindex") as process, pause_during_feature(install, process) as owner:
        process.send_signal(signal.SIGSEGV)
        process.send_signal(signal.SIGCONT)
        process.wait()
    with install.start_command("worker") as worker:
        owners = [owner]
        for signal_number in (signal.SIGKILL, signal.SIGSEGV):
            with pause_during_feature(install, worker, previous_owners=owners) as owner:
                owners.append(owner)
                os.kill(*worker.list_child_pids(), signal_number)
        install.wait_until_idle()
        worker.terminate()
        assert worker.wait() == 0
    assert "Everything is up to date" in install.run_checked("reindex")
    (film,) = [film for film in install.export_films() if film["owned"] and film["title"] == "Meadow"]
    assert film["status"] == "partial"
    crash = "Meadow (2020).mp4: it stopped the screening 3 times (segmentation fault), and is set aside"
    assert crash in film["problems"]
    assert "subtitles" in film["sources"]

    install.run_checked("reindex", "--movie", str(film["id"]))
    assert capture_state(install) == expected_state


@needs_servers
@pytest.mark.parametrize("killed_server", ["postgresql", "redis"])
def test_two_workers_survive_a_database_or_broker_restart(
    tmp_path, household_backup, expected_state, killed_server
):
    with PostgreSQLServer() as database, RedisServer() as broker:
        install = Installation(tmp_path, database.url, CELERY_BROKER_URL=broker.url)
        install.run_checked("restore", household_backup)
        server = database if killed_server == "postgresql" else broker
        with install.start_command("worker") as first, install.start_command("worker") as second:
            with pause_during_feature(install, first, second):
                server.kill_process()
            expected_log_message = (
                "Job processing is paused" if killed_server == "postgresql" else "Cannot connect to redis"
            )
            wait_until(lambda: expected_log_message in first.log + second.log)
            server.start_process()
            install.run_checked("reindex", "--queue", "--all", "--stage", "text")
            install.wait_until_idle()
            assert (first.poll(), second.poll()) == (None, None)
        assert capture_state(install) == expected_state


@needs_servers
def test_health_route_reports_database_availability(tmp_path, household_backup):
    with PostgreSQLServer() as database:
        install = Installation(tmp_path, database.url)
        install.run_checked("restore", household_backup)
        with install.serve_site("--no-workers") as (address, _):
            assert urlopen(f"{address}health/").read() == b"ok\n"
            database.kill_process()
            with pytest.raises(HTTPError) as raised:
                urlopen(f"{address}health/")
            assert (raised.value.code, raised.value.read()) == (503, b"unavailable\n")
            database.start_process()
            assert urlopen(f"{address}health/").read() == b"ok\n"


@pytest.fixture
def small_disk(tmp_path):
    """A directory, and whether it is a small tmpfs. Mounting one requires root."""
    mount = ["mount", "-t", "tmpfs", "-o", "size=96m", "tmpfs", tmp_path]
    is_tmpfs = subprocess.run(mount, capture_output=True).returncode == 0
    yield tmp_path, is_tmpfs
    if is_tmpfs:
        subprocess.run(["umount", "--lazy", tmp_path], check=True)


@embedded_only
def test_a_full_disk_only_delays_the_work(small_disk, household_backup, expected_state):
    directory, is_tmpfs = small_disk
    install = Installation(directory / "data")
    install.run_checked("restore", household_backup)

    def set_disk_full(full):
        if not is_tmpfs:
            max_file_bytes = 0 if full else resource.RLIM_INFINITY
            for pid in (worker.pid, *worker.list_child_pids()):
                resource.prlimit(pid, resource.RLIMIT_FSIZE, (max_file_bytes, resource.RLIM_INFINITY))
        elif full:
            with pytest.raises(OSError, match="No space"), (directory / "filler").open("wb", 0) as filler:
                while True:
                    filler.write(bytes(1 << 20))
        else:
            (directory / "filler").unlink()

    with install.start_command("worker") as worker:
        with pause_during_feature(install, worker):
            # Otherwise SQLite keeps writing into the space that its write-ahead log has already allocated.
            install.execute_sql("PRAGMA wal_checkpoint(TRUNCATE)")
            set_disk_full(full=True)
        wait_until(lambda: "Job processing is paused" in worker.log and "Cannot poll for jobs" in worker.log)
        if is_tmpfs:
            assert install.run_command("backup").returncode == 1
            assert not any(install.data_dir.glob("backups/*"))
        set_disk_full(full=False)
        install.wait_until_idle()
    assert capture_state(install) == expected_state
