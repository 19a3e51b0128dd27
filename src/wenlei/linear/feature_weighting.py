"""Supervised TF-IDF weighting for the SVM.

In the spirit of NBSVM (Wang and Manning, 2012), a feature's weight also depends on how informative it is: on the KL
divergence of the class distribution of its rows from the class prior.

Function words and weak phrases start with a low type weight, because users insert them without changing the meaning.
That is only a prior: the weight grows with the evidence that the feature predicts the label.
"""

from __future__ import annotations

import math
from itertools import pairwise

import numpy as np

from wenlei.data.examples import Examples
from wenlei.linear.ngram_features import (
    BIAS,
    CHARACTER,
    FEATURE_TYPE_MASK,
    FUNCTION_WORD,
    MAX_COUNT,
    PHRASE,
    PUNCTUATION,
    SUBWORD,
    WEAK_PHRASE,
    WORD,
    SparseCounts,
)
from wenlei.utils.parallel import kernel
from wenlei.utils.simd import prefetch_rows

_TYPE_WEIGHTS = {BIAS: 0, WORD: 1.1, PHRASE: 0.8, SUBWORD: 0.55, CHARACTER: 0.8, FUNCTION_WORD: 0.1, WEAK_PHRASE: 0.4}
_BIAS_VALUE = 0.3
#: A feature that explains this fraction of the label entropy has a type weight of at least 1.
_FULL_WEIGHT_ENTROPY_FRACTION = 0.1
#: The weight of a function word or a weak phrase grows with its divergence, up to this limit.
_MAX_ADAPTIVE_WEIGHT = 0.6
#: The type weight for each unit of divergence, which is measured as a fraction of the label entropy.
_WEIGHT_PER_DIVERGENCE = 10
#: The divergence of a feature with this document frequency is halved. A rare feature's divergence is mostly noise.
_SHRINKAGE_FREQUENCY = 200
#: A function word's weight is also limited to this multiple of its information share: its divergence times its relative
#: frequency among all tokens. So it counts for more in short texts, where few other tokens can replace it.
_WEIGHT_PER_INFORMATION_SHARE = 1000
_TOKEN_TYPES = (WORD, CHARACTER, FUNCTION_WORD, PUNCTUATION)
_PRIOR_PSEUDOCOUNT = 2
_MAX_DIVERGENCE_EXPONENT = 0.4
_DIVERGENCE_FLOOR = 0.01
#: 1 + log(count), indexed by count.
_SUBLINEAR_TF = np.log(np.maximum(np.arange(MAX_COUNT + 1), 1), dtype=np.float32) + 1


def compute_feature_scales(
    matrix: SparseCounts, keys: np.ndarray, row_indices: np.ndarray, train: Examples, punctuation_weight: float
) -> np.ndarray:
    """Return ``type_weight * sqrt(IDF) * divergence ** exponent`` for each feature, from the rows ``row_indices``."""
    rows_by_class, class_offsets = _group_rows_by_class(train, row_indices)
    row_count = len(rows_by_class)
    priors = (np.diff(class_offsets) / max(row_count, 1)).astype(np.float32)
    entropy = 1e-6 - float(priors @ np.log(np.where(priors > 0, priors, 1)))
    frequencies, divergences = _compute_divergences(matrix, len(keys), rows_by_class, class_offsets, priors)
    divergences /= entropy
    type_weights = _compute_type_weights(keys, frequencies, divergences, row_count, punctuation_weight)
    idf = np.log((1 + row_count) / (1 + frequencies)) + 1
    # With imbalanced classes, any feature of a minority row has a high divergence, so the exponent is reduced.
    exponent = _MAX_DIVERGENCE_EXPONENT * min(1.0, entropy / math.log(2))
    return type_weights * np.sqrt(idf) * np.exp(exponent * np.log(divergences + _DIVERGENCE_FLOOR))


def compute_tfidf_values(matrix: SparseCounts, scales: np.ndarray) -> np.ndarray:
    """Return ``(1 + log(count)) * scale`` for each entry, L2-normalized in each row. The bias is constant."""
    return _compute_normalized_values(*matrix, scales, _SUBLINEAR_TF)


