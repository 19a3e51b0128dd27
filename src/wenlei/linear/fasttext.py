"""fastText: Joulin et al., "Bag of Tricks for Efficient Text Classification", 2016.

``logits = output @ mean(embeddings of the text's n-grams)``, trained by SGD on one row at a time.

Matrices are stored in blocks of ``LANES`` columns, the width of one SIMD vector (see ``wenlei.utils.simd``).
``table`` is the embedding table. An entry is one stored element of the sparse (rows, features) count matrix.
"""

from __future__ import annotations

import math
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
from pydantic import Field

from wenlei.errors import WenleiError
from wenlei.linear.base import MAX_EXPONENT, LinearPredictor, LinearSettings, LinearWeights, build_weight_table
from wenlei.linear.ngram_features import FEATURE_TYPE_MASK, PUNCTUATION, SparseCounts
from wenlei.settings import ArchitectureSetting, Proportion
from wenlei.utils.parallel import kernel
from wenlei.utils.prefetch import prefetch
from wenlei.utils.simd import LANES, add_scaled, pack_simd_blocks, prefetch_rows, unpack_simd_blocks

if TYPE_CHECKING:
    from wenlei.protocols import FitRequest

#: The number of distinct dropout masks, which are overlapping slices of one random array.
_DROPOUT_MASK_COUNT = 4096
# The default number of epochs processes at most this many rows and characters in total.
_ROW_BUDGET = 400_000
_CHARACTER_BUDGET = 100_000_000
#: Output weights stay near 10, unless SGD diverges.
_MAX_OUTPUT_WEIGHT = 1000
#: The factors of the learning rate that are tried in turn, until SGD converges.
_LEARNING_RATE_FACTORS = (1, 0.5, 0.25, 0.125)


class FastTextSettings(LinearSettings):
    """`fasttext`"""

    width: ArchitectureSetting[int | None] = Field(None, ge=1, le=1024)
    """Embedding size. If unset, the number of classes rounded up to a multiple of 16, and at most 64."""
    learning_rate: float | None = Field(None, gt=0)
    """Initial SGD learning rate, which decays linearly to zero. If unset, 0.5, or up to 3 for long texts."""
    dropout: Proportion = 0.5
    """Fraction of a text's features that each training step drops. Punctuation features are never dropped."""


