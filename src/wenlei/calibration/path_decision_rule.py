"""Decision rules for a label hierarchy, which score every node and back off from an uncertain class to an ancestor."""

from __future__ import annotations

from abc import abstractmethod
from typing import NamedTuple

import numpy as np

from wenlei.calibration.decision_options import DecisionOptions
from wenlei.calibration.decision_rule import DecisionRule, MultiLabelDecisionRule, SingleLabelDecisionRule
from wenlei.calibration.parameters import Calibration
from wenlei.data.examples import NO_CLASS
from wenlei.data.hierarchy import NO_NODE, LabelHierarchy
from wenlei.protocols import ModelOutput
from wenlei.utils.parallel import kernel

_EPSILON = 1e-12
#: Multi-label: if this is the probability that one of a parent's children applies, the most probable one is predicted.
_PARENT_THRESHOLD = 0.5


class ScoredPaths(NamedTuple):
    """Predicted paths, in row order. A row can have any number."""

    #: (paths,)
    row_indices: np.ndarray
    #: (paths, levels): the node at each level, then ``NO_NODE``.
    nodes: np.ndarray
    #: (paths, levels): the probability of each of ``nodes``, which never increases with depth.
    scores: np.ndarray

    def take(self, path_indices: np.ndarray) -> ScoredPaths:
        return ScoredPaths(*(values[path_indices] for values in self))

    def get_deepest(self, values: np.ndarray) -> np.ndarray:
        """Return the item of ``values`` (paths, levels) at the last level that each path reaches."""
        return values[np.arange(len(values)), (self.nodes != NO_NODE).sum(1) - 1]


class PathDecisionRule(DecisionRule):
    """``select_labels`` returns only classes. ``back_off`` also returns the ancestors that replace uncertain ones."""

    hierarchy: LabelHierarchy

    @abstractmethod
    def select_paths(self, probabilities: np.ndarray, output: ModelOutput) -> ScoredPaths:
        """Return the path of each class that ``select_labels_without_abstention`` predicts."""

    def back_off(self, paths: ScoredPaths, output: ModelOutput) -> ScoredPaths:
        """Shorten each path to its deepest node that reaches ``min_score``, and drop it if there is none."""
        if not self.can_abstain:
            return paths
        is_kept = self.find_in_scope_rows(output)[paths.row_indices, None]
        if self.min_score is not None:
            is_kept = is_kept & output.has_known_features[paths.row_indices, None] & (paths.scores >= self.min_score)
        paths = paths._replace(nodes=np.where(is_kept, paths.nodes, NO_NODE))
        paths = paths.take(paths.nodes[:, 0] != NO_NODE)
        return paths.take(self.hierarchy.find_most_specific(paths.row_indices, paths.get_deepest(paths.nodes)))


class SinglePathDecisionRule(PathDecisionRule, SingleLabelDecisionRule):
    """A node's probability is the sum over its subtree. The path follows the most probable child from the top."""

    def __init__(self, hierarchy: LabelHierarchy, calibration: Calibration, options: DecisionOptions) -> None:
        super().__init__(calibration, options)
        self.hierarchy = hierarchy

    def select_labels(self, probabilities: np.ndarray, output: ModelOutput) -> np.ndarray:
        candidates = self.select_paths(probabilities, output)
        paths, class_indices = self.back_off(candidates, output), candidates.get_deepest(candidates.nodes)
        is_complete = paths.get_deepest(paths.nodes) == class_indices[paths.row_indices]
        return np.where(np.isin(candidates.row_indices, paths.row_indices[is_complete]), class_indices, NO_CLASS)

    def select_labels_without_abstention(self, probabilities: np.ndarray, output: ModelOutput) -> np.ndarray:
        return self._select_classes(probabilities, self.hierarchy.sum_subtrees(probabilities))

    def select_paths(self, probabilities: np.ndarray, output: ModelOutput) -> ScoredPaths:
        node_probabilities = self.hierarchy.sum_subtrees(probabilities)
        nodes = self.hierarchy.paths[self._select_classes(probabilities, node_probabilities)]
        row_indices = np.arange(len(nodes))
        return ScoredPaths(row_indices, nodes, np.minimum(node_probabilities[row_indices[:, None], nodes], 1))

    def _select_classes(self, probabilities: np.ndarray, node_probabilities: np.ndarray) -> np.ndarray:
        return _descend_tree(probabilities, node_probabilities, self.hierarchy.children, self.hierarchy.child_offsets)


