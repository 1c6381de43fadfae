from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from classifiers.catalogue.films import format_imdb_id, load_catalogue
from classifiers.ranking.model import HistoryEntry, RankingItem
from classifiers.ranking.ranker import Ranker

FAMILY, HORROR = ("Animation", "Children", "Comedy"), ("Horror", "Thriller")
FILMS = [
    RankingItem("tt0114709", "Toy Story", 1995, FAMILY),
    RankingItem("tt0266543", "Finding Nemo", 2003, FAMILY),
    RankingItem("tt0198781", "Monsters, Inc.", 2001, FAMILY),
    RankingItem("tt0120363", "Toy Story 2", 1999, FAMILY),
    RankingItem("tt0387564", "Saw", 2004, HORROR),
    RankingItem("tt0298130", "The Ring", 2002, HORROR),
    RankingItem("tt0432348", "Saw II", 2005, HORROR),
    RankingItem("tt0109830", "Forrest Gump", 1994, ("Drama", "Romance")),
    RankingItem("new-cartoon", "Pip", 2030, ("Animation", "Family")),
    RankingItem("new-horror", "Cellar", 2030, ("horror",)),
    RankingItem("ship", "Adrift", 2030, ("Science Fiction",), "An astronaut repairs a failing reactor."),
    RankingItem("other-ship", "Orbit", 2030, ("Sci-Fi",), "The reactor wakes the last astronaut."),
    RankingItem("robot", "Cogs", 2030, ("Sci-Fi",), "Robots open bakeries."),
    RankingItem("bare", "?"),
]
TOYS, NEMO, MONSTERS, TOYS_2, SAW, RING, SAW_2, GUMP, CARTOON, CELLAR, SHIP, ORBIT, ROBOT, BARE = range(14)
NOW = 1.8e9
FROZEN, MOANA, ENCANTO, FROZEN_2 = "tt2294629", "tt3521164", "tt2953050", "tt4520988"
MARIO_2023, PUSS_2022, TALK_TO_ME_2022, SMILE_2022 = "tt6718170", "tt3915174", "tt10638522", "tt15474916"


@pytest.fixture(scope="module")
def items():
    """Return `FILMS` followed by the rest of the catalogue."""
    catalogue, listed_keys = load_catalogue(), {film.key for film in FILMS}
    keys = map(format_imdb_id, catalogue.imdb_numbers.tolist())
    catalogue_items = map(
        RankingItem, keys, catalogue.list_main_titles(), catalogue.years.tolist(), strict=True
    )
    return FILMS + [item for item in catalogue_items if item.key not in listed_keys]


@pytest.fixture(scope="module")
def find_films(items):
    index_by_key = {item.key: index for index, item in enumerate(items)}
    return lambda *keys: [index_by_key[key] for key in keys]


@pytest.fixture(scope="module")
def ranker(items):
    return Ranker(items)


def get_rank(scores, film):
    return (scores > scores[film]).sum()


def rate_five_stars(*films, time=NOW):
    return [HistoryEntry(film, 5, time) for film in films]


