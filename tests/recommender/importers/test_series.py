"""Importing, screening, listing and exporting series."""

import json
import shutil

import pytest

from recommender.access.context import build_profile_context
from recommender.models import AmbiguousMatch, Film, FilmType, Override
from tests.support.clients import PIN, create_token_client, get_listed_titles
from tests.support.films import (
    CLEAN_LINES,
    EPISODE_CUE_COUNT,
    PROFANE_LINE,
    build_series_nfo,
    build_srt,
    create_file_tree,
    make_film_directory,
    make_series_directory,
)

EPISODES = {"Season 1/S01E01 - Harvest.srt": (), "Season 1/S01E02 - Quarrel.srt": [PROFANE_LINE]}


def list_allowed_episodes(profile):
    access = build_profile_context(profile)
    episodes = Film.objects.filter(type=FilmType.EPISODE).exclude(directory=None)
    return {
        film.title
        for film in episodes
        if access.allowed_mask[access.catalogue.metadata.find_rows([film.pk])[0]]
    }


def set_override(parent, child, title, decision):
    parent.post(
        f"/profiles/{child.profile.pk}/films/{Film.objects.exclude(directory=None).get(title=title).pk}/",
        {"word": decision, "pin": PIN},
    )


@pytest.fixture
def series_directory(library, index_library):
    directory = make_series_directory(library, "Hedgerow (2020)", EPISODES)
    index_library()
    return directory


def test_series_and_episodes_are_never_matched_to_films(library, run_command, db):
    create_file_tree(library, "Toy Story (1995)/Season 1/S01E01 - Heat (1995).mkv", "Up (2009) - S01E01.mkv")
    (library / "Toy Story (1995)/tvshow.nfo").write_text("<tvshow><imdbid>tt0114709</imdbid></tvshow>")
    assert "2 added" in run_command("import_library", library)
    assert "2 unchanged" in run_command("import_library", library)
    rows = Film.objects.exclude(directory=None).filter(is_sample=False)
    assert sorted(film.type for film in rows) == ["episode", "episode", "series", "series"]
    assert not any(film.details.imdb_id or film.original_copy_id or film.is_in_catalogue for film in rows)

    create_file_tree(library, "Films/Toy Story (1995).mkv")
    run_command("import_library", library)
    assert Film.objects.get(imdb_id="tt0114709").owned
    assert not AmbiguousMatch.objects.exists()


def test_lists_pages_api_and_export(series_directory, parent, child, run_command):
    series = Film.objects.get(type=FilmType.SERIES)
    assert get_listed_titles(child, "/recommended/") == ["Hedgerow"]
    first_title, *similar_titles = get_listed_titles(child, "/search/?q=hedgerow")
    assert first_title == "Hedgerow"
    assert {"Hedgerow", "Harvest", "Quarrel"}.isdisjoint(similar_titles)
    assert get_listed_titles(parent, "/recommended/?as=child&language=3") == ["Hedgerow"]
    assert get_listed_titles(parent, "/not-recommended/?as=child&type=episode") == ["Quarrel"]
    assert "Only 1 of its 2 episodes" in parent.get(f"{series.get_absolute_url()}?as=child").text
    for episode in series.episodes.all():
        assert series.get_absolute_url() in parent.get(episode.get_absolute_url()).text

    api = create_token_client(parent.profile)
    (listed,) = api.get("/api/recommendations?owned=1&as=child").json()["films"]
    assert [listed[key] for key in ("type", "season", "episode_count", "allowed_episode_count")] == [
        "series",
        None,
        2,
        1,
    ]
    episodes = api.get(f"/api/films?series_id={series.pk}&as=child").json()["films"]
    exported = list(map(json.loads, run_command("export", "--owned").splitlines()))
    keys = ("type", "series", "season", "episode", "verdict")
    expected = [
        ["episode", "Hedgerow", 1, 1, "recommended"],
        ["episode", "Hedgerow", 1, 2, "not_recommended"],
    ]
    assert [[film[key] for key in keys] for film in episodes] == expected
    assert [[film[key] for key in keys] for film in exported] == [
        ["series", None, None, None, "not_recommended"],
        *expected,
    ]


