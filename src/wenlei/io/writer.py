"""Writing of tables in the format that the file extension names. To add a format, add an entry to ``_WRITERS``."""

from __future__ import annotations

import codecs
import gzip
import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import date, datetime, time, timedelta
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any, cast

import polars as pl

from wenlei.errors import WenleiError
from wenlei.io.column_types import SchemaMerger, cast_to_schema
from wenlei.io.formats.formula_guards import guard_cells, is_executable
from wenlei.io.originals import CSV_STYLE, TSV_STYLE, DelimitedStyle, OutputBatch, drop_metadata
from wenlei.io.serialization import (
    encode_delimited,
    encode_json_lines,
    encode_worksheet,
    get_worksheet_values,
)
from wenlei.io.streams import describe_error
from wenlei.utils.atomic_write import AnyPath, open_output_file, validate_output_path

logger = logging.getLogger(__name__)

Writer = Callable[[Iterable[OutputBatch], IO[bytes], Path], None]

_MAX_SHEET_ROWS, _MAX_SHEET_COLUMNS, _MAX_CELL_UTF16_UNITS = 1_048_576, 16_384, 32_767
_GZIP_LEVEL = 3
#: Excel keeps 15 digits of a number.
_MAX_SHEET_INTEGER = 10**15 - 1
_NUMBER_FORMATS = {datetime: "yyyy-mm-dd hh:mm:ss", date: "yyyy-mm-dd", time: "hh:mm:ss", timedelta: "[h]:mm:ss"}


def write_table(
    table: pl.DataFrame, path: AnyPath, *, originals: pl.DataFrame | None = None, inputs: Iterable[object] = ()
) -> None:
    """Write ``table``. With the ``originals`` of its rows, each unchanged cell is written as the source had it."""
    write_batches([OutputBatch(table, originals)], path, inputs=inputs)


def write_batches(batches: Iterable[OutputBatch], path: AnyPath, *, inputs: Iterable[object] = ()) -> None:
    """Write ``batches`` as one table, holding one in memory at a time. The file is replaced atomically.

    ``path`` is checked before the first batch is requested, and refused if it is one of ``inputs``.
    """
    path = Path(path).expanduser()
    write = validate_table_path(path, inputs=inputs)
    try:
        with open_output_file(path) as file:
            is_compressed = path.suffix.lower() == ".gz"
            with gzip.GzipFile("", "wb", _GZIP_LEVEL, file, mtime=0) if is_compressed else nullcontext(file) as stream:
                write(batches, cast(IO[bytes], stream), path)
    except pl.exceptions.PolarsError as error:
        reason = describe_error(error).partition(". ")[0]
        raise WenleiError(f"Cannot write {path}: {reason}. Write a .jsonl, which holds any value.") from error


def validate_table_path(path: AnyPath, *, inputs: Iterable[object] = ()) -> Writer:
    """Return the writer for ``path``, or raise ``WenleiError``. Call it before a long computation to fail early."""
    path = validate_output_path(path, inputs)
    name = path.name.lower()
    suffix = Path(name.removesuffix(".gz")).suffix
    if suffix not in _WRITERS or name.endswith((".xlsx.gz", ".parquet.gz")):
        raise WenleiError(
            f"{path}: the file extension must be one of {', '.join(_WRITERS)}. A text format can also end in .gz."
        )
    return _WRITERS[suffix]


@contextmanager
def _spool_tables(tables: Iterable[pl.DataFrame], path: Path) -> Iterator[tuple[pl.Schema, list[Path]]]:
    """Save ``tables`` as temporary files with one schema. A later batch of JSON rows can add a column or a type."""
    with TemporaryDirectory(dir=path.parent, prefix=".wenlei-") as directory:
        merger = SchemaMerger()
        schemas: dict[Path, pl.Schema] = {}
        for table in tables:
            part_path = Path(directory, f"{len(schemas)}.arrow")
            table.write_ipc(part_path)
            schemas[part_path] = table.schema
            merger.add_table(table)
        schema = merger.schema
        for part_path, part_schema in schemas.items():
            if part_schema != schema:
                cast_to_schema(_read_part(part_path), schema).write_ipc(part_path)
        yield schema, list(schemas)


def _read_part(path: Path) -> pl.DataFrame:
    return pl.read_ipc(path.read_bytes())  # Not memory-mapped, so that the file can be replaced or deleted.


