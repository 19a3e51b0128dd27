"""Parsing of a table's label columns, and inference of the task from their cells."""

from __future__ import annotations

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from wenlei.data.dataset import Columns, Dataset, Label, take_items
from wenlei.data.examples import get_label_key, normalize_label, strip_zero_fraction
from wenlei.errors import WenleiError
from wenlei.io.column_types import cast_to_text
from wenlei.io.detection.indicator_columns import parse_indicator_column
from wenlei.io.parsing import label_cells, label_paths
from wenlei.io.parsing.joined_labels import NAMED_SEPARATORS, NO_SEPARATOR, check_joined_labels
from wenlei.io.parsing.label_spellings import merge_label_spellings
from wenlei.io.parsing.spans import parse_answer_spans, parse_entity_spans
from wenlei.io.read_options import ReadRequest
from wenlei.task_names import CLASS_TASKS, TaskName
from wenlei.tasks import get_classification_task, get_task

logger = logging.getLogger(__name__)

_SPAN_PARSERS = {"entities": parse_entity_spans, "answers": parse_answer_spans}
_TASKS_BY_COLUMN_NAME: dict[str, TaskName] = {"entities": "entities", "answers": "answers"}


class ParsedLabels(NamedTuple):
    task: TaskName
    #: A label or a list of labels for each row. Entities and answers are still in the layout of their cells.
    labels: list[Any]
    is_missing: np.ndarray


def resolve_label_format(
    table: pl.DataFrame, columns: Columns, request: ReadRequest, class_names: Mapping[str, Sequence[str]]
) -> Columns:
    """Return ``columns`` with the fields that control label parsing, from the options, the model or the cells.

    ``class_names`` maps each ``ClassLabel`` column of the source to its names.
    """
    saved = request.default_columns or Columns()
    separator, whole_labels = saved.label_separator, saved.whole_labels
    if option := request.options.get("label_separator"):
        whole_labels = option.lower() == NO_SEPARATOR
        separator = None if whole_labels else NAMED_SEPARATORS.get(option, option)
    elif request.default_columns is None and columns.label and table[columns.label].dtype == pl.String:
        cells = table[columns.label].unique().drop_nulls().str.strip_chars().to_list()
        if whole_labels := label_cells.are_intervals(cells) and not {"[1,0]", "[1, 0]"} & set(cells):
            logger.warning(
                "%s: read labels such as %r as ranges, one class each. Pass `label_separator=','` if they are lists.",
                *(request.source, min(cell for cell in cells if cell.startswith("["))),
            )
    # Saved names that are numbers cannot be told from class indices in another file.
    saved_names = () if any(name.isdecimal() for name in saved.class_names) else saved.class_names
    columns = replace(
        columns,
        label_separator=separator,
        whole_labels=whole_labels,
        distinct_labels=saved.distinct_labels,
        class_names=tuple(class_names.get(columns.label or "", saved_names)),
    )
    return label_paths.resolve_path_format(table, columns, request)


def parse_labels(table: pl.DataFrame, columns: Columns, source: str) -> ParsedLabels:
    """Parse the label column, the 0/1 class columns or the level columns that ``columns`` names."""
    if columns.levels:
        return _infer_task(*label_paths.parse_level_columns(table, columns, source))
    parsed = _parse_flat_labels(table, columns, source)
    if columns.level_separator is None:
        return parsed
    if parsed.task not in CLASS_TASKS:
        raise WenleiError(f"{source} has {parsed.task}, but only classes can form a hierarchy. Omit `level_separator`.")
    label_lists = map(get_classification_task(parsed.task).list_row_labels, parsed.labels)
    path_lists = label_paths.parse_path_labels(label_lists, columns.level_separator, source)
    return _infer_task(path_lists, parsed.is_missing)


def _parse_flat_labels(table: pl.DataFrame, columns: Columns, source: str) -> ParsedLabels:
    if columns.indicators:
        return _parse_indicator_columns(table, columns.indicators, source)
    column = table[str(columns.label)]
    if column.dtype.is_nested():
        return _parse_containers(column.to_list(), columns, source)
    if column.dtype.is_float():
        column = column.fill_nan(None)
    elif not column.dtype.is_integer() and column.dtype != pl.Boolean:
        column = cast_to_text(column).str.strip_chars().replace("", None)

    # Each distinct cell is parsed once.
    distinct = column.unique(maintain_order=True)
    codes = column.replace_strict(distinct, range(len(distinct)), return_dtype=pl.UInt32).to_numpy()
    cells = label_cells.parse_distinct_cells(_convert_infinities(distinct), columns)
    if columns.label_separator or any(isinstance(cell, list | dict) for cell in cells):
        task, labels, is_missing = _parse_containers(cells, columns, source)
        return ParsedLabels(task, take_items(labels, codes), is_missing[codes])
    labels = [_resolve_label(cell, columns, source) for cell in cells]
    is_missing = np.array([label is None for label in labels], np.bool_)
    return ParsedLabels("single-label", np.array(labels, dtype=object)[codes].tolist(), is_missing[codes])


