"""Builds a network's task head, with new or saved weights."""

from __future__ import annotations

from collections.abc import Callable
from typing import cast

import torch

from wenlei.errors import WenleiError
from wenlei.inference.weight_storage import WeightReader
from wenlei.neural.architectures.base import Network
from wenlei.neural.architectures.parameter_names import migrate_parameter_name
from wenlei.neural.heads.base import TaskModel
from wenlei.neural.heads.classification import ClassificationModel
from wenlei.neural.heads.entity_recognition import EntityRecognitionModel
from wenlei.neural.heads.question_answering import QuestionAnsweringModel
from wenlei.neural.settings import TrainerSettings
from wenlei.protocols import ModelArtifact
from wenlei.registry import get_model_spec
from wenlei.task_names import TaskName
from wenlei.text.token_encoder import TokenEncoder

#: Each task's head, from a network, its settings and the label count. ``ModelSpec.tasks`` limits the combinations.
_HEAD_FACTORIES: dict[TaskName, Callable[..., TaskModel]] = {
    "single-label": lambda network, settings, count: ClassificationModel(network, settings, count, is_multilabel=False),
    "multi-label": lambda network, settings, count: ClassificationModel(network, settings, count, is_multilabel=True),
    "entities": EntityRecognitionModel,
    "answers": lambda network, settings, _: QuestionAnsweringModel(network, settings),
}


def build_task_model(network: Network, settings: TrainerSettings, task: TaskName, label_count: int) -> TaskModel:
    """Return ``network`` with a newly initialized head for ``task``."""
    if task not in _HEAD_FACTORIES:
        raise WenleiError(f"Neural networks have no head for task={task!r}. Expected one of {list(_HEAD_FACTORIES)}.")
    return _HEAD_FACTORIES[task](network, settings, label_count)


def load_weights(model: TaskModel, artifact: ModelArtifact) -> None:
    """Copy the saved weights into ``model``. If it has more tokens or classes, they fill the leading rows."""
    state_dict = model.state_dict()
    for name, weight in WeightReader(artifact.files).items():
        state_dict[migrate_parameter_name(name)][tuple(map(slice, weight.shape))] = torch.from_numpy(weight)


def load_task_model(artifact: ModelArtifact, token_encoder: TokenEncoder) -> TaskModel:
    """Rebuild a saved model on the CPU, without changing torch's random state."""
    config = artifact.config
    network_class = cast(type[Network], get_model_spec(config["model"]).load_class())
    settings = network_class.Settings(**config["settings"])
    with torch.random.fork_rng(devices=[]):
        network = network_class.create(settings, token_encoder, config["blueprint"])
        model = build_task_model(network, settings, config["task"], len(config["labels"]))
    load_weights(model, artifact)
    return model
