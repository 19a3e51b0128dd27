"""Character normalization: Unicode compatibility forms, case, quote style and traditional Chinese.

Each character is replaced independently, so every output character maps to an offset in the original text.
"""

from __future__ import annotations

import json
import sys
import unicodedata
from collections.abc import Sequence
from functools import cache, lru_cache
from itertools import chain, pairwise
from typing import Literal, NamedTuple

import numpy as np

from wenlei.utils.parallel import kernel
from wenlei.utils.ragged import get_lengths

#: CJK Unified Ideographs and Extension A, as the content of a regular expression's character class.
HAN_RANGE = "\u3400-\u9fff"
#: Matches one Han character, in both Python's and Polars' regular expressions.
HAN_CHARACTER = f"[{HAN_RANGE}]"
#: The length of the longest normalized form of one character, U+FDFA.
MAX_EXPANSION_FACTOR = 18

_HAN_CODE_POINTS = range(ord(HAN_RANGE[0]), ord(HAN_RANGE[-1]) + 1)
_COMPATIBILITY_IDEOGRAPHS = range(0xF900, 0xFB00)
_COMPATIBILITY_IDEOGRAPHS_SUPPLEMENT = range(0x2F800, 0x2FA20)
_HANGUL_SYLLABLES = range(0xAC00, 0xD7A4)
_SUPPLEMENTARY_IDEOGRAPHS_START = 0x20000
_SURROGATES_START, _SURROGATES_END = 0xD800, 0xE000
_VARIATION_SELECTORS_AND_TAGS = [*range(0xFE00, 0xFE10), *range(0xE0000, 0xE01F0)]
_ASCII_QUOTES = {"‘": "'", "’": "'", "“": '"', "”": '"', "「": '"', "」": '"', "『": "'", "』": "'"}

# A lookup entry is 0 for an unchanged character. Otherwise bit 0 is set, bits 1 to 7 hold the length of the
# replacement, and the higher bits hold its start in the array of replacements.
_LENGTH_SHIFT, _LENGTH_MASK, _START_SHIFT = 1, 127, 8


class NormalizedTexts(NamedTuple):
    """A batch of normalized texts. Text ``i`` is ``characters[offsets[i]:offsets[i + 1]]``."""

    #: (characters,): code points.
    characters: np.ndarray
    #: (texts + 1,)
    offsets: np.ndarray
    #: (characters,): the index of each character's source in its original text.
    offset_mapping: np.ndarray

    def to_strings(self) -> list[str]:
        joined = self.characters.tobytes().decode("utf-32-le")
        return [joined[start:end] for start, end in pairwise(self.offsets.tolist())]


class CharacterNormalizer:
    """Applies a table from characters to replacement strings.

    The table is saved with a model, so upgrading Unicode data or OpenCC does not change predictions.
    """

    def __init__(self, table: dict[str, str]) -> None:
        self.table = table
        lengths = np.fromiter(map(len, table.values()), np.int32, len(table))
        starts = np.cumsum(lengths) - lengths
        self._replacements = get_code_points("".join(table.values()))
        self._lookup = np.zeros(sys.maxunicode + 1, np.int32)
        self._lookup[get_code_points("".join(table))] = (starts << _START_SHIFT) | (lengths << _LENGTH_SHIFT) | 1

    def __call__(self, texts: Sequence[str]) -> NormalizedTexts:
        code_points = get_code_points("".join(texts))
        return NormalizedTexts(*_replace_characters(code_points, get_lengths(texts), self._lookup, self._replacements))

    def to_bytes(self) -> bytes:
        return json.dumps(self.table, ensure_ascii=False, separators=(",", ":")).encode()

    @staticmethod
    @lru_cache(maxsize=4)
    def from_bytes(content: bytes) -> CharacterNormalizer:
        return CharacterNormalizer(json.loads(content))


def get_code_points(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)


def count_normalized_characters(text: str) -> int:
    """Return the length of ``text`` after compatibility decomposition, without building the result."""
    if text.isascii():
        return len(text)
    return int(_get_decomposition_lengths().take(get_code_points(text), mode="clip").sum())


@cache
def _get_decomposition_lengths() -> np.ndarray:
    characters = map(chr, range(_SUPPLEMENTARY_IDEOGRAPHS_START))
    lengths = np.array([len(unicodedata.normalize("NFKD", character)) for character in characters], np.uint8)
    lengths[_HANGUL_SYLLABLES.start : _HANGUL_SYLLABLES.stop] = 1  # The normalizer does not decompose them.
    return lengths


@cache
def get_default_normalizer(form: Literal["NFKC", "NFKD"] = "NFKD", *, lower: bool = True) -> CharacterNormalizer:
    """Return a normalizer of width, case, quote style and traditional Chinese that removes invisible characters."""
    variants = _build_simplification_table() | _ASCII_QUOTES
    table = dict.fromkeys(map(chr, _VARIATION_SELECTORS_AND_TAGS), "") | variants
    for code_point in chain(
        range(_HANGUL_SYLLABLES.start),
        range(_HANGUL_SYLLABLES.stop, _SUPPLEMENTARY_IDEOGRAPHS_START),
        _COMPATIBILITY_IDEOGRAPHS_SUPPLEMENT,
    ):
        character = chr(code_point)
        category = unicodedata.category(character)
        if category == "Cs":  # Surrogates
            continue
        if category in ("Cc", "Cf"):  # Control and format characters
            replacement = " " if character.isspace() else ""
            table[character] = character if character == "\n" else replacement
            continue
        normalized = unicodedata.normalize(form, character)
        if lower:
            normalized = normalized.casefold()
        if normalized != character:
            table[character] = "".join(variants.get(part, part) for part in normalized)
    return CharacterNormalizer(table)


def _build_simplification_table() -> dict[str, str]:
    """Map traditional Chinese characters to simplified ones."""
    import opencc

    characters = [chr(code_point) for code_point in chain(_HAN_CODE_POINTS, _COMPATIBILITY_IDEOGRAPHS)]
    converted = "\n".join(characters)
    # Covers the variants of Taiwan and Hong Kong. The repeated conversion makes the table idempotent.
    for conversion in ("tw2s", "hk2s", "tw2s"):
        converted = opencc.OpenCC(conversion).convert(converted)
    return {old: new for old, new in zip(characters, converted.split("\n"), strict=True) if old != new}


@kernel
def _replace_characters(
    code_points: np.ndarray, text_lengths: np.ndarray, lookup: np.ndarray, replacements: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the fields of ``NormalizedTexts``."""
    capacity = 0
    for code_point in code_points:
        capacity += max(1, (lookup[code_point] >> _LENGTH_SHIFT) & _LENGTH_MASK)
    characters, offset_mapping = np.empty(capacity, np.uint32), np.empty(capacity, np.int32)
    offsets = np.zeros(len(text_lengths) + 1, np.int64)
    text_start = output_count = 0
    for text_index, text_length in enumerate(text_lengths):
        for offset in range(text_length):
            code_point = code_points[text_start + offset]
            entry = lookup[code_point]
            if entry:
                start, length = entry >> _START_SHIFT, (entry >> _LENGTH_SHIFT) & _LENGTH_MASK
                for index in range(start, start + length):
                    characters[output_count], offset_mapping[output_count] = replacements[index], offset
                    output_count += 1
            elif not _SURROGATES_START <= code_point < _SURROGATES_END:  # A lone surrogate cannot be encoded.
                characters[output_count], offset_mapping[output_count] = code_point, offset
                output_count += 1
        text_start += text_length
        offsets[text_index + 1] = output_count
    return characters[:output_count], offsets, offset_mapping[:output_count]