class FastText(LinearPredictor[FastTextSettings]):
    Settings = FastTextSettings

    @staticmethod
    def resolve_defaults(settings: FastTextSettings, request: FitRequest) -> FastTextSettings:
        embedding_size = min(64, LANES * math.ceil(len(request.classes) / LANES))
        character_count = sum(map(len, request.train.texts)) + 1
        weighted_row_count = max(round(request.train.weights.sum(dtype=float)), 1)
        epochs = int(np.clip(min(_ROW_BUDGET // weighted_row_count, _CHARACTER_BUDGET // character_count), 5, 200))
        # Averaging divides the gradient among a text's features, so long texts need a higher learning rate.
        mean_length = character_count / len(request.train)
        learning_rate = round(float(np.clip(mean_length / 500, 0.5, 3)), 1)
        return settings.apply_defaults(epochs=epochs, width=embedding_size, learning_rate=learning_rate)

    @staticmethod
    def compute_feature_values(matrix: SparseCounts, scales: np.ndarray) -> np.ndarray:
        return _compute_relative_frequencies(*matrix)

    @classmethod
    def fit_weights(
        cls,
        matrix: SparseCounts,
        keys: np.ndarray,
        row_indices: np.ndarray,
        request: FitRequest[FastTextSettings],
        initial_weights: LinearWeights | None,
    ) -> LinearWeights:
        learning_rate = request.settings.learning_rate
        assert learning_rate
        for factor in _LEARNING_RATE_FACTORS:
            weights = cls._run_sgd(matrix, keys, row_indices, request, initial_weights, factor * learning_rate)
            if weights is not None:
                return weights
        raise WenleiError(f"Training diverged at learning_rate={learning_rate:g}. Set a lower `learning_rate`.")

    @classmethod
    def _run_sgd(
        cls,
        matrix: SparseCounts,
        keys: np.ndarray,
        row_indices: np.ndarray,
        request: FitRequest[FastTextSettings],
        initial_weights: LinearWeights | None,
        learning_rate: float,
    ) -> LinearWeights | None:
        """Return None if training diverges, which can leave weights that are huge but finite."""
        settings, train = request.settings, request.train
        assert settings.width and settings.epochs
        embedding_size = initial_weights.column_count if initial_weights else settings.width
        generator = np.random.default_rng(settings.seed)
        # The paper starts with random embeddings and a zero output layer. The reverse keeps unseen features at zero.
        table = build_weight_table(len(keys), embedding_size, initial_weights)
        output_shape = (len(request.classes), embedding_size)
        output = (generator.standard_normal(output_shape) / np.sqrt(embedding_size)).astype(np.float32)
        if initial_weights and initial_weights.output is not None:
            output[: len(initial_weights.output)] = initial_weights.output
        output_blocks = pack_simd_blocks(output)

        scales = np.ones(len(keys), np.float32)  # LinearWeights has a factor for each feature, which fastText ignores.
        values = cls.compute_feature_values(matrix, scales)
        # Punctuation is exempt from dropout. If it alone predicts a row's label, dropping it makes the model overfit
        # to the row's other n-grams. A negative value marks the exemption for the kernel.
        is_punctuation = (keys & FEATURE_TYPE_MASK) == PUNCTUATION
        np.negative(values, out=values, where=is_punctuation[matrix.features])
        is_multilabel = train.label_space.task.is_multilabel
        # The kernel takes class indices and probabilities, one of which is empty, so that it has a single signature.
        if train.teacher_probabilities is not None:  # Knowledge distillation.
            kernel_targets = np.zeros(0, np.int64), train.teacher_probabilities.astype(np.float32)
        elif is_multilabel:
            kernel_targets = np.zeros(0, np.int64), train.targets.astype(np.float32)
        else:
            kernel_targets = train.targets, np.zeros((0, 0), np.float32)
        # Each row reads its dropout mask at a random offset of one shared mask, which avoids sampling in the kernel.
        max_entry_count = int(np.diff(matrix.offsets).max())
        is_kept = generator.random(max_entry_count + _DROPOUT_MASK_COUNT) >= settings.dropout
        mask = (is_kept / (1 - settings.dropout)).astype(np.float32)

        csr_arrays = (matrix.features, values, matrix.offsets)
        for first_rate, last_rate in pairwise(np.linspace(learning_rate, 0, settings.epochs + 1)):
            row_order = generator.permutation(row_indices)
            rates = (np.linspace(first_rate, last_rate, len(row_order)) * train.weights[row_order]).astype(np.float32)
            mask_offsets = generator.integers(_DROPOUT_MASK_COUNT, size=len(row_order))
            _run_sgd_epoch(
                *csr_arrays, row_order, rates, mask, mask_offsets, *kernel_targets, is_multilabel, table, output_blocks
            )
            if not np.abs(output_blocks).max() < _MAX_OUTPUT_WEIGHT:  # The comparison is also false for NaN.
                return None
        scales = table[0].any(1).astype(np.float32)  # The embedding of a feature without training rows is still zero.
        return LinearWeights(scales, table, unpack_simd_blocks(output_blocks, embedding_size), embedding_size)


@kernel
def _compute_relative_frequencies(features: np.ndarray, counts: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Divide each count by the total count of its row's known features. An unknown feature has index -1."""
    values = np.empty(len(features), np.float32)
    for row in range(len(offsets) - 1):
        total = np.float32(0)
        for entry in range(offsets[row], offsets[row + 1]):
            values[entry] = counts[entry] * (features[entry] >= 0)
            total += values[entry]
        for entry in range(offsets[row], offsets[row + 1]):
            values[entry] /= total
    return values


@kernel
def _run_sgd_epoch(
    features: np.ndarray,
    values: np.ndarray,
    offsets: np.ndarray,
    row_order: np.ndarray,
    learning_rates: np.ndarray,
    dropout_mask: np.ndarray,
    mask_offsets: np.ndarray,
    target_classes: np.ndarray,
    target_probabilities: np.ndarray,
    is_multilabel: bool,
    table: np.ndarray,
    output: np.ndarray,
) -> None:
    """Run one epoch of SGD on the cross-entropy, updating ``table`` and ``output`` in place.

    ``table`` is (blocks, features, LANES) and ``output`` is (blocks, classes, LANES). A negative item of ``values``
    is exempt from dropout, and its absolute value is used.
    """
    block_count, class_count = len(table), output.shape[1]
    hidden = np.zeros((block_count, LANES), np.float32)
    hidden_update = np.zeros((block_count, LANES), np.float32)
    scores = np.empty(class_count, np.float32)  # Logits, then probabilities, then scaled negative gradients.
    first_block = table[0]
    kept_features, kept_values = np.empty(len(dropout_mask), np.int32), np.empty(len(dropout_mask), np.float32)
    for position, row in enumerate(row_order):
        # Prefetch the next rows and their embeddings into the CPU cache. This does not affect the result.
        next_start, next_end = prefetch_rows(features, values, offsets, row_order, position)
        for entry in range(next_start, next_end):
            prefetch(first_block, features[entry])

        # Apply dropout, and compact the remaining entries without a branch.
        kept_count = 0
        for entry in range(offsets[row], offsets[row + 1]):
            masked_value = values[entry] * dropout_mask[mask_offsets[position] + entry - offsets[row]]
            kept_features[kept_count] = features[entry]
            # The maximum is `masked_value` for a positive value, and the absolute value for a negative one.
            kept_values[kept_count] = max(masked_value, -values[entry])
            kept_count += kept_values[kept_count] != 0

        # Forward pass.
        hidden[:], hidden_update[:], scores[:] = 0, 0, 0
        for block_index in range(block_count):
            block = table[block_index]
            for entry in range(kept_count):
                add_scaled(hidden, block_index, block, kept_features[entry], kept_values[entry])
            for class_index in range(class_count):
                for lane in range(LANES):
                    scores[class_index] += output[block_index, class_index, lane] * hidden[block_index, lane]
        max_logit, normalizer = scores.max(), np.float32(0)
        for class_index in range(class_count):
            if is_multilabel:
                scores[class_index] = 1 / (1 + np.exp(min(-scores[class_index], np.float32(MAX_EXPONENT))))
            else:
                scores[class_index] = np.exp(max(scores[class_index] - max_logit, np.float32(-MAX_EXPONENT)))
                normalizer += scores[class_index]

        # Backward pass and update.
        for class_index in range(class_count):
            if len(target_probabilities):
                target = target_probabilities[row, class_index]
            else:
                target = np.float32(target_classes[row] == class_index)
            probability = scores[class_index] if is_multilabel else scores[class_index] / normalizer
            scores[class_index] = learning_rates[position] * (target - probability)
        for block_index in range(block_count):
            block, output_block = table[block_index], output[block_index]
            for class_index in range(class_count):
                add_scaled(hidden_update, block_index, output_block, class_index, scores[class_index])
                add_scaled(output_block, class_index, hidden, block_index, scores[class_index])
            for entry in range(kept_count):
                add_scaled(block, kept_features[entry], hidden_update, block_index, kept_values[entry])
