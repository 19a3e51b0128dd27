"""The schema of ``model.json``. Field names are part of the model format."""

from __future__ import annotations

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from wenlei.calibration.parameters import Calibration
from wenlei.data.dataset import Columns, Label
from wenlei.task_names import TaskName

#: Raise this with any change that an earlier release would misread, and migrate the earlier formats on load.
FORMAT_VERSION = 2

_FileName = Annotated[str, Field(pattern=r"^([0-9]+/)*[a-z0-9_]+\.[a-z]+$")]
_Checksum = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]


class _FrozenRecord(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Trial(_FrozenRecord):
    """A candidate model that ``auto`` or ``combine`` evaluated."""

    name: str
    #: The primary metric on the validation rows.
    score: float
    #: Texts per second, measured on the training machine.
    speed: float
    megabytes: float
    chosen: bool


class Manifest(_FrozenRecord):
    """Everything about a saved model except the contents of its files."""

    format: int = FORMAT_VERSION
    model: str
    task: TaskName
    labels: list[Label] = Field(min_length=1)
    columns: Columns = Columns()
    #: Whether the model takes text pairs.
    pairs: bool = False
    #: Every setting, including the defaults that were resolved from the data or the time limit.
    settings: dict[str, Any] = {}
    #: The ``kind`` and ``config`` of the model's ``ModelArtifact``.
    scorer: str
    config: dict[str, Any]
    #: None for span tasks.
    calibration: Calibration | None
    training_rows: int = 0
    held_out_rows: int = 0
    #: Whether ``scores`` come from cross-validation folds of the training rows, rather than from a validation set.
    cross_validated: bool = False
    #: Validation metrics, with the task's primary metric first.
    scores: dict[str, float] = {}
    history: list[dict[str, float]] = []
    trials: list[Trial] = []
    versions: dict[str, str]
    #: The SHA-256 of each file.
    files: dict[_FileName, _Checksum] = {}

    @property
    def recipe(self) -> dict[str, Any]:
        """The settings that reproduce this model when they are passed as ``config`` to ``train``."""
        return {"model": self.model} | {key: value for key, value in self.settings.items() if value is not None}
