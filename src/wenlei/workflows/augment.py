"""The ``augment`` workflow: write each labeled row followed by edited copies of it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
import polars as pl

from wenlei.augmentation.provenance import EDIT_COLUMN, PARENT_COLUMN, is_augmented
from wenlei.augmentation.transforms import parse_edit_names
from wenlei.data.dataset import Dataset
from wenlei.errors import WenleiError
from wenlei.io.column_types import cast_to_text
from wenlei.io.parsing.texts import check_string_texts
from wenlei.io.read_options import ReadOptions
from wenlei.io.reader import Source, read_dataset
from wenlei.io.source_table import take_originals
from wenlei.io.writer import validate_table_path, write_table
from wenlei.settings import DEFAULT_EDITS, Settings
from wenlei.tasks import get_task
from wenlei.training.augmented_data import generate_augmented_examples
from wenlei.training.fit_requests import AugmentedExamples
from wenlei.training.training_data import TrainingData
from wenlei.utils.atomic_write import AnyPath


@dataclass(frozen=True)
class Augmented:
    """The result of ``wenlei.augment``.

    Attributes:
        table: Each original row followed by its augmented copies. It has the input's columns, ``parent_row`` (the
            original's row number) and ``edit_id`` (the edit's name, or null in an original row).
        dropped: The number of discarded copies: ``repeated`` counts duplicates, and ``doubtful`` counts copies
            whose label probably changed.
    """

    table: pl.DataFrame
    dropped: dict[str, int]

    def to_dict(self) -> dict[str, Any]:
        """Return the numbers of original rows, copies, copies by edit and dropped copies."""
        edit_names = self.table[EDIT_COLUMN]
        original_count = edit_names.null_count()
        return {
            "rows": original_count,
            "copies": len(self.table) - original_count,
            "edits": dict(sorted(Counter(edit_names.drop_nulls().to_list()).items())),
            "dropped": self.dropped,
        }


def augment(
    data: Source,
    output: AnyPath | None = None,
    *,
    edits: str | Sequence[str] = DEFAULT_EDITS,
    copies: int = 4,
    clean: bool = True,
    dev: Source | None = None,
    thesaurus: AnyPath | None = None,
    vectors: AnyPath | None = None,
    stop_words: AnyPath | None = None,
    seed: int = 0,
    **read_options: Unpack[ReadOptions],
) -> Augmented:
    """Add edited copies of each row to classification data. Negations and numbers are never edited.

    Args:
        data: A path, a list of dicts, a pandas or Polars data frame, or a Hugging Face dataset.
        output: The file to write, in the format of its extension. If ``None``, nothing is written.
        edits: The edit types to use, from those that ``stress`` lists. Each copy gets one edit type.
        copies: The number of copies to generate for each row, before filtering.
        clean: Whether to drop copies whose out-of-fold label probability is less than half of their original's.
        dev: Validation data. Copies that duplicate one of its rows are dropped.
        thesaurus: A Cilin file, or a file with one synonym group on each line. Replaces the built-in synonyms.
        vectors: A word vector file, whose nearest neighbors replace the built-in synonyms.
        stop_words: A file with one filler word on each line. Replaces the built-in fillers.
        seed: The random seed.
        **read_options: Options for reading ``data``, such as ``text_column``.

    Returns:
        The augmented table and the numbers of dropped copies.

    Raises:
        WenleiError: If ``data`` is not classification data or is already augmented, or an argument is invalid.

    Example:
        >>> import wenlei
        >>> rows = [{"text": "房间很干净", "label": "好评"}, {"text": "空调坏了", "label": "差评"}]
        >>> wenlei.augment(rows, edits="filler", copies=1).table["parent_row"].to_list()
        [1, 1, 2, 2]
    """
    inputs = [data, dev, thesaurus, vectors, stop_words]
    if output is not None:
        validate_table_path(output, inputs=inputs)
    setting_overrides = {
        "augment": parse_edit_names(edits),
        "augment_copies": copies,
        "augment_clean": clean,
        "thesaurus": thesaurus,
        "synonym_vectors": vectors,
        "stop_words": stop_words,
        "seed": seed,
    }
    settings = Settings.parse(setting_overrides, "augment")
    dataset = read_dataset(data, **read_options)
    if not get_task(dataset.task).is_classification:
        raise WenleiError(
            f"augment requires classification data, but the task of {dataset.source} is {dataset.task!r}, "
            "and edits would invalidate its character offsets."
        )
    if dataset.table is not None and is_augmented(dataset.table):
        raise WenleiError(f"{dataset.source} already contains augmented rows. Pass the original file instead.")
    validation_dataset = None if dev is None else read_dataset(dev, default_columns=dataset.columns, **read_options)
    training_data = TrainingData.from_dataset(dataset, validation_dataset)
    augmented_examples, dropped_counts = generate_augmented_examples(training_data, settings)

    source_indices = np.append(np.arange(len(dataset)), augmented_examples.parent_indices)
    order = np.argsort(source_indices, kind="stable")  # Each original row, then its copies.
    table = _append_augmented_rows(dataset, augmented_examples)[order]
    if output is not None:
        write_table(table, output, originals=take_originals(dataset, source_indices[order]), inputs=inputs)
    return Augmented(table, dropped_counts)


def _append_augmented_rows(dataset: Dataset, examples: AugmentedExamples) -> pl.DataFrame:
    """Return the source table followed by one row for each example, which inherits its parent's other cells."""
    table, text_columns = dataset.table, dataset.columns.text
    if table is None:
        pair_column = {} if dataset.pairs is None else {"text_pair": dataset.pairs}
        table = pl.DataFrame({"text": dataset.texts, **pair_column, "label": dataset.labels})
        text_columns = ("text",)
    check_string_texts(table, dataset.columns, dataset.source)
    if conflicts := {PARENT_COLUMN, EDIT_COLUMN} & set(table.columns):
        raise WenleiError(f"{dataset.source} has a column {min(conflicts)!r}, which augment reserves. Rename it.")
    table = table.with_columns(
        *(cast_to_text(table[name]) for name in text_columns), pl.Series(PARENT_COLUMN, dataset.row_numbers)
    )
    copies = table[examples.parent_indices].with_columns(pl.Series(EDIT_COLUMN, examples.edits, pl.String))
    copies = copies.with_columns(_split_into_columns(examples.texts, copies.select(text_columns)))
    return pl.concat([table, copies], how="diagonal")


def _split_into_columns(texts: list[str], parent_cells: pl.DataFrame) -> list[pl.Series]:
    """Split edited texts back into the columns that were joined with line breaks to form their parents.

    No edit adds or removes a line break, so each cell has as many lines as its parent's cell.
    """
    lines = pl.Series(texts, dtype=pl.String).str.split("\n")
    line_offsets = pl.zeros(len(texts), pl.Int64, eager=True)
    columns = []
    for parent_column in parent_cells:
        line_counts = (parent_column.replace("", None).str.count_matches("\n").cast(pl.Int64) + 1).fill_null(0)
        column = lines.list.slice(pl.lit(line_offsets), pl.lit(line_counts)).list.join("\n")
        columns.append(column.zip_with(line_counts > 0, parent_column).alias(parent_column.name))
        line_offsets = line_offsets + line_counts
    return columns
