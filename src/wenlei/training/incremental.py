"""Incremental training: choosing an update that the new rows support, and validating it.

Corrections and small batches are fitted by a residual, which leaves the weights and the calibration unchanged. New
classes and representative batches are fitted by fine-tuning, which requires rows of the existing classes.
"""

from __future__ import annotations

import logging
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from wenlei.calibration.parameters import Calibration
from wenlei.data.examples import Examples, format_label_list
from wenlei.errors import WenleiError
from wenlei.inference.model import Model
from wenlei.protocols import ModelOutput
from wenlei.registry import MODELS
from wenlei.settings import DecisionSettings, Settings
from wenlei.tasks import get_span_task
from wenlei.text.seen_texts import SEEN_TEXTS_FILES
from wenlei.training.class_weights import apply_class_weights
from wenlei.training.corrections import apply_corrections
from wenlei.training.fine_tuning import (
    FineTuningOptions,
    fine_tune,
    resolve_settings,
    transfer_calibration,
)
from wenlei.training.fit import RunOptions
from wenlei.training.model_builder import compute_validation_metrics, get_library_versions, update_manifest
from wenlei.training.representativeness import MIN_SAMPLE_ROWS, compute_score, find_new_class_rows, is_representative
from wenlei.training.training_data import TrainingData
from wenlei.training.truncation_migration import remove_default_truncation

logger = logging.getLogger(__name__)

#: Settings that change only the decision rule, and need no fine-tuning.
_DECISION_SETTINGS = set(DecisionSettings.model_fields)
#: The drop in validation score at which an update is refused, and at which a more conservative update replaces it.
_MAX_SCORE_DROP, _FALLBACK_SCORE_DROP = 0.01, 0.005
#: Fractions of the initial model's training rows: enough to replay it, nearly all, and a batch worth fine-tuning on.
_MIN_REPLAY_FRACTION, _FULL_REPLAY_FRACTION, _MIN_BATCH_FRACTION = 0.4, 0.9, 0.2
_LARGE_BATCH_ROWS = 2_000
_MIN_CALIBRATION_ROWS, _MAX_VALIDATION_ROWS = 300, 5_000


class UpdateResult(NamedTuple):
    model: Model
    #: Whether the user interrupted fine-tuning.
    interrupted: bool = False


@dataclass(frozen=True)
class UpdateData:
    """The new data in relation to the initial model. Each mask has one value for each training row."""

    initial: Model
    data: TrainingData

    @cached_property
    def is_seen(self) -> np.ndarray:
        return self.initial.has_seen(self.data.train.texts, self.data.train.pairs)

    @cached_property
    def is_new_class(self) -> np.ndarray:
        return find_new_class_rows(self.initial, self.data.train)

    @cached_property
    def is_unchanged(self) -> np.ndarray:
        """Rows that an earlier training run had, with the same labels."""
        return np.isin(self.data.compute_row_hashes(), self.initial.seen_texts.row_hashes)

    @cached_property
    def is_new_text(self) -> np.ndarray:
        return ~self.is_seen & ~self.is_unchanged

    @cached_property
    def is_correction(self) -> np.ndarray:
        """Misclassified rows with a changed label, or with a new text of the existing classes."""
        train = self.data.train
        output = self.initial.compute_logits(train.texts, train.pairs)
        task = self.data.label_space.classification_task
        is_error = task.find_errors(self.initial.decision_rule, output, train.targets, may_abstain=self.is_seen)
        return is_error & ~self.is_unchanged & (self.is_seen | ~self.is_new_class)

    @property
    def adds_classes(self) -> bool:
        return len(self.data.classes) > len(self.initial.classes_)

    @property
    def can_use_residual(self) -> bool:
        return self.data.label_space.task.is_classification and not self.adds_classes

    @property
    def initial_row_count(self) -> int:
        return max(self.initial.manifest.training_rows, 1)

    @property
    def replay_fraction(self) -> float:
        return min(1.0, self.is_seen.sum() / self.initial_row_count)

    @property
    def total_row_count(self) -> int:
        return self.initial_row_count + int((~self.is_seen).sum())

    @cached_property
    def has_representative_batch(self) -> bool:
        batch = self.data.train.take(np.flatnonzero(self.is_new_text & ~self.is_new_class))
        if len(batch) < min(_MIN_BATCH_FRACTION * self.initial_row_count, _LARGE_BATCH_ROWS):
            return False
        # A batch as large as the initial training set defines the distribution, even if that has shifted.
        return is_representative(self.initial, batch, allow_shift=len(batch) >= self.initial_row_count)

    @property
    def has_existing_class_rows(self) -> bool:
        """Whether the data can keep fine-tuning from forgetting the existing classes."""
        # A new class needs a large update weight, at which only a batch of the initial size replaces the initial rows.
        is_large = (~self.is_new_class).sum() >= _FULL_REPLAY_FRACTION * self.initial_row_count
        if self.has_representative_batch and (is_large or not self.adds_classes):
            return True
        replayed = self.data.train.take(np.flatnonzero(self.is_seen))
        if self.replay_fraction < _MIN_REPLAY_FRACTION:
            return False
        return self.replay_fraction >= _FULL_REPLAY_FRACTION or is_representative(
            self.initial, replayed, allow_shift=True
        )


