"""Evaluate the levels model. Each film is predicted by weights that were fitted without it.

`python -m classifiers.training.levels.evaluate DATA > plot.svg` plots the fraction of over-limit films that
are recommended against that of suitable films.
"""

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score

from classifiers.core.types import ContentCategory
from classifiers.levels.ensemble import METADATA_BLOCKS, get_subset_index
from classifiers.levels.estimator import (
    MIN_CALIBRATION_FILMS,
    compute_calibrated_ranges,
    predict_exceedance_table,
)
from classifiers.levels.limits import Limits
from classifiers.levels.scale import CATEGORY_COUNT, CATEGORY_INDEX, compute_level_ranges
from classifiers.levels.sources import build_metadata_sources
from classifiers.training.levels.cross_validation import (
    EVALUATION_PROFILES,
    TARGET_SUITABLE_RECALL,
    CrossValidatedWeights,
    ProfileRisks,
    compute_profile_risks,
    cross_validate_levels,
)
from classifiers.training.levels.data import POSTER_DIRECTORY, FilmTable, LevelsCorpus, load_levels_corpus
from classifiers.training.levels.interval_model import cross_validate_interval_model
from classifiers.training.levels.stacking import compute_range_coverage, iterate_block_subsets
from classifiers.training.metrics import Metric, build_proportion_metric
from classifiers.training.topics.evaluate import compute_topic_metrics

SUBTITLE_BLOCKS = ("counts", "dialogue")
BLOCKS_BY_SUBSET = {
    "subtitles and facts": (*SUBTITLE_BLOCKS, "facts"),
    "facts": ("facts",),
    "subtitles and NFO": (*SUBTITLE_BLOCKS, *METADATA_BLOCKS),
    "subtitles and certificate": (*SUBTITLE_BLOCKS, "certificate"),
    "subtitles": SUBTITLE_BLOCKS,
    "reviews and facts": ("reviews", "facts"),
    "reviews and NFO": ("reviews", *METADATA_BLOCKS),
    "reviews": ("reviews",),
    "poster and facts": ("poster", "facts"),
    "poster and NFO": ("poster", *METADATA_BLOCKS),
    "poster": ("poster",),
}
MASKED_FIELDS_BY_NFO = {
    "NFO with reason": ("tags",),
    "NFO with tags": ("descriptors",),
    "NFO without either": ("descriptors", "tags"),
}
FEW_VOTES_LIMITS = (10_000, 1_000)
MIN_METRIC_FILMS = 30
CERTIFICATE_BASELINE = "certificate alone"
ACCEPTABLE_COVERAGE_RANGE = (0.87, 0.93)
INTERVAL_BOOTSTRAP_RESAMPLES = 200

CURVE_COLOURS = {"subtitles and facts": "#0072b2", "facts": "#d55e00"}
PANEL_SIZE = 260
PANEL_MARGIN = 60
RISK_THRESHOLDS = np.linspace(0, 1.01, 102)
AXIS_TICKS = (0, 0.25, 0.5, 0.75, 1)


@dataclass(frozen=True)
class SubsetPredictions:
    """Out-of-fold predictions from one subset of sources, for the films at `rows` of `film_table`."""

    film_table: FilmTable
    rows: np.ndarray
    tables: np.ndarray
    """Exceedance probabilities by level, shape (films, categories, levels)."""
    ranges: np.ndarray
    """The 90% prediction intervals, shape (films, categories, 2)."""
    decision_thresholds: np.ndarray
    """Each film is recommended below this risk: its fold's threshold."""

    @property
    def scores(self) -> np.ndarray:
        return self.film_table.scores[self.rows]

    def compute_range_hits(self, category: ContentCategory) -> np.ndarray:
        """Return, for each film with a label in `category`, whether its prediction interval contains it."""
        scores, (low, high) = (
            self.scores[:, CATEGORY_INDEX[category]],
            self.ranges[:, CATEGORY_INDEX[category]].T,
        )
        return ((low <= scores) & (scores <= high))[np.isfinite(scores)]

    def compute_verdicts(self, limits: Limits) -> tuple[ProfileRisks, np.ndarray]:
        """Return the risks of the films within the certificate limit, and whether each is recommended."""
        risks = compute_profile_risks(self.film_table, self.rows, self.tables, limits)
        return risks, risks.risk < self.decision_thresholds[risks.film_indices]


