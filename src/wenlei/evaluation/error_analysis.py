"""A model's most confident errors, with the spans of each text that caused them."""

from __future__ import annotations

from collections.abc import Iterable
from time import monotonic
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from wenlei.data.dataset import Span
from wenlei.evaluation.alignment import AlignedPredictions
from wenlei.tasks.annotations import Annotations
from wenlei.tasks.outputs import Highlight

if TYPE_CHECKING:
    from wenlei.inference.model import Model

_MAX_MISTAKES = 20
_EXCERPT_LENGTH = 360
#: A span is highlighted only if its weight exceeds this fraction of the largest weight.
_MIN_RELATIVE_WEIGHT = 0.08
#: An encoder runs dozens of times to explain one text. After this time, mistakes are listed without highlights.
_EXPLANATION_TIMEOUT_SECONDS = 10


class ExcerptSegment(NamedTuple):
    text: str
    #: From -1 (opposes the prediction) to 1 (supports it).
    strength: float = 0.0


class Mistake(NamedTuple):
    row_number: int
    expected: list[str]
    predicted: list[str]
    score: float
    segments: list[ExcerptSegment]
    pair: str | None


def find_confident_mistakes(model: Model, aligned: AlignedPredictions) -> list[Mistake]:
    """Return the rows with the highest-scoring false positives. An abstention is not a mistake."""
    dataset, predicted = aligned.dataset, aligned.predicted
    deadline = monotonic() + _EXPLANATION_TIMEOUT_SECONDS
    mistakes = []
    for annotation_index in _rank_false_positives(aligned)[:_MAX_MISTAKES]:
        row_index = int(predicted.row_indices[annotation_index])
        text = dataset.texts[row_index]
        pair = dataset.pairs[row_index] if dataset.pairs else None
        if aligned.spans is None:
            expected_names = _list_class_names(aligned, aligned.expected, row_index)
            predicted_names = _list_class_names(aligned, predicted, row_index)
            label = aligned.classes[predicted.class_indices[annotation_index]]
            highlights = model.explain(text, pair, label=label)["spans"] if monotonic() < deadline else []
        else:
            predicted_spans, expected_spans = set(aligned.spans[row_index]), set((dataset.labels or [])[row_index])
            spurious_spans = sorted(predicted_spans - expected_spans)
            expected_names = _describe_spans(text, sorted(expected_spans - predicted_spans))
            predicted_names = _describe_spans(text, spurious_spans)
            highlights = [
                Highlight(text=text[start:end], start=start, end=end, weight=1) for start, end, _ in spurious_spans
            ]
        row_number = int(dataset.row_numbers[row_index])
        score = float(aligned.confidence[annotation_index])
        segments = build_excerpt(text, highlights)
        mistakes.append(Mistake(row_number, expected_names, predicted_names, score, segments, pair))
    return mistakes


def build_excerpt(text: str, highlights: list[Highlight]) -> list[ExcerptSegment]:
    """Split ``text`` at its highlights. A long text is truncated around the highlight with the largest weight."""
    focus_offset = max(highlights, key=lambda highlight: highlight["weight"])["start"] if highlights else 0
    excerpt_start = max(0, min(focus_offset - _EXCERPT_LENGTH // 3, len(text) - _EXCERPT_LENGTH))
    excerpt_end = excerpt_start + _EXCERPT_LENGTH
    max_weight = max((abs(highlight["weight"]) for highlight in highlights), default=0)
    segments = [ExcerptSegment("… ")] if excerpt_start else []
    offset = excerpt_start
    for highlight in highlights:
        start, end = max(highlight["start"], offset), min(highlight["end"], excerpt_end)
        if start < end and abs(highlight["weight"]) > _MIN_RELATIVE_WEIGHT * max_weight:
            segments.append(ExcerptSegment(text[offset:start]))
            segments.append(ExcerptSegment(text[start:end], highlight["weight"] / max_weight))
            offset = end
    suffix = " …" if excerpt_end < len(text) else ""
    segments.append(ExcerptSegment(text[offset:excerpt_end] + suffix))
    return [segment for segment in segments if segment.text]


def _rank_false_positives(aligned: AlignedPredictions) -> np.ndarray:
    """Return the index in ``aligned.predicted`` of each row's highest-scoring false positive, by descending score."""
    predicted = aligned.predicted
    is_false_positive = ~predicted.is_matched
    if aligned.is_answered is not None:
        is_false_positive &= aligned.is_answered[predicted.row_indices]
    indices = np.flatnonzero(is_false_positive)
    indices = indices[np.argsort(-aligned.confidence[indices], kind="stable")]
    _, first_occurrences = np.unique(predicted.row_indices[indices], return_index=True)
    return indices[np.sort(first_occurrences)]


def _list_class_names(aligned: AlignedPredictions, annotations: Annotations, row_index: int) -> list[str]:
    class_indices = annotations.class_indices[annotations.row_indices == row_index]
    return [str(aligned.classes[class_index]) for class_index in class_indices]


def _describe_spans(text: str, spans: Iterable[Span]) -> list[str]:
    return [f"{text[start:end]} {label}".strip() for start, end, label in spans]
