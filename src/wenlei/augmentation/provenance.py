"""The columns that link each augmented row of a file from ``augment`` to its original (parent) row."""

from __future__ import annotations

import numpy as np
import polars as pl

from wenlei.data.dataset import Dataset
from wenlei.errors import WenleiError
from wenlei.io.column_types import cast_to_text

# Both columns are named like ids, so that column detection never selects one as the label.
#: The original's row number, in the original itself and in each of its augmented rows.
PARENT_COLUMN = "parent_row"
#: The name of the edit. It is empty in an original row.
EDIT_COLUMN = "edit_id"
#: The parent index of an augmented row whose original is not in the table.
NO_PARENT = -1


def is_augmented(table: pl.DataFrame) -> bool:
    """Return whether ``table`` has the columns that ``augment`` adds."""
    return {PARENT_COLUMN, EDIT_COLUMN} <= set(table.columns)


def find_augmented_rows(table: pl.DataFrame) -> np.ndarray:
    """Return a boolean for each row: whether ``augment`` generated it."""
    if not is_augmented(table):
        return np.zeros(len(table), np.bool_)
    return (cast_to_text(table[EDIT_COLUMN]).fill_null("") != "").to_numpy()


def find_parent_rows(table: pl.DataFrame) -> np.ndarray:
    """Return the index of each row's original, or ``NO_PARENT``. An original row is its own parent."""
    parent_indices = np.arange(len(table))
    if not is_augmented(table):
        return parent_indices
    rows = list(enumerate(zip(table[PARENT_COLUMN].to_list(), find_augmented_rows(table).tolist(), strict=True)))
    # Filled in advance, because in a shuffled file an augmented row can precede its original.
    index_by_parent_id = {parent_id: index for index, (parent_id, is_generated) in rows if not is_generated}
    for index, (parent_id, is_generated) in rows:
        if is_generated:
            parent_indices[index] = index_by_parent_id.get(parent_id, NO_PARENT)
        else:  # Ids repeat in concatenated files, where an id refers to the latest original that has it.
            index_by_parent_id[parent_id] = index
    return parent_indices


def drop_augmented_rows(dataset: Dataset) -> Dataset:
    """Return the original rows of ``dataset``."""
    if dataset.table is None or not is_augmented(dataset.table):
        return dataset
    original_indices = np.flatnonzero(~find_augmented_rows(dataset.table))
    if not len(original_indices):
        raise WenleiError(f"{dataset.source} contains only augmented rows. Pass a file that includes the originals.")
    return dataset.take(original_indices)
