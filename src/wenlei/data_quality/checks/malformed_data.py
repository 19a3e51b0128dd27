"""Garbled texts and inconsistently spelled labels."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence

import numpy as np
import polars as pl

from wenlei.data.dataset import Label
from wenlei.data.examples import strip_zero_fraction
from wenlei.text.normalization import get_default_normalizer

# Each description completes the sentence "The text ...".
_GARBLED_TEXT_PATTERNS = {
    "has no letter, digit or emoji": r"^[\s\p{P}\p{C}]*$",
    "lost characters in a change of encoding": r"\uFFFD[^\uFFFD]{0,20}\uFFFD|锟斤拷|烫烫烫烫|^[?\s\d]*\?{4}[?\s\d]*$",
    "is UTF-8 that was read as a Western encoding": r"â€|Ã[\x80-\xbf]|(?:[ä-é][\x80-\xbfŒ-ƒˆ˜–-™]{2}){2}",
    "is UTF-8 that was read as GBK": r"(?:[锛銆鐨鈥涓浜鍦鏄鎴浣鍙鏈鍚].{0,8}){3}",
    "is GBK that was read as a Western encoding": r"[\xb0-\xd7][\xa1-\xfe](?:[\xa1-\xf7][\xa1-\xfe]){3}",
    "contains control characters": r"(?:[\x00-\x07\x0e-\x1a].{0,20}){2}",
    "is a spreadsheet error or a missing value": r"^\s*(?:#(?:NAME\?|VALUE!|REF!|N/A|DIV/0!)|(?i:nan|null))\s*$",
}


def find_garbled_texts(texts: pl.Series) -> dict[int, str]:
    """Map the index of each garbled text to a description of its defect."""
    matches = texts.to_frame("text").select(
        pl.col("text").str.contains(pattern).alias(description)
        for description, pattern in _GARBLED_TEXT_PATTERNS.items()
    )
    return {index: column.name for column in matches for index in column.arg_true().to_list()}


def find_canonical_spellings(
    classes: Sequence[Label], class_counts: np.ndarray, distinct_labels: Collection[str] = ()
) -> np.ndarray:
    """Return, for each class, the index of its most frequent spelling.

    Spellings of one class differ only in case, width, script, whitespace, a final period or a zero fraction (``1.0``
    and ``1``). A label in ``distinct_labels`` is never merged with another.

    >>> find_canonical_spellings(["Sport", "sport", "体 育", "體育"], np.array([1, 9, 5, 2])).tolist()
    [1, 1, 2, 2]
    """
    names = [strip_zero_fraction(str(label)) for label in classes]
    keys = []
    for name, normalized_name in zip(names, get_default_normalizer()(names).to_strings(), strict=True):
        key = re.sub(r"\s|[.。]+$", "", normalized_name)
        if name in distinct_labels:
            key = f" {name}"  # No normalized key contains a space.
        elif len(key) < 2 and key.isascii():
            key = name  # Single letters, such as the grades "A" and "a", are case-sensitive.
        keys.append(key)
    canonical_indices: dict[str, int] = {}
    for class_index in np.argsort(-class_counts, kind="stable").tolist():
        canonical_indices.setdefault(keys[class_index], class_index)
    return np.array([canonical_indices[key] for key in keys])
