"""Time a first and an unchanged `sync` of 10,000 items, against each stand-in server on loopback.

Run `python -m benchmarks.sync`. It needs no data. Each time covers a whole `sync` command with its start-up,
and the stand-in's own work, which runs in this process.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

from benchmarks.measure import set_up_django, time_command
from tests.support.fake_jellyfin import FakeJellyfin
from tests.support.fake_plex import FakePlex

EPISODE_FRACTION = 0.1
EPISODES_PER_SERIES = 20
WITHHELD_INTERVAL = 50
"""Every 50th video is withheld, so that nearly every film needs a write."""


def create_library(root: Path, item_count: int) -> tuple[list[Path], set[Path]]:
    """Create placeholder videos with their rows and scores. Return all their paths, and the allowed ones."""
    from recommender.library.filesystem import compute_fingerprint
    from recommender.models import CatalogueState, Film, Source
    from tests.support.households import HARSH, MILD, store_scores

    paths, films, series = [], [], None
    for index in range(item_count):
        if index >= item_count * EPISODE_FRACTION:
            paths.append(root / f"Film {index}" / f"Film {index}.mkv")
            films.append(Film(title=f"Film {index}", directory=str(paths[-1].parent)))
        else:
            if index % EPISODES_PER_SERIES == 0:
                series = Film.objects.create(
                    type="series", title=f"Show {index}", directory=f"{root}/Show {index}"
                )
            paths.append(Path(series.directory, "Season 01", f"S01E{index}.mkv"))
            films.append(
                Film(type="episode", series=series, season=1, episode=index, directory=str(paths[-1]))
            )
        paths[-1].parent.mkdir(parents=True, exist_ok=True)
        paths[-1].write_text(str(index))
    Film.objects.bulk_create(films)
    Source.objects.bulk_create(
        Source(film=film, source_type="feature", path=str(path), fingerprint=compute_fingerprint(path))
        for film, path in zip(films, paths, strict=True)
    )
    store_scores([film.pk for film in films], MILD)
    store_scores([film.pk for film in films[::WITHHELD_INTERVAL]], HARSH)
    CatalogueState.renew_revision()
    return paths, set(paths) - set(paths[::WITHHELD_INTERVAL])


def measure_server(
    server: FakeJellyfin | FakePlex, root: Path, paths: list[Path], allowed: set[Path]
) -> None:
    from recommender.models import Profile
    from tests.support.households import create_connection, link_profile

    series_ids = {}
    for path in paths:
        files = [(f"/media/{path.relative_to(root)}", path.stat().st_size)]
        if path.parent.name != "Season 01":
            server.add_movie(files)
            continue
        if (name := path.parents[1].name) not in series_ids:
            series_ids[name] = server.add_series(f"/media/{name}", name)
        server.add_episode(series_ids[name], files)
    connection = create_connection(server)
    link_profile(connection, Profile.objects.create(name="Child", preset="child"), server.child_id)
    for label in ("First", "Unchanged"):
        server.writes.clear()
        start_cpu_seconds = time.process_time()
        _, usage = time_command(["sync"], env=os.environ | {"MATINEE_PLEX_TV_URL": server.address})
        server_cpu_seconds = time.process_time() - start_cpu_seconds
        visible = {
            root / path.removeprefix("/media/") for path in server.list_playable_paths(server.child_id)
        }
        if not visible <= allowed:
            raise SystemExit(f"{server.kind} shows {len(visible - allowed)} withheld videos")
        print(
            f"| {server.kind.capitalize()} | {label} | {usage.seconds:.1f} s | {usage.cpu_seconds:.1f} s "
            f"| {server_cpu_seconds:.1f} s | {len(server.writes):,} | {len(visible):,} of {len(allowed):,} |",
            flush=True,
        )
    connection.delete()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=10_000)
    item_count = parser.parse_args().items
    with tempfile.TemporaryDirectory() as directory:
        set_up_django(Path(directory, "data"))
        root = Path(directory, "library")
        paths, allowed = create_library(root, item_count)
        print("| Server | Sync | Time | CPU | Stand-in's CPU | Writes | Allowed videos shown |")
        print("|---" * 7 + "|")
        for server_class in (FakeJellyfin, FakePlex):
            with server_class() as server:
                measure_server(server, root, paths, allowed)


if __name__ == "__main__":
    main()
