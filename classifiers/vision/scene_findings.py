"""Find a video's violent, frightening and sexual scenes, from its frames, its sound and its subtitles.

Each frame gets a probability for each label. A frame whose probability reaches `FINDING_THRESHOLD`, and that
other evidence corroborates, starts a finding. The finding then grows over the adjacent probable frames, and
over the rest of its scene if the scene classifier flags that scene.
"""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from classifiers.core.inference import sigmoid
from classifiers.core.types import LABEL_CATEGORIES, ContentCategory, Finding, FindingFrame, SceneHint
from classifiers.sound.timeline import SOUND_LABELS, SoundTimeline
from classifiers.vision.features import KeyFrameFeatures
from classifiers.vision.frame_classifier import FLAG_THRESHOLD, FramePrediction
from classifiers.vision.nudity import (
    NUDITY_CORROBORATION_THRESHOLD,
    NUDITY_LABELS,
    NUDITY_THRESHOLD,
    load_nudity_classifier,
    score_nudity,
)
from classifiers.vision.scene_classifier import (
    classify_candidate_scenes,
    group_into_scenes,
    load_scene_classifier,
)
from classifiers.vision.scene_evidence import (
    EVIDENCE_NAMES,
    VISUAL_LABELS,
    EvidenceModel,
    compute_neighbour_maxima,
    extract_evidence,
    load_evidence_model,
)

MIN_CANDIDATE_PRIORITY = 0.05
"""A frame with a lower priority from `score_candidates` does not need more frames or the detector."""
FINDING_THRESHOLD = 0.5
"""The probability at which a corroborated frame starts a finding. Chosen by cross-validation.

A finding's other labels need the same, so that a stronger label never hides one that would be a finding.
"""
SPARSE_FINDING_THRESHOLD = 0.3
"""Replaces `FINDING_THRESHOLD` in sparse mode, which samples fewer frames of both true and false scenes."""
EXTENT_THRESHOLD = 0.2
"""The probability at which a frame extends an adjacent finding."""
MAX_GAP_SECONDS = 6.0
"""A finding continues across a gap of up to this duration, such as one coarse frame or a reaction shot."""
MIN_CORROBORATING_LOGIT = -3.0
"""A neighbouring frame corroborates a finding if it has at least this logit for any label."""
WEAPON_LABELS = ("gun", "blade")
CERTAIN_WEAPON_PROBABILITY = 0.5
MIN_CERTAIN_DETECTOR_LOGIT = 3.5
"""A weapon with this logit, a score of 0.97, gets `CERTAIN_WEAPON_PROBABILITY` if the embedding agrees.
The fitted model has too few such detections to learn that they are nearly always right.
"""
LONE_NUDITY_THRESHOLD = 0.95
"""A nudity score this high needs no corroboration, because a brief shot may give only one frame."""
MAX_FINDING_FRAMES = 3

SCENE_LABELS = VISUAL_LABELS + tuple(label for label in SOUND_LABELS if label not in VISUAL_LABELS)
SUPPORTING_LABELS = {
    "gun": ("gunshot",),
    "fire": ("explosion",),
    "fight": ("scream", "gunshot"),
    "blood": ("scream", "gunshot"),
    "frightening": ("scream", "loud_noise"),
}
"""The labels of the sounds and hints that are evidence for a label, besides the label itself."""
SOUND_MARGIN_SECONDS = 1.0
"""A sound or a hint applies to the frames whose spans are within this distance."""
SOUND_SCALES = {"loud_noise": 0.4}
"""Scales a sound's probability. Sudden loudness is common in music, so it never corroborates alone."""
SOUND_WEIGHT = 0.5
"""The logit that a sound of probability 1 adds to a visual label, as estimated on the training videos."""
HINT_WEIGHT = 1.5
"""The same for a hint."""
SOUND_LABEL_WEIGHT = 3.0
"""The logit that either adds to a label that frames cannot show, such as `gunshot`."""
SOUND_LABEL_INTERCEPT = -4.3
"""Low enough that neither a sound nor a hint reaches `SPARSE_FINDING_THRESHOLD` alone."""
SOUND_LABEL_VISUAL_WEIGHT = 5.0
"""The logit that a visual label of probability 1 adds to a sound that is heard in the same frame."""


def load_scene_models() -> None:
    """Load the models that `find_scenes` uses. Raises `ModelUnavailableError` if they are incompatible."""
    load_evidence_model()
    load_nudity_classifier()
    load_scene_classifier()


def score_candidates(embeddings: np.ndarray) -> np.ndarray:
    """Return each frame's priority for closer screening: the highest probability of any label, 0-1."""
    probabilities = sigmoid(load_evidence_model().scorer.predict_logits(embeddings))
    return np.hstack([probabilities, score_nudity(embeddings)]).max(axis=1)


