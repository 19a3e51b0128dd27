"""Undersampling of easy rows. A row that a linear model classifies with a large margin teaches a network little."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from wenlei.data.cross_validation import assign_stratified_folds
from wenlei.linear.svm import NgramSVM
from wenlei.linear.training import fit_linear_model
from wenlei.neural.settings import NetworkSettings
from wenlei.protocols import FitRequest
from wenlei.tasks import get_task

_EASY_ROW_PROBABILITY = 0.2
_FOLD_COUNT = 4


def compute_sampling_probabilities(request: FitRequest[NetworkSettings]) -> np.ndarray:
    """Return the probability that an epoch includes each row of single-label data.

    The easy rows are the fraction ``skip_easy`` of each class with the largest positive out-of-fold margins.
    """
    assert request.settings.skip_easy is not None
    row_indices, margins = _compute_out_of_fold_margins(request)
    class_indices = request.train.targets[row_indices]
    probabilities = np.ones(len(request.train))
    for class_index in np.unique(class_indices):
        is_in_class = class_indices == class_index
        threshold = max(0, np.quantile(margins[is_in_class], 1 - request.settings.skip_easy))
        probabilities[row_indices[is_in_class & (margins > threshold)]] = _EASY_ROW_PROBABILITY
    return probabilities


def _compute_out_of_fold_margins(request: FitRequest) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the labelled rows, and ``ngram``'s target logit minus its highest other logit for each."""
    task, targets = get_task(request.task), request.train.targets
    groups = np.arange(len(targets))
    fold_indices = assign_stratified_folds(task.compute_strata(targets), groups, _FOLD_COUNT, request.settings.seed)
    is_labeled = task.find_labeled_rows(targets)
    folds = [np.flatnonzero((fold_indices == fold_index) & is_labeled) for fold_index in range(_FOLD_COUNT)]
    ngram_request = replace(
        request, model_name="ngram", settings=NgramSVM.Settings(), dev=None, folds=folds, initial_model=None
    )
    output = fit_linear_model(NgramSVM, ngram_request).validation_output
    assert output is not None
    logits, row_indices = output.logits, np.concatenate(folds)
    target_cells = (np.arange(len(row_indices)), targets[row_indices])
    target_logits = logits[target_cells]
    logits[target_cells] = -np.inf
    return row_indices, target_logits - logits.max(1)
