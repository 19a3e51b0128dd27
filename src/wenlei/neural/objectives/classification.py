"""The training objective for single-label and multi-label classification, with optional distillation."""

from __future__ import annotations

import logging
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from wenlei.data.examples import NO_CLASS, Examples
from wenlei.inference.neural_predictor import NeuralPredictor
from wenlei.neural.heads.classification import ClassificationModel
from wenlei.neural.objectives.base import (
    Batch,
    LossOutput,
    NetworkInput,
    Perturbations,
    TrainingObjective,
    ValidationResult,
)
from wenlei.neural.settings import TrainerSettings
from wenlei.protocols import FitRequest
from wenlei.tasks import get_classification_task
from wenlei.text.pipeline import ChunkBatch
from wenlei.utils.ragged import bucket_by_length, build_padded_indices, compute_offsets, concatenate_ranges, get_lengths

logger = logging.getLogger(__name__)

_UNLIMITED_BUCKET_SIZE = 1 << 30
_MAX_PADDING_CHUNKS = 4096
#: Padding in one forward call is limited to the micro-batch size divided by this.
_PADDING_DIVISOR = 32
_PRIOR_PSEUDOCOUNT = 0.5


class DocumentLayout(NamedTuple):
    """Where to find the chunk features of a group of texts."""

    #: Padded indices (texts, chunks) into the rows of a feature matrix.
    feature_indices: Tensor
    #: (texts,)
    chunk_counts: Tensor


class ClassificationTargets(NamedTuple):
    #: The other fields list the texts in the order of these layouts.
    layouts: list[DocumentLayout]
    #: Class indices (texts,), or an indicator matrix (texts, labels).
    labels: Tensor
    teacher_probabilities: Tensor | None
    base_logits: Tensor | None = None


