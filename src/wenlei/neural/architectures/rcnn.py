"""TextRCNN: Lai, Xu, Liu and Zhao, "Recurrent Convolutional Neural Networks for Text Classification", AAAI 2015."""

from __future__ import annotations

from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from wenlei.neural.architectures.embedding_base import EmbeddingNetwork, RecurrentSettings
from wenlei.neural.architectures.layers import masked_max
from wenlei.settings import ArchitectureSetting
from wenlei.text.vocabulary import Vocabulary


class TextRCNNSettings(RecurrentSettings):
    """`rcnn`"""

    context: ArchitectureSetting[Literal["paper", "plain"]] = "paper"
    """With `paper`, a token's left and right contexts exclude the token. `plain` uses ordinary RNN states."""
    projection: ArchitectureSetting[int] = Field(192, ge=1, le=4096)
    """Output size of the linear layer before max pooling."""


class TextRCNN(EmbeddingNetwork[TextRCNNSettings]):
    """Each token's embedding and RNN contexts are concatenated, projected, and max-pooled over time."""

    Settings = TextRCNNSettings

    def __init__(self, settings: TextRCNNSettings, vocabulary: Vocabulary) -> None:
        super().__init__(settings, vocabulary)
        self.output_size = settings.projection
        self.exclude_current = settings.context == "paper"
        self.contexts = settings.build_rnn(self.embedding_size, settings.hidden)
        self.project = nn.Linear(self.contexts.output_size + self.embedding_size, self.output_size)

    def encode(self, embeddings: Tensor, ids: Tensor, lengths: Tensor) -> Tensor:
        contexts = self.contexts(embeddings, lengths, self.exclude_current)  # (chunks, time, directions * hidden)
        projected = self.project(torch.cat([contexts, embeddings], 2))  # (chunks, time, output_size)
        return masked_max(projected, lengths).tanh()  # tanh is monotonic, so it commutes with the maximum.
