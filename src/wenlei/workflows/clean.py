"""The ``clean`` command."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

import numpy as np
import polars as pl
import tomli_w

from wenlei.augmentation.provenance import find_parent_rows
from wenlei.data_quality.results import Cleaned
from wenlei.data_quality.review_decisions import resolve_row_changes, select_entries_for_source
from wenlei.data_quality.review_file import FINDINGS, ReviewedEntry, read_review
from wenlei.data_quality.strip_preview import preview_pattern
from wenlei.errors import WenleiError, validate_names
from wenlei.io.column_types import cast_to_text
from wenlei.io.parsing.texts import check_string_texts
from wenlei.io.read_options import ReadOptions
from wenlei.io.reader import Source
from wenlei.io.source_table import read_source_table, replace_labels
from wenlei.io.sources import get_source_name
from wenlei.io.writer import validate_table_path, write_table
from wenlei.text.pattern_removal import PatternRemover, remove_number_guard
from wenlei.utils.atomic_write import AnyPath, open_output_file
from wenlei.workflows.arguments import read_recipe


def clean(
    data: Source,
    review: Source | None = None,
    *,
    output: AnyPath | None = None,
    accept: str | Sequence[str] = (),
    strip: str | Sequence[str] = (),
    new_labels: bool = False,
    **read_options: Unpack[ReadOptions],
) -> Cleaned:
    """Apply the decisions of a review to a copy of the data: relabel rows, drop rows and remove patterns.

    Args:
        data: The training set or the test set of the audit. It is not modified.
        review: The audit's ``review.csv`` with decisions, in any table format. Optional if ``strip`` is passed.
        output: The file to write, with every column of ``data``. If None, nothing is written.
        accept: Findings, such as ``"duplicate"``, whose undecided entries are accepted.
        strip: Regular expressions to remove, in addition to those that the review accepts.
        new_labels: Allow ``new_label`` to name a class that is not in ``data``, instead of treating it as a typo.
        **read_options: The read options that the audit used, such as ``text_column``.

    Returns:
        The cleaned table, the change counts and the removed patterns.

    Raises:
        WenleiError: If the review is invalid or belongs to other data.

    Example:
        >>> rows = [{"text": "[ad]great room", "label": "good"}, {"text": "rude staff", "label": "bad"}]
        >>> clean(rows, strip="^.ad.").table["text"].to_list()
        ['great room', 'rude staff']
    """
    if review is None and not strip:
        raise WenleiError("There is nothing to apply. Pass an audit's review.csv as `review`, or a `strip` pattern.")
    if review is None and accept:
        raise WenleiError("`accept` selects findings of an audit. Pass the audit's review.csv as `review`.")
    accepted_findings = [
        name.lower().replace("-", " ").replace("_", " ").removesuffix("s") for name in _to_list(accept)
    ]
    validate_names(accepted_findings, FINDINGS, "There is no finding")
    if output is not None:
        validate_table_path(output, inputs=[data, review])
    source = read_source_table(data, read_options)
    columns = source.dataset.columns
    entries = [] if review is None else _accept_undecided_entries(read_review(review), accepted_findings)
    entries = select_entries_for_source(source, entries, get_source_name(review))

    # An augmented row is relabeled or dropped together with its parent.
    changes = resolve_row_changes(source.dataset, entries, new_labels)
    parent_indices = find_parent_rows(source.table)
    has_relabeled_parent = np.isin(parent_indices, list(changes.new_labels))
    labels = {int(index): changes.new_labels[parent_indices[index]] for index in np.flatnonzero(has_relabeled_parent)}
    labels |= changes.new_labels
    is_kept = ~np.isin(parent_indices, changes.dropped_indices)
    is_kept[changes.dropped_indices] = False

    patterns = _collect_patterns(data, entries, _to_list(strip))
    if patterns:
        check_string_texts(source.table, columns, source.dataset.source)
    text_columns = [name for name in (*columns.text, columns.pair) if name]
    table, is_stripped = _remove_patterns(replace_labels(source.table, columns, labels), text_columns, patterns)
    table = table.filter(is_kept)
    config_path = None
    if output is not None:
        write_table(table, output, originals=source.originals.filter(is_kept))
        config_path = _write_strip_config(output, patterns)

    stripped_rows = source.table.filter(is_stripped & is_kept)
    original_texts = [text for name in text_columns for text in cast_to_text(stripped_rows[name]).drop_nulls()]
    return Cleaned(
        table=table,
        relabelled=len(labels),
        dropped=int((~is_kept).sum()),
        stripped=len(stripped_rows),
        undecided=sum(item.decision is None for item in entries),
        patterns=patterns,
        config=config_path,
        previews=[preview_pattern(pattern, original_texts) for pattern in patterns],
    )


def _to_list(values: str | Sequence[str]) -> list[str]:
    return [values] if isinstance(values, str) else list(values)


def _accept_undecided_entries(entries: list[ReviewedEntry], findings: list[str]) -> list[ReviewedEntry]:
    return [
        item._replace(decision="accept") if item.decision is None and item.entry.finding in findings else item
        for item in entries
    ]


def _collect_patterns(data: Source, entries: list[ReviewedEntry], extra_patterns: list[str]) -> list[str]:
    patterns = set(extra_patterns)
    patterns |= {
        item.entry.proposal.value
        for item in entries
        if item.decision == "accept" and item.entry.proposal.action == "strip"
    }
    # If `data` is the output of an earlier `clean`, a model must remove that run's patterns too.
    if isinstance(data, str | os.PathLike) and (config_path := _get_config_path(data)).is_file():
        patterns.update(_to_list(read_recipe(config_path).get("strip", ())))
    # Longest first, so that no pattern removes part of a longer match. The review's order then has no effect.
    return sorted(patterns, key=lambda pattern: (-len(remove_number_guard(pattern)), pattern))


def _remove_patterns(
    table: pl.DataFrame, text_columns: list[str], patterns: list[str]
) -> tuple[pl.DataFrame, np.ndarray]:
    """Return the new table and a mask of the changed rows."""
    remover = PatternRemover(patterns)
    is_row_changed = np.zeros(len(table), np.bool_)
    for name in text_columns:
        old_texts = cast_to_text(table[name])
        new_texts = pl.Series(name, remover(old_texts.fill_null("").to_list()), pl.String)
        is_changed = (new_texts != old_texts).fill_null(False)
        if is_changed.any():
            table = table.with_columns(new_texts.zip_with(is_changed, old_texts))
            is_row_changed |= is_changed.to_numpy()
    return table, is_row_changed


def _get_config_path(data_path: AnyPath) -> Path:
    return Path(f"{Path(data_path).expanduser()}.toml")


def _write_strip_config(data_path: AnyPath, patterns: list[str]) -> Path | None:
    """Write ``patterns`` next to ``data_path``. An existing file is always replaced, because it would be stale."""
    config_path = _get_config_path(data_path)
    if not patterns and not config_path.exists():
        return None
    with open_output_file(config_path) as file:
        tomli_w.dump({"strip": patterns}, file)
    return config_path
