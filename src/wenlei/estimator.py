"""wenlei as a scikit-learn estimator."""

from __future__ import annotations

from time import monotonic
from typing import Any, Self

import numpy as np
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d

from wenlei.data.dataset import Dataset
from wenlei.errors import WenleiError, validate_names
from wenlei.inference.inputs import convert_to_texts
from wenlei.model_selection.search import DEFAULT_SECONDS, AutoSettings, search_best_model
from wenlei.registry import AUTO, get_model_spec
from wenlei.settings import Settings
from wenlei.training.fit import fit_model
from wenlei.training.training_data import TrainingData
from wenlei.workflows.arguments import parse_duration


class Classifier(ClassifierMixin, BaseEstimator):
    """A classifier of raw texts that works with ``clone``, ``Pipeline`` and ``GridSearchCV``.

    Args:
        model: A name from ``registry.MODELS``, or ``"auto"``.
        time: A time limit for ``fit``, such as ``"5m"``, which is the default for ``"auto"``.
        **settings: Any setting of ``model``. Each is a parameter and an attribute.

    Labels are one for each text, or an indicator matrix. For a matrix, ``classes_`` holds the negative and the
    positive value of each column, and ``predict_proba`` gives the probability of the positive one.

    Example:
        >>> Classifier(model="ngram", cost=2).fit(["很好", "太差"], [1, 0]).predict(["好"])
        array([1])
    """

    def __init__(self, model: str = "ngram", *, time: str | float | None = None, **settings: Any) -> None:
        self.model = model
        self.time = time
        self.__dict__.update(settings)

    def __getattr__(self, name: str) -> Any:
        """Return the model's default for a setting that was not set."""
        if name != "model" and _is_parameter_name(name) and name in (defaults := self._get_default_settings()):
            return defaults[name]
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __repr__(self) -> str:
        parameters = (f"{name}={value!r}" for name, value in self._get_explicit_params().items() if value is not None)
        return f"{type(self).__name__}({', '.join(parameters)})"

    def __sklearn_clone__(self) -> Self:
        """Leave defaults unset in the clone, so that a search can give it another ``model``."""
        cloned = super().__sklearn_clone__()
        for name in cloned._get_explicit_params().keys() - vars(self).keys():
            delattr(cloned, name)
        return cloned

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return self._get_default_settings() | self._get_explicit_params()

    def set_params(self, **params: Any) -> Self:
        model = params.get("model", self.model)
        if names := params.keys() - self._get_explicit_params().keys():
            validate_names(sorted(names), _get_settings_class(model).model_fields, f"{model} has no parameter")
        self.__dict__.update(params)
        return self

    def _get_explicit_params(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if _is_parameter_name(name)}

    def _get_default_settings(self) -> dict[str, Any]:
        try:
            fields = _get_settings_class(self.model).model_fields
        except WenleiError:  # By scikit-learn's convention, only fit reports an invalid value.
            return {}
        return {name: field.default for name, field in fields.items()}

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:  # noqa: N803 - scikit-learn's name
        """Train the model, which is then available as ``model_``.

        Args:
            X: The texts, as a sequence or as a frame or matrix with one column.
            y: One label for each text, or a dense or sparse indicator matrix.
            sample_weight: A non-negative weight for each text.

        Returns:
            This estimator.
        """
        start_time = monotonic()
        deadline = None if self.time is None else start_time + parse_duration(self.time)
        values = {name: value for name, value in self._get_explicit_params().items() if name not in ("model", "time")}
        settings = _get_settings_class(self.model).parse(values, self.model)
        texts = convert_to_texts(_extract_column(X))
        check_consistent_length(texts, y, sample_weight)
        check_classification_targets(y)
        weights = None if sample_weight is None else np.asarray(sample_weight, np.float32)
        if weights is not None and not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
            raise ValueError("sample_weight must be finite, 0 or more, and above 0 for some rows.")
        if type_of_target(y) == "multilabel-indicator":
            matrix = y.toarray() if issparse(y) else np.asarray(y)
            cell_values = np.unique(matrix)
            if len(cell_values) == 1:
                cell_values = np.array([min(cell_values[0], 0), max(cell_values[0], 1)], matrix.dtype)
            # Scorers would take a flat array of two classes for a binary problem.
            self.classes_ = np.tile(cell_values, (matrix.shape[1], 1))
            classes = list(range(matrix.shape[1]))
            labels = [np.flatnonzero(row).tolist() for row in matrix == cell_values[1]]
            dataset = Dataset(texts, labels, "multi-label", weights=weights)
        else:
            y = column_or_1d(y, warn=True)
            self.classes_ = np.unique(y)
            classes = self.classes_.tolist()
            dataset = Dataset(texts, y.tolist(), weights=weights)
        training_data = TrainingData.from_dataset(dataset, None, classes)
        if isinstance(settings, AutoSettings):
            self.model_ = search_best_model(training_data, settings, deadline or start_time + DEFAULT_SECONDS)
        else:
            self.model_ = fit_model(training_data, self.model, settings, deadline=deadline)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:  # noqa: N803
        """Return calibrated probabilities (texts, classes) for the texts in ``X``."""
        check_is_fitted(self)
        return self.model_.predict_proba(_extract_column(X))

    def predict(self, X: Any) -> np.ndarray:  # noqa: N803
        """Return a label, or a row of an indicator matrix, for each text in ``X``.

        This never abstains, because scikit-learn's metrics need a class for each text. ``model_.predict`` can.
        """
        check_is_fitted(self)
        output = self.model_.compute_logits(_extract_column(X))
        rule = self.model_.decision_rule
        predicted = rule.select_labels_without_abstention(rule.compute_probabilities(output), output)
        # Every row of a multi-label `classes_` holds the same negative and positive value.
        return np.atleast_2d(self.classes_)[0][predicted.astype(int)]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        tags.input_tags.one_d_array = True
        tags.input_tags.two_d_array = False
        tags.classifier_tags.multi_label = True
        return tags


def _get_settings_class(model: str) -> type[Settings]:
    return AutoSettings if model == AUTO else get_model_spec(str(model)).load_settings_class()


def _is_parameter_name(name: str) -> bool:
    """scikit-learn reserves leading underscores for private state, and trailing ones for fitted attributes."""
    return not name.startswith("_") and not name.endswith("_")


def _extract_column(texts: Any) -> Any:
    """Flatten a frame or matrix with one column, which an earlier step of a pipeline may return."""
    return column_or_1d(texts, dtype=object) if len(getattr(texts, "shape", ())) == 2 else texts
