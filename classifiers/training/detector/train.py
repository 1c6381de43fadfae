"""Train the detector on cached feature maps, and calibrate each label's threshold on validation scenes."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import batched
from pathlib import Path
from typing import cast

import numpy as np
import torch
from scipy.special import logit
from tqdm import tqdm

from classifiers.training.datasets import HARMLESS_PROMPTS, embed_prompt_groups, split_prompts
from classifiers.training.detector.data import DetectorExample, build_detector_corpus, fit_reducer
from classifiers.training.detector.evaluate import get_top_label_scores, predict_all_candidates
from classifiers.training.detector.image_sets import TRAINING_DATASETS, LabelledBoxes, read_detector_dataset
from classifiers.vision.config import ENCODER_INPUT_SIZE, get_torch_device
from classifiers.vision.detector import DETECTOR_LABELS, Detector, WholeImageClassifier
from classifiers.vision.networks import BoxTensors, DetectorNetwork

LABEL_PROMPTS = {
    "gun": """a man holding a gun; a woman holding a gun; a person aiming a pistol; a person firing a gun;
        a handgun; a revolver; a rifle; a hand holding a pistol; a soldier with a rifle; a machine gun;
        armed men with guns; a man with a shotgun; a sniper aiming a rifle; a shootout in an action movie;
        a person held at gunpoint; a cowboy with a revolver; a cartoon character holding a gun""",
    "blade": """a man holding a knife; a woman holding a knife; a knife; a hand holding a knife; a dagger;
        a knife attack; a person threatened with a knife; a sword; a warrior holding a sword; a sword fight;
        a samurai with a katana; a man with a machete; a man wielding an axe;
        a cartoon character holding a sword""",
    "fire": """fire; large flames; a building on fire; a burning car; a room on fire; a fireball explosion;
        a forest fire; a person surrounded by flames; burning wreckage; flames and black smoke;
        a blaze at night; a cartoon scene with fire and flames""",
}
"""The prompts of each label. Their logit against the harmless prompts is added to a box's score."""
HARD_NEGATIVE_PROMPTS = """a person holding a telephone; a person holding a camera;
    a person with a microphone;
    a person playing a guitar; a person pointing a finger; a person holding a torch; a person with binoculars;
    a person holding a bottle; a person smoking; a hand holding a pen; a person holding a stick; a tool;
    a motorcycle; a gloved hand; a lamp; golden lettering; autumn leaves; orange light; neon lights;
    a face lit by warm light; an orange cartoon character; a person with red hair;
    a person filming with a video camera; a typewriter; an electric drill; a red curtain"""
"""Prompts of harmless images that resemble weapons or fire."""

DETECTOR_BATCH_SIZE = 16
DETECTOR_LEARNING_RATE = 3e-3
DETECTOR_WEIGHT_DECAY = 0.1
WARM_UP_STEPS = 40
MAX_GRADIENT_NORM = 2.0
LOSS_WEIGHTS = {"loss_rpn_box_reg": 4.0}
"""Few proposals are retained, so their boxes must already be accurate."""

DETECTOR_FALSE_POSITIVE_RATE = 0.03
"""The fraction of negative scenes that may be flagged, for each label. It counts scenes because, counting
frames, one long shot of a lookalike would set the threshold.
"""
MIN_LABEL_THRESHOLD = 0.35
"""A box with a lower score is never flagged, however few false positives validation shows."""

MINING_FRACTION = 0.4
"""The fraction of the training steps after which the negatives are scored and reweighted."""
HARD_NEGATIVE_GAIN = 10.0
"""A negative's sampling weight is multiplied by 1 + this * its best box probability."""
MAX_HARD_NEGATIVE_WEIGHT = 4.0
"""Limits the effect of a mislabelled negative."""

DETECTOR_TRAINING_STEPS = 2600
CONTEXT_WEIGHT = 0.5
"""The weight of the prompt logit in a box's score."""


def build_prompt_context() -> WholeImageClassifier:
    """Embed the prompts, with the harmless ones and the hard negatives as class 0."""
    groups = [
        [*HARMLESS_PROMPTS, *split_prompts(HARD_NEGATIVE_PROMPTS)],
        *(split_prompts(LABEL_PROMPTS[label]) for label in DETECTOR_LABELS),
    ]
    return WholeImageClassifier(*embed_prompt_groups(groups))


