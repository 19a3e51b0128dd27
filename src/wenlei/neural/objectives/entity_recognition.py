"""The training objective for named entity recognition: a BIOES tag on the first token of each word."""

from __future__ import annotations

import logging
from typing import NamedTuple

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from wenlei.data.examples import Examples
from wenlei.inference.neural_predictor import NeuralPredictor
from wenlei.neural.architectures.layers import build_attention_mask, gather_positions
from wenlei.neural.heads.entity_recognition import EntityRecognitionModel
from wenlei.neural.objectives.base import Batch, LossOutput, Perturbations
from wenlei.neural.objectives.crf import compute_crf_loss
from wenlei.neural.objectives.token_level import TokenLevelObjective, find_span_tokens
from wenlei.protocols import FitRequest
from wenlei.tasks.entity_decoding import (
    BEGIN,
    END,
    INSIDE,
    OUTSIDE,
    SINGLE,
    build_transition_penalties,
    find_word_starts,
    get_tag_index,
)
from wenlei.text.pipeline import ChunkBatch
from wenlei.utils.ragged import build_padded_indices

logger = logging.getLogger(__name__)

#: The tag of special tokens, and of tokens that continue a word.
_NO_TAG = -1


class EntityTargets(NamedTuple):
    """The tagged tokens of each chunk, without gaps between them, as a CRF requires."""

    #: (chunks, words)
    word_positions: Tensor
    #: (chunks, words)
    tags: Tensor
    #: (chunks,)
    word_counts: Tensor


class EntityRecognitionObjective(TokenLevelObjective[EntityTargets]):
    """The loss is the CRF's negative log-likelihood or, without a CRF, the summed cross-entropy of the tags."""

    model: EntityRecognitionModel

    def __init__(
        self,
        model: EntityRecognitionModel,
        request: FitRequest,
        chunks: ChunkBatch,
        validation_examples: Examples,
        predictor: NeuralPredictor,
    ) -> None:
        super().__init__(model, request, chunks, validation_examples, predictor)
        self.token_tags = _build_token_tags(request, chunks)
        self.transition_penalties = model.to_tensor(build_transition_penalties(model.output_count))

    def build_targets(self, chunk_indices: np.ndarray) -> EntityTargets:
        lengths = self.token_counts[chunk_indices]
        token_tags = self.token_tags[build_padded_indices(self.chunks.offsets[chunk_indices], lengths)]
        is_tagged = (token_tags != _NO_TAG) & (np.arange(token_tags.shape[1]) < lengths[:, None])
        word_counts = is_tagged.sum(1)
        # A stable sort moves the tagged positions to the front, in order.
        word_positions = np.argsort(~is_tagged, axis=1, kind="stable")[:, : max(1, word_counts.max())]
        tags = np.take_along_axis(token_tags, word_positions, 1).clip(0)  # Padding needs a valid tag index.
        return EntityTargets(*map(self.model.to_tensor, (word_positions, tags, word_counts)))

    def compute_loss(self, batch: Batch[EntityTargets], perturbations: Perturbations) -> LossOutput:
        word_positions, tags, word_counts = batch.targets
        token_logits = self.model.compute_token_logits(*batch.inputs[0], perturbations[0])
        emissions = gather_positions(token_logits, word_positions)
        if self.model.has_crf:
            transitions = self.model.compute_transition_scores() + self.transition_penalties
            return LossOutput(compute_crf_loss(emissions, transitions, tags, word_counts))
        word_losses = F.cross_entropy(emissions.transpose(1, 2), tags, reduction="none")
        return LossOutput((word_losses * build_attention_mask(tags, word_counts)).sum(1))


def _build_token_tags(request: FitRequest, chunks: ChunkBatch) -> np.ndarray:
    """Return the tag index of each token in ``chunks``. Of overlapping entities, the longest is kept."""
    sequences = chunks.sequences
    word_starts = np.flatnonzero(find_word_starts(sequences, request.train.texts))
    word_tags = np.full(len(word_starts), OUTSIDE)
    label_indices = {label: index for index, label in enumerate(request.classes)}
    skipped_count = 0
    for row_index, spans in enumerate(request.train.targets):
        for span in sorted(spans, key=lambda span: span.end - span.start, reverse=True):
            start, end = np.searchsorted(word_starts, find_span_tokens(span, sequences, row_index))
            if start == end or (word_tags[start:end] != OUTSIDE).any():
                skipped_count += 1
                continue
            prefixes = [SINGLE] if end - start == 1 else [BEGIN, *[INSIDE] * (end - start - 2), END]
            word_tags[start:end] = get_tag_index(label_indices[span.label], np.array(prefixes))
    if skipped_count:
        logger.warning("Skipped %d entities that overlap a longer entity or lie inside a word.", skipped_count)
    # Special tokens have the source index -1, which selects the extra last element.
    source_tags = np.full(len(sequences.ids) + 1, _NO_TAG)
    source_tags[word_starts] = word_tags
    return source_tags[chunks.source_token_indices]