def find_scenes(
    predictions: Sequence[FramePrediction],
    sound: SoundTimeline | None = None,
    hints: Sequence[SceneHint] = (),
    model: EvidenceModel | None = None,
    is_sparse: bool = False,
) -> list[Finding]:
    """Return the findings of `predictions`, which are in time order, sorted by start time.

    A scene has one finding for violence and fright, and another for nudity and sex. `model` defaults to the
    stored one. `is_sparse` selects `SPARSE_FINDING_THRESHOLD`.
    """
    if not predictions:
        return []
    frames = [prediction.features for prediction in predictions]
    probabilities, is_corroborated = predict_label_probabilities(frames, sound, hints, model)
    threshold = SPARSE_FINDING_THRESHOLD if is_sparse else FINDING_THRESHOLD
    is_seed = (is_corroborated & (probabilities >= threshold)).any(axis=1)
    is_member = (probabilities.max(axis=1) >= EXTENT_THRESHOLD) | _mark_flagged_scenes(frames, is_seed)
    findings = _build_findings(predictions, probabilities, SCENE_LABELS, is_seed, is_member, threshold)
    return sorted(
        findings + _find_sexual_scenes(predictions, hints), key=lambda finding: finding.start or 0.0
    )


def _find_sexual_scenes(predictions: Sequence[FramePrediction], hints: Sequence[SceneHint]) -> list[Finding]:
    frames = [prediction.features for prediction in predictions]
    scores = score_nudity(np.array([frame.embedding for frame in frames]))
    top_scores = scores.max(axis=1)
    times = np.array([frame.time for frame in frames])
    neighbour_scores = compute_neighbour_maxima(times, top_scores[:, None], 0.0)[0, :, 0]
    is_corroborated = (neighbour_scores >= NUDITY_CORROBORATION_THRESHOLD) | (
        top_scores >= LONE_NUDITY_THRESHOLD
    )
    for hint in hints:
        if hint.label in (*NUDITY_LABELS, ContentCategory.SEX):
            is_corroborated |= _mark_overlapping_frames(frames, hint)
    is_seed = is_corroborated & (top_scores >= NUDITY_THRESHOLD)
    is_member = top_scores >= EXTENT_THRESHOLD
    return _build_findings(predictions, scores, NUDITY_LABELS, is_seed, is_member, NUDITY_THRESHOLD)