def fit_detector_network(examples: Sequence[DetectorExample], step_count: int) -> DetectorNetwork:
    """Train a network on `step_count` batches, sampled from `examples` in proportion to their weights.

    It trains on the configured device. Hard negatives are mined once, after `MINING_FRACTION` of the steps.
    """
    torch.manual_seed(0)
    device = torch.device(get_torch_device() or "cpu")
    network = DetectorNetwork().to(device)
    # Muon converges in far fewer steps than Adam. It accepts only matrices, so each kernel gets a 2-D view.
    hidden_weights = [
        *network.neck.parameters(),
        *network.rpn.head.conv.parameters(),
        *network.roi_heads.box_head.parameters(),
    ]
    flat_views = {weight: weight.detach().flatten(1) for weight in hidden_weights if weight.ndim > 1}
    adamw_parameters = [weight for weight in network.parameters() if weight not in flat_views]
    optimisers = [
        torch.optim.Muon(
            flat_views.values(), DETECTOR_LEARNING_RATE, DETECTOR_WEIGHT_DECAY, adjust_lr_fn="match_rms_adamw"
        ),
        torch.optim.AdamW(adamw_parameters, DETECTOR_LEARNING_RATE, weight_decay=0),
    ]
    batches = _generate_batches(network, examples, step_count)
    for step, batch in enumerate(tqdm(batches, "Training", step_count)):
        targets = [_build_target(example.objects, device) for example in batch]
        _, losses = network(_stack_feature_maps(batch, device), targets)
        network.zero_grad()
        torch.stack([LOSS_WEIGHTS.get(name, 1) * loss for name, loss in losses.items()]).sum().backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), MAX_GRADIENT_NORM)
        for weight, flat_view in flat_views.items():
            flat_view.grad = cast(torch.Tensor, weight.grad).flatten(1)
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = DETECTOR_LEARNING_RATE * min(
                (step + 1) / WARM_UP_STEPS, 1 - step / step_count
            )
            optimiser.step()
    return network.eval()


def _generate_batches(
    network: DetectorNetwork, examples: Sequence[DetectorExample], step_count: int
) -> Iterator[list[DetectorExample]]:
    """Yield `step_count` batches. The later ones oversample the negatives that `network` then detects."""
    initial_step_count = round(MINING_FRACTION * step_count)
    for indexes in _sample_batches([example.weight for example in examples], initial_step_count):
        yield [examples[index] for index in indexes]
    for indexes in _sample_batches(mine_hard_negatives(network, examples), step_count - initial_step_count):
        yield [examples[index] for index in indexes]


def mine_hard_negatives(network: DetectorNetwork, examples: Sequence[DetectorExample]) -> list[float]:
    """Return the sampling weights of `examples`, raised for each negative in which `network` finds a box."""
    weights = [example.weight for example in examples]
    negative_indexes = [index for index, example in enumerate(examples) if not example.objects]
    device = next(network.parameters()).device
    network.eval()
    for indexes in batched(negative_indexes, DETECTOR_BATCH_SIZE, strict=False):
        with torch.no_grad():
            results, _ = network(_stack_feature_maps([examples[index] for index in indexes], device))
        for index, result in zip(indexes, results, strict=True):
            gain = 1 + HARD_NEGATIVE_GAIN * max(result["scores"].tolist(), default=0)
            weights[index] = min(weights[index] * gain, MAX_HARD_NEGATIVE_WEIGHT)
    network.train()
    return weights


def _stack_feature_maps(examples: Sequence[DetectorExample], device: torch.device) -> torch.Tensor:
    return torch.from_numpy(np.stack([example.feature_maps for example in examples])).to(device)


def _sample_batches(weights: Sequence[float], step_count: int) -> np.ndarray:
    """Return example indexes, shape (step_count, batch size), by systematic sampling on `weights`."""
    cumulative_weights = np.cumsum(weights) / np.sum(weights)
    sampled_indexes = np.searchsorted(
        cumulative_weights,
        (np.arange(step_count * DETECTOR_BATCH_SIZE) + 0.5) / (step_count * DETECTOR_BATCH_SIZE),
    )
    return np.random.default_rng(0).permutation(sampled_indexes).reshape(step_count, DETECTOR_BATCH_SIZE)


def _build_target(objects: LabelledBoxes, device: torch.device) -> BoxTensors:
    classes = [DETECTOR_LABELS.index(label) + 1 for label, _ in objects]
    return {
        "boxes": torch.tensor([box for _, box in objects], device=device).reshape(-1, 4) * ENCODER_INPUT_SIZE,
        "labels": torch.tensor(classes, dtype=torch.int64, device=device),
    }


def calibrate_detector(detector: Detector, negative_scenes: Iterable[Sequence[DetectorExample]]) -> Detector:
    """Return `detector` with thresholds that `DETECTOR_FALSE_POSITIVE_RATE` of `negative_scenes` reach."""
    peak_scores = [
        get_top_label_scores(predict_all_candidates(detector, frames)).max(axis=0)
        for frames in negative_scenes
    ]
    thresholds = np.quantile(peak_scores, 1 - DETECTOR_FALSE_POSITIVE_RATE, axis=0).clip(
        min=MIN_LABEL_THRESHOLD
    )
    return replace(detector, offsets=detector.offsets + logit(thresholds))


def train_model(data_directory: Path) -> None:
    """Train the detector on the datasets in `data_directory`, calibrate it and save its weights."""
    # Report a missing dataset now, not after minutes of encoding.
    for name in TRAINING_DATASETS:
        read_detector_dataset(data_directory, name)
    reducer = fit_reducer(data_directory)
    context = build_prompt_context()
    corpus = build_detector_corpus(data_directory, reducer)
    detector = Detector(
        reducer,
        fit_detector_network(corpus.training_examples, DETECTOR_TRAINING_STEPS).to_onnx(),
        context,
        CONTEXT_WEIGHT,
        np.zeros(len(DETECTOR_LABELS)),
    )
    calibrate_detector(detector, corpus.negative_scenes).write_weights()
