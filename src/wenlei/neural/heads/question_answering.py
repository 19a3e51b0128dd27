"""The head for extractive question answering."""

from __future__ import annotations

from typing import TYPE_CHECKING

from torch import Tensor

from wenlei.neural.heads.token_level import TokenLevelModel
from wenlei.neural.settings import TrainerSettings

if TYPE_CHECKING:
    from wenlei.neural.architectures.bert import Bert


class QuestionAnsweringModel(TokenLevelModel):
    """Scores each token as the start and as the end of the answer."""

    def __init__(self, network: Bert, settings: TrainerSettings) -> None:
        super().__init__(network, settings, output_count=2)

    def encode_chunks(self, ids: Tensor, lengths: Tensor) -> Tensor:
        """Return start and end logits (chunks, time, 2)."""
        return self.compute_token_logits(ids, lengths)
