"""Name parsing, file roles and NFO metadata of one film directory."""

import os

import pytest

from recommender.library.film_files import find_film_for_video, load_film_files, probe_runtime
from recommender.library.titles import Name, make_search_key, parse_film_name
from tests.support.films import SAMPLE_TRAILER, build_nfo, make_film_directory


@pytest.mark.parametrize(
    ("raw_name", "name"),
    [
        ("Heat (1995)", Name("Heat", 1995, None)),
        ("Heat (1995) [imdbid-tt0113277]", Name("Heat", 1995, "tt0113277")),
        ("Heat (1995) {imdb-tt0113277} {edition-Long}", Name("Heat", 1995, "tt0113277")),
        ("Matrix, The (1999)", Name("The Matrix", 1999, None)),
        ("Postman, The (Postino, Il) (1994)", Name("The Postman (Postino, Il)", 1994, None)),
        ("Atalante, L' (1934) [tmdbid-43904]", Name("L'Atalante", 1934, None, 43904)),
        ("I, Robot (2004)", Name("I, Robot", 2004, None)),
        ("2001 - A Space Odyssey (1968) - 4K", Name("2001 - A Space Odyssey", 1968, None)),
        ("[REC] (2007)", Name("[REC]", 2007, None)),
        ("1917", Name("1917", None, None)),
    ],
)
def test_parse_film_name(raw_name, name):
    assert parse_film_name(raw_name) == name


def test_keys_ignore_case_accents_and_punctuation():
    assert make_search_key("Amélie & Brødre: 3-10") == make_search_key("AMELIE and brodre 3:10")


def test_each_file_gets_its_role(tmp_path):
    roles = {
        "Extra Time (2020).mkv": "feature",
        "Extra Time (2020)-trailer.MP4": "trailer",
        "trailers/teaser.mov": "trailer",
        "Extra Time (2020).en.sdh.srt": "subtitles",
        "Subs/English.ass": "subtitles",
        "poster.jpg": "poster",
        "reviews.csv": "reviews",
    }
    ignored = [
        "Extra Time (2020)-trailer.en.srt",
        "Extra Time (2020)-featurette.mkv",
        "._Extra Time (2020).mkv",
        "extras/bloopers.mkv",
        "sample.mkv",
        "fanart.jpg",
        "ratings.csv",
        "Extra Time (2020).en.matinee.srt",
        "Extra Time (2020)-preview.mp4",
        "trailers/teaser.en.srt",
    ]
    directory = make_film_directory(tmp_path, "Extra Time (2020)", dict.fromkeys([*roles, *ignored], ""))
    actual = {
        (str(item.path.relative_to(directory)), item.source_type)
        for item in load_film_files(directory).sources
    }
    assert actual == {
        *roles.items(),
        *(("Extra Time (2020).mkv", source_type) for source_type in ("subtitles", "speech")),
    }


@pytest.mark.parametrize(
    "content",
    [
        build_nfo("R", "tt0000001", "Café &amp; Co").encode(),
        build_nfo("R", "tt0000001", "Café & Co").encode("utf-8-sig"),
        build_nfo("R", "tt0000001", "Café &amp; Co").encode("utf-16"),
        ('\n<?xml version="1.0" encoding="utf-8"?>' + build_nfo("R", "tt0000001", "Café &amp; Co")).encode(
            "cp1252"
        ),
        (build_nfo("R", "tt0000001", "Café &amp; Co") + "\r\nhttps://www.imdb.com/title/tt0000001/").encode(),
    ],
)
def test_nfo_parses_identically_in_any_encoding(tmp_path, content):
    film = load_film_files(make_film_directory(tmp_path, "Cafe (2020)", {"movie.nfo": content}))
    assert (film.details.title, film.details.certificate, film.details.imdb_id) == (
        "Café & Co",
        "R",
        "tt0000001",
    )
    assert not film.problems


