"""Parsing a film's title and year from file and directory names."""

import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recommender.library.file_names import (
    classify_video_role,
    extract_film_name,
    find_labels,
    find_part_marker,
    parse_stem,
)
from tests.support.films import create_file_tree
from tests.support.library_scans import scan_films


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("Heat (1995).mkv", "Heat (1995)"),
        ("Heat [1995].mkv", "Heat (1995)"),
        ("H/Heat (1995)/movie.mkv", "Heat (1995)"),
        ("H/Heat.mkv", "Heat"),
        ("M (1931)/movie.mkv", "M (1931)"),
        ("Heat/Heat (1995).mkv", "Heat (1995)"),
        ("Crime/Mann/Heat (1995).mkv", "Heat (1995)"),
        ("Oscars (2020)/Parasite (2019).mkv", "Parasite (2019)"),
        ("Alien Collection (1979-1997)/Alien (1979).mkv", "Alien (1979)"),
        ("Shorts/Piper (2016).mkv", "Piper (2016)"),
        ("Heat.1995.1080p.BluRay.x264-GRP/grp-heat.1080p.mkv", "Heat (1995)"),
        ("Heat (1995)/Heat.1995.1080p.BluRay.x264-GRP/heat.mkv", "Heat (1995)"),
        ("Blade.Runner.2049.2017.2160p.WEB-DL.mkv", "Blade Runner 2049 (2017)"),
        ("Blade Runner 2049.mkv", "Blade Runner 2049"),
        ("2001.A.Space.Odyssey.1968.1080p.mkv", "2001 A Space Odyssey (1968)"),
        ("1917.2019.1920x1080.mkv", "1917 (2019)"),
        ("Wonder Woman 1984 (2020)/Wonder.Woman.1984.mkv", "Wonder Woman 1984 (2020)"),
        ("The_Iron_Giant_1999.avi", "The Iron Giant (1999)"),
        ("Aliens.Directors.Cut.1986.720p.mkv", "Aliens (1986) Directors Cut"),
        ("Aliens.1986.EXTENDED.720p.mkv", "Aliens (1986) EXTENDED"),
        ("The.Final.Cut.2004.720p.mkv", "The Final Cut (2004)"),
        ("Uncut Gems (2019).mkv", "Uncut Gems (2019)"),
        ("[Group] Spirited Away (2001) [1080p].mkv", "Spirited Away (2001) 1080p"),
        ("Spirited.Away.1080p.BluRay.x264-GRP.mkv", "Spirited Away"),
        ("[REC] (2007).mkv", "[REC] (2007)"),
        ("[REC] 3 - Genesis (2012) [1080p].mkv", "[REC] 3 - Genesis (2012) 1080p"),
        ("Matrix, The (1999) {imdb-tt0133093} {edition-Fan Edit}.mkv", "The Matrix (1999) Fan Edit"),
        ("The Long, Long Trailer (1954).mkv", "The Long, Long Trailer (1954)"),
        ("Trailer Park Boys.mkv", "Trailer Park Boys"),
        ("The Godfather Part 2.mkv", "The Godfather Part 2"),
        ("Deathly Hallows Part 1 (2010)/Deathly Hallows Part 1.mkv", "Deathly Hallows Part 1 (2010)"),
        ("Open Season 2 (2008)/movie.mkv", "Open Season 2 (2008)"),
        ("10x10 (2018).mkv", "10x10 (2018)"),
        ("2001 - Shrek.mkv", "Shrek (2001)"),
        ("(2001) Shrek/Shrek.mkv", "Shrek (2001)"),
        ("1968 - 2001 - A Space Odyssey.mkv", "2001 - A Space Odyssey (1968)"),
        ("1999 - Godzilla 2000.mkv", "Godzilla 2000 (1999)"),
        ("2007 - Interview.mkv", "Interview (2007)"),
        ("1995 - Heat (1995).mkv", "Heat (1995)"),
        ("2020 - Wonder Woman 1984.mkv", "Wonder Woman 1984 (2020)"),
        ("2010 - Deathly Hallows Part 1.mkv", "Deathly Hallows Part 1 (2010)"),
        ("01 - Toy Story (1995).mkv", "Toy Story (1995)"),
        ("3. Toy Story 3 (2010)/movie.mkv", "Toy Story 3 (2010)"),
        ("01.Toy.Story.1995.1080p.mkv", "Toy Story (1995)"),
        ("Shrek uncut (2001).mkv", "Shrek (2001) uncut"),
        ("Toy Story - Unrated.mkv", "Toy Story Unrated"),
        ("Toy Story HDR.mkv", "Toy Story"),
        ("Shrek-3d.mkv", "Shrek"),
        ("2001 A Space Odyssey.mkv", "2001 A Space Odyssey"),
        ("2001 - A Space Odyssey.mkv", "2001 - A Space Odyssey"),
        ("300 - Rise of an Empire (2014).mkv", "300 - Rise of an Empire (2014)"),
        ("12 Angry Men (1957).mkv", "12 Angry Men (1957)"),
        ("Uncut Gems.mkv", "Uncut Gems"),
        ("Jaws 3-D (1983).mkv", "Jaws 3-D (1983)"),
        ("Piranha 3D (2010).mkv", "Piranha 3D (2010)"),
        ("Our Extended Family (2020).mkv", "Our Extended Family (2020)"),
        ("Urban Legends - Final Cut (2000).mkv", "Urban Legends - Final Cut (2000)"),
        ("Superman II - The Richard Donner Cut (1980).mkv", "Superman II (1980) The Richard Donner Cut"),
        ("The Blood Sample.mkv", "The Blood Sample"),
        ("The.Blood.Sample.mkv", "The Blood Sample"),
        ("Sample.People.2000.720p.mkv", "Sample People (2000)"),
        ("The Long, Long Trailer.mkv", "The Long, Long Trailer"),
        ("1954 - The Long, Long Trailer.mkv", "The Long, Long Trailer (1954)"),
        ("The.Interview.mkv", "The Interview"),
    ],
)
def test_video_name_is_parsed_as_a_single_film(tmp_path, path, name):
    assert scan_films(create_file_tree(tmp_path, path)) == {name: {f"f {os.path.basename(path)}"}}  # noqa: PTH119


NAME_FRAGMENTS = [
    "A",
    "é",
    " ",
    ".",
    "-",
    "(",
    ")",
    "[",
    "]",
    "{edition-",
    "}",
    "2020",
    "cd1",
    "part",
    "trailer",
    ", The",
]


@settings(derandomize=True, deadline=None, max_examples=200)
@given(*[st.lists(st.sampled_from(NAME_FRAGMENTS), min_size=1, max_size=8).map("".join)] * 2)
def test_any_name_has_a_title(name, directory_name):
    stem, directory = parse_stem(name), parse_stem(directory_name)
    assert extract_film_name(stem).title
    assert classify_video_role(name, directory)
    assert all(0 < len(label) <= len(name) for label in find_labels(stem, directory.key))
    assert (marker := find_part_marker(stem, directory)) is None or marker.number >= 1
