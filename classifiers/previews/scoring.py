"""Compute scene features, and score how likely each scene is to be a key scene: one that a trailer quotes.

The 18 features are those of the trailer generation paper (docs/papers.md), which labels them G1-G7 (TF-IDF
statistics of the dialogue), F1-F5 (position, duration and speakers) and F6-F11 (pixel variation). The model
is linear, or one CNN per genre.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import numpy as np

from classifiers.core.config import get_choice_setting
from classifiers.core.errors import MatineeError
from classifiers.core.model_store import Tensors, load_weights
from classifiers.genre.model import count_stems
from classifiers.previews.scenes import PreviewScene

SUBTITLE_FEATURE_COUNT = 12
PIXEL_FEATURE_COUNT = 6
TFIDF_FEATURE_COUNT = 7
STOP_WORD_COLUMN = 5
SIMILARITY_COLUMN = 6
MAX_SPEAKER_COUNT = 4
_SPEAKER_CHANGE_PATTERN = re.compile(r"(?<=\S) +-(?!-)|\?$")
"""Subtitles rarely name speakers, so a dialogue dash or a final question mark counts as a speaker change."""

PREVIEW_WEIGHTS_NAME = "previews"
KEY_SCENE_METHODS = ("linear", "cnn")
"""The first is the default."""
CONVOLUTION_LAYERS = ((15, 12), (8, 32), (4, 64))
"""(kernel size, filter count) of each convolution."""
ANY_GENRE = "any"
MAX_FEATURE_Z_SCORE = 3.0
"""Features are clipped to this, because a short video's lie far outside the training distribution."""


def count_scene_stems(scenes: Sequence[PreviewScene]) -> list[Counter[str]]:
    return [count_stems(cue.text for cue in scene.cues) for scene in scenes]


def compute_subtitle_features(
    scenes: Sequence[PreviewScene], stem_counts: Sequence[Counter[str]], film_duration: float
) -> np.ndarray:
    """Return features G1-G7 and F1-F5, shape (scenes, 12).

    `scenes` must be all dialogue scenes of the film, because they are the corpus for the IDF. `film_duration`
    is in seconds.
    """
    position_features = [
        (
            scene.start / film_duration,
            scene.end - scene.start,
            scene_number,
            len(scenes),
            _estimate_speaker_count(scene),
        )
        for scene_number, scene in enumerate(scenes, 1)
    ]
    return np.hstack([_compute_tfidf_features(stem_counts), position_features]).astype(np.float32)


def compute_pixel_std(frames: np.ndarray) -> np.ndarray:
    """Return features F6-F8, shape (3,): each RGB channel's temporal standard deviation, averaged.

    `frames` has shape (frames, height, width, 3).
    """
    return frames.std(axis=0, dtype=np.float32).mean(axis=(0, 1))


def standardise_pixel_stds(pixel_stds: np.ndarray) -> np.ndarray:
    """Return features F9-F11: the z-scores of `pixel_stds`, shape (scenes, 3), dividing by std + 1."""
    return (pixel_stds - pixel_stds.mean(axis=0)) / (pixel_stds.std(axis=0) + 1)


def _compute_tfidf_features(stem_counts: Sequence[Counter[str]]) -> np.ndarray:
    """Return features G1-G7, shape (scenes, 7), treating each scene as a document.

    The columns are the maximum, minimum, mean and standard deviation of TF-IDF, the number of distinct stems,
    the stop word fraction, and the mean cosine similarity to the other scenes. The IDF is log(N /
    df); scikit-learn's adds 1, so it would not match the shipped weights.
    """
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    stop_stems = count_stems(ENGLISH_STOP_WORDS).keys()
    content_counts = [
        {stem: count for stem, count in scene_counts.items() if stem not in stop_stems}
        for scene_counts in stem_counts
    ]
    document_frequencies: Counter[str] = Counter()
    for scene_counts in content_counts:
        document_frequencies.update(scene_counts.keys())
    column_by_stem = {stem: column for column, stem in enumerate(document_frequencies)}
    idf = np.log(len(stem_counts) / np.array(list(document_frequencies.values())))
    features = np.zeros((len(stem_counts), TFIDF_FEATURE_COUNT))
    unit_vectors = {}
    unit_vector_sum = np.zeros(len(column_by_stem))
    for scene_index, scene_counts in enumerate(content_counts):
        if not scene_counts:
            features[scene_index, STOP_WORD_COLUMN] = 1
            continue
        columns = [column_by_stem[stem] for stem in scene_counts]
        counts = np.array(list(scene_counts.values()))
        tfidf = counts / counts.sum() * idf[columns]
        stop_word_fraction = 1 - counts.sum() / stem_counts[scene_index].total()
        features[scene_index, :SIMILARITY_COLUMN] = (
            tfidf.max(),
            tfidf.min(),
            tfidf.mean(),
            tfidf.std(),
            len(scene_counts),
            stop_word_fraction,
        )
        unit_vectors[scene_index] = columns, tfidf / (np.linalg.norm(tfidf) or 1)
        unit_vector_sum[columns] += unit_vectors[scene_index][1]
    for scene_index, (columns, unit_vector) in unit_vectors.items():
        features[scene_index, SIMILARITY_COLUMN] = (
            unit_vector @ (unit_vector_sum[columns] - unit_vector) / max(1, len(stem_counts) - 1)
        )
    return features