class MultiPathDecisionRule(PathDecisionRule, MultiLabelDecisionRule):
    """A node's probability is that of at least one class in its subtree, if the classes are independent."""

    def __init__(
        self,
        hierarchy: LabelHierarchy,
        calibration: Calibration,
        min_labels: int,
        max_labels: int | None,
        options: DecisionOptions,
    ) -> None:
        super().__init__(calibration, min_labels, max_labels, options)
        self.hierarchy = hierarchy

    def select_paths(self, probabilities: np.ndarray, output: ModelOutput) -> ScoredPaths:
        row_indices, class_indices = np.nonzero(self.select_labels_without_abstention(probabilities, output))
        nodes = self.hierarchy.paths[class_indices]
        log_absent = self.hierarchy.sum_subtrees(np.log1p(-np.minimum(probabilities, 1 - _EPSILON)))
        return ScoredPaths(row_indices, nodes, -np.expm1(log_absent[row_indices[:, None], nodes]))

    def _apply_thresholds(self, probabilities: np.ndarray) -> np.ndarray:
        """Decide among siblings together, and omit each class that a predicted descendant implies."""
        hierarchy, is_selected = self.hierarchy, super()._apply_thresholds(probabilities)
        _compare_siblings(is_selected, probabilities, hierarchy.parents, self.calibration.min_sibling_ratio)
        if not hierarchy.has_parent_classes:
            return is_selected
        return is_selected & (hierarchy.sum_subtrees(is_selected.astype(np.int32))[:, : hierarchy.class_count] == 1)


@kernel
def _compare_siblings(
    is_selected: np.ndarray, probabilities: np.ndarray, parents: np.ndarray, min_ratio: float
) -> None:
    """Update ``is_selected`` (rows, classes) in place, by ``_PARENT_THRESHOLD`` and ``min_sibling_ratio``."""
    # By parent: the highest probability of a child, that of a selected child, and the probability of no child.
    highest, highest_selected, absent = np.empty((3, len(parents)))
    children = np.flatnonzero(parents[: probabilities.shape[1]] != NO_NODE)
    for row in range(len(probabilities)):
        highest[:], highest_selected[:], absent[:] = 0, 0, 1
        for child in children:
            parent, probability = parents[child], probabilities[row, child]
            highest[parent] = max(highest[parent], probability)
            highest_selected[parent] = max(highest_selected[parent], probability * is_selected[row, child])
            absent[parent] *= 1 - probability
        for child in children:
            parent, probability = parents[child], probabilities[row, child]
            if highest_selected[parent]:
                is_selected[row, child] &= probability >= min_ratio * highest_selected[parent]
            else:
                is_selected[row, child] = probability == highest[parent] and 1 - absent[parent] >= _PARENT_THRESHOLD


@kernel
def _descend_tree(
    class_probabilities: np.ndarray, node_probabilities: np.ndarray, children: np.ndarray, child_offsets: np.ndarray
) -> np.ndarray:
    """Return each row's class. The descent stops at a class whose own probability exceeds that of every child."""
    class_indices = np.empty(len(class_probabilities), np.int64)
    for row in range(len(class_indices)):
        node = NO_NODE
        while True:
            is_class = 0 <= node < class_probabilities.shape[1]
            best_node, best_probability = node, class_probabilities[row, node] if is_class else -1.0
            for position in range(child_offsets[node + 1], child_offsets[node + 2]):
                child = children[position]
                if node_probabilities[row, child] > best_probability:
                    best_node, best_probability = child, node_probabilities[row, child]
            if best_node == node:
                break
            node = best_node
        class_indices[row] = node
    return class_indices
