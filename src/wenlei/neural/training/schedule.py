"""The training schedule: the examples and the learning rate of each step, and the number of evaluations."""

from __future__ import annotations

import math

import numpy as np

from wenlei.neural.objectives.base import TrainingObjective

#: The learning rate starts to decay at this fraction of ``max_steps``. Earlier steps do not depend on ``max_steps``,
#: so a time limit can change it until then, and the run equals one that had the final value from the start.
DECAY_START_FRACTION = 0.15

# Warmup takes a tenth of the planned steps, but at most 40.
_WARMUP_DIVISOR = 10
_MAX_WARMUP_STEPS = 40
# Examples are sorted by length within pools. With a single pool, every epoch would have the same batches.
_MAX_BATCHES_PER_POOL = 100
_MIN_POOL_COUNT = 4
_MIN_EVALUATION_COUNT, _MAX_EVALUATION_COUNT = 4, 10


def plan_steps(objective: TrainingObjective, epochs: int, batch_size: int, seed: int) -> list[np.ndarray]:
    """Return the example indices of every step. A step has examples of one task, sorted by token count."""
    token_counts, task_indices = objective.token_counts, objective.task_indices
    if task_indices is None:
        task_indices = np.zeros(len(token_counts), np.int64)
    steps: list[np.ndarray] = []
    for epoch in range(epochs):
        rng = np.random.default_rng([seed, epoch])
        is_sampled = rng.random(len(token_counts)) < objective.sampling_probabilities
        shuffled_indices = rng.permutation(np.flatnonzero(is_sampled))
        batches = []
        for task_index in np.unique(task_indices[shuffled_indices]):
            example_indices = shuffled_indices[task_indices[shuffled_indices] == task_index]
            batches += _batch_by_length(example_indices, token_counts, batch_size)
        steps += [batches[index] for index in rng.permutation(len(batches))]
    return steps


def _batch_by_length(example_indices: np.ndarray, token_counts: np.ndarray, batch_size: int) -> list[np.ndarray]:
    """Split shuffled ``example_indices`` into batches of similar length, which limits padding."""
    example_count = len(example_indices)
    batches_per_pool = min(max(example_count // batch_size // _MIN_POOL_COUNT, 1), _MAX_BATCHES_PER_POOL)
    pool_indices = np.arange(example_count) // (batches_per_pool * batch_size)
    sorted_indices = example_indices[np.lexsort((token_counts[example_indices], pool_indices))]
    return np.split(sorted_indices, range(batch_size, example_count, batch_size))


def split_into_micro_batches(
    example_indices: np.ndarray, token_counts: np.ndarray, min_batch_count: int, max_batch_tokens: int
) -> list[np.ndarray]:
    """Split one optimizer step into micro-batches with similar token counts.

    ``example_indices`` must be sorted by token count. Examples are not split, so a micro-batch can exceed
    ``max_batch_tokens``, and fewer than ``min_batch_count`` can be returned.
    """
    cumulative_tokens = np.cumsum(token_counts[example_indices])
    total_tokens = int(cumulative_tokens[-1])
    batch_count = max(min_batch_count, math.ceil(total_tokens / max_batch_tokens))
    split_indices = np.searchsorted(cumulative_tokens, total_tokens * np.arange(1, batch_count) / batch_count)
    return [batch for batch in np.split(example_indices, split_indices) if len(batch)]


def compute_decay_progress(step: int, max_steps: int) -> float:
    """Return 0 until ``DECAY_START_FRACTION`` of ``max_steps``, and then a value that rises linearly to 1."""
    return max(0.0, (step / max_steps - DECAY_START_FRACTION) / (1 - DECAY_START_FRACTION))


def compute_learning_rate_factor(step: int, max_steps: int, planned_step_count: int) -> float:
    """Return the fraction of the peak learning rate: linear warmup, a constant phase, and linear decay."""
    warmup_steps = min(_MAX_WARMUP_STEPS, planned_step_count // _WARMUP_DIVISOR + 1)
    return min(1.0, (step + 1) / warmup_steps) * (1 - compute_decay_progress(step, max_steps))


def get_evaluation_count(epochs: int) -> int:
    """Return how often a run evaluates on validation data: once in each epoch, within limits."""
    return min(max(epochs, _MIN_EVALUATION_COUNT), _MAX_EVALUATION_COUNT)
