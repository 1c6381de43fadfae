import csv
import io
import shutil
import zipfile

import pysubs2
import pytest
from django.core.management import CommandError

from recommender.catalogue.scores import rescore_film
from recommender.models import ExportDirectory, Film, FindingRecord, Override, Profile, Source
from recommender.players.refresh import refresh_exports
from tests.support.films import (
    CLEAN_LINES,
    PROFANE_LINE,
    SAMPLE_TRAILER,
    build_feature_video,
    build_nfo,
    build_srt,
    make_clean_film,
    make_film_directory,
    make_series_directory,
)
from tests.support.kodi_edl import CUT, MUTE, get_action_at, read_edl

pytestmark = pytest.mark.django_db

PROFANE_LINES = [PROFANE_LINE, "Oh, hell, the cake is burnt.", "This is bullshit."]
STRONG_LINE_SECONDS, MILD_LINE_SECONDS, MODERATE_LINE_SECONDS = 531, 536, 541
"""A time within each of `PROFANE_LINES`."""


@pytest.fixture
def profane_film(index_library, library):
    files = {
        "Rude (2020).mp4": build_feature_video(),
        "Rude (2020).en.srt": build_srt(CLEAN_LINES, PROFANE_LINES),
    }
    make_film_directory(library, "Rude (2020)", files | {"movie.nfo": build_nfo()})
    make_clean_film(library, "=Meadow (2020)")
    index_library()
    film = Film.objects.get(title="Rude", year=2020)
    film.sources.filter(source_type="feature").update(
        status="whole"
    )  # A black video's findings would not count.
    feature = film.sources.get(source_type="feature")
    FindingRecord.objects.create(source=feature, category="violence", label="gun", score=0.9, start=2, end=3)
    return film


def read_exported_edl(directory):
    return read_edl((directory / "Rude (2020)" / "Rude (2020).edl").read_text())


def read_exported_lines(directory):
    subtitles = pysubs2.load(directory / "Rude (2020)" / "Rude (2020).en.matinee.srt")
    return [event.text for event in subtitles][101:104]


def read_allowed_titles(directory):
    with (directory / "matinee-allowed.csv").open(encoding="utf-8-sig") as file:
        return [row["title"] for row in csv.DictReader(file)]


def read_all_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_episodes_are_listed_and_edited_separately(index_library, run_command, library, tmp_path):
    episodes = {"Season 1/S01E01 - Harvest.srt": (), "Season 1/S01E02 - Quarrel.srt": [PROFANE_LINE]}
    make_series_directory(library, "Hedgerow (2020)", episodes)
    index_library()
    profile, output = Profile.objects.create(name="Sam", preset="child"), tmp_path / "export"
    run_command("export_player", output, "--profile", "Sam")
    assert read_allowed_titles(output) == ["Harvest"]
    (edl_path,) = output.rglob("*.edl")
    assert edl_path == output / "Hedgerow (2020)/Season 1/S01E02 - Quarrel.edl"
    assert get_action_at(read_edl(edl_path.read_text()), STRONG_LINE_SECONDS) == MUTE

    Override.objects.create(profile=profile, film=Film.objects.get(type="series"), allowed=False)
    refresh_exports()
    assert read_allowed_titles(output) == []


def test_sidecars_follow_each_profiles_limits(profane_film, run_command, tmp_path, library):
    before = read_all_files(library)
    for profile, actions, lines in (
        ("young", [CUT, MUTE, MUTE, MUTE], ["What the **** are you doing?", "Oh, ****, the cake is burnt."]),
        ("teen", [None, MUTE, None, None], ["What the **** are you doing?", PROFANE_LINES[1]]),
    ):
        run_command("export_player", tmp_path / profile, "--profile", profile)
        entries = read_exported_edl(tmp_path / profile)
        assert [
            get_action_at(entries, second)
            for second in (2.5, STRONG_LINE_SECONDS, MILD_LINE_SECONDS, MODERATE_LINE_SECONDS)
        ] == actions
        assert get_action_at(entries, 100) is None
        assert read_exported_lines(tmp_path / profile)[:2] == lines
    assert read_all_files(library) == before


def test_masked_subtitles_keep_line_breaks_and_slang_is_muted(index_library, library, run_command, tmp_path):
    lines = ["What the fuck\nare you doing?", "- Good morning.\n- Hello.", "Morning,\nknobhead."]
    make_film_directory(
        library,
        "Rude (2020)",
        {"Rude (2020).en.srt": build_srt(CLEAN_LINES, lines), "movie.nfo": build_nfo()},
    )
    index_library()
    run_command("export_player", tmp_path / "out", "--profile", "child")
    expected = [r"What the ****\Nare you doing?", r"- Good morning.\N- Hello.", r"Morning,\N****."]
    assert read_exported_lines(tmp_path / "out") == expected
    entries = read_exported_edl(tmp_path / "out")
    assert [get_action_at(entries, second) for second in (531, 536, 541)] == [MUTE, None, MUTE]


