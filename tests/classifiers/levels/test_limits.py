import numpy as np
import pytest

from classifiers.core.errors import MatineeError
from classifiers.core.types import ContentCategory
from classifiers.levels.limits import (
    LIMIT_PRESETS,
    Limits,
    compute_category_risks,
    compute_risks,
    get_decision_threshold,
    parse_limits,
)

DESCENDING_PROBABILITIES = np.linspace(1, 0, 11)
TABLE = np.array(
    [
        [
            DESCENDING_PROBABILITIES,
            DESCENDING_PROBABILITIES / 2,
            DESCENDING_PROBABILITIES / 4,
            DESCENDING_PROBABILITIES / 5,
            DESCENDING_PROBABILITIES / 10,
        ]
    ],
    np.float32,
)


def test_omitted_limits_default_to_unlimited():
    limits = parse_limits("Violence = 4, language=2.5,certificate=PG")
    assert [limits.get_limit(category) for category in ContentCategory] == [4, 2.5, 10, 10, 10]
    assert limits.certificate == LIMIT_PRESETS["child"].certificate


def test_limits_change_only_their_part_of_a_profile():
    limits = parse_limits("fright=6,certificate=none", LIMIT_PRESETS["child"])
    assert limits == Limits(violence=4, language=3, sex=3, fright=6)


@pytest.mark.parametrize(
    "text",
    ["", "violense=4", "violence", "sex=11", "sex=-1", "sex=nan", "sex=low", "sex=1,sex=9", "certificate=NR"],
)
def test_invalid_limits_error_shows_the_syntax(text):
    with pytest.raises(MatineeError, match="sex, substances each take a number from 0 to 10"):
        parse_limits(text)


def test_only_adult_is_unlimited():
    assert [name for name, limits in LIMIT_PRESETS.items() if limits.unlimited] == ["adult"]
    assert not parse_limits("certificate=R").unlimited


def test_a_fractional_limit_lies_between_its_neighbours_and_ten_is_no_limit():
    risk = compute_category_risks(TABLE, Limits(violence=4.5, language=0, fright=10, sex=5))
    assert risk[0] == pytest.approx([0.55, 0.5, 0, 0.1, 0])


def test_union_risk_lies_between_the_maximum_and_the_sum():
    violence, offensive = compute_risks(TABLE, Limits(violence=6, fright=2, sex=5))
    assert 0.4 < violence[0] < 0.6
    assert offensive[0] == pytest.approx(0.1)


def test_film_likelier_over_than_under_a_limit_is_withheld():
    assert 0 < get_decision_threshold() <= 0.5
