"""Estimate topics from a film's descriptors, keywords, plot, genres and certificate."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from classifiers.levels.descriptors import Descriptor, Intensity, Subject
from classifiers.levels.term_counts import extract_terms
from classifiers.topics.detection import find_tag_strengths, get_descriptor_key
from classifiers.topics.text import find_topic_strengths, split_tokens
from classifiers.topics.types import Strength, Topic
from classifiers.training.catalogue.facts import FilmFacts, is_reserved_film
from classifiers.training.datasets import FOLD_COUNT
from classifiers.training.topics.data import (
    DIRECT_SUBJECTS,
    TOPICS,
    find_keyword_strengths,
    get_folds,
    has_descriptor,
    list_guide_grades,
)

DIRECT_DESCRIPTOR_PROBABILITY = 0.99
RELATED_SUBJECTS = {
    Topic.NUDITY: (Subject.SEXUAL_CONTENT,),
    Topic.DRUGS: (Subject.SUBSTANCE_USE,),
    Topic.ALCOHOL: (Subject.SUBSTANCE_USE, Subject.PARTYING),
    Topic.JUMP_SCARES: (Subject.HORROR,),
}
"""Descriptor subjects that suggest a topic without naming it. Their probabilities are measured."""
PRIOR_FILM_COUNT = 10
"""The weight, in films, of the precision over all topics in the precision of one topic's phrases."""
GUIDE_CATEGORIES = ("sex", "substances", "fright", "violence")
INDICATOR_GENRES = ("Animation", "Family", "Horror", "Comedy", "Drama", "Action")
FIRST_MPA_RATING_YEAR = 1968
TEXT_RIDGE_PENALTY = 3.0
_ALL_DIRECT_SUBJECTS = frozenset().union(*DIRECT_SUBJECTS.values())


@dataclass(frozen=True)
class FactFeatures:
    """The inputs of the catalogue's topic model. The first axis of each array is the film."""

    keyword_strengths: np.ndarray
    """Shape (films, topics): the `Strength` of the strongest phrase in any keyword."""
    plot_strengths: np.ndarray
    topic_scores: np.ndarray
    """Shape (films, topics): out-of-fold predictions that a keyword or a descriptor names the topic."""
    general: np.ndarray
    """Shape (films, features): out-of-fold guide grades, the year, the certificate's age and genres."""


