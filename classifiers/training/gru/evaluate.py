"""Evaluate the shipped offence GRU against two baselines: a six-word regex and toxic-bert."""

import random
import re
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from sklearn.metrics import f1_score

from classifiers.core.files import read_table
from classifiers.core.model_store import load_weights
from classifiers.text.offence import GRU_WEIGHTS_NAME, OFFENCE_THRESHOLD, predict_offence, split_passages
from classifiers.text.profanity import find_lexicon_words
from classifiers.training.gru.data import (
    GRU_SEED,
    HELD_OUT_GROUP,
    TEST_FILM,
    TOXIC_THRESHOLD,
    compute_model_labels,
    get_film_group,
    get_teacher_scores,
    iterate_archived_cues,
    read_imdb_reviews,
    read_offence_dataset,
    require_gru_data,
)
from classifiers.training.metrics import Metric

BASELINE_PROFANITY_PATTERN = re.compile(r"fuck|shit|bitch|nigg|cunt|\bass(?:hole)?\b", re.I)
REVIEW_SAMPLE_SIZE = 500
ONE_STAR_SAMPLE_SIZE = 200
GRU_BOOTSTRAP_RESAMPLES = 1000

MetricFunction = Callable[[np.ndarray, np.ndarray], float]
PredictionsByBaseline = dict[str, np.ndarray]


def evaluate_model(data_directory: Path) -> list[Metric]:
    """Return the metrics on film lines, OLID tweets, IMDb reviews and G-rated films' subtitles."""
    return [
        *_compute_film_line_metrics(data_directory),
        _compute_olid_metric(data_directory),
        *_compute_review_metrics(data_directory),
        _compute_g_rated_metric(data_directory),
    ]


def compute_macro_f1(labels: np.ndarray, predictions: np.ndarray) -> float:
    """Return the mean F1 of the two classes, for boolean arrays."""
    return float(f1_score(labels, predictions, labels=[False, True], average="macro", zero_division=0))


def compute_agreement(labels: np.ndarray, predictions: np.ndarray) -> float:
    return float(np.mean(labels == predictions))


def compute_flagged_fraction(labels: np.ndarray, predictions: np.ndarray) -> float:
    """Return the fraction of positive `predictions`. `labels` is unused, but fits `MetricFunction`."""
    return float(np.mean(predictions))


def _compute_film_line_metrics(data_directory: Path) -> list[Metric]:
    lines = read_offence_dataset(data_directory, "film-lines")
    texts = [line.text for line in lines]
    films = np.array([line.group for line in lines])
    labels = np.array([line.is_offensive for line in lines])
    baselines = _predict_with_baselines(texts)
    is_test_film = films == TEST_FILM
    shipped_predictions = _predict_with_gru([line.text for line in lines if line.group == TEST_FILM])
    held_out_predictions = np.zeros(len(lines), bool)
    for film, flagged_indexes in load_weights(GRU_WEIGHTS_NAME)[1]["flagged_when_left_out"].items():
        held_out_predictions[np.flatnonzero(films == film)[flagged_indexes]] = True
    held_out_predictions[is_test_film] = shipped_predictions
    per_film_summary = ", ".join(
        f"{film} {compute_macro_f1(labels[films == film], held_out_predictions[films == film]):.3f}"
        for film in np.unique(films)
    )
    return [
        _build_bootstrap_metric(
            "film_lines_macro_f1",
            "Macro-F1 on the lines of a film that the shipped weights never saw",
            compute_macro_f1,
            labels[is_test_film],
            shipped_predictions,
            {name: predictions[is_test_film] for name, predictions in baselines.items()},
            "American History X.",
        ),
        _build_bootstrap_metric(
            "film_lines_left_out_macro_f1",
            "Macro-F1 on four films' lines, each left out of training in turn",
            compute_macro_f1,
            labels,
            held_out_predictions,
            baselines,
            f"{per_film_summary}. The last three are flags that `train` recorded "
            "from networks that are not shipped, and settings were chosen on them.",
        ),
    ]


def _compute_olid_metric(data_directory: Path) -> Metric:
    tweets = [tweet for tweet in read_offence_dataset(data_directory, "olid") if tweet.group == "test"]
    texts = [tweet.text for tweet in tweets]
    labels = np.array([tweet.is_offensive for tweet in tweets])
    title = "Macro-F1 on OLID's test tweets"
    return _build_bootstrap_metric(
        "olid_macro_f1",
        title,
        compute_macro_f1,
        labels,
        _predict_with_gru(texts),
        _predict_with_baselines(texts),
    )