def train_incrementally(
    initial: Model, data: TrainingData, overrides: dict[str, Any], run_options: RunOptions
) -> UpdateResult:
    """Update ``initial`` with ``data``, whose classes start with the model's, or raise if that would damage it."""
    if "long" not in overrides:
        initial = remove_default_truncation(initial)
    settings = resolve_settings(initial, overrides)
    settings.validate_task(data.task)
    data = _drop_unrepresentative_dev(
        initial, _drop_superseded_rows(initial, data).exclude_seen_rows_from_validation(initial.seen_texts)
    )
    update = UpdateData(initial, data)
    training_overrides = overrides.keys() - _DECISION_SETTINGS - {"seed"}

    result = None
    needs_fine_tuning = not update.can_use_residual and not update.is_unchanged.all()
    if needs_fine_tuning or update.has_representative_batch or training_overrides:
        if update.has_existing_class_rows or (data.dev is not None and not update.adds_classes):
            result = _fine_tune_and_validate(update, settings, overrides, run_options)
        elif needs_fine_tuning:
            raise WenleiError(f"{_describe_unsupported_update(update)} {_describe_required_rows(update)}")
        else:
            logger.warning("No effect, since the rows do not support fine-tuning: %s.", ", ".join(training_overrides))
    elif update.is_unchanged.all():
        logger.warning("The weights are unchanged: the `start_from` model has had every row, with the same labels.")
    model, interrupted = result or UpdateResult(_update_without_fine_tuning(update, settings))

    seen_texts = initial.seen_texts.add_rows(data.groups, data.compute_row_hashes())
    files = {name: content for name, content in model.files.items() if name not in SEEN_TEXTS_FILES}
    model = update_manifest(
        model,
        columns=data.columns,
        settings=model.manifest.settings
        | settings.model_dump(mode="json", include=_DECISION_SETTINGS | {"augment_check"}),
        training_rows=update.total_row_count,
        trials=[],
        versions=initial.manifest.versions | get_library_versions(),
    )
    model.files = files | seen_texts.to_files()
    if not model.manifest.scores:
        logger.info("Kept the calibration. No validation score is reported: pass representative rows as `dev` for one.")
    return UpdateResult(model, interrupted)


def _drop_superseded_rows(initial: Model, data: TrainingData) -> TrainingData:
    """Where a text that the model was trained on has conflicting labels, keep the label of its last row."""
    targets = data.train.targets
    _, group_indices = np.unique(data.groups, return_inverse=True)
    last_row_indices = np.zeros(len(targets), np.int64)
    np.maximum.at(last_row_indices, group_indices, np.arange(len(targets)))
    is_superseded = (targets != targets[last_row_indices[group_indices]]).reshape(len(targets), -1).any(1)
    is_superseded &= initial.has_seen(data.train.texts, data.train.pairs)
    if is_superseded.any():
        logger.info("Dropped %d row(s) whose text has another label in a later row.", is_superseded.sum())
    return data.take(np.flatnonzero(~is_superseded))


def _drop_unrepresentative_dev(initial: Model, data: TrainingData) -> TrainingData:
    if data.dev is None or is_representative(initial, _take_existing_classes(initial, data.dev), allow_shift=True):
        return data
    logger.warning(
        "Ignoring `dev`: it must be a random sample, with at least %d rows of the existing classes, and not a "
        "selection of errors or of a few classes.",
        MIN_SAMPLE_ROWS,
    )
    return replace(data, dev=None)


