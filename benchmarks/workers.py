"""Compare two single-core workers with one, and time the first page after `serve` starts.

Run `python -m benchmarks.workers`. It needs two cores, and no data: the films use the bundled sample.
"""

import argparse
import os
import re
import shutil
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from urllib.request import urlopen

from classifiers.vision.encoder import fetch_encoder
from tests.support.films import SAMPLE_TRAILER, make_clean_film, make_film_directory
from tests.support.installation import Installation, wait_until

DEFAULT_ENVIRONMENT = {
    "CELERY_BROKER_URL": "",
    "MATINEE_HTTPS": "",
    "MATINEE_REQUIRE_SIGN_IN": "",
    "MATINEE_THREADS": "",
}


def measure_screening_seconds(installation: Installation, cores: list[int]) -> float:
    """Return the time for one worker per core to empty the queue, including model loading."""
    start = time.perf_counter()
    with ExitStack() as stack:
        for core in cores:
            os.sched_setaffinity(stack.enter_context(installation.start_command("worker")).pid, {core})
        installation.wait_until_idle()
        return time.perf_counter() - start


def compare_workers(work_directory: Path, film_count: int) -> None:
    cores = sorted(os.sched_getaffinity(0))[:2]
    if len(cores) < 2:
        sys.exit("This needs two cores.")
    for index in range(film_count):
        shutil.copy(SAMPLE_TRAILER, make_clean_film(work_directory / "library", f"Film {index} (2020)"))
    installations = [Installation(work_directory / name, **DEFAULT_ENVIRONMENT) for name in ("one", "two")]
    for installation in installations:
        installation.run_checked("import_library", work_directory / "library")
    fetch_encoder()
    one_worker_seconds, two_worker_seconds = (
        measure_screening_seconds(installation, cores[:count])
        for count, installation in enumerate(installations, 1)
    )
    is_same = installations[0].export_films() == installations[1].export_films()
    print("| Films | One worker | Two workers | Ratio | Same export |\n|---|---|---|---|---|")
    print(
        f"| {film_count} | {one_worker_seconds:.1f} s | {two_worker_seconds:.1f} s "
        f"| {one_worker_seconds / two_worker_seconds:.2f}× | {'yes' if is_same else 'NO'} |\n"
    )


def measure_first_page_seconds(installation: Installation, *arguments: Path) -> float:
    start = time.perf_counter()
    with installation.start_command("serve", "--port", "0", *arguments) as server:
        wait_until(lambda: "Matinee is at" in server.log or server.poll() is not None, interval_seconds=0.01)
        urlopen(re.findall(r"http://\S+", server.log)[-1]).read()
        return time.perf_counter() - start


def benchmark_server_start(work_directory: Path, film_count: int) -> None:
    library = work_directory / "large"
    for index in range(film_count):
        make_film_directory(library, f"Film {index} (2020)", {f"Film {index} (2020).mkv": str(index)})
    sample_installation, large_installation = (
        Installation(work_directory / name, **DEFAULT_ENVIRONMENT) for name in ("first", "second")
    )
    rows = {
        "First run, with the sample": measure_first_page_seconds(sample_installation),
        "Second run": measure_first_page_seconds(sample_installation),
        f"First run, with {film_count:,} films": measure_first_page_seconds(large_installation, library),
    }
    large_installation.run_checked("import_library", library)
    rows["Once they are imported"] = measure_first_page_seconds(large_installation, library)
    print("| `serve` | First page |\n|---|---|")
    for name, seconds in rows.items():
        print(f"| {name} | {seconds:.1f} s |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--films", type=int, default=100, help="screened by the workers")
    parser.add_argument("--library", type=int, default=5000, help="films in the large library")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as work_directory:
        compare_workers(Path(work_directory), arguments.films)
        benchmark_server_start(Path(work_directory), arguments.library)


if __name__ == "__main__":
    main()
