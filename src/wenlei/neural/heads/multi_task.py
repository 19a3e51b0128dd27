"""Several task heads on one shared network."""

from __future__ import annotations

from torch import nn

from wenlei.neural.heads.base import TaskModel


class MultiTaskModel(TaskModel):
    """Holds the parameters of ``heads``, which share one network, so that one optimizer trains them all."""

    def __init__(self, heads: list[TaskModel]) -> None:
        super().__init__(heads[0].network)
        self.heads = nn.ModuleList(heads)

    def get_learning_rate_factor(self, parameter_name: str) -> float | None:
        is_pretrained_head = ".vocabulary_head." in parameter_name or ".pooler." in parameter_name
        return 1.0 if is_pretrained_head else super().get_learning_rate_factor(parameter_name)
