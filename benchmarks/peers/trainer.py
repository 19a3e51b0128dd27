"""Transformers' ``Trainer``, configured as in its example scripts, for texts, pairs and question answering."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import transformers

from wenlei.data.dataset import Dataset

_WINDOW_LENGTH, _WINDOW_STRIDE, _MAX_ANSWER_TOKENS = 384, 128, 64


def has_bf16() -> bool:
    """Without these instructions bf16 is several times slower than fp32."""
    if torch.cuda.is_available():
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities()
    return any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))


def get_best_training_arguments() -> dict[str, Any]:
    return {"bf16": has_bf16(), "train_sampling_strategy": "group_by_length", "warmup_steps": 0.1}


class _StepTimer(transformers.TrainerCallback):
    """Record the end time of each step, and stop training after ``steps``."""

    def __init__(self, steps: int | None) -> None:
        self.steps = steps
        self.step_end_times: list[float] = []

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.step_end_times.append(time.perf_counter())
        control.should_training_stop |= len(self.step_end_times) == self.steps


@dataclass(frozen=True)
class FineTunedModel:
    model: Any
    tokenizer: Any
    #: Excludes the first step, which is a warm-up.
    texts_per_second: float

    def predict(self, dataset: Dataset) -> list[str]:
        if dataset.task == "answers":
            return self._predict_answers(dataset)
        encoded = self.tokenizer(dataset.texts, dataset.pairs, truncation=True)
        class_indices = {
            row: int(output["logits"].argmax()) for row, output in self._iterate_outputs(_columns_to_rows(encoded))
        }
        return [self.model.config.id2label[class_indices[row]] for row in range(len(dataset))]

    def _iterate_outputs(self, rows: list[dict[str, Any]]) -> Iterator[tuple[int, dict[str, torch.Tensor]]]:
        order = np.argsort([len(row["input_ids"]) for row in rows]).tolist()
        for start in range(0, len(order), 32):
            batch = order[start : start + 32]
            inputs = self.tokenizer.pad([rows[row] for row in batch], return_tensors="pt").to(self.model.device)
            with torch.inference_mode():
                outputs = {name: value.cpu() for name, value in self.model.eval()(**inputs).items()}
            yield from (
                (row, {name: value[index] for name, value in outputs.items()}) for index, row in enumerate(batch)
            )

    def _predict_answers(self, dataset: Dataset) -> list[str]:
        windows, row_indices, passage_tokens = _encode_windows(self.tokenizer, dataset)
        best_answers = [(-np.inf, "")] * len(dataset)
        for window, output in self._iterate_outputs(windows):
            token_indices, offsets = passage_tokens[window]
            scores = output["start_logits"][token_indices, None] + output["end_logits"][None, token_indices]
            allowed = torch.ones_like(scores, dtype=torch.bool).triu().tril(_MAX_ANSWER_TOKENS)
            start, end = divmod(int(scores.masked_fill(~allowed, -np.inf).argmax()), len(token_indices))
            row = row_indices[window]
            best_answers[row] = max(
                best_answers[row], (float(scores[start, end]), dataset.texts[row][offsets[start, 0] : offsets[end, 1]])
            )
        return [answer for _, answer in best_answers]


def fine_tune(
    train: Dataset,
    encoder: str,
    layer_count: int | None = None,
    batch_size: int = 32,
    steps: int | None = None,
    **training_arguments: Any,
) -> FineTunedModel:
    """Fine-tune with ``TrainingArguments`` overrides. Lowercasing avoids unknown tokens in bert-base-chinese."""
    transformers.set_seed(0)
    transformers.logging.set_verbosity_error()
    tokenizer = transformers.AutoTokenizer.from_pretrained(encoder, do_lower_case=True)
    config: dict[str, Any] = {"dtype": torch.float32} | ({"num_hidden_layers": layer_count} if layer_count else {})
    if train.task == "answers":
        model = transformers.AutoModelForQuestionAnswering.from_pretrained(encoder, **config)
        rows = _encode_answer_rows(tokenizer, train)
    else:
        classes = sorted(set(train.labels))
        config["id2label"] = dict(enumerate(map(str, classes)))
        model = transformers.AutoModelForSequenceClassification.from_pretrained(encoder, **config)
        labels = [classes.index(label) for label in train.labels]
        rows = _columns_to_rows({**tokenizer(train.texts, train.pairs, truncation=True), "labels": labels})

    step_timer = _StepTimer(steps)
    training_arguments |= {"use_cpu": not torch.cuda.is_available(), "save_strategy": "no", "disable_tqdm": True}
    with tempfile.TemporaryDirectory() as directory:
        arguments = transformers.TrainingArguments(
            directory, per_device_train_batch_size=batch_size, **training_arguments
        )
        transformers.Trainer(
            model, arguments, train_dataset=rows, processing_class=tokenizer, callbacks=[step_timer]
        ).train()
    return FineTunedModel(
        model,
        tokenizer,
        batch_size
        * (len(step_timer.step_end_times) - 1)
        / (step_timer.step_end_times[-1] - step_timer.step_end_times[0]),
    )


def _columns_to_rows(columns: Any) -> list[dict[str, Any]]:
    return [dict(zip(columns.keys(), values, strict=True)) for values in zip(*columns.values(), strict=True)]


def _encode_windows(tokenizer: Any, dataset: Dataset) -> tuple[list[dict[str, Any]], list[int], list[tuple[Any, Any]]]:
    """Return each window's inputs, its row index, and its passage's token indices and character offsets."""
    encoded = tokenizer(
        dataset.pairs,
        dataset.texts,
        truncation="only_second",
        max_length=_WINDOW_LENGTH,
        stride=_WINDOW_STRIDE,
        return_overflowing_tokens=True,
        return_offsets_mapping=True,
    )
    row_indices, passage_tokens = encoded.pop("overflow_to_sample_mapping"), []
    for window, offsets in enumerate(encoded.pop("offset_mapping")):
        token_indices = [index for index, sequence_id in enumerate(encoded.sequence_ids(window)) if sequence_id == 1]
        passage_tokens.append((token_indices, np.array(offsets)[token_indices]))
    return _columns_to_rows(encoded), row_indices, passage_tokens


def _encode_answer_rows(tokenizer: Any, dataset: Dataset) -> list[dict[str, Any]]:
    windows, row_indices, passage_tokens = _encode_windows(tokenizer, dataset)
    for window, row, (token_indices, offsets) in zip(windows, row_indices, passage_tokens, strict=True):
        answer = dataset.labels[row][0]
        answer_indices = np.flatnonzero((offsets[:, 1] > answer.start) & (offsets[:, 0] < answer.end))
        contains_answer = len(answer_indices) and offsets[0, 0] <= answer.start and answer.end <= offsets[-1, 1]
        # A window without the whole answer points at the [CLS] token.
        window["start_positions"], window["end_positions"] = (
            (token_indices[answer_indices[0]], token_indices[answer_indices[-1]]) if contains_answer else (0, 0)
        )
    return windows
