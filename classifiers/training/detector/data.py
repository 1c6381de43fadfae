"""Encode the images, and assemble the detector's training, validation and test sets.

Each image is encoded once, and its reduced feature maps are cached on disk.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import batched, pairwise
from pathlib import Path

import numpy as np
import torch
from joblib import Memory
from PIL import Image
from tqdm import tqdm

from classifiers.core.errors import MissingDataError
from classifiers.core.model_store import get_cache_directory
from classifiers.media.decoder import read_images_at
from classifiers.training.datasets import LabelledFrame, group_frames_by_video, read_labelled_frames
from classifiers.training.detector.augmentation import (
    degrade_image,
    plan_composites,
    render_composite,
    render_title_card,
)
from classifiers.training.detector.image_sets import (
    BOXED_FRAME_LABELS,
    AnnotatedImage,
    DetectorSplit,
    LabelledBoxes,
    assign_groups,
    assign_split,
    compute_box_area,
    has_near_duplicate,
    read_detector_dataset,
)
from classifiers.vision.config import GPU_BATCH_SIZE, PATCH_GRID_SIZE
from classifiers.vision.detector import LAYER_CHANNELS, FeatureMapReducer, standardise_patches
from classifiers.vision.detector_inference import reduce_feature_maps
from classifiers.vision.encoder import encode_image, encode_images, get_encoder_name, resize_for_encoder
from classifiers.vision.keyframes import preprocess_image

REDUCER_DATASETS = ("guns-knives", "rifles", "fires", "everyday", "calm-posters")
REDUCER_IMAGES_PER_DATASET = 45

HUMAN_LABELLED_DATASETS = ("guns-knives", "rifles", "fires", "everyday")
"""Datasets whose boxes were drawn and labelled by people."""
COMPOSITE_COUNTS = {"weapons": 3000, "fires": 1000, "calm": 900}
"""The number of synthetic frames of each type. The type "calm" contains no object."""
TITLE_CARD_COUNT = 48
POSTER_WEIGHT = 2.5
"""The sampling weight of an annotated poster. No other weapon images are lit and posed as in a film."""
MAX_FULL_WEIGHT_GROUP_SIZE = 12
"""In a larger group, each image's weight falls with the square root of the group's size."""
MAX_HANDHELD_AREA = 0.2
"""A weapon that covers less of its image than this is usually handheld, as in films."""
LARGE_WEAPON_WEIGHT = 0.4
"""The relative frequency in composites of an image whose weapon exceeds `MAX_HANDHELD_AREA`."""


@dataclass(frozen=True)
class DetectorExample:
    """One encoded image with its ground-truth boxes."""

    feature_maps: np.ndarray
    embedding: np.ndarray
    objects: LabelledBoxes
    weight: float = 1.0
    """Relative sampling frequency in training."""


@dataclass(frozen=True)
class EncodedImages:
    """The encoder's output for a list of images."""

    embeddings: np.ndarray
    """Shape (images, 768)."""
    feature_maps: np.ndarray
    """Shape (images, rows, columns, channels), int8, memory-mapped."""

    def to_examples(self, objects: Iterable[LabelledBoxes]) -> list[DetectorExample]:
        """Pair each image with its entry in `objects`."""
        return [
            DetectorExample(*fields)
            for fields in zip(self.feature_maps, self.embeddings, objects, strict=True)
        ]


def load_image_pixels(images: Iterable[AnnotatedImage]) -> Iterator[np.ndarray]:
    """Yield each of `images` as an encoder input."""
    for image in images:
        with Image.open(image.path) as opened_image:
            yield resize_for_encoder(opened_image)


def fit_reducer(data_directory: Path) -> FeatureMapReducer:
    """Fit each layer's PCA whitening on a sample of images from every dataset."""
    rng = np.random.default_rng(0)
    sampled_images = []
    for dataset_name in REDUCER_DATASETS:
        images = [
            image
            for image in read_detector_dataset(data_directory, dataset_name)
            if not image.is_product_shot
        ]
        sampled_images += [
            images[index] for index in rng.permutation(len(images))[:REDUCER_IMAGES_PER_DATASET]
        ]
    cache_key = get_encoder_name(), LAYER_CHANNELS, [image.path.name for image in sampled_images]
    fit_cached = _get_disk_cache().cache(_fit_whitening, ignore=["pixel_arrays"])
    return FeatureMapReducer(*fit_cached(cache_key, load_image_pixels(sampled_images)))


def encode_with_cache(
    title: str, image_keys: Sequence[str], pixel_arrays: Iterable[np.ndarray], reducer: FeatureMapReducer
) -> EncodedImages:
    """Encode `pixel_arrays`, which are consumed only if `title` and `image_keys` are not in the cache."""
    encode_cached = _get_disk_cache().cache(_encode_and_reduce, ignore=["pixel_arrays", "reducer"])
    cache_key = list(image_keys), np.asarray(reducer.components)
    return EncodedImages(*encode_cached(cache_key, title, len(image_keys), pixel_arrays, reducer))


