"""Selecting an encoder and its training settings from the dataset size, the hardware speed and the time limit."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from wenlei.data.examples import Examples
from wenlei.neural.training.residual_costs import estimate_encoding_cost, estimate_epoch_cost
from wenlei.registry import DEFAULT_ENCODERS
from wenlei.text import chunking
from wenlei.text.language_detection import detect_language
from wenlei.training.training_data import TrainingData
from wenlei.utils.deadline import estimate_row_costs
from wenlei.utils.ragged import get_lengths

#: The fraction of the hardware's peak FLOPS that an encoder reaches.
_HARDWARE_EFFICIENCY = 0.6
#: The cost of a forward and a backward pass, relative to a forward pass.
_TRAINING_COST_FACTOR = 3
#: Fine-tuning on fewer rows than this, counting repeats, is less accurate than a linear probe.
_MIN_FINE_TUNING_ROWS = 2_500
#: Fine-tuning must also have time for this fraction of an epoch, but never needs more than ``_MAX_REQUIRED_EPOCHS``.
_MIN_EPOCH_FRACTION, _MAX_REQUIRED_EPOCHS = 1 / 8, 3
#: The rows that a frozen encoder processes in addition to the training rows, for validation and export.
_FROZEN_OVERHEAD_ROWS = 400
#: The fraction of the time for one pass over the dev set. Two passes are budgeted.
_VALIDATION_TIME_FRACTION = 0.15
_MIN_DEV_ROWS = 200
#: With time for fewer training rows than this, more steps help more than less noisy ones.
_SHORT_RUN_ROWS = 20_000
_SHORT_RUN_SETTINGS = {"batch_size": 16, "dropout": 0.0}
#: How far measured inference speed can exceed the estimate, and the further speedup from a cascade.
_INFERENCE_SPEEDUP, _CASCADE_SPEEDUP = 2, 4
#: The window length for classification. Longer windows would add attention cost, which ``flops_per_token`` omits.
_MAX_LENGTH = 256
_SPECIAL_TOKEN_COUNT = 2
_SAMPLE_ROW_COUNT, _SAMPLE_CHARACTER_COUNT = 300, 20_000
_TOKEN_PATTERN = re.compile(r"[A-Za-z]{1,7}|\S")  # Approximates a subword tokenizer.
_TRUNCATED_LAYER_COUNTS = (8, 6, 4, 3)

#: Full fine-tuning replaces a residual encoder if the time allows this many epochs.
_FULL_FINE_TUNING_EPOCHS = 2
#: A residual encoder trains on the first window of each text, so it suits only data with few longer texts.
RESIDUAL_MAX_LENGTH = 128
_MAX_LONG_TEXT_FRACTION = 0.05
#: The encoder loses layers until the time allows this many rows.
_MIN_RESIDUAL_ROWS = 1_500
#: Loading, quantizing and exporting take as long as a forward pass over this many tokens.
_RESIDUAL_OVERHEAD_TOKENS = 20_000
_RESIDUAL_EPOCHS = 3
#: The rows that are not among the most uncertain of this fraction add little, so more layers are trained instead.
_USEFUL_ROW_FRACTION = 0.7
#: The highest layers of a masked language model are specialized for that objective, and dropping them loses little.
_RESIDUAL_DEPTH_FRACTION = 5 / 6
_RESIDUAL_SETTINGS = {
    "pooling": "cls",
    "epochs": _RESIDUAL_EPOCHS,
    "learning_rate": 1e-4,
    "dropout": 0.0,
    "skip_easy": 0.0,
}


class EncoderCandidate(NamedTuple):
    name: str
    hidden_size: int
    layer_count: int
    #: Whether ``layer_count`` is below that of the checkpoint.
    is_truncated: bool = False

    @property
    def flops_per_token(self) -> int:
        """The floating-point operations of a forward pass."""
        return 24 * self.hidden_size**2 * self.layer_count

    def to_recipe(self) -> dict[str, Any]:
        return {"model": "bert", "encoder": self.name} | ({"layers": self.layer_count} if self.is_truncated else {})

    def list_truncated_variants(self) -> list[EncoderCandidate]:
        """Return this encoder, followed by its variants with fewer layers."""
        layer_counts = [count for count in _TRUNCATED_LAYER_COUNTS if count < self.layer_count]
        return [self, *(self._replace(layer_count=count, is_truncated=True) for count in layer_counts)]


_DEFAULTS = {language: EncoderCandidate(name, 768, 12) for language, name in DEFAULT_ENCODERS.items()}
_SMALL_ENGLISH = [EncoderCandidate(f"sentence-transformers/all-MiniLM-L{count}-v2", 384, count) for count in (12, 6)]
_SMALL_MULTILINGUAL = EncoderCandidate("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", 384, 12)
#: By language, in descending order of accuracy.
_FINE_TUNED_CANDIDATES = {
    "chinese": _DEFAULTS["chinese"].list_truncated_variants(),
    "english": [_DEFAULTS["english"], *_SMALL_ENGLISH],
    "other": [_DEFAULTS["other"], *_SMALL_MULTILINGUAL.list_truncated_variants()],
}
#: When frozen, sentence embedding models are far more accurate than other encoders.
_FROZEN_CANDIDATES = {
    "chinese": _DEFAULTS["chinese"].list_truncated_variants(),
    "english": [EncoderCandidate("sentence-transformers/all-mpnet-base-v2", 768, 12), *_SMALL_ENGLISH],
    "other": _SMALL_MULTILINGUAL.list_truncated_variants(),
}


def plan_residual_encoder(
    data: TrainingData,
    peak_flops: float,
    seconds: float,
    requested_encoder: EncoderCandidate | None = None,
    min_speed: float = 0,
) -> dict[str, Any] | None:
    """Return the recipe of an encoder whose top layers learn the residual of ``ngram``.

    Return None if the time allows full fine-tuning or not even a shallow encoder, or for long or non-Chinese texts.
    """
    if detect_language(data.train.texts) != "chinese":
        return None
    encoder, row_count = requested_encoder or _DEFAULTS["chinese"], len(data.train)
    layer_seconds_per_token = encoder.flops_per_token / encoder.layer_count / (peak_flops * _HARDWARE_EFFICIENCY)
    affordable_layer_tokens = seconds / layer_seconds_per_token
    token_count = row_count * _estimate_tokens_per_row(data.train, data.label_space.task.window_overlap)
    if _FULL_FINE_TUNING_EPOCHS * _TRAINING_COST_FACTOR * encoder.layer_count * token_count <= affordable_layer_tokens:
        return None
    token_counts = _estimate_token_counts(_sample_rows(data.train).texts) + _SPECIAL_TOKEN_COUNT
    if (token_counts > RESIDUAL_MAX_LENGTH).mean() > _MAX_LONG_TEXT_FRACTION:
        return None
    tokens_per_row = float(token_counts.clip(max=RESIDUAL_MAX_LENGTH).mean())
    batch_size = 32 if tokens_per_row < RESIDUAL_MAX_LENGTH / 2 else 16  # Long texts leave time for fewer rows.

    def is_affordable(layer_count: int, trained_layer_count: int, min_row_count: float) -> bool:
        row_cost = estimate_encoding_cost(layer_count - trained_layer_count)
        row_cost += _RESIDUAL_EPOCHS * estimate_epoch_cost(trained_layer_count, batch_size, tokens_per_row)
        cost = min_row_count * tokens_per_row * row_cost + _RESIDUAL_OVERHEAD_TOKENS * layer_count
        seconds_per_text = tokens_per_row * layer_count * layer_seconds_per_token
        return cost <= affordable_layer_tokens and min_speed * seconds_per_text <= _INFERENCE_SPEEDUP * _CASCADE_SPEEDUP

    # (layers, trained layers, rows that the time must allow), in descending order of accuracy.
    depth = round(_RESIDUAL_DEPTH_FRACTION * encoder.layer_count)
    plans = [(depth, count, _USEFUL_ROW_FRACTION * row_count) for count in range(depth // 2, 1, -1)]
    plans.append((encoder.layer_count, 1, row_count))
    plans += [(count, 1, min(row_count, _MIN_RESIDUAL_ROWS)) for count in range(depth, 1, -1)]
    for layer_count, trained_layer_count, min_row_count in plans:
        if is_affordable(layer_count, trained_layer_count, min_row_count):
            recipe = encoder.to_recipe() | _RESIDUAL_SETTINGS | {"layers": layer_count}
            recipe |= {"freeze": layer_count - trained_layer_count, "max_length": RESIDUAL_MAX_LENGTH}
            recipe["batch_size"] = batch_size
            return recipe | ({"lowercase": True} if requested_encoder is None else {})
    return None


def plan_encoder(
    data: TrainingData,
    peak_flops: float,
    seconds: float,
    frozen: bool,
    requested_encoder: EncoderCandidate | None = None,
    min_speed: float = 0,
    is_encoder_available: Callable[[str], bool] = lambda name: True,
) -> dict[str, Any] | None:
    """Return the recipe of the best encoder that trains in ``seconds`` and reaches ``min_speed``.

    If none does, return None or, for data that only an encoder supports, the recipe of the smallest.
    """
    task, row_count = data.label_space.task, len(data.train)
    requires_encoder = data.has_pairs or not task.is_classification
    if requested_encoder is None:
        candidates = (_FROZEN_CANDIDATES if frozen else _FINE_TUNED_CANDIDATES)[detect_language(data.train.texts)]
    else:
        candidates = requested_encoder.list_truncated_variants()
    candidates = [encoder for encoder in candidates if is_encoder_available(encoder.name)]
    tokens_per_row = _estimate_tokens_per_row(data.train, task.window_overlap)
    speedup = _INFERENCE_SPEEDUP if requires_encoder else _INFERENCE_SPEEDUP * _CASCADE_SPEEDUP

    for encoder in candidates:
        seconds_per_row = tokens_per_row * encoder.flops_per_token / (peak_flops * _HARDWARE_EFFICIENCY)
        meets_time_limit = _estimate_min_seconds(row_count, seconds_per_row, frozen) <= seconds
        meets_min_speed = min_speed * seconds_per_row <= speedup
        if (meets_time_limit and meets_min_speed) or (requires_encoder and encoder is candidates[-1]):
            recipe = encoder.to_recipe()
            if task.is_classification and requested_encoder is None:
                recipe |= {"lowercase": True, "max_length": _MAX_LENGTH}
            return recipe | ({"freeze": "all"} if frozen else _plan_fine_tuning(row_count, seconds_per_row, seconds))
    return None


def _estimate_min_seconds(row_count: int, seconds_per_row: float, frozen: bool) -> float:
    """Return the duration of the shortest useful run. ``seconds_per_row`` is the time of a forward pass."""
    if frozen:
        return (row_count + _FROZEN_OVERHEAD_ROWS) * seconds_per_row
    trained_rows = max(_MIN_FINE_TUNING_ROWS, int(_MIN_EPOCH_FRACTION * row_count))
    trained_rows = min(trained_rows, _MAX_REQUIRED_EPOCHS * row_count)
    return _TRAINING_COST_FACTOR * trained_rows * seconds_per_row / (1 - 2 * _VALIDATION_TIME_FRACTION)


def _plan_fine_tuning(row_count: int, seconds_per_row: float, seconds: float) -> dict[str, Any]:
    dev_row_count = max(_MIN_DEV_ROWS, int(_VALIDATION_TIME_FRACTION * seconds / seconds_per_row))
    settings: dict[str, Any] = {"dev_rows": dev_row_count}
    trainable_row_count = seconds / (_TRAINING_COST_FACTOR * seconds_per_row)
    if trainable_row_count < row_count:
        settings["freeze_gradually"] = True
    if trainable_row_count < _SHORT_RUN_ROWS:
        settings |= _SHORT_RUN_SETTINGS
    return settings


def _estimate_tokens_per_row(examples: Examples, overlap: float) -> float:
    """Return the mean number of tokens that an encoder processes to read all windows of a row."""
    sample = _sample_rows(examples)
    lengths = [_estimate_token_counts(texts) for texts in (sample.texts, sample.pairs or [""] * len(sample))]
    budgets = chunking.split_pair_budget(lengths[0], lengths[1], _MAX_LENGTH - _SPECIAL_TOKEN_COUNT)
    first, second = (
        chunking.split_into_windows(chunking.build_token_ranges(token_counts), budget, overlap)
        for token_counts, budget in zip(lengths, budgets, strict=True)
    )
    first_indices, second_indices = chunking.align_windows(first.text_indices, second.text_indices)
    token_count = (first.lengths[first_indices] + second.lengths[second_indices] + _SPECIAL_TOKEN_COUNT).sum()
    # Scaling by length accounts for very long texts that the sample misses.
    tokens_per_character = token_count / estimate_row_costs(sample.texts, sample.pairs).sum()
    return float(tokens_per_character * estimate_row_costs(examples.texts, examples.pairs).mean())


def _sample_rows(examples: Examples) -> Examples:
    return examples.take(np.linspace(0, len(examples) - 1, min(len(examples), _SAMPLE_ROW_COUNT), dtype=np.int64))


def _estimate_token_counts(texts: list[str]) -> np.ndarray:
    """Tokenize a prefix of each text, and extrapolate to its full length."""
    prefix_counts = np.array([len(_TOKEN_PATTERN.findall(text[:_SAMPLE_CHARACTER_COUNT])) for text in texts])
    return (prefix_counts * np.maximum(get_lengths(texts) / _SAMPLE_CHARACTER_COUNT, 1)).astype(np.int64)
