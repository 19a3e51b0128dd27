"""Conversion of a reviewer's decisions to label changes and dropped rows."""

from __future__ import annotations

from collections import defaultdict
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from wenlei.data.dataset import Columns, Dataset, Label
from wenlei.data.examples import get_label_key
from wenlei.data_quality.review_file import ReviewedEntry, compute_file_hash, compute_row_hashes
from wenlei.errors import WenleiError, suggest_name
from wenlei.io.parsing.joined_labels import check_joined_labels
from wenlei.io.parsing.label_paths import normalize_path_separator
from wenlei.io.parsing.labels import parse_labels
from wenlei.io.source_table import SourceTable
from wenlei.tasks import find_classes, get_task

# A file is identified as an audited set if at least this fraction of the set's row hashes match.
_MIN_MATCH_FRACTION = 0.5
_MISMATCH_ADVICE = "Pass the file that was audited, with the same read options, or audit this file."


class RowChanges(NamedTuple):
    #: The new label or labels, by row index in the source table.
    new_labels: dict[int, Any]
    dropped_indices: list[int]


def select_entries_for_source(
    source: SourceTable, entries: list[ReviewedEntry], review_name: str
) -> list[ReviewedEntry]:
    """Return the pattern entries, and the row entries of the audited set (train or test) that ``source`` is.

    Raises:
        WenleiError: If the review is for another file, or a row with a decision has changed since the audit.
    """
    dataset = source.dataset
    pattern_entries = [item for item in entries if item.entry.row_number is None]
    row_entries = [item for item in entries if item.entry.row_number is not None]
    is_match = _compare_row_hashes(source, row_entries)
    set_names = np.array([item.entry.set_name for item in row_entries])
    # In reverse alphabetical order, so that "train" wins a tie with "test".
    match_fractions = {name: is_match[set_names == name].mean() for name in np.unique(set_names)[::-1].tolist()}
    best_set_name = max(match_fractions, key=match_fractions.__getitem__, default=None)
    if best_set_name is not None and match_fractions[best_set_name] >= _MIN_MATCH_FRACTION:
        indices = np.flatnonzero(set_names == best_set_name)
        for index in indices[~is_match[indices]]:
            if row_entries[index].decision:
                raise WenleiError(
                    f"Row {row_entries[index].entry.row_number} of {dataset.source} is not the row that "
                    f"{review_name} refers to. {_MISMATCH_ADVICE}"
                )
        return pattern_entries + [row_entries[index] for index in indices]
    if pattern_entries:
        # A set without flagged rows is identified by the file hashes in the pattern entries.
        file_hash = compute_file_hash(source.table, dataset.columns)
        audited_hashes = pattern_entries[0].entry.content_hash
        set_names_by_hash = {audited_hashes[: len(file_hash)]: "train", audited_hashes[len(file_hash) :]: "test"}
        if file_hash in set_names_by_hash and set_names_by_hash[file_hash] not in match_fractions:
            return pattern_entries
    if entries:
        raise WenleiError(f"{review_name} was created for another file than {dataset.source}. {_MISMATCH_ADVICE}")
    return []


def resolve_row_changes(dataset: Dataset, entries: list[ReviewedEntry], allow_new_labels: bool) -> RowChanges:
    """Combine the decisions for each row. If a row has several entries, dropping takes precedence."""
    proposals = [item.entry.proposal for item in entries if item.entry.proposal.action == "relabel"]
    suggested_labels = [label for proposal in proposals for label in _list_labels(proposal.value)]
    classes = {get_label_key(label): label for label in [*suggested_labels, *find_classes(dataset)]}
    candidates_by_row: dict[int, list[Any]] = defaultdict(list)
    dropped_indices = set()
    # Spelling entries come last, because any other new label makes a spelling correction unnecessary.
    for entry, decision, new_label, suggestion in sorted(entries, key=lambda item: item.entry.finding == "spelling"):
        if entry.row_number is None or decision in (None, "keep"):
            continue
        row_index = entry.row_number - 1
        location = f"The review entry for row {entry.row_number}"
        if decision == "drop" or (decision == "accept" and entry.proposal.action == "drop"):
            dropped_indices.add(row_index)
        elif decision == "change":
            label = _parse_new_label(new_label, dataset, classes, allow_new_labels, location)
            candidates_by_row[row_index].append(label)
        elif suggestion in classes and _normalize_cell(suggestion) != _normalize_cell(str(entry.proposal)):
            raise WenleiError(f"{location}: the suggestion was changed to '{suggestion}'. Enter it under new_label.")
        elif entry.finding != "spelling" or row_index not in candidates_by_row:
            candidates_by_row[row_index].append(entry.proposal.value)

    new_labels = {}
    for row_index in candidates_by_row.keys() - dropped_indices:
        candidates = candidates_by_row[row_index]
        if len({frozenset(map(get_label_key, _list_labels(candidate))) for candidate in candidates}) > 1:
            raise WenleiError(f"The review gives row {row_index + 1} two labels: {candidates}. Keep only one entry.")
        new_labels[row_index] = candidates[0]
    if get_task(dataset.task).is_single_label and any(isinstance(label, list) for label in new_labels.values()):
        # The audit was multi-label, possibly because of a label separator that `clean` did not receive.
        if not dataset.columns.whole_labels:
            check_joined_labels(classes.values(), dataset.source)
        new_labels = {index: label[0] if len(label) == 1 else label for index, label in new_labels.items()}
    return RowChanges(new_labels, sorted(dropped_indices))


def _compare_row_hashes(source: SourceTable, entries: list[ReviewedEntry]) -> np.ndarray:
    """Return whether each entry's row exists in ``source`` and has the entry's hash."""
    row_count = len(source.table)
    # Clamped in Python first, because an edited row number can exceed the range of int64.
    row_numbers = np.array([min(max(item.entry.row_number or 0, 0), row_count + 1) for item in entries], np.int64)
    row_hashes = compute_row_hashes(source.table, source.dataset.columns, row_numbers.clip(1, row_count))
    is_equal = [item.entry.content_hash == row_hash for item, row_hash in zip(entries, row_hashes, strict=True)]
    return np.array(is_equal, np.bool_) & (row_numbers >= 1) & (row_numbers <= row_count)


def _list_labels(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _normalize_cell(cell: str) -> str | float:
    """Return a key that is invariant to spreadsheet conversions, such as 007 to 7 and true to TRUE."""
    if any(map(str.isdecimal, cell)):
        with suppress(ValueError):
            return float(cell)
    return cell.casefold()


def _parse_new_label(
    cell: str, dataset: Dataset, classes: dict[str, Label], allow_new_labels: bool, location: str
) -> Label | list[Label]:
    def resolve_class(name: str) -> Label:
        if name not in classes and dataset.columns.level_separator:
            name = normalize_path_separator(name, classes, dataset.columns.level_separator)
        if name in classes:
            return classes[name]
        matches = [label for key, label in classes.items() if _normalize_cell(key) == _normalize_cell(name)]
        if len(matches) == 1:
            return matches[0]
        if not allow_new_labels:
            hint = suggest_name(name, list(classes))
            raise WenleiError(
                f"{location}: '{name}' is not a class of the data. {hint} To add it, pass `new_labels=True`."
            )
        return name

    if get_task(dataset.task).is_single_label:
        return resolve_class(cell)
    columns = Columns(label="new_label", label_separator=dataset.columns.label_separator or "|")
    names = parse_labels(pl.DataFrame({"new_label": [cell]}), columns, location).labels[0]
    return [resolve_class(get_label_key(name)) for name in _list_labels(names)]
