"""The heads for BERT's pretraining tasks: masked language modeling and next sentence prediction."""

from __future__ import annotations

from typing import TYPE_CHECKING

from torch import Tensor, nn

from wenlei.neural.heads.base import TaskModel

if TYPE_CHECKING:
    from transformers import PreTrainedModel

    from wenlei.neural.architectures.bert import Bert

#: DistilBERT is the only family whose head layers are not registered in the order in which they run.
_DISTILBERT_HEAD_LAYERS = ("vocab_transform", "activation", "vocab_layer_norm", "vocab_projector")


class MaskedLanguageModel(TaskModel):
    """Shares its parameters with ``language_model``, the Transformers model that wraps the network's backbone.

    With a ``pooler``, it also predicts whether the second segment follows the first.
    """

    network: Bert

    def __init__(self, network: Bert, language_model: PreTrainedModel, pooler: nn.Module | None) -> None:
        super().__init__(network)
        layers = {name: layer for name, layer in language_model.named_children() if layer is not network.backbone}
        if language_model.config.model_type == "distilbert":
            layers = {name: layers[name] for name in _DISTILBERT_HEAD_LAYERS}
        self.vocabulary_head = nn.Sequential(*layers.values())
        self.pooler = pooler
        self.next_sentence_head = nn.Linear(network.hidden_size, 2) if pooler else None

    @property
    def predicts_next_sentence(self) -> bool:
        return self.next_sentence_head is not None

    def compute_next_sentence_logits(self, hidden_states: Tensor) -> Tensor:
        """Return logits (rows, 2) from the first token of ``hidden_states`` (rows, time, hidden_size)."""
        assert self.pooler is not None and self.next_sentence_head is not None
        return self.next_sentence_head(self.pooler(hidden_states[:, 0]).tanh()).float()
