"""Fit the stacked ensemble on the out-of-fold outputs of the source models."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from itertools import combinations

import numpy as np
from scipy.optimize import minimize, nnls
from scipy.special import expit

from classifiers.core.model_store import Tensors
from classifiers.core.types import ContentCategory
from classifiers.levels.ensemble import (
    BLOCK_COLUMNS,
    BLOCK_WIDTHS,
    LINK_BLOCKS,
    LINK_COLUMNS,
    METADATA_BLOCKS,
    blend_signals,
    compute_probability_table,
    get_residual_stds,
    get_subset_index,
)
from classifiers.levels.estimator import MIN_CALIBRATION_FILMS, UNCALIBRATED_TAIL_PROBABILITY
from classifiers.levels.scale import CATEGORY_INDEX, LABEL_BOUNDARIES, apply_floors, compute_level_ranges
from classifiers.training.levels.data import IS_GUIDE_CATEGORY

EM_ITERATIONS = 25
BLEND_PENALTY = 0.02
MIN_GRU_WEIGHT = 0.03
"""In levels per standard deviation. The GRU adds little to the word counts, but its findings must raise the
level.
"""
LINK_PENALTY = 3
LINK_SMOOTHNESS = 30
MIN_LINK_SLOPE = 0.3
SUBSETS_PER_FILM = 4
"""The maximum number of random subsets of a film's sources that train each link function."""
TARGET_COVERAGE = 0.9
TAIL_PROBABILITY_RANGE = (0.01, 0.25)
BISECTION_STEPS = 7
STD_MULTIPLIER_EXPONENTS = (1, 1.25, 1.5, 1.75, 2, 2.5, 3)
MAX_STD_MULTIPLIER = 2
MIN_OBSCURE_COVERAGE = 0.885
FLOOR_FILM_FRACTION = 0.75
"""A count of strong words sets a floor at the level that this fraction of similar films reach."""


@dataclass(frozen=True)
class StackingDataset:
    """The stack's training data, with one row per film. NaN is unknown."""

    features: np.ndarray
    """The source models' outputs. Each source has a block of columns."""
    targets: np.ndarray
    """The blend of both label sets, which the linear blend is fitted to."""
    scores: np.ndarray
    """The original scores, which the link functions and prediction intervals are fitted to."""
    floors: np.ndarray
    facts_std_multipliers: np.ndarray

    def select_rows(self, rows: np.ndarray) -> StackingDataset:
        return StackingDataset(*(getattr(self, field.name)[rows] for field in fields(self)))

    def compute_tables(self, blocks: tuple[str, ...], tensors: Tensors) -> np.ndarray:
        """Return every film's probability table from `blocks`, as the estimator computes it."""
        multipliers = self.facts_std_multipliers if "facts" in blocks else 1.0
        table = compute_probability_table(self.select_blocks(blocks), tensors, std_multiplier=multipliers)
        return apply_floors(table, self.floors) if "counts" in blocks else table

    def get_available_mask(self, blocks: tuple[str, ...]) -> np.ndarray:
        """Return a mask of the films that have every feature block in `blocks`."""
        return np.isfinite(self.features[:, [BLOCK_COLUMNS[block][0] for block in blocks]]).all(axis=1)

    def select_blocks(self, blocks: tuple[str, ...]) -> dict[str, np.ndarray]:
        """Return the features of `blocks`, by block name."""
        return {block: self.features[:, BLOCK_COLUMNS[block]] for block in blocks}


def train_stack(dataset: StackingDataset) -> Tensors:
    """Return the tensors of the linear blends and the link functions."""
    tensors = _train_blends(dataset)
    return tensors | _train_links(dataset, tensors)


def compute_strong_word_floors(counts: np.ndarray, language_levels: np.ndarray) -> list[tuple[int, float]]:
    """Return (minimum strong word count, language floor) pairs, in increasing order of both."""
    floors: list[tuple[int, float]] = []
    for count in (1, 5, 10, 20, 30, 50, 80):
        similar_levels = language_levels[
            (counts >= count) & (counts < 1.5 * count + 1) & np.isfinite(language_levels)
        ]
        level = float(np.quantile(similar_levels, 1 - FLOOR_FILM_FRACTION, method="lower"))
        if not floors or level > floors[-1][1]:
            floors.append((count, level))
    return floors


def iterate_block_subsets() -> Iterator[tuple[str, ...]]:
    """Yield each non-empty subset of blocks that the estimator can combine."""
    for size in range(len(BLOCK_WIDTHS)):
        for blocks in combinations(BLOCK_WIDTHS, size + 1):
            has_overlap = "facts" in blocks and not set(blocks).isdisjoint(METADATA_BLOCKS)
            if ("counts" in blocks or "dialogue" not in blocks) and not has_overlap:
                yield blocks


