"""Run the frozen image encoder that all vision models share: int8 ONNX on a CPU, or torch on a GPU."""

import hashlib
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from classifiers.core.config import get_setting
from classifiers.core.errors import ModelUnavailableError
from classifiers.core.inference import create_session
from classifiers.core.model_store import Tensors, ensure_converted_model, get_cache_directory, load_weights
from classifiers.vision.config import (
    ADAPTER_WEIGHTS_NAME,
    COARSE_INPUT_SIZE,
    ENCODER_INPUT_SIZE,
    FEATURE_MAP_LAYERS,
    GPU_BATCH_SIZE,
    PATCH_GRID_SIZE,
    get_torch_device,
)

DEFAULT_ENCODER = "google/siglip-base-patch16-224"
ENCODER_GRAPH_REVISION = 3
"""Part of the converted file's name. Increment it when `encoder_export.py` would write another graph."""

_encoder_lock = threading.Lock()


@dataclass(frozen=True)
class EncoderOutput:
    """The encoder's output for one image."""

    embedding: np.ndarray
    """The pooled output, shape (768,), L2-normalised."""
    feature_maps: Any
    """Shape (layers, PATCH_GRID_SIZE, PATCH_GRID_SIZE, 768), not normalised. A NumPy array on a CPU, and a
    float16 tensor on a torch device.
    """


def get_encoder_name() -> str:
    """Return the encoder's model-hub ID, which is stored in the weights trained on it."""
    return get_setting("MATINEE_ENCODER") or DEFAULT_ENCODER


def require_encoder(model_name: str, config: dict[str, Any]) -> None:
    """Raise `ModelUnavailableError` if `config` shows that `model_name` was trained on another encoder."""
    if config["encoder"] != get_encoder_name():
        raise ModelUnavailableError(
            f"The {model_name} weights were trained on {config['encoder']}, but MATINEE_ENCODER is "
            f"{get_encoder_name()}. Unset it, or retrain with `matinee train {model_name} --data DIR`."
        )


def resize_for_encoder(image: Image.Image) -> np.ndarray:
    """Return `image` as uint8 RGB, resized to the encoder's square without cropping, as in pretraining."""
    return np.asarray(
        image.convert("RGB").resize((ENCODER_INPUT_SIZE, ENCODER_INPUT_SIZE), Image.Resampling.BICUBIC)
    )


def encode_image(pixels: np.ndarray) -> EncoderOutput:
    return encode_images([pixels])[0]


def encode_images(pixel_arrays: Sequence[np.ndarray]) -> list[EncoderOutput]:
    """Encode `pixel_arrays` from `resize_for_encoder` on the calling thread. Thread-safe."""
    # Without the lock, threads that start together would each load a copy.
    with _encoder_lock:
        device = get_torch_device()
        model = _load_torch_encoder(device) if device else _load_encoder_session()
    if device:
        with convert_device_errors(device):
            batches = batched(pixel_arrays, GPU_BATCH_SIZE, strict=False)
            outputs = [output for batch in batches for output in model(batch)]
    else:
        # No batching: int8 scales are computed per call, so each output would depend on the other images.
        outputs = [model.run(None, {"pixels": pixels}) for pixels in pixel_arrays]
    return [
        EncoderOutput(
            embedding / np.linalg.norm(embedding),
            feature_maps.reshape(len(FEATURE_MAP_LAYERS), PATCH_GRID_SIZE, PATCH_GRID_SIZE, -1),
        )
        for embedding, feature_maps in outputs
    ]


def compute_embeddings(pixel_arrays: Iterable[np.ndarray]) -> np.ndarray:
    """Return the embeddings of `pixel_arrays`, shape (images, 768)."""
    batches = batched(pixel_arrays, GPU_BATCH_SIZE, strict=False)
    return np.array([output.embedding for batch in batches for output in encode_images(batch)])


@contextmanager
def convert_device_errors(device: str) -> Iterator[None]:
    """Raise `ModelUnavailableError` if torch fails on `device`, as when its memory is exhausted."""
    try:
        yield
    except (OSError, RuntimeError, AssertionError) as error:  # torch asserts that it was built for a GPU.
        raise ModelUnavailableError(
            f"The vision models cannot run on {device} ({error}). Set MATINEE_DEVICE=onnx for the CPU."
        ) from error


def compute_coarse_embeddings(pixel_arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Return estimates of the embeddings of `pixel_arrays`, shape (images, 768). Thread-safe.

    On a GPU the encoder is not the bottleneck, so the embeddings are exact.
    """
    if get_torch_device() or not pixel_arrays:
        return compute_embeddings(pixel_arrays)
    return apply_adapter(
        load_adapter(), np.array([encode_downscaled_image(pixels) for pixels in pixel_arrays])
    )


def encode_downscaled_image(pixels: np.ndarray) -> np.ndarray:
    """Return the adapter's input: the normalised embedding of `pixels` at `COARSE_INPUT_SIZE`."""
    with _encoder_lock:
        session = _load_encoder_session()
    image = Image.fromarray(pixels).resize((COARSE_INPUT_SIZE, COARSE_INPUT_SIZE), Image.Resampling.BICUBIC)
    embedding, _ = session.run(None, {"pixels": np.asarray(image)})
    return embedding / np.linalg.norm(embedding)


def apply_adapter(adapter: Tensors, embeddings: np.ndarray) -> np.ndarray:
    """Map `embeddings` from `encode_downscaled_image`, shape (images, 768), to normalised full embeddings."""
    adapted = embeddings + embeddings @ adapter["weights"] + adapter["bias"]
    return adapted / np.linalg.norm(adapted, axis=1, keepdims=True)


@cache
def load_adapter() -> Tensors:
    """Load the stored adapter. Raises `ModelUnavailableError` if it was trained on another encoder."""
    tensors, config = load_weights(ADAPTER_WEIGHTS_NAME)
    require_encoder(ADAPTER_WEIGHTS_NAME, config)
    return {name: tensor.astype(np.float32) for name, tensor in tensors.items()}


def fetch_encoder() -> Path:
    """Return the path of the ONNX encoder, which is downloaded and converted on first use."""
    graph_description = f"{get_encoder_name()} {FEATURE_MAP_LAYERS} {ENCODER_GRAPH_REVISION}"
    cache_key = hashlib.sha256(graph_description.encode()).hexdigest()[:12]
    path = get_cache_directory() / f"encoder-{cache_key}.onnx"
    return ensure_converted_model(
        path, "classifiers.vision.encoder_export", get_encoder_name(), "image encoder"
    )


@cache
def _load_torch_encoder(device: str) -> Any:
    from classifiers.vision.encoder_torch import TorchEncoder

    with convert_device_errors(device):
        return TorchEncoder(get_encoder_name(), device)


@cache
def _load_encoder_session() -> Any:
    return create_session(fetch_encoder())
