"""Selection of the rows that have a text and a label, with their parsed labels and sample weights."""

from __future__ import annotations

import logging
from dataclasses import replace

import numpy as np
import polars as pl

from wenlei.data.dataset import Dataset
from wenlei.errors import WenleiError
from wenlei.io.column_types import cast_to_text
from wenlei.io.parsing.labels import parse_labels, resolve_spans
from wenlei.io.parsing.texts import check_token_tags, join_columns

logger = logging.getLogger(__name__)

_MAX_LISTED_ROWS = 5


def select_labeled_rows(dataset: Dataset, table: pl.DataFrame, *, quiet: bool) -> Dataset:
    """Add the labels and weights in ``table`` to ``dataset``, which has the same rows, and drop the unusable rows."""
    columns, source = dataset.columns, dataset.source
    check_token_tags(table[columns.text[0]], table[columns.label_columns[0]], source)
    task, labels, is_unlabeled = resolve_spans(parse_labels(table, columns, source), dataset)

    texts = join_columns(table, columns.text, source)
    is_blank = ~texts.str.contains(r"\S").to_numpy()
    # Concatenated files repeat their header.
    is_header = (texts == "\n".join(columns.text)).to_numpy()
    header_label = columns.label or (columns.level_separator or "").join(columns.levels)
    is_header[is_header] = [labels[row_index] == header_label for row_index in np.flatnonzero(is_header)]
    is_kept = ~(is_blank | is_unlabeled | is_header)
    if not is_kept.any():
        raise WenleiError(
            f"{source}: no row has both a text in {columns.text[0]!r} and a label in {columns.label_columns[0]!r}. "
            "Select the columns with `text_column` and `label_column`."
        )
    if not quiet:
        _log_skipped_rows(is_blank, "have no text", source)
        _log_skipped_rows(is_unlabeled & ~is_blank, "have no label", source)
        _log_skipped_rows(is_header, "repeat the header", source)

    weights = _parse_weights(table[columns.weight], is_kept, source) if columns.weight else None
    dataset = replace(dataset, labels=labels, task=task, weights=weights)
    return dataset if is_kept.all() else dataset.take(np.flatnonzero(is_kept))


def _log_skipped_rows(is_skipped: np.ndarray, reason: str, source: str) -> None:
    row_numbers = np.flatnonzero(is_skipped) + 1
    if len(row_numbers):
        listed = ", ".join(map(str, row_numbers[:_MAX_LISTED_ROWS]))
        ellipsis = " ..." if len(row_numbers) > _MAX_LISTED_ROWS else ""
        logger.warning("%s: skipped %d row(s) that %s: %s%s", source, len(row_numbers), reason, listed, ellipsis)


def _parse_weights(column: pl.Series, is_kept: np.ndarray, source: str) -> np.ndarray:
    """Return a weight for each row, with 1 for a blank cell. Only the kept rows are validated."""
    cells = cast_to_text(column).str.strip_chars().replace("", None).fill_null("1")
    weights = cells.cast(pl.Float32, strict=False).to_numpy(writable=True)
    is_invalid = is_kept & ~(np.isfinite(weights) & (weights >= 0))
    if is_invalid.any():
        row_index = int(is_invalid.argmax())
        raise WenleiError(
            f"{source}, row {row_index + 1}: the weight {cells[row_index][:40]!r} must be a non-negative number."
        )
    if not weights[is_kept].any():
        raise WenleiError(f"{source}: every weight in {column.name!r} is 0. At least one must be positive.")
    return weights
