"""Multi-task training: several objectives on one shared network. Each step trains one of them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from wenlei.neural.heads.multi_task import MultiTaskModel
from wenlei.neural.objectives.base import Batch, LossOutput, Perturbations, TrainingObjective, ValidationResult
from wenlei.utils.ragged import compute_offsets


class MultiTaskTargets(NamedTuple):
    """A batch, and the objective that built it."""

    objective: TrainingObjective
    batch: Batch


class MultiTaskObjective(TrainingObjective[MultiTaskTargets]):
    """The examples of all ``objectives``, concatenated. The keys of ``objectives`` prefix the metric names.

    Each task is sampled in proportion to its example count raised to ``sampling_exponent``.
    """

    task_indices: np.ndarray

    def __init__(self, objectives: Mapping[str, TrainingObjective], sampling_exponent: float) -> None:
        self.task_names = list(objectives)
        self.objectives = list(objectives.values())
        self.model = MultiTaskModel([objective.model for objective in self.objectives])
        self.token_counts = np.concatenate([objective.token_counts for objective in self.objectives])
        example_counts = np.array([len(objective.token_counts) for objective in self.objectives])
        self._example_offsets = compute_offsets(example_counts)
        self.task_indices = np.repeat(np.arange(len(example_counts)), example_counts)
        # An epoch includes every example of the smallest task, and a sample of each larger one.
        task_probabilities = (example_counts / example_counts.min()) ** (sampling_exponent - 1)
        self.sampling_probabilities = task_probabilities[self.task_indices]

    def build_batch(self, example_indices: np.ndarray, rng: np.random.Generator) -> Batch[MultiTaskTargets]:
        task_index = self.task_indices[example_indices[0]]
        objective = self.objectives[task_index]
        batch = objective.build_batch(example_indices - self._example_offsets[task_index], rng)
        return Batch(batch.inputs, batch.weights, MultiTaskTargets(objective, batch))

    def compute_loss(self, batch: Batch[MultiTaskTargets], perturbations: Perturbations) -> LossOutput:
        return batch.targets.objective.compute_loss(batch.targets.batch, perturbations)

    def compute_validation_metrics(self) -> ValidationResult:
        selection_score = 0.0
        metrics: dict[str, float] = {}
        for task_name, objective in zip(self.task_names, self.objectives, strict=True):
            result = objective.compute_validation_metrics()
            selection_score += result.selection_score
            metrics |= {f"{task_name} {metric_name}": value for metric_name, value in result.metrics.items()}
        return ValidationResult(selection_score, metrics)
