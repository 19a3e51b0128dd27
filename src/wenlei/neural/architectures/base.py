"""The interface of all architectures: token ids in, one feature vector for each chunk out.

A *chunk* is one input sequence of at most ``max_length`` tokens: a whole text, or a window or sentence of a long one.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np
from torch import Tensor, nn

from wenlei.neural.architectures.layers import AttentionRNNEncoder
from wenlei.neural.settings import NetworkSettings, TrainerSettings
from wenlei.protocols import FitRequest
from wenlei.text.token_encoder import TokenEncoder

SettingsT = TypeVar("SettingsT", bound=TrainerSettings)


class Network(nn.Module, ABC, Generic[SettingsT]):
    """A text encoder without output layers. The forward pass is ``encode(embed(ids), ids, lengths)``.

    ``ids`` is (chunks, time, 2): see ``get_token_ids``. ``lengths`` is (chunks,). Padding positions contain arbitrary
    valid ids, which must not affect the result.

    The attribute names of submodules and parameters are the keys of the saved weights: see ``parameter_names``.
    """

    Settings: ClassVar[type[NetworkSettings]]
    #: The names of additional graphs to export, each computed from (ids, lengths).
    extra_graphs: ClassVar[tuple[str, ...]] = ()
    #: Whether large matrices are saved in 16 bits.
    compresses_weights: ClassVar[bool] = False
    #: The token limits, on a CPU, of one training micro-batch and of one inference batch.
    max_micro_batch_tokens: ClassVar[int] = 131_072
    max_inference_batch_tokens: ClassVar[int] = 1024

    embedding_size: int
    output_size: int
    #: Combines the features of a text's chunks. If None, the chunks' logits are aggregated instead.
    document_encoder: AttentionRNNEncoder | None
    #: None if the network can be exported to ONNX.
    onnx_unsupported_reason: str | None = None
    #: Whether ``embed`` and ``encode`` have no trainable parameters, so that their outputs can be cached.
    frozen: bool = False
    #: The time of an average training step, relative to the first.
    mean_step_cost: float = 1.0

    def __init__(self) -> None:
        super().__init__()
        self.document_encoder = None

    @classmethod
    @abstractmethod
    def prepare_token_encoder(
        cls, request: FitRequest[SettingsT], initial_encoder: TokenEncoder | None
    ) -> tuple[SettingsT, TokenEncoder]:
        """Return the settings with the tokenization defaults applied, and the token encoder.

        ``initial_encoder`` belongs to the model that training continues from.
        """

    @classmethod
    @abstractmethod
    def resolve_defaults(cls, settings: SettingsT, request: FitRequest, lengths: np.ndarray) -> SettingsT:
        """Return ``settings`` with the data-dependent defaults applied. ``lengths`` are the rows' token counts."""

    @classmethod
    @abstractmethod
    def create(
        cls, settings: SettingsT, token_encoder: TokenEncoder, encoder_config: dict[str, Any] | None = None
    ) -> Self:
        """Build the network. With a saved ``encoder_config``, no pretrained weights are loaded."""

    @abstractmethod
    def embed(self, ids: Tensor) -> Tensor:
        """Return (chunks, time, embedding_size)."""

    @abstractmethod
    def encode(self, embeddings: Tensor, ids: Tensor, lengths: Tensor) -> Tensor:
        """Return (chunks, output_size)."""

    def get_encoder_config(self) -> dict[str, Any]:
        """Return the ``encoder_config`` that ``create`` needs to rebuild this network."""
        return {}

    def get_learning_rate_factor(self, parameter_name: str) -> float | None:
        """Return a multiple of ``learning_rate``, or None for a new layer on a pretrained encoder."""
        return 1.0

    def set_training_progress(self, progress: float) -> None:
        """Receive the completed fraction of training, from 0 to 1."""


def get_token_ids(ids: Tensor) -> Tensor:
    """Return (chunks, time). The other channel of ``ids`` has bigram ids or segment ids, depending on the network."""
    return ids[:, :, 0]


def get_bigram_ids(ids: Tensor) -> Tensor:
    """Return the id of the bigram that ends at each token, for input from a ``Vocabulary``."""
    return ids[:, :, 1]


def get_segment_ids(ids: Tensor) -> Tensor:
    """Return the ``token_type_ids`` of Transformers, for input from a ``SubwordEncoder``."""
    return ids[:, :, 1]
