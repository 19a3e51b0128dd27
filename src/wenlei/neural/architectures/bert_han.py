"""Hierarchical BERT: the encoder maps each chunk of whole sentences to a vector, and an attention RNN pools them.

Based on Pappagari et al., "Hierarchical Transformers for Long Document Classification", ASRU 2019.
"""

from __future__ import annotations

from typing import Literal

import numpy as np
from pydantic import Field
from transformers import PreTrainedModel

from wenlei.neural.architectures.bert import Bert
from wenlei.neural.architectures.encoder_settings import BertSettings
from wenlei.neural.architectures.layers import AttentionRNNEncoder, BidirectionalRNN, CellType
from wenlei.protocols import FitRequest
from wenlei.settings import ArchitectureSetting


class BertHANSettings(BertSettings):
    """`bert-han`"""

    cell: ArchitectureSetting[CellType] = "gru"
    """Cell type of the RNN over a text's chunks."""
    sentence_hidden: ArchitectureSetting[int] = Field(128, ge=1, le=4096)
    """Hidden size of each direction of that RNN."""
    long: Literal["packs"] = "packs"  # type: ignore[assignment]
    """Consecutive sentences are packed into chunks of up to `max_length` tokens, and every chunk is encoded."""

    @property
    def uses_linear_probe(self) -> bool:
        return False  # The RNN is trained by gradient descent, even on a frozen encoder.


class BertHAN(Bert[BertHANSettings]):
    """``document_encoder`` maps (texts, chunks, output_size) to (texts, 2 * sentence_hidden)."""

    Settings = BertHANSettings
    default_max_length = 128

    def __init__(self, settings: BertHANSettings, backbone: PreTrainedModel) -> None:
        super().__init__(settings, backbone)
        rnn = BidirectionalRNN(settings.cell, self.output_size, settings.sentence_hidden)
        self.document_encoder = AttentionRNNEncoder(rnn)

    @classmethod
    def resolve_defaults(cls, settings: BertHANSettings, request: FitRequest, lengths: np.ndarray) -> BertHANSettings:
        return super().resolve_defaults(settings.apply_defaults(pooling="mean"), request, lengths)
