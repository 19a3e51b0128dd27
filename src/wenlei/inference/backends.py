"""Backends that execute the graphs of a saved network on NumPy arrays."""

from __future__ import annotations

import logging
import os
import shutil
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Protocol

import numpy as np
import safetensors.numpy

from wenlei.inference.neural_config import CHUNK_GRAPH
from wenlei.inference.weight_storage import WEIGHT_NAME_PREFIX, WeightReader
from wenlei.protocols import ModelArtifact
from wenlei.utils.optional_imports import require_extra
from wenlei.utils.parallel import Item, Result, thread_map

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

logger = logging.getLogger(__name__)

#: The quantized form of ``CHUNK_GRAPH``.
INT8_GRAPH = "pieces_int8"
#: Inputs and expected outputs that test int8 arithmetic on the current processor.
INT8_REFERENCE_FILE = "probes.safetensors"
_MAX_INT8_RELATIVE_ERROR = 0.1
_LOG_ERRORS_ONLY = 3


class InferenceBackend(Protocol):
    #: The number of tokens in an efficient batch.
    batch_tokens: int
    #: Whether a forked child process can keep using the backend.
    is_fork_safe: bool

    def run_graph(self, graph_name: str, /, *inputs: np.ndarray) -> list[np.ndarray]: ...

    def map_batches(self, function: Callable[[Item], Result], items: Sequence[Item], /) -> list[Result]:
        """Apply ``function`` to each batch, in parallel if that is faster."""


def create_backend(artifact: ModelArtifact, device: str = "auto") -> InferenceBackend:
    """Select torch for a GPU or for a network without ONNX graphs, otherwise ONNX Runtime.

    With ``device="auto"``, only pretrained encoders are large enough to move to a GPU.
    """
    graph_names = artifact.config["graphs"]
    is_pretrained = artifact.config["pipeline"]["lexicon"]["kind"] == "subwords"
    if not graph_names or device == "cuda" or (device == "auto" and is_pretrained and _is_gpu_usable()):
        with require_extra("train"):
            from wenlei.neural.torch_backend import TorchBackend
        return TorchBackend.from_artifact(artifact, device)
    backend = OnnxBackend(artifact, int8=INT8_GRAPH in graph_names)
    if backend.int8 and not backend.matches_int8_reference():
        logger.warning("The int8 graph is inaccurate on this processor, so the float weights are used.")
        return OnnxBackend(artifact, int8=False)
    return backend


def add_int8_reference(artifact: ModelArtifact, ids: np.ndarray, lengths: np.ndarray) -> ModelArtifact:
    """Store the int8 graph's output for these inputs. At load time, it detects a processor that computes another."""
    output = OnnxBackend(artifact, int8=True).run_graph(CHUNK_GRAPH, ids, lengths)[0]
    content = safetensors.numpy.save({"ids": np.ascontiguousarray(ids), "lengths": lengths, "output": output})
    return artifact._replace(files={**artifact.files, INT8_REFERENCE_FILE: content})


def read_int8_reference(artifact: ModelArtifact) -> dict[str, np.ndarray]:
    return safetensors.numpy.load(bytes(artifact.files[INT8_REFERENCE_FILE]))


def _is_gpu_usable() -> bool:
    """Return whether there is a GPU, and both torch and Transformers can be imported."""
    if not shutil.which("nvidia-smi"):  # Avoids importing torch, which takes seconds.
        return False
    try:
        from wenlei.neural.torch_backend import can_run_encoder_on_gpu

        return can_run_encoder_on_gpu()
    except (ImportError, OSError):  # OSError: torch cannot load its shared libraries.
        return False


class OnnxBackend:
    """Runs each batch on one thread. That is as fast as intra-op parallelism, and it works after ``fork``."""

    is_fork_safe = True

    def __init__(self, artifact: ModelArtifact, int8: bool) -> None:
        self.int8 = int8
        self.batch_tokens: int = artifact.config["batch_tokens"]
        self._artifact = artifact
        weights = WeightReader(artifact.files) if "graph_weights" in artifact.config else None
        self._sessions = {
            name: self._create_session(INT8_GRAPH if int8 and name == CHUNK_GRAPH else name, weights)
            for name in artifact.config["graphs"]
            if name != INT8_GRAPH
        }

    def run_graph(self, graph_name: str, *inputs: np.ndarray) -> list[np.ndarray]:
        session, input_indices = self._sessions[graph_name]
        return session.run(None, {name: inputs[index] for name, index in input_indices.items()})

    def map_batches(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        return thread_map(function, items)

    def matches_int8_reference(self) -> bool:
        """Return whether int8 results are accurate. Without VNNI, sums of int8 products can overflow."""
        reference = read_int8_reference(self._artifact)
        error = self.run_graph(CHUNK_GRAPH, reference["ids"], reference["lengths"])[0] - reference["output"]
        return bool(np.linalg.norm(error) <= _MAX_INT8_RELATIVE_ERROR * np.linalg.norm(reference["output"]))

    def _create_session(self, graph_name: str, weights: WeightReader | None) -> tuple[InferenceSession, dict[str, int]]:
        """Return a session, and the argument index of each of its inputs. ``weights`` decodes compressed files."""
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = _LOG_ERRORS_ONLY
        options.enable_mem_pattern = False  # It would cache a memory plan for every input shape.
        # A graph holds no weights. Its external data are the model's safetensors files, which are already in memory.
        if weights is None:
            weight_files = self._artifact.config["stores"]
            buffers = [np.frombuffer(self._artifact.files[name], np.uint8) for name in weight_files.values()]
            options.add_external_initializers_from_files_in_memory(list(weight_files), buffers, list(map(len, buffers)))
        elif names := self._artifact.config["graph_weights"][graph_name]:
            # The session copies the arrays, so they must live only until it is constructed.
            buffers = [weights[name.removeprefix(WEIGHT_NAME_PREFIX)] for name in names]
            options.add_external_initializers(names, list(map(onnxruntime.OrtValue.ortvalue_from_numpy, buffers)))
        graph = bytes(self._artifact.files[f"{graph_name}.onnx"])
        session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        # Export drops unused inputs, so each name ends in its argument index.
        return session, {graph_input.name: int(graph_input.name[-1]) for graph_input in session.get_inputs()}
