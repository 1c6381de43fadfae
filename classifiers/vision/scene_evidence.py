"""Estimate the probability of each scene label at each frame, from that frame and the frames around it.

There are two steps. `LabelScorer` gives one frame's logits from its embedding alone. `EvidenceModel` is a
logistic model that adds the corroborating evidence. Its weights are non-negative, and no feature decreases
when a frame is added, so more evidence never lowers a probability.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from classifiers.core.model_store import load_weights, save_weights
from classifiers.vision.encoder import get_encoder_name, require_encoder
from classifiers.vision.features import MOTION_FEATURE_NAMES, KeyFrameFeatures
from classifiers.vision.frame_classifier import compute_prompt_group_logits
from classifiers.vision.scene_classifier import compute_clipped_logits

FINDINGS_WEIGHTS_NAME = "findings"
VISUAL_LABELS = ("gun", "blade", "fire", "fight", "blood", "explosion", "frightening")
DETECTOR_LABEL_BY_SCENE_LABEL = {"gun": "gun", "blade": "blade", "fire": "fire", "explosion": "fire"}

CONTEXT_SECONDS = 6.0
"""Frames up to this far apart corroborate each other."""
MAX_ADJACENT_SECONDS = 12.5
"""So do consecutive frames up to this far apart, which exceeds the longest interval between coarse frames."""
MIN_LOGIT = -6.0
"""Logits are clipped at this value, which also stands for a missing frame."""
MAX_LOGIT = 3.0
"""Limits the contribution of a neighbouring frame."""
MIN_DETECTOR_SCORE = 0.1
"""A lower score is no evidence, like that of a frame on which the detector did not run."""
MIN_FIGHT_LOG_SPEED = -1.0
"""Slower motion is no evidence of a fight, like unknown motion."""

EVIDENCE_NAMES = (
    "frame",
    "best_neighbour",
    "second_neighbour",
    "best_neighbour_any_label",
    "detector",
    "motion",
)


@dataclass(frozen=True)
class LabelScorer:
    """A logistic model of each of `VISUAL_LABELS` in a single frame."""

    prompt_embeddings: np.ndarray
    """Shape (prompts, 768)."""
    prompt_labels: np.ndarray
    """Each prompt's index in `VISUAL_LABELS`, or `len(VISUAL_LABELS)` if it is harmless."""
    prompt_weights: np.ndarray
    """Shape (1,): the labels share one weight."""
    embedding_weights: np.ndarray
    """Shape (768, labels)."""
    intercepts: np.ndarray

    def predict_logits(self, embeddings: np.ndarray) -> np.ndarray:
        """Return logits of shape (frames, labels) for `embeddings` of shape (frames, 768)."""
        prompt_logits = compute_prompt_group_logits(embeddings, self.prompt_embeddings, self.prompt_labels)
        return self.prompt_weights * prompt_logits + embeddings @ self.embedding_weights + self.intercepts


def compute_neighbour_maxima(times: np.ndarray, values: np.ndarray, minimum: float) -> np.ndarray:
    """Return the two highest `values` among the neighbours of each frame.

    `times` is sorted and `values` has shape (frames, columns). The result has shape (2, frames, columns), and
    is `minimum` where there are too few neighbours.
    """
    starts = np.searchsorted(times, times - CONTEXT_SECONDS)
    stops = np.searchsorted(times, times + CONTEXT_SECONDS, side="right")
    adjacent_indexes = np.flatnonzero(np.diff(times) <= MAX_ADJACENT_SECONDS)
    starts[adjacent_indexes + 1] = np.minimum(starts[adjacent_indexes + 1], adjacent_indexes)
    stops[adjacent_indexes] = np.maximum(stops[adjacent_indexes], adjacent_indexes + 2)
    indexes = starts[:, None] + np.arange(max(2, (stops - starts).max()))
    is_neighbour = (indexes < stops[:, None]) & (indexes != np.arange(len(times))[:, None])
    neighbour_values = np.where(is_neighbour[..., None], values.take(indexes, 0, mode="clip"), minimum)
    return np.sort(neighbour_values, axis=1)[:, :-3:-1].swapaxes(0, 1)


def extract_evidence(frames: Sequence[KeyFrameFeatures], frame_logits: np.ndarray) -> np.ndarray:
    """Return the features `EVIDENCE_NAMES`, shape (frames, labels, features), of `frames` in time order."""
    times = np.array([frame.time for frame in frames])
    logits = frame_logits.clip(MIN_LOGIT, MAX_LOGIT)
    detector_scores = np.array(
        [
            [frame.scores.get(DETECTOR_LABEL_BY_SCENE_LABEL.get(label, ""), 0.0) for label in VISUAL_LABELS]
            for frame in frames
        ]
    )
    log_speeds = np.array([[frame.motion[MOTION_FEATURE_NAMES.index("speed")]] for frame in frames])
    features = np.broadcast_arrays(
        frame_logits.clip(MIN_LOGIT),
        *compute_neighbour_maxima(times, logits, MIN_LOGIT),
        compute_neighbour_maxima(times, logits.max(axis=1, keepdims=True), MIN_LOGIT)[0],
        compute_clipped_logits(detector_scores.clip(MIN_DETECTOR_SCORE)),
        np.fmax(log_speeds - MIN_FIGHT_LOG_SPEED, 0) * (np.array(VISUAL_LABELS) == "fight"),
    )
    return np.stack(features, axis=-1)


@dataclass(frozen=True)
class EvidenceModel:
    """The frame scorer, and the logistic model of each label over `EVIDENCE_NAMES`."""

    scorer: LabelScorer
    weights: np.ndarray
    """Non-negative, shape (labels, features). The labels of a category share their weights."""
    intercepts: np.ndarray
    """Shape (labels,)."""

    def predict_logits(self, evidence: np.ndarray) -> np.ndarray:
        """Return logits of shape (frames, labels) for the output of `extract_evidence`."""
        return (evidence * self.weights).sum(axis=-1) + self.intercepts

    def write_weights(self) -> None:
        tensors = {f"scorer/{name}": tensor for name, tensor in vars(self.scorer).items()}
        tensors |= {"weights": self.weights, "intercepts": self.intercepts}
        save_weights(FINDINGS_WEIGHTS_NAME, tensors, {"encoder": get_encoder_name()})
        load_evidence_model.cache_clear()


@cache
def load_evidence_model() -> EvidenceModel:
    """Load the stored model. Raises `ModelUnavailableError` if it was trained on another encoder."""
    tensors, config = load_weights(FINDINGS_WEIGHTS_NAME)
    require_encoder("scenes", config)
    scorer_tensors = {name.removeprefix("scorer/"): tensors[name] for name in tensors if "/" in name}
    return EvidenceModel(LabelScorer(**scorer_tensors), tensors["weights"], tensors["intercepts"])
