"""Fitting the weights of an ensemble and the thresholds of a cascade on validation rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from wenlei.data.examples import Examples
from wenlei.inference.ensemble import CascadeStage, compute_confidence, select_exit_stage

#: The L2 penalty that shrinks the member weights towards equality, in units of one row's loss.
_L2_PENALTY = 3.0
_MAX_MEMBER_WEIGHT = 10
#: A confidence threshold that no row reaches.
_UNREACHABLE_THRESHOLD = 2.0
#: Accuracy given up for each call to the last member, in the order tried. A negative value defers every row.
_COST_PENALTIES = (*np.geomspace(1, 1e-4, 120), -1)
#: The rows that reach a stage determine its weights, which in turn move its threshold. Two iterations converge.
_CASCADE_ITERATION_COUNT = 2


class EnsembleWeights(NamedTuple):
    #: (members,)
    weights: np.ndarray
    #: The mean penalized cross-entropy.
    loss: float


def fit_ensemble_weights(member_logits: np.ndarray, examples: Examples) -> EnsembleWeights:
    """Fit the non-negative weights of ``member_logits`` (members, rows, classes) that minimize cross-entropy.

    The sum of the weights is unconstrained, so they also calibrate the ensemble.
    """
    task, row_weights = examples.label_space.classification_task, examples.weights
    target_matrix = examples.label_space.build_indicator_matrix(examples.targets)
    equal_weights = np.full(len(member_logits), 1 / len(member_logits))

    def compute_loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = np.tensordot(weights, member_logits, 1)
        row_losses = task.compute_log_partition(logits) - (logits * target_matrix).sum(1)
        logit_gradients = (task.apply_activation(logits) - target_matrix) * row_weights[:, None]
        deviations = weights - equal_weights
        loss = row_weights @ row_losses + _L2_PENALTY * np.square(deviations).sum()
        return loss, np.tensordot(member_logits, logit_gradients, 2) + 2 * _L2_PENALTY * deviations

    bounds = [(0, _MAX_MEMBER_WEIGHT)] * len(equal_weights)
    result = minimize(compute_loss_and_gradient, equal_weights, jac=True, bounds=bounds, options={"ftol": 1e-7})
    return EnsembleWeights(result.x, result.fun / max(row_weights.sum(), 1))


def compute_stage_logits(member_logits: np.ndarray, stage_weights: Sequence[Sequence[float]]) -> np.ndarray:
    """Return logits (stages, rows, classes). Each stage has one weight for each of the first members."""
    return np.array([np.tensordot(weights, member_logits[: len(weights)], 1) for weights in stage_weights])


def fit_cascade(
    member_logits: np.ndarray,
    is_familiar: np.ndarray,
    examples: Examples,
    costs: Sequence[float],
    min_accuracy: float,
) -> list[CascadeStage]:
    """Return the cheapest stages that reach ``min_accuracy``. Stage ``i`` combines members 0 to ``i``.

    Args:
        member_logits: (members, rows, classes), ordered from the cheapest member.
        is_familiar: (stages, rows), from ``find_familiar_rows``.
        examples: The validation rows, which are single-label.
        costs: Each member's seconds per text.
        min_accuracy: The required accuracy on ``examples``.
    """
    stage_count, row_indices = len(member_logits), np.arange(len(examples))
    relative_costs = np.divide(costs, costs[-1])
    exit_stages = np.full(len(examples), stage_count - 1)

    def fit_stage_weights(stage_index: int) -> list[float]:
        reaching_indices = np.flatnonzero(exit_stages >= stage_index)
        logits = member_logits[: stage_index + 1, reaching_indices]
        return fit_ensemble_weights(logits, examples.take(reaching_indices)).weights.tolist()

    ensemble_probabilities = softmax(np.tensordot(fit_stage_weights(stage_count - 1), member_logits, 1), 1)
    for _ in range(_CASCADE_ITERATION_COUNT):
        stage_weights = [fit_stage_weights(stage_index) for stage_index in range(stage_count)]
        stage_logits = compute_stage_logits(member_logits, stage_weights)
        confidence = np.array([compute_confidence(logits) for logits in stage_logits])
        predicted = stage_logits.argmax(2)
        # Measured accuracy is the requirement, but it depends on few rows. The accuracy that the full ensemble expects
        # has lower variance, so both are constrained.
        is_correct = predicted == examples.targets
        expected_accuracy = ensemble_probabilities[row_indices, predicted]
        max_accuracy_drop = max(is_correct[-1].mean() - min_accuracy, 0)
        for cost_penalty in _COST_PENALTIES:
            penalties = cost_penalty * relative_costs
            thresholds = _fit_exit_thresholds(confidence, is_familiar, expected_accuracy, penalties)
            exit_stages = select_exit_stage(confidence, thresholds, is_familiar)
            accuracy_drop = max(
                accuracy[-1].mean() - accuracy[exit_stages, row_indices].mean()
                for accuracy in (is_correct, expected_accuracy)
            )
            if accuracy_drop <= max_accuracy_drop:
                break
    stage_weights[-1] = fit_stage_weights(stage_count - 1)
    return list(map(CascadeStage, stage_weights, thresholds.tolist()))


def _fit_exit_thresholds(
    confidence: np.ndarray, is_familiar: np.ndarray, expected_accuracy: np.ndarray, penalties: np.ndarray
) -> np.ndarray:
    """Maximize expected accuracy minus the ``penalties`` (stages,) of the stages run, by backward induction.

    The other arrays are (stages, rows).
    """
    thresholds = np.zeros(len(confidence))
    deferral_utility = expected_accuracy[-1]
    for stage in reversed(range(len(confidence) - 1)):
        deferral_utility = deferral_utility - penalties[stage + 1]
        order = np.argsort(-confidence[stage])
        order = order[is_familiar[stage, order]]  # The other rows are deferred at any threshold.
        cumulative_gains = np.cumsum((expected_accuracy[stage] - deferral_utility)[order])
        exit_count = int(np.append(0, cumulative_gains).argmax())
        thresholds[stage] = confidence[stage, order[exit_count - 1]] if exit_count else _UNREACHABLE_THRESHOLD
        exits = (confidence[stage] >= thresholds[stage]) & is_familiar[stage]
        deferral_utility = np.where(exits, expected_accuracy[stage], deferral_utility)
    return thresholds
