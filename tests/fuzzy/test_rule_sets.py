import numpy as np
import pytest

from fuzzy.rules import (
    MAX_RECOMMENDED_SCORE,
    OUTPUT_UNIVERSE,
    aggregate_rule_outputs,
    build_household_rule_set,
    build_paper_rule_set,
    compute_rule_strengths,
)
from fuzzy.surface import load_control_surface, run_mamdani_inference

DECISION_THRESHOLD = 0.2
RULE_SETS = [build_paper_rule_set(), build_household_rule_set(DECISION_THRESHOLD)]


@pytest.fixture(scope="module")
def cache_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("surfaces")


@pytest.mark.parametrize(
    ("offensive", "violence", "rule", "recommended"),
    [
        (0.95, 0.95, "offensive and violent", False),
        (0.95, 0.05, "offensive and non-violent", True),
        (0.05, 0.95, "non-offensive and violent", False),
        (0.05, 0.05, "non-offensive and non-violent", True),
    ],
)
def test_paper_follows_table_1(cache_directory, offensive, violence, rule, recommended):
    score = load_control_surface(build_paper_rule_set(), cache_directory).interpolate_scores(
        np.array([violence]), np.array([offensive])
    )[0]
    strengths = compute_rule_strengths(build_paper_rule_set(), violence, offensive)
    assert (score <= MAX_RECOMMENDED_SCORE) == recommended
    assert max(strengths, key=strengths.get).name == rule


def test_paper_violence_threshold_is_independent_of_offence(cache_directory):
    surface, offensive = load_control_surface(build_paper_rule_set(), cache_directory), np.linspace(0, 1, 201)
    assert (surface.interpolate_scores(np.full(201, 1 - 0.48), offensive) > MAX_RECOMMENDED_SCORE).all()
    assert (surface.interpolate_scores(np.full(201, 1 - 0.49), offensive) <= MAX_RECOMMENDED_SCORE).all()


@pytest.mark.parametrize(("non_offensive", "term"), [(0.59, "offensive"), (0.6, "non-offensive")])
def test_paper_offence_threshold_matches_table_2(non_offensive, term):
    strengths = compute_rule_strengths(build_paper_rule_set(), 0.0, 1 - non_offensive)
    assert max(strengths, key=strengths.get).first.name == term


@pytest.mark.parametrize("decision_threshold", [0.1, DECISION_THRESHOLD, 0.5])
def test_household_score_is_monotonic_in_both_inputs(cache_directory, decision_threshold):
    grid = np.meshgrid(np.linspace(0, 1, 301), np.linspace(0, 1, 301), indexing="ij")
    scores = load_control_surface(
        build_household_rule_set(decision_threshold), cache_directory
    ).interpolate_scores(*grid)
    assert np.diff(scores, axis=0).min() > -1e-9
    assert np.diff(scores, axis=1).min() > -1e-9
    assert scores.min() >= 1
    assert scores.max() <= 100


def test_household_withholds_when_either_risk_reaches_the_threshold(cache_directory):
    violence, offensive = np.random.default_rng(0).uniform(0, 0.5, (2, 20_000))
    recommended = (
        load_control_surface(
            build_household_rule_set(DECISION_THRESHOLD), cache_directory
        ).interpolate_scores(violence, offensive)
        <= MAX_RECOMMENDED_SCORE
    )
    risk = np.maximum(violence, offensive)
    assert not recommended[risk >= DECISION_THRESHOLD].any()
    assert recommended[risk < DECISION_THRESHOLD - 0.002].all()


@pytest.mark.parametrize("rule_set", RULE_SETS, ids=lambda rule_set: rule_set.name)
def test_surface_and_aggregated_output_match_scikit_fuzzy(cache_directory, rule_set):
    violence, offensive = np.random.default_rng(1).uniform(0, 1, (2, 1000))
    expected = run_mamdani_inference(rule_set, violence, offensive)
    assert load_control_surface(rule_set, cache_directory).interpolate_scores(
        violence, offensive
    ) == pytest.approx(expected, abs=0.5)
    for index in range(50):
        output_membership = aggregate_rule_outputs(
            compute_rule_strengths(rule_set, violence[index], offensive[index])
        )
        centroid = np.trapezoid(output_membership * OUTPUT_UNIVERSE) / np.trapezoid(output_membership)
        assert centroid == pytest.approx(expected[index], abs=0.2)


@pytest.mark.parametrize("value", [np.nan, -0.1, 1.1])
def test_nan_or_out_of_range_input_raises(cache_directory, value):
    with pytest.raises(ValueError, match="from 0 to 1"):
        load_control_surface(build_paper_rule_set(), cache_directory).interpolate_scores(
            np.array([value]), np.array([0.0])
        )
