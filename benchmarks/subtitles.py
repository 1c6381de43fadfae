"""Measure the errors of the subtitle completeness checks: python -m benchmarks.subtitles --data DIR

`coverage` applies the checks to every file, unmodified and with cues removed. `censoring` screens profane
films for `teen`, with their profanity masked in each style.
"""

import argparse
import csv
import json
import lzma
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

import pysubs2

from benchmarks.measure import build_isolated_environment, time_command
from classifiers import training
from classifiers.core.types import Cue, DialogueTrack
from classifiers.dialogue.coverage import describe_missing_dialogue, is_commentary_track
from classifiers.dialogue.subtitles import parse_subtitles
from classifiers.screening.text import describe_censoring
from classifiers.text.language import MIXED_TRACK_FRACTION, compute_foreign_fraction
from classifiers.text.profanity import find_profanity
from classifiers.training.catalogue.imdb import IMDB_CATALOGUE_FILE
from classifiers.training.datasets import iterate_subtitle_files, require_data_path

LABELS_PATH = Path(training.__file__).parent / "labels" / "subtitles.csv"
"""Model-labelled files that lack part of a film's dialogue. All other files count as complete."""
REMOVED_SPANS = {
    "Cut at 62%": (0.62, 1),
    "Cut at 70%": (0.7, 1),
    "Cut at 75%": (0.75, 1),
    "First 20% missing": (0, 0.2),
    "20% missing in the middle": (0.4, 0.6),
}
"""Start and end, as fractions of the last cue's start time."""
CENSOR_STYLES: dict[str, Callable[[str], str]] = {
    "uncensored": lambda word: word,
    "[bleep]": lambda _: "[bleep]",
    "(beep)": lambda _: "(beep)",
    "****": lambda word: "*" * len(word),
    "f***": lambda word: word[0] + "*" * (len(word) - 1),
    "f---": lambda word: word[0] + "-" * (len(word) - 1),
    "[ __ ]": lambda _: "[ __ ]",
    "#$%&": lambda _: "#$%&",
    "[expletive deleted]": lambda _: "[expletive deleted]",
}
PROFANE_FILM_COUNT = 40
MIN_PROFANE_WORDS = 5
"""Moderate and strong words. It is low, so that many of the films are near the limit of `teen`."""


def iterate_tracks(data_directory: Path) -> Iterator[tuple[str, DialogueTrack, float | None]]:
    """Yield the IMDb id, the track and the catalogue's runtime in seconds, for each subtitle file."""
    runtimes = {}
    ids_by_title = {}
    with lzma.open(require_data_path(data_directory, IMDB_CATALOGUE_FILE), "rt", encoding="utf-8") as file:
        for film in map(json.loads, file):
            runtimes[film["imdb_id"]] = film["runtime"] and film["runtime"] * 60
            ids_by_title[normalise_title(f"{film['title']} {film['year']}")] = film["imdb_id"]
    for imdb_id, content in iterate_subtitle_files(data_directory):
        yield imdb_id, parse_subtitles(content), runtimes.get(imdb_id)
    for path in sorted(require_data_path(data_directory, "library").glob("*/*.en.srt")):
        imdb_id = ids_by_title.get(normalise_title(path.name.removesuffix(".en.srt")), path.name)
        yield imdb_id, parse_subtitles(path.read_bytes()), runtimes.get(imdb_id)


def normalise_title(title: str) -> str:
    return re.sub(r"\W", "", title.lower())


def find_content_problem(track: DialogueTrack) -> str:
    """Return the first problem with `track` that does not depend on the runtime, or an empty string."""
    if is_commentary_track(track):
        return "commentary"
    if compute_foreign_fraction([cue.text for cue in track.cues]) >= MIXED_TRACK_FRACTION:
        return "not in English"
    return track.damage or describe_censoring(track.cues)