def _compute_review_metrics(data_directory: Path) -> list[Metric]:
    reviews = read_imdb_reviews(data_directory, "test")
    sample = [review.text for review in random.Random(GRU_SEED).sample(reviews, REVIEW_SAMPLE_SIZE)]
    predictions = _predict_with_gru(sample)
    baselines = _predict_with_baselines(sample)
    teacher_predictions = baselines.pop("toxic-bert")
    review_texts = [review.text for review in reviews]
    labels = _predict_any_passage(review_texts, compute_model_labels)
    one_star_texts = [
        review.text for review in reviews if review.stars == 1 and not find_lexicon_words(review.text)
    ]
    one_star_sample = random.Random(GRU_SEED).sample(one_star_texts, ONE_STAR_SAMPLE_SIZE)
    return [
        _build_bootstrap_metric(
            "reviews_agreement",
            "Agreement with toxic-bert on a sample of the IMDb test reviews",
            compute_agreement,
            teacher_predictions,
            predictions,
            baselines,
            f"toxic-bert flags {teacher_predictions.sum()}, many for criticism alone; "
            f"the GRU flags {predictions.sum()}.",
        ),
        _build_bootstrap_metric(
            "reviews_corrected_macro_f1",
            "Macro-F1 on the IMDb test reviews against toxic-bert as the lexicon corrects it",
            compute_macro_f1,
            labels,
            _predict_with_gru(review_texts),
            {"six-word regex": _predict_with_regex(review_texts)},
            f"{labels.sum()} are model-labelled offensive. The labels and the GRU share one lexicon.",
        ),
        _build_bootstrap_metric(
            "one_star_false_flags",
            "Share flagged of the one-star test reviews with no word of the lexicon",
            compute_flagged_fraction,
            np.zeros(len(one_star_texts), bool),
            _predict_with_gru(one_star_texts),
            {"six-word regex": _predict_with_regex(one_star_texts)},
            f"toxic-bert flags {_predict_with_baselines(one_star_sample)['toxic-bert'].mean():.1%} "
            f"of a sample of {len(one_star_sample)}.",
        ),
    ]


def _compute_g_rated_metric(data_directory: Path) -> Metric:
    rows = read_table(require_gru_data(data_directory, "films.csv.xz"), {"imdb_id", "certificate"})
    g_rated_ids = {row["imdb_id"] for _, row in rows if row["certificate"] == "G"}
    held_out_ids = {film for film in g_rated_ids if get_film_group(film) == HELD_OUT_GROUP}
    cues_by_film = list(iterate_archived_cues(data_directory, held_out_ids.__contains__))
    cues = [cue for film in cues_by_film for cue in film]
    return _build_bootstrap_metric(
        "childrens_cues_flagged",
        "Share flagged of the cues of G-rated films that were left out of training",
        compute_flagged_fraction,
        np.zeros(len(cues), bool),
        _predict_with_gru(cues),
        {"six-word regex": _predict_with_regex(cues)},
        f"{len(cues_by_film)} films.",
    )


def _predict_with_gru(texts: Sequence[str]) -> np.ndarray:
    return predict_offence(texts) >= OFFENCE_THRESHOLD


def _predict_with_regex(texts: Sequence[str]) -> np.ndarray:
    return np.array([bool(BASELINE_PROFANITY_PATTERN.search(text)) for text in texts], bool)


def _predict_with_baselines(texts: Sequence[str]) -> PredictionsByBaseline:
    teacher_predictions = _predict_any_passage(
        texts, lambda text_passages: get_teacher_scores(text_passages)["toxic"] >= TOXIC_THRESHOLD
    )
    return {"six-word regex": _predict_with_regex(texts), "toxic-bert": teacher_predictions}


def _predict_any_passage(texts: Sequence[str], predict: Callable[[list[str]], np.ndarray]) -> np.ndarray:
    """Return whether `predict` is true for any passage of each text, so baselines do not truncate."""
    passages_by_text = [split_passages(text) for text in texts]
    starts = np.cumsum([0, *map(len, passages_by_text[:-1])])
    return np.logical_or.reduceat(
        predict([passage for text_passages in passages_by_text for passage in text_passages]), starts
    )


def _build_bootstrap_metric(
    key: str,
    title: str,
    compute_value: MetricFunction,
    labels: np.ndarray,
    predictions: np.ndarray,
    baselines: PredictionsByBaseline,
    note: str = "",
) -> Metric:
    """Return a metric with a 95% bootstrap interval over items."""
    rng = np.random.default_rng(GRU_SEED)
    resamples = (rng.integers(len(labels), size=len(labels)) for _ in range(GRU_BOOTSTRAP_RESAMPLES))
    low, high = np.percentile(
        [compute_value(labels[indexes], predictions[indexes]) for indexes in resamples], [2.5, 97.5]
    )
    baseline_values = {
        name: compute_value(labels, baseline_predictions) for name, baseline_predictions in baselines.items()
    }
    return Metric(
        key,
        title,
        compute_value(labels, predictions),
        len(labels),
        baseline_values,
        (float(low), float(high)),
        note,
    )
