"""Mining of frequent token sequences with wildcards, by seed and extend.

A frequent n-gram (the seed) is extended by one token while most of its occurrences agree on that token. Where they
differ for the length of a proper name and then agree again, a wildcard is inserted, so that （记者 张三） and
（记者 李小四） are one fragment.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np

#: The type id of a line break or a text boundary.
BOUNDARY_ID = 0
#: The type id that all numbers share.
NUMBER_ID = 1
#: Stands for a few arbitrary words in a fragment.
WILDCARD_ID = -1
OPENING_BRACKETS = "([【〔<"
CLOSING_BRACKETS = ")]】〕>"
NUMBER_PATTERN = r"\d+(?:[.,]\d+)*"
#: Maximum token counts of a wildcard: for a proper name, and for a field (inside brackets or after a colon).
MAX_NAME_TOKENS = 4
MAX_FIELD_TOKENS = 8

_TOKEN_PATTERN = re.compile(rf"\s*\n\s*|[^\S\n]*(?:{NUMBER_PATTERN}|[A-Za-zÀ-ӿ]+|\S)")
_TEXT_SEPARATOR = "\n\0"  # `_TOKEN_PATTERN` never produces this token.
_LEFT = -1
_RIGHT = 1
# The fraction of occurrences that must agree on an extension.
_MIN_AGREEMENT = 0.6
# In a field, a wildcard is tried unless this fraction of occurrences agrees on the next token.
_FIELD_AGREEMENT = 0.9
# A wildcard must increase the agreement by this much.
_MIN_WILDCARD_GAIN = 0.1
# A seed is skipped if more than this fraction of its occurrences lies in rejected fragments.
_MAX_REJECTED_FRACTION = 0.9
_MAX_WILDCARDS = 3
_MAX_FRAGMENT_LENGTH = 100
_SHORT_SEED_LENGTHS = (2, 3, 4)
_LONG_SEED_LENGTH = 7
_MAX_BOUNDARY_DISTANCE = 25
_MAX_SEED_COUNT = 500


@dataclass
class Fragment:
    #: The type id of each element, or ``WILDCARD_ID``.
    type_ids: list[int]
    #: Shape (occurrences, elements + 1): the stream offset of each element, and the end offset of the last.
    offsets: np.ndarray


class TokenStream:
    """The concatenated tokens of many texts.

    A token id identifies an exact string, including its leading whitespace. A type id identifies a normalized token:
    tokens that differ only in character width or leading whitespace have one type.
    """

    def __init__(self, texts: list[str]) -> None:
        tokenized_texts = [[_TEXT_SEPARATOR, *_TOKEN_PATTERN.findall(text.strip())] for text in texts]
        padding = [_TEXT_SEPARATOR] * MAX_FIELD_TOKENS  # Keeps every lookahead within bounds.
        tokens = [*padding, *chain.from_iterable(tokenized_texts), _TEXT_SEPARATOR, *padding]
        token_vocabulary = {token: token_id for token_id, token in enumerate(dict.fromkeys(tokens))}
        type_vocabulary = {"\n": BOUNDARY_ID, "0": NUMBER_ID}
        type_id_by_token_id = np.array(
            [type_vocabulary.setdefault(_normalize_token(token), len(type_vocabulary)) for token in token_vocabulary]
        )
        self.token_strings = list(token_vocabulary)
        self.type_strings = list(type_vocabulary)
        # These arrays have one entry for each position in the stream.
        self.token_ids = np.fromiter(map(token_vocabulary.__getitem__, tokens), np.int32, len(tokens))
        self.type_ids = type_id_by_token_id[self.token_ids]
        self.is_text_boundary = self.token_ids == token_vocabulary[_TEXT_SEPARATOR]
        self._text_indices = np.cumsum(self.is_text_boundary)
        # These have one entry for each type.
        self._is_word = np.array([string.isalnum() for string in self.type_strings])
        self._can_be_in_name = self._is_word & [not string.islower() for string in self.type_strings]

    def find_fragments(self, min_text_count: int, predicate: Callable[[Fragment], bool]) -> Iterator[Fragment]:
        """Yield the fragments that occur in at least ``min_text_count`` texts and satisfy ``predicate``.

        Tokens of a yielded fragment do not seed another one.
        """
        is_accepted = np.zeros(len(self.type_ids), np.bool_)
        is_rejected = np.zeros(len(self.type_ids), np.bool_)
        seed_count = 0
        for starts, length in self._find_seeds(min_text_count):
            starts = starts[~is_accepted[starts] & ~is_accepted[starts + length - 1]]
            if len(starts) < min_text_count:
                continue
            if (is_rejected[starts] & is_rejected[starts + length - 1]).mean() > _MAX_REJECTED_FRACTION:
                continue
            seed_type_ids = self.type_ids[starts[0] : starts[0] + length].tolist()
            fragment = Fragment(seed_type_ids, starts[:, None] + np.arange(length + 1))
            # `|` does not short-circuit, so both directions are tried in every iteration.
            while self._extend(fragment, _RIGHT, min_text_count) | self._extend(fragment, _LEFT, min_text_count):
                pass
            text_count = len(np.unique(self._text_indices[fragment.offsets[:, 1]]))
            is_match = text_count >= min_text_count and predicate(fragment)
            mask = is_accepted if is_match else is_rejected
            for start, end in fragment.offsets[:, [0, -1]].tolist():
                mask[start:end] = True
            if is_match:
                yield fragment
            seed_count += 1
            if seed_count == _MAX_SEED_COUNT:
                return

    def _find_seeds(self, min_count: int) -> list[tuple[np.ndarray, int]]:
        """Return the start offsets and the length of each frequent n-gram, most frequent first.

        A short n-gram qualifies only if most of its occurrences are at typical boilerplate positions.
        """
        is_typical_position = self._find_typical_positions()
        seeds = []
        starts = np.flatnonzero(self.type_ids != BOUNDARY_ID)
        ngram_ids = self.type_ids[starts]
        for length in range(2, _LONG_SEED_LENGTH + 1):
            next_type_ids = self.type_ids[starts + length - 1]
            is_within_line = next_type_ids != BOUNDARY_ID
            starts = starts[is_within_line]
            ngram_keys = (ngram_ids * len(self.type_strings) + next_type_ids)[is_within_line]
            _, ngram_ids, counts = np.unique(ngram_keys, return_inverse=True, return_counts=True)
            is_frequent = counts[ngram_ids] >= min_count
            starts, ngram_ids = starts[is_frequent], ngram_ids[is_frequent]
            if not len(starts) or length not in (*_SHORT_SEED_LENGTHS, _LONG_SEED_LENGTH):
                continue
            qualifies = is_typical_position[starts] | (length == _LONG_SEED_LENGTH)
            is_seed = (np.bincount(ngram_ids, qualifies, len(counts)) >= _MIN_AGREEMENT * counts)[ngram_ids]
            order = np.flatnonzero(is_seed)[np.argsort(ngram_ids[is_seed], kind="stable")]
            split_indices = np.flatnonzero(np.diff(ngram_ids[order])) + 1
            seeds += [(seed_starts, length) for seed_starts in np.split(starts[order], split_indices)]
        return sorted(seeds, key=lambda seed: -len(seed[0]))

    def _find_typical_positions(self) -> np.ndarray:
        """Return a mask of the tokens that are near a text boundary, start a line, or are an opening bracket."""
        positions = np.arange(len(self.type_ids))
        boundaries = np.flatnonzero(self.is_text_boundary)
        previous_boundaries = boundaries[self._text_indices - 1]
        next_boundaries = boundaries[np.minimum(self._text_indices, len(boundaries) - 1)]
        distances = np.minimum(positions - previous_boundaries, next_boundaries - positions)
        is_line_start = np.roll(self.type_ids, 1) == BOUNDARY_ID
        is_opening_bracket = np.array([string in OPENING_BRACKETS for string in self.type_strings])[self.type_ids]
        return (distances <= _MAX_BOUNDARY_DISTANCE) | is_line_start | is_opening_bracket

    def _extend(self, fragment: Fragment, direction: int, min_count: int) -> bool:
        """Add a token, or a wildcard and a token, in place, and return whether that succeeded.

        Occurrences that do not match the extension are removed.
        """
        type_ids = fragment.type_ids
        end_index = -1 if direction == _RIGHT else 0
        if type_ids[end_index] == BOUNDARY_ID or len(type_ids) >= _MAX_FRAGMENT_LENGTH:
            return False
        end_offsets = fragment.offsets[:, end_index]
        adjacent_positions = end_offsets if direction == _RIGHT else end_offsets - 1
        # Shape (occurrences, MAX_FIELD_TOKENS + 1): the type ids beyond the fragment, nearest first.
        lookahead = self.type_ids[adjacent_positions[:, None] + direction * np.arange(MAX_FIELD_TOKENS + 1)]
        next_type_id = int(np.bincount(lookahead[:, 0]).argmax())
        new_type_ids = [next_type_id]
        # For each occurrence, the number of tokens before the new type, or -1 if it does not match.
        gap_lengths = np.where(lookahead[:, 0] == next_type_id, 0, -1)
        agreement = (gap_lengths == 0).mean()
        is_in_field = self._is_in_field(type_ids, direction)
        ends_with_closing_bracket = self.type_strings[type_ids[end_index]] in CLOSING_BRACKETS
        allows_wildcard = type_ids.count(WILDCARD_ID) < _MAX_WILDCARDS and not ends_with_closing_bracket
        if allows_wildcard and agreement < (_FIELD_AGREEMENT if is_in_field else _MIN_AGREEMENT):
            terminator_id, wildcard_lengths = self._find_wildcard(lookahead, is_in_field)
            if (wildcard_lengths > 0).mean() >= max(_MIN_AGREEMENT, agreement) + _MIN_WILDCARD_GAIN:
                new_type_ids, gap_lengths = [WILDCARD_ID, terminator_id], wildcard_lengths
        is_match = gap_lengths >= 0
        if is_match.mean() < _MIN_AGREEMENT or is_match.sum() < min_count:
            return False
        gap_ends = end_offsets + direction * gap_lengths
        new_offsets = np.column_stack([gap_ends, gap_ends + direction])[is_match, -len(new_type_ids) :]
        if direction == _RIGHT:
            fragment.type_ids = type_ids + new_type_ids
            fragment.offsets = np.hstack([fragment.offsets[is_match], new_offsets])
        else:
            fragment.type_ids = new_type_ids[::-1] + type_ids
            fragment.offsets = np.hstack([new_offsets[:, ::-1], fragment.offsets[is_match]])
        return True

    def _is_in_field(self, type_ids: list[int], direction: int) -> bool:
        """Return whether the next token is inside brackets or after a colon, where a wildcard matches any words."""
        strings = [self.type_strings[type_id] for type_id in type_ids if type_id != WILDCARD_ID]
        opening_count = sum(string in OPENING_BRACKETS for string in strings)
        closing_count = sum(string in CLOSING_BRACKETS for string in strings)
        if direction == _LEFT:
            return closing_count > opening_count
        return opening_count > closing_count or strings[-1] == ":"

    def _find_wildcard(self, lookahead: np.ndarray, is_in_field: bool) -> tuple[int, np.ndarray]:
        """Return the type that most often terminates a wildcard, and each occurrence's wildcard length (or -1)."""
        max_length = MAX_FIELD_TOKENS if is_in_field else MAX_NAME_TOKENS
        is_allowed_type = self._is_word if is_in_field else self._can_be_in_name
        is_valid_length = np.logical_and.accumulate(is_allowed_type[lookahead[:, :max_length]], axis=1)
        candidate_ids = np.where(is_valid_length, lookahead[:, 1 : max_length + 1], WILDCARD_ID)
        # Weights decrease slightly with distance, so the nearest of equally frequent candidates is selected.
        weights = np.broadcast_to(1 - 0.01 * np.arange(max_length), is_valid_length.shape)[is_valid_length]
        terminator_id = int(np.bincount(candidate_ids[is_valid_length], weights, 1).argmax())
        is_terminator = candidate_ids == terminator_id
        return terminator_id, np.where(is_terminator.any(1), is_terminator.argmax(1) + 1, -1)


def _normalize_token(token: str) -> str:
    if "\n" in token:
        return "\n"
    if token[-1].isdecimal():
        return "0"
    return unicodedata.normalize("NFKC", token.strip())