def _convert_infinities(cells: pl.Series) -> list[Any]:
    """Return ``cells`` with "inf" as a float if the others are numbers. Among words, it is a class name."""
    if cells.dtype == pl.String:
        numbers = cells.cast(pl.Float64, strict=False)
        is_infinity = cells.str.contains(r"(?i)^[-+]?inf(?:inity)?$").fill_null(False)
        if is_infinity.any() and numbers.count() == cells.count() and numbers.is_finite().any():
            return [float(cell) if convert else cell for cell, convert in zip(cells, is_infinity, strict=True)]
    return cells.to_list()


def resolve_spans(parsed: ParsedLabels, dataset: Dataset) -> ParsedLabels:
    """Convert entity and answer cells to spans in the texts of ``dataset``. Class labels are returned unchanged."""
    task, columns = parsed.task, dataset.columns
    if task == "multi-label" and not any(parsed.labels):  # If all lists are empty, only the column name shows the task.
        task = _TASKS_BY_COLUMN_NAME.get(columns.label or "", task)
    if task not in _SPAN_PARSERS:
        return parsed
    spans_by_row = _SPAN_PARSERS[task](dataset.texts, parsed.labels, dataset.source)
    if get_task(task).has_queries and columns.pair is None:
        raise WenleiError(f"{dataset.source} has answers but no questions. Pass their column as `pair_column`.")
    return ParsedLabels(task, spans_by_row, np.array([spans is None for spans in spans_by_row]))


def normalize_labels(dataset: Dataset, request: ReadRequest) -> Dataset:
    """Merge the spellings of each class, and refuse cells that join classes."""
    task = get_task(dataset.task)
    if not task.is_classification:
        return dataset
    if not dataset.columns.indicators:
        dataset = merge_label_spellings(dataset)
    # With a model, ``convert_labels_to_task`` checks the cells against that model's classes.
    if request.default_columns is None:
        classes = dict.fromkeys(task.flatten_labels(dataset.labels or []))
        if _may_join_labels(dataset):
            check_joined_labels(classes, dataset.source, level_separator=dataset.columns.level_separator)
        if "-1" in map(normalize_label, classes):
            logger.warning("%s: the label -1 is read as a class. Clear its cells if it means no label.", dataset.source)
    return dataset


def convert_labels_to_task(dataset: Dataset, task_name: TaskName, classes: Sequence[Label]) -> Dataset:
    """Convert ``dataset`` to a model's task if its labels are valid for both, since a small file can be ambiguous."""
    inferred_task, task = get_task(dataset.task), get_task(task_name)
    if dataset.columns.class_names and classes and inferred_task.is_classification:
        dataset = _restore_class_indices(dataset, classes)
    labels = dataset.labels or []
    if task.is_classification and _may_join_labels(dataset):
        check_joined_labels(labels, dataset.source, classes, dataset.columns.level_separator)
    if inferred_task.is_single_label and task.is_multilabel:
        return replace(dataset, task=task_name, labels=[[label] for label in labels])
    if inferred_task.is_multilabel and task.is_single_label and all(len(row) == 1 for row in labels):
        return replace(dataset, task=task_name, labels=[row[0] for row in labels])
    if inferred_task.is_multilabel and not task.is_classification and not any(labels):
        return replace(dataset, task=task_name)
    return dataset


def _may_join_labels(dataset: Dataset) -> bool:
    columns = dataset.columns
    has_explicit_classes = columns.whole_labels or columns.indicators or columns.class_names
    return get_task(dataset.task).is_single_label and not has_explicit_classes


