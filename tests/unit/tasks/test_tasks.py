import subprocess
import sys
from typing import get_args

import numpy as np
import pytest
from sklearn.metrics import log_loss
from sklearn.preprocessing import MultiLabelBinarizer

from wenlei.data.dataset import Dataset, Span
from wenlei.task_names import CLASS_TASKS, SPAN_TASKS, TaskName
from wenlei.tasks import LabelSpace, get_task

DATASETS = {
    "single-label": Dataset(["w", "x", "y", "z"], ["b", "a", "c", "b"]),
    "multi-label": Dataset(["w", "x", "y", "z"], [["b", "a"], [], ["c"], ["b"]], "multi-label"),
    "entities": Dataset(
        ["w", "x", "y", "z"], [[Span(0, 1, "b")], [], [Span(0, 1, "c")], [Span(0, 1, "a")]], "entities"
    ),
}


def encode_dataset(task_name):
    label_space = LabelSpace.from_dataset(DATASETS[task_name])
    return label_space, label_space.encode_dataset(DATASETS[task_name]).targets


@pytest.mark.parametrize("task_name", get_args(TaskName))
def test_task_matches_its_declared_group(task_name):
    task = get_task(task_name)
    assert task.name == task_name
    assert task_name in (CLASS_TASKS if task.is_classification else SPAN_TASKS)
    assert task.primary_metric in task.evaluation_fields


@pytest.mark.parametrize("task_name", DATASETS)
def test_find_new_class_rows_marks_rows_beyond_known_classes(task_name):
    label_space, targets = encode_dataset(task_name)
    assert label_space.classes == ["a", "b", "c"]
    assert label_space.task.find_new_class_rows(targets, ["a", "b"]).tolist() == [False, False, True, False]


@pytest.mark.parametrize("task_name", CLASS_TASKS)
def test_indicator_matrix_and_counts_match_scikit_learn(task_name):
    label_space, targets = encode_dataset(task_name)
    expected = MultiLabelBinarizer().fit_transform(map(label_space.task.list_row_labels, DATASETS[task_name].labels))
    weights = np.array([1.0, 2, 4, 8])
    np.testing.assert_array_equal(label_space.build_indicator_matrix(targets), expected)
    np.testing.assert_array_equal(label_space.count_classes(targets), expected.sum(0))
    np.testing.assert_array_equal(label_space.count_classes(targets, weights), weights @ expected)


@pytest.mark.parametrize("task_name", CLASS_TASKS)
def test_reorder_targets_equals_encoding_with_new_order(task_name):
    label_space, targets = encode_dataset(task_name)
    expected = label_space.task.encode_targets(DATASETS[task_name].labels, ["c", "a", "b"])
    np.testing.assert_array_equal(label_space.task.reorder_targets(targets, np.array([1, 2, 0])), expected)


@pytest.mark.parametrize("task_name", CLASS_TASKS)
def test_log_partition_gives_cross_entropy_of_activation(task_name):
    label_space, targets = encode_dataset(task_name)
    task, indicators = label_space.task, label_space.build_indicator_matrix(targets)
    logits = np.random.default_rng(0).normal(size=(4, 3))
    probabilities = task.apply_activation(logits)
    if task.is_multilabel:
        expected = log_loss(indicators.ravel(), probabilities.ravel(), normalize=False)
    else:
        expected = log_loss(targets, probabilities, normalize=False)
    assert task.compute_log_partition(logits).sum() - logits[indicators].sum() == pytest.approx(expected)
    np.testing.assert_allclose(task.apply_activation(task.invert_activation(probabilities, 0)), probabilities)


def test_single_label_task_ignores_labels_outside_classes():
    label_space = LabelSpace(get_task("single-label"), ["a", "b"])
    targets = label_space.encode_dataset(DATASETS["single-label"]).targets
    assert label_space.find_unknown_labels(DATASETS["single-label"]) == ["c"]
    assert label_space.task.find_labeled_rows(targets).tolist() == [True, True, False, True]
    assert label_space.compute_prior(targets) == pytest.approx([1 / 3, 2 / 3])


def test_importing_tasks_does_not_import_scipy_optimizers_or_polars():
    modules = ("scipy.optimize", "scipy.special", "polars")
    script = f"import sys, wenlei.tasks; print([name for name in {modules} if name in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
