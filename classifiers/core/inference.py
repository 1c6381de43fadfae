"""Run trained networks without torch.

The detector, the scene networks and the genre BiLSTM are each defined once, in torch. A child process exports
each to ONNX on first use, so screening on a CPU never imports torch. The activation functions and the GRU
step use NumPy alone, so screening subtitles imports neither SciPy nor ONNX Runtime.
"""

import io
import os
import threading
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from classifiers.core.errors import ModelUnavailableError
from classifiers.core.model_store import (
    Tensors,
    ensure_converted_model,
    get_cache_directory,
    get_weights_version,
)

if TYPE_CHECKING:
    import torch

EXPORT_REVISION = 1
"""Part of each cached file's name. Increment it when a network's `forward` or its export changes."""
ONNX_OPSET = 17


def sigmoid(logits: np.ndarray) -> np.ndarray:
    """Return the logistic function of `logits`, computed through tanh so that it cannot overflow."""
    return 0.5 + 0.5 * np.tanh(0.5 * logits)


def softmax(logits: Any, array_module: Any = np) -> Any:
    """Return the softmax of `logits` along the last axis. Pass `array_module=torch` to keep gradients."""
    exponentials = array_module.exp(logits - array_module.amax(logits, -1)[..., None])
    return exponentials / exponentials.sum(-1)[..., None]


def compute_gru_step(input_gates: np.ndarray, hidden_gates: np.ndarray, hidden: np.ndarray) -> np.ndarray:
    """Return the hidden state that follows `hidden`, shape (..., units), as `torch.nn.GRU` computes it.

    `input_gates` and `hidden_gates`, shape (..., 3 * units), are the affine projections of the input and of
    `hidden`, in torch's gate order: reset, update, candidate.
    """
    unit_count = hidden.shape[-1]
    gates = sigmoid(input_gates[..., : 2 * unit_count] + hidden_gates[..., : 2 * unit_count])
    reset, update = gates[..., :unit_count], gates[..., unit_count:]
    candidate = np.tanh(input_gates[..., 2 * unit_count :] + reset * hidden_gates[..., 2 * unit_count :])
    return candidate + update * (hidden - candidate)


class OnnxNetwork:
    """A trained network that runs on the calling thread. Thread-safe.

    `state_dict` holds its torch weights. `get_model` returns the ONNX file or its bytes, and is called on the
    first run, so a network that is never run is never exported.
    """

    def __init__(self, state_dict: Tensors, get_model: Callable[[], Path | bytes]) -> None:
        self.state_dict = state_dict
        self._get_model = get_model
        self._session: Any = None
        self._session_lock = threading.Lock()

    def run_inference(self, **inputs: np.ndarray) -> list[np.ndarray]:
        """Return the outputs of the network's `forward` for the named `inputs`."""
        with self._session_lock:
            self._session = self._session or create_session(self._get_model())
        return self._session.run(None, inputs)


def fetch_onnx_network(module_name: str, weights_name: str, network_name: str) -> Path:
    """Return the cached ONNX file of network `network_name` in the weights file `weights_name`.

    If there is none, `python -m module_name network_name PATH` writes it.
    """
    # The child inherits this. torch's C++ exporter warns on stderr about packed sequences, which are fine.
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")
    path = (
        get_cache_directory() / f"{network_name}-{get_weights_version(weights_name)}-{EXPORT_REVISION}.onnx"
    )
    return ensure_converted_model(path, module_name, network_name, "network")


def create_session(model: Path | bytes) -> Any:
    """Return a single-threaded CPU session for an ONNX file or its bytes. Raises `ModelUnavailableError`."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    try:
        return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors share no narrower base class.
        if isinstance(model, bytes):
            raise
        raise ModelUnavailableError(
            f"The converted model {model} is damaged ({error}). Delete it and it will be made again."
        ) from error


def export_onnx_network(
    network: torch.nn.Module,
    state_dict: Tensors,
    example_inputs: dict[str, torch.Tensor],
    dynamic_axes: dict[str, dict[int, str]] | None = None,
) -> bytes:
    """Load `state_dict` into `network`, trace it on `example_inputs` and return the ONNX model.

    `dynamic_axes` names, for each input, the axes whose length may differ from the example's.
    """
    import torch

    network.load_state_dict({name: torch.tensor(state_dict[name]) for name in network.state_dict()})
    buffer = io.BytesIO()
    # The tracer warns about every Python branch on a shape; the tests compare the result with torch.
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network.eval(),
            tuple(example_inputs.values()),
            buffer,  # type: ignore[arg-type]
            input_names=list(example_inputs),
            dynamic_axes=dynamic_axes,
            opset_version=ONNX_OPSET,
            dynamo=False,
        )
    return buffer.getvalue()