def test_an_edl_does_not_allow_a_film_but_a_parent_does(profane_film, run_command, child, tmp_path):
    output = run_command("export_player", tmp_path / "out", "--profile", "child")
    assert "=Meadow (2020): its pictures have not been screened" in output
    assert read_allowed_titles(tmp_path / "out") == ["'=Meadow"]
    Override.objects.create(profile=child.profile, film=profane_film, allowed=True)
    Override.objects.create(profile=child.profile, film=Film.objects.get(title="=Meadow"), allowed=False)
    run_command("export_player", tmp_path / "out", "--profile", "child", "--overwrite")
    assert read_allowed_titles(tmp_path / "out") == ["Rude"]
    playlist = (tmp_path / "out" / "matinee-allowed.m3u").read_text().splitlines()
    assert playlist == [
        "#EXTM3U",
        "#EXTINF:-1,Rude (2020)",
        profane_film.sources.get(source_type="feature").path,
    ]


def test_a_dismissed_flag_is_neither_skipped_nor_masked(profane_film, run_command, tmp_path):
    FindingRecord.objects.filter(label="gun").update(review_status="dismissed")
    FindingRecord.objects.filter(text=PROFANE_LINES[2]).update(review_status="dismissed")
    run_command("export_player", tmp_path / "out", "--profile", "child")
    entries = read_exported_edl(tmp_path / "out")
    assert [
        get_action_at(entries, second) for second in (2.5, STRONG_LINE_SECONDS, MODERATE_LINE_SECONDS)
    ] == [
        None,
        MUTE,
        None,
    ]
    assert read_exported_lines(tmp_path / "out")[2] == PROFANE_LINES[2]


def test_low_confidence_finding_is_cut_only_if_the_film_may_exceed_the_limit(
    profane_film, run_command, tmp_path
):
    FindingRecord.objects.filter(label="gun").update(score=0.6)
    for level, action in ((2, None), (6, CUT)):
        Film.objects.filter(pk=profane_film.pk).update(admin_levels={"violence": level})
        rescore_film(profane_film.pk)
        run_command("export_player", tmp_path / "out", "--profile", "child", "--overwrite")
        assert get_action_at(read_exported_edl(tmp_path / "out"), 2.5) == action


def test_existing_file_is_replaced_only_with_overwrite(profane_film, run_command, tmp_path):
    run_command("export_player", tmp_path / "out", "--profile", "child")
    assert "0 added, 0 changed" in run_command("export_player", tmp_path / "out", "--profile", "child")
    existing_edl = tmp_path / "out" / "Rude (2020)" / "Rude (2020).edl"
    existing_edl.write_text("1 2 0\n")
    with pytest.raises(CommandError, match="not written"):
        run_command("export_player", tmp_path / "out", "--profile", "child")
    assert existing_edl.read_text() == "1 2 0\n"
    run_command("export_player", tmp_path / "out", "--profile", "child", "--overwrite")
    assert get_action_at(read_exported_edl(tmp_path / "out"), STRONG_LINE_SECONDS) == MUTE


