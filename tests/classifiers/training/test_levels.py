import lzma
from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import Ridge

from classifiers.core.errors import MissingDataError
from classifiers.levels.catalogue_estimates import PROBABILITY_BY_CODE
from classifiers.levels.certificates import list_certificates, parse_certificate
from classifiers.levels.ensemble import (
    BLOCK_COLUMNS,
    BLOCK_WIDTHS,
    MAX_MODEL_PROBABILITY,
    get_residual_stds,
    get_subset_index,
)
from classifiers.levels.scale import compute_level_ranges
from classifiers.training.catalogue.facts import FilmFacts
from classifiers.training.levels.data import (
    IS_GUIDE_CATEGORY,
    NESTED_FOLD_SETS,
    UNLABELLED_FOLD,
    FilmTable,
    read_movielens_films,
    read_unreserved_rows,
    select_out_of_fold,
)
from classifiers.training.levels.evaluate import evaluate_model
from classifiers.training.levels.facts_model import has_sufficient_facts
from classifiers.training.levels.regression import compute_targets, solve_dual_ridge, solve_primal_ridge
from classifiers.training.levels.stacking import (
    StackingDataset,
    compute_range_coverage,
    train_stack,
    train_tails,
)
from classifiers.training.levels.train import encode_probabilities, train_model


@pytest.mark.parametrize("command", [train_model, evaluate_model])
def test_missing_data_error_names_the_path(tmp_path, command):
    with pytest.raises(MissingDataError, match=str(tmp_path)):
        command(tmp_path)


def test_reserved_film_rows_are_excluded(tmp_path):
    (tmp_path / "films.csv.xz").write_bytes(lzma.compress(b"imdb_id,kim_sex\ntt0000015,3\ntt0000016,4\n"))
    assert [row["imdb_id"] for row in read_unreserved_rows(tmp_path, "films.csv.xz")] == ["tt0000016"]


@pytest.mark.parametrize(
    ("movielens_title", "expected_title"),
    [
        ("Long Walk, The (1994)", "The Long Walk"),
        ("Baker, The (Fornaio, Il) (1994)", "The Baker"),
        ("Hiver, L' (1994)", "L'Hiver"),
        ("I, Teapot (1994)", "I, Teapot"),
        ("(50) Ways Home (1994)", "(50) Ways Home"),
    ],
)
def test_movielens_trailing_article_is_moved_to_the_front(tmp_path, movielens_title, expected_title):
    directory = tmp_path / "ml-latest-small"
    directory.mkdir()
    (directory / "links.csv").write_text("movieId,imdbId\n1,0000016\n")
    (directory / "movies.csv").write_text(f'movieId,title,genres\n1,"{movielens_title}",Drama|IMAX\n')
    metadata = read_movielens_films(tmp_path)["tt0000016"].metadata
    assert (metadata.title, metadata.year, metadata.genres) == (expected_title, 1994, ("Drama",))


@pytest.mark.parametrize("positive", [False, True])
def test_ridge_solvers_match_scikit_learn(positive):
    rng = np.random.default_rng(0)
    features, targets, sample_weights = rng.normal(size=(30, 50)), rng.normal(size=(30, 1)), rng.random(30)
    targets[:5] = np.nan
    expected = Ridge(9, positive=positive, tol=1e-9).fit(features[5:], targets[5:, 0], sample_weights[5:])
    matrix = sparse.csr_matrix(features)
    for weights, bias in (
        solve_dual_ridge(matrix, targets, 9, positive=positive, sample_weights=sample_weights),
        solve_primal_ridge(matrix, targets, sample_weights[:, None] * np.isfinite(targets), 9, positive),
    ):
        assert weights[:, 0] == pytest.approx(expected.coef_, abs=1e-3)
        assert bias[0] == pytest.approx(expected.intercept_, abs=1e-3)


