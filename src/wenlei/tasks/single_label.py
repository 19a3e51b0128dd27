"""Classification with exactly one class for each text."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from wenlei.calibration.decision_options import DEFAULT_OPTIONS, DecisionOptions
from wenlei.calibration.decision_rule import DecisionRule, SingleLabelDecisionRule
from wenlei.calibration.parameters import Calibration
from wenlei.data.dataset import Label
from wenlei.data.examples import NO_CLASS, encode_class_indices
from wenlei.protocols import ModelOutput
from wenlei.tasks.classification import ClassificationTask
from wenlei.tasks.outputs import OutputSchema, Predictions

if TYPE_CHECKING:
    from wenlei.calibration.scaling import Scaling


class SingleLabelTask(ClassificationTask):
    """Targets are class indices (rows,). ``NO_CLASS`` is an unlabeled row or, in a prediction, an abstention."""

    name = "single-label"
    primary_metric = "accuracy"
    is_single_label = True
    output_schema: ClassVar[OutputSchema] = {"prediction": Label | None, "score": float}

    def flatten_labels(self, labels: Iterable[Any]) -> Iterable[Label]:
        return labels

    def list_row_labels(self, row_label: Any) -> list[Label]:
        return [] if row_label is None else [row_label]

    def compute_label_row_indices(self, labels: Sequence[Any]) -> np.ndarray:
        return np.arange(len(labels))

    def find_positive_indices(self, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        row_indices = np.flatnonzero(self.find_labeled_rows(targets))
        return row_indices, targets[row_indices]

    def encode_targets(self, labels: Sequence[Any], classes: Sequence[Label]) -> np.ndarray:
        return encode_class_indices(labels, classes)

    def decode_target(self, target: Any, classes: Sequence[Label]) -> Label:
        return classes[target]

    def compute_strata(self, targets: np.ndarray) -> np.ndarray:
        return targets - NO_CLASS

    def find_labeled_rows(self, targets: np.ndarray) -> np.ndarray:
        return targets != NO_CLASS

    def find_new_class_rows(self, targets: np.ndarray, known_classes: Sequence[Label]) -> np.ndarray:
        return targets >= len(known_classes)

    def count_classes(self, targets: np.ndarray, class_count: int, weights: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(targets - NO_CLASS, weights, class_count + 1)[1:]  # Bin 0 counts the unlabeled rows.

    def build_indicator_matrix(self, targets: np.ndarray, class_indices: range) -> np.ndarray:
        return targets[:, None] == np.array(class_indices)

    def compute_prior(self, targets: np.ndarray, class_count: int) -> np.ndarray:
        counts = np.maximum(self.count_classes(targets, class_count), 0.5)
        return counts / counts.sum()

    def compute_row_weights(self, targets: np.ndarray, class_weights: np.ndarray) -> np.ndarray:
        return np.append(class_weights, 1)[targets]  # NO_CLASS indexes the appended 1.

    def reorder_targets(self, targets: np.ndarray, new_indices: np.ndarray) -> np.ndarray:
        return np.append(new_indices, NO_CLASS)[targets]

    def apply_activation(self, logits: np.ndarray) -> np.ndarray:
        from scipy.special import softmax

        return softmax(logits, axis=1)

    def invert_activation(self, probabilities: np.ndarray, epsilon: float) -> np.ndarray:
        return np.log(probabilities + epsilon)

    def compute_log_partition(self, logits: np.ndarray) -> np.ndarray:
        from scipy.special import logsumexp

        return logsumexp(logits, axis=1)

    def compute_class_logit(self, logits: np.ndarray, class_index: int) -> np.ndarray:
        return logits[:, class_index] - logits.mean(1)

    def get_target_probabilities(self, probabilities: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return probabilities[np.arange(len(targets)), targets]

    def predict_targets(self, scores: np.ndarray, threshold: float = 0.0) -> np.ndarray:
        return scores.argmax(1)

    def fit_scaling(self, logits: np.ndarray, targets: np.ndarray, weights: np.ndarray, prior: np.ndarray) -> Scaling:
        from wenlei.calibration.scaling import fit_scaling, solve_softmax_scaling

        return fit_scaling(solve_softmax_scaling, logits, targets, weights, prior)

    def fit_thresholds(
        self,
        calibration: Calibration,
        output: ModelOutput,
        targets: np.ndarray,
        min_precision: float | None,
        weights: np.ndarray | None = None,
    ) -> Calibration:
        from wenlei.calibration.thresholds import find_precision_threshold

        if min_precision is None:
            return calibration
        is_used = output.has_known_features if weights is None else output.has_known_features & (weights > 0)
        probabilities = self.create_decision_rule(calibration).compute_probabilities(output.take(is_used))
        is_correct = probabilities.argmax(1) == targets[is_used]
        threshold = find_precision_threshold(probabilities.max(1), is_correct, min_precision)
        return calibration.model_copy(update={"abstain_below": threshold})

    def create_decision_rule(
        self,
        calibration: Calibration,
        min_labels: int = 0,
        max_labels: int | None = None,
        options: DecisionOptions = DEFAULT_OPTIONS,
    ) -> DecisionRule:
        return SingleLabelDecisionRule(calibration, options)

    def decode_predictions(self, rule: DecisionRule, output: ModelOutput, label_lookup: np.ndarray) -> Predictions:
        probabilities = rule.compute_probabilities(output)
        predicted = rule.select_labels(probabilities, output)
        most_probable = probabilities.argmax(1) if NO_CLASS in predicted else predicted
        scores = self.get_target_probabilities(probabilities, most_probable)
        return Predictions(label_lookup[predicted].tolist(), scores, probabilities)

    def decode_labels(self, rule: DecisionRule, output: ModelOutput, label_lookup: np.ndarray) -> list[Any]:
        return label_lookup[rule.select_labels(rule.compute_probabilities(output), output)].tolist()

    def find_errors(
        self, rule: DecisionRule, output: ModelOutput, targets: np.ndarray, may_abstain: np.ndarray | bool = False
    ) -> np.ndarray:
        probabilities = rule.compute_probabilities(output)
        predicted = rule.select_labels(probabilities, output)
        return np.where(may_abstain, rule.select_labels_without_abstention(probabilities, output), predicted) != targets

    def compute_metrics(self, predicted: np.ndarray, targets: np.ndarray) -> dict[str, float]:
        return {"accuracy": float((predicted == targets).mean())}

    def compute_validation_metrics(
        self, rule: DecisionRule, output: ModelOutput, targets: np.ndarray
    ) -> dict[str, float]:
        probabilities = rule.compute_probabilities(output)
        metrics = self.compute_metrics(probabilities.argmax(1), targets)
        if rule.can_abstain:
            predicted = rule.select_labels(probabilities, output)
            is_answered = predicted != NO_CLASS
            metrics["precision"] = float((predicted == targets).sum() / max(is_answered.sum(), 1))
            metrics["answered"] = float(is_answered.mean())
        return metrics
