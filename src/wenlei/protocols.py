"""The interfaces between workflows and models: fit requests, fit results and predictors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from mmap import mmap
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from wenlei.task_names import TaskName

if TYPE_CHECKING:
    from wenlei.data.dataset import Label, Span
    from wenlei.data.examples import Examples
    from wenlei.settings import CommonSettings

#: File contents by file name.
ModelFiles = Mapping[str, bytes | mmap]

SettingsT = TypeVar("SettingsT", bound="CommonSettings")
SettingsT_co = TypeVar("SettingsT_co", bound="CommonSettings", covariant=True)


class ModelArtifact(NamedTuple):
    """Everything that a predictor is constructed from."""

    #: Selects the predictor class: see ``registry.find_predictor_class``.
    kind: str
    config: dict[str, Any]
    files: ModelFiles


class NoveltySignal(IntEnum):
    """The columns of ``ModelOutput.novelty``. Each is higher for a text that is less like the training data.

    A signal that a model does not compute is zero. The order is part of the model format.
    """

    #: The fraction of the text's n-grams or tokens that the model does not know.
    UNKNOWN_FRACTION = 0
    #: A network's cosine distance from the nearest class centroid.
    CENTROID_DISTANCE = 1
    #: The similarity to the out-of-scope examples that the model was trained with.
    EXAMPLE_SIMILARITY = 2

    @classmethod
    def allocate(cls, text_count: int) -> np.ndarray:
        return np.zeros((text_count, len(cls)), np.float32)


class ModelOutput(NamedTuple):
    #: (text_count, class_count)
    logits: np.ndarray
    #: (text_count,): False for a text with no feature in the model's vocabulary.
    has_known_features: np.ndarray
    #: (text_count, len(NoveltySignal)). Without it, no out-of-scope score is fitted and no probability shrinks.
    novelty: np.ndarray | None = None

    def take(self, row_indices: np.ndarray) -> ModelOutput:
        """Select rows by index or by Boolean mask."""
        novelty = None if self.novelty is None else self.novelty[row_indices]
        return ModelOutput(self.logits[row_indices], self.has_known_features[row_indices], novelty)


class Attribution(NamedTuple):
    """The contribution of each span of a text to one class. A negative weight is evidence against the class."""

    #: (span_count, 2): start and end character offsets.
    spans: np.ndarray
    #: (span_count,)
    weights: np.ndarray
    #: Sentence-level attribution, from a model with sentence attention.
    sentences: Attribution | None = None


class Predictor(Protocol):
    """Converts texts to logits. It is constructed from a ``ModelArtifact``, and is thread-safe."""

    def compute_logits(self, texts: list[str], pairs: list[str] | None) -> ModelOutput: ...

    def compute_attribution(
        self, text: str, pair: str | None, class_index: int, is_single_label: bool
    ) -> Attribution | None:
        """Return None to use the model-agnostic attribution method."""


class SpanPredictor(Protocol):
    """Extracts entities or answers. It is constructed from a ``ModelArtifact``, and is thread-safe."""

    def extract_spans(self, texts: list[str], pairs: list[str] | None) -> tuple[list[list[Span]], list[list[float]]]:
        """Return the spans of each text, and their scores."""


@dataclass(frozen=True)
class FitRequest(Generic[SettingsT_co]):
    """The input of a fit function. The model is validated on ``dev``, on ``folds``, or not at all."""

    model_name: str
    task: TaskName
    classes: list[Label]
    settings: SettingsT_co
    train: Examples
    dev: Examples | None = None
    #: The indices in ``train`` of each cross-validation fold.
    folds: Sequence[np.ndarray] = ()
    #: The model to continue training from. Its classes are a prefix of ``classes``.
    initial_model: ModelArtifact | None = None
    #: Weight interpolation, which limits forgetting: the result is ``initial + update_weight * (trained - initial)``.
    update_weight: float = 1.0
    #: The ``time.monotonic`` value by which fitting must finish.
    deadline: float | None = None
    checkpoint_directory: Path | None = None
    resume: bool = False


@dataclass(frozen=True)
class FitResult(Generic[SettingsT_co]):
    """The output of a fit function."""

    artifact: ModelArtifact
    #: The request's settings, with the defaults that depend on the data or the deadline resolved.
    settings: SettingsT_co
    #: The output for the request's ``dev`` or ``folds``, if computed. Rows skipped to meet the deadline are NaN.
    validation_output: ModelOutput | None = None
    history: list[dict[str, float]] = field(default_factory=list)
    #: Seconds by phase, such as ``export``.
    timings: dict[str, float] = field(default_factory=dict)
    #: The number of rows trained on, if the deadline can limit training to a sample.
    training_row_count: int | None = None
    #: Whether the user interrupted training, so that it can be resumed from the checkpoint.
    interrupted: bool = False
