"""Exact and near duplicates: texts whose character trigrams have a Jaccard similarity of 0.8 or more.

MinHash with locality-sensitive hashing (Broder, 1997) generates candidate pairs. The similarity of each candidate is
then computed exactly, so there are no false positives.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from wenlei.data.dataset import take_items
from wenlei.text.fingerprints import WORD_BOUNDARY, compute_fingerprints, extract_significant_characters
from wenlei.text.tokenization import extend_hash, split_into_batches
from wenlei.utils.parallel import kernel, thread_map
from wenlei.utils.ragged import compute_offsets

MIN_JACCARD_SIMILARITY = 0.8
# A pair at the similarity threshold collides in at least one band with probability 0.99.
_BAND_COUNT = 12
_HASHES_PER_BAND = 5
# Limits the comparisons of each text within a bucket, which keeps the time linear on templated data.
_MAX_COMPARISONS = 12
_HASH_MULTIPLIERS = np.random.default_rng(0).integers(0, 2**32, 64, np.uint32) | np.uint32(1)
_BITS_PER_CODE_POINT = 21


class DuplicateClusters(NamedTuple):
    """For each row, the index of the first row in its cluster."""

    #: Clusters of texts that are equal apart from width, case, whitespace and sentence punctuation.
    exact: np.ndarray
    #: Connected components of the near-duplicate relation. Each is a union of exact clusters.
    near: np.ndarray


def find_duplicates(texts: list[str], pairs: list[str] | None = None) -> DuplicateClusters:
    """Cluster ``texts``. With ``pairs``, each text is compared together with its second text."""
    exact_clusters = find_first_occurrences(compute_fingerprints(texts, pairs))
    distinct_indices = np.flatnonzero(exact_clusters == np.arange(len(texts)))
    if pairs is None:
        distinct_texts = take_items(texts, distinct_indices)
    else:
        distinct_texts = [texts[index] + pairs[index] for index in distinct_indices.tolist()]
    near_clusters = distinct_indices[_cluster_near_duplicates(distinct_texts)]
    return DuplicateClusters(exact_clusters, near_clusters[np.searchsorted(distinct_indices, exact_clusters)])


def find_first_occurrences(keys: np.ndarray) -> np.ndarray:
    """Return, for each key, the index of its first occurrence."""
    _, first_indices, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return first_indices[inverse]


def _cluster_near_duplicates(texts: list[str]) -> np.ndarray:
    def hash_batch(batch: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        characters, text_offsets = extract_significant_characters(texts[batch])
        # The text index is in the high bits, so one vectorized sort orders the trigrams of every text.
        trigram_keys = np.sort(_compute_trigram_keys(characters, text_offsets))
        return _compute_minhash_bands(trigram_keys, len(text_offsets) - 1, _HASH_MULTIPLIERS)

    batch_results = thread_map(hash_batch, split_into_batches(texts))
    trigrams, trigram_counts, band_hashes = map(np.concatenate, zip(*batch_results, strict=True))
    offsets = compute_offsets(trigram_counts)
    parents = np.arange(len(texts))  # A union-find forest.
    for band in range(_BAND_COUNT):
        # The low 16 bits come from another band, so that the most similar texts of a bucket become adjacent.
        sort_keys = band_hashes[:, band] << np.uint64(16) | band_hashes[:, band - 1] & np.uint64(0xFFFF)
        order = np.argsort(sort_keys)
        _merge_similar_texts(order, sort_keys[order] >> np.uint64(16), trigrams, offsets, parents)
    while not np.array_equal(parents, grandparents := parents[parents]):
        parents = grandparents
    return parents


@kernel
def _compute_trigram_keys(characters: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return ``text_index << 32 | trigram_hash`` for each trigram. Word boundaries are skipped."""
    keys = np.empty(len(characters), np.uint64)
    key_count = 0
    for text_index in range(len(offsets) - 1):
        window = np.uint64(0)  # The last three code points.
        character_count = 0
        for character in characters[offsets[text_index] : offsets[text_index + 1]]:
            if character == WORD_BOUNDARY:
                continue
            window = (window << np.uint64(_BITS_PER_CODE_POINT) | np.uint64(character)) & np.uint64(2**63 - 1)
            character_count += 1
            if character_count >= 3:
                trigram_hash = extend_hash(extend_hash(np.uint64(1), window), np.uint64(1))
                keys[key_count] = np.uint64(text_index) << np.uint64(32) | trigram_hash >> np.uint64(32)
                key_count += 1
    return keys[:key_count]


@kernel
def _compute_minhash_bands(
    sorted_keys: np.ndarray, text_count: int, multipliers: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each text's sorted distinct trigrams (concatenated), their counts, and (texts, bands) band hashes."""
    trigrams = np.empty(len(sorted_keys), np.uint32)
    trigram_counts = np.zeros(text_count, np.int64)
    band_hashes = np.empty((text_count, _BAND_COUNT), np.uint64)
    signature = np.empty(len(multipliers), np.uint32)
    read_index = write_index = 0
    for text_index in range(text_count):
        signature[:] = 0xFFFFFFFF
        while read_index < len(sorted_keys) and sorted_keys[read_index] >> np.uint64(32) == text_index:
            if read_index == 0 or sorted_keys[read_index] != sorted_keys[read_index - 1]:
                trigram = trigrams[write_index] = np.uint32(sorted_keys[read_index])
                for hash_index in range(len(multipliers)):
                    signature[hash_index] = min(signature[hash_index], np.uint32(trigram * multipliers[hash_index]))
                write_index += 1
                trigram_counts[text_index] += 1
            read_index += 1
        for band in range(_BAND_COUNT):
            band_hash = np.uint64(1)
            for minimum in signature[band * _HASHES_PER_BAND : (band + 1) * _HASHES_PER_BAND]:
                band_hash = extend_hash(band_hash, np.uint64(minimum))
            band_hashes[text_index, band] = band_hash
    return trigrams[:write_index], trigram_counts, band_hashes


@kernel
def _merge_similar_texts(
    order: np.ndarray, buckets: np.ndarray, trigrams: np.ndarray, offsets: np.ndarray, parents: np.ndarray
) -> None:
    """Compare each text with its predecessors in the same bucket, and merge near duplicates in ``parents``."""
    for position in range(1, len(order)):
        for previous_position in range(position - 1, max(position - _MAX_COMPARISONS, 0) - 1, -1):
            if buckets[previous_position] != buckets[position]:
                break
            first, second = order[position], order[previous_position]
            first_root, second_root = _find_root(parents, first), _find_root(parents, second)
            if first_root != second_root and _are_near_duplicates(
                trigrams[offsets[first] : offsets[first + 1]], trigrams[offsets[second] : offsets[second + 1]]
            ):
                parents[max(first_root, second_root)] = min(first_root, second_root)


@kernel
def _find_root(parents: np.ndarray, index: int) -> int:
    while parents[index] != index:
        parents[index] = parents[parents[index]]
        index = parents[index]
    return index


@kernel
def _are_near_duplicates(first_trigrams: np.ndarray, second_trigrams: np.ndarray) -> bool:
    first_index = second_index = intersection_size = 0
    while first_index < len(first_trigrams) and second_index < len(second_trigrams):
        # A branchless merge of two sorted arrays: the comparisons are unpredictable.
        first, second = first_trigrams[first_index], second_trigrams[second_index]
        intersection_size += first == second
        first_index += first <= second
        second_index += second <= first
    union_size = len(first_trigrams) + len(second_trigrams) - intersection_size
    return intersection_size > 0 and intersection_size + 1e-6 >= MIN_JACCARD_SIMILARITY * union_size
