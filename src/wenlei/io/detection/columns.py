"""Choosing the columns that hold the text and the label."""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection
from itertools import takewhile
from typing import NoReturn

import polars as pl

from wenlei.data.dataset import Columns
from wenlei.errors import WenleiError
from wenlei.io.detection import column_names as names
from wenlei.io.detection.column_candidates import find_label_candidates, find_text_candidates
from wenlei.io.detection.column_profile import ColumnProfile
from wenlei.io.detection.indicator_columns import find_indicator_columns
from wenlei.io.read_options import ReadRequest

logger = logging.getLogger(__name__)

_MAX_LISTED_COLUMNS = 30


def find_columns(table: pl.DataFrame, request: ReadRequest) -> Columns:
    """Assign column roles. In order of priority: the options, the model's saved columns, column names, and values."""
    saved, source = request.default_columns or Columns(), request.source

    def resolve_option(name: str | None) -> str | None:
        return None if name is None else resolve_column(str(name), table, source)

    def get_if_available(name: str | None) -> str | None:
        return name if name in table.columns and name not in assigned else None

    def profile_available_columns() -> list[ColumnProfile]:
        return [ColumnProfile(column) for column in table if column.name not in assigned]

    def select_columns(
        role: str, saved_names: tuple[str, ...], find_candidates: Callable[[list[ColumnProfile]], list[str]]
    ) -> tuple[str, ...]:
        if not all(map(get_if_available, saved_names)):
            saved_names = ()
        if len(saved_names) > 1 or (saved_names and not names.is_positional(saved_names[0])):
            return saved_names
        candidates = find_candidates(profile_available_columns())
        if len(candidates) == 1:
            return tuple(candidates)
        # A position can differ in another file, so it only resolves an ambiguity.
        if saved_names and not (role == "text" and ColumnProfile(table[saved_names[0]]).is_date_or_code):
            return saved_names
        _raise_column_error(role, candidates, table, source)

    text = tuple(resolve_column(name, table, source) for name in request.text_columns)
    pair = resolve_option(request.options.get("pair_column"))
    indicators = _resolve_indicator_columns(table, request)
    levels = _resolve_level_columns(table, request)
    label = None if indicators or levels else resolve_option(next(iter(request.label_columns), None))
    weight = resolve_option(request.options.get("weight_column"))
    assigned = {*text, pair, label, weight, *indicators, *levels}
    if name := next((name for name in (label, *levels) if name is not None and name in (*text, pair)), None):
        raise WenleiError(f"{source}: {name!r} cannot be both the text and the label. Pass another `label_column`.")
    pair = pair or get_if_available(saved.pair)
    weight = weight or get_if_available(saved.weight)
    assigned |= {pair, weight}

    if not text and not pair and {"context", "question", "answers"} <= set(table.columns):  # SQuAD
        text, pair, label = ("context",), "question", label or "answers"
    if not text:
        label_profile = ColumnProfile(table[label]) if label in table.columns else None
        saved_text = _match_joined_text_columns(saved.text, table, assigned, source)
        text = select_columns(
            "text", saved_text, lambda columns: find_text_candidates(columns, label_profile, request.labeled)
        )
    if text == ("text",) and (saved.pair or not saved.text):
        pair = pair or get_if_available("text_pair")
    assigned |= {*text, pair}
    if not request.labeled:
        return Columns(text, pair)

    if levels:
        return Columns(text, pair, weight=weight, levels=levels)
    if not label and not indicators and not get_if_available(saved.label):
        indicators = find_indicator_columns(table, assigned, source)
    if indicators:
        return Columns(text, pair, weight=weight, indicators=indicators)
    label = label or select_columns("label", (saved.label,) if saved.label else (), find_label_candidates)[0]
    return Columns(text, pair, label, weight)


def _resolve_indicator_columns(table: pl.DataFrame, request: ReadRequest) -> tuple[str, ...]:
    """Return the 0/1 class columns that ``label_column`` lists with commas, or those that a model was trained on."""
    if not request.label_columns:
        saved = (request.default_columns or Columns()).indicators
        return saved if set(saved) <= set(table.columns) else ()
    option, *other_levels = request.label_columns
    if other_levels or "," not in option or names.normalize_name(option) in map(names.normalize_name, table.columns):
        return ()
    return tuple(dict.fromkeys(resolve_column(name.strip(), table, request.source) for name in option.split(",")))


