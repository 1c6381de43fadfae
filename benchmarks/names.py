"""Measure the parsing and matching of file names and NFOs, for every film in IMDb's catalogue.

Run `python -m benchmarks.names DIR`, where DIR contains catalogue.jsonl.xz and films.csv.xz.
"""

import argparse
import csv
import json
import lzma
import os
import random
import re
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import django

from classifiers.catalogue.films import CatalogueFilm, get_catalogue_film
from classifiers.core.formatting import make_search_key
from recommender.importers.contradictions import describe_nfo, find_contradiction
from recommender.library.editions import FilmEdition
from recommender.library.file_names import VideoRole, classify_video_role, is_same_edition, parse_stem
from recommender.library.film_files import read_edition_files
from recommender.library.nfo import FilmDetails

Record = dict[str, Any]

LIBRARY_NAME = parse_stem("Films")
EXAMPLE_COUNT = 12
NAMING_STYLES: dict[str, Callable[[str, int], str]] = {
    "Title (Year)": lambda title, year: f"{title} ({year})",
    "Radarr": lambda title, year: f"{title} ({year}) [Bluray-1080p][DTS 5.1][x264]-GRP",
    "Release": lambda title, year: ".".join(
        [*re.findall(r"[\w&-]+", title.replace("'", "")), f"{year}.720p.BluRay.x264-GRP"]
    ),
    "Year - Title": lambda title, year: f"{year} - {title}",
    "01 - Title (Year)": lambda title, year: f"01 - {title} ({year})",
    "Title": lambda title, year: title,
}


def count_outcomes(
    catalogue: list[Record], style: Callable[[str, int], str], title_field: str
) -> dict[str, list[str]]:
    """Return the file names in `style`, grouped by outcome."""
    from recommender.importers.matching import find_catalogue_films  # It imports Django's models.

    outcomes: dict[str, list[str]] = {}
    for film in catalogue:
        title = film[title_field]
        name = style(re.sub(r'[\\/:*?"<>|]', "", title.replace(": ", " - ")), film["year"])
        files = read_edition_files(FilmEdition(parse_stem(name), LIBRARY_NAME))
        match, candidates = find_catalogue_films(files)
        checks = {
            "title misparsed": make_search_key(files.names[0].title) != make_search_key(title),
            "taken for an extra": classify_video_role(name, LIBRARY_NAME) != VideoRole.FILM,
            "taken for another edition": not is_same_edition(files.edition, ""),
            "wrong match": match and match.imdb_id != film["imdb_id"],
            "ambiguous": candidates,
            "unmatched": not match and not candidates,
        }
        for outcome, has_occurred in checks.items():
            outcomes.setdefault(outcome, []).extend([name] if has_occurred else [])
    return outcomes


def read_descriptions(
    data_directory: Path, catalogue: list[Record]
) -> Iterator[tuple[str, dict[str, FilmDetails]]]:
    """Yield each dataset's name, and its description of each film by IMDb id."""
    yield (
        "catalogue.jsonl.xz",
        {
            film["imdb_id"]: FilmDetails(
                genres=tuple(film["genres"]), plot=film["plot"] or "", runtime=(film["runtime"] or 0) * 60
            )
            for film in catalogue
        },
    )
    with lzma.open(data_directory / "films.csv.xz", "rt", encoding="utf-8") as file:
        yield (
            "films.csv.xz",
            {
                row["imdb_id"]: FilmDetails(
                    genres=tuple(re.findall(r"[\w-]+", row["genres"])), plot=row["plot"]
                )
                for row in csv.DictReader(file)
            },
        )


def print_contradictions(source: str, nfos: dict[str, FilmDetails], is_verbose: bool) -> None:
    """Print the contradiction check's false positives on `nfos`, and its recall on swapped ones."""

    def check_nfo(nfo: FilmDetails, entry: CatalogueFilm) -> str:
        return find_contradiction(describe_nfo(nfo, is_standard_edition=True), entry, has_id=False)

    entries = list(filter(None, map(get_catalogue_film, nfos)))
    false_alarms = [
        f"{entry.title}: {reason}" for entry in entries if (reason := check_nfo(nfos[entry.imdb_id], entry))
    ]
    print(
        f"{source}: false alarms {len(false_alarms)} of {len(entries)}",
        *false_alarms * is_verbose,
        sep="\n  ",
    )
    rng = random.Random(0)
    all_nfos = list(nfos.values())
    trials = {
        "any film's NFO": (entries, all_nfos),
        "a horror film's NFO beside a G or PG film": (
            [entry for entry in entries if entry.certificate and entry.certificate.text in ("G", "PG")],
            [nfo for nfo in all_nfos if "Horror" in nfo.genres],
        ),
    }
    for trial, (targets, swapped) in trials.items():
        counts = Counter(bool(check_nfo(rng.choice(swapped), entry)) for entry in targets)
        print(f"{source}: {trial}: detected {counts[True]} of {len(targets)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--styles", nargs="*", choices=NAMING_STYLES, default=list(NAMING_STYLES))
    parser.add_argument("--titles", choices=("title", "original_title"), default="title")
    parser.add_argument("--verbose", action="store_true", help="print examples")
    arguments = parser.parse_args()
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "recommender.settings")
    django.setup()
    with lzma.open(arguments.data_directory / "catalogue.jsonl.xz") as file:
        catalogue = [json.loads(line) for line in file]
    for source, nfos in read_descriptions(arguments.data_directory, catalogue):
        print_contradictions(source, nfos, arguments.verbose)
    for style in arguments.styles:
        for outcome, names in count_outcomes(catalogue, NAMING_STYLES[style], arguments.titles).items():
            print(
                f"{style}: {outcome}: {len(names)}", *names[: EXAMPLE_COUNT * arguments.verbose], sep="\n  "
            )


if __name__ == "__main__":
    main()
