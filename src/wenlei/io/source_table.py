"""A dataset with its full source table, for workflows that write the table back."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from wenlei.data.dataset import Columns, Dataset
from wenlei.data.examples import get_label_key
from wenlei.errors import WenleiError
from wenlei.io.column_types import cast_to_text
from wenlei.io.json_values import encode_json
from wenlei.io.originals import drop_metadata
from wenlei.io.parsing.label_formatting import format_label_cells
from wenlei.io.read_options import ReadOptions, ReadRequest
from wenlei.io.reader import Source, read_labeled
from wenlei.io.sources import get_source_name
from wenlei.tasks import get_task


class SourceTable(NamedTuple):
    dataset: Dataset
    #: Every row of the source, including those that ``dataset`` skips because they have no text or no label.
    table: pl.DataFrame
    #: ``table`` with the metadata that writers need.
    originals: pl.DataFrame


def read_source_table(
    source: Source, read_options: ReadOptions, default_columns: Columns | None = None, *, quiet: bool = True
) -> SourceTable:
    """Read classification data. Unless ``quiet``, the rows that the dataset skips are logged."""
    if isinstance(source, Dataset):
        raise WenleiError("Pass the file or the frame instead of a Dataset: rows are identified by their index in it.")
    request = ReadRequest(get_source_name(source), True, default_columns, **read_options)
    dataset, originals = read_labeled(source, request, quiet=quiet)
    if not get_task(dataset.task).is_classification:
        raise WenleiError(
            f"{dataset.source} has {dataset.task}, but this command takes single-label or multi-label data only."
        )
    return SourceTable(dataset, drop_metadata(originals), originals)


def get_table(dataset: Dataset) -> pl.DataFrame:
    if dataset.table is None:
        raise WenleiError("This Dataset has no table to write. Pass a path, a list of rows or a frame.")
    return dataset.table


def take_originals(dataset: Dataset, selection: np.ndarray) -> pl.DataFrame | None:
    """Return the originals of the rows in ``selection``, which is an array of indices or a boolean mask."""
    if dataset.originals is None:
        return None
    return dataset.originals[np.flatnonzero(selection) if selection.dtype == bool else selection]


def join_text_pairs(dataset: Dataset) -> list[str]:
    """Return each row's text, followed by its pair if it has one."""
    if dataset.pairs is None:
        return dataset.texts
    return [f"{text}\n{pair}" for text, pair in zip(dataset.texts, dataset.pairs, strict=True)]


def replace_labels(table: pl.DataFrame, columns: Columns, labels: Mapping[int, Any]) -> pl.DataFrame:
    """``table`` with new ``labels``, by row index, in the layout of its other labels."""
    if not labels:
        return table
    cells_by_name = format_label_cells(table, columns, labels)
    return table.with_columns(
        _replace_cells(table[name], cells, columns.label_separator) for name, cells in cells_by_name.items()
    )


def _replace_cells(column: pl.Series, new_cells: Mapping[int, Any], separator: str | None) -> pl.Series:
    if not (column.dtype.is_nested() or column.dtype.is_numeric() or column.dtype == pl.Boolean):
        column = cast_to_text(column)
    cells = column.to_list()
    for row_index, value in new_cells.items():
        if column.dtype != pl.String or value is None:
            cells[row_index] = value
        elif isinstance(value, list) and separator and value:
            cells[row_index] = separator.join(map(get_label_key, value))
        else:
            cells[row_index] = encode_json(value) if isinstance(value, list | dict) else get_label_key(value)
    try:
        return pl.Series(column.name, cells)
    except (TypeError, pl.exceptions.PolarsError):  # A string label in a numeric column
        return pl.Series(column.name, cells, strict=False)
