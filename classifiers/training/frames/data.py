"""Load the frame classifier's training and test samples, preprocessed as in screening.

Model-labelled samples were labelled by an external model, not by people or by the classifier trained here.
"""

import random
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from tqdm import tqdm

from classifiers.core.errors import MissingDataError
from classifiers.media.decoder import read_images_at
from classifiers.media.images import FULL_FRAME_BOX, find_content_box, open_image
from classifiers.screening.sources import VIDEO_LOGIC_REVISION
from classifiers.training.datasets import (
    TEST_FRAME_SPLIT,
    compute_with_disk_cache,
    group_frames_by_video,
    is_trainable_video,
    read_label_rows,
    read_labelled_frames,
    read_video_imdb_ids,
)
from classifiers.vision.encoder import compute_embeddings, get_encoder_name, resize_for_encoder
from classifiers.vision.features import compute_motion_features
from classifiers.vision.frame_classifier import FRAME_LABELS
from classifiers.vision.keyframes import KeyFrame, preprocess_image, read_key_frames
from classifiers.vision.scene_evidence import VISUAL_LABELS

POSTER_IMAGE_DIRECTORY = "Movies-Poster_Dataset/Images"
MAX_FRAME_SPAN_SECONDS = 5.0
"""The longest span of a listed frame. Unsure intervals have no listed frames."""
MIN_SPACED_INTERVAL_SECONDS = 4.2
"""Makes the mean interval between spaced frames about 5 seconds, as in a feature's coarse pass."""

# Values of the "set" column of labels/stretches.csv.
TRAINING_FILM_DATASET_NAME = "films"
"""Labelled film scenes, which are used for training."""
NEGATIVE_FILM_DATASET_NAME = "calm"
"""Calm scenes of other films. The scene networks are not trained on them."""
TRAINING_TRAILER_DATASET_NAME = "training_trailers"
"""Labelled trailers, which are used for training. Their frames are I-frames, without motion."""
TRAINING_DATASET_NAMES = TRAINING_FILM_DATASET_NAME, NEGATIVE_FILM_DATASET_NAME, TRAINING_TRAILER_DATASET_NAME
EXTRA_CLIP_DATASET_NAME = "extra_clips"
"""More labelled clips and trailers. The frame classifier and the scene networks are not trained on them."""
TRAILER_DATASET_NAME = "trailers"
"""Labelled trailers, which are used only for evaluation."""

EmbeddingsAndMotionClips = tuple[np.ndarray, list[np.ndarray]]
"""A file's frame embeddings, and the motion clip around each frame."""


@dataclass(frozen=True)
class FightDataset:
    """The location of a public dataset of clips that are labelled as fight or non-fight."""

    title: str
    directory: str
    fight_pattern: str
    """A glob pattern relative to `directory`, as is `non_fight_pattern`."""
    non_fight_pattern: str
    max_clips_per_class: int
    """Each class is sampled with a fixed seed, to limit the encoding time."""


FIGHT_DATASETS = {
    "violent_flows": FightDataset("Violent Flows", "fights", "violent/*.mp4", "calm/*.mp4", 25),
    "vioperu": FightDataset("VioPeru", "VioPeru", "*/Fight/*.avi", "**/*nf*.avi", 10),
}


@dataclass(frozen=True)
class FrameSamples:
    """The features and labels of a set of frames."""

    embeddings: np.ndarray
    """Shape (samples, 768)."""
    motion: np.ndarray
    """Shape (samples, motion features)."""
    labels: np.ndarray
    """Boolean, shape (samples, labels)."""
    source_names: np.ndarray
    """The name of each sample's source file."""
    is_harmless: np.ndarray
    """Whether each sample is negative for every label, including those outside `FRAME_LABELS`."""


def list_fight_clips(data_directory: Path, dataset_name: str) -> dict[Path, bool]:
    """Map a dataset's clip paths to whether they show a fight. Fights come first; each class is shuffled."""
    dataset = FIGHT_DATASETS[dataset_name]
    clips: dict[Path, bool] = {}
    for pattern, is_fight in ((dataset.fight_pattern, True), (dataset.non_fight_pattern, False)):
        paths = sorted((data_directory / dataset.directory).glob(pattern))
        if not paths:
            raise MissingDataError(f"{dataset.title} is not at {data_directory / dataset.directory}.")
        clip_count = min(len(paths), dataset.max_clips_per_class)
        clips |= dict.fromkeys(random.Random(0).sample(paths, clip_count), is_fight)
    return clips


