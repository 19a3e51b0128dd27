"""Checkpoints, from which an interrupted run resumes and reaches the same final weights."""

from __future__ import annotations

import hashlib
import logging
import pickle
import struct
from collections.abc import Iterable
from pathlib import Path
from time import monotonic
from typing import Any

import torch

from wenlei.errors import WenleiError
from wenlei.protocols import FitRequest
from wenlei.tasks import get_task
from wenlei.text.fingerprints import compute_fingerprints
from wenlei.utils.atomic_write import atomic_write

logger = logging.getLogger(__name__)

#: The interval between checkpoints, as a multiple of the time that saving one takes.
_CHECKPOINT_INTERVAL_FACTOR = 30
_MIN_INTERVAL_SECONDS = 3
_ASSUMED_WRITE_BYTES_PER_SECOND = 4e8
#: A checkpoint holds the current weights, the best weights and Adam's two moments.
_PARAMETER_COPY_COUNT = 4
#: ``torch.load`` has no exception type of its own. These come from its ZIP reader and its unpickler.
_LOAD_ERRORS = (OSError, RuntimeError, EOFError, LookupError, ValueError, pickle.UnpicklingError, struct.error)


class CheckpointManager:
    """Saves and loads one checkpoint file. It loads only a checkpoint with the same ``run_digest``."""

    def __init__(self, directory: Path, run_digest: str, model: torch.nn.Module) -> None:
        self._path = directory / "state.pt"
        self._run_digest = run_digest
        byte_count = _PARAMETER_COPY_COUNT * sum(parameter.nbytes for parameter in model.parameters())
        self._schedule_next_save(byte_count / _ASSUMED_WRITE_BYTES_PER_SECOND)

    @property
    def is_save_due(self) -> bool:
        return monotonic() >= self._next_save_time

    def save(self, checkpoint: dict[str, Any]) -> None:
        """Write ``checkpoint``. An I/O error is only logged, because training can continue without a checkpoint."""
        start_time = monotonic()
        try:
            self._write_file(checkpoint | {"run_digest": self._run_digest})
        except OSError as error:
            logger.warning("Cannot write the checkpoint %s: %s", self._path, error)
        self._schedule_next_save(monotonic() - start_time)

    def load(self) -> dict[str, Any] | None:
        """Return the saved checkpoint, or None if there is none."""
        if not self._path.exists():
            logger.info("There is no checkpoint in %s, so training starts from the beginning.", self._path.parent)
            return None
        try:
            checkpoint = torch.load(self._path, map_location="cpu", weights_only=True)
        except _LOAD_ERRORS:
            raise WenleiError(f"The checkpoint {self._path} is corrupt. Train again without `resume=True`.") from None
        if checkpoint.get("run_digest") != self._run_digest:
            raise WenleiError(
                f"The checkpoint in {self._path.parent} was saved with different data, settings or wenlei version. "
                "Repeat the original run with `resume=True`, or omit it to train from the beginning."
            )
        return checkpoint

    def _write_file(self, checkpoint: dict[str, Any]) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(self._path) as file:
            try:
                torch.save(checkpoint, file)
            except RuntimeError as error:
                # After a failed write, torch's ZIP writer fails again when it closes, which hides the OSError.
                if isinstance(error.__context__, OSError):
                    raise error.__context__ from None
                raise

    def _schedule_next_save(self, save_seconds: float) -> None:
        self._next_save_time = monotonic() + max(_MIN_INTERVAL_SECONDS, _CHECKPOINT_INTERVAL_FACTOR * save_seconds)


def compute_run_digest(requests: Iterable[FitRequest], *other_inputs: object) -> str:
    """Hash everything that determines the training steps. ``other_inputs`` are hashed by their ``repr``."""
    digest = hashlib.sha256(repr(other_inputs).encode())
    for request in requests:
        examples = request.train
        digest.update(repr((request.model_name, request.classes, request.settings)).encode())
        digest.update(compute_fingerprints(examples.texts, examples.pairs).tobytes())
        digest.update(examples.weights.tobytes())
        digest.update(get_task(request.task).serialize_targets(examples.targets))
    return digest.hexdigest()
