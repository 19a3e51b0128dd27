"""The class of every trained model, and the function that loads one."""

from __future__ import annotations

import copy
from functools import cached_property
from typing import Any, cast

import numpy as np

from wenlei.calibration.decision_options import DEFAULT_OPTIONS, DecisionOptions
from wenlei.calibration.decision_rule import DecisionRule
from wenlei.data.dataset import Label
from wenlei.data.examples import get_label_key
from wenlei.errors import WenleiError
from wenlei.inference.explanation import build_highlights, compute_occlusion_attribution
from wenlei.inference.identifiers import discount_identifiers
from wenlei.inference.inputs import Texts, convert_to_text_pairs, convert_to_texts
from wenlei.inference.manifest import Manifest
from wenlei.inference.serialization import read_model_directory, write_model_directory
from wenlei.linear.example_detector import ExampleDetector
from wenlei.linear.residual import Residual
from wenlei.protocols import ModelArtifact, ModelFiles, ModelOutput, Predictor, SpanPredictor
from wenlei.registry import MODELS, find_predictor_class
from wenlei.task_names import TaskName
from wenlei.tasks import ClassificationTask, LabelSpace, SpanTask, get_task
from wenlei.tasks.outputs import Explanation, Predictions
from wenlei.tasks.spans import ScoredSpans
from wenlei.text.pattern_removal import PatternRemover
from wenlei.text.seen_texts import SeenTexts
from wenlei.utils.atomic_write import AnyPath

_MAX_LABELS_IN_MESSAGE = 30


