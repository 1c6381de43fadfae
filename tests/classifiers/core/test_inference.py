import numpy as np
import torch

from classifiers.core.inference import compute_gru_step


def test_gru_step_matches_torch():
    torch.manual_seed(0)
    cell = torch.nn.GRUCell(5, 7)
    inputs = torch.randn(3, 5)
    hidden = torch.randn(3, 7)
    with torch.no_grad():
        expected = cell(inputs, hidden)
        input_gates = inputs @ cell.weight_ih.T + cell.bias_ih
        hidden_gates = hidden @ cell.weight_hh.T + cell.bias_hh

    actual = compute_gru_step(input_gates.numpy(), hidden_gates.numpy(), hidden.numpy())

    np.testing.assert_allclose(actual, expected, atol=1e-6)
