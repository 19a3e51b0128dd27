"""Generate settings.md, cli.md and python.md from the code. Run it with ``make reference``."""

from __future__ import annotations

import inspect
import json
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import typer

import wenlei
from wenlei.cli import COMMANDS, build_app
from wenlei.io.read_options import READ_OPTION_DESCRIPTIONS
from wenlei.model_selection.search import AutoSettings
from wenlei.neural.training.pretraining import PretrainSettings
from wenlei.registry import MODELS, get_model_class
from wenlei.settings import BaseSettings

GENERATED_NOTICE = "`make reference` generates this page from the code."

#: Settings for which None disables the feature. For any other setting, None selects a value automatically.
OFF_WHEN_UNSET = {
    "dev_rows",
    "freeze_gradually",
    "least_accuracy",
    "max_labels",
    "max_steps",
    "members",
    "min_precision",
    "synonym_vectors",
    "vectors",
}
SETTINGS_INTRODUCTION = f"""# Settings reference

Pass settings as `--set KEY=VALUE`, in a TOML file with `--config`, or as keyword arguments in Python. On the command
line, a list is written as `3,4,5`. A default of *automatic* depends on the data, the model or the time limit, and a
saved model's `recipe.toml` records the resolved value. † marks a setting that `--from` cannot change.
{GENERATED_NOTICE}"""

CLI_INTRODUCTION = f"""# Command-line reference

`wenlei COMMAND --help` prints the same information, and `wenlei --version` prints the version. Results go to standard
output, and logs to standard error. Invalid input exits with status 2.
{GENERATED_NOTICE}"""

PYTHON_INTRODUCTION = f"""# Python reference

Every name is an attribute of the `wenlei` package. Invalid input raises `wenlei.WenleiError`, and progress is logged to
the `wenlei` logger. `Source` is [a path or in-memory data](data.md#formats), and `AnyPath` is a string or a path.
`**options` takes [read options](cli.md#read-options) and [settings](settings.md).
{GENERATED_NOTICE}"""

TYPE_NAMES = {bool: "boolean", int: "integer", float: "number", str: "string", Path: "path"}
#: The public members of ``Model``, besides the methods whose docstring has an ``Args`` section.
MODEL_PROPERTIES = ("classes_", "task", "requires_torch")


def render_pages() -> dict[Path, str]:
    """Return the text of each generated page."""
    sections_by_name = {"settings.md": render_settings(), "cli.md": render_cli(), "python.md": render_python()}
    return {Path(__file__).with_name(name): "\n\n".join(sections) + "\n" for name, sections in sections_by_name.items()}


