"""How the catalogue's recommendations change with each limit."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from classifiers.catalogue.films import load_catalogue
from classifiers.core.types import ContentCategory
from classifiers.levels.limits import LIMIT_PRESETS, Limits
from classifiers.levels.scale import LIMIT_COUNT, MAX_LEVEL
from recommender.catalogue.snapshot import build_catalogue_inputs
from recommender.verdicts.decision import ContentPolicy, compute_decisions


@pytest.fixture(scope="module")
def list_recommended():
    # Insufficient estimates would make the last step differ only because 10 everywhere is no limit.
    catalogue = load_catalogue()
    inputs = build_catalogue_inputs(catalogue.imdb_numbers)
    rows = np.flatnonzero(inputs["sufficient"])
    inputs, ids = inputs[rows], catalogue.imdb_numbers[rows]
    ages = np.array([next((item.age for item in catalogue.certificates[row]), np.nan) for row in rows])
    return lambda limits: set(
        ids[compute_decisions(inputs, ages, ContentPolicy(limits)).recommended].tolist()
    )


@pytest.mark.parametrize("category", ContentCategory)
def test_every_step_of_a_limit_adds_films(list_recommended, category):
    # Hardly any feature scores 0 or 1 for violence, and no source identifies those that do.
    lowest_limit = 1 if category == ContentCategory.VIOLENCE else 0
    lists = [
        list_recommended(Limits(**{category.value: limit})) for limit in range(lowest_limit, LIMIT_COUNT)
    ]
    assert all(stricter < laxer for stricter, laxer in pairwise(lists))


@pytest.mark.parametrize("profile", ["adult", "teen"])
@pytest.mark.parametrize("category", ContentCategory)
def test_raising_a_limit_by_a_fraction_removes_no_film(list_recommended, category, profile):
    limits = (
        replace(LIMIT_PRESETS[profile], **{category.value: limit}) for limit in np.linspace(0, MAX_LEVEL, 41)
    )
    assert all(stricter <= laxer for stricter, laxer in pairwise(map(list_recommended, limits)))


def test_each_preset_recommends_more_than_the_one_before(list_recommended):
    young, child, teen = (list_recommended(LIMIT_PRESETS[name]) for name in ("young", "child", "teen"))
    assert young < child < teen
    elf, last_tango_in_paris, a_room_with_a_view = 319343, 70849, 91867
    assert elf in teen
    assert last_tango_in_paris not in teen
    assert a_room_with_a_view not in young