def test_uncreatable_directory_is_reported(profane_film, run_command, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(CommandError, match="not written"):
        run_command("export_player", tmp_path / "file", "--profile", "child")


def test_exported_files_are_not_imported(profane_film, run_command, index_library, library, run_screen):
    sources, films = Source.objects.count(), Film.objects.count()
    run_command("export_player", library, "--profile", "child")
    run_command("export_player", library / "for the child", "--profile", "child")
    assert get_action_at(read_exported_edl(library), STRONG_LINE_SECONDS) == MUTE
    index_library()
    assert (Source.objects.count(), Film.objects.count()) == (sources, films)
    renamed = make_film_directory(library, "Renamed (2020)", {"movie.nfo": build_nfo()})
    shutil.copy(library / "Rude (2020)" / "Rude (2020).en.matinee.srt", renamed / "Renamed.en.srt")
    assert run_screen(renamed)["verdict"] == "unscreened"


def test_edl_times_are_relative_to_each_part(index_library, library, run_command, tmp_path):
    line = f"1\n00:00:06,000 --> 00:00:07,000\n{PROFANE_LINE}\n\n"
    parts = {f"Long (2020) cd{part}.mp4": SAMPLE_TRAILER.read_bytes() for part in (1, 2)}
    make_film_directory(library, "Long (2020)", parts | {"Long (2020).en.srt": line})
    index_library()
    first_length = Source.objects.get(source_type="feature", part_number=1).duration
    run_command("export_player", tmp_path / "out", "--profile", "child")
    entries = read_edl((tmp_path / "out" / "Long (2020)" / "Long (2020) cd2.edl").read_text())
    assert [get_action_at(entries, second - first_length) for second in (6.5, 8)] == [MUTE, None]


def test_sidecar_names_follow_player_conventions(index_library, library, run_command, tmp_path):
    same_stem_videos = {f"Twin (2020).{suffix}": SAMPLE_TRAILER.read_bytes() for suffix in ("mp4", "m4v")}
    make_film_directory(library, "Twin (2020)", same_stem_videos)
    (library / "Loose (2020).en.sdh.srt").write_text(build_srt(CLEAN_LINES, PROFANE_LINES))
    index_library()
    for second, video in zip((1, 30), Source.objects.filter(source_type="feature"), strict=True):
        FindingRecord.objects.create(
            source=video, category="violence", label="gun", score=1, start=second, end=second + 1
        )
    run_command("export_player", tmp_path / "out", "--profile", "child")
    entries = read_edl((tmp_path / "out" / "Twin (2020)" / "Twin (2020).edl").read_text())
    assert [get_action_at(entries, second) for second in (1.5, 10, 30.5)] == [CUT, None, CUT]
    assert (
        get_action_at(read_edl((tmp_path / "out" / "Loose (2020).edl").read_text()), STRONG_LINE_SECONDS)
        == MUTE
    )


def test_a_parent_downloads_the_files_of_one_film(profane_film, parent, child):
    url = f"/profiles/{child.profile.pk}/films/{profane_film.pk}/player.zip"
    assert url in parent.get(profane_film.get_absolute_url()).text
    files = zipfile.ZipFile(io.BytesIO(parent.get(url).getvalue()))
    assert get_action_at(read_edl(files.read("Rude (2020).edl").decode()), STRONG_LINE_SECONDS) == MUTE
    assert child.get(url).status_code == 403
    assert 'filename="Rude (2020) for Child.zip"' in parent.get(url)["Content-Disposition"]


def test_the_download_for_an_unreadable_film_names_the_problem(index_library, library, parent, child):
    make_film_directory(library, "Broken (2020)", {"Broken (2020).en.srt": b"\0\1"})
    index_library()
    film = Film.objects.get(title="Broken", year=2020)
    page = parent.get(f"/profiles/{child.profile.pk}/films/{film.pk}/player.zip").text
    assert "could not be checked in full: Broken (2020).en.srt: " in page


def test_lines_of_an_avoided_topic_are_muted_and_masked(
    index_library, library, parent, run_command, tmp_path
):
    lines = ["He committed suicide.", "Good morning."]
    nfo = build_nfo().replace("</movie>", "<tag>suicide</tag></movie>")
    make_film_directory(
        library, "Rude (2020)", {"Rude (2020).en.srt": build_srt(CLEAN_LINES, lines), "movie.nfo": nfo}
    )
    index_library()
    Profile.objects.create(account=parent.account, name="Sam", preset="adult", avoided_topics=["suicide"])
    output = run_command("export_player", tmp_path / "output", "--profile", "Sam")
    assert "an avoided topic, suicide, was found" in output
    assert read_allowed_titles(tmp_path / "output") == []
    assert read_exported_lines(tmp_path / "output")[:2] == ["****", "Good morning."]
    assert get_action_at(read_exported_edl(tmp_path / "output"), STRONG_LINE_SECONDS) == MUTE


def test_a_refresh_follows_changes_and_replaces_only_its_own_files(
    profane_film, run_command, child, tmp_path
):
    directory = tmp_path / "out"
    run_command("export_player", directory, "--profile", "Child")
    titles, (edl_path,) = read_allowed_titles(directory), directory.rglob("*.edl")
    Override.objects.create(profile=child.profile, film=profane_film, allowed=True)
    refresh_exports()
    assert len(read_allowed_titles(directory)) == len(titles) + 1

    subtitle_path = edl_path.with_suffix(".en.matinee.srt")
    subtitle_path.write_text("edited by a parent")
    Profile.objects.filter(pk=child.profile.pk).update(preset="adult")
    refresh_exports()
    assert not edl_path.exists() and subtitle_path.read_text() == "edited by a parent"

    directory.rename(tmp_path / "unmounted")
    refresh_exports()
    assert not directory.exists() and "missing" in ExportDirectory.objects.get().problems[0]
    run_command("export_player", directory, "--profile", "Child", "--once")
    assert not ExportDirectory.objects.exists()
