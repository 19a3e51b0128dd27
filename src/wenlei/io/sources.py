"""Format dispatch: any source as a stream of tables.

To add a format, write its module in ``formats`` and add an entry to ``FILE_FORMATS`` or ``DIRECTORY_FORMATS``.
"""

from __future__ import annotations

import io
import os
import sys
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, cast

import polars as pl

from wenlei.errors import WenleiError
from wenlei.io.detected_format import DetectedFormat
from wenlei.io.formats import arrow, base, conll, delimited, directory, excel, fasttext, json, json_layouts, parquet
from wenlei.io.formats.base import Format, Input, InputDirectory, InputFile
from wenlei.io.formats.dataframes import convert_to_table
from wenlei.io.read_options import ReadRequest
from wenlei.io.streams import describe_error

# The first match is used. Binary formats come first, because matching a text format decodes the file.
FILE_FORMATS: Sequence[Format[InputFile]] = (
    Format("Excel", excel.is_workbook, excel.read_workbook),
    Format("Parquet", parquet.is_parquet, parquet.read_parquet),
    Format("Arrow", arrow.is_arrow, arrow.read_arrow),
    Format("empty file", lambda file: not file.first_block.data, lambda _: ()),
    Format("JSON", json.is_json, json.read_json),
    Format("YAML", json_layouts.is_yaml, json_layouts.refuse_yaml),
    Format("fastText", fasttext.is_fasttext, fasttext.read_fasttext),
    Format("CoNLL", conll.is_conll, conll.read_conll),
    Format("delimited text", lambda _: True, delimited.read_delimited),
)
DIRECTORY_FORMATS: Sequence[Format[InputDirectory]] = (
    Format("Parquet directory", parquet.is_parquet_directory, parquet.read_parquet_directory),
    Format("one file for each class", directory.has_file_per_class, directory.read_file_per_class),
    Format("one file for each text", lambda _: True, directory.read_file_per_text),
)


def get_source_name(data: Any) -> str:
    if not isinstance(data, str | os.PathLike):
        return "the data"
    return "standard input" if data == "-" else str(data)


def iter_tables(data: Any, request: ReadRequest, detected: DetectedFormat | None = None) -> Iterator[pl.DataFrame]:
    """The rows of ``data``, a batch at a time. Some batches may be empty. Its format is recorded in ``detected``."""
    try:
        for table in _read_source(data, request, detected or DetectedFormat(request.source)):
            _check_column_names(table, request.source)
            yield table
    except FileNotFoundError as error:
        raise WenleiError(f"There is no file {error.filename}. Check the path.") from None
    except (OSError, EOFError, zlib.error, RecursionError, pl.exceptions.PolarsError) as error:
        raise WenleiError(
            f"Cannot read {request.source}: {describe_error(error)}. Check that it is complete and readable."
        ) from error


def _read_source(data: Any, request: ReadRequest, detected: DetectedFormat) -> Iterator[pl.DataFrame]:
    if not isinstance(data, str | os.PathLike):
        detected.name = type(data).__name__
        table = convert_to_table(data, request.source)
        yield from table.iter_slices(base.BATCH_ROWS) if len(table) else [table]
    elif data == "-":
        stdin: Any = sys.stdin.buffer
        pipe = stdin if hasattr(stdin, "peek") else io.BufferedReader(cast(io.RawIOBase, stdin))
        yield from _read_first_match(FILE_FORMATS, InputFile(pipe, None, request, detected))
    elif (path := Path(data).expanduser()).is_dir():
        yield from _read_first_match(DIRECTORY_FORMATS, InputDirectory(path, request, detected))
    else:
        with path.open("rb") as file:
            yield from _read_first_match(FILE_FORMATS, InputFile(file, path, request, detected))


def _read_first_match(formats: Sequence[Format[Input]], source: Input) -> Iterable[pl.DataFrame]:
    matched = next(candidate for candidate in formats if candidate.matches(source))
    source.detected.name = matched.name
    return matched.read(source)


def _check_column_names(table: pl.DataFrame, source: str) -> None:
    for name in table.columns:
        if name.startswith("^") and name.endswith("$"):  # Polars would treat it as a regular expression.
            raise WenleiError(f"{source}: a column cannot be named {name[:40]!r}. Remove its ^ or its $.")
