"""The weights of the levels model, and the models that reduce text or an image to a signal.

A signal is a short input vector of the ensemble. It increases with harm, and has non-negative weights there.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from classifiers.core.model_store import Tensors, get_weights_version, load_weights
from classifiers.core.types import ContentCategory
from classifiers.levels.scale import CATEGORY_COUNT
from classifiers.levels.term_counts import DialogueCounts, ReviewCounts, compute_tfidf_row
from classifiers.text.lexicon import SEVERITIES

LEVELS_WEIGHTS_NAME = "levels"
PRIOR_REVIEW_COUNT = 2
"""The mean over reviews is shrunk towards the average film by this many pseudo-reviews."""
OFFENSIVE_REVIEW_HALF_SATURATION = 5
STRONG_WORD_SATURATION = 80
MODERATE_WORD_SATURATION = 10
DIALOGUE_HEAD_COUNT = 4
"""The heads model dialogue alone, with the certificate, with all facts for low levels, and with all facts."""
PROFANITY_COLUMN_COUNT = 8
"""The number of leading columns of `compute_count_signal` that count profanity."""


@dataclass(frozen=True, eq=False)
class LevelWeights:
    tensors: Tensors
    config: dict[str, Any]

    @cached_property
    def vocabularies(self) -> dict[str, dict[str, int]]:
        """The column index of each term, by term model."""
        return {
            name.removesuffix(".terms"): {
                term: column for column, term in enumerate(tensor.tobytes().decode().split())
            }
            for name, tensor in self.tensors.items()
            if name.endswith(".terms")
        }


def load_level_weights() -> LevelWeights:
    """Return the shipped weights, cached until their version changes."""
    return _load_cached_weights(get_weights_version(LEVELS_WEIGHTS_NAME))


@lru_cache(maxsize=1)
def _load_cached_weights(version: str) -> LevelWeights:
    return LevelWeights(*load_weights(LEVELS_WEIGHTS_NAME))


def compute_dialogue_signal(dialogue_counts: DialogueCounts, weights: LevelWeights) -> np.ndarray:
    """Return the levels from each of `DIALOGUE_HEAD_COUNT` heads, then the pace features."""
    columns, values = dialogue_counts.to_sparse_row(weights.vocabularies["dialogue"])
    heads = values @ weights.tensors["dialogue.weights"][columns] + weights.tensors["dialogue.bias"]
    return np.concatenate([heads, dialogue_counts.pace])


def compute_count_signal(counts: Mapping[str, Any], offensive_cue_count: int) -> np.ndarray:
    """Return features that never decrease as cues are added. The GRU's count is last."""
    mild, moderate, strong = (counts.get(f"words_{severity}", 0) for severity in SEVERITIES)
    return np.array(
        [
            *np.log1p([mild, moderate, strong, min(strong, STRONG_WORD_SATURATION)]),
            strong >= 1,
            strong >= 3,
            min(strong / STRONG_WORD_SATURATION, 1),
            min(moderate / MODERATE_WORD_SATURATION, 1),
            *np.log1p([counts.get(f"terms_{category}", 0) for category in ContentCategory]),
            np.log1p(offensive_cue_count),
        ]
    )


def compute_mean_review_scores(review_counts: Sequence[ReviewCounts], weights: LevelWeights) -> np.ndarray:
    """Return the centred mean score of the reviews, shape (categories,)."""
    scores = np.array([score_terms(review.term_counts, "reviews", weights) for review in review_counts])
    return average_review_scores(
        scores.reshape(-1, CATEGORY_COUNT) + weights.tensors["reviews.bias"],
        np.array([review.is_harmful for review in review_counts], bool),
    )


def average_review_scores(scores: np.ndarray, is_harmful: np.ndarray) -> np.ndarray:
    """Return the shrunk mean of the rows of `scores`. A harmful review counts only if it raises it."""
    descending_scores = -np.sort(-scores[is_harmful], axis=0)
    totals = np.vstack([scores[~is_harmful].sum(axis=0), descending_scores]).cumsum(axis=0)
    return (totals / (PRIOR_REVIEW_COUNT + (~is_harmful).sum() + np.arange(len(totals)))[:, None]).max(axis=0)


def compute_review_signal(mean_scores: Sequence[float], offensive_review_count: int) -> np.ndarray:
    """Return `mean_scores` followed by the saturated count of reviews that the GRU flagged."""
    return np.array(
        [*mean_scores, offensive_review_count / (offensive_review_count + OFFENSIVE_REVIEW_HALF_SATURATION)]
    )


def compute_image_signal(embedding: Sequence[float] | np.ndarray, weights: LevelWeights) -> np.ndarray:
    """Return the poster head's scores, shape (categories,), for an image `embedding`."""
    unit_embedding = np.asarray(embedding) / max(float(np.linalg.norm(embedding)), 1e-9)
    return unit_embedding @ weights.tensors["poster.weights"] + weights.tensors["poster.bias"]


def score_terms(term_counts: Counter[str], model_name: str, weights: LevelWeights) -> np.ndarray:
    """Return the product of the TF-IDF row of `term_counts` and the weights of `model_name`."""
    columns, values = compute_tfidf_row(
        term_counts, weights.vocabularies[model_name], weights.tensors[f"{model_name}.idf"]
    )
    return values @ weights.tensors[f"{model_name}.weights"][columns]