def _train_blends(dataset: StackingDataset) -> Tensors:
    """Fit a linear blend for each source subset. Few films have every source, so all share one covariance."""
    present = np.isfinite(dataset.features).any(axis=0)
    features = np.where(present, dataset.features, 0)
    scale = np.where(present, np.nanstd(features, axis=0), 1)
    mean, covariance = _estimate_moments(np.hstack([features / scale, dataset.targets]))
    width = len(scale)

    lower_bounds = np.zeros((width, len(ContentCategory)))
    lower_bounds[
        [BLOCK_COLUMNS["counts"][-1], BLOCK_COLUMNS["reviews"][-1]], CATEGORY_INDEX[ContentCategory.LANGUAGE]
    ] = MIN_GRU_WEIGHT
    weights = np.zeros((1 << len(BLOCK_WIDTHS), width, len(ContentCategory)), np.float32)
    stds = np.tile(np.sqrt(covariance.diagonal()[width:]), (len(weights), 1))
    for blocks in iterate_block_subsets():
        columns, subset_index = (
            np.concatenate([BLOCK_COLUMNS[block] for block in blocks]),
            get_subset_index(blocks),
        )
        feature_covariance = covariance[np.ix_(columns, columns)]
        cholesky_factor = np.linalg.cholesky(feature_covariance + BLEND_PENALTY * np.eye(len(columns)))
        for row in range(len(ContentCategory)):
            cross_covariance = covariance[columns, width + row]
            minimum = lower_bounds[columns, row]
            whitened_target = np.linalg.solve(cholesky_factor, cross_covariance)
            solution = minimum + nnls(cholesky_factor.T, whitened_target - cholesky_factor.T @ minimum)[0]
            weights[subset_index, columns, row] = solution
            variance = (
                covariance[width + row, width + row]
                - 2 * solution @ cross_covariance
                + solution @ feature_covariance @ solution
            )
            stds[subset_index, row] = np.sqrt(variance)
    return {
        "stack.feature_mean": mean[:width] * scale,
        "stack.feature_scale": scale,
        "stack.target_mean": mean[width:],
        "stack.blend": weights,
        "stack.residual_std": stds,
    }


