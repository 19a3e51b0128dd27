"""Sharing between the levels of a label hierarchy, so that a linear model's class learns from its siblings' rows.

The result is one flat weight table, so prediction costs the same as for flat labels.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from wenlei.data.examples import Examples
from wenlei.data.hierarchy import LabelHierarchy
from wenlei.linear.base import build_weight_table
from wenlei.tasks import LabelSpace, get_classification_task
from wenlei.utils.parallel import kernel
from wenlei.utils.simd import LANES

#: A node's weights are regularized towards its parent's weights times this.
_PARENT_PRIOR_FACTOR = 0.7

#: Trains a weight table in place, starting from its values. It has one column for each class of the examples.
TableSolver = Callable[[np.ndarray, Examples], None]


def fit_levels(solver: TableSolver, feature_count: int, hierarchy: LabelHierarchy, train: Examples) -> np.ndarray:
    """Return the ``LinearWeights.table`` of single-label classes: the mean of the weights along each path.

    Each level is a flat problem that is regularized towards the level above, as in Gopal and Yang, "Recursive
    Regularization for Large-scale Classification with Hierarchical and Graphical Dependencies", KDD 2013.
    """
    levels: list[tuple[np.ndarray, np.ndarray]] = []  # Each level's table, and the column of each class in it.
    for depth in range(1, hierarchy.level_count + 1):
        columns = hierarchy.group_classes(depth)
        _, first_classes = np.unique(columns, return_index=True)
        table = build_weight_table(feature_count, len(first_classes), None)
        if levels:
            parent_table, parent_columns = levels[-1]
            _add_columns(table, parent_table, parent_columns[first_classes], _PARENT_PRIOR_FACTOR)
        solver(table, _merge_classes(train, columns))
        levels.append((table, columns))
    class_table, _ = levels.pop()  # At the last level, each class is its own group.
    for table, columns in levels:
        _add_columns(class_table, table, columns, 1.0)
    class_table /= hierarchy.level_count
    return class_table


def average_level_scales(
    compute_scales: Callable[[Examples], np.ndarray], hierarchy: LabelHierarchy, train: Examples
) -> np.ndarray:
    """Return the geometric mean of each level's feature scales, so that a feature of a parent keeps a high scale."""
    depths = range(1, hierarchy.level_count + 1)
    level_scales = [compute_scales(_merge_classes(train, hierarchy.group_classes(depth))) for depth in depths]
    return np.prod(np.power(level_scales, np.float32(1 / len(depths))), axis=0)


def _merge_classes(examples: Examples, groups: np.ndarray) -> Examples:
    """Return ``examples`` with flat labels, in which class ``i`` is replaced by ``groups[i]``."""
    order = np.argsort(groups, kind="stable")
    group_indices, group_starts = np.unique(groups[order], return_index=True)
    task = get_classification_task(examples.label_space.task.name)
    if task.is_multilabel:
        targets = np.logical_or.reduceat(examples.targets[:, order], group_starts, axis=1)
    else:
        targets = task.reorder_targets(examples.targets, groups)
    probabilities = examples.teacher_probabilities
    if probabilities is not None:
        probabilities = np.add.reduceat(probabilities[:, order], group_starts, axis=1)
    label_space = LabelSpace(task, group_indices.tolist())
    return replace(examples, targets=targets, teacher_probabilities=probabilities, label_space=label_space)


@kernel
def _add_columns(table: np.ndarray, source: np.ndarray, source_columns: np.ndarray, factor: float) -> None:
    """Add column ``source_columns[i]`` of ``source``, times ``factor``, to column ``i`` of ``table``."""
    for block_index in range(len(table)):
        block_columns = source_columns[block_index * LANES : (block_index + 1) * LANES]
        source_blocks, source_lanes = block_columns // LANES, block_columns % LANES
        for feature in range(table.shape[1]):
            for lane in range(len(block_columns)):
                value = source[source_blocks[lane], feature, source_lanes[lane]]
                table[block_index, feature, lane] += np.float32(factor) * value
