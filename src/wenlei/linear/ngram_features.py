"""Hashed n-gram features, shared by ``ngram`` and ``fasttext``.

A feature is identified by a 32-bit key: 29 bits of its hash, and its feature type in the low 3 bits.

N-grams can skip punctuation and emoji, so that inserting one breaks no n-gram. The two words on either side of a run
of function words also form a skip-bigram, so that inserting a filler word does not remove their bigram.

A boundary bigram pairs the start of a text with its first word, or its last word with the end of the text.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from wenlei.text.tokenization import LETTER, PUNCTUATION_MARK, Tokenizer, Tokens, extend_hash
from wenlei.utils.parallel import kernel

#: Feature types. Every text has the bias feature, whose key is 0. A ``PHRASE`` is an n-gram of two or more tokens.
#: A ``WEAK_PHRASE`` has no token but function words, or is a punctuation token and its neighbor.
BIAS, WORD, PHRASE, PUNCTUATION, SUBWORD, CHARACTER, FUNCTION_WORD, WEAK_PHRASE = range(8)
_FEATURE_TYPE_BITS = 3
FEATURE_TYPE_MASK = (1 << _FEATURE_TYPE_BITS) - 1

MAX_COUNT = 65535  # Counts are uint16, and saturate.
_SUBWORD_LENGTH = 4
_WORD_BOUNDARY = ord(" ")
_TEXT_START_HASH, _TEXT_END_HASH = np.uint64(1), np.uint64(2)
_MAX_BOUNDARY_BIGRAMS = 4  # Per text: at each boundary, one with a function word and one skip-bigram.
_MAX_SUBWORD_TOKEN_LENGTH = 24  # Longer tokens are URLs or identifiers, whose subwords are noise.
_FUNCTION_WORD_HASH_BITS = 18  # Gives about 0.1 % false positives, the same ones in every run.

# Field of NgramFeaturizer -> its key in a saved model's config.
_CONFIG_KEYS = {
    "order": "order",
    "subwords": "subwords",
    "skip_punctuation": "stepping",
    "function_words": "function_words",
    "punctuation_bigrams": "mark_bigrams",
    "boundary_bigrams": "boundary_bigrams",
}


class SparseCounts(NamedTuple):
    """Feature counts in compressed sparse row (CSR) layout. The first entry of each row is the bias."""

    #: (entries,) Feature keys or, after a vocabulary lookup, column indices, which are -1 for unknown features.
    features: np.ndarray
    #: (entries,)
    counts: np.ndarray
    #: (texts + 1,) Text ``i`` has the entries ``offsets[i]:offsets[i + 1]``.
    offsets: np.ndarray


@dataclass(frozen=True)
class NgramFeaturizer:
    """Converts texts to counts of hashed n-grams."""

    tokenizer: Tokenizer
    #: The maximum n-gram length, in tokens.
    order: int
    #: Whether to add the character 4-grams of alphabetic words.
    subwords: bool
    #: Whether n-grams skip punctuation and emoji.
    skip_punctuation: bool = True
    #: Separated by spaces.
    function_words: str = ""
    #: Whether a skipped token still forms a ``WEAK_PHRASE`` bigram with each neighbor.
    punctuation_bigrams: bool = False
    #: Whether to add boundary bigrams, if ``order`` is at least 2.
    boundary_bigrams: bool = False

    @classmethod
    def from_config(cls, tokenizer: Tokenizer, config: dict[str, Any]) -> NgramFeaturizer:
        return cls(tokenizer, **{field: config[key] for field, key in _CONFIG_KEYS.items() if key in config})

    def to_config(self) -> dict[str, Any]:
        return {key: getattr(self, field) for field, key in _CONFIG_KEYS.items()}

    def __call__(self, texts: Sequence[str]) -> SparseCounts:
        keys, offsets, _ = self.list_occurrences(self.tokenizer(texts))
        return SparseCounts(*count_keys(keys, offsets))

    def list_occurrences(
        self, tokens: Tokens, return_token_ranges: bool = False
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the key of each feature occurrence, the offsets of each text's keys, and the token ranges.

        The ranges are (occurrences, 2): the first and last token index. They are empty unless requested.
        """
        hashes, token_types, bounds, offsets, normalized = tokens
        arrays = (hashes, token_types, bounds, offsets, normalized.characters, self._function_word_flags)
        options = (self.order, self.subwords, self.skip_punctuation, self.punctuation_bigrams, self.boundary_bigrams)
        return _list_keys(*arrays, *options, return_token_ranges)

    @cached_property
    def _function_word_flags(self) -> np.ndarray:
        """A Bloom filter with one hash function: the high bits of the token hash."""
        flags = np.zeros(1 << _FUNCTION_WORD_HASH_BITS, np.bool_)
        flags[self.tokenizer([self.function_words]).hashes >> np.uint64(64 - _FUNCTION_WORD_HASH_BITS)] = True
        return flags


