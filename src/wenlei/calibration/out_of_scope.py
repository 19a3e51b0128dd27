"""The out-of-scope score, and the shrinkage of probabilities towards the prior for a text with high novelty.

The score combines the model's margin with the ``NoveltySignal`` values. Shrinkage follows the novelty alone, since the
probabilities already reflect the margin, but a text with an ordinary score is exempt.
"""

from __future__ import annotations

import numpy as np
from pydantic import BaseModel, ConfigDict

from wenlei.protocols import ModelOutput
from wenlei.utils.parallel import kernel

#: The weight of the prior is the square of the novelty above the threshold, up to this maximum.
_MAX_SHRINKAGE = 0.95
#: A text with a lower out-of-scope score is exempt from shrinkage, up to this novelty.
_MIN_SHRUNK_SCORE, _MAX_EXEMPT_NOVELTY = 0.8, 6.0
_MAX_ORDINARY_NOVELTY = 2.0
#: The fraction of the shrinkage that would make another class tie with the most probable one.
_MAX_FRACTION_OF_TIE = 0.99
#: Keeps rounding error from ranking a raw score above all the held-out rows that share it.
_TIE_TOLERANCE = 1e-4


class OutOfScopeCalibration(BaseModel):
    """Statistics of held-out rows. The field names are part of the model format.

    ``novelty = (signals - novelty_means) @ novelty_weights`` has a mean of 0 and a standard deviation of at most 1.
    The raw score is ``novelty - margin_weight * min(margin, max_margin) - class_offsets[top class]``.
    """

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    #: One item for each ``NoveltySignal``.
    novelty_means: list[float]
    novelty_weights: list[float]
    margin_weight: float
    #: One known word in an unrelated text can give a higher margin than any held-out row has, and hide its novelty.
    max_margin: float
    #: One item for each class, up to the last one whose held-out rows have unusually high raw scores.
    class_offsets: list[float] = []
    #: Equally spaced quantiles of the raw score, from its minimum to its maximum.
    quantiles: list[float]
    #: The novelty above which probabilities shrink towards the prior.
    shrinkage_threshold: float

    def rescale_margin(self, factor: float) -> OutOfScopeCalibration:
        """Return the calibration for a model whose logits have been divided by ``factor``."""
        return self.model_copy(
            update={"margin_weight": self.margin_weight * factor, "max_margin": self.max_margin / factor}
        )


class OutOfScopeScorer:
    """Applies an ``OutOfScopeCalibration``. A row's top class is the argmax of ``logits + logit_offsets``."""

    def __init__(self, calibration: OutOfScopeCalibration, is_multilabel: bool, logit_offsets: np.ndarray) -> None:
        self.calibration = calibration
        self._is_multilabel = is_multilabel
        self._means = np.array(calibration.novelty_means)
        self._weights = np.array(calibration.novelty_weights)
        self._quantiles = np.array(calibration.quantiles, np.float64)
        self._class_offsets = np.array(calibration.class_offsets, np.float64)
        self._logit_offsets = logit_offsets
        self._shrinkage_parameters = (
            self._means,
            self._weights,
            calibration.margin_weight,
            calibration.max_margin,
            self._class_offsets,
            logit_offsets,
            calibration.shrinkage_threshold,
            calibration.quantiles[int(_MIN_SHRUNK_SCORE * len(self._quantiles))],
        )

    def standardize_signals(self, signals: np.ndarray) -> np.ndarray:
        """Return each signal's contribution to the novelty, (rows, signals)."""
        return ((signals - self._means) * self._weights).astype(np.float32)

    def compute_raw_scores(self, output: ModelOutput) -> np.ndarray:
        assert output.novelty is not None
        calibration, margins = self.calibration, compute_margins(output.logits, self._is_multilabel)
        raw_scores = _combine_signals(
            output.novelty, self._means, self._weights, margins, calibration.margin_weight, calibration.max_margin
        )
        if calibration.class_offsets:
            raw_scores -= _find_class_offsets(output.logits, self._logit_offsets, self._class_offsets)
        return raw_scores

    def find_novel_rows(self, signals: np.ndarray) -> np.ndarray:
        """Return the indices of the rows whose novelty can shrink their probabilities or reject them."""
        min_novelty = min(self.calibration.shrinkage_threshold, _MAX_ORDINARY_NOVELTY)
        return _find_novel_rows(signals, self._means, self._weights, min_novelty)

    def compute_scores(self, output: ModelOutput) -> np.ndarray:
        """Return, for each row, the fraction of held-out rows with a lower raw score."""
        return _interpolate_ranks(self.compute_raw_scores(output), self._quantiles)

    def shrink_probabilities(self, probabilities: np.ndarray, output: ModelOutput, prior: np.ndarray) -> None:
        """Move ``probabilities`` towards ``prior`` in place.

        A single-label row keeps its most probable class, and no multi-label probability rises. Shrinkage therefore
        never causes a label to be predicted.
        """
        assert output.novelty is not None
        _shrink_in_place(
            probabilities, output.logits, output.novelty, prior, self._is_multilabel, *self._shrinkage_parameters
        )


