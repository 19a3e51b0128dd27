"""The head for single-label and multi-label classification."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from wenlei.inference.neural_config import CHUNK_GRAPH, DOCUMENT_GRAPH, SENTENCE_ATTENTION_GRAPH
from wenlei.inference.neural_predictor import POOLED_WINDOW_COUNT
from wenlei.neural.architectures.base import Network
from wenlei.neural.architectures.layers import MASK_VALUE, build_padding_bias, masked_max, masked_mean
from wenlei.neural.heads.base import TaskModel
from wenlei.neural.settings import TrainerSettings

#: The mean probability counts for less than one vote, so it only breaks ties.
_TIE_BREAK_WEIGHT = 0.5
_LOG_EPSILON = 1e-6


class ClassificationModel(TaskModel):
    """Encodes each chunk of a text, then combines the chunks into one row of logits."""

    def __init__(self, network: Network, settings: TrainerSettings, label_count: int, is_multilabel: bool) -> None:
        super().__init__(network)
        self.output_count = label_count
        self.is_multilabel = is_multilabel
        #: The ``combine`` setting, or None if each text is truncated to one chunk.
        self.aggregation = None if settings.truncates_text else settings.combine
        self.graph_names = (CHUNK_GRAPH, DOCUMENT_GRAPH, *network.extra_graphs)
        if network.document_encoder:
            self.graph_names += (SENTENCE_ATTENTION_GRAPH,)
        self.dropout = nn.Dropout(settings.dropout or 0.0)
        self.output = nn.Linear((network.document_encoder or network).output_size, label_count)

    def encode_chunks(self, ids: Tensor, lengths: Tensor, perturbation: Tensor | None = None) -> Tensor:
        """Return features (chunks, feature_size) for ``ids`` (chunks, time, 2)."""
        return self.network.encode(self.embed_tokens(ids, perturbation), ids, lengths).float()

    def classify_documents(self, chunk_features: Tensor, chunk_counts: Tensor) -> Tensor:
        """Return logits (texts, labels) for padded ``chunk_features`` (texts, chunks, feature_size)."""
        return self.compute_document_outputs(chunk_features, chunk_counts)[0]

    def compute_document_outputs(self, chunk_features: Tensor, chunk_counts: Tensor) -> tuple[Tensor, Tensor]:
        """Return logits (texts, labels) and document features (texts, feature_size)."""
        if self.network.document_encoder:
            document_features = self.network.document_encoder(chunk_features, chunk_counts)
            return self._compute_logits(document_features), document_features
        if self.aggregation is None:
            document_features = chunk_features[:, 0]
            return self._compute_logits(document_features), document_features
        aggregation = get_differentiable_aggregation(self.aggregation) if self.training else self.aggregation
        chunk_logits = self._compute_logits(chunk_features)
        logits = aggregate_chunk_logits(chunk_logits, chunk_counts, aggregation, self.is_multilabel)
        return logits, masked_mean(chunk_features, chunk_counts)

    def compute_word_attention(self, ids: Tensor, lengths: Tensor) -> Tensor:
        """Return attention weights (chunks, time). Only a network that lists this graph has them."""
        return self.network.compute_word_attention(ids, lengths)  # type: ignore[operator]

    def compute_sentence_attention(self, chunk_features: Tensor, chunk_counts: Tensor) -> Tensor:
        """Return the document encoder's attention weights (texts, chunks)."""
        assert self.network.document_encoder
        return self.network.document_encoder.attend(chunk_features, chunk_counts)[1]

    def _compute_logits(self, features: Tensor) -> Tensor:
        return self.output(self.dropout(features)).float()


def get_differentiable_aggregation(aggregation: str) -> str:
    """Return the aggregation to train with. Votes have no gradient, so they are replaced by the mean."""
    return "mean" if aggregation == "vote" else aggregation


def aggregate_chunk_logits(logits: Tensor, chunk_counts: Tensor, aggregation: str, is_multilabel: bool) -> Tensor:
    """Reduce padded ``logits`` (texts, chunks, labels) to (texts, labels). ``aggregation`` is a ``combine`` value."""
    if aggregation == "max":
        return masked_max(logits, chunk_counts)
    if aggregation == "logsumexp":
        return _aggregate_by_logsumexp(logits, chunk_counts)
    if aggregation == "mean":
        return _aggregate_by_mean_probability(logits, chunk_counts, is_multilabel)
    return _aggregate_by_vote(logits, chunk_counts, is_multilabel)


def _aggregate_by_logsumexp(logits: Tensor, chunk_counts: Tensor) -> Tensor:
    """A smooth maximum, and the identity for equal chunks: log-mean-exp of the top chunks and the mean of all."""
    logits = logits + build_padding_bias(logits, chunk_counts)
    counts = chunk_counts.view(-1, 1, 1).float()
    # `topk` needs at least POOLED_WINDOW_COUNT chunks.
    padded_logits = F.pad(logits, (0, 0, 0, POOLED_WINDOW_COUNT), value=MASK_VALUE)
    top_logits = padded_logits.topk(POOLED_WINDOW_COUNT, 1).values
    terms = torch.cat([top_logits, logits.logsumexp(1, keepdim=True) - counts.log()], 1)
    term_counts = counts.clamp(max=POOLED_WINDOW_COUNT) + 1
    return (terms - term_counts.log()).logsumexp(1)


def _aggregate_by_mean_probability(logits: Tensor, chunk_counts: Tensor, is_multilabel: bool) -> Tensor:
    """Return the log (single-label) or the log-odds (multi-label) of the chunks' mean probability."""
    padding_bias = build_padding_bias(logits, chunk_counts)
    if is_multilabel:
        log_positive = (-F.softplus(-logits) + padding_bias).logsumexp(1)
        log_negative = (-F.softplus(logits) + padding_bias).logsumexp(1)
        return log_positive - log_negative
    return (logits.log_softmax(2) + padding_bias).logsumexp(1) - chunk_counts.unsqueeze(1).float().log()


def _aggregate_by_vote(logits: Tensor, chunk_counts: Tensor, is_multilabel: bool) -> Tensor:
    """Return the log (single-label) or the log-odds (multi-label) of each label's fraction of the votes."""
    mean_logits = _aggregate_by_mean_probability(logits, chunk_counts, is_multilabel)
    if is_multilabel:
        votes, mean_probabilities = logits > 0, mean_logits.sigmoid()
    else:
        votes, mean_probabilities = logits == logits.amax(2, keepdim=True), mean_logits.exp()
    counts = chunk_counts.unsqueeze(1)
    vote_counts = masked_mean(votes.float(), chunk_counts) * counts + _TIE_BREAK_WEIGHT * mean_probabilities
    total_votes = counts + _TIE_BREAK_WEIGHT
    denominator = total_votes - vote_counts if is_multilabel else total_votes
    return (vote_counts + _LOG_EPSILON).log() - (denominator + _LOG_EPSILON).log()
