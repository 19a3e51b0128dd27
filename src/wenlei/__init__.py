"""wenlei (文类): train, check and deploy fast text classifiers.

>>> import wenlei
>>> rows = [{"text": "房间很干净", "label": "好评"}, {"text": "空调坏了", "label": "差评"}]
>>> wenlei.train(rows, model="ngram").predict(["很干净"])
['好评']
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from wenlei.errors import WenleiError
from wenlei.utils.optional_imports import ExtraName, import_object

if TYPE_CHECKING:
    from wenlei.data_quality.pilot_annotations import Answer as Answer
    from wenlei.data_quality.pilot_annotations import Question as Question
    from wenlei.data_quality.results import Audit as Audit
    from wenlei.data_quality.results import Cleaned as Cleaned
    from wenlei.data_quality.results import Matched as Matched
    from wenlei.data_quality.results import Pilot as Pilot
    from wenlei.data_quality.results import Split as Split
    from wenlei.estimator import Classifier as Classifier
    from wenlei.evaluation.results import Evaluation as Evaluation
    from wenlei.evaluation.results import Evaluations as Evaluations
    from wenlei.evaluation.stress_results import Stress as Stress
    from wenlei.inference.model import Model as Model
    from wenlei.inference.model import load as load
    from wenlei.registry import ModelSpec as ModelSpec
    from wenlei.registry import register_model as register_model
    from wenlei.server import serve as serve
    from wenlei.spark import spark_udf as spark_udf
    from wenlei.workflows.audit import audit as audit
    from wenlei.workflows.augment import Augmented as Augmented
    from wenlei.workflows.augment import augment as augment
    from wenlei.workflows.clean import clean as clean
    from wenlei.workflows.combine import combine as combine
    from wenlei.workflows.distill import distill as distill
    from wenlei.workflows.evaluate import evaluate as evaluate
    from wenlei.workflows.match import match as match
    from wenlei.workflows.pilot import pilot as pilot
    from wenlei.workflows.predict import predict as predict
    from wenlei.workflows.pretrain import Pretraining as Pretraining
    from wenlei.workflows.pretrain import pretrain as pretrain
    from wenlei.workflows.split import split as split
    from wenlei.workflows.stress import stress as stress
    from wenlei.workflows.train import train as train

__version__ = "0.1.0"

#: The module that defines each lazily imported public name.
_PUBLIC_NAMES = {
    "Answer": "wenlei.data_quality.pilot_annotations",
    "Question": "wenlei.data_quality.pilot_annotations",
    "Audit": "wenlei.data_quality.results",
    "Cleaned": "wenlei.data_quality.results",
    "Matched": "wenlei.data_quality.results",
    "Pilot": "wenlei.data_quality.results",
    "Split": "wenlei.data_quality.results",
    "Classifier": "wenlei.estimator",
    "Evaluation": "wenlei.evaluation.results",
    "Evaluations": "wenlei.evaluation.results",
    "Stress": "wenlei.evaluation.stress_results",
    "Model": "wenlei.inference.model",
    "load": "wenlei.inference.model",
    "ModelSpec": "wenlei.registry",
    "register_model": "wenlei.registry",
    "serve": "wenlei.server",
    "spark_udf": "wenlei.spark",
    "audit": "wenlei.workflows.audit",
    "Augmented": "wenlei.workflows.augment",
    "augment": "wenlei.workflows.augment",
    "clean": "wenlei.workflows.clean",
    "combine": "wenlei.workflows.combine",
    "distill": "wenlei.workflows.distill",
    "evaluate": "wenlei.workflows.evaluate",
    "match": "wenlei.workflows.match",
    "pilot": "wenlei.workflows.pilot",
    "predict": "wenlei.workflows.predict",
    "Pretraining": "wenlei.workflows.pretrain",
    "pretrain": "wenlei.workflows.pretrain",
    "split": "wenlei.workflows.split",
    "stress": "wenlei.workflows.stress",
    "train": "wenlei.workflows.train",
}
_REQUIRED_EXTRAS: dict[str, ExtraName] = {"serve": "serve", "spark_udf": "spark"}


def __getattr__(name: str) -> Any:
    """Import each public name on first use, which keeps startup fast."""
    if name not in _PUBLIC_NAMES:
        raise AttributeError(f"module 'wenlei' has no attribute '{name}'")
    return import_object(f"{_PUBLIC_NAMES[name]}:{name}", _REQUIRED_EXTRAS.get(name))


def __dir__() -> list[str]:
    return [*_PUBLIC_NAMES, WenleiError.__name__, "__version__"]
