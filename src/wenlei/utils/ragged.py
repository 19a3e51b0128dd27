"""Ragged arrays: variable-length segments in one flat array. Segment ``i`` is ``offsets[i]:offsets[i + 1]``."""

from __future__ import annotations

from collections.abc import Sequence, Sized

import numpy as np


def compute_offsets(lengths: np.ndarray) -> np.ndarray:
    """Return the cumulative sum of ``lengths`` with a leading 0, shape (segment_count + 1,)."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def get_lengths(items: Sequence[Sized]) -> np.ndarray:
    return np.fromiter(map(len, items), np.int64, len(items))


def sum_segments(values: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return the sum of each segment of an integer or boolean array.

    >>> sum_segments(np.array([1, 2, 4]), np.array([0, 2, 2, 3])).tolist()
    [3, 0, 4]
    """
    return np.diff(compute_offsets(values)[offsets])


def compute_global_spans(spans: np.ndarray, offsets: np.ndarray, text_lengths: np.ndarray) -> np.ndarray:
    """Convert (start, end) spans within each text to positions in the concatenation of all texts.

    ``spans`` has shape (span_count, 2), and ``offsets`` delimits the spans of each text.
    """
    text_starts = compute_offsets(text_lengths)[:-1]
    return spans + np.repeat(text_starts, np.diff(offsets))[:, None]


def concatenate_ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return the concatenation of ``range(start, start + length)`` for each segment.

    >>> concatenate_ranges(np.array([5, 0]), np.array([2, 3])).tolist()
    [5, 6, 0, 1, 2]
    """
    offsets = compute_offsets(lengths)
    return np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])


def build_padded_indices(starts: np.ndarray, lengths: np.ndarray, width: int | None = None) -> np.ndarray:
    """Return the indices of each segment, shape (segment_count, width). A short segment repeats its last index."""
    return starts[:, None] + np.minimum(np.arange(width or lengths.max()), lengths[:, None] - 1)


def bucket_by_length(lengths: np.ndarray, max_batch_tokens: int, max_padding_tokens: int) -> list[np.ndarray]:
    """Group segment indices into batches of similar lengths, the longest first.

    A padded batch has at most ``max_batch_tokens`` tokens, unless it is a single longer segment, and at most
    ``max_padding_tokens`` of them are padding.
    """
    sorted_indices = np.argsort(-lengths, kind="stable")
    sorted_lengths = lengths[sorted_indices]
    batches, start = [], 0
    while start < len(sorted_indices):
        max_batch_size = max(1, max_batch_tokens // sorted_lengths[start])
        candidate_lengths = sorted_lengths[start : start + max_batch_size]
        cumulative_padding = np.cumsum(candidate_lengths[0] - candidate_lengths)
        batch_size = int(np.searchsorted(cumulative_padding, max_padding_tokens, side="right"))
        batches.append(sorted_indices[start : start + batch_size])
        start += batch_size
    return batches
