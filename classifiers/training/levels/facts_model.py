"""Predict levels from all of a catalogue film's facts. Only this model's outputs ship.

A ridge regression and a multi-task network are combined linearly with the labels of similar films. Every
feature is also available for the films that are reserved for testing.
"""

import re
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from sklearn.linear_model import GammaRegressor, Ridge
from tqdm import tqdm

from classifiers.levels import metadata_model
from classifiers.levels.descriptors import Subject, normalize_reason
from classifiers.levels.metadata_model import (
    DEFAULT_CERTIFICATE,
    INTENSITY_THRESHOLDS,
    LAST_YEAR_BEFORE_PG13,
    SUBJECT_INDEX,
    encode_certificate_rank,
)
from classifiers.levels.scale import CATEGORY_COUNT
from classifiers.levels.term_counts import extract_terms
from classifiers.training.catalogue.facts import FilmFacts
from classifiers.training.datasets import compute_cache_key, compute_with_pickle_cache
from classifiers.training.levels import regression
from classifiers.training.levels.data import (
    IS_GUIDE_CATEGORY,
    NESTED_FOLD_SETS,
    OUTER_FOLD_SETS,
    FilmTable,
    FoldSet,
    select_out_of_fold,
)
from classifiers.training.levels.regression import (
    Targets,
    build_binary_matrix,
    build_tfidf_matrix,
    build_vocabulary,
    compute_targets,
    solve_primal_ridge,
)

MIN_TERM_FREQUENCY = 8
MIN_PLOT_TERM_FREQUENCY = 15
PLOT_FEATURE_SCALE = 2.5
BOARD_COLUMN_COUNT = 30
GENRE_COLUMN_COUNT = 22
AGE_QUANTILES = (0, 0.25, 0.5, 0.75, 1)
MAX_REASON_NGRAM_LENGTH = 3

PRIOR_NEIGHBOUR_COUNT = 3
COMBINATION_PENALTY = 100
OLD_FILM_SAMPLE_WEIGHT = 0.1
"""Kids-In-Mind scored few films from before PG-13, so their converted grades also train the combination."""
STD_MULTIPLIER_RANGE = (0.9, 2.0)
PERMISSIVE_BOARDS = (
    *("AT", "BE", "CA", "CH", "CL", "DE", "DK", "EC", "EG", "ES", "FI", "FR"),
    *("IL", "IN", "IS", "IT", "JP", "MY", "NL", "NO", "SE", "SG", "TR", "TW"),
)
"""Of the films since 1985 that each passes for age 10 or under, a tenth or more are rated R in the US."""


@dataclass(frozen=True)
class FactsFeatures:
    """One row per film."""

    terms: sparse.csr_matrix
    """Indicators of the categorical facts, and the plot's TF-IDF vector."""
    numbers: np.ndarray
    """Ages, intensities, counts and genres. NaN is unknown."""

    @property
    def standardised_numbers(self) -> np.ndarray:
        """`numbers` with unit variance, and 0 where unknown."""
        deviations = self.numbers - np.nanmean(self.numbers, axis=0)
        return np.nan_to_num(deviations / np.nanstd(self.numbers, axis=0).clip(min=0.3))


def build_facts_features(films: Sequence[FilmFacts]) -> FactsFeatures:
    term_sets = [set(_list_terms(film)) for film in films]
    plots = [Counter(extract_terms(film.plot)) for film in films]
    plot_matrix, _ = build_tfidf_matrix(plots, build_vocabulary(plots, MIN_PLOT_TERM_FREQUENCY))
    term_matrix = build_binary_matrix(term_sets, build_vocabulary(term_sets, MIN_TERM_FREQUENCY))
    board_counts = Counter(item.country for film in films for item in film.board_certificates)
    genre_counts = Counter(genre for film in films for genre in film.genres)
    boards = [country for country, _ in board_counts.most_common(BOARD_COLUMN_COUNT)]
    genres = [genre for genre, _ in genre_counts.most_common(GENRE_COLUMN_COUNT)]
    return FactsFeatures(
        sparse.hstack([term_matrix, PLOT_FEATURE_SCALE * plot_matrix], format="csr", dtype=np.float32),
        np.array([_list_numbers(film, boards, genres) for film in films], np.float32),
    )


