"""The training objective for masked language modeling, with optional next sentence prediction."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from wenlei.neural.heads.masked_language_modeling import MaskedLanguageModel
from wenlei.neural.objectives.base import (
    Batch,
    LossOutput,
    NetworkInput,
    Perturbations,
    TrainingObjective,
    ValidationResult,
)
from wenlei.neural.objectives.pretraining_corpus import IGNORE_INDEX, NO_WORD, SegmentPair, TokenizedCorpus, TokenMasker
from wenlei.text.token_encoder import FIRST_TEXT, SECOND_TEXT
from wenlei.utils.ragged import build_padded_indices, compute_offsets, get_lengths

_VALIDATION_BATCH_SIZE = 16


class MaskedLanguageTargets(NamedTuple):
    #: (examples, time)
    token_ids: Tensor
    #: (examples,)
    next_sentence_labels: Tensor


class MaskedLanguageObjective(TrainingObjective[MaskedLanguageTargets]):
    """An example is one chunk of the corpus. It is masked differently in each epoch."""

    model: MaskedLanguageModel

    def __init__(
        self,
        model: MaskedLanguageModel,
        training_corpus: TokenizedCorpus,
        validation_corpus: TokenizedCorpus,
        masker: TokenMasker,
        autocast: Callable[[], AbstractContextManager[object]],
    ) -> None:
        self.model = model
        self.training_corpus = training_corpus
        self.masker = masker
        self._autocast = autocast
        self._templates = {is_pair: training_corpus.token_encoder.get_template(is_pair) for is_pair in (False, True)}
        self.token_counts = training_corpus.chunks.lengths + 2  # With [CLS] and [SEP].
        # The validation masks are fixed, so that the losses of different evaluations are comparable.
        rng = np.random.default_rng(0)
        length_order = np.argsort(validation_corpus.chunks.lengths)
        self._validation_batches = [
            self._build_corpus_batch(validation_corpus, chunk_indices, rng)
            for chunk_indices in np.array_split(length_order, math.ceil(len(length_order) / _VALIDATION_BATCH_SIZE))
        ]

    def build_batch(self, example_indices: np.ndarray, rng: np.random.Generator) -> Batch[MaskedLanguageTargets]:
        return self._build_corpus_batch(self.training_corpus, example_indices, rng)

    def compute_loss(self, batch: Batch[MaskedLanguageTargets], perturbations: Perturbations) -> LossOutput:
        token_losses, hidden_states = self._compute_token_losses(batch, perturbations[0])
        if self.model.predicts_next_sentence:
            logits = self.model.compute_next_sentence_logits(hidden_states)
            labels = batch.targets.next_sentence_labels
            next_sentence_losses = F.cross_entropy(logits, labels, ignore_index=IGNORE_INDEX, reduction="none")
        else:
            next_sentence_losses = torch.zeros_like(batch.weights)
        # The masked-token loss is a mean over tokens, not examples, so each example gets the batch's mean.
        return LossOutput(token_losses.mean() + next_sentence_losses)

    @torch.no_grad()
    def compute_validation_metrics(self) -> ValidationResult:
        with self._autocast():
            token_losses = [self._compute_token_losses(batch, None)[0] for batch in self._validation_batches]
            loss = float(torch.cat(token_losses).mean())
        return ValidationResult(-loss, {"dev_loss": loss})

    def _compute_token_losses(
        self, batch: Batch[MaskedLanguageTargets], perturbation: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Return the loss of each predicted token, and the last hidden states (examples, time, hidden_size)."""
        model, target_ids = self.model, batch.targets.token_ids
        ids, lengths = batch.inputs[0]
        hidden_states = model.network.compute_hidden_states(model.embed_tokens(ids, perturbation), ids, lengths)[-1]
        # Projecting only the predicted tokens onto the vocabulary saves a fifth of the work.
        is_predicted = target_ids != IGNORE_INDEX
        logits = model.vocabulary_head(hidden_states[is_predicted]).float()
        return F.cross_entropy(logits, target_ids[is_predicted], reduction="none"), hidden_states

    def _build_corpus_batch(
        self, corpus: TokenizedCorpus, chunk_indices: np.ndarray, rng: np.random.Generator
    ) -> Batch[MaskedLanguageTargets]:
        examples, next_sentence_labels = [], []
        for chunk_index in chunk_indices:
            if self.model.predicts_next_sentence:
                segments = corpus.sample_segment_pair(chunk_index, rng)
            else:
                segments = corpus.get_single_segment(chunk_index)
            token_ids, word_ids, segment_ids = self._apply_template(corpus, segments).T
            input_ids, target_ids = self.masker.mask_tokens(token_ids, word_ids, rng)
            examples.append(np.column_stack([input_ids, segment_ids, target_ids]))
            next_sentence_labels.append(segments.next_sentence_label)
        to_tensor, lengths = self.model.to_tensor, get_lengths(examples)
        # Padding repeats an example's final special token, whose target is IGNORE_INDEX.
        padded = np.concatenate(examples).astype(np.int64)[build_padded_indices(compute_offsets(lengths)[:-1], lengths)]
        network_input = NetworkInput(to_tensor(padded[:, :, :2]), to_tensor(lengths))
        targets = MaskedLanguageTargets(to_tensor(padded[:, :, 2]), to_tensor(np.array(next_sentence_labels)))
        return Batch([network_input], to_tensor(np.ones(len(examples), np.float32)), targets)

    def _apply_template(self, corpus: TokenizedCorpus, segments: SegmentPair) -> np.ndarray:
        """Add the special tokens. Return (tokens, 3): the token id, word id and segment id of each token."""
        indices_by_placeholder = {FIRST_TEXT: segments.first, SECOND_TEXT: segments.second}
        parts = []
        for template_id, segment_id in self._templates[segments.second is not None]:
            indices = indices_by_placeholder.get(template_id)
            if indices is None:
                parts.append(np.array([[template_id, NO_WORD, segment_id]]))
            else:
                segment_ids = np.full(len(indices), segment_id)
                parts.append(np.column_stack([corpus.token_ids[indices], corpus.word_ids[indices], segment_ids]))
        return np.concatenate(parts)
