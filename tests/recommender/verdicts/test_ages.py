"""Properties of ages, caution and avoided topics over the shipped catalogue."""

from dataclasses import replace
from datetime import date
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from classifiers.catalogue.films import CatalogueFilm, format_imdb_id, get_catalogue_film, load_catalogue
from classifiers.core.types import ContentCategory
from classifiers.levels.certificates import Certificate, parse_certificate
from classifiers.levels.limits import (
    ADULT_AGE,
    AGE_LIMITS,
    LIMIT_MARGIN,
    LIMIT_PRESETS,
    Caution,
    Limits,
    compute_consensus_age,
    compute_viewer_age,
    get_age_limits,
    parse_limits,
)
from classifiers.topics.types import FOUND_PROBABILITY, Topic
from classifiers.training.levels.ages import derive_age_table
from recommender.catalogue.snapshot import build_catalogue_inputs
from recommender.verdicts.assessment import build_catalogue_assessment, load_catalogue_entry
from recommender.verdicts.decision import (
    ContentPolicy,
    compute_ages,
    compute_decisions,
    compute_verdict,
    get_strictest_policy,
)

SAMPLE_SIZE = 3000
quick_settings = settings(
    derandomize=True, max_examples=25, deadline=None, database=None, phases=[Phase.generate]
)
topics_strategy = st.frozensets(st.sampled_from(Topic), max_size=2)
policy_strategy = st.builds(
    ContentPolicy,
    st.sampled_from([*AGE_LIMITS.values(), *LIMIT_PRESETS.values()]),
    caution=st.sampled_from(Caution),
    avoided_topics=topics_strategy,
)


@pytest.fixture(scope="module")
def sample():
    """The decision inputs and certificate ages of random films. Every tenth has insufficient evidence."""
    catalogue = load_catalogue()
    rows = np.random.default_rng(0).choice(len(catalogue), SAMPLE_SIZE)
    inputs = build_catalogue_inputs(catalogue.imdb_numbers[rows])
    inputs["sufficient"][::10] = False
    inputs[1::100] = build_catalogue_assessment().inputs
    return inputs, catalogue.certificates.compute_means(lambda item: item.age)[rows]


def compute_mask(sample, policy):
    return compute_decisions(*sample, policy).recommended


def is_nested(masks):
    return not any((stricter & ~laxer).any() for stricter, laxer in pairwise(masks))


def test_no_limit_decreases_with_age():
    rows = [
        [*map(limits.get_limit, ContentCategory), limits.certificate.age if limits.certificate else 99]
        for limits in AGE_LIMITS.values()
    ]
    assert list(AGE_LIMITS) == list(range(3, 19))
    assert (np.diff(rows, axis=0) >= 0).all()
    assert get_age_limits(0) == AGE_LIMITS[3]
    assert get_age_limits(40) == AGE_LIMITS[18] == Limits()


@pytest.mark.parametrize(
    ("birth_month", "today", "expected_age"),
    [
        (date(2018, 6, 1), date(2027, 6, 30), 8),
        (date(2018, 6, 1), date(2027, 7, 1), 9),
        (date(2018, 12, 1), date(2027, 12, 31), 8),
        (date(2018, 12, 1), date(2028, 1, 1), 9),
        (date(2018, 1, 1), date(2027, 1, 1), 8),
        (date(2027, 1, 1), date(2027, 1, 9), 0),
    ],
)
def test_age_increases_after_the_birth_month(birth_month, today, expected_age):
    assert compute_viewer_age(birth_month, today) == expected_age


def test_film_age_agrees_with_the_verdict_at_every_age(sample):
    ages = compute_ages(*sample)
    for age, limits in AGE_LIMITS.items():
        assert ((ages <= age) == compute_mask(sample, ContentPolicy(limits))).all()
    inputs, _ = sample
    assert (np.isnan(ages) == ~inputs["has_levels"]).all()
    assert (ages[inputs["has_levels"] & ~inputs["sufficient"]] == ADULT_AGE).all()


@quick_settings
@given(policy_strategy)
def test_older_age_never_loses_a_film(sample, policy):
    assert is_nested(compute_mask(sample, replace(policy, limits=limits)) for limits in AGE_LIMITS.values())


@quick_settings
@given(policy_strategy)
def test_less_caution_never_loses_a_film(sample, policy):
    assert is_nested(compute_mask(sample, replace(policy, caution=caution)) for caution in Caution)


def test_each_caution_setting_changes_the_list(sample):
    careful, balanced, relaxed = (
        compute_mask(sample, ContentPolicy(caution=caution)).sum() for caution in Caution
    )
    assert careful < balanced < relaxed


