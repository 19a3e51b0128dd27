import ast
import inspect
import re
from pathlib import Path

import pytest
import typer

import wenlei
from wenlei.cli import build_app
from wenlei.cli.flag_names import MessageTranslator

COMMANDS = typer.main.get_command(build_app()).commands
PACKAGE_DIRECTORY = Path(wenlei.__file__).parent
# A CSS variable is not a flag, and a complete shell command, as in the model card, is valid for every caller.
FLAG_PATTERN = re.compile(r"(?<![\w-])(?<!var\()--[a-z][a-z-]+")
SHELL_COMMAND_PATTERN = re.compile(rf"^\s*wenlei ({'|'.join(COMMANDS)}) .*$", re.MULTILINE)
PYTHON_ONLY_PARAMETERS = {"pilot": {"ask", "clock"}}


def translate_message(command_name, message):
    translator = MessageTranslator()
    translator.register_command(COMMANDS[command_name])
    return translator.translate(message)


def find_flags_in_strings(source):
    strings = [node.value for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Constant)]
    return [
        flag
        for string in strings
        if isinstance(string, str)
        for flag in FLAG_PATTERN.findall(SHELL_COMMAND_PATTERN.sub("", string))
    ]


@pytest.mark.parametrize(
    ("command_name", "message", "expected"),
    [
        ("train", "`start_from`, `overwrite=True`", "--from, --overwrite"),
        ("train", "`model='bert'`, `label_separator='|'`", "--model bert, --label-separator '|'"),
        (
            "train",
            "`long='windows'`, `robust=False`, `int8=True`",
            "--set long=windows, --set robust=false, --set int8=true",
        ),
        ("train", "`data`, `epochs`", "DATA, `epochs`"),
        ("clean", "`new_labels=True`", "--new-labels"),
        ("augment", "`clean=False`", "--no-clean"),
        ("combine", "`cascade=False`", "no --cascade"),
        ("pilot", "`labels=['a', 'b']`", "--labels a,b"),
        ("predict", "`pairs`, `long='windows'`, `model='bert'`", "--pair, `long='windows'`, `model='bert'`"),
    ],
)
def test_translator_uses_syntax_of_running_command(command_name, message, expected):
    assert translate_message(command_name, message) == expected


@pytest.mark.parametrize("command_name", COMMANDS)
def test_every_function_parameter_has_command_line_name(command_name):
    parameters = inspect.signature(getattr(wenlei, command_name)).parameters.values()
    names = {item.name for item in parameters if item.kind not in (item.VAR_KEYWORD, item.VAR_POSITIONAL)}
    untranslated_names = {name for name in names if "`" in translate_message(command_name, f"`{name}`")}
    assert untranslated_names == PYTHON_ONLY_PARAMETERS.get(command_name, set())


def test_flag_scan_finds_flag_in_f_string():
    assert find_flags_in_strings('f"{path} exists. Add --overwrite."; "var(--ink)"') == ["--overwrite"]


def test_library_strings_contain_no_flags():
    flags_by_path = {
        str(path.relative_to(PACKAGE_DIRECTORY)): flags
        for path in PACKAGE_DIRECTORY.rglob("*.py")
        if not path.is_relative_to(PACKAGE_DIRECTORY / "cli")
        if (flags := find_flags_in_strings(path.read_text(encoding="utf-8")))
    }
    assert flags_by_path == {}
