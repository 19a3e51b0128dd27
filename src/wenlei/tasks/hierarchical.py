"""Classification into a label hierarchy. Models are trained on the most specific labels, which are the classes."""

from __future__ import annotations

from abc import abstractmethod
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np

from wenlei.calibration.decision_options import DEFAULT_OPTIONS, DecisionOptions
from wenlei.calibration.decision_rule import DecisionRule
from wenlei.calibration.parameters import Calibration
from wenlei.calibration.path_decision_rule import (
    MultiPathDecisionRule,
    PathDecisionRule,
    ScoredPaths,
    SinglePathDecisionRule,
)
from wenlei.data.hierarchy import NO_NODE, LabelHierarchy
from wenlei.protocols import ModelOutput
from wenlei.tasks.classification import ClassificationTask
from wenlei.tasks.multi_label import MultiLabelTask
from wenlei.tasks.outputs import OutputSchema, Predictions
from wenlei.tasks.single_label import SingleLabelTask

#: The values of ``Calibration.min_sibling_ratio`` that are tried. A tie goes to the first.
_SIBLING_RATIOS = (0.0, 0.5, 0.7)


class HierarchicalTask(ClassificationTask):
    """Adds level columns and back-off to a flat task, whose name, targets and scaling it keeps."""

    hierarchy: LabelHierarchy
    #: The cell types of the name column and the score column of a level.
    _level_cell_types: ClassVar[tuple[Any, Any]]

    def __init__(self, hierarchy: LabelHierarchy) -> None:
        self.hierarchy = hierarchy
        # NO_NODE indexes the final None.
        self._node_labels = np.array([*hierarchy.labels, None], object)
        self._node_names = np.array([*hierarchy.names, None], object)

    def get_output_schema(self) -> OutputSchema:
        return self.output_schema | {
            name: cell_type
            for level in range(self.hierarchy.level_count)
            for name, cell_type in zip(_get_level_column_names(level), self._level_cell_types, strict=True)
        }

    def decode_predictions(self, rule: DecisionRule, output: ModelOutput, label_lookup: np.ndarray) -> Predictions:
        """A row's paths are sorted by descending score."""
        assert isinstance(rule, PathDecisionRule)
        probabilities = rule.compute_probabilities(output)
        candidates = rule.select_paths(probabilities, output)
        paths = rule.back_off(candidates, output)
        paths = paths.take(np.lexsort((-paths.get_deepest(paths.scores), paths.row_indices)))

        def group_by_row(values: np.ndarray) -> list[Any]:
            return self._group_by_row(values, paths.row_indices, len(probabilities))

        names, scores = self._node_names[paths.nodes], np.where(paths.nodes == NO_NODE, np.array(None), paths.scores)
        levels = {
            name: group_by_row(values[:, level])
            for level in range(self.hierarchy.level_count)
            for name, values in zip(_get_level_column_names(level), (names, scores), strict=True)
        }
        labels = group_by_row(self._node_labels[paths.get_deepest(paths.nodes)])
        return Predictions(labels, self._collect_scores(paths, candidates, len(labels)), probabilities, levels=levels)

    def decode_labels(self, rule: DecisionRule, output: ModelOutput, label_lookup: np.ndarray) -> list[Any]:
        if self.is_multilabel or rule.can_abstain:
            return self.decode_predictions(rule, output, label_lookup).prediction
        return label_lookup[rule.select_labels_without_abstention(rule.compute_probabilities(output), output)].tolist()

    def find_answers(
        self, rule: DecisionRule, probabilities: np.ndarray, output: ModelOutput
    ) -> tuple[np.ndarray, np.ndarray]:
        assert isinstance(rule, PathDecisionRule)
        paths = rule.back_off(rule.select_paths(probabilities, output), output)
        return paths.row_indices, paths.get_deepest(paths.nodes)

    def fit_thresholds(
        self,
        calibration: Calibration,
        output: ModelOutput,
        targets: np.ndarray,
        min_precision: float | None,
        weights: np.ndarray | None = None,
    ) -> Calibration:
        """Set ``abstain_below`` so that paths reach ``min_precision`` after they have backed off."""
        from wenlei.calibration.thresholds import find_precision_threshold

        calibration = self._fit_class_thresholds(calibration, output, targets, weights)
        if min_precision is None:
            return calibration
        is_used = output.has_known_features if weights is None else output.has_known_features & (weights > 0)
        output, rule = output.take(is_used), self.create_decision_rule(calibration)
        assert isinstance(rule, PathDecisionRule)
        paths = rule.select_paths(rule.compute_probabilities(output), output)
        # As the threshold falls below a node's score, that node replaces its parent as the prediction.
        is_node = paths.nodes != NO_NODE
        correct_changes = np.diff(self._find_correct_nodes(paths, targets[is_used]).astype(np.int64), prepend=0)
        is_top_level = np.nonzero(is_node)[1] == 0
        threshold = find_precision_threshold(
            paths.scores[is_node], correct_changes[is_node], min_precision, is_top_level
        )
        return calibration.model_copy(update={"abstain_below": threshold})

    def compute_validation_metrics(
        self, rule: DecisionRule, output: ModelOutput, targets: np.ndarray
    ) -> dict[str, float]:
        """With back-off, a path is correct if it is the label or an ancestor of the label."""
        assert isinstance(rule, PathDecisionRule)
        probabilities = rule.compute_probabilities(output)
        predicted = rule.select_labels_without_abstention(probabilities, output)
        if self.is_multilabel:
            predicted = np.pad(predicted, [(0, 0), (0, targets.shape[1] - predicted.shape[1])])
        metrics = self.compute_metrics(predicted, targets)
        if rule.can_abstain:
            paths = rule.back_off(rule.select_paths(probabilities, output), output)
            is_correct = paths.get_deepest(self._find_correct_nodes(paths, targets))
            metrics["precision"] = float(is_correct.sum() / max(len(is_correct), 1))
            metrics["answered"] = len(np.unique(paths.row_indices)) / len(targets)
        return metrics

    def _fit_class_thresholds(
        self, calibration: Calibration, output: ModelOutput, targets: np.ndarray, weights: np.ndarray | None
    ) -> Calibration:
        """Fit the parameters that select classes before back-off. A single path needs none."""
        return calibration

    @abstractmethod
    def _group_by_row(self, values: np.ndarray, row_indices: np.ndarray, row_count: int) -> list[Any]:
        """Return one cell for each row, from one value for each path."""

    @abstractmethod
    def _collect_scores(self, paths: ScoredPaths, candidates: ScoredPaths, row_count: int) -> Any:
        """Return ``Predictions.score``. ``candidates`` are the paths before back-off."""

    def _find_correct_nodes(self, paths: ScoredPaths, targets: np.ndarray) -> np.ndarray:
        """Return whether each of ``paths.nodes`` is one of its row's labels or their ancestors."""
        hierarchy = self.hierarchy
        row_indices, class_indices = self.find_positive_indices(targets)
        is_known = class_indices < hierarchy.class_count
        label_rows, label_nodes = row_indices[is_known], class_indices[is_known]
        return hierarchy.find_on_paths(paths.row_indices[:, None], paths.nodes, label_rows, label_nodes)


