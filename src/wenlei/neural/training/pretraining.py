"""Continued pretraining of an encoder on a corpus and labelled tasks, saved in the Hugging Face format.

The encoder is any Transformers model, wrapped by the ``Bert`` class. ``token_encoder`` is its tokenizer.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import transformers
from pydantic import Field

from wenlei.data.examples import NO_CLASS, Examples
from wenlei.errors import WenleiError
from wenlei.neural.architectures.bert import Bert
from wenlei.neural.architectures.encoder_settings import EncoderSettings
from wenlei.neural.devices import DeviceContext, fork_random_state
from wenlei.neural.heads.masked_language_modeling import MaskedLanguageModel
from wenlei.neural.objectives.base import TrainingObjective
from wenlei.neural.objectives.masked_language_modeling import MaskedLanguageObjective
from wenlei.neural.objectives.multi_task import MultiTaskObjective
from wenlei.neural.objectives.pretraining_corpus import TokenizedCorpus, TokenMasker
from wenlei.neural.pretrained.hub import find_encoder
from wenlei.neural.pretrained.loading import (
    load_backbone,
    load_tokenizer,
    load_truncated_config,
    suppress_transformers_logging,
)
from wenlei.neural.pretrained.sentence_config import copy_sentence_config
from wenlei.neural.training.checkpointing import CheckpointManager, compute_run_digest
from wenlei.neural.training.long_texts import resolve_long_text_strategy
from wenlei.neural.training.setup import set_up_training
from wenlei.neural.training.trainer import Trainer, TrainerState
from wenlei.protocols import FitRequest
from wenlei.tasks import LabelSpace, get_task
from wenlei.text.fingerprints import compute_fingerprints
from wenlei.text.subword_encoder import SubwordEncoder

_DEFAULT_MAX_LENGTH = 128
_DEFAULT_EPOCHS = 3
_DEFAULT_LEARNING_RATE = 5e-5


class PretrainSettings(EncoderSettings):
    """`pretrain`"""

    whole_words: bool = True
    """Whole-word masking: mask all tokens of a word together. Chinese text is segmented into words first."""
    next_sentence: bool | None = None
    """Also train on next sentence prediction. Unset: on if most documents have more than one sentence."""
    task_power: float = Field(0.5, ge=0, le=1)
    """Each task is sampled in proportion to its row count raised to this power."""
    tune_embeddings: bool = True
    """Also train the token embeddings."""


class TextCorpus(NamedTuple):
    """Unlabelled documents for masked language modeling."""

    train_texts: list[str]
    validation_texts: list[str]


@dataclass(frozen=True)
class PretrainingRequest:
    """The input of ``pretrain_encoder``. It needs a corpus, at least one task, or both."""

    settings: PretrainSettings
    corpus: TextCorpus | None
    #: Labelled tasks, each with a validation set (``dev``). Each key prefixes the names of that task's metrics.
    tasks: Mapping[str, FitRequest]
    #: The ``time.monotonic`` value by which pretraining must finish.
    deadline: float | None = None
    checkpoint_directory: Path | None = None
    resume: bool = False


class PretrainingResult(NamedTuple):
    #: The request's settings, with all defaults resolved.
    settings: PretrainSettings
    #: The validation metrics before training.
    initial_metrics: dict[str, float]
    state: TrainerState


def pretrain_encoder(request: PretrainingRequest, output_directory: Path) -> PretrainingResult:
    """Train the encoder on the corpus and all tasks together, and save it with its tokenizer."""
    device_context = DeviceContext(request.settings.device, request.settings.bf16)
    settings, token_encoder = _resolve_settings(request)
    assert settings.encoder is not None
    encoder_directory = find_encoder(settings.encoder)
    with fork_random_state(device_context.device):
        torch.manual_seed(settings.seed)
        pretrained_model = _load_pretrained_model(encoder_directory, settings.layers, request.corpus is not None)
        # A masked language model has no pooler. Saved without one, the encoder would get a random pooler on loading.
        # The pooler is therefore taken from a second copy of the encoder, truncated to one layer to load quickly.
        one_layer_model = load_backbone(encoder_directory, load_truncated_config(encoder_directory, 1))
        pooler = getattr(one_layer_model, "pooler", None)
        del one_layer_model
        network = Bert(settings, pretrained_model.base_model)

        objectives: dict[str, TrainingObjective] = {}
        if request.corpus is not None:
            assert settings.max_length is not None
            training_corpus, validation_corpus = (
                TokenizedCorpus(texts, token_encoder, settings.max_length, settings.whole_words)
                for texts in request.corpus
            )
            settings = _resolve_next_sentence(settings, training_corpus)
            # BERT's pooler has its linear layer in `dense`, while ALBERT's pooler is the layer itself.
            pooler_layer = getattr(pooler, "dense", pooler) or torch.nn.Linear(network.hidden_size, network.hidden_size)
            model = MaskedLanguageModel(network, pretrained_model, pooler_layer if settings.next_sentence else None)
            objectives["corpus"] = MaskedLanguageObjective(
                model.to(device_context.device),
                training_corpus,
                validation_corpus,
                _build_token_masker(encoder_directory),
                device_context.autocast,
            )
        for task_name, task_request in request.tasks.items():
            assert task_request.dev is not None
            task_settings = resolve_long_text_strategy(settings, task_request.task)
            setup = set_up_training(
                replace(task_request, settings=task_settings), network, token_encoder, device_context
            )
            objectives[task_name] = setup.build_objective(task_request.dev)

        objective = MultiTaskObjective(objectives, settings.task_power)
        objective.model.eval()
        initial_metrics = objective.compute_validation_metrics().metrics
        checkpoints = _create_checkpoint_manager(request, objective.model, device_context)
        state = Trainer(objective, settings, device_context).train(request.deadline, checkpoints, request.resume)
    if device_context.rank == 0:
        pretrained_model.base_model.pooler = pooler
        with suppress_transformers_logging():
            pretrained_model.cpu().save_pretrained(output_directory)
            load_tokenizer(encoder_directory).save_pretrained(output_directory)
        copy_sentence_config(encoder_directory, output_directory)
    return PretrainingResult(settings, initial_metrics, state)


def _resolve_settings(request: PretrainingRequest) -> tuple[PretrainSettings, SubwordEncoder]:
    """Return the settings with their data-dependent defaults set, and the encoder's tokenizer."""
    if request.settings.freeze == "all":
        raise WenleiError("freeze=all leaves no parameters to pretrain. Set freeze to a number of layers.")
    # Lowercasing and the prompt prefix are defaults for classification, and are not part of the saved tokenizer.
    settings = request.settings.apply_defaults(lowercase=False, prompt="")
    request_for_defaults = _build_request_for_defaults(request, settings)
    settings, token_encoder = Bert.prepare_token_encoder(request_for_defaults, None)
    assert settings.encoder is not None and isinstance(token_encoder, SubwordEncoder)
    config = load_truncated_config(find_encoder(settings.encoder), settings.layers)
    settings = settings.apply_defaults(
        max_length=min(_DEFAULT_MAX_LENGTH, Bert.get_max_length(config)),
        epochs=_DEFAULT_EPOCHS,
        learning_rate=_DEFAULT_LEARNING_RATE,
    )
    text_lists = [request.corpus.train_texts] if request.corpus else []
    text_lists += [task_request.train.texts for task_request in request.tasks.values()]
    token_counts = np.concatenate([token_encoder(texts).lengths for texts in text_lists])
    return Bert.resolve_defaults(settings, request_for_defaults, token_counts), token_encoder


