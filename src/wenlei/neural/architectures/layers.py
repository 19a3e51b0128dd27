"""Layers shared by several architectures. Sequences are (batch, time, features), padded on the right."""

from __future__ import annotations

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

CellType = Literal["lstm", "gru", "rnn"]
_RNN_CLASSES = {"lstm": nn.LSTM, "gru": nn.GRU, "rnn": nn.RNN}
#: Added to a score to exclude it from a maximum or a softmax.
MASK_VALUE = -1e9


def build_attention_mask(x: Tensor, lengths: Tensor) -> Tensor:
    """Return (batch, time), which is False at padding positions."""
    return torch.arange(x.shape[1], device=x.device) < lengths.unsqueeze(1)


def build_padding_bias(x: Tensor, lengths: Tensor) -> Tensor:
    """Return an additive mask (batch, time, 1): ``MASK_VALUE`` at padding positions, and 0 elsewhere."""
    return (~build_attention_mask(x, lengths)).unsqueeze(2).to(x.dtype) * MASK_VALUE


def zero_out_padding(x: Tensor, lengths: Tensor) -> Tensor:
    return x * build_attention_mask(x, lengths).unsqueeze(2)


def masked_max(x: Tensor, lengths: Tensor) -> Tensor:
    """Max-pool over time, ignoring padding."""
    return (x + build_padding_bias(x, lengths)).max(1).values


def masked_mean(x: Tensor, lengths: Tensor) -> Tensor:
    """Average over time, ignoring padding."""
    return zero_out_padding(x, lengths).sum(1) / lengths.unsqueeze(1)


def gather_positions(x: Tensor, positions: Tensor) -> Tensor:
    """Return ``result[row, i] = x[row, positions[row, i]]``."""
    row_indices = torch.arange(x.shape[0], device=x.device).unsqueeze(1)
    return F.embedding(row_indices * x.shape[1] + positions, x.reshape(-1, x.shape[2]))


def reverse_sequences(x: Tensor, lengths: Tensor) -> Tensor:
    """Reverse each sequence in time. Padding stays on the right."""
    positions = torch.arange(x.shape[1], device=x.device)
    reversed_positions = lengths.unsqueeze(1) - 1 - positions
    return gather_positions(x, torch.where(build_attention_mask(x, lengths), reversed_positions, positions))


def build_shifted_copies(x: Tensor, kernel_size: int, full_padding: bool = False) -> list[Tensor]:
    """Return the input at each offset of a convolution kernel, with zero padding.

    Each copy is as long as ``x`` ("same" padding) or, with ``full_padding``, ``kernel_size - 1`` longer.
    """
    left, right = (kernel_size - 1, kernel_size - 1) if full_padding else ((kernel_size - 1) // 2, kernel_size // 2)
    padded = F.pad(x, (0, 0, left, right))
    # The end index counts from the right, so that the traced graph does not depend on the length.
    return [padded[:, shift : (shift - kernel_size + 1) or None] for shift in range(kernel_size)]


class Convolution(nn.Module):
    """A 1-D convolution as one matrix product (im2col), which trains faster than ``Conv1d`` on a CPU."""

    def __init__(self, in_channels: int, out_channels: int, kernel_size: int, full_padding: bool = False) -> None:
        super().__init__()
        self.linear = nn.Linear(in_channels * kernel_size, out_channels)
        self.kernel_size = kernel_size
        self.full_padding = full_padding

    def forward(self, x: Tensor) -> Tensor:
        return self.linear(torch.cat(build_shifted_copies(x, self.kernel_size, self.full_padding), 2))


class UnidirectionalRNN(nn.Module):
    """A left-to-right RNN with a learned initial state. Right padding cannot affect the earlier positions."""

    def __init__(self, cell: CellType, input_size: int, hidden_size: int, layer_count: int, dropout: float) -> None:
        super().__init__()
        dropout = dropout if layer_count > 1 else 0.0  # torch applies it only between layers.
        self.rnn = _RNN_CLASSES[cell](input_size, hidden_size, layer_count, batch_first=True, dropout=dropout)
        self.initial_state = nn.Parameter(torch.zeros(layer_count, 1, hidden_size))

    def forward(self, x: Tensor, exclude_current: bool = False) -> Tensor:
        """Return the state after each position or, with ``exclude_current``, before it: (batch, time, hidden_size)."""
        initial_state = self.initial_state.expand(-1, x.shape[0], -1).contiguous()
        rnn_state = (initial_state, torch.zeros_like(initial_state)) if self.rnn.mode == "LSTM" else initial_state
        with torch.autocast(x.device.type, enabled=False):  # Rounding errors would accumulate over time steps.
            states, _ = self.rnn(x.to(initial_state), rnn_state)
        if exclude_current:
            return torch.cat([initial_state[-1].unsqueeze(1), states[:, :-1]], 1)
        return states


class BidirectionalRNN(nn.Module):
    """One independent RNN for each direction. Packed sequences are avoided: their CPU backward pass is quadratic."""

    def __init__(
        self,
        cell: CellType,
        input_size: int,
        hidden_size: int,
        layer_count: int = 1,
        direction_count: int = 2,
        dropout: float = 0,
    ) -> None:
        super().__init__()
        self.directions = nn.ModuleList(
            UnidirectionalRNN(cell, input_size, hidden_size, layer_count, dropout) for _ in range(direction_count)
        )
        self.input_size = input_size
        self.output_size = hidden_size * direction_count

    def forward(self, x: Tensor, lengths: Tensor, exclude_current: bool = False) -> Tensor:
        """Return (batch, time, output_size). With ``exclude_current``, no state depends on its own position's input."""
        states = [self.directions[0](x, exclude_current)]
        if len(self.directions) == 2:
            backward_states = self.directions[1](reverse_sequences(x, lengths), exclude_current)
            states.append(reverse_sequences(backward_states, lengths))
        return torch.cat(states, 2)


class AttentionRNNEncoder(nn.Module):
    """One level of HAN: an RNN, then attention pooling with a learned context vector."""

    def __init__(self, encoder: BidirectionalRNN, residual: bool = False) -> None:
        super().__init__()
        self.encoder = encoder
        self.output_size = size = encoder.output_size
        self.shortcut: nn.Module | None = None
        if residual:
            self.shortcut = nn.Identity() if encoder.input_size == size else nn.Linear(encoder.input_size, size)
        self.project = nn.Linear(size, size)
        self.context = nn.Linear(size, 1, bias=False)

    def attend(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Return the pooled states (batch, output_size) and the attention weights (batch, time)."""
        states = self.encoder(x, lengths)
        if self.shortcut:
            states = states + self.shortcut(x)
        scores = self.context(torch.tanh(self.project(states))).to(states)
        weights = (scores + build_padding_bias(scores, lengths)).squeeze(2).softmax(1)
        return (weights.unsqueeze(1) @ states).squeeze(1), weights

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        return self.attend(x, lengths)[0]