def test_allowed_series_withholds_an_episode_until_it_is_screened(
    series_directory, library, parent, child, run_command
):
    set_override(parent, child, "Hedgerow", "allow")
    (series_directory / "S01E03 - Picnic.srt").write_text(build_srt(CLEAN_LINES, (), EPISODE_CUE_COUNT))
    (series_directory / "S01E04 - Stream.strm").write_text("https://example.org/stream")
    run_command("import_library", library)
    assert list_allowed_episodes(child.profile) == {"Harvest", "Quarrel"}
    run_command("reindex")
    assert list_allowed_episodes(child.profile) == {"Harvest", "Quarrel", "Picnic"}


def test_stricter_certificate_applies_and_survives_an_edit(series_directory, index_library, child):
    episode_nfo = series_directory / "Season 1/S01E01 - Harvest.nfo"
    episode_nfo.write_text(build_series_nfo("TV-PG-V", "episodedetails"))
    index_library()
    episode = Film.objects.get(series__isnull=False, episode=1)
    assert (episode.certificate, episode.score.descriptors[0][0]) == ("TV-PG-V", "violence")

    (series_directory / "tvshow.nfo").write_text(build_series_nfo("TV-14"))
    index_library()
    (series_directory / "tvshow.nfo").unlink()
    (series_directory / "S01E03.srt").write_text(build_srt(CLEAN_LINES, (), EPISODE_CUE_COUNT))
    index_library()
    assert set(Film.objects.exclude(series=None).values_list("certificate", flat=True)) == {"TV-14"}


def test_admin_certificate_on_a_series_withholds_its_episodes_at_once(
    series_directory, parent, child, run_command
):
    series = Film.objects.get(type=FilmType.SERIES)
    form = {"certificate": "R", "certificate_was": "", "displayed": "TV-Y"}
    parent.post(f"/films/{series.pk}/certificate/", form)
    assert list_allowed_episodes(child.profile) == set()
    run_command("reindex")
    assert set(series.episodes.values_list("certificate", flat=True)) == {"R"}


def rename_series(directory):
    directory.rename(directory.with_name("Other Name"))


def move_episode_to_other_series(directory):
    (directory.parent / "Other (2001)").mkdir()
    next(directory.rglob("*Harvest.srt")).rename(directory.parent / "Other (2001)/S05E05 - Harvest.srt")


def rename_episode_as_film(directory):
    next(directory.rglob("*Harvest.srt")).rename(directory.parent / "Harvest (2020).srt")


def replace_with_new_files(directory):
    shutil.rmtree(directory)
    make_series_directory(directory.parent / "Disk 2", "Hedgerow (2020)", {"Hedgerow 1x01.srt": ()})


@pytest.mark.parametrize("denied_title", ["Hedgerow", "Harvest"])
@pytest.mark.parametrize(
    "change_files",
    [rename_series, move_episode_to_other_series, rename_episode_as_film, replace_with_new_files],
)
def test_denial_survives(library, run_command, parent, denied_title, change_files):
    directory = make_series_directory(library, "Hedgerow (2020)", {"Season 1/S01E01 - Harvest.srt": ()})
    run_command("import_library", library)
    Override.objects.create(
        profile=parent.profile,
        film=Film.objects.exclude(directory=None).get(title=denied_title),
        allowed=False,
    )
    change_files(directory)
    run_command("import_library", library)
    access = build_profile_context(parent.profile)  # It has no limits, so only a denial can withhold.
    metadata = access.catalogue.metadata
    assert (metadata.owned_mask & ~metadata.series_mask).sum() == 1
    assert not (metadata.owned_mask & access.allowed_mask).any()


