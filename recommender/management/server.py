"""The processes of `serve`: the HTTP server, and one supervised worker for each queue.

Waitress's threads only run views. The I/O loop sends every response body, so a stalled client costs a socket
and an open file, but no thread.
"""

import contextlib
import ctypes
import logging
import os
import platform
import resource
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any
from wsgiref.types import WSGIApplication

import waitress
from waitress.channel import HTTPChannel
from waitress.server import TcpWSGIServer

from recommender.models import JobQueue

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8
MALLOC_OPTIONS = {M_ARENA_MAX: 1, M_MMAP_THRESHOLD: 1 << 20, M_TRIM_THRESHOLD: 4 << 20}


def configure_malloc() -> None:
    """Make glibc return freed memory to the system.

    By default each thread has its own arena, which retains its peak allocation, and freeing a large array
    raises the size from which arrays are memory-mapped, so that later ones fragment the heap.
    """
    if platform.libc_ver()[0] == "glibc":
        for option, value in MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, value)


MAX_REQUEST_BYTES = 100_000_000
"""Waitress rejects larger requests. Smaller uploads reach the form, whose error states its own limit."""
MAX_CONNECTIONS = 2000
DESCRIPTORS_PER_CONNECTION = 2
RESERVED_DESCRIPTORS = 100
WRITE_QUOTA_BYTES = 256 * 1024
TCP_NOTSENT_LOWAT = getattr(socket, "TCP_NOTSENT_LOWAT", 25)
"""Portable builds of Python lack the constant. 25 is its value on Linux."""


class FairChannel(HTTPChannel):
    """Sends about WRITE_QUOTA_BYTES per flush, and then yields to the other connections.

    HTTPChannel writes until the socket would block. If the client is faster than the disk, that is the end of
    the file, and no other connection is served meanwhile.
    """

    remaining_quota = WRITE_QUOTA_BYTES

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.sendbuf_len: int = min(self.sendbuf_len, WRITE_QUOTA_BYTES)
        # Otherwise the kernel queues 4 MB for each stalled client, and 500 of them exhaust its TCP memory.
        with suppress(OSError):
            self.socket.setsockopt(socket.IPPROTO_TCP, TCP_NOTSENT_LOWAT, WRITE_QUOTA_BYTES)

    def _flush_some(self, do_close: bool = True) -> bool:
        self.remaining_quota = WRITE_QUOTA_BYTES
        return super()._flush_some(do_close)

    def send(self, data: bytes, do_close: bool = True) -> int:
        sent_bytes = super().send(data, do_close) if self.remaining_quota > 0 else 0
        self.remaining_quota -= sent_bytes
        return sent_bytes


def create_server(application: WSGIApplication, host: str, port: int) -> Any:
    """Return a listening server, whose `run` method serves `application`."""
    descriptor_limit = _raise_descriptor_limit(
        MAX_CONNECTIONS * DESCRIPTORS_PER_CONNECTION + RESERVED_DESCRIPTORS
    )
    # Set on the class, because a host name with several addresses gets one server for each.
    TcpWSGIServer.channel_class = FairChannel
    return waitress.create_server(
        application,
        host=host,
        port=port,
        max_request_body_size=MAX_REQUEST_BYTES,
        connection_limit=(descriptor_limit - RESERVED_DESCRIPTORS) // DESCRIPTORS_PER_CONNECTION,
        # select() cannot watch descriptors above 1023.
        asyncore_use_poll=True,
        # Above the watermark, a worker thread waits for the client before it takes a pipelined request.
        outbuf_high_watermark=sys.maxsize,
        # The settings decide which X-Forwarded-* headers are trusted.
        clear_untrusted_proxy_headers=False,
    )


def _raise_descriptor_limit(requested_limit: int) -> int:
    """Raise the soft RLIMIT_NOFILE towards `requested_limit`, and return how much of that is available."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    limit = requested_limit if hard_limit == resource.RLIM_INFINITY else min(requested_limit, hard_limit)
    if soft_limit != resource.RLIM_INFINITY and soft_limit < limit:
        resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard_limit))
    return limit


logger = logging.getLogger(__name__)

RESTART_DELAY_SECONDS = 5.0
SHUTDOWN_GRACE_SECONDS = 3.0
"""How long a worker has to release its job before it is killed."""


@contextlib.contextmanager
def supervise_workers(queues: set[JobQueue], startup_task: Callable[[], None]) -> Iterator[None]:
    """Run `startup_task` in a thread, then keep one worker per queue running until the block exits."""
    ready, stopping = threading.Event(), threading.Event()

    def run_startup_task() -> None:
        try:
            startup_task()
        finally:
            ready.set()

    supervisor_threads = [
        threading.Thread(target=_supervise_worker, args=(queue, ready, stopping)) for queue in queues
    ]
    try:
        for thread in (*supervisor_threads, threading.Thread(target=run_startup_task, daemon=True)):
            thread.start()
        yield
    finally:
        stopping.set()
        ready.set()
        for supervisor_thread in supervisor_threads:
            supervisor_thread.join()


def exit_with_parent() -> None:
    """Kill this worker's process group when stdin closes, which happens even if `serve` is killed."""

    def wait_for_parent_exit() -> None:
        os.read(sys.stdin.fileno(), 1)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=wait_for_parent_exit, daemon=True).start()


def _supervise_worker(queue: JobQueue, ready: threading.Event, stopping: threading.Event) -> None:
    command = [sys.executable, sys.argv[0], "worker", "--supervised", "--queues", queue]
    ready.wait()
    while not stopping.is_set():
        # In its own process group, so that the whole pool can be killed at once.
        with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as worker:
            while worker.poll() is None and not stopping.wait(0.5):
                pass
            worker.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                worker.wait(SHUTDOWN_GRACE_SECONDS)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(worker.pid, signal.SIGKILL)
        if not stopping.is_set():
            logger.warning(
                "The %s worker stopped with status %s; starting another.", queue, worker.returncode
            )
            stopping.wait(RESTART_DELAY_SECONDS)
