"""Tables from Python objects: frames, Arrow tables, dicts of columns and lists of rows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from wenlei.data.dataset import is_pair
from wenlei.errors import WenleiError
from wenlei.io.column_types import build_column, normalize_value
from wenlei.io.json_values import encode_json_values
from wenlei.io.originals import RECORD_COLUMN, TYPE_PREFIX

#: A key is rare if fewer rows have it. Above ``_MAX_RARE_KEYS`` they share one column, so that memory stays linear.
_RARE_KEY_FRACTION = 0.01
_MAX_RARE_KEYS = 256
_RARE_KEYS_COLUMN = "other_fields"


def convert_to_table(data: Any, source: str) -> pl.DataFrame:
    """A table from a frame, an Arrow table, a Hugging Face dataset, a dict of columns, or rows."""
    if isinstance(data, pl.DataFrame | pl.LazyFrame):
        return data.lazy().collect()
    if hasattr(data, "with_format") and isinstance(data, Mapping):
        raise WenleiError(f"This dataset has the splits {', '.join(data)}. Pass one of them, as in data['train'].")
    if hasattr(data, "with_format") and hasattr(data, "num_rows"):
        return pl.DataFrame(data.with_format("arrow")[:])
    if hasattr(data, "notna"):  # pandas, which has several representations of a missing value
        data = data.astype(object).where(data.notna(), None)
        if hasattr(data, "columns"):
            _check_unique_names(data.columns, source)
            data = {name: values.tolist() for name, values in data.items()}
    elif hasattr(data, "__arrow_c_stream__") and hasattr(data, "schema"):
        _check_unique_names(getattr(data.schema, "names", ()), source)
        return pl.DataFrame(data)
    elif hasattr(data, "to_pylist"):  # An Arrow array
        data = data.to_pylist()
    if isinstance(data, Mapping):
        if not all(map(_is_collection, data.values())) or len({len(values) for values in data.values()}) > 1:
            raise WenleiError(f"{source}: a dict must hold columns of equal length. Put a single row in a list.")
        return build_table_from_columns({name: list(values) for name, values in data.items()})
    if not isinstance(data, Iterable) or isinstance(data, bytes) or hasattr(data, "read"):
        raise WenleiError(f"Cannot read data of type {type(data).__name__}. Pass a path, a list of rows or a frame.")
    return build_table_from_rows(data.tolist() if isinstance(data, np.ndarray) else list(data), source)


def build_table_from_columns(columns: Mapping[Any, list[Any]]) -> pl.DataFrame:
    """A table of ``columns``, with the cell types of each column of mixed types as metadata."""
    built = [build_column(str(name), values) for name, values in columns.items()]
    cell_types = [types.alias(TYPE_PREFIX + column.name) for column, types in built if types is not None]
    return pl.DataFrame([*(column for column, _ in built), *cell_types])


def build_table_from_rows(rows: Sequence[Any], source: str, records: pl.Series | None = None) -> pl.DataFrame:
    """A table from dicts, texts, or (text, label) pairs. ``records`` holds the JSON text of each row."""
    row_types = set(map(type, rows)) - {type(None)}
    if not any(issubclass(row_type, Mapping | tuple | list) for row_type in row_types):
        return build_table_from_columns({"text": list(rows)})
    if all(issubclass(row_type, Mapping) for row_type in row_types):
        return _build_table_from_mappings([row or {} for row in rows], records)
    for row_number, row in enumerate(rows, 1):
        if not (isinstance(row, Mapping) if isinstance(rows[0], Mapping) else is_pair(row)):
            raise WenleiError(
                f"{source}, row {row_number}: cannot read {repr(row)[:60]}. "
                "The rows must be all dicts, all texts or all (text, label) pairs."
            )
    return build_table_from_columns({"text": [row[0] for row in rows], "label": [row[1] for row in rows]})


def _build_table_from_mappings(rows: list[Mapping[Any, Any]], records: pl.Series | None) -> pl.DataFrame:
    key_counts = Counter(chain.from_iterable(rows))
    rare_keys = {key for key, count in key_counts.items() if count < _RARE_KEY_FRACTION * len(rows)}
    if len(rare_keys) <= _MAX_RARE_KEYS:
        rare_keys = set()
    columns = {key: [row.get(key) for row in rows] for key in key_counts if key not in rare_keys}
    if rare_keys:
        name = _RARE_KEYS_COLUMN
        while name in key_counts:
            name += "_"
        columns[name] = [{key: value for key, value in row.items() if key in rare_keys} or None for row in rows]
    table = build_table_from_columns(columns or {"text": [None] * len(rows)})
    has_absent_keys = key_counts.total() < len(key_counts) * len(rows)
    has_json_text = any(column.dtype == pl.String and TYPE_PREFIX + column.name in table for column in table)
    if records is None and (has_absent_keys or has_json_text):
        records = pl.Series(encode_json_values([{str(key): normalize_value(row[key]) for key in row} for row in rows]))
    return table if records is None else table.with_columns(records.replace("null", "{}").alias(RECORD_COLUMN))


def _check_unique_names(names: Iterable[Any], source: str) -> None:
    if duplicates := [name for name, count in Counter(map(str, names)).items() if count > 1]:
        raise WenleiError(f"{source} has more than one column named {duplicates[0]!r}. Rename or drop the duplicates.")


def _is_collection(value: Any) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str | bytes | Mapping)
