"""Longformer: Beltagy, Peters and Cohan, "The Long-Document Transformer", 2020.

The checkpoint is a Longformer, or a BERT or RoBERTa that is converted. The forward pass is in ``bert_forward``.
"""

from __future__ import annotations

import numpy as np
import torch
import transformers
from pydantic import Field
from transformers import PreTrainedConfig, PreTrainedModel

from wenlei.errors import WenleiError
from wenlei.neural.architectures.bert import MAX_SUPPORTED_LENGTH, Bert
from wenlei.neural.architectures.encoder_settings import BertSettings
from wenlei.neural.pretrained.bert_forward import SUPPORTED_MODEL_TYPES
from wenlei.neural.pretrained.loading import get_position_offset
from wenlei.protocols import FitRequest
from wenlei.settings import ArchitectureSetting

_COPIED_CONFIG_KEYS = (
    "vocab_size",
    "hidden_size",
    "num_hidden_layers",
    "num_attention_heads",
    "intermediate_size",
    "hidden_act",
    "layer_norm_eps",
    "type_vocab_size",
    "pad_token_id",
)
_POSITION_EMBEDDINGS_KEY = "embeddings.position_embeddings.weight"


class LongformerSettings(BertSettings):
    """`longformer`"""

    max_length: ArchitectureSetting[int | None] = Field(None, ge=8, le=MAX_SUPPORTED_LENGTH)
    """Maximum input length, in tokens. If unset, 4,096, or a Longformer checkpoint's limit if that is lower."""
    window: ArchitectureSetting[int] = Field(128, ge=2, le=4096, multiple_of=2)
    """Attention window of a converted encoder, half on each side of a token. `[CLS]` has global attention."""


class Longformer(Bert[LongformerSettings]):
    Settings = LongformerSettings
    default_max_length = 4096

    @classmethod
    def resolve_defaults(
        cls, settings: LongformerSettings, request: FitRequest, lengths: np.ndarray
    ) -> LongformerSettings:
        return super().resolve_defaults(settings.apply_defaults(pooling="cls"), request, lengths)

    @classmethod
    def get_max_length(cls, config: PreTrainedConfig) -> int:
        return super().get_max_length(config) if config.model_type == "longformer" else MAX_SUPPORTED_LENGTH

    @classmethod
    def load_pretrained_backbone(cls, settings: LongformerSettings) -> PreTrainedModel:
        backbone = super().load_pretrained_backbone(settings)
        if backbone.config.model_type == "longformer":
            return backbone
        assert settings.max_length
        return convert_to_longformer(backbone, settings.max_length, settings.window)


def convert_to_longformer(source: PreTrainedModel, max_length: int, window_size: int) -> PreTrainedModel:
    """Return a Longformer whose output equals that of ``source`` on texts of up to ``window_size / 2`` tokens."""
    if source.config.model_type not in SUPPORTED_MODEL_TYPES:
        raise WenleiError(
            f"A '{source.config.model_type}' encoder cannot be converted to a Longformer. "
            "Set `encoder` to a BERT, RoBERTa or Longformer checkpoint."
        )
    config = transformers.LongformerConfig(**{key: getattr(source.config, key) for key in _COPIED_CONFIG_KEYS})
    config.attention_window = window_size
    position_offset = source.config.pad_token_id + 1
    config.max_position_embeddings = max_length + position_offset

    # As in the paper, the position embeddings are tiled, and global attention starts as a copy of local attention.
    weights = source.state_dict()
    positions = weights[_POSITION_EMBEDDINGS_KEY][get_position_offset(source) :]
    reserved_rows = positions.new_zeros(position_offset, positions.shape[1])
    weights[_POSITION_EMBEDDINGS_KEY] = torch.cat([reserved_rows, positions[torch.arange(max_length) % len(positions)]])
    for key in list(weights):
        if ".attention.self." in key and "_global" not in key:
            projection_name, _, parameter_name = key.rpartition(".")
            weights.setdefault(f"{projection_name}_global.{parameter_name}", weights[key])
    longformer = transformers.LongformerModel(config)
    longformer.load_state_dict(weights)
    return longformer
