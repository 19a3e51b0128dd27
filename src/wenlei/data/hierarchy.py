"""A tree of labels. A node's label is its path from the top level, such as ``"alarm > alarm_set"``."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from wenlei.data.dataset import Label
from wenlei.data.examples import get_label_key
from wenlei.utils.parallel import kernel

#: Joins the names of a path that was read from several label columns.
DEFAULT_LEVEL_SEPARATOR = " > "
MAX_DEPTH = 32
#: The node index at a level that a path does not reach. It indexes the last item of an array.
NO_NODE = -1

#: The names of a node's ancestors from the top level down, followed by its own name.
LabelPath = tuple[str, ...]


def split_path(label: Label, separator: str) -> LabelPath:
    return tuple(get_label_key(label).split(separator))


def list_prefixes(path: LabelPath) -> list[LabelPath]:
    """Return the path of each ancestor, followed by ``path``."""
    return [path[:depth] for depth in range(1, len(path) + 1)]


class LabelHierarchy:
    """The tree that the paths of a list of classes imply.

    The classes are the first nodes, so a class index is also a node index. The ancestors that are not classes follow.
    A class is usually a leaf. A parent is a class for the rows to which none of its children applies.

    Example:
        >>> hierarchy = LabelHierarchy(["a/x", "a/y", "b"], "/")
        >>> hierarchy.labels
        ['a/x', 'a/y', 'b', 'a']
        >>> hierarchy.paths.tolist()
        [[3, 0], [3, 1], [2, -1], [3, -1]]
    """

    def __init__(self, classes: Sequence[Label], separator: str) -> None:
        class_paths = [split_path(label, separator) for label in classes]
        prefixes = (prefix for path in class_paths for prefix in list_prefixes(path))
        node_indices = {path: index for index, path in enumerate(dict.fromkeys([*class_paths, *prefixes]))}
        self.separator = separator
        self.class_count = len(classes)
        #: The path of each node as a string.
        self.labels: list[Label] = [*classes, *map(separator.join, list(node_indices)[len(classes) :])]
        #: The last name in the path of each node.
        self.names = [path[-1] for path in node_indices]
        #: (nodes,): 1 for a top-level node.
        self.depths = np.array([len(path) for path in node_indices], np.int64)
        self.level_count = int(self.depths.max(initial=1))
        #: (nodes, levels): the index of each node's ancestor at each level, then its own index, then ``NO_NODE``.
        self.paths = np.full((len(node_indices), self.level_count), NO_NODE)
        for path, index in node_indices.items():
            self.paths[index, : len(path)] = [node_indices[prefix] for prefix in list_prefixes(path)]
        #: (nodes,): ``NO_NODE`` for a top-level node.
        self.parents = np.array([node_indices.get(path[:-1], NO_NODE) for path in node_indices], np.int64)
        #: All nodes, sorted by parent. Those of parent ``i`` start at ``child_offsets[i + 1]``, also for ``NO_NODE``.
        self.children = np.argsort(self.parents, kind="stable")
        self.child_offsets = np.searchsorted(self.parents[self.children], np.arange(NO_NODE, len(node_indices) + 1))
        #: (nodes,): whether each node has no child.
        self.is_leaf = np.diff(self.child_offsets)[1:] == 0
        #: Whether any class has children.
        self.has_parent_classes = not self.is_leaf[: self.class_count].all()
        bottom_up_nodes = np.argsort(-self.depths, kind="stable")
        self._bottom_up_parents = bottom_up_nodes[~self.is_leaf[bottom_up_nodes]]

    @property
    def node_count(self) -> int:
        return len(self.labels)

    def sum_subtrees(self, class_values: np.ndarray) -> np.ndarray:
        """Return, for ``class_values`` (rows, classes), the sum (rows, nodes) over each node and its descendants."""
        return _sum_subtrees(
            np.ascontiguousarray(class_values), self._bottom_up_parents, self.children, self.child_offsets
        )

    def sum_branches(self, class_values: np.ndarray) -> np.ndarray:
        """Return, for ``class_values`` (rows, classes), the sum over each class, its ancestors and its descendants."""
        totals = self.sum_subtrees(class_values)[:, : self.class_count]
        for ancestors in self.paths[: self.class_count].T:
            has_ancestor = (
                (ancestors != NO_NODE) & (ancestors < self.class_count) & (ancestors != np.arange(len(ancestors)))
            )
            totals[:, has_ancestor] += class_values[:, ancestors[has_ancestor]]
        return totals

    def group_classes(self, depth: int) -> np.ndarray:
        """Return a consecutive group index for each class. A group is the classes with equal first ``depth`` names."""
        levels = np.minimum(self.depths[: self.class_count], depth) - 1
        return np.unique(self.paths[np.arange(self.class_count), levels], return_inverse=True)[1]

    def expand_to_ancestors(self, row_indices: np.ndarray, node_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the distinct (row, node) pairs of the given pairs and their ancestors, sorted by row."""
        paths = self.paths[node_indices]
        pair_ids = (row_indices[:, None] * self.node_count + paths)[paths != NO_NODE]
        return np.divmod(np.unique(pair_ids), self.node_count)

    def find_on_paths(
        self, row_indices: np.ndarray, node_indices: np.ndarray, label_rows: np.ndarray, label_nodes: np.ndarray
    ) -> np.ndarray:
        """Return whether each (row, node) pair is a (row, label) pair, or an ancestor of one in the same row."""
        label_rows, label_nodes = self.expand_to_ancestors(label_rows, label_nodes)
        is_found = np.isin(row_indices * self.node_count + node_indices, label_rows * self.node_count + label_nodes)
        return is_found & (node_indices != NO_NODE)

    def truncate_to_labels(
        self, row_indices: np.ndarray, node_indices: np.ndarray, label_rows: np.ndarray, label_nodes: np.ndarray
    ) -> np.ndarray:
        """Return ``node_indices``, with each node replaced by the label of its row that is its ancestor, if any."""
        paths = self.paths[node_indices]
        is_label = np.isin(row_indices[:, None] * self.node_count + paths, label_rows * self.node_count + label_nodes)
        is_label &= paths != NO_NODE
        return np.where(is_label.any(1), paths[np.arange(len(paths)), is_label.argmax(1)], node_indices)

    def find_most_specific(self, row_indices: np.ndarray, node_indices: np.ndarray) -> np.ndarray:
        """Return the indices of the distinct (row, node) pairs whose node has no descendant in the same row."""
        pair_ids = row_indices * self.node_count + node_indices
        parents = self.parents[node_indices]
        implied_rows, implied_nodes = self.expand_to_ancestors(
            row_indices[parents != NO_NODE], parents[parents != NO_NODE]
        )
        distinct_ids, first_indices = np.unique(pair_ids, return_index=True)
        return first_indices[~np.isin(distinct_ids, implied_rows * self.node_count + implied_nodes)]


@kernel
def _sum_subtrees(
    class_values: np.ndarray, bottom_up_parents: np.ndarray, children: np.ndarray, child_offsets: np.ndarray
) -> np.ndarray:
    totals = np.zeros((len(class_values), len(children)), class_values.dtype)
    for row in range(len(class_values)):
        for class_index in range(class_values.shape[1]):
            totals[row, class_index] = class_values[row, class_index]
        for parent in bottom_up_parents:
            total = totals[row, parent]
            for position in range(child_offsets[parent + 1], child_offsets[parent + 2]):
                total += totals[row, children[position]]
            totals[row, parent] = total
    return totals
