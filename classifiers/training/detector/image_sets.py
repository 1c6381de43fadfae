"""Read the detector's public image datasets into one format, and split them.

No video, and no near-duplicate of an image, is in two splits.
"""

import csv
import re
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path
from typing import cast
from xml.etree import ElementTree

import numpy as np
from scipy.sparse.csgraph import connected_components

from classifiers.core.errors import MissingDataError
from classifiers.core.types import Box
from classifiers.training.datasets import LABELS_DIRECTORY, RESERVED_DIVISOR, UNSURE_LABEL, read_still_labels
from classifiers.vision.detector import DETECTOR_LABELS

BOXED_FRAME_LABELS = frozenset({*DETECTOR_LABELS, "explosion"})
"""The frame labels that imply an object which the detector should find."""
MAX_FRAMES_PER_VIDEO = 40
MIN_PRODUCT_SHOT_AREA = 0.6
"""A box that covers a larger fraction of its image indicates a product photo, unlike any film frame."""
PRODUCT_SHOT_STRIDE = 4
"""One product photo in this many is retained."""
SEQUENCE_STRIDE = 3
"""One frame in this many of a numbered series is retained."""
MAX_NEGATIVE_POSTERS = 900
NEGATIVE_POSTER_GENRES = {"Animation", "Family", "Romance", "Music", "Musical"}
WEAPON_GENRES = {"Action", "Crime", "War", "Western", "Thriller", "Horror", "History"}
COCO_KNIFE_CLASS = 43

_VIDEO_NAME_PATTERN = re.compile(r"(.+)_mp4|([A-Z][A-Za-z]+?)(?:frame|_)?\d+_(?:jpg|JPG)$")
_SEQUENCE_NAME_PATTERN = re.compile(r"(image|img_|knife_)(\d+)_jpg$")
_STAGED_SOURCE_PATTERN = re.compile(r"[A-Z]B[bms]")
"""Twelve videos of one actor in one room, under different lighting."""

LabelledBoxes = tuple[tuple[str, Box], ...]
"""One image's (label, box) pairs, with boxes in fractions of the image size."""

DUPLICATE_COSINE = 0.93
"""Images whose embeddings have a higher cosine similarity are duplicates, or frames of one scene."""
SEQUENCE_COSINE = 0.78
"""Replaces `DUPLICATE_COSINE` for frames whose numbers differ by at most `MAX_SEQUENCE_GAP`."""
MAX_SEQUENCE_GAP = 15
TEST_PERCENT = 20
VALIDATION_PERCENT = 15


@dataclass(frozen=True)
class AnnotatedImage:
    """An image file and its ground-truth boxes."""

    path: Path
    source: str
    """Images with the same source, such as the frames of one video, stay in the same split."""
    objects: LabelledBoxes = ()
    is_portrait: bool = False

    @property
    def is_product_shot(self) -> bool:
        return any(compute_box_area(box) > MIN_PRODUCT_SHOT_AREA for _, box in self.objects)

    @property
    def sequence_position(self) -> tuple[str, int] | None:
        """The series name and frame number, if the dataset numbers several videos as one series."""
        match = _SEQUENCE_NAME_PATTERN.match(_get_original_name(self.path))
        return (match[1], int(match[2])) if match else None


def compute_box_area(box: Box) -> float:
    left, top, right, bottom = box
    return (right - left) * (bottom - top)


def read_guns_and_knives(directory: Path) -> list[AnnotatedImage]:
    # The "valid" directory has no labels. Files named kp* are rotated copies, whose boxes are wrong.
    labelled_paths = [*directory.glob("train/images/*.jpg"), *directory.glob("test/images/*.jpg")]
    paths = [path for path in labelled_paths if not path.name.startswith("kp")]
    return [
        replace(image, source="staged") if _STAGED_SOURCE_PATTERN.fullmatch(image.source) else image
        for image in _subsample_images(_read_yolo_images(paths, {0: "blade", 1: "gun"}))
    ]


def read_fires(directory: Path) -> list[AnnotatedImage]:
    images = _subsample_images(_read_yolo_images(directory.glob("*/images/*.jpg"), {0: "fire"}))
    return [
        image
        for image in images
        if not image.sequence_position or image.sequence_position[1] % SEQUENCE_STRIDE == 0
    ]


