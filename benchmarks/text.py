"""Compare the GRU's speed with toxic-bert's: python -m benchmarks.text --data DIR

Both are timed in CPU seconds from strings to scores, on one thread, with their models loaded. toxic-bert uses
length-sorted batches, the faster of float32 and bfloat16, and at most 512 tokens per review.
"""

import argparse
import os
import random
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", TOKENIZERS_PARALLELISM="false")

from classifiers.core.errors import MatineeError
from classifiers.dialogue.subtitles import read_subtitle_file
from classifiers.screening.text import screen_subtitles
from classifiers.text.language import _compute_language_weights
from classifiers.text.offence import predict_offence
from classifiers.text.profanity import _find_canonical_form, _find_in_chunk
from classifiers.text.reviews import read_reviews
from classifiers.training.gru.data import require_gru_data, run_teacher

GRU_RUNS = 5
SMALL_CUE_COUNT = 20
SMALL_REVIEW_COUNT = 1
LARGE_REVIEW_COUNT = 64


def measure_cpu_seconds(function: Callable[[], object]) -> float:
    start = time.process_time()
    function()
    return time.process_time() - start


def measure_uncached_seconds(function: Callable[[], object]) -> float:
    """Return the median CPU seconds of `function`, clearing the word caches before each run."""
    times = []
    for _ in range(GRU_RUNS):
        for cached_function in (_find_in_chunk, _find_canonical_form, _compute_language_weights):
            cached_function.cache_clear()
        times.append(measure_cpu_seconds(function))
    return median(times)


def select_faster_dtype(texts: list[str]) -> str:
    times = {}
    for dtype in ("float32", "bfloat16"):
        run_teacher(texts, dtype)
        times[dtype] = measure_cpu_seconds(partial(run_teacher, texts, dtype))
    return min(times, key=times.__getitem__)


def run_text_benchmark(data_directory: Path) -> None:
    library = require_gru_data(data_directory, "library")
    files = sorted(library.glob("*/*.srt"), key=lambda path: path.stat().st_size)
    reviews = [
        row.text for path in sorted(library.glob("*/reviews.csv")) for row in read_reviews(path).reviews
    ]
    if not files or len(reviews) < LARGE_REVIEW_COUNT:
        raise MatineeError(
            f"{library} needs film directories with an .srt file and {LARGE_REVIEW_COUNT} reviews in all."
        )
    median_path = files[len(files) // 2]
    cues = [cue.text for cue in read_subtitle_file(median_path).cues]
    rng = random.Random(0)
    inputs = [
        ("cues", rng.sample(cues, SMALL_CUE_COUNT)),
        ("cues", cues),
        ("review", rng.sample(reviews, SMALL_REVIEW_COUNT)),
        ("reviews", rng.sample(reviews, LARGE_REVIEW_COUNT)),
    ]
    predict_offence(cues)
    dtype = select_faster_dtype(cues[:64])
    print(f"| Input | GRU | toxic-bert, {dtype} | Ratio |\n|---|---|---|---|")
    for name, texts in inputs:
        gru_seconds = measure_uncached_seconds(partial(predict_offence, texts))
        teacher_seconds = measure_cpu_seconds(partial(run_teacher, texts, dtype))
        print(
            f"| {len(texts):,} {name} | {gru_seconds * 1e3:.1f} ms | {teacher_seconds * 1e3:,.0f} ms "
            f"| {teacher_seconds / gru_seconds:.0f}× |"
        )
    total_seconds = measure_uncached_seconds(lambda: screen_subtitles(read_subtitle_file(median_path)))
    print(f"\n{median_path.name}, {len(cues):,} cues, from file to findings: {total_seconds * 1000:.0f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a directory that contains library/")
    try:
        run_text_benchmark(parser.parse_args().data)
    except MatineeError as error:
        raise SystemExit(str(error)) from None


if __name__ == "__main__":
    main()
