"""Scheduling of model calls.

Small requests that arrive while the model is busy share its next call; none waits for a batch to fill. Explanations and
large requests have their own queue and threads, and are split into jobs that alternate with those of other requests.
"""

from __future__ import annotations

import asyncio
import json
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice
from typing import Any, NamedTuple

from wenlei.calibration.decision_options import DecisionOptions
from wenlei.inference.model import Model
from wenlei.inference.prediction_output import compute_prediction_columns, convert_columns_to_rows
from wenlei.linear.base import LinearPredictor
from wenlei.utils.parallel import get_thread_count

# Cost is measured in input characters. Each text, and each label in its `top`, adds a fixed amount.
_COST_PER_TEXT = 10
_COST_PER_TOP_LABEL = 4
_MAX_BATCH_COST = 50_000
#: A network's limit: about two seconds for a 12-layer encoder.
_NETWORK_BATCH_COST_PER_THREAD = 3_000
#: One very long text then does not block the other bulk requests.
_BULK_WORKER_COUNT = 2

_JSON_ENCODER = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":"))


def encode_json(value: Any) -> bytes:
    """A lone surrogate is written as the same escape sequence that the request used."""
    return _JSON_ENCODER.encode(value).encode(errors="backslashreplace")


class QueueFullError(Exception):
    """Accepting the request would exceed ``max_queue``."""


class Job(NamedTuple):
    """A request, or a slice of one."""

    texts: list[str]
    pairs: list[str]
    top: int
    explain: bool
    options: DecisionOptions

    @property
    def batch_key(self) -> Hashable:
        """Only jobs with equal keys can share a model call."""
        return self.top, self.options

    @property
    def cost(self) -> int:
        fixed_cost = len(self.texts) * (_COST_PER_TEXT + _COST_PER_TOP_LABEL * self.top)
        return fixed_cost + sum(map(len, self.texts)) + sum(map(len, self.pairs))

    def slice_rows(self, start: int, end: int) -> Job:
        return self._replace(texts=self.texts[start:end], pairs=self.pairs[start:end])


def split_job(job: Job, max_cost: int) -> Iterator[Job]:
    """Yield consecutive slices that cost at most ``max_cost`` or have one text. Each explained text is a slice."""
    start = slice_cost = 0
    for index in range(len(job.texts)):
        text_cost = job.slice_rows(index, index + 1).cost
        if index > start and (job.explain or slice_cost + text_cost > max_cost):
            yield job.slice_rows(start, index)
            start, slice_cost = index, 0
        slice_cost += text_cost
    yield job.slice_rows(start, len(job.texts))


class _PendingJob(NamedTuple):
    job: Job
    result: asyncio.Future[bytes]