def _estimate_speaker_count(scene: PreviewScene) -> int:
    change_count = sum(len(_SPEAKER_CHANGE_PATTERN.findall(cue.text)) for cue in scene.cues)
    return min(MAX_SPEAKER_COUNT, 1 + change_count - scene.cues[-1].text.endswith("?"))


@dataclass(frozen=True)
class SceneTextFeatures:
    """The model inputs for all dialogue scenes of one film."""

    features: np.ndarray
    """`log1p` of the subtitle features, shape (scenes, 12)."""
    stem_counts: list[Counter[str]]

    @classmethod
    def from_scenes(cls, scenes: Sequence[PreviewScene], film_duration: float) -> Self:
        stems = count_scene_stems(scenes)
        return cls(np.log1p(compute_subtitle_features(scenes, stems, film_duration).clip(min=0)), stems)


@dataclass(frozen=True)
class KeySceneModel:
    """The weights of the linear model, the CNNs and the intimacy detector."""

    tensors: Tensors
    config: dict[str, Any]

    def predict_logits(
        self, text_features: SceneTextFeatures, genres: Sequence[str], method: str
    ) -> np.ndarray:
        """Return the key scene logit of each scene, shape (scenes,).

        `method` is one of `KEY_SCENE_METHODS`. "cnn" averages the networks of `genres`, or uses the generic
        network if none of them has one.
        """
        features = standardise_scene_features(text_features.features, self.tensors)
        if method == "linear":
            weight_by_stem = dict(
                zip(self.config["stems"], self.tensors["linear.stems"].tolist(), strict=True)
            )
            stem_logits = [
                sum(weight_by_stem.get(stem, 0) for stem in stems) for stems in text_features.stem_counts
            ]
            return features @ self.tensors["linear.features"] + stem_logits
        known_genres = [genre for genre in genres if genre in self.config["genres"]] or [ANY_GENRE]
        logits = np.mean(
            [
                run_key_scene_cnn(pad_pixel_features(features), self._get_genre_weights(genre_name))
                for genre_name in known_genres
            ],
            axis=0,
        )
        return logits[:, 1] - logits[:, 0]

    def _get_genre_weights(self, genre: str) -> Tensors:
        prefix = f"cnn.{genre}."
        return {
            key.removeprefix(prefix): tensor for key, tensor in self.tensors.items() if key.startswith(prefix)
        }


@cache
def load_key_scene_model() -> KeySceneModel:
    return KeySceneModel(*load_weights(PREVIEW_WEIGHTS_NAME))


def get_key_scene_method() -> str:
    """Return the method that `MATINEE_PREVIEW_MODEL` selects.

    An invalid value raises `MatineeError`, so that the job fails with a message instead of blocking the
    queue.
    """
    return get_choice_setting("MATINEE_PREVIEW_MODEL", KEY_SCENE_METHODS, MatineeError)


def standardise_scene_features(features: np.ndarray, tensors: Tensors) -> np.ndarray:
    """Return the clipped z-scores of `features`. In `tensors`, "spread" is the standard deviation."""
    return ((features - tensors["mean"]) / tensors["spread"]).clip(-MAX_FEATURE_Z_SCORE, MAX_FEATURE_Z_SCORE)


def pad_pixel_features(features: np.ndarray) -> np.ndarray:
    """Pad standardised `features` from shape (n, 12) to (n, 18) with zeros.

    No labelled film has video, so the pixel features are fixed at their mean in training and in inference.
    """
    return np.pad(features, ((0, 0), (0, PIXEL_FEATURE_COUNT)))


def run_key_scene_cnn(features: Any, weights: Mapping[str, Any], array_module: Any = np) -> Any:
    """Return the (not key, key) logits, shape (n, 2), for `features` of shape (n, 18).

    `array_module` is NumPy for inference, or torch for training.
    """
    sequence_length = SUBTITLE_FEATURE_COUNT + PIXEL_FEATURE_COUNT
    for layer, (kernel_size, filter_count) in enumerate(CONVOLUTION_LAYERS):
        # For so short a sequence, a padded convolution is fastest as one banded matrix product.
        shift_matrices = np.stack(
            [
                np.eye(sequence_length, k=kernel_size // 2 - tap, dtype=np.float32)
                for tap in range(kernel_size)
            ]
        )
        banded_matrix = array_module.einsum(
            "kio,kcf->icof", array_module.asarray(shift_matrices), weights[f"taps{layer}"]
        )
        convolved = (features @ banded_matrix.reshape(features.shape[1], -1)).reshape(
            len(features), sequence_length, filter_count
        )
        activations = (1 + array_module.tanh((convolved + weights[f"bias{layer}"]) / 2)) / 2
        sequence_length //= 2
        features = (
            activations[:, : 2 * sequence_length]
            .reshape(len(features), sequence_length, 2, filter_count)
            .mean(2)
        )
        features = features.reshape(len(features), -1)
    return array_module.tanh(features @ weights["dense"] + weights["dense_bias"]) @ weights["output"]
