"""Measure OCR on rendered Blu-ray and DVD subtitles: python -m benchmarks.ocr --data DIR

The lines come from the library's subtitles. `--fonts` takes TrueType files; italics are the hardest. Speckle
noise erodes the glyphs, to show that a track is marked partial before much profanity is lost.
"""

import argparse
import random
import tempfile
from collections import Counter
from itertools import cycle
from pathlib import Path

from PIL import ImageFont

from benchmarks.measure import get_children_cpu_seconds
from classifiers.core.errors import MatineeError
from classifiers.dialogue.subtitles import read_subtitle_file
from classifiers.screening.embedded_tracks import read_embedded_tracks
from classifiers.text.profanity import find_profanity
from classifiers.training.gru.data import require_gru_data
from tests.support.subtitles import make_cues, write_pgs, write_vobsub

DEFAULT_FONTS = ["LiberationSans-Regular.ttf", "LiberationSans-Italic.ttf", "DejaVuSans-Bold.ttf"]
BITMAP_FORMATS = [("PGS", write_pgs, ".sup", 50), ("VobSub", write_vobsub, ".idx", 26)]
"""Each format's name, writer, file suffix and font size in pixels."""
SPECKLE_FRACTIONS = (0.03, 0.06, 0.1, 0.2, 0.45)
MAX_LINE_LENGTH = 70


def sample_lines(data_directory: Path, line_count: int) -> list[str]:
    """Return `line_count` subtitle lines, 80% of which contain profanity."""
    files = sorted(require_gru_data(data_directory, "library").glob("*/*.srt"))
    lines = sorted(
        {
            cue.text
            for path in files
            for cue in read_subtitle_file(path).cues
            if len(cue.text) < MAX_LINE_LENGTH
        }
    )
    rng = random.Random(0)
    rng.shuffle(lines)
    profane_lines, clean_lines = (
        [line for line in lines if bool(find_profanity(line)) == has_profanity]
        for has_profanity in (True, False)
    )
    return rng.sample(
        profane_lines[: line_count - line_count // 5] + clean_lines[: line_count // 5], line_count
    )


def count_profanity(text: str) -> Counter[str]:
    return Counter(word.root for word in find_profanity(text))


def benchmark_tracks(title: str, tracks: list[tuple[Path, list[str]]]) -> str:
    """Run OCR on `tracks`, which are (path, expected lines) pairs, and return a Markdown table row."""
    expected_count = matched_count = inserted_count = image_count = 0
    statuses = set()
    start = get_children_cpu_seconds()
    for path, lines in tracks:
        track = read_embedded_tracks(path)
        assert track
        statuses.add(track.damage or "whole")
        counts_by_start = {round(cue.start): count_profanity(cue.text) for cue in track.cues}
        for cue in make_cues(lines):
            expected = count_profanity(cue.text)
            recognised = counts_by_start.get(round(cue.start), Counter())
            expected_count += expected.total()
            matched_count += (expected & recognised).total()
            inserted_count += (recognised - expected).total()
            image_count += 1
    cpu_milliseconds = 1000 * (get_children_cpu_seconds() - start) / image_count
    recall = f"{matched_count} of {expected_count} ({matched_count / expected_count:.1%})"
    return (
        f"| {title} | {recall} | {inserted_count} | {'; '.join(sorted(statuses))} | {cpu_milliseconds:.0f} |"
    )


def run_ocr_benchmark(data_directory: Path, fonts: list[str], line_count: int, work_directory: Path) -> None:
    lines = sample_lines(data_directory, line_count)
    lines_by_font = [lines[index :: len(fonts)] for index in range(len(fonts))]
    print("| Pictures | Swear words found | Invented | Reading | Core-ms a picture |\n|---|---|---|---|---|")
    for name, write_track, suffix, font_size in BITMAP_FORMATS:
        tracks = [
            (
                write_track(
                    work_directory / f"{index}{suffix}",
                    make_cues(font_lines),
                    ImageFont.truetype(font, font_size),
                ),
                font_lines,
            )
            for index, (font, font_lines) in enumerate(zip(fonts, lines_by_font, strict=True))
        ]
        print(benchmark_tracks(name, tracks), flush=True)
    for speckle_fraction, font_lines in zip(SPECKLE_FRACTIONS, cycle(lines_by_font)):
        path = write_pgs(
            work_directory / "worn.sup",
            make_cues(font_lines),
            ImageFont.truetype(fonts[0], 36),
            speckle_fraction,
        )
        print(benchmark_tracks(f"PGS, {speckle_fraction:.0%} speckled", [(path, font_lines)]), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a directory that contains library/")
    parser.add_argument(
        "--fonts", nargs="+", default=DEFAULT_FONTS, help="Debian: fonts-liberation, fonts-dejavu-core"
    )
    parser.add_argument("--lines", type=int, default=150)
    options = parser.parse_args()
    try:
        with tempfile.TemporaryDirectory() as work_directory:
            run_ocr_benchmark(options.data, options.fonts, options.lines, Path(work_directory))
    except (MatineeError, OSError) as error:
        raise SystemExit(str(error)) from None


if __name__ == "__main__":
    main()
