"""Parsing of hierarchical labels: from one column for each level, or from paths in one column."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, TypeVar

import numpy as np
import polars as pl

from wenlei.data.dataset import Columns, Dataset, Label
from wenlei.data.examples import get_label_key, normalize_label, strip_zero_fraction
from wenlei.data.hierarchy import (
    DEFAULT_LEVEL_SEPARATOR,
    MAX_DEPTH,
    LabelHierarchy,
    LabelPath,
    list_prefixes,
    split_path,
)
from wenlei.errors import WenleiError
from wenlei.io.column_types import cast_to_text
from wenlei.io.parsing import label_cells
from wenlei.io.read_options import ReadRequest
from wenlei.tasks import get_classification_task

#: PaddleNLP lists a row's paths and their ancestors with this separator: ``a,a##b``.
_ANCESTOR_LIST_SEPARATOR = ","
_MAX_SAMPLED_CELLS = 3000
#: Lowercase cells that pad the level columns after the end of a short path.
_PLACEHOLDERS = ("-", "--", "－", "–", "—", "——", "/", "／", "\\", "n/a", "#n/a", "null", "nan")
#: Maps each printable ASCII character to its full-width form.
_FULL_WIDTH_TABLE = {code: code + 0xFEE0 for code in range(0x21, 0x7F)}

_Row = TypeVar("_Row", bound=Hashable)


class _InvalidPathError(ValueError):
    """The message is a clause without a location. The caller adds the source and the row."""


def resolve_path_format(table: pl.DataFrame, columns: Columns, request: ReadRequest) -> Columns:
    """Return ``columns`` with ``level_separator`` set, from the option or the model, if the labels are paths."""
    option, saved = request.options.get("level_separator"), (request.default_columns or Columns()).level_separator
    if option == "":
        raise WenleiError("`level_separator` is empty. Pass the text between the levels of a path, such as '/'.")
    separator = option or saved
    if columns.levels:
        return replace(columns, level_separator=separator or DEFAULT_LEVEL_SEPARATOR)
    if separator is None or columns.label is None:
        return replace(columns, level_separator=separator)
    if columns.label_separator and columns.label_separator in _strip_separator(separator):
        raise WenleiError(
            f"`label_separator={columns.label_separator!r}` would split `level_separator={separator!r}`. "
            "The first separates the paths of a row, and the second the levels of a path."
        )
    cells = cast_to_text(table[columns.label]).drop_nulls().unique(maintain_order=True)[:_MAX_SAMPLED_CELLS].to_list()
    if (option and option == option.strip()) or not any(separator in cell for cell in cells):
        separator = _detect_separator_spelling(cells, separator)
    if not (columns.label_separator or columns.whole_labels) and any(
        _lists_ancestor(cell, separator) for cell in cells
    ):
        columns = replace(columns, label_separator=_ANCESTOR_LIST_SEPARATOR)
    return replace(columns, level_separator=separator)


def parse_path_labels(label_lists: Iterable[list[Label]], separator: str, source: str) -> list[list[str]]:
    """Return the most specific paths among each row's labels.

    >>> parse_path_labels([["a", "a / b"], ["c/"]], "/", "the data")
    [['a/b'], ['c']]
    """

    rows = list(map(tuple, label_lists))
    names_by_label = _split_labels(Counter(chain.from_iterable(rows)), separator)

    def parse_path(label: Label) -> LabelPath:
        return _build_path(names_by_label[label], lambda level: f"level {level + 1} of {get_label_key(label)[:60]!r}")

    return _parse_rows(rows, lambda labels: list(map(parse_path, labels)), separator, source)


def parse_level_columns(table: pl.DataFrame, columns: Columns, source: str) -> tuple[list[list[str]], np.ndarray]:
    """Return the most specific paths of each row, and whether all its level cells are empty."""
    assert columns.level_separator is not None
    levels = pl.DataFrame(
        cast_to_text(column.fill_nan(None) if column.dtype.is_float() else column).str.strip_chars().replace("", None)
        for column in map(table.get_column, columns.levels)
    )
    levels = _clear_trailing_placeholders(levels)
    is_missing = np.logical_and.reduce([column.is_null().to_numpy() for column in levels])
    parse_row = partial(_parse_level_cells, columns=columns)
    return _parse_rows(levels.rows(), parse_row, columns.level_separator, source), is_missing


def convert_paths_to_hierarchy(dataset: Dataset, hierarchy: LabelHierarchy) -> Dataset:
    """Give the paths of ``dataset`` the separator of a model's ``hierarchy``, and its spelling of each parent."""
    task, labels = get_classification_task(dataset.task), dataset.labels or []
    separator = dataset.columns.level_separator or hierarchy.separator
    paths = {label: split_path(label, separator) for label in dict.fromkeys(task.flatten_labels(labels))}
    known_paths = (split_path(label, hierarchy.separator) for label in hierarchy.labels)
    spellings = _unify_parent_spellings(chain(known_paths, paths.values()))
    converted = {label: hierarchy.separator.join(spellings[path]) for label, path in paths.items()}
    return replace(
        dataset,
        labels=[[converted[label] for label in row] if task.is_multilabel else converted[row] for row in labels],
        columns=replace(dataset.columns, level_separator=hierarchy.separator),
    )


