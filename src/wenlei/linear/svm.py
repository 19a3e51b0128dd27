"""A one-vs-rest linear support vector machine on weighted n-grams.

The L2-regularized squared hinge loss is minimized by dual coordinate descent, as in LIBLINEAR: Hsieh et al., "A Dual
Coordinate Descent Method for Large-scale Linear SVM", ICML 2008. Each SIMD lane solves one class's binary problem.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from pydantic import Field

from wenlei.linear.base import LinearPredictor, LinearSettings, LinearWeights, build_weight_table
from wenlei.linear.feature_weighting import compute_feature_scales, compute_tfidf_values
from wenlei.linear.level_sharing import average_level_scales, fit_levels
from wenlei.linear.ngram_features import SparseCounts
from wenlei.utils.parallel import kernel, thread_map
from wenlei.utils.prefetch import prefetch
from wenlei.utils.simd import LANES, add_scaled, allocate_simd_blocks, prefetch_rows

if TYPE_CHECKING:
    from wenlei.data.examples import Examples
    from wenlei.protocols import FitRequest

#: A teacher probability above this, or below 1 minus this, has a hinge loss: a score may exceed it without a penalty.
_HARD_LABEL_PROBABILITY = 0.9


class NgramSettings(LinearSettings):
    """`ngram`"""

    cost: float = Field(1.0, gt=0)
    """The SVM's C, the inverse of the regularization strength. Higher values fit the training data more closely."""
    punctuation: float | None = Field(None, ge=0)
    """Weight of punctuation features; that of n-grams is 0.8. If unset, 0.2 with `robust`, otherwise 1.0."""


class NgramSVM(LinearPredictor[NgramSettings]):
    Settings = NgramSettings
    uses_feature_type_weights = True

    @staticmethod
    def resolve_defaults(settings: NgramSettings, request: FitRequest) -> NgramSettings:
        epochs = int(np.clip(40_000 // len(request.train), 4, 20))
        return settings.apply_defaults(epochs=epochs, punctuation=0.2 if settings.robust else 1.0)

    @staticmethod
    def compute_feature_values(matrix: SparseCounts, scales: np.ndarray) -> np.ndarray:
        return compute_tfidf_values(matrix, scales)

    @classmethod
    def fit_weights(
        cls,
        matrix: SparseCounts,
        keys: np.ndarray,
        row_indices: np.ndarray,
        request: FitRequest[NgramSettings],
        initial_weights: LinearWeights | None,
    ) -> LinearWeights:
        settings, train = request.settings, request.train
        assert settings.epochs is not None and settings.punctuation is not None
        task, class_count = train.label_space.classification_task, train.label_space.class_count
        compute_scales = partial(
            compute_feature_scales, matrix, keys, row_indices, punctuation_weight=settings.punctuation
        )
        # Multi-label levels share only scales, since a parent's weights would raise every child towards its threshold.
        if task.hierarchy is not None and task.is_multilabel:
            scales = average_level_scales(compute_scales, task.hierarchy, train)
        else:
            scales = compute_scales(train)
        if initial_weights:
            scales[: len(initial_weights.scales)] = initial_weights.scales
        csr_arrays = (matrix.features, cls.compute_feature_values(matrix, scales), matrix.offsets)
        costs = settings.cost * train.weights
        generator = np.random.default_rng(settings.seed)
        row_orders = [generator.permutation(row_indices) for _ in range(settings.epochs)]

        def fit_table(table: np.ndarray, examples: Examples) -> None:
            def fit_block(block_index: int) -> None:
                columns = range(block_index * LANES, min(examples.label_space.class_count, (block_index + 1) * LANES))
                if examples.teacher_probabilities is None:
                    probabilities = task.build_indicator_matrix(examples.targets, columns)
                else:
                    probabilities = examples.teacher_probabilities[:, columns]
                targets, duals = allocate_simd_blocks(len(train)), allocate_simd_blocks(len(train))
                targets[:, : len(columns)] = probabilities * np.float32(2) - 1
                for row_order in row_orders:
                    _run_dual_descent_epoch(*csr_arrays, row_order, targets, costs, duals, table[block_index])

            thread_map(fit_block, range(len(table)))

        # Initial weights already include those of the ancestors.
        if task.hierarchy is not None and task.is_single_label and initial_weights is None:
            table = fit_levels(fit_table, len(keys), task.hierarchy, train)
        else:
            table = build_weight_table(len(keys), class_count, initial_weights)
            fit_table(table, train)
        return LinearWeights(scales, table, None, class_count)


@kernel
def _run_dual_descent_epoch(
    features: np.ndarray,
    values: np.ndarray,
    offsets: np.ndarray,
    row_order: np.ndarray,
    targets: np.ndarray,
    costs: np.ndarray,
    duals: np.ndarray,
    weights: np.ndarray,
) -> None:
    """Minimize over each row's dual variables in turn, and keep ``weights`` equal to ``initial + X.T @ duals``.

    ``targets`` are in [-1, 1], and ``duals`` include the target's sign; both are (rows, LANES). The loss is
    ``(target - score) ** 2``. For a hard label the dual cannot take the opposite sign, which makes it a squared hinge.
    """
    buffer = np.zeros((1, LANES), np.float32)  # Holds a row's scores, then the changes of its duals.
    for position, row in enumerate(row_order):
        upcoming_row = row_order[min(position + 2, len(row_order) - 1)]
        prefetch(targets, upcoming_row)
        prefetch(duals, upcoming_row)
        next_start, next_end = prefetch_rows(features, values, offsets, row_order, position)
        for entry in range(next_start, next_end):
            prefetch(weights, features[entry])

        buffer[:] = 0
        squared_norm = np.float32(0)
        for entry in range(offsets[row], offsets[row + 1]):
            add_scaled(buffer, 0, weights, max(features[entry], 0), values[entry])
            squared_norm += values[entry] * values[entry]
        diagonal = np.float32(0.5) / costs[row]  # D_ii in the paper.
        step_size = np.float32(1) / (squared_norm + diagonal)
        has_changed = False
        for lane in range(LANES):
            target, old_dual = targets[row, lane], duals[row, lane]
            new_dual = old_dual + (target - buffer[0, lane] - diagonal * old_dual) * step_size
            is_hard_label = abs(target) > 2 * _HARD_LABEL_PROBABILITY - 1
            new_dual = np.float32(0) if is_hard_label & (new_dual * target < 0) else new_dual
            buffer[0, lane], duals[row, lane] = new_dual - old_dual, new_dual
            has_changed |= new_dual != old_dual
        if has_changed:
            for entry in range(offsets[row], offsets[row + 1]):
                add_scaled(weights, max(features[entry], 0), buffer, 0, values[entry])