def encode_dataset(
    dataset_name: str, images: Sequence[AnnotatedImage], reducer: FeatureMapReducer
) -> EncodedImages:
    return encode_with_cache(
        dataset_name, [image.path.name for image in images], load_image_pixels(images), reducer
    )


def encode_film_frames(
    data_directory: Path, dataset_name: str, reducer: FeatureMapReducer
) -> tuple[list[LabelledFrame], list[DetectorExample]]:
    """Return the labelled frames of "scenes" or "trailers", and their examples, encoded as in screening."""
    frames = [
        frame
        for group in group_frames_by_video(read_labelled_frames(dataset_name)).values()
        for frame in group
    ]
    image_keys = [f"{frame.video} {frame.seconds}" for frame in frames]
    return frames, encode_with_cache(
        dataset_name, image_keys, load_frame_pixels(data_directory, frames), reducer
    ).to_examples([()] * len(frames))


def load_frame_pixels(data_directory: Path, frames: Iterable[LabelledFrame]) -> Iterator[np.ndarray]:
    """Yield each of `frames` as an encoder input, grouped by video. Raises `MissingDataError`."""
    for video, group in group_frames_by_video(frames).items():
        if not (data_directory / video).exists():
            raise MissingDataError(
                f"The detector needs the video {data_directory / video}; see docs/models/detector.md."
            )
        yield from map(
            preprocess_image, read_images_at(data_directory / video, [frame.seconds for frame in group])
        )


def _get_disk_cache() -> Memory:
    return Memory(get_cache_directory() / "detector", mmap_mode="r", verbose=0)