def load_fight_samples(data_directory: Path, dataset_name: str) -> FrameSamples:
    """Return every key frame of a dataset's clips, labelled with its clip's label."""
    clips = tqdm(list_fight_clips(data_directory, dataset_name).items(), FIGHT_DATASETS[dataset_name].title)
    return _concatenate_samples([load_clip_samples(path, is_fight) for path, is_fight in clips])


def load_clip_samples(path: Path, is_fight: bool) -> FrameSamples:
    """Return the key frames of one clip, all with the clip's label."""
    embeddings, motion_clips = _load_cached_frame_features(path, (), partial(read_key_frames, path))
    labels = [{"fight"} if is_fight else set()] * len(embeddings)
    return _build_samples((embeddings, motion_clips), labels, path.stem)


def read_video_label_rows(data_directory: Path, *dataset_names: str) -> list[dict[str, str]]:
    """Return the rows of labels/stretches.csv in `dataset_names`. Rows whose video is missing are skipped."""
    rows = [
        row
        for row in read_label_rows("stretches.csv")
        if row["set"] in dataset_names
        and (row["set"] == TRAILER_DATASET_NAME or is_trainable_video(row["video"]))
    ]
    if not (available_rows := [row for row in rows if (data_directory / row["video"]).is_file()]):
        raise MissingDataError(
            f"{data_directory / rows[0]['video']} and the other labelled videos are missing."
        )
    return available_rows


def parse_spans(spans: str) -> list[tuple[float, float, frozenset[str]]]:
    """Return the start, end and labels of each span in `spans`, such as "2-5:fight+blood 10.4-11.3"."""
    fields_by_span = (re.split("[-:+]", span) for span in spans.split())
    return [(float(start), float(end), frozenset(labels)) for start, end, *labels in fields_by_span]


def compute_span_mask(times: ArrayLike, spans: str, label: str = "") -> np.ndarray:
    """Return whether each of `times` lies in one of `spans`. With `label`, only that label's spans count."""
    times = np.asarray(times)
    mask = np.zeros(times.shape, bool)
    for start, end, labels in parse_spans(spans):
        if not label or label in labels:
            mask |= (start <= times) & (times < end)
    return mask


def read_row_key_frames(data_directory: Path, row: dict[str, str]) -> list[KeyFrame]:
    """Return the frames that a training row lists in its "frames" column."""
    return read_key_frames_at(
        data_directory / row["video"], parse_frame_times(row), row["set"] != TRAINING_TRAILER_DATASET_NAME
    )


def parse_frame_times(row: dict[str, str]) -> list[float]:
    return list(map(float, row["frames"].split()))


def select_spaced_indexes(times: Iterable[float]) -> list[int]:
    """Return the indexes of a subset of the sorted `times`, at least `MIN_SPACED_INTERVAL_SECONDS` apart."""
    indexes, last_time = [], -np.inf
    for index, time in enumerate(times):
        if time - last_time >= MIN_SPACED_INTERVAL_SECONDS:
            indexes.append(index)
            last_time = time
    return indexes


def read_key_frames_at(path: Path, times: Sequence[float], has_motion: bool = True) -> list[KeyFrame]:
    """Return the frames at `times`, each as a shot that lasts until the next one.

    With `has_motion`, each gets the motion clip of the dense key frame that covers it.
    """
    starts_and_clips = [(0.0, np.empty(0))]
    if has_motion:
        starts_and_clips = [(key_frame.start, key_frame.motion_clip) for key_frame in read_key_frames(path)]
    clip_indexes = np.searchsorted([start for start, _ in starts_and_clips], times, side="right") - 1
    return [
        KeyFrame(
            time,
            time,
            min([time + MAX_FRAME_SPAN_SECONDS, *times[index + 1 : index + 2]]),
            image,
            find_content_box(image),
            preprocess_image(image),
            starts_and_clips[max(clip_indexes[index], 0)][1],
            index,
        )
        for index, (time, image) in enumerate(zip(times, read_images_at(path, times), strict=True))
    ]


