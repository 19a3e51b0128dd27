"""Prediction with a saved network. One graph encodes chunks, and another classifies a text from its chunk features."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from wenlei.inference.backends import InferenceBackend, create_backend
from wenlei.inference.centroids import Centroids, average_chunk_features
from wenlei.inference.neural_config import CHUNK_GRAPH, DOCUMENT_GRAPH, SENTENCE_ATTENTION_GRAPH, WORD_ATTENTION_GRAPH
from wenlei.protocols import Attribution, ModelArtifact, ModelOutput, NoveltySignal, Predictor, SpanPredictor
from wenlei.tasks import get_classification_task, get_span_task
from wenlei.tasks.spans import ScoredSpans
from wenlei.text.pipeline import SPECIAL_TOKEN_INDEX, ChunkBatch, TextPipeline
from wenlei.text.tokenization import split_into_batches
from wenlei.utils.parallel import get_thread_count
from wenlei.utils.ragged import bucket_by_length, build_padded_indices, sum_segments

logger = logging.getLogger(__name__)

#: Texts are tokenized in batches of this many characters, which bounds memory.
_MAX_BATCH_CHARACTERS = 1 << 18
#: The batch size of the document graph.
_MAX_BATCH_CHUNKS = 2048
# A small request is divided among the threads, in batches that are large enough to pay for the dispatch.
_MIN_TOKENS_PER_THREAD = 128
_PADDING_TOKENS_PER_THREAD = 64
#: ``combine=logsumexp`` pools each class's highest windows with the mean of all windows. Every window then counts, and
#: the dilution of one window does not grow with the text.
POOLED_WINDOW_COUNT = 8


def _pool_window_logits(logits: np.ndarray) -> np.ndarray:
    """Apply ``combine=logsumexp`` to one text's logits (windows, classes), without torch."""
    mean = np.logaddexp.reduce(logits) - np.log(len(logits))
    terms = np.vstack([np.sort(logits, axis=0)[-POOLED_WINDOW_COUNT:], mean])
    return np.logaddexp.reduce(terms) - np.log(len(terms))


