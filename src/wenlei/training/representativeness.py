"""Testing whether rows are a random sample of what a trained model was validated on."""

from __future__ import annotations

import numpy as np
from scipy.stats import chisquare

from wenlei.data.examples import Examples
from wenlei.inference.model import Model
from wenlei.protocols import ModelOutput
from wenlei.tasks import ClassificationTask, get_span_task
from wenlei.training.model_builder import get_primary_score

MIN_SAMPLE_ROWS = 30
#: Differences in score, and in total variation distance between class distributions, that count as no difference.
_SCORE_TOLERANCE, _DISTRIBUTION_TOLERANCE = 0.03, 0.2
_SIGNIFICANCE_LEVEL = 0.001
#: The prior mass of the classes in a shifted sample, as a fraction of that expected in a random sample.
_MIN_CLASS_COVERAGE = 0.75


def find_new_class_rows(model: Model, examples: Examples) -> np.ndarray:
    """Return whether each row has a class, label or entity type that ``model`` lacks."""
    return model.label_space.task.find_new_class_rows(examples.targets, model.classes_)


def compute_score(model: Model, examples: Examples, output: ModelOutput | None = None) -> float:
    """Return the task's primary metric. ``output`` replaces the model's own output for ``examples``."""
    task = model.label_space.task
    if not isinstance(task, ClassificationTask):
        return get_span_task(model.task).evaluate_predictor(model.span_predictor, examples)[task.primary_metric]
    output = output or model.compute_logits(examples.texts, examples.pairs)
    return task.compute_validation_metrics(model.decision_rule, output, examples.targets)[task.primary_metric]


def is_representative(model: Model, examples: Examples, *, allow_shift: bool = False) -> bool:
    """Return whether the model's score on ``examples``, and their class distribution, are as in its validation.

    ``examples`` must be unseen rows of the model's classes. With ``allow_shift``, they may come from another
    distribution, and fail only if they lack most classes or if the score is below half of the validation score.
    """
    row_count, manifest = len(examples), model.manifest
    if row_count < MIN_SAMPLE_ROWS:
        return False
    if manifest.calibration and not _matches_prior(np.array(manifest.calibration.prior), examples, allow_shift):
        return False
    score, expected = compute_score(model, examples), get_primary_score(model)
    if expected is None:
        expected = _estimate_score(model, examples)
    if allow_shift:
        return score >= expected / 2
    variance = max(expected * (1 - expected), 0.01) * (1 / row_count + 1 / (manifest.held_out_rows or row_count))
    return bool(abs(score - expected) <= _SCORE_TOLERANCE + 2 * np.sqrt(variance))


def _estimate_score(model: Model, examples: Examples) -> float:
    """Return the mean confidence, which estimates the score of a calibrated model that has no validation score."""
    confidences = model.predict_with_scores(examples.texts, examples.pairs).score
    return float(np.mean(values)) if len(values := np.hstack(list(confidences))) else 1.0


def _matches_prior(prior: np.ndarray, examples: Examples, allow_shift: bool) -> bool:
    counts = examples.label_space.count_classes(examples.targets)[: len(prior)]
    if not counts.any():
        return False
    prior = prior / prior.sum()
    if allow_shift:
        expected_coverage = prior @ (1 - (1 - prior) ** counts.sum())
        return bool(prior[counts > 0].sum() > _MIN_CLASS_COVERAGE * expected_coverage)
    distance = np.abs(counts / counts.sum() - prior).sum() / 2
    return bool(
        distance <= _DISTRIBUTION_TOLERANCE or chisquare(counts, prior * counts.sum()).pvalue > _SIGNIFICANCE_LEVEL
    )
