"""Nested cross-validation of the levels model by film.

For each outer fold, the penalties, stack, floors, prediction intervals and decision threshold are fitted on
the other folds. Their inputs come from source models trained without the outer fold and without the film
being predicted. The shipped weights use the same procedure with no outer fold. The decision threshold trades
false negatives (over-limit films that are recommended) against the recall of suitable films.
"""

import hashlib
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from tqdm import tqdm

from classifiers.core.model_store import Tensors
from classifiers.core.types import ContentCategory, ScreeningStatus
from classifiers.levels import ensemble, metadata_model, model, scale
from classifiers.levels.ensemble import BLOCK_COLUMNS, BLOCK_WIDTHS
from classifiers.levels.limits import LIMIT_MARGIN, LIMIT_PRESETS, Limits, compute_risks
from classifiers.levels.model import LevelWeights, compute_count_signal
from classifiers.levels.scale import CATEGORY_INDEX, MAX_LEVEL
from classifiers.levels.sources import (
    compute_strong_word_floor,
    count_offensive_findings,
    has_enough_benign_reviews,
)
from classifiers.training.datasets import compute_cache_key, compute_with_pickle_cache
from classifiers.training.levels import facts_model, regression, stacking
from classifiers.training.levels.data import (
    NESTED_FOLD_SETS,
    OUTER_FOLD_SETS,
    FilmTable,
    FoldSet,
    LevelsCorpus,
    select_out_of_fold,
)
from classifiers.training.levels.facts_model import FactsPredictions, cross_validate_facts_model
from classifiers.training.levels.regression import compute_targets
from classifiers.training.levels.source_models import (
    CertificateRegressor,
    DescriptionRegressor,
    DialogueRegressor,
    PosterRegressor,
    ReviewRegressor,
    SourceFit,
    SourceRegressor,
)
from classifiers.training.levels.stacking import (
    StackingDataset,
    calibrate_std_multipliers,
    compute_strong_word_floors,
    train_stack,
    train_tails,
)
from classifiers.vision.encoder import get_encoder_name

EVALUATION_PROFILES = {
    name: replace(LIMIT_PRESETS[name], fright=MAX_LEVEL, substances=MAX_LEVEL) for name in ("child", "teen")
}
"""The presets with only the limits that Kids-In-Mind scores: violence, language and sex."""
THRESHOLD_SUBSETS = (("facts",), ("counts", "dialogue", "facts"))
"""The most common subsets of blocks in a library, on which the decision threshold is selected."""
TARGET_SUITABLE_RECALL = 0.85
MAX_DECISION_THRESHOLD = 0.5

REGRESSOR_CLASSES: dict[str, Callable[[LevelsCorpus], SourceRegressor]] = {
    "dialogue": DialogueRegressor,
    "reviews": ReviewRegressor,
    "poster": PosterRegressor,
    "description": DescriptionRegressor,
    "certificate": CertificateRegressor,
}


@dataclass(frozen=True)
class ProfileRisks:
    """The ground truth and predicted risk of the labelled films within a profile's certificate limit."""

    film_indices: np.ndarray
    """The films' indices in the input sequence."""
    is_over_limit: np.ndarray
    risk: np.ndarray
    """The higher of each film's two probabilities of exceeding the limits."""

    @property
    def target_threshold(self) -> float:
        """The risk at or below which `TARGET_SUITABLE_RECALL` of the suitable films lie."""
        return float(np.quantile(self.risk[~self.is_over_limit], TARGET_SUITABLE_RECALL))


def compute_profile_risks(
    film_table: FilmTable, rows: np.ndarray, probability_tables: np.ndarray, limits: Limits
) -> ProfileRisks:
    """Compare the films at `rows` with `limits`. `probability_tables` has one table for each of `rows`."""
    assert limits.certificate
    level_limits = np.array([limits.get_limit(category) for category in ContentCategory])
    scores = film_table.scores[rows][:, level_limits < MAX_LEVEL]
    certificates = (film_table.films[row].certificate for row in rows)
    is_allowed = [bool(item and item.age <= limits.certificate.age) for item in certificates]
    indices = np.flatnonzero(is_allowed & np.isfinite(scores).all(axis=1))
    is_over_limit = (scores[indices] >= level_limits[level_limits < MAX_LEVEL] + LIMIT_MARGIN).any(axis=1)
    return ProfileRisks(
        indices, is_over_limit, np.maximum(*compute_risks(probability_tables[indices], limits))
    )


