"""The pooling mode and prompt of a sentence-transformers checkpoint."""

from __future__ import annotations

import json
import shutil
from pathlib import Path
from typing import Any, NamedTuple

from wenlei.errors import WenleiError

MODULES_FILE = "modules.json"
PROMPTS_FILE = "config_sentence_transformers.json"
_POOLING_DIRECTORY = "1_Pooling"
# The prefix of a sentence-transformers mode -> the `pooling` setting. Weighted and rescaled means use the plain mean.
_POOLING_MODES = {"cls": "cls", "last": "last", "mean": "mean", "weightedmean": "mean", "max": "max"}


class SentenceConfig(NamedTuple):
    #: A value of the ``pooling`` setting. None if the checkpoint is not from sentence-transformers.
    pooling: str | None = None
    #: The instruction that is prepended to each text, such as "query: ".
    prompt: str = ""


def read_sentence_config(directory: Path) -> SentenceConfig:
    if not (directory / MODULES_FILE).exists():
        return SentenceConfig()
    try:
        return SentenceConfig(_read_pooling_mode(directory), _read_prompt(directory))
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise WenleiError(f"Cannot read the sentence-transformers configuration in {directory}: {error}") from error


def copy_sentence_config(source_directory: Path, output_directory: Path) -> None:
    """Copy the pooling mode and prompts, if any. Modules after pooling, such as a dense layer, are not copied."""
    pooling_files = list_pooling_files(source_directory) if (source_directory / MODULES_FILE).exists() else []
    if not pooling_files:
        return
    modules = [
        {"idx": index, "name": str(index), "path": path, "type": f"sentence_transformers.models.{class_name}"}
        for index, (path, class_name) in enumerate([("", "Transformer"), (_POOLING_DIRECTORY, "Pooling")])
    ]
    (output_directory / MODULES_FILE).write_text(json.dumps(modules, indent=2), encoding="utf-8")
    (output_directory / _POOLING_DIRECTORY).mkdir(exist_ok=True)
    shutil.copyfile(source_directory / pooling_files[0], output_directory / _POOLING_DIRECTORY / "config.json")
    if (source_directory / PROMPTS_FILE).exists():
        shutil.copyfile(source_directory / PROMPTS_FILE, output_directory / PROMPTS_FILE)


def list_pooling_files(directory: Path) -> list[str]:
    """The config file of each pooling module, relative to ``directory``."""
    modules = _read_json(directory / MODULES_FILE)
    return [f"{module['path']}/config.json" for module in modules if module["type"].endswith(".Pooling")]


def _read_pooling_mode(directory: Path) -> str:
    for filename in list_pooling_files(directory):
        config = _read_json(directory / filename)
        # Older releases write one boolean for each mode; newer ones write a name or a list of names.
        modes = config.get("pooling_mode") or [key.removeprefix("pooling_mode_") for key in config if config[key]]
        for prefix, pooling in _POOLING_MODES.items():
            if any(mode.startswith(prefix) for mode in ([modes] if isinstance(modes, str) else modes)):
                return pooling
    return "mean"


def _read_prompt(directory: Path) -> str:
    """The prompt named "classification", otherwise the default prompt."""
    config = _read_json(directory / PROMPTS_FILE) if (directory / PROMPTS_FILE).exists() else {}
    prompts = {name.lower(): prompt for name, prompt in (config.get("prompts") or {}).items()}
    return prompts.get("classification") or prompts.get((config.get("default_prompt_name") or "").lower()) or ""


def _read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())
