"""Private PostgreSQL and Redis servers on loopback, for tests that kill them."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import psycopg
import pytest
import redis

from tests.support.installation import wait_until

USES_EXTERNAL_SERVERS = bool(os.environ.get("MATINEE_TEST_DATABASE_URL"))
needs_servers = pytest.mark.skipif(
    not USES_EXTERNAL_SERVERS, reason="needs PostgreSQL and Redis: see .ci/run"
)
embedded_only = pytest.mark.skipif(USES_EXTERNAL_SERVERS, reason="requires SQLite: `make test` runs it")


class LocalServer:
    user = None

    def __enter__(self):
        self.directory = Path(tempfile.mkdtemp(prefix="matinee-server-"))
        with socket.create_server(("127.0.0.1", 0)) as probe_socket:
            self.port = str(probe_socket.getsockname()[1])
        self.start_process()
        return self

    def __exit__(self, *_):
        self.kill_process()
        shutil.rmtree(self.directory)

    def start_process(self):
        command = self.build_command()

        def is_ready():
            # Retry the start: PostgreSQL exits while a process of the killed instance remains.
            if self.process is None or self.process.poll() is not None:
                self.process = subprocess.Popen(command, cwd=self.directory, user=self.user)
            with suppress(psycopg.OperationalError, redis.ConnectionError):
                return self.is_responding()
            return False

        self.process = None
        wait_until(is_ready)

    def kill_process(self):
        """Send SIGKILL to the server and to its children, which PostgreSQL runs in separate sessions."""
        if self.process.poll() is not None:
            return
        self.process.send_signal(signal.SIGSTOP)
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError):
                if int(stat.read_text().rpartition(")")[2].split()[1]) == self.process.pid:
                    os.kill(int(stat.parent.name), signal.SIGKILL)
        self.process.kill()
        self.process.wait()


class RedisServer(LocalServer):
    @property
    def url(self):
        return f"redis://127.0.0.1:{self.port}/0"

    def build_command(self):
        return ["redis-server", "--bind", "127.0.0.1", "--port", self.port, "--save", "", "--logfile", "log"]

    def is_responding(self):
        with redis.from_url(self.url) as client:
            return client.ping()


class PostgreSQLServer(LocalServer):
    # PostgreSQL refuses to run as root.
    user = "postgres" if os.geteuid() == 0 else None

    @property
    def url(self):
        return f"postgres://matinee@127.0.0.1:{self.port}/postgres"

    def build_command(self):
        initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
        if not (self.directory / "db").exists():
            shutil.chown(self.directory, self.user or os.geteuid())
            options = ["-D", "db", "-U", "matinee", "-A", "trust", "-E", "UTF8", "--no-sync"]
            subprocess.run([initdb, *options], cwd=self.directory, user=self.user, check=True)
        return [Path(initdb).with_name("postgres"), "-D", "db", "-h", "127.0.0.1", "-p", self.port, "-k", ""]

    def is_responding(self):
        with psycopg.connect(self.url):
            return True
