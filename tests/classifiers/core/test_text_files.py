import csv
import gzip
import io
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from classifiers.core.errors import UnreadableFileError
from classifiers.core.files import decode_text, parse_table, read_table, read_text

ACCENTED = "It’s Zoë’s café — “déjà vu”, señor…\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32", "cp1252"])
@pytest.mark.parametrize("padding", [0, 3000])
def test_apostrophes_and_accents_survive_each_encoding(encoding, padding):
    text = "Plain words.\n" * padding + ACCENTED + "Plain words.\n" * (padding // 7)
    assert decode_text(text.encode(encoding)) == text


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b" \r\n", "empty"),
        (random.Random(0).randbytes(4000), "binary"),
        (b"PK\x03\x04 a workbook", "zip"),
    ],
    ids=["empty", "blank", "binary", "zip"],
)
def test_non_text_file_is_rejected_with_the_cause(tmp_path, content, cause):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(UnreadableFileError, match=cause):
        read_text(tmp_path / "file")


def test_missing_file_and_truncated_archive_are_rejected(tmp_path):
    with pytest.raises(UnreadableFileError, match="No such file"):
        read_text(tmp_path / "absent.csv")
    (tmp_path / "cut.csv.gz").write_bytes(gzip.compress(b"text\nhello\n")[:-6])
    with pytest.raises(UnreadableFileError, match="cut short"):
        read_text(tmp_path / "cut.csv.gz")


@pytest.mark.parametrize(
    ("content", "line"),
    [
        ("id,Title\n1,Heat\n", 2),
        ("id;title\r\n1;Heat\r\n;\r\n", 2),
        ("id\ttitle\r1\tHeat", 2),
        ("sep=;\nMy films\n\n ID ; Title \n1 ; Heat;;\nid;title\n", 5),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, content, line):
    (tmp_path / "films.csv").write_bytes(content.encode("utf-8-sig"))
    assert list(read_table(tmp_path / "films.csv", {"id", "title"})) == [(line, {"id": "1", "title": "Heat"})]


def test_an_empty_cell_between_tabs_keeps_its_column():
    assert list(parse_table("a\tb\tc\n1\t\t3\n", {"a"})) == [(2, {"a": "1", "b": "", "c": "3"})]


def test_a_missing_column_is_named():
    with pytest.raises(UnreadableFileError, match=r"columns text.*'review,stars'"):
        list(parse_table("review,stars\nGood,9\n", {"text"}))


@pytest.mark.parametrize("after", ["two,2\nthree,3\n", '"two",2\nthree,3\n', 'two,2\n"three",3\n'])
def test_unclosed_quote_skips_only_its_own_row(after):
    row_errors = []
    rows = list(parse_table(f'text,stars\n"one,1\n{after}', {"text"}, row_errors))
    assert [(line, row["text"]) for line, row in rows] == [(3, "two"), (4, "three")]
    assert row_errors == ["line 2: a quote is opened and never closed"]


def test_a_malformed_row_raises_unless_it_is_collected():
    with pytest.raises(UnreadableFileError, match="line 2: 3 cells under 2 columns"):
        list(parse_table("id,title\n1,Monsters, Inc.\n", {"id"}))


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.text('ab ,;"\né', min_size=1).filter(str.strip), min_size=1), st.sampled_from(",;\t"))
def test_csv_round_trips_in_any_dialect(cells, delimiter):
    file = io.StringIO()
    rows = [("id", "text"), *enumerate(cells)]
    csv.writer(file, delimiter=delimiter, lineterminator="\n").writerows(rows)
    assert [row["text"] for _, row in parse_table(file.getvalue(), {"text"})] == [
        char.strip() for char in cells
    ]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.text(st.characters(categories=["L", "S"]), min_size=1, max_size=6))
def test_valid_utf_8_is_never_detected_as_another_encoding(word):
    text = f"movieId,title,genres\n1,{word},Comedy\n" + "2,Harbour Lights (1995),Drama|Romance\n" * 30
    assert decode_text(text.encode()) == text


def test_a_chinese_word_among_symbols_is_still_utf_8():
    text = (
        "Good|night,|pumpkin.|Sweet|dreams.|Grandma,|is|the|pumpkin|ready|yet?|♪|You'll|be|our|lantern|on|"
        "Saturday|night|♪|Time|for|supper,|you|two.|Wash|your|paws.|I|have|saved|the|seeds|already.|♪|Grow,|"
        "little|pumpkin,|round|and|bright|♪,铃绘霍磋,Café\n"
    )
    assert decode_text(text.encode()) == text
