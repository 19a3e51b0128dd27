"""The settings of pretrained Transformer encoders."""

from __future__ import annotations

from typing import Literal

from pydantic import Field

from wenlei.neural.settings import NetworkSettings, TrainerSettings
from wenlei.settings import ArchitectureSetting, CommaSeparated, PositiveInteger


class EncoderSettings(TrainerSettings):
    """Pretrained encoders: `bert`, `bert-han`, `longformer` and `pretrain`"""

    encoder: ArchitectureSetting[str | None] = None
    """A Hugging Face model name, `name@revision` or directory. If unset, it is chosen by the data's language."""
    prompt: ArchitectureSetting[str | None] = None
    """Text prepended to every input. If unset, a sentence-transformers checkpoint's prompt is used for single texts."""
    lowercase: ArchitectureSetting[bool | None] = None
    """Lowercase the input. If unset, on for classification with a default encoder. Always on if it is uncased."""
    layers: ArchitectureSetting[PositiveInteger | None] = None
    """Keep only this many of the lowest layers, which is proportionally faster. If unset, all are kept."""
    freeze: int | Literal["all"] = Field(0, union_mode="left_to_right")
    """Number of lowest layers to freeze. With `all`, each text is encoded once and only the head is trained."""
    freeze_gradually: bool | None = None
    """Freeze layers from the bottom up during training, which saves about a third of the time. If unset, off."""
    tune_embeddings: bool = False
    """Also train the token embeddings."""
    layer_decay: float = Field(1.0, gt=0, le=1)
    """Layer-wise learning rate decay: the ratio of each layer's learning rate to that of the layer above."""
    pooling: ArchitectureSetting[Literal["cls", "pooler", "mean", "max", "last", "pooler-cls"] | None] = None
    """`pooler-cls` is the pooler output plus the last 2 CLS states. [Default](encoders.md#pooling-and-prompts)."""
    pool_layers: ArchitectureSetting[CommaSeparated[int]] = Field((-1,), min_length=1)
    """Indices of the layers to pool: -1 is the last, 1 the first, and 0 the embedding layer."""
    layer_mix: ArchitectureSetting[Literal["concat", "mean", "max", "learned"]] = "concat"
    """How the vectors of `pool_layers` are combined. `learned` is a weighted mean with trained weights."""
    crf: ArchitectureSetting[bool] = False
    """Add a conditional random field (CRF) layer for entity recognition, which learns tag transitions."""

    @property
    def uses_linear_probe(self) -> bool:
        return self.freeze == "all"


class BertSettings(EncoderSettings, NetworkSettings):
    """`bert`"""
