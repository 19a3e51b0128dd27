"""``train``: fit a new model, or update a saved one, on labeled data."""

from __future__ import annotations

import shutil
from dataclasses import replace
from pathlib import Path
from time import monotonic
from typing import Any

from wenlei.errors import WenleiError
from wenlei.inference.model import Model, load
from wenlei.inference.serialization import validate_model_destination
from wenlei.io.read_options import ReadOptions
from wenlei.io.reader import Source, read_dataset
from wenlei.io.task_validation import validate_dataset_for_task
from wenlei.model_selection.search import DEFAULT_SECONDS, AutoSettings, search_best_model
from wenlei.registry import AUTO
from wenlei.training.augmented_data import build_training_data
from wenlei.training.fine_tuning import resolve_settings
from wenlei.training.fit import RunOptions, fit_and_validate_model, parse_model_settings
from wenlei.training.incremental import train_incrementally
from wenlei.training.partial_labels import complete_partial_labels
from wenlei.training.training_data import TrainingData
from wenlei.utils.atomic_write import AnyPath
from wenlei.utils.parallel import is_launched_by_torchrun, is_main_process
from wenlei.workflows.arguments import compute_deadline, get_checkpoint_directory, read_recipe, split_options
from wenlei.workflows.out_of_scope_data import read_out_of_scope_dataset


def train(
    data: Source,
    model: str | None = None,
    *,
    dev: Source | None = None,
    out_of_scope: Source | None = None,
    output: AnyPath | None = None,
    time: str | float | None = None,
    config: AnyPath | None = None,
    start_from: AnyPath | Model | None = None,
    resume: bool = False,
    overwrite: bool = False,
    **options: Any,
) -> Model:
    """Train and calibrate a model.

    Args:
        data: Labeled rows: a path, a list of dicts, a pandas or Polars frame, or a Hugging Face dataset.
        model: A model name, such as ``"ngram"`` or ``"bert"``. The default, ``"auto"``, searches within ``time``.
        dev: Validation rows for early stopping and calibration. By default, they are taken from ``data``.
        out_of_scope: Examples of texts that belong to no class. They raise the out-of-scope score of similar texts.
        output: The directory to save the model to. Checkpoints are written next to it.
        time: A time limit, in seconds or as a string such as ``"5m"``, which is the default for ``"auto"``.
        config: A TOML file of settings, such as a saved model's ``recipe.toml``. Keyword arguments override it.
        start_from: A model to update with ``data``, which can hold corrections, more rows or new classes.
        resume: Resume from the last checkpoint next to ``output``.
        overwrite: Replace an existing model in ``output``.
        **options: Read options, such as ``text_column``, and settings, such as ``seed`` or ``encoder``.

    Returns:
        The trained model. Its validation scores are in ``manifest.scores``.

    Raises:
        WenleiError: If the data or a setting is invalid, or ``output`` cannot be written.

    Example:
        >>> rows = [{"text": "房间很干净", "label": "好评"}, {"text": "空调坏了", "label": "差评"}]
        >>> train(rows, model="ngram").predict(["很干净"])
        ['好评']
    """
    start_time, deadline = monotonic(), compute_deadline(time)
    read_options, setting_overrides = split_options(read_recipe(config) | options)
    recipe_model = setting_overrides.pop("model", None)
    requested_name = model or recipe_model or ("bert" if setting_overrides.get("encoder") else AUTO)
    if out_of_scope is not None and start_from is not None:
        raise WenleiError("`out_of_scope` cannot be combined with `start_from`. Train a new model on all the rows.")
    initial_model = None if start_from is None else load(start_from)
    model_name = _resolve_model_name(requested_name.lower(), initial_model, resume)
    if initial_model is not None:
        settings = resolve_settings(initial_model, setting_overrides)
    elif model_name == AUTO:
        settings = AutoSettings.parse(setting_overrides, model_name)
    else:
        settings = parse_model_settings(model_name, setting_overrides)
    run_options = RunOptions(deadline, _prepare_checkpoint_directory(output, overwrite, resume), resume)

    training_data = _read_training_data(data, dev, out_of_scope, initial_model, read_options)
    if initial_model is not None:
        trained, interrupted = train_incrementally(initial_model, training_data, setting_overrides, run_options)
    elif isinstance(settings, AutoSettings):
        trained = search_best_model(training_data, settings, deadline or start_time + DEFAULT_SECONDS)
        interrupted = False
    else:
        result = fit_and_validate_model(training_data, model_name, settings, run_options)
        trained, interrupted = result.model, result.interrupted

    if output is not None and is_main_process():
        trained.save(output, overwrite=overwrite or resume)
        if run_options.checkpoint_directory and not interrupted:
            shutil.rmtree(run_options.checkpoint_directory, ignore_errors=True)
    return trained


def _resolve_model_name(requested_name: str, initial_model: Model | None, resume: bool) -> str:
    if initial_model is not None:
        initial_name = initial_model.manifest.model
        if requested_name not in (AUTO, initial_name):
            raise WenleiError(f"The `start_from` model is a {initial_name}, not a {requested_name}. Omit `model`.")
        return initial_name
    if requested_name == AUTO and (resume or is_launched_by_torchrun()):
        raise WenleiError(
            "auto depends on elapsed time, so it supports neither `resume` nor distributed training. "
            "Select a model with `model`."
        )
    return requested_name


def _prepare_checkpoint_directory(output: AnyPath | None, overwrite: bool, resume: bool) -> Path | None:
    """Validate ``output`` before training starts, and return its checkpoint directory."""
    if output is None:
        if resume:
            raise WenleiError("`resume` requires the `output` directory of the interrupted run.")
        return None
    can_resume = resume and get_checkpoint_directory(output).exists()
    return get_checkpoint_directory(validate_model_destination(output, overwrite or can_resume))


def _read_training_data(
    data: Source,
    dev: Source | None,
    out_of_scope: Source | None,
    initial_model: Model | None,
    read_options: ReadOptions,
) -> TrainingData:
    default_columns = None if initial_model is None else initial_model.manifest.columns
    dataset = read_dataset(data, default_columns=default_columns, keep_originals=False, **read_options)
    if initial_model is not None:
        dataset = validate_dataset_for_task(dataset, initial_model.label_space, has_pairs=initial_model.manifest.pairs)
    dev_dataset = (
        None
        if dev is None
        else read_dataset(dev, default_columns=dataset.columns, keep_originals=False, **read_options)
    )
    completed = complete_partial_labels(dataset, initial_model)
    known_classes = () if initial_model is None else initial_model.classes_
    training_data = completed.exclude_from_validation(
        build_training_data(completed.dataset, dev_dataset, known_classes)
    )
    if out_of_scope is None:
        return training_data
    return replace(
        training_data, out_of_scope_texts=read_out_of_scope_dataset(out_of_scope, dataset, read_options).texts
    )
