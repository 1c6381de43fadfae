"""The genre labels, the dialogue vocabulary and the shipped weights."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np
import Stemmer

from classifiers.core.config import get_choice_setting
from classifiers.core.inference import OnnxNetwork, fetch_onnx_network
from classifiers.core.model_store import Tensors, get_weights_version, load_weights

GENRES = (
    "Action",
    "Adventure",
    "Animation",
    "Comedy",
    "Crime",
    "Drama",
    "Horror",
    "Romance",
    "Sci-Fi",
    "Thriller",
)
"""The nine genres of the LMTD-9 trailer dataset, plus Animation. All genre arrays use this order."""


STEMMING_REVISION = 1
"""Increment when the same text would give different counts."""
NAME_TERM = "NameIdentifier"
NUMBER_TERM = "NumeralValue"

_WORD_PATTERN = re.compile(r"[A-Za-z]+(?:'[A-Za-z]+)?|[0-9]+")
_CAPITALISED_MID_SENTENCE = re.compile(r"[a-z,] ([A-Z][a-z]+)")

GENRE_WEIGHTS_NAME = "genre"
GENRE_METHOD_VARIABLE = "MATINEE_GENRE_METHOD"


def count_stems(lines: Iterable[str]) -> Counter[str]:
    """Count the Porter stems in `lines`, with one term for all proper names and one for all numbers.

    Stop words are included; the model's vocabulary excludes them.
    """
    text = "\n".join(lines).replace("’", "'")
    word_counts = Counter(_WORD_PATTERN.findall(text))
    proper_names = {word.lower() for word in _CAPITALISED_MID_SENTENCE.findall(text)} - word_counts.keys()
    # A stemmer is not thread-safe, and is cheap to create with its cache disabled.
    stemmer = Stemmer.Stemmer("porter", 0)
    stem_counts: Counter[str] = Counter()
    for token, count in word_counts.items():
        word = token.lower().removesuffix("'s")
        stem_counts[
            NUMBER_TERM if word.isdigit() else NAME_TERM if word in proper_names else stemmer.stemWord(word)
        ] += count
    return stem_counts


class GenreMethod(StrEnum):
    """The classifier for posters and subtitles; the first is the default. Video always uses the BiLSTM."""

    LINEAR = "linear"
    CART = "cart"


@dataclass(frozen=True, eq=False)
class GenreModel:
    """The tensors and config of every genre classifier."""

    tensors: Tensors
    config: dict[str, Any]

    @cached_property
    def vocabulary(self) -> dict[str, int]:
        """The column index of each stem that the model knows."""
        return {stem: column for column, stem in enumerate(self.tensors["stems"].tobytes().decode().split())}

    @cached_property
    def video_network(self) -> OnnxNetwork:
        """The stored attention BiLSTM. ONNX Runtime is loaded only when it first runs."""
        return OnnxNetwork(
            self.tensors,
            partial(fetch_onnx_network, "classifiers.genre.network", GENRE_WEIGHTS_NAME, GENRE_WEIGHTS_NAME),
        )

    def apply_linear(self, layer_name: str, inputs: np.ndarray) -> np.ndarray:
        """Apply the linear layer `layer_name`, stored in torch's layout, to the last axis of `inputs`."""
        return inputs @ self.tensors[f"{layer_name}.weight"].T + self.tensors[f"{layer_name}.bias"]


def get_genre_features_version() -> str:
    """Return a string that changes whenever stored genre features must be recomputed."""
    return f"{STEMMING_REVISION}-{get_weights_version(GENRE_WEIGHTS_NAME)}"


def get_genre_method() -> GenreMethod:
    return GenreMethod(get_choice_setting(GENRE_METHOD_VARIABLE, list(GenreMethod)))


def load_genre_model() -> GenreModel:
    """Return the stored model, which is cached until the weights change."""
    return _load_genre_model_version(get_weights_version(GENRE_WEIGHTS_NAME))


@lru_cache(maxsize=1)
def _load_genre_model_version(version: str) -> GenreModel:
    tensors, config = load_weights(GENRE_WEIGHTS_NAME)
    float32_tensors = {
        name: tensor.astype(np.float32) for name, tensor in tensors.items() if tensor.dtype == np.float16
    }
    return GenreModel(tensors | float32_tensors, config)
