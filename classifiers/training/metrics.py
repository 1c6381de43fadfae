"""The metrics that `evaluate` prints, their confidence intervals, and the F1 of predicted boundary times."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

AUC_BOOTSTRAP_RESAMPLES = 500

BOUNDARY_TOLERANCE_SECONDS = 1.0
"""Maximum time error for a boundary or an ident match to count as correct."""


@dataclass(frozen=True)
class Metric:
    """One measured value, with baselines measured on the same items. The field names are `--json` keys."""

    key: str
    """The metric's key in `--json` output, in snake case."""
    title: str
    value: float
    count: int
    """The sample size."""
    baselines: dict[str, float] = field(default_factory=dict)
    interval: tuple[float, float] | None = None
    """The 95% confidence interval."""
    note: str = ""


def build_proportion_metric(
    key: str, title: str, successes: np.ndarray, baselines: dict[str, float], note: str = ""
) -> Metric:
    """Return a metric for the proportion of true values in `successes`, with its Wilson interval."""
    return Metric(
        key,
        title,
        float(successes.mean()),
        len(successes),
        baselines,
        compute_wilson_interval(successes),
        note,
    )


def compute_wilson_interval(successes: np.ndarray) -> tuple[float, float]:
    """Return the 95% Wilson interval for the proportion of true values in `successes`."""
    from scipy.stats import binomtest

    low, high = binomtest(int(successes.sum()), len(successes)).proportion_ci(method="wilson")
    return float(low), float(high)


def bootstrap_auc_interval(
    labels: np.ndarray, scores: np.ndarray, group_ids: np.ndarray
) -> tuple[float, float] | None:
    """Return a 95% bootstrap interval for the ROC AUC, resampling whole groups.

    All arguments have shape (samples,). Returns None if all positive `labels` are in one group.
    """
    from sklearn.metrics import roc_auc_score

    if len(set(group_ids[labels])) < 2:
        return None
    indexes_by_group = [np.flatnonzero(group_ids == group_id) for group_id in np.unique(group_ids)]
    resampled_groups = np.random.default_rng(0).integers(
        len(indexes_by_group), size=(AUC_BOOTSTRAP_RESAMPLES, len(indexes_by_group))
    )
    resamples = (
        np.concatenate([indexes_by_group[index] for index in group_indexes])
        for group_indexes in resampled_groups
    )
    two_class_resamples = (indexes for indexes in resamples if 0 < labels[indexes].mean() < 1)
    low, high = np.quantile(
        [roc_auc_score(labels[indexes], scores[indexes]) for indexes in two_class_resamples], [0.025, 0.975]
    )
    return float(low), float(high)


def count_boundary_matches(predicted_times: ArrayLike, true_times: ArrayLike) -> tuple[int, int, int]:
    """Return the numbers of (matched, predicted, true) boundaries.

    Segments are much longer than the tolerance, so no boundary can match twice.
    """
    is_match = np.abs(np.subtract.outer(predicted_times, true_times)) <= BOUNDARY_TOLERANCE_SECONDS
    return int(is_match.any(axis=0).sum()), len(is_match), is_match.shape[1]


def compute_boundary_f1(counts: Iterable[tuple[int, int, int]]) -> float:
    """Return the micro-averaged F1 of (matched, predicted, true) `counts`."""
    matched_count, predicted_count, true_count = np.sum(list(counts), axis=0)
    return float(2 * matched_count / max(1, predicted_count + true_count))