class ClassificationObjective(TrainingObjective[ClassificationTargets]):
    """An example is a text with all its chunks, so the aggregation of chunks is trained end to end."""

    model: ClassificationModel

    def __init__(
        self,
        model: ClassificationModel,
        request: FitRequest,
        chunks: ChunkBatch,
        validation_examples: Examples,
        predictor: NeuralPredictor,
        frozen_features: np.ndarray | None = None,
    ) -> None:
        """``frozen_features`` (chunks, feature_size) are a frozen encoder's outputs, which replace running it."""
        self.model = model
        self.task = get_classification_task(request.task)
        self.settings: TrainerSettings = request.settings
        self.training_examples = request.train
        self.validation_examples = validation_examples
        self.chunks = chunks
        self.predictor = predictor
        label_counts = self.task.count_classes(request.train.targets, model.output_count)
        self.class_prior = (label_counts + _PRIOR_PSEUDOCOUNT) / (len(request.train) + 2 * _PRIOR_PSEUDOCOUNT)
        if model.is_multilabel and not request.initial_model:
            # Most labels are absent. Starting from the prior saves the steps that would learn that.
            model.output.bias.data.copy_(torch.logit(torch.from_numpy(self.class_prior)))

        if frozen_features is None:
            self.frozen_features = None
            token_counts = np.diff(chunks.offsets[chunks.text_offsets])
        else:
            self.frozen_features = model.to_tensor(frozen_features)
            token_counts = np.diff(chunks.text_offsets)  # An encoded chunk counts as one token.
        self.max_text_tokens = max(2 * model.network.max_micro_batch_tokens, request.settings.max_length)
        if long_text_count := np.count_nonzero(token_counts > self.max_text_tokens):
            logger.info(
                "Each epoch trains on a subset of the chunks of %d very long text(s). Prediction uses all chunks.",
                long_text_count,
            )
        self.token_counts = np.minimum(token_counts, self.max_text_tokens)

    def build_batch(self, example_indices: np.ndarray, rng: np.random.Generator) -> Batch[ClassificationTargets]:
        to_tensor, examples = self.model.to_tensor, self.training_examples
        chunk_indices, chunk_counts = self._select_chunks(example_indices, rng)
        if self.frozen_features is None:
            inputs, feature_indices = self._build_inputs(chunk_indices)
        else:
            inputs, feature_indices = [], chunk_indices

        starts = compute_offsets(chunk_counts)
        buckets = bucket_by_chunk_count(chunk_counts)
        layouts = []
        for bucket in buckets:
            padded_indices = build_padded_indices(starts[bucket], chunk_counts[bucket])
            layouts.append(DocumentLayout(to_tensor(feature_indices[padded_indices]), to_tensor(chunk_counts[bucket])))

        row_indices = example_indices[np.concatenate(buckets)]
        teacher_probabilities = None
        if examples.teacher_probabilities is not None:
            teacher_probabilities = to_tensor(examples.teacher_probabilities[row_indices].astype(np.float32))
        base_logits = None if examples.base_logits is None else to_tensor(examples.base_logits[row_indices])
        labels = to_tensor(examples.targets[row_indices])
        targets = ClassificationTargets(layouts, labels, teacher_probabilities, base_logits)
        return Batch(inputs, to_tensor(examples.weights[row_indices]), targets)

    def compute_loss(self, batch: Batch[ClassificationTargets], perturbations: Perturbations) -> LossOutput:
        model = self.model
        layouts, labels, teacher_probabilities, base_logits = batch.targets
        chunk_features = self.frozen_features
        if chunk_features is None:
            inputs = zip(batch.inputs, perturbations, strict=True)
            chunk_features = torch.cat([model.encode_chunks(*chunks, perturbation) for chunks, perturbation in inputs])
        outputs = [
            model.compute_document_outputs(F.embedding(feature_indices, chunk_features), chunk_counts)
            for feature_indices, chunk_counts in layouts
        ]
        logits, features = map(torch.cat, zip(*outputs, strict=True))
        if base_logits is not None:
            logits = logits + base_logits
        losses = compute_classification_losses(
            logits, labels, teacher_probabilities, self.settings, model.is_multilabel
        )
        return LossOutput(losses, logits, features, None if model.is_multilabel else labels)

    def compute_validation_metrics(self) -> ValidationResult:
        """Select by the loss after calibration, which is less noisy than accuracy on a small validation set."""
        examples = self.validation_examples
        logits = self.predictor.compute_logits(examples.texts, examples.pairs).logits
        if examples.base_logits is not None:
            logits = logits + examples.base_logits
        scaling = self.task.fit_scaling(logits, examples.targets, examples.weights, self.class_prior)
        logits, loss = scaling.apply(logits), float(scaling.loss)
        score = self.task.compute_metrics(self.task.predict_targets(logits), examples.targets)[self.task.primary_metric]
        return ValidationResult(-loss, {"dev_loss": loss, "dev_score": score})

    def _build_inputs(self, chunk_indices: np.ndarray) -> tuple[list[NetworkInput], np.ndarray]:
        """Return the chunks bucketed by length, and the row of each chunk in the concatenated outputs."""
        lengths = self.chunks.offsets[chunk_indices + 1] - self.chunks.offsets[chunk_indices]
        max_padding_tokens = self.model.max_micro_batch_tokens // _PADDING_DIVISOR
        buckets = bucket_by_length(lengths, _UNLIMITED_BUCKET_SIZE, max_padding_tokens)
        inputs = [
            NetworkInput(*map(self.model.to_tensor, self.chunks.pad_chunks(chunk_indices[bucket])))
            for bucket in buckets
        ]
        return inputs, np.argsort(np.concatenate(buckets))

    def _select_chunks(self, row_indices: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices of the chunks to train on, and their count for each text."""
        starts = self.chunks.text_offsets[row_indices]
        counts = self.chunks.text_offsets[row_indices + 1] - starts
        if self.frozen_features is not None or (self.token_counts[row_indices] < self.max_text_tokens).all():
            return concatenate_ranges(starts, counts), counts
        selections = [
            start + self._subsample_chunks(start, count, rng) for start, count in zip(starts, counts, strict=True)
        ]
        return np.concatenate(selections), get_lengths(selections)

    def _subsample_chunks(self, first_chunk_index: int, chunk_count: int, rng: np.random.Generator) -> np.ndarray:
        """Return the positions, within one text, of as many chunks as fit in ``max_text_tokens``.

        The chunks are random, except under ``max`` and ``logsumexp``. There the highest logits dominate the result,
        so a forward pass finds the chunks that have them.
        """
        offsets = self.chunks.offsets[first_chunk_index : first_chunk_index + chunk_count + 1]
        sample_size = max(1, chunk_count * self.max_text_tokens // (offsets[-1] - offsets[0]))
        if sample_size >= chunk_count:
            return np.arange(chunk_count)
        if self.model.aggregation not in ("max", "logsumexp") or self.model.network.document_encoder:
            return np.sort(rng.choice(chunk_count, sample_size, replace=False))
        with torch.no_grad():
            features = self.predictor.encode_chunks(self.chunks._replace(offsets=offsets))
            logits = self.model.output(self.model.to_tensor(features))
            gaps_to_maximum = (logits.amax(0) - logits).amin(1).cpu().numpy()  # Zero for the top chunk of any label.
        tie_breakers = rng.random(chunk_count)
        return np.sort(np.lexsort((tie_breakers, gaps_to_maximum))[:sample_size])


def bucket_by_chunk_count(chunk_counts: np.ndarray) -> list[np.ndarray]:
    """Group the indices of texts with similar chunk counts, so that a long text does not pad the short ones."""
    return bucket_by_length(chunk_counts, _UNLIMITED_BUCKET_SIZE, _MAX_PADDING_CHUNKS)


def compute_classification_losses(
    logits: Tensor, labels: Tensor, teacher_probabilities: Tensor | None, settings: TrainerSettings, is_multilabel: bool
) -> Tensor:
    """Return the cross-entropy of each row, combined with the distillation loss if there is a teacher.

    ``teacher_probabilities`` are already softened by the temperature. An unlabelled row trains on them alone.
    """
    if is_multilabel:
        targets = labels.float() if teacher_probabilities is None else teacher_probabilities
        return F.binary_cross_entropy_with_logits(logits, targets, reduction="none").sum(1)
    label_losses = F.cross_entropy(
        logits, labels, ignore_index=NO_CLASS, reduction="none", label_smoothing=settings.label_smoothing or 0.0
    )
    if teacher_probabilities is None:
        return label_losses
    temperature = settings.temperature
    divergences = F.kl_div((logits / temperature).log_softmax(1), teacher_probabilities, reduction="none").sum(1)
    teacher_weights = torch.where(labels == NO_CLASS, 1.0, settings.teacher_weight)
    return (1 - settings.teacher_weight) * label_losses + teacher_weights * temperature**2 * divergences
