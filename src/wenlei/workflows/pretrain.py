"""``pretrain``: adapt an encoder to unlabeled text, or to several labeled tasks, before fine-tuning."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from wenlei.data.dataset import take_items
from wenlei.errors import WenleiError
from wenlei.io.read_options import ReadOptions
from wenlei.io.reader import Source, read_dataset
from wenlei.protocols import FitRequest, SettingsT
from wenlei.text.fingerprints import compute_fingerprints
from wenlei.training.augmented_data import build_training_data
from wenlei.training.fit_requests import build_fit_request
from wenlei.utils.atomic_write import AnyPath
from wenlei.utils.optional_imports import require_extra
from wenlei.utils.parallel import is_main_process
from wenlei.workflows.arguments import compute_deadline, get_checkpoint_directory, read_recipe, split_options

#: Identifies a directory that ``pretrain`` wrote, and may therefore replace.
RECORD_FILE = "pretraining.json"
_OUTPUT_FILES = {RECORD_FILE, "config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"}
_VALIDATION_FRACTION, _MAX_VALIDATION_ROWS = 0.05, 300


@dataclass(frozen=True)
class Pretraining:
    """The result of ``pretrain``.

    Attributes:
        output: The directory of the adapted encoder.
        settings: All settings, with their defaults resolved.
        before: Validation metrics before training. Each key starts with ``corpus`` or ``task N``.
        after: The same metrics for the saved encoder.
        history: The metrics of each evaluation during training.
    """

    output: str
    settings: dict[str, Any]
    before: dict[str, float]
    after: dict[str, float]
    history: list[dict[str, float]]

    def to_dict(self) -> dict[str, Any]:
        """Return the result as JSON-compatible values."""
        return asdict(self)


def pretrain(
    corpus: Source | None = None,
    *,
    output: AnyPath,
    tasks: Sequence[Source] = (),
    time: str | float | None = None,
    config: AnyPath | None = None,
    resume: bool = False,
    overwrite: bool = False,
    **options: Any,
) -> Pretraining:
    """Continue pretraining an encoder, and save it as a Hugging Face directory for ``train``'s ``encoder`` setting.

    Args:
        corpus: Texts for masked language modeling, one document in each row. It must not contain test texts.
        output: The directory to write.
        tasks: Labeled datasets that share the encoder, each with its own head.
        time: A time limit, such as ``"30m"``.
        config: A TOML file of settings.
        resume: Resume from the last checkpoint next to ``output``.
        overwrite: Replace an earlier result in ``output``.
        **options: Read options, and settings such as ``encoder`` and ``layers``.

    Returns:
        The settings, and the validation metrics before and after training.

    Raises:
        WenleiError: If the data or a setting is invalid, or ``output`` holds other files.

    Example:
        >>> pretrain("reviews.txt", output="encoder", time="30m").after  # doctest: +SKIP
    """
    deadline = compute_deadline(time)
    read_options, setting_overrides = split_options(read_recipe(config) | options)
    tasks = [tasks] if isinstance(tasks, str | os.PathLike) else tasks
    if corpus is None and not tasks:
        raise WenleiError("Pass a corpus of unlabeled text, labeled datasets as `tasks`, or both.")
    output_directory, checkpoint_directory = Path(output).expanduser().resolve(), get_checkpoint_directory(output)
    _validate_destination(output_directory, overwrite or (resume and checkpoint_directory.exists()))
    with require_extra("train"):
        from wenlei.neural.training import pretraining

    settings = pretraining.PretrainSettings.parse(setting_overrides, "pretrain")
    text_corpus = None
    if corpus is not None:
        text_corpus = pretraining.TextCorpus(*_read_and_split_corpus(corpus, read_options, settings.seed))
    task_requests = {
        f"task {position}": _build_task_request(source, read_options, settings)
        for position, source in enumerate(tasks, 1)
    }
    request = pretraining.PretrainingRequest(
        settings, text_corpus, task_requests, deadline, checkpoint_directory, resume
    )
    try:
        output_directory.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=output_directory.parent, prefix=".wenlei-") as temporary_directory:
            staging_directory = Path(temporary_directory, "new")
            settings, initial_metrics, state = pretraining.pretrain_encoder(request, staging_directory)
            final_metrics = {name: state.best_evaluation[name] for name in initial_metrics}
            result = Pretraining(
                str(output), settings.model_dump(mode="json"), initial_metrics, final_metrics, state.history
            )
            if is_main_process():
                record = {key: value for key, value in result.to_dict().items() if key != "output"}
                (staging_directory / RECORD_FILE).write_text(json.dumps(record, indent=1), encoding="utf-8")
                if output_directory.exists():
                    output_directory.rename(Path(temporary_directory, "old"))
                staging_directory.rename(output_directory)
    except OSError as error:
        raise WenleiError(f"Cannot write {output_directory}: {error.strerror}. Choose another `output`.") from None
    if is_main_process() and not state.interrupted:
        shutil.rmtree(checkpoint_directory, ignore_errors=True)
    return result


def _validate_destination(directory: Path, overwrite: bool) -> None:
    names = {entry.name for entry in directory.iterdir()} if directory.is_dir() else set()
    if directory.is_file() or (names and (RECORD_FILE not in names or names - _OUTPUT_FILES)):
        raise WenleiError(f"{directory} holds files that pretrain did not write. Choose a new or empty directory.")
    if names and not overwrite:
        raise WenleiError(
            f"{directory} already holds an encoder. Pass `overwrite=True` to replace it, or choose another `output`."
        )


def _build_task_request(source: Source, read_options: ReadOptions, settings: SettingsT) -> FitRequest[SettingsT]:
    data = build_training_data(read_dataset(source, keep_originals=False, **read_options)).ensure_validation_set(
        settings.seed
    )
    return build_fit_request(data.subsample_validation_set(_MAX_VALIDATION_ROWS, settings.seed), "bert", settings)


def _read_and_split_corpus(source: Source, read_options: ReadOptions, seed: int) -> tuple[list[str], list[str]]:
    """Return the training texts and the validation texts. No validation text has a duplicate in either list."""
    dataset = read_dataset(source, labeled=False, keep_originals=False, **read_options)
    texts = [text for text in dataset.texts + (dataset.pairs or []) if any(map(str.isalnum, text))]
    fingerprints = compute_fingerprints(texts)
    _, first_indices = np.unique(fingerprints, return_index=True)
    if len(first_indices) < 2:
        raise WenleiError(
            f"{dataset.source} has {len(first_indices)} distinct text(s). Pass a corpus with one document in each row."
        )
    validation_count = int(np.clip(_VALIDATION_FRACTION * len(first_indices), 1, _MAX_VALIDATION_ROWS))
    validation_indices = np.random.default_rng(seed).choice(first_indices, validation_count, replace=False)
    train_indices = np.flatnonzero(~np.isin(fingerprints, fingerprints[validation_indices]))
    return take_items(texts, train_indices), take_items(texts, validation_indices)