def select_decision_threshold(
    film_table: FilmTable, dataset: StackingDataset, is_training: np.ndarray, tensors: Tensors
) -> float:
    """Return the lowest threshold, rounded up to 0.01, that gives every profile the target recall."""
    threshold = 0.0
    for blocks in THRESHOLD_SUBSETS:
        rows = np.flatnonzero(is_training & dataset.get_available_mask(blocks))
        tables = dataset.select_rows(rows).compute_tables(blocks, tensors)
        for limits in EVALUATION_PROFILES.values():
            threshold = max(
                threshold, compute_profile_risks(film_table, rows, tables, limits).target_threshold
            )
    return min(float(np.ceil(100 * threshold) / 100), MAX_DECISION_THRESHOLD)


@dataclass(frozen=True)
class SourceFits:
    """A source model's fits: for each penalty, one for each set of held-out folds."""

    rows: np.ndarray
    by_penalty: list[dict[FoldSet, SourceFit]]


@dataclass(frozen=True)
class CrossValidatedWeights:
    """The weights fitted on all folds and with each fold held out, and every film's held-out features."""

    final: LevelWeights
    by_held_out_fold: list[LevelWeights]
    dataset: StackingDataset
    """One row per film. A labelled film's features come from the weights that hold out its fold."""
    folds: np.ndarray

    def get_weights(self, fold: int) -> LevelWeights:
        return self.by_held_out_fold[fold] if fold >= 0 else self.final

    def compute_tables(self, blocks: tuple[str, ...], rows: np.ndarray) -> np.ndarray:
        """Return the out-of-fold probability tables of the films at `rows`, which all have `blocks`."""
        tables = np.zeros((len(rows), scale.CATEGORY_COUNT, scale.LIMIT_COUNT))
        for fold in np.unique(self.folds[rows]):
            is_in_fold = self.folds[rows] == fold
            dataset = self.dataset.select_rows(rows[is_in_fold])
            tables[is_in_fold] = dataset.compute_tables(blocks, self.get_weights(fold).tensors)
        return tables


def cross_validate_levels(corpus: LevelsCorpus) -> CrossValidatedWeights:
    """Fit the final and per-fold weights. Each stage is cached by its data and its code."""
    table = corpus.table
    shared_key = compute_cache_key(
        table.cache_key, corpus.text_cache_key, regression, model, metadata_model, _train_source
    )
    source_keys = {
        block: compute_cache_key(shared_key, sys.modules[regressor_class.__module__])
        for block, regressor_class in REGRESSOR_CLASSES.items()
        if block != "poster" or corpus.poster_embeddings  # Posters are optional for `evaluate`.
    }
    stack_key = compute_cache_key(
        source_keys,
        sorted(corpus.poster_embeddings),
        facts_model.compute_base_cache_key(table),
        *(sys.modules[__name__], facts_model, stacking, ensemble, scale, compute_risks),
    )

    def train_all_folds() -> CrossValidatedWeights:
        fits = {block: _train_source(corpus, block, cache_key) for block, cache_key in source_keys.items()}
        facts_predictions = cross_validate_facts_model(table)
        (final, dataset), *fold_results = (
            _train_outer_fold(corpus, fits, facts_predictions[held_out], held_out)
            for held_out in tqdm(OUTER_FOLD_SETS, desc="Stacks", disable=None)
        )
        for fold, (_, fold_dataset) in enumerate(fold_results):
            for name in ("features", "floors", "facts_std_multipliers"):
                getattr(dataset, name)[table.folds == fold] = getattr(fold_dataset, name)[table.folds == fold]
        return CrossValidatedWeights(final, [weights for weights, _ in fold_results], dataset, table.folds)

    cache_name = "stacks" if corpus.poster_embeddings else "stacks_without_posters"
    return compute_with_pickle_cache(cache_name, stack_key, train_all_folds)


def _train_source(corpus: LevelsCorpus, block: str, cache_key: str) -> SourceFits:
    def train_all_folds() -> SourceFits:
        regressor = REGRESSOR_CLASSES[block](corpus)
        by_penalty = [
            {
                held_out: regressor.train_weights(compute_targets(corpus.table, held_out), penalty)
                for held_out in tqdm(NESTED_FOLD_SETS, desc=block.capitalize(), disable=None)
            }
            for penalty in regressor.penalties
        ]
        return SourceFits(regressor.rows, by_penalty)

    return compute_with_pickle_cache(f"levels_{block}", cache_key, train_all_folds)