def test_out_of_fold_outputs_exclude_the_outer_fold_and_the_films_own():
    outputs = {folds: np.full(4, sum(1 << fold for fold in folds)) for folds in NESTED_FOLD_SETS}
    folds = np.array([UNLABELLED_FOLD, 0, 2, 4])
    assert select_out_of_fold(outputs, folds, frozenset([2])).tolist() == [0b100, 0b101, 0b100, 0b10100]
    assert select_out_of_fold(outputs, folds, frozenset()).tolist() == [0, 0b1, 0b100, 0b10000]


def test_held_out_labels_do_not_affect_the_targets():
    rng = np.random.default_rng(0)
    films = [
        FilmFacts(f"tt{number:07}", "Film", 2000, certificate=parse_certificate("PG"))
        for number in range(100)
    ]
    grades, scores = (
        rng.integers(4, size=(100, 5)).astype(float),
        rng.integers(11, size=(100, 5)).astype(float),
    )
    scores[::3, ~IS_GUIDE_CATEGORY] = np.nan
    table = FilmTable(films, scores, grades, np.ones(100, bool))
    is_held_out = table.folds[:, None] == 1
    changed = replace(
        table, scores=np.where(is_held_out, 0, scores), guide_grades=np.where(is_held_out, 0, grades)
    )

    targets, changed_targets = (compute_targets(item, frozenset([1])).values for item in (table, changed))
    assert np.array_equal(targets, changed_targets, equal_nan=True)
    assert (np.isnan(targets) == is_held_out).all()


@pytest.mark.parametrize(
    ("labels", "expected"),
    [("", False), ("SE:7 / FR:U", False), ("SE:7 / GB:U", True), ("US:Approved", False)],
)
def test_facts_are_sufficient_only_with_a_strict_boards_certificate(labels, expected):
    film = FilmFacts("tt0000001", "Film", 2000, board_certificates=list_certificates(labels))
    assert has_sufficient_facts(film) == expected


def test_only_a_floor_is_stored_as_a_certainty():
    probabilities = np.append(np.linspace(0, MAX_MODEL_PROBABILITY, 500), 1)
    decoded = PROBABILITY_BY_CODE[encode_probabilities(probabilities)]
    assert decoded == pytest.approx(probabilities, abs=0.011)
    assert ((decoded == 1) == (probabilities == 1)).all()


def test_stack_recovers_noise_std_with_missing_sources():
    rng = np.random.default_rng(0)
    true_levels = rng.normal(5, 2, (1200, 5))
    features = np.full((len(true_levels), sum(BLOCK_WIDTHS.values())), np.nan)
    features[:800, BLOCK_COLUMNS["poster"]] = true_levels[:800] + rng.normal(0, 1, (800, 5))
    features[400:, BLOCK_COLUMNS["reviews"]] = rng.random((800, BLOCK_WIDTHS["reviews"]))
    features[400:, BLOCK_COLUMNS["reviews"][:5]] = true_levels[400:] + rng.normal(0, 2, (800, 5))
    scores = np.where(
        IS_GUIDE_CATEGORY, 3 * (true_levels / 3).round().clip(0, 3), true_levels.round().clip(0, 10)
    )
    dataset = StackingDataset(features, true_levels, scores, np.zeros(scores.shape), np.ones(scores.shape))

    tensors = train_stack(dataset)
    assert get_residual_stds(["poster"], tensors) == pytest.approx([(1 / 4 + 1) ** -0.5] * 5, abs=0.08)
    assert get_residual_stds(["reviews"], tensors) == pytest.approx([2**0.5] * 5, abs=0.15)
    tables = dataset.select_rows(np.arange(400, 800)).compute_tables(("reviews", "poster"), tensors)
    assert np.abs(tables.sum(axis=-1) - true_levels[400:800]).mean() < 0.8
    tails = train_tails(dataset, tensors)["stack.tail_probabilities"][get_subset_index(["reviews", "poster"])]
    intervals = compute_level_ranges(tables, tails)
    assert compute_range_coverage(intervals, scores[400:800]) == pytest.approx([0.9] * 5, abs=0.03)