class JobQueue:
    """Runs jobs in batches of about ``max_batch_cost``. With ``thread_count=0``, they run on the event loop."""

    def __init__(
        self, model: Model, max_queue: int, max_batch_cost: int, thread_count: int, on_batch: Callable[[int], None]
    ) -> None:
        self._model = model
        self._max_queue = max_queue
        self._max_batch_cost = max_batch_cost
        self._on_batch = on_batch
        # asyncio.run waits for the loop's default executor, which would defeat the shutdown timeout.
        self._executor = ThreadPoolExecutor(thread_count) if thread_count else None
        self._max_worker_count = max(thread_count, 1)
        self._workers: list[asyncio.Task[None]] = []
        self._pending_by_key: dict[Hashable, deque[_PendingJob]] = {}
        self.text_count = 0

    @contextmanager
    def reserve_capacity(self, text_count: int) -> Iterator[None]:
        """Count a request's texts against ``max_queue`` until the block exits. An empty queue accepts any request."""
        if self.text_count and self.text_count + text_count > self._max_queue:
            raise QueueFullError
        self.text_count += text_count
        try:
            yield
        finally:
            self.text_count -= text_count

    def submit_job(self, job: Job) -> asyncio.Future[bytes]:
        """The result is the job's rows as comma-separated JSON objects."""
        loop = asyncio.get_running_loop()
        result: asyncio.Future[bytes] = loop.create_future()
        self._pending_by_key.setdefault(job.batch_key, deque()).append(_PendingJob(job, result))
        self._workers = [worker for worker in self._workers if not worker.done()]
        if len(self._workers) < self._max_worker_count:
            self._workers.append(loop.create_task(self._run_worker()))
        return result

    async def _run_worker(self) -> None:
        while self._pending_by_key:
            await self._run_batch(self._pop_batch())
            await asyncio.sleep(0)  # Send the responses before the next batch starts.

    def _pop_batch(self) -> list[_PendingJob]:
        """Remove the oldest jobs that have one ``batch_key``. The keys are served round-robin."""
        batch_key = next(iter(self._pending_by_key))
        pending_jobs = self._pending_by_key.pop(batch_key)
        batch = [pending_jobs.popleft()]
        batch_cost = batch[0].job.cost
        while pending_jobs and batch_cost < self._max_batch_cost:
            batch.append(pending_jobs.popleft())
            batch_cost += batch[-1].job.cost
        if pending_jobs:
            self._pending_by_key[batch_key] = pending_jobs
        return batch

    async def _run_batch(self, batch: list[_PendingJob]) -> None:
        jobs = [pending.job for pending in batch]
        self._on_batch(sum(len(job.texts) for job in jobs))
        try:
            if self._executor is None:
                results = self._predict_jobs(jobs)
            else:
                results = await asyncio.get_running_loop().run_in_executor(self._executor, self._predict_jobs, jobs)
        except Exception as error:
            if len(batch) > 1:  # Retry separately, so that only the job that caused the error fails.
                for pending in batch:
                    await self._run_batch([pending])
            elif not batch[0].result.done():
                batch[0].result.set_exception(error)
            return
        for pending, result in zip(batch, results, strict=True):
            if not pending.result.done():
                pending.result.set_result(result)

    def _predict_jobs(self, jobs: list[Job]) -> list[bytes]:
        texts = [text for job in jobs for text in job.texts]
        pairs = [pair for job in jobs for pair in job.pairs]
        model = self._model.with_options(**vars(jobs[0].options))
        rows = iter(
            convert_columns_to_rows(
                compute_prediction_columns(model, texts, pairs or None, jobs[0].top or None, jobs[0].explain)
            )
        )
        return [encode_json(list(islice(rows, len(job.texts))))[1:-1] for job in jobs]


class Scheduler:
    """Assigns requests to queues. Used from one event loop. ``on_batch`` receives each model call's text count."""

    def __init__(self, model: Model, max_queue: int, on_batch: Callable[[int], None]) -> None:
        if isinstance(model.predictor, LinearPredictor):
            # Passing a small batch to a thread would take longer than predicting it.
            self._max_cost, worker_thread_count = _MAX_BATCH_COST, 0
        else:
            # A batch leaves cores idle as it ends, or throughout if it is one text. A second batch uses them.
            self._max_cost = min(_MAX_BATCH_COST, _NETWORK_BATCH_COST_PER_THREAD * get_thread_count())
            worker_thread_count = min(2, get_thread_count())
        self._small_queue = JobQueue(model, max_queue, self._max_cost, worker_thread_count, on_batch)
        self._bulk_queue = JobQueue(model, max_queue, 0, _BULK_WORKER_COUNT, on_batch)

    def count_queued_texts(self) -> int:
        return self._small_queue.text_count + self._bulk_queue.text_count

    def plan_request(self, job: Job) -> tuple[JobQueue, list[Job]]:
        """Return the request's queue, and the jobs to submit to it one after another."""
        if job.explain or job.cost > self._max_cost:
            return self._bulk_queue, list(split_job(job, self._max_cost))
        return self._small_queue, [job]
