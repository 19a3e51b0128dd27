"""TextCNN: Kim, "Convolutional Neural Networks for Sentence Classification", EMNLP 2014."""

from __future__ import annotations

from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from wenlei.neural.architectures.embedding_base import EmbeddingNetwork, EmbeddingNetworkSettings
from wenlei.neural.architectures.layers import Convolution, masked_max, zero_out_padding
from wenlei.settings import ArchitectureSetting, CommaSeparated, PositiveInteger
from wenlei.text.vocabulary import Vocabulary


class TextCNNSettings(EmbeddingNetworkSettings):
    """`textcnn`"""

    widths: ArchitectureSetting[CommaSeparated[PositiveInteger]] = Field((1, 2, 3), min_length=1)
    """Kernel sizes, in tokens. The paper uses 3,4,5, on words and without bigrams."""
    filters: ArchitectureSetting[int] = Field(100, ge=1, le=4096)
    """Number of filters for each kernel size."""
    convolution: ArchitectureSetting[Literal["wide", "equal", "narrow"]] = "wide"
    """Padding: `wide` is full padding, `equal` is same padding, and `narrow` is valid padding (at least one output)."""


class TextCNN(EmbeddingNetwork[TextCNNSettings]):
    """Parallel convolutions, each followed by max pooling over time and ReLU."""

    Settings = TextCNNSettings

    def __init__(self, settings: TextCNNSettings, vocabulary: Vocabulary) -> None:
        super().__init__(settings, vocabulary)
        self.kernel_sizes = settings.widths
        self.padding_mode = settings.convolution
        self.output_size = settings.filters * len(self.kernel_sizes)
        self.convolutions = nn.ModuleList(
            Convolution(self.embedding_size, settings.filters, size, full_padding=True) for size in self.kernel_sizes
        )

    def encode(self, embeddings: Tensor, ids: Tensor, lengths: Tensor) -> Tensor:
        x = zero_out_padding(embeddings, lengths)
        pooled = []
        for convolution, kernel_size in zip(self.convolutions, self.kernel_sizes, strict=True):
            feature_map = convolution(x)  # (chunks, time + kernel_size - 1, filters)
            # The other padding modes are slices of the fully padded output.
            start, length_change = {
                "wide": (0, kernel_size - 1),
                "equal": (kernel_size // 2, 0),
                "narrow": (kernel_size - 1, 1 - kernel_size),
            }[self.padding_mode]
            if start:
                feature_map = feature_map[:, start:]
            pooled.append(masked_max(feature_map, (lengths + length_change).clamp(min=1)))
        return torch.cat(pooled, 1).relu()
