"""Fitting the scale and shifts of logits on validation rows: temperature scaling and Platt scaling."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from wenlei.calibration.parameters import Calibration, apply_calibration

# Few parameters are fitted, so a sample of this many logits, or of the minimum row count, is enough.
_MAX_SAMPLED_LOGITS = 500_000
_MIN_SAMPLED_ROWS = 5_000
#: For standardized logits. The lower bound keeps a small, unrepresentative sample from flattening all probabilities.
_SCALE_BOUNDS = (0.25, 100)
_PRIOR_WEIGHT_BOUNDS = (-3, 3)
_SHIFT_BOUNDS = (-100, 100)
_OPTIMIZER_OPTIONS = {"ftol": 1e-6}


class Scaling(NamedTuple):
    """The result of a scaling fit. See ``Calibration`` for the equation."""

    scale: float
    shifts: np.ndarray
    #: The mean cross-entropy after scaling.
    loss: float
    breakpoint_logit: float = 0.0
    slope_change: float = 0.0

    def apply(self, logits: np.ndarray) -> np.ndarray:
        """Return the calibrated logits as float32."""
        logits = np.ascontiguousarray(logits, np.float32)
        scale, shifts = np.float32(self.scale), self.shifts.astype(np.float32)
        return apply_calibration(logits, scale, shifts, self.breakpoint_logit, self.slope_change)

    def to_calibration(self, prior: np.ndarray) -> Calibration:
        """Return a calibration that has no thresholds yet."""
        return Calibration(
            scale=self.scale,
            shifts=self.shifts.tolist(),
            knee=self.breakpoint_logit,
            bend=self.slope_change,
            prior=prior.tolist(),
        )


#: Takes logits (rows, classes), targets, row weights with a mean of 1, and the class prior.
ScalingSolver = Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray], Scaling]


def fit_scaling(
    solver: ScalingSolver, logits: np.ndarray, targets: np.ndarray, weights: np.ndarray, prior: np.ndarray
) -> Scaling:
    """Run ``solver`` on a sample of the rows with non-zero weight. Without such rows, return the identity."""
    row_indices = np.flatnonzero(weights)
    if not len(row_indices):
        return Scaling(1.0, np.zeros(len(prior)), 0.0)
    sample_size = max(_MIN_SAMPLED_ROWS, _MAX_SAMPLED_LOGITS // len(prior))
    if len(row_indices) > sample_size:
        # A strided sample would be biased if the file cycles through its classes.
        row_indices = np.random.default_rng(0).choice(row_indices, sample_size, replace=False)
    weights = weights[row_indices]
    return solver(logits[row_indices], targets[row_indices], weights / weights.mean(), prior)


def solve_softmax_scaling(logits: np.ndarray, targets: np.ndarray, weights: np.ndarray, prior: np.ndarray) -> Scaling:
    """Fit ``softmax(a * logits + b * log(prior))``. ``b`` corrects a model's bias towards frequent classes."""
    row_count = len(logits)
    standardized = np.ascontiguousarray((logits - logits.mean(1, keepdims=True)).T, np.float32)  # (classes, rows)
    logit_std = float(standardized.std()) or 1.0
    standardized /= logit_std
    # The rows are no evidence about classes that are rarer than all of theirs, such as those of an earlier model.
    log_prior = np.log(np.maximum(prior, prior[targets].min()))
    log_prior = (log_prior - log_prior.mean()).astype(np.float32)
    # Platt's target smoothing. Without it, a few rows with no error would be fitted with probability 1.
    smoothed_target = 1 - 1 / (row_count + 2)
    target_logits = standardized[targets, np.arange(row_count)]
    observed_totals = smoothed_target * np.array([weights @ target_logits, weights @ log_prior[targets]], np.float64)

    def compute_loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        scale, prior_weight = parameters
        scaled = np.float32(scale) * standardized + np.float32(prior_weight) * log_prior[:, None]
        max_logits = scaled.max(0)
        weighted_probabilities = np.exp(np.maximum(scaled - max_logits, -40))
        normalizers = weighted_probabilities.sum(0)
        weighted_probabilities *= weights / normalizers
        expected_totals = np.array(
            [np.vdot(weighted_probabilities, standardized), weighted_probabilities.sum(1) @ log_prior]
        )
        log_partition = weights.astype(np.float64) @ (np.log(normalizers) + max_logits)
        loss = log_partition - observed_totals @ parameters + prior_weight**2
        gradient = expected_totals - observed_totals + [0, 2 * prior_weight]
        return loss / row_count, gradient / row_count

    bounds = [_SCALE_BOUNDS, _PRIOR_WEIGHT_BOUNDS]
    result = minimize(compute_loss_and_gradient, [2.0, 0.0], jac=True, bounds=bounds, options=_OPTIMIZER_OPTIONS)
    scale, prior_weight = result.x
    return Scaling(scale / logit_std, prior_weight * log_prior, result.fun)


def solve_sigmoid_scaling(logits: np.ndarray, targets: np.ndarray, weights: np.ndarray, prior: np.ndarray) -> Scaling:
    """Fit a slope on each side of a breakpoint, a global shift, and an L2-regularized shift for each class.

    Negative labels far outnumber positive ones, so a single slope would fit only the low logits.
    """
    row_count, class_count = len(logits), len(prior)
    logit_std = float(logits.std()) or 1.0
    standardized = (logits / logit_std).astype(np.float32)
    breakpoint_logit = float(np.quantile(standardized, max(0.5, 1 - targets.mean())))
    lower_part = np.minimum(standardized, breakpoint_logit)
    upper_part = np.maximum(standardized - breakpoint_logit, 0)
    # Platt's target smoothing.
    smoothed_targets = np.where(targets, 1 - 1 / (targets.sum() + 2), 1 / ((~targets).sum() + 2)).astype(np.float32)

    def compute_loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        (lower_slope, upper_slope, global_shift), class_shifts = parameters[:3], parameters[3:]
        shifts = (global_shift + class_shifts).astype(np.float32)
        scaled = np.float32(lower_slope) * lower_part + np.float32(upper_slope) * upper_part + shifts
        errors = (expit(scaled) - smoothed_targets) * weights[:, None]
        losses = np.maximum(scaled, 0) + np.log1p(np.exp(-np.abs(scaled))) - smoothed_targets * scaled
        class_errors = errors.sum(0, np.float64)
        shared_gradient = [np.vdot(errors, lower_part), np.vdot(errors, upper_part), class_errors.sum()]
        gradient = np.concatenate([shared_gradient, class_errors + 2 * class_shifts])
        loss = weights @ losses.sum(1, np.float64) + class_shifts @ class_shifts
        return loss / row_count, gradient / row_count

    initial = np.append([1.0, 1.0], np.zeros(class_count + 1))
    bounds = [_SCALE_BOUNDS] * 2 + [_SHIFT_BOUNDS] * (class_count + 1)
    result = minimize(compute_loss_and_gradient, initial, jac=True, bounds=bounds, options=_OPTIMIZER_OPTIONS)
    lower_slope, upper_slope = result.x[:2] / logit_std
    shifts = result.x[2] + result.x[3:]
    return Scaling(lower_slope, shifts, result.fun, breakpoint_logit * logit_std, upper_slope - lower_slope)
