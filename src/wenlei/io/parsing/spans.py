"""Parsing of entities and answers into validated character offsets."""

from __future__ import annotations

import logging
from typing import Any

from wenlei.data.dataset import Span
from wenlei.errors import WenleiError

logger = logging.getLogger(__name__)

#: The key of an entity's label. Rasa uses "entity".
_LABEL_KEYS = ("label", "type", "entity")
#: Annotated answers often end in punctuation that the passage does not have.
_TRAILING_PUNCTUATION = "。.，,；;！!"
_UNKNOWN_START = -1


def parse_entity_spans(texts: list[str], cells: list[Any], source: str) -> list[list[Span] | None]:
    """Return the sorted entities of each text, or None for a missing cell."""
    return [
        None if cell is None else _parse_entities(cell, text, f"{source}, row {row_number}")
        for row_number, (text, cell) in enumerate(zip(texts, cells, strict=True), 1)
    ]


def _parse_entities(cell: Any, text: str, location: str) -> list[Span]:
    items = _flatten_mentions(cell, text, location) if isinstance(cell, dict) else cell
    return sorted(_parse_entity(item, text, location) for item in items)


def _flatten_mentions(cell: dict[str, Any], text: str, location: str) -> list[tuple[int, int, str]]:
    """Convert CLUENER's ``{label: {mention: [[start, end]]}}``. The mention shows whether ``end`` is inclusive."""
    try:
        entities = [
            (int(start), int(end), label, mention)
            for label, mentions in cell.items()
            for mention, offsets in (mentions or {}).items()
            for start, end in offsets or ()
        ]
    except (AttributeError, TypeError, ValueError, OverflowError):
        raise WenleiError(
            f"{location}: the label object {repr(cell)[:80]} has no supported layout. Write a class name, a list of "
            'class names, {"class": 1} scores, or a list of entities such as {"start": 0, "end": 2, "label": "PER"}.'
        ) from None
    for start, end, _, mention in entities:
        if mention not in (text[start : end + 1], text[start:end]):
            raise WenleiError(f"{location}: the entity {mention[:40]!r} is not at the offsets [{start}, {end}].")
    return [(start, start + len(mention), label) for start, _, label, mention in entities]


def _parse_entity(item: Any, text: str, location: str) -> Span:
    try:
        if isinstance(item, dict):
            start, end = item["start"], item["end"]
            label = item[next((key for key in _LABEL_KEYS if key in item), "label")]
        else:
            start, end, label = item
        span = Span(int(start), int(end), "" if label is None else str(label).strip())
    except (KeyError, TypeError, ValueError, OverflowError):
        span = None
    if span is None or not span.label:
        raise WenleiError(
            f"{location}: {repr(item)[:80]} is neither a label nor an entity. "
            'Write an entity as {"start": 0, "end": 2, "label": "PER"}.'
        )
    if not 0 <= span.start < span.end <= len(text):
        raise WenleiError(
            f"{location}: the entity with start={span.start} and end={span.end} is out of range for a text of "
            f"{len(text)} characters. Offsets count characters from 0, and the end is exclusive."
        )
    return span


def parse_answer_spans(passages: list[str], cells: list[Any], source: str) -> list[list[Span] | None]:
    """Return the answers of each question, or None if its cell is missing or no answer occurs in the passage."""
    spans_by_row: list[list[Span] | None] = []
    corrected_count = skipped_count = 0
    for row_number, (passage, cell) in enumerate(zip(passages, cells, strict=True), 1):
        answers = _parse_answers(cell or [], f"{source}, row {row_number}")
        spans = []
        for text, annotated_start in answers:
            search_text = text if text in passage else text.strip().rstrip(_TRAILING_PUNCTUATION)
            start = _find_nearest_occurrence(passage, search_text, annotated_start)
            if start is None:
                skipped_count += 1
                continue
            if start != annotated_start or search_text != text:
                corrected_count += 1
            spans.append(Span(start, start + len(search_text)))
        is_missing = cell is None or (answers and not spans)
        spans_by_row.append(None if is_missing else spans)
    if corrected_count:
        logger.warning("%s: corrected %d answer offset(s) from the answer's text.", source, corrected_count)
    if skipped_count:
        logger.warning("%s: skipped %d answer(s) that do not occur in their passage.", source, skipped_count)
    return spans_by_row


def _parse_answers(cell: Any, location: str) -> list[tuple[str, int]]:
    """Return the text and the annotated start offset of each answer in ``cell``."""
    try:
        if isinstance(cell, dict):  # Hugging Face stores a list of texts and a list of starts.
            answers = list(zip(cell["text"], cell["answer_start"], strict=True))
        else:
            answers = [(answer["text"], answer.get("answer_start")) for answer in cell]
        return [
            ("" if text is None else str(text), _UNKNOWN_START if start is None else int(start))
            for text, start in answers
        ]
    except (KeyError, TypeError, ValueError, OverflowError):
        raise WenleiError(f'{location}: write each answer as {{"text": "...", "answer_start": 0}}.') from None


def _find_nearest_occurrence(passage: str, answer: str, annotated_start: int) -> int | None:
    """Return the start offset of the occurrence of ``answer`` that is nearest to ``annotated_start``."""
    if not answer:
        return None
    origin = min(max(annotated_start, 0), len(passage))
    starts = (passage.find(answer, origin), passage.rfind(answer, 0, origin + len(answer)))
    return min((start for start in starts if start >= 0), key=lambda start: abs(start - origin), default=None)