def normalize_path_separator(label: str, classes: Iterable[Label], separator: str) -> str:
    """Return a typed ``label`` with the spelling of ``separator`` that ``classes`` have.

    >>> normalize_path_separator("a>y", ["a > x"], " > ")
    'a > y'
    """
    return separator.join(_split_labels(Counter([*classes, label]), separator)[label])


def format_level_cells(label: Label | list[Label], columns: Columns) -> list[Any]:
    """Return the cell of each level column that stores a path, or a list of paths. An empty cell is None."""
    assert columns.level_separator is not None
    level_count = len(columns.levels)
    paths = [split_path(item, columns.level_separator) for item in (label if isinstance(label, list) else [label])]
    if path := next((path for path in paths if len(path) > level_count), None):
        raise WenleiError(
            f"The label {columns.level_separator.join(path)!r} has {len(path)} levels, but the data has "
            f"{level_count} label columns. Add a column first."
        )
    name_lists = [[path[level] if level < len(path) else "" for path in paths] for level in range(level_count)]
    return [names if isinstance(label, list) else names[0] or None for names in name_lists]


def _parse_rows(
    rows: list[_Row], parse_row: Callable[[_Row], list[LabelPath]], separator: str, source: str
) -> list[list[str]]:
    """Parse each distinct row once, and give each parent the spelling of its most frequent row."""
    row_counts, paths_by_row = Counter(rows), {}
    for row in row_counts:
        try:
            paths_by_row[row] = list(filter(None, parse_row(row)))
        except _InvalidPathError as error:
            raise WenleiError(f"{source}, row {rows.index(row) + 1}: {error}") from None
    spellings = _unify_parent_spellings(path for row, _ in row_counts.most_common() for path in paths_by_row[row])
    labels_by_row = {
        row: list(map(separator.join, _remove_implied_paths([spellings[path] for path in paths])))
        for row, paths in paths_by_row.items()
    }
    return list(map(labels_by_row.__getitem__, rows))


def _compile_spelling_pattern(separator: str) -> re.Pattern[str]:
    """Return a pattern that matches ``separator`` in half or full width, with or without a space on each side."""
    half_width = unicodedata.normalize("NFKC", _strip_separator(separator))
    spellings = (_strip_separator(separator), half_width, half_width.translate(_FULL_WIDTH_TABLE))
    return re.compile(f" ?(?:{'|'.join(map(re.escape, spellings))}) ?")


def _detect_separator_spelling(cells: list[str], separator: str) -> str:
    """Return the spelling of ``separator`` that occurs in the most cells. A tie goes to the one with spaces."""
    pattern = _compile_spelling_pattern(separator)
    cell_counts = Counter(spelling for cell in cells for spelling in dict.fromkeys(pattern.findall(cell)))
    return max(cell_counts, key=lambda spelling: (cell_counts[spelling], len(spelling)), default=separator)


def _split_labels(label_counts: Counter[Label], separator: str) -> dict[Label, list[str]]:
    """Return the names in each label.

    Another spelling of ``separator`` is part of a name, as in ``network - Wi-Fi``. It splits only a label that would
    otherwise have one level, and that starts with the top-level parent of another label.
    """
    symbol = re.escape(_strip_separator(separator))
    is_padded = separator == f" {separator.strip()} "
    pattern = re.compile(rf"(?<=\s){symbol}|{symbol}(?=\s)" if is_padded else symbol)
    names_by_label = {label: [name.strip() for name in pattern.split(get_label_key(label))] for label in label_counts}
    # If most paths start with the separator, as in "/a/b", it denotes the root and no parent is missing.
    if 2 * sum(count for label, count in label_counts.items() if not names_by_label[label][0]) > label_counts.total():
        return {label: names if names[0] else names[1:] for label, names in names_by_label.items()}
    parent_keys = {normalize_label(names[0]) for names in names_by_label.values() if len(names) > 1}
    spelling_pattern = _compile_spelling_pattern(separator)
    for names in names_by_label.values():
        if len(names) == 1 and normalize_label((respelled := spelling_pattern.split(names[0]))[0]) in parent_keys:
            names[:] = map(str.strip, respelled)
    return names_by_label


