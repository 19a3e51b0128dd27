"""Choosing a Polars type that holds every value of a column. Where none does, the column is text."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from enum import StrEnum
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from wenlei.io.json_values import NumberLiteral, encode_json, encode_json_values, replace_surrogates

#: A 64-bit float holds every integer below this.
MAX_EXACT_INTEGER = 2**53
#: Objects with more keys are stored as JSON text. A struct takes memory for every key in every row.
_MAX_STRUCT_FIELDS = 256


class CellType(StrEnum):
    """The type of a cell whose column has another type."""

    INTEGER = "integer"
    #: The text of the cell is a JSON number, boolean, list or object.
    JSON = "json"
    DATE = "date"
    DATETIME = "datetime"
    TIME = "time"


_CELL_TYPES: dict[type, str] = {
    int: CellType.INTEGER.value,
    date: CellType.DATE.value,
    datetime: CellType.DATETIME.value,
    time: CellType.TIME.value,
    **dict.fromkeys((float, bool, list, dict, NumberLiteral), CellType.JSON.value),
}


def build_column(name: str, values: list[Any]) -> tuple[pl.Series, pl.Series | None]:
    """A column of ``values`` and, if it does not have the type of all of them, the ``CellType`` of each."""
    name = replace_surrogates(name)
    types = _get_types(values)
    if not types <= {str, int, bool, dict}:
        values = [normalize_value(value) for value in values]
        types = _get_types(values)
    if types == {date, datetime}:
        values = [datetime.combine(value, time()) if type(value) is date else value for value in values]
        types = {datetime}
    column = None
    with suppress(TypeError, ValueError, OverflowError, pl.exceptions.PolarsError):
        if types in ({list}, {dict}):
            if _is_uniform(values, len(values)):  # Polars infers nested types from every row only for JSON.
                document = encode_json([{"value": value} for value in values]).encode()
                return pl.read_json(document, infer_schema_length=None).to_series().alias(name), None
        elif len(types) <= 1 and all(issubclass(item, str | int | float | date | time | timedelta) for item in types):
            return pl.Series(name, values), None
        elif _is_uniform(values, len(values)):
            column = pl.Series(name, values, pl.Float64)
    if column is None and types <= {list, dict}:
        column = pl.Series(name, encode_json_values(values), pl.String).replace("null", None)
    elif column is None:
        column = pl.Series(name, [None if value is None else format_value(value) for value in values], pl.String)
    return column, pl.Series([_CELL_TYPES.get(type(value)) for value in values], dtype=pl.String)


def _get_types(values: Iterable[Any]) -> set[type]:
    return set(map(type, values)) - {type(None)}


def _is_uniform(values: list[Any], cell_count: int) -> bool:
    """Whether one Polars type holds ``values`` without adding a key or changing a value."""
    values = [value for value in values if value is not None]
    types = _get_types(values)
    if types == {list}:
        items = list(chain.from_iterable(values))
        return _is_uniform(items, len(items))
    if types == {dict}:
        keys = values[0].keys()
        return (
            0 < len(keys) * cell_count <= _MAX_STRUCT_FIELDS * len(values)
            and all(value.keys() == keys for value in values)
            and all(_is_uniform([value[key] for value in values], cell_count) for key in keys)
        )
    if types == {int, float}:
        return all(abs(value) < MAX_EXACT_INTEGER for value in values if type(value) is int)
    if types == {int}:
        return max(map(abs, values)) < 2**63
    return len(types) <= 1 and NumberLiteral not in types


def normalize_value(value: Any) -> Any:
    """``value`` as built-in types, with None for NaN and an escape sequence for each byte that is not UTF-8."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, float) and value != value:
        return None
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    if isinstance(value, tuple | list):
        return [normalize_value(item) for item in value]
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else value


def format_value(value: Any) -> str:
    if isinstance(value, timedelta) and value >= timedelta():  # As a spreadsheet shows it: 36:00:00.
        hours, remainder = divmod(value, timedelta(hours=1))
        return f"{hours}{str(remainder)[1:]}"
    return encode_json(value) if isinstance(value, list | dict | bool | float) else replace_surrogates(str(value))