class Model:
    """A trained model, as ``wenlei.train`` and ``wenlei.load`` return it.

    A model is thread-safe, works after ``fork``, and can be pickled.

    Attributes:
        manifest: The contents of ``model.json``: settings, labels, validation scores and training history.
        device: The requested device: "auto", "cpu" or "cuda".
        options: The thresholds from ``with_options``. They are not saved.

    Example:
        >>> import wenlei
        >>> rows = [{"text": "great room", "label": "positive"}, {"text": "awful noise", "label": "negative"}]
        >>> model = wenlei.train(rows, model="ngram")
        >>> model.predict(["great", "awful"])
        ['positive', 'negative']
        >>> model.predict_proba("great").shape
        (1, 2)
        >>> [span["text"] for span in model.explain("great room")["spans"]]
        ['great', 'room']
    """

    def __init__(
        self, manifest: Manifest, files: ModelFiles, device: str = "auto", options: DecisionOptions = DEFAULT_OPTIONS
    ) -> None:
        self.manifest = manifest
        self.files = files
        self.device = device
        self.options = options
        self.label_space = LabelSpace(get_task(manifest.task), manifest.labels, manifest.columns.level_separator)
        #: Seconds spent in each phase of training. They are not saved.
        self.timings: dict[str, float] = {}
        self._pattern_remover = PatternRemover(manifest.settings.get("strip", ()))
        self._label_lookup = np.array([*manifest.labels, None], object)  # NO_CLASS indexes the final None.

    @property
    def classes_(self) -> list[Label]:
        """The classes or entity types, in the column order of ``predict_proba``."""
        return list(self.manifest.labels)

    @property
    def task(self) -> TaskName:
        """The task's name: "single-label", "multi-label", "entities" or "answers"."""
        return self.manifest.task

    @property
    def requires_torch(self) -> bool:
        """Whether prediction needs the ``train`` extra, because a network has no ONNX export."""
        return _requires_torch(self.manifest.config)

    @property
    def artifact(self) -> ModelArtifact:
        return ModelArtifact(self.manifest.scorer, self.manifest.config, self.files)

    @property
    def seen_texts(self) -> SeenTexts:
        return SeenTexts.from_files(self.files)

    @cached_property
    def predictor(self) -> Predictor:
        kind = self.manifest.scorer
        predictor_class = find_predictor_class(kind)
        if predictor_class is None:
            raise WenleiError(f"A model of kind '{kind}' needs a newer wenlei. Upgrade the package.")
        if kind in MODELS:  # Non-neural models run only on the CPU.
            return predictor_class(self.artifact)
        return predictor_class(self.artifact, device=self.device)

    @property
    def span_predictor(self) -> SpanPredictor:
        """``predictor``, for a span task."""
        return cast(SpanPredictor, self.predictor)

    @cached_property
    def decision_rule(self) -> DecisionRule:
        task, calibration, settings = self._get_classification_task(), self.manifest.calibration, self.manifest.settings
        assert calibration is not None
        return task.create_decision_rule(
            calibration, settings.get("min_labels", 0), settings.get("max_labels"), self.options
        )

    @cached_property
    def residual(self) -> Residual | None:
        """The corrections from incremental training, which are added to the predictor's logits."""
        return Residual.from_files(self.files)

    @cached_property
    def example_detector(self) -> ExampleDetector | None:
        """The classifier of the ``out_of_scope`` examples, if the model was trained with any."""
        return ExampleDetector.from_files(self.files)

    def with_options(self, *, min_score: float | None = None, max_out_of_scope: float | None = None) -> Model:
        """Return a model that shares this one's weights, and applies thresholds to all its predictions.

        Args:
            min_score: As for ``predict``. None keeps the current value.
            max_out_of_scope: As for ``predict``. None keeps the current value.

        Raises:
            WenleiError: If a value is not from 0 to 1, or the model does not support the option.
        """
        if min_score is None and max_out_of_scope is None:
            return self
        if not self.label_space.task.is_classification:
            raise WenleiError(
                f"A model for {self.task} extracts spans, not classes. Remove `min_score` and `max_out_of_scope`."
            )
        model = copy.copy(self)
        model.options = DecisionOptions(
            self.options.min_score if min_score is None else min_score,
            self.options.max_out_of_scope if max_out_of_scope is None else max_out_of_scope,
        )
        vars(model).pop("decision_rule", None)  # Clears the cached property.
        _ = model.decision_rule  # Fail now if the model has no out-of-scope score.
        return model

    def predict(
        self,
        texts: Texts,
        pairs: Texts | None = None,
        *,
        min_score: float | None = None,
        max_out_of_scope: float | None = None,
    ) -> list[Any]:
        """Predict the label, labels, entities or answer of each text.

        Args:
            texts: One text, or a list, array or column of texts. For question answering, the passages. A model of
                text pairs also accepts (text, pair) tuples. A text can be a record, such as
                ``{"title": ..., "body": ...}``, whose text columns are joined as they were in training.
            pairs: The second text, or the question, for each text.
            min_score: Predict no label whose probability is below this.
            max_out_of_scope: Predict no label for a text whose out-of-scope score is above this. 0.95 rejects about 5 %
                of ordinary texts.

        Returns:
            One item for each text. By task, it is a label (None if the model abstains); a list of labels, most
            probable first; a list of ``{"text", "label", "start", "end"}``; or ``{"text", "start", "end"}`` (None if
            the passage has no answer).

        Raises:
            WenleiError: If pairs are missing or unexpected, or a text exceeds the length limit.
        """
        model, task = self.with_options(min_score=min_score, max_out_of_scope=max_out_of_scope), self.label_space.task
        if isinstance(task, ClassificationTask):
            return task.decode_labels(model.decision_rule, self.compute_logits(texts, pairs), self._label_lookup)
        return self.predict_with_scores(texts, pairs).prediction

    def predict_proba(self, texts: Texts, pairs: Texts | None = None) -> np.ndarray:
        """Predict calibrated class probabilities.

        Args:
            texts: As for ``predict``.
            pairs: As for ``predict``.

        Returns:
            An array (texts, classes), with columns in the order of ``classes_``.

        Raises:
            WenleiError: If the model extracts entities or answers.
        """
        return self.decision_rule.compute_probabilities(self.compute_logits(texts, pairs))

    def predict_with_scores(self, texts: Texts, pairs: Texts | None = None) -> Predictions:
        """Return the result of ``predict``, with its scores and the class probabilities."""
        task = self.label_space.task
        if isinstance(task, SpanTask):
            texts, pairs = self._convert_inputs(texts, pairs)
            return task.format_predictions(texts, self.extract_spans(texts, pairs))
        rule, output = self.decision_rule, self.compute_logits(texts, pairs)
        predictions = self._get_classification_task().decode_predictions(rule, output, self._label_lookup)
        if self.options.max_out_of_scope is None:
            return predictions
        return predictions._replace(out_of_scope=rule.compute_out_of_scope_scores(output))

    def score_out_of_scope(self, texts: Texts, pairs: Texts | None = None) -> np.ndarray:
        """Measure how unlike the training data each text is.

        Args:
            texts: As for ``predict``.
            pairs: As for ``predict``.

        Returns:
            For each text, the fraction of held-out rows that look more in scope. Ordinary texts are spread evenly
            from 0 to 1, and unrelated texts are close to 1.

        Raises:
            WenleiError: If the model extracts entities or answers, or has no out-of-scope score.
        """
        return self.decision_rule.compute_out_of_scope_scores(self.compute_logits(texts, pairs))

    def compute_logits(self, texts: Texts, pairs: Texts | None = None) -> ModelOutput:
        """Return the uncalibrated logits of a classification model."""
        self._get_classification_task()
        texts, pairs = self._convert_inputs(texts, pairs)
        texts, pairs = self._pattern_remover(texts), pairs and self._pattern_remover(pairs)
        output = self.predictor.compute_logits(texts, pairs)
        if self.example_detector is not None:
            output = self.example_detector.apply(output, texts)
        output = discount_identifiers(self.predictor, self.decision_rule.out_of_scope_scorer, output, texts, pairs)
        return self.residual.apply(output, texts, pairs, self.decision_rule) if self.residual else output

    def extract_spans(self, texts: Texts, pairs: Texts | None = None) -> ScoredSpans:
        """Return the entities or answers of a span model as character offsets."""
        return ScoredSpans(*self.span_predictor.extract_spans(*self._convert_inputs(texts, pairs)))

    def explain(self, text: str, pair: str | None = None, *, label: Label | None = None) -> Explanation:
        """Attribute one class's score to spans of a text.

        Args:
            text: One text.
            pair: The second text, for a model of text pairs.
            label: The class to explain. By default, the most probable one.

        Returns:
            A dict with ``label`` and ``spans``, a list of ``{"text", "start", "end", "weight"}``. A positive weight
            supports the label. A model with sentence attention adds ``sentences`` in the same form.

        Raises:
            WenleiError: If the model has no such label, or extracts entities or answers.
        """
        if not isinstance(text, str):
            raise WenleiError(f"explain takes one text as a string, not a {type(text).__name__}.")
        task = self._get_classification_task()
        class_index = int(self.predict_proba(text, pair)[0].argmax()) if label is None else self._get_class_index(label)
        stripped_text, offset_mapping = self._pattern_remover.remove_with_offsets(text)

        def score_variants(variants: list[str]) -> np.ndarray:
            output = self.compute_logits(variants, None if pair is None else [pair] * len(variants))
            return task.compute_class_logit(output.logits, class_index)

        attribution = None
        # The predictor's own attribution would omit the residual.
        if self.residual is None or not self.residual.affects(stripped_text, pair):
            attribution = self.predictor.compute_attribution(stripped_text, pair, class_index, task.is_single_label)
        if attribution is None:
            attribution = compute_occlusion_attribution(stripped_text, score_variants, len(pair or ""))
        spans = build_highlights(text, attribution, offset_mapping)
        explanation = Explanation(label=self.manifest.labels[class_index], spans=spans)
        if attribution.sentences:
            explanation["sentences"] = build_highlights(text, attribution.sentences, offset_mapping)
        return explanation

    def has_seen(self, texts: Texts, pairs: Texts | None = None) -> np.ndarray:
        """Test whether texts were in the training data, ignoring character width, case and sentence punctuation.

        Args:
            texts: As for ``predict``.
            pairs: As for ``predict``.

        Returns:
            A boolean array with one item for each text.
        """
        return self.seen_texts.contains(*self._convert_inputs(texts, pairs))

    def save(self, path: AnyPath, *, overwrite: bool = False, prediction_only: bool = False) -> None:
        """Write a model directory for ``wenlei.load``. An interrupted save leaves the old or the new model intact.

        Args:
            path: A new or empty directory, or one that holds a model.
            overwrite: Replace an existing model. A directory with other contents is never replaced.
            prediction_only: Store the large matrices of each network in 8 bits, which halves the size of an encoder.
                Probabilities change slightly, so keep the full model for further training.

        Raises:
            WenleiError: If ``path`` is in use or cannot be written.
        """
        from wenlei.inference.model_card import render_model_documents

        manifest, files = self.manifest, self.files
        if prediction_only:
            from wenlei.inference.prediction_only import compress_for_prediction

            _, config, files = compress_for_prediction(self.artifact)
            manifest = manifest.model_copy(update={"config": config})
        write_model_directory(path, manifest, files, render_model_documents(manifest), overwrite)

    def __copy__(self) -> Model:
        """Share the predictor. The default implementation would use ``__reduce__``, which copies every file."""
        model = object.__new__(Model)
        vars(model).update(
            vars(self), predictor=self.predictor, residual=self.residual, example_detector=self.example_detector
        )
        return model

    def __reduce__(self) -> tuple[Any, ...]:
        files = {name: bytes(content) for name, content in self.files.items()}
        return Model, (self.manifest, files, self.device, self.options)

    def __repr__(self) -> str:
        scores = "".join(f", {name}={value:.4f}" for name, value in self.manifest.scores.items())
        return f"<wenlei.Model {self.manifest.model}, {self.task}, {len(self.manifest.labels)} labels{scores}>"

    def _get_classification_task(self) -> ClassificationTask:
        task = self.label_space.task
        if not isinstance(task, ClassificationTask):
            raise WenleiError(f"A model for {task.name} extracts spans, and has no class probabilities. Use predict.")
        return task

    def _get_class_index(self, label: Label) -> int:
        keys = list(map(get_label_key, self.manifest.labels))
        if get_label_key(label) not in keys:
            raise WenleiError(f"The model has no label {label!r}. It has: {', '.join(keys[:_MAX_LABELS_IN_MESSAGE])}.")
        return keys.index(get_label_key(label))

    def _convert_inputs(self, texts: Texts, pairs: Texts | None) -> tuple[list[str], list[str] | None]:
        if self.manifest.pairs:
            return convert_to_text_pairs(texts, pairs, self.label_space.task.pair_description, self.manifest.columns)
        if pairs is not None:
            raise WenleiError("This model was trained on single texts, and cannot use a pair.")
        return convert_to_texts(texts, self.manifest.columns), None


