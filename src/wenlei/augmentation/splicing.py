"""Unlabeled texts for distillation, spliced from substrings of existing texts. A teacher model labels them."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

# Word characters, except those of the unspaced scripts from kana to Han.
_REST_OF_WORD = re.compile(r"[^\W\u3040-\u9fff]{0,20}")
# A substring is 30 % to 80 % of its parent text.
_MIN_LENGTH_FRACTION, _LENGTH_FRACTION_RANGE = 0.3, 0.5
_SINGLE_SUBSTRING_PROBABILITY = 0.5


def generate_spliced_texts(texts: Sequence[str], parent_indices: np.ndarray, rng: np.random.Generator) -> list[str]:
    """Return a random substring of each parent text, either alone or followed by a substring of another text."""
    # One row of random values for each parent keeps the first results the same when more texts are requested,
    # so the teacher's cached predictions for them stay valid.
    random_values = rng.random((len(parent_indices), 5)).tolist()
    spliced_texts = []
    for parent_index, values in zip(parent_indices, random_values, strict=True):
        other_text_value, position, other_position, length_value, single_value = values
        length_fraction = _MIN_LENGTH_FRACTION + _LENGTH_FRACTION_RANGE * length_value
        text = _extract_substring(texts[parent_index], position, length_fraction)
        if single_value >= _SINGLE_SUBSTRING_PROBABILITY:
            other_text = texts[int(other_text_value * len(texts))]
            text += " " + _extract_substring(other_text, other_position, 1 - length_fraction)
        spliced_texts.append(text)
    return spliced_texts


def _extract_substring(text: str, position: float, length_fraction: float) -> str:
    """Return about ``length_fraction`` of ``text``. ``position`` ranges from 0 (a prefix) to 1 (a suffix)."""
    start_fraction = position * (1 - length_fraction)
    start = _find_word_boundary(text, int(len(text) * start_fraction))
    end = _find_word_boundary(text, int(len(text) * (start_fraction + length_fraction)))
    return text[start:end].strip() or text


def _find_word_boundary(text: str, offset: int) -> int:
    match = _REST_OF_WORD.match(text, offset)
    return match.end() if match and offset else offset