def render_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [" | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in row) for row in [header, *rows]]
    return "\n".join([f"| {lines[0]} |", "|---" * len(header) + "|", *(f"| {line} |" for line in lines[1:])])


def format_value(value: Any) -> str:
    items = value if isinstance(value, tuple | list) else [value]
    return "`" + ",".join(json.dumps(item).strip('"') for item in items) + "`"


def render_settings() -> Iterator[str]:
    yield SETTINGS_INTRODUCTION
    leaf_classes = [*(get_model_class(name).Settings for name in MODELS), AutoSettings, PretrainSettings]
    for group in dict.fromkeys(base for leaf in leaf_classes for base in reversed(leaf.__mro__)):
        if not issubclass(group, BaseSettings):
            continue
        if keys := [key for key in inspect.get_annotations(group) if key in group.model_fields]:
            yield f"## {group.__doc__.rstrip('.')}"
            yield render_table(
                ["Key", "Type", "Default", "Description"], (describe_setting(group, key) for key in keys)
            )


def describe_setting(group: type[BaseSettings], key: str) -> list[str]:
    field = group.model_fields[key]
    if field.default is None:
        default = "off" if key in OFF_WHEN_UNSET else "automatic"
    else:
        default = "off" if field.default == () else format_value(field.default)
    marker = " †" if key in group.get_architecture_keys() else ""
    return [f"`{key}`{marker}", describe_type(field.annotation), default, field.description]


def describe_type(annotation: Any) -> str:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return describe_type(arguments[0])
    if origin is Literal:
        return ", ".join(map(format_value, arguments))
    if origin in (Union, UnionType):
        return " or ".join(describe_type(argument) for argument in arguments if argument is not NoneType)
    if origin in (tuple, list):
        return f"list of {describe_type(arguments[0])}s"
    return "mapping" if origin is dict else TYPE_NAMES[annotation]


def render_cli() -> Iterator[str]:
    commands = typer.main.get_command(build_app()).commands
    names = [name for panel_names in COMMANDS.values() for name in panel_names]
    header = ["Argument or option", "Default", "Description"]
    yield CLI_INTRODUCTION
    yield render_table(
        ["Command", "Description"], ([f"[`{name}`](#{name})", get_summary(commands[name])] for name in names)
    )
    for name in names:
        parameters = [parameter for parameter in commands[name].params if not getattr(parameter, "hidden", False)]
        own_parameters = [parameter for parameter in parameters if parameter.name not in READ_OPTION_DESCRIPTIONS]
        usage = [
            format_parameter(parameter) if parameter.required else f"[{format_parameter(parameter)}]"
            for parameter in parameters
            if parameter.required or parameter.param_type_name == "argument"
        ]
        yield f"## {name}"
        yield f"```text\nwenlei {name} {' '.join(usage)} [OPTIONS]\n```"
        yield inspect.cleandoc(commands[name].help)
        yield render_table(header, map(describe_parameter, own_parameters))
        if len(own_parameters) < len(parameters):
            yield "It also takes the [read options](#read-options)."
    yield "## Read options"
    yield "In Python, these are keyword arguments with underscores, such as `text_column`. See [Data](data.md#columns)."
    read_options = [parameter for parameter in commands["train"].params if parameter.name in READ_OPTION_DESCRIPTIONS]
    yield render_table(["Option", "Description"], ([f"`{option.opts[0]}`", option.help] for option in read_options))


def get_summary(command: Any) -> str:
    return command.help.split("\n\n")[0]


def format_parameter(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        return (parameter.metavar or parameter.name.upper()).strip("[]")
    flags = "/".join([*parameter.opts, *parameter.secondary_opts])
    if parameter.is_flag:
        return flags
    return f"{flags} {parameter.metavar or 'VALUE'}"


def describe_parameter(parameter: Any) -> list[str]:
    if parameter.required:
        default = "required"
    elif getattr(parameter, "is_flag", False):
        default = "on" if parameter.default else "off"
    else:
        default = "unset" if parameter.default is None else format_value(parameter.default)
    return [f"`{format_parameter(parameter)}`", default, parameter.help or ""]


def render_python() -> Iterator[str]:
    objects = {name: getattr(wenlei, name) for name in sorted(dir(wenlei)) if not name.startswith("_")}
    yield PYTHON_INTRODUCTION
    function_names = [name for name, value in objects.items() if inspect.isfunction(value)]
    class_names = [name for name, value in objects.items() if inspect.isclass(value)]
    yield "Functions: " + ", ".join(f"[`{name}`](#{name}-function)" for name in function_names)
    yield "Classes: " + ", ".join(f"[`{name}`](#{name.lower()}-class)" for name in class_names)
    for name in function_names:
        yield from render_function(name, objects[name])
    for name in class_names:
        yield from render_class(name, objects[name])


def render_function(name: str, function: Any) -> Iterator[str]:
    yield f"## `{name}` function"
    yield render_signature(name, function)
    yield from render_docstring(inspect.getdoc(function))


def render_class(name: str, cls: type) -> Iterator[str]:
    yield f"## `{name}` class"
    yield from render_docstring(inspect.getdoc(cls))
    if "Attributes:" not in cls.__doc__ and (annotations := inspect.get_annotations(cls)):
        yield "Fields: " + ", ".join(f"`{key}`" for key in annotations) + "."
    summaries, methods = [], []
    for member_name, member in vars(cls).items():
        is_method = inspect.isfunction(member)
        if not (is_method or isinstance(member, property | cached_property)) or not member.__doc__:
            continue
        docstring = inspect.getdoc(member)
        is_internal = cls is wenlei.Model and member_name not in MODEL_PROPERTIES and "Args:" not in docstring
        if member_name.startswith("_") or is_internal:
            continue
        if "\n\n" in docstring:
            methods += [f"### `{name}.{member_name}`", render_signature(member_name, member)]
            methods += render_docstring(docstring)
        else:
            call = f"({', '.join(list(inspect.signature(member).parameters)[1:])})" if is_method else ""
            summaries.append([f"`{member_name}{call}`", convert_literals(docstring)])
    if summaries:
        yield render_table(["Member", "Description"], summaries)
    yield from methods


def render_signature(name: str, function: Any) -> str:
    signature = inspect.signature(function)
    parameters = []
    for parameter in signature.parameters.values():
        if parameter.name == "self":
            continue
        if parameter.kind is parameter.KEYWORD_ONLY and not any(text.startswith("*") for text in parameters):
            parameters.append("*")
        text = f"{parameter.replace(annotation=parameter.empty, default=parameter.empty)}: {parameter.annotation}"
        if parameter.default is not parameter.empty:
            text += f" = {getattr(parameter.default, '__name__', repr(parameter.default))}"
        parameters.append(text)
    source = f"{name}({', '.join(parameters)}) -> {signature.return_annotation}"
    if len(source) > 100:
        source = "".join(
            [f"{name}(\n", *(f"    {text},\n" for text in parameters), f") -> {signature.return_annotation}"]
        )
    return f"```text\n{source}\n```"


def render_docstring(docstring: str) -> Iterator[str]:
    """Convert a Google-style docstring to Markdown blocks."""
    for block in re.split(r"\n\n(?=\S)", docstring):
        if not (section := re.fullmatch(r"(\w+):\n(.*)", block, re.DOTALL)):
            yield convert_literals(block)
            continue
        title, body = section[1], textwrap.dedent(section[2])
        if title == "Example":
            yield f"```pycon\n{body.replace('  # doctest: +SKIP', '')}\n```"
        elif title in ("Args", "Attributes"):
            entries = (entry.split(":", 1) for entry in re.split(r"\n(?=\S)", convert_literals(body)))
            header = ["Parameter" if title == "Args" else "Attribute", "Description"]
            yield render_table(header, ([f"`{name}`", description] for name, description in entries))
        else:
            yield f"**{title}:** {' '.join(convert_literals(body).split())}"


def convert_literals(text: str) -> str:
    """Convert reStructuredText inline literals to Markdown code spans."""
    return text.replace("``", "`")


if __name__ == "__main__":
    for path, text in render_pages().items():
        path.write_text(text, encoding="utf-8")
