"""Coarse language detection, used to select a default pretrained encoder."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Literal

from wenlei.text.normalization import HAN_CHARACTER, HAN_RANGE

_HAN_PATTERN = re.compile(HAN_CHARACTER)
_KANA_PATTERN = re.compile("[\u3041-\u30fa]")
_NON_HAN_WORD_PATTERN = re.compile(rf"[^\W\d_{HAN_RANGE}]+")
# Frequent in English, and rare in related languages.
_ENGLISH_STOP_WORDS = frozenset(
    "the and of to you it for with that this my not are have be at on from how what can but they he she".split()  # noqa: SIM905
)
_MAX_SAMPLE_TEXTS = 2000
_MAX_SAMPLE_TEXT_LENGTH = 500
_MAX_KANA_PER_HAN = 0.1  # A higher ratio indicates Japanese.
_MIN_ASCII_WORD_FRACTION = 0.95
_MIN_STOP_WORD_FRACTION = 0.05


def detect_language(texts: Sequence[str]) -> Literal["chinese", "english", "other"]:
    """Return the dominant language of a sample of ``texts``.

    >>> [detect_language([text]) for text in ("iPhone 15 很好用", "Where is my card?", "Wo ist meine Karte?")]
    ['chinese', 'english', 'other']
    """
    stride = len(texts) // _MAX_SAMPLE_TEXTS + 1
    sample = " ".join(text[:_MAX_SAMPLE_TEXT_LENGTH] for text in texts[::stride]).lower()
    han_count = len(_HAN_PATTERN.findall(sample))
    words = _NON_HAN_WORD_PATTERN.findall(sample)
    if han_count > len(words) and len(_KANA_PATTERN.findall(sample)) < _MAX_KANA_PER_HAN * han_count:
        return "chinese"
    is_ascii = sum(word.isascii() for word in words) > _MIN_ASCII_WORD_FRACTION * (len(words) + han_count)
    has_stop_words = sum(word in _ENGLISH_STOP_WORDS for word in words) > _MIN_STOP_WORD_FRACTION * len(words)
    return "english" if is_ascii and has_stop_words else "other"
