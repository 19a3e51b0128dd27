"""Computing an ``Evaluation`` from aligned predictions."""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from wenlei.data.dataset import Label
from wenlei.evaluation.alignment import AlignedPredictions
from wenlei.evaluation.results import ClassScores, ConfidenceBin, Confusion, Evaluation, LengthBin
from wenlei.metrics import compute_confidence_interval, compute_f1
from wenlei.tasks import get_task
from wenlei.tasks.annotations import Annotations
from wenlei.utils.ragged import concatenate_ranges, get_lengths

_CONFIDENCE_BIN_COUNT = 10
_MAX_LENGTH_BINS = 6
_MIN_ROWS_PER_LENGTH_BIN = 20
_MAX_CONFUSIONS = 20


def compute_evaluation(aligned: AlignedPredictions, unknown_labels: list[Label]) -> Evaluation:
    dataset = aligned.dataset
    fields = {name: _FIELD_FUNCTIONS[name](aligned) for name in get_task(dataset.task).evaluation_fields}
    if aligned.is_answered is not None and aligned.is_correct_answer is not None:
        fields["answered"] = _compute_mean(aligned.is_answered)
        fields["precision"] = _compute_mean(aligned.is_correct_answer)
    return Evaluation(
        dataset.source,
        dataset.task,
        len(dataset),
        seen_rows=int(aligned.is_seen.sum()),
        seen_score=_compute_primary_metric(aligned, aligned.is_seen),
        unseen_score=_compute_primary_metric(aligned, ~aligned.is_seen),
        unknown_labels=unknown_labels,
        by_length=_compute_length_bins(aligned),
        **fields,
    )


def count_confusions(aligned: AlignedPredictions) -> np.ndarray:
    """Return rows of (expected class, class predicted instead, count), by descending count.

    Each false negative is paired with every false positive of the same slot.
    """
    predicted, expected, class_count = aligned.predicted, aligned.expected, len(aligned.classes)
    false_positives = np.flatnonzero(~predicted.is_matched)
    false_positives = false_positives[np.argsort(predicted.slot_ids[false_positives], kind="stable")]
    false_positive_slots = predicted.slot_ids[false_positives]
    false_negative_slots = expected.slot_ids[~expected.is_matched]
    starts = np.searchsorted(false_positive_slots, false_negative_slots)
    pair_counts = np.searchsorted(false_positive_slots, false_negative_slots, "right") - starts
    expected_classes = np.repeat(expected.class_indices[~expected.is_matched], pair_counts)
    predicted_classes = predicted.class_indices[false_positives[concatenate_ranges(starts, pair_counts)]]
    cell_ids, counts = np.unique(expected_classes * class_count + predicted_classes, return_counts=True)
    return np.column_stack([*np.divmod(cell_ids, class_count), counts])[np.argsort(-counts, kind="stable")]


def _compute_mean(values: ArrayLike) -> float:
    array = np.asarray(values)
    return float(array.mean()) if len(array) else 0.0


def _compute_micro_f1(aligned: AlignedPredictions) -> float:
    credit = aligned.predicted.credit
    return compute_f1(credit.sum(), len(credit), len(aligned.expected.credit))


def _compute_primary_metric(aligned: AlignedPredictions, is_selected: np.ndarray) -> float | None:
    """Return micro F1 on the selected rows. With one annotation per row, that is accuracy or the mean answer F1."""
    if not is_selected.any():
        return None
    credit = aligned.predicted.credit[is_selected[aligned.predicted.row_indices]]
    return compute_f1(credit.sum(), len(credit), is_selected[aligned.expected.row_indices].sum())


def _compute_class_scores(aligned: AlignedPredictions) -> list[ClassScores]:
    return compute_class_scores(aligned.classes, aligned.predicted, aligned.expected)