def encode_json_column(column: pl.Series) -> pl.Series:
    """The JSON text of each cell."""
    encoded = column.to_frame("v").select(pl.struct("v").struct.json_encode()).to_series()
    return encoded.str.strip_prefix('{"v":').str.strip_suffix("}").alias(column.name)


def cast_to_text(column: pl.Series) -> pl.Series:
    """Any column as strings, with lists and structs as JSON."""
    if column.dtype.is_nested():
        return encode_json_column(column).replace("null", None)
    if column.dtype in (pl.Object, pl.Duration, pl.Binary):
        values = map(normalize_value, column)
        return pl.Series(column.name, [None if value is None else format_value(value) for value in values], pl.String)
    return column.dt.to_string("%T%.f") if column.dtype == pl.Time else column.cast(pl.String)


def iter_nested_columns(column: pl.Series) -> Iterator[pl.Series]:
    """``column``, then its struct fields and list items at every depth."""
    yield column
    if column.dtype == pl.Struct:
        for field in column.drop_nulls().struct.unnest():
            yield from iter_nested_columns(field)
    elif column.dtype == pl.List:
        yield from iter_nested_columns(column.explode(empty_as_null=False, keep_nulls=False))


def has_large_numbers(column: pl.Series) -> bool:
    """Whether a numeric ``column`` has a value beyond the integers that a 64-bit float holds exactly."""
    return (column.cast(pl.Float64).abs() >= MAX_EXACT_INTEGER).any()


class SchemaMerger:
    """Finds a schema that holds several tables, which may differ in their columns and types."""

    def __init__(self) -> None:
        self._dtypes: dict[str, pl.DataType] = {}
        self._large_integer_names: set[str] = set()

    @property
    def schema(self) -> pl.Schema:
        return pl.Schema(self._dtypes)

    def add_table(self, table: pl.DataFrame) -> None:
        for column in table:
            if any(part.dtype.is_integer() and has_large_numbers(part) for part in iter_nested_columns(column)):
                self._large_integer_names.add(column.name)
            allow_float = column.name not in self._large_integer_names
            merged = _merge_dtypes(self._dtypes.get(column.name, pl.Null()), column.dtype, allow_float)
            self._dtypes[column.name] = pl.String() if merged is None else merged


def _merge_dtypes(first: Any, second: Any, allow_float: bool) -> Any:
    """The type that holds the values of both, or None."""
    if pl.Null in (first, second) or first == second:
        return second if first == pl.Null else first
    if first == pl.List and second == pl.List:
        inner = _merge_dtypes(first.inner, second.inner, allow_float)
        return None if inner is None else pl.List(inner)
    if first == pl.Struct and second == pl.Struct and first.to_schema().keys() == second.to_schema().keys():
        second_fields = second.to_schema()
        fields = {name: _merge_dtypes(dtype, second_fields[name], allow_float) for name, dtype in first}
        return None if any(dtype is None for dtype in fields.values()) else pl.Struct(fields)
    if first.is_numeric() and second.is_numeric() and (allow_float or first.is_float() == second.is_float()):
        empty_tables = [pl.DataFrame(schema={"value": dtype}) for dtype in (first, second)]
        return pl.concat(empty_tables, how="vertical_relaxed").dtypes[0]  # Polars has no public supertype function.
    return None


def cast_to_schema(table: pl.DataFrame, schema: pl.Schema) -> pl.DataFrame:
    """Convert ``table`` to a schema from ``SchemaMerger``. A missing column is filled with nulls."""

    def cast_column(name: str, dtype: pl.DataType) -> pl.Series:
        if name not in table.columns:
            return pl.Series(name, dtype=dtype).extend_constant(None, len(table))
        if dtype == pl.String:
            return cast_to_text(table[name])
        return pl.concat([pl.DataFrame(schema={name: dtype}), table[[name]]], how="vertical_relaxed").to_series()

    return table if table.schema == schema else pl.DataFrame([cast_column(*item) for item in schema.items()])


def concatenate_tables(tables: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Stack ``tables``, which may differ in their columns and types, without changing a value."""
    if all(table.schema == tables[0].schema for table in tables):
        return pl.concat(tables)
    merger = SchemaMerger()
    for table in tables:
        merger.add_table(table)
    return pl.concat([cast_to_schema(table, merger.schema) for table in tables])
