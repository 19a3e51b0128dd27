"""Tokenization into characters (Chinese and other unspaced scripts) or words, each identified by a stable hash."""

from __future__ import annotations

import sys
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import numpy as np

from wenlei.text.normalization import CharacterNormalizer, NormalizedTexts, get_default_normalizer
from wenlei.utils.parallel import kernel

#: Character kinds. Consecutive letters form one token, and every other non-space character is its own token.
STANDALONE_CHARACTER, LETTER, PUNCTUATION_MARK, SPACE = 0, 1, 2, 3

_KIND_BY_UNICODE_CATEGORY = {"L": LETTER, "N": LETTER, "M": LETTER, "P": PUNCTUATION_MARK, "Z": SPACE, "C": SPACE}
# Thai and Lao, Tibetan, Myanmar, Khmer, kana and Han.
_UNSPACED_SCRIPT_RANGES = [
    (0x0E00, 0x0F00),
    (0x0F40, 0x0FD0),
    (0x1000, 0x10A0),
    (0x1780, 0x1800),
    (0x3005, 0x3008),
    (0x3040, 0x30FB),
]
# Code points outside these ranges (Han, private use, supplementary planes) are standalone characters.
_CATEGORIZED_RANGES = [(0, 0x3400), (0xA000, 0xE000), (0xFB00, 0x10000)]
_BATCH_CHARACTERS = 1 << 16
_MIN_TEXTS_TO_SPLIT = 16
_LENGTH_SAMPLE_SIZE = 256
_EMPTY_MASK = np.zeros(0, np.bool_)


class Tokens(NamedTuple):
    """The concatenated tokens of a batch. Those of text ``i`` are at ``offsets[i]:offsets[i + 1]``."""

    #: (tokens,): 64-bit hashes.
    hashes: np.ndarray
    #: (tokens,): the character kind of each token.
    kinds: np.ndarray
    #: (tokens, 2): each token's start and end in ``normalized.characters``.
    bounds: np.ndarray
    #: (texts + 1,)
    offsets: np.ndarray
    normalized: NormalizedTexts

    def get_original_spans(self) -> np.ndarray:
        """Return each token's character span in its original text, with shape (tokens, 2)."""
        offset_mapping = self.normalized.offset_mapping
        return np.stack([offset_mapping[self.bounds[:, 0]], offset_mapping[self.bounds[:, 1] - 1] + 1], axis=1)


@dataclass(frozen=True)
class Tokenizer:
    """Normalizes texts and splits them into tokens.

    >>> Tokenizer().split("ＮＢＡ總決賽 Game 7!")
    ['ＮＢＡ', '總', '決', '賽', 'Game', '7', '!']
    """

    normalizer: CharacterNormalizer = field(default_factory=get_default_normalizer)
    #: Whether Chinese is segmented into words instead of characters.
    words: bool = False

    def __call__(self, texts: Sequence[str]) -> Tokens:
        normalized = self.normalizer(texts)
        continues_word = _find_word_continuations(normalized) if self.words else _EMPTY_MASK
        arrays = _split_into_tokens(normalized.characters, normalized.offsets, get_character_kinds(), continues_word)
        return Tokens(*arrays, normalized)

    def split(self, text: str) -> list[str]:
        """Return the tokens as substrings of ``text``."""
        return [text[start:end] for start, end in self([text]).get_original_spans().tolist()]


def split_into_batches(texts: Sequence[str], batch_characters: int = _BATCH_CHARACTERS) -> list[slice]:
    """Return slices of ``texts`` with about ``batch_characters`` characters each. The default fits the CPU cache."""
    if len(texts) < _MIN_TEXTS_TO_SPLIT:
        return [slice(0, len(texts))]
    sample = texts[:: len(texts) // _LENGTH_SAMPLE_SIZE + 1]
    sample_characters = sum(map(len, sample)) + len(sample)  # One more for each text, since texts can be empty.
    batch_size = max(1, batch_characters * len(sample) // sample_characters)
    return [slice(start, start + batch_size) for start in range(0, len(texts), batch_size)]


@cache
def get_character_kinds() -> np.ndarray:
    """Return the lookup table from code point to character kind."""
    kinds = np.full(sys.maxunicode + 1, STANDALONE_CHARACTER, np.uint8)
    for start, end in _CATEGORIZED_RANGES:
        categories = map(unicodedata.category, map(chr, range(start, end)))
        kinds[start:end] = [_KIND_BY_UNICODE_CATEGORY.get(category[0], STANDALONE_CHARACTER) for category in categories]
    for start, end in _UNSPACED_SCRIPT_RANGES:
        kinds[start:end] = STANDALONE_CHARACTER
    kinds[[ord(symbol) for symbol in "~`^|<>=+"]] = PUNCTUATION_MARK
    return kinds


def _find_word_continuations(normalized: NormalizedTexts) -> np.ndarray:
    """Return a boolean for each character: whether jieba puts it in the same word as the previous character."""
    import rjieba

    word_lengths = np.array([len(word) for text in normalized.to_strings() for word in rjieba.cut(text)], np.int64)
    continues_word = np.ones(len(normalized.characters), np.bool_)
    continues_word[np.cumsum(word_lengths) - word_lengths] = False
    return continues_word


@kernel
def extend_hash(state: np.uint64, value: np.uint64) -> np.uint64:
    """Mix a code point or a token hash into ``state``. Saved models depend on these constants."""
    state = (state ^ np.uint64(value)) * np.uint64(0x9E3779B97F4A7C15)
    return state ^ (state >> np.uint64(29))


@kernel
def _split_into_tokens(
    characters: np.ndarray, text_offsets: np.ndarray, character_kinds: np.ndarray, continues_word: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the array fields of ``Tokens``. ``continues_word`` is empty for character-level tokenization."""
    initial_hash = np.uint64(0xCBF29CE484222325)
    hashes = np.empty(len(characters), np.uint64)
    kinds = np.empty(len(characters), np.uint8)
    bounds = np.empty((len(characters), 2), np.int32)
    offsets = np.zeros(len(text_offsets), np.int64)
    token_count = 0
    for text_index in range(len(text_offsets) - 1):
        previous_kind = SPACE
        for index in range(text_offsets[text_index], text_offsets[text_index + 1]):
            kind = character_kinds[characters[index]]
            if kind == previous_kind and (
                kind == LETTER or (kind == STANDALONE_CHARACTER and len(continues_word) and continues_word[index])
            ):
                hashes[token_count - 1] = extend_hash(hashes[token_count - 1], characters[index])
                bounds[token_count - 1, 1] = index + 1
            elif kind != SPACE:
                hashes[token_count] = extend_hash(initial_hash, characters[index])
                kinds[token_count] = kind
                bounds[token_count, 0], bounds[token_count, 1] = index, index + 1
                token_count += 1
            previous_kind = kind
        offsets[text_index + 1] = token_count
    return hashes[:token_count], kinds[:token_count], bounds[:token_count], offsets