def _clear_trailing_placeholders(levels: pl.DataFrame) -> pl.DataFrame:
    """Replace each placeholder that no deeper name follows with null. In a column that has "+", "-" is a name."""
    has_deeper_name = pl.lit(False)
    for name in reversed(levels.columns):
        cells = levels[name].drop_nulls().unique()
        placeholders = [cell for cell in cells if cell.lower() in _PLACEHOLDERS and not (cell == "-" and "+" in cells)]
        if placeholders:
            levels = levels.with_columns(pl.when(has_deeper_name | ~pl.col(name).is_in(placeholders)).then(name))
        has_deeper_name |= pl.col(name).is_not_null()
    return levels


def _parse_level_cells(cells: Sequence[str | None], columns: Columns) -> list[LabelPath]:
    """Return the paths in one row's level cells. Lists are paired by index, and a single parent applies to all."""
    assert columns.level_separator is not None
    name_lists = [_split_level_cell(cell, columns) for cell in cells]
    path_count = max(map(len, name_lists))
    for level, names in enumerate(name_lists):
        is_shared_parent = len(names) == 1 and all(len(ancestors) == 1 for ancestors in name_lists[:level])
        if names and len(names) != path_count and not is_shared_parent:
            raise _InvalidPathError(
                f"the column {columns.levels[level]!r} has {len(names)} label(s), but another level has {path_count}. "
                "List one name for each path in every level column."
            )
        if name := next((name for name in names if columns.level_separator in name), None):
            raise _InvalidPathError(
                f"the name {name[:60]!r} in the column {columns.levels[level]!r} contains {columns.level_separator!r}, "
                "which joins the levels of a path. Rename it, or pass another `level_separator`."
            )
    rows = ([names[index % len(names)] if names else "" for names in name_lists] for index in range(path_count))
    return [_build_path(names, lambda level: f"the column {columns.levels[level]!r}") for names in rows]


def _unify_parent_spellings(paths: Iterable[LabelPath]) -> dict[LabelPath, LabelPath]:
    """Map each path to one in which every parent has the first spelling that it has in ``paths``.

    >>> _unify_parent_spellings([("Alarm", "set"), ("alarm", "query")])[("alarm", "query")]
    ('Alarm', 'query')
    """
    keys = {path: tuple(map(normalize_label, path)) for path in paths}
    spellings: dict[LabelPath, str] = {}
    for path, key in keys.items():
        for prefix, name in zip(list_prefixes(key[:-1]), path, strict=False):
            spellings.setdefault(prefix, name)
    return {path: tuple(map(spellings.get, list_prefixes(key), path)) for path, key in keys.items()}


def _remove_implied_paths(paths: Sequence[LabelPath]) -> list[LabelPath]:
    """Return the distinct paths that are not an ancestor of another."""
    ancestors = {prefix for path in paths for prefix in list_prefixes(path[:-1])}
    return [path for path in dict.fromkeys(paths) if path not in ancestors]


def _strip_separator(separator: str) -> str:
    return separator.strip() or separator


def _lists_ancestor(cell: str, separator: str) -> bool:
    """Whether ``cell`` lists a path together with its parent."""
    paths = [split_path(item.strip(), separator) for item in cell.split(_ANCESTOR_LIST_SEPARATOR)]
    return not {path[:-1] for path in paths}.isdisjoint(paths)


def _split_level_cell(cell: str | None, columns: Columns) -> list[str]:
    if cell is None:
        return []
    items = cell if columns.whole_labels else label_cells.parse_container(cell)
    if not isinstance(items, list):
        items = cell.split(columns.label_separator) if columns.label_separator else [cell]
    return ["" if item is None else strip_zero_fraction(str(item).strip()) for item in items]


def _build_path(names: list[str], describe_level: Callable[[int], str]) -> LabelPath:
    """Drop the empty names at the end. ``describe_level`` names the location of a level, by index, for a message."""
    depth = max((level for level, name in enumerate(names, 1) if name), default=0)
    if depth > MAX_DEPTH:
        raise _InvalidPathError(f"the label has {depth} levels, and the limit is {MAX_DEPTH}. Check `level_separator`.")
    if "" in names[:depth]:
        level = names.index("")
        child = next(filter(None, names[level:]))
        raise _InvalidPathError(
            f"the label {child[:60]!r} has no parent, because {describe_level(level)} is empty. "
            "Fill in the parent in every row, or move the label to that level."
        )
    return tuple(names[:depth])
