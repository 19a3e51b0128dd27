"""The base class of objectives that predict spans: entity recognition and question answering."""

from __future__ import annotations

from abc import abstractmethod

import numpy as np

from wenlei.data.dataset import Span
from wenlei.data.examples import Examples
from wenlei.inference.neural_predictor import NeuralPredictor
from wenlei.neural.heads.token_level import TokenLevelModel
from wenlei.neural.objectives.base import Batch, NetworkInput, TargetsT, TrainingObjective, ValidationResult
from wenlei.protocols import FitRequest
from wenlei.tasks import get_span_task
from wenlei.text.pipeline import ChunkBatch
from wenlei.text.token_encoder import TokenSequences


class TokenLevelObjective(TrainingObjective[TargetsT]):
    """An example is one chunk of a text. The selection score is the task's primary metric."""

    def __init__(
        self,
        model: TokenLevelModel,
        request: FitRequest,
        chunks: ChunkBatch,
        validation_examples: Examples,
        predictor: NeuralPredictor,
    ) -> None:
        self.model = model
        self.task = get_span_task(request.task)
        self.chunks = chunks
        self.validation_examples = validation_examples
        self.predictor = predictor
        self.token_counts = np.diff(chunks.offsets)
        self.chunk_weights = np.repeat(request.train.weights, np.diff(chunks.text_offsets))

    def build_batch(self, example_indices: np.ndarray, rng: np.random.Generator) -> Batch[TargetsT]:
        network_input = NetworkInput(*map(self.model.to_tensor, self.chunks.pad_chunks(example_indices)))
        weights = self.model.to_tensor(self.chunk_weights[example_indices])
        return Batch([network_input], weights, self.build_targets(example_indices))

    def compute_validation_metrics(self) -> ValidationResult:
        score = self.task.evaluate_predictor(self.predictor, self.validation_examples)[self.task.primary_metric]
        return ValidationResult(score, {"dev_score": score})

    @abstractmethod
    def build_targets(self, chunk_indices: np.ndarray) -> TargetsT:
        """Return the targets of these chunks, on the model's device."""


def find_span_tokens(span: Span, sequences: TokenSequences, row_index: int) -> tuple[int, int]:
    """Return the half-open range of the tokens that overlap ``span``, as indices into ``sequences.ids``."""
    assert sequences.spans is not None
    row_start, row_end = sequences.offsets[row_index : row_index + 2]
    character_starts, character_ends = sequences.spans[row_start:row_end].T
    return (
        row_start + np.searchsorted(character_ends, span.start, side="right"),
        row_start + np.searchsorted(character_starts, span.end),
    )
