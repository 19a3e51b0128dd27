"""The cells of an output batch as JSON Lines, delimited text or worksheet values.

A cell that a workflow did not change is written as its source had it.
"""

from __future__ import annotations

import io
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, time
from typing import Any

import polars as pl

from wenlei.io.column_types import CellType, cast_to_text, encode_json_column
from wenlei.io.formats.formula_guards import guard_cells, is_executable
from wenlei.io.json_values import JSON_DECODER, VERBATIM_JSON_DECODER, encode_json
from wenlei.io.originals import GUARDED_PREFIX, RECORD_COLUMN, TYPE_PREFIX, OutputBatch

_JSON_TYPES = [CellType.INTEGER.value, CellType.JSON.value]
_CELL_PARSERS: dict[str, Callable[[str], Any]] = {
    CellType.INTEGER: int,
    CellType.JSON: JSON_DECODER.decode,
    CellType.DATE: date.fromisoformat,
    CellType.DATETIME: datetime.fromisoformat,
    CellType.TIME: time.fromisoformat,
}


def encode_json_lines(batch: OutputBatch) -> bytes:
    """One line for each row. A row that was read from JSON keeps the text of its unchanged values."""
    table = batch.table
    if not len(table):
        return b""
    batch = batch._replace(
        table=table.with_columns(cast_to_text(column) for column in table if column.dtype in (pl.Binary, pl.Object))
    )
    records = batch.get_metadata(RECORD_COLUMN)
    buffer = io.BytesIO()
    if records is None and all(batch.get_metadata(TYPE_PREFIX + name) is None for name in table.columns):
        batch.table.write_ndjson(buffer)
        return buffer.getvalue()
    lines = _encode_rows(batch) if records is None else _update_records(batch, records)
    lines.to_frame().write_csv(buffer, include_header=False, quote_style="never")
    return buffer.getvalue()


def _encode_rows(batch: OutputBatch) -> pl.Series:
    members = [pl.lit(f"{encode_json(name)}:" + _encode_cells(batch, name)) for name in batch.table.columns]
    return pl.select("{" + pl.concat_str(members, separator=",") + "}").to_series()


def _encode_cells(batch: OutputBatch, name: str) -> pl.Series:
    encoded = encode_json_column(batch.table[name])
    cell_types = batch.get_cell_metadata(TYPE_PREFIX, name)
    if cell_types is None:
        return encoded
    return _format_cells(batch.table[name], cell_types).zip_with(
        cell_types.is_in(_JSON_TYPES).fill_null(False), encoded
    )


def _update_records(batch: OutputBatch, records: pl.Series) -> pl.Series:
    """The source objects, with the changed cells replaced and the new columns appended."""
    new_names = [name for name in batch.table.columns if batch.get_metadata(name) is None]
    records = _replace_changed_values(batch, records, [name for name in batch.table.columns if name not in new_names])
    if new_names:
        records = _append_members(records, batch.table[new_names])
    return records.fill_null(_encode_rows(batch)) if records.has_nulls() else records


def _replace_changed_values(batch: OutputBatch, records: pl.Series, names: list[str]) -> pl.Series:
    updated_rows: dict[int, dict[str, Any]] = {}
    for name in names:
        row_indices = (~batch.find_unchanged(name) & records.is_not_null()).arg_true()
        if row_indices.is_empty():
            continue
        cells = encode_json_column(batch.table[name].gather(row_indices))
        for row_index, record, cell in zip(row_indices, records.gather(row_indices), cells, strict=True):
            if row_index not in updated_rows:
                updated_rows[row_index] = VERBATIM_JSON_DECODER.decode(record)
            row = updated_rows[row_index]
            value = JSON_DECODER.decode(cell)
            is_json_text = isinstance(value, str) and isinstance(row.get(name), list | dict)
            if is_json_text and value.startswith(("[", "{")):
                with suppress(ValueError):
                    value = JSON_DECODER.decode(value)
            row[name] = value
    if not updated_rows:
        return records
    row_indices = pl.Series(sorted(updated_rows))
    return records.clone().scatter(row_indices, [encode_json(updated_rows[index]) for index in row_indices])