def _group_rows_by_class(train: Examples, row_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the ``row_indices`` of each class, concatenated, and the offset of each class."""
    task, class_count = train.label_space.task, train.label_space.class_count
    targets = train.targets[row_indices]
    if task.is_multilabel:
        class_indices, positions = np.nonzero(targets.T)
    else:
        is_labeled = task.find_labeled_rows(targets)
        row_indices, targets = row_indices[is_labeled], targets[is_labeled]
        sort_dtype = np.int16 if class_count < 2**15 else np.int32  # NumPy uses radix sort for 16-bit integers.
        positions = np.argsort(targets.astype(sort_dtype), kind="stable")
        class_indices = targets[positions]
    return row_indices[positions], np.searchsorted(class_indices, np.arange(class_count + 1))


def _compute_type_weights(
    keys: np.ndarray, frequencies: np.ndarray, divergences: np.ndarray, row_count: int, punctuation_weight: float
) -> np.ndarray:
    """Return each feature's type weight, raised if the feature is informative. It is 0 for a feature in no row."""
    weight_by_type = _TYPE_WEIGHTS | {PUNCTUATION: punctuation_weight}
    all_types, feature_types = sorted(weight_by_type), (keys & FEATURE_TYPE_MASK).astype(np.intp)
    prior_weights = np.array([weight_by_type[feature_type] for feature_type in all_types], np.float32)[feature_types]
    total_divergences = divergences * frequencies
    entropy_weights = np.minimum(total_divergences / (max(row_count, 1) * _FULL_WEIGHT_ENTROPY_FRACTION), 1)

    shrunk_divergences = total_divergences / (frequencies + _SHRINKAGE_FREQUENCY)
    adaptive_weights = np.minimum(_WEIGHT_PER_DIVERGENCE * shrunk_divergences, _MAX_ADAPTIVE_WEIGHT)
    token_count = max(float(frequencies[np.isin(all_types, _TOKEN_TYPES)[feature_types]].sum()), 1)
    function_word_limits = total_divergences * (_WEIGHT_PER_INFORMATION_SHARE / token_count)
    adaptive_weights = np.where(
        feature_types == FUNCTION_WORD,
        np.minimum(adaptive_weights, function_word_limits),
        adaptive_weights * (feature_types == WEAK_PHRASE),
    )
    is_used = (frequencies > 0) & (prior_weights > 0)
    return np.maximum(prior_weights, np.maximum(adaptive_weights, entropy_weights)) * is_used


def _compute_divergences(
    matrix: SparseCounts, feature_count: int, rows_by_class: np.ndarray, class_offsets: np.ndarray, priors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each feature's document frequency, and KL(P(class | feature) || prior) in nats."""
    frequencies, class_features, class_frequencies, entry_offsets = _count_class_frequencies(
        matrix.features, matrix.offsets, feature_count, rows_by_class, class_offsets
    )
    smoothed_frequencies = frequencies + _PRIOR_PSEUDOCOUNT
    # Sum the terms of the classes in which a feature occurs, with NumPy, whose logarithm is vectorized.
    divergences, absent_priors = np.zeros_like(frequencies), np.ones_like(frequencies)
    for prior, (start, end) in zip(priors, pairwise(entry_offsets), strict=True):
        features = class_features[start:end].astype(np.intp)  # Distinct, so indexed updates lose no term.
        posteriors = (class_frequencies[start:end] + _PRIOR_PSEUDOCOUNT * prior) / smoothed_frequencies.take(features)
        divergences[features] += posteriors * np.log(posteriors / prior)
        absent_priors[features] -= prior
    # The other classes have a closed form that depends only on their total prior.
    absent_ratios = _PRIOR_PSEUDOCOUNT / smoothed_frequencies
    divergences += absent_priors * absent_ratios * np.log(absent_ratios)
    return frequencies[:feature_count], np.maximum(divergences[:feature_count], 0)


@kernel
def _count_class_frequencies(
    features: np.ndarray, offsets: np.ndarray, feature_count: int, rows_by_class: np.ndarray, class_offsets: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the document frequencies: in total, and as the indices, values and offsets of a CSR row per class."""
    class_count = len(class_offsets) - 1
    max_entry_count = 0
    for row in rows_by_class:
        max_entry_count += offsets[row + 1] - offsets[row]

    # Arrays by feature have one extra slot, which the index -1 of an unknown feature selects.
    accumulator, frequencies = np.zeros(feature_count + 1, np.int32), np.zeros(feature_count + 1, np.float32)
    class_features = np.empty(max_entry_count + 1, np.int32)
    class_frequencies = np.empty(max_entry_count + 1, np.float32)
    entry_offsets = np.zeros(class_count + 1, np.int64)
    entry_count = 0
    for class_index in range(class_count):
        for position in range(class_offsets[class_index], class_offsets[class_index + 1]):
            row = rows_by_class[position]
            prefetch_rows(features, features, offsets, rows_by_class, position)
            for feature in features[offsets[row] : offsets[row + 1]]:
                class_features[entry_count] = feature
                entry_count += accumulator[feature] == 0  # Keeps only first occurrences, without a branch.
                accumulator[feature] += 1
        for entry in range(entry_offsets[class_index], entry_count):
            feature = class_features[entry]
            class_frequencies[entry], accumulator[feature] = accumulator[feature], 0
            frequencies[feature] += class_frequencies[entry]
        entry_offsets[class_index + 1] = entry_count
    return frequencies, class_features, class_frequencies, entry_offsets


@kernel
def _compute_normalized_values(
    features: np.ndarray, counts: np.ndarray, offsets: np.ndarray, scales: np.ndarray, sublinear_tf: np.ndarray
) -> np.ndarray:
    values = np.empty(len(features), np.float32)
    for row in range(len(offsets) - 1):
        squared_norm = np.float32(1e-12)
        for entry in range(offsets[row] + 1, offsets[row + 1]):
            # An unknown feature reads the scale of the bias, which is 0.
            values[entry] = sublinear_tf[counts[entry]] * scales[max(features[entry], 0)]
            squared_norm += values[entry] * values[entry]
        inverse_norm = np.float32(1) / np.sqrt(squared_norm)
        for entry in range(offsets[row] + 1, offsets[row + 1]):
            values[entry] *= inverse_norm
        values[offsets[row]] = _BIAS_VALUE
    return values
