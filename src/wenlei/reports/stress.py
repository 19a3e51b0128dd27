"""The HTML report of ``stress``, and the formatting of its examples."""

from __future__ import annotations

from typing import NamedTuple

from wenlei.augmentation.edit_types import EDITS
from wenlei.evaluation.stress_results import ClassPrediction, Stress
from wenlei.reports.html import render_template

_MAX_DIFF_PART_LENGTH = 40


class TextDiff(NamedTuple):
    """One changed region of a text with its context. Each part is truncated for display."""

    prefix: str
    removed: str
    added: str
    suffix: str


def render_stress_report(result: Stress) -> str:
    return render_template(
        "stress.html",
        stress=result,
        edit_descriptions=EDITS,
        compute_diff=compute_diff,
        format_prediction=format_prediction,
    )


def compute_diff(original: str, edited: str) -> TextDiff:
    """Return the smallest single region that contains every difference between two texts."""
    start = _count_common_prefix(original, edited)
    suffix_length = _count_common_prefix(original[start:][::-1], edited[start:][::-1])
    original_end, edited_end = len(original) - suffix_length, len(edited) - suffix_length
    prefix = original[:start]
    if len(prefix) > _MAX_DIFF_PART_LENGTH:
        prefix = "…" + prefix[-_MAX_DIFF_PART_LENGTH:]
    return TextDiff(
        prefix=prefix,
        removed=_truncate_text(original[start:original_end]),
        added=_truncate_text(edited[start:edited_end]),
        suffix=_truncate_text(original[original_end:]),
    )


def format_prediction(prediction: ClassPrediction) -> str:
    if isinstance(prediction, list):
        return ", ".join(map(str, prediction)) or "(no label)"
    return "(abstained)" if prediction is None else str(prediction)


def _count_common_prefix(first: str, second: str) -> int:
    max_length = min(len(first), len(second))
    return next((index for index in range(max_length) if first[index] != second[index]), max_length)


def _truncate_text(text: str) -> str:
    return text[:_MAX_DIFF_PART_LENGTH] + "…" if len(text) > _MAX_DIFF_PART_LENGTH else text
