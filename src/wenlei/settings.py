"""Typed settings, composed from groups with flat keys.

These classes define the setting keys of the Python API, the CLI and TOML files, and the settings reference.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from wenlei.errors import WenleiError, validate_names
from wenlei.task_names import CLASS_TASKS, TaskName

T = TypeVar("T")

DEFAULT_EDITS = ("punctuation", "filler", "delete", "synonym")

_KEY_VALUE_PATTERN = re.compile(r"(.*\S)\s*[:：]\s*(\S+)")
_ARCHITECTURE_MARKER = "architecture"


def _parse_list(value: Any) -> Any:
    if isinstance(value, str):
        return [item.strip() for item in re.split("[,，]", value.strip("[]()")) if item.strip()]
    return [value] if isinstance(value, int | float) else value


def _parse_mapping(value: Any) -> Any:
    """Parse ``key:value,key:value``. Any other string is returned unchanged."""
    if isinstance(value, str):
        matches = [_KEY_VALUE_PATTERN.fullmatch(item) for item in _parse_list(value)]
        return {match[1]: match[2] for match in matches if match} if matches and all(matches) else value
    return {str(key): item for key, item in value.items()} if isinstance(value, Mapping) else value


def _expand_boolean_edits(value: Any) -> Any:
    return {"true": DEFAULT_EDITS, "false": (), "none": ()}.get(str(value).lower(), value)


def _wrap_string(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


#: A tuple that also accepts a string such as ``3,4,5``.
CommaSeparated = Annotated[tuple[T, ...], BeforeValidator(_parse_list)]
Proportion = Annotated[float, Field(ge=0, lt=1)]
PositiveInteger = Annotated[int, Field(ge=1)]
#: A setting that determines the shape or meaning of the weights, so continued training cannot change it.
ArchitectureSetting = Annotated[T, _ARCHITECTURE_MARKER]


class AppliesTo:
    """``Annotated`` metadata that restricts a setting to the given tasks."""

    def __init__(self, *tasks: TaskName) -> None:
        self.tasks = tasks


class BaseSettings(BaseModel):
    """Immutable settings that reject unknown keys. Each field's docstring is its entry in the settings reference."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False, defer_build=True
    )

    @classmethod
    def parse(cls, values: Mapping[str, Any], owner: str) -> Self:
        """Validate ``values``. ``owner`` is the model or command name shown in errors."""
        validate_names(values, cls.model_fields, f"{owner} has no setting")
        try:
            return cls(**values)
        except ValidationError as error:
            # A union reports one error for each member. The deepest is from the member that matched best.
            detail = max(error.errors(), key=lambda item: len(item["loc"]))
            key = str(detail["loc"][0]) if detail["loc"] else ""
            value = values.get(key)
            if isinstance(value, str) and value.lower() == "none":  # Clears a value inherited from an initial model.
                return cls.parse({**values, key: None}, owner)
            location = f"Setting {key}={value!r}" if key else owner
            raise WenleiError(f"{location}: {detail['msg'].removeprefix('Value error, ')}.") from None

    @classmethod
    def get_architecture_keys(cls) -> set[str]:
        return {key for key, field in cls.model_fields.items() if _ARCHITECTURE_MARKER in field.metadata}

    def apply_defaults(self, **defaults: Any) -> Self:
        """Return a copy in which each named setting that is None has the given value."""
        return self.model_copy(update={key: value for key, value in defaults.items() if getattr(self, key) is None})

    def validate_task(self, task: TaskName) -> None:
        """Reject an enabled setting whose ``AppliesTo`` metadata excludes ``task``."""
        for key, field in type(self).model_fields.items():
            is_excluded = any(isinstance(item, AppliesTo) and task not in item.tasks for item in field.metadata)
            if is_excluded and getattr(self, key):
                raise WenleiError(f"The setting {key} does not apply to {task} data. Remove it.")


class CommonSettings(BaseSettings):
    """All models and `pretrain`"""

    seed: int = Field(0, ge=0, lt=2**32)
    """Random seed. The same seed and thread count give the same model."""
    class_weight: Annotated[
        Literal["auto", "balanced", "none"] | dict[str, Annotated[float, Field(gt=0)]], BeforeValidator(_parse_mapping)
    ] = "auto"
    """Class weights, such as `spam:5,ham:1`. `auto` upweights single-label classes with under a tenth of the rows of
    the largest class. `balanced` gives all classes the same total weight."""
    strip: Annotated[tuple[str, ...], BeforeValidator(_wrap_string), AppliesTo(*CLASS_TASKS)] = ()
    """Regular expressions whose matches are removed from every text, in training and in prediction."""

    @property
    def uses_linear_probe(self) -> bool:
        """Whether only a linear classifier is fitted, on the features of a frozen encoder."""
        return False


class DecisionSettings(BaseSettings):
    """Decision rules (all models)"""

    min_precision: Annotated[Annotated[float, Field(gt=0, lt=1)] | None, AppliesTo(*CLASS_TASKS)] = None
    """Abstain below the confidence threshold that reaches this precision on validation data. Unset: never abstain."""
    min_labels: Annotated[int, AppliesTo("multi-label")] = Field(0, ge=0)
    """Multi-label: the minimum number of labels predicted for a text."""
    max_labels: Annotated[PositiveInteger | None, AppliesTo("multi-label")] = None
    """Multi-label: the maximum number of labels predicted for a text. Unset: no limit."""


class AugmentationSettings(BaseSettings):
    """Data augmentation (all models)"""

    augment: Annotated[CommaSeparated[str], BeforeValidator(_expand_boolean_edits), AppliesTo(*CLASS_TASKS)] = ()
    """The edits that generate augmented training rows, or `true` for `punctuation,filler,delete,synonym`."""
    augment_copies: int = Field(4, ge=1, le=100)
    """The number of augmented rows generated from each row, before filtering."""
    augment_clean: bool = True
    """Drop an augmented row if its label's out-of-fold probability is under half that of the original row."""
    augment_check: bool = True
    """Train a second model without augmentation, and warn if its validation score is higher."""
    thesaurus: Path | None = None
    """Synonyms for `augment`: a Cilin file, or one synonym group on each line."""
    synonym_vectors: Path | None = None
    """A word vector file. `augment` uses nearest neighbors as synonyms."""
    stop_words: Path | None = None
    """Filler words for `augment`, one on each line. Unset: the built-in list."""


class Settings(AugmentationSettings, DecisionSettings, CommonSettings):
    """Validation (all models)"""

    dev_rows: PositiveInteger | None = None
    """Validate on a random sample of this many rows, which saves time with a slow model. Unset: all rows."""
