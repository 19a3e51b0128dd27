"""Fine-tuning a saved model, or each member of an ensemble, with its settings and calibration carried over."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from wenlei.calibration.parameters import Calibration
from wenlei.data.dataset import take_items
from wenlei.data.examples import Examples, map_labels_to_class_indices
from wenlei.errors import WenleiError
from wenlei.inference import ensemble
from wenlei.inference.model import Model
from wenlei.registry import MODELS
from wenlei.settings import Settings
from wenlei.training.corrections import replace_residual
from wenlei.training.fit import RunOptions, ValidatedModel, fit_and_validate_model, parse_model_settings
from wenlei.training.model_builder import update_manifest
from wenlei.training.training_data import TrainingData
from wenlei.utils.deadline import split_deadline

#: Settings that are chosen again for each training run.
_RUN_SETTINGS = ("seed", "epochs", "max_steps", "batch_size", "learning_rate", "skip_easy", "class_weight", "dev_rows")
_SPLICED_TEXT_COUNT = 300
#: Update weights for a new class that shares weights with the existing classes. Smaller values lower its recall.
_NEW_CLASS_UPDATE_WEIGHT, _NEW_LABEL_UPDATE_WEIGHT = 0.85, 0.7


class FineTuningOptions(NamedTuple):
    update_weight: float
    #: Whether the validation rows can calibrate the members of an ensemble.
    recalibrate_members: bool
    run_options: RunOptions


def resolve_settings(model: Model, overrides: dict[str, Any]) -> Settings:
    """Return the model's settings with ``overrides``. An ensemble takes only the settings common to all models."""
    name = model.manifest.model
    inherited = {key: value for key, value in model.manifest.settings.items() if key not in _RUN_SETTINGS}
    if name not in MODELS:
        common = {key: value for key, value in inherited.items() if key in Settings.model_fields}
        return Settings.parse(common | overrides, name)
    settings, previous = parse_model_settings(name, inherited | overrides), parse_model_settings(name, inherited)
    for key in overrides.keys() & settings.get_architecture_keys():
        if getattr(settings, key) != getattr(previous, key):
            raise WenleiError(f"The `start_from` model has {key}={getattr(previous, key)}, which cannot change.")
    return settings


def fine_tune(
    initial: Model, data: TrainingData, overrides: dict[str, Any], options: FineTuningOptions
) -> ValidatedModel:
    """Return the fine-tuned model and its logits on validation rows. An ensemble requires ``data.dev``."""
    if initial.manifest.model in MODELS:
        # The caller sets the abstention threshold, and only from representative rows.
        settings = resolve_settings(initial, overrides | {"min_precision": None, "augment_check": False})
        result = fit_and_validate_model(
            data,
            initial.manifest.model,
            settings,
            options.run_options,
            initial_model=initial,
            update_weight=_select_update_weight(initial, data, options.update_weight),
        )
    else:
        if options.run_options.resume:
            raise WenleiError("`resume` is not supported for an ensemble or a cascade. Remove it.")
        model, examples = _fine_tune_members(initial, data, overrides, options), data.validation_examples
        output = model.compute_logits(examples.texts, examples.pairs)
        result = ValidatedModel(model, examples, output, np.arange(len(examples)))
    if not initial.residual or result.validation_output is None:
        return result
    residual, examples = initial.residual.pad_classes(len(data.classes)), result.validation_examples
    output = residual.apply(result.validation_output, examples.texts, examples.pairs, result.model.decision_rule)
    return result._replace(model=replace_residual(result.model, residual), validation_output=output)


def transfer_calibration(initial: Model, tuned: Model, examples: Examples) -> Calibration:
    """Return the initial calibration, extended to new classes and adjusted for the change in logit magnitude.

    The change is measured on texts spliced from two training rows, which neither model was trained on.
    """
    calibration = initial.manifest.calibration
    assert calibration is not None
    first_indices, second_indices = np.random.default_rng(0).integers(len(examples), size=(2, _SPLICED_TEXT_COUNT))
    halves = zip(take_items(examples.texts, first_indices), take_items(examples.texts, second_indices), strict=True)
    texts = [first[: (len(first) + 1) // 2] + second[len(second) // 2 :] for first, second in halves]
    pairs = examples.pairs and take_items(examples.pairs, first_indices)
    class_count = len(initial.classes_)
    before, after = (model.compute_logits(texts, pairs).logits[:, :class_count] for model in (initial, tuned))
    is_single_label, ratio = initial.label_space.task.is_single_label, 1.0
    if is_single_label and after.var(1).any() and before.var(1).any():
        ratio = float(np.sqrt(before.var(1).mean() / after.var(1).mean()))

    def pad_with_median(values: list[float]) -> list[float]:
        return values + [float(np.median(values))] * (len(tuned.classes_) - class_count)

    prior = np.array(pad_with_median(calibration.prior))
    update = {
        "scale": calibration.scale * ratio,
        "out_of_scope": calibration.out_of_scope and calibration.out_of_scope.rescale_margin(ratio),
        "shifts": pad_with_median(calibration.shifts),
        "thresholds": calibration.thresholds and pad_with_median(calibration.thresholds),
        "prior": (prior / prior.sum() if is_single_label else prior).tolist(),
    }
    return calibration.model_copy(update=update)


def _select_update_weight(initial: Model, data: TrainingData, requested_weight: float) -> float:
    # In ngram, a new class has its own weights, which are not interpolated.
    if len(data.classes) == len(initial.classes_) or initial.manifest.model == "ngram":
        return requested_weight
    return _NEW_LABEL_UPDATE_WEIGHT if data.label_space.task.is_multilabel else _NEW_CLASS_UPDATE_WEIGHT


def _fine_tune_members(
    initial: Model, data: TrainingData, overrides: dict[str, Any], options: FineTuningOptions
) -> Model:
    """The members stay calibrated, so the blend weights and the cascade thresholds remain valid."""
    predictor = initial.predictor
    assert isinstance(predictor, ensemble.EnsemblePredictor)
    members: list[Model] = []
    for index, member in enumerate(predictor.members):
        remaining_count = len(predictor.members) - index
        deadline = split_deadline(options.run_options.deadline, 1 / remaining_count)
        member_options = options._replace(run_options=RunOptions(deadline))
        tuned = fine_tune(member, _reorder_classes(data, member), overrides, member_options).model
        if not (options.recalibrate_members and member.manifest.model in MODELS):
            tuned = update_manifest(tuned, calibration=transfer_calibration(member, tuned, data.train))
        members.append(update_manifest(tuned, scores={}, held_out_rows=0))
    artifact = ensemble.build_ensemble_artifact(members, data.classes, predictor.stages)
    manifest = initial.manifest.model_copy(
        update={"labels": data.classes, "config": artifact.config, "cross_validated": False}
    )
    tuned = Model(manifest, artifact.files)
    return update_manifest(tuned, calibration=transfer_calibration(initial, tuned, data.train))


def _reorder_classes(data: TrainingData, member: Model) -> TrainingData:
    """Return ``data`` with the member's class order, which can differ from the ensemble's."""
    classes = member.classes_ + data.classes[len(member.classes_) :]
    new_indices = np.array(list(map_labels_to_class_indices(data.classes, classes).values()))

    label_space = replace(data.label_space, classes=classes)

    def reorder_targets(examples: Examples) -> Examples:
        targets = label_space.classification_task.reorder_targets(examples.targets, new_indices)
        return replace(examples, targets=targets, label_space=label_space)

    return replace(data, train=reorder_targets(data.train), dev=data.dev and reorder_targets(data.dev))
