"""The training objective for extractive question answering: the start and end of the answer in each chunk."""

from __future__ import annotations

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from wenlei.data.examples import Examples
from wenlei.inference.neural_predictor import NeuralPredictor
from wenlei.neural.architectures.layers import build_padding_bias
from wenlei.neural.heads.question_answering import QuestionAnsweringModel
from wenlei.neural.objectives.base import Batch, LossOutput, Perturbations
from wenlei.neural.objectives.token_level import TokenLevelObjective, find_span_tokens
from wenlei.protocols import FitRequest
from wenlei.text.pipeline import ChunkBatch

# The decoder limits answers to this percentile of the training answers' lengths, but allows at least 30 tokens.
_ANSWER_LENGTH_PERCENTILE = 99
_MIN_ANSWER_LENGTH_LIMIT = 30


class QuestionAnsweringObjective(TokenLevelObjective[Tensor]):
    """The targets are the answer's start and end positions (chunks, 2)."""

    model: QuestionAnsweringModel

    def __init__(
        self,
        model: QuestionAnsweringModel,
        request: FitRequest,
        chunks: ChunkBatch,
        validation_examples: Examples,
        predictor: NeuralPredictor,
    ) -> None:
        super().__init__(model, request, chunks, validation_examples, predictor)
        self.answer_positions = _find_answer_positions(request.train, chunks)

    def build_targets(self, chunk_indices: np.ndarray) -> Tensor:
        return self.model.to_tensor(self.answer_positions[chunk_indices])

    def compute_loss(self, batch: Batch[Tensor], perturbations: Perturbations) -> LossOutput:
        ids, lengths = batch.inputs[0]
        logits = self.model.compute_token_logits(ids, lengths, perturbations[0])
        logits = logits + build_padding_bias(ids.float(), lengths)
        return LossOutput(F.cross_entropy(logits, batch.targets, reduction="none").mean(1))

    @staticmethod
    def estimate_decoder_parameters(examples: Examples, chunks: ChunkBatch) -> dict[str, int | bool]:
        """Return the maximum answer length in tokens, and whether a question can be unanswerable."""
        starts, ends = _find_answer_positions(examples, chunks).T
        length_limit = int(np.percentile(ends - starts + 1, _ANSWER_LENGTH_PERCENTILE))
        return {
            "longest_answer": max(_MIN_ANSWER_LENGTH_LIMIT, length_limit),
            "may_lack_answer": not all(examples.targets),
        }


def _find_answer_positions(examples: Examples, chunks: ChunkBatch) -> np.ndarray:
    """Return the first and last token (chunks, 2) of the answer, or (0, 0) if a chunk lacks any part of it."""
    positions = np.zeros((len(chunks.offsets) - 1, 2), np.int64)
    for row_index, answers in enumerate(examples.targets):
        if not answers:
            continue
        start, end = find_span_tokens(answers[0], chunks.sequences, row_index)
        for chunk_index in range(*chunks.text_offsets[row_index : row_index + 2]):
            source_indices = chunks.source_token_indices[chunks.offsets[chunk_index] : chunks.offsets[chunk_index + 1]]
            answer_positions = np.flatnonzero((source_indices >= start) & (source_indices < end))
            if 0 < len(answer_positions) == end - start:
                positions[chunk_index] = answer_positions[0], answer_positions[-1]
    return positions
