"""Time the commands that no other benchmark times: python -m benchmarks.commands --data DIR

Each runs on a copy of the small and the large installation of `benchmarks.pages`.
"""

import csv
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import MANAGE_COMMAND, build_isolated_environment, time_command
from benchmarks.pages import SIZES, open_installations
from tests.support.fake_jellyfin import FakeJellyfin
from tests.support.installation import create_temporary_postgresql

BENCHMARK_BY_COMMAND = {
    "clean_copy": "clean_copy",
    "import_library": "library",
    "make_trailer": "previews",
    "screen": "video",
    "segment": "segment",
    "serve": "pages",
    "sync": "sync",
    "worker": "workers",
}
UNTIMED_COMMANDS = {"train", "evaluate"}
"""They rebuild and measure the shipped models, from data sets that no installation has."""
INPUT_ROW_COUNTS = {"small": 50, "large": 5_000}
"""The number of rows in the rating export and the review table."""
SLOW_COMMAND_LINES = {"export", "import_movielens MOVIELENS", "reindex --stage taste"}
"""`--short` omits these."""
COMMAND_LINES = (
    "check",
    "backup BACKUP",
    "export --owned",
    "export",
    "export_player OUTPUT --profile parent/Child --once",
    "tag_jellyfin JELLYFIN --profile parent/Child",
    "recommend RATINGS",
    "import_ratings RATINGS",
    "import_reviews REVIEWS",
    "import_movielens MOVIELENS",
    "reindex --stage taste",
    "restore BACKUP",
    "move_to_postgresql",
)
"""Each word in capitals is replaced with a path or an address."""


def check_command_coverage() -> None:
    """Exit if some command of Matinee is neither timed nor in `UNTIMED_COMMANDS`."""
    paths = Path(MANAGE_COMMAND[1]).parent.glob("recommender/management/commands/[a-z]*.py")
    known_names = {line.split()[0] for line in COMMAND_LINES} | BENCHMARK_BY_COMMAND.keys() | UNTIMED_COMMANDS
    if missing_names := {path.stem for path in paths} - known_names:
        sys.exit(f"No benchmark times these commands: {', '.join(sorted(missing_names))}")


def write_input_files(directory: Path, movielens_directory: Path, row_count: int) -> None:
    """Write `ratings.csv`, in the format of IMDb's export, and `reviews.csv`, each with `row_count` films."""
    with (movielens_directory / "links.csv").open(encoding="utf-8") as file:
        imdb_ids = [f"tt{row['imdbId']:0>7}" for row in csv.DictReader(file)][:row_count]
    review = "A warm story with a few tense scenes, and a fight near the end. " * 10
    tables = {
        "ratings": [("Const", "Your Rating"), *((pk, index % 10 + 1) for index, pk in enumerate(imdb_ids))],
        "reviews": [("imdb_id", "text"), *((pk, review) for pk in imdb_ids)],
    }
    for name, rows in tables.items():
        with (directory / f"{name}.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows(rows)


def time_commands(installation_directory: Path, movielens_directory: Path, is_short: bool) -> None:
    """Print a row for each command line. `move_to_postgresql` needs a server in `DATABASE_URL`."""
    size = installation_directory.name
    with (
        tempfile.TemporaryDirectory() as directory,
        FakeJellyfin() as jellyfin,
        create_temporary_postgresql(os.environ.get("DATABASE_URL")) as postgresql_url,
    ):
        data_directory = shutil.copytree(installation_directory, Path(directory, "data"))
        write_input_files(Path(directory), movielens_directory, INPUT_ROW_COUNTS[size])
        for index in range(INPUT_ROW_COUNTS[size]):
            jellyfin.add_movie([(f"/films/{index}/film.mkv", 1)])
        values = {
            "BACKUP": f"{directory}/backup.zip",
            "OUTPUT": f"{directory}/output",
            "RATINGS": f"{directory}/ratings.csv",
            "REVIEWS": f"{directory}/reviews.csv",
            "MOVIELENS": str(movielens_directory),
            "JELLYFIN": jellyfin.address,
        }
        for line in COMMAND_LINES:
            environment = build_isolated_environment(data_directory) | {"JELLYFIN_API_KEY": jellyfin.key}
            if line == "move_to_postgresql":
                environment["DATABASE_URL"] = postgresql_url
            if (is_short and line in SLOW_COMMAND_LINES) or (
                line == "move_to_postgresql" and not postgresql_url
            ):
                print(f"| `{line}` | {size} | Not run | | |")
                continue
            arguments = [values.get(word, word) for word in line.split()]
            _, usage = time_command(arguments, env=environment, stderr=subprocess.DEVNULL)
            print(f"| `{line}` | {size} | {usage.table_cells} |", flush=True)


def main() -> None:
    check_command_coverage()
    with open_installations(__doc__) as options:
        print("| Command | Installation | Time | CPU | Peak memory |\n" + "|---" * 5 + "|")
        time_commands(options.keep / SIZES[0], options.data / "ml-latest-small", options.short)
        time_commands(options.keep / SIZES[1], options.keep / SIZES[1], options.short)


if __name__ == "__main__":
    main()
