"""The base class of a network combined with the output layers of one task."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from wenlei.inference.neural_config import CHUNK_GRAPH, DOCUMENT_GRAPH, SENTENCE_ATTENTION_GRAPH, WORD_ATTENTION_GRAPH
from wenlei.neural.architectures.base import Network
from wenlei.neural.devices import get_token_budget_multiplier

#: The ``TaskModel`` method that each stored graph name stands for.
_GRAPH_METHOD_NAMES = {
    CHUNK_GRAPH: "encode_chunks",
    DOCUMENT_GRAPH: "classify_documents",
    WORD_ATTENTION_GRAPH: "compute_word_attention",
    SENTENCE_ATTENTION_GRAPH: "compute_sentence_attention",
}


class TaskModel(nn.Module):
    """A network and the layers that turn its features into logits.

    The attribute names of submodules and parameters are the keys of the saved weights, so they cannot be renamed.
    """

    #: The graphs to export. ``get_graph_method`` returns the method that computes each.
    graph_names: tuple[str, ...] = (CHUNK_GRAPH,)
    #: The number of logits for each text or token.
    output_count: int

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def get_graph_method(self, graph_name: str) -> Callable[[Tensor, Tensor], Tensor | tuple[Tensor, ...]]:
        return getattr(self, _GRAPH_METHOD_NAMES[graph_name])

    def embed_tokens(self, ids: Tensor, perturbation: Tensor | None) -> Tensor:
        """Return embeddings (chunks, time, embedding_size), with the adversarial ``perturbation`` added."""
        embeddings = self.network.embed(ids)
        return embeddings if perturbation is None else embeddings + perturbation

    def get_learning_rate_factor(self, parameter_name: str) -> float | None:
        """Return a multiple of ``learning_rate``, or None for a new layer on a pretrained encoder."""
        return self.network.get_learning_rate_factor(parameter_name.removeprefix("network."))

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def max_micro_batch_tokens(self) -> int:
        return self.network.max_micro_batch_tokens * get_token_budget_multiplier(self.device)

    def to_tensor(self, array: np.ndarray) -> Tensor:
        """Return ``array`` as a tensor on the model's device."""
        return torch.from_numpy(array).to(self.device)
