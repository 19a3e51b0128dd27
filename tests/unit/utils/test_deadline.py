import numpy as np
import pytest

from wenlei.utils.deadline import iterate_batches_until, split_deadline


def run_batches(monkeypatch, row_costs, deadline, **options):
    """Simulate work at one second per 1,000 cost units. Return the batches and the elapsed seconds."""
    batches = []

    def get_time():
        return sum(row_costs[batch].sum() for batch in batches) / 1000

    monkeypatch.setattr("wenlei.utils.deadline.monotonic", get_time)
    for batch in iterate_batches_until(row_costs, deadline, 10_000, **options):
        batches.append(batch)  # noqa: PERF402 - the clock reads the list between batches
    return batches, get_time()


@pytest.mark.parametrize("deadline", [3, 20, 77])
def test_iterate_batches_until_fills_the_time_without_exceeding_it(deadline, monkeypatch):
    row_costs = np.random.default_rng(0).integers(10, 500, 1000)
    _, elapsed = run_batches(monkeypatch, row_costs, deadline)
    assert deadline - 0.5 <= elapsed <= deadline


def test_iterate_batches_until_ignores_a_distant_deadline(monkeypatch):
    row_costs = np.array([100] * 300 + [50_000] + [100] * 300)
    batches, _ = run_batches(monkeypatch, row_costs, None)
    assert [row for batch in batches for row in range(batch.start, batch.stop)] == list(range(601))
    assert run_batches(monkeypatch, row_costs, 1000)[0] == batches


def test_iterate_batches_until_yields_min_row_count_after_the_deadline(monkeypatch):
    batches, _ = run_batches(monkeypatch, np.full(100, 1000), -1, min_row_count=9)
    assert batches[-1].stop == 9


@pytest.mark.parametrize(("deadline", "expected"), [(None, None), (140, 110), (90, 90)])
def test_split_deadline_takes_a_fraction_of_the_remaining_time(deadline, expected, monkeypatch):
    monkeypatch.setattr("wenlei.utils.deadline.monotonic", lambda: 100)
    assert split_deadline(deadline, 0.25) == expected
