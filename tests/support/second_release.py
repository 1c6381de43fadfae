"""Run as a program, fills an empty database at migration 0002, for the film in a directory."""

import json
import sys
import zlib

import django
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

from tests.support.films import PROFANE_LINE


def populate_database(directory):
    executor = MigrationExecutor(connection)
    others = [node for node in executor.loader.graph.leaf_nodes() if node[0] != "recommender"]
    targets = [*others, ("recommender", "0002_libraries_and_previews")]
    executor.migrate(targets)
    apps = executor.loader.project_state(targets).apps

    def create_row(model, **fields):
        return apps.get_model("recommender", model).objects.create(**fields)

    film = create_row(
        "Film",
        title="Meadow",
        key="meadow",
        year=2020,
        folder=directory,
        certificate="R",
        set_levels={"sex": 1},
    )
    # The estimate has four levels, and the inputs have the size of that release's record.
    estimate = {"levels": dict.fromkeys(["violence", "language", "fright", "sex"], 0), "sufficient": True}
    create_row("Score", film=film, status="screened", estimate=estimate, inputs=bytes(203))
    ambiguous = create_row("Film", title="Twin", key="twin", signature="1", certificate="R")
    create_row("Doubt", film=ambiguous, name="Twin", reason="its name gives no year", borrowed="R")
    create_row("Film", title="Toy Story", key="toystory", imdb_id="tt0114709", certificate="PG")
    source = create_row("Source", film=ambiguous, kind="speech", path="twin.mkv", state="whole")
    track = {
        "cues": [[1, 2, PROFANE_LINE]],
        "damage": "",
        "length": 9,
        "forced": False,
        "foreign": 0,
        "whisper": "",
    }
    create_row("Dialogue", source=source, maker="1", track=zlib.compress(json.dumps(track).encode()))


if __name__ == "__main__":
    django.setup()
    populate_database(sys.argv[1])
