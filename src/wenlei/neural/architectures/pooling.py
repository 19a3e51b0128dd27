"""Pooling of a Transformer's hidden states into one vector for each chunk."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor, nn

from wenlei.errors import WenleiError
from wenlei.neural.architectures.encoder_settings import EncoderSettings
from wenlei.neural.architectures.layers import gather_positions, masked_max, masked_mean

#: The pooling modes that apply BERT's pooler: a linear layer and tanh on the last ``[CLS]`` state.
POOLER_MODES = ("pooler", "pooler-cls")


class Pooling(nn.Module):
    """Pools over tokens within each selected layer, then combines the layers."""

    def __init__(self, settings: EncoderSettings, hidden_size: int, layer_count: int, cls_is_last: bool) -> None:
        """``cls_is_last`` is true if the ``[CLS]`` token ends the sequence, as in XLNet."""
        super().__init__()
        self.mode = settings.pooling
        self.layer_mix = settings.layer_mix
        self.cls_is_last = cls_is_last
        self.layer_indices = (-1, -2) if self.mode == "pooler-cls" else settings.pool_layers
        if not all(-layer_count - 1 <= index <= layer_count for index in self.layer_indices):
            raise WenleiError(
                f"pool_layers={self.layer_indices} is out of range: the encoder has {layer_count} layers. "
                f"Use indices from {-layer_count - 1} to {layer_count}, where 0 is the embedding layer."
            )
        self.layer_logits = None
        if self.layer_mix == "learned":
            self.layer_logits = nn.Parameter(torch.zeros(len(self.layer_indices), 1, 1))
        if self.mode == "pooler-cls":
            vector_count = 1 + len(self.layer_indices)
        elif self.mode != "pooler" and self.layer_mix == "concat":
            vector_count = len(self.layer_indices)
        else:
            vector_count = 1
        self.output_size = vector_count * hidden_size

    @property
    def uses_cls_only(self) -> bool:
        return self.mode not in ("mean", "max", "last")

    def forward(
        self, hidden_states: list[Tensor], lengths: Tensor, pooler: Callable[[Tensor], Tensor] | None
    ) -> Tensor:
        """Map one (chunks, time, hidden_size) tensor for each layer to (chunks, output_size)."""
        vectors = [self._pool_tokens(hidden_states[index], lengths) for index in self.layer_indices]
        if self.mode in POOLER_MODES:
            assert pooler is not None
            pooled = pooler(self._pool_tokens(hidden_states[-1], lengths)).tanh()
            return pooled if self.mode == "pooler" else torch.cat([pooled, *vectors], 1)
        if self.layer_mix == "concat":
            return torch.cat(vectors, 1)
        stacked = torch.stack(vectors)
        if self.layer_logits is not None:
            return (stacked * self.layer_logits.softmax(0)).sum(0)
        return stacked.mean(0) if self.layer_mix == "mean" else stacked.amax(0)

    def _pool_tokens(self, x: Tensor, lengths: Tensor) -> Tensor:
        if self.mode == "mean":
            return masked_mean(x, lengths)
        if self.mode == "max":
            return masked_max(x, lengths)
        if self.mode == "last" or self.cls_is_last:
            return gather_positions(x, lengths.unsqueeze(1) - 1)[:, 0]
        return x[:, 0]