def _fit_whitening(cache_key: object, pixel_arrays: Iterable[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return the reducer's means and components as float16. `cache_key` identifies `pixel_arrays`."""
    layer_outputs = (torch.as_tensor(encode_image(pixels).feature_maps) for pixels in pixel_arrays)
    feature_maps = np.array([standardise_patches(output.float().cpu().numpy()) for output in layer_outputs])
    means = []
    components = []
    for layer, channels in enumerate(LAYER_CHANNELS):
        tokens = feature_maps[:, layer].reshape(-1, feature_maps.shape[-1])
        variances, directions = np.linalg.eigh(np.cov(tokens.T, dtype=np.float32))
        means.append(tokens.mean(axis=0))
        components.append(directions[:, -channels:] / np.sqrt(variances[-channels:]))
    return np.array(means, np.float16), np.hstack(components).astype(np.float16)


def _encode_and_reduce(
    cache_key: object,
    title: str,
    image_count: int,
    pixel_arrays: Iterable[np.ndarray],
    reducer: FeatureMapReducer,
) -> tuple[np.ndarray, np.ndarray]:
    """Return embeddings and reduced feature maps. `cache_key` identifies `pixel_arrays` and `reducer`."""
    feature_maps = np.empty((image_count, PATCH_GRID_SIZE, PATCH_GRID_SIZE, sum(LAYER_CHANNELS)), np.int8)
    embeddings: list[np.ndarray] = []
    for batch in batched(tqdm(pixel_arrays, f"Encoding {title}", image_count), GPU_BATCH_SIZE, strict=False):
        encoder_outputs = encode_images(batch)
        start = len(embeddings)
        feature_maps[start : start + len(batch)] = reduce_feature_maps(reducer, encoder_outputs)
        embeddings += [output.embedding for output in encoder_outputs]
    return np.array(embeddings), feature_maps


@dataclass(frozen=True)
class DetectorRecord:
    """An image, its encoded training example, and its group of near-duplicates, which decides its split."""

    image: AnnotatedImage
    example: DetectorExample
    group: str

    @property
    def split(self) -> DetectorSplit:
        return assign_split(self.group)


@dataclass(frozen=True)
class DetectorCorpus:
    training_examples: list[DetectorExample]
    negative_scenes: list[list[DetectorExample]]
    """For each film held out for calibration, its frames that contain no object."""


def load_detector_records(
    data_directory: Path, dataset_name: str, reducer: FeatureMapReducer
) -> list[DetectorRecord]:
    """Read, encode and group the dataset `dataset_name`, a key of `DETECTOR_DATASETS`."""
    images = read_detector_dataset(data_directory, dataset_name)
    encoded_images = encode_dataset(dataset_name, images, reducer)
    groups = assign_groups(images, encoded_images.embeddings)
    group_sizes = Counter(groups)
    return [
        DetectorRecord(
            image,
            replace(example, weight=min(1, (MAX_FULL_WEIGHT_GROUP_SIZE / group_sizes[group]) ** 0.5)),
            group,
        )
        for image, example, group in zip(
            images, encoded_images.to_examples(image.objects for image in images), groups, strict=True
        )
    ]


def build_detector_corpus(data_directory: Path, reducer: FeatureMapReducer) -> DetectorCorpus:
    """Return the training and calibration data. Near-duplicates of held-out images are excluded."""
    labelled_records = [
        record
        for dataset_name in HUMAN_LABELLED_DATASETS
        for record in load_detector_records(data_directory, dataset_name, reducer)
    ]
    held_out_embeddings = np.array(
        [record.example.embedding for record in labelled_records if record.split != DetectorSplit.TRAIN]
    )
    records = [record for record in labelled_records if record.split == DetectorSplit.TRAIN]
    boxed_posters = load_detector_records(data_directory, "boxed-posters", reducer)
    annotated_paths = {record.image.path for record in boxed_posters}
    records += [
        record
        for record in load_detector_records(data_directory, "calm-posters", reducer)
        if record.image.path not in annotated_paths
    ]
    records += [
        replace(record, example=replace(record.example, weight=POSTER_WEIGHT)) for record in boxed_posters
    ]
    duplicate_flags = has_near_duplicate(
        np.array([record.example.embedding for record in records]), held_out_embeddings
    )
    records = [
        record for record, is_duplicate in zip(records, duplicate_flags, strict=True) if not is_duplicate
    ]

    scene_frames = list(zip(*encode_film_frames(data_directory, "scenes", reducer), strict=True))
    positive_videos = {frame.video for frame, _ in scene_frames if frame.labels & BOXED_FRAME_LABELS}
    negatives = [(frame, example) for frame, example in scene_frames if frame.video not in positive_videos]
    backgrounds = [frame for frame, _ in negatives if assign_split(frame.video) == DetectorSplit.TRAIN]
    negatives += _encode_midpoint_negatives(data_directory, [frame for frame, _ in negatives], reducer)
    examples = [record.example for record in records] + _encode_title_cards(reducer)
    negative_scenes = defaultdict(list)
    for frame, example in negatives:
        if assign_split(frame.video) == DetectorSplit.TRAIN:
            examples.append(example)
        elif not frame.labels:
            negative_scenes[frame.video].append(example)
    return DetectorCorpus(
        examples + _encode_composites(data_directory, records, backgrounds, reducer),
        list(negative_scenes.values()),
    )


def _encode_midpoint_negatives(
    data_directory: Path, frames: list[LabelledFrame], reducer: FeatureMapReducer
) -> list[tuple[LabelledFrame, DetectorExample]]:
    """Return extra negatives: the degraded frame midway between each two unlabelled frames."""
    midpoint_frames = [
        replace(earlier_frame, seconds=(earlier_frame.seconds + later_frame.seconds) / 2)
        for earlier_frame, later_frame in pairwise(frames)
        if earlier_frame.video == later_frame.video and not earlier_frame.labels | later_frame.labels
    ]
    rng = np.random.default_rng(0)
    images = (
        degrade_image(Image.fromarray(pixels), rng, allow_dimming=True)
        for pixels in load_frame_pixels(data_directory, midpoint_frames)
    )
    encoded_images = encode_with_cache("between", [repr(frame) for frame in midpoint_frames], images, reducer)
    return list(zip(midpoint_frames, encoded_images.to_examples([()] * len(midpoint_frames)), strict=True))


def _encode_title_cards(reducer: FeatureMapReducer) -> list[DetectorExample]:
    seeds = range(TITLE_CARD_COUNT)
    encoded_images = encode_with_cache(
        "title-cards", [str(seed) for seed in seeds], map(render_title_card, seeds), reducer
    )
    return encoded_images.to_examples([()] * TITLE_CARD_COUNT)


def _encode_composites(
    data_directory: Path,
    records: list[DetectorRecord],
    frames: list[LabelledFrame],
    reducer: FeatureMapReducer,
) -> list[DetectorExample]:
    load_backgrounds = cache(lambda: list(load_frame_pixels(data_directory, frames)))
    examples = []
    for seed, (composite_type, count) in enumerate(COMPOSITE_COUNTS.items()):
        source_records = [record for record in records if _get_composite_type(record.image) == composite_type]
        sampling_weights = np.array([_get_sampling_weight(record) for record in source_records])
        composites = plan_composites(
            [record.image for record in source_records], sampling_weights, count, seed
        )
        cache_keys = [composite.cache_key for composite in composites]
        rendered_images = (render_composite(composite, load_backgrounds()) for composite in composites)
        encoded_images = encode_with_cache(
            f"composite-{composite_type}", cache_keys, rendered_images, reducer
        )
        examples += encoded_images.to_examples(composite.objects for composite in composites)
    return examples


def _get_composite_type(image: AnnotatedImage) -> str:
    if not image.objects:
        return "calm"
    first_label, _ = image.objects[0]
    return "fires" if first_label == "fire" else "weapons"


def _get_sampling_weight(record: DetectorRecord) -> float:
    is_handheld = all(compute_box_area(box) < MAX_HANDHELD_AREA for _, box in record.image.objects)
    return record.example.weight * (
        1 if is_handheld or _get_composite_type(record.image) == "fires" else LARGE_WEAPON_WEIGHT
    )
