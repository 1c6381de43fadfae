"""Train the topic weights, and estimate the topics of the catalogue's films.

The dialogue model that ships has non-negative weights. The catalogue's estimates also use an unconstrained
dialogue model and the facts model.
"""

import hashlib
import sys
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
from scipy.optimize import nnls
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

from classifiers.catalogue.films import parse_imdb_number
from classifiers.core.model_store import save_weights
from classifiers.topics.detection import CatalogueTopics, save_catalogue_topics
from classifiers.topics.text import (
    PHRASE_FEATURE_NAMES,
    TOPICS_WEIGHTS_NAME,
    get_phrases_version,
    load_topic_weights,
)
from classifiers.topics.types import Strength, Topic
from classifiers.training.catalogue.facts import FilmFacts, load_film_facts, select_catalogue_films
from classifiers.training.datasets import FOLD_COUNT, compute_cache_key, compute_with_pickle_cache
from classifiers.training.topics import data, facts_model
from classifiers.training.topics.data import (
    TOPICS,
    DialogueCorpus,
    build_descriptor_labels,
    find_keyword_strengths,
    list_guide_grades,
    list_phrase_columns,
    select_calibration_films,
)

GUIDE_CATEGORIES = {Topic.NUDITY: "sex", Topic.DRUGS: "substances"}
"""The topics that have enough descriptors to train on, and the Parents Guide grade that each also learns."""
MAX_GUIDE_GRADE = 3
FEATURE_COUNTS = (5, 15, 40)
RIDGE_PENALTIES = (300, 3_000)
PHRASE_SCALE = 4
"""Phrase features are scaled up by this, so that the ridge penalty shrinks them less than single words."""


@dataclass(frozen=True)
class CatalogueTopicEstimates:
    """Out-of-fold estimates. Each array has shape (films, topics)."""

    films: list[FilmFacts]
    labels: np.ndarray
    probabilities: np.ndarray
    input_indexes: np.ndarray
    """Indexes into `classifiers.topics.detection.INPUT_NAMES`."""


def train_model(data_directory: Path) -> None:
    corpus = data.load_dialogue_corpus(data_directory)
    coefficients, intercepts = fit_dialogue_model(corpus, np.ones(len(corpus.films), bool))
    used_features = np.flatnonzero(coefficients.any(axis=1))
    facts = load_film_facts(data_directory)
    films = [facts[imdb_id] for imdb_id in data.read_film_labels() if imdb_id in facts]
    labels = data.build_labels(films, data_directory, [film.imdb_id for film in corpus.films])
    tensors = {
        "coefficients": coefficients[used_features].astype(np.float32),
        "intercepts": intercepts,
        "tag_probabilities": facts_model.fit_phrase_probabilities(data.find_keyword_strengths(films), labels),
    }
    config = {
        "features": [corpus.feature_names[index] for index in used_features],
        "descriptor_probabilities": facts_model.fit_descriptor_probabilities(films, labels),
    }
    save_weights(TOPICS_WEIGHTS_NAME, tensors, config)


def write_catalogue_topics(data_directory: Path) -> None:
    """Write the catalogue's topics file. It needs the weights of `train_model`."""
    estimates = estimate_catalogue_topics(data_directory)
    imdb_numbers = np.array([parse_imdb_number(film.imdb_id) for film in estimates.films])
    save_catalogue_topics(CatalogueTopics(imdb_numbers, estimates.probabilities, estimates.input_indexes))


def load_dialogue_predictions(corpus: DialogueCorpus) -> tuple[np.ndarray, np.ndarray]:
    """Return the cached out-of-fold outputs of the shipped and of the unconstrained dialogue model."""
    cache_key = compute_cache_key(
        hashlib.sha256(corpus.log_counts.tobytes() + build_targets(corpus).tobytes()).digest(),
        data,
        sys.modules[__name__],
    )
    return compute_with_pickle_cache(
        "topic_predictions",
        cache_key,
        lambda: (
            cross_validate_dialogue_model(corpus),
            cross_validate_unconstrained_model(corpus),
        ),
    )