def test_files_that_were_imported_as_films_become_episodes(library, run_command, parent):
    create_file_tree(library, "Hedgerow/Pilot.mkv", "Hedgerow/Finale.mkv")
    run_command("import_library", library)
    Override.objects.create(
        profile=parent.profile, film=Film.objects.get(directory__endswith="Pilot.mkv"), allowed=False
    )
    create_file_tree(library, "Hedgerow/tvshow.nfo")
    run_command("import_library", library)
    assert list_allowed_episodes(parent.profile) == {"Finale"}
    assert not Film.objects.filter(type=FilmType.MOVIE, is_sample=False).exclude(directory=None).exists()


def test_one_series_in_two_directories_and_its_removal(library, run_command, db):
    paths = [
        "A/Hedgerow/S01E01.mkv",
        "B/Hedgerow.S02E01.mkv",
        "B/Hedgerow (1963)/S01E01.mkv",
        "Up (2009).mkv",
    ]
    create_file_tree(library, *paths)
    run_command("import_library", library)
    series = Film.objects.filter(type=FilmType.SERIES)
    assert {str(film): film.episodes.count() for film in series} == {"Hedgerow": 2, "Hedgerow (1963)": 1}
    shutil.rmtree(library / "B")
    run_command("import_library", library)
    assert {str(film): film.owned for film in series.all()} == {"Hedgerow": True, "Hedgerow (1963)": False}


@pytest.mark.parametrize(
    ("path", "tvdb_id", "is_kept"),
    [("A/Hedgerow", 1, True), ("B/Hedgerow", 1, True), ("B/Hedgerow", None, False), ("A/Hedgerow", 2, False)],
)
def test_possible_namesake_does_not_inherit_an_allowance(
    library, run_command, parent, path, tvdb_id, is_kept
):
    files = {"S01E01.mkv": "first", "tvshow.nfo": "<tvshow><tvdbid>1</tvdbid></tvshow>"}
    make_film_directory(library, "A/Hedgerow", files)
    run_command("import_library", library)
    Override.objects.create(profile=parent.profile, film=Film.objects.get(type=FilmType.SERIES), allowed=True)
    create_file_tree(library / path, "S01E02.mkv")
    (library / path / "tvshow.nfo").write_text(f"<tvshow><tvdbid>{tvdb_id or ''}</tvdbid></tvshow>")
    run_command("import_library", library)
    assert Override.objects.exists() == is_kept


def test_screen_tells_short_episodes_from_truncated_ones(tmp_path, run_screen):
    def build_episode(minutes, seed=0):
        return build_srt(CLEAN_LINES, cue_count=12 * minutes - 8, seed=seed)

    files = {f"Season 1/{number:02}.srt": build_episode(7, number) for number in (1, 2, 3)}
    files |= {f"Season 2/{number:02}.srt": build_episode(22, number) for number in (1, 2)}
    files |= {"Season 2/03.srt": build_episode(11), "tvshow.nfo": build_series_nfo()}
    files |= {"Season 3/01.srt": build_episode(21), "Season 3/02.srt": build_episode(11)}
    slot_nfo = "<episodedetails><runtime>30</runtime></episodedetails>"
    directory = make_film_directory(
        tmp_path, "Fargo (1996)", files | {"Season 3/01.nfo": slot_nfo, "Season 3/02.nfo": slot_nfo}
    )
    report = run_screen(directory)
    assert [report[key] for key in ("type", "status", "verdict", "imdb_id")] == [
        "series",
        "partial",
        "not_recommended",
        None,
    ]
    partial = {
        (item["season"], item["episode"]) for item in report["episodes"] if item["status"] != "screened"
    }
    withheld = {
        (item["season"], item["episode"]) for item in report["episodes"] if item["verdict"] != "recommended"
    }
    assert partial == withheld == {(2, 3), (3, 2)}

    episode = run_screen(directory / "Season 1/02.srt")
    assert [episode[key] for key in ("type", "series", "episode", "certificate", "status")] == [
        "episode",
        "Fargo",
        2,
        "TV-Y",
        "screened",
    ]
    assert len(run_screen(directory / "Season 1")["episodes"]) == 3
