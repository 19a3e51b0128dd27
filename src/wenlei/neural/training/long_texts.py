"""The long-text strategy of a training run: its default, its text pipeline and its log messages."""

from __future__ import annotations

import logging
from typing import TypeVar

from wenlei.errors import WenleiError
from wenlei.neural.settings import TrainerSettings
from wenlei.protocols import FitRequest
from wenlei.task_names import TaskName
from wenlei.tasks import get_task
from wenlei.text.keywords import KeywordSelector
from wenlei.text.normalization import CharacterNormalizer
from wenlei.text.pipeline import ChunkBatch, ChunkingConfig, TextPipeline
from wenlei.text.token_encoder import TokenEncoder

logger = logging.getLogger(__name__)

TrainerSettingsT = TypeVar("TrainerSettingsT", bound=TrainerSettings)


def resolve_long_text_strategy(settings: TrainerSettingsT, task_name: TaskName) -> TrainerSettingsT:
    """Default ``long`` to ``windows``, so that text is truncated only on request."""
    if not get_task(task_name).is_classification and settings.long not in (None, "windows"):
        raise WenleiError(
            f"long={settings.long} does not apply to {task_name}, which always uses windows. Remove the setting."
        )
    return settings.apply_defaults(long="windows")


def build_text_pipeline(request: FitRequest[TrainerSettings], token_encoder: TokenEncoder) -> TextPipeline:
    settings, task = request.settings, get_task(request.task)
    assert settings.long is not None and settings.max_length is not None
    keyword_selector = None
    if settings.long == "head-keywords":
        _, files = token_encoder.save()
        keyword_selector = KeywordSelector.fit(
            request.train.texts, CharacterNormalizer.from_bytes(files["folding.json"])
        )
    chunking = ChunkingConfig(
        settings.long,
        settings.max_length,
        task.window_overlap,
        pair_first=task.has_queries,
        window_pairs=not settings.truncates_text,
    )
    return TextPipeline(token_encoder, chunking, keyword_selector)


def log_truncation_statistics(chunks: ChunkBatch, chunking: ChunkingConfig) -> None:
    messages = chunks.describe_truncation(chunking)
    for message in messages:
        logger.warning("In training, %s", message)
    if not messages:
        logger.info("The model reads 100%% of the text (long=%s, max_length=%d).", chunking.long, chunking.max_length)