@quick_settings
@given(policy_strategy, st.sampled_from(Topic))
def test_avoiding_a_topic_removes_exactly_the_films_that_have_it(sample, policy, topic):
    inputs, _ = sample
    policy = replace(policy, avoided_topics=policy.avoided_topics | {Topic.FLASHING_LIGHTS})
    is_found = inputs["topics"][:, list(Topic).index(topic)] >= FOUND_PROBABILITY
    mask = compute_mask(sample, replace(policy, avoided_topics=policy.avoided_topics | {topic}))
    assert (mask == compute_mask(sample, policy) & ~is_found).all()


@quick_settings
@given(policy_strategy, policy_strategy)
def test_strictest_policy_recommends_only_what_both_do(sample, first, second):
    combined_mask = compute_mask(sample, get_strictest_policy([first, second]))
    assert is_nested([combined_mask, compute_mask(sample, first) & compute_mask(sample, second)])


@pytest.mark.parametrize("age", [5, 9, 14])
def test_relaxed_caution_overrides_no_crisp_rule(sample, age):
    limits = AGE_LIMITS[age]
    mask = compute_mask(sample, ContentPolicy(limits, caution=Caution.RELAXED))
    inputs, certificate_ages = (values[mask] for values in sample)
    assert mask.any()
    assert inputs["sufficient"].all()
    assert not (certificate_ages > limits.certificate.age).any()
    assert (
        inputs["levels"].round(1) < np.array([*map(limits.get_limit, ContentCategory)]) + LIMIT_MARGIN
    ).all()


def test_substances_limit_counts_towards_offensive(sample):
    decisions = compute_decisions(*sample, ContentPolicy(Limits(substances=3)))
    assert np.nanmax(decisions.violence) == 0
    assert np.nanmax(decisions.offensive) > 0.9


def test_avoided_topic_withholds_a_film_without_levels():
    assessment = build_catalogue_assessment()
    policy = ContentPolicy(Limits(), avoided_topics=frozenset({Topic.PARENT_DEATH}))
    assert policy.has_limits
    assert compute_verdict(assessment, policy).name == "unscreened"
    inputs = assessment.inputs.copy()
    inputs["topics"][0, list(Topic).index(Topic.PARENT_DEATH)] = FOUND_PROBABILITY
    verdict = compute_verdict(replace(assessment, inputs=inputs), policy)
    assert (verdict.name, verdict.unsure, verdict.age) == ("not_recommended", False, None)
    assert "death of a parent" in verdict.reason.lower()


def test_consensus_age_withholds_a_film_only_from_a_younger_age():
    entry = load_catalogue_entry("tt0099810")  # The Hunt for Red October, rated PG.
    mild_estimate = load_catalogue_entry("tt0096283").estimate
    assessment = build_catalogue_assessment(replace(entry, estimate=mild_estimate))
    verdict = compute_verdict(assessment, ContentPolicy(AGE_LIMITS[8], caution=Caution.RELAXED))
    assert (verdict.name, verdict.unsure, verdict.age) == ("not_recommended", False, 11)
    assert "from age 11" in verdict.reason
    for limits in (LIMIT_PRESETS["child"], parse_limits("certificate=PG-13", AGE_LIMITS[8])):
        assert compute_verdict(assessment, ContentPolicy(limits)).name == "recommended"


def test_batch_and_single_consensus_ages_agree():
    numbers = load_catalogue().imdb_numbers[::97]
    boards = (get_catalogue_film(format_imdb_id(number)).board_certificates for number in numbers)
    np.testing.assert_array_equal(
        build_catalogue_inputs(numbers)["consensus_age"], list(map(compute_consensus_age, boards))
    )


@pytest.mark.parametrize("ceiling", ["G", "PG", "PG-13", "none"])
def test_older_age_never_loses_a_film_under_an_adjusted_ceiling(sample, ceiling):
    policies = (
        ContentPolicy(parse_limits(f"certificate={ceiling}", limits)) for limits in AGE_LIMITS.values()
    )
    assert is_nested(compute_mask(sample, policy) for policy in policies)


def test_derived_limits_follow_the_boards_ages_and_never_decrease():
    certificate = parse_certificate("G")
    films = [
        CatalogueFilm("", "", 2000, ("Family",), certificate=certificate, board_certificates=(board,) * 8)
        for board in (Certificate("", "", age) for age in range(3, 18))
    ]
    # Films for ages below 11 require a limit of 1, and the others a limit of 8.
    required_limits = np.where(np.arange(3, 18) < 11, 1, 8)
    tables = np.arange(11) < np.tile(required_limits[:, None, None], (1, len(ContentCategory), 1))
    limits = derive_age_table(films, tables.astype(float), threshold=0.5)
    assert limits[:, -1].tolist() == required_limits.tolist()
    assert limits[:, 0].tolist() == [1, 1, 1, 3, 3, 3, 4, 4, *[8] * 7]