def compute_class_scores(classes: list[Label], predicted: Annotations, expected: Annotations) -> list[ClassScores]:
    """Return the metrics of each class that occurs on either side."""

    def count_by_class(class_indices: np.ndarray) -> list[int]:
        return np.bincount(class_indices, minlength=len(classes)).tolist()

    rows = zip(
        classes,
        count_by_class(predicted.class_indices[predicted.is_matched]),
        count_by_class(predicted.class_indices),
        count_by_class(expected.class_indices),
        strict=True,
    )
    return [
        ClassScores(
            label=label,
            precision=true_positive_count / max(predicted_count, 1),
            recall=true_positive_count / max(support, 1),
            f1=compute_f1(true_positive_count, predicted_count, support),
            support=support,
            predicted=predicted_count,
        )
        for label, true_positive_count, predicted_count, support in rows
        if predicted_count or support
    ]


def _list_confusions(aligned: AlignedPredictions) -> list[Confusion]:
    return [
        Confusion(label=aligned.classes[expected_index], predicted=aligned.classes[predicted_index], count=count)
        for expected_index, predicted_index, count in count_confusions(aligned)[:_MAX_CONFUSIONS].tolist()
    ]


def _compute_confidence_bins(aligned: AlignedPredictions) -> list[ConfidenceBin]:
    confidence = aligned.confidence
    bin_indices = np.minimum((confidence * _CONFIDENCE_BIN_COUNT).astype(np.int64), _CONFIDENCE_BIN_COUNT - 1)
    totals = (np.bincount(bin_indices, values).tolist() for values in (None, confidence, aligned.predicted.credit))
    return [
        ConfidenceBin(confidence=total_confidence / count, right=correct_count / count, count=count)
        for count, total_confidence, correct_count in zip(*totals, strict=True)
        if count
    ]


def _compute_calibration_error(aligned: AlignedPredictions) -> float:
    bins = _compute_confidence_bins(aligned)
    total_error = sum(item["count"] * abs(item["confidence"] - item["right"]) for item in bins)
    return total_error / max(len(aligned.confidence), 1)


def _compute_length_bins(aligned: AlignedPredictions) -> list[LengthBin]:
    """Return the primary metric in bins with about equal row counts."""
    dataset = aligned.dataset
    lengths = np.sum([get_lengths(texts) for texts in (dataset.texts, dataset.pairs) if texts], axis=0)
    bin_count = int(np.clip(len(dataset) // _MIN_ROWS_PER_LENGTH_BIN, 1, _MAX_LENGTH_BINS))
    upper_bounds = np.unique(np.quantile(lengths, np.linspace(0, 1, bin_count + 1)[1:], method="lower")).tolist()
    bins = []
    for previous_bound, upper_bound in pairwise([-1, *upper_bounds]):
        is_in_bin = (lengths > previous_bound) & (lengths <= upper_bound)
        score = _compute_primary_metric(aligned, is_in_bin) or 0.0
        shortest = int(lengths[is_in_bin].min())
        bins.append(LengthBin(shortest=shortest, longest=upper_bound, rows=int(is_in_bin.sum()), score=score))
    return bins


#: Computes each field that ``Task.evaluation_fields`` can list.
_FIELD_FUNCTIONS: dict[str, Callable[[AlignedPredictions], Any]] = {
    "accuracy": lambda aligned: _compute_mean(aligned.is_correct),
    "accuracy_interval": lambda aligned: compute_confidence_interval(aligned.is_correct.sum(), len(aligned.dataset)),
    "exact_match": lambda aligned: _compute_mean(aligned.is_correct),
    "f1": _compute_micro_f1,
    "micro_f1": _compute_micro_f1,
    "macro_f1": lambda aligned: _compute_mean([scores["f1"] for scores in _compute_class_scores(aligned)]),
    "precision": lambda aligned: _compute_mean(aligned.predicted.credit),
    "recall": lambda aligned: _compute_mean(aligned.expected.credit),
    "calibration_error": _compute_calibration_error,
    "classes": _compute_class_scores,
    "confusions": _list_confusions,
    "reliability": _compute_confidence_bins,
}