def _requires_torch(config: dict[str, Any]) -> bool:
    if "members" in config:
        return any(_requires_torch(member["config"]) for member in config["members"])
    return config.get("graphs") == []


def load(model: AnyPath | Model, *, device: str = "auto") -> Model:
    """Load a saved model. This needs no torch, network connection or training data.

    Args:
        model: A model directory, or a loaded model.
        device: "cpu", "cuda" (which needs the [train] extra), or "auto": a GPU for a pretrained encoder if one is
            usable, otherwise the CPU. With "auto", a loaded model keeps its device.

    Returns:
        The model, ready to predict.

    Raises:
        WenleiError: If the directory is not a model, is damaged, or was saved by a newer version.

    Example:
        >>> load("models/news").predict("央行宣布降息")  # doctest: +SKIP
        ['finance']
    """
    if device not in ("auto", "cpu", "cuda"):
        raise WenleiError(f"`device` must be 'auto', 'cpu' or 'cuda', not {device!r}.")
    if isinstance(model, Model) and device in ("auto", model.device):
        return model
    manifest, files = (model.manifest, model.files) if isinstance(model, Model) else read_model_directory(model)
    loaded_model = Model(manifest, files, device)
    _ = loaded_model.predictor  # Fail now if the model cannot run.
    return loaded_model
