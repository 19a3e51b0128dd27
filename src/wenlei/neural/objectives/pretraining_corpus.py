"""Data preparation for BERT's pretraining tasks: sentence packing, segment pairs and whole-word masking."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from wenlei.text.chunking import TokenRanges, pack_ranges, split_into_sentences
from wenlei.text.subword_encoder import SubwordEncoder
from wenlei.text.tokenization import Tokenizer
from wenlei.utils.ragged import compute_global_spans, get_lengths

#: A target that the loss skips.
IGNORE_INDEX = -100
#: The word id of special tokens, which are never masked.
NO_WORD = -1
IS_NEXT, NOT_NEXT = 0, 1

# Devlin et al., 2019: 15 % of the tokens are predicted. Of those, 80 % are masked, 10 % random and 10 % unchanged.
_PREDICTED_FRACTION = 0.15
_MASKED_FRACTION = 0.8
_MASKED_OR_RANDOM_FRACTION = 0.9


class SegmentPair(NamedTuple):
    """The segments of one example, as indices into ``TokenizedCorpus.token_ids``."""

    first: np.ndarray
    second: np.ndarray | None = None
    next_sentence_label: int = IGNORE_INDEX


class TokenizedCorpus:
    """Tokenized documents, split into chunks of whole sentences that fit in ``max_length``."""

    def __init__(self, texts: Sequence[str], token_encoder: SubwordEncoder, max_length: int, whole_words: bool) -> None:
        sequences = token_encoder(texts, return_offsets=True)
        assert sequences.spans is not None
        self.token_encoder = token_encoder
        self.token_ids = sequences.ids[:, 0]
        sentences = split_into_sentences(sequences, texts)
        self.sentence_starts = sentences.starts
        #: The fraction of documents that have more than one sentence.
        self.multi_sentence_fraction = float((np.bincount(sentences.text_indices) > 1).mean())
        special_token_count = len(token_encoder.get_template(True)) - 2  # The template also lists the two segments.
        chunks = pack_ranges(sentences, np.full(len(texts), max_length - special_token_count))
        self.chunks = TokenRanges(*(column[chunks.lengths > 0] for column in chunks))
        #: For each token, an id that it shares with the tokens that are masked together with it.
        self.word_ids = np.arange(len(self.token_ids))
        if whole_words:
            words, text_lengths = Tokenizer(words=True)(texts), get_lengths(texts)
            word_starts = compute_global_spans(words.get_original_spans(), words.offsets, text_lengths)[:, 0]
            token_starts = compute_global_spans(sequences.spans, sequences.offsets, text_lengths)[:, 0]
            self.word_ids = np.searchsorted(word_starts, token_starts, side="right")

    def get_single_segment(self, chunk_index: int) -> SegmentPair:
        return SegmentPair(self.chunks.starts[chunk_index] + np.arange(self.chunks.lengths[chunk_index]))

    def sample_segment_pair(self, chunk_index: int, rng: np.random.Generator) -> SegmentPair:
        """Split a chunk between two sentences, and half the time replace the second segment from another document.

        A chunk of one sentence has no true continuation, so it gets no second segment.
        """
        chunks = self.chunks
        start = chunks.starts[chunk_index]
        end = start + chunks.lengths[chunk_index]
        boundaries = self.sentence_starts[slice(*np.searchsorted(self.sentence_starts, [start + 1, end]))]
        text_index = chunks.text_indices[chunk_index]
        document_start, document_end = np.searchsorted(chunks.text_indices, [text_index, text_index + 1])
        other_chunk_count = len(chunks.starts) - (document_end - document_start)
        if not len(boundaries) or not other_chunk_count:
            return self.get_single_segment(chunk_index)
        boundary = rng.choice(boundaries)
        first_segment = np.arange(start, boundary)
        if rng.random() < 0.5:
            return SegmentPair(first_segment, np.arange(boundary, end), IS_NEXT)
        # A document's chunks are contiguous, so counting on from its end reaches only other documents.
        other_index = (document_end + rng.integers(other_chunk_count)) % len(chunks.starts)
        second_length = min(end - boundary, chunks.lengths[other_index])
        return SegmentPair(first_segment, chunks.starts[other_index] + np.arange(second_length), NOT_NEXT)


class TokenMasker(NamedTuple):
    mask_token_id: int
    #: The ids that can be random replacements: all but the special tokens.
    replacement_ids: np.ndarray

    def mask_tokens(
        self, token_ids: np.ndarray, word_ids: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the input ids and the target ids. A token that is not predicted has the target ``IGNORE_INDEX``."""
        is_predicted = np.isin(word_ids, _sample_words(word_ids, rng))
        draws = rng.random(len(token_ids))
        random_ids = rng.choice(self.replacement_ids, len(token_ids))
        corrupted_ids = np.select(
            [draws < _MASKED_FRACTION, draws < _MASKED_OR_RANDOM_FRACTION], [self.mask_token_id, random_ids], token_ids
        )
        return np.where(is_predicted, corrupted_ids, token_ids), np.where(is_predicted, token_ids, IGNORE_INDEX)


def _sample_words(word_ids: np.ndarray, rng: np.random.Generator) -> list[int]:
    """Return the ids of random words, at least one, whose tokens make up about ``_PREDICTED_FRACTION`` of all."""
    unique_ids, token_counts = np.unique(word_ids[word_ids != NO_WORD], return_counts=True)
    remaining_token_count = max(1, round(_PREDICTED_FRACTION * token_counts.sum()))
    sampled_ids: list[int] = []
    for index in rng.permutation(len(unique_ids)):
        if token_counts[index] <= remaining_token_count or not sampled_ids:
            sampled_ids.append(unique_ids[index])
            remaining_token_count -= token_counts[index]
        if remaining_token_count <= 0:
            break
    return sampled_ids
