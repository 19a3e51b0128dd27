"""Fitting decision thresholds on validation rows."""

from __future__ import annotations

import logging
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from wenlei.metrics import compute_wilson_interval

logger = logging.getLogger(__name__)

_ONE_SIDED_95_Z = 1.645
# Per-class thresholds are searched on a grid around the global threshold.
# Distances are in standard deviations of the validation logits.
_GRID_STEPS_PER_SIDE = 40
_GRID_STEP_SIZE = 0.05
_THRESHOLD_PRIOR_STD = 0.6  # Gaussian prior that shrinks each threshold towards the global one.
#: Times the square root of a class's support, this is the gain in rows that counts as sampling noise.
_GAIN_NOISE_FACTOR = 0.1
#: The global threshold is searched among the highest logits: this many for each positive label.
_CANDIDATES_PER_POSITIVE = 20


class _ThresholdCurve(NamedTuple):
    """Each distinct score in descending order, with the counts of the items that score at least as high."""

    thresholds: np.ndarray
    predicted_counts: np.ndarray
    true_positive_counts: np.ndarray


def find_precision_threshold(
    confidence: np.ndarray, is_correct: np.ndarray, min_precision: float, is_new: np.ndarray | None = None
) -> float:
    """Return the lowest threshold at which the 95 % lower bound on precision reaches ``min_precision``.

    If there is none, log a warning and return the threshold with the highest lower bound.

    An item for which ``is_new`` is false replaces a more confident prediction, as a child replaces its parent. Its
    ``is_correct`` is the change in the number of correct predictions: 0 or -1.
    """
    curve = _compute_threshold_curve(confidence, is_correct, is_new)
    lower_bounds, _ = compute_wilson_interval(curve.true_positive_counts, curve.predicted_counts, _ONE_SIDED_95_Z)
    is_sufficient = lower_bounds >= min_precision
    if is_sufficient.any():
        return float(curve.thresholds[is_sufficient][-1])
    logger.warning(
        "`min_precision=%g` cannot be reached: on %d validation predictions, the highest 95%% lower bound on "
        "precision is %.3f, so the threshold is set there. Add rows or correct mislabeled ones to raise it.",
        min_precision,
        curve.predicted_counts.max(initial=0),
        lower_bounds.max(initial=0),
    )
    return float(curve.thresholds[lower_bounds.argmax()]) if len(curve.thresholds) else 0.0


def fit_logit_thresholds(logits: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return a logit threshold for each class of multi-label data, to maximize micro and macro F1 together.

    The optimum of a class with few rows is mostly noise. Each threshold is therefore a mean over a grid around the
    best global threshold, weighted by the F1 gain and by a Gaussian prior.
    """
    class_count = logits.shape[1]
    step_size = _GRID_STEP_SIZE * (float(logits.std()) or 1.0)
    global_threshold = _find_global_threshold(logits.ravel(), targets.ravel())
    grid_steps = np.arange(-_GRID_STEPS_PER_SIDE, _GRID_STEPS_PER_SIDE + 1)
    # A logit's bin is the number of grid thresholds that it reaches.
    bins = np.floor((logits - global_threshold) / step_size) + _GRID_STEPS_PER_SIDE + 1
    bins = np.clip(bins, 0, len(grid_steps)).astype(np.int64)
    histogram_indices = (bins * class_count + np.arange(class_count)).ravel()

    def sum_above_thresholds(values: np.ndarray) -> np.ndarray:
        """Return the weighted sum (grid steps, classes) of ``values`` over the logits that reach each threshold."""
        weighted_values = (values * weights[:, None]).ravel()
        histogram = np.bincount(histogram_indices, weighted_values, (len(grid_steps) + 1) * class_count)
        return histogram.reshape(-1, class_count)[:0:-1].cumsum(0)[::-1]

    predicted = sum_above_thresholds(np.ones_like(targets))
    true_positives = sum_above_thresholds(targets)
    support = weights @ targets
    best_micro_f1 = (2 * true_positives.sum(1) / (predicted.sum(1) + support.sum() + 1e-9)).max()
    # Both gains are measured in rows. One row of a small class changes macro F1 more.
    class_sizes = predicted[_GRID_STEPS_PER_SIDE] + support + 2
    micro_gain = 2 * true_positives - best_micro_f1 * predicted
    macro_gain = class_sizes * 2 * true_positives / (predicted + support + 1e-9)
    gain = (class_sizes * micro_gain + class_sizes.mean() * macro_gain) / (class_sizes + class_sizes.mean())
    log_prior = -((grid_steps[:, None] * _GRID_STEP_SIZE / _THRESHOLD_PRIOR_STD) ** 2) / 2
    log_posterior = gain / (_GAIN_NOISE_FACTOR * np.sqrt(support + 4)) + log_prior
    return global_threshold + step_size * (grid_steps @ softmax(log_posterior, axis=0))


def _find_global_threshold(logits: np.ndarray, is_positive: np.ndarray) -> float:
    """Return the midpoint between the lowest logit that the best micro F1 includes and the next one."""
    positive_count = is_positive.sum()
    candidate_count = _CANDIDATES_PER_POSITIVE * positive_count
    candidates = np.argpartition(-logits, min(candidate_count, len(logits) - 1))[: candidate_count + 1]
    curve = _compute_threshold_curve(logits[candidates], is_positive[candidates])
    best_index = int((curve.true_positive_counts / (curve.predicted_counts + positive_count)).argmax())
    return float(curve.thresholds[best_index : best_index + 2].mean())


def _compute_threshold_curve(
    scores: np.ndarray, is_positive: np.ndarray, is_new: np.ndarray | None = None
) -> _ThresholdCurve:
    order = np.argsort(-scores)
    last_indices = np.flatnonzero(np.diff(scores[order], append=-np.inf))  # The last of each run of equal scores.
    predicted_counts = last_indices + 1 if is_new is None else np.cumsum(is_new[order])[last_indices]
    return _ThresholdCurve(scores[order][last_indices], predicted_counts, np.cumsum(is_positive[order])[last_indices])
