"""The fast path for JSON Lines: Polars parses a block of lines, and the result is used only if it is lossless.

Otherwise ``wenlei.io.formats.json`` parses the block with Python's JSON decoder.
"""

from __future__ import annotations

import io
import re
from itertools import chain, islice

import numpy as np
import polars as pl

from wenlei.io.column_types import has_large_numbers, iter_nested_columns
from wenlei.io.json_values import MAX_FLOAT_DIGITS
from wenlei.io.streams import count_lines

#: Inferring the schema from every row takes twice as long as parsing, so the first rows are tried first.
_SCHEMA_SAMPLE_SIZES = (20, 500)
#: Limits memory: each distinct key becomes a column, so rows with different keys give a large table of nulls.
_MAX_CELLS_PER_BYTE = 4
_OBJECT_KEY_PATTERN = re.compile(rb'"[^"]*"\s*:')
#: A much faster pattern that matches every line that ``_INEXACT_FLOAT`` matches.
_LONG_NUMBER = rf"[0-9.]{{{MAX_FLOAT_DIGITS + 2}}}|[eE][-+]?[0-9]{{3}}"
#: A decimal with more than ``MAX_FLOAT_DIGITS`` significant digits, or a number with a three-digit exponent.
_INEXACT_FLOAT = "|".join(
    [
        *(rf"[1-9][0-9]{{{count}}}\.[0-9]{{{MAX_FLOAT_DIGITS - count}}}" for count in range(MAX_FLOAT_DIGITS)),
        rf"\.0*[1-9][0-9]{{{MAX_FLOAT_DIGITS}}}",
        r"[0-9][eE][-+]?[0-9]{3}\s*[,}\]]",
    ]
)


def parse_uniform_lines(data: bytes) -> pl.DataFrame | None:
    """Return one row for each line of ``data``, or None if Polars would drop a key or change a value.

    Floats may be rounded to 64 bits, which ``has_rounded_floats`` detects.
    """
    for sample_size in _SCHEMA_SAMPLE_SIZES:
        sample = b"".join(islice(io.BytesIO(data), sample_size))
        key_count = len(set(_OBJECT_KEY_PATTERN.findall(sample)))
        if key_count * count_lines(data) > _MAX_CELLS_PER_BYTE * len(data):
            return None
        try:
            table = pl.read_ndjson(data, infer_schema_length=sample_size)
        except pl.exceptions.PolarsError:
            continue
        if _has_empty_objects_or_null_fields(table):  # A larger sample cannot help.
            return None
        if table.width and _is_lossless(table, data):
            return table
    return None


def has_rounded_floats(table: pl.DataFrame, records: pl.Series) -> bool:
    """Whether ``records``, the source lines of ``table``, have a number that a 64-bit float does not hold."""
    if not any(column.dtype.is_float() for column in chain.from_iterable(map(iter_nested_columns, table))):
        return False
    return records.filter(records.str.contains(_LONG_NUMBER)).str.contains(_INEXACT_FLOAT).any()


def _has_empty_objects_or_null_fields(table: pl.DataFrame) -> bool:
    """Whether an object is empty, or has a null field, which may be an absent key."""
    columns = chain.from_iterable(map(iter_nested_columns, table))
    objects = (column.drop_nulls().struct.unnest() for column in columns if column.dtype == pl.Struct)
    return any(not fields.width or any(field.has_nulls() for field in fields) for fields in objects)


def _is_lossless(table: pl.DataFrame, data: bytes) -> bool:
    """Polars silently drops the keys that its sample lacks, converts values to strings and rounds large integers.

    Each key and each string has two quotation marks, so their count reveals a dropped key or a converted value.
    """
    byte_values = np.frombuffer(data, np.uint8)
    escaped_bytes = byte_values[1:][byte_values[:-1] == ord("\\")] if b"\\" in data else byte_values[:0]
    has_unicode_escapes = (escaped_bytes == ord("u")).any()
    string_count = sum(column.count() for column in table)  # One key for each non-null cell.
    for column in chain.from_iterable(map(iter_nested_columns, table)):
        if column.dtype == pl.String:
            string_count += column.count()
            if has_unicode_escapes and column.str.contains("\0", literal=True).any():  # From an unpaired surrogate
                return False
        elif column.dtype == pl.Struct:
            string_count += len(column.struct.fields) * column.count()
        # If the sample has only empty lists, Polars reads the items of later lists as nulls.
        has_dropped_items = column.dtype == pl.List(pl.Null) and column.list.len().sum()
        if has_dropped_items or (column.dtype.is_float() and has_large_numbers(column)):
            return False
    if any(column.has_nulls() for column in table):  # The keys of explicit nulls
        string_count += pl.Series([data]).cast(pl.String).str.count_matches(r'[^\\]":\s*null').item()
    quote_count = np.count_nonzero(byte_values == ord('"')) - np.count_nonzero(escaped_bytes == ord('"'))
    return bool(quote_count == 2 * string_count)