@kernel
def compute_margins(logits: np.ndarray, is_multilabel: bool) -> np.ndarray:
    """Return each row's highest logit. A softmax ignores an offset, so a single-label row's mean is subtracted."""
    row_count, class_count = logits.shape
    margins = np.empty(row_count)
    for row in range(row_count):
        max_logit, total = logits[row, 0], np.float32(0)
        for index in range(class_count):
            max_logit = max(max_logit, logits[row, index])
            total += logits[row, index]
        margins[row] = max_logit if is_multilabel else max_logit - total / class_count
    return margins


@kernel
def find_top_classes(logits: np.ndarray, logit_offsets: np.ndarray) -> np.ndarray:
    """Return the argmax of each row of ``logits + logit_offsets``."""
    top_indices = np.zeros(len(logits), np.int64)
    for row in range(len(logits)):
        max_logit = -np.inf
        for index in range(len(logit_offsets)):
            if logits[row, index] + logit_offsets[index] > max_logit:
                max_logit, top_indices[row] = logits[row, index] + logit_offsets[index], index
    return top_indices


@kernel
def _find_class_offsets(logits: np.ndarray, logit_offsets: np.ndarray, class_offsets: np.ndarray) -> np.ndarray:
    offsets = np.zeros(len(logits))
    for row, top_index in enumerate(find_top_classes(logits, logit_offsets)):
        if top_index < len(class_offsets):
            offsets[row] = class_offsets[top_index]
    return offsets


@kernel
def _find_novel_rows(signals: np.ndarray, means: np.ndarray, weights: np.ndarray, min_novelty: float) -> np.ndarray:
    novelty = _combine_signals(signals, means, weights, np.zeros(len(signals)), 0.0, 0.0)
    return np.flatnonzero(novelty > min_novelty)


@kernel
def _combine_signals(
    signals: np.ndarray,
    means: np.ndarray,
    weights: np.ndarray,
    margins: np.ndarray,
    margin_weight: float,
    max_margin: float,
) -> np.ndarray:
    raw_scores = np.empty(len(margins))
    for row in range(len(margins)):
        raw_scores[row] = -margin_weight * min(margins[row], max_margin)
        for signal in range(len(weights)):
            raw_scores[row] += (signals[row, signal] - means[signal]) * weights[signal]
    return raw_scores


@kernel
def _interpolate_ranks(values: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
    """Return the position of each value among ``quantiles``, from 0 to 1. Among equal quantiles, it is the lowest."""
    ranks, last_index = np.empty(len(values)), len(quantiles) - 1
    for row in range(len(values)):
        value = values[row] - _TIE_TOLERANCE
        # A binary search for the last quantile below `value`, without unpredictable branches.
        lower, count = 0, last_index
        while count > 1:
            half = count // 2
            lower += half * (quantiles[lower + half] < value)
            count -= half
        interval = max(quantiles[lower + 1] - quantiles[lower], 1e-12)
        rank = (lower + max((value - quantiles[lower]) / interval, 0.0)) / last_index
        ranks[row] = min(rank, 1.0)
    return ranks


@kernel
def _shrink_in_place(
    probabilities: np.ndarray,
    logits: np.ndarray,
    signals: np.ndarray,
    prior: np.ndarray,
    is_multilabel: bool,
    means: np.ndarray,
    weights: np.ndarray,
    margin_weight: float,
    max_margin: float,
    class_offsets: np.ndarray,
    logit_offsets: np.ndarray,
    novelty_threshold: float,
    raw_score_threshold: float,
) -> None:
    for row in range(len(probabilities)):
        novelty = 0.0
        for signal in range(len(weights)):
            novelty += (signals[row, signal] - means[signal]) * weights[signal]
        if novelty <= novelty_threshold:  # This is true of most rows, which then need no margin.
            continue
        raw_score = novelty - margin_weight * min(compute_margins(logits[row : row + 1], is_multilabel)[0], max_margin)
        raw_score -= _find_class_offsets(logits[row : row + 1], logit_offsets, class_offsets)[0]
        max_excess = max(raw_score - raw_score_threshold, novelty - _MAX_EXEMPT_NOVELTY, 0.0)
        excess = min(novelty - novelty_threshold, max_excess)
        shrinkage = min(excess**2, _MAX_SHRINKAGE)
        if not is_multilabel:
            top_index = probabilities[row].argmax()
            for index in range(len(prior)):
                if prior[index] > prior[top_index]:
                    lead = probabilities[row, top_index] - probabilities[row, index]
                    shrinkage = min(shrinkage, _MAX_FRACTION_OF_TIE * lead / (lead + prior[index] - prior[top_index]))
        for index in range(len(prior)):
            change = shrinkage * (prior[index] - probabilities[row, index])
            probabilities[row, index] += min(change, 0.0) if is_multilabel else change
