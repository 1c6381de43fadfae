import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from classifiers.levels.limits import LIMIT_PRESETS, Limits
from recommender.catalogue.search import TitleSearchIndex
from recommender.catalogue.snapshot import get_catalogue_snapshot
from recommender.library.titles import format_film_name, parse_film_name, replace_unprintable_characters
from recommender.verdicts.decision import ContentPolicy, get_strictest_policy

quick_settings = settings(derandomize=True, max_examples=50, deadline=None, database=None)
level_strategy = st.integers(0, 10)
limits_strategy = st.builds(
    Limits,
    level_strategy,
    level_strategy,
    level_strategy,
    level_strategy,
    level_strategy,
    st.sampled_from([preset.certificate for preset in LIMIT_PRESETS.values()]),
)
word_strategy = st.text("abcdefghijklmnopqrstuvwxyzé", min_size=5, max_size=12)


@pytest.mark.django_db
@quick_settings
@given(limits_strategy, limits_strategy)
def test_stricter_limits_never_allow_more_films(first, second):
    catalogue = get_catalogue_snapshot()
    combined_mask = catalogue.get_verdicts(
        get_strictest_policy([ContentPolicy(first), ContentPolicy(second)])
    ).recommended_mask
    assert not (combined_mask & ~catalogue.get_verdicts(ContentPolicy(first)).recommended_mask).any()


@quick_settings
@given(word_strategy, word_strategy, st.integers(0, 3))
def test_a_title_is_found_with_two_letters_swapped(first, second, swap_index):
    index = TitleSearchIndex(["Unrelated 1", f"{first.title()}: {second}"], np.array([2000, np.nan]))
    typo = second[:swap_index] + second[swap_index + 1] + second[swap_index] + second[swap_index + 2 :]
    assert np.isfinite(index.compute_distances(f"{typo} {first.upper()}")).tolist() == [False, True]


@quick_settings
@given(st.lists(word_strategy, min_size=1, max_size=4).map(" ".join), st.integers(1890, 2099))
def test_directory_name_round_trips(title, year):
    name = parse_film_name(f"{format_film_name(title, year)} [imdbid-tt0000001]")
    assert (name.title, name.year, name.imdb_id) == (title, year, "tt0000001")


@quick_settings
@given(st.text(st.characters(), min_size=1))
def test_any_name_gives_a_title_that_can_be_stored(text):
    title = parse_film_name(replace_unprintable_characters(text)).title
    assert title
    assert b"\0" not in title.encode()
