"""Train the fuzzy rules of the shot detector on synthetic transitions."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from tqdm import tqdm

from classifiers.core.model_store import Tensors, save_weights
from classifiers.training.datasets import list_trainable_videos
from classifiers.training.shots.data import SplicedSequence, read_source_shots, splice_shots
from classifiers.training.shots.evaluate import (
    BASELINE_FILTERS,
    Transitions,
    compute_shot_f1,
    find_peak_boundaries,
    match_shot_boundaries,
)
from classifiers.vision.shots import (
    SHOT_WEIGHTS_NAME,
    compute_histogram_change,
    compute_hsv_histograms,
    compute_shot_features,
    compute_transition_logits,
)

TRAINING_SEQUENCE_COUNT = 1200
SHOT_RULE_COUNT = 32
SHOT_EPOCHS = 16
SHOT_BATCH_SIZE = 512
SHOT_LEARNING_RATE = 0.03
SHOT_WEIGHT_DECAY = 0.02
CUT_COLUMN, GRADUAL_COLUMN, FLASH_COLUMN = range(3)
GRADUAL_POSITIVE_FRACTION = 0.65
"""Frames in this central fraction of a gradual transition are positive targets."""
GRADUAL_IGNORED_FRACTION = 0.9
"""Frames outside this central fraction are negative targets, so that adjacent transitions stay separate. The
loss ignores the frames between the two fractions.
"""


def train_model(data_directory: Path) -> None:
    """Fit and save the shot rules, and the baselines' thresholds."""
    video_paths = list_trainable_videos(data_directory, "proapp") + sorted(
        (data_directory / "tv").glob("*.mp4")
    )
    shots = [shot for path in tqdm(video_paths, "Reading footage") for shot in read_source_shots(path)]
    rng = np.random.default_rng(0)
    features = []
    targets = []
    baseline_sequences = []
    for _ in tqdm(range(TRAINING_SEQUENCE_COUNT), "Splicing"):
        sequence = splice_shots(shots, rng)
        features.append(compute_shot_features(sequence.frames))
        targets.append(_build_targets(sequence))
        baseline_sequences.append(
            (
                compute_histogram_change(compute_hsv_histograms(sequence.frames)),
                sequence.frame_numbers,
                sequence.transitions,
            )
        )
    rules = _fit_shot_rules(np.concatenate(features), np.concatenate(targets))
    thresholds = {
        name: _select_baseline_threshold(apply_filter, baseline_sequences[::6])
        for name, apply_filter in BASELINE_FILTERS.items()
    }
    save_weights(
        SHOT_WEIGHTS_NAME, rules, {"videos": len(video_paths), "shots": len(shots), "baselines": thresholds}
    )


def _build_targets(sequence: SplicedSequence) -> np.ndarray:
    """Return target memberships of cut, gradual and flash, shape (frames, 3). The loss ignores NaN."""
    targets = np.zeros((len(sequence.frame_numbers), 3), np.float32)
    targets[:, FLASH_COLUMN] = sequence.is_flash | np.roll(sequence.is_flash, 1)
    for first, last in sequence.transitions:
        if first == last:
            targets[np.flatnonzero(sequence.frame_numbers >= first)[:1], CUT_COLUMN] = 1
        else:
            # A gradual transition may begin or end with a cut to black.
            for edge in (first, last + 1):
                targets[np.flatnonzero(sequence.frame_numbers >= edge)[:1], CUT_COLUMN] = np.nan
            centre_distance = np.abs(sequence.frame_numbers - (first + last + 1) / 2) / (
                (last - first + 3) / 2
            )
            targets[centre_distance < GRADUAL_IGNORED_FRACTION, GRADUAL_COLUMN] = np.where(
                centre_distance <= GRADUAL_POSITIVE_FRACTION, 1, np.nan
            )[centre_distance < GRADUAL_IGNORED_FRACTION]
    return targets


def _fit_shot_rules(features: np.ndarray, targets: np.ndarray) -> Tensors:
    """Fit the rules' parameters to `features`, shape (frames, features), and `targets`, shape (frames, 3)."""
    import torch

    torch.manual_seed(0)
    inputs = torch.from_numpy(features)
    target_tensor = torch.from_numpy(targets)
    mean, std = inputs.mean(0), inputs.std(0)
    parameters = {
        "centres": (inputs[torch.randint(len(inputs), (SHOT_RULE_COUNT,))] - mean) / std / 2,
        "narrowness": torch.ones(SHOT_RULE_COUNT, len(mean)),
        "slopes": torch.randn(len(mean), SHOT_RULE_COUNT * 3) / 100,
        "offsets": torch.full((SHOT_RULE_COUNT, 3), -2.0),
    }
    rules = parameters | {"mean": mean, "spread": std}
    optimiser = torch.optim.AdamW(
        [tensor.requires_grad_() for tensor in parameters.values()], weight_decay=SHOT_WEIGHT_DECAY
    )
    step_count = SHOT_EPOCHS * len(inputs) // SHOT_BATCH_SIZE
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, SHOT_LEARNING_RATE, total_steps=step_count)
    for _ in tqdm(range(step_count), "Fitting"):
        batch_indexes = torch.randint(len(inputs), (SHOT_BATCH_SIZE,))
        logits = compute_transition_logits(rules, inputs[batch_indexes], torch.exp)
        has_target = ~target_tensor[batch_indexes].isnan()
        optimiser.zero_grad()
        torch.nn.functional.binary_cross_entropy_with_logits(
            logits[has_target], target_tensor[batch_indexes][has_target]
        ).backward()
        optimiser.step()
        schedule.step()
    return {name: tensor.detach().numpy() for name, tensor in rules.items()}


def _select_baseline_threshold(
    apply_filter: Callable[[np.ndarray], np.ndarray],
    sequences: Sequence[tuple[np.ndarray, np.ndarray, Transitions]],
) -> float:
    """Return the peak height that maximises F1 on (change signal, frame numbers, transitions)."""
    signals = [(apply_filter(change), frame_numbers) for change, frame_numbers, _ in sequences]
    transitions_by_clip = [transitions for _, _, transitions in sequences]
    return max(
        np.geomspace(0.02, 0.5, 30).tolist(),
        key=lambda threshold: compute_shot_f1(
            match_shot_boundaries(
                [find_peak_boundaries(*signal_and_numbers, threshold) for signal_and_numbers in signals],
                transitions_by_clip,
            )
        ),
    )
