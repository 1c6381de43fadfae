import lzma

import pytest

from classifiers.core.errors import UnreadableFileError
from classifiers.text.reviews import ReviewFile, ReviewText, read_reviews


def parse_review_file(tmp_path, content, name="reviews.csv"):
    (tmp_path / name).write_text(content)
    return read_reviews(tmp_path / name)


def test_html_is_stripped_from_csv_reviews(tmp_path):
    file = parse_review_file(
        tmp_path, 'Stars,Text,IMDb ID\n8,"<i>Tom</i>&nbsp;&amp; Jerry.<br />I <3 it, a lot",113277\n'
    )
    assert file == ReviewFile([ReviewText("Tom & Jerry.\nI <3 it, a lot", 8, "tt0113277")], [])


@pytest.mark.parametrize(
    ("cell", "stars"),
    [("7.5", 7.5), ('"7,5"', 7.5), ("4/5", 8), ("9 stars", 9), ("", None), ("nan", None), ("80", None)],
)
def test_invalid_stars_do_not_drop_the_text(tmp_path, cell, stars):
    assert parse_review_file(tmp_path, f"text,stars\nFine.,{cell}\n").reviews == [ReviewText("Fine.", stars)]


@pytest.mark.parametrize(
    ("content", "review"),
    [
        ("text,stars\nLong, slow, dull,2\n", ReviewText("Long, slow, dull", 2)),
        ("text\nLong, slow; dull\n", ReviewText("Long, slow; dull")),
        ("text,stars\nLong, slow and dull\n", ReviewText("Long, slow and dull")),
        ('text,stars\n"Heat" is long,2\n', ReviewText("Heat is long", 2)),
    ],
)
def test_rows_typed_without_quotes_keep_all_their_words(tmp_path, content, review):
    assert parse_review_file(tmp_path, content).reviews == [review]


def test_bad_json_lines_are_listed_and_the_rest_read(tmp_path):
    lines = '{"text": "Good", "stars": 9},\n{"text": \n\n[1]\n{"stars": 2}\n{"Text": "Bad\u2028film"}\n'
    (tmp_path / "reviews.jsonl.xz").write_bytes(lzma.compress(lines.encode()))
    assert read_reviews(tmp_path / "reviews.jsonl.xz") == ReviewFile(
        [ReviewText("Good", 9), ReviewText("Bad\u2028film")],
        ["line 2: not a JSON object", "line 4: not a JSON object", "line 5: the review has no text"],
    )


def test_the_large_movie_review_dataset_names_films_by_line(tmp_path):
    train = tmp_path / "aclImdb" / "train"
    for name, text in {
        "pos/0_9.txt": "First.",
        "pos/1_10.txt": "Second.<br /><br />More.",
        "pos/2_7.txt": "",
        "unsup/0_0.txt": "Unrated.",
        "urls_pos.txt": "".join(
            f"http://www.imdb.com/title/tt000000{number}/usercomments\n" for number in (1, 2, 3)
        ),
        "urls_unsup.txt": "http://www.imdb.com/title/tt0000004/usercomments\n",
    }.items():
        (train / name).parent.mkdir(parents=True, exist_ok=True)
        (train / name).write_text(text)
    expected = ReviewFile(
        [
            ReviewText("First.", 9, "tt0000001"),
            ReviewText("Second.\n\nMore.", 10, "tt0000002"),
            ReviewText("Unrated.", None, "tt0000004"),
        ],
        ["train/pos/2_7.txt: the file is empty"],
    )
    assert read_reviews(tmp_path) == read_reviews(train.parent) == read_reviews(train) == expected


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        ("text,stars\n", "no reviews"),
        ("text,stars\n,4\n", "line 2: the review has no text"),
        ("<html><body>text</body></html>", "HTML"),
        ('[{"text": "Good"}]', "JSON array"),
    ],
)
def test_a_file_without_reviews_is_refused_with_the_cause(tmp_path, content, cause):
    with pytest.raises(UnreadableFileError, match=cause):
        parse_review_file(tmp_path, content)


def test_unrecognised_directory_is_rejected(tmp_path):
    with pytest.raises(UnreadableFileError, match="not the Large Movie Review Dataset"):
        read_reviews(tmp_path)


def test_a_pasted_markdown_fence_is_no_review(tmp_path):
    (tmp_path / "reviews.csv").write_text("```csv\ntext,stars\nFine.,8\n```\n")
    assert read_reviews(tmp_path / "reviews.csv") == ReviewFile([ReviewText("Fine.", 8)], [])
