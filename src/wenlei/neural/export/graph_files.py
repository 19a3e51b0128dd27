"""Tracing ONNX graphs, and storing them with their weights as external data in a safetensors file."""

from __future__ import annotations

import io
import json
import warnings
from typing import Any

import numpy as np
import onnx
import torch

from wenlei.inference.serialization import compute_checksum, get_stored_name
from wenlei.inference.weight_storage import WEIGHT_NAME_PREFIX
from wenlei.neural.heads.base import TaskModel
from wenlei.protocols import ModelArtifact

_OPSET_VERSION = 20
_HEADER_SIZE_BYTES = 8  # A safetensors file is the header size, the JSON header, and the data.


class _GraphModule(torch.nn.Module):
    """Exposes one graph method of a ``TaskModel`` as ``forward``, for tracing."""

    def __init__(self, model: TaskModel, graph_name: str) -> None:
        super().__init__()
        self.model = model
        self.graph_name = graph_name

    def forward(self, sequences: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor | tuple[torch.Tensor, ...]:
        return self.model.get_graph_method(self.graph_name)(sequences, lengths)


def trace_graph(model: TaskModel, graph_name: str, inputs: tuple[np.ndarray, np.ndarray]) -> onnx.ModelProto:
    """Return a graph whose weights are graph inputs. TorchScript tracing takes a second; dynamo takes a minute."""
    buffer = io.BytesIO()
    dynamic_axes = {"input0": {0: "batch", 1: "time"}, "input1": {0: "batch"}}
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            _GraphModule(model, graph_name).eval(),
            tuple(map(torch.from_numpy, inputs)),
            buffer,  # type: ignore[arg-type]
            input_names=list(dynamic_axes),
            dynamic_axes=dynamic_axes,
            opset_version=_OPSET_VERSION,
            dynamo=False,
            export_params=False,
            do_constant_folding=False,
        )
    return onnx.load_from_string(buffer.getvalue())


def extend_artifact(artifact: ModelArtifact, files: dict[str, bytes], **config: Any) -> ModelArtifact:
    """Return a copy with additional or replaced files and config entries."""
    return ModelArtifact(artifact.kind, artifact.config | config, {**artifact.files, **files})


def add_graphs(artifact: ModelArtifact, graphs: dict[str, onnx.ModelProto], weights_file: str) -> ModelArtifact:
    """Return ``artifact`` with ``graphs``, which are modified in place.

    Each graph input that is stored in ``weights_file`` becomes an initializer that refers to its bytes in that file.
    torch and ONNX Runtime therefore share one copy of the weights.
    """
    content = artifact.files[weights_file]
    data_start = _HEADER_SIZE_BYTES + int.from_bytes(content[:_HEADER_SIZE_BYTES], "little")
    header = json.loads(content[_HEADER_SIZE_BYTES:data_start])
    location = get_stored_name(weights_file, compute_checksum(content))
    for onnx_model in graphs.values():
        graph = onnx_model.graph
        for graph_input in list(graph.input):
            entry = header.get(graph_input.name.removeprefix(WEIGHT_NAME_PREFIX))
            if entry is None:
                continue
            element_type = graph_input.type.tensor_type.elem_type
            initializer = graph.initializer.add(name=graph_input.name, data_type=element_type, dims=entry["shape"])
            initializer.data_location = onnx.TensorProto.EXTERNAL
            start, end = entry["data_offsets"]
            for key, value in {"location": location, "offset": data_start + start, "length": end - start}.items():
                initializer.external_data.add(key=key, value=str(value))
            graph.input.remove(graph_input)
    return extend_artifact(
        artifact,
        {f"{name}.onnx": onnx_model.SerializeToString() for name, onnx_model in graphs.items()},
        graphs=[*artifact.config["graphs"], *graphs],
        stores=artifact.config["stores"] | {location: weights_file},  # External data location -> file name.
    )