def build_similarity_matrix(films: Sequence[FilmFacts]) -> sparse.csr_matrix:
    """Return a matrix in which row i marks the films that list film i as similar.

    A film's own list is not used, because the reserved films have none.
    """
    rows = {film.imdb_id: row for row, film in enumerate(films)}
    return build_binary_matrix((set(film.similar_ids) - {film.imdb_id} for film in films), rows).T.tocsr()


def get_us_age(film: FilmFacts) -> int | None:
    return film.certificate.age if film.certificate and film.certificate.country == "US" else None


def _list_terms(film: FilmFacts) -> Iterator[str]:
    certificate = f"{get_us_age(film)} {film.year <= LAST_YEAR_BEFORE_PG13}"
    yield f"certificate {certificate} {bool(film.descriptors)}"
    yield f"period {get_us_age(film)} {film.year // 5}"
    yield f"votes {int(np.log1p(film.votes))}"
    for board_certificate in film.board_certificates:
        yield f"board {board_certificate.country} {board_certificate.age}"
    for genre in film.genres:
        yield f"genre {genre} {certificate}"
    yield from (f"tag {tag}" for tag in (*film.genres, *film.subgenres, *film.keywords))
    yield from (
        f"word {term}" for term in extract_terms(" ".join([film.title, *film.subgenres, *film.keywords]))
    )
    for subject, intensity in film.descriptors:
        yield f"category {subject.category} {certificate}"
        yield f"subject {subject} {certificate}"
        yield from (f"subject {subject} {limit}" for limit in INTENSITY_THRESHOLDS if intensity >= limit)
    if film.descriptors:
        yield f"first {film.descriptors[0].subject.category}"
    words = re.findall(r"\w+|,", normalize_reason(film.reason).partition(" for ")[2] or film.reason)
    for length in range(1, MAX_REASON_NGRAM_LENGTH + 1):
        yield from (f"reason {words[start : start + length]}" for start in range(len(words) - length + 1))


def _list_numbers(film: FilmFacts, boards: list[str], genres: list[str]) -> list[float]:
    ages = {item.country: item.age for item in film.board_certificates}
    sorted_ages, us_age = sorted(ages.values()) or [np.nan], get_us_age(film)
    intensities = [0 if film.descriptors else np.nan] * len(Subject)
    for subject, intensity in film.descriptors:
        intensities[SUBJECT_INDEX[subject]] = 1 + intensity / 2
    return [
        film.year,
        np.log1p(film.votes),
        np.log(film.runtime or np.nan),
        np.log1p(len(ages)),
        encode_certificate_rank(film.certificate, film.year).sum()
        if film.certificate and us_age is not None
        else np.nan,
        sum(sorted_ages) / len(sorted_ages),
        *(sorted_ages[round(quantile * (len(sorted_ages) - 1))] for quantile in AGE_QUANTILES),
        len(film.descriptors) or np.nan,
        *intensities,
        *(ages.get(country, np.nan) for country in boards),
        *(genre in film.genres for genre in genres),
    ]


@dataclass(frozen=True)
class BaseModelConfig:
    ridge_penalty: float = 120
    ridge_number_count: int = 12
    """The ridge regression uses this many leading numeric features. Its terms cover the others."""
    hidden_size: int = 96
    epoch_count: int = 6
    batch_size: int = 256
    learning_rate: float = 4e-3
    embedding_learning_rate: float = 20
    """For plain SGD, under which a rare term's embedding stays small."""
    embedding_scale: float = 0.1
    weight_decay: float = 0.1
    term_dropout: float = 0.3
    hidden_dropout: float = 0.15
    score_loss_weight: float = 2
    """The weight of a Kids-In-Mind score, relative to a Parents Guide grade."""


BASE_MODEL_CONFIG = BaseModelConfig()


@dataclass(frozen=True)
class FactsPredictions:
    """The outputs for every film of a `FilmTable`."""

    signals: np.ndarray
    std_multipliers: np.ndarray
    """Each level's residual standard deviation, relative to that of the benchmark films."""


def has_sufficient_facts(film: FilmFacts) -> bool:
    """Return whether `film` has a certificate from a board outside `PERMISSIVE_BOARDS`."""
    certificates = filter(None, (film.certificate, *film.board_certificates))
    return any(certificate.country not in PERMISSIVE_BOARDS for certificate in certificates)


