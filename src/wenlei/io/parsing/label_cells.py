"""The layouts of one label cell: a scalar, a list, an indicator vector, a score dict or Label Studio choices."""

from __future__ import annotations

import ast
import json
import re
import warnings
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

from wenlei.data.dataset import Columns, Label
from wenlei.data.examples import get_label_key, normalize_label

_MIN_POSITIVE_SCORE = 0.5
_NUMBER = r"-?\d+(?:\.\d*)?"
_NUMPY_VECTOR = re.compile(rf"\[\s*{_NUMBER}(?:\s+{_NUMBER})+\s*\]")
_BIT = r"[01](?:\.0*)?"
_DELIMITED_VECTOR = re.compile(rf"[(\[]?\s*{_BIT}(?:[\s,;|，]+{_BIT})+\s*[)\]]?")
_VECTOR_DIGIT = re.compile(r"(?<![.\d])[01]")
_CLOSED_INTERVAL = re.compile(rf"\[\s*({_NUMBER})\s*[,，]\s*({_NUMBER})\s*\]")


def parse_distinct_cells(cells: Sequence[Any], columns: Columns) -> list[Any]:
    """Return ``parse_container`` of the distinct ``cells`` of a label column, or their 0/1 vectors if all hold one.

    A vector needs no brackets: ``1,0,1``, ``1 0 1`` and ``(1, 0, 1)`` are equal.
    """
    if columns.whole_labels:
        return list(cells)
    vectors = {cell: _parse_delimited_vector(cell) for cell in cells if isinstance(cell, str) and cell.strip()}
    vectors.pop(str(columns.label), None)  # A repeated header
    if vectors and all(vectors.values()):
        # With a separator, "0,1" and "1,0" are lists of two class ids. Only a vector repeats a value.
        has_repeats = any(len(set(vector)) < len(vector) for vector in vectors.values())
        if has_repeats or (len(vectors) > 1 and not columns.label_separator):
            return [vectors.get(cell, cell) for cell in cells]
    return list(map(parse_container, cells))


def _parse_delimited_vector(cell: str) -> list[int]:
    return list(map(int, _VECTOR_DIGIT.findall(cell))) if _DELIMITED_VECTOR.fullmatch(cell.strip()) else []


def format_vector(values: list[Any], template: Any) -> Any:
    """Return ``values`` with the brackets and separators of ``template`` if that is a string, or else unchanged."""
    if not isinstance(template, str) or not _parse_delimited_vector(template):
        return values
    digits = iter(values)
    return _VECTOR_DIGIT.sub(lambda _: str(int(next(digits))), template)


def parse_container(cell: Any) -> Any:
    """Return the list or dict that a string holds as JSON, Python or NumPy syntax, or else ``cell`` itself.

    >>> parse_container("['a' 'b']"), parse_container("[1 0]"), parse_container("[urgent]")
    (['a', 'b'], [1, 0], '[urgent]')
    """
    if not isinstance(cell, str) or cell[:1] + cell[-1:] not in ("[]", "{}"):
        return cell
    with suppress(ValueError, RecursionError):
        return json.loads(cell)
    # NumPy prints no commas, and Python would concatenate adjacent strings.
    literal = f"[{','.join(cell[1:-1].split())}]" if _NUMPY_VECTOR.fullmatch(cell) else cell.replace("' '", "', '")
    with (
        suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError),
        warnings.catch_warnings(action="ignore"),
    ):
        parsed = ast.literal_eval(literal)
        is_list = isinstance(parsed, list) and all(isinstance(item, str | int | float | dict) for item in parsed)
        if is_list or isinstance(parsed, dict):
            return parsed
    return cell


def are_indicator_vectors(cells: Collection[Any]) -> bool:
    """Whether all cells are 0/1 vectors of one length. ``[0, 1]`` alone is a list of two class ids."""
    if not cells or not all(isinstance(cell, list) for cell in cells) or len(set(map(len, cells))) > 1:
        return False
    first = next(iter(cells))
    is_binary = all(item in (0, 1, "0", "1") for cell in cells for item in cell)
    return is_binary and len(first) > 1 and any(cell != [0, 1] for cell in cells)


def is_indicator_vector(cell: Any) -> bool:
    """Whether ``cell`` is a 0/1 vector that is too long to be a list of distinct class ids."""
    return isinstance(cell, list) and len(cell) > 2 and all(item in (0, 1) for item in cell)


def are_probability_vectors(cells: Collection[Any]) -> bool:
    """Whether all cells are vectors of one length, with values in [0, 1] that are not all integers."""
    if not all(isinstance(cell, list) for cell in cells) or len(set(map(len, cells)) - {1}) != 1:
        return False
    is_in_range = all(isinstance(item, int | float) and 0 <= item <= 1 for cell in cells for item in cell)
    return is_in_range and any(0 < item < 1 for cell in cells for item in cell)


def are_intervals(cells: Collection[str]) -> bool:
    """Whether the distinct bracketed cells are numeric ranges that do not overlap, rather than lists of class ids.

    >>> are_intervals(["[0,5]", "[5,10]", "10+"]), are_intervals(["[0,5]", "[2,7]"]), are_intervals(["[0,5]", "[7]"])
    (True, False, False)
    """
    bracketed = [cell for cell in cells if cell[:1] + cell[-1:] == "[]"]
    matches = [match for cell in bracketed if (match := _CLOSED_INTERVAL.fullmatch(cell))]
    bounds = sorted({(float(match[1]), float(match[2])) for match in matches})
    has_open_interval = any(cell[:1] + cell[-1:] in ("(]", "[)") for cell in cells)
    return (
        len(matches) == len(bracketed)
        and len(bounds) >= (1 if has_open_interval else 2)
        and all(low < high for low, high in bounds)
        and all(previous[1] <= following[0] for previous, following in pairwise(bounds))
    )


def is_score_dict(cell: Any) -> bool:
    """Whether ``cell`` maps class names to numbers, as spaCy's ``cats`` does."""
    if not isinstance(cell, dict) or "answer_start" in cell:
        return False
    scores = [score for score in cell.values() if score is not None]
    return bool(scores) and all(isinstance(score, int | float) and 0 <= score <= 1 for score in scores)


def is_choices_dict(cell: Any) -> bool:
    """Whether ``cell`` is Label Studio's export of a row with several choices."""
    return isinstance(cell, dict) and isinstance(cell.get("choices"), list)


def get_positive_keys(scores: dict[Any, Any] | list[Any]) -> list[Any]:
    """Return the class names of a score dict, or the indices of an indicator vector, that apply to the row."""
    items = scores.items() if isinstance(scores, dict) else enumerate(scores)
    return [key for key, score in items if score is not None and float(score) >= _MIN_POSITIVE_SCORE]


def set_positive_keys(scores: dict[Any, Any], labels: Sequence[Label]) -> dict[Any, Any]:
    """Return ``scores`` with 1 for each of ``labels`` and 0 for other keys, in the type of its values."""
    value_type = next((type(score) for score in scores.values() if score is not None), int)
    keys = {normalize_label(key): key for key in scores} | {get_label_key(key): key for key in scores}
    positive = [keys.get(get_label_key(label), keys.get(normalize_label(label), label)) for label in labels]
    return {key: value_type(int(key in positive)) for key in [*scores, *positive]}
