"""Extraction of texts from columns of strings, scalars or token lists."""

from __future__ import annotations

from collections.abc import Sequence

import polars as pl

from wenlei.data.dataset import Columns
from wenlei.errors import WenleiError
from wenlei.io.column_types import cast_to_text

#: Han, kana and their punctuation, which are written without spaces. Valid for both ``re`` and Polars.
UNSPACED_CHARACTER = r"[\u2e80-\u9fff\uf900-\ufaff\ufe30-\ufe4f\uff00-\uffef\U00020000-\U000323af]"


def join_columns(table: pl.DataFrame, names: Sequence[str], source: str) -> pl.Series:
    """Join the non-empty cells of the columns ``names`` with line breaks. Never null."""
    columns = [table[name] for name in names if name in table.columns]  # A batch of JSON rows can lack a column.
    columns = [join_tokens(column) if is_token_list(column) else column for column in columns]
    for column in columns:
        if column.dtype.is_nested():
            raise WenleiError(
                f"{source}: the column {column.name!r} holds lists or objects. Pass a string column as `text_column`."
            )
    text_columns = [cast_to_text(column) for column in columns] or [pl.repeat("", len(table), eager=True)]
    if len(text_columns) == 1:
        return text_columns[0].fill_null("")
    cells = [pl.lit(column.replace("", None)) for column in text_columns]
    return pl.select(pl.concat_str(cells, separator="\n", ignore_nulls=True)).to_series()


def is_token_list(column: pl.Series) -> bool:
    return column.dtype == pl.List(pl.String)


def join_tokens(column: pl.Series) -> pl.Series:
    """Join each list of tokens with spaces, except beside CJK characters.

    >>> join_tokens(pl.Series([["new", "phone"], ["新", "手机", "5G"]])).to_list()
    ['new phone', '新手机5G']
    """
    texts = column.list.join(" ")
    return texts.str.replace_all(f"({UNSPACED_CHARACTER}) ", "$1").str.replace_all(f" ({UNSPACED_CHARACTER})", "$1")


def check_token_tags(tokens: pl.Series, labels: pl.Series, source: str) -> None:
    """Refuse a label list with one tag for each token, which would be read as multi-label classes."""
    if is_token_list(tokens) and isinstance(labels.dtype, pl.List) and not labels.dtype.inner.is_nested():
        token_counts = tokens.list.len()
        if (token_counts == labels.list.len()).all() and (token_counts > 1).any():
            raise WenleiError(
                f"{source}: the column {labels.name!r} has one tag for each token in {tokens.name!r}. "
                "To train on entities, save the tokens and tags as a CoNLL file. Otherwise pass another `label_column`."
            )


def check_string_texts(table: pl.DataFrame, columns: Columns, source: str) -> None:
    """Refuse to edit texts that are stored as token lists, because an edited text has no tokenization."""
    for name in filter(None, (*columns.text, columns.pair)):
        if name in table.columns and is_token_list(table[name]):
            raise WenleiError(f"{source}: cannot edit the token lists in {name!r}. Join each list into a string first.")
