"""Time every page and API route, and the server under load: python -m benchmarks.pages --data DIR

It requires Linux, because memory is read from /proc.
"""

import argparse
import http.client
import itertools
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from benchmarks.measure import (
    MANAGE_COMMAND,
    PathAndHeaders,
    measure_milliseconds,
    measure_requests_per_second,
    run_in_subprocess,
    set_up_django,
)

CLIENT_COUNT = 16
SIZES = ("small", "large")
SCREENING_REQUEST_INTERVAL_SECONDS = 0.1
SCREENING_TIMEOUT_SECONDS = 600


def build_installation(data_directory: Path, work_directory: Path, size: str, is_short: bool) -> None:
    """Create the installation `work_directory / size`. The large one starts as a copy of the small one."""
    if size == "large":
        shutil.copytree(work_directory / "small", work_directory / size)
    set_up_django(work_directory / size)
    from benchmarks.big_install import build_small_installation, enlarge_installation

    if size == "large":
        enlarge_installation(work_directory / size, with_retraining=not is_short)
    else:
        build_small_installation(data_directory, work_directory / "library")


@contextmanager
def open_installations(description: str | None) -> Iterator[argparse.Namespace]:
    """Parse the options `data`, `keep` and `short`, and yield them once `keep` has both installations."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, required=True, help="the directory with library/")
    parser.add_argument("--keep", type=Path, help="build the installations in this directory, or reuse them")
    parser.add_argument("--short", action="store_true", help="take fewer samples")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        options.keep = (options.keep or Path(temporary_directory)).absolute()
        for size in SIZES:
            if not (options.keep / size).exists():
                run_in_subprocess(build_installation, options.data, options.keep, size, options.short)
        yield options


def time_routes_in(installation_directory: Path, run_count: int) -> dict[str, str]:
    set_up_django(installation_directory)
    from benchmarks.routes import time_routes

    return time_routes(run_count)


def time_request(connection: http.client.HTTPConnection, request: PathAndHeaders) -> float:
    """Return the milliseconds of one GET request."""
    path, headers = request
    start = time.perf_counter()
    connection.request("GET", path, headers=headers)
    response = connection.getresponse()
    response.read()
    if response.status != http.client.OK:
        sys.exit(f"{path} returned {response.status}")
    return (time.perf_counter() - start) * 1000


def build_request_mixes() -> tuple[dict[str, Iterator[PathAndHeaders]], dict[str, Iterator[PathAndHeaders]]]:
    """Return by name the endless request mixes that hit the caches, and those that miss them."""
    from benchmarks.routes import create_auth_headers
    from recommender.models import Film

    parent, token = map(create_auth_headers().get, ("parent", "token"))
    film_ids = itertools.cycle(Film.objects.order_by("?").values_list("pk", flat=True)[:20_000])
    page_numbers = range(2, 1500)
    return {
        "Home page, visitor": itertools.repeat(("/", {})),
        "Home page, personalised": itertools.repeat(("/", parent)),
        "API recommendations": itertools.repeat(("/api/recommendations", token)),
    }, {
        "Uncached film pages": ((f"/films/{pk}/", parent) for pk in film_ids),
        "Uncached list pages": (
            (f"/recommended/?owned=0&page={page}", parent) for page in itertools.cycle(page_numbers)
        ),
        "Uncached API pages": (
            (f"/api/films?offset={page * 20}", token) for page in itertools.cycle(page_numbers)
        ),
    }


def time_load(address: str, mixes: dict[str, Iterator[PathAndHeaders]], is_short: bool) -> None:
    """Print the throughput and the latency of each of `mixes`."""
    connection = http.client.HTTPConnection(address)
    request_count, load_seconds = (60, 3) if is_short else (200, 8)
    for mix in mixes.values():
        time_request(connection, next(mix))  # The first request of each type loads its indexes.
    print(f"\n| Requests | Requests/s, {CLIENT_COUNT} clients | p95 ms, one client |\n|---|---|---|")
    for name, mix in mixes.items():
        times = [time_request(connection, request) for request in itertools.islice(mix, request_count)]
        requests_per_second = measure_requests_per_second(address, mix, CLIENT_COUNT, load_seconds)
        print(f"| {name} | {requests_per_second:.0f} | {np.percentile(times, 95):.0f} |", flush=True)


def time_during_screening(address: str, requests: Iterator[PathAndHeaders]) -> None:
    """Print the latency of `requests` while a video worker screens a trailer, and after a rescore."""
    from benchmarks.big_install import REAL_FILMS
    from recommender.catalogue.scores import rescore_film
    from recommender.models import Film, Job, Stage
    from recommender.services.screening import queue_jobs_for_stale_results

    connection = http.client.HTTPConnection(address)
    films = Film.objects.filter(title__startswith=REAL_FILMS[-1]).exclude(directory=None)
    queue_jobs_for_stale_results(films, (Stage.VIDEO,), force=True)
    jobs, times = Job.objects.filter(stage=Stage.VIDEO), []
    deadline = time.monotonic() + SCREENING_TIMEOUT_SECONDS
    with start_command("worker", "--queues", "video"):
        while job := jobs.first():
            if job.error or time.monotonic() > deadline:
                sys.exit(f"The trailer was not screened: {job.error or 'timeout'}")
            if job.leased_until:
                times.append(time_request(connection, next(requests)))
            time.sleep(SCREENING_REQUEST_INTERVAL_SECONDS)
    rescore_times = []
    for _ in range(21):
        rescore_film(films[0].pk)
        rescore_times.append(time_request(connection, next(requests)))
    Job.objects.all().delete()
    print(
        "\n| Uncached pages, in rotation | Requests | Median ms | p95 ms | Maximum ms |"
        + "\n"
        + "|---" * 5
        + "|"
    )
    for name, values in (("While a video is screened", times), ("First after a rescore", rescore_times)):
        cells = " | ".join(f"{value:.0f}" for value in np.percentile(values, [50, 95, 100]))
        print(f"| {name} | {len(values)} | {cells} |")
    print()


def time_stages(data_directory: Path) -> None:
    """Print the time to apply new limits to the catalogue, and to estimate levels from subtitles."""
    from classifiers.core.types import SourceType
    from classifiers.levels.limits import Limits
    from classifiers.screening.sources import screen_source
    from recommender.catalogue.snapshot import get_catalogue_snapshot
    from recommender.verdicts.assessment import FilmEvidence
    from recommender.verdicts.combination import assess_evidence
    from recommender.verdicts.decision import ContentPolicy

    catalogue = get_catalogue_snapshot()
    steps = itertools.count()
    policies = (ContentPolicy(Limits(violence=next(steps) / 4, language=3)) for _ in steps)
    times = measure_milliseconds(lambda: catalogue.get_verdicts(next(policies)), 11)[1:]
    print(f"New limits on {len(catalogue.decision_inputs):,} films: {np.median(times):.0f} ms")
    files = sorted(data_directory.glob("library/*/*.srt"))
    paths = iter(files)
    times = measure_milliseconds(
        lambda: assess_evidence(
            FilmEvidence(results=[("", screen_source(SourceType.SUBTITLES, next(paths)))])
        ),
        len(files),
    )[1:]
    print(f"Subtitles to levels, warm: median {np.median(times):.0f} ms, worst {times.max():.0f} ms")


@contextmanager
def start_command(*arguments: str) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen([*MANAGE_COMMAND, *arguments], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.terminate()


def time_server(is_short: bool) -> None:
    from recommender.models import CatalogueState

    cached_mixes, uncached_mixes = build_request_mixes()
    with start_command("serve", "--port", "0", "--no-workers") as server:
        address = re.search(r"//([\d.:]+)", server.stdout.readline())[1]
        time_request(http.client.HTTPConnection(address), ("/search/?q=story", {}))  # Waits for the indexes.
        time_load(address, cached_mixes | uncached_mixes, is_short)
        rotation = itertools.chain.from_iterable(zip(*uncached_mixes.values(), strict=True))
        time_during_screening(address, rotation)
        CatalogueState.renew_revision()
        reload_seconds = time_request(http.client.HTTPConnection(address), ("/", {})) / 1000
        print(f"The first page after an import, which reloads the catalogue: {reload_seconds:.1f} s")
        peak_kibibytes = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{server.pid}/status").read_text())[1]
        print(f"Peak memory of the web process: {int(peak_kibibytes) * 1024 / 1e6:.0f} MB")


def main() -> None:
    with open_installations(__doc__) as options:
        run_count = 3 if options.short else 20
        small, large = (run_in_subprocess(time_routes_in, options.keep / size, run_count) for size in SIZES)
        print("| Request | Small: median ms | Queries | Large: median ms | Queries |\n" + "|---" * 5 + "|")
        for name in large:
            print(f"| {name} | {small[name]} | {large[name]} |")
        set_up_django(options.keep / "large")
        time_server(options.short)
        time_stages(options.data)


if __name__ == "__main__":
    main()
