"""64-bit fingerprints that identify texts with the same meaning-bearing characters.

Width, case, traditional script, spacing and sentence punctuation are ignored. Signs, operators, brackets, question
marks, word boundaries, emoticons, and punctuation inside a number or at the start of a word are not. Saved models store
fingerprints, so a change to these rules requires a new model format.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from wenlei.text.normalization import CharacterNormalizer, get_code_points, get_default_normalizer
from wenlei.text.tokenization import (
    LETTER,
    PUNCTUATION_MARK,
    SPACE,
    STANDALONE_CHARACTER,
    extend_hash,
    get_character_kinds,
    split_into_batches,
)
from wenlei.utils.parallel import kernel, thread_map

#: Punctuation, after normalization, that structures a sentence without changing its meaning.
SENTENCE_PUNCTUATION = ",.!:;。、\"'《》〈〉【】"
WORD_BOUNDARY = ord(" ")

# Normalization would turn 10² into 102.
_SUPERSCRIPT_DIGITS = "⁰¹²³⁴⁵⁶⁷⁸⁹"
_EMOTICON_LETTERS = tuple(map(ord, "dopsx"))
# Subdivisions of the tokenizer's character kinds.
_DIGIT, _SENTENCE_PUNCTUATION = SPACE + 1, SPACE + 2


def compute_fingerprints(texts: Sequence[str], pairs: Sequence[str] | None = None) -> np.ndarray:
    """Return one uint64 for each text, or for each (text, pair).

    >>> first, second, third = compute_fingerprints(["Up +1%.", "up ＋1%", "Up -1%."])
    >>> bool(first == second), bool(first == third)
    (True, False)
    """
    return _hash_in_batches(lambda batch: _hash_rows(*extract_significant_characters(batch)), texts, pairs)


def compute_symbol_fingerprints(texts: Sequence[str]) -> np.ndarray:
    """Return fingerprints of the digits and symbols alone, which separate texts that fill in one template."""

    def hash_batch(batch: Sequence[str]) -> np.ndarray:
        characters, offsets = extract_significant_characters(batch)
        kinds = _get_detailed_kinds()[characters]
        is_symbol = (kinds == PUNCTUATION_MARK) | (kinds >= _DIGIT)
        return _hash_rows(characters[is_symbol], np.append(0, np.cumsum(is_symbol))[offsets])

    return _hash_in_batches(hash_batch, texts, None)


def compute_alphanumeric_fingerprints(texts: Sequence[str], pairs: Sequence[str] | None = None) -> np.ndarray:
    """Return fingerprints that ignore all spaces and punctuation. Model format 1 and pilot answers store these."""
    normalizer, kinds = get_default_normalizer(), get_character_kinds()

    def hash_batch(batch: Sequence[str]) -> np.ndarray:
        normalized = normalizer(batch)
        return _hash_alphanumeric_characters(normalized.characters, normalized.offsets, kinds)

    return _hash_in_batches(hash_batch, texts, pairs)


def match_fingerprints(fingerprints: np.ndarray, known_fingerprints: np.ndarray) -> np.ndarray:
    """Return whether each of ``fingerprints`` is known. ``np.isin`` is much slower, because it deduplicates both.

    >>> match_fingerprints(np.array([3, 9, 3, 0]), np.array([5, 3, 3])).tolist()
    [True, False, True, False]
    """
    sorted_fingerprints = np.sort(known_fingerprints)
    return sorted_fingerprints.searchsorted(fingerprints, "right") > sorted_fingerprints.searchsorted(fingerprints)


def extract_significant_characters(texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return the code points that fingerprints depend on, and each text's offsets into them."""
    normalized = _get_normalizer()(texts)
    return _filter_characters(normalized.characters, normalized.offsets, _get_detailed_kinds())


def _hash_in_batches(
    hash_batch: Callable[[Sequence[str]], np.ndarray], texts: Sequence[str], pairs: Sequence[str] | None
) -> np.ndarray:
    _get_normalizer(), _get_detailed_kinds()  # Fill the caches once, not once in each thread.
    hashes = np.concatenate(thread_map(lambda rows: hash_batch(texts[rows]), split_into_batches(texts)))
    return hashes if pairs is None else hashes * np.uint64(31) + _hash_in_batches(hash_batch, pairs, None)


