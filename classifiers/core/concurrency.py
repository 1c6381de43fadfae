"""Run work in threads or processes, in order, with checkpoints from which it can resume."""

import gc
import json
import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from itertools import repeat
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from classifiers.core.config import get_thread_count


def limit_blas_threads() -> AbstractContextManager[object]:
    """Return a context that limits BLAS to one thread, because the caller's threads use every core."""
    return threadpool_limits(1, "blas")


@contextmanager
def open_process_pool(process_count: int, initializer: Callable[[], object]) -> Iterator[ProcessPoolExecutor]:
    """Yield a pool whose processes have one BLAS thread each, and exit with the block or with this process.

    They are spawned, because a fork would share this process's locks and database connections.
    """
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(process_count, context, _initialize_pool_process, (initializer,)) as pool:
        try:
            yield pool
        except BaseException:
            pool.terminate_workers()
            raise


def _initialize_pool_process(initializer: Callable[[], object]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C.
    threading.Thread(target=_exit_with_parent_process, daemon=True).start()
    gc.disable()
    initializer()
    gc.freeze()  # Imported modules are never freed.
    gc.enable()
    limit_blas_threads()


def _exit_with_parent_process() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], thread_count: int, buffer_size: int
) -> Generator[Result]:
    """Yield `function(item)` for `items` in order, computing up to `buffer_size` results ahead.

    Closing the generator cancels the queued calls and waits for the running ones.
    """
    pool = ThreadPoolExecutor(thread_count)
    # `Executor.map(buffersize=)` fetches the next item before it yields a result. If `items` then raised
    # `ScreeningPaused`, a finished result would never reach the checkpoint.
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) >= buffer_size:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def prefetch_items[Item](items: Iterator[Item], buffer_size: int) -> Generator[Item]:
    """Yield `items`, none of which may be None, fetching up to `buffer_size` ahead on another thread."""
    with closing(map_in_threads(lambda _: next(items, None), repeat(None), 1, buffer_size)) as prefetched:
        for item in prefetched:
            if item is None:
                return
            yield item


def map_with_checkpoint[Item](
    function: Callable[[Item], Any], items: Iterable[Item], checkpoint_directory: Path | None, name: str
) -> Generator[Any]:
    """Yield `function(item)` for each of `items` in order, computed in a thread pool.

    Results are appended to `name`.jsonl in `checkpoint_directory` and reused by the next call, so they
    must be JSON-serialisable, and `items` must be deterministic.
    """
    journal_path = checkpoint_directory / f"{name}.jsonl" if checkpoint_directory else None
    try:
        saved_results = _load_journal(journal_path) if journal_path else []
    except OSError:  # On a full disk, continue without a checkpoint.
        saved_results = []
        journal_path = None

    def compute_result(indexed_item: tuple[int, Item]) -> Any:
        index, item = indexed_item
        return saved_results[index] if index < len(saved_results) else function(item)

    worker_count = get_thread_count()
    with closing(
        map_in_threads(compute_result, enumerate(items), worker_count, buffer_size=worker_count)
    ) as results:
        for index, result in enumerate(results):
            if journal_path and index >= len(saved_results):
                try:
                    with journal_path.open("a") as file:
                        file.write(json.dumps(result) + "\n")
                except OSError:
                    journal_path = None
            yield result


def _load_journal(journal_path: Path) -> list[Any]:
    """Return the saved results, and truncate the file at the first incomplete line."""
    journal_path.parent.mkdir(parents=True, exist_ok=True)
    saved_results = []
    valid_byte_count = 0
    with journal_path.open("a+b") as file:
        file.seek(0)
        with suppress(ValueError):
            while (line := file.readline()).endswith(b"\n"):
                saved_results.append(json.loads(line))
                valid_byte_count += len(line)
        file.truncate(valid_byte_count)
    return saved_results
