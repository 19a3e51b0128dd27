"""The ``head-keywords`` strategy: keep the head of a text, and the remaining words with the highest TF-IDF."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import safetensors.numpy

from wenlei.text.chunking import ChunkIndices, truncate_to_head
from wenlei.text.normalization import CharacterNormalizer
from wenlei.text.token_encoder import TokenSequences
from wenlei.text.tokenization import PUNCTUATION_MARK, Tokenizer
from wenlei.utils.hash_index import HashIndex

#: Fraction of the token budget that is reserved for the head of a text.
_HEAD_FRACTION = 0.75
#: A word in more than this fraction of the training texts is a stop word.
_MAX_DOCUMENT_FREQUENCY = 0.25


@dataclass(frozen=True)
class KeywordSelector:
    tokenizer: Tokenizer
    word_index: HashIndex
    #: (words + 1,): inverse document frequencies. The last entry is for unknown words, and stop words have 0.
    idf: np.ndarray

    @classmethod
    def fit(cls, texts: Sequence[str], normalizer: CharacterNormalizer) -> KeywordSelector:
        tokenizer = Tokenizer(normalizer, words=True)
        keys_by_text = [np.unique(_extract_words(tokenizer, text)[0]) for text in texts]
        keys, document_counts = np.unique(np.concatenate(keys_by_text), return_counts=True)
        # A word in one document has the same IDF as an unknown word, so it is not stored.
        is_stored = document_counts > 1
        document_counts = np.append(document_counts[is_stored], 1)
        idf = np.log((1 + len(texts)) / (1 + document_counts)) + 1
        idf[document_counts > max(2, _MAX_DOCUMENT_FREQUENCY * len(texts))] = 0
        return cls(tokenizer, HashIndex(keys[is_stored]), idf.astype(np.float32))

    def select_tokens(self, sequences: TokenSequences, texts: Sequence[str], token_budgets: np.ndarray) -> ChunkIndices:
        """Return one chunk for each text, with the selected tokens in their original order."""
        assert sequences.spans is not None
        chunks = truncate_to_head(sequences, token_budgets)
        chunk_ends = np.cumsum(chunks.lengths)
        for text_index in np.flatnonzero(sequences.lengths > token_budgets).tolist():
            start, end = sequences.offsets[text_index : text_index + 2]
            token_budget, chunk_end = int(token_budgets[text_index]), chunk_ends[text_index]
            is_kept = self._build_token_mask(texts[text_index], sequences.spans[start:end], token_budget)
            chunks.token_indices[chunk_end - token_budget : chunk_end] = start + np.flatnonzero(is_kept)
        return chunks

    def _build_token_mask(self, text: str, token_spans: np.ndarray, token_budget: int) -> np.ndarray:
        """Return a boolean for each token, of which exactly ``token_budget`` are true."""
        keys, word_spans = _extract_words(self.tokenizer, text)
        unique_keys, first_indices, term_counts = np.unique(keys, return_index=True, return_counts=True)
        # The token range of each word's first occurrence.
        starts, ends = np.searchsorted(token_spans[:, 0], word_spans[first_indices]).T
        head_length = int(token_budget * _HEAD_FRACTION)
        is_kept = np.arange(len(token_spans)) < head_length
        scores = term_counts * self.idf[self.word_index.find(unique_keys)]
        scores[starts < head_length] = 0

        remaining_token_count = token_budget - head_length
        candidate_count = min(token_budget, np.count_nonzero(scores))
        for index in np.lexsort((starts, -scores))[:candidate_count]:
            token_count = ends[index] - starts[index]
            if token_count <= remaining_token_count:
                is_kept[starts[index] : ends[index]] = True
                remaining_token_count -= token_count
        # Any unused budget extends the head.
        is_kept[np.flatnonzero(~is_kept)[: token_budget - is_kept.sum()]] = True
        return is_kept

    def to_bytes(self) -> bytes:
        return safetensors.numpy.save({"words": self.word_index.keys, "idf": self.idf})

    @classmethod
    def from_bytes(cls, content: bytes, normalizer: CharacterNormalizer) -> KeywordSelector:
        arrays = safetensors.numpy.load(content)
        return cls(Tokenizer(normalizer, words=True), HashIndex(arrays["words"]), arrays["idf"])


def _extract_words(tokenizer: Tokenizer, text: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the 32-bit key and the character span of each word, without punctuation."""
    tokens = tokenizer([text])
    is_word = tokens.kinds != PUNCTUATION_MARK
    return (tokens.hashes[is_word] >> np.uint64(32)).astype(np.uint32), tokens.get_original_spans()[is_word]
