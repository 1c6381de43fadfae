import random

import numpy as np
import pytest
from rapidfuzz.distance import OSA

from classifiers.catalogue.films import format_imdb_id, load_catalogue
from classifiers.ranking.vectors import get_catalogue_popularity
from recommender.catalogue.search import StringTable, TitleSearchIndex


@pytest.fixture(scope="module")
def titles():
    return load_catalogue().list_main_titles()


@pytest.fixture(scope="module")
def index(titles):
    return TitleSearchIndex(titles, load_catalogue().years)


@pytest.mark.parametrize(
    ("query", "expected_title"),
    [
        ("tyo story", "Toy Story"),
        ("ice aeg", "Ice Age"),
        ("the incredibles movie", "The Incredibles"),
        ("the titanic", "Titanic"),
        ("teh matrix", "The Matrix"),
        ("spidermna", "Spider-Man"),
        ("frozen disney", "Frozen"),
        ("toy story 2 movie", "Toy Story 2"),
        ("heat 1995", "Heat"),
        ("the lego movie", "The Lego Movie"),
    ],
)
def test_expected_title_is_the_only_best_match(index, titles, query, expected_title):
    distances = index.compute_distances(query)
    assert {titles[row] for row in np.flatnonzero(distances == distances.min())} == {expected_title}


@pytest.mark.parametrize("query", ["", " ?! ", "zzqzzq", "the zzqzzq movie", "²⁰²⁰⁰", "\ud800"])
def test_query_without_a_title_word_matches_nothing(index, query):
    assert np.isinf(index.compute_distances(query)).all()


def test_index_accepts_no_titles_and_titles_without_words():
    assert TitleSearchIndex([], np.zeros(0)).compute_distances("up").shape == (0,)
    assert TitleSearchIndex(["?"], np.zeros(1)).compute_distances("up").tolist() == [np.inf]
    index = TitleSearchIndex(["Up", "?", "Big"], np.zeros(3))
    assert index.compute_distances("big").tolist() == [np.inf, np.inf, 0]
    assert index.alphabetical_rows.tolist() == [1, 2, 0]


def add_typo(word, rng):
    index = rng.randrange(len(word) - 1)
    head, first, second, tail = word[:index], word[index], word[index + 1], word[index + 2 :]
    replacements = [second + first, second, first + first + second, rng.choice("aeiostn") + second]
    return head + rng.choice(replacements) + tail


def test_popular_titles_are_found_despite_a_typo_and_extra_words(index, titles):
    rng = random.Random(0)
    popularity = get_catalogue_popularity(map(format_imdb_id, load_catalogue().imdb_numbers.tolist()))
    ranks = []
    for row in rng.sample(np.argsort(-popularity)[:3000].tolist(), 200):
        words = titles[row].lower().split()
        word_indexes = [i for i, word in enumerate(words) if word.isalpha() and len(word) > 4]
        if word_indexes:
            word_index = rng.choice(word_indexes)
            words[word_index] = add_typo(words[word_index], rng)
        query = rng.choice(["{}", "the {}", "{} movie"]).format(" ".join(words))
        distances = index.compute_distances(query)
        assert np.isfinite(distances[row]), query
        ranks.append((distances < distances[row]).sum())
    assert np.mean(np.array(ranks) == 0) > 0.9


def test_near_strings_equal_an_exhaustive_comparison():
    rng = random.Random(0)
    strings = ["".join(rng.choices("abcdéя1", k=rng.randrange(7))) for _ in range(300)]
    table = StringTable(strings)
    for query in strings[:40]:
        max_edits = rng.randrange(3)
        assert {index for _, _, index in table.find_near_strings(query, max_edits)} == {
            index for index, string in enumerate(strings) if OSA.distance(query, string) <= max_edits
        }


def test_short_query_matches_inside_a_title_without_spaces():
    distances = TitleSearchIndex(["千与千寻的神隐", "Heat"], np.array([2001.0, 1995.0])).compute_distances(
        "神隐"
    )
    assert np.isfinite(distances).tolist() == [True, False]
