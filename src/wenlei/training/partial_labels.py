"""Completing the labels of a hierarchy that end at a parent, where nobody chose a child.

As a class of its own, such a parent would compete with its children for the same texts, and lower their accuracy.
"""

from __future__ import annotations

import logging
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from wenlei.augmentation.provenance import drop_augmented_rows
from wenlei.data.dataset import Dataset, Label
from wenlei.data.examples import format_label_list, map_labels_to_class_indices
from wenlei.inference.model import Model
from wenlei.io.source_table import join_text_pairs
from wenlei.tasks import LabelSpace, get_classification_task
from wenlei.text.fingerprints import compute_fingerprints
from wenlei.text.seen_texts import SeenTexts
from wenlei.training.fit import fit_model, parse_model_settings, predict_out_of_fold
from wenlei.training.training_data import TrainingData

logger = logging.getLogger(__name__)

_MODEL_NAME = "ngram"
#: A parent stays a class, meaning "none of its children", if it has this many rows and they can be told from the rows
#: of its descendants with this out-of-fold AUROC.
_MIN_DISTINCT_ROWS, _MIN_DISTINCT_AUROC = 3, 0.8


class CompletedLabels(NamedTuple):
    dataset: Dataset
    #: The texts whose label a model completed. They must not be used for validation.
    completed_texts: SeenTexts | None = None

    def exclude_from_validation(self, data: TrainingData) -> TrainingData:
        return data if self.completed_texts is None else data.exclude_seen_rows_from_validation(self.completed_texts)


def complete_partial_labels(dataset: Dataset, model: Model | None = None) -> CompletedLabels:
    """Replace each parent that is not a class of ``model`` with its most probable descendant.

    Without ``model``, one is trained on the rows whose labels are complete.
    """
    if dataset.columns.level_separator is None:
        return CompletedLabels(dataset)
    inputs = dataset
    if model is None:
        inputs = replace(dataset, texts=join_text_pairs(dataset), pairs=None)
        model = _fit_completion_model(drop_augmented_rows(inputs))
    if model is None or (hierarchy := model.label_space.task.hierarchy) is None:
        return CompletedLabels(dataset)

    task, labels = get_classification_task(dataset.task), list(dataset.labels or [])
    node_indices = map_labels_to_class_indices(dict.fromkeys(task.flatten_labels(labels)), hierarchy.labels)
    descendants = {
        label: np.flatnonzero((hierarchy.paths[: hierarchy.class_count] == node_index).any(1))
        for label, node_index in node_indices.items()
        if node_index >= hierarchy.class_count
    }
    row_indices = np.flatnonzero([not descendants.keys().isdisjoint(task.list_row_labels(row)) for row in labels])
    if not len(row_indices):
        return CompletedLabels(dataset)

    def complete_label(label: Label, probabilities: np.ndarray) -> Label:
        if label not in descendants:
            return label
        return hierarchy.labels[descendants[label][probabilities[descendants[label]].argmax()]]

    partial_inputs = inputs.take(row_indices)
    rows = zip(row_indices.tolist(), model.predict_proba(partial_inputs.texts, partial_inputs.pairs), strict=True)
    for row_index, probabilities in rows:
        completed = [complete_label(label, probabilities) for label in task.list_row_labels(labels[row_index])]
        labels[row_index] = completed if task.is_multilabel else completed[0]
    logger.info(
        "%s: %d row(s) are labeled only down to a parent, and are trained with its most probable descendant: %s",
        *(dataset.source, len(row_indices), format_label_list(list(descendants))),
    )
    partial_rows = dataset.take(row_indices)
    completed_texts = SeenTexts(compute_fingerprints(partial_rows.texts, partial_rows.pairs))
    return CompletedLabels(replace(dataset, labels=labels), completed_texts)


def _fit_completion_model(dataset: Dataset) -> Model | None:
    """Return a model without the parents whose labels are partial. None if there are none, or too few other classes."""
    label_space = LabelSpace.from_dataset(dataset)
    hierarchy = label_space.task.hierarchy
    if hierarchy is None or not hierarchy.has_parent_classes:
        return None
    data, settings = _encode_rows(dataset), parse_model_settings(_MODEL_NAME, {})
    is_label = label_space.build_indicator_matrix(data.train.targets)
    probabilities = np.nan_to_num(predict_out_of_fold(data, _MODEL_NAME, settings))
    is_in_subtree = hierarchy.sum_subtrees(is_label.astype(np.int32)) > 0
    subtree_probabilities = np.maximum(hierarchy.sum_subtrees(probabilities), 1e-12)
    partial_classes = []
    for parent in np.flatnonzero(~hierarchy.is_leaf[: hierarchy.class_count]):
        rows = is_in_subtree[:, parent]
        if not _is_distinct(is_label[rows, parent], probabilities[rows, parent] / subtree_probabilities[rows, parent]):
            partial_classes.append(parent)
    complete_data = _encode_rows(dataset.take(np.flatnonzero(~is_label[:, partial_classes].any(1))))
    if not partial_classes or len(complete_data.classes) < 2:
        return None
    return fit_model(complete_data, _MODEL_NAME, settings)


def _is_distinct(is_parent_label: np.ndarray, scores: np.ndarray) -> bool:
    from sklearn.metrics import roc_auc_score

    if is_parent_label.sum() < _MIN_DISTINCT_ROWS:
        return False
    return bool(is_parent_label.all() or roc_auc_score(is_parent_label, scores) >= _MIN_DISTINCT_AUROC)


def _encode_rows(dataset: Dataset) -> TrainingData:
    """Return ``TrainingData.from_dataset`` without its checks and warnings, which the caller's own data will get."""
    examples = LabelSpace.from_dataset(dataset).encode_dataset(dataset)
    return TrainingData(dataset.columns, examples, compute_fingerprints(dataset.texts))
