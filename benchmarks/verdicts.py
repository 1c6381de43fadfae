"""Time verdicts against scikit-fuzzy, and a cold `screen`: python -m benchmarks.verdicts --data DIR"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import timeit
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import django
import numpy as np

from classifiers.catalogue.films import load_catalogue
from classifiers.levels.limits import compute_risks
from fuzzy.surface import run_mamdani_inference
from recommender.verdicts.decision import ContentPolicy, compute_decisions

CATALOGUE_SIZES = (100, 3_000, 60_000)
COLD_RUNS = 5


def measure_peak_megabytes(function: Callable[[], object]) -> float:
    tracemalloc.start()
    function()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak_bytes / 1e6


def benchmark_verdicts(inputs: np.ndarray, policy: ContentPolicy) -> str:
    """Time the verdicts for `inputs`, and return a Markdown table row.

    scikit-fuzzy receives precomputed input scores. Matinee's time includes computing them and applying the
    non-fuzzy rules.
    """
    certificate_ages = np.full(len(inputs), np.nan)
    scores = compute_risks(inputs["table"], policy.limits)
    start = time.perf_counter()
    expected = run_mamdani_inference(policy.rule_set, *scores)
    peer_seconds = time.perf_counter() - start
    decisions = compute_decisions(inputs, certificate_ages, policy)
    matinee_seconds = float(
        np.median(
            timeit.repeat(lambda: compute_decisions(inputs, certificate_ages, policy), number=1, repeat=9)
        )
    )
    max_difference = np.abs(decisions.fuzzy - expected)[~decisions.insufficient_evidence].max()
    peak_megabytes = measure_peak_megabytes(lambda: compute_decisions(inputs, certificate_ages, policy))
    return (
        f"| {len(inputs):,} | {matinee_seconds * 1e3:.2f} ms | {peer_seconds * 1e3:,.0f} ms "
        f"| {peer_seconds / matinee_seconds:,.0f}× "
        f"| {max_difference:.2f} | {peak_megabytes:.1f} MB |"
    )


def benchmark_cold_start(path: Path) -> str:
    """Time `screen` in new processes with empty cache directories, and return a Markdown table row."""
    run_seconds = []
    peak_kibibytes = 0
    for _ in range(COLD_RUNS):
        with tempfile.TemporaryDirectory() as cache_directory:
            start = time.perf_counter()
            child = subprocess.Popen(
                [sys.executable, "manage.py", "screen", path],
                env=os.environ | {"MATINEE_CACHE_DIR": cache_directory},
                stdout=subprocess.DEVNULL,
            )
            _, status, usage = os.wait4(child.pid, 0)
            run_seconds.append(time.perf_counter() - start)
        if status:
            sys.exit(f"screen failed on {path}")
        peak_kibibytes = max(peak_kibibytes, usage.ru_maxrss)
    peak_megabytes = peak_kibibytes * 1024 / 1e6
    return (
        f"| {path.stat().st_size / 1e3:.0f} kB | {np.median(run_seconds):.2f} s | {peak_megabytes:.0f} MB |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a directory that contains library/")
    files = sorted(parser.parse_args().data.glob("library/*/*.srt"), key=lambda path: path.stat().st_size)
    if not files:
        parser.error("DIR/library contains no film directory with an .srt file")
    # This runs first, because a child process inherits its parent's peak memory.
    print("| Subtitle file | `screen`, cold | Peak memory |\n|---|---|---|")
    for path in (files[0], files[len(files) // 2], files[-1]):
        print(benchmark_cold_start(path))
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "recommender.settings")
    django.setup()
    from recommender.catalogue.snapshot import build_catalogue_inputs  # It imports Django's models.

    inputs = build_catalogue_inputs(load_catalogue().imdb_numbers)
    inputs = inputs[inputs["has_levels"]]
    print("\n| Films | Matinee | scikit-fuzzy | Ratio | Largest difference | Peak memory |")
    print("|---" * 6 + "|")
    for size in CATALOGUE_SIZES:
        print(benchmark_verdicts(np.random.default_rng(0).choice(inputs, size), ContentPolicy()))


if __name__ == "__main__":
    main()
