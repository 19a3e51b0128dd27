"""Named entity recognition: any number of typed spans in each text."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from wenlei.data.dataset import Dataset, Label, Span
from wenlei.data.examples import get_label_key
from wenlei.metrics import compute_entity_metrics
from wenlei.tasks.annotations import Alignment, AnnotationKeys, match_annotations
from wenlei.tasks.outputs import Entity, OutputSchema, Predictions
from wenlei.tasks.spans import ScoredSpans, SpanTask

if TYPE_CHECKING:
    from wenlei.text.pipeline import ChunkBatch


class EntityRecognitionTask(SpanTask):
    """Entities do not overlap, and are decoded from BIOES tags."""

    name = "entities"
    primary_metric = "f1"
    evaluation_fields = ("f1", "macro_f1", "precision", "recall", "classes", "confusions")
    output_schema: ClassVar[OutputSchema] = {"prediction": list[Entity], "score": list[float]}

    def decode_spans(
        self,
        texts: Sequence[str],
        chunks: ChunkBatch,
        token_logits: np.ndarray,
        extra_outputs: Sequence[np.ndarray],
        config: dict[str, Any],
    ) -> ScoredSpans:
        from wenlei.tasks.entity_decoding import decode_entities  # Imports the text pipeline.

        (transitions,) = extra_outputs
        return ScoredSpans(*decode_entities(texts, chunks, token_logits, transitions, config))

    def format_predictions(self, texts: Sequence[str], scored_spans: ScoredSpans) -> Predictions:
        entities = [
            [Entity(text=text[start:end], label=label, start=start, end=end) for start, end, label in spans]
            for text, spans in zip(texts, scored_spans.spans, strict=True)
        ]
        return Predictions(entities, scored_spans.scores)

    def align_spans(self, predicted: ScoredSpans, dataset: Dataset, classes: Sequence[Label]) -> Alignment:
        class_indices = {get_label_key(label): index for index, label in enumerate(classes)}
        slot_ids: dict[tuple[int, int, int], int] = {}

        def build_keys(spans_by_row: Sequence[Sequence[Span]]) -> AnnotationKeys:
            keys = []
            for row_index, spans in enumerate(spans_by_row):
                for span in spans:
                    slot_id = slot_ids.setdefault((row_index, span.start, span.end), len(slot_ids))
                    keys.append((row_index, class_indices[get_label_key(span.label)], slot_id))
            return AnnotationKeys(*np.array(keys, np.int64).reshape(-1, 3).T)

        confidence = np.fromiter(chain.from_iterable(predicted.scores), float)
        return match_annotations(
            build_keys(predicted.spans), build_keys(dataset.labels or []), confidence, len(classes)
        )

    def compute_metrics(
        self, predicted: Sequence[Sequence[Span]], expected: Sequence[Sequence[Span]], texts: Sequence[str]
    ) -> dict[str, float]:
        return compute_entity_metrics(predicted, expected)
