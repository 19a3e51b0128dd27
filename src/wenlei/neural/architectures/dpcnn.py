"""DPCNN: Johnson and Zhang, "Deep Pyramid Convolutional Neural Networks for Text Categorization", ACL 2017.

In tensor shapes, ``chunks`` is the batch dimension: a chunk is a text, or one part of a long text.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Literal

import numpy as np
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from wenlei.neural.architectures.embedding_base import EmbeddingNetwork, EmbeddingNetworkSettings
from wenlei.neural.architectures.layers import (
    Convolution,
    build_attention_mask,
    build_padding_bias,
    build_shifted_copies,
    masked_max,
    zero_out_padding,
)
from wenlei.protocols import FitRequest
from wenlei.settings import ArchitectureSetting, CommaSeparated, PositiveInteger
from wenlei.text.token_encoder import TokenEncoder
from wenlei.text.vocabulary import Vocabulary


class DPCNNSettings(EmbeddingNetworkSettings):
    """`dpcnn`"""

    filters: ArchitectureSetting[int] = Field(64, ge=1, le=4096)
    """Number of channels in every layer. The paper uses 250."""
    blocks: ArchitectureSetting[int | None] = Field(None, ge=1, le=16)
    """Number of residual blocks, each at half the previous length. If unset, 2 to 7, more for longer texts."""
    region: ArchitectureSetting[Literal["bag", "convolution"]] = "bag"
    """Region embedding: the sum of neighboring embeddings (`bag`, as in the paper), or a convolution over them."""
    region_sizes: ArchitectureSetting[CommaSeparated[PositiveInteger]] = Field((3,), min_length=1)
    """Region sizes, in tokens. The embeddings of several sizes are summed."""


class ResidualBlock(nn.Module):
    """Two pre-activation convolutions with an identity shortcut."""

    def __init__(self, channel_count: int, activate_input: bool) -> None:
        super().__init__()
        self.first = Convolution(channel_count, channel_count, 3)
        self.second = Convolution(channel_count, channel_count, 3)
        self.activate_input = activate_input

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        """``x`` is (chunks, time, channels). ``mask`` is (chunks, time, 1), and 0 at padding positions."""
        hidden = self.first((x.relu() if self.activate_input else x) * mask)
        return x + self.second(hidden.relu() * mask)


class DPCNN(EmbeddingNetwork[DPCNNSettings]):
    """A region embedding, then residual blocks separated by downsampling, then max pooling over time."""

    Settings = DPCNNSettings

    def __init__(self, settings: DPCNNSettings, vocabulary: Vocabulary) -> None:
        super().__init__(settings, vocabulary)
        assert settings.blocks  # Set by resolve_defaults.
        self.output_size = channel_count = settings.filters
        self.region_sizes = settings.region_sizes
        self.sums_regions = settings.region == "bag"
        self.region_projection: nn.Module
        if not self.sums_regions:
            self.regions = nn.ModuleList(
                Convolution(self.embedding_size, channel_count, size) for size in self.region_sizes
            )
        elif self.embedding_size == channel_count:
            self.region_projection = nn.Identity()
        else:
            self.region_projection = nn.Linear(self.embedding_size, channel_count, bias=False)
        self.blocks = nn.ModuleList(
            ResidualBlock(channel_count, activate_input=index > 0) for index in range(settings.blocks)
        )

    @classmethod
    def prepare_token_encoder(
        cls, request: FitRequest[DPCNNSettings], initial_encoder: TokenEncoder | None
    ) -> tuple[DPCNNSettings, Vocabulary]:
        # If the embedding size equals the channel count, the sum over a region needs no projection.
        settings = request.settings.apply_defaults(embedding=request.settings.filters)
        return super().prepare_token_encoder(replace(request, settings=settings), initial_encoder)

    @classmethod
    def resolve_defaults(cls, settings: DPCNNSettings, request: FitRequest, lengths: np.ndarray) -> DPCNNSettings:
        # Enough blocks to downsample 90 % of the texts to at most 8 positions.
        block_count = int(np.clip(np.ceil(np.log2(np.percentile(lengths, 90) + 1)) - 2, 2, 7))
        return super().resolve_defaults(settings.apply_defaults(blocks=block_count), request, lengths)

    def encode(self, embeddings: Tensor, ids: Tensor, lengths: Tensor) -> Tensor:
        x = self._embed_regions(zero_out_padding(embeddings, lengths))
        for index, block in enumerate(self.blocks):
            if index > 0:
                x, lengths = _downsample_sequences(x, lengths), (lengths + 1) // 2
            mask = build_attention_mask(x, lengths).unsqueeze(2).to(x.dtype)
            x = block(x, mask)  # (chunks, time / 2 ** index, filters)
        return masked_max(x, lengths)

    def _embed_regions(self, embeddings: Tensor) -> Tensor:
        if not self.sums_regions:
            outputs = [convolution(embeddings) for convolution in self.regions]
            return sum(outputs[1:], start=outputs[0])
        neighbors = [shifted for size in self.region_sizes for shifted in build_shifted_copies(embeddings, size)]
        return self.region_projection(sum(neighbors[1:], start=neighbors[0]))


def _downsample_sequences(x: Tensor, lengths: Tensor) -> Tensor:
    """Max-pool over time with size 3 and stride 2. 2-D pooling reads the channels-last layout without a copy."""
    image = (x + build_padding_bias(x, lengths)).unsqueeze(1).permute(0, 3, 1, 2)  # (chunks, channels, 1, time)
    pooled = F.max_pool2d(image, kernel_size=(1, 3), stride=(1, 2), padding=(0, 1))
    return pooled.permute(0, 2, 3, 1).squeeze(1)
