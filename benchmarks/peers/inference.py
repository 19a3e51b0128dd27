"""Two standard inference paths for an encoder. The head is untrained, since weights do not affect speed."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
import transformers

Predict = Callable[[list[str]], list[Any]]

_BATCH_SIZE = 32
_INPUT_NAMES = ["input_ids", "attention_mask", "token_type_ids"]


def _load_classifier(encoder: str, layer_count: int, class_count: int) -> Any:
    transformers.logging.set_verbosity_error()
    load = transformers.AutoModelForSequenceClassification.from_pretrained
    return load(encoder, num_hidden_layers=layer_count, num_labels=class_count, dtype=torch.float32).eval()


def create_pipeline_predictor(
    encoder: str, layer_count: int, class_count: int, batch_size: int = _BATCH_SIZE
) -> Predict:
    model = _load_classifier(encoder, layer_count, class_count)
    classify = transformers.pipeline("text-classification", model, tokenizer=encoder)
    return lambda texts: classify(texts, batch_size=batch_size, truncation=True)


def create_int8_predictor(encoder: str, layer_count: int, class_count: int, graph_path: Path) -> Predict:
    """ONNX Runtime's ``quantize_dynamic`` on length-sorted batches. Exports ``graph_path`` if it is missing."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(encoder)
    if not graph_path.exists():
        _export_int8_graph(
            _load_classifier(encoder, layer_count, class_count),
            tokenizer(["a b c", "a"], padding=True, return_tensors="pt"),
            graph_path,
        )
    session = onnxruntime.InferenceSession(graph_path, providers=["CPUExecutionProvider"])

    def predict(texts: list[str]) -> list[int]:
        encoded = tokenizer(texts, truncation=True)
        order, labels = np.argsort([len(ids) for ids in encoded["input_ids"]]), np.empty(len(texts), int)
        for batch in np.split(order, range(_BATCH_SIZE, len(texts), _BATCH_SIZE)):
            inputs = tokenizer.pad(
                {name: [encoded[name][row] for row in batch] for name in _INPUT_NAMES}, return_tensors="np"
            )
            labels[batch] = session.run(None, dict(inputs))[0].argmax(1)
        return labels.tolist()

    return predict


def _export_int8_graph(model: Any, example: Any, graph_path: Path) -> None:
    from onnxruntime.quantization import quantize_dynamic

    float_graph_path = graph_path.with_suffix(".float.onnx")
    dynamic_axes = {name: {0: "texts", 1: "tokens"} for name in _INPUT_NAMES}
    inputs = tuple(example[name] for name in _INPUT_NAMES)
    torch.onnx.export(
        model, inputs, float_graph_path, input_names=_INPUT_NAMES, dynamic_axes=dynamic_axes, dynamo=False
    )
    quantize_dynamic(float_graph_path, graph_path)
    float_graph_path.unlink()
