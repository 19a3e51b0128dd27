"""The metrics of a label hierarchy. A label counts for its own node and for each of its ancestors."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from wenlei.data.hierarchy import NO_NODE, LabelHierarchy, split_path
from wenlei.evaluation.alignment import AlignedPredictions
from wenlei.evaluation.results import ConfusionKind, Evaluation, LevelScores, NodeScores
from wenlei.evaluation.scoring import compute_class_scores, count_confusions
from wenlei.metrics import compute_f1
from wenlei.tasks.annotations import Alignment, AnnotationKeys, Annotations, match_annotations


def add_hierarchy_scores(evaluation: Evaluation, aligned: AlignedPredictions) -> Evaluation:
    """Return ``evaluation`` with the fields of a hierarchy, or unchanged if the labels are flat."""
    hierarchy = aligned.hierarchy
    if hierarchy is None:
        return evaluation

    def expand_to_ancestors(side: Annotations | AnnotationKeys) -> AnnotationKeys:
        row_indices, node_indices = hierarchy.expand_to_ancestors(side.row_indices, side.class_indices)
        return AnnotationKeys(row_indices, node_indices, slot_ids=row_indices)

    def match_nodes(side: Annotations | AnnotationKeys) -> Alignment:
        expected_keys = expand_to_ancestors(aligned.expected)
        return match_annotations(expand_to_ancestors(side), expected_keys, np.empty(0), hierarchy.node_count)

    predicted, expected, _ = match_nodes(aligned.predicted)
    answers = None if aligned.answers is None else match_nodes(aligned.answers).predicted
    confusions_by_kind = classify_confusions(hierarchy, count_confusions(aligned))
    return replace(
        evaluation,
        hierarchical_f1=_compute_micro_f1(predicted, expected),
        levels=[
            _score_level(hierarchy, depth, predicted, expected, answers, evaluation.rows)
            for depth in range(1, hierarchy.depths[expected.class_indices].max(initial=0) + 1)
        ],
        tree=_score_nodes(hierarchy, predicted, expected),
        confusion_counts={kind: int(rows[:, 2].sum()) for kind, rows in confusions_by_kind.items()},
    )


def classify_confusions(hierarchy: LabelHierarchy, confusions: np.ndarray) -> dict[ConfusionKind, np.ndarray]:
    """Split the rows of ``count_confusions`` by how the expected and the predicted class are related."""
    expected, predicted, _ = confusions.T
    parents, paths = hierarchy.parents, hierarchy.paths

    def find_ancestors(expected_nodes: np.ndarray, predicted_nodes: np.ndarray) -> np.ndarray:
        """Return whether either node is on the path of the other side's class."""
        is_found = (paths[predicted] == expected_nodes[:, None]) & (paths[predicted] != NO_NODE)
        return (is_found | (paths[expected] == predicted_nodes[:, None]) & (paths[expected] != NO_NODE)).any(1)

    is_same_branch = find_ancestors(expected, predicted)
    # With branches of unequal depth, "a/x" and "a/y/1" are both within the parent "a".
    is_within_parent = find_ancestors(parents[expected], parents[predicted]) & ~is_same_branch
    return {
        "within_parent": confusions[is_within_parent],
        "across_parents": confusions[~is_within_parent & ~is_same_branch],
        "wrong_depth": confusions[is_same_branch],
    }


def _compute_micro_f1(predicted: Annotations, expected: Annotations) -> float:
    return compute_f1(predicted.is_matched.sum(), len(predicted.is_matched), len(expected.is_matched))


def _score_level(
    hierarchy: LabelHierarchy,
    depth: int,
    predicted: Annotations,
    expected: Annotations,
    answers: Annotations | None,
    row_count: int,
) -> LevelScores:
    """Rows whose labels all end above ``depth`` are not scored."""
    is_scored = np.ones(row_count, np.bool_)
    is_scored[expected.row_indices] = False
    is_scored[expected.row_indices[hierarchy.depths[expected.class_indices] == depth]] = True

    def select_level(side: Annotations) -> Annotations:
        is_selected = is_scored[side.row_indices] & (hierarchy.depths[side.class_indices] == depth)
        return Annotations(*(values[is_selected] for values in side))

    predicted, expected = select_level(predicted), select_level(expected)
    wrong_rows = np.union1d(predicted.row_indices[~predicted.is_matched], expected.row_indices[~expected.is_matched])
    scores = LevelScores(
        level=depth,
        rows=int(is_scored.sum()),
        accuracy=float(1 - len(wrong_rows) / is_scored.sum()),
        macro_f1=float(np.mean([node["f1"] for node in compute_class_scores(hierarchy.labels, predicted, expected)])),
        micro_f1=_compute_micro_f1(predicted, expected),
    )
    if answers is not None:
        answers = select_level(answers)
        scores["answered"] = len(np.unique(answers.row_indices)) / scores["rows"]
        scores["precision"] = float(answers.is_matched.mean()) if len(answers.is_matched) else None
    return scores


def _score_nodes(hierarchy: LabelHierarchy, predicted: Annotations, expected: Annotations) -> list[NodeScores]:
    """Return each node that occurs, followed by its descendants."""
    scores_by_path = {
        split_path(scores["label"], hierarchy.separator): scores
        for scores in compute_class_scores(hierarchy.labels, predicted, expected)
    }
    return [NodeScores(name=path[-1], level=len(path), **scores_by_path[path]) for path in sorted(scores_by_path)]