def predict_label_probabilities(
    frames: Sequence[KeyFrameFeatures],
    sound: SoundTimeline | None,
    hints: Sequence[SceneHint],
    model: EvidenceModel | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the probability of each of `SCENE_LABELS` at each frame, and whether it is corroborated.

    Both arrays have shape (frames, labels).
    """
    model = model or load_evidence_model()
    evidence = extract_evidence(
        frames, model.scorer.predict_logits(np.array([frame.embedding for frame in frames]))
    )
    sound_scores, hint_scores = _score_sound(frames, sound), _score_hints(frames, hints)
    audio_logits = SOUND_WEIGHT * sound_scores + HINT_WEIGHT * hint_scores
    is_heard = np.maximum(sound_scores, hint_scores) >= FLAG_THRESHOLD
    visual, audible = slice(len(VISUAL_LABELS)), slice(len(VISUAL_LABELS), None)

    visual_logits = model.predict_logits(evidence)
    evidence_by_name = dict(zip(EVIDENCE_NAMES, np.moveaxis(evidence, -1, 0), strict=True))
    is_certain_weapon = (
        np.isin(VISUAL_LABELS, WEAPON_LABELS)
        & (evidence_by_name["detector"] >= MIN_CERTAIN_DETECTOR_LOGIT)
        & (evidence_by_name["frame"] >= MIN_CORROBORATING_LOGIT)
    )
    visual_probabilities = np.maximum(
        sigmoid(visual_logits + audio_logits[:, visual]), CERTAIN_WEAPON_PROBABILITY * is_certain_weapon
    )
    heard_probabilities = 1 - (1 - sound_scores) * (1 - hint_scores)
    sound_probabilities = heard_probabilities[:, audible] * sigmoid(
        SOUND_LABEL_INTERCEPT
        + SOUND_LABEL_WEIGHT * (sound_scores + hint_scores)[:, audible]
        + SOUND_LABEL_VISUAL_WEIGHT * sigmoid(visual_logits).max(axis=1, keepdims=True)
    )
    is_corroborated = is_heard.copy()
    is_corroborated[:, visual] |= evidence_by_name["best_neighbour_any_label"] >= MIN_CORROBORATING_LOGIT
    is_corroborated[:, visual] |= evidence_by_name["detector"] >= 0
    return np.hstack([visual_probabilities, sound_probabilities]), is_corroborated


def _score_sound(frames: Sequence[KeyFrameFeatures], sound: SoundTimeline | None) -> np.ndarray:
    """Return the highest probability of a supporting sound around each frame, shape (frames, labels)."""
    scores = np.zeros((len(frames), len(SCENE_LABELS)))
    if sound:
        for label in SOUND_LABELS:
            peaks = [
                sound.get_peak(label, frame.start - SOUND_MARGIN_SECONDS, frame.end + SOUND_MARGIN_SECONDS)
                for frame in frames
            ]
            scores = np.maximum(
                scores, SOUND_SCALES.get(label, 1) * np.outer(peaks, _get_supported_label_mask(label))
            )
    return scores


def _score_hints(frames: Sequence[KeyFrameFeatures], hints: Sequence[SceneHint]) -> np.ndarray:
    """Return the highest score of a supporting hint around each frame, shape (frames, labels)."""
    scores = np.zeros((len(frames), len(SCENE_LABELS)))
    for hint in hints:
        overlaps = _mark_overlapping_frames(frames, hint)
        scores[overlaps] = scores[overlaps].clip(hint.score * _get_supported_label_mask(hint.label))
    return scores


def _mark_overlapping_frames(frames: Sequence[KeyFrameFeatures], hint: SceneHint) -> np.ndarray:
    start, end = hint.start - SOUND_MARGIN_SECONDS, hint.end + SOUND_MARGIN_SECONDS
    return np.array([frame.start <= end and start <= frame.end for frame in frames])


def _get_supported_label_mask(evidence_label: str) -> np.ndarray:
    """Return which of `SCENE_LABELS` a sound or a hint supports. A category supports its visual labels."""
    return np.array(
        [
            evidence_label in (label, *SUPPORTING_LABELS.get(label, ()))
            or (label in VISUAL_LABELS and evidence_label == LABEL_CATEGORIES[label])
            for label in SCENE_LABELS
        ]
    )


def _mark_flagged_scenes(frames: Sequence[KeyFrameFeatures], is_seed: np.ndarray) -> np.ndarray:
    """Return whether each frame is in a scene that has a seed and that the scene classifier flags."""
    scene_bounds = pairwise(accumulate(map(len, group_into_scenes(frames)), initial=0))
    candidates = [slice(*bounds) for bounds in scene_bounds if is_seed[slice(*bounds)].any()]
    is_marked = np.zeros(len(frames), bool)
    for candidate, is_flagged in zip(
        candidates, classify_candidate_scenes([frames[candidate] for candidate in candidates]), strict=True
    ):
        is_marked[candidate] = is_flagged
    return is_marked


def _build_findings(
    predictions: Sequence[FramePrediction],
    probabilities: np.ndarray,
    label_names: Sequence[str],
    is_seed: np.ndarray,
    is_member: np.ndarray,
    label_threshold: float,
) -> list[Finding]:
    """Split the member frames at gaps over `MAX_GAP_SECONDS`. Each run that has a seed gives a finding."""
    indexes = np.flatnonzero(is_member)
    gaps = [
        predictions[later].features.start - predictions[earlier].features.end
        for earlier, later in pairwise(indexes)
    ]
    return [
        _build_finding(
            [predictions[index] for index in run], probabilities[run], label_names, label_threshold
        )
        for run in np.split(indexes, np.flatnonzero(np.array(gaps) > MAX_GAP_SECONDS) + 1)
        if is_seed[run].any()
    ]


def _build_finding(
    predictions: Sequence[FramePrediction],
    probabilities: np.ndarray,
    label_names: Sequence[str],
    label_threshold: float,
) -> Finding:
    """Build one scene's finding. `probabilities` has shape (frames, labels).

    Each label after the first needs a probability of `label_threshold`.
    """
    peaks = probabilities.max(axis=0)
    first_index, *other_indexes = np.argsort(-peaks, kind="stable")
    label_indexes = [
        first_index,
        *(index for index in other_indexes if peaks[index] >= label_threshold),
    ]
    labels = tuple(label_names[index] for index in label_indexes)
    # Each label's best frame comes first, so that the frames show all the labels.
    ranked_indexes = dict.fromkeys(
        [
            *probabilities[:, label_indexes].argmax(axis=0),
            *np.argsort(-probabilities.max(axis=1), kind="stable"),
        ]
    )
    best_predictions = [predictions[index] for index in ranked_indexes][:MAX_FINDING_FRAMES]
    return Finding(
        LABEL_CATEGORIES[labels[0]],
        labels[0],
        float(peaks.max()),
        start=round(predictions[0].features.start, 3),
        end=round(predictions[-1].features.end, 3),
        boxes=tuple(box for label in labels for box in best_predictions[0].boxes.get(label, ())),
        thumbnail=best_predictions[0].features.thumbnail,
        labels=labels,
        frames=tuple(
            FindingFrame(round(prediction.features.time, 3), prediction.features.thumbnail)
            for prediction in best_predictions
        ),
    )
