"""Truncating or splitting token sequences into chunks that fit a network's maximum length.

``token_budgets`` is always an array with the maximum number of tokens per chunk for each text.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from wenlei.text.sentences import find_sentence_spans
from wenlei.text.token_encoder import TokenSequences
from wenlei.utils.parallel import kernel
from wenlei.utils.ragged import compute_global_spans, compute_offsets, concatenate_ranges, get_lengths

#: Fraction of the budget that ``head-tail`` truncation gives to the head (Sun et al., 2019).
_HEAD_FRACTION = 128 / 510
#: Bounds the cost of a pair of long texts, whose full cross product of windows would be quadratic.
_MAX_PARTNER_WINDOWS = 3


class ChunkIndices(NamedTuple):
    """The tokens of each chunk. Every text has at least one chunk, which can be empty."""

    #: (total tokens,): indices into ``TokenSequences.ids``, concatenated over chunks.
    token_indices: np.ndarray
    #: (chunks,): the token count of each chunk.
    lengths: np.ndarray
    #: (chunks,): the index of each chunk's text, in ascending order.
    text_indices: np.ndarray


class TokenRanges(NamedTuple):
    """Contiguous ranges of ``TokenSequences.ids``. Each field has shape (ranges,)."""

    starts: np.ndarray
    lengths: np.ndarray
    text_indices: np.ndarray

    def to_chunk_indices(self) -> ChunkIndices:
        return ChunkIndices(concatenate_ranges(self.starts, self.lengths), self.lengths, self.text_indices)


def get_text_ranges(sequences: TokenSequences) -> TokenRanges:
    """Return one range for each whole text."""
    return build_token_ranges(sequences.lengths)


def build_token_ranges(lengths: np.ndarray) -> TokenRanges:
    """Return one range for each of the concatenated texts that have these token counts."""
    return TokenRanges(compute_offsets(lengths)[:-1], lengths, np.arange(len(lengths)))


def truncate_to_head(sequences: TokenSequences, token_budgets: np.ndarray) -> ChunkIndices:
    """Keep the first tokens of each text."""
    lengths = np.minimum(sequences.lengths, token_budgets)
    return get_text_ranges(sequences)._replace(lengths=lengths).to_chunk_indices()


def truncate_to_head_and_tail(sequences: TokenSequences, token_budgets: np.ndarray) -> ChunkIndices:
    """Keep the first and the last tokens of each text."""
    lengths = np.minimum(sequences.lengths, token_budgets)
    head_lengths = np.rint(lengths * _HEAD_FRACTION).astype(np.int64)
    tail_lengths = lengths - head_lengths
    range_starts = np.stack([sequences.offsets[:-1], sequences.offsets[1:] - tail_lengths], axis=1)
    range_lengths = np.stack([head_lengths, tail_lengths], axis=1)
    token_indices = concatenate_ranges(range_starts.ravel(), range_lengths.ravel())
    return ChunkIndices(token_indices, lengths, np.arange(len(lengths)))


def split_into_windows(ranges: TokenRanges, token_budgets: np.ndarray, overlap: float = 0) -> TokenRanges:
    """Split each range into the fewest windows of equal length that fit its budget.

    Consecutive windows have ``overlap`` times the budget in common.
    """
    budgets = token_budgets[ranges.text_indices]
    overlap_lengths = np.where(ranges.lengths > budgets, (budgets * overlap).astype(np.int64), 0)
    # Window starts are spread evenly over a range without its final overlap.
    strided_lengths = ranges.lengths - overlap_lengths
    max_strides = budgets - overlap_lengths
    window_counts = np.maximum(1, (strided_lengths + max_strides - 1) // max_strides)

    # The remaining arrays have shape (windows,).
    range_indices = np.repeat(np.arange(len(window_counts)), window_counts)
    window_indices = concatenate_ranges(np.zeros_like(window_counts), window_counts)
    strided_lengths, window_counts = strided_lengths[range_indices], window_counts[range_indices]
    starts = strided_lengths * window_indices // window_counts
    ends = strided_lengths * (window_indices + 1) // window_counts + overlap_lengths[range_indices]
    return TokenRanges(ranges.starts[range_indices] + starts, ends - starts, ranges.text_indices[range_indices])


def split_pair_budget(
    first_lengths: np.ndarray, second_lengths: np.ndarray, token_budget: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the per-chunk token budgets of both texts: half each, plus what the other text leaves unused."""
    second_budgets = np.minimum(second_lengths, np.maximum(token_budget // 2, token_budget - first_lengths))
    return np.maximum(token_budget - second_budgets, 1), np.maximum(second_budgets, 1)


def align_windows(first_text_indices: np.ndarray, second_text_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the first and the second text's window in each chunk. Every window is used.

    The arguments give the row of each window, in ascending order. Each window of the text with more windows is
    paired with the ``_MAX_PARTNER_WINDOWS`` windows of the other text that are nearest in relative position.
    """
    first_counts, second_counts = np.bincount(first_text_indices), np.bincount(second_text_indices)
    if len(second_text_indices) == len(second_counts):
        return np.arange(len(first_text_indices)), first_text_indices
    longer_counts, shorter_counts = np.maximum(first_counts, second_counts), np.minimum(first_counts, second_counts)
    partner_counts = np.minimum(shorter_counts, _MAX_PARTNER_WINDOWS)
    chunk_counts = longer_counts * partner_counts
    row_indices = np.repeat(np.arange(len(chunk_counts)), chunk_counts)
    longer_indices, partner_indices = np.divmod(
        concatenate_ranges(np.zeros_like(chunk_counts), chunk_counts), partner_counts[row_indices]
    )
    nearest_indices = longer_indices * shorter_counts[row_indices] // longer_counts[row_indices]
    last_starts = (shorter_counts - partner_counts)[row_indices]
    shorter_indices = np.clip(nearest_indices - _MAX_PARTNER_WINDOWS // 2, 0, last_starts) + partner_indices
    is_first_longer = (first_counts >= second_counts)[row_indices]
    return (
        compute_offsets(first_counts)[row_indices] + np.where(is_first_longer, longer_indices, shorter_indices),
        compute_offsets(second_counts)[row_indices] + np.where(is_first_longer, shorter_indices, longer_indices),
    )


def split_into_sentences(sequences: TokenSequences, texts: Sequence[str]) -> TokenRanges:
    """Return the token range of each non-empty sentence. A text that has none gets one empty range."""
    assert sequences.spans is not None
    spans_by_text = [find_sentence_spans(text) or [(0, 0)] for text in texts]
    sentence_counts = get_lengths(spans_by_text)
    text_indices = np.repeat(np.arange(len(texts)), sentence_counts)
    sentence_spans = np.array([span for spans in spans_by_text for span in spans], np.int64).reshape(-1, 2)

    # With character offsets into the concatenated texts, one search finds the tokens of all sentences.
    text_lengths = get_lengths(texts) + 1
    token_starts = compute_global_spans(sequences.spans, sequences.offsets, text_lengths)[:, 0]
    global_spans = compute_global_spans(sentence_spans, compute_offsets(sentence_counts), text_lengths)
    starts, ends = np.searchsorted(token_starts, global_spans).T

    has_tokens = ends > starts
    text_has_tokens = np.bincount(text_indices, has_tokens)[text_indices] > 0
    is_first_sentence = np.diff(text_indices, prepend=-1) > 0
    is_kept = np.where(text_has_tokens, has_tokens, is_first_sentence)
    return TokenRanges(starts[is_kept], (ends - starts)[is_kept], text_indices[is_kept])


def pack_ranges(ranges: TokenRanges, token_budgets: np.ndarray) -> TokenRanges:
    """Greedily merge adjacent ranges of a text up to its budget. A range over the budget is split first."""
    ranges = split_into_windows(ranges, token_budgets)
    is_pack_start = _find_pack_starts(*ranges, token_budgets)
    is_pack_end = np.roll(is_pack_start, -1)
    starts = ranges.starts[is_pack_start]
    ends = (ranges.starts + ranges.lengths)[is_pack_end]
    return TokenRanges(starts, ends - starts, ranges.text_indices[is_pack_start])


@kernel
def _find_pack_starts(
    starts: np.ndarray, lengths: np.ndarray, text_indices: np.ndarray, token_budgets: np.ndarray
) -> np.ndarray:
    is_pack_start = np.ones(len(starts), np.bool_)
    first_index = 0  # The first range of the current pack.
    for index in range(1, len(starts)):
        text_index = text_indices[index]
        pack_length = starts[index] + lengths[index] - starts[first_index]
        if text_index != text_indices[first_index] or pack_length > token_budgets[text_index]:
            first_index = index
        else:
            is_pack_start[index] = False
    return is_pack_start