def load_training_film_samples(data_directory: Path) -> FrameSamples:
    """Return the model-labelled frames of the training clips and trailers. A source name is an IMDb id.

    Only evenly spaced harmless frames are included. The others were mined as hard negatives, so they would
    bias a false positive rate.
    """
    sample_sets = []
    for row in tqdm(read_video_label_rows(data_directory, *TRAINING_DATASET_NAMES), "Films"):
        times = parse_frame_times(row)
        labels = [
            {label for label in VISUAL_LABELS if compute_span_mask(time, row["inappropriate"], label)}
            for time in times
        ]
        frame_features = _load_cached_frame_features(
            data_directory / row["video"], times, partial(read_row_key_frames, data_directory, row)
        )
        samples = _build_samples(frame_features, labels, read_video_imdb_ids()[row["video"]])
        indexes = np.union1d(select_spaced_indexes(times), np.flatnonzero(~samples.is_harmless))
        sample_sets.append(FrameSamples(*(column[indexes] for column in vars(samples).values())))
    return _concatenate_samples(sample_sets)


def load_test_film_samples(data_directory: Path) -> FrameSamples:
    """Return the model-labelled frames of the test trailers."""
    sample_sets = []
    for video, frames in tqdm(
        group_frames_by_video(read_labelled_frames(TEST_FRAME_SPLIT)).items(), "Trailers"
    ):
        path, times = data_directory / video, [frame.seconds for frame in frames]
        frame_features = _load_cached_frame_features(path, times, partial(read_key_frames_at, path, times))
        sample_sets.append(_build_samples(frame_features, [set(frame.labels) for frame in frames], video))
    return _concatenate_samples(sample_sets)


def load_poster_samples(data_directory: Path) -> FrameSamples:
    """Return the model-labelled posters. Their motion features are NaN."""
    sample_sets = []
    for row in tqdm(read_label_rows("posters.csv"), "Posters"):
        path = data_directory / POSTER_IMAGE_DIRECTORY / row["poster"]
        frame_features = _load_cached_frame_features(path, (), partial(_read_poster, path))
        sample_sets.append(_build_samples(frame_features, [set(row["labels"].split())], path.stem))
    return _concatenate_samples(sample_sets)


def _concatenate_samples(sample_sets: Sequence[FrameSamples]) -> FrameSamples:
    return FrameSamples(
        *(
            np.concatenate(column)
            for column in zip(*(vars(sample_set).values() for sample_set in sample_sets), strict=True)
        )
    )


def _build_samples(
    frame_features: EmbeddingsAndMotionClips, labels: list[set[str]], source_name: str
) -> FrameSamples:
    embeddings, motion_clips = frame_features
    label_matrix = np.array([[label in frame_labels for label in FRAME_LABELS] for frame_labels in labels])
    motion = np.array([compute_motion_features(motion_clip) for motion_clip in motion_clips])
    return FrameSamples(
        embeddings,
        motion,
        label_matrix,
        np.full(len(label_matrix), source_name),
        np.array([not frame_labels for frame_labels in labels]),
    )


def _read_poster(path: Path) -> list[KeyFrame]:
    image = open_image(path)
    return [KeyFrame(0, 0, 0, image, FULL_FRAME_BOX, resize_for_encoder(image), np.empty(0))]


def _load_cached_frame_features(
    path: Path, times_seconds: Sequence[float], read_frames: Callable[[], Iterable[KeyFrame]]
) -> EmbeddingsAndMotionClips:
    def encode_frames() -> EmbeddingsAndMotionClips:
        key_frames = list(read_frames())
        embeddings = compute_embeddings(key_frame.pixels for key_frame in key_frames)
        return embeddings, [key_frame.motion_clip for key_frame in key_frames]

    if not path.is_file():
        raise MissingDataError(f"{path} is missing.")
    cache_key = repr(
        (VIDEO_LOGIC_REVISION, get_encoder_name(), path.name, path.stat().st_size, tuple(times_seconds))
    )
    return compute_with_disk_cache("frames", cache_key, encode_frames)