def _take_existing_classes(initial: Model, examples: Examples) -> Examples:
    return examples.take(np.flatnonzero(~find_new_class_rows(initial, examples)))


def _update_without_fine_tuning(update: UpdateData, settings: Settings) -> Model:
    """Apply the decision settings, and fit the corrections with a residual."""
    initial, train, dev = update.initial, update.data.train, update.data.dev
    if initial.manifest.calibration is None:
        return initial if dev is None else _record_scores(initial, settings, dev)
    validation = dev
    if validation is None and update.has_representative_batch:
        validation = train.take(np.flatnonzero(update.is_new_text))
    output = validation and initial.compute_logits(validation.texts, validation.pairs)
    calibration = _update_abstention(initial, initial.manifest.calibration, settings, validation, output or None)
    if dev is None and update.is_unchanged.all() and calibration == initial.manifest.calibration:
        return initial
    base_model = update_manifest(initial, calibration=calibration, cross_validated=False)
    model = apply_corrections(base_model, train, update.is_correction, generalize=True)
    logger.info("Fitted %d correction(s) with a residual on the unchanged model.", update.is_correction.sum())
    if dev is not None and compute_score(model, dev) < compute_score(base_model, dev) - _FALLBACK_SCORE_DROP:
        logger.warning("Only the corrected texts change: extending them to similar texts lowered the `dev` score.")
        model = apply_corrections(base_model, train, update.is_correction, generalize=False)
    return _record_scores(model, settings, dev)


def _fine_tune_and_validate(
    update: UpdateData, settings: Settings, overrides: dict[str, Any], run_options: RunOptions
) -> UpdateResult | None:
    """Return None if fine-tuning lowered the validation score and a residual can replace it."""
    initial, data, adds_classes = update.initial, _split_validation_rows(update, settings), update.adds_classes
    is_validated = update.data.dev is not None or update.has_representative_batch
    spec = MODELS.get(initial.manifest.model)
    is_linear = spec is not None and not spec.is_neural
    if adds_classes and data.label_space.task.is_multilabel and not (is_linear or is_validated):
        raise WenleiError(
            "Adding a label to a multi-label network or ensemble invalidates its thresholds. Train without "
            f"`start_from`, on the new rows and the {update.initial_row_count:,} rows that the model was trained on."
        )
    # The initial weights substitute for the initial rows that the data lacks. Rows that are replayed only to add a
    # class have no new information about the existing classes.
    row_count = update.is_new_text.sum() if adds_classes else len(update.data.train)
    update_weight = float(min(1.0, row_count / update.total_row_count)) ** 0.5
    model, validation, output, _, interrupted = fine_tune(
        initial, data, overrides, FineTuningOptions(update_weight, is_validated and not adds_classes, run_options)
    )

    if output is not None:
        calibration = _update_calibration(update, model, settings, validation if is_validated else None, output)
        model = update_manifest(model, calibration=calibration)
    if not is_validated:
        model = _record_scores(model, settings, None)
    else:
        model = _record_scores(model, settings, validation, output)
        row_indices = np.flatnonzero(~find_new_class_rows(initial, validation))
        existing = validation.take(row_indices)
        before = compute_score(initial, existing)
        after = compute_score(model, existing, None if output is None else output.take(row_indices))
        change = f"from {before:.1%} to {after:.1%} on {len(existing):,} validation rows"
        if update.can_use_residual and after < before - _FALLBACK_SCORE_DROP:
            logger.warning("Discarded fine-tuning: it lowered the score %s.", change)
            return None
        if after < before - _MAX_SCORE_DROP:
            raise WenleiError(
                f"The update lowers the score on existing classes {change}. Train without `start_from`, on the new "
                f"rows and the {update.initial_row_count:,} rows that the model was trained on."
            )
        logger.info("The score on existing classes went %s.", change)
    if output is not None:
        # The errors in a representative batch include label noise, and validation rows must not be fitted.
        is_required = update.is_correction & (update.is_seen | (not update.has_representative_batch))
        model = apply_corrections(model, update.data.train, is_required, generalize=False)
    return UpdateResult(model, interrupted)