def predict_subset(
    film_table: FilmTable,
    validated: CrossValidatedWeights,
    blocks: tuple[str, ...],
    mask: np.ndarray | None = None,
) -> SubsetPredictions:
    """Predict the labelled films in `mask` that have `blocks`. By default, those of the benchmark."""
    mask = film_table.is_benchmark if mask is None else mask
    rows = np.flatnonzero(mask & film_table.is_labelled & validated.dataset.get_available_mask(blocks))
    tables, ranges = validated.compute_tables(blocks, rows), np.zeros((len(rows), CATEGORY_COUNT, 2))
    thresholds = np.zeros(len(rows))
    for fold, weights in enumerate(validated.by_held_out_fold):
        is_in_fold = film_table.folds[rows] == fold
        tails = weights.tensors["stack.tail_probabilities"][get_subset_index(blocks)]
        ranges[is_in_fold] = compute_level_ranges(tables[is_in_fold], tails)
        thresholds[is_in_fold] = weights.config["decision_threshold"]
    return SubsetPredictions(film_table, rows, tables, ranges, thresholds)


def predict_from_nfo(
    film_table: FilmTable, validated: CrossValidatedWeights, masked_fields: Sequence[str]
) -> SubsetPredictions:
    """Predict the benchmark films that have a rating reason from their metadata without `masked_fields`."""
    has_reason = [bool(film.descriptors) for film in film_table.films]
    rows, results = np.flatnonzero(film_table.is_benchmark & film_table.is_labelled & has_reason), []
    for row in rows:
        weights = validated.get_weights(film_table.folds[row])
        metadata = replace(film_table.metadata[row], **dict.fromkeys(masked_fields, ()))
        sources = list(build_metadata_sources(metadata, weights))
        table = predict_exceedance_table(sources, weights)
        ranges, _ = compute_calibrated_ranges(table, sources, weights)
        results.append((table, ranges, weights.config["decision_threshold"]))
    return SubsetPredictions(film_table, rows, *map(np.array, zip(*results, strict=True)))


def compute_levels_metrics(film_table: FilmTable, validated: CrossValidatedWeights) -> Iterator[Metric]:
    """Yield accuracy, coverage and verdict metrics for each subset of sources."""
    subsets = {
        title: predict_subset(film_table, validated, blocks) for title, blocks in BLOCKS_BY_SUBSET.items()
    }
    subsets |= {
        title: predict_from_nfo(film_table, validated, names) for title, names in MASKED_FIELDS_BY_NFO.items()
    }
    votes = np.array([film.votes for film in film_table.films])
    subsets["facts of all labelled films"] = predict_subset(film_table, validated, ("facts",), votes >= 0)
    for limit in FEW_VOTES_LIMITS:
        subsets[f"facts under {limit} votes"] = predict_subset(
            film_table, validated, ("facts",), votes < limit
        )
    for title, predictions in subsets.items():
        key = title.lower().replace(" and ", " ").replace(" ", "_")
        if len(predictions.rows):
            yield from _compute_accuracy_metrics(key, title, predictions)
        if len(predictions.rows) and not title.startswith("facts "):
            for name, limits in EVALUATION_PROFILES.items():
                yield from _compute_verdict_metrics(f"{key}_{name}", f"{title}, {name}", predictions, limits)
    yield _compute_overall_coverage(film_table, validated)


