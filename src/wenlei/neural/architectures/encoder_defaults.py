"""The defaults for fine-tuning a pretrained encoder, which depend on the data, the task and the checkpoint."""

from __future__ import annotations

from typing import TypeVar

import numpy as np
from transformers import PreTrainedConfig

from wenlei.errors import WenleiError
from wenlei.neural.architectures.encoder_settings import EncoderSettings
from wenlei.neural.pretrained.loading import is_decoder
from wenlei.neural.settings import NetworkSettings
from wenlei.protocols import FitRequest
from wenlei.task_names import TaskName

SettingsT = TypeVar("SettingsT", bound=EncoderSettings)

DEFAULT_MAX_LENGTH = 512
_MAX_LENGTH_BY_TASK: dict[TaskName, int] = {"answers": 384, "entities": 256}
_LEARNING_RATE_FACTOR_BY_TASK: dict[TaskName, int] = {"entities": 2}
_LARGE_DATASET_ROWS = 10_000
_BERT_BASE_SIZE = 768 * 12  # Hidden size times layers.


def get_default_max_length(task_name: TaskName) -> int:
    return _MAX_LENGTH_BY_TASK.get(task_name, DEFAULT_MAX_LENGTH)


def apply_checkpoint_pooling(
    settings: SettingsT, config: PreTrainedConfig, checkpoint_pooling: str | None, has_pairs: bool
) -> SettingsT:
    """Set ``pooling`` if the checkpoint determines it: a decoder, or a sentence-transformers encoder."""
    if is_decoder(config) and checkpoint_pooling != "cls":
        if settings.pooling in ("cls", "pooler", "pooler-cls"):
            raise WenleiError(
                f"pooling={settings.pooling} reads the first token, which in a '{config.model_type}' decoder does not "
                "attend to the rest of the text. Use `pooling='last'` or `pooling='mean'`."
            )
        return settings.apply_defaults(pooling=checkpoint_pooling or "last")
    if settings.layers or has_pairs:  # The checkpoint's pooling was trained for the last layer and for single texts.
        return settings
    return settings.apply_defaults(pooling=checkpoint_pooling)


def apply_training_defaults(
    settings: SettingsT, config: PreTrainedConfig, request: FitRequest, lengths: np.ndarray
) -> SettingsT:
    """``lengths`` are the token counts of the training rows."""
    task, has_pairs = request.train.label_space.task, bool(request.train.pairs)
    row_count = len(lengths)
    is_large_dataset = row_count >= _LARGE_DATASET_ROWS
    is_frozen = settings.freeze == "all"
    if is_frozen:
        epochs = int(np.clip(60_000 // row_count, 10, 100))
        settings = settings.apply_defaults(
            epochs=epochs, learning_rate=3e-3, batch_size=32, pooling="mean", dropout=0.1
        )
    prefers_mean_pooling = settings.layers or config.model_type == "xlnet"
    settings = settings.apply_defaults(
        epochs=int(np.clip(np.rint(np.sqrt(30_000 / row_count)), 2 if is_large_dataset else 3, 12)),
        batch_size=_choose_batch_size(lengths),
        learning_rate=_choose_learning_rate(config, settings.layers, task.name),
        label_smoothing=0.0,
        dropout=0.0 if is_large_dataset else 0.1,
        epsilon=0.5,
        freeze_gradually=False,
        pooling="mean" if prefers_mean_pooling and not has_pairs else "cls",
    )
    if isinstance(settings, NetworkSettings):  # Pretraining has neither setting.
        skips_easy_rows = is_large_dataset and task.is_single_label and not has_pairs and not is_frozen
        return settings.apply_defaults(skip_easy=0.6 if skips_easy_rows else 0.0, int8=True)
    return settings


def _choose_batch_size(lengths: np.ndarray) -> int:
    if len(lengths) >= _LARGE_DATASET_ROWS and lengths.mean() < 64:
        return 64
    return 32 if len(lengths) > 3_000 and lengths.mean() < 128 else 16


def _choose_learning_rate(config: PreTrainedConfig, layer_count: int | None, task_name: TaskName) -> float:
    """Smaller encoders get a higher rate. It is rounded to one significant digit."""
    base_rate = (2e-5 if "roberta" in config.model_type else 5e-5) * _LEARNING_RATE_FACTOR_BY_TASK.get(task_name, 1)
    relative_size = config.hidden_size * (layer_count or config.num_hidden_layers) / _BERT_BASE_SIZE
    return float(f"{np.clip(base_rate / np.sqrt(relative_size), 2e-5, 2e-4):.1g}")
