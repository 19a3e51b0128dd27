"""Class weights, which are applied by multiplying the row weights."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from wenlei.data.examples import Examples, get_label_key
from wenlei.errors import validate_names
from wenlei.settings import CommonSettings
from wenlei.training.training_data import TrainingData

#: ``class_weight="auto"`` raises each class to this fraction of the largest, by at most ``_MAX_AUTO_WEIGHT`` times.
_MIN_CLASS_FRACTION, _MAX_AUTO_WEIGHT = 0.1, 20


def apply_class_weights(data: TrainingData, settings: CommonSettings) -> TrainingData:
    """Reweight the training rows, and the dev rows too, since calibration would otherwise cancel the weights."""
    class_weights = _compute_class_weights(data, settings) if data.label_space.task.is_classification else None
    dev = data.dev and _reweight_rows(data.dev, class_weights)
    return replace(data, train=_reweight_rows(data.train, class_weights), dev=dev)


def _reweight_rows(examples: Examples, class_weights: np.ndarray | None) -> Examples:
    weights = examples.weights
    if class_weights is not None:
        task = examples.label_space.classification_task
        weights = weights * task.compute_row_weights(examples.targets, class_weights)
    # Distillation data keeps its mean: its many low-weight rows would otherwise inflate the labeled rows' weights.
    target_mean = 1 if examples.teacher_probabilities is None else examples.weights.mean()
    return replace(examples, weights=(weights * target_mean / (weights.mean() or 1)).astype(np.float32))


def _compute_class_weights(data: TrainingData, settings: CommonSettings) -> np.ndarray | None:
    class_weight = settings.class_weight
    if isinstance(class_weight, dict):
        label_keys = list(map(get_label_key, data.classes))
        validate_names(class_weight, label_keys, "class_weight: there is no class")
        return np.array([class_weight.get(key, 1.0) for key in label_keys])
    # In multi-label data, the per-class thresholds already handle imbalance.
    if class_weight == "none" or (class_weight == "auto" and data.label_space.task.is_multilabel):
        return None
    # Classes are measured by total row weight, so that a class with upweighted rows is not upweighted twice.
    row_weights = data.train.weights / (data.train.weights.mean() or 1)
    totals = data.label_space.count_classes(data.train.targets, row_weights)
    totals = np.where(totals > 0, totals, 1)
    if class_weight == "balanced":
        return totals.max() / totals
    return np.clip(_MIN_CLASS_FRACTION * totals.max() / totals, 1, _MAX_AUTO_WEIGHT)
