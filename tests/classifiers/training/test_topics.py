import csv
import lzma

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from classifiers.topics.text import PHRASE_FEATURE_NAMES
from classifiers.topics.types import Strength, Topic
from classifiers.training.catalogue.facts import FilmFacts, is_reserved_film
from classifiers.training.datasets import LABELS_DIRECTORY, SCENES_FILE
from classifiers.training.topics import data
from classifiers.training.topics.facts_model import fit_phrase_probabilities
from classifiers.training.topics.train import cross_validate_dialogue_model, fit_dialogue_model

COLUMN = data.TOPICS.index(Topic.SUICIDE)


@pytest.mark.parametrize("file_name", ["topic_films.csv", "topic_lines.csv"])
def test_the_label_files_have_no_reserved_film(file_name):
    with (LABELS_DIRECTORY / file_name).open(encoding="utf-8") as file:
        imdb_ids = [row["imdb_id"] for row in csv.DictReader(file)]
    assert imdb_ids
    assert not any(map(is_reserved_film, imdb_ids))


def test_a_reserved_film_has_no_label(tmp_path):
    imdb_ids = ["tt0000010", "tt0000011", "tt0000012"]
    rows = "imdb_id,label\ntt0000010,minor jump scare\ntt0000011,major jump scare\n"
    (tmp_path / SCENES_FILE).write_bytes(lzma.compress(rows.encode()))
    labels = data.build_labels([FilmFacts(imdb_id, "Film", 2000) for imdb_id in imdb_ids], tmp_path, imdb_ids)
    np.testing.assert_array_equal(labels[:, data.TOPICS.index(Topic.JUMP_SCARES)], [np.nan, 1, 0])


def test_the_dialogue_model_is_non_negative_and_scores_each_fold_without_its_labels():
    generator = np.random.default_rng(0)
    films = [FilmFacts(imdb_id, "Film", 2000) for imdb_id in list(data.read_film_labels())[:150]]
    labels = np.tile(generator.random((len(films), 1)) < 0.3, len(Topic)).astype(float)
    counts = generator.poisson(1, (len(films), len(PHRASE_FEATURE_NAMES) + 1)).astype(np.float32)
    counts[:, data.list_phrase_columns(COLUMN)] += 3 * labels[:, :1]
    counts[:, -1] += 9 * (1 - labels[:, 0])
    labels[:, COLUMN + 2 :] = np.nan
    corpus = data.DialogueCorpus(
        films, [*PHRASE_FEATURE_NAMES, "picnic"], np.log1p(counts), labels, data.get_folds(films)
    )
    coefficients, _ = fit_dialogue_model(corpus, np.ones(len(films), bool))
    assert (coefficients >= 0).all()
    probabilities = cross_validate_dialogue_model(corpus)
    assert roc_auc_score(labels[:, COLUMN], probabilities[:, COLUMN]) > 0.95
    is_first_fold = corpus.folds == 0
    labels[is_first_fold] = 1 - labels[is_first_fold]
    np.testing.assert_allclose(
        cross_validate_dialogue_model(corpus)[is_first_fold], probabilities[is_first_fold]
    )


def test_a_topic_without_labels_gets_the_pooled_precision():
    strengths = np.full((4, len(Topic)), Strength.STRONG)
    labels = np.full(strengths.shape, np.nan)
    labels[:, COLUMN] = 1, 1, 1, 0
    assert (fit_phrase_probabilities(strengths, labels)[Strength.STRONG] == 0.75).all()
