import numpy as np
import pytest

from wenlei.data_quality.checks.label_issues import find_label_issues
from wenlei.tasks import get_classification_task


@pytest.mark.parametrize(("has_unlabelled_row", "expected"), [(False, [False, True]), (True, [False, False])])
def test_find_label_issues_suggests_empty_label_set_only_if_data_has_one(has_unlabelled_row, expected):
    targets = np.array([[True, False]] * 10 + [[False, True]] * 10)
    targets[-1, 1] = not has_unlabelled_row
    probabilities = np.where(targets, 0.9, 0.05)
    probabilities[0] = 0.001, 0.3
    issues = find_label_issues(probabilities, targets, get_classification_task("multi-label"))
    assert issues.suggested_targets[0].tolist() == expected


def find_binary_issues(positive_probabilities, targets):
    probabilities = np.column_stack([1 - positive_probabilities, positive_probabilities])
    return find_label_issues(probabilities, targets, get_classification_task("single-label"))


def test_find_label_issues_scores_absolute_error_for_two_classes():
    rng = np.random.default_rng(0)
    probabilities, targets = rng.random(50), rng.integers(0, 2, 50)
    assert find_binary_issues(probabilities, targets).scores == pytest.approx(abs(targets - probabilities))


def test_find_label_issues_flags_nothing_at_chance_level():
    rng = np.random.default_rng(0)
    probabilities, targets = rng.uniform(0.45, 0.55, 200), rng.integers(0, 2, 200)
    assert (find_binary_issues(probabilities, targets).suggested_targets == targets).all()
