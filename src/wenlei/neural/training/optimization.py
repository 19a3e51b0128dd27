"""The optimizer: AdamW for dense parameters, and row-wise Adagrad for embedding tables with sparse gradients."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from wenlei.neural.settings import TrainerSettings

_MAX_GRADIENT_NORM = 1.0
#: The minimum learning rate of new layers on a pretrained encoder.
_MIN_NEW_LAYER_LEARNING_RATE = 1e-3
_ADAGRAD_EPSILON = 1e-16


class SparseEmbedding(nn.Embedding):
    """A zero-initialized embedding table with sparse gradients."""

    def __init__(self, num_embeddings: int, embedding_dim: int, padding_idx: int | None = None) -> None:
        weight = torch.zeros(num_embeddings, embedding_dim)
        super().__init__(num_embeddings, embedding_dim, padding_idx, sparse=True, _weight=weight)

    def forward(self, ids: Tensor) -> Tensor:
        self.sparse = ids.device.type != "mps"
        return super().forward(ids)


class Optimizer:
    """Updates the trainable parameters of ``model``.

    ``get_learning_rate_factor`` maps a parameter's name to a multiple of ``learning_rate``, or to None for a new layer
    on a pretrained encoder.
    """

    def __init__(
        self, model: nn.Module, settings: TrainerSettings, get_learning_rate_factor: Callable[[str], float | None]
    ) -> None:
        assert settings.learning_rate is not None
        tables = [module.weight for module in model.modules() if isinstance(module, SparseEmbedding)]
        self._tables = [table for table in tables if table.requires_grad]
        #: For each table, every row's sum of mean squared gradients.
        self._adagrad_sums = [table.new_zeros(len(table), 1) for table in self._tables]
        # Only networks with a SparseEmbedding have this setting.
        self._table_learning_rate = getattr(settings, "embedding_rate", 0.0)

        groups: dict[tuple[float, float], list[nn.Parameter]] = {}
        for name, parameter in model.named_parameters():
            if not parameter.requires_grad or any(parameter is table for table in tables):
                continue
            factor = get_learning_rate_factor(name)
            if factor is None:
                learning_rate = max(settings.learning_rate, _MIN_NEW_LAYER_LEARNING_RATE)
            else:
                learning_rate = settings.learning_rate * factor
            weight_decay = settings.weight_decay if parameter.ndim > 1 else 0.0
            groups.setdefault((learning_rate, weight_decay), []).append(parameter)
        self._dense_parameters = [parameter for group in groups.values() for parameter in group]
        parameter_groups = [
            {"params": group, "peak_lr": learning_rate, "weight_decay": weight_decay}
            for (learning_rate, weight_decay), group in groups.items()
        ]
        self._adamw = torch.optim.AdamW(parameter_groups, fused=True)

    @torch.no_grad()
    def step(self, learning_rate_factor: float) -> None:
        """Apply the gradients at ``learning_rate_factor`` times each peak learning rate, and clear them."""
        for table, adagrad_sums in zip(self._tables, self._adagrad_sums, strict=True):
            _apply_adagrad_step(table, adagrad_sums, self._table_learning_rate * learning_rate_factor)
        for group in self._adamw.param_groups:
            group["lr"] = group["peak_lr"] * learning_rate_factor
        nn.utils.clip_grad_norm_(self._dense_parameters, _MAX_GRADIENT_NORM)
        self._adamw.step()
        self._adamw.zero_grad()

    def state_dict(self) -> dict[str, Any]:
        return {"adamw": self._adamw.state_dict(), "adagrad_sums": self._adagrad_sums}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._adamw.load_state_dict(state_dict["adamw"])
        for adagrad_sums, saved_sums in zip(self._adagrad_sums, state_dict["adagrad_sums"], strict=True):
            adagrad_sums.copy_(saved_sums)


def _apply_adagrad_step(table: Tensor, adagrad_sums: Tensor, learning_rate: float) -> None:
    """Update only the rows of ``table`` that have a gradient, and clear the gradient."""
    if table.grad is None:
        return
    gradient = table.grad.coalesce() if table.grad.is_sparse else table.grad.to_sparse(1)
    row_indices, row_gradients = gradient.indices()[0], gradient.values()
    row_sums = adagrad_sums[row_indices] + row_gradients.square().mean(1, keepdim=True)
    adagrad_sums[row_indices] = row_sums
    table.index_add_(0, row_indices, row_gradients * (-learning_rate * (row_sums + _ADAGRAD_EPSILON).rsqrt()))
    table.grad = None