@cache
def _get_normalizer() -> CharacterNormalizer:
    return CharacterNormalizer(
        {old: new for old, new in get_default_normalizer().table.items() if old not in _SUPERSCRIPT_DIGITS}
    )


@cache
def _get_detailed_kinds() -> np.ndarray:
    kinds = get_character_kinds().copy()
    kinds[get_code_points("0123456789")] = _DIGIT
    kinds[get_code_points(SENTENCE_PUNCTUATION)] = _SENTENCE_PUNCTUATION
    return kinds


@kernel
def _is_significant_punctuation(suffix: np.ndarray, previous_kind: int, kinds: np.ndarray) -> bool:
    """``suffix`` is the part of a text that starts with the punctuation mark."""
    character = suffix[0]
    following = suffix[1] if len(suffix) > 1 else WORD_BOUNDARY
    following_kind = kinds[following]
    if following_kind == _DIGIT and (
        previous_kind == _DIGIT or (character == ord(".") and previous_kind >= PUNCTUATION_MARK)
    ):
        return previous_kind != _SENTENCE_PUNCTUATION  # 1.5, 12:30 and .5, but not the end of an ellipsis
    if character == ord(":") or character == ord(";"):
        ends_word = len(suffix) <= 2 or kinds[suffix[2]] not in (LETTER, _DIGIT)
        return following_kind == PUNCTUATION_MARK or (following in _EMOTICON_LETTERS and ends_word)  # :) and :D
    if character == ord(".") and following_kind == LETTER:
        return previous_kind in (SPACE, PUNCTUATION_MARK, STANDALONE_CHARACTER)  # .NET
    if character == ord("!") and following_kind == LETTER:
        return previous_kind in (SPACE, PUNCTUATION_MARK)  # !flag
    if character == ord("'") or character == ord('"'):
        return previous_kind == _DIGIT  # feet and inches
    return character == ord("!") and following == ord("=")


@kernel
def _filter_characters(characters: np.ndarray, offsets: np.ndarray, kinds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    output = np.empty(len(characters), np.uint32)
    output_offsets = np.zeros(len(offsets), np.int64)
    output_count = 0
    for row_index in range(len(offsets) - 1):
        start, end = offsets[row_index], offsets[row_index + 1]
        previous_kind = previous_kept_kind = SPACE
        for index in range(start, end):
            character = characters[index]
            kind = kinds[character]
            is_kept = kind != SPACE
            if kind == _SENTENCE_PUNCTUATION:
                is_kept = _is_significant_punctuation(characters[index:end], previous_kind, kinds)
            elif character == ord("?") and previous_kept_kind == PUNCTUATION_MARK:
                is_kept = output[output_count - 1] != character  # ??? equals ?
            if is_kept:
                joins_words = kind in (LETTER, _DIGIT) and previous_kept_kind in (LETTER, _DIGIT)
                if joins_words and previous_kind in (SPACE, _SENTENCE_PUNCTUATION):
                    output[output_count] = WORD_BOUNDARY
                    output_count += 1
                output[output_count] = character
                output_count += 1
                previous_kept_kind = kind
            previous_kind = kind
        if output_count == output_offsets[row_index]:  # In "..." and "!!!", the punctuation is the content.
            output[output_count : output_count + end - start] = characters[start:end]
            output_count += end - start
        output_offsets[row_index + 1] = output_count
    return output[:output_count], output_offsets


@kernel
def _hash_rows(characters: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    hashes = np.empty(len(offsets) - 1, np.uint64)
    for row_index in range(len(hashes)):
        state = np.uint64(1)
        for character in characters[offsets[row_index] : offsets[row_index + 1]]:
            state = extend_hash(state, character)
        hashes[row_index] = state
    return hashes


@kernel
def _hash_alphanumeric_characters(characters: np.ndarray, offsets: np.ndarray, kinds: np.ndarray) -> np.ndarray:
    hashes = np.empty(len(offsets) - 1, np.uint64)
    for row_index in range(len(hashes)):
        content_hash = full_hash = np.uint64(1)
        for character in characters[offsets[row_index] : offsets[row_index + 1]]:
            full_hash = extend_hash(full_hash, character)
            if kinds[character] in (STANDALONE_CHARACTER, LETTER):
                content_hash = extend_hash(content_hash, character)
        hashes[row_index] = full_hash if content_hash == 1 else content_hash
    return hashes