def _append_members(records: pl.Series, new_columns: pl.DataFrame) -> pl.Series:
    """Add ``new_columns`` to each JSON object by string concatenation, so that the object is not parsed."""
    new_objects = new_columns.to_struct().struct.json_encode()
    is_empty = ~records.str.contains('"', literal=True).fill_null(True)
    parts = pl.lit(records).str.strip_suffix("}"), pl.lit(new_objects).str.strip_prefix("{")
    extended = pl.select(pl.concat_str(parts, separator=",")).to_series()
    return new_objects.zip_with(is_empty, extended) if is_empty.any() else extended


def _format_cells(column: pl.Series, cell_types: pl.Series | None) -> pl.Series:
    """``column`` as text. An integer among floats has no decimal point."""
    if column.dtype == pl.Datetime:
        return cast_to_text(column).str.replace(r"\.0+([-+]|$)", "$1")
    if cell_types is None or not column.dtype.is_float():
        return cast_to_text(column)
    integers = column.cast(pl.Int64, strict=False).cast(pl.String)
    return integers.zip_with(cell_types.eq_missing(CellType.INTEGER.value), cast_to_text(column))


def _get_cell_types(batch: OutputBatch, name: str) -> pl.Series | None:
    column, records = batch.table[name], batch.get_metadata(RECORD_COLUMN)
    if records is None or not column.dtype.is_float() or batch.get_metadata(name) is None:
        return batch.get_cell_metadata(TYPE_PREFIX, name)
    # Polars reads the integers of a JSON column that also has floats as floats.
    is_integer = (column == column.floor()) & batch.find_unchanged(name)
    if not is_integer.any():
        return None
    is_integer &= ~records.str.contains(rf"{pl.escape_regex(encode_json(name))}\s*:\s*-?[0-9]+[.eE]")
    return pl.select(pl.when(is_integer).then(pl.lit(CellType.INTEGER.value))).to_series()


def encode_delimited(batch: OutputBatch, suffix: str) -> tuple[pl.DataFrame, int]:
    """The cells of a file with ``suffix``, with formula guards, and the number of copied cells that needed one."""
    is_same_format = batch.get_source_style(suffix) is not None
    columns, guarded_count = [], 0
    for column in batch.table:
        if column.dtype.is_integer():
            columns.append(column)
            continue
        cells = _format_cells(column, _get_cell_types(batch, column.name))
        if is_same_format and batch.get_metadata(column.name) is not None:
            is_copied = batch.find_unchanged(column.name)
            source_cells = batch.get_metadata(GUARDED_PREFIX + column.name)
            copied = cells if source_cells is None else source_cells.fill_null(cells)
            needs_guard = is_executable(copied) & is_copied
            guarded_count += int(needs_guard.sum())
            is_verbatim = is_copied & ~needs_guard
            cells = copied if is_verbatim.all() else copied.zip_with(is_verbatim, guard_cells(cells))
        elif not column.dtype.is_numeric():
            cells = guard_cells(cells)
        columns.append(cells.alias(column.name))
    return pl.DataFrame(columns), guarded_count


def encode_worksheet(batch: OutputBatch) -> pl.DataFrame:
    """The columns in the types that a worksheet has, and the cell types of the text columns as metadata."""
    columns = []
    for column in batch.table:
        if column.dtype.is_float():  # Through text, or a 32-bit 0.9 would be shown as 0.899999976.
            columns.append(column.fill_nan(None).cast(pl.String).cast(pl.Float64))
        elif column.dtype.is_integer() or column.dtype.is_temporal() or column.dtype == pl.Boolean:
            columns.append(column)
        else:
            columns.append(cast_to_text(column))
            if (cell_types := batch.get_cell_metadata(TYPE_PREFIX, column.name)) is not None:
                columns.append(cell_types)
    return pl.DataFrame(columns)


def get_worksheet_values(table: pl.DataFrame, name: str) -> list[Any]:
    """The values of column ``name`` of a table from ``encode_worksheet``."""

    def parse_cell(text: str, cell_type: str | None) -> Any:
        value = text if cell_type is None else _CELL_PARSERS[cell_type](text)
        return value if isinstance(value, int | float | date | time) else text

    values = table[name].to_list()
    return list(map(parse_cell, values, table[TYPE_PREFIX + name])) if TYPE_PREFIX + name in table else values
