"""Fitting an ``OutOfScopeCalibration`` on held-out rows, all of which are in scope."""

from __future__ import annotations

import numpy as np

from wenlei.calibration.decision_rule import DecisionRule
from wenlei.calibration.out_of_scope import OutOfScopeCalibration, OutOfScopeScorer, compute_margins, find_top_classes
from wenlei.protocols import ModelOutput, NoveltySignal

#: The weight of each standardized signal, relative to that of the standardized margin.
_SIGNAL_WEIGHTS = {
    NoveltySignal.UNKNOWN_FRACTION: 0.4,
    NoveltySignal.CENTROID_DISTANCE: 1.0,
    NoveltySignal.EXAMPLE_SIMILARITY: 0.75,
}
#: Keeps a signal that hardly varies on the held-out rows, as on text from templates, from amplifying small changes.
_MIN_SIGNAL_STDS = {
    NoveltySignal.UNKNOWN_FRACTION: 0.05,
    NoveltySignal.CENTROID_DISTANCE: 0.05,
    NoveltySignal.EXAMPLE_SIMILARITY: 0.2,
}
_MIN_MARGIN_STD = 0.05
_QUANTILE_COUNT = 201
#: A class gets an offset if the median raw score of at least this many rows is above this quantile of all rows.
_MIN_OFFSET_ROWS, _MIN_OFFSET_QUANTILE = 3, 0.85
#: The candidates for ``shrinkage_threshold``, in standard deviations of novelty.
_SHRINKAGE_THRESHOLDS = np.geomspace(1, 32, 31)
#: Shrinkage may lower the total log-likelihood of the held-out rows by this much: about the 95 % critical value of a
#: likelihood-ratio test with one degree of freedom.
_MAX_LOG_LIKELIHOOD_LOSS = 2.0
_PROBABILITY_EPSILON = 1e-9


def fit_out_of_scope(rule: DecisionRule, output: ModelOutput, is_positive: np.ndarray) -> OutOfScopeCalibration:
    """Standardize the signals, record the score's quantiles, and choose how early probabilities shrink.

    Args:
        rule: The calibrated decision rule, without an out-of-scope calibration.
        output: The output for the held-out rows, with its novelty signals.
        is_positive: The indicator matrix of their labels.
    """
    assert output.novelty is not None
    signals = output.novelty.astype(np.float64)
    weights = np.array([_SIGNAL_WEIGHTS[signal] for signal in NoveltySignal])
    min_novelty_std = weights[signals.any(0)].max(initial=weights.min())  # A signal that the model lacks is zero.
    weights /= np.maximum(signals.std(0), [_MIN_SIGNAL_STDS[signal] for signal in NoveltySignal])
    novelty_std = max((signals @ weights).std(), min_novelty_std)
    margins = compute_margins(output.logits, rule.is_multilabel)
    margin_std = max(float(margins.std()), _MIN_MARGIN_STD)
    calibration = OutOfScopeCalibration(
        novelty_means=signals.mean(0).tolist(),
        novelty_weights=(weights / novelty_std).tolist(),
        margin_weight=1 / (margin_std * novelty_std),
        max_margin=float(margins.max()),
        quantiles=[0.0],
        shrinkage_threshold=_SHRINKAGE_THRESHOLDS[0],
    )
    scorer = OutOfScopeScorer(calibration, rule.is_multilabel, rule.logit_offsets)
    # A class that resembles the user's out-of-scope examples must not get an offset for that.
    example_terms = scorer.standardize_signals(signals)[:, NoveltySignal.EXAMPLE_SIMILARITY]
    raw_scores = scorer.compute_raw_scores(output) - example_terms
    class_offsets = _fit_class_offsets(raw_scores, find_top_classes(output.logits, rule.logit_offsets), is_positive)
    calibration = calibration.model_copy(update={"class_offsets": class_offsets})
    scorer = OutOfScopeScorer(calibration, rule.is_multilabel, rule.logit_offsets)
    quantiles = np.quantile(scorer.compute_raw_scores(output), np.linspace(0, 1, _QUANTILE_COUNT))
    calibration = calibration.model_copy(update={"quantiles": quantiles.tolist()})
    is_affected = scorer.standardize_signals(signals).sum(1) > _SHRINKAGE_THRESHOLDS[0]
    threshold = _find_shrinkage_threshold(calibration, rule, output.take(is_affected), is_positive[is_affected])
    return calibration.model_copy(update={"shrinkage_threshold": threshold})


def _fit_class_offsets(raw_scores: np.ndarray, top_indices: np.ndarray, is_positive: np.ndarray) -> list[float]:
    """Return offsets that give the correctly classified rows of each atypical class the median of all rows.

    A rare class has low margins and many unknown features. Without an offset, it would make up most rejected rows.
    """
    median, max_class_median = np.quantile(raw_scores, [0.5, _MIN_OFFSET_QUANTILE])
    is_correct = is_positive[np.arange(len(top_indices)), top_indices]
    offsets = np.zeros(is_positive.shape[1])
    for class_index in np.flatnonzero(np.bincount(top_indices[is_correct]) >= _MIN_OFFSET_ROWS):
        class_median = np.median(raw_scores[is_correct & (top_indices == class_index)])
        if class_median > max_class_median:
            offsets[class_index] = class_median - median
    return np.trim_zeros(offsets, "b").tolist()


def _find_shrinkage_threshold(
    calibration: OutOfScopeCalibration, rule: DecisionRule, output: ModelOutput, is_positive: np.ndarray
) -> float:
    """Return the lowest threshold at which the held-out rows are no evidence against shrinkage."""

    def compute_log_likelihood(probabilities: np.ndarray) -> float:
        if rule.is_multilabel:
            return np.log(np.where(is_positive, probabilities, 1 - probabilities) + _PROBABILITY_EPSILON).sum()
        return np.log(probabilities[is_positive] + _PROBABILITY_EPSILON).sum()

    probabilities, prior = rule.compute_probabilities(output), np.array(rule.calibration.prior)
    min_log_likelihood = compute_log_likelihood(probabilities) - _MAX_LOG_LIKELIHOOD_LOSS
    for threshold in _SHRINKAGE_THRESHOLDS.tolist():
        candidate, shrunk = calibration.model_copy(update={"shrinkage_threshold": threshold}), probabilities.copy()
        OutOfScopeScorer(candidate, rule.is_multilabel, rule.logit_offsets).shrink_probabilities(shrunk, output, prior)
        if compute_log_likelihood(shrunk) >= min_log_likelihood:
            break
    return threshold