def _resolve_level_columns(table: pl.DataFrame, request: ReadRequest) -> tuple[str, ...]:
    """Return the columns of a repeated ``label_column``, or the level columns that a model was trained on."""
    if not request.label_columns:
        return _match_saved_level_columns(table, request)
    if len(request.label_columns) == 1:
        return ()
    levels = tuple(resolve_column(name, table, request.source) for name in request.label_columns)
    if len(set(levels)) < len(levels):
        raise WenleiError(f"`label_column` repeats a column: {_format_names(list(levels))}. Pass each level once.")
    return levels


def _match_saved_level_columns(table: pl.DataFrame, request: ReadRequest) -> tuple[str, ...]:
    """Return a model's level columns in ``table``. The deepest ones can be absent, if two levels remain."""
    saved_names = (request.default_columns or Columns()).levels
    available = {names.normalize_name(name): name for name in table.columns}
    levels = tuple(available[key] for key in takewhile(available.__contains__, map(names.normalize_name, saved_names)))
    if len(levels) < 2:
        return ()
    if request.labeled and len(levels) < len(saved_names):
        logger.warning(
            "%s has no column %r, so its labels end at level %d. To select other columns, pass each as `label_column`.",
            *(request.source, saved_names[len(levels)], len(levels)),
        )
    return levels


def resolve_column(name: str, table: pl.DataFrame, source: str) -> str:
    """Return the column that ``name`` refers to: by name, ignoring case, or by 1-based position."""
    if name in table.columns:
        return name
    matches = [column for column in table.columns if names.normalize_name(column) == names.normalize_name(name)]
    if len(matches) == 1:
        return matches[0]
    if name.isdecimal() and 1 <= int(name) <= table.width:
        return table.columns[int(name) - 1]
    raise WenleiError(f"{source} has no column {name!r}. Its columns are {_format_names(table.columns)}.")


def _match_joined_text_columns(
    trained_names: tuple[str, ...], table: pl.DataFrame, assigned: Collection[str | None], source: str
) -> tuple[str, ...]:
    """The names in ``table`` of the text columns that a model joins. Refuses a table that has only part of the text."""
    if len(trained_names) <= 1 or set(trained_names) <= set(table.columns):
        return trained_names
    available = {names.normalize_name(name): name for name in table.columns if name not in assigned}
    missing = [name for name in trained_names if names.normalize_name(name) not in available]
    if not missing:
        return tuple(available[names.normalize_name(name)] for name in trained_names)
    if len(missing) == len(trained_names):  # A table with a single text column has the joined text.
        profiles = [ColumnProfile(table[name]) for name in available.values() if not names.is_label_name(name)]
        text_count = sum(column.has_words and not names.is_id_name(column.name) for column in profiles)
        if text_count <= 1 or names.PLAIN_TEXT_NAMES & available.keys():
            return trained_names
    raise WenleiError(
        f"{source} has no column {_format_names(missing)}, but the model was trained on the joined columns "
        f"{_format_names(list(trained_names))}. Its columns are {_format_names(table.columns)}. "
        "Pass each text column as `text_column`."
    )


def _raise_column_error(role: str, candidates: list[str], table: pl.DataFrame, source: str) -> NoReturn:
    if role == "label" and table.width == 1:
        raise WenleiError(
            f"{source}: found no label column, only {_format_names(table.columns)}. Add a column named 'label'. "
            "In a text file, put a comma or a tab between the columns, or pass their `separator`."
        )
    if not candidates:
        raise WenleiError(
            f"{source}: found no {role} column among {_format_names(table.columns)}. "
            f"Pass `{role}_column`, or add a column named '{role}'."
        )
    advice = f"Pass one of them as `{role}_column`."
    if role == "text":
        advice += " Several text columns are joined. For text pairs, pass the second as `pair_column`."
    else:
        advice += " For a hierarchy, pass each level as `label_column`, from the top."
    raise WenleiError(
        f"{source}: the {role} could be in {_format_names(candidates)} "
        f"(the columns are {_format_names(table.columns)}). {advice}"
    )


def _format_names(columns: list[str]) -> str:
    return ", ".join(repr(name[:40]) for name in columns[:_MAX_LISTED_COLUMNS]) + (
        " ..." if len(columns) > _MAX_LISTED_COLUMNS else ""
    )