def _split_validation_rows(update: UpdateData, settings: Settings) -> TrainingData:
    data = update.data
    if data.dev is not None:
        return data
    if not update.has_representative_batch:
        # Training rows serve for early stopping only: no score or calibration is taken from them.
        row_indices = np.random.default_rng(settings.seed).permutation(len(data.train))[:_MIN_CALIBRATION_ROWS]
        return replace(data, dev=data.train.take(row_indices))
    spec = MODELS.get(update.initial.manifest.model)
    if spec is not None and spec.can_cross_validate(settings):
        return data
    unseen_count = int((~update.is_seen).sum())
    fold_count = max(min(max(unseen_count // _MIN_CALIBRATION_ROWS, 5), 10), unseen_count // _MAX_VALIDATION_ROWS)
    return data.hold_out_rows(data.split_into_folds(fold_count, settings.seed)[0])


def _update_calibration(
    update: UpdateData, tuned: Model, settings: Settings, validation: Examples | None, output: ModelOutput
) -> Calibration:
    """Fit the calibration if ``validation`` is large enough and has the new classes, or else transfer it."""
    initial, data = update.initial, update.data
    class_count = len(initial.classes_)
    calibration = transfer_calibration(initial, tuned, data.train)
    is_fitted = (
        validation is not None
        and len(validation) >= min(_MIN_CALIBRATION_ROWS, initial.manifest.held_out_rows or _MIN_CALIBRATION_ROWS)
        and data.label_space.count_classes(validation.targets)[class_count:].all()
    )
    if is_fitted:
        weighted_validation = apply_class_weights(replace(data, dev=validation), settings).dev
        assert weighted_validation is not None
        task = data.label_space.classification_task
        calibration = task.fit_calibration(output, weighted_validation.targets, weighted_validation.weights, data.prior)
    if not is_fitted or data.dev is None:
        # Prior correction: the data has all rows of the new classes, but only a fraction of those of the others.
        existing_fraction = (~update.is_new_class).sum() / (update.total_row_count - update.is_new_class.sum())
        shifts = np.array(calibration.shifts)
        shifts[class_count:] += np.log(np.clip(existing_fraction, 1e-3, 1))
        calibration = calibration.model_copy(update={"shifts": shifts.tolist()})
    return _update_abstention(initial, calibration, settings, validation, output, is_stale=bool(is_fitted))


def _update_abstention(
    initial: Model,
    calibration: Calibration,
    settings: Settings,
    validation: Examples | None,
    output: ModelOutput | None,
    is_stale: bool = False,
) -> Calibration:
    if not is_stale and settings.min_precision == initial.manifest.settings.get("min_precision"):
        return calibration
    calibration = calibration.model_copy(update={"abstain_below": None})
    if validation is not None and output is not None:
        task = initial.label_space.classification_task
        return task.fit_thresholds(calibration, output, validation.targets, settings.min_precision, validation.weights)
    if settings.min_precision is None and initial.label_space.task.is_single_label:
        return calibration
    raise WenleiError("Changing `min_precision` requires validation data. Pass a random sample of new rows as `dev`.")


def _record_scores(
    model: Model, settings: Settings, validation: Examples | None, output: ModelOutput | None = None
) -> Model:
    if validation is None:
        return update_manifest(model, scores={}, held_out_rows=0, history=[])
    if model.manifest.calibration is None:
        metrics = get_span_task(model.task).evaluate_predictor(model.span_predictor, validation)
    else:
        output = output or model.compute_logits(validation.texts, validation.pairs)
        metrics = compute_validation_metrics(model.manifest.calibration, settings, output, validation)
    return update_manifest(model, scores=metrics, held_out_rows=len(validation))


def _describe_unsupported_update(update: UpdateData) -> str:
    if new_classes := update.data.classes[len(update.initial.classes_) :]:
        return (
            f"Cannot add {format_label_list(new_classes)} to the `start_from` model: the data has too few rows of its "
            f"existing classes ({format_label_list(update.initial.classes_)}), so it would predict only new ones."
        )
    return "The rows are not a representative sample, and training on them alone would damage the `start_from` model."


def _describe_required_rows(update: UpdateData) -> str:
    return (
        f"Add the {update.initial_row_count:,} rows that it was trained on, of which the data has "
        f"{update.is_seen.sum():,}."
    )
