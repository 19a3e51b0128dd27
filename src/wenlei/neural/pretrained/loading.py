"""Loading a pretrained Hugging Face encoder. Custom code in a checkpoint is never run."""

from __future__ import annotations

import json
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import PreTrainedConfig

from wenlei.errors import WenleiError
from wenlei.neural.pretrained.hub import has_tokenizer

logger = logging.getLogger(__name__)

LAYER_INDEX_PATTERN = re.compile(r"\b(?:layers?|h|blocks?)\.(\d+)\.")
# Older checkpoints store these constants and duplicates, which Transformers recomputes.
_REDUNDANT_KEY_PATTERN = re.compile(r"(_ids|inv_freq|causal_mask|\._weight|\.(attn|attention)\.(masked_)?bias)$")


def load_config(directory: Path) -> PreTrainedConfig:
    with _translate_loading_errors(directory):
        values = json.loads((directory / "config.json").read_bytes())
        return build_config({"model_type": "bert"} | values)  # Early BERT checkpoints have no model_type.


def build_config(values: dict[str, Any]) -> PreTrainedConfig:
    if values["model_type"] not in transformers.CONFIG_MAPPING:
        raise WenleiError(
            f"model_type='{values['model_type']}' requires custom code, which is never run. Choose another `encoder`."
        )
    config = transformers.CONFIG_MAPPING[values["model_type"]].from_dict(values)
    if config.is_encoder_decoder:
        raise WenleiError(f"A '{config.model_type}' model is an encoder-decoder. Set `encoder` to a BERT-style model.")
    return config


def is_decoder(config: PreTrainedConfig) -> bool:
    """Whether attention is causal, so that only the last token's state depends on the whole text."""
    is_bidirectional = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING or config.model_type == "xlnet"
    return type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING and not is_bidirectional


def get_position_offset(backbone: torch.nn.Module) -> int:
    """The position id of the first token. RoBERTa-style position tables reserve the rows up to ``padding_idx``."""
    position_table = getattr(getattr(backbone, "embeddings", None), "position_embeddings", None)
    padding_index = getattr(position_table, "padding_idx", None)
    return 0 if padding_index is None else padding_index + 1


def compute_max_length(config: PreTrainedConfig) -> int | None:
    """The number of usable positions, or None if the architecture has no limit."""
    position_count = getattr(config, "max_position_embeddings", -1)
    if position_count <= 0:
        return None
    with torch.device("meta"), suppress_transformers_logging():  # Builds the modules without allocating weights.
        return position_count - get_position_offset(transformers.AutoModel.from_config(config))


def load_tokenizer(directory: Path) -> Any:
    with _translate_loading_errors(directory):
        if not has_tokenizer(directory):
            raise FileNotFoundError("it has no tokenizer.json, vocabulary file or SentencePiece model")
        # Many Chinese checkpoints declare another model type, but have BERT's vocab.txt.
        is_wordpiece = (directory / "vocab.txt").exists() and not (directory / "tokenizer.json").exists()
        tokenizer_class = transformers.BertTokenizer if is_wordpiece else transformers.AutoTokenizer
        tokenizer = tokenizer_class.from_pretrained(directory, config=load_config(directory), trust_remote_code=False)
        if not hasattr(tokenizer, "backend_tokenizer"):
            raise TypeError(f"{type(tokenizer).__name__} cannot be converted to a tokenizer.json")
        return tokenizer


def load_backbone(directory: Path, config: PreTrainedConfig | None = None, auto_class: Any = None) -> Any:
    """Load the base model or, with ``auto_class``, a model with a head. ``config`` may have fewer layers."""
    with _translate_loading_errors(directory):
        model, loading_info = (auto_class or transformers.AutoModel).from_pretrained(
            directory,
            config=config or load_config(directory),
            dtype=torch.float32,
            trust_remote_code=False,
            output_loading_info=True,
        )
    _check_backbone_weights(model, loading_info, directory)
    if auto_class and loading_info["missing_keys"]:
        logger.warning("This checkpoint has no masked language modeling head. Training a new one needs far more text.")
    return model


def _check_backbone_weights(model: Any, loading_info: dict[str, Any], directory: Path) -> None:
    """Refuse a backbone with uninitialized or unused weights. Heads, the pooler and removed layers are exempt."""
    module_names = {name for name, _ in model.base_model.named_children()} - {"pooler"}
    removed_layers = range(model.config.num_hidden_layers, load_config(directory).num_hidden_layers)

    def is_backbone_weight(key: str) -> bool:
        layer_match = LAYER_INDEX_PATTERN.search(key)
        return (
            key.removeprefix(f"{model.base_model_prefix}.").partition(".")[0] in module_names
            and not (layer_match and int(layer_match[1]) in removed_layers)
            and not _REDUNDANT_KEY_PATTERN.search(key)
        )

    if missing_keys := sorted(filter(is_backbone_weight, loading_info["missing_keys"])):
        raise WenleiError(f"The weights in {directory} do not match its config.json: {missing_keys[0]} is missing.")
    if unused_keys := sorted(filter(is_backbone_weight, loading_info["unexpected_keys"])):
        position_type = getattr(model.config, "position_embedding_type", None) or "absolute"
        variant = "" if position_type == "absolute" else f" (position_embedding_type='{position_type}')"
        raise WenleiError(
            f"The checkpoint in {directory}{variant} has {len(unused_keys)} encoder weight(s) that "
            f"{type(model.base_model).__name__} in Transformers {transformers.__version__} does not use, such as "
            f"{unused_keys[0]}. Its outputs would be wrong without them. Choose another `encoder`."
        )


def load_truncated_config(directory: Path, layer_count: int | None) -> PreTrainedConfig:
    """Return the config of the lowest ``layer_count`` layers, or of all layers if it is None."""
    config = load_config(directory)
    if layer_count:
        if layer_count > config.num_hidden_layers:
            raise WenleiError(f"layers={layer_count} exceeds the encoder's {config.num_hidden_layers} layers.")
        for key in ("layer_types", "attention_window"):  # These have one item for each layer.
            if isinstance(value := getattr(config, key, None), list):
                setattr(config, key, value[:layer_count])
        config.num_hidden_layers = layer_count
    return config


@contextmanager
def suppress_transformers_logging() -> Iterator[None]:
    """Disable the progress bars of Transformers, and its warnings about unused head weights."""
    verbosity = transformers.logging.get_verbosity()
    had_progress_bars = transformers.logging.is_progress_bar_enabled()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield
    finally:
        transformers.logging.set_verbosity(verbosity)
        if had_progress_bars:
            transformers.logging.enable_progress_bar()


@contextmanager
def _translate_loading_errors(directory: Path) -> Iterator[None]:
    try:
        with suppress_transformers_logging():
            yield
    except WenleiError:
        raise
    except Exception as error:  # Transformers raises many unrelated types for a corrupt or unsupported checkpoint.
        reason = str(error).partition("\n")[0][:300]
        raise WenleiError(f"Cannot open the encoder in {directory}: {reason}") from error