def estimate_catalogue_topics(data_directory: Path) -> CatalogueTopicEstimates:
    """Estimate each film's topics with models that were fitted without the labels of its fold.

    A keyword, a plot phrase or a descriptor sets a lower bound, as a tag or a descriptor does at run time.
    """
    films = select_catalogue_films(load_film_facts(data_directory))
    corpus = data.load_dialogue_corpus(data_directory)
    labels = data.build_labels(films, data_directory, [film.imdb_id for film in corpus.films])
    labels[~data.select_calibration_films(films)] = np.nan
    folds = data.get_folds(films)
    cache_key = compute_cache_key(films, get_phrases_version(), data, facts_model)
    features = compute_with_pickle_cache(
        "topic_facts", cache_key, lambda: facts_model.compute_fact_features(films)
    )
    # These are the shipped values, so that the catalogue has every topic that a film's descriptors give.
    descriptor_bounds = facts_model.apply_descriptor_probabilities(
        films, load_topic_weights().descriptor_probabilities
    )
    row_by_id = {film.imdb_id: row for row, film in enumerate(films)}
    is_listed = np.array([film.imdb_id in row_by_id for film in corpus.films])
    rows = [row_by_id[film.imdb_id] for film in corpus.films if film.imdb_id in row_by_id]
    dialogue_probabilities, dialogue_scores = (
        values[is_listed] for values in load_dialogue_predictions(corpus)
    )
    model_probabilities, is_from_subtitles = np.zeros(labels.shape), np.zeros(labels.shape, bool)
    for column in np.flatnonzero(np.isfinite(labels).any(axis=0)):
        inputs = facts_model.build_topic_inputs(features, descriptor_bounds, column)
        logits = facts_model.cross_validate_logistic(inputs, labels[:, column], folds)
        dialogue_logits = logit(dialogue_probabilities[:, column].clip(1e-4, 1 - 1e-4))
        stacked_inputs = np.column_stack([logits[rows], dialogue_logits, dialogue_scores[:, column]])
        stacked_logits = facts_model.cross_validate_logistic(
            stacked_inputs, labels[rows, column], folds[rows]
        )
        is_from_subtitles[rows, column] = stacked_logits > logits[rows]
        logits[rows] = stacked_logits
        model_probabilities[:, column] = expit(logits)
    # The order is that of `INPUT_NAMES`.
    candidates = np.stack(
        [
            np.maximum(
                model_probabilities * ~is_from_subtitles,
                _compute_phrase_bounds(features.plot_strengths, labels, folds),
            ),
            _compute_phrase_bounds(features.keyword_strengths, labels, folds),
            descriptor_bounds,
            model_probabilities * is_from_subtitles,
        ]
    )
    return CatalogueTopicEstimates(films, labels, candidates.max(axis=0), candidates.argmax(axis=0))


