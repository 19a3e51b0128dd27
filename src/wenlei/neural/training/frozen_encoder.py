"""Precomputes a frozen encoder's features, for all training rows or for as many as the time limit allows."""

from __future__ import annotations

import logging
from dataclasses import replace
from time import monotonic
from typing import NamedTuple

import numpy as np

from wenlei.data.examples import Examples
from wenlei.inference.neural_predictor import NeuralPredictor
from wenlei.neural.export.onnx_export import AGREEMENT_ROWS
from wenlei.progress import track_progress
from wenlei.protocols import FitRequest, ModelOutput, NoveltySignal
from wenlei.tasks import get_classification_task
from wenlei.text.pipeline import ChunkBatch
from wenlei.utils.deadline import estimate_row_costs, iterate_batches_until, split_deadline
from wenlei.utils.ragged import compute_offsets, concatenate_ranges

logger = logging.getLogger(__name__)

#: Costs are in the units of ``estimate_row_costs``, and are proportional to the encoder's time.
_MAX_BATCH_COST = 1 << 18
#: A time limit never leaves fewer rows than this for training, validation or the int8 agreement check.
_MIN_ROW_COUNT = 32
#: Of the encoder's time, training rows get at least this fraction, however large the validation set is.
_MIN_TRAINING_TIME_FRACTION = 0.6
# Fractions of the time that are reserved for fitting the head.
_PROBE_TIME_FRACTION, _TRAINER_TIME_FRACTION = 0.1, 0.3


class FrozenTrainingPlan(NamedTuple):
    """The work that fits the time limit. Without a limit, it includes every row."""

    #: The encoded training rows, in ascending order.
    row_indices: np.ndarray
    #: (chunks of those rows, feature_size)
    features: np.ndarray
    # Lengths of the prefixes of the shuffled validation set that are scored, and that check the int8 graph.
    validation_row_count: int
    agreement_row_count: int
    #: The time that scoring both prefixes will take.
    evaluation_seconds: float


def encode_training_rows(
    request: FitRequest,
    chunks: ChunkBatch,
    predictor: NeuralPredictor,
    validation_examples: Examples,
    deadline: float | None,
) -> FrozenTrainingPlan:
    """Encode training rows in stratified random order, leaving time before ``deadline`` for the head and validation."""
    settings = request.settings
    order, stratum_count = _shuffle_stratified(request)
    row_costs = estimate_row_costs(request.train.texts, request.train.pairs)[order]
    # Element `i` is the cost of the first `i` validation rows.
    validation_costs = compute_offsets(estimate_row_costs(validation_examples.texts, validation_examples.pairs))
    if request.dev is None:
        validation_repeats = 0  # Folds reuse the training features.
    elif settings.uses_linear_probe:
        validation_repeats = 1
    else:
        validation_repeats = 2  # The trainer also scores the validation rows, for early stopping.
    agreement_repeats = 2 if settings.int8 else 0  # Once with each of the float and int8 graphs.
    agreement_cost = agreement_repeats * validation_costs[min(len(validation_examples), AGREEMENT_ROWS)]
    total_cost = row_costs.sum() + validation_repeats * validation_costs[-1] + agreement_cost
    head_time_fraction = _PROBE_TIME_FRACTION if settings.uses_linear_probe else _TRAINER_TIME_FRACTION
    deadline = split_deadline(deadline, 1 - head_time_fraction)
    training_deadline = split_deadline(deadline, max(row_costs.sum() / total_cost, _MIN_TRAINING_TIME_FRACTION))

    start_time, batches, row_count = monotonic(), [], 0
    with track_progress("Encoding", len(order)) as report_progress:
        for row_slice in iterate_batches_until(
            row_costs, training_deadline, _MAX_BATCH_COST, max(_MIN_ROW_COUNT, stratum_count)
        ):
            batches.append(_encode_rows(chunks, order[row_slice], predictor))
            row_count = row_slice.stop
            report_progress(row_count, "")
    if row_count < len(order):
        logger.warning("Within `time`, the frozen encoder read only %d of %d training rows.", row_count, len(order))
    row_indices = np.sort(order[:row_count])
    features = np.concatenate(batches)[np.argsort(_get_chunk_indices(chunks, order[:row_count]))]
    if deadline is None:
        return FrozenTrainingPlan(row_indices, features, len(validation_examples), len(validation_examples), 0.0)

    def count_rows_within_cost(cost: float, repeat_count: int) -> int:
        return int(np.count_nonzero(repeat_count * validation_costs[1:] <= max(cost, 0)))

    # The time that is left goes to validation, which gets at least half, and to the int8 agreement check.
    now = monotonic()
    seconds_per_cost = max(now - start_time, 1e-9) / row_costs[:row_count].sum()
    remaining_cost = (deadline - now) / seconds_per_cost
    validation_row_count = count_rows_within_cost(
        max(remaining_cost - agreement_cost, remaining_cost / 2), validation_repeats
    )
    validation_row_count = min(max(validation_row_count, _MIN_ROW_COUNT), len(validation_examples))
    validation_cost = validation_repeats * validation_costs[validation_row_count]
    agreement_row_count = count_rows_within_cost(remaining_cost - validation_cost, agreement_repeats)
    if agreement_row_count < min(_MIN_ROW_COUNT, len(validation_examples)):
        agreement_row_count = 0
    evaluation_cost = validation_cost + min(agreement_cost, agreement_repeats * validation_costs[agreement_row_count])
    return FrozenTrainingPlan(
        row_indices, features, validation_row_count, agreement_row_count, float(evaluation_cost * seconds_per_cost)
    )


