"""Evaluate the detector on images and trailer frames that were used for neither training nor calibration.

AP50 is the average precision when a match needs an intersection over union (IoU) of at least 0.5.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torchvision.ops import box_iou

from classifiers.core.errors import MissingDataError
from classifiers.core.types import Box
from classifiers.training.detector.data import (
    HUMAN_LABELLED_DATASETS,
    DetectorExample,
    DetectorRecord,
    encode_film_frames,
    load_detector_records,
)
from classifiers.training.detector.image_sets import (
    DETECTOR_DATASETS,
    DetectorSplit,
    LabelledBoxes,
    compute_box_area,
)
from classifiers.training.metrics import Metric, build_proportion_metric
from classifiers.vision.detector import DETECTION_THRESHOLD, DETECTOR_LABELS, Detection, Detector

MIN_MATCH_IOU = 0.5

AP_BOOTSTRAP_RESAMPLES = 300
MAX_SMALL_BOX_AREA = 0.1
"""Weapons in films rarely cover a larger fraction of the image."""
MEAN_BOX_BASELINE = "text prompts with the mean box"
PROMPT_BASELINE = "text prompts"


@dataclass(frozen=True)
class DetectionMatches:
    """One image's detections of one label, best first, and which of them are true positives."""

    scores: list[float]
    is_true_positive: list[bool]
    ground_truth_count: int


def predict_all_candidates(detector: Detector, examples: Sequence[DetectorExample]) -> list[list[Detection]]:
    return [detector.predict_candidates(example.feature_maps, example.embedding) for example in examples]


def match_detections(label: str, detections: Sequence[Detection], objects: LabelledBoxes) -> DetectionMatches:
    """Match `detections` of `label` with `objects` as in PASCAL VOC: a duplicate is a false positive."""
    true_boxes = torch.tensor([box for true_label, box in objects if true_label == label]).reshape(-1, 4)
    ranked_detections = sorted(
        (detection for detection in detections if detection.label == label),
        key=lambda detection: -detection.score,
    )
    is_true_positive = []
    matched_indexes = set()
    for detection in ranked_detections:
        ious = box_iou(torch.tensor([detection.box]), true_boxes)[0].tolist()
        best_index = int(np.argmax(ious)) if max(ious, default=0) >= MIN_MATCH_IOU else None
        is_true_positive.append(best_index is not None and best_index not in matched_indexes)
        matched_indexes.add(best_index)
    return DetectionMatches(
        [detection.score for detection in ranked_detections], is_true_positive, len(true_boxes)
    )


def compute_average_precision(image_matches: Sequence[DetectionMatches]) -> float:
    """Return the area under the interpolated precision-recall curve, as in PASCAL VOC.

    scikit-learn's version neither interpolates nor counts ground-truth boxes that were never detected.
    """
    scores = np.array([score for matches in image_matches for score in matches.scores])
    is_true_positive = np.array(
        [is_match for matches in image_matches for is_match in matches.is_true_positive], dtype=bool
    )
    is_true_positive = is_true_positive[np.argsort(-scores, kind="stable")]
    precision = is_true_positive.cumsum() / np.arange(1, len(is_true_positive) + 1)
    interpolated_precision = np.maximum.accumulate(precision[::-1])[::-1]
    return float(
        interpolated_precision[is_true_positive].sum()
        / max(1, sum(matches.ground_truth_count for matches in image_matches))
    )


def get_top_label_scores(detections_by_image: Sequence[Sequence[Detection]]) -> np.ndarray:
    """Return each image's best score for each label, or 0 without a box: shape (images, labels)."""
    return np.array(
        [
            [
                max((detection.score for detection in detections if detection.label == label), default=0.0)
                for label in DETECTOR_LABELS
            ]
            for detections in detections_by_image
        ]
    )


def compute_box_metrics(data_directory: Path, detector: Detector) -> list[Metric]:
    """Return AP50 for each label on the test split, for all boxes and for small ones."""
    missing_datasets = [
        name for name in HUMAN_LABELLED_DATASETS if not (data_directory / DETECTOR_DATASETS[name][0]).is_dir()
    ]
    missing_paths = ", ".join(str(data_directory / DETECTOR_DATASETS[name][0]) for name in missing_datasets)
    records = [
        record
        for name in HUMAN_LABELLED_DATASETS
        if name not in missing_datasets
        for record in load_detector_records(data_directory, name, detector.reducer)
    ]
    if not any(record.image.objects for record in records):
        raise MissingDataError(
            f"The detector is measured on the boxes in {missing_paths}; see docs/models/detector.md."
        )
    test_records = [record for record in records if record.split == DetectorSplit.TEST]
    detections_by_image = predict_all_candidates(detector, [record.example for record in test_records])
    context_logits = np.array([detector.context(record.example.embedding) for record in test_records])
    metrics = []
    for index, label in enumerate(DETECTOR_LABELS):
        training_boxes = [
            box
            for record in records
            if record.split == DetectorSplit.TRAIN
            for box in _get_label_boxes(record, label)
        ]
        if not training_boxes:
            continue
        mean_box = tuple(np.mean(training_boxes, axis=0).tolist())
        baseline_detections = [[Detection(label, score, mean_box)] for score in context_logits[:, index]]
        image_results = [
            (
                record,
                match_detections(label, boxes, record.image.objects),
                match_detections(label, baseline, record.image.objects),
            )
            for record, boxes, baseline in zip(
                test_records, detections_by_image, baseline_detections, strict=True
            )
        ]
        small_box_results = [
            (record, matches, baseline_matches)
            for record, matches, baseline_matches in image_results
            if all(compute_box_area(box) < MAX_SMALL_BOX_AREA for box in _get_label_boxes(record, label))
        ]
        metrics += [
            _compute_ap_metric(f"ap50_{label}", f"AP50, {label}", image_results),
            _compute_ap_metric(f"ap50_{label}_small", f"AP50, {label}, small boxes only", small_box_results),
        ]
    return (
        [replace(metric, note=f"{metric.note} Missing: {missing_paths}.") for metric in metrics]
        if missing_datasets
        else metrics
    )


