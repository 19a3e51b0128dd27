"""Predicted and expected labels, entities or answers in one flat form, from which every task is evaluated."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np


class AnnotationKeys(NamedTuple):
    """What identifies each annotation. All arrays are (annotations,), in row order."""

    row_indices: np.ndarray
    class_indices: np.ndarray
    #: What the class is assigned to: the row, or the bounds of an entity. Confusions are counted within a slot.
    slot_ids: np.ndarray


class Annotations(NamedTuple):
    """The predicted or the expected side of an alignment. The first three fields are the ``AnnotationKeys``."""

    row_indices: np.ndarray
    class_indices: np.ndarray
    slot_ids: np.ndarray
    #: Whether the other side has the same annotation.
    is_matched: np.ndarray
    #: The contribution to the true positive count: ``is_matched``, or the token F1 of an answer.
    credit: np.ndarray


class Alignment(NamedTuple):
    predicted: Annotations
    expected: Annotations
    #: The model's score for each predicted annotation.
    confidence: np.ndarray


def match_annotations(
    predicted: AnnotationKeys, expected: AnnotationKeys, confidence: np.ndarray, class_count: int
) -> Alignment:
    """Match the annotations that have the same slot and class."""
    predicted_ids = predicted.slot_ids * class_count + predicted.class_indices
    expected_ids = expected.slot_ids * class_count + expected.class_indices
    is_true_positive = np.isin(predicted_ids, expected_ids)
    is_recalled = np.isin(expected_ids, predicted_ids)
    return Alignment(
        Annotations(*predicted, is_matched=is_true_positive, credit=is_true_positive),
        Annotations(*expected, is_matched=is_recalled, credit=is_recalled),
        confidence,
    )
