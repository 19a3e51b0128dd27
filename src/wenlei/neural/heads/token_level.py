"""The base class of heads that compute logits for each token."""

from __future__ import annotations

from typing import TYPE_CHECKING

from torch import Tensor, nn

from wenlei.neural.heads.base import TaskModel
from wenlei.neural.settings import TrainerSettings

if TYPE_CHECKING:
    from wenlei.neural.architectures.bert import Bert


class TokenLevelModel(TaskModel):
    """A linear layer on the last hidden states of a pretrained encoder."""

    network: Bert

    def __init__(self, network: Bert, settings: TrainerSettings, output_count: int) -> None:
        super().__init__(network)
        self.output_count = output_count
        self.dropout = nn.Dropout(settings.dropout or 0.0)
        self.output = nn.Linear(network.hidden_size, output_count)

    def compute_token_logits(self, ids: Tensor, lengths: Tensor, perturbation: Tensor | None = None) -> Tensor:
        """Return logits (chunks, time, output_count) for ``ids`` (chunks, time, 2), the token and segment ids.

        A chunk is a text or one part of a long text. In adversarial training, ``perturbation`` is added to the
        embeddings.
        """
        hidden_states = self.network.compute_hidden_states(self.embed_tokens(ids, perturbation), ids, lengths)
        return self.output(self.dropout(hidden_states[-1])).float()