def _compute_accuracy_metrics(key: str, title: str, predictions: SubsetPredictions) -> Iterator[Metric]:
    certificates = (predictions.film_table.films[row].certificate for row in predictions.rows)
    ages = np.array([certificate.age if certificate else np.nan for certificate in certificates])
    ages = np.nan_to_num(ages, nan=np.nanmedian(ages))
    label_masks = {
        category: has_label
        for category, has_label in zip(ContentCategory, np.isfinite(predictions.scores).T, strict=True)
        if has_label.sum() >= MIN_METRIC_FILMS
    }
    for category, has_label in label_masks.items():
        category_index = CATEGORY_INDEX[category]
        scores, count = predictions.scores[has_label, category_index], int(has_label.sum())
        rho = float(spearmanr(predictions.tables[has_label, category_index].sum(axis=-1), scores).statistic)
        # Bonett and Wright's standard error for Spearman's correlation, on Fisher's scale.
        margin = 1.96 * np.sqrt((1 + rho**2 / 2) / (count - 3))
        yield Metric(
            f"{key}_spearman_{category}",
            f"Spearman, {category}: {title}",
            rho,
            count,
            {CERTIFICATE_BASELINE: float(spearmanr(ages[has_label], scores).statistic)},
            (float(np.tanh(np.arctanh(rho) - margin)), float(np.tanh(np.arctanh(rho) + margin))),
        )
    for category in label_masks:
        yield build_proportion_metric(
            f"{key}_coverage_{category}",
            f"Scores inside the 90% range, {category}: {title}",
            predictions.compute_range_hits(category),
            {},
            f"{np.diff(predictions.ranges[:, CATEGORY_INDEX[category]]).mean():.1f} levels wide",
        )


def _compute_verdict_metrics(
    key: str, title: str, predictions: SubsetPredictions, limits: Limits
) -> Iterator[Metric]:
    risks, is_recommended = predictions.compute_verdicts(limits)
    is_over_limit, baselines = risks.is_over_limit, {CERTIFICATE_BASELINE: 1.0}
    yield build_proportion_metric(
        f"{key}_false_negatives_at_target_recall",
        f"Over-limit films recommended, keeping {TARGET_SUITABLE_RECALL:.0%} of the suitable ones: {title}",
        risks.risk[is_over_limit] <= risks.target_threshold,
        baselines,
        "Of the films that the certificate allows",
    )
    yield build_proportion_metric(
        f"{key}_false_negatives",
        f"Over-limit films recommended at the decision threshold: {title}",
        is_recommended[is_over_limit],
        baselines,
    )
    yield build_proportion_metric(
        f"{key}_suitable_recall",
        f"Suitable films recommended at the decision threshold: {title}",
        is_recommended[~is_over_limit],
        baselines,
    )


def _compute_overall_coverage(film_table: FilmTable, validated: CrossValidatedWeights) -> Metric:
    film_counts = np.min(
        [weights.tensors["stack.film_counts"] for weights in validated.by_held_out_fold], axis=0
    )
    coverages = np.concatenate(
        [
            compute_range_coverage(predictions.ranges, predictions.scores)
            for blocks in iterate_block_subsets()
            if film_counts[get_subset_index(blocks)] >= MIN_CALIBRATION_FILMS
            for predictions in [predict_subset(film_table, validated, blocks)]
        ]
    )
    low, high = ACCEPTABLE_COVERAGE_RANGE
    has_posters = "poster.weights" in validated.final.tensors
    note = "" if has_posters else f" {POSTER_DIRECTORY} is missing, so no subset with a poster was measured."
    return build_proportion_metric(
        "calibrated_range_coverage",
        f"Calibrated subsets and categories whose range holds {low:.0%}-{high:.0%} of scores",
        (low <= coverages) & (coverages <= high),
        {},
        f"They hold from {coverages.min():.1%} to {coverages.max():.1%}.{note}",
    )


def _compute_interval_metrics(corpus: LevelsCorpus) -> Iterator[Metric]:
    titles = {
        ContentCategory.VIOLENCE: "violent against benign clips",
        ContentCategory.FRIGHT: "half-minutes with a jump scare",
    }
    rng = np.random.default_rng(0)
    for category, films in cross_validate_interval_model(corpus).items():
        labels, score, silence = np.concatenate(films).T
        draws = (rng.integers(len(films), size=len(films)) for _ in range(INTERVAL_BOOTSTRAP_RESAMPLES))
        resampled = [roc_auc_score(*np.concatenate([films[index] for index in draw]).T[:2]) for draw in draws]
        low, high = np.quantile(resampled, [0.025, 0.975])
        yield Metric(
            f"interval_auc_{category}",
            f"AUC of time intervals, {titles[category]}",
            float(roc_auc_score(labels, score)),
            len(labels),
            {"silence alone": float(roc_auc_score(labels, silence)), CERTIFICATE_BASELINE: 0.5},
            (float(low), float(high)),
            f"{int(labels.sum())} marked, in {len(films)} films; the interval resamples films",
        )


