"""Fills the cache of frozen states with as many training and validation rows as the time limit allows."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from wenlei.data.dataset import take_items
from wenlei.data.examples import Examples
from wenlei.neural.architectures.bert import Bert
from wenlei.neural.training.frozen_states import FrozenStateCache
from wenlei.neural.training.residual_costs import estimate_encoding_cost, estimate_epoch_cost
from wenlei.progress import track_progress
from wenlei.text.pipeline import ChunkBatch
from wenlei.text.token_encoder import TokenEncoder
from wenlei.utils.deadline import iterate_batches_until, split_deadline

_MAX_BATCH_TOKENS = 16_384
_MAX_CACHE_BYTES = 3 * 10**9
_MIN_ROW_COUNT = 32
_VALIDATION_TIME_FRACTION = 0.12
#: The duration of training with its evaluations, relative to that of its steps.
_EVALUATION_OVERHEAD = 1.2


class EncodedRowCounts(NamedTuple):
    """The lengths of the prefixes whose states are cached."""

    training: int
    validation: int


def encode_rows_until(
    cache: FrozenStateCache,
    training_chunks: ChunkBatch,
    validation_chunks: ChunkBatch,
    network: Bert,
    deadline: float | None,
) -> EncodedRowCounts:
    """Encode rows in order, leaving the time before ``deadline`` that training on them will take."""
    settings, trained_layer_count = network.settings, network.layer_count - network.frozen_layer_count
    tokens_per_row = len(training_chunks.ids) / (len(training_chunks.text_offsets) - 1)
    encoding_cost = estimate_encoding_cost(network.frozen_layer_count)
    epoch_cost = estimate_epoch_cost(trained_layer_count, settings.batch_size, tokens_per_row)
    training_cost = _EVALUATION_OVERHEAD * settings.epochs * epoch_cost
    deadline = split_deadline(deadline, encoding_cost / (encoding_cost + training_cost))
    validation_count = _encode_prefix(cache, validation_chunks, split_deadline(deadline, _VALIDATION_TIME_FRACTION))
    return EncodedRowCounts(_encode_prefix(cache, training_chunks, deadline), validation_count)


def _encode_prefix(cache: FrozenStateCache, chunks: ChunkBatch, deadline: float | None) -> int:
    """Return the number of rows that were encoded."""
    token_counts, row_count = np.diff(chunks.offsets[chunks.text_offsets]), 0
    with track_progress("Encoding", len(token_counts)) as report_progress:
        for row_slice in iterate_batches_until(token_counts, deadline, _MAX_BATCH_TOKENS, _MIN_ROW_COUNT):
            cache.add_chunks(chunks, np.arange(*chunks.text_offsets[[row_slice.start, row_slice.stop]]))
            row_count = row_slice.stop
            report_progress(row_count, "")
            if cache.byte_count > _MAX_CACHE_BYTES:
                break
    return row_count


def truncate_to_one_window(examples: Examples, token_encoder: TokenEncoder, max_length: int) -> Examples:
    """Shorten each text until it fits in ``max_length`` tokens, special tokens included."""
    max_token_count = max_length - sum(token_id >= 0 for token_id, _ in token_encoder.get_template(False))
    texts = list(examples.texts)
    row_indices = np.arange(len(texts))
    # A shortened text can tokenize differently, so it is measured again.
    while len(row_indices):
        token_counts = token_encoder(take_items(texts, row_indices)).lengths
        is_too_long = token_counts > max_token_count
        row_indices = row_indices[is_too_long]
        for row_index, token_count in zip(row_indices.tolist(), token_counts[is_too_long].tolist(), strict=True):
            texts[row_index] = texts[row_index][: len(texts[row_index]) * max_token_count // token_count]
    return replace(examples, texts=texts)