def compute_base_cache_key(table: FilmTable) -> str:
    return compute_cache_key(
        table.cache_key,
        BASE_MODEL_CONFIG,
        *(regression, metadata_model, sys.modules[__name__]),
    )


def cross_validate_facts_model(table: FilmTable) -> dict[FoldSet, FactsPredictions]:
    """Return the predictions for each outer fold set. No film's labels affect its own prediction's inputs."""
    base_outputs = compute_with_pickle_cache(
        "levels_facts", compute_base_cache_key(table), lambda: _run_base_models(table)
    )
    similarity, inputs = build_similarity_matrix(table.films), {}
    for held_out in NESTED_FOLD_SETS:
        # Every fit that holds out at least these folds is valid here, and their mean has less variance.
        outputs = np.mean([values for folds, values in base_outputs.items() if held_out <= folds], axis=0)
        neighbour_features = _average_neighbours(
            similarity, outputs[:, :CATEGORY_COUNT], compute_targets(table, held_out)
        )
        inputs[held_out] = np.hstack([outputs, neighbour_features])

    ranks = [
        encode_certificate_rank(film.certificate or DEFAULT_CERTIFICATE, film.year) for film in table.films
    ]
    detail_features, predictions = _build_detail_features(table.films), {}
    is_old = np.array([[film.year <= LAST_YEAR_BEFORE_PG13] for film in table.films])
    for held_out in OUTER_FOLD_SETS:
        targets = compute_targets(table, held_out)
        features = np.hstack([select_out_of_fold(inputs, table.folds, held_out), is_old])
        sample_weights = np.isfinite(targets.values) * np.where(
            np.isfinite(table.scores), 1, OLD_FILM_SAMPLE_WEIGHT * is_old
        )
        levels = np.column_stack(
            [
                Ridge(COMBINATION_PENALTY).fit(features, np.nan_to_num(values), weights).predict(features)
                for values, weights in zip(targets.values.T, sample_weights.T, strict=True)
            ]
        )
        std_multipliers = _predict_std_multipliers(table, targets, levels, detail_features)
        predictions[held_out] = FactsPredictions(np.hstack([ranks, levels]), std_multipliers)
    return predictions


def _run_base_models(table: FilmTable) -> dict[FoldSet, np.ndarray]:
    features = build_facts_features(table.films)
    return {
        held_out: np.hstack(
            [
                _predict_with_ridge(features, compute_targets(table, held_out)),
                _predict_with_network(features, table, held_out),
            ],
            dtype=np.float32,
        )
        for held_out in tqdm(NESTED_FOLD_SETS, desc="Facts", disable=None)
    }


def _predict_with_ridge(features: FactsFeatures, targets: Targets) -> np.ndarray:
    numbers = features.standardised_numbers[:, : BASE_MODEL_CONFIG.ridge_number_count]
    matrix = sparse.hstack([features.terms, numbers], format="csr", dtype=np.float32)
    weights, bias = solve_primal_ridge(
        matrix, targets.values, targets.sample_weights, BASE_MODEL_CONFIG.ridge_penalty
    )
    return matrix @ weights + bias


