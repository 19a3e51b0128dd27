"""The configuration of a saved neural model, and the names under which its graphs are stored."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from wenlei.data.dataset import Label
    from wenlei.task_names import TaskName

# Graph names are part of the model format: each is the stem of an ONNX file.
CHUNK_GRAPH = "pieces"
DOCUMENT_GRAPH = "documents"
WORD_ATTENTION_GRAPH = "word_attention"
SENTENCE_ATTENTION_GRAPH = "sentence_attention"


@dataclass(frozen=True)
class NeuralModelConfig:
    """What training records about a neural model. Export adds the list of ONNX files to it."""

    model_name: str
    task: TaskName
    labels: Sequence[Label]
    pipeline_config: Mapping[str, Any]
    settings: Mapping[str, Any]
    #: The Transformers configuration of a pretrained encoder. Empty for other networks.
    encoder_config: Mapping[str, Any]
    output_count: int
    graph_names: Sequence[str]
    #: Parameters of the span decoder that were estimated from the training data, by their stored keys.
    decoder_parameters: Mapping[str, int | bool] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        """Return the configuration with the keys of the model format."""
        return {
            "model": self.model_name,
            "task": self.task,
            "labels": self.labels,
            "pipeline": self.pipeline_config,
            "settings": self.settings,
            "blueprint": self.encoder_config,
            "outputs": self.output_count,
            "methods": list(self.graph_names),
            **self.decoder_parameters,
        }