def test_bare_link_supplies_only_the_id(tmp_path):
    files = {"a.mkv": "", "a.nfo": "https://www.imdb.com/title/tt0000002/", "movie.nfo": build_nfo("R")}
    details = load_film_files(make_film_directory(tmp_path, "A (2020)", files)).details
    assert (details.imdb_id, details.certificate) == ("tt0000002", "R")


def test_a_custom_rating_overrides_the_certificate(tmp_path):
    content = "<movie><mpaa>PG</mpaa><customrating>R</customrating></movie>"
    assert (
        load_film_files(make_film_directory(tmp_path, "A (2020)", {"movie.nfo": content})).details.certificate
        == "R"
    )


@pytest.mark.parametrize("title", ["The Interview", "Extra Ordinary", "Trailer Park Boys"])
def test_title_word_is_not_a_role_marker(tmp_path, title):
    stem = f"{title.replace(' ', '.')}.2014.1080p"
    directory = make_film_directory(tmp_path, f"{title} (2014)", {f"{stem}.mkv": "", f"{stem}.en.srt": ""})
    assert [source.source_type for source in load_film_files(directory).sources][:2] == [
        "subtitles",
        "feature",
    ]


def test_custom_rating_without_age_keeps_the_certificate(tmp_path):
    content = "<movie><mpaa>R</mpaa><customrating>Grown-ups</customrating></movie>"
    assert (
        load_film_files(make_film_directory(tmp_path, "A (2020)", {"movie.nfo": content})).details.certificate
        == "R"
    )


def test_malformed_scraper_output_is_parsed(tmp_path):
    content = (
        "<movie><set><title>Set</title></set><title>Caf&eacute;</title><plot><![CDATA[A & B]]>\x1a&#0;</plot>"
        "<premiered>1999-05-01</premiered><uniqueid type='tmdb'>862</uniqueid><mpaa>R</mpaa></movie>"
    )
    details = load_film_files(make_film_directory(tmp_path, "A", {"movie.nfo": content})).details
    assert (details.title, details.year, details.tmdb_id, details.certificate) == ("Café", 1999, 862, "R")
    assert details.plot.startswith("A & B")


def test_named_pipe_nfo_does_not_block(tmp_path):
    directory = make_film_directory(tmp_path, "A (2020)", {})
    os.mkfifo(directory / "movie.nfo")
    assert "movie.nfo: it is not an ordinary file" in load_film_files(directory).problems[0]


def test_editions_in_one_directory_are_separated(tmp_path):
    files = ["A (2020) - Uncut.mkv", "A (2020).mkv", "A (2020).en.srt"]
    directory = make_film_directory(tmp_path, "A (2020)", dict.fromkeys(files, ""))
    standard = load_film_files(directory)
    (uncut,) = standard.other_editions
    assert {source.path.name for source in standard.sources} == set(files[1:])
    assert {source.path.name for source in uncut.sources} == {files[0]}
    assert find_film_for_video(directory / files[1]).sources == standard.sources


def test_subtitles_are_checked_against_the_longer_of_the_video_and_the_nfo(tmp_path):
    parts = dict.fromkeys(["A-cd1.mp4", "A-cd2.mp4"], SAMPLE_TRAILER.read_bytes())
    videos = [
        item
        for item in load_film_files(make_film_directory(tmp_path, "A", parts)).sources
        if item.source_type == "feature"
    ]
    one = probe_runtime(600, videos, part=1)
    assert one == pytest.approx(5, abs=0.5)
    assert [probe_runtime(stated_runtime, videos) for stated_runtime in (None, 1, 600)] == [
        2 * one,
        2 * one,
        600,
    ]
    assert probe_runtime(600, videos, part=3) is None


def test_explicit_directory_bypasses_ignore_files(tmp_path):
    directory = make_film_directory(tmp_path, "A (2020)", {".ignore": "", "a.srt": ""})
    assert [source.path.name for source in load_film_files(directory).sources] == ["a.srt"]
