"""Export the image encoder to an int8 ONNX graph that takes a full-size or a coarse image.

One graph computes both full and coarse embeddings, so the weights are converted and loaded once.

`python -m classifiers.vision.encoder_export NAME PATH` downloads the encoder NAME and converts it into PATH.
"""

import sys
from pathlib import Path
from typing import Any

import onnxruntime
import torch
import transformers
from onnxruntime.quantization import QuantType, quantize_dynamic

from classifiers.core.model_store import CONFIG_AND_WEIGHTS, run_converter
from classifiers.vision.config import (
    COARSE_INPUT_SIZE,
    ENCODER_INPUT_SIZE,
    FEATURE_MAP_LAYERS,
    PATCH_GRID_SIZE,
)

ONNX_OPSET = 20
"""The first opset with a GELU operator."""


def _attend_to_tokens(attention: Any, tokens: torch.Tensor) -> torch.Tensor:
    queries, keys, values = (
        projection(tokens).reshape(-1, attention.num_heads, attention.head_dim).transpose(0, 1)
        for projection in (attention.q_proj, attention.k_proj, attention.v_proj)
    )
    weights = (queries @ keys.transpose(1, 2) * attention.scale).softmax(dim=2)
    return attention.out_proj((weights @ values).transpose(0, 1).reshape(1, -1, attention.embed_dim))


class VariableSizeEncoder(torch.nn.Module):
    """SigLIP's image encoder for one image, written so that tracing does not fix the number of tokens."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Map uint8 `pixels`, shape (side, side, 3), to the embedding and the `FEATURE_MAP_LAYERS` tokens."""
        layer_outputs = [self._embed_patches(pixels)]
        for layer in self.model.encoder.layers:
            tokens = layer_outputs[-1] + _attend_to_tokens(
                layer.self_attn, layer.layer_norm1(layer_outputs[-1])
            )
            layer_outputs.append(tokens + layer.mlp(layer.layer_norm2(tokens)))
        feature_maps = torch.cat([layer_outputs[number] for number in FEATURE_MAP_LAYERS])
        return self._pool_tokens(self.model.post_layernorm(layer_outputs[-1])[0]), feature_maps

    def _embed_patches(self, pixels: torch.Tensor) -> torch.Tensor:
        """Return the input tokens of `pixels`, whose side is `ENCODER_INPUT_SIZE` or `COARSE_INPUT_SIZE`.

        The position embeddings of both sizes form one constant table. Interpolating them for each image would
        take a seventh of the coarse encoder's time.
        """
        embeddings = self.model.embeddings
        scaled = pixels.permute(2, 0, 1)[None].float() / 127.5 - 1
        tokens = embeddings.patch_embedding(scaled).flatten(2).transpose(1, 2)
        full_positions = embeddings.position_embedding.weight
        coarse_side = COARSE_INPUT_SIZE // embeddings.patch_size
        coarse_positions = torch.nn.functional.interpolate(
            full_positions.T.reshape(1, -1, PATCH_GRID_SIZE, PATCH_GRID_SIZE), coarse_side, mode="bicubic"
        ).reshape(-1, coarse_side**2)
        token_count = tokens.shape[1]
        # Tracing would fix a branch, so the offset is computed: 0 unless the image has the full size.
        offset = token_count // PATCH_GRID_SIZE**2 * coarse_side**2
        return tokens + torch.cat([coarse_positions.T, full_positions])[offset : offset + token_count]

    def _pool_tokens(self, tokens: torch.Tensor) -> torch.Tensor:
        """Apply the attention pooling head. Its query is constant, so the tokens need no projection."""
        head = self.model.head
        head_count, head_size = head.attention.num_heads, head.attention.head_dim
        query_weights, key_weights, value_weights = head.attention.in_proj_weight.reshape(
            3, head_count, head_size, -1
        )
        query_bias, _, value_bias = head.attention.in_proj_bias.reshape(3, head_count, head_size, 1)
        queries = (query_weights * head.probe).sum(dim=2, keepdim=True) + query_bias
        logits = (queries * key_weights).sum(dim=1) / head_size**0.5 @ tokens.T
        values = (value_weights * (logits.softmax(dim=1) @ tokens)[:, None]).sum(dim=2, keepdim=True)
        pooled = head.attention.out_proj((values + value_bias).reshape(1, 1, -1))
        return (pooled + head.mlp(head.layernorm(pooled)))[0, 0]


def convert_encoder(model_directory: Path, output_path: Path) -> None:
    """Export the encoder in `model_directory` to `output_path`, with quantised matrix products."""
    float_model_path, int8_model_path = (
        output_path.with_name("float.onnx"),
        output_path.with_name("int8.onnx"),
    )
    _export_float_model(model_directory, float_model_path)
    # Seven-bit weights cannot overflow on CPUs without VNNI, so all machines give the same output.
    quantize_dynamic(
        float_model_path,
        int8_model_path,
        op_types_to_quantize=["MatMul"],
        weight_type=QuantType.QInt8,
        per_channel=True,
        reduce_range=True,
    )
    # Every process would otherwise fold and fuse the graph again. This level is independent of the CPU.
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(output_path)
    onnxruntime.InferenceSession(int8_model_path, options, providers=["CPUExecutionProvider"])


def _export_float_model(model_directory: Path, output_path: Path) -> None:
    transformers.logging.disable_progress_bar()
    # Otherwise transformers reports every weight of the text tower as unexpected.
    transformers.logging.set_verbosity_error()
    model = transformers.SiglipVisionModel.from_pretrained(model_directory)
    pixels = torch.zeros(ENCODER_INPUT_SIZE, ENCODER_INPUT_SIZE, 3, dtype=torch.uint8)
    torch.onnx.export(
        VariableSizeEncoder(model).eval(),
        (pixels,),
        output_path,
        input_names=["pixels"],
        dynamic_axes={"pixels": {0: "height", 1: "width"}},
        opset_version=ONNX_OPSET,
        dynamo=False,
    )


if __name__ == "__main__":
    sys.exit(run_converter(convert_encoder, CONFIG_AND_WEIGHTS, "MATINEE_ENCODER"))
