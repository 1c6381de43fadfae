from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.metrics import log_loss
from sklearn.tree import DecisionTreeClassifier

from classifiers.core.errors import MissingDataError, ModelUnavailableError
from classifiers.core.types import Cue, ScreeningResult, ScreeningStatus, SourceType
from classifiers.genre.classifier import (
    MAX_GENRES,
    add_dialogue_genre_features,
    get_genre_estimate_version,
    predict_cart_logits,
    predict_genre_probabilities,
    predict_genres,
    resolve_genres,
)
from classifiers.genre.model import (
    GENRE_METHOD_VARIABLE,
    GENRES,
    NAME_TERM,
    NUMBER_TERM,
    GenreModel,
    count_stems,
)
from classifiers.training.genre.estimators import (
    MAX_TREE_DEPTH,
    MIN_LEAF_PROBABILITY,
    MIN_LEAF_SAMPLES,
    fit_genre_trees,
    fit_linear_genre_classifier,
)
from classifiers.training.genre.evaluate import evaluate_model
from classifiers.training.genre.train import train_model
from tests.support.dialogue import CRIME_LINES, SCIENCE_FICTION_LINES


def make_dialogue_result(lines, source_type=SourceType.SUBTITLES, status=ScreeningStatus.WHOLE):
    return add_dialogue_genre_features(
        ScreeningResult(source_type, status), [Cue(0, 1, line) for line in lines]
    )


def test_words_are_stemmed_and_names_and_numbers_become_one_term_each():
    stem_counts = count_stems(["Running, he runs to Marta’s 2 ponies.", "Marta, MARTA! Run!"])
    assert stem_counts == {"run": 3, "he": 1, "to": 1, NAME_TERM: 3, NUMBER_TERM: 1, "poni": 1}


@pytest.mark.parametrize("source_type", [SourceType.SUBTITLES, SourceType.SPEECH])
def test_genre_is_predicted_from_dialogue(source_type):
    space, heist = (
        predict_genres([make_dialogue_result(lines, source_type)])
        for lines in (SCIENCE_FICTION_LINES, CRIME_LINES)
    )
    assert "Sci-Fi" in space and "Crime" not in space
    assert "Crime" in heist and "Sci-Fi" not in heist


def test_selecting_cart_changes_probabilities_and_version(monkeypatch):
    results = [make_dialogue_result(SCIENCE_FICTION_LINES)]
    version = get_genre_estimate_version()
    probabilities = predict_genre_probabilities(results)
    monkeypatch.setenv(GENRE_METHOD_VARIABLE, "cart")
    assert get_genre_estimate_version() != version and predict_genre_probabilities(results) != probabilities
    assert "Sci-Fi" in predict_genres(results)


def test_unknown_method_is_rejected(monkeypatch):
    monkeypatch.setenv(GENRE_METHOD_VARIABLE, "forest")
    with pytest.raises(ModelUnavailableError, match=f"{GENRE_METHOD_VARIABLE} is 'forest'"):
        get_genre_estimate_version()


def test_known_genres_are_never_replaced():
    assert resolve_genres(["Western"], [make_dialogue_result(SCIENCE_FICTION_LINES)]) == (("Western",), False)
    assert resolve_genres([], [make_dialogue_result(SCIENCE_FICTION_LINES)]).estimated


@pytest.mark.parametrize(
    "result",
    [
        make_dialogue_result(["The alien ship has left orbit."] * 500),
        make_dialogue_result(SCIENCE_FICTION_LINES, status=ScreeningStatus.FOREIGN),
        replace(make_dialogue_result(SCIENCE_FICTION_LINES), status=ScreeningStatus.FAILED),
        ScreeningResult(SourceType.SUBTITLES, ScreeningStatus.WHOLE, features={"words_mild": 0.0}),
        ScreeningResult(SourceType.POSTER, ScreeningStatus.WHOLE, features={"vector": [1.0, 0.0]}),
    ],
    ids=["few words", "foreign", "failed", "read before there were genres", "of another encoder"],
)
def test_no_genre_is_predicted_without_usable_features(result):
    assert resolve_genres([], [result]) == ((), False)


def test_a_second_track_of_the_same_dialogue_adds_no_confidence():
    track = make_dialogue_result(SCIENCE_FICTION_LINES)
    assert predict_genre_probabilities([track, track]) == pytest.approx(predict_genre_probabilities([track]))


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.lists(st.text(), max_size=20))
def test_any_text_gives_a_bounded_number_of_valid_genres(noise):
    names = predict_genres([make_dialogue_result(SCIENCE_FICTION_LINES + noise)])
    assert 1 <= len(names) <= MAX_GENRES and set(names) <= set(GENRES)


@pytest.fixture(scope="module")
def synthetic_dataset():
    """Features whose first ten columns determine the genre labels, with noise."""
    rng = np.random.default_rng(0)
    rows = (rng.normal(size=(600, 30)) / 5).astype(np.float32)
    return rows, rows[:, : len(GENRES)] + rng.normal(size=(600, len(GENRES))) / 10 > 0


def test_stored_trees_match_scikit_learn(synthetic_dataset):
    rows, labels = synthetic_dataset
    model = GenreModel(fit_genre_trees("cart_poster_dialogue", rows, labels), {})
    actual = expit([predict_cart_logits(model, row[:10], row[10:]) for row in rows[:50]])
    cart = DecisionTreeClassifier(max_depth=MAX_TREE_DEPTH, min_samples_leaf=MIN_LEAF_SAMPLES, random_state=0)
    expected = cart.fit(rows, labels[:, 3]).predict_proba(rows[:50])[:, 1]
    assert actual[:, 3] == pytest.approx(expected, abs=MIN_LEAF_PROBABILITY + 1e-4)


def test_leave_one_out_loss_matches_test_loss(synthetic_dataset):
    rows, labels = synthetic_dataset
    linear = fit_linear_genre_classifier(rows[:300], labels[:300], np.zeros(len(GENRES)))
    test_loss = log_loss(labels[300:].ravel(), expit(rows[300:] @ linear.weight.T + linear.bias).ravel())
    assert test_loss < 0.4
    leave_one_out_loss = log_loss(labels[:300].ravel(), expit(linear.leave_one_out_logits).ravel())
    assert leave_one_out_loss == pytest.approx(test_loss, abs=0.04)


@pytest.mark.parametrize("command", [train_model, evaluate_model])
def test_missing_data_error_names_the_directory(tmp_path, command):
    with pytest.raises(MissingDataError, match=str(tmp_path)):
        command(tmp_path)
