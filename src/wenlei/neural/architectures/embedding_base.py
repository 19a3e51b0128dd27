"""The base of the networks that are trained from scratch: vocabulary, embeddings and data-dependent defaults."""

from __future__ import annotations

from typing import Any, ClassVar, Self, TypeVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from wenlei.neural.architectures.base import Network, get_bigram_ids, get_token_ids
from wenlei.neural.architectures.layers import BidirectionalRNN, CellType
from wenlei.neural.pretrained.embeddings import load_pretrained_vectors
from wenlei.neural.settings import NetworkSettings
from wenlei.neural.training.optimization import SparseEmbedding
from wenlei.neural.training.token_filter import mark_uninformative_tokens
from wenlei.protocols import FitRequest
from wenlei.settings import ArchitectureSetting, PositiveInteger, Proportion
from wenlei.text.token_encoder import TokenEncoder
from wenlei.text.tokenization import Tokenizer
from wenlei.text.vocabulary import MAX_TOKENS, Vocabulary

_BIGRAM_EMBEDDING_SIZE = 32  # Small, because the bigram vocabulary is large.
_RANDOM_EMBEDDING_STD = 0.15
_PRETRAINED_EMBEDDING_STD = 3 * _RANDOM_EMBEDDING_STD
_DEFAULT_MAX_LENGTH = 2048
#: The default number of epochs is the square root of this divided by the number of training tokens.
_EPOCH_SCALE_TOKENS = 22_000_000
#: The default batch size is reduced until a batch has about this many tokens.
_TARGET_BATCH_TOKENS = 16_384


class EmbeddingNetworkSettings(NetworkSettings):
    """Networks trained from scratch: `textcnn`, `dpcnn`, `rcnn`, `han` and `reformer`"""

    words: ArchitectureSetting[bool] = False
    """Segment Chinese into words instead of characters."""
    bigrams: ArchitectureSetting[bool] = True
    """Add to each token's embedding the embedding of the bigram that ends at the token."""
    vocabulary: PositiveInteger = MAX_TOKENS
    """Maximum vocabulary size. The most frequent tokens are kept."""
    embedding: ArchitectureSetting[int | None] = Field(None, ge=1, le=4096)
    """Embedding size. If unset, 64, or 96 for `han` and `filters` for `dpcnn`. `vectors` overrides it."""
    vectors: ArchitectureSetting[str | None] = None
    """Pretrained embeddings: a word2vec, GloVe or fastText text file, or an encoder. If unset, they start random."""
    freeze_vectors: bool = False
    """Do not train the token embeddings when `vectors` is set."""
    embedding_rate: float = Field(0.2, gt=0)
    """Learning rate of the embeddings, which are trained with row-wise Adagrad."""
    token_dropout: Proportion | None = None
    """Fraction of tokens that are masked in training. If unset, 0.15, or 0.05 in distillation."""
    bigram_dropout: Proportion | None = None
    """Fraction of bigrams that are masked in training. If unset, 0.4, or 0.2 in distillation."""
    embedding_dropout: Proportion | None = None
    """Spatial dropout: fraction of embedding channels dropped for a whole text. If unset, 0.5; 0.1 in distillation."""
    robust: ArchitectureSetting[bool] = True
    """Skip rare punctuation, and function words outside a known bigram, unless they predict a class."""


class RecurrentSettings(EmbeddingNetworkSettings):
    """Recurrent networks: `rcnn` and `han`"""

    cell: ArchitectureSetting[CellType] = "gru"
    """Type of the recurrent cell."""
    hidden: ArchitectureSetting[int] = Field(48, ge=1, le=4096)
    """Hidden size of each direction."""
    layers: ArchitectureSetting[PositiveInteger] = 1
    """Number of recurrent layers in each direction."""
    bidirectional: ArchitectureSetting[bool] = True
    """Add a right-to-left RNN."""

    def build_rnn(self, input_size: int, hidden_size: int) -> BidirectionalRNN:
        direction_count = 2 if self.bidirectional else 1
        return BidirectionalRNN(self.cell, input_size, hidden_size, self.layers, direction_count, self.dropout or 0)


SettingsT = TypeVar("SettingsT", bound=EmbeddingNetworkSettings)


