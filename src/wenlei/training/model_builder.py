"""Assembling a ``Model`` and its manifest from a fitted artifact."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import wenlei
from wenlei.calibration.parameters import Calibration
from wenlei.data.dataset import Columns
from wenlei.data.examples import Examples
from wenlei.inference.manifest import FORMAT_VERSION, Manifest
from wenlei.inference.model import Model
from wenlei.protocols import ModelArtifact, ModelOutput
from wenlei.settings import DecisionSettings
from wenlei.tasks import LabelSpace
from wenlei.text.seen_texts import SeenTexts

_RECORDED_LIBRARIES = ("numpy", "numba", "onnxruntime", "tokenizers", "torch", "transformers")


def build_model(
    artifact: ModelArtifact,
    *,
    model_name: str,
    label_space: LabelSpace,
    columns: Columns,
    has_pairs: bool,
    settings: dict[str, Any],
    calibration: Calibration | None,
    seen_texts: SeenTexts,
    training_row_count: int,
    validation_row_count: int,
    is_cross_validated: bool,
    scores: dict[str, float],
    history: Sequence[dict[str, float]] = (),
) -> Model:
    """Return a model that predicts on the device named in ``settings``, which are JSON values."""
    manifest = Manifest(
        model=model_name,
        task=label_space.task.name,
        labels=label_space.classes,
        columns=columns,
        pairs=has_pairs,
        settings=settings,
        scorer=artifact.kind,
        config=artifact.config,
        calibration=calibration,
        training_rows=training_row_count,
        held_out_rows=validation_row_count,
        cross_validated=is_cross_validated,
        scores=scores,
        history=list(history),
        versions=get_library_versions(),
    )
    return Model(manifest, {**artifact.files, **seen_texts.to_files()}, settings.get("device") or "auto")


def update_manifest(model: Model, **fields: Any) -> Model:
    """Return a model with the given manifest fields replaced. It shares the predictor of ``model``."""
    updated = Model(model.manifest.model_copy(update={"format": FORMAT_VERSION, **fields}), model.files, model.device)
    updated.predictor, updated.timings = model.predictor, model.timings
    return updated


def compute_validation_metrics(
    calibration: Calibration, settings: DecisionSettings, output: ModelOutput, examples: Examples
) -> dict[str, float]:
    """Return ``Manifest.scores`` for a classifier's ``output`` on ``examples``."""
    task = examples.label_space.classification_task
    rule = task.create_decision_rule(calibration, settings.min_labels, settings.max_labels)
    return task.compute_validation_metrics(rule, output, examples.targets)


def get_primary_score(model: Model) -> float | None:
    """Return the validation score for the task's primary metric, or None if the model was not validated."""
    return model.manifest.scores.get(model.label_space.task.primary_metric)


def get_library_versions() -> dict[str, str]:
    """Return the versions of wenlei and of the numerical libraries that this process has imported."""
    versions = {name: str(module.__version__) for name in _RECORDED_LIBRARIES if (module := sys.modules.get(name))}
    return {"wenlei": wenlei.__version__} | versions
