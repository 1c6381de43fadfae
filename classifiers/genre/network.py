"""The genre classifier for video: a two-layer BiLSTM with attention, in torch, for training and ONNX export.

`python -m classifiers.genre.network genre PATH` exports the stored network to PATH.
"""

import sys
from pathlib import Path

import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from classifiers.core.inference import export_onnx_network
from classifiers.core.model_store import Tensors
from classifiers.genre.model import GENRES, load_genre_model

LSTM_UNITS = 128
LSTM_LAYERS = 2
ATTENTION_UNITS = 64
GENRE_DENSE_UNITS = 128
GENRE_DROPOUT = 0.3


class GenreNetwork(nn.Module):
    """Predict genres from sequences of frames that have `input_size` features each."""

    def __init__(self, input_size: int) -> None:
        super().__init__()
        # The attribute names are keys in the weights file.
        self.lstm = nn.LSTM(input_size, LSTM_UNITS, LSTM_LAYERS, batch_first=True, bidirectional=True)
        self.attend = nn.Linear(2 * LSTM_UNITS, ATTENTION_UNITS)
        self.energy = nn.Linear(ATTENTION_UNITS, 1)
        self.dense = nn.Linear(2 * LSTM_UNITS, GENRE_DENSE_UNITS)
        self.output = nn.Linear(GENRE_DENSE_UNITS, len(GENRES))
        self.dropout = nn.Dropout(GENRE_DROPOUT)

    def forward(self, frames: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Classify `frames`, shape (batch, steps, input_size). See `classify_states` for the result."""
        return self.classify_states(self.lstm(frames)[0])

    def classify_states(self, states: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Pool LSTM `states`, shape (batch, steps, 2 * LSTM_UNITS), by attention, and classify the result.

        Returns logits, shape (batch, genres), and attention weights, shape (batch, steps).
        """
        attention = self.energy(self.attend(states).tanh()).softmax(dim=1)
        pooled = (attention * states).sum(dim=1)
        return self.output(self.dropout(self.dense(pooled).relu())), attention[:, :, 0]


class InterleavedGenreNetwork(GenreNetwork):
    """Classify one video of any length, whose frames are interleaved into several short sequences."""

    def forward(  # type: ignore[override]
        self, frames: torch.Tensor, lengths: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Run the LSTM on each sequence, and attend over all frames together, as a batch of one.

        `frames` has shape (sequences, steps, input_size); `lengths`, in descending order, excludes padding.
        """
        packed_states = self.lstm(pack_padded_sequence(frames, lengths, batch_first=True))[0]
        states = pad_packed_sequence(packed_states, batch_first=True)[0]
        # Step-major order is the video's order, with the padding last.
        return self.classify_states(states.transpose(0, 1).reshape(1, -1, 2 * LSTM_UNITS)[:, : lengths.sum()])


def export_genre_network(state_dict: Tensors) -> bytes:
    """Return `InterleavedGenreNetwork` with the weights in `state_dict` as an ONNX model."""
    input_size = state_dict["lstm.weight_ih_l0"].shape[1]
    return export_onnx_network(
        InterleavedGenreNetwork(input_size),
        state_dict,
        {"frames": torch.zeros(2, 3, input_size), "lengths": torch.tensor([3, 2])},
        {"frames": {0: "sequences", 1: "steps"}, "lengths": {0: "sequences"}},
    )


if __name__ == "__main__":
    Path(sys.argv[2]).write_bytes(export_genre_network(load_genre_model().tensors))