def read_rifles(directory: Path) -> list[AnnotatedImage]:
    images = []
    for path in sorted(directory.glob("*/*.jpg")):
        root = ElementTree.parse(path.with_suffix(".xml"))
        width, height = (float(root.findtext(f"size/{side}", "")) for side in ("width", "height"))
        objects = []
        for box in root.iter("bndbox"):
            x0, y0, x1, y1 = (float(box.findtext(edge, "")) for edge in ("xmin", "ymin", "xmax", "ymax"))
            objects.append(("gun", (x0 / width, y0 / height, x1 / width, y1 / height)))
        images.append(AnnotatedImage(path, path.stem, tuple(objects)))
    return images


def read_coco_negatives(directory: Path) -> list[AnnotatedImage]:
    """Return COCO's images as negatives, excluding those that contain a knife."""
    label_paths = directory.glob("labels/*/*.txt")
    knife_image_ids = {
        path.stem for path in label_paths if _read_yolo_boxes(path, {COCO_KNIFE_CLASS: "blade"})
    }
    paths = sorted(directory.glob("images/*/*.jpg"))
    return [AnnotatedImage(path, path.stem) for path in paths if path.stem not in knife_image_ids]


def read_negative_posters(directory: Path) -> list[AnnotatedImage]:
    """Return posters as negatives that contain faces, cartoons, sunsets and lettering."""
    with (directory / "train.csv").open(encoding="utf-8", newline="") as file:
        genres_by_film = {row["Id"]: {key for key in row if row[key] == "1"} for row in csv.DictReader(file)}
    negative_ids = [
        imdb_id
        for imdb_id, genres in sorted(genres_by_film.items())
        if genres & NEGATIVE_POSTER_GENRES
        and not genres & WEAPON_GENRES
        and int(imdb_id[2:]) % RESERVED_DIVISOR
    ]
    paths = (
        directory / "Images" / f"{imdb_id}.jpg"
        for imdb_id in _sample_evenly(negative_ids, MAX_NEGATIVE_POSTERS)
    )
    return [AnnotatedImage(path, path.stem, is_portrait=True) for path in paths if path.exists()]


def read_annotated_posters(directory: Path) -> list[AnnotatedImage]:
    """Return model-labelled posters of weapons and fire, and of lookalikes, which have no box."""
    posters: dict[str, LabelledBoxes] = defaultdict(tuple)
    with (LABELS_DIRECTORY / "poster_boxes.csv").open(encoding="utf-8", newline="") as file:
        for imdb_id, label, *edges in list(csv.reader(file))[1:]:
            posters[imdb_id] += ((label, cast(Box, tuple(map(float, edges)))),) if label else ()
    return [
        AnnotatedImage(directory / "Images" / f"{imdb_id}.jpg", imdb_id, boxes, is_portrait=True)
        for imdb_id, boxes in posters.items()
    ]


def read_negative_stills(directory: Path) -> list[AnnotatedImage]:
    """Return the film stills that are model-labelled as showing no weapon and no fire.

    They are for evaluation only: they are unnamed, so those of reserved films cannot all be excluded.
    """
    return [
        AnnotatedImage(directory / name, name)
        for name, labels in read_still_labels(directory).items()
        if not labels & {*BOXED_FRAME_LABELS, UNSURE_LABEL}
    ]


DETECTOR_DATASETS: dict[str, tuple[str, Callable[[Path], list[AnnotatedImage]]]] = {
    "guns-knives": ("Projects/guns-knives-yolo", read_guns_and_knives),
    "rifles": ("tensorflow-gun-detection/images", read_rifles),
    "fires": ("Bombatronic/Fire-Dataset-for-YOLOv8-10", read_fires),
    "everyday": ("coco128_yolo/object_detection", read_coco_negatives),
    "stills": ("CinemaNet", read_negative_stills),
    "calm-posters": ("Movies-Poster_Dataset", read_negative_posters),
    "boxed-posters": ("Movies-Poster_Dataset", read_annotated_posters),
}
"""Maps a dataset's name to its path under the data directory, and the function that reads it."""
TRAINING_DATASETS = tuple(name for name in DETECTOR_DATASETS if name != "stills")


