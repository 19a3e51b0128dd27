"""Converting logits to calibrated probabilities, and probabilities to predicted labels."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from wenlei.calibration.decision_options import DEFAULT_OPTIONS, DecisionOptions
from wenlei.calibration.out_of_scope import OutOfScopeScorer
from wenlei.calibration.parameters import Calibration, apply_calibration
from wenlei.data.examples import NO_CLASS
from wenlei.errors import WenleiError
from wenlei.protocols import ModelOutput
from wenlei.utils.parallel import kernel

#: Keeps ``exp`` within the range of normal float32 values.
_MAX_EXPONENT = 80.0
_NO_OUT_OF_SCOPE_SCORE_MESSAGE = (
    "This model has no out-of-scope score: it was saved in model format 1, or trained without validation rows. "
    "To get one, train it again with its recipe.toml as `config`, and with `dev` if no row can be held out."
)


class DecisionRule(ABC):
    """Applies a ``Calibration``. Create one with ``ClassificationTask.create_decision_rule``."""

    is_multilabel: ClassVar[bool]

    def __init__(self, calibration: Calibration, options: DecisionOptions = DEFAULT_OPTIONS) -> None:
        self.calibration = calibration
        self.options = options
        #: The lowest probability at which a label is predicted, or None.
        self.min_score = calibration.abstain_below if options.min_score is None else options.min_score
        self.can_abstain = self.min_score is not None or options.max_out_of_scope is not None
        self._shifts = np.array(calibration.shifts)
        #: Adding these to raw logits ranks the classes by their calibrated probabilities.
        self.logit_offsets = self._shifts / calibration.scale
        self.out_of_scope_scorer = (
            None
            if calibration.out_of_scope is None
            else OutOfScopeScorer(calibration.out_of_scope, self.is_multilabel, self.logit_offsets)
        )
        if options.max_out_of_scope is not None:
            self.require_out_of_scope_scorer()
        self._prior = np.array(calibration.prior)
        self._scaling_arguments = (calibration.scale, self._shifts, calibration.knee, calibration.bend)

    def compute_probabilities(self, output: ModelOutput) -> np.ndarray:
        """Return calibrated probabilities (rows, classes). A row gets closer to the prior the more novel it is."""
        values = apply_calibration(np.ascontiguousarray(output.logits, np.float32), *self._scaling_arguments)
        _apply_activation_in_place(values, output.has_known_features, self._prior, self.is_multilabel)
        if self.out_of_scope_scorer is not None and output.novelty is not None:
            self.out_of_scope_scorer.shrink_probabilities(values, output, self._prior)
        return values

    def compute_out_of_scope_scores(self, output: ModelOutput) -> np.ndarray:
        """Return, for each row, the fraction of held-out rows that look more in scope."""
        return self.require_out_of_scope_scorer().compute_scores(output)

    def require_out_of_scope_scorer(self) -> OutOfScopeScorer:
        if self.out_of_scope_scorer is None:
            raise WenleiError(_NO_OUT_OF_SCOPE_SCORE_MESSAGE)
        return self.out_of_scope_scorer

    def find_in_scope_rows(self, output: ModelOutput) -> np.ndarray:
        """Return whether each row passes ``max_out_of_scope``. Without that option, every row does."""
        if self.options.max_out_of_scope is None:
            return np.ones(len(output.logits), np.bool_)
        return self.compute_out_of_scope_scores(output) <= self.options.max_out_of_scope

    @abstractmethod
    def select_labels(self, probabilities: np.ndarray, output: ModelOutput) -> np.ndarray:
        """Return the predictions in the form of the task's targets."""

    @abstractmethod
    def select_labels_without_abstention(self, probabilities: np.ndarray, output: ModelOutput) -> np.ndarray:
        """Return ``select_labels`` as if ``abstain_below`` and the options were not set."""

    @abstractmethod
    def compute_decision_offsets(self) -> np.ndarray:
        """Return the offsets to subtract from raw logits so that their argmax, or their sign, is the prediction."""