@kernel
def _build_key(feature_hash: np.uint64, feature_type: int) -> np.uint32:
    return np.uint32(np.int64(feature_hash >> np.uint64(32)) & ~FEATURE_TYPE_MASK | feature_type)


@kernel
def _combine_hashes(prefix_hash: np.uint64, token_hash: np.uint64) -> np.uint64:
    """Hash an n-gram. The multiplication makes the result depend on the token order."""
    return extend_hash(prefix_hash * np.uint64(3), token_hash)


@kernel
def _is_emoji(code_point: int) -> bool:
    return (0x2600 <= code_point < 0x27C0) | (0x1F000 <= code_point < 0x1FB00)


@kernel
def _list_keys(
    hashes: np.ndarray,
    token_types: np.ndarray,
    bounds: np.ndarray,
    token_offsets: np.ndarray,
    characters: np.ndarray,
    function_word_flags: np.ndarray,
    order: int,
    subwords: bool,
    skip_punctuation: bool,
    punctuation_bigrams: bool,
    boundary_bigrams: bool,
    return_token_ranges: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Scan the tokens once, and emit the keys of all features that end at each token."""
    max_token_key_count = (order + 2) * len(hashes) + subwords * len(characters)
    keys = np.empty((1 + _MAX_BOUNDARY_BIGRAMS) * len(token_offsets) + max_token_key_count, np.uint32)
    token_ranges = np.full((len(keys) if return_token_ranges else 0, 2), -1, np.int64)
    offsets = np.zeros(len(token_offsets), np.int64)
    # Item n describes the (n + 1)-gram that ends at the previous word: its hash and its first token.
    ngram_hashes, ngram_starts = np.zeros(order, np.uint64), np.zeros(order, np.int64)
    key_count = 0
    for row in range(len(offsets) - 1):
        keys[key_count] = BIAS
        key_count += 1
        word_count = 0
        function_word_run = 0  # The number of consecutive function words.
        last_content_word = -1  # The index of the last token before that run.
        first_word, first_content_word = -1, -1
        follows_skipped = False
        for token in range(token_offsets[row], token_offsets[row + 1]):
            start, end = bounds[token, 0], bounds[token, 1]
            is_function_word = function_word_flags[hashes[token] >> np.uint64(64 - _FUNCTION_WORD_HASH_BITS)]
            is_skipped = skip_punctuation and (token_types[token] == PUNCTUATION_MARK) | _is_emoji(characters[start])
            if (is_skipped | follows_skipped) and punctuation_bigrams and order > 1 and token > token_offsets[row]:
                keys[key_count] = _build_key(_combine_hashes(hashes[token - 1], hashes[token]), WEAK_PHRASE)
                if return_token_ranges:
                    token_ranges[key_count, 0], token_ranges[key_count, 1] = token - 1, token
                key_count += 1
            follows_skipped = is_skipped

            if not is_skipped:
                # The skip-bigram is always written and conditionally kept, because a branch would be mispredicted.
                keys[key_count] = _build_key(_combine_hashes(hashes[max(last_content_word, 0)], hashes[token]), PHRASE)
                if return_token_ranges:
                    token_ranges[key_count, 0], token_ranges[key_count, 1] = last_content_word, token
                key_count += (function_word_run > 0) & (last_content_word >= 0) & (order > 1) & (not is_function_word)
                function_word_run = (function_word_run + 1) * is_function_word
                last_content_word = last_content_word if is_function_word else token
                first_word = token if first_word < 0 else first_word
                first_content_word = last_content_word if first_content_word < 0 else first_content_word

                for prefix_length in range(min(word_count, order - 1), 0, -1):
                    ngram_hashes[prefix_length] = _combine_hashes(ngram_hashes[prefix_length - 1], hashes[token])
                    phrase_type = WEAK_PHRASE if function_word_run > prefix_length else PHRASE
                    keys[key_count] = _build_key(ngram_hashes[prefix_length], phrase_type)
                    ngram_starts[prefix_length] = ngram_starts[prefix_length - 1]
                    if return_token_ranges:
                        token_ranges[key_count, 0], token_ranges[key_count, 1] = ngram_starts[prefix_length], token
                    key_count += 1
                ngram_hashes[0], ngram_starts[0] = hashes[token], token
                word_count += 1

            unigram_index = key_count
            word_type = FUNCTION_WORD if is_function_word else WORD if end - start > 1 else CHARACTER
            unigram_type = PUNCTUATION if token_types[token] == PUNCTUATION_MARK else word_type
            keys[key_count] = _build_key(hashes[token], unigram_type)
            key_count += 1
            if (
                subwords
                and token_types[token] == LETTER
                and end - start <= _MAX_SUBWORD_TOKEN_LENGTH
                and not is_function_word
            ):
                for subword_start in range(start - 1, end + 2 - _SUBWORD_LENGTH):
                    subword_hash = np.uint64(SUBWORD)
                    for index in range(subword_start, subword_start + _SUBWORD_LENGTH):
                        code_point = characters[index] if start <= index < end else _WORD_BOUNDARY
                        subword_hash = extend_hash(subword_hash, np.uint64(code_point))
                    keys[key_count] = _build_key(subword_hash, SUBWORD)
                    key_count += 1
            if return_token_ranges:
                token_ranges[unigram_index:key_count] = token

        if boundary_bigrams and order > 1 and word_count:
            for boundary_hash, adjacent_word, content_word in (
                (_TEXT_START_HASH, first_word, first_content_word),
                (_TEXT_END_HASH, ngram_starts[0], last_content_word),
            ):
                function_word = adjacent_word if adjacent_word != content_word else -1
                for token, phrase_type in ((content_word, PHRASE), (function_word, WEAK_PHRASE)):
                    if token >= 0:
                        keys[key_count] = _build_key(_combine_hashes(boundary_hash, hashes[token]), phrase_type)
                        if return_token_ranges:
                            token_ranges[key_count] = token
                        key_count += 1
        offsets[row + 1] = key_count
    return keys[:key_count], offsets, token_ranges[:key_count]


@kernel
def count_keys(keys: np.ndarray, key_offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the fields of ``SparseCounts``. Each text's keys are deduplicated in a linear-probing hash table."""
    unique_keys, counts = np.empty(len(keys), np.uint32), np.empty(len(keys), np.uint16)
    offsets = np.zeros(len(key_offsets), np.int64)
    slot_count = 256
    for row in range(len(offsets) - 1):
        while slot_count < 8 * (key_offsets[row + 1] - key_offsets[row]):  # The load factor is at most 1/8.
            slot_count *= 2
    # A slot holds an index into unique_keys. An index from an earlier text counts as empty, so no slot is cleared.
    slots = np.full(slot_count, -1, np.int32)
    slot_mask = slot_count - 1
    entry_count = 0
    for row in range(len(offsets) - 1):
        row_start = entry_count
        for index in range(key_offsets[row], key_offsets[row + 1]):
            key = keys[index]
            slot = (key >> _FEATURE_TYPE_BITS) & slot_mask
            while slots[slot] >= row_start and unique_keys[slots[slot]] != key:
                slot = (slot + 1) & slot_mask
            if slots[slot] < row_start:
                slots[slot], unique_keys[entry_count], counts[entry_count] = entry_count, key, 1
                entry_count += 1
            elif counts[slots[slot]] < MAX_COUNT:
                counts[slots[slot]] += 1
        offsets[row + 1] = entry_count
    return unique_keys[:entry_count], counts[:entry_count], offsets
