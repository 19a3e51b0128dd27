"""A bounded sample of evaluated rows for each class and each cell of the confusion matrix."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import polars as pl

from wenlei.evaluation.alignment import AlignedPredictions
from wenlei.tasks.annotations import Annotations

_TARGET_EXAMPLE_COUNT = 3_000
# Excerpts shrink towards the minimum length to keep their total within the budget.
_CHARACTER_BUDGET = 500_000
_MIN_EXCERPT_LENGTH, _MAX_EXCERPT_LENGTH = 60, 360


class ConfusionExample(NamedTuple):
    """A row or, for entity recognition, one span of a row."""

    row_number: int
    expected: list[int]
    predicted: list[int]
    #: The highest score of a predicted class. None if no class was predicted.
    score: float | None
    excerpt: str


def sample_confusion_examples(
    aligned: AlignedPredictions, matrix_classes: Sequence[int], listed_classes: Sequence[int]
) -> list[ConfusionExample]:
    """Return errors first, each part by descending score.

    Every non-empty cell between ``matrix_classes`` and each of ``listed_classes`` gets at least one example. The
    other examples are distributed over the cells, with more for frequent confusions.
    """
    expected = _build_annotation_frame(aligned.expected)
    predicted = _build_annotation_frame(aligned.predicted).with_columns(score=aligned.confidence)
    unit_ids = _select_units(expected, predicted, matrix_classes, listed_classes)
    expected_by_unit, predicted_by_unit = (
        frame.filter(pl.col("unit").is_in(unit_ids)).rows_by_key("unit", named=True) for frame in (expected, predicted)
    )
    length = int(np.clip(_CHARACTER_BUDGET // max(len(unit_ids), 1), _MIN_EXCERPT_LENGTH, _MAX_EXCERPT_LENGTH))
    dataset = aligned.dataset
    # Annotations are in the order of the flattened spans.
    expected_spans, predicted_spans = (
        list(chain.from_iterable(rows or [])) if aligned.spans else [] for rows in (dataset.labels, aligned.spans)
    )
    examples = []
    for unit_id in unit_ids:
        references, predictions = expected_by_unit.get(unit_id, []), predicted_by_unit.get(unit_id, [])
        annotation = (references or predictions)[0]
        row = annotation["row"]
        if aligned.spans:
            span = (expected_spans if references else predicted_spans)[annotation["index"]]
            excerpt = _format_span(dataset.texts[row], span.start, span.end, length)
        elif dataset.pairs:
            excerpt = "\n".join(_truncate_text(text, length // 2) for text in (dataset.texts[row], dataset.pairs[row]))
        else:
            excerpt = _truncate_text(dataset.texts[row], length)
        score = max((round(prediction["score"], 3) for prediction in predictions), default=None)
        classes = ([item["class"] for item in annotations] for annotations in (references, predictions))
        examples.append(ConfusionExample(int(dataset.row_numbers[row]), next(classes), next(classes), score, excerpt))
    return sorted(
        examples, key=lambda example: (set(example.expected) == set(example.predicted), -(example.score or 0))
    )


def _build_annotation_frame(annotations: Annotations) -> pl.DataFrame:
    """A unit is what a class is assigned to: a row, or the bounds of an entity."""
    columns = {"unit": annotations.slot_ids, "row": annotations.row_indices, "class": annotations.class_indices}
    frame = pl.DataFrame(columns).cast(pl.Int64)
    return frame.with_columns(is_correct=annotations.is_matched).with_row_index()


def _select_units(
    expected: pl.DataFrame, predicted: pl.DataFrame, matrix_classes: Sequence[int], listed_classes: Sequence[int]
) -> list[int]:
    false_negatives = expected.filter(~pl.col("is_correct")).select("unit", expected="class")
    false_positives = predicted.filter(~pl.col("is_correct")).select("unit", "score", predicted="class")
    errors = false_negatives.join(false_positives, on="unit", how="full", coalesce=True)
    true_positives = predicted.filter("is_correct").select("unit", "score", expected="class", predicted="class")

    is_correct = pl.col("expected").eq_missing(pl.col("predicted"))
    cell = ["expected", "predicted"]
    rank = pl.int_range(1, pl.len() + 1).over(cell)
    is_required = pl.any_horizontal(
        (rank == 1) & pl.all_horizontal(pl.col(cell).is_in(matrix_classes)),
        *(pl.col(side).is_first_distinct() & pl.col(side).is_in(listed_classes) for side in cell),
    ).fill_null(False)
    cell_weight = pl.when(is_correct).then(1).otherwise(pl.len().over(cell).sqrt() + 1)
    ranked = (
        pl.concat([errors, true_positives], how="diagonal")
        .sort(is_correct, -pl.col("score"), "unit", *cell, nulls_last=True)
        .select("unit", priority=pl.when(is_required).then(0).otherwise(rank / cell_weight))
        .sort("priority", maintain_order=True)
        .filter(pl.col("unit").is_first_distinct())
    )
    return ranked["unit"].head(max(_TARGET_EXAMPLE_COUNT, int((ranked["priority"] == 0).sum()))).to_list()


def _truncate_text(text: str, max_length: int) -> str:
    return text if len(text) <= max_length else text[:max_length] + "…"


def _format_span(text: str, start: int, end: int, max_length: int) -> str:
    """Return the span in brackets, with the text around it."""
    context_start = max(start - max_length // 3, 0)
    bracketed_text = f"{text[context_start:start]}⟦{text[start:end]}⟧{text[end : end + max_length]}"
    return ("…" if context_start else "") + _truncate_text(bracketed_text, max_length)
