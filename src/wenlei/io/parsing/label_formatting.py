"""Formatting of new labels in the layout of a table's existing label cells."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import chain
from typing import Any

import polars as pl

from wenlei.data.dataset import Columns, Label
from wenlei.errors import WenleiError
from wenlei.io.detection.indicator_columns import get_indicator_spellings
from wenlei.io.parsing import label_cells
from wenlei.io.parsing.label_paths import format_level_cells


def format_label_cells(table: pl.DataFrame, columns: Columns, labels: Mapping[int, Any]) -> dict[str, dict[int, Any]]:
    """Return the cell values that store new ``labels`` in the layout of ``table``, by column name and row index.

    A value is a label, a list, a dict or None. The caller serializes it for a string column.
    """
    label_lists = {index: label if isinstance(label, list) else [label] for index, label in labels.items()}

    def set_fixed_keys(scores: dict[Any, Any], row_labels: list[Label]) -> list[Any]:
        updated = label_cells.set_positive_keys(scores, row_labels)
        if new_keys := list(updated)[len(scores) :]:
            raise WenleiError(f"The data has a 0/1 value for each class, and none for {new_keys[0]!r}. Add it first.")
        return list(updated.values())

    if columns.indicators:
        zeros = dict.fromkeys(columns.indicators, 0)
        spellings = {name: get_indicator_spellings(table[name]) for name in columns.indicators}
        rows = {index: set_fixed_keys(zeros, row_labels) for index, row_labels in label_lists.items()}
        return {
            name: {index: spellings[name][row[position]] for index, row in rows.items()}
            for position, name in enumerate(columns.indicators)
        }

    if columns.levels:
        cells_by_row = {index: format_level_cells(label, columns) for index, label in labels.items()}
        return {
            name: {index: row[level] for index, row in cells_by_row.items()}
            for level, name in enumerate(columns.levels)
        }

    name = str(columns.label)
    # If every row is rewritten and some class is renamed, the stored class indices no longer apply.
    is_renamed = len(labels) == len(table) and not set(chain(*label_lists.values())) <= set(columns.class_names)
    if columns.class_names and not is_renamed:
        class_indices = {class_name: index for index, class_name in enumerate(columns.class_names)}
        label_lists = {index: [class_indices.get(item, item) for item in row] for index, row in label_lists.items()}
    distinct_cells = [] if columns.whole_labels else table[name].drop_nulls().unique(maintain_order=True).to_list()
    distinct_cells = [cell for cell in distinct_cells if cell not in ("", name)]
    cells = [cell for cell in label_cells.parse_distinct_cells(distinct_cells, columns) if cell != []]
    scores = next(filter(label_cells.is_score_dict, cells), None)
    is_vector, is_choices = label_cells.are_indicator_vectors(cells), any(map(label_cells.is_choices_dict, cells))

    def format_cell(row_labels: list[Label], is_list: bool) -> Any:
        if is_vector:
            return label_cells.format_vector(set_fixed_keys(dict(enumerate(cells[0])), row_labels), distinct_cells[0])
        if scores and isinstance(table[name].dtype, pl.Struct):
            return dict(zip(scores, set_fixed_keys(scores, row_labels), strict=True))
        if scores:
            return label_cells.set_positive_keys(scores, row_labels)
        if is_choices:
            return row_labels[0] if len(row_labels) == 1 and table[name].dtype == pl.String else {"choices": row_labels}
        return row_labels if is_list else row_labels[0]

    return {name: {index: format_cell(row, isinstance(labels[index], list)) for index, row in label_lists.items()}}
