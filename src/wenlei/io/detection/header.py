"""Detection of the header among the first rows of a sheet or a delimited file."""

from __future__ import annotations

import logging
import re
from collections import Counter
from collections.abc import Collection, Sequence
from statistics import median

from wenlei.io.detection.column_names import (
    PLAIN_TEXT_NAMES,
    is_common_name,
    is_compound_name,
    is_id_name,
    is_label_name,
    is_text_name,
    normalize_name,
)

logger = logging.getLogger(__name__)

Rows = Sequence[Sequence[str]]

SAMPLE_ROWS = 200
MAX_TITLE_ROWS = 10

# Limits on a cell that can be a column name. A name that the caller expects can be longer.
_MAX_EXPECTED_NAME_CHARACTERS = 100
_MAX_ASCII_NAME_CHARACTERS = 40
_MAX_ASCII_NAME_WORDS = 3
_MAX_CJK_NAME_CHARACTERS = 8
#: This many known names in one row make it the header without further evidence.
_MIN_KNOWN_NAMES = 2

# Evidence that a cell differs from the values below it.
_MIN_NUMBER_VALUES = 2
_MIN_CLASS_VALUES = 20
_MIN_ROWS_PER_CLASS = 3
_MIN_TEXT_VALUES = 4
_MIN_TEXT_TO_NAME_LENGTH_RATIO = 3

_NUMBER = re.compile(r"[-+]?[\d.,]+")
_DIGITS = re.compile(r"\d+")
_SENTENCE_PUNCTUATION = re.compile(r"[.!?！？]$|[,，。]")


def get_non_blank_cells(row: Sequence[str]) -> list[str]:
    return [cell.strip() for cell in row if cell.strip()]


def find_named_header(rows: Rows, expected: Collection[str]) -> int | None:
    """The index of the row that has known names: common ones, or those that the user or the model expects."""
    expected_names = {normalize_name(name) for name in expected}
    max_cells_above = 0
    for index in _get_candidate_indices(rows):
        cells = get_non_blank_cells(rows[index])
        short_cells = [cell for cell in cells if len(cell) <= _MAX_EXPECTED_NAME_CHARACTERS]
        known = {cell for cell in short_cells if is_common_name(cell) or normalize_name(cell) in expected_names}
        if len(known.union(filter(is_compound_name, short_cells))) >= _MIN_KNOWN_NAMES:
            return index
        # Weaker evidence also fits data rows, such as "great review<TAB>question" and "退款问题,问题类型".
        is_wider = len(cells) > max_cells_above
        if len(known.union(filter(_ends_with_known_name, short_cells))) >= _MIN_KNOWN_NAMES:
            is_candidate = is_wider or _differs_from_rows_below(rows, index)
        else:
            has_only_names = all(_is_name(cell) or cell in known for cell in cells)
            is_candidate = bool(known) and is_wider and has_only_names and not _is_title(rows, index)
        if is_candidate and not _resembles_rows_below(rows, index):
            return index
        max_cells_above = max(max_cells_above, len(cells))
    return None


def find_header(rows: Rows, expected: Collection[str]) -> int | None:
    """The header's index in ``rows``, detected by its names or by how it differs from the rows below it."""
    index = find_named_header(rows, expected)
    if index is not None:
        return index
    index = next((index for index in _get_candidate_indices(rows) if not _is_title(rows, index)), None)
    if index is None or len(cells := get_non_blank_cells(rows[index])) == 1 or not all(map(_is_name, cells)):
        return None
    return index if _differs_from_rows_below(rows, index) and not _resembles_rows_below(rows, index) else None


def find_single_column_header(rows: Rows, expected: Collection[str], *, is_table: bool) -> int | None:
    """The header's index in a file of one column. Unless ``is_table``, only an unambiguous name is a header."""
    index = next(iter(_get_candidate_indices(rows)), None)
    if index is None:
        return None
    name = get_non_blank_cells(rows[index])[0]
    if not is_table:
        return index if name in (*PLAIN_TEXT_NAMES, *expected) and len(rows) > index + 1 else None
    is_known = find_named_header([[name]], expected) == 0 or is_compound_name(name)
    return index if is_known or (_ends_with_known_name(name) and _differs_from_rows_below(rows, index)) else None


def log_skipped_titles(rows: Rows, header: int, source: str) -> None:
    if titles := [cells for row in rows[:header] if (cells := get_non_blank_cells(row))]:
        logger.warning("%s: skipped %d line(s) above the header, from %r.", source, len(titles), titles[0][0][:40])


def _get_candidate_indices(rows: Rows) -> list[int]:
    return [index for index, row in enumerate(rows) if get_non_blank_cells(row)][: MAX_TITLE_ROWS + 1]


def _is_name(cell: str) -> bool:
    if _NUMBER.fullmatch(cell) or _SENTENCE_PUNCTUATION.search(cell):
        return False
    if cell.isascii():
        return len(cell) <= _MAX_ASCII_NAME_CHARACTERS and len(cell.split()) <= _MAX_ASCII_NAME_WORDS
    return len(cell) <= _MAX_CJK_NAME_CHARACTERS


def _ends_with_known_name(cell: str) -> bool:
    return _is_name(cell) and (is_text_name(cell) or is_label_name(cell) or is_id_name(cell))


def _is_title(rows: Rows, index: int) -> bool:
    """Whether the row is a single cell above rows of several cells."""
    cell_counts = [len(cells) for row in rows[index + 1 :] if (cells := get_non_blank_cells(row))]
    if len(get_non_blank_cells(rows[index])) > 1 or not cell_counts:
        return False
    return median(cell_counts) > 1 and not is_common_name(get_non_blank_cells(rows[index])[0])


def _pair_cells_with_values(rows: Rows, index: int) -> list[tuple[str, list[str]]]:
    """Each non-blank cell of a row, with the non-blank values below it."""
    rows_below = rows[index + 1 :]
    if _has_name_suffixes(rows[index]):  # Files that were concatenated repeat their header.
        rows_below = [row for row in rows_below if row != rows[index]]
    return [
        (cell.strip(), get_non_blank_cells([row[column] for row in rows_below if column < len(row)]))
        for column, cell in enumerate(rows[index])
        if cell.strip()
    ]


def _has_name_suffixes(row: Sequence[str]) -> bool:
    return sum(map(_ends_with_known_name, get_non_blank_cells(row))) >= _MIN_KNOWN_NAMES


def _resembles_rows_below(rows: Rows, index: int) -> bool:
    """Whether a cell occurs again in its column, or differs from all the values there only in its digits."""
    return any(
        cell in values or {_DIGITS.sub("0", value) for value in values} == {_DIGITS.sub("0", cell)}
        for cell, values in _pair_cells_with_values(rows, index)
    )


def _differs_from_rows_below(rows: Rows, index: int) -> bool:
    return any(_differs_from_values(cell, values) for cell, values in _pair_cells_with_values(rows, index))


def _differs_from_values(name: str, values: list[str]) -> bool:
    """Whether ``name`` is above numbers, above a few classes, or above texts that are all much longer."""
    if len(values) >= _MIN_NUMBER_VALUES and all(map(_NUMBER.fullmatch, values)):
        return not _NUMBER.fullmatch(name)
    if len(values) >= _MIN_CLASS_VALUES and min(Counter(values).values()) >= _MIN_ROWS_PER_CLASS:
        return name not in values
    return (
        len(values) >= _MIN_TEXT_VALUES
        and not any(map(_is_name, values))
        and min(map(len, values)) >= _MIN_TEXT_TO_NAME_LENGTH_RATIO * len(name)
    )
