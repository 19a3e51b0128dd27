"""Batch inference that stops at a deadline. Deadlines are ``time.monotonic`` values; None means no limit."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from time import monotonic

import numpy as np

from wenlei.utils.ragged import compute_offsets, get_lengths

# Costs are in characters.
_ROW_OVERHEAD = 8
_FIRST_BATCH_COST = 2_000


def split_deadline(deadline: float | None, fraction: float) -> float | None:
    """Return the deadline of a stage that may use ``fraction`` of the remaining time."""
    return None if deadline is None else deadline - (1 - fraction) * max(deadline - monotonic(), 0)


def estimate_row_costs(texts: Sequence[str], pairs: Sequence[str] | None) -> np.ndarray:
    """Return each row's relative inference cost, which is linear in its length."""
    return get_lengths(texts) + (get_lengths(pairs) if pairs else 0) + _ROW_OVERHEAD


def iterate_batches_until(
    row_costs: np.ndarray, deadline: float | None, max_batch_cost: int, min_row_count: int = 1
) -> Iterator[slice]:
    """Yield consecutive batches of rows while the caller's measured throughput allows them before ``deadline``.

    The first ``min_row_count`` rows are always yielded. The batch cost doubles up to ``max_batch_cost``, so no batch
    is much larger than the work that was already timed. A deadline that is not reached changes no batch.
    """
    offsets, start_time = compute_offsets(row_costs), monotonic()
    start, batch_cost = 0, _FIRST_BATCH_COST

    def find_batch_end(cost: float) -> int:
        return int(np.searchsorted(offsets, offsets[start] + cost, side="right")) - 1

    while start < len(row_costs):
        end = max(find_batch_end(batch_cost), start + 1)
        if deadline is not None and start:
            now = monotonic()
            affordable_cost = (deadline - now) * offsets[start] / max(now - start_time, 1e-9)
            end = min(end, max(find_batch_end(affordable_cost), min_row_count))
            if end <= start:
                return
        yield slice(start, end)
        start, batch_cost = end, min(2 * batch_cost, max_batch_cost)