def evaluate_model(data_directory: Path) -> list[Metric]:
    corpus = load_levels_corpus(data_directory)
    return [
        *compute_levels_metrics(corpus.table, cross_validate_levels(corpus)),
        *_compute_interval_metrics(corpus),
        *compute_topic_metrics(data_directory),
    ]


def render_tradeoff_svg(predictions_by_subset: dict[str, SubsetPredictions]) -> str:
    """Return an SVG with one panel for each profile and one curve for each of `CURVE_COLOURS`."""
    parts = []
    for panel, profile_name in enumerate(EVALUATION_PROFILES):
        parts += [
            f'<g transform="translate({PANEL_MARGIN + panel * (PANEL_SIZE + PANEL_MARGIN)} 30)">',
            *_render_axes(profile_name),
        ]
        for title, colour in CURVE_COLOURS.items():
            risks, is_recommended = predictions_by_subset[title].compute_verdicts(
                EVALUATION_PROFILES[profile_name]
            )
            line = " ".join(
                "{},{}".format(*_compute_plot_point(risks.risk < threshold, risks.is_over_limit))
                for threshold in RISK_THRESHOLDS
            )
            x, y = _compute_plot_point(is_recommended, risks.is_over_limit)
            parts.append(f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2"/>')
            parts.append(f'<circle cx="{x}" cy="{y}" r="4.5" fill="{colour}"/>')
        parts.append("</g>")
    for row, (title, colour) in enumerate((CURVE_COLOURS | {"certificate alone": "#000"}).items()):
        parts.append(f'<text x="70" y="{50 + 16 * row}" fill="{colour}" text-anchor="start">● {title}</text>')
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" '
        f'viewBox="0 0 {2 * (PANEL_SIZE + PANEL_MARGIN) + 20} {PANEL_SIZE + 80}" '
        'font-family="sans-serif" font-size="12" text-anchor="middle">\n'
        '<rect width="100%" height="100%" fill="#fff"/>\n' + "\n".join(parts) + "\n</svg>"
    )


def _compute_plot_point(is_recommended: np.ndarray, is_over_limit: np.ndarray) -> tuple[int, int]:
    return round(PANEL_SIZE * is_recommended[~is_over_limit].mean()), round(
        PANEL_SIZE * (1 - is_recommended[is_over_limit].mean())
    )


def _render_axes(profile_name: str) -> list[str]:
    parts = [
        f'<text x="{PANEL_SIZE // 2}" y="-10" font-weight="bold">{profile_name}</text>',
        f'<text x="{PANEL_SIZE // 2}" y="{PANEL_SIZE + 36}">Suitable films recommended</text>',
        f'<text transform="translate(-42 {PANEL_SIZE // 2}) rotate(-90)">Over-limit films recommended</text>',
    ]
    for tick in AXIS_TICKS:
        position = round(PANEL_SIZE * tick)
        parts.append(f'<path d="M{position} 0V{PANEL_SIZE}M0 {position}H{PANEL_SIZE}" stroke="#e4e4e4"/>')
        parts.append(f'<text x="{position}" y="{PANEL_SIZE + 16}">{tick:.0%}</text>')
        parts.append(f'<text x="-20" y="{PANEL_SIZE - position + 4}">{tick:.0%}</text>')
    return [*parts, f'<circle cx="{PANEL_SIZE}" cy="0" r="4.5"/>']


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    corpus = load_levels_corpus(parser.parse_args().data)
    validated = cross_validate_levels(corpus)
    subsets = {
        title: predict_subset(corpus.table, validated, BLOCKS_BY_SUBSET[title]) for title in CURVE_COLOURS
    }
    print(render_tradeoff_svg(subsets))
