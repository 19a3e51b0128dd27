"""Logits that are calibrated by construction, with targets sampled from them."""

import numpy as np
from scipy.special import expit

from wenlei.protocols import ModelOutput
from wenlei.tasks import get_classification_task

SINGLE_LABEL, MULTI_LABEL = get_classification_task("single-label"), get_classification_task("multi-label")
UNIFORM_PRIOR = np.full(4, 0.25)


def build_output(logits, has_known_features=True):
    return ModelOutput(np.float32(logits), np.broadcast_to(has_known_features, len(logits)).copy())


def sample_single_label(row_count, seed=0):
    rng = np.random.default_rng(seed)
    logits = rng.normal(0, 3, (row_count, 4))
    return logits, (logits + rng.gumbel(size=logits.shape)).argmax(1)


def sample_multi_label(row_count, seed=0):
    rng = np.random.default_rng(seed)
    logits = rng.normal([-1.5, -2.5, -3.5, -4.5], 1.5, (row_count, 4))
    return logits, rng.random(logits.shape) < expit(logits)


def fit_multi_label_calibration(output, targets, min_precision=None):
    return MULTI_LABEL.fit_calibration(output, targets, np.ones(len(targets)), targets.mean(0), min_precision)


def select_labels(task, calibration, output, **label_limits):
    rule = task.create_decision_rule(calibration, **label_limits)
    return rule.select_labels(rule.compute_probabilities(output), output)