def _predict_with_network(features: FactsFeatures, table: FilmTable, held_out: FoldSet) -> np.ndarray:
    """Train a perceptron with one output for each scale of each category, and return all films' outputs."""
    import torch
    from torch import nn

    config, rng, is_training = BASE_MODEL_CONFIG, np.random.default_rng(0), table.get_training_mask(held_out)
    torch.manual_seed(NESTED_FOLD_SETS.index(held_out))
    scores = np.where(is_training[:, None], table.scores[:, ~IS_GUIDE_CATEGORY], np.nan)
    labels = np.hstack([scores, compute_targets(table, held_out).converted_grades])
    label_means = np.nanmean(labels, axis=0)
    loss_weights = np.isfinite(labels) * np.repeat(
        [config.score_loss_weight, 1], [scores.shape[1], CATEGORY_COUNT]
    )
    numbers, target_tensor, weight_tensor = (
        torch.tensor(array, dtype=torch.float32)
        for array in (features.standardised_numbers, np.nan_to_num(labels - label_means), loss_weights)
    )
    embedding = nn.EmbeddingBag(
        features.terms.shape[1], config.hidden_size, mode="sum", include_last_offset=True, sparse=True
    )
    nn.init.zeros_(embedding.weight)
    projection, term_dropout = (
        nn.Linear(numbers.shape[1], config.hidden_size),
        nn.Dropout(config.term_dropout),
    )
    head = nn.Sequential(
        nn.GELU(),
        nn.Dropout(config.hidden_dropout),
        nn.Linear(config.hidden_size, config.hidden_size),
        nn.GELU(),
        nn.Linear(config.hidden_size, labels.shape[1]),
    )
    dense_modules = nn.ModuleList([projection, term_dropout, head])

    def run_network(rows: np.ndarray) -> torch.Tensor:
        terms = features.terms[rows]
        columns, offsets, values = map(torch.from_numpy, (terms.indices, terms.indptr, terms.data))
        return head(
            projection(numbers[rows])
            + embedding(columns, offsets, config.embedding_scale * term_dropout(values))
        )

    # The benchmark films occur twice in each epoch.
    epoch_rows = np.concatenate(
        [np.flatnonzero(is_training), np.flatnonzero(is_training & table.is_benchmark)]
    )
    order = np.concatenate([rng.permutation(epoch_rows) for _ in range(config.epoch_count)])
    batches = np.array_split(order, len(order) // config.batch_size)
    optimisers = (
        torch.optim.AdamW(
            dense_modules.parameters(), config.learning_rate, weight_decay=config.weight_decay, fused=True
        ),
        torch.optim.SGD(embedding.parameters(), config.embedding_learning_rate),
    )
    schedules = [
        torch.optim.lr_scheduler.OneCycleLR(
            item, item.defaults["lr"], len(batches), pct_start=0.15, cycle_momentum=False
        )
        for item in optimisers
    ]
    for rows in batches:
        (weight_tensor[rows] * (run_network(rows) - target_tensor[rows]) ** 2).mean().backward()
        for optimiser, schedule in zip(optimisers, schedules, strict=True):
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()
    dense_modules.eval()
    with torch.no_grad():
        return run_network(np.arange(len(labels))).numpy() + label_means


def _average_neighbours(similarity: sparse.csr_matrix, levels: np.ndarray, targets: Targets) -> np.ndarray:
    """Return how far the training neighbours' targets exceed their own `levels`, and the film's `levels`."""
    is_known = np.isfinite(targets.values)
    counts = similarity @ is_known
    residual_sums = similarity @ np.nan_to_num(targets.values - levels)
    difference_sums = similarity @ np.nan_to_num(targets.values) - counts * levels
    return np.hstack([residual_sums, difference_sums]) / np.tile(counts + PRIOR_NEIGHBOUR_COUNT, 2)


def _build_detail_features(films: list[FilmFacts]) -> np.ndarray:
    """Return features of how much is known about each film."""
    return np.array(
        [
            [
                np.log1p(film.votes) / 4,
                np.log1p(len(film.board_certificates)),
                has_sufficient_facts(film),
                get_us_age(film) is not None,
                bool(film.descriptors),
                bool(film.keywords),
            ]
            for film in films
        ]
    )


def _predict_std_multipliers(
    table: FilmTable, targets: Targets, levels: np.ndarray, detail_features: np.ndarray
) -> np.ndarray:
    """Regress the squared errors of `levels` on `detail_features`, and return the relative stds."""
    scores = np.where(np.isfinite(targets.values), table.scores, np.nan)
    conversion_variance = np.nanmean((scores - targets.converted_grades) ** 2, axis=0)
    squared_errors = np.where(
        np.isfinite(scores), (scores - levels) ** 2, (targets.values - levels) ** 2 + conversion_variance
    )
    variances = np.column_stack(
        [
            GammaRegressor(alpha=1e-3, solver="newton-cholesky")
            .fit(detail_features[np.isfinite(errors)], errors[np.isfinite(errors)] + 0.01)
            .predict(detail_features)
            for errors in squared_errors.T
        ]
    )
    return np.sqrt(variances / variances[table.is_benchmark].mean(axis=0)).clip(*STD_MULTIPLIER_RANGE)
