"""The token encoder of a network that is trained from scratch: the tokens and bigrams of its training data."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import safetensors.numpy

from wenlei.protocols import ModelFiles
from wenlei.text.normalization import CharacterNormalizer
from wenlei.text.token_encoder import TokenSequences
from wenlei.text.tokenization import PUNCTUATION_MARK, Tokenizer, Tokens, extend_hash, split_into_batches
from wenlei.utils.hash_index import HashIndex
from wenlei.utils.parallel import kernel, thread_map
from wenlei.utils.ragged import compute_offsets, sum_segments

MAX_TOKENS = 100_000
_MAX_BIGRAMS = 500_000
_MIN_BIGRAM_COUNT = 2
_NO_BIGRAM = 0
#: A text with fewer informative tokens is not filtered: in "是的" or "ok thanks", function words carry the meaning.
_MIN_INFORMATIVE_TOKENS = 3


@dataclass(frozen=True)
class Vocabulary:
    """Maps tokens and bigrams to ids. Ids start at 1, and 0 means an unknown token or no bigram."""

    tokenizer: Tokenizer
    #: Tokens and bigrams are stored as keys: 32-bit hashes of their text.
    tokens: HashIndex = field(default_factory=HashIndex)
    bigrams: HashIndex = field(default_factory=HashIndex)
    #: Indexed by token id. An uninformative token is dropped unless it forms a known bigram with an informative one.
    is_uninformative: np.ndarray = field(default_factory=lambda: np.zeros(1, np.bool_))
    #: Initial pretrained embeddings, indexed by token id. They are not saved.
    vectors: np.ndarray | None = None
    unknown_id: int = 0

    def extend_with_texts(
        self, texts: Sequence[str], with_bigrams: bool = False, max_new_tokens: int = MAX_TOKENS
    ) -> Vocabulary:
        """Return a copy with the most frequent tokens and bigrams of ``texts`` added. Existing ids do not change."""
        keys = np.concatenate(
            thread_map(lambda batch: _compute_keys(self.tokenizer(texts[batch])), split_into_batches(texts))
        )
        tokens = _add_frequent_keys(self.tokens, keys[:, 0], min_count=1, max_keys=max_new_tokens)
        is_uninformative = np.pad(self.is_uninformative, (0, len(tokens) - len(self.tokens)))
        bigrams = self.bigrams
        if with_bigrams:
            bigram_keys = keys[keys[:, 1] != _NO_BIGRAM, 1]
            bigrams = _add_frequent_keys(bigrams, bigram_keys, _MIN_BIGRAM_COUNT, _MAX_BIGRAMS)
        return replace(self, tokens=tokens, bigrams=bigrams, is_uninformative=is_uninformative)

    def __call__(self, texts: Sequence[str], return_offsets: bool = False) -> TokenSequences:
        def encode_batch(batch: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            tokens = self.tokenizer(texts[batch])
            keys = _compute_keys(tokens)
            # `find` returns -1 for a missing key, which becomes id 0.
            ids = np.stack([self.tokens.find(keys[:, 0]), self.bigrams.find(keys[:, 1])], axis=1) + 1
            is_kept = _filter_tokens(ids, self.is_uninformative, tokens.kinds, tokens.offsets)
            spans = tokens.get_original_spans()[is_kept] if return_offsets else ids[:0]
            return ids[is_kept], sum_segments(is_kept, tokens.offsets), spans

        batches = thread_map(encode_batch, split_into_batches(texts))
        ids, lengths, spans = map(np.concatenate, zip(*batches, strict=True))
        return TokenSequences(ids, compute_offsets(lengths), spans if return_offsets else None)

    def get_template(self, pair: bool) -> list[tuple[int, int]]:
        return []

    def save(self) -> tuple[dict[str, Any], dict[str, bytes]]:
        # Stored names: "weak" is `is_uninformative`, and "folding.json" is the character normalization table.
        arrays = safetensors.numpy.save(
            {"tokens": self.tokens.keys, "bigrams": self.bigrams.keys, "weak": self.is_uninformative}
        )
        files = {"vocabulary.safetensors": arrays, "folding.json": self.tokenizer.normalizer.to_bytes()}
        return {"kind": "vocabulary", "words": self.tokenizer.words}, files

    @classmethod
    def load(cls, config: dict[str, Any], files: ModelFiles) -> Vocabulary:
        arrays = safetensors.numpy.load(bytes(files["vocabulary.safetensors"]))
        tokenizer = Tokenizer(CharacterNormalizer.from_bytes(bytes(files["folding.json"])), config["words"])
        return cls(tokenizer, HashIndex(arrays["tokens"]), HashIndex(arrays["bigrams"]), arrays["weak"])


def _add_frequent_keys(index: HashIndex, keys: np.ndarray, min_count: int, max_keys: int) -> HashIndex:
    unique_keys, counts = np.unique(keys, return_counts=True)
    key_count = min(max_keys, int((counts >= min_count).sum()))
    most_frequent = np.argsort(-counts, kind="stable")[:key_count]
    return HashIndex(np.concatenate([index.keys, unique_keys[most_frequent]]))


def _compute_keys(tokens: Tokens) -> np.ndarray:
    """Return (tokens, 2) 32-bit keys: of each token, and of the bigram that it ends. Bigrams skip punctuation."""
    return _hash_unigrams_and_bigrams(tokens.hashes, tokens.kinds, tokens.offsets)


@kernel
def _hash_unigrams_and_bigrams(hashes: np.ndarray, kinds: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    keys = np.full((len(hashes), 2), _NO_BIGRAM, np.uint32)
    for text_index in range(len(offsets) - 1):
        previous_hash = np.uint64(0)
        for index in range(offsets[text_index], offsets[text_index + 1]):
            keys[index, 0] = hashes[index] >> np.uint64(32)
            if kinds[index] != PUNCTUATION_MARK:
                # `extend_hash` is symmetric, so the multiplication makes the key depend on the token order.
                keys[index, 1] = extend_hash(previous_hash * np.uint64(3), hashes[index]) >> np.uint64(32)
                previous_hash = hashes[index]
    return keys


@kernel
def _filter_tokens(ids: np.ndarray, is_uninformative: np.ndarray, kinds: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return the mask of tokens to keep. Bigrams of two uninformative tokens are cleared in ``ids``, in place."""
    is_kept = ~is_uninformative[ids[:, 0]]
    for text_index in range(len(offsets) - 1):
        text_slice = slice(offsets[text_index], offsets[text_index + 1])
        if (is_kept[text_slice] & (kinds[text_slice] != PUNCTUATION_MARK)).sum() < _MIN_INFORMATIVE_TOKENS:
            is_kept[text_slice] |= ids[text_slice, 0] > 0
            continue
        previous_index = -1
        for index in range(offsets[text_index], offsets[text_index + 1]):
            if kinds[index] != PUNCTUATION_MARK:
                if is_uninformative[ids[index, 0]] and (previous_index < 0 or is_uninformative[ids[previous_index, 0]]):
                    ids[index, 1] = _NO_BIGRAM
                elif ids[index, 1] != _NO_BIGRAM and previous_index >= 0:
                    is_kept[previous_index] = is_kept[index] = True
                previous_index = index
    return is_kept
