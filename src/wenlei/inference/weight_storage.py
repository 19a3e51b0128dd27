"""Compressed storage of a network's weights, which are decoded to float32 when the model is loaded.

A weight named ``w`` is stored in one of these forms:

- ``w``: float32, or float16 for a large matrix.
- ``w.int8``, ``w.scales`` and ``w.smoothing``: a linear layer of the int8 graph. ``w.remainder``, its rounding error
  in another 8 bits, restores 16-bit precision without a second copy of the layer.
- ``w.rows`` and ``w.row_scales``: int8 with one scale for each row, in a prediction-only model.

The int8 graph is the quantized ONNX graph. Before quantization, each input channel of ``w`` is multiplied by its
``w.smoothing`` factor, and the graph divides the layer's input by the same factor.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np
import safetensors.numpy

from wenlei.protocols import ModelArtifact, ModelFiles
from wenlei.utils.optional_imports import require_extra

WEIGHTS_FILE = "weights.safetensors"
INT8_WEIGHTS_FILE = "int8.safetensors"
REMAINDERS_FILE = "remainders.safetensors"
#: In a traced graph, a weight's name is this prefix followed by its ``state_dict`` key.
WEIGHT_NAME_PREFIX = "model."

_MIN_COMPRESSED_SIZE = 1 << 16
_INT8_MAX = 127
#: A rounding error is within [-0.5, 0.5], so this many steps for each unit fit in int8.
_REMAINDER_STEPS = 2 * _INT8_MAX


class WeightReader(Mapping[str, np.ndarray]):
    """The float32 weights of a saved network by name, decoded on access. The int8 graph's arrays are also keys."""

    def __init__(self, files: ModelFiles) -> None:
        self._files = files
        self._arrays = self._load_file(WEIGHTS_FILE)
        self.int8_arrays = self._load_file(INT8_WEIGHTS_FILE)
        stored_names = [name.removesuffix(".rows") for name in self._arrays if not name.endswith(".row_scales")]
        #: The layers that are stored only in the int8 graph's form.
        self.int8_names = [name.removesuffix(".smoothing") for name in self.int8_arrays if name.endswith(".smoothing")]
        self._names = list(dict.fromkeys(stored_names + self.int8_names))

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __getitem__(self, name: str) -> np.ndarray:
        if name in self.int8_arrays:
            return self.int8_arrays[name]
        if name in self._arrays:
            return self._arrays[name].astype(np.float32, copy=False)
        if f"{name}.rows" in self._arrays:
            return self._arrays[f"{name}.rows"] * self._arrays[f"{name}.row_scales"]
        quantized_weight = self.int8_arrays[f"{name}.int8"].T.astype(np.float32, order="C")
        if self._remainders:
            quantized_weight += self._remainders[f"{name}.remainder"] / np.float32(_REMAINDER_STEPS)
        return quantized_weight * self.int8_arrays[f"{name}.scales"][:, None] / self.int8_arrays[f"{name}.smoothing"]

    @cached_property
    def _remainders(self) -> dict[str, np.ndarray]:
        return self._load_file(REMAINDERS_FILE)  # The int8 graph never needs this file.

    def _load_file(self, name: str) -> dict[str, np.ndarray]:
        return safetensors.numpy.load(bytes(self._files[name])) if name in self._files else {}


def compress_weights(artifact: ModelArtifact, prediction_only: bool = False) -> ModelArtifact:
    """Store each large matrix in 16 bits or, if ``prediction_only``, in 8. A small network is returned unchanged."""
    weights = WeightReader(artifact.files)
    arrays: dict[str, np.ndarray] = {}
    remainders: dict[str, np.ndarray] = {}
    has_large_matrix = False
    for name in weights:
        if name in weights.int8_names:
            if not prediction_only:
                remainders[f"{name}.remainder"] = _compute_remainder(weights, name)
            continue
        weight = weights[name]
        if weight.ndim != 2 or weight.size < _MIN_COMPRESSED_SIZE:
            arrays[name] = weight
            continue
        has_large_matrix = True
        if prediction_only:
            row_scales = np.abs(weight).max(1, keepdims=True).clip(np.finfo(np.float32).tiny) / np.float32(_INT8_MAX)
            arrays[f"{name}.rows"] = np.rint(weight / row_scales).astype(np.int8)
            arrays[f"{name}.row_scales"] = row_scales
        else:
            arrays[name] = weight.astype(np.float16)
    if not has_large_matrix and not weights.int8_names:
        return artifact

    files = {name: content for name, content in artifact.files.items() if name != REMAINDERS_FILE}
    files[WEIGHTS_FILE] = safetensors.numpy.save(arrays)
    if remainders:
        files[REMAINDERS_FILE] = safetensors.numpy.save(remainders)
    # The graphs' file offsets are no longer valid, so the backend supplies each weight by name.
    graph_weights = artifact.config.get("graph_weights") or _list_graph_weights(artifact)
    return ModelArtifact(artifact.kind, artifact.config | {"stores": {}, "graph_weights": graph_weights}, files)


def _compute_remainder(weights: WeightReader, name: str) -> np.ndarray:
    errors = weights[name] * weights[f"{name}.smoothing"] / weights[f"{name}.scales"][:, None]
    errors -= weights[f"{name}.int8"].T
    return np.rint(errors * _REMAINDER_STEPS).clip(-_INT8_MAX, _INT8_MAX).astype(np.int8)


def _list_graph_weights(artifact: ModelArtifact) -> dict[str, list[str]]:
    """Return the names of each graph's external initializers."""
    with require_extra("train"):
        import onnx

    weight_names = {}
    for graph_name in artifact.config["graphs"]:
        initializers = onnx.load_from_string(bytes(artifact.files[f"{graph_name}.onnx"])).graph.initializer
        weight_names[graph_name] = [initializer.name for initializer in initializers if initializer.external_data]
    return weight_names