class NeuralPredictor(Predictor, SpanPredictor):
    def __init__(self, artifact: ModelArtifact, backend: InferenceBackend | None = None, device: str = "auto") -> None:
        self.config = artifact.config
        self.pipeline = TextPipeline.load(artifact.config["pipeline"], artifact.files)
        self.centroids = Centroids.from_files(artifact.files)
        self._artifact = artifact
        self._backend = backend or create_backend(artifact, device)
        self._process_id = os.getpid()
        # Training passes its own backend, and has already logged truncation.
        # The first stage of a residual encoder's cascade reads the whole text.
        self._has_logged_truncation = backend is not None

    @property
    def backend(self) -> InferenceBackend:
        if self._backend.is_fork_safe or self._process_id == os.getpid():
            return self._backend
        return self._child_process_backend

    @cached_property
    def _child_process_backend(self) -> InferenceBackend:
        return create_backend(self._artifact, "cpu")

    def compute_logits(self, texts: list[str], pairs: list[str] | None) -> ModelOutput:
        logits = np.empty((len(texts), self.config["outputs"]), np.float32)
        has_known_features = np.zeros(len(texts), np.bool_)
        novelty = NoveltySignal.allocate(len(texts))
        for row_slice, chunks in self._iterate_batches(texts, pairs):
            features = self.encode_chunks(chunks)
            logits[row_slice] = self._classify_documents(chunks, features)
            unknown_fractions = self.compute_unknown_fractions(chunks)
            has_known_features[row_slice] = unknown_fractions < 1
            novelty[row_slice, NoveltySignal.UNKNOWN_FRACTION] = unknown_fractions
            if self.centroids is not None:
                distances = self.centroids.compute_distances(average_chunk_features(features, chunks.text_offsets))
                novelty[row_slice, NoveltySignal.CENTROID_DISTANCE] = distances
        return ModelOutput(logits, has_known_features, novelty)

    def compute_unknown_fractions(self, chunks: ChunkBatch) -> np.ndarray:
        """Return the fraction of each text's tokens that are not in the vocabulary, or 1 for a text without tokens."""
        ids, offsets = chunks.sequences.ids[:, 0], chunks.sequences.offsets
        known_counts = sum_segments(ids != self.pipeline.token_encoder.unknown_id, offsets)
        return 1 - known_counts / np.maximum(np.diff(offsets), 1)

    def encode_texts(self, texts: list[str], pairs: list[str] | None) -> np.ndarray:
        """Return the features (texts, feature size), averaged over each text's chunks."""
        batches = (chunks for _, chunks in self._iterate_batches(texts, pairs))
        return np.concatenate(
            [average_chunk_features(self.encode_chunks(batch), batch.text_offsets) for batch in batches]
        )

    def extract_spans(self, texts: list[str], pairs: list[str] | None) -> ScoredSpans:
        task = get_span_task(self.config["task"])
        result = ScoredSpans([], [])
        for row_slice, chunks in self._iterate_batches(texts, pairs, return_offsets=True):
            token_logits = np.empty((len(chunks.ids), self.config["outputs"]), np.float32)
            chunk_lengths = np.diff(chunks.offsets)
            extra_outputs: list[np.ndarray] = []  # They are constants, so every batch returns the same.
            for chunk_indices, outputs in self._run_graph(CHUNK_GRAPH, chunks):
                padded_logits, *extra_outputs = outputs
                positions = np.arange(padded_logits.shape[1])
                is_token = positions < chunk_lengths[chunk_indices, None]
                token_logits[(chunks.offsets[chunk_indices, None] + positions)[is_token]] = padded_logits[is_token]
            decoded = task.decode_spans(texts[row_slice], chunks, token_logits, extra_outputs, self.config)
            result.spans.extend(decoded.spans)
            result.scores.extend(decoded.scores)
        return result

    def encode_chunks(self, chunks: ChunkBatch) -> np.ndarray:
        """Return the features (chunks, feature size)."""
        batches = [(chunk_indices, outputs[0]) for chunk_indices, outputs in self._run_graph(CHUNK_GRAPH, chunks)]
        features = np.empty((len(chunks.offsets) - 1, batches[0][1].shape[1]), np.float32)
        for chunk_indices, batch_features in batches:
            features[chunk_indices] = batch_features
        return features

    def compute_attribution(
        self, text: str, pair: str | None, class_index: int, is_single_label: bool
    ) -> Attribution | None:
        """For hierarchical attention, weight each word by the product of its own and its sentence's attention.

        Attention does not depend on the class, so the sign comes from classifying the word's sentence alone.
        """
        if WORD_ATTENTION_GRAPH not in self.config["methods"]:
            return None
        chunks = self.pipeline([text], return_offsets=True)  # Each chunk is one sentence.
        token_spans = chunks.sequences.spans
        if token_spans is None or (chunks.source_token_indices == SPECIAL_TOKEN_INDEX).any():
            return None
        offsets = chunks.offsets
        features = self.encode_chunks(chunks)
        sentence_attention = self.backend.run_graph(SENTENCE_ATTENTION_GRAPH, features[None], np.array([len(features)]))
        sentence_weights = sentence_attention[0][0]
        task = get_classification_task(self.config["task"])
        signed_weights = np.copysign(
            sentence_weights, task.compute_class_logit(self._classify_single_chunks(features), class_index)
        )
        word_weights = np.empty(len(chunks.ids))
        for chunk_indices, (word_attention,) in self._run_graph(WORD_ATTENTION_GRAPH, chunks):
            for chunk_index, attention in zip(chunk_indices, word_attention, strict=True):
                start, end = offsets[chunk_index], offsets[chunk_index + 1]
                word_weights[start:end] = attention[: end - start] * signed_weights[chunk_index]
        word_spans = token_spans[chunks.source_token_indices]
        sentence_spans = np.stack([word_spans[offsets[:-1], 0], word_spans[offsets[1:] - 1, 1]], axis=1)
        return Attribution(word_spans, word_weights, Attribution(sentence_spans, sentence_weights))

    def _iterate_batches(
        self, texts: list[str], pairs: list[str] | None, return_offsets: bool = False
    ) -> Iterator[tuple[slice, ChunkBatch]]:
        """Yield each batch's rows and chunks. Truncation is logged only once, to avoid flooding a server's log."""
        if not texts:
            return
        for row_slice in split_into_batches(texts, _MAX_BATCH_CHARACTERS):
            chunks = self.pipeline(texts[row_slice], pairs and pairs[row_slice], return_offsets)
            if not self._has_logged_truncation:
                for description in chunks.describe_truncation(self.pipeline.chunking):
                    self._has_logged_truncation = True
                    logger.warning("In one batch, %s", description)
            yield row_slice, chunks

    def _run_graph(self, graph_name: str, chunks: ChunkBatch) -> list[tuple[np.ndarray, list[np.ndarray]]]:
        """Run a graph on batches of chunks of similar length. Return each batch's chunk indices and outputs."""
        backend = self.backend
        tokens_per_thread = len(chunks.ids) // get_thread_count() + _PADDING_TOKENS_PER_THREAD
        max_batch_tokens = min(backend.batch_tokens, max(tokens_per_thread, _MIN_TOKENS_PER_THREAD))
        batches = bucket_by_length(np.diff(chunks.offsets), max_batch_tokens, backend.batch_tokens // 16)
        return backend.map_batches(
            lambda chunk_indices: (chunk_indices, backend.run_graph(graph_name, *chunks.pad_chunks(chunk_indices))),
            batches,
        )

    def _classify_documents(self, chunks: ChunkBatch, features: np.ndarray) -> np.ndarray:
        if self.config.get("single_window_head"):  # A format 1 `head-tail` graph cannot combine windows.
            logits_by_text = np.split(self._classify_single_chunks(features), chunks.text_offsets[1:-1])
            return np.stack([_pool_window_logits(window_logits) for window_logits in logits_by_text])
        chunk_counts = np.diff(chunks.text_offsets)
        logits = np.empty((len(chunk_counts), self.config["outputs"]), np.float32)

        def classify_batch(row_indices: np.ndarray) -> None:
            batch_counts = chunk_counts[row_indices]
            chunk_indices = build_padded_indices(chunks.text_offsets[row_indices], batch_counts)
            logits[row_indices] = self.backend.run_graph(DOCUMENT_GRAPH, features[chunk_indices], batch_counts)[0]

        batches = bucket_by_length(chunk_counts, _MAX_BATCH_CHUNKS, _MAX_BATCH_CHUNKS // 8)
        self.backend.map_batches(classify_batch, batches)
        return logits

    def _classify_single_chunks(self, features: np.ndarray) -> np.ndarray:
        """Return the logits (chunks, classes) with each chunk as a whole document."""
        return self.backend.run_graph(DOCUMENT_GRAPH, features[:, None], np.ones(len(features), np.int64))[0]
