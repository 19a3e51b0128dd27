"""Converting the containers that users pass to a model into lists of strings."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from wenlei.data.dataset import Columns, is_pair, validate_text_lengths
from wenlei.errors import WenleiError

#: One text or record, or an iterable of texts, records or (text, pair) tuples. A record maps column names to cells.
Texts = str | Iterable[Any]

_NO_COLUMNS = Columns()


def convert_to_texts(texts: Texts, columns: Columns = _NO_COLUMNS) -> list[str]:
    """Return a list of strings. A missing value becomes an empty string, and a number its digits.

    A record becomes the text that its ``columns.text`` would give in a file.
    """
    items = _convert_to_list(texts)
    try:
        validate_text_lengths(items)
    except TypeError:
        return convert_to_texts(
            [
                _join_record(item, columns, row_number)
                if isinstance(item, Mapping)
                else _convert_to_text(item, row_number)
                for row_number, item in enumerate(items, 1)
            ]
        )
    return items


def convert_to_text_pairs(
    texts: Texts, pairs: Texts | None, pair_description: str, columns: Columns = _NO_COLUMNS
) -> tuple[list[str], list[str]]:
    """Return two lists of equal length. If ``pairs`` is None, ``texts`` must hold (text, pair) tuples or records."""
    text_items = _convert_to_list(texts)
    if pairs is not None:
        pair_items = _convert_to_list(pairs)
    elif all(map(is_pair, text_items)):
        text_items, pair_items = [item[0] for item in text_items], [item[1] for item in text_items]
    elif all(isinstance(item, Mapping) and columns.pair in item for item in text_items):
        pair_items = [item[columns.pair] for item in text_items]
    else:
        raise WenleiError(
            f"This model needs a {pair_description} for each text. Pass pairs of texts or, for a file, `pair_column`."
        )
    if len(pair_items) != len(text_items):
        raise WenleiError(
            f"There are {len(text_items):,} texts but {len(pair_items):,} pairs. Pass one pair for each text."
        )
    return convert_to_texts(text_items, columns), convert_to_texts(pair_items)


def _convert_to_list(texts: Texts) -> list[Any]:
    if isinstance(texts, list):
        return texts
    if isinstance(texts, str) or _is_record(texts):
        return [texts]
    if isinstance(texts, Mapping) or hasattr(texts, "columns"):
        raise WenleiError("Pass a list or one column of texts. For a whole table, use wenlei.predict(model, data).")
    return texts.tolist() if isinstance(texts, np.ndarray) else list(texts)


def _is_record(value: object) -> bool:
    """Distinguish a record from a mapping of whole columns."""
    return isinstance(value, Mapping) and any(isinstance(cell, str) for cell in value.values())


def _join_record(record: Mapping[str, Any], columns: Columns, row_number: int) -> str:
    """Join the non-empty cells with line breaks, like ``join_columns``, without importing Polars."""
    if not columns.text:
        raise WenleiError(f"Row {row_number} is a record, but the model was trained without columns. Pass a string.")
    missing_names = [name for name in columns.text if name not in record]
    has_other_keys = any(key not in columns.text and key != columns.pair for key in record)
    # An omitted column is empty, unless another key could be its misspelling.
    if len(missing_names) == len(columns.text) or (missing_names and has_other_keys):
        raise WenleiError(
            f"Row {row_number} lacks the key {missing_names[0]!r}. The model reads the text columns "
            f"{', '.join(map(repr, columns.text))}. For an empty one, pass an empty string."
        )
    cells = (_convert_to_text(record.get(name), row_number) for name in columns.text)
    return "\n".join(filter(None, cells))


def _convert_to_text(value: object, row_number: int) -> str:
    is_pandas_missing_value = type(value).__name__ == "NAType"  # Avoids importing pandas.
    if value is None or is_pandas_missing_value or (isinstance(value, float) and math.isnan(value)):
        return ""
    if not isinstance(value, str | int | float):
        raise WenleiError(f"Row {row_number} is a {type(value).__name__}, not a text. Pass one string for each row.")
    return str(value)
