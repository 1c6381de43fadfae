"""Train the evidence model of scene findings, and cross-validate its findings by film."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy.optimize import Bounds, minimize
from scipy.special import expit
from tqdm import tqdm

from classifiers.core.types import LABEL_CATEGORIES, Finding, SourceType
from classifiers.training.datasets import FOLD_COUNT, embed_prompt_groups, get_film_fold, read_video_imdb_ids
from classifiers.training.frames.data import (
    EXTRA_CLIP_DATASET_NAME,
    MAX_FRAME_SPAN_SECONDS,
    TRAINING_DATASET_NAMES,
    compute_span_mask,
    parse_spans,
    read_video_label_rows,
    select_spaced_indexes,
)
from classifiers.training.metrics import Metric
from classifiers.training.scenes.acceptance import compute_footage_metrics
from classifiers.training.scenes.data import load_row_features
from classifiers.training.scenes.footage import FootageVideo, IntervalType, LabelledInterval
from classifiers.training.scenes.prompts import LABEL_PROMPTS, LOOKALIKE_PROMPTS
from classifiers.vision.detector import DETECTOR_LABELS
from classifiers.vision.features import KeyFrameFeatures, compute_motion_features
from classifiers.vision.frame_classifier import FramePrediction, compute_prompt_group_logits
from classifiers.vision.scene_evidence import (
    CONTEXT_SECONDS,
    EVIDENCE_NAMES,
    VISUAL_LABELS,
    EvidenceModel,
    LabelScorer,
    extract_evidence,
)
from classifiers.vision.scene_findings import find_scenes

SHARED_EMBEDDING_PRIOR_VARIANCE = 6.0
"""The Gaussian prior variance of each embedding weight that all labels share."""
LABEL_EMBEDDING_PRIOR_VARIANCE = 3.0
"""The prior variance of each label's embedding weights around the shared ones."""
LABEL_INTERCEPT_PRIOR_VARIANCE = 1.0
"""The prior variance of each label's intercept around the shared one. Some labels have few examples."""
EVIDENCE_PRIOR_VARIANCE = 4.0
SECONDS_PER_SAMPLE = 2.0
"""A frame's weight is its span divided by this, so that denser sampling does not bias the probabilities."""
MAX_SCENE_GAP_SECONDS = 4.0
"""In cross-validation, labelled intervals that are at most this far apart are one scene."""