class SingleLabelDecisionRule(DecisionRule):
    """Predicts the index of the most probable class, or ``NO_CLASS`` to abstain."""

    is_multilabel = False

    def select_labels(self, probabilities: np.ndarray, output: ModelOutput) -> np.ndarray:
        class_indices = probabilities.argmax(1)
        if not self.can_abstain:
            return class_indices
        is_confident = self.min_score is None or output.has_known_features & (probabilities.max(1) >= self.min_score)
        return np.where(self.find_in_scope_rows(output) & is_confident, class_indices, NO_CLASS)

    def select_labels_without_abstention(self, probabilities: np.ndarray, output: ModelOutput) -> np.ndarray:
        return probabilities.argmax(1)

    def compute_decision_offsets(self) -> np.ndarray:
        return -self.logit_offsets


class MultiLabelDecisionRule(DecisionRule):
    """Predicts an indicator matrix of the classes that reach their thresholds, within limits on their number."""

    is_multilabel = True

    def __init__(
        self,
        calibration: Calibration,
        min_labels: int = 0,
        max_labels: int | None = None,
        options: DecisionOptions = DEFAULT_OPTIONS,
    ) -> None:
        super().__init__(calibration, options)
        self._thresholds = np.array(calibration.thresholds)
        self._min_labels = min_labels
        self._max_labels = max_labels

    def select_labels(self, probabilities: np.ndarray, output: ModelOutput) -> np.ndarray:
        is_selected = self.select_labels_without_abstention(probabilities, output)
        if not self.can_abstain:
            return is_selected
        return is_selected & (probabilities >= (self.min_score or 0)) & self.find_in_scope_rows(output)[:, None]

    def select_labels_without_abstention(self, probabilities: np.ndarray, output: ModelOutput) -> np.ndarray:
        if self.out_of_scope_scorer is not None and output.novelty is not None:
            # Shrinkage lowers scores only. Otherwise, a few unfamiliar words would remove correct labels.
            probabilities = self.compute_probabilities(output._replace(novelty=None))
        is_selected = self._apply_thresholds(probabilities) & output.has_known_features[:, None]
        if not self._min_labels and not self._max_labels:
            return is_selected
        # Adding the mask ranks every class that reaches its threshold above every class that does not.
        ranks = np.argsort(-(probabilities + is_selected), axis=1, kind="stable").argsort(1)
        return (is_selected | (ranks < self._min_labels)) & (ranks < (self._max_labels or len(self._prior)))

    def compute_decision_offsets(self) -> np.ndarray:
        """Return the raw logit at which each class reaches its threshold, by inverting ``apply_calibration``."""
        calibration = self.calibration
        thresholds = np.clip(self._thresholds, 1e-12, 1 - 1e-12)
        offsets = (np.log(thresholds / (1 - thresholds)) - self._shifts) / calibration.scale
        excess = np.maximum(offsets - calibration.knee, 0)
        return offsets - excess + excess / (1 + calibration.bend / calibration.scale)

    def _apply_thresholds(self, probabilities: np.ndarray) -> np.ndarray:
        return probabilities >= self._thresholds


@kernel
def _apply_activation_in_place(
    values: np.ndarray, has_known_features: np.ndarray, prior: np.ndarray, is_multilabel: bool
) -> None:
    """Replace calibrated logits with probabilities. ``exp`` runs in float32, which is faster."""
    class_count = len(prior)
    for row in range(len(values)):
        if not has_known_features[row]:
            for index in range(class_count):
                values[row, index] = prior[index]
        elif is_multilabel:
            for index in range(class_count):
                values[row, index] = 1 / (1 + np.exp(np.float32(min(-values[row, index], _MAX_EXPONENT))))
        else:
            max_logit, total = -1e30, 0.0
            for index in range(class_count):
                max_logit = max(max_logit, values[row, index])
            for index in range(class_count):
                values[row, index] = np.exp(np.float32(max(values[row, index] - max_logit, -_MAX_EXPONENT)))
                total += values[row, index]
            for index in range(class_count):
                values[row, index] /= total