def read_detector_dataset(data_directory: Path, dataset_name: str) -> list[AnnotatedImage]:
    """Read `dataset_name`, a key of `DETECTOR_DATASETS`, from `data_directory`. Raises `MissingDataError`."""
    relative_path, read_images = DETECTOR_DATASETS[dataset_name]
    directory = data_directory / relative_path
    images = read_images(directory) if directory.is_dir() else []
    if not images:
        raise MissingDataError(
            f"The detector needs the pictures in {directory}; see docs/models/detector.md."
        )
    return images


def _get_original_name(path: Path) -> str:
    """Return the file name without the hash that Roboflow appends."""
    return path.name.split(".rf.")[0]


def _read_yolo_images(paths: Iterable[Path], labels: Mapping[int, str]) -> list[AnnotatedImage]:
    images = []
    for path in sorted(paths, key=lambda path: path.name):
        video_match = _VIDEO_NAME_PATTERN.match(_get_original_name(path))
        objects = _read_yolo_boxes(path.parent.parent / "labels" / f"{path.stem}.txt", labels)
        images.append(
            AnnotatedImage(
                path, (video_match[1] or video_match[2]) if video_match else _get_original_name(path), objects
            )
        )
    return images


def _read_yolo_boxes(path: Path, labels: Mapping[int, str]) -> LabelledBoxes:
    objects = []
    for line in path.read_text(encoding="utf-8").splitlines():
        class_id, *values = (float(field) for field in line.split())
        if len(values) == 4:
            x, y, width, height = values
            values = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
        xs, ys = values[0::2], values[1::2]  # Longer lines are polygons.
        if class_id in labels and min(xs) < max(xs) and min(ys) < max(ys):
            objects.append((labels[int(class_id)], (min(xs), min(ys), max(xs), max(ys))))
    return tuple(objects)


def _subsample_images(images: list[AnnotatedImage]) -> list[AnnotatedImage]:
    """Drop most product shots and most frames of long videos, which would otherwise dominate."""
    product_shots = [image for image in images if image.is_product_shot]
    images_by_source = defaultdict(list)
    for image in images:
        if not image.is_product_shot:
            images_by_source[image.source].append(image)
    sampled_images = [
        image
        for frames in images_by_source.values()
        for image in _sample_evenly(frames, MAX_FRAMES_PER_VIDEO)
    ]
    return sampled_images + product_shots[::PRODUCT_SHOT_STRIDE]


def _sample_evenly(items: list, count: int) -> list:
    return items if len(items) <= count else [items[index * len(items) // count] for index in range(count)]


class DetectorSplit(StrEnum):
    TRAIN = "train"
    VALIDATION = "validation"
    TEST = "test"


def assign_split(source: str) -> DetectorSplit:
    """Return the split of `source` from a hash of its name, so that adding images moves no others."""
    percent = zlib.crc32(source.encode()) % 100
    if percent < TEST_PERCENT:
        return DetectorSplit.TEST
    return DetectorSplit.VALIDATION if percent < TEST_PERCENT + VALIDATION_PERCENT else DetectorSplit.TRAIN


def assign_groups(images: Sequence[AnnotatedImage], embeddings: np.ndarray) -> list[str]:
    """Return each image's group: the first source connected to it by source name or by similarity."""
    sources, source_ids = np.unique([image.source for image in images], return_inverse=True)
    sequence_positions = [image.sequence_position or ("", 0) for image in images]
    series, frame_numbers = (np.array(column) for column in zip(*sequence_positions, strict=True))
    is_adjacent = (
        (series != "")
        & (series[:, None] == series)
        & (abs(frame_numbers[:, None] - frame_numbers) <= MAX_SEQUENCE_GAP)
    )
    is_similar = embeddings @ embeddings.T > np.where(is_adjacent, SEQUENCE_COSINE, DUPLICATE_COSINE)
    _, group_ids = connected_components(is_similar | (source_ids[:, None] == source_ids))
    return [str(sources[source_ids[group_ids == group_id].min()]) for group_id in group_ids]


def has_near_duplicate(embeddings: np.ndarray, other_embeddings: np.ndarray) -> np.ndarray:
    """Return, for each of `embeddings`, whether `other_embeddings` contains a near-duplicate."""
    return (embeddings @ other_embeddings.T > DUPLICATE_COSINE).any(axis=1)
