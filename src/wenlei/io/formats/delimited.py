"""CSV, TSV and other delimited files, and files with one text on each line."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import polars as pl

from wenlei.errors import WenleiError
from wenlei.io.detection.column_names import build_column_names
from wenlei.io.detection.header import find_header, find_single_column_header, get_non_blank_cells, log_skipped_titles
from wenlei.io.detection.separator import COMMON_SEPARATORS, Dialect, Sample, detect_separator
from wenlei.io.formats.base import InputFile
from wenlei.io.formats.csv_quoting import normalize_quoting
from wenlei.io.formats.formula_guards import unguard_cells
from wenlei.io.originals import CSV_STYLE, GUARDED_PREFIX, HEADER_PREFIX, TSV_STYLE, DelimitedStyle
from wenlei.io.streams import Block, split_lines

_TABLE_SUFFIXES = (".csv", ".tsv")
_UTF8_ENCODINGS = frozenset({"ascii", "utf-8", "utf-8-sig"})
#: The separator is a control character, so that commas are part of the text.
_SINGLE_COLUMN = Dialect("\x1f")
#: Quoted cells can be long documents, which need a larger sample to show several rows.
_QUOTED_SAMPLE_BYTES = 1 << 18


class Layout(NamedTuple):
    dialect: Dialect
    names: list[str]
    #: Lines up to and including the header.
    skipped_line_count: int
    #: The cells that ``names`` were derived from.
    header: tuple[str, ...] = ()


def read_delimited(file: InputFile) -> Iterator[pl.DataFrame]:
    blocks = file.iter_blocks()
    layout = _detect_layout(file)
    if layout is None:
        file.detected.name = "plain lines"
        yield from (split_lines(block).to_frame("text") for block in blocks)
        return
    file.detected.separator = None if layout.dialect == _SINGLE_COLUMN else layout.dialect.separator
    file.detected.has_header = layout.skipped_line_count > 0
    first_body_block = Block(
        next(blocks).data.split(b"\n", layout.skipped_line_count)[-1], layout.skipped_line_count + 1
    )
    blocks = chain([first_body_block], blocks)
    if layout.dialect.uses_quoting:
        blocks = normalize_quoting(blocks, layout.dialect.separator.encode())
    yield pl.DataFrame(schema=dict.fromkeys(layout.names, pl.String))
    renamed = [(name, cell) for name, cell in zip(layout.names, layout.header, strict=False) if name != cell]
    header_metadata = [pl.lit(cell).alias(HEADER_PREFIX + name) for name, cell in renamed]
    for block in blocks:
        table = _remove_formula_guards(_parse_block(block, layout, file.request.source))
        yield table.with_columns(*_get_copy_style(file, layout.dialect).to_metadata(), *header_metadata)


def _remove_formula_guards(table: pl.DataFrame) -> pl.DataFrame:
    """``table`` without formula guards, and with the guarded cells as metadata."""
    guarded_columns = [column for column in table if column.str.starts_with("'").any()]
    return table.with_columns(
        *map(unguard_cells, guarded_columns),
        *(column.alias(GUARDED_PREFIX + column.name) for column in guarded_columns),
    )


def _get_copy_style(file: InputFile, dialect: Dialect) -> DelimitedStyle:
    """The style in which a copy of ``file`` is written."""
    is_tsv = dialect.separator == "\t" or (dialect == _SINGLE_COLUMN and file.suffix == ".tsv")
    style = TSV_STYLE if is_tsv else CSV_STYLE
    if file.first_block.data.partition(b"\n")[0].endswith(b"\r"):
        style = style._replace(line_ending="\r\n")
    if file.suffix != style.suffix:  # Such as .txt: the output is a conversion, not a copy.
        return style
    if dialect.separator in COMMON_SEPARATORS:
        style = style._replace(separator=dialect.separator)
    if file.detected.encodings <= _UTF8_ENCODINGS:
        style = style._replace(has_byte_order_mark=file.prefix.startswith(codecs.BOM_UTF8))
    return style


def _detect_layout(file: InputFile) -> Layout | None:
    """The dialect and the column names, or None if each line is one text."""
    request, data = file.request, file.first_block.get_sample()
    if b'"' in data:
        data = file.first_block.get_sample(_QUOTED_SAMPLE_BYTES)
    sample = detect_separator(data, file.suffix, request) or Sample.from_bytes(data, _SINGLE_COLUMN)
    if sample.dialect == _SINGLE_COLUMN:
        is_table = file.suffix in _TABLE_SUFFIXES
        header_index = find_single_column_header(sample.rows, request.expected_names, is_table=is_table)
        if header_index is None:
            return Layout(_SINGLE_COLUMN, ["text"], 0) if is_table else None
    elif (header_index := find_header(sample.rows, request.expected_names)) is None:
        return Layout(sample.dialect, build_column_names([""] * sample.column_count), 0)
    log_skipped_titles(sample.rows, header_index, request.source)
    header = tuple(unguard_cells(pl.Series(sample.rows[header_index])))
    return Layout(sample.dialect, build_column_names(header), sample.last_line_numbers[header_index], header)


def _parse_block(block: Block, layout: Layout, source: str) -> pl.DataFrame:
    table = (_parse_quoted if layout.dialect.uses_quoting else _parse_unquoted)(block, layout, source)
    if table.width > 1 and all(column.has_nulls() for column in table[:, 1:]):
        is_blank = pl.all().str.contains(r"^\s+$").fill_null(True)
        table = table.filter(~pl.all_horizontal(is_blank))
    return pl.DataFrame([cells.alias(name) for name, cells in zip(layout.names, table, strict=True)])


def _parse_quoted(block: Block, layout: Layout, source: str) -> pl.DataFrame:
    separator = layout.dialect.separator
    # A synthetic header fixes the column count, whatever the block's first row has.
    data = separator.join(f'"{index}"' for index in range(len(layout.names))).encode() + b"\n" + block.data
    try:
        return pl.read_csv(data, separator=separator, infer_schema=False)
    except pl.exceptions.PolarsError:
        _check_cell_counts(block, layout, source)
        return pl.read_csv(data, separator=separator, infer_schema=False, truncate_ragged_lines=True)


def _parse_unquoted(block: Block, layout: Layout, source: str) -> pl.DataFrame:
    separator, split_once_at = layout.dialect
    lines = split_lines(block)
    if split_once_at is None:
        cells = lines.str.splitn(separator, len(layout.names) + 1).struct.unnest()
        if cells[:, -1].count():
            _check_cell_counts(block, layout, source)
    else:
        first_cell = "(.*?)" if split_once_at == "first" else r"(.*\S)\s*"
        cells = lines.str.strip_chars().str.extract_groups(f"^{first_cell}{re.escape(separator)}+(.*)").struct.unnest()
        cells = cells.with_columns(pl.first().fill_null(lines))  # A line without the separator is one cell.
    return cells[:, : len(layout.names)].select(pl.all().replace("", None))


def _check_cell_counts(block: Block, layout: Layout, source: str) -> None:
    line_number = block.first_line_number
    for row, last_line_number in layout.dialect.split_rows(block.data):
        if get_non_blank_cells(row[len(layout.names) :]):
            advice = "Quote the cell that contains" if layout.dialect.uses_quoting else "Remove the extra"
            raise WenleiError(
                f"{source}, line {line_number}: {len(row)} cells where {len(layout.names)} are expected. "
                f"{advice} {layout.dialect.separator!r}, or pass the file's `separator`."
            )
        line_number = block.first_line_number + last_line_number