@dataclass(frozen=True)
class LabelledVideo:
    """The frames of a training video, and its row in labels/stretches.csv."""

    row: dict[str, str]
    frames: list[KeyFrameFeatures]

    @property
    def fold(self) -> int:
        """The cross-validation fold. All videos of a film are in one fold."""
        return get_film_fold(read_video_imdb_ids()[self.row["video"]])

    @property
    def embeddings(self) -> np.ndarray:
        return np.array([frame.embedding for frame in self.frames])

    def compute_targets(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the labels and the sample weights, both of shape (frames, labels).

        A label that is true of a nearby frame only has a weight of 0: it may still be true of the scene.
        """
        times = np.array([frame.time for frame in self.frames])
        labels = np.column_stack(
            [compute_span_mask(times, self.row["inappropriate"], label) for label in VISUAL_LABELS]
        )
        is_nearby = (np.abs(times[:, None] - times) <= CONTEXT_SECONDS) @ labels
        durations = np.array([[frame.end - frame.start] for frame in self.frames])
        return labels, durations / SECONDS_PER_SAMPLE * (labels | ~is_nearby)

    def to_coarse(self) -> LabelledVideo:
        """Return the video as a feature's coarse pass samples it: few frames, no motion and no detector."""
        frames = [self.frames[index] for index in select_spaced_indexes(frame.time for frame in self.frames)]
        ends = [*(frame.start for frame in frames[1:]), self.frames[-1].end]
        no_detections = dict.fromkeys(DETECTOR_LABELS, 0.0)
        coarse_frames = [
            replace(
                frame,
                end=min(end, frame.start + CONTEXT_SECONDS),
                motion=compute_motion_features(None),
                scores=frame.scores | no_detections,
            )
            for frame, end in zip(frames, ends, strict=True)
        ]
        return replace(self, frames=coarse_frames)


def load_labelled_videos(data_directory: Path) -> list[LabelledVideo]:
    """Return every training video of labels/stretches.csv."""
    rows = read_video_label_rows(data_directory, *TRAINING_DATASET_NAMES, EXTRA_CLIP_DATASET_NAME)
    return [
        LabelledVideo(row, assign_frame_spans(load_row_features(data_directory, row), row))
        for row in tqdm(rows, "Films")
    ]


def assign_frame_spans(frames: Sequence[KeyFrameFeatures], row: dict[str, str]) -> list[KeyFrameFeatures]:
    """Return `frames` with spans that meet at their midpoints, and cross no interval boundary of `row`."""
    times = np.array([frame.time for frame in frames])
    intervals = parse_spans(f"{row['inappropriate']} {row['unsure']}")
    boundaries = np.unique([0, np.inf, *(time for start, end, _ in intervals for time in (start, end))])
    indexes = np.searchsorted(boundaries, times, side="right")
    starts, ends = boundaries[indexes - 1], boundaries[indexes]
    midpoints, is_same_interval = (times[:-1] + times[1:]) / 2, np.diff(indexes) == 0
    starts[1:][is_same_interval] = ends[:-1][is_same_interval] = midpoints[is_same_interval]
    margin = MAX_FRAME_SPAN_SECONDS / 2
    return [
        replace(frame, start=max(start, frame.time - margin), end=min(end, frame.time + margin))
        for frame, start, end in zip(frames, starts.tolist(), ends.tolist(), strict=True)
    ]


def fit_label_model(
    features: np.ndarray, embeddings: np.ndarray, labels: np.ndarray, sample_weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Fit logits of the form `features @ weights + embeddings @ embedding_weights + intercepts`.

    `features` has shape (frames, labels, features), and `embeddings` may have no columns. The labels share
    `weights`, which are non-negative. Returns the three parameters in that order.
    """
    _, label_count, feature_count = features.shape
    feature_mean, embedding_mean = features.mean(axis=(0, 1)), embeddings.mean(axis=0)
    features, embeddings = features - feature_mean, embeddings - embedding_mean
    dimension = embeddings.shape[1]
    sizes = feature_count, dimension * label_count, dimension, label_count, 1
    prior_variances = (
        EVIDENCE_PRIOR_VARIANCE,
        LABEL_EMBEDDING_PRIOR_VARIANCE,
        SHARED_EMBEDDING_PRIOR_VARIANCE,
        LABEL_INTERCEPT_PRIOR_VARIANCE,
        np.inf,
    )
    precisions = 1 / np.repeat(prior_variances, sizes)

    def split_parameters(parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        weights, embedding_offsets, shared_embedding_weights, intercept_offsets, shared_intercept = np.split(
            parameters, np.cumsum(sizes)[:-1]
        )
        embedding_weights = embedding_offsets.reshape(-1, label_count) + shared_embedding_weights[:, None]
        return weights, embedding_weights, intercept_offsets + shared_intercept

    def compute_loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        weights, embedding_weights, intercepts = split_parameters(parameters)
        logits = features @ weights + embeddings @ embedding_weights.astype(embeddings.dtype) + intercepts
        errors = sample_weights * (expit(logits) - labels)
        embedding_gradient = embeddings.T @ errors.astype(embeddings.dtype)
        gradient = np.hstack(
            [
                np.tensordot(errors, features),
                embedding_gradient.ravel(),
                embedding_gradient.sum(axis=1),
                errors.sum(axis=0),
                errors.sum(),
            ]
        )
        loss = (sample_weights * (np.logaddexp(0, logits) - labels * logits)).sum()
        return loss + precisions @ parameters**2 / 2, gradient + precisions * parameters

    lower_bounds = np.repeat([0, -np.inf, -np.inf, -np.inf, -np.inf], sizes)
    result = minimize(
        compute_loss_and_gradient,
        np.zeros(sum(sizes)),
        jac=True,
        method="L-BFGS-B",
        bounds=Bounds(lower_bounds),
        tol=1e-5,
    )
    weights, embedding_weights, intercepts = split_parameters(result.x)
    return (
        weights,
        embedding_weights,
        intercepts - feature_mean @ weights - embedding_mean @ embedding_weights,
    )


def _stack_targets(videos: Sequence[LabelledVideo]) -> tuple[np.ndarray, np.ndarray]:
    labels, sample_weights = zip(*(video.compute_targets() for video in videos), strict=True)
    return np.vstack(labels), np.vstack(sample_weights)


def fit_label_scorer(videos: Sequence[LabelledVideo]) -> LabelScorer:
    """Fit the single-frame model: the prompt logits, and a regularised correction from the embedding."""
    prompts = embed_prompt_groups([*(LABEL_PROMPTS[label] for label in VISUAL_LABELS), LOOKALIKE_PROMPTS])
    embeddings = np.vstack([video.embeddings for video in videos])
    prompt_logits = compute_prompt_group_logits(embeddings, *prompts)
    return LabelScorer(
        *prompts, *fit_label_model(prompt_logits[..., None], embeddings, *_stack_targets(videos))
    )


def fit_evidence_model(videos: Sequence[LabelledVideo]) -> EvidenceModel:
    """Fit the scorer, then each category's evidence weights on its out-of-fold logits, dense and coarse."""
    views, evidence = [], []
    for fold in sorted({video.fold for video in videos}):
        scorer = fit_label_scorer([video for video in videos if video.fold != fold])
        fold_views = [view for video in videos if video.fold == fold for view in (video, video.to_coarse())]
        evidence += [
            extract_evidence(view.frames, scorer.predict_logits(view.embeddings)) for view in fold_views
        ]
        views += fold_views
    labels, sample_weights = _stack_targets(views)
    weights, intercepts = np.empty((len(VISUAL_LABELS), len(EVIDENCE_NAMES))), np.empty(len(VISUAL_LABELS))
    categories = np.array([LABEL_CATEGORIES[label] for label in VISUAL_LABELS])
    for category in np.unique(categories):
        mask = categories == category
        weights[mask], _, intercepts[mask] = fit_label_model(
            np.vstack(evidence)[:, mask],
            np.empty((len(labels), 0)),
            labels[:, mask],
            sample_weights[:, mask] / 2,
        )
    return EvidenceModel(fit_label_scorer(videos), weights, intercepts)


def cross_validate_findings(videos: Sequence[LabelledVideo]) -> list[Metric]:
    """Return the metrics of each video's findings, from a model that was fitted without its film."""
    models = [
        fit_evidence_model([video for video in videos if video.fold != fold]) for fold in range(FOLD_COUNT)
    ]
    metrics = []
    for view_name, is_sparse in (("dense", False), ("coarse", True)):
        screened_videos = [
            (convert_to_footage(video), _find_video_scenes(video, models[video.fold], is_sparse))
            for video in videos
        ]
        metrics += [
            replace(
                metric,
                key=metric.key.replace("footage", f"validation_{view_name}"),
                title=f"Cross-validation, {view_name}: {metric.title}",
            )
            for metric in compute_footage_metrics(screened_videos)
        ]
    return metrics


def _find_video_scenes(video: LabelledVideo, model: EvidenceModel, is_sparse: bool) -> list[Finding]:
    frames = (video.to_coarse() if is_sparse else video).frames
    return find_scenes(list(map(FramePrediction, frames)), model=model, is_sparse=is_sparse)


def convert_to_footage(video: LabelledVideo) -> FootageVideo:
    """Return the labels of `video` in the form that `compute_footage_metrics` scores."""
    labelled_spans = parse_spans(video.row["inappropriate"])
    scenes: list[LabelledInterval] = []
    for start, end, _ in labelled_spans:
        if scenes and start - scenes[-1].end <= MAX_SCENE_GAP_SECONDS:
            start = scenes.pop().start
        scenes.append(LabelledInterval(start, end, IntervalType.SCENE, frozenset()))
    intervals = [
        *scenes,
        *(
            LabelledInterval(start, end, IntervalType.VISIBLE, labels)
            for start, end, labels in labelled_spans
        ),
        *(
            LabelledInterval(start, end, IntervalType.UNSURE, frozenset(VISUAL_LABELS))
            for start, end, _ in parse_spans(video.row["unsure"])
        ),
    ]
    name = video.row["video"]
    return FootageVideo(name, SourceType.TRAILER, Path(name), video.frames[-1].time, intervals)
