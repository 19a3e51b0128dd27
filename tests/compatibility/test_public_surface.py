"""Every flag, setting, parameter and JSON key of the released version still exists, with the same default.

``public_surface.json`` is a snapshot of the release. Entries are added at a release and never removed.
"""

import contextlib
import inspect
import io
import json
from pathlib import Path

import pytest
import samples
import typer

import wenlei
from wenlei.cli import build_app, main
from wenlei.registry import MODELS, get_model_class

SNAPSHOT_PATH = Path(__file__).with_name("public_surface.json")
# Each of these has an upgrade step in the changelog.
REPLACED_DEFAULTS = {"combine='mean'"}
FUNCTION_NAMES = "train predict evaluate audit clean split pilot match augment stress pretrain distill combine load"
METHOD_NAMES = "predict predict_proba explain has_seen save"
JSON_COMMANDS = [
    "train train.jsonl -o model --model ngram",
    "train train.jsonl -o second --model fasttext",
    "predict model --text 足球 --top 2 --explain",
    "evaluate model test.jsonl",
    "evaluate model test.jsonl train.jsonl",
    "audit train.jsonl --test test.jsonl -o audit",
    "clean train.jsonl --strip 今天 -o cleaned.jsonl",
    "split train.jsonl -o sets",
    "match train.jsonl --like test.jsonl -o matched.jsonl",
    "augment train.jsonl -o augmented.jsonl --edit filler",
    "stress model test.jsonl --edit filler",
    "combine model second --dev test.jsonl -o combined",
    "distill train.jsonl --teacher model --model ngram --dev test.jsonl -o student",
]


def collect_flags():
    commands = typer.main.get_command(build_app()).commands
    return {
        name: [flag for option in command.params for flag in option.opts + option.secondary_opts if flag[0] == "-"]
        for name, command in commands.items()
    }


def collect_settings():
    return {
        name: [f"{key}={field.default!r}" for key, field in get_model_class(name).Settings.model_fields.items()]
        for name in MODELS
    }


def collect_signatures():
    """A positional parameter is listed twice: by name with its default, and by position."""
    functions = {name: getattr(wenlei, name) for name in [*FUNCTION_NAMES.split(), "serve", "spark_udf"]}
    functions |= {f"Model.{name}": getattr(wenlei.Model, name) for name in METHOD_NAMES.split()}
    signatures = {}
    for name, function in functions.items():
        signatures[name] = entries = []
        for index, parameter in enumerate(inspect.signature(function).parameters.values()):
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                entries.append(parameter.kind.name)
                continue
            is_plain_default = isinstance(parameter.default, str | float | int | tuple | None)
            entries.append(f"{parameter.name}={parameter.default!r}" if is_plain_default else parameter.name)
            if parameter.kind == parameter.POSITIONAL_OR_KEYWORD:
                entries.append(f"{index}:{parameter.name}")
    return signatures


def list_key_paths(value, prefix=""):
    if isinstance(value, list):
        return {path for item in value for path in list_key_paths(item, prefix)}
    if isinstance(value, dict):
        return {
            path for key, item in value.items() for path in {prefix + key, *list_key_paths(item, f"{prefix}{key}.")}
        }
    return set()


def collect_json_keys():
    samples.write_jsonl(Path("train.jsonl"), samples.generate_single_label_rows(90))
    samples.write_jsonl(Path("test.jsonl"), samples.generate_single_label_rows(60, seed=1))
    key_paths = {}
    for command in JSON_COMMANDS:
        with contextlib.redirect_stdout(io.StringIO()) as output, pytest.raises(SystemExit, match=r"^0$"):
            main([*command.split(), "--json"])
        key_paths[command] = sorted(list_key_paths(json.loads(output.getvalue())))
    return key_paths


COLLECTORS = {
    "flags": collect_flags,
    "settings": collect_settings,
    "signatures": collect_signatures,
    "json_keys": collect_json_keys,
}


@pytest.mark.parametrize("section", COLLECTORS)
def test_public_surface_contains_released_names(section, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    released = json.loads(SNAPSHOT_PATH.read_bytes())[section]
    current = COLLECTORS[section]()
    missing = {
        name: set(entries) - REPLACED_DEFAULTS - set(current.get(name, ())) for name, entries in released.items()
    }
    assert {name: entries for name, entries in missing.items() if entries} == {}
