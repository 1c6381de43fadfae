"""Time the import and rescan of a library of 1,000 and of 10,000 films.

Run `python -m benchmarks.library`. It needs no data: a scan decodes nothing, so the files are placeholders.
Each time covers a whole `import_library` command, including start-up.
"""

import argparse
import sqlite3
import subprocess
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from benchmarks.measure import MANAGE_COMMAND, build_isolated_environment, get_children_cpu_seconds
from tests.support.films import build_nfo, create_file_tree

LOCK_POLL_SECONDS = 0.05
"""The interval at which a concurrent writer acquires the database's write lock."""
MOVED_FRACTION = 0.1


class ImportTiming(NamedTuple):
    seconds: float
    cpu_seconds: float
    max_lock_wait_seconds: float
    summary: str


def create_library(root: Path, film_count: int) -> list[Path]:
    """Create `film_count` films: 70% in Jellyfin's layout, 20% with release names and 10% directly under
    `root`.

    Returns the directories of those in Jellyfin's layout.
    """
    film_directories = []
    for index in range(film_count):
        title = f"Film No{index}"
        year = 1930 + index % 90
        letter_directory = root / chr(ord("A") + index % 26)
        name = f"{title} ({year})"
        if index % 10 == 0:
            create_file_tree(root, f"{name}.mkv", f"{name}.en.srt", f"{name}-poster.jpg")
        elif index % 10 < 3:
            release = f"{title.replace(' ', '.')}.{year}.1080p.BluRay.x264-GRP"
            create_file_tree(letter_directory, f"{release}/{release}.mkv", f"{release}/Subs/English.srt")
        else:
            files = (f"{name}.mkv", f"{name}.en.srt", f"{name}-trailer.mp4", "poster.jpg", "fanart.jpg")
            create_file_tree(letter_directory, *(f"{name}/{file}" for file in files))
            (letter_directory / name / "movie.nfo").write_text(
                build_nfo("PG", f"tt{90_000_000 + index}", title)
            )
            film_directories.append(letter_directory / name)
    return film_directories


def run_import(root: Path, data_directory: Path) -> ImportTiming:
    """Time `import_library`, and the longest wait of a concurrent writer for the database lock."""
    env = build_isolated_environment(data_directory)
    database_path = data_directory / "matinee.sqlite3"
    max_wait_seconds = 0.0
    has_database = database_path.exists()
    start = time.perf_counter()
    start_cpu_seconds = get_children_cpu_seconds()
    command = [*MANAGE_COMMAND, "import_library", str(root)]
    with subprocess.Popen(
        command, env=env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as child:
        while has_database and child.poll() is None:
            with closing(sqlite3.connect(database_path, timeout=60)) as writer:
                lock_start = time.perf_counter()
                writer.execute("BEGIN IMMEDIATE")
                max_wait_seconds = max(max_wait_seconds, time.perf_counter() - lock_start)
            time.sleep(LOCK_POLL_SECONDS)
        output = child.communicate()[0]
    if child.returncode:
        raise SystemExit(f"import_library {root} failed.")
    return ImportTiming(
        time.perf_counter() - start,
        get_children_cpu_seconds() - start_cpu_seconds,
        max_wait_seconds,
        output.splitlines()[0],
    )


def benchmark_library(work_directory: Path, film_count: int) -> None:
    """Print a table row for each kind of scan of a library of `film_count` films."""
    root = create_file_tree(work_directory, "library/") / "library"
    data_directory = work_directory / "data"
    run_import(root, data_directory)
    timings = {"Empty: start-up alone": run_import(root, data_directory)}
    film_directories = create_library(root, film_count)
    timings["First import"] = run_import(root, data_directory)
    timings["Unchanged"] = run_import(root, data_directory)
    for film_directory in film_directories[: int(film_count * MOVED_FRACTION)]:
        film_directory.rename(root / f"{film_directory.name} [moved]")
    timings["A tenth renamed and moved"] = run_import(root, data_directory)
    for name, timing in timings.items():
        times = f"{timing.seconds:.1f} | {timing.cpu_seconds:.1f} | {timing.max_lock_wait_seconds:.2f}"
        print(f"| {film_count:,} | {name} | {times} | {timing.summary} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--films", type=int, nargs="+", default=[1000, 10_000])
    film_counts = parser.parse_args().films
    print("| Films | Scan | Seconds | CPU seconds | Another writer's longest wait | Result |")
    print("|---|---|---|---|---|---|")
    for film_count in film_counts:
        with tempfile.TemporaryDirectory() as work_directory:
            benchmark_library(Path(work_directory), film_count)


if __name__ == "__main__":
    main()