def _write_delimited(
    batches: Iterable[OutputBatch], file: IO[bytes], path: Path, *, default_style: DelimitedStyle
) -> None:
    style, guarded_count = default_style, 0
    header_cells: dict[str, str] = {}

    def encode_batches() -> Iterator[pl.DataFrame]:
        nonlocal style, guarded_count, header_cells
        for batch in batches:
            # The last batch decides, because the encoding is not known until the first non-ASCII character.
            if batch.originals is not None and (source_style := batch.get_source_style(style.suffix)):
                style = source_style
                header_cells = {name: batch.get_header_cell(name) for name in drop_metadata(batch.originals).columns}
            table, batch_guarded_count = encode_delimited(batch, style.suffix)
            guarded_count += batch_guarded_count
            yield table

    with _spool_tables(encode_batches(), path) as (schema, part_paths):
        if style.has_byte_order_mark:
            file.write(codecs.BOM_UTF8)
        names = pl.Series([header_cells.get(name, name) for name in schema], dtype=pl.String)
        is_copied = pl.Series([name in header_cells for name in schema], dtype=pl.Boolean)
        needs_guard = is_executable(names)
        guarded_count += int((is_copied & needs_guard).sum())
        names = names.zip_with(is_copied & ~needs_guard, guard_cells(names))
        header = pl.DataFrame({str(index): [name or None] for index, name in enumerate(names)})
        for table in chain([header] if schema else [], map(_read_part, part_paths)):
            table.write_csv(file, separator=style.separator, line_terminator=style.line_ending, include_header=False)
    if guarded_count:
        logger.warning(
            "%s: put an apostrophe before %d cell(s) that a spreadsheet would run as a formula.", path, guarded_count
        )


def _write_json_lines(batches: Iterable[OutputBatch], file: IO[bytes], path: Path) -> None:
    for batch in batches:
        file.write(encode_json_lines(batch))


def _write_json(batches: Iterable[OutputBatch], file: IO[bytes], path: Path) -> None:
    file.write(b"[")
    for index, lines in enumerate(filter(None, map(encode_json_lines, batches))):
        file.write((b",\n" if index else b"\n") + lines[:-1].replace(b"\n", b",\n"))
    file.write(b"\n]\n")


def _write_parquet(batches: Iterable[OutputBatch], file: IO[bytes], path: Path) -> None:
    with _spool_tables((batch.table for batch in batches), path) as (_, part_paths):
        (pl.scan_ipc(part_paths, glob=False) if part_paths else pl.LazyFrame()).sink_parquet(file)


def _write_workbook(batches: Iterable[OutputBatch], file: IO[bytes], path: Path) -> None:
    import xlsxwriter

    options = {"constant_memory": True, "nan_inf_to_errors": True, "remove_timezone": True}
    tables = map(encode_worksheet, _check_sheet_size(batches, path))
    with _spool_tables(tables, path) as (schema, part_paths), xlsxwriter.Workbook(file, options) as workbook:
        sheet = workbook.add_worksheet()
        formats = {key: workbook.add_format({"num_format": value}) for key, value in _NUMBER_FORMATS.items()}
        names = drop_metadata(schema.to_frame()).columns
        rows = chain.from_iterable(
            zip(*(get_worksheet_values(table, name) for name in names), strict=True)
            for table in map(_read_part, part_paths)
        )
        for row_index, values in enumerate(chain([names], rows)):
            for column_index, value in enumerate(values):
                if isinstance(value, str) or (isinstance(value, int) and abs(value) > _MAX_SHEET_INTEGER):
                    _write_string(sheet, row_index, column_index, str(value), path)
                else:
                    sheet.write(row_index, column_index, value, formats.get(type(value)))


def _check_sheet_size(batches: Iterable[OutputBatch], path: Path) -> Iterator[OutputBatch]:
    row_count = 1
    for batch in batches:
        row_count += len(batch.table)
        if row_count > _MAX_SHEET_ROWS or batch.table.width > _MAX_SHEET_COLUMNS:
            raise WenleiError(
                f"{path}: a sheet holds {_MAX_SHEET_ROWS:,} rows of {_MAX_SHEET_COLUMNS:,} cells. Write a .csv."
            )
        yield batch


def _write_string(sheet: Any, row_index: int, column_index: int, value: str, path: Path) -> None:
    if 2 * len(value) > _MAX_CELL_UTF16_UNITS and len(value.encode("utf-16-le")) > 2 * _MAX_CELL_UTF16_UNITS:
        raise WenleiError(
            f"{path}, row {row_index}: a cell holds at most {_MAX_CELL_UTF16_UNITS:,} characters, "
            "and an emoji counts as two. Write a .csv."
        )
    if value.startswith("<r>") and value.endswith("</r>"):  # XlsxWriter would treat it as its own markup.
        sheet.write_rich_string(row_index, column_index, value[:1], value[1:2], value[2:])
    else:
        sheet.write_string(row_index, column_index, value)


_WRITERS: dict[str, Writer] = {
    ".csv": partial(_write_delimited, default_style=CSV_STYLE),
    ".tsv": partial(_write_delimited, default_style=TSV_STYLE),
    ".jsonl": _write_json_lines,
    ".json": _write_json,
    ".parquet": _write_parquet,
    ".xlsx": _write_workbook,
}
