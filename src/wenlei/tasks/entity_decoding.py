"""Decoding token logits into entities, by Viterbi decoding over valid BIOES tag sequences."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from wenlei.data.dataset import Span
from wenlei.text.normalization import get_code_points
from wenlei.text.pipeline import SPECIAL_TOKEN_INDEX, ChunkBatch
from wenlei.text.token_encoder import TokenSequences
from wenlei.text.tokenization import LETTER, get_character_kinds
from wenlei.utils.parallel import kernel
from wenlei.utils.ragged import compute_global_spans, concatenate_ranges, get_lengths

#: Tag 0. It is followed by the four tags of each entity type, in the order of the prefixes below.
OUTSIDE = 0
_PREFIX_COUNT = 4
BEGIN, INSIDE, END, SINGLE = range(_PREFIX_COUNT)
#: The score of an invalid transition.
FORBIDDEN = -1e4

_Indices = TypeVar("_Indices", int, np.ndarray)


def get_tag_index(class_index: int, prefix: _Indices) -> _Indices:
    return 1 + _PREFIX_COUNT * class_index + prefix


def _split_tag_indices(tags: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Invert ``get_tag_index``. ``OUTSIDE`` gets the class index -1."""
    return np.divmod(tags - 1, _PREFIX_COUNT)


def build_transition_penalties(tag_count: int) -> np.ndarray:
    """Return a matrix (previous tag, next tag): 0 for a valid transition, otherwise ``FORBIDDEN``."""
    class_indices, prefixes = _split_tag_indices(np.arange(tag_count))
    is_entity = class_indices >= 0
    needs_continuation = is_entity & ((prefixes == BEGIN) | (prefixes == INSIDE))
    is_continuation = is_entity & ((prefixes == INSIDE) | (prefixes == END))
    is_same_class = class_indices[:, None] == class_indices
    is_valid = np.where(needs_continuation[:, None], is_continuation & is_same_class, ~is_continuation)
    return np.where(is_valid, 0, FORBIDDEN).astype(np.float32)


def find_word_starts(sequences: TokenSequences, texts: Sequence[str]) -> np.ndarray:
    """Return whether each token starts a word. Only those tokens are tagged, and each Chinese character is a word."""
    assert sequences.spans is not None
    is_letter = get_character_kinds()[get_code_points("".join(texts))] == LETTER
    starts, ends = compute_global_spans(sequences.spans, sequences.offsets, get_lengths(texts)).T
    starts, previous_ends = starts[1:], ends[:-1]
    joins_letters = is_letter[starts] & is_letter[previous_ends - 1]
    is_word_start = np.ones(len(ends), np.bool_)
    is_word_start[1:] = (starts > previous_ends) | ((starts == previous_ends) & ~joins_letters)
    is_word_start[sequences.offsets[:-1][sequences.lengths > 0]] = True
    return is_word_start


def decode_entities(
    texts: Sequence[str], chunks: ChunkBatch, token_logits: np.ndarray, transitions: np.ndarray, config: dict[str, Any]
) -> tuple[list[list[Span]], list[list[float]]]:
    """Return each text's entities, and their scores: the lowest probability among the tags of an entity's words."""
    sequences = chunks.sequences
    assert sequences.spans is not None
    word_tokens = np.flatnonzero(find_word_starts(sequences, texts))
    word_offsets = np.searchsorted(word_tokens, sequences.offsets)
    emissions = token_logits[_find_most_central_positions(chunks)[word_tokens]]
    emissions -= emissions.max(1, keepdims=True)
    tags = decode_viterbi(emissions, word_offsets, transitions + build_transition_penalties(len(transitions)))
    tag_probabilities = np.exp(emissions[np.arange(len(tags)), tags]) / np.exp(emissions).sum(1)

    class_indices, prefixes = _split_tag_indices(tags)
    first_words = np.flatnonzero((tags != OUTSIDE) & ((prefixes == BEGIN) | (prefixes == SINGLE)))
    last_words = np.flatnonzero((tags != OUTSIDE) & ((prefixes == END) | (prefixes == SINGLE)))
    text_indices = np.searchsorted(word_offsets, first_words, side="right") - 1
    word_starts = sequences.spans[word_tokens, 0]
    word_ends = sequences.spans[np.append(word_tokens, len(sequences.ids))[1:] - 1, 1]
    entities: list[list[Span]] = [[] for _ in texts]
    scores: list[list[float]] = [[] for _ in texts]
    for text_index, first_word, last_word in zip(text_indices, first_words, last_words, strict=True):
        label = config["labels"][class_indices[first_word]]
        entities[text_index].append(Span(int(word_starts[first_word]), int(word_ends[last_word]), label))
        scores[text_index].append(float(tag_probabilities[first_word : last_word + 1].min()))
    return entities, scores


def _find_most_central_positions(chunks: ChunkBatch) -> np.ndarray:
    """Return, for each token of the texts, its index in ``chunks.ids`` that is farthest from a window's edge."""
    lengths = np.diff(chunks.offsets)
    positions = concatenate_ranges(np.zeros_like(lengths), lengths)
    edge_distances = np.minimum(positions, np.repeat(lengths, lengths) - 1 - positions)
    order = np.argsort(edge_distances, kind="stable")
    order = order[chunks.source_token_indices[order] != SPECIAL_TOKEN_INDEX]
    best_indices = np.empty(len(chunks.sequences.ids), np.int64)
    best_indices[chunks.source_token_indices[order]] = order  # For a repeated token, the last assignment remains.
    return best_indices


@kernel
def decode_viterbi(emissions: np.ndarray, offsets: np.ndarray, transitions: np.ndarray) -> np.ndarray:
    """Return the best tag of each word. Each text is decoded as if ``OUTSIDE`` preceded and followed it."""
    tag_count = len(transitions)
    tags = np.empty(len(emissions), np.int64)
    backpointers = np.empty((len(emissions), tag_count), np.int32)
    scores, next_scores = np.empty(tag_count, np.float64), np.empty(tag_count, np.float64)
    for text_index in range(len(offsets) - 1):
        scores[:] = 100 * FORBIDDEN
        scores[OUTSIDE] = 0
        for word in range(offsets[text_index], offsets[text_index + 1]):
            for tag in range(tag_count):
                best = 0
                for previous in range(1, tag_count):
                    if scores[previous] + transitions[previous, tag] > scores[best] + transitions[best, tag]:
                        best = previous
                backpointers[word, tag] = best
                next_scores[tag] = scores[best] + transitions[best, tag] + emissions[word, tag]
            scores, next_scores = next_scores, scores
        current_tag = np.argmax(scores + transitions[:, OUTSIDE])
        for word in range(offsets[text_index + 1] - 1, offsets[text_index] - 1, -1):
            tags[word] = current_tag
            current_tag = backpointers[word, current_tag]
    return tags