def fit_phrase_probabilities(strengths: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the precision of moderate and strong phrases, shape (len(Strength), topics). Others get 0.

    A topic with few labelled matches gets about the precision of all topics.
    """
    probabilities = np.zeros((len(Strength), len(Topic)))
    for strength in (Strength.MODERATE, Strength.STRONG):
        is_match = (strengths == strength) & np.isfinite(labels)
        positive_counts, counts = (is_match & (labels == 1)).sum(axis=0), is_match.sum(axis=0)
        prior = positive_counts.sum() / max(counts.sum(), 1)
        probabilities[strength] = (positive_counts + PRIOR_FILM_COUNT * prior) / (counts + PRIOR_FILM_COUNT)
    return np.maximum.accumulate(probabilities).round(2)


def fit_descriptor_probabilities(
    films: Sequence[FilmFacts], labels: np.ndarray
) -> dict[str, dict[str, float]]:
    """Return the probability of a topic given a descriptor, by descriptor key and topic name.

    A related subject is measured on the films whose descriptors do not name the topic.
    """
    probabilities: dict[str, dict[str, float]] = {}
    for topic, subjects in DIRECT_SUBJECTS.items():
        for key in _list_descriptor_keys(subjects):
            probabilities.setdefault(key, {})[topic] = DIRECT_DESCRIPTOR_PROBABILITY
    for topic, subjects in RELATED_SUBJECTS.items():
        column = labels[:, TOPICS.index(topic)]
        rows = [row for row in np.flatnonzero(np.isfinite(column)) if not has_descriptor(films[row], topic)]
        for subject in subjects:
            probability = 0.0
            for key in _list_descriptor_keys([subject]):
                matches = column[
                    [row for row in rows if key in map(get_descriptor_key, films[row].descriptors)]
                ]
                # Laplace smoothing. A strong descriptor is at least as probable as a mild one.
                probability = max(probability, round((matches.sum() + 1) / (len(matches) + 2), 2))
                probabilities.setdefault(key, {})[topic] = probability
    return probabilities


def _list_descriptor_keys(subjects: Sequence[Subject]) -> list[str]:
    intensities = (Intensity.MILD, Intensity.STRONG)
    return [
        get_descriptor_key(Descriptor(subject, intensity))
        for subject in subjects
        for intensity in intensities
    ]


def apply_descriptor_probabilities(
    films: Sequence[FilmFacts], probabilities: dict[str, dict[str, float]]
) -> np.ndarray:
    """Return the highest probability that each film's descriptors give each topic, shape (films, topics)."""
    result = np.zeros((len(films), len(Topic)))
    for row, film in zip(result, films, strict=True):
        for key in map(get_descriptor_key, film.descriptors):
            for name, probability in probabilities.get(key, {}).items():
                row[TOPICS.index(Topic(name))] = max(row[TOPICS.index(Topic(name))], probability)
    return result


def compute_fact_features(films: Sequence[FilmFacts]) -> FactFeatures:
    """Return the features of `films`. No model is fitted on a reserved film, or on the film it scores."""
    keyword_strengths = find_keyword_strengths(films)
    plot_matches = (find_topic_strengths(split_tokens(film.plot), "tags") for film in films)
    plot_strengths = np.array([[matches.get(topic, 0) for topic in Topic] for matches in plot_matches])
    is_trainable = np.array([not is_reserved_film(film.imdb_id) for film in films])
    documents = [_list_document_terms(film) for film in films]
    vectoriser = TfidfVectorizer(analyzer=list, min_df=5, sublinear_tf=True, dtype=np.float32)
    vectors = vectoriser.fit(documents[row] for row in np.flatnonzero(is_trainable)).transform(documents)
    is_named = np.array([[has_descriptor(film, topic) for topic in Topic] for film in films])
    weak_labels = ((keyword_strengths == Strength.STRONG) | is_named).astype(np.float32)
    grades = np.column_stack([list_guide_grades(films, name) for name in GUIDE_CATEGORIES]).astype(np.float32)
    folds, predictions = get_folds(films), []
    for targets in (weak_labels, grades):
        predictions.append(np.zeros(targets.shape))
        for fold in range(FOLD_COUNT):
            mask = is_trainable & (folds != fold) & np.isfinite(targets).all(axis=1)
            model = Ridge(TEXT_RIDGE_PENALTY, tol=1e-2).fit(vectors[mask], targets[mask])
            predictions[-1][folds == fold] = model.predict(vectors[folds == fold])
    general = np.column_stack([predictions[1], [_list_general_features(film) for film in films]])
    return FactFeatures(keyword_strengths, plot_strengths, predictions[0], general)


def _list_document_terms(film: FilmFacts) -> list[str]:
    """Return the terms of `film`, without the keywords and descriptors from which the weak labels come."""
    keywords = [word for word in film.keywords if Strength.STRONG not in find_tag_strengths(word).values()]
    return [
        *extract_terms(" ".join([film.plot, *keywords])),
        *(f"keyword:{keyword}" for keyword in keywords),
        *(f"genre:{genre}" for genre in (*film.genres, *film.subgenres)),
        *(f"descriptor:{subject}" for subject, _ in film.descriptors if subject not in _ALL_DIRECT_SUBJECTS),
        f"certificate:{film.certificate and film.certificate.age}",
        f"decade:{film.year // 10}",
    ]


def _list_general_features(film: FilmFacts) -> list[float]:
    age = film.certificate.age if film.certificate else 13
    is_genre = [genre in film.genres for genre in INDICATOR_GENRES]
    # The trend of smoking and drinking over the years is that of live-action films.
    years_ago = 0 if "Animation" in film.genres else 2020 - min(max(film.year, 1960), 2020)
    return [years_ago, film.year < FIRST_MPA_RATING_YEAR, age, bool(film.descriptors), *is_genre]


def cross_validate_logistic(inputs: np.ndarray, labels: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Return each row's logit from a logistic regression on the finite `labels` of the other folds."""
    logits = np.zeros(len(inputs))
    for fold in range(FOLD_COUNT):
        mask = (folds != fold) & np.isfinite(labels)
        model = make_pipeline(StandardScaler(), LogisticRegression(alpha=10)).fit(inputs[mask], labels[mask])
        logits[folds == fold] = model.decision_function(inputs[folds == fold])
    return logits


def build_topic_inputs(
    features: FactFeatures, descriptor_probabilities: np.ndarray, column: int
) -> np.ndarray:
    """Return the logistic regression's inputs for the topic at `column`, shape (films, features)."""
    strengths = (features.keyword_strengths[:, column], features.plot_strengths[:, column])
    return np.column_stack(
        [
            # The weak labels are rare, so their predictions have a long tail.
            np.sqrt(np.maximum(features.topic_scores[:, column], 0)),
            *(values >= minimum for values in strengths for minimum in (Strength.WEAK, Strength.MODERATE)),
            descriptor_probabilities[:, column] == DIRECT_DESCRIPTOR_PROBABILITY,
            features.general,
        ]
    )
