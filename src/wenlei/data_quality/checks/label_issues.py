"""Label error detection by confident learning (Northcutt, Jiang and Chuang, 2021)."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from wenlei.tasks import ClassificationTask

# A model cannot learn a class from fewer rows, so every row of that class would be flagged.
_MIN_CLASS_SIZE = 5
# On easy data the mean self-confidence is near 1, and an uncapped threshold would miss half of the label errors.
_MAX_CLASS_THRESHOLD = 0.75
# Without a minimum ratio, a model at chance level would flag half of all rows.
_MIN_PROBABILITY_RATIO = 2
# Multi-label data: a label is also flagged if its probability is this many times below the mean of the positives.
_EXTRA_LABEL_RATIO = 20


class LabelIssues(NamedTuple):
    #: Shape (rows,), from 0 to 1; higher means more likely mislabeled. A row that was not evaluated scores 0.
    scores: np.ndarray
    #: The targets, with each detected error replaced by the suggested label.
    suggested_targets: np.ndarray


def find_label_issues(probabilities: np.ndarray, targets: np.ndarray, task: ClassificationTask) -> LabelIssues:
    """Score each row's label, and suggest a correction where the model confidently disagrees.

    Args:
        probabilities: Out-of-fold probabilities of shape (rows, classes). A row without a prediction is NaN.
        targets: Class indices of shape (rows,), or booleans of shape (rows, classes) for multi-label data.
        task: The task that ``targets`` were encoded for.

    >>> from wenlei.tasks import get_classification_task
    >>> task = get_classification_task("single-label")
    >>> probabilities = np.array([[0.9, 0.1]] * 5 + [[0.1, 0.9]] * 6)
    >>> find_label_issues(probabilities, np.array([0] * 6 + [1] * 5), task).suggested_targets.tolist()
    [0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1]
    """
    is_learnable = task.count_classes(targets, probabilities.shape[1]) >= _MIN_CLASS_SIZE
    has_prediction = ~np.isnan(probabilities[:, 0])
    find_issues = _find_multilabel_issues if task.is_multilabel else _find_single_label_issues
    probabilities = _merge_branch_probabilities(np.nan_to_num(probabilities), targets, task)
    return find_issues(probabilities, targets, is_learnable, has_prediction)


def _merge_branch_probabilities(probabilities: np.ndarray, targets: np.ndarray, task: ClassificationTask) -> np.ndarray:
    """Give each label the probability of its ancestors and descendants, which do not contradict it."""
    hierarchy = task.hierarchy
    if hierarchy is None or not hierarchy.has_parent_classes:
        return probabilities
    is_label = task.build_indicator_matrix(targets, range(hierarchy.class_count))
    is_unrelated = hierarchy.sum_branches(is_label.astype(np.int32)) == 0
    return np.where(is_label, np.minimum(hierarchy.sum_branches(probabilities), 1), probabilities * is_unrelated)


def _find_single_label_issues(
    probabilities: np.ndarray, targets: np.ndarray, is_learnable: np.ndarray, has_prediction: np.ndarray
) -> LabelIssues:
    row_indices = np.arange(len(targets))
    class_count = len(is_learnable)
    self_confidences = probabilities[row_indices, targets].astype(np.float64)
    predicted = probabilities.argmax(1)
    top_probabilities = probabilities[row_indices, predicted]
    # A class's threshold is the mean self-confidence of its rows.
    evaluated_counts = np.maximum(np.bincount(targets, has_prediction, class_count), 1)
    mean_confidences = np.bincount(targets, self_confidences, class_count) / evaluated_counts
    thresholds = np.minimum(mean_confidences, _MAX_CLASS_THRESHOLD)
    is_evaluated = has_prediction & is_learnable[targets]
    is_mislabeled = (
        is_evaluated
        & is_learnable[predicted]
        & (top_probabilities >= thresholds[predicted])
        & (self_confidences < thresholds[targets])
        & (top_probabilities >= _MIN_PROBABILITY_RATIO * self_confidences)
    )
    return LabelIssues(np.where(is_evaluated, 1 - self_confidences, 0), np.where(is_mislabeled, predicted, targets))


def _find_multilabel_issues(
    probabilities: np.ndarray, targets: np.ndarray, is_learnable: np.ndarray, has_prediction: np.ndarray
) -> LabelIssues:
    """A row's score is its largest absolute error over the classes."""

    def compute_class_means(mask: np.ndarray) -> np.ndarray:
        return probabilities.sum(0, np.float64, where=mask) / np.maximum(mask.sum(0), 1)

    is_evaluated = has_prediction[:, None] & is_learnable
    is_positive = is_evaluated & targets
    is_negative = is_evaluated & ~targets
    positive_means = compute_class_means(is_positive)
    upper_thresholds = positive_means.clip(0.5, _MAX_CLASS_THRESHOLD)
    lower_thresholds = np.maximum(compute_class_means(is_negative), positive_means / _EXTRA_LABEL_RATIO).clip(0, 0.5)
    is_missing = is_negative & (probabilities >= upper_thresholds)
    is_extra = is_positive & (probabilities <= lower_thresholds)
    suggested_targets = targets ^ (is_missing | is_extra)
    if targets.any(1).all():
        # Every row has a label, so suggest the most probable class instead of an empty label set.
        empty_indices = np.flatnonzero(~suggested_targets.any(1))
        suggested_targets[empty_indices, (probabilities[empty_indices] * is_learnable).argmax(1)] = True
    return LabelIssues((np.abs(targets - probabilities) * is_evaluated).max(1), suggested_targets)
