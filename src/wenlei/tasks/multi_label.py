"""Classification with any number of classes for each text."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from wenlei.calibration.decision_options import DEFAULT_OPTIONS, DecisionOptions
from wenlei.calibration.decision_rule import DecisionRule, MultiLabelDecisionRule
from wenlei.calibration.parameters import Calibration
from wenlei.data.dataset import Label
from wenlei.data.examples import NO_CLASS, encode_class_indices
from wenlei.metrics import compute_f1
from wenlei.protocols import ModelOutput
from wenlei.tasks.classification import ClassificationTask
from wenlei.tasks.outputs import OutputSchema, Predictions
from wenlei.utils.ragged import get_lengths

if TYPE_CHECKING:
    from wenlei.calibration.scaling import Scaling

#: The threshold of every class if validation has no positive label.
_DEFAULT_THRESHOLD = 0.5


class MultiLabelTask(ClassificationTask):
    """Targets are a boolean indicator matrix (rows, classes)."""

    name = "multi-label"
    primary_metric = "micro_f1"
    is_multilabel = True
    evaluation_fields = (*ClassificationTask.evaluation_fields, "precision", "recall")
    output_schema: ClassVar[OutputSchema] = {"prediction": list[Label], "score": list[float]}

    def flatten_labels(self, labels: Iterable[Any]) -> Iterable[Label]:
        return chain.from_iterable(labels)

    def list_row_labels(self, row_label: Any) -> list[Label]:
        return list(row_label)

    def compute_label_row_indices(self, labels: Sequence[Any]) -> np.ndarray:
        return np.repeat(np.arange(len(labels)), get_lengths(labels))

    def find_positive_indices(self, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        row_indices, class_indices = np.nonzero(targets)
        return row_indices, class_indices

    def encode_targets(self, labels: Sequence[Any], classes: Sequence[Label]) -> np.ndarray:
        class_indices = encode_class_indices(list(self.flatten_labels(labels)), classes)
        row_indices = self.compute_label_row_indices(labels)
        is_known = class_indices != NO_CLASS
        targets = np.zeros((len(labels), len(classes)), np.bool_)
        targets[row_indices[is_known], class_indices[is_known]] = True
        return targets

    def decode_target(self, target: Any, classes: Sequence[Label]) -> list[Label]:
        return [classes[class_index] for class_index in np.flatnonzero(target).tolist()]

    def compute_strata(self, targets: np.ndarray) -> np.ndarray:
        """Stratify by each row's rarest class. Stratum 0 has the rows without labels."""
        rarest_first = np.argsort(targets.sum(0), kind="stable")
        return np.where(targets.any(1), targets[:, rarest_first].argmax(1) + 1, 0)

    def find_new_class_rows(self, targets: np.ndarray, known_classes: Sequence[Label]) -> np.ndarray:
        return np.any(targets[:, len(known_classes) :], axis=1)

    def count_classes(self, targets: np.ndarray, class_count: int, weights: np.ndarray | None = None) -> np.ndarray:
        return targets.sum(0) if weights is None else weights @ targets

    def build_indicator_matrix(self, targets: np.ndarray, class_indices: range) -> np.ndarray:
        return targets[:, class_indices.start : class_indices.stop]

    def compute_prior(self, targets: np.ndarray, class_count: int) -> np.ndarray:
        return np.maximum(self.count_classes(targets, class_count), 0.5) / (len(targets) + 1)

    def compute_row_weights(self, targets: np.ndarray, class_weights: np.ndarray) -> np.ndarray:
        return np.where(targets.any(1), (targets * class_weights).max(1), 1)

    def reorder_targets(self, targets: np.ndarray, new_indices: np.ndarray) -> np.ndarray:
        return targets[:, new_indices.argsort()]

    def apply_activation(self, logits: np.ndarray) -> np.ndarray:
        from scipy.special import expit

        return expit(logits)

    def invert_activation(self, probabilities: np.ndarray, epsilon: float) -> np.ndarray:
        return np.log(probabilities + epsilon) - np.log(1 - probabilities + epsilon)

    def compute_log_partition(self, logits: np.ndarray) -> np.ndarray:
        return np.logaddexp(0, logits).sum(1)

    def compute_class_logit(self, logits: np.ndarray, class_index: int) -> np.ndarray:
        return logits[:, class_index]

    def get_target_probabilities(self, probabilities: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return np.where(targets, probabilities, 1).min(1)

    def predict_targets(self, scores: np.ndarray, threshold: float = 0.0) -> np.ndarray:
        return scores > threshold

    def fit_scaling(self, logits: np.ndarray, targets: np.ndarray, weights: np.ndarray, prior: np.ndarray) -> Scaling:
        from wenlei.calibration.scaling import fit_scaling, solve_sigmoid_scaling

        return fit_scaling(solve_sigmoid_scaling, logits, targets, weights, prior)

    def fit_thresholds(
        self,
        calibration: Calibration,
        output: ModelOutput,
        targets: np.ndarray,
        min_precision: float | None,
        weights: np.ndarray | None = None,
    ) -> Calibration:
        from wenlei.calibration.thresholds import find_precision_threshold, fit_logit_thresholds

        weights = np.ones(len(targets)) if weights is None else weights
        is_used = output.has_known_features & (weights > 0)
        output, targets, weights = output.take(is_used), targets[is_used], weights[is_used]
        rule = self.create_decision_rule(calibration)
        thresholds = np.full(targets.shape[1], _DEFAULT_THRESHOLD)
        if targets.any():
            logit_thresholds = fit_logit_thresholds(output.logits, targets, weights / weights.mean())
            thresholds = rule.compute_probabilities(ModelOutput(logit_thresholds[None], np.ones(1, np.bool_)))[0]
        if min_precision is not None:
            probabilities = rule.compute_probabilities(output)
            is_predicted = probabilities >= thresholds
            min_threshold = find_precision_threshold(probabilities[is_predicted], targets[is_predicted], min_precision)
            thresholds = np.maximum(thresholds, min_threshold)
        return calibration.model_copy(update={"thresholds": thresholds.tolist()})

    def create_decision_rule(
        self,
        calibration: Calibration,
        min_labels: int = 0,
        max_labels: int | None = None,
        options: DecisionOptions = DEFAULT_OPTIONS,
    ) -> DecisionRule:
        return MultiLabelDecisionRule(calibration, min_labels, max_labels, options)

    def decode_predictions(self, rule: DecisionRule, output: ModelOutput, label_lookup: np.ndarray) -> Predictions:
        """Each row's labels are sorted by descending probability."""
        probabilities = rule.compute_probabilities(output)
        row_indices, class_indices = np.nonzero(rule.select_labels(probabilities, output))
        class_indices = class_indices[np.lexsort((-probabilities[row_indices, class_indices], row_indices))]
        labels = label_lookup[class_indices].tolist()
        scores = probabilities[row_indices, class_indices].tolist()
        offsets = np.searchsorted(row_indices, np.arange(len(probabilities) + 1)).tolist()
        row_slices = list(map(slice, offsets, offsets[1:]))
        return Predictions([labels[row] for row in row_slices], [scores[row] for row in row_slices], probabilities)

    def find_errors(
        self, rule: DecisionRule, output: ModelOutput, targets: np.ndarray, may_abstain: np.ndarray | bool = False
    ) -> np.ndarray:
        return (_select_padded_labels(rule, output, targets.shape[1]) != targets).any(1)

    def compute_metrics(self, predicted: np.ndarray, targets: np.ndarray) -> dict[str, float]:
        return {"micro_f1": compute_f1((predicted & targets).sum(), predicted.sum(), targets.sum())}

    def compute_validation_metrics(
        self, rule: DecisionRule, output: ModelOutput, targets: np.ndarray
    ) -> dict[str, float]:
        return self.compute_metrics(_select_padded_labels(rule, output, targets.shape[1]), targets)


def _select_padded_labels(rule: DecisionRule, output: ModelOutput, class_count: int) -> np.ndarray:
    """Return the predicted indicator matrix, padded with False to ``class_count`` columns."""
    predicted = rule.select_labels(rule.compute_probabilities(output), output)
    return np.pad(predicted, [(0, 0), (0, class_count - predicted.shape[1])])
