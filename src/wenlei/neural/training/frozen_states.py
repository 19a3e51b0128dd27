"""Computes the output of an encoder's frozen layers once, in int8, and caches it for every epoch."""

from __future__ import annotations

import numpy as np
import safetensors.numpy
import torch
from torch import Tensor

from wenlei.inference.backends import OnnxBackend
from wenlei.inference.neural_config import CHUNK_GRAPH
from wenlei.inference.weight_storage import WEIGHT_NAME_PREFIX, WEIGHTS_FILE
from wenlei.neural.architectures.bert import Bert
from wenlei.neural.export.graph_files import add_graphs, trace_graph
from wenlei.neural.export.onnx_export import calibrate_quantization
from wenlei.neural.export.quantization import quantize_graph
from wenlei.neural.heads.base import TaskModel
from wenlei.protocols import ModelArtifact
from wenlei.text.pipeline import ChunkBatch
from wenlei.utils.ragged import bucket_by_length

_PADDING_DIVISOR = 16
# The shape (chunks, time) of the traced input. Any shape without a dimension of 1 gives the same graph.
_TRACED_CHUNK_COUNT, _TRACED_LENGTH = 2, 3


class _FrozenLayers(TaskModel):
    """A model whose chunk graph ends at the last frozen layer."""

    network: Bert

    def encode_chunks(self, ids: Tensor, lengths: Tensor) -> Tensor:
        return self.network.compute_frozen_states(ids, lengths)


class FrozenStateCache:
    """The float16 hidden states (time, hidden_size) of chunks, by their ids."""

    def __init__(self, network: Bert, calibration_ids: np.ndarray, calibration_lengths: np.ndarray) -> None:
        model = _FrozenLayers(network)
        #: Export must use the same parameters, so that the trained layers get the inputs that they were trained on.
        self.quantization = calibrate_quantization(model, calibration_ids, calibration_lengths)
        self.byte_count = 0
        self._states: dict[bytes, Tensor] = {}

        traced_ids = np.resize(calibration_ids, (_TRACED_CHUNK_COUNT, _TRACED_LENGTH, 2))
        graph = trace_graph(model, CHUNK_GRAPH, (traced_ids, np.full(_TRACED_CHUNK_COUNT, _TRACED_LENGTH)))
        graph, weights = quantize_graph(graph, self.quantization)
        weights |= {WEIGHT_NAME_PREFIX + name: value.detach().numpy() for name, value in model.named_parameters()}
        input_names = [graph_input.name for graph_input in graph.graph.input if graph_input.name in weights]
        content = safetensors.numpy.save({name.removeprefix(WEIGHT_NAME_PREFIX): weights[name] for name in input_names})
        config = {"graphs": [], "stores": {}, "batch_tokens": network.max_inference_batch_tokens}
        artifact = ModelArtifact("network", config, {WEIGHTS_FILE: content})
        self._backend = OnnxBackend(add_graphs(artifact, {CHUNK_GRAPH: graph}, WEIGHTS_FILE), int8=False)

    def add_chunks(self, chunks: ChunkBatch, chunk_indices: np.ndarray) -> None:
        def encode_batch(batch_indices: np.ndarray) -> dict[bytes, Tensor]:
            ids, lengths = chunks.pad_chunks(chunk_indices[batch_indices])
            (states,) = self._backend.run_graph(CHUNK_GRAPH, ids, lengths)
            return {
                ids[index, :length].tobytes(): torch.from_numpy(states[index, :length].astype(np.float16))
                for index, length in enumerate(lengths)
            }

        lengths = chunks.offsets[chunk_indices + 1] - chunks.offsets[chunk_indices]
        batch_tokens = self._backend.batch_tokens
        batches = bucket_by_length(lengths, batch_tokens, batch_tokens // _PADDING_DIVISOR)
        for states in self._backend.map_batches(encode_batch, batches):
            self._states |= states
            self.byte_count += sum(chunk_states.nbytes for chunk_states in states.values())

    def get_states(self, ids: Tensor, lengths: Tensor) -> Tensor:
        """Return the padded states (chunks, time, hidden_size) of chunks that were added."""
        keys = [chunk_ids[:length].tobytes() for chunk_ids, length in zip(ids.numpy(), lengths.tolist(), strict=True)]
        return torch.nn.utils.rnn.pad_sequence([self._states[key] for key in keys], batch_first=True).float()
