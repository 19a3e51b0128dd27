"""BERT: Devlin et al., "Pre-training of Deep Bidirectional Transformers for Language Understanding", NAACL 2019.

The same class wraps any encoder or decoder that ``transformers.AutoModel`` loads.
"""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
import tokenizers
import torch
import transformers
from torch import Tensor, nn
from transformers import PreTrainedConfig, PreTrainedModel

from wenlei.errors import WenleiError
from wenlei.neural.architectures.base import Network, get_segment_ids, get_token_ids
from wenlei.neural.architectures.encoder_defaults import (
    DEFAULT_MAX_LENGTH,
    apply_checkpoint_pooling,
    apply_training_defaults,
    get_default_max_length,
)
from wenlei.neural.architectures.encoder_settings import BertSettings, EncoderSettings
from wenlei.neural.architectures.layers import build_attention_mask
from wenlei.neural.architectures.pooling import POOLER_MODES, Pooling
from wenlei.neural.pretrained import bert_forward
from wenlei.neural.pretrained.hub import find_encoder
from wenlei.neural.pretrained.loading import (
    LAYER_INDEX_PATTERN,
    build_config,
    compute_max_length,
    is_decoder,
    load_backbone,
    load_config,
    load_tokenizer,
    load_truncated_config,
)
from wenlei.neural.pretrained.sentence_config import read_sentence_config
from wenlei.protocols import FitRequest
from wenlei.registry import DEFAULT_ENCODERS
from wenlei.text.language_detection import detect_language
from wenlei.text.subword_encoder import SubwordEncoder
from wenlei.text.token_encoder import TokenEncoder

logger = logging.getLogger(__name__)

SettingsT = TypeVar("SettingsT", bound=EncoderSettings)

#: The limit of ``max_length`` for an encoder whose position encoding sets none.
MAX_SUPPORTED_LENGTH = 65_536
_XLNET_SEGMENT_LENGTH = 256
_GRADUAL_FREEZING_STEP_COST = 0.7


