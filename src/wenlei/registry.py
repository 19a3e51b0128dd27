"""The model registry. Entries hold import paths, so reading a model's capabilities imports nothing heavy."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from wenlei.errors import WenleiError, suggest_name
from wenlei.task_names import CLASS_TASKS, SPAN_TASKS, TaskName
from wenlei.utils.optional_imports import ExtraName, import_object

if TYPE_CHECKING:
    from wenlei.protocols import FitRequest, FitResult, SettingsT
    from wenlei.settings import Settings

#: The model name that selects a model by search. It has no registry entry.
AUTO = "auto"

#: The default pretrained encoder for each result of ``detect_language``. All have the size of BERT-base.
DEFAULT_ENCODERS = {
    "chinese": "google-bert/bert-base-chinese",
    "english": "FacebookAI/roberta-base",
    "other": "FacebookAI/xlm-roberta-base",
}


@dataclass(frozen=True)
class ModelSpec:
    """The location and capabilities of a model. The defaults describe a neural text classifier.

    Attributes:
        name: The value of the ``model`` parameter that selects this model.
        class_path: ``package.module:Class``. The class has a ``Settings`` attribute.
        fit_function_path: ``package.module:function``, called with the class and a ``FitRequest``.
        tasks: The supported tasks.
        supports_pairs: Whether the model accepts text pairs.
        supports_folds: Whether the fit function cheaply computes out-of-fold logits for ``FitRequest.folds``.
        is_neural: Whether the model is trained by the neural trainer, and so accepts ``device`` and has a
            distillation loss. Otherwise, the class is also the model's ``Predictor``.
        required_extra: The optional dependency group that training requires, as in ``wenlei[train]``.
    """

    name: str
    class_path: str
    fit_function_path: str = "wenlei.neural.training.fit:fit_network"
    tasks: tuple[TaskName, ...] = CLASS_TASKS
    supports_pairs: bool = False
    supports_folds: bool = False
    is_neural: bool = True
    required_extra: ExtraName | None = "train"

    def load_class(self) -> Any:
        """Import the model class."""
        return import_object(self.class_path, self.required_extra)

    def load_settings_class(self) -> type[Settings]:
        """Import the model's settings class."""
        return self.load_class().Settings

    def can_cross_validate(self, settings: Settings) -> bool:
        """Return whether fitting every fold costs little more than fitting once."""
        return self.supports_folds or settings.uses_linear_probe

    def fit(self, request: FitRequest[SettingsT]) -> FitResult[SettingsT]:
        """Call the model's fit function."""
        return import_object(self.fit_function_path, self.required_extra)(self.load_class(), request)


def _build_linear_spec(name: str, class_path: str) -> ModelSpec:
    fit_function_path = "wenlei.linear.training:fit_linear_model"
    return ModelSpec(name, class_path, fit_function_path, supports_folds=True, is_neural=False, required_extra=None)


_ALL_TASKS = CLASS_TASKS + SPAN_TASKS
_BUILT_IN_SPECS = (
    _build_linear_spec("ngram", "wenlei.linear.svm:NgramSVM"),
    _build_linear_spec("fasttext", "wenlei.linear.fasttext:FastText"),
    ModelSpec("textcnn", "wenlei.neural.architectures.textcnn:TextCNN"),
    ModelSpec("dpcnn", "wenlei.neural.architectures.dpcnn:DPCNN"),
    ModelSpec("rcnn", "wenlei.neural.architectures.rcnn:TextRCNN"),
    ModelSpec("han", "wenlei.neural.architectures.han:HAN"),
    ModelSpec("bert", "wenlei.neural.architectures.bert:Bert", tasks=_ALL_TASKS, supports_pairs=True),
    ModelSpec("bert-han", "wenlei.neural.architectures.bert_han:BertHAN", supports_pairs=True),
    ModelSpec("longformer", "wenlei.neural.architectures.longformer:Longformer", tasks=_ALL_TASKS, supports_pairs=True),
    ModelSpec("reformer", "wenlei.neural.architectures.reformer:Reformer"),
)

MODELS: dict[str, ModelSpec] = {spec.name: spec for spec in _BUILT_IN_SPECS}

#: Predictors that several models share, by ``ModelArtifact.kind``. Any other kind is a non-neural model's name.
_SHARED_PREDICTOR_PATHS = {
    "network": "wenlei.inference.neural_predictor:NeuralPredictor",
    "ensemble": "wenlei.inference.ensemble:EnsemblePredictor",
}


def register_model(spec: ModelSpec) -> None:
    """Make a model that is defined outside wenlei available to this process under ``spec.name``.

    Args:
        spec: The model's location and capabilities.

    Raises:
        WenleiError: If the name is already in use.

    Example:
        >>> register_model(ModelSpec("bag", "my_package.bag:Bag"))  # doctest: +SKIP
    """
    if spec.name in (AUTO, *_SHARED_PREDICTOR_PATHS) or MODELS.setdefault(spec.name, spec) != spec:
        raise WenleiError(f"The model name '{spec.name}' is already in use. Choose another name.")


def get_model_spec(name: str) -> ModelSpec:
    if name not in MODELS:
        raise WenleiError(f"There is no model named '{name}'. {suggest_name(name, [AUTO, *MODELS])}")
    return MODELS[name]


def get_model_class(name: str) -> Any:
    return get_model_spec(name).load_class()


def find_predictor_class(kind: str) -> Any:
    """Return the ``Predictor`` class for a ``ModelArtifact.kind``, or None if the kind is unknown."""
    if kind in _SHARED_PREDICTOR_PATHS:
        return import_object(_SHARED_PREDICTOR_PATHS[kind])
    if kind in MODELS and not MODELS[kind].is_neural:
        return MODELS[kind].load_class()
    return None