def test_empty_history_ranks_well_known_films_of_all_decades_first(ranker, items):
    scores = ranker.score_films([])
    assert get_rank(scores, GUMP) < 20 < 10_000 < get_rank(scores, BARE)
    assert {items[index].year // 10 for index in np.argsort(-scores)[:100]} >= set(range(197, 203))


@pytest.mark.parametrize("time", [NOW, None])
def test_films_released_after_the_last_shipped_rating_are_recommended(ranker, find_films, time):
    frozen, moana, encanto, frozen_2 = find_films(FROZEN, MOANA, ENCANTO, FROZEN_2)
    history = rate_five_stars(frozen, moana, time=time)
    scores = ranker.score_films(history)
    assert get_rank(scores, frozen_2) < 20 and get_rank(scores, encanto) < 36
    assert ranker.explain_scores(history, [frozen_2]) == [frozen]


def test_rating_of_a_film_without_shipped_ratings_informs_the_ranking(ranker, find_films):
    mario, puss, talk_to_me, smile = find_films(MARIO_2023, PUSS_2022, TALK_TO_ME_2022, SMILE_2022)
    for liked_film, expected_film, other_film in ((mario, puss, smile), (talk_to_me, smile, puss)):
        scores = ranker.score_films(rate_five_stars(liked_film))
        assert get_rank(scores, expected_film) < 100 < get_rank(scores, other_film)
        assert get_rank(ranker.score_similar_films(liked_film), expected_film) < 100


def test_unrelated_popular_film_has_no_explanation(ranker, find_films):
    despicable_me, joker, megamind = find_films("tt1323594", "tt7286456", "tt1001526")
    assert ranker.explain_scores(rate_five_stars(despicable_me), [joker, megamind]) == [None, despicable_me]


def test_new_genres_change_only_the_copy_and_only_films_outside_the_catalogue(ranker, items):
    changed_ranker = ranker.copy_with_genres([HORROR] * len(items))
    before, after = (each.score_similar_films(SAW) for each in (ranker, changed_ranker))
    assert after[CARTOON] > before[CARTOON] + 0.2
    assert after[TOYS] == before[TOYS]


@pytest.mark.parametrize("time", [NOW, None])
def test_favourites_raise_similar_rated_and_unrated_films(ranker, time):
    family_fan, horror_fan = (
        ranker.score_films(rate_five_stars(TOYS, NEMO, time=time)),
        ranker.score_films(rate_five_stars(SAW, RING, time=time)),
    )
    assert family_fan[MONSTERS] > family_fan[GUMP] > family_fan[SAW_2]
    assert horror_fan[SAW_2] > horror_fan[MONSTERS]
    assert family_fan[CARTOON] > family_fan[CELLAR]
    assert horror_fan[CELLAR] > horror_fan[CARTOON]


def test_low_rating_lowers_similar_films(ranker):
    before, after = (
        ranker.score_films(rate_five_stars(GUMP)),
        ranker.score_films([*rate_five_stars(GUMP), HistoryEntry(TOYS, 0.5, NOW)]),
    )
    assert (after > after[TOYS_2]).sum() > (before > before[TOYS_2]).sum() + 50


def test_recent_ratings_have_more_weight(ranker):
    def compute_horror_margin(*films):
        scores = ranker.score_films(
            [HistoryEntry(film, 5, NOW + offset) for offset, film in enumerate(films)]
        )
        return scores[SAW_2] - scores[MONSTERS]

    assert compute_horror_margin(TOYS, NEMO, SAW, RING) > compute_horror_margin(SAW, RING, TOYS, NEMO)


def test_only_latest_rating_of_film_is_used(ranker):
    assert np.array_equal(
        ranker.score_films([*rate_five_stars(SAW), HistoryEntry(SAW, 1, NOW - 1)]),
        ranker.score_films(rate_five_stars(SAW)),
    )


def test_explanation_is_a_very_similar_liked_film(ranker):
    history = [*rate_five_stars(TOYS, SAW), HistoryEntry(SHIP, 1, NOW)]
    assert ranker.explain_scores(history, [TOYS_2, SAW_2, GUMP, ORBIT, BARE]) == [TOYS, SAW, None, None, None]
    assert ranker.explain_scores([HistoryEntry(TOYS, 3.5, NOW)], [TOYS_2]) == [None]
    assert ranker.explain_scores([], [TOYS]) == [None]


def test_similarity_uses_ratings_genres_and_plots(ranker):
    assert get_rank(ranker.score_similar_films(TOYS), TOYS_2) < 3
    similarities = ranker.score_similar_films(SHIP)
    assert similarities[ORBIT] > similarities[ROBOT] > similarities[CARTOON]


def test_group_ranking_lowers_films_that_one_member_dislikes(ranker):
    horror_fan, family_fan = (
        rate_five_stars(SAW, RING, NEMO),
        [*rate_five_stars(TOYS), HistoryEntry(SAW, 0.5, NOW)],
    )
    assert (ranker.score_films(horror_fan) > ranker.score_films(horror_fan)[SAW_2]).sum() < 100
    group_scores = ranker.score_films_for_group([horror_fan, family_fan, []])
    assert (group_scores > group_scores[MONSTERS]).sum() < 10
    assert (group_scores > group_scores[SAW_2]).sum() > 1000
    assert np.array_equal(ranker.score_films_for_group([[], []]), ranker.score_films([]))


def test_ranker_is_thread_safe(ranker):
    histories = [rate_five_stars(film) for film in range(len(FILMS))]
    with ThreadPoolExecutor(4) as pool:
        assert np.array_equal(
            list(pool.map(ranker.score_films, histories)), list(map(ranker.score_films, histories))
        )


def test_empty_and_single_film_catalogues_are_scored():
    assert Ranker([]).score_films([]).shape == (0,)
    assert np.isfinite(Ranker([FILMS[BARE]]).score_films(rate_five_stars(0))).all()


HISTORY_ENTRIES = st.builds(
    HistoryEntry,
    st.integers(0, 40),
    st.integers(1, 10).map(lambda halves: halves / 2),
    st.sampled_from([None, 0.0, float("nan"), 1.0, 1e9, NOW, 1e13]),
)


@settings(derandomize=True, deadline=None, max_examples=20)
@given(st.lists(HISTORY_ENTRIES, max_size=12))
def test_scores_are_finite_and_order_independent_and_explained_by_liked_films(ranker, history):
    scores = ranker.score_films(history)
    assert np.isfinite(scores).all()
    assert np.isfinite(ranker.score_films_for_group([history, rate_five_stars(TOYS)])).all()
    assert np.array_equal(scores, ranker.score_films(history[::-1]))
    assert set(ranker.explain_scores(history, range(20))) <= {
        None,
        *(entry.index for entry in history if entry.stars >= 4),
    }
