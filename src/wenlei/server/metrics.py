"""The Prometheus metrics of ``/metrics``. They contain no input texts and no class labels."""

from __future__ import annotations

from functools import cache

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_LATENCY_BUCKETS_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 30)
_BATCH_SIZE_BUCKETS = tuple(2**exponent for exponent in range(11))


class ServerMetrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        request_counter = Counter("wenlei_requests", "Requests to /predict.", ["status"], registry=registry)
        self._get_request_counter = cache(request_counter.labels)
        self._latency = Histogram(
            "wenlei_request_seconds", "Request latency.", buckets=_LATENCY_BUCKETS_SECONDS, registry=registry
        )
        self.batch_texts = Histogram(
            "wenlei_batch_texts", "Texts per model call.", buckets=_BATCH_SIZE_BUCKETS, registry=registry
        )
        self.queued_texts = Gauge("wenlei_queued_texts", "Texts in unfinished requests.", registry=registry)

    def record_request(self, status_code: int, latency_seconds: float) -> None:
        self._get_request_counter(status_code).inc()
        self._latency.observe(latency_seconds)
