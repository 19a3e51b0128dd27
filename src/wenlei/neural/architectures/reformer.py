"""Reformer: Kitaev, Kaiser and Levskaya, "The Efficient Transformer", ICLR 2020. It is trained from scratch."""

from __future__ import annotations

import math

import numpy as np
import torch
import torch.nn.functional as F
import transformers
from pydantic import Field
from torch import Tensor

from wenlei.errors import WenleiError
from wenlei.neural.architectures.embedding_base import EmbeddingNetwork, EmbeddingNetworkSettings
from wenlei.neural.architectures.layers import build_attention_mask, masked_mean, zero_out_padding
from wenlei.neural.devices import fork_random_state
from wenlei.protocols import FitRequest
from wenlei.settings import ArchitectureSetting, PositiveInteger
from wenlei.text.vocabulary import Vocabulary

_ATTENTION_BLOCK_SIZE = 32
_LENGTH_MULTIPLE = 2 * _ATTENTION_BLOCK_SIZE  # LSH needs an even number of buckets.


class ReformerSettings(EmbeddingNetworkSettings):
    """`reformer`"""

    max_length: ArchitectureSetting[int | None] = Field(
        None, ge=_LENGTH_MULTIPLE, le=65_536, multiple_of=_LENGTH_MULTIPLE
    )
    """Fixed input length, a multiple of 64, since padding affects LSH. If unset, it covers 95 % of texts, to 4,096."""
    layers: ArchitectureSetting[PositiveInteger] = 2
    """Number of layers. They alternate between local attention and locality-sensitive hashing (LSH) attention."""
    heads: ArchitectureSetting[PositiveInteger] = 2
    """Number of attention heads."""


class Reformer(EmbeddingNetwork[ReformerSettings]):
    """The ``ReformerModel`` of Transformers on this package's embeddings, followed by mean pooling."""

    Settings = ReformerSettings
    onnx_unsupported_reason = "ONNX cannot express Reformer's LSH attention"
    max_micro_batch_tokens = 16_384

    def __init__(self, settings: ReformerSettings, vocabulary: Vocabulary) -> None:
        super().__init__(settings, vocabulary)
        assert settings.max_length
        self.padded_length = settings.max_length
        hidden_size = self.embedding_size
        if hidden_size < 2 * settings.heads:
            raise WenleiError(
                f"embedding={hidden_size} is too small for heads={settings.heads}. "
                f"Set `embedding` to at least {2 * settings.heads}."
            )
        block_count = self.padded_length // _ATTENTION_BLOCK_SIZE
        config = transformers.ReformerConfig(
            vocab_size=1,
            eos_token_id=None,
            hidden_size=hidden_size,
            num_attention_heads=settings.heads,
            attention_head_size=hidden_size // settings.heads,
            feed_forward_size=2 * hidden_size,
            attn_layers=["lsh" if index % 2 else "local" for index in range(settings.layers)],
            max_position_embeddings=self.padded_length,
            axial_pos_shape=(block_count, _ATTENTION_BLOCK_SIZE),
            axial_pos_embds_dim=(hidden_size // 2, hidden_size - hidden_size // 2),
            axial_norm_std=0.02,
            num_buckets=block_count,
            local_attn_chunk_length=_ATTENTION_BLOCK_SIZE,
            lsh_attn_chunk_length=_ATTENTION_BLOCK_SIZE,
            local_num_chunks_after=1,
            # ReformerModel seeds its dropout from system entropy, which would make training irreproducible.
            hidden_dropout_prob=0.0,
            local_attention_probs_dropout_prob=0.0,
            lsh_attention_probs_dropout_prob=0.0,
            hash_seed=settings.seed,
            use_cache=False,
        )
        self.backbone = transformers.ReformerModel(config)
        self.backbone.get_input_embeddings().requires_grad_(False)  # Unused: encode passes inputs_embeds.
        self.output_size = 2 * hidden_size  # The two streams of the reversible layers are concatenated.

    @classmethod
    def resolve_defaults(cls, settings: ReformerSettings, request: FitRequest, lengths: np.ndarray) -> ReformerSettings:
        rounded_length = _LENGTH_MULTIPLE * max(1, math.ceil(np.percentile(lengths, 95) / _LENGTH_MULTIPLE))
        settings = settings.apply_defaults(max_length=min(4096, rounded_length), learning_rate=1e-3)
        return super().resolve_defaults(settings, request, lengths)

    def encode(self, embeddings: Tensor, ids: Tensor, lengths: Tensor) -> Tensor:
        x = F.pad(zero_out_padding(embeddings, lengths), (0, 0, 0, self.padded_length - ids.shape[1]))
        # ReformerModel reseeds torch on every call, and its custom backward pass does not support autocast.
        with fork_random_state(x.device), torch.autocast(x.device.type, enabled=False):
            output = self.backbone(inputs_embeds=x.float(), attention_mask=build_attention_mask(x, lengths).long())
        return masked_mean(output.last_hidden_state, lengths)
