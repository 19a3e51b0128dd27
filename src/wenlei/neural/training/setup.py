"""Prepares a network for one task: its text pipeline, head, saved configuration and training objective."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from wenlei.data.examples import Examples
from wenlei.inference.neural_config import NeuralModelConfig
from wenlei.inference.neural_predictor import NeuralPredictor
from wenlei.neural.architectures.base import Network
from wenlei.neural.devices import DeviceContext
from wenlei.neural.heads.base import TaskModel
from wenlei.neural.heads.classification import ClassificationModel
from wenlei.neural.heads.entity_recognition import EntityRecognitionModel
from wenlei.neural.heads.question_answering import QuestionAnsweringModel
from wenlei.neural.model_factory import build_task_model, load_weights
from wenlei.neural.objectives.base import TrainingObjective
from wenlei.neural.objectives.classification import ClassificationObjective
from wenlei.neural.objectives.entity_recognition import EntityRecognitionObjective
from wenlei.neural.objectives.question_answering import QuestionAnsweringObjective
from wenlei.neural.settings import TrainerSettings
from wenlei.neural.torch_backend import CachingTorchBackend, TorchBackend
from wenlei.neural.training.long_texts import build_text_pipeline, log_truncation_statistics
from wenlei.protocols import FitRequest, ModelArtifact
from wenlei.tasks import get_task
from wenlei.text.pipeline import ChunkBatch
from wenlei.text.token_encoder import TokenEncoder

logger = logging.getLogger(__name__)

#: The objective that trains each head.
_OBJECTIVE_CLASSES: dict[type[TaskModel], type[TrainingObjective]] = {
    ClassificationModel: ClassificationObjective,
    EntityRecognitionModel: EntityRecognitionObjective,
    QuestionAnsweringModel: QuestionAnsweringObjective,
}


class TrainingSetup(NamedTuple):
    """A model that is ready to train, and its inputs."""

    #: All defaults in its settings are resolved.
    request: FitRequest
    model: TaskModel
    #: The encoded training texts.
    chunks: ChunkBatch
    #: The configuration and the text pipeline. Export adds the weights and the graphs.
    artifact: ModelArtifact
    #: Predicts with the current weights of ``model``.
    predictor: NeuralPredictor
    #: A frozen encoder's outputs (chunks, feature_size).
    frozen_features: np.ndarray | None = None

    def build_objective(self, validation_examples: Examples) -> TrainingObjective:
        objective_class: Callable[..., TrainingObjective] = _OBJECTIVE_CLASSES[type(self.model)]
        options = {} if self.frozen_features is None else {"frozen_features": self.frozen_features}
        return objective_class(self.model, self.request, self.chunks, validation_examples, self.predictor, **options)


def set_up_training(
    request: FitRequest[TrainerSettings], network: Network, token_encoder: TokenEncoder, device_context: DeviceContext
) -> TrainingSetup:
    """Encode the training texts, and add the task's head to ``network``."""
    settings, examples = request.settings, request.train
    pipeline = build_text_pipeline(request, token_encoder)
    chunks = pipeline(examples.texts, examples.pairs, return_offsets=not get_task(request.task).is_classification)
    log_truncation_statistics(chunks, pipeline.chunking)
    _warn_about_ignored_settings(settings, network)

    model = build_task_model(network, settings, request.task, len(request.classes))
    if request.initial_model:
        load_weights(model, request.initial_model)
    model.to(device_context.device).eval()

    pipeline_config, pipeline_files = pipeline.save()
    config = NeuralModelConfig(
        model_name=request.model_name,
        task=request.task,
        labels=request.classes,
        pipeline_config=pipeline_config,
        settings=settings.model_dump(mode="json", exclude={"max_steps"}),
        encoder_config=network.get_encoder_config(),
        output_count=model.output_count,
        graph_names=model.graph_names,
        decoder_parameters=_OBJECTIVE_CLASSES[type(model)].estimate_decoder_parameters(examples, chunks),
    )
    artifact = ModelArtifact("network", config.to_dict(), pipeline_files)
    backend_class = CachingTorchBackend if network.frozen else TorchBackend
    predictor = NeuralPredictor(artifact, backend_class(model, device_context.autocast))
    return TrainingSetup(request, model, chunks, artifact, predictor)


def _warn_about_ignored_settings(settings: TrainerSettings, network: Network) -> None:
    """These are not errors, because the values can be inherited from a recipe or an initial model."""
    reasons = {}
    if network.document_encoder:
        reasons["combine"] = "the model combines chunks with attention"
    elif settings.truncates_text:
        reasons["combine"] = f"long={settings.long} truncates each text to one chunk"
    if network.frozen:
        reasons["adversarial"] = "the encoder is frozen"
    if settings.uses_linear_probe:
        reasons["contrastive"] = reasons["rdrop"] = "the encoder is frozen"
    for key, reason in reasons.items():
        value = getattr(settings, key)
        if value != type(settings).model_fields[key].default:
            logger.warning("%s=%s has no effect, since %s.", key, value, reason)
