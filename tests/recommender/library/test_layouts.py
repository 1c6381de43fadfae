"""Grouping the files of Jellyfin, Plex and Kodi layouts into films, editions and parts."""

import pytest

from recommender.library.scanner import scan_library
from tests.support.films import create_file_tree
from tests.support.library_scans import get_skipped_text, scan_films


def test_loose_films_keep_their_own_files(tmp_path):
    alien = [
        "Alien (1979).mkv",
        "Alien (1979).en.srt",
        "Alien (1979)-poster.jpg",
        "Trailers/Alien (1979).mp4",
    ]
    others = ["Aliens (1986).mkv", "Aliens.1986.eng.srt", "Up (2009).en.srt", "English.srt", "poster.jpg"]
    assert scan_films(create_file_tree(tmp_path, *alien, *others)) == {
        "Alien (1979)": {
            "f Alien (1979).mkv",
            "s Alien (1979).en.srt",
            "p Alien (1979)-poster.jpg",
            "t Alien (1979).mp4",
        },
        "Aliens (1986)": {"f Aliens (1986).mkv", "s Aliens.1986.eng.srt"},
        "Up (2009)": {"s Up (2009).en.srt"},
    }
    assert get_skipped_text(tmp_path) == "English.srt: it is not named after a video beside it"


def test_collection_with_poster_is_not_a_film(tmp_path):
    create_file_tree(
        tmp_path / "Alien Collection",
        "folder.jpg",
        "Alien (1979)/a.mkv",
        "Aliens (1986)/b.mkv",
        "Extras/c.mkv",
    )
    assert scan_films(tmp_path) == {"Alien (1979)": {"f a.mkv"}, "Aliens (1986)": {"f b.mkv"}}


def test_editions_share_a_poster_and_never_subtitles(tmp_path):
    videos = ["A (2020).mkv", "A (2020) - Uncut.mkv", "A (2020) {edition-Noir}.mkv"]
    subtitles = ["A (2020).en.srt", "Subs/A (2020) - Uncut/2_English.srt", "Subs/English.srt"]
    create_file_tree(tmp_path / "A (2020)", *videos, *subtitles, "poster.jpg")
    shared = {"p poster.jpg", "s English.srt 0/3"}
    assert scan_films(tmp_path) == {
        "A (2020)": {"f A (2020).mkv", "s A (2020).en.srt", *shared},
        "A (2020) Uncut": {"f A (2020) - Uncut.mkv", "s 2_English.srt", *shared},
        "A (2020) Noir": {"f A (2020) {edition-Noir}.mkv", *shared},
    }


def test_editions_in_separate_directories(tmp_path):
    create_file_tree(
        tmp_path / "A (2020)", "Theatrical/a.mkv", "Theatrical/English.srt", "Extended/a.mkv", "reviews.csv"
    )
    assert scan_films(tmp_path) == {
        "A (2020) Theatrical": {"f a.mkv", "s English.srt", "r reviews.csv"},
        "A (2020) Extended": {"f a.mkv", "r reviews.csv"},
    }


@pytest.mark.parametrize("subtitles", ["A (2020) - Theatrical.srt", "A (2020).en.srt", "B (1990).srt"])
def test_subtitles_for_another_edition_or_film_are_marked_uncertain(tmp_path, subtitles):
    create_file_tree(tmp_path / "A (2020)", "A (2020) - Unrated.mkv", subtitles)
    assert f"s {subtitles} 0/1" in scan_films(tmp_path)["A (2020) Unrated"]


def test_misfiled_film_gets_no_directory_sidecars(tmp_path):
    create_file_tree(tmp_path / "Bambi (1942)", "Bambi (1942).mkv", "Saw (2004).mkv", "reviews.csv")
    assert scan_films(tmp_path) == {
        "Bambi (1942)": {"f Bambi (1942).mkv", "r reviews.csv"},
        "Saw (2004)": {"f Saw (2004).mkv"},
    }


@pytest.mark.parametrize(
    "pattern",
    [
        "A (2020)/A (2020)-cd{}",
        "A (2020)/A (2020) - pt{}",
        "A (2020)/A part {}",
        "A (2020)/Disc {}/movie",
        "A (2020) [disk{}]",
        "A/CD{}/A.2020",
        "A (2020) CD{}/movie",
        "A.2020.CD{}.XviD-GRP",
    ],
)
def test_parts_are_one_film(tmp_path, pattern):
    files = [f"{pattern.format(part)}{suffix}" for part in (1, 2) for suffix in (".avi", ".en.srt")]
    (found,) = scan_films(create_file_tree(tmp_path, *files)).items()
    assert (found[0], {(file[0], file[-3:]) for file in found[1]}) == (
        "A (2020)",
        {(source_type, part) for source_type in "fs" for part in ("1/2", "2/2")},
    )


@pytest.mark.parametrize("collection", ["", "Films/"])
@pytest.mark.parametrize("path", ["disk{0}/{1}/a.mkv", "Disk {0}/{1}.mkv", "Archive disc {0}/{1}.mkv"])
def test_the_disks_of_a_nas_are_not_parts(tmp_path, collection, path):
    names = ["Bambi (1942)", "Saw (2004)"]
    create_file_tree(tmp_path, *(collection + path.format(*item) for item in enumerate(names, 1)))
    assert sorted(scan_films(tmp_path)) == names
    assert not any(edition.part_count for edition in scan_library(str(tmp_path)).editions)


def test_video_ignores_another_films_orphaned_sidecars(tmp_path):
    create_file_tree(tmp_path / "Misc", "Saw (2004).mkv", "Bambi (2004).nfo", "Bambi (2004)-poster.jpg")
    (edition,) = scan_library(str(tmp_path)).editions
    assert (edition.nfos, edition.sidecars) == ([], [])


@pytest.mark.parametrize(("parts", "missing"), [([1], 2), ([2], 1), ([1, 3], 2)])
def test_a_missing_part_is_a_problem(tmp_path, parts, missing):
    (edition,) = scan_library(
        str(create_file_tree(tmp_path, *(f"A (2020)-cd{part}.avi" for part in parts)))
    ).editions
    assert f"part {missing} is missing" in edition.problems[0]