class EmbeddingNetwork(Network[SettingsT]):
    """Subclasses set ``output_size`` and implement ``encode``."""

    default_embedding_size: ClassVar[int] = 64

    def __init__(self, settings: SettingsT, vocabulary: Vocabulary) -> None:
        super().__init__()
        assert settings.embedding and settings.embedding_dropout is not None
        self.embedding_size = settings.embedding
        self.id_dropout_rates = torch.tensor([settings.token_dropout, settings.bigram_dropout])
        self.token_embedding = SparseEmbedding(len(vocabulary.tokens) + 1, settings.embedding)
        nn.init.normal_(self.token_embedding.weight, std=_RANDOM_EMBEDDING_STD)
        self.token_embedding.requires_grad_(not (settings.vectors and settings.freeze_vectors))
        self.channel_dropout = nn.Dropout(settings.embedding_dropout)
        self.bigram_embedding = None
        if settings.bigrams:
            self.bigram_embedding = nn.Sequential(
                SparseEmbedding(len(vocabulary.bigrams) + 1, _BIGRAM_EMBEDDING_SIZE, padding_idx=0),
                nn.Linear(_BIGRAM_EMBEDDING_SIZE, settings.embedding, bias=False),
            )

    @classmethod
    def prepare_token_encoder(
        cls, request: FitRequest[SettingsT], initial_encoder: TokenEncoder | None
    ) -> tuple[SettingsT, Vocabulary]:
        settings, train = request.settings, request.train
        vocabulary = initial_encoder or Vocabulary(Tokenizer(words=settings.words))
        assert isinstance(vocabulary, Vocabulary)
        vocabulary = vocabulary.extend_with_texts(train.texts, settings.bigrams, settings.vocabulary)
        if settings.vectors and not initial_encoder:
            vocabulary = load_pretrained_vectors(settings.vectors, vocabulary, train.texts)
            assert vocabulary.vectors is not None
            settings = settings.model_copy(update={"embedding": vocabulary.vectors.shape[1]})
        if settings.robust:
            vocabulary = mark_uninformative_tokens(vocabulary, train, len(request.classes), settings.bigrams)
        return settings.apply_defaults(embedding=cls.default_embedding_size), vocabulary

    @classmethod
    def resolve_defaults(cls, settings: SettingsT, request: FitRequest, lengths: np.ndarray) -> SettingsT:
        token_count = max(np.minimum(lengths, _DEFAULT_MAX_LENGTH).sum(), 1)
        if request.train.teacher_probabilities is not None:  # Strong regularization keeps a student from its teacher.
            settings = settings.apply_defaults(
                label_smoothing=0.0, dropout=0.1, token_dropout=0.05, bigram_dropout=0.2, embedding_dropout=0.1
            )
        return settings.apply_defaults(
            epochs=int(np.clip(np.rint(np.sqrt(_EPOCH_SCALE_TOKENS / token_count)), 2, 30)),
            batch_size=_choose_batch_size(lengths),
            learning_rate=2e-3,
            label_smoothing=0.2,
            dropout=0.2,
            token_dropout=0.15,
            bigram_dropout=0.4,
            embedding_dropout=0.5,
            epsilon=1.0,
            skip_easy=0.0,
            max_length=_DEFAULT_MAX_LENGTH,
            int8=False,
        )

    @classmethod
    def create(
        cls, settings: SettingsT, token_encoder: TokenEncoder, encoder_config: dict[str, Any] | None = None
    ) -> Self:
        assert isinstance(token_encoder, Vocabulary)
        network = cls(settings, token_encoder)
        if token_encoder.vectors is not None:
            vectors = torch.from_numpy(token_encoder.vectors)
            has_vector = vectors.any(1)
            scale = _PRETRAINED_EMBEDDING_STD / vectors[has_vector].std()
            network.token_embedding.weight.data[has_vector] = vectors[has_vector] * scale
        return network

    def embed(self, ids: Tensor) -> Tensor:
        if self.training:  # A dropped token or bigram becomes id 0, which means unknown.
            ids = ids * (torch.rand(ids.shape) >= self.id_dropout_rates).to(ids.device)
        embeddings = self.token_embedding(get_token_ids(ids))
        if self.bigram_embedding:
            embeddings = embeddings + self.bigram_embedding(get_bigram_ids(ids))
        if self.training:  # One mask (chunks, 1, embedding_size) for all positions.
            embeddings = embeddings * self.channel_dropout(torch.ones_like(embeddings[:, :1]))
        return embeddings


def _choose_batch_size(lengths: np.ndarray) -> int:
    """Return 16 to 128: larger for more rows, and smaller for longer texts."""
    size_by_min_rows = {15_000: 128, 4_000: 64, 1_000: 32}
    max_size = next((size for min_rows, size in size_by_min_rows.items() if len(lengths) > min_rows), 16)
    return int(np.clip(_TARGET_BATCH_TOKENS // (lengths.mean() + 1), 16, max_size))