def measure_coverage(data_directory: Path) -> None:
    with LABELS_PATH.open(encoding="utf-8") as file:
        labelled_ids = {row["imdb_id"] for row in csv.DictReader(file)}
    totals: Counter[tuple[str, bool]] = Counter()
    rejected: Counter[tuple[str, bool]] = Counter()
    for imdb_id, track, runtime in iterate_tracks(data_directory):
        content_problem = find_content_problem(track)
        for has_runtime in (True, False) if runtime else (False,):
            known_runtime = runtime if has_runtime else None
            problem = content_problem or describe_missing_dialogue(track.cues, known_runtime)
            problems = {"Not whole" if imdb_id in labelled_ids else "Whole": problem}
            if problem and imdb_id not in labelled_ids:
                print(f"{imdb_id}, {'with' if has_runtime else 'no'} runtime: {problem}")
            elif imdb_id not in labelled_ids:
                for name, span in REMOVED_SPANS.items():
                    problems[name] = describe_missing_dialogue(remove_span(track.cues, *span), known_runtime)
            for name, case_problem in problems.items():
                totals[name, has_runtime] += 1
                rejected[name, has_runtime] += bool(case_problem)
    print("\n| Files | Refused, with the catalogue's runtime | With no runtime |\n|---|---|---|")
    for name in ("Whole", "Not whole", *REMOVED_SPANS):
        counts = [(rejected[name, has_runtime], totals[name, has_runtime]) for has_runtime in (True, False)]
        cells = [f"{count:,} of {total:,} ({count / total:.1%})" for count, total in counts]
        print(f"| {name} | {' | '.join(cells)} |")


def remove_span(cues: list[Cue], start_fraction: float, end_fraction: float) -> list[Cue]:
    start, end = start_fraction * cues[-1].start, end_fraction * cues[-1].start
    return [cue for cue in cues if not start <= cue.start <= end] or cues[:1]


def measure_censoring(data_directory: Path) -> None:
    profane_tracks = (
        track
        for imdb_id, track, runtime in iterate_tracks(data_directory)
        if int(imdb_id[2:]) % 5
        and not (describe_missing_dialogue(track.cues, runtime) or find_content_problem(track))
        if sum(word.severity != "mild" for cue in track.cues for word in find_profanity(cue.text))
        >= MIN_PROFANE_WORDS
    )
    tracks = list(islice(profane_tracks, PROFANE_FILM_COUNT))
    print(f"\n| Style | Recommended to `teen`, of {len(tracks)} | Partial |\n|---|---|---|")
    for name, censor in CENSOR_STYLES.items():
        with tempfile.TemporaryDirectory() as directory:
            paths = [Path(directory, f"track{index}.en.srt") for index in range(len(tracks))]
            for path, track in zip(paths, tracks, strict=True):
                write_srt(path, [replace(cue, text=censor_text(cue.text, censor)) for cue in track.cues])
            arguments = ["screen", "--json", "--profile", "teen", *map(str, paths)]
            output, _ = time_command(arguments, env=build_isolated_environment(Path(directory, "data")))
        results = [json.loads(line) for line in output.splitlines()]
        recommended_count = sum(result["verdict"] == "recommended" for result in results)
        partial_count = sum(result["status"] == "partial" for result in results)
        print(f"| `{name}` | {recommended_count} | {partial_count} |", flush=True)


def censor_text(text: str, censor: Callable[[str], str]) -> str:
    for word in reversed(find_profanity(text)):
        if word.severity != "mild":
            text = text[: word.start] + censor(text[word.start : word.end]) + text[word.end :]
    return text


def write_srt(path: Path, cues: list[Cue]) -> None:
    file = pysubs2.SSAFile()
    file.extend(pysubs2.SSAEvent(round(cue.start * 1000), round(cue.end * 1000), cue.text) for cue in cues)
    file.save(str(path), keep_ssa_tags=True)


def main() -> None:
    measurements = {"coverage": measure_coverage, "censoring": measure_censoring}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the directory of the training data")
    parser.add_argument("--only", choices=measurements, help="run one measurement")
    options = parser.parse_args()
    for name in [options.only] if options.only else measurements:
        measurements[name](options.data)


if __name__ == "__main__":
    main()
