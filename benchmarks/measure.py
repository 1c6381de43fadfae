"""Measure the time and memory that a command uses, and the throughput of an HTTP server."""

import asyncio
import multiprocessing
import os
import re
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import django
import numpy as np

MANAGE_COMMAND = (sys.executable, str(Path(__file__).parents[1] / "manage.py"))

PathAndHeaders = tuple[str, dict[str, str]]


class ResourceUsage(NamedTuple):
    """Wall-clock time, CPU time and peak resident memory."""

    seconds: float
    cpu_seconds: float
    peak_bytes: int

    @property
    def table_cells(self) -> str:
        """Markdown table cells for the columns Time, CPU and Peak memory."""
        return f"{self.seconds:.1f} s | {self.cpu_seconds:.1f} s | {self.peak_bytes / 1e6:.0f} MB"


def time_command(arguments: Sequence[str], **popen_options: Any) -> tuple[str, ResourceUsage]:
    """Run a Matinee command. Return its standard output and its resource usage, including start-up."""
    command = [*MANAGE_COMMAND, *arguments]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **popen_options) as child:
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"Command failed: {' '.join(command)}")
    return output, ResourceUsage(
        time.perf_counter() - start, usage.ru_utime + usage.ru_stime, get_peak_bytes(usage)
    )


def get_peak_bytes(usage: resource.struct_rusage) -> int:
    # macOS counts in bytes, Linux in kibibytes.
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def get_children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def run_in_subprocess[T](function: Callable[..., T], *arguments: object) -> T:
    """Call `function` in a new process. On Linux, later children would inherit its peak memory otherwise."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def build_isolated_environment(data_directory: Path) -> dict[str, str]:
    """Return environment variables that make commands use an SQLite installation in `data_directory`."""
    return os.environ | {"MATINEE_DATA_DIR": str(data_directory), "DATABASE_URL": ""}


def set_up_django(data_directory: Path) -> None:
    """Make this process and its children use an SQLite installation in `data_directory`."""
    os.environ.update(
        build_isolated_environment(data_directory), DJANGO_SETTINGS_MODULE="recommender.settings"
    )
    os.environ.update(CELERY_BROKER_URL="", MATINEE_HTTPS="", MATINEE_REQUIRE_SIGN_IN="")
    django.setup()
    from recommender.management.base import prepare_database

    prepare_database()


def measure_milliseconds(function: Callable[[], object], run_count: int) -> np.ndarray:
    times = []
    for _ in range(run_count):
        start = time.perf_counter()
        function()
        times.append((time.perf_counter() - start) * 1000)
    return np.array(times)


def measure_requests_per_second(
    address: str, requests: Iterator[PathAndHeaders], client_count: int, duration_seconds: float
) -> float:
    """Return the throughput of `client_count` concurrent clients against `address`, a host:port.

    Each client sends its next request as soon as it has a response.
    """

    async def run_client(deadline: float) -> int:
        reader, writer = await asyncio.open_connection(*address.split(":"))
        response_count = 0
        while time.perf_counter() < deadline:
            path, headers = next(requests)
            lines = [f"GET {path} HTTP/1.1", f"Host: {address}", *map(": ".join, headers.items())]
            writer.write("\r\n".join([*lines, "", ""]).encode())
            response_head = await reader.readuntil(b"\r\n\r\n")
            if not response_head.startswith(b"HTTP/1.1 200"):
                raise SystemExit(f"{path} returned {response_head.splitlines()[0].decode()}")
            await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", response_head)[1]))
            response_count += 1
        writer.close()
        return response_count

    async def run_all_clients() -> float:
        start = time.perf_counter()
        counts = await asyncio.gather(*(run_client(start + duration_seconds) for _ in range(client_count)))
        return sum(counts) / (time.perf_counter() - start)

    return asyncio.run(run_all_clients())