def compute_trailer_box_metrics(data_directory: Path, detector: Detector) -> list[Metric]:
    """Return the false-positive rate and each label's recall on the labelled trailer frames."""
    frames, examples = encode_film_frames(data_directory, "trailers", detector.reducer)
    is_flagged, is_flagged_by_prompts = _flag_examples(detector, examples)
    is_negative = np.array([not frame.labels for frame in frames])
    title = "Calm trailer frames with a false box"
    metrics = [
        _compute_flag_rate(
            "false_box_share",
            title,
            is_flagged[is_negative].any(axis=1),
            is_flagged_by_prompts[is_negative].any(axis=1),
        )
    ]
    for index, label in enumerate(DETECTOR_LABELS):
        has_label = np.array([label in frame.labels for frame in frames])
        title = f"Trailer frames with {label} that get its box"
        metrics.append(
            _compute_flag_rate(
                f"recall_{label}",
                title,
                is_flagged[has_label, index],
                is_flagged_by_prompts[has_label, index],
            )
        )
    return metrics


def compute_still_metric(data_directory: Path, detector: Detector) -> Metric:
    """Return the false-positive rate on the negative film stills."""
    examples = [
        record.example for record in load_detector_records(data_directory, "stills", detector.reducer)
    ]
    is_flagged, is_flagged_by_prompts = _flag_examples(detector, examples)
    return _compute_flag_rate(
        "false_box_share_stills",
        "Calm film stills with a false box",
        is_flagged.any(axis=1),
        is_flagged_by_prompts.any(axis=1),
    )


def _flag_examples(detector: Detector, examples: Sequence[DetectorExample]) -> tuple[np.ndarray, np.ndarray]:
    """Return the flags of the detector and of its prompts alone, each of shape (examples, labels)."""
    return (
        get_top_label_scores(predict_all_candidates(detector, examples)) >= DETECTION_THRESHOLD,
        np.array([detector.context(example.embedding) for example in examples]) > 0,
    )


def _compute_ap_metric(
    key: str, title: str, image_results: list[tuple[DetectorRecord, DetectionMatches, DetectionMatches]]
) -> Metric:
    """Return AP with a bootstrap interval over groups, because the frames of one video are correlated.

    `image_results` has one (record, the detector's matches, the baseline's matches) for each image.
    """
    matches_by_group: dict[str, list[DetectionMatches]] = {}
    for record, matches, _ in image_results:
        matches_by_group.setdefault(record.group, []).append(matches)
    group_matches = list(matches_by_group.values())
    resamples = np.random.default_rng(0).integers(
        len(group_matches), size=(AP_BOOTSTRAP_RESAMPLES, len(group_matches))
    )
    resampled_precisions = [
        compute_average_precision(
            [matches for group_index in resample for matches in group_matches[group_index]]
        )
        for resample in resamples
    ]
    low, high = np.quantile(resampled_precisions, (0.025, 0.975))
    positive_group_count = sum(
        any(matches.ground_truth_count for matches in matches_in_group) for matches_in_group in group_matches
    )
    return Metric(
        key,
        title,
        compute_average_precision([matches for _, matches, _ in image_results]),
        sum(matches.ground_truth_count for _, matches, _ in image_results),
        {MEAN_BOX_BASELINE: compute_average_precision([matches for _, _, matches in image_results])},
        (float(low), float(high)),
        f"Boxes from {positive_group_count} sources, among {len(image_results)} pictures.",
    )


def _compute_flag_rate(
    key: str, title: str, is_flagged: np.ndarray, is_flagged_by_prompts: np.ndarray
) -> Metric:
    return build_proportion_metric(
        key,
        title,
        is_flagged,
        {PROMPT_BASELINE: float(is_flagged_by_prompts.mean())},
        "Model-labelled frames.",
    )


def _get_label_boxes(record: DetectorRecord, label: str) -> list[Box]:
    return [box for name, box in record.image.objects if name == label]


def evaluate_model(data_directory: Path) -> list[Metric]:
    """Return the stored detector's metrics on the held-out images and trailer frames."""
    from classifiers.vision.detector import load_detector

    detector = load_detector()
    has_stills = (data_directory / DETECTOR_DATASETS["stills"][0]).is_dir()
    return [
        *compute_box_metrics(data_directory, detector),
        *compute_trailer_box_metrics(data_directory, detector),
        *([compute_still_metric(data_directory, detector)] if has_stills else []),
    ]
