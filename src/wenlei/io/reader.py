"""The entry points for reading: any source of texts as a ``Dataset``."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias, Unpack

import numpy as np
import polars as pl

from wenlei.data.dataset import MAX_TEXT_CHARACTERS, Columns, Dataset, validate_text_lengths
from wenlei.errors import WenleiError
from wenlei.io.column_types import concatenate_tables
from wenlei.io.detected_format import DetectedFormat, log_summary
from wenlei.io.detection.class_names import read_class_names
from wenlei.io.detection.columns import find_columns
from wenlei.io.originals import drop_metadata
from wenlei.io.parsing.labeled_rows import select_labeled_rows
from wenlei.io.parsing.labels import normalize_labels, parse_labels, resolve_label_format
from wenlei.io.parsing.texts import join_columns
from wenlei.io.read_options import ReadOptions, ReadRequest
from wenlei.io.sources import get_source_name, iter_tables
from wenlei.utils.atomic_write import AnyPath

#: A path or "-"; rows (dicts, texts or pairs); columns; a Polars or pandas frame; a Hugging Face dataset.
Source: TypeAlias = AnyPath | Dataset | pl.DataFrame | pl.LazyFrame | Mapping[str, Any] | Iterable[Any]


def read_dataset(
    data: Source,
    *,
    labeled: bool = True,
    default_columns: Columns | None = None,
    keep_originals: bool = True,
    **options: Unpack[ReadOptions],
) -> Dataset:
    """Read all rows of ``data``.

    Args:
        data: The source. A ``Dataset`` is returned unchanged.
        labeled: Whether to read labels. Rows without a text or a label are then skipped with a warning. Otherwise
            each row gives one text.
        default_columns: The columns that a model was trained on. They are used if ``data`` has them.
        keep_originals: Whether to set ``Dataset.originals``, with which a writer returns the cells unchanged. JSON
            Lines is read faster without it.
        **options: See ``ReadOptions``.

    Raises:
        WenleiError: ``data`` is unreadable, or its columns or labels are ambiguous.

    Example:
        >>> read_dataset([{"review": "很好", "stars": 5}, {"review": "太差", "stars": 1}]).labels
        [5, 1]
    """
    if isinstance(data, Dataset):
        return data
    request = ReadRequest(get_source_name(data), labeled, default_columns, keep_originals=keep_originals, **options)
    return read_labeled(data, request)[0] if labeled else _read_unlabeled(data, request)


def read_labeled(data: Source, request: ReadRequest, *, quiet: bool = False) -> tuple[Dataset, pl.DataFrame]:
    """Return the rows with a text and a label, and the originals of all rows. ``quiet`` skips rows silently."""
    detected = DetectedFormat(request.source)
    tables = [table for table in iter_tables(data, request, detected) if table.width and len(table)]
    if not tables:
        raise WenleiError(f"{request.source} has no rows. Each row needs a text and a label.")
    originals = concatenate_tables(tables)
    table = drop_metadata(originals)
    columns = resolve_label_format(table, find_columns(table, request), request, read_class_names(data))
    dataset = select_labeled_rows(_build_dataset(originals, columns, request), table, quiet=quiet)
    dataset = normalize_labels(dataset, request)
    log_summary(detected, dataset.columns, len(dataset), dataset)
    return dataset, originals


def read_unlabeled_dataset(source: Source, labeled: Dataset, read_options: ReadOptions) -> Dataset:
    """Read additional texts for ``labeled``, whose columns are the default.

    Only ``encoding`` is taken from ``read_options``, since ``source`` may lack the columns that the others name.
    """
    encoding = read_options.get("encoding")
    dataset = read_dataset(
        source, labeled=False, default_columns=labeled.columns, encoding=encoding, keep_originals=False
    )
    if (dataset.pairs is None) != (labeled.pairs is None):
        raise WenleiError(f"{dataset.source} needs the same text columns as {labeled.source}.")
    return dataset


def read_batches(
    data: Source, *, default_columns: Columns | None = None, **options: Unpack[ReadOptions]
) -> Iterator[Dataset]:
    """Yield the rows of ``read_dataset(data, labeled=False)`` in constant memory, or one empty batch."""
    if isinstance(data, Dataset):
        yield data
        return
    request = ReadRequest(get_source_name(data), False, default_columns, **options)
    detected = DetectedFormat(request.source)
    columns, row_count, table = None, 0, pl.DataFrame()
    for table in iter_tables(data, request, detected):
        if len(table):
            columns = columns or find_columns(drop_metadata(table), request)
            batch = _build_dataset(table, columns, request, first_row_number=row_count + 1)
            yield replace(batch, positions=np.arange(row_count + 1, row_count + len(table) + 1))
            row_count += len(table)
    if not row_count:
        yield _build_empty_dataset(table, request.source)
    log_summary(detected, columns or Columns(), row_count)


def read_table(data: Source, **options: Unpack[ReadOptions]) -> pl.DataFrame:
    """Read every row and column of ``data`` without assigning column roles. Column options identify the header."""
    request = ReadRequest(get_source_name(data), True, **options)
    tables = [table for table in iter_tables(data, request) if table.width]
    return drop_metadata(concatenate_tables(tables)) if tables else pl.DataFrame()


def read_optional_labels(dataset: Dataset, default_columns: Columns, options: ReadOptions) -> list[Any] | None:
    """Return the label of each row of a dataset that was read with ``labeled=False``, or None if it has no labels.

    The labels are in the ``label_column`` option, or else in the label columns of ``default_columns``.
    """
    if dataset.table is None or dataset.labels is not None:
        return dataset.labels
    table, saved_names = dataset.table, default_columns.label_columns
    if not options.get("label_column") and not (saved_names and set(saved_names) <= set(table.columns)):
        return None
    request = ReadRequest(dataset.source, True, default_columns, **options)
    columns = resolve_label_format(table, find_columns(table, request), request, {})
    return parse_labels(table, columns, dataset.source).labels


def _read_unlabeled(data: Source, request: ReadRequest) -> Dataset:
    detected = DetectedFormat(request.source)
    tables = [table for table in iter_tables(data, request, detected) if table.width]
    if non_empty_tables := [table for table in tables if len(table)]:
        # Only the first batch is used for detection, so that the result equals that of ``read_batches``.
        columns = find_columns(drop_metadata(non_empty_tables[0]), request)
        dataset = _build_dataset(concatenate_tables(non_empty_tables), columns, request)
    else:
        dataset = _build_empty_dataset(tables[0] if tables else pl.DataFrame(), request.source)
    log_summary(detected, dataset.columns, len(dataset))
    return dataset


def _build_empty_dataset(table: pl.DataFrame, source: str) -> Dataset:
    table = drop_metadata(table)
    return Dataset([], source=source, table=table if table.width else pl.DataFrame(schema={"text": pl.String}))


def _build_dataset(
    originals: pl.DataFrame, columns: Columns, request: ReadRequest, first_row_number: int = 1
) -> Dataset:
    """Return the texts and pairs of every row, without labels."""
    table = drop_metadata(originals)

    def extract_texts(names: Sequence[str]) -> list[str]:
        cells = join_columns(table, names, request.source)
        texts = cells.to_list()
        # Byte lengths are stored and bound character counts, so most batches need no further check.
        if (cells.str.len_bytes() > MAX_TEXT_CHARACTERS).any():
            validate_text_lengths(texts, f"{request.source}, row", first_row_number)
        return texts

    return Dataset(
        extract_texts(columns.text),
        pairs=extract_texts([columns.pair]) if columns.pair else None,
        columns=columns,
        source=request.source,
        table=table,
        originals=originals if request.keep_originals else None,
    )
