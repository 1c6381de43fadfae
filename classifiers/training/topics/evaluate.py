"""Measure the topic models by five-fold cross-validation by film."""

import csv
from pathlib import Path

import numpy as np
from sklearn.metrics import fbeta_score, roc_auc_score

from classifiers.topics.text import MIN_LINE_STRENGTHS, find_topic_strengths, split_tokens
from classifiers.topics.types import FOUND_PROBABILITY, Strength, Topic
from classifiers.training.catalogue.facts import is_reserved_film
from classifiers.training.datasets import LABELS_DIRECTORY
from classifiers.training.metrics import Metric, bootstrap_auc_interval, build_proportion_metric
from classifiers.training.topics import data
from classifiers.training.topics.train import (
    CatalogueTopicEstimates,
    estimate_catalogue_topics,
    load_dialogue_predictions,
)

CANDIDATE_THRESHOLDS = (0.15, 0.2, 0.25, 0.3, 0.5)
FAMILY_FILM_COUNT = 500


def evaluate_model(data_directory: Path) -> list[Metric]:
    corpus = data.load_dialogue_corpus(data_directory)
    is_calibration_film = data.select_calibration_films(corpus.films)
    line_columns = [
        data.list_phrase_columns(index)[MIN_LINE_STRENGTHS[topic] - Strength.WEAK]
        for index, topic in enumerate(Topic)
    ]
    # As in `find_topics`, a topic needs a supporting line.
    has_line = corpus.log_counts[:, line_columns] > 0
    probabilities = (load_dialogue_predictions(corpus)[0] * has_line)[is_calibration_film]
    estimates = estimate_catalogue_topics(data_directory)
    return [
        *compute_topic_metrics(data_directory),
        *_measure_probabilities("subtitles", probabilities, corpus.labels[is_calibration_film]),
        *_measure_probabilities("catalogue", estimates.probabilities, estimates.labels),
        _measure_family_films(estimates),
        *_measure_lines(data_directory),
    ]


def compute_topic_metrics(data_directory: Path) -> list[Metric]:
    """Return the AUC of drugs and nudity from subtitles alone, against the MPA's descriptors."""
    corpus = data.load_dialogue_corpus(data_directory)
    probabilities, unconstrained_scores = load_dialogue_predictions(corpus)
    metrics = []
    for topic in (Topic.DRUGS, Topic.NUDITY):
        column, all_labels = data.TOPICS.index(topic), data.build_descriptor_labels(corpus.films, topic)
        rows = np.flatnonzero(np.isfinite(all_labels))
        labels, scores = all_labels[rows] == 1, probabilities[rows, column]
        phrase_scores = corpus.log_counts[:, data.list_phrase_columns(column)][rows].sum(axis=1)
        baselines = {
            "phrase counts alone": roc_auc_score(labels, phrase_scores),
            "TF-IDF with negative weights": roc_auc_score(labels, unconstrained_scores[rows, column]),
        }
        metrics.append(
            Metric(
                f"topic_auc_{topic}",
                f"Topic AUC from subtitles alone, against the MPA's descriptors: {topic}",
                roc_auc_score(labels, scores),
                len(rows),
                baselines,
                bootstrap_auc_interval(labels, scores, rows),
            )
        )
    return metrics


def _measure_probabilities(source_name: str, probabilities: np.ndarray, labels: np.ndarray) -> list[Metric]:
    """Return each topic's AUC, then the F2 score and the calibration error over all topics."""
    metrics, is_known = [], np.isfinite(labels)
    for column in np.flatnonzero(is_known.any(axis=0)):
        topic, rows = data.TOPICS[column], is_known[:, column]
        is_positive, scores = labels[rows, column] == 1, probabilities[rows, column]
        label_origin = "wheresthejump.com" if topic == Topic.JUMP_SCARES else "model-labelled films"
        metrics.append(
            Metric(
                f"{source_name}_auc_{topic}",
                f"AUC of {topic} from the {source_name}, against {label_origin}",
                roc_auc_score(is_positive, scores),
                len(scores),
                note=_describe_decisions(is_positive, scores),
            )
        )
    is_positive, scores = labels[is_known] == 1, probabilities[is_known]
    f2_scores = {
        f"at a threshold of {threshold}": fbeta_score(is_positive, scores >= threshold, beta=2)
        for threshold in CANDIDATE_THRESHOLDS
    }
    is_found = scores >= FOUND_PROBABILITY
    errors_by_bin = np.bincount(np.minimum(10 * scores, 9).astype(int), (scores - is_positive) * is_found)
    return [
        *metrics,
        Metric(
            f"{source_name}_f2",
            f"F2 score of all topics from the {source_name}",
            fbeta_score(is_positive, is_found, beta=2),
            len(scores),
            f2_scores,
            note=_describe_decisions(is_positive, scores),
        ),
        Metric(
            f"{source_name}_calibration_error",
            f"Expected calibration error of the topics found from the {source_name}, in ten bins",
            float(np.abs(errors_by_bin).sum() / is_found.sum()),
            int(is_found.sum()),
        ),
    ]


def _describe_decisions(is_positive: np.ndarray, probabilities: np.ndarray) -> str:
    is_found = probabilities >= FOUND_PROBABILITY
    precision, recall = is_positive[is_found].mean(), is_found[is_positive].mean()
    return f"precision {precision:.2f}, recall {recall:.2f}, prevalence {is_positive.mean():.2f}"


def _measure_family_films(estimates: CatalogueTopicEstimates) -> Metric:
    """Return the highest fraction of popular family films that a profile loses by avoiding one topic."""
    rows = [
        row
        for row, film in enumerate(estimates.films)
        if "Family" in film.genres and not is_reserved_film(film.imdb_id)
    ]
    rows.sort(key=lambda row: -estimates.films[row].votes)
    probabilities = estimates.probabilities[rows[:FAMILY_FILM_COUNT]]
    fractions = (probabilities >= FOUND_PROBABILITY).mean(axis=0)
    return Metric(
        "family_found_fraction",
        "Fraction of the most-voted family films with the most frequently found topic",
        float(fractions.max()),
        len(probabilities),
        {
            f"at a threshold of {threshold}": float((probabilities >= threshold).mean(axis=0).max())
            for threshold in CANDIDATE_THRESHOLDS
        },
        note=", ".join(f"{topic} {fraction:.2f}" for topic, fraction in zip(Topic, fractions, strict=True)),
    )


def _measure_lines(data_directory: Path) -> list[Metric]:
    """Return the fraction of the model-labelled lines, among those that match, that are about their topic."""
    tracks = data.load_cue_texts(data_directory)
    labels_by_strength: dict[Strength, list[bool]] = {Strength.STRONG: [], Strength.MODERATE: []}
    with (LABELS_DIRECTORY / "topic_lines.csv").open(newline="", encoding="utf-8") as file:
        for row in csv.DictReader(file):
            starts, text = tracks[row["imdb_id"]]
            line = text.split("\n")[np.abs(np.array(starts) - float(row["seconds"])).argmin()]
            strength = find_topic_strengths(split_tokens(line), "dialogue").get(Topic(row["topic"]))
            if strength in labels_by_strength:
                labels_by_strength[strength].append(row["is_about_topic"] == "1")
    return [
        build_proportion_metric(
            f"line_precision_{strength.name.lower()}",
            f"Precision of supporting lines with a {strength.name.lower()} phrase (model-labelled)",
            np.array(labels),
            {},
        )
        for strength, labels in labels_by_strength.items()
    ]
