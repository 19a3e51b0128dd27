"""Inference on torch: during training, on a GPU, or for a network that has no ONNX graphs."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch

from wenlei.inference.neural_config import CHUNK_GRAPH
from wenlei.neural import devices
from wenlei.neural.devices import disable_tf32, get_token_budget_multiplier, select_device
from wenlei.neural.heads.base import TaskModel
from wenlei.neural.model_factory import load_task_model
from wenlei.protocols import ModelArtifact
from wenlei.text.pipeline import TextPipeline
from wenlei.utils.parallel import Item, Result

# An inference batch has an eighth of the tokens of a training micro-batch, but at least 2,048.
_MICRO_BATCH_DIVISOR = 8
_MIN_BATCH_TOKENS = 2048


def can_run_encoder_on_gpu() -> bool:
    """Return whether a GPU is available. Raises ``ImportError`` if Transformers is missing or broken."""
    if not devices.has_gpu():
        return False
    import wenlei.neural.architectures.bert  # noqa: F401

    return True


class TorchBackend:
    """An ``InferenceBackend`` that calls the methods of a ``TaskModel``, one batch at a time."""

    def __init__(self, model: TaskModel, autocast: Callable[[], AbstractContextManager[object]] = nullcontext) -> None:
        self.model = model
        cpu_batch_tokens = max(model.network.max_micro_batch_tokens // _MICRO_BATCH_DIVISOR, _MIN_BATCH_TOKENS)
        self.batch_tokens = cpu_batch_tokens * get_token_budget_multiplier(model.device)
        self.is_fork_safe = model.device.type == "cpu"
        self._autocast = autocast
        self._lock = threading.Lock()

    @classmethod
    def from_artifact(cls, artifact: ModelArtifact, device: str = "auto") -> TorchBackend:
        torch_device = select_device(device)
        token_encoder = TextPipeline.load(artifact.config["pipeline"], artifact.files).token_encoder
        return cls(load_task_model(artifact, token_encoder).to(torch_device).eval())

    def run_graph(self, graph_name: str, *inputs: np.ndarray) -> list[np.ndarray]:
        with self._lock, torch.no_grad(), self._autocast(), disable_tf32(self.model.device):
            result = self.model.get_graph_method(graph_name)(*map(self.model.to_tensor, inputs))
        outputs = result if isinstance(result, tuple) else (result,)
        return [output.float().cpu().numpy() for output in outputs]

    def map_batches(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        return list(map(function, items))


class CachingTorchBackend(TorchBackend):
    """Caches chunk features. Those of a frozen encoder are the same at every evaluation."""

    def __init__(self, model: TaskModel, autocast: Callable[[], AbstractContextManager[object]] = nullcontext) -> None:
        super().__init__(model, autocast)
        self._feature_cache: dict[tuple[bytes, ...], list[np.ndarray]] = {}

    def run_graph(self, graph_name: str, *inputs: np.ndarray) -> list[np.ndarray]:
        if graph_name != CHUNK_GRAPH:
            return super().run_graph(graph_name, *inputs)
        key = tuple(array.tobytes() for array in inputs)
        if key not in self._feature_cache:
            self._feature_cache[key] = super().run_graph(graph_name, *inputs)
        return self._feature_cache[key]
