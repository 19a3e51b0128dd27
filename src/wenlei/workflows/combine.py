"""``combine``: build an ensemble or a cascade from trained models."""

from __future__ import annotations

import logging
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from wenlei.data.examples import Examples
from wenlei.errors import WenleiError, validate_names
from wenlei.inference.model import Model, load
from wenlei.inference.serialization import validate_model_destination
from wenlei.io.read_options import ReadOptions
from wenlei.io.reader import Source, read_dataset
from wenlei.io.task_validation import validate_dataset_for_task
from wenlei.model_selection.ensemble_builder import EnsembleBuilder, attach_trials, validate_compatible_models
from wenlei.settings import DecisionSettings, Settings
from wenlei.utils.atomic_write import AnyPath
from wenlei.workflows.arguments import split_options

logger = logging.getLogger(__name__)

_MAX_LOSS_LIMIT = 0.1


def combine(
    models: Sequence[AnyPath | Model],
    dev: Source,
    *,
    cascade: bool = False,
    max_loss: float = 0.002,
    output: AnyPath | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Model:
    """Combine classifiers by a weighted sum of their log probabilities.

    Args:
        models: Two or more models or model directories, with the same classes in any order.
        dev: Labeled rows to fit the weights on. Rows that any of the models was trained on are dropped.
        cascade: Run the models from the fastest to the slowest, and stop at the first confident prediction.
        max_loss: The validation accuracy that a cascade may lose against its best member. 0.002 is 0.2 points.
        output: The directory to save the combined model to.
        overwrite: Replace an existing model in ``output``.
        **options: Read options, and the settings ``min_precision``, ``min_labels`` and ``max_labels``.

    Returns:
        The combined model. ``manifest.trials`` compares it with its members.

    Raises:
        WenleiError: If the models differ in task or classes, or ``dev`` has no usable row.

    Example:
        >>> import wenlei
        >>> rows = [{"text": f"{word} {index}", "label": word} for index in range(20) for word in ("good", "bad")]
        >>> models = [wenlei.train(rows[:30], name) for name in ("ngram", "fasttext")]
        >>> combine(models, dev=rows[30:]).predict(["good"])
        ['good']
    """
    read_options, setting_overrides = split_options(options)
    validate_names(setting_overrides, DecisionSettings.model_fields, "combine has no setting")
    settings = Settings.parse(setting_overrides, "combine")
    if isinstance(models, str | os.PathLike | Model) or len(models) < 2:
        raise WenleiError("Pass two or more models to combine.")
    if not 0 <= max_loss <= _MAX_LOSS_LIMIT:
        raise WenleiError(f"`max_loss={max_loss}` must be from 0 to {_MAX_LOSS_LIMIT}. For 0.2 points, pass 0.002.")
    if output is not None:
        validate_model_destination(output, overwrite)
    loaded_models = list(map(load, models))
    validate_compatible_models(loaded_models)
    if cascade and not loaded_models[0].label_space.task.is_single_label:
        raise WenleiError("A cascade requires single-label models. For multi-label models, omit `cascade`.")
    for position, model in enumerate(loaded_models, 1):
        if model.requires_torch:
            logger.warning("Model %d needs torch to predict, and so will the combined model.", position)

    builder = EnsembleBuilder(_read_validation_examples(loaded_models, dev, read_options), settings)
    members = list(map(builder.build_member, loaded_models))
    if cascade:
        members.sort(key=lambda member: member.speed, reverse=True)
    candidates = list(map(builder.evaluate_member, members))
    min_accuracy = max(candidate.score for candidate in candidates) - max_loss if cascade else None
    combined = builder.combine_members(members, min_accuracy)
    model = attach_trials(combined, [*candidates, combined])
    if output is not None:
        model.save(output, overwrite=overwrite)
    return model


def _read_validation_examples(models: Sequence[Model], dev: Source, read_options: ReadOptions) -> Examples:
    """Return the rows of ``dev`` that have a known class and that no model was trained on."""
    manifest, label_space = models[0].manifest, models[0].label_space
    dataset = read_dataset(dev, default_columns=manifest.columns, keep_originals=False, **read_options)
    examples = label_space.encode_dataset(validate_dataset_for_task(dataset, label_space, has_pairs=manifest.pairs))
    is_seen = np.any([model.has_seen(examples.texts, examples.pairs) for model in models], 0)
    has_unknown_label = ~label_space.task.find_labeled_rows(examples.targets)
    for reason, is_dropped in (
        ("that a model was trained on", is_seen),
        ("whose label the models lack", has_unknown_label),
    ):
        if is_dropped.all():
            raise WenleiError(f"{dataset.source} has only rows {reason}. Pass held-out rows as `dev`.")
        if is_dropped.any():
            logger.warning("%s: dropped %d row(s) %s.", dataset.source, is_dropped.sum(), reason)
    row_indices = np.flatnonzero(~is_seen & ~has_unknown_label)
    if not len(row_indices):
        raise WenleiError(f"{dataset.source} has no unseen row with one of the models' labels. Pass another `dev`.")
    return examples.take(row_indices)