def _build_request_for_defaults(request: PretrainingRequest, settings: PretrainSettings) -> FitRequest:
    """Return the ``FitRequest`` that ``Bert`` requires to choose an encoder and hyperparameters. It is not trained on.

    A corpus gets the defaults for classifying its texts. Without a corpus, the first task is used.
    """
    if request.corpus is None:
        return replace(next(iter(request.tasks.values())), settings=settings)
    texts = request.corpus.train_texts
    label_space = LabelSpace(get_task("single-label"), [])
    examples = Examples(texts, np.full(len(texts), NO_CLASS), np.ones(len(texts), np.float32), label_space=label_space)
    return FitRequest(model_name="bert", task="single-label", classes=[], settings=settings, train=examples)


def _load_pretrained_model(
    encoder_directory: Path, layer_count: int | None, with_language_model_head: bool
) -> transformers.PreTrainedModel:
    config = load_truncated_config(encoder_directory, layer_count)
    if not with_language_model_head:
        return load_backbone(encoder_directory, config)
    if type(config) not in transformers.MODEL_FOR_MASKED_LM_MAPPING:
        raise WenleiError(
            f"A {config.model_type} encoder has no masked language modeling head. Pass `tasks` without a corpus."
        )
    return load_backbone(encoder_directory, config, transformers.AutoModelForMaskedLM)


def _resolve_next_sentence(settings: PretrainSettings, corpus: TokenizedCorpus) -> PretrainSettings:
    if not len(corpus.chunks.lengths):
        raise WenleiError("The corpus has no text.")
    if settings.next_sentence and not corpus.multi_sentence_fraction:
        raise WenleiError(
            "next_sentence=true requires documents with several sentences, but every document is a single sentence. "
            "Remove the setting."
        )
    return settings.apply_defaults(next_sentence=corpus.multi_sentence_fraction > 0.5)


def _build_token_masker(encoder_directory: Path) -> TokenMasker:
    tokenizer = load_tokenizer(encoder_directory)
    if tokenizer.mask_token_id is None:
        raise WenleiError(f"The tokenizer in {encoder_directory} has no mask token. Pass `tasks` without a corpus.")
    return TokenMasker(tokenizer.mask_token_id, np.setdiff1d(np.arange(len(tokenizer)), tokenizer.all_special_ids))


def _create_checkpoint_manager(
    request: PretrainingRequest, model: torch.nn.Module, device_context: DeviceContext
) -> CheckpointManager | None:
    if request.checkpoint_directory is None:
        return None
    corpus_fingerprints = compute_fingerprints(request.corpus.train_texts).tobytes() if request.corpus else None
    run_digest = compute_run_digest(
        request.tasks.values(), request.settings, corpus_fingerprints, device_context.world_size
    )
    return CheckpointManager(request.checkpoint_directory, run_digest, model)
