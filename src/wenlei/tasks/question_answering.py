"""Extractive question answering: at most one span of a passage for each question."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from wenlei.data.dataset import Dataset, Label, Span
from wenlei.metrics import compute_answer_metrics, score_answer
from wenlei.tasks.annotations import Alignment, Annotations
from wenlei.tasks.outputs import Answer, OutputSchema, Predictions
from wenlei.tasks.spans import ScoredSpans, SpanTask

if TYPE_CHECKING:
    from wenlei.text.pipeline import ChunkBatch


class QuestionAnsweringTask(SpanTask):
    """The texts are the passages, and the pairs are the questions. A row's target lists its accepted answers."""

    name = "answers"
    primary_metric = "f1"
    evaluation_fields = ("f1", "exact_match")
    has_classes = False
    has_queries = True
    pair_description = "question"
    output_schema: ClassVar[OutputSchema] = {"prediction": Answer | None, "score": float}

    def decode_spans(
        self,
        texts: Sequence[str],
        chunks: ChunkBatch,
        token_logits: np.ndarray,
        extra_outputs: Sequence[np.ndarray],
        config: dict[str, Any],
    ) -> ScoredSpans:
        from wenlei.tasks.answer_decoding import decode_answers  # Imports the text pipeline.

        return ScoredSpans(*decode_answers(texts, chunks, token_logits, config))

    def format_predictions(self, texts: Sequence[str], scored_spans: ScoredSpans) -> Predictions:
        answers = [
            _format_answer(passage, spans[0]) if spans else None
            for passage, spans in zip(texts, scored_spans.spans, strict=True)
        ]
        return Predictions(answers, np.array([scores[0] for scores in scored_spans.scores]))

    def align_spans(self, predicted: ScoredSpans, dataset: Dataset, classes: Sequence[Label]) -> Alignment:
        """Each row is one annotation on both sides, even if it has no answer."""
        rows = zip(dataset.texts, predicted.spans, dataset.labels or [], strict=True)
        f1_scores, is_exact_match = map(np.array, zip(*(score_answer(*row) for row in rows), strict=True))
        row_indices = np.arange(len(dataset))
        annotations = Annotations(row_indices, np.zeros_like(row_indices), row_indices, is_exact_match, f1_scores)
        return Alignment(annotations, annotations, np.array([scores[0] for scores in predicted.scores]))

    def compute_metrics(
        self, predicted: Sequence[Sequence[Span]], expected: Sequence[Sequence[Span]], texts: Sequence[str]
    ) -> dict[str, float]:
        return compute_answer_metrics(texts, predicted, expected)


def _format_answer(passage: str, span: Span) -> Answer:
    return Answer(text=passage[span.start : span.end], start=span.start, end=span.end)
