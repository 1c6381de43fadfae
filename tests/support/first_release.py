"""A script that fills an empty database with the first release's schema and data, for one film directory."""

import sys
import uuid
from pathlib import Path

import django
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

from tests.support.films import PROFANE_LINE


def populate_database(directory):
    executor = MigrationExecutor(connection)
    django_migrations = [node for node in executor.loader.graph.leaf_nodes() if node[0] != "recommender"]
    initial_migrations = [*django_migrations, ("recommender", "0001_initial")]
    executor.migrate(initial_migrations)
    apps = executor.loader.project_state(initial_migrations).apps

    def create_row(model, **fields):
        return apps.get_model(model if "." in model else f"recommender.{model}").objects.create(**fields)

    def create_source(kind, path, is_screened):
        fingerprint = f"{path.stat().st_size} {path.stat().st_mtime_ns} True"
        result_fields = (
            {"read_fingerprint": fingerprint, "read_version": "1", "state": "whole"} if is_screened else {}
        )
        return create_row(
            "Source", film=film, kind=kind, path=str(path), fingerprint=fingerprint, **result_fields
        )

    profile = create_row(
        "Profile", account=create_row("auth.User", username="parent", is_staff=True), name="Child"
    )
    film = create_row(
        "Film", title="Meadow", key="meadow", year=2020, folder=str(directory), set_levels={"sex": 1}
    )
    finding_fields = {
        "axis": "language",
        "label": "offensive",
        "score": 1,
        "start": 530,
        "end": 533,
        "text": PROFANE_LINE,
    }
    subtitles = create_source("subtitles", next(directory.glob("*.srt")), is_screened=True)
    finding = create_row("Evidence", source=subtitles, ruling="dismissed", **finding_fields)
    create_row("Action", batch=uuid.uuid4(), film=film, evidence=finding, before="open", after="dismissed")
    create_row("Opinion", profile=profile, film=film, stars=4.5)
    create_row("Override", profile=profile, film=film, allowed=False)
    create_source("feature", next(directory.glob("*.mp4")), is_screened=False)
    create_row("Job", film=film, stage="video")


if __name__ == "__main__":
    django.setup()
    populate_database(Path(sys.argv[1]))
