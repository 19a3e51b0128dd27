"""Covariate shift correction: importance weights from density ratios, and sampling in proportion to them."""

from __future__ import annotations

import logging

import numpy as np

from wenlei.data_quality.checks.distribution_shift import MAX_UNSHIFTED_AUC
from wenlei.data_quality.domain_classifier import DomainClassifierResult

logger = logging.getLogger(__name__)

_MIN_DENSITY_RATIO = 1e-3
_MAX_DENSITY_RATIO = 10
_MIN_OVERLAP = 0.2
_MIN_REWEIGHTING_AUC = (0.5 + MAX_UNSHIFTED_AUC) / 2
_SCALE_ITERATIONS = 30


def compute_importance_weights(classifier_result: DomainClassifierResult) -> np.ndarray:
    """Return a weight for each source row, with a mean of 1.

    The weights are uniform if the sets are already similar or barely overlap. Reweighting would then only reduce the
    effective sample size.
    """
    ratios = classifier_result.density_ratios.clip(_MIN_DENSITY_RATIO, _MAX_DENSITY_RATIO)
    # The mean ratio estimates the fraction of the target distribution that the source covers.
    if ratios.mean() < _MIN_OVERLAP:
        logger.warning("Few rows resemble the texts of `like`, so all rows are kept and only normalized.")
    elif classifier_result.auc > _MIN_REWEIGHTING_AUC:
        return ratios / ratios.mean()
    return np.ones(len(ratios))


def compute_effective_sample_size(weights: np.ndarray) -> float:
    """Return Kish's effective sample size."""
    return float(weights.sum() ** 2 / (weights**2).sum())


def sample_by_weight(weights: np.ndarray, expected_count: float, seed: int) -> np.ndarray:
    """Return the mask of a Poisson sample, in which a row has the probability ``min(scale * weight, 1)``."""
    scale = expected_count / weights.sum()
    for _ in range(_SCALE_ITERATIONS):  # Fixed-point iteration, which compensates for the cap at 1.
        scale *= expected_count / np.minimum(scale * weights, 1).sum()
    return np.random.default_rng(seed).random(len(weights)) < scale * weights