def _train_outer_fold(
    corpus: LevelsCorpus, fits: dict[str, SourceFits], facts_predictions: FactsPredictions, held_out: FoldSet
) -> tuple[LevelWeights, StackingDataset]:
    """Fit all weights on the films outside the `held_out` folds, and return them with all films' features."""
    table, targets = corpus.table, compute_targets(corpus.table, held_out).values
    features = np.full((len(table.films), sum(BLOCK_WIDTHS.values())), np.nan, np.float32)
    features[:, BLOCK_COLUMNS["facts"]] = facts_predictions.signals
    tensors: Tensors = {}
    for block, source_fits in fits.items():
        folds = table.folds[source_fits.rows]
        best_fits = _select_penalty(source_fits, folds, targets[source_fits.rows], held_out)
        tensors |= best_fits[held_out].tensors
        signals = {fold_set: fit.signals for fold_set, fit in best_fits.items()}
        features[np.ix_(source_fits.rows, BLOCK_COLUMNS[block])] = select_out_of_fold(
            signals, folds, held_out
        )
    _add_counts_and_mask_reviews(corpus, features)

    is_training, language_index = table.get_training_mask(held_out), CATEGORY_INDEX[ContentCategory.LANGUAGE]
    word_counts = count_strong_words(corpus)
    digest = hashlib.sha256(tensors["dialogue.weights"].tobytes() + tensors["reviews.weights"].tobytes())
    config = {
        "encoder": get_encoder_name(),
        "text_model_id": int(digest.hexdigest()[:12], 16),
        "strong_word_floors": compute_strong_word_floors(
            word_counts[is_training], table.scores[is_training, language_index]
        ),
    }
    floors = np.zeros(table.scores.shape)
    for row in np.flatnonzero(word_counts):
        word_floor = compute_strong_word_floor(word_counts[row], LevelWeights(tensors, config))
        floors[row, language_index], _ = word_floor[ContentCategory.LANGUAGE]

    dataset = StackingDataset(features, targets, table.scores, floors, facts_predictions.std_multipliers)
    # Obscure films are most of the labelled ones but rare in a library, so they only calibrate ranges.
    has_text = dataset.get_available_mask(("counts",)) | dataset.get_available_mask(("reviews",))
    is_obscure = is_training & ~(table.is_benchmark | has_text)
    is_training &= ~is_obscure
    tensors |= train_stack(dataset.select_rows(is_training))
    dataset = calibrate_std_multipliers(dataset, is_training, is_obscure, tensors)
    tensors |= train_tails(dataset.select_rows(is_training), tensors)
    decision_threshold = select_decision_threshold(table, dataset, is_training, tensors)
    return LevelWeights(tensors, config | {"decision_threshold": decision_threshold}), dataset


def _select_penalty(
    source_fits: SourceFits, folds: np.ndarray, targets: np.ndarray, held_out: FoldSet
) -> dict[FoldSet, SourceFit]:
    """Return the fits whose inner out-of-fold predictions correlate best with `targets`."""

    def sum_squared_correlations(fits: dict[FoldSet, SourceFit]) -> float:
        predictions = select_out_of_fold({key: fit.predictions for key, fit in fits.items()}, folds, held_out)
        return sum(
            np.corrcoef(predicted[np.isfinite(target)], target[np.isfinite(target)])[0, 1] ** 2
            for predicted, target in zip(predictions.T, targets.T, strict=True)
        )

    return max(source_fits.by_penalty, key=sum_squared_correlations)


def _add_counts_and_mask_reviews(corpus: LevelsCorpus, features: np.ndarray) -> None:
    """Set the `counts` block of complete subtitles, and clear the reviews that can only raise a level."""
    rows = corpus.table.row_by_imdb_id
    for imdb_id, (result, dialogue) in corpus.subtitles.items():
        if result.status == ScreeningStatus.WHOLE:
            signal = compute_count_signal(dialogue.counts, count_offensive_findings(result))
            features[rows[imdb_id], BLOCK_COLUMNS["counts"]] = signal
    for imdb_id, (result, reviews) in corpus.reviews.items():
        totals = [review.term_counts.total() for review in reviews if not review.is_harmful]
        if result.status != ScreeningStatus.WHOLE or not has_enough_benign_reviews(len(totals), sum(totals)):
            features[rows[imdb_id], BLOCK_COLUMNS["reviews"]] = np.nan


def count_strong_words(corpus: LevelsCorpus) -> np.ndarray:
    """Return the number of strong swear words in each film's subtitles, or 0 if it has none."""
    counts = np.zeros(len(corpus.table.films), np.int16)
    for imdb_id, (_, dialogue) in corpus.subtitles.items():
        counts[corpus.table.row_by_imdb_id[imdb_id]] = dialogue.counts["words_strong"]
    return counts