def _compute_phrase_bounds(strengths: np.ndarray, labels: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Return the out-of-fold precision of each film's strongest phrase, shape (films, topics)."""
    bounds = np.zeros(labels.shape)
    for fold in range(FOLD_COUNT):
        table = facts_model.fit_phrase_probabilities(strengths[folds != fold], labels[folds != fold])
        bounds[folds == fold] = table[strengths[folds == fold], np.arange(len(Topic))]
    return bounds


def build_targets(corpus: DialogueCorpus) -> np.ndarray:
    """Return regression targets, shape (films, topics), with NaN if unknown.

    For the topics in `GUIDE_CATEGORIES`, a weighted mean of four noisy labels replaces the model's label.
    """
    targets, has_keyword = corpus.labels.copy(), find_keyword_strengths(corpus.films) == Strength.STRONG
    for topic, category in GUIDE_CATEGORIES.items():
        column = TOPICS.index(topic)
        labels = [
            build_descriptor_labels(corpus.films, topic),
            targets[:, column],
            has_keyword[:, column],
            list_guide_grades(corpus.films, category) / MAX_GUIDE_GRADE,
        ]
        targets[:, column] = np.ma.average(np.ma.masked_invalid(labels), axis=0, weights=[2, 1, 1, 1])
    return targets


def fit_dialogue_model(corpus: DialogueCorpus, training_mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return coefficients, shape (features, topics), and intercepts, from the films of `training_mask`.

    Inner cross-validation selects each topic's hyperparameters, and gives the scores for Platt scaling.
    """
    coefficients = np.zeros((len(corpus.feature_names), len(Topic)))
    intercepts = np.full(len(Topic), -np.inf)
    log_counts, folds = corpus.log_counts[training_mask], corpus.folds[training_mask]
    targets, labels = build_targets(corpus)[training_mask], corpus.labels[training_mask]
    is_calibration_film = select_calibration_films(corpus.films)[training_mask]
    scales = _compute_feature_scales(log_counts)
    inner_masks = [folds != fold for fold in np.unique(folds)]
    *inner_rankings, ranking = (
        _rank_features(log_counts[mask], targets[mask]) for mask in (*inner_masks, slice(None))
    )
    for column in np.flatnonzero(np.isfinite(targets).any(axis=0)):
        target, is_known = targets[:, column], np.isfinite(targets[:, column])
        phrase_features = list_phrase_columns(column)
        scores = {}
        for feature_count, penalty in product(FEATURE_COUNTS, RIDGE_PENALTIES):
            scores[feature_count, penalty] = np.zeros(len(target))
            for mask, inner_ranking in zip(inner_masks, inner_rankings, strict=True):
                features = np.union1d(inner_ranking[:feature_count, column], phrase_features)
                inputs = log_counts[:, features] * scales[features]
                weights, bias = _fit_non_negative_ridge(
                    inputs[mask & is_known], target[mask & is_known], penalty
                )
                scores[feature_count, penalty][~mask] = inputs[~mask] @ weights + bias
        feature_count, penalty = max(
            scores, key=lambda key: np.corrcoef(scores[key][is_known], target[is_known])[0, 1]
        )
        calibration = LogisticRegression(alpha=0.01).fit(
            scores[feature_count, penalty][is_calibration_film, None], labels[is_calibration_film, column]
        )
        features = np.union1d(ranking[:feature_count, column], phrase_features)
        inputs = log_counts[:, features] * scales[features]
        weights, bias = _fit_non_negative_ridge(inputs[is_known], target[is_known], penalty)
        slope = max(calibration.coef_.item(), 0)
        coefficients[features, column] = slope * weights * scales[features]
        intercepts[column] = slope * bias + calibration.intercept_.item()
    return coefficients, intercepts


def _compute_feature_scales(log_counts: np.ndarray) -> np.ndarray:
    """Return each feature's inverse document frequency, times `PHRASE_SCALE` for a phrase feature."""
    scales = np.log(len(log_counts) / (1 + np.count_nonzero(log_counts, axis=0))) + 1
    scales[: len(PHRASE_FEATURE_NAMES)] *= PHRASE_SCALE
    return scales.astype(np.float32)


def _rank_features(log_counts: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return feature indexes, shape (features, topics), by descending correlation with each target."""
    masked_targets = np.ma.masked_invalid(targets)
    centred_targets = (masked_targets - masked_targets.mean(axis=0)).filled(0).astype(np.float32)
    correlations = log_counts.T @ centred_targets / (log_counts.std(axis=0)[:, None] + 0.02)
    return np.argsort(-correlations, axis=0)


def _fit_non_negative_ridge(
    inputs: np.ndarray, target: np.ndarray, penalty: float
) -> tuple[np.ndarray, float]:
    """Return non-negative weights and a bias. The Cholesky factor reduces the problem to a square one."""
    means = inputs.mean(axis=0, dtype=float)
    centred = inputs - means
    factor = np.linalg.cholesky(centred.T @ centred + penalty * np.eye(len(means)))
    weights, _ = nnls(factor.T, np.linalg.solve(factor, centred.T @ target))
    return weights, target.mean() - means @ weights


def cross_validate_dialogue_model(corpus: DialogueCorpus) -> np.ndarray:
    """Return out-of-fold probabilities, shape (films, topics)."""
    probabilities = np.zeros(corpus.labels.shape)
    for fold in range(FOLD_COUNT):
        is_held_out = corpus.folds == fold
        coefficients, intercepts = fit_dialogue_model(corpus, ~is_held_out)
        probabilities[is_held_out] = expit(corpus.log_counts[is_held_out] @ coefficients + intercepts)
    return probabilities


def cross_validate_unconstrained_model(corpus: DialogueCorpus) -> np.ndarray:
    """Return out-of-fold scores, shape (films, topics), of a ridge regression on normalised TF-IDF.

    An added cue can lower these scores, so they are used only for the catalogue, whose subtitles are fixed.
    """
    vectors = corpus.log_counts * _compute_feature_scales(corpus.log_counts)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-9
    vectors -= vectors.mean(axis=0)
    kernel, targets = vectors @ vectors.T, build_targets(corpus).astype(np.float32)
    scores = np.zeros(targets.shape)
    for fold, column in product(range(FOLD_COUNT), np.flatnonzero(np.isfinite(targets).any(axis=0))):
        is_held_out = corpus.folds == fold
        mask = ~is_held_out & np.isfinite(targets[:, column])
        mean = targets[mask, column].mean()
        regularised = kernel[np.ix_(mask, mask)] + np.eye(mask.sum(), dtype=np.float32)
        dual_weights = np.linalg.solve(regularised, targets[mask, column] - mean)
        scores[is_held_out, column] = kernel[np.ix_(is_held_out, mask)] @ dual_weights + mean
    return scores
