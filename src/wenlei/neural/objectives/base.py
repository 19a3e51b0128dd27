"""The interface between the trainer and a task: batch construction, loss and validation."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from torch import Tensor

from wenlei.data.examples import Examples
from wenlei.neural.heads.base import TaskModel
from wenlei.text.pipeline import ChunkBatch

TargetsT = TypeVar("TargetsT")

#: For each of a batch's inputs, the adversarial perturbation to add to its embeddings.
Perturbations = Sequence[Tensor | None]


class NetworkInput(NamedTuple):
    """Padded chunks for one forward call of the network."""

    #: (chunks, time, 2)
    ids: Tensor
    #: (chunks,)
    lengths: Tensor


class Batch(NamedTuple, Generic[TargetsT]):
    #: Chunks of very different lengths are in different inputs, which limits padding.
    inputs: list[NetworkInput]
    #: Sample weights (examples,).
    weights: Tensor
    targets: TargetsT


class LossOutput(NamedTuple):
    """Only classification sets the optional fields, which R-Drop and the contrastive loss use."""

    #: (examples,)
    losses: Tensor
    #: (examples, labels)
    logits: Tensor | None = None
    #: (examples, feature_size)
    features: Tensor | None = None
    #: (examples,). None for multi-label classification.
    class_indices: Tensor | None = None


class ValidationResult(NamedTuple):
    #: The trainer keeps the weights with the highest score.
    selection_score: float
    metrics: dict[str, float]


class TrainingObjective(ABC, Generic[TargetsT]):
    """The training examples of one task. Each subclass defines what an example is, such as a text or a window."""

    model: TaskModel
    #: The number of tokens in each example.
    token_counts: np.ndarray
    #: The probability that an epoch includes each example.
    sampling_probabilities: np.ndarray | float = 1.0
    #: The task of each example in multi-task training. A step has examples of one task only.
    task_indices: np.ndarray | None = None
    #: The cost of evaluation after training, in training tokens. A time limit reserves time for it.
    final_evaluation_token_count: int = 0

    @abstractmethod
    def build_batch(self, example_indices: np.ndarray, rng: np.random.Generator) -> Batch[TargetsT]:
        """Collate these examples on the model's device. All randomness must come from ``rng``."""

    @abstractmethod
    def compute_loss(self, batch: Batch[TargetsT], perturbations: Perturbations) -> LossOutput:
        """Run the forward pass, and return the unweighted loss of each example."""

    @abstractmethod
    def compute_validation_metrics(self) -> ValidationResult:
        """Evaluate the current weights on the validation set."""

    @staticmethod
    def estimate_decoder_parameters(examples: Examples, chunks: ChunkBatch) -> dict[str, int | bool]:
        """Return the statistics of the training data that prediction needs, for ``NeuralModelConfig``."""
        return {}
