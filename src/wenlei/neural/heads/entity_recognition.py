"""The head for named entity recognition: BIOES tag logits, and the transition scores of an optional CRF."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from wenlei.neural.heads.token_level import TokenLevelModel
from wenlei.tasks.entity_decoding import get_tag_index

if TYPE_CHECKING:
    from wenlei.neural.architectures.bert import Bert, BertSettings

#: Transition scores are few and need large updates. Scaling the parameter raises its effective learning rate.
_TRANSITION_SCALE = 10


class EntityRecognitionModel(TokenLevelModel):
    """Without the ``crf`` setting, the transition scores stay zero."""

    def __init__(self, network: Bert, settings: BertSettings, label_count: int) -> None:
        tag_count = get_tag_index(label_count, 0)  # The index that the next label's first tag would have.
        super().__init__(network, settings, tag_count)
        self.has_crf = settings.crf
        self.transitions = nn.Parameter(torch.zeros(tag_count, tag_count), requires_grad=self.has_crf)

    def encode_chunks(self, ids: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Return emission scores (chunks, time, tags) and transition scores (tags, tags)."""
        return self.compute_token_logits(ids, lengths), self.compute_transition_scores()

    def compute_transition_scores(self) -> Tensor:
        return self.transitions * _TRANSITION_SCALE
