"""Building ensembles and cascades from models that were scored on the same validation rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from wenlei.calibration.parameters import Calibration
from wenlei.data.examples import NO_CLASS, Examples, format_label_list, map_labels_to_class_indices
from wenlei.errors import WenleiError
from wenlei.inference import ensemble
from wenlei.inference.ensemble import CascadeStage
from wenlei.inference.manifest import Manifest, Trial
from wenlei.inference.model import Model
from wenlei.model_selection.ensemble_fitting import compute_stage_logits, fit_cascade, fit_ensemble_weights
from wenlei.protocols import ModelOutput
from wenlei.registry import AUTO
from wenlei.settings import Settings
from wenlei.text.seen_texts import SeenTexts
from wenlei.training.model_builder import build_model, compute_validation_metrics, get_primary_score

_MIN_TIMING_SECONDS = 0.15
_WARMUP_ROW_COUNT, _MAX_TIMING_ROW_COUNT = 4, 10_000


class EnsembleMember(NamedTuple):
    model: Model
    #: The result of ``compute_aligned_log_probabilities`` on the validation rows.
    validation_output: ModelOutput
    #: Texts per second.
    speed: float


class Candidate(NamedTuple):
    """A single or combined model, with the measurements that models are selected by."""

    model: Model
    #: Texts per second.
    speed: float
    #: The mean validation cross-entropy. For a cascade, that of the ensemble of all its members.
    loss: float
    #: The primary metric.
    score: float


@dataclass(frozen=True)
class EnsembleBuilder:
    #: Their label space determines the class order of the combined model.
    validation_examples: Examples
    settings: Settings
    #: Whether the members' outputs for the validation rows are out-of-fold.
    is_cross_validated: bool = False

    def build_member(self, model: Model, output: ModelOutput | None = None) -> EnsembleMember:
        """``output`` is the model's output for the validation rows, if it has already been computed."""
        examples = self.validation_examples
        output = output or model.compute_logits(examples.texts, examples.pairs)
        aligned_output = ensemble.compute_aligned_log_probabilities(model, output, examples.label_space.classes)
        return EnsembleMember(model, aligned_output, measure_speed(model, examples))

    def evaluate_member(self, member: EnsembleMember) -> Candidate:
        """Return the member as a candidate on its own."""
        examples, logits = self.validation_examples, member.validation_output.logits
        task = examples.label_space.classification_task
        if task.is_single_label:  # The manifest's score may come from other validation rows.
            score = task.compute_metrics(task.predict_targets(logits), examples.targets)[task.primary_metric]
        else:
            score = get_primary_score(member.model) or 0.0
        return Candidate(member.model, member.speed, fit_ensemble_weights(logits[None], examples).loss, score)

    def combine_members(
        self, members: Sequence[EnsembleMember], min_accuracy: float | None = None, costs: Sequence[float] | None = None
    ) -> Candidate:
        """Return an ensemble or, given ``min_accuracy``, a cascade that runs the members in order.

        ``costs`` replaces the measured seconds per text when a cascade is fitted, which makes it reproducible.
        """
        examples, models = self.validation_examples, [member.model for member in members]
        member_logits = np.stack([member.validation_output.logits for member in members])
        has_known_features = np.logical_or.accumulate(
            [member.validation_output.has_known_features for member in members]
        )
        novelty = np.cumsum(np.array([member.validation_output.novelty for member in members]), 0)
        seconds_per_text = [1 / member.speed for member in members]
        weights, loss = fit_ensemble_weights(member_logits, examples)

        recipe: dict[str, Any] = {"model": AUTO, "members": [model.manifest.recipe for model in models]}
        if min_accuracy is None:
            stages, has_known_features, novelty = (
                [CascadeStage(weights.tolist())],
                has_known_features[-1:],
                novelty[-1:],
            )
        else:
            costs = list(costs or seconds_per_text)
            is_familiar = ensemble.find_familiar_rows(has_known_features, novelty)
            stages = fit_cascade(member_logits, is_familiar, examples, costs, min_accuracy)
            recipe |= {"least_accuracy": min_accuracy, "costs": costs}
        output, exit_stages = _route_rows(stages, member_logits, has_known_features, novelty)
        reach_fractions = [float((exit_stages >= stage_index).mean()) for stage_index in range(len(stages))]

        calibration = self._fit_calibration(models[0], output)
        scores = compute_validation_metrics(calibration, self.settings, output, examples)
        if len(stages) > 1:
            scores["passed_on"] = reach_fractions[-1]
        # Each member applies its own `strip` patterns.
        settings = self.settings.model_dump(mode="json", include=set(Settings.model_fields) - {"strip"})
        model = build_model(
            ensemble.build_ensemble_artifact(models, examples.label_space.classes, stages),
            model_name="ensemble" if min_accuracy is None else "cascade",
            label_space=examples.label_space,
            columns=models[0].manifest.columns,
            has_pairs=models[0].manifest.pairs,
            settings=settings | recipe,
            calibration=calibration,
            seen_texts=SeenTexts.from_union(model.seen_texts for model in models),
            training_row_count=max(model.manifest.training_rows for model in models),
            validation_row_count=len(examples),
            is_cross_validated=self.is_cross_validated,
            scores=scores,
        )
        # An ensemble's single stage runs every member, so its one fraction is broadcast.
        speed = 1 / float(np.multiply(reach_fractions, seconds_per_text).sum())
        return Candidate(model, speed, loss, scores[examples.label_space.task.primary_metric])

    def _fit_calibration(self, first_model: Model, output: ModelOutput) -> Calibration:
        """Fit no scaling, since the ensemble weights already calibrate the probabilities."""
        examples, first_calibration = self.validation_examples, first_model.manifest.calibration
        assert first_calibration is not None
        classes = examples.label_space.classes
        class_indices = map_labels_to_class_indices(classes, first_model.classes_)
        calibration = Calibration(
            shifts=[0.0] * len(classes),
            prior=[first_calibration.prior[class_indices[label]] for label in classes],
            thresholds=first_calibration.thresholds,
        )
        task = examples.label_space.classification_task
        calibration = task.fit_out_of_scope(calibration, output, examples.targets)
        return task.fit_thresholds(calibration, output, examples.targets, self.settings.min_precision, examples.weights)