def _restore_class_indices(dataset: Dataset, classes: Sequence[Label]) -> Dataset:
    """Replace ``ClassLabel`` names by their indices for a model that was trained on the indices."""
    indices = {name: index for index, name in enumerate(dataset.columns.class_names)}
    keys = set(map(normalize_label, classes))
    if keys <= set(map(normalize_label, indices)) or not keys <= set(map(str, range(-1, len(indices)))):
        return dataset
    labels = [
        [indices.get(label, label) for label in row] if isinstance(row, list) else indices.get(row, row)
        for row in dataset.labels or []
    ]
    return replace(dataset, labels=labels, columns=replace(dataset.columns, class_names=()))


def _parse_indicator_columns(table: pl.DataFrame, names: Sequence[str], source: str) -> ParsedLabels:
    matrix = np.column_stack([parse_indicator_column(table[name], source) for name in names])
    is_missing = np.isnan(matrix).all(1) | (matrix == -1).any(1)
    patterns, codes = np.unique(np.packbits(matrix == 1, axis=1), axis=0, return_inverse=True)
    label_lists = [take_items(names, np.flatnonzero(np.unpackbits(pattern))) for pattern in patterns]
    return _infer_task(take_items(label_lists, codes), is_missing)


def _parse_containers(cells: list[Any], columns: Columns, source: str) -> ParsedLabels:
    """Parse cells of which some are lists or dicts, or must be split at the label separator."""
    is_missing = np.array([cell is None for cell in cells], np.bool_)
    # A cell that equals the column name is a repeated header.
    non_empty = [cell for cell in cells if cell not in (None, [], {}, columns.label)]
    if label_cells.are_indicator_vectors(non_empty) or (non_empty and all(map(label_cells.is_score_dict, non_empty))):
        is_missing |= np.array([cell == columns.label for cell in cells])
        positive_keys = [label_cells.get_positive_keys(cell) if isinstance(cell, list | dict) else [] for cell in cells]
        return _infer_task([_resolve_labels(keys, columns, source) for keys in positive_keys], is_missing)
    if vector := next(filter(label_cells.is_indicator_vector, non_empty), None):
        raise WenleiError(
            f"{source}: the label column {columns.label!r} mixes 0/1 vectors, such as {str(vector)[:60]}, with other "
            f"values. Give every row a vector of {len(vector)} values."
        )
    if label_cells.are_probability_vectors(non_empty):
        raise WenleiError(
            f"{source}: the label column {columns.label!r} holds probabilities, such as {str(non_empty[0])[:60]}. "
            "Replace them with class names or 0/1 vectors, or choose another `label_column`."
        )

    containers = [_split_cell(cell, columns.label_separator) for cell in cells]
    example = next((cell if isinstance(cell, dict) else cell[0] for cell in containers if cell), None)
    if isinstance(example, dict | list):
        return ParsedLabels("answers" if "answer_start" in example else "entities", containers, is_missing)
    return ParsedLabels(
        "multi-label", [_resolve_labels(cell or (), columns, source) for cell in containers], is_missing
    )


def _infer_task(label_lists: list[list[Any]], is_missing: np.ndarray) -> ParsedLabels:
    """Rows that each have one label, such as one-hot rows, are single-label data."""
    if all(len(row) == 1 or missing for row, missing in zip(label_lists, is_missing.tolist(), strict=True)):
        return ParsedLabels("single-label", [row[0] if row else None for row in label_lists], is_missing)
    return ParsedLabels("multi-label", label_lists, is_missing)


def _split_cell(cell: Any, separator: str | None) -> Any:
    if label_cells.is_choices_dict(cell):
        return cell["choices"]
    if cell is None or isinstance(cell, list | dict):
        return cell
    return str(cell).split(separator) if separator else [cell]


def _resolve_labels(items: Any, columns: Columns, source: str) -> list[Label]:
    values = (item if item is None or isinstance(item, int | float) else str(item).strip() for item in items)
    labels = dict.fromkeys(_resolve_label(value, columns, source) for value in values)
    return [label for label in labels if label is not None]


def _resolve_label(value: Label | None, columns: Columns, source: str) -> Label | None:
    """Return the class that a scalar stands for, or None if it stands for no label."""
    if isinstance(value, float) and math.isinf(value):
        raise WenleiError(
            f"{source}: the column {columns.label!r} has the infinite label {value}. Replace or clear it."
        )
    if value is None or value == "" or value != value:  # NaN
        return None
    if columns.class_names:
        index = strip_zero_fraction(get_label_key(value))
        if index == "-1" and (index not in columns.class_names or not isinstance(value, str)):
            return None
        if index.isdecimal() and int(index) < len(columns.class_names):
            return columns.class_names[int(index)]
    return value
