"""Running a model on a labeled dataset, and aligning its predictions with the labels."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from wenlei import progress
from wenlei.data.dataset import Dataset, Label, Span
from wenlei.data.examples import encode_class_indices
from wenlei.data.hierarchy import LabelHierarchy
from wenlei.tasks import SpanTask
from wenlei.tasks.annotations import Alignment, AnnotationKeys, Annotations, match_annotations
from wenlei.tasks.spans import ScoredSpans

if TYPE_CHECKING:
    from collections.abc import Iterator

    from wenlei.inference.model import Model

#: Only one batch's probabilities are in memory at a time.
_MAX_BATCH_PROBABILITIES = 4_000_000
_PROGRESS_STEP_COUNT = 50
_MIN_BATCH_ROWS = 1_024


@dataclass(frozen=True)
class AlignedPredictions:
    """A model's predictions and a dataset's labels, in the same form for every task."""

    dataset: Dataset
    #: The model's classes, followed by those that only the dataset has.
    classes: list[Label]
    predicted: Annotations
    expected: Annotations
    #: The model's score for each predicted annotation.
    confidence: np.ndarray
    #: (rows,): whether every annotation of the row is matched.
    is_correct: np.ndarray
    #: (rows,): whether the row was in the training data.
    is_seen: np.ndarray
    #: (rows,), from a model that can abstain. ``predicted`` has the most probable class of the other rows too.
    is_answered: np.ndarray | None = None
    #: The predicted spans of each row, for span tasks.
    spans: list[list[Span]] | None = None
    #: The tree of ``classes``, if they are paths.
    hierarchy: LabelHierarchy | None = None
    #: From a model that can abstain: whether each label that it does predict is expected, or is an ancestor of one.
    is_correct_answer: np.ndarray | None = None
    #: (rows,), from a model that has an out-of-scope score.
    out_of_scope_scores: np.ndarray | None = None
    #: From a model that can abstain: the labels that it does predict. With ``hierarchy``, they are its nodes.
    answers: AnnotationKeys | None = None

    @classmethod
    def from_model(cls, model: Model, dataset: Dataset, classes: list[Label]) -> AlignedPredictions:
        task = model.label_space.task
        hierarchy = task.hierarchy and LabelHierarchy(classes, task.hierarchy.separator)
        answers, is_answered, spans, is_correct_answer, out_of_scope_scores = None, None, None, None, None
        if isinstance(task, SpanTask):
            scored_spans = _extract_spans(model, dataset)
            alignment, spans = task.align_spans(scored_spans, dataset, classes), scored_spans.spans
        else:
            alignment, answers, out_of_scope_scores = _align_labels(model, dataset, classes)
            if hierarchy is not None:
                alignment = _truncate_predictions(alignment, hierarchy, model.label_space.class_count)
            if answers is not None:
                is_answered = np.isin(np.arange(len(dataset)), answers.row_indices)
                if hierarchy is not None and task.hierarchy is not None:
                    expected = alignment.expected
                    answers = _convert_answers(answers, task.hierarchy, expected, hierarchy)
                    is_correct_answer = hierarchy.find_on_paths(
                        answers.row_indices, answers.class_indices, expected.row_indices, expected.class_indices
                    )
                else:
                    is_correct_answer = _match_classes(answers, alignment.expected, len(classes))
        is_correct = np.ones(len(dataset), np.bool_)
        for side in (alignment.predicted, alignment.expected):
            is_correct[side.row_indices[~side.is_matched]] = False
        is_seen = model.has_seen(dataset.texts, dataset.pairs)
        return cls(
            dataset,
            classes,
            *alignment,
            is_correct,
            is_seen,
            is_answered,
            spans,
            hierarchy,
            is_correct_answer,
            out_of_scope_scores,
            answers,
        )


def _iterate_batches(dataset: Dataset, class_count: int) -> Iterator[tuple[int, list[str], list[str] | None]]:
    """Yield each batch's first row index, texts and pairs."""
    row_count = len(dataset)
    batch_size = min(_MAX_BATCH_PROBABILITIES // class_count, max(_MIN_BATCH_ROWS, row_count // _PROGRESS_STEP_COUNT))
    with progress.track_progress("Evaluating", row_count) as report_progress:
        for start in range(0, row_count, batch_size):
            end = min(start + batch_size, row_count)
            yield start, dataset.texts[start:end], dataset.pairs and dataset.pairs[start:end]
            report_progress(end, "")


def _extract_spans(model: Model, dataset: Dataset) -> ScoredSpans:
    result = ScoredSpans([], [])
    for _, texts, pairs in _iterate_batches(dataset, model.label_space.class_count):
        batch = model.extract_spans(texts, pairs)
        result.spans.extend(batch.spans)
        result.scores.extend(batch.scores)
    return result


def _align_labels(
    model: Model, dataset: Dataset, classes: list[Label]
) -> tuple[Alignment, AnnotationKeys | None, np.ndarray | None]:
    """Return the alignment, the labels that a model that can abstain does predict, and the out-of-scope scores."""
    task, rule = model.label_space.classification_task, model.decision_rule
    batches, answered_batches, score_batches = [], [], []
    for start, texts, pairs in _iterate_batches(dataset, model.label_space.class_count):
        output = model.compute_logits(texts, pairs)
        probabilities = rule.compute_probabilities(output)
        predicted = rule.select_labels_without_abstention(probabilities, output)
        row_indices, class_indices = task.find_positive_indices(predicted)
        batches.append((start + row_indices, class_indices, probabilities[row_indices, class_indices]))
        if rule.out_of_scope_scorer is not None:
            score_batches.append(rule.compute_out_of_scope_scores(output))
        if rule.can_abstain:
            row_indices, label_indices = task.find_answers(rule, probabilities, output)
            answered_batches.append((start + row_indices, label_indices, start + row_indices))
    row_indices, class_indices, confidence = map(np.concatenate, zip(*batches, strict=True))
    predicted_keys = AnnotationKeys(row_indices, class_indices, slot_ids=row_indices)

    labels = dataset.labels or []
    expected_rows = task.compute_label_row_indices(labels)
    expected_classes = encode_class_indices(list(task.flatten_labels(labels)), classes)
    expected_keys = AnnotationKeys(expected_rows, expected_classes, slot_ids=expected_rows)
    alignment = match_annotations(predicted_keys, expected_keys, confidence, len(classes))
    answers = AnnotationKeys(*map(np.concatenate, zip(*answered_batches, strict=True))) if answered_batches else None
    return alignment, answers, np.concatenate(score_batches) if score_batches else None


def _match_classes(answers: AnnotationKeys, expected: Annotations, class_count: int) -> np.ndarray:
    """Return whether each answer is an expected label of its row."""
    answer_ids, expected_ids = (side.row_indices * class_count + side.class_indices for side in (answers, expected))
    return np.isin(answer_ids, expected_ids)


def _truncate_predictions(alignment: Alignment, hierarchy: LabelHierarchy, model_class_count: int) -> Alignment:
    """Where a label ends at a parent that is not a class of the model, compare only down to that parent."""
    predicted, expected, confidence = alignment
    partial_labels = _select_partial_labels(expected, model_class_count)
    nodes = hierarchy.truncate_to_labels(predicted.row_indices, predicted.class_indices, *partial_labels)
    kept_indices = hierarchy.find_most_specific(predicted.row_indices, nodes)
    row_indices = predicted.row_indices[kept_indices]
    predicted_keys = AnnotationKeys(row_indices, nodes[kept_indices], slot_ids=row_indices)
    expected_keys = AnnotationKeys(expected.row_indices, expected.class_indices, expected.slot_ids)
    return match_annotations(predicted_keys, expected_keys, confidence[kept_indices], hierarchy.class_count)


def _select_partial_labels(expected: Annotations, model_class_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows and nodes of the labels that the model has no class for, which include its implied parents."""
    is_selected = expected.class_indices >= model_class_count
    return expected.row_indices[is_selected], expected.class_indices[is_selected]


def _convert_answers(
    answers: AnnotationKeys, model_hierarchy: LabelHierarchy, expected: Annotations, hierarchy: LabelHierarchy
) -> AnnotationKeys:
    """Convert nodes of ``model_hierarchy`` to nodes of ``hierarchy``, truncated to the partial labels of their rows."""
    answer_nodes = encode_class_indices(model_hierarchy.labels, hierarchy.labels)[answers.class_indices]
    partial_labels = _select_partial_labels(expected, model_hierarchy.class_count)
    answer_nodes = hierarchy.truncate_to_labels(answers.row_indices, answer_nodes, *partial_labels)
    return AnnotationKeys(answers.row_indices, answer_nodes, answers.slot_ids)