def _route_rows(
    stages: Sequence[CascadeStage], member_logits: np.ndarray, has_known_features: np.ndarray, novelty: np.ndarray
) -> tuple[ModelOutput, np.ndarray]:
    """Return the output that the saved model will give for each row, and the index of the stage that gives it."""
    stage_logits = compute_stage_logits(member_logits, [stage.weights for stage in stages])
    confidence = np.array([ensemble.compute_confidence(logits) for logits in stage_logits])
    thresholds = np.array([stage.threshold for stage in stages])
    is_familiar = ensemble.find_familiar_rows(has_known_features, novelty)
    exit_stages = ensemble.select_exit_stage(confidence, thresholds, is_familiar)
    exits = exit_stages, np.arange(len(exit_stages))
    return ModelOutput(stage_logits[exits].astype(np.float32), has_known_features[-1], novelty[exits]), exit_stages


def attach_trials(selected: Candidate, candidates: Sequence[Candidate]) -> Model:
    """Return the selected model, with a record of all ``candidates`` in its manifest."""
    trials = [
        Trial(
            name=describe_model(candidate.model.manifest),
            score=candidate.score,
            speed=candidate.speed,
            megabytes=sum(map(len, candidate.model.files.values())) / 1e6,
            chosen=candidate is selected,
        )
        for candidate in candidates
    ]
    model = selected.model
    return Model(model.manifest.model_copy(update={"trials": trials}), model.files, model.device)


def describe_model(manifest: Manifest) -> str:
    """Return a short display name, such as ``bert (roberta-base, 6 layers, frozen)``."""
    settings = manifest.settings
    encoder_name = str(settings.get("encoder") or "").rstrip("/").rpartition("/")[2]
    if not encoder_name:
        return manifest.model
    details = [encoder_name]
    if settings.get("layers"):
        details.append(f"{settings['layers']} layers")
    if settings.get("freeze") == "all":
        details.append("frozen")
    return f"{manifest.model} ({', '.join(details)})"


def validate_compatible_models(models: Sequence[Model]) -> None:
    """Require classifiers with one task and one set of classes. Class order and spelling (1 or 1.0) may differ."""
    first = models[0]
    if not first.label_space.task.is_classification:
        raise WenleiError(f"Model 1 has the task {first.task}, but only classification models are supported here.")
    for position, model in enumerate(models[1:], 2):
        if (model.task, model.manifest.pairs) != (first.task, first.manifest.pairs):
            raise WenleiError(
                f"Models 1 and {position} differ in their task or in taking text pairs. Train them on the same task."
            )
        if unmatched_labels := _find_unmatched_labels(first, model) + _find_unmatched_labels(model, first):
            raise WenleiError(
                f"Models 1 and {position} have different labels: only one has {format_label_list(unmatched_labels)}. "
                "Train them on the same classes."
            )


def _find_unmatched_labels(source: Model, target: Model) -> list[Any]:
    """Return the classes of ``source`` that have no one-to-one match in ``target``."""
    target_indices = map_labels_to_class_indices(source.classes_, target.classes_)
    source_indices = map_labels_to_class_indices(target.classes_, source.classes_)
    target_classes = target.classes_
    return [
        label
        for index, label in enumerate(source.classes_)
        if target_indices[label] == NO_CLASS or source_indices[target_classes[target_indices[label]]] != index
    ]


def measure_speed(model: Model, examples: Examples) -> float:
    """Return texts per second, on a sample that doubles until it takes long enough to time."""
    row_count = _WARMUP_ROW_COUNT
    while True:
        sample = examples.take(np.linspace(0, len(examples) - 1, row_count, dtype=np.int64))
        start_time = perf_counter()
        model.predict(sample.texts, sample.pairs)
        seconds = perf_counter() - start_time
        if (seconds > _MIN_TIMING_SECONDS and row_count > _WARMUP_ROW_COUNT) or row_count > _MAX_TIMING_ROW_COUNT:
            return row_count / seconds
        row_count *= 2
