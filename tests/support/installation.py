"""An isolated Matinee installation, driven through real processes."""

import json
import os
import re
import signal
import sqlite3
import subprocess
import sys
import threading
import time
import uuid
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from urllib.request import urlopen

import psycopg

MANAGE_SCRIPT = Path(__file__).parents[2] / "manage.py"
WAIT_TIMEOUT_SECONDS = 300


def wait_until(condition, interval_seconds=0.2):
    """Poll `condition` until it returns a truthy value, and return that value."""
    deadline = time.monotonic() + WAIT_TIMEOUT_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out waiting for the condition"
        time.sleep(interval_seconds)
    return result


class ProcessGroup(subprocess.Popen):
    """A subprocess in its own process group, which is killed when the `with` block exits."""

    def __init__(self, command, env):
        super().__init__(
            command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, process_group=0
        )
        self.lines = []
        self.reader = threading.Thread(target=lambda: [self.lines.append(line) for line in self.stdout])
        self.reader.start()

    def __exit__(self, *_):
        self.signal_group(signal.SIGKILL)
        self.wait()
        self.reader.join()
        self.stdout.close()
        sys.stderr.write(self.log)

    @property
    def log(self):
        return "".join(self.lines)

    def signal_group(self, signal_number):
        with suppress(ProcessLookupError):
            os.killpg(self.pid, signal_number)

    def list_child_pids(self):
        """Return the pids of the other processes in the group."""
        pids = []
        for path in Path("/proc").glob("[0-9]*"):
            with suppress(ProcessLookupError):
                pids += [int(path.name)] * (os.getpgid(int(path.name)) == self.pid != int(path.name))
        return pids


class Installation:
    """Runs commands and SQL against one data directory. `env` adds environment variables."""

    wait_until = staticmethod(wait_until)

    def __init__(self, data_dir, database_url="", **env):
        self.data_dir, self.database_url = data_dir, database_url
        self.env = os.environ | {"MATINEE_DATA_DIR": str(data_dir), "DATABASE_URL": database_url} | env

    def run_command(self, *arguments, **env):
        command = [sys.executable, MANAGE_SCRIPT, *arguments]
        return subprocess.run(command, env=self.env | env, capture_output=True, text=True, timeout=600)

    def run_checked(self, *arguments):
        """Run a command, assert that it succeeds, and return its stdout."""
        result = self.run_command(*arguments)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def start_command(self, *arguments, **env):
        return ProcessGroup([sys.executable, MANAGE_SCRIPT, *arguments], self.env | env)

    def execute_sql(self, sql):
        if self.database_url:
            database = psycopg.connect(self.database_url, autocommit=True)
        else:
            database = sqlite3.connect(self.data_dir / "matinee.sqlite3", timeout=60, isolation_level=None)
        with closing(database):
            cursor = database.execute(sql)
            return cursor.fetchall() if cursor.description else []

    def wait_until_idle(self):
        wait_until(lambda: not self.execute_sql("SELECT 1 FROM recommender_job WHERE error = ''"))
        assert self.execute_sql("SELECT stage, error FROM recommender_job") == []

    def export_films(self):
        return [json.loads(line) for line in self.run_checked("export", "--owned").splitlines()]

    @contextmanager
    def serve_site(self, *arguments, **env):
        """Start `serve`, wait for screening to finish, and yield the base URL and the setup link or None."""
        with self.start_command("serve", "--port", "0", *arguments, **env) as server:
            wait_until(lambda: "Matinee is at" in server.log or server.poll() is not None)
            assert server.poll() is None, server.log
            *setup_links, base_url = re.findall(r"http://\S+", server.log)
            if "--no-workers" not in arguments:
                wait_until(
                    lambda: "being screened" not in urlopen(base_url).read().decode(), interval_seconds=0.5
                )
            yield base_url, setup_links[0] if setup_links else None
            server.terminate()
            assert server.wait(WAIT_TIMEOUT_SECONDS) == 0


@contextmanager
def create_temporary_postgresql(server_url):
    """Yield the URL of an empty database on the PostgreSQL `server_url`.

    With no server, yield "" for SQLite.
    """
    if not server_url:
        yield ""
        return
    name = f"matinee_{uuid.uuid4().hex}"
    with psycopg.connect(server_url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
        try:
            yield f"{server_url.rpartition('/')[0]}/{name}"
        finally:
            connection.execute(f"DROP DATABASE {name} WITH (FORCE)")
