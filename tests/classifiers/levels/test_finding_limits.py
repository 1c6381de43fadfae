from dataclasses import replace

import pytest

from classifiers.core.types import ContentCategory, Finding, ReviewStatus
from classifiers.levels.catalogue_estimates import load_catalogue_estimates
from classifiers.levels.limits import LIMIT_PRESETS, get_reliable_levels, is_finding_over_limits

TEEN = LIMIT_PRESETS["teen"]
GUN = Finding(ContentCategory.VIOLENCE, "gun", 0.6, 1, 2)


@pytest.mark.parametrize(
    ("levels", "over"),
    [({ContentCategory.VIOLENCE: 5}, False), ({ContentCategory.VIOLENCE: 8}, True), ({}, True)],
)
def test_scene_takes_the_film_level_or_the_maximum_if_unknown(levels, over):
    assert is_finding_over_limits(GUN, TEEN, levels) == over
    assert not is_finding_over_limits(replace(GUN, review_status=ReviewStatus.DISMISSED), TEEN, levels)
    assert not is_finding_over_limits(GUN, LIMIT_PRESETS["adult"], levels)


def test_insufficient_evidence_gives_only_exceeded_levels():
    levels = dict.fromkeys(ContentCategory, 2.0) | {ContentCategory.VIOLENCE: 7.0, ContentCategory.SEX: 9.0}
    ranges = {category: (level - 2, level + 1) for category, level in levels.items()}
    estimate = replace(
        load_catalogue_estimates().get_estimates(["tt0114709"])["tt0114709"],
        levels=levels,
        ranges=ranges,
        sufficient=True,
    )
    assert get_reliable_levels(estimate, TEEN) == levels
    assert get_reliable_levels(replace(estimate, sufficient=False), TEEN) == {ContentCategory.SEX: 9.0}
    assert get_reliable_levels(None, TEEN) == {}
