"""HAN: Yang et al., "Hierarchical Attention Networks for Document Classification", NAACL 2016.

Each sentence is one chunk, so the word encoder processes the sentences of all documents in a batch together.
"""

from __future__ import annotations

from typing import Literal

import numpy as np
from pydantic import Field
from torch import Tensor

from wenlei.inference.neural_config import WORD_ATTENTION_GRAPH
from wenlei.neural.architectures.embedding_base import EmbeddingNetwork, RecurrentSettings
from wenlei.neural.architectures.layers import AttentionRNNEncoder
from wenlei.protocols import FitRequest
from wenlei.settings import ArchitectureSetting
from wenlei.text.vocabulary import Vocabulary


class HANSettings(RecurrentSettings):
    """`han`"""

    sentence_hidden: ArchitectureSetting[int] = Field(48, ge=1, le=4096)
    """Hidden size of each direction of the sentence-level RNN."""
    shortcuts: ArchitectureSetting[bool] = True
    """Add a residual connection around each RNN, which converges faster. The paper has none."""
    long: Literal["sentences"] = "sentences"
    """Every sentence is encoded. A sentence longer than `max_length` is split."""


class HAN(EmbeddingNetwork[HANSettings]):
    """``word_encoder`` pools words into sentence vectors, and ``document_encoder`` pools those into a document."""

    Settings = HANSettings
    default_embedding_size = 96
    extra_graphs = (WORD_ATTENTION_GRAPH,)

    def __init__(self, settings: HANSettings, vocabulary: Vocabulary) -> None:
        super().__init__(settings, vocabulary)
        word_rnn = settings.build_rnn(self.embedding_size, settings.hidden)
        self.word_encoder = AttentionRNNEncoder(word_rnn, residual=settings.shortcuts)
        self.output_size = self.word_encoder.output_size
        sentence_rnn = settings.build_rnn(self.output_size, settings.sentence_hidden)
        self.document_encoder = AttentionRNNEncoder(sentence_rnn, residual=settings.shortcuts)

    @classmethod
    def resolve_defaults(cls, settings: HANSettings, request: FitRequest, lengths: np.ndarray) -> HANSettings:
        return super().resolve_defaults(settings.apply_defaults(max_length=64), request, lengths)

    def encode(self, embeddings: Tensor, ids: Tensor, lengths: Tensor) -> Tensor:
        return self.word_encoder(embeddings, lengths)

    def compute_word_attention(self, ids: Tensor, lengths: Tensor) -> Tensor:
        """Return the attention weights (sentences, time)."""
        return self.word_encoder.attend(self.embed(ids), lengths)[1]