def select_training_rows(request: FitRequest, row_indices: np.ndarray) -> FitRequest:
    """Return ``request`` with only these training rows, which are in ascending order, and its folds renumbered."""
    folds = (np.searchsorted(row_indices, fold[np.isin(fold, row_indices)]) for fold in request.folds)
    return replace(request, train=request.train.take(row_indices), folds=[fold for fold in folds if len(fold)])


def scatter_output(output: ModelOutput, row_indices: np.ndarray, row_count: int) -> ModelOutput:
    """Return ``row_count`` rows with ``output`` at ``row_indices``, and NaN logits for the skipped rows."""
    logits = np.full((row_count, output.logits.shape[1]), np.nan, np.float32)
    logits[row_indices] = output.logits
    has_known_features = np.zeros(row_count, np.bool_)
    has_known_features[row_indices] = output.has_known_features
    novelty = NoveltySignal.allocate(row_count)
    novelty[row_indices] = output.novelty
    return ModelOutput(logits, has_known_features, novelty)


def _shuffle_stratified(request: FitRequest) -> tuple[np.ndarray, int]:
    """Return a row order whose prefixes keep the class proportions, and the length of the prefix with every stratum."""
    # Rows in a fold get their own, odd strata, because every prefix needs validation rows too.
    strata = 2 * get_classification_task(request.task).compute_strata(request.train.targets)
    for fold in request.folds:
        strata[fold] += 1
    permutation = np.random.default_rng(request.settings.seed).permutation(len(strata))
    row_counts = np.unique(strata, return_counts=True)[1]
    ranks_in_stratum = concatenate_ranges(np.zeros_like(row_counts), row_counts)
    quantiles = ranks_in_stratum / np.repeat(row_counts, row_counts)
    rows_by_stratum = permutation[np.argsort(strata[permutation], kind="stable")]
    return rows_by_stratum[np.argsort(quantiles, kind="stable")], len(row_counts)


def _get_chunk_indices(chunks: ChunkBatch, row_indices: np.ndarray) -> np.ndarray:
    starts = chunks.text_offsets[row_indices]
    return concatenate_ranges(starts, chunks.text_offsets[row_indices + 1] - starts)


def _encode_rows(chunks: ChunkBatch, row_indices: np.ndarray, predictor: NeuralPredictor) -> np.ndarray:
    chunk_indices = _get_chunk_indices(chunks, row_indices)
    starts = chunks.offsets[chunk_indices]
    lengths = chunks.offsets[chunk_indices + 1] - starts
    return predictor.encode_chunks(
        chunks._replace(ids=chunks.ids[concatenate_ranges(starts, lengths)], offsets=compute_offsets(lengths))
    )
