"""Fitting a linear model. The texts are featurized once, for the final fit and all cross-validation folds."""

from __future__ import annotations

from dataclasses import replace
from typing import cast

import numpy as np

from wenlei.linear.base import LinearPredictor, LinearSettings, LinearWeights, concatenate_outputs
from wenlei.linear.ngram_features import BIAS, NgramFeaturizer, SparseCounts
from wenlei.protocols import FitRequest, FitResult, ModelArtifact, ModelOutput
from wenlei.text.function_words import FUNCTION_WORDS
from wenlei.text.tokenization import Tokenizer, split_into_batches
from wenlei.utils.hash_index import MISSING, HashIndex
from wenlei.utils.parallel import get_thread_count, thread_map
from wenlei.utils.ragged import compute_offsets, concatenate_ranges
from wenlei.utils.simd import LANES

_MAX_TABLE_ELEMENTS = 1 << 27  # 512 MB of float32.
_MAX_FEATURES = 2_000_000
_BATCHES_PER_THREAD = 16  # Bounds the memory of the batches that wait to be indexed.


def fit_linear_model(model_class: type[LinearPredictor], request: FitRequest) -> FitResult:
    """Fit on all of ``request.train``, and compute out-of-fold logits for ``request.folds``."""
    settings = model_class.resolve_defaults(request.settings, request)
    request = replace(request, settings=settings)
    if request.initial_model:
        initial = model_class(request.initial_model)
        featurizer, initial_keys, initial_weights = initial.featurizer, initial.index.keys, initial.weights
    else:
        featurizer, initial_keys, initial_weights = _create_featurizer(model_class, settings), None, None
    matrix, keys = count_features(featurizer, request.train.texts, initial_keys)
    max_features = settings.max_features or min(_MAX_FEATURES, _MAX_TABLE_ELEMENTS // max(LANES, len(request.classes)))
    if len(keys) > max_features:
        reserved_count = 1 if initial_keys is None else len(initial_keys)
        matrix, keys = _keep_most_frequent_features(matrix, keys, max_features, reserved_count)
    row_indices = np.flatnonzero(request.train.weights)

    def fit_rows(training_indices: np.ndarray) -> LinearWeights:
        weights = model_class.fit_weights(matrix, keys, training_indices, request, initial_weights)
        if initial_weights and request.update_weight < 1:
            _interpolate_weights(weights, initial_weights, request.update_weight)
        return weights

    def run_fit(fold: np.ndarray | None) -> ModelArtifact | ModelOutput:
        """The final fit (None) and the folds share one thread pool."""
        if fold is None:
            return model_class.build_artifact(request.model_name, featurizer, keys, fit_rows(row_indices))
        weights = fit_rows(np.setdiff1d(row_indices, fold, assume_unique=True))
        fold_matrix = _take_rows(matrix, fold)
        # A feature that occurs only in the fold would be unknown to a model of the other rows.
        fold_matrix.features[weights.scales[fold_matrix.features] == 0] = MISSING
        return model_class.apply_weights(fold_matrix, weights)

    artifact, *fold_outputs = thread_map(run_fit, [None, *request.folds])
    validation_output = concatenate_outputs(cast("list[ModelOutput]", fold_outputs)) if fold_outputs else None
    return FitResult(cast("ModelArtifact", artifact), settings, validation_output)


def count_features(
    featurizer: NgramFeaturizer, texts: list[str], initial_keys: np.ndarray | None = None
) -> tuple[SparseCounts, np.ndarray]:
    """Return the count matrix and the key of each column. The first columns are ``initial_keys``, or the bias."""
    index = HashIndex(np.array([BIAS], np.uint32) if initial_keys is None else initial_keys)
    batches = split_into_batches(texts)
    group_size = _BATCHES_PER_THREAD * get_thread_count()
    features, counts, row_lengths = [], [], []
    for group_start in range(0, len(batches), group_size):
        group = batches[group_start : group_start + group_size]
        for batch_matrix in thread_map(lambda batch: featurizer(texts[batch]), group):
            features.append(index.add(batch_matrix.features))
            counts.append(batch_matrix.counts.copy())  # The view would keep a larger buffer alive.
            row_lengths.append(np.diff(batch_matrix.offsets))
    offsets = compute_offsets(np.concatenate(row_lengths))
    return SparseCounts(np.concatenate(features), np.concatenate(counts), offsets), index.keys


def compute_document_frequencies(matrix: SparseCounts, feature_count: int) -> np.ndarray:
    frequencies = np.zeros(feature_count, np.int64)
    np.add.at(frequencies, matrix.features, 1)
    return frequencies


def _create_featurizer(model_class: type[LinearPredictor], settings: LinearSettings) -> NgramFeaturizer:
    tokenizer = Tokenizer(words=settings.words)
    featurizer = NgramFeaturizer(tokenizer, settings.ngrams, settings.subwords, skip_punctuation=settings.robust)
    if not model_class.uses_feature_type_weights:
        return featurizer
    function_words = FUNCTION_WORDS if settings.robust else ""
    return replace(
        featurizer, function_words=function_words, punctuation_bigrams=settings.robust, boundary_bigrams=True
    )


def _keep_most_frequent_features(
    matrix: SparseCounts, keys: np.ndarray, max_features: int, reserved_count: int
) -> tuple[SparseCounts, np.ndarray]:
    """The first ``reserved_count`` features are always kept. The entries of removed features become ``MISSING``."""
    frequencies = compute_document_frequencies(matrix, len(keys))
    frequencies[:reserved_count] = len(matrix.offsets)
    is_kept = np.zeros(len(keys), np.bool_)
    is_kept[np.argsort(-frequencies, kind="stable")[: max(max_features, reserved_count)]] = True
    new_columns = np.where(is_kept, np.cumsum(is_kept) - 1, MISSING).astype(np.int32)
    return matrix._replace(features=new_columns[matrix.features]), keys[is_kept]


def _interpolate_weights(weights: LinearWeights, initial: LinearWeights, update_weight: float) -> None:
    """Move ``weights`` towards ``initial`` in place. New features start from zero; new classes stay as trained."""
    is_initial_column = np.arange(len(weights.table) * LANES).reshape(-1, 1, LANES) < initial.column_count
    weights.table[:] *= np.where(is_initial_column, update_weight, 1).astype(np.float32)
    weights.table[: len(initial.table), : initial.table.shape[1]] += (1 - update_weight) * initial.table
    if weights.output is not None and initial.output is not None:
        output = weights.output[: len(initial.output)]
        output += (1 - update_weight) * (initial.output - output)


def _take_rows(matrix: SparseCounts, row_indices: np.ndarray) -> SparseCounts:
    row_lengths = np.diff(matrix.offsets)[row_indices]
    entries = concatenate_ranges(matrix.offsets[row_indices], row_lengths)
    return SparseCounts(matrix.features[entries], matrix.counts[entries], compute_offsets(row_lengths))
