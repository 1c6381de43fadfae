"""Edition labels, and the assignment of subtitles to editions."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recommender.library.file_names import is_same_edition
from recommender.library.film_files import load_film_files, read_edition_files
from recommender.library.scanner import scan_library
from tests.support.films import create_file_tree, make_film_directory


def scan_editions(root, *paths):
    return [
        read_edition_files(film_edition)
        for film_edition in scan_library(str(create_file_tree(root, *paths))).editions
    ]


@pytest.mark.parametrize(
    "path",
    [
        "Toy Story (1995) - 1080p",
        "Toy Story (1995) - [4K HDR]",
        "Toy Story (1995) - Theatrical Cut",
        "Toy Story (1995) - Kinofassung",
        "Toy Story (1995) - German Dubbed",
        "Toy Story (1995) - 4K Remaster",
        "Toy Story (1995) {edition-Remastered}",
        "Toy Story (1995) {edition-Theatrical}",
        "Toy Story (1995) Bluray-1080p Proper",
        "Toy Story (1995) WEBDL-2160p",
        "Toy Story (1995) (1)",
        "Toy Story (1995) [1080p] [BluRay] [5.1] [YTS.MX]",
        "Toy Story (1995) (1080p BluRay x265 HEVC 10bit AAC 5.1 Tigole)",
        "Toy Story (1995) {imdb-tt0114709} [IMAX HYBRID][Bluray-1080p][3D][DV HDR10][DTS 5.1][x264]-GRP",
        "Toy Story (1995) [tmdbid-862] - [AMZN][WEBDL-1080p v2][EAC3 Atmos 5.1][EN+DE][h264]-RlsGrp",
        "Toy Story (1995) [Remux-2160p][DV HDR10Plus][TrueHD Atmos 7.1]-FraMeSToR",
        "Toy Story (1995)-3d",
        "Toy Story (1995).3D.HSBS",
        "Toy Story 3D (1995)",
        "Toy.Story.1995.REMASTERED.1080p.BluRay.H264.AAC-RARBG",
        "Toy.Story.1995.2160p.UHD.BluRay.REMUX.HDR.HEVC.DTS-HD.MA.7.1-GRP",
        "Toy.Story.1995.MULTi.TRUEFRENCH.1080p.DSNP.WEB-DL.DDP5.1.H.264-GRP[TGx]",
        "Toy.Story.1995.German.DL.1080p.BluRay.x264.iNTERNAL-D-Z0N3",
        "Toy.Story.1995.720p.BrRip.x264.YIFY",
        "Toy.Story.1995.LIMITED.DVDRip.XviD-GRP/grp-toystory",
        "Toy Story (1995)/Toy Story HDR",
        "Toy Story (1995)/Toy Story-3d",
        "Toy Story (1995)/Toy Story_t00",
        "Toy Story (1995)/4K/movie",
        "Toy Story Collection/Toy Story (1995)",
        "DC/Toy Story (1995)",
        "PG Rated/Toy Story (1995)",
    ],
)
def test_neutral_label_is_standard_edition(tmp_path, path):
    (film,) = scan_editions(tmp_path, f"{path}.mkv")
    assert (film.details.title, film.details.year) == ("Toy Story", 1995)
    assert is_same_edition(film.edition, ""), film.edition


@pytest.mark.parametrize(
    "path",
    [
        "Toy Story (1995) {edition-X-Rated}",
        "Toy Story (1995) {edition-Recut}",
        "Toy Story {edition-Midnight} (1995)",
        "Toy Story (1995) {edition-1997}",
        "Toy Story (1995) {cut-Midnight}",
        "Toy Story (1995) - R-Rated Version",
        "Toy Story (1995) - Italian Cut",
        "Toy Story (1995) - Restored Cut",
        "Toy Story (1995) - Unrated Theatrical",
        "Toy Story (1995) - 4K HDR Midnight",
        "Toy Story (1995) - 1080p - Midnight",
        "Toy Story (1995) - Langfassung",
        "Toy Story (1995) - Режиссёрская версия",
        "Toy Story (1995) - 完全版",
        "Toy Story (1995) [Unrated]",
        "Toy Story (1995) (Midnight)",
        "Toy Story (1995) Midnight [Bluray-1080p][x264]-GRP",
        "Toy Story (1995) {edition-Remastered} - Midnight",
        "Toy Story (1995 Director's Cut)",
        "Toy.Story.1995.DC.1080p.BluRay.x264-GRP",
        "Toy.Story.1995.1080p.MIDNIGHT.BluRay.x264-GRP",
        "Toy.Story.1995.1080p.BluRay.x264.UNRATED-GRP",
        "Toy.Story.DC.1995.720p",
        "Toy Story uncut (1995)",
        "Toy Story - The Midnight Version (1995)",
        "Toy Story (Versione Integrale) (1995)",
        "Toy Story [Midnight] (1995)",
        "1995 - Toy Story - Unrated",
        "Toy Story (1995)/Toy Story - Unrated",
        "Toy Story (1995)/Toy Story Midnight",
        "Toy Story (1995)/Toy Story - Midnight (1995)",
        "Toy Story (1995)/Toy Story Midnight Cut (1995)",
        "Toy Story (1995)/grp-ts-unrated-1080p",
        "Toy Story (1995)/Unrated",
        "Toy Story (1995)/Recut/a",
        "Toy Story (1995)/Midnight/Toy Story (1995)",
        "Toy Story (1995)/Midnight/movie",
        "Toy Story (1995) - Midnight/Toy Story (1995) - 1080p",
        "Toy Story - Midnight/Toy Story (1995)",
        "Toy Story Unrated/Toy Story (1995)",
        "Director's Cuts/Toy Story (1995)",
        "Extended Editions/Toy Story (1995)/Toy Story (1995)",
    ],
)
def test_other_label_is_another_edition(tmp_path, path):
    (film,) = scan_editions(tmp_path, f"{path}.mkv")
    assert (film.details.title, film.details.year) == ("Toy Story", 1995)
    assert not is_same_edition(film.edition, "")


@pytest.mark.parametrize(
    ("element", "is_standard"),
    [
        ("<edition>Unrated</edition>", False),
        ("<edition>DIRECTORS_CUT</edition>", False),
        ("<title>Toy Story (Director's Cut)</title>", False),
        ("<title>Toy Story: Special Edition</title>", False),
        ("<originaltitle>Toy Story Redux</originaltitle>", False),
        ("<edition>THEATRICAL</edition>", True),
        ("<edition>NONE</edition>", True),
        ("<title>The Final Cut</title>", True),
    ],
)
def test_any_nfo_can_specify_the_edition(tmp_path, element, is_standard):
    files = {
        "a.mkv": "",
        "a.nfo": "<movie><year>1995</year></movie>",
        "movie.nfo": f"<movie>{element}</movie>",
    }
    film = load_film_files(make_film_directory(tmp_path, "Toy Story (1995) - 1080p", files))
    assert is_same_edition(film.edition, "") == is_standard


@pytest.mark.parametrize(
    ("edition", "other", "expected"),
    [
        ("Director's Cut", "DC 1080p", True),
        ("Extended Edition", "EXTENDED", True),
        ("Unrated", "Uncut", False),
        ("Italian Cut", "French Cut", False),
        ("Extended", "Extended Unrated", False),
        ("Noir", "Recut", False),
        ("完全版", "特別編", False),
    ],
)
def test_different_labels_are_different_editions(edition, other, expected):
    assert is_same_edition(edition, other) == expected


NEUTRAL_TERMS = st.lists(st.sampled_from(["1080p", "BluRay", "x264", "HDR", "DTS 5.1", "German"]), max_size=4)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(
    NEUTRAL_TERMS, NEUTRAL_TERMS, st.sampled_from(["Unrated", "DC", "Long Version"]), st.sampled_from(" .-")
)
def test_neutral_terms_never_hide_an_edition(before, after, label, separator):
    assert is_same_edition(separator.join(before + after), "")
    assert is_same_edition(separator.join([*before, label, *after]), label)


@pytest.mark.parametrize(
    ("video", "subtitles", "is_assigned"),
    [
        ("A (2020)", "A (2020).en.My Own Sync", True),
        ("A (2020)", "A (2020) - English SDH", True),
        ("A (2020)", "A.2020.720p.BluRay.x264-GRP.en", True),
        ("A (2020)", "A (2020).Extended.en", False),
        ("A (2020)", "A (2020) - Midnight.en", False),
        ("A (2020)", "A (2020) {edition-Midnight}.en", False),
        ("A (2020)", "Subs/Unrated/English", False),
        ("A (2020) - Midnight", "A (2020) - Midnight.en.sdh", True),
        ("A (2020) - Midnight", "Subs/2_English", True),
        ("A (2020) - Midnight", "A (2020).en", False),
        ("A (2020) - Midnight", "A.en", False),
        ("A (2020) - Midnight", "A.2020.720p.BluRay.x264-GRP", False),
        ("A (2020) - Midnight", "A (2020) - Noir.en", False),
        ("A (2020) - Midnight", "Subs/Theatrical", False),
        ("A (2020) - Extended", "A.2020.EXTENDED.720p.BluRay.x264-GRP.en", True),
        ("A (2020) - Extended", "A (2020) - Extended.theatrical.en", False),
        ("Bee uncut (2020)", "Bee (2020).en", False),
    ],
)
def test_subtitles_apply_only_to_their_edition(tmp_path, video, subtitles, is_assigned):
    (film,) = scan_editions(tmp_path, f"A (2020)/{video}.mkv", f"A (2020)/{subtitles}.srt")
    (source,) = (source for source in film.sources if source.path.suffix == ".srt")
    assert (source.part_count == 0) == is_assigned


def test_labelled_videos_are_grouped_with_their_film(tmp_path):
    names = ["Shrek", "Shrek-3d", "Shrek HDR", "Shrek uncut (2001)", "Shrek Midnight"]
    films = scan_editions(tmp_path, *(f"Shrek (2001)/{name}.mkv" for name in names))
    assert {(film.details.title, film.details.year) for film in films} == {("Shrek", 2001)}
    assert sorted(film.edition for film in films) == ["", "3d", "HDR", "Midnight", "uncut"]