class Bert(Network[SettingsT]):
    """A pretrained Transformers model, the ``backbone``, followed by pooling."""

    Settings: ClassVar[type[BertSettings]] = BertSettings
    compresses_weights = True
    max_micro_batch_tokens = 4096
    max_inference_batch_tokens = 512
    #: None if the default of ``max_length`` depends on the task.
    default_max_length: ClassVar[int | None] = None

    def __init__(self, settings: SettingsT, backbone: PreTrainedModel) -> None:
        super().__init__()
        config = backbone.config
        self.backbone: Any = backbone  # Its submodules depend on the model type.
        self.settings = settings
        self.layer_count = config.num_hidden_layers
        self.hidden_size = config.hidden_size
        self.embedding_size = self.backbone.get_input_embeddings().embedding_dim
        self.max_segment_id = max(getattr(config, "type_vocab_size", 0) - 1, 0)
        if is_decoder(config):
            config.use_cache = False
        self.is_xlnet = config.model_type == "xlnet"
        if self.is_xlnet:
            self.onnx_unsupported_reason = "ONNX cannot express XLNet's recurrence over segments"

        self.pooling = Pooling(settings, self.hidden_size, self.layer_count, cls_is_last=self.is_xlnet)
        self.output_size = self.pooling.output_size
        # The pooler is detached so that the backbone does not run it. A model type without one gets a new layer.
        pooler = getattr(backbone, "pooler", None)
        self.backbone.pooler = None
        self.pooler = None
        if settings.pooling in POOLER_MODES:
            self.pooler = getattr(pooler, "dense", pooler) or nn.Linear(self.hidden_size, self.hidden_size)
        for module in backbone.modules():
            if isinstance(module, nn.Dropout):
                module.p = settings.dropout or 0.0

        self.frozen = settings.freeze == "all"
        frozen_layer_count = self.layer_count if settings.freeze == "all" else settings.freeze
        if not 0 <= frozen_layer_count <= self.layer_count:
            raise WenleiError(f"freeze={settings.freeze} is out of range. Use 0 to {self.layer_count}, or 'all'.")
        self.requires_grad_(not self.frozen)
        backbone.get_input_embeddings().requires_grad_(settings.tune_embeddings and not self.frozen)
        self._freeze_lowest_layers(frozen_layer_count)
        self.frozen_layer_count = frozen_layer_count
        #: If set, it replaces ``compute_frozen_states`` in ``encode``. It requires BERT's layout and ``pooling=cls``.
        self.get_cached_states: Callable[[Tensor, Tensor], Tensor] | None = None
        if settings.freeze_gradually:
            self.mean_step_cost = _GRADUAL_FREEZING_STEP_COST

    @classmethod
    def prepare_token_encoder(
        cls, request: FitRequest[SettingsT], initial_encoder: TokenEncoder | None
    ) -> tuple[SettingsT, TokenEncoder]:
        settings, train = request.settings, request.train
        if initial_encoder:
            return settings, initial_encoder
        is_classification = train.label_space.task.is_classification
        if settings.encoder is None:
            language = detect_language(train.texts)
            settings = settings.apply_defaults(encoder=DEFAULT_ENCODERS[language], lowercase=is_classification)
            logger.info("Using the encoder %s, the default for %s text.", settings.encoder, language.title())
        assert settings.encoder is not None
        directory = find_encoder(settings.encoder)
        default_prompt = read_sentence_config(directory).prompt if is_classification and not train.pairs else ""
        settings = settings.apply_defaults(lowercase=False, prompt=default_prompt)
        token_encoder = _build_subword_encoder(load_tokenizer(directory), settings)
        if settings.prompt:
            max_length = settings.max_length or min(
                cls.get_max_length(load_config(directory)), cls.default_max_length or DEFAULT_MAX_LENGTH
            )
            if len(token_encoder.get_template(train.pairs is not None)) > max_length:
                raise WenleiError(f"`prompt` leaves no tokens for the text within max_length={max_length}.")
        return settings, token_encoder

    @classmethod
    def resolve_defaults(cls, settings: SettingsT, request: FitRequest, lengths: np.ndarray) -> SettingsT:
        if request.initial_model:
            config = build_config(request.initial_model.config["blueprint"])  # The stored get_encoder_config().
        else:
            assert settings.encoder is not None
            directory = find_encoder(settings.encoder)
            config = load_config(directory)
            checkpoint_pooling = read_sentence_config(directory).pooling
            settings = apply_checkpoint_pooling(settings, config, checkpoint_pooling, bool(request.train.pairs))
        length_limit = cls.get_max_length(config)
        if (settings.max_length or 0) > length_limit:
            raise WenleiError(
                f"max_length={settings.max_length} exceeds the encoder's limit of {length_limit} tokens. "
                "Lower `max_length`: longer texts are split into windows."
            )
        default_length = cls.default_max_length or get_default_max_length(request.train.label_space.task.name)
        settings = settings.apply_defaults(max_length=min(length_limit, default_length))
        return apply_training_defaults(settings, config, request, lengths)

    @classmethod
    def get_max_length(cls, config: PreTrainedConfig) -> int:
        return compute_max_length(config) or MAX_SUPPORTED_LENGTH

    @classmethod
    def create(
        cls, settings: SettingsT, token_encoder: TokenEncoder, encoder_config: dict[str, Any] | None = None
    ) -> Self:
        if encoder_config:
            return cls(settings, transformers.AutoModel.from_config(build_config(encoder_config), dtype=torch.float32))
        return cls(settings, cls.load_pretrained_backbone(settings))

    @classmethod
    def load_pretrained_backbone(cls, settings: SettingsT) -> PreTrainedModel:
        assert settings.encoder is not None
        directory = find_encoder(settings.encoder)
        return load_backbone(directory, load_truncated_config(directory, settings.layers))

    def get_encoder_config(self) -> dict[str, Any]:
        return {key: value for key, value in self.backbone.config.to_dict().items() if key != "_name_or_path"}

    def embed(self, ids: Tensor) -> Tensor:
        return self.backbone.get_input_embeddings()(get_token_ids(ids))

    def encode(self, embeddings: Tensor, ids: Tensor, lengths: Tensor) -> Tensor:
        if self.get_cached_states is not None:
            return self._apply_trained_layers(self.get_cached_states(ids, lengths), lengths)
        hidden_states = self.compute_hidden_states(embeddings, ids, lengths, self.pooling.uses_cls_only)
        return self.pooling(hidden_states, lengths, self.pooler)

    def compute_frozen_states(self, ids: Tensor, lengths: Tensor) -> Tensor:
        """Return the output (chunks, time, hidden_size) of the last frozen layer of an encoder with BERT's layout."""
        segment_ids = get_segment_ids(ids).clamp(max=self.max_segment_id)
        x = bert_forward.apply_embedding_layer(self.backbone, self.embed(ids), segment_ids)
        frozen_layers = self.backbone.encoder.layer[: self.frozen_layer_count]
        return bert_forward.apply_layers(self.backbone, frozen_layers, x, lengths)[-1]

    def _apply_trained_layers(self, frozen_states: Tensor, lengths: Tensor) -> Tensor:
        *layers, last_layer = self.backbone.encoder.layer[self.frozen_layer_count :]
        x = bert_forward.apply_layers(self.backbone, layers, frozen_states, lengths)[-1]
        return bert_forward.compute_cls_state(self.backbone, last_layer, x, lengths)

    def compute_hidden_states(
        self, embeddings: Tensor, ids: Tensor, lengths: Tensor, cls_only: bool = False
    ) -> list[Tensor]:
        """Return the outputs of the embedding layer and of each layer, as (chunks, time, hidden_size).

        With ``cls_only``, the last layer may compute only the first position.
        """
        if self.is_xlnet:
            attention_mask = build_attention_mask(ids, lengths).float()
            return self._compute_xlnet_states(embeddings, get_segment_ids(ids), attention_mask)
        segment_ids = get_segment_ids(ids).clamp(max=self.max_segment_id)
        if self.backbone.config.model_type in bert_forward.SUPPORTED_MODEL_TYPES:
            return bert_forward.compute_hidden_states(self.backbone, embeddings, segment_ids, lengths, cls_only)
        inputs = {"inputs_embeds": embeddings, "attention_mask": build_attention_mask(ids, lengths).long()}
        if self.max_segment_id:
            inputs["token_type_ids"] = segment_ids
        output = self.backbone(**inputs, output_hidden_states=True)
        # In some versions of Transformers, the last item of hidden_states precedes the final normalization.
        return [*output.hidden_states[:-1], output.last_hidden_state]

    def _compute_xlnet_states(self, embeddings: Tensor, segment_ids: Tensor, attention_mask: Tensor) -> list[Tensor]:
        """Transformer-XL recurrence: each slice of the sequence attends to the cached states of the previous one."""
        self.backbone.mem_len = _XLNET_SEGMENT_LENGTH
        memory, states_by_slice = None, []
        for start in range(0, embeddings.shape[1], _XLNET_SEGMENT_LENGTH):
            positions = slice(start, start + _XLNET_SEGMENT_LENGTH)
            output = self.backbone(
                inputs_embeds=embeddings[:, positions],
                token_type_ids=segment_ids[:, positions],
                attention_mask=attention_mask[:, positions],
                mems=memory,
                use_mems=True,
                output_hidden_states=True,
            )
            memory = output.mems
            states_by_slice.append(output.hidden_states)
        return [torch.cat(layer_states, 1) for layer_states in zip(*states_by_slice, strict=True)]

    def get_learning_rate_factor(self, parameter_name: str) -> float | None:
        if parameter_name.startswith("backbone."):
            return self.settings.layer_decay ** (self.layer_count - self._get_layer_depth(parameter_name))
        return 1.0 if parameter_name.startswith("pooler.") else None

    def set_training_progress(self, progress: float) -> None:
        if self.settings.freeze_gradually:
            self._freeze_lowest_layers(min(int(progress * self.layer_count), self.layer_count - 1))

    def _freeze_lowest_layers(self, layer_count: int) -> None:
        """Unless ``layer_count`` is 0, this includes the embedding layer."""
        if layer_count == 0:
            return
        for name, parameter in self.backbone.named_parameters():
            if self._get_layer_depth(name) <= layer_count:
                parameter.requires_grad_(False)

    def _get_layer_depth(self, parameter_name: str) -> int:
        """Return 0 for the embeddings and 1 for the first layer. ALBERT's shared layer counts as the last."""
        if layer_match := LAYER_INDEX_PATTERN.search(parameter_name):
            return int(layer_match[1]) + 1
        is_embedding = "emb" in parameter_name or parameter_name.endswith(("wte.weight", "wpe.weight"))
        return 0 if is_embedding else self.layer_count


def _build_subword_encoder(
    tokenizer: transformers.PreTrainedTokenizerFast, settings: EncoderSettings
) -> SubwordEncoder:
    backend = tokenizers.Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
    # Byte-level tokenizers have no unknown token, but an empty text still needs one token.
    candidate_ids = (tokenizer.unk_token_id, tokenizer.eos_token_id, tokenizer.pad_token_id, 0)
    unknown_id = next(token_id for token_id in candidate_ids if token_id is not None)
    separator_id = unknown_id if tokenizer.eos_token_id is None else tokenizer.eos_token_id
    lowercase, prompt = bool(settings.lowercase), settings.prompt or ""
    return SubwordEncoder.from_tokenizer(backend, unknown_id, lowercase, prompt, separator_id)