class SinglePathTask(HierarchicalTask, SingleLabelTask):
    """Each text has one path."""

    _level_cell_types = (str | None, float | None)

    def create_decision_rule(
        self,
        calibration: Calibration,
        min_labels: int = 0,
        max_labels: int | None = None,
        options: DecisionOptions = DEFAULT_OPTIONS,
    ) -> DecisionRule:
        return SinglePathDecisionRule(self.hierarchy, calibration, options)

    def _group_by_row(self, values: np.ndarray, row_indices: np.ndarray, row_count: int) -> list[Any]:
        cells = np.full(row_count, None)
        cells[row_indices] = values
        return cells.tolist()

    def _collect_scores(self, paths: ScoredPaths, candidates: ScoredPaths, row_count: int) -> np.ndarray:
        """A row without a path has the score of the top-level node that was rejected."""
        scores = candidates.scores[:, 0].copy()
        scores[paths.row_indices] = paths.get_deepest(paths.scores)
        return scores


class MultiPathTask(HierarchicalTask, MultiLabelTask):
    """Each text has any number of paths. A level's cell is a list with one item for each predicted path."""

    _level_cell_types = (list[str | None], list[float | None])

    def create_decision_rule(
        self,
        calibration: Calibration,
        min_labels: int = 0,
        max_labels: int | None = None,
        options: DecisionOptions = DEFAULT_OPTIONS,
    ) -> DecisionRule:
        return MultiPathDecisionRule(self.hierarchy, calibration, min_labels, max_labels, options)

    def _fit_class_thresholds(
        self, calibration: Calibration, output: ModelOutput, targets: np.ndarray, weights: np.ndarray | None
    ) -> Calibration:
        """Choose ``min_sibling_ratio`` by micro and macro F1. A high one helps if siblings rarely occur together."""
        calibration = MultiLabelTask().fit_thresholds(calibration, output, targets, None, weights)
        probabilities = self.create_decision_rule(calibration).compute_probabilities(output)

        def compute_f1_sum(candidate: Calibration) -> float:
            predicted = self.create_decision_rule(candidate).select_labels_without_abstention(probabilities, output)
            true_positive_counts, totals = (predicted & targets).sum(0), predicted.sum(0) + targets.sum(0)
            class_f1 = 2 * true_positive_counts / np.maximum(totals, 1)
            return self.compute_metrics(predicted, targets)["micro_f1"] + class_f1.mean()

        candidates = (calibration.model_copy(update={"min_sibling_ratio": ratio}) for ratio in _SIBLING_RATIOS)
        return max(candidates, key=compute_f1_sum)

    def _group_by_row(self, values: np.ndarray, row_indices: np.ndarray, row_count: int) -> list[Any]:
        items, offsets = values.tolist(), np.searchsorted(row_indices, np.arange(row_count + 1)).tolist()
        return [items[start:end] for start, end in pairwise(offsets)]

    def _collect_scores(self, paths: ScoredPaths, candidates: ScoredPaths, row_count: int) -> list[list[float]]:
        return self._group_by_row(paths.get_deepest(paths.scores), paths.row_indices, row_count)


def _get_level_column_names(level: int) -> tuple[str, str]:
    return f"level_{level + 1}", f"level_{level + 1}_score"