def _estimate_moments(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Estimate the mean and covariance of rows with missing values, by expectation-maximisation."""
    patterns, pattern_indices = np.unique(np.isfinite(values), axis=0, return_inverse=True)
    mean, covariance = np.nanmean(values, axis=0), np.diag(np.nanvar(values, axis=0))
    jitter = 1e-3 * np.eye(len(mean))
    for _ in range(EM_ITERATIONS):
        imputed, conditional_covariance = values - mean, np.zeros_like(covariance)
        for pattern_index, is_observed in enumerate(patterns):
            rows = np.flatnonzero(pattern_indices == pattern_index)
            cross_covariance = covariance[np.ix_(is_observed, ~is_observed)]
            slopes = np.linalg.solve(
                (covariance + jitter)[np.ix_(is_observed, is_observed)], cross_covariance
            )
            imputed[np.ix_(rows, ~is_observed)] = imputed[np.ix_(rows, is_observed)] @ slopes
            conditional_covariance[np.ix_(~is_observed, ~is_observed)] += len(rows) * (
                covariance[np.ix_(~is_observed, ~is_observed)] - cross_covariance.T @ slopes
            )
        mean, covariance = (
            mean + imputed.mean(axis=0),
            np.cov(imputed.T, bias=True) + conditional_covariance / len(values),
        )
    return mean, covariance


def _train_links(dataset: StackingDataset, tensors: Tensors) -> Tensors:
    families: dict[int, list[tuple[str, ...]]] = defaultdict(list, {0: [()]})
    for blocks in iterate_block_subsets():
        families[get_subset_index(blocks, LINK_BLOCKS)].append(blocks)
    links = {
        category: np.zeros((1 << len(LINK_BLOCKS), 2 + len(LINK_COLUMNS), len(LABEL_BOUNDARIES[category])))
        for category in ContentCategory
    }
    rng = np.random.default_rng(0)
    for family, members in families.items():
        is_available = np.array([dataset.get_available_mask(blocks) for blocks in members])
        is_sampled = is_available & (
            np.where(is_available, rng.random(is_available.shape), 2).argsort(0).argsort(0) < SUBSETS_PER_FILM
        )
        film_weights = 1 / np.maximum(is_sampled.sum(axis=0), 1)
        parts = []
        for blocks, rows in zip(members, is_sampled, strict=True):
            centres, standardised = (
                np.broadcast_to(array, (rows.sum(), array.shape[-1]))
                for array in blend_signals(dataset.select_rows(rows).select_blocks(blocks), tensors)
            )
            stds = np.broadcast_to(get_residual_stds(blocks, tensors), centres.shape)
            parts.append(
                (centres, stds, standardised[:, LINK_COLUMNS], dataset.scores[rows], film_weights[rows])
            )
        centres, stds, direct_features, scores, sample_weights = map(np.concatenate, zip(*parts, strict=True))
        for category, row in CATEGORY_INDEX.items():
            has_label = np.isfinite(scores[:, row])
            distance = (centres[has_label, row, None] - LABEL_BOUNDARIES[category]) / stds[
                has_label, row, None
            ]
            is_above_boundary = scores[has_label, row, None] > LABEL_BOUNDARIES[category]
            links[category][family] = _train_link(
                distance, direct_features[has_label], is_above_boundary, sample_weights[has_label, None]
            )
    return {f"stack.link.{category}": link for category, link in links.items()}


def _train_link(
    distance: np.ndarray,
    direct_features: np.ndarray,
    is_above_boundary: np.ndarray,
    sample_weights: np.ndarray,
) -> np.ndarray:
    """Fit a logistic regression for each level boundary, with a smoothness penalty between adjacent ones.

    The result has one column for each boundary. Its rows are the slope, the bias and the weights of
    `direct_features`.
    """
    shape = (2 + direct_features.shape[1], is_above_boundary.shape[1])

    def compute_loss_and_gradient(flat_parameters: np.ndarray) -> tuple[float, np.ndarray]:
        link = flat_parameters.reshape(shape)
        logits = link[0] * distance + link[1] + direct_features @ link[2:]
        probabilities = expit(logits)
        error = sample_weights * (probabilities - is_above_boundary)
        value = -(
            sample_weights * np.log(np.where(is_above_boundary, probabilities, 1 - probabilities) + 1e-12)
        ).sum()
        gradient = np.vstack([(error * distance).sum(axis=0), error.sum(axis=0), direct_features.T @ error])
        gradient[2:] += LINK_PENALTY * link[2:]
        steps = np.diff(link, axis=1)
        steps[1] = 0
        gradient[:, 1:] += LINK_SMOOTHNESS * steps
        gradient[:, :-1] -= LINK_SMOOTHNESS * steps
        value += (LINK_PENALTY * (link[2:] ** 2).sum() + LINK_SMOOTHNESS * (steps**2).sum()) / 2
        return value, gradient.ravel()

    lower_bounds, start = np.zeros(shape), np.zeros(shape)
    lower_bounds[0], lower_bounds[1], start[0] = MIN_LINK_SLOPE, -np.inf, np.pi / np.sqrt(3)
    bounds = [(low, None) for low in lower_bounds.ravel()]
    solution = minimize(
        compute_loss_and_gradient,
        start.ravel(),
        jac=True,
        method="L-BFGS-B",
        bounds=bounds,
        options={"maxiter": 60},
    )
    return solution.x.reshape(shape)


def train_tails(dataset: StackingDataset, tensors: Tensors) -> Tensors:
    """Find by bisection the tail probabilities that give `TARGET_COVERAGE`.

    Tails of 5% do not give 90%, because scores are integers and floors truncate the intervals.
    """
    tails = np.full((1 << len(BLOCK_WIDTHS), len(ContentCategory)), UNCALIBRATED_TAIL_PROBABILITY)
    film_counts = np.zeros(len(tails))
    for blocks in iterate_block_subsets():
        rows, subset_index = dataset.get_available_mask(blocks), get_subset_index(blocks)
        film_counts[subset_index] = rows.sum()
        if rows.sum() < MIN_CALIBRATION_FILMS:
            continue
        table = dataset.select_rows(rows).compute_tables(blocks, tensors)
        tails[subset_index] = _select_tail_probabilities(table, dataset.scores[rows])
    return {"stack.tail_probabilities": tails, "stack.film_counts": film_counts}


def _select_tail_probabilities(table: np.ndarray, scores: np.ndarray) -> np.ndarray:
    low, high = (np.full(len(ContentCategory), bound) for bound in TAIL_PROBABILITY_RANGE)
    for _ in range(BISECTION_STEPS):
        middle = (low + high) / 2
        is_covered = compute_range_coverage(compute_level_ranges(table, middle), scores) >= TARGET_COVERAGE
        low, high = np.where(is_covered, middle, low), np.where(is_covered, high, middle)
    return low


def calibrate_std_multipliers(
    dataset: StackingDataset, stack_rows: np.ndarray, obscure_rows: np.ndarray, tensors: Tensors
) -> StackingDataset:
    """Return `dataset` with its multipliers raised to the lowest power that calibrates `obscure_rows`.

    Only fright and substances change. Their labels are coarse, so the ratio of their residual variances
    understates how much wider a range must be.
    """
    multipliers = dataset.facts_std_multipliers
    for exponent in STD_MULTIPLIER_EXPONENTS:
        powers = np.clip(multipliers**exponent, multipliers, MAX_STD_MULTIPLIER)
        widened = replace(dataset, facts_std_multipliers=np.where(IS_GUIDE_CATEGORY, powers, multipliers))
        stack_films, obscure_films = widened.select_rows(stack_rows), widened.select_rows(obscure_rows)
        tails = _select_tail_probabilities(
            stack_films.compute_tables(("facts",), tensors), stack_films.scores
        )
        ranges = compute_level_ranges(obscure_films.compute_tables(("facts",), tensors), tails)
        if np.nanmin(compute_range_coverage(ranges, obscure_films.scores)) >= MIN_OBSCURE_COVERAGE:
            break
    return widened


def compute_range_coverage(intervals: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return, for each category, the fraction of known `scores` that lie within `intervals`, or NaN."""
    is_covered = (intervals[..., 0] <= scores) & (scores <= intervals[..., 1])
    return np.ma.masked_where(np.isnan(scores), is_covered).mean(axis=0).filled(np.nan)
