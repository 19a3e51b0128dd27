"""The interface of the tasks that assign classes to whole texts."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from wenlei.calibration.decision_options import DEFAULT_OPTIONS, DecisionOptions
from wenlei.calibration.decision_rule import DecisionRule
from wenlei.calibration.parameters import Calibration
from wenlei.data.dataset import Label
from wenlei.data.examples import normalize_label
from wenlei.protocols import ModelOutput
from wenlei.tasks.base import Task
from wenlei.tasks.outputs import Explanation, LabelScore, OutputSchema, Predictions

if TYPE_CHECKING:
    from wenlei.calibration.scaling import Scaling


class ClassificationTask(Task):
    """Logits and probabilities are (rows, classes). Predicted targets have the same form as ``targets``.

    Methods that only training needs import SciPy when they are called, which keeps it out of prediction.
    """

    is_classification = True
    window_overlap = 1 / 16
    evaluation_fields: ClassVar[tuple[str, ...]] = (
        "accuracy",
        "accuracy_interval",
        "macro_f1",
        "micro_f1",
        "calibration_error",
        "classes",
        "confusions",
        "reliability",
    )
    optional_output_schema: ClassVar[OutputSchema] = {
        "out_of_scope": float,
        "top": list[LabelScore],
        "explanation": Explanation,
    }

    def get_class_key(self, label: Label) -> str:
        return normalize_label(label)

    # Targets

    @abstractmethod
    def list_row_labels(self, row_label: Any) -> list[Label]:
        """Return one item of ``Dataset.labels``, or one prediction, as a list of labels."""

    @abstractmethod
    def compute_label_row_indices(self, labels: Sequence[Any]) -> np.ndarray:
        """Return the row index of each item of ``flatten_labels(labels)``."""

    @abstractmethod
    def find_positive_indices(self, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the row indices and the class indices of all labels in ``targets``, in row order."""

    @abstractmethod
    def decode_target(self, target: Any, classes: Sequence[Label]) -> Any:
        """Return the label, or the list of labels, of one row of ``targets``."""

    @abstractmethod
    def count_classes(self, targets: np.ndarray, class_count: int, weights: np.ndarray | None = None) -> np.ndarray:
        """Return the number of rows of each class or, given row ``weights``, their total weight."""

    @abstractmethod
    def build_indicator_matrix(self, targets: np.ndarray, class_indices: range) -> np.ndarray:
        """Return a boolean matrix (rows, len(class_indices)) of whether each row has each class."""

    @abstractmethod
    def compute_prior(self, targets: np.ndarray, class_count: int) -> np.ndarray:
        """Return each class's relative frequency. A class without rows counts as half a row."""

    @abstractmethod
    def compute_row_weights(self, targets: np.ndarray, class_weights: np.ndarray) -> np.ndarray:
        """Return the largest weight among each row's classes, or 1 for a row without a class."""

    @abstractmethod
    def reorder_targets(self, targets: np.ndarray, new_indices: np.ndarray) -> np.ndarray:
        """Return ``targets`` with class ``i`` moved to index ``new_indices[i]``."""

    # Logits and probabilities

    @abstractmethod
    def apply_activation(self, logits: np.ndarray) -> np.ndarray:
        """Return the softmax or the sigmoid of ``logits``."""

    @abstractmethod
    def invert_activation(self, probabilities: np.ndarray, epsilon: float) -> np.ndarray:
        """Return log probabilities or log odds. ``epsilon`` is added inside each logarithm."""

    @abstractmethod
    def compute_log_partition(self, logits: np.ndarray) -> np.ndarray:
        """Return each row's log normalizer. Cross-entropy is this minus the sum of the target logits."""

    @abstractmethod
    def compute_class_logit(self, logits: np.ndarray, class_index: int) -> np.ndarray:
        """Return each row's logit for one class, without any offset that the activation ignores."""

    @abstractmethod
    def get_target_probabilities(self, probabilities: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Return the lowest probability among each row's classes, or 1 for a row with an empty list of labels."""

    @abstractmethod
    def predict_targets(self, scores: np.ndarray, threshold: float = 0.0) -> np.ndarray:
        """Return uncalibrated predictions: the argmax, or the scores above ``threshold`` (0.5 for probabilities)."""

    # Calibration

    @abstractmethod
    def fit_scaling(self, logits: np.ndarray, targets: np.ndarray, weights: np.ndarray, prior: np.ndarray) -> Scaling:
        """Fit the scale and shifts of the logits that minimize the weighted cross-entropy."""

    @abstractmethod
    def fit_thresholds(
        self,
        calibration: Calibration,
        output: ModelOutput,
        targets: np.ndarray,
        min_precision: float | None,
        weights: np.ndarray | None = None,
    ) -> Calibration:
        """Return ``calibration`` with thresholds fitted on the rows that have known features and a non-zero weight."""

    def fit_calibration(
        self,
        output: ModelOutput,
        targets: np.ndarray,
        weights: np.ndarray,
        prior: np.ndarray,
        min_precision: float | None = None,
    ) -> Calibration:
        """Fit the scaling, the out-of-scope score and then the thresholds on validation rows."""
        scaling = self.fit_scaling(output.logits, targets, weights * output.has_known_features, prior)
        calibration = self.fit_out_of_scope(scaling.to_calibration(prior), output, targets)
        return self.fit_thresholds(calibration, output, targets, min_precision, weights)

    def fit_out_of_scope(self, calibration: Calibration, output: ModelOutput, targets: np.ndarray) -> Calibration:
        """Return ``calibration`` with an out-of-scope score, if ``output`` has novelty signals."""
        from wenlei.calibration.out_of_scope_fitting import fit_out_of_scope

        if output.novelty is None:
            return calibration
        is_positive = self.build_indicator_matrix(targets, range(output.logits.shape[1]))
        out_of_scope = fit_out_of_scope(self.create_decision_rule(calibration), output, is_positive)
        return calibration.model_copy(update={"out_of_scope": out_of_scope})

    @abstractmethod
    def create_decision_rule(
        self,
        calibration: Calibration,
        min_labels: int = 0,
        max_labels: int | None = None,
        options: DecisionOptions = DEFAULT_OPTIONS,
    ) -> DecisionRule:
        """Return the rule that applies ``calibration``. The label limits apply only to multi-label data."""

    # Predictions and metrics

    @abstractmethod
    def decode_predictions(self, rule: DecisionRule, output: ModelOutput, label_lookup: np.ndarray) -> Predictions:
        """Return labels with their scores. ``label_lookup`` is an object array of the classes, followed by None."""

    def decode_labels(self, rule: DecisionRule, output: ModelOutput, label_lookup: np.ndarray) -> list[Any]:
        """Return only the ``prediction`` of ``decode_predictions``."""
        return self.decode_predictions(rule, output, label_lookup).prediction

    def find_answers(
        self, rule: DecisionRule, probabilities: np.ndarray, output: ModelOutput
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the row index and the class index of each label after abstention. In a hierarchy, the node index."""
        return self.find_positive_indices(rule.select_labels(probabilities, output))

    @abstractmethod
    def find_errors(
        self, rule: DecisionRule, output: ModelOutput, targets: np.ndarray, may_abstain: np.ndarray | bool = False
    ) -> np.ndarray:
        """Return whether each row is misclassified. Abstention is an error except where ``may_abstain`` is true.

        ``targets`` may have classes that ``output`` lacks.
        """

    @abstractmethod
    def compute_metrics(self, predicted: np.ndarray, targets: np.ndarray) -> dict[str, float]:
        """Return ``primary_metric`` for predicted targets."""

    @abstractmethod
    def compute_validation_metrics(
        self, rule: DecisionRule, output: ModelOutput, targets: np.ndarray
    ) -> dict[str, float]:
        """Return the metrics of ``Manifest.scores``, with ``primary_metric`` first and computed without abstention.

        ``targets`` may have classes that ``output`` lacks.
        """
