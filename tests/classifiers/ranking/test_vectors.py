import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from classifiers.catalogue.films import load_catalogue
from classifiers.core.model_store import get_weights_path
from classifiers.ranking.model import RankingItem, RatingArrays
from classifiers.ranking.vectors import VECTOR_WEIGHTS_NAME, get_catalogue_popularity, load_catalogue_vectors
from classifiers.training.catalogue.facts import FilmFacts
from classifiers.training.ranking import train as vector_training

THEMES = ("pirate ship treasure", "wedding bride romance", "zombie virus outbreak", "boxer ring champion")
FILMS_PER_THEME = 20


@pytest.fixture(scope="module")
def films():
    """Return films whose similar films share their theme, and whose vote counts grow with their index."""
    film_count = len(THEMES) * FILMS_PER_THEME
    return [
        FilmFacts(
            f"tt{index + 1:07d}",
            f"Film{index}",
            2000 + index % 3,
            ("Drama",),
            votes=100 * (index + 1),
            plot=THEMES[index % len(THEMES)],
            similar_ids=tuple(f"tt{(index + step * len(THEMES)) % film_count + 1:07d}" for step in (1, 2, 3)),
        )
        for index in range(film_count)
    ]


def test_shipped_vectors_cover_the_catalogue_in_under_1_4_mb():
    assert np.array_equal(load_catalogue_vectors().imdb_numbers, load_catalogue().imdb_numbers)
    assert get_weights_path(VECTOR_WEIGHTS_NAME).stat().st_size < 1_400_000


def test_popularity_orders_namesakes_and_defaults_to_the_median():
    frozen_2013, frozen_2010, frozen_2005, *unknown = get_catalogue_popularity(
        ["tt2294629", "tt1323045", "tt0376606", None, "film-3", "tt9999999999"]
    )
    assert 1 > frozen_2013 > frozen_2010 > unknown[0] > frozen_2005 > 0
    assert len(set(unknown)) == 1


@settings(derandomize=True, deadline=None, max_examples=20)
@given(st.text(), st.none() | st.integers(0, 9999), st.lists(st.text(max_size=9), max_size=3), st.text())
def test_any_item_is_encoded_as_a_unit_or_zero_vector(title, year, genres, plot):
    (vector,) = load_catalogue_vectors().encode_items([RankingItem("", title, year, tuple(genres), plot)])
    assert round(float(np.linalg.norm(vector)), 3) in (0, 1)


def test_encoding_ignores_case_accents_and_genre_spelling():
    first, second = load_catalogue_vectors().encode_items(
        [
            RankingItem("", "", 2020, ("Science Fiction", "Children"), "A robot's FIANCÉE."),
            RankingItem("", "", 2020, ("family", "Sci-Fi"), "a robot’s fiancee"),
        ]
    )
    assert first @ second == pytest.approx(1)


def test_trained_vectors_group_similar_films_after_saving(films, tmp_path, monkeypatch):
    monkeypatch.setenv("MATINEE_WEIGHTS_DIR", str(tmp_path))
    monkeypatch.setattr(vector_training, "EPOCH_COUNT", 20)
    monkeypatch.setattr(vector_training, "CENTROID_COUNT", len(THEMES))
    pairs = vector_training.list_similar_pairs(films[:-1])
    vector_training.fit_catalogue_vectors(films, np.full(len(films), 0.25), pairs).write_weights()

    catalogue_vectors = load_catalogue_vectors()
    rows = catalogue_vectors.find_rows(film.imdb_id for film in films)
    assert catalogue_vectors.get_popularity(rows).tolist() == [0.25] * len(films)
    vectors = catalogue_vectors.decode_films(rows)
    (library_vector,) = catalogue_vectors.encode_items([RankingItem("", "", None, (), "A zombie outbreak")])
    for query, expected_theme in ((vectors[-1], len(THEMES) - 1), (library_vector, 2)):
        nearest = np.argsort(-vectors @ query)[:FILMS_PER_THEME]
        assert set(nearest % len(THEMES)) == {expected_theme}


def test_popularity_is_estimated_for_a_film_released_after_the_last_rating(films):
    items = [RankingItem(film.imdb_id, film.title, film.year) for film in films]
    user, item = np.nonzero(np.arange(100)[:, None] <= np.arange(len(films)))
    new_film = FilmFacts("tt9000000", "New", 2025, ("Drama",), votes=films[49].votes)
    ratings = RatingArrays(user, item, np.full(len(user), 4.0), np.zeros(len(user)))
    popularity = vector_training.estimate_popularity([*films[:50], new_film], items, ratings)
    assert popularity[-1] == pytest.approx(popularity[-2]) and popularity[-1] > 3 * popularity[5]
    assert popularity[19] == pytest.approx(20 / len(films), rel=0.2)
