"""Parsing the arguments that the training workflows share: read options, settings, recipes and time limits."""

from __future__ import annotations

import re
import tomllib
from pathlib import Path
from time import monotonic
from typing import Any, cast

from wenlei.errors import WenleiError
from wenlei.io.read_options import ReadOptions
from wenlei.utils.atomic_write import AnyPath

#: By the first letter of the unit.
_SECONDS_PER_UNIT = {"": 1, "s": 1, "m": 60, "h": 3600}
_DURATION_PATTERN = re.compile(r"(\d*\.?\d+)\s*(sec(?:ond)?s?|min(?:ute)?s?|hours?|s|m|h|)\s*")


def split_options(options: dict[str, Any]) -> tuple[ReadOptions, dict[str, Any]]:
    """Split keyword arguments into read options and setting overrides."""
    read_options = {key: value for key, value in options.items() if key in ReadOptions.__annotations__}
    setting_overrides = {key: value for key, value in options.items() if key not in read_options}
    return cast(ReadOptions, read_options), setting_overrides


def read_recipe(path: AnyPath | None) -> dict[str, Any]:
    """Return the contents of a TOML settings file, or an empty dict if ``path`` is None."""
    if path is None:
        return {}
    try:
        recipe = tomllib.loads(Path(path).expanduser().read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise WenleiError(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError as error:
        raise WenleiError(f'{path} is not UTF-8 TOML: {error}. Write lines such as model = "dpcnn".') from None
    if not isinstance(recipe.get("model", ""), str):
        raise WenleiError(f'{path}: model must be a string, such as model = "dpcnn".')
    return recipe


def parse_duration(duration: str | float) -> float:
    """Convert a number of seconds, or a string with units, to seconds.

    >>> parse_duration("1h 30m"), parse_duration("90")
    (5400.0, 90.0)
    """
    text = str(duration).strip().lower()
    seconds = sum(float(amount) * _SECONDS_PER_UNIT[unit[:1]] for amount, unit in _DURATION_PATTERN.findall(text))
    if seconds <= 0 or _DURATION_PATTERN.sub("", text):
        raise WenleiError(f"`time={duration!r}` is not a duration. Write it as 90s, 5m or 2h.")
    return seconds


def compute_deadline(duration: str | float | None) -> float | None:
    """Return the ``time.monotonic`` value at which ``duration`` from now ends."""
    return None if duration is None else monotonic() + parse_duration(duration)


def get_checkpoint_directory(output: AnyPath) -> Path:
    """Return the checkpoint directory of the run that writes ``output``."""
    output_directory = Path(output).expanduser().resolve()
    return output_directory.with_name(f"{output_directory.name}.wenlei-checkpoint")
