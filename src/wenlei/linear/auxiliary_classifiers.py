"""Out-of-fold logistic regression and multinomial naive Bayes, for finding label errors.

The hinge loss is zero beyond the margin, so the SVM does not distinguish an unlikely label from an impossible one.
These two models are less accurate, but they do, and their errors fall on other rows.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from wenlei.data.examples import Examples
from wenlei.linear.base import MAX_EXPONENT
from wenlei.linear.feature_weighting import compute_tfidf_values
from wenlei.linear.ngram_features import FEATURE_TYPE_MASK, SUBWORD, NgramFeaturizer
from wenlei.linear.training import compute_document_frequencies, count_features
from wenlei.text.tokenization import Tokenizer
from wenlei.utils.parallel import kernel, thread_map
from wenlei.utils.simd import LANES, add_scaled, allocate_simd_blocks, prefetch_rows

_MAX_TABLE_ELEMENTS = 1 << 24
_EPOCHS = 3  # Early stopping keeps the regression from memorizing wrong labels.
_LEARNING_RATE = 1.2
_NAIVE_BAYES_SMOOTHING = 0.03
_SUBWORD_WEIGHT = 0.2


def predict_auxiliary_logits(
    train: Examples, class_count: int, folds: Sequence[np.ndarray], seed: int
) -> list[np.ndarray]:
    """Return the out-of-fold logits of the regression and of naive Bayes, for the concatenated rows of ``folds``."""
    block_count = math.ceil(class_count / LANES)
    tfidf = _build_tfidf_matrix(train.texts, _MAX_TABLE_ELEMENTS // (block_count * LANES))
    feature_count = tfidf.shape[1]
    all_rows = np.arange(len(train))

    def sum_by_class(matrix: csr_array, targets: np.ndarray) -> np.ndarray:
        sums = allocate_simd_blocks(feature_count * block_count).reshape(feature_count, -1)
        _accumulate_by_class(matrix.indices, matrix.data, matrix.indptr, targets, sums)
        return sums[:, :class_count]

    total_sums = sum_by_class(tfidf, train.targets)

    def predict_fold(fold: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        fold_matrix = tfidf[fold]
        feature_sums = np.maximum(total_sums - sum_by_class(fold_matrix, train.targets[fold]), 0)
        class_totals = feature_sums.sum(0) + 1e-6
        # Classes are rescaled to equal totals, so that the smoothing does not favor small ones.
        rescaled_sums = feature_sums * (class_totals.mean() / class_totals)
        bayes_logits = fold_matrix @ np.log(rescaled_sums + np.float32(_NAIVE_BAYES_SMOOTHING))

        generator = np.random.default_rng(seed)
        training_rows = np.delete(all_rows, fold)
        row_order = np.concatenate([generator.permutation(training_rows) for _ in range(_EPOCHS)])
        weights = allocate_simd_blocks(feature_count * block_count)
        _fit_logistic_regression(
            tfidf.indices, tfidf.data, tfidf.indptr, row_order, train.targets, class_count, _LEARNING_RATE, weights
        )
        return (fold_matrix @ weights.reshape(feature_count, -1))[:, :class_count], bayes_logits

    regression_logits, bayes_logits = zip(*thread_map(predict_fold, folds), strict=True)
    return [np.concatenate(regression_logits), np.concatenate(bayes_logits)]


def _build_tfidf_matrix(texts: list[str], max_features: int) -> csr_array:
    """Unsupervised TF-IDF on the most frequent of the features that occur in at least two texts."""
    featurizer = NgramFeaturizer(Tokenizer(), order=2, subwords=True, skip_punctuation=False)
    matrix, keys = count_features(featurizer, texts)
    frequencies = compute_document_frequencies(matrix, len(keys))
    kept_count = max(1, min(max_features, (frequencies > 1).sum()))
    kept_features = np.argsort(-frequencies, kind="stable")[:kept_count]  # The first one is the bias.
    # Removed features map to the bias column, with a value of 0.
    columns, scales = np.zeros(len(keys), np.int32), np.zeros(len(keys), np.float32)
    columns[kept_features] = np.arange(kept_count)
    scales[kept_features[1:]] = np.log(len(texts) / frequencies[kept_features[1:]]) + 1
    scales[(keys & FEATURE_TYPE_MASK) == SUBWORD] *= _SUBWORD_WEIGHT
    offsets = matrix.offsets.astype(np.int32 if matrix.offsets[-1] < 2**31 else np.int64)
    values = compute_tfidf_values(matrix, scales)
    tfidf = csr_array((values, columns[matrix.features], offsets), (len(texts), kept_count))
    tfidf.eliminate_zeros()
    return tfidf


@kernel
def _accumulate_by_class(
    features: np.ndarray, values: np.ndarray, offsets: np.ndarray, targets: np.ndarray, sums: np.ndarray
) -> None:
    """Add each CSR row to its class's column of ``sums``, which is (features, classes)."""
    for row, target in enumerate(targets):
        for entry in range(offsets[row], offsets[row + 1]):
            sums[features[entry], target] += values[entry]


@kernel
def _fit_logistic_regression(
    features: np.ndarray,
    values: np.ndarray,
    offsets: np.ndarray,
    row_order: np.ndarray,
    targets: np.ndarray,
    class_count: int,
    learning_rate: float,
    weights: np.ndarray,
) -> None:
    """Run SGD on the softmax cross-entropy with linear decay. ``weights`` is (features * blocks, LANES)."""
    block_count = (class_count + LANES - 1) // LANES
    score_blocks = np.zeros((block_count, LANES), np.float32)
    scores = score_blocks.reshape(-1)  # Logits, then unnormalized probabilities, then scaled negative gradients.
    for position, row in enumerate(row_order):
        prefetch_rows(features, values, offsets, row_order, position)
        scores[:] = 0
        for entry in range(offsets[row], offsets[row + 1]):
            for block_index in range(block_count):
                weight_row = features[entry] * block_count + block_index
                add_scaled(score_blocks, block_index, weights, weight_row, values[entry])
        max_logit, normalizer = scores[:class_count].max(), np.float32(0)
        for class_index in range(class_count):
            scores[class_index] = np.exp(max(scores[class_index] - max_logit, np.float32(-MAX_EXPONENT)))
            normalizer += scores[class_index]
        step_size = learning_rate * (1 - position / len(row_order))
        for class_index in range(class_count):
            scores[class_index] = step_size * ((class_index == targets[row]) - scores[class_index] / normalizer)
        for entry in range(offsets[row], offsets[row + 1]):
            for block_index in range(block_count):
                weight_row = features[entry] * block_count + block_index
                add_scaled(weights, weight_row, score_blocks, block_index, values[entry])
