import csv
import io
import random

import pytest

from classifiers.core.errors import UnreadableFileError
from recommender.library.title_lists import (
    MAX_LIST_BYTES,
    MAX_TITLE_COUNT,
    parse_listed_title,
    parse_title_list,
    read_title_file,
)
from recommender.library.titles import Name

AWKWARD_TITLES = [
    *("12 Angry Men", "13 Going on 30", "20,000 Leagues Under the Sea", "Monsters, Inc.", "1917", "Amélie"),
    *("(500) Days of Summer", "3:10 to Yuma", "2001: A Space Odyssey", "*batteries not included", "10.5"),
    *("I, Robot", "Steins;Gate", "Film", "E.T. the Extra-Terrestrial", "300", "A. I."),
]


def list_texts(title_list):
    return [title.text for title in title_list.titles]


@pytest.mark.parametrize(
    "marker", ["", "{}. ", "{}) ", "{}.\t", "{} ", "({}) ", "#{} ", "{} - ", "• ", "- [ ] ", "* "]
)
def test_list_markers_are_removed_and_titles_are_intact(marker):
    text = "\r\n\r\n".join(marker.format(number) + title for number, title in enumerate(AWKWARD_TITLES, 1))
    assert list_texts(parse_title_list(text)) == AWKWARD_TITLES


@pytest.mark.parametrize("seed", range(24))
def test_a_table_gives_the_same_titles_in_any_dialect(seed):
    generator = random.Random(seed)
    rows = [[title, generator.randint(1920, 2026)] for title in AWKWARD_TITLES if title != "Film"]
    generator.shuffle(rows)
    header = generator.choice([[], [["Title", "Year"]], [["Film club"], [], [" FILM TITLE", "Release year"]]])
    output = io.StringIO()
    quoting = generator.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    csv.writer(output, delimiter=generator.choice(",;\t"), quoting=quoting).writerows(
        [*header, *rows, ["", ""]]
    )
    data = output.getvalue().encode(generator.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))
    assert list_texts(read_title_file(data)) == [f"{title} ({year})" for title, year in rows]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Name,Film,Year,Notes\nAnn,Up,Year 5,Friday", [("Up", "Friday")]),
        ("Const,Title,IMDb Rating,Year\ntt1049413,Up,8,2009.0", [("Up (2009) tt1049413", "")]),
        ("Title,IMDb\nUp,8", [("Up", "")]),
        ("Date,Name,Tags\n2020-01-01,My list,\n\nPosition,Name,Year\n1,Up,2009", [("Up (2009)", "")]),
        ("sep=;\nUp;2009;PG", [("Up (2009)", "")]),
        ("Title\nMonsters, Inc.", [("Monsters, Inc.", "")]),
        ("```csv\n2009,Up\n300\tR\n```", [("Up (2009)", ""), ("300", "")]),
        ('"Monsters, Inc.",n/a', [("Monsters, Inc.", "")]),
        ("7\tUp\t2009", [("Up (2009)", "")]),
        ("Monsters, Inc., 2001", [("Monsters, Inc. (2001)", "")]),
        ("Aliens;1986;Special Edition", [("Aliens (1986) Special Edition", "")]),
        ("Title,Year,Edition\nAliens,1986,Extended", [("Aliens (1986) Extended", "")]),
    ],
)
def test_columns_are_identified(text, expected):
    assert parse_title_list(text).titles == expected


def test_skipped_lines_are_reported():
    assert read_title_file(b"Film club\nTitle,Year\nUp,2009\n,1999\n").warnings == [
        "Lines skipped above the column headings: 1.",
        "Lines skipped because they have no title: 4.",
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Matrix, The [1999]", Name("The Matrix", 1999)),
        ("“Up” - 2009", Name("Up", 2009)),
        ("2001 - Shrek", Name("Shrek", 2001)),
        ("Up (PG)", Name("Up")),
        ("Up (2009) [imdbid-tt1049413]", Name("Up", 2009, "tt1049413")),
        ("https://www.imdb.com/title/tt1049413/?ref_=a", Name("", None, "tt1049413")),
    ],
)
def test_years_and_ids_are_parsed(text, expected):
    assert parse_listed_title(text).names[-1] == expected


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"PK\x03\x04data", "workbook"),
        (b"Title,Year\n,\n", "no titles"),
        (b'Title,Year\n"Up,2009\nCars,2006\n', "line 2: a quote"),
        (b"Up\n" * (MAX_TITLE_COUNT + 1), "limit of 500"),
        (b"Up\n" + b"x" * 300, "line 2 has over"),
        (b"x" * (MAX_LIST_BYTES + 1), "1 MB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_error_names_its_cause(data, message):
    with pytest.raises(UnreadableFileError, match=message):
        read_title_file(data)
