"""The interface of the tasks that extract spans from a text."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from wenlei.data.dataset import Dataset, Label, Span
from wenlei.data.examples import Examples, get_label_key
from wenlei.tasks.annotations import Alignment
from wenlei.tasks.base import Task
from wenlei.tasks.outputs import Predictions

if TYPE_CHECKING:
    from wenlei.protocols import SpanPredictor
    from wenlei.text.pipeline import ChunkBatch


class ScoredSpans(NamedTuple):
    """The spans of each text, and their scores. An unanswerable question has no span and one score."""

    spans: list[list[Span]]
    scores: list[list[float]]


class SpanTask(Task):
    """Targets are an object array (rows,) of lists of ``Span``."""

    window_overlap = 1 / 3

    def flatten_labels(self, labels: Iterable[Any]) -> Iterable[Label]:
        return (span.label for span in chain.from_iterable(labels))

    def get_class_key(self, label: Label) -> str:
        return get_label_key(label)  # Spans store their labels unencoded, so spellings cannot be merged.

    def encode_targets(self, labels: Sequence[Any], classes: Sequence[Label]) -> np.ndarray:
        return np.fromiter(labels, object, len(labels))

    def compute_strata(self, targets: np.ndarray) -> np.ndarray:
        return np.zeros(len(targets), np.int64)

    def find_new_class_rows(self, targets: np.ndarray, known_classes: Sequence[Label]) -> np.ndarray:
        known = set(known_classes)
        return np.array([any(span.label not in known for span in spans) for spans in targets], np.bool_)

    def serialize_targets(self, targets: np.ndarray) -> bytes:
        return repr(targets.tolist()).encode()

    @abstractmethod
    def decode_spans(
        self,
        texts: Sequence[str],
        chunks: ChunkBatch,
        token_logits: np.ndarray,
        extra_outputs: Sequence[np.ndarray],
        config: dict[str, Any],
    ) -> ScoredSpans:
        """Decode ``token_logits`` (tokens of all chunks, outputs). ``extra_outputs`` are the graph's other outputs."""

    @abstractmethod
    def format_predictions(self, texts: Sequence[str], scored_spans: ScoredSpans) -> Predictions:
        """Return ``scored_spans`` with the types of ``output_schema``."""

    @abstractmethod
    def compute_metrics(
        self, predicted: Sequence[Sequence[Span]], expected: Sequence[Sequence[Span]], texts: Sequence[str]
    ) -> dict[str, float]:
        """Return the metrics of ``Manifest.scores``, with ``primary_metric`` first."""

    @abstractmethod
    def align_spans(self, predicted: ScoredSpans, dataset: Dataset, classes: Sequence[Label]) -> Alignment:
        """Match ``predicted`` with the labels of ``dataset``. ``classes`` includes the classes of both."""

    def evaluate_predictor(self, predictor: SpanPredictor, examples: Examples) -> dict[str, float]:
        """Return ``compute_metrics`` for the spans that ``predictor`` extracts from ``examples``."""
        predicted, _ = predictor.extract_spans(examples.texts, examples.pairs)
        return self.compute_metrics(predicted, examples.targets.tolist(), examples.texts)
