"""Teacher probabilities. They are cached on disk, since teacher inference is the slow part of distillation."""

from __future__ import annotations

import hashlib
import io
import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from wenlei.data.dataset import Label, take_items
from wenlei.inference.ensemble import compute_aligned_log_probabilities
from wenlei.inference.model import Model
from wenlei.inference.serialization import compute_checksum
from wenlei.progress import track_progress
from wenlei.protocols import ModelOutput
from wenlei.utils.atomic_write import atomic_write
from wenlei.utils.deadline import estimate_row_costs, iterate_batches_until, split_deadline

logger = logging.getLogger(__name__)

_PROGRESS_STEP_COUNT = 50
_MIN_FULL_BATCH_COST = 50_000
_KEY_BYTES = 16


def compute_soft_labels(
    teachers: Sequence[Model],
    texts: list[str],
    pairs: list[str] | None,
    labels: Sequence[Label],
    temperature: float,
    deadline: float | None = None,
    priorities: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the rows that every teacher scored before ``deadline``, and their mean probabilities.

    Rows are scored in ascending order of ``priorities``, and pseudo-randomly within one priority. The columns follow
    ``labels``. ``temperature`` applies only to single-label teachers.
    """
    probability_sums = np.zeros((len(texts), len(labels)), np.float32)
    priorities = np.zeros(len(texts), np.int64) if priorities is None else priorities
    row_indices = np.arange(len(texts))
    task = teachers[0].label_space.classification_task
    if task.is_multilabel:
        temperature = 1.0
    for teacher_index, teacher in enumerate(teachers):
        teacher_deadline = split_deadline(deadline, 1 / (len(teachers) - teacher_index))
        inputs = take_items(texts, row_indices), pairs and take_items(pairs, row_indices)
        is_scored, output = _score_with_cache(teacher, *inputs, priorities[row_indices], teacher_deadline)
        row_indices = row_indices[is_scored]
        logits = compute_aligned_log_probabilities(teacher, output, labels).logits
        probability_sums[row_indices] += task.apply_activation(logits / temperature)
    return row_indices, probability_sums[row_indices] / len(teachers)


def _score_with_cache(
    teacher: Model, texts: list[str], pairs: list[str] | None, priorities: np.ndarray, deadline: float | None
) -> tuple[np.ndarray, ModelOutput]:
    """Return a mask of the scored rows, and their output. The cache holds hashes of texts, and never the texts."""
    keys = _hash_inputs(texts, pairs)
    record_dtype = np.dtype(
        [("key", keys.dtype), ("logits", np.float32, (len(teacher.classes_),)), ("known", np.bool_)]
    )
    cache_path, records = _get_cache_path(teacher), np.zeros(0, record_dtype)
    with suppress(OSError, ValueError, EOFError):  # A missing or corrupt cache is rebuilt.
        records = np.load(cache_path).astype(record_dtype)

    unique_keys, first_indices = np.unique(keys, return_index=True)
    missing_indices = first_indices[~np.isin(unique_keys, records["key"])]
    missing_indices = missing_indices[np.argsort(priorities[missing_indices], kind="stable")]
    row_costs = estimate_row_costs(texts, pairs)[missing_indices]
    max_batch_cost = max(_MIN_FULL_BATCH_COST, int(row_costs.sum()) // _PROGRESS_STEP_COUNT)
    new_records = []
    try:
        with track_progress("Scoring with the teacher", len(missing_indices)) as report_progress:
            for batch in iterate_batches_until(row_costs, deadline, max_batch_cost):
                row_indices = missing_indices[batch]
                batch_pairs = pairs and take_items(pairs, row_indices)
                output = teacher.compute_logits(take_items(texts, row_indices), batch_pairs)
                columns = [keys[row_indices], output.logits, output.has_known_features]
                new_records.append(np.rec.fromarrays(columns, record_dtype))
                report_progress(batch.stop, "")
    finally:  # The finished batches are also cached after a KeyboardInterrupt.
        records = np.concatenate([records, *new_records])
        records = records[np.argsort(records["key"])]
        if new_records:
            _write_cache(cache_path, records)

    is_scored = np.isin(keys, records["key"])
    row_records = records[np.searchsorted(records["key"], keys[is_scored])]
    return is_scored, ModelOutput(row_records["logits"], np.ascontiguousarray(row_records["known"]))


def _hash_inputs(texts: list[str], pairs: list[str] | None) -> np.ndarray:
    inputs = texts if pairs is None else map(repr, zip(texts, pairs, strict=True))
    digests = [hashlib.blake2b(text.encode(errors="replace"), digest_size=_KEY_BYTES).digest() for text in inputs]
    return np.array(digests, f"S{_KEY_BYTES}")


def _get_cache_path(teacher: Model) -> Path:
    config = teacher.manifest.model_dump_json(include={"config", "settings"})
    identity = "".join([config, *map(compute_checksum, teacher.files.values())])
    directory = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "wenlei" / "teachers"
    return directory / f"{compute_checksum(identity.encode())[:32]}.npy"


def _write_cache(path: Path, records: np.ndarray) -> None:
    buffer = io.BytesIO()
    np.save(buffer, records)
    try:
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        with atomic_write(path) as file:
            file.write(buffer.getbuffer())
    except OSError as error:
        logger.warning("Cannot cache the teacher's outputs in %s: %s.", path.parent, error.strerror)
