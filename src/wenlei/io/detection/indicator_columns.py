"""Detection of tables that have a 0/1 column for each class."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np
import polars as pl

from wenlei.data.dataset import Label
from wenlei.errors import WenleiError
from wenlei.io.column_types import cast_to_text
from wenlei.io.detection import column_names as names
from wenlei.io.detection.column_candidates import find_label_candidates
from wenlei.io.detection.column_profile import ColumnProfile

#: The spellings of 0 and 1.
_SPELLINGS = (("0", "1"), ("0.0", "1.0"), ("false", "true"), ("no", "yes"), ("n", "y"), ("否", "是"))
_INDICATOR_VALUES = {cell: float(value) for pair in _SPELLINGS for value, cell in enumerate(pair)} | {"": np.nan}
#: Published test sets mark their unscored rows with -1.
_UNLABELED_VALUES = {"-1": -1.0, "-1.0": -1.0}
_SAMPLE_ROWS = 100
_MIN_LABELED_ROW_FRACTION = 0.98


def find_indicator_columns(table: pl.DataFrame, excluded: Collection[str | None], source: str) -> tuple[str, ...]:
    """Return the 0/1 columns that hold the classes, or () if one column holds the labels.

    Raises ``WenleiError`` if both interpretations are plausible.
    """
    columns = [column for column in table if column.name not in excluded]
    binary_names = [column.name for column in columns if not names.is_id_name(column.name) and _is_binary(column)]
    other_columns = [column for column in columns if column.name not in binary_names]
    if len(binary_names) < 2 or any(names.is_label_name(column.name) for column in other_columns):
        return ()
    is_positive = np.column_stack([parse_indicator_column(table[name], source) == 1 for name in binary_names])
    is_varied = ~is_positive.all(0)
    binary_names, is_positive = np.array(binary_names)[is_varied].tolist(), is_positive[:, is_varied]
    if is_positive.any(0).sum() < 2:
        return ()

    # Unlike metadata flags, class columns give nearly every row a label.
    covers_rows = len(binary_names) > 2 and is_positive.any(1).mean() >= _MIN_LABELED_ROW_FRACTION
    named = [name for name in binary_names if names.is_label_name(name)]
    plain = [name for name in named if names.normalize_name(name) in names.PLAIN_LABEL_NAMES]
    non_flags = [name for name in binary_names if name in named or not names.is_flag_name(name)]
    has_flags = 0 < len(non_flags) < len(binary_names)
    if (plain and not covers_rows) or (len(named) == 1 and (has_flags or len(binary_names) == 2)):
        return ()
    alternatives = find_label_candidates(list(map(ColumnProfile, other_columns)))
    if len(named) == len(binary_names):  # As in label_1, label_2, ...
        alternatives = plain or alternatives
    else:
        # Two columns are more often a label and a flag, unless they are one-hot.
        is_weak_pair = len(binary_names) == 2 and (is_positive.sum(1) == 1).mean() < _MIN_LABELED_ROW_FRACTION
        alternatives = plain or named or alternatives
        if not alternatives and (has_flags or is_weak_pair):
            alternatives = non_flags or binary_names
    if not alternatives or (covers_rows and not plain):
        return tuple(binary_names)
    raise WenleiError(
        f"{source}: the labels could be in the column {alternatives[0]!r}, or in one 0/1 column for each class. "
        f"Pass `label_column={alternatives[0]!r}` or `label_column={','.join(binary_names)!r}`."
    )


def parse_indicator_column(column: pl.Series, source: str) -> np.ndarray:
    """Return 1 or 0 for each row, NaN for a blank cell and -1 for an unlabeled row."""
    values = _INDICATOR_VALUES | _UNLABELED_VALUES
    cells = _normalize_cells(column)
    if (is_invalid := ~cells.is_in(list(values))).any():
        index = is_invalid.arg_true()[0]
        raise WenleiError(
            f"{source}, row {index + 1}: the class column {column.name!r} must hold 0 or 1, not {cells[index][:40]!r}. "
            "It can also hold true and false, or yes and no. For a hierarchy, pass one `label_column` for each level."
        )
    return cells.replace_strict(values, return_dtype=pl.Float32).to_numpy()


def get_indicator_spellings(column: pl.Series) -> tuple[Label, Label]:
    """Return the values that stand for 0 and 1 in ``column``."""
    if column.dtype != pl.String:
        return (False, True) if column.dtype == pl.Boolean else (0.0, 1.0) if column.dtype.is_float() else (0, 1)
    distinct = column.drop_nulls().unique(maintain_order=True)
    cells = dict(zip(_normalize_cells(distinct), distinct, strict=True))
    negative, positive = next((pair for pair in _SPELLINGS if cells.keys() & pair), _SPELLINGS[0])
    return cells.get(negative, negative), cells.get(positive, positive)


def _is_binary(column: pl.Series) -> bool:
    def has_only_indicators(cells: pl.Series) -> bool:
        return _normalize_cells(cells).is_in(list(_INDICATOR_VALUES)).all()

    if not has_only_indicators(column.head(_SAMPLE_ROWS)) or not has_only_indicators(column):
        return False
    return (_normalize_cells(column) != "").any()


def _normalize_cells(column: pl.Series) -> pl.Series:
    return (
        cast_to_text(column.fill_nan(None) if column.dtype.is_float() else column)
        .fill_null("")
        .str.strip_chars()
        .str.to_lowercase()
    )
