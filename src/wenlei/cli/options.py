"""Arguments and options that are common to several commands."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from wenlei.errors import WenleiError
from wenlei.io.read_options import MULTI_COLUMN_OPTIONS, READ_OPTION_DESCRIPTIONS, SINGLE_COLUMN_OPTIONS

Data = Annotated[
    str, typer.Argument(metavar="DATA", help="A file or directory of labeled text, or - for standard input.")
]
ModelDirectory = Annotated[Path, typer.Argument(metavar="MODEL", help="A saved model's directory.")]
ModelOutput = Annotated[
    Path, typer.Option("--output", "-o", metavar="MODEL", help="The output directory for the model.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace existing output.")]
Resume = Annotated[bool, typer.Option("--resume", help="Resume an interrupted run from its checkpoint.")]
MinPrecision = Annotated[
    float | None, typer.Option(help="Abstain below the confidence that reaches this precision. Default: never abstain.")
]
MinScore = Annotated[
    float | None, typer.Option(min=0, max=1, metavar="P", help="Predict no label whose probability is below P.")
]
MaxOutOfScope = Annotated[
    float | None,
    typer.Option(
        min=0,
        max=1,
        metavar="P",
        help="Predict no label if the out-of-scope score is above P. 0.95 rejects about 5 % of ordinary texts.",
    ),
]
Seed = Annotated[int | None, typer.Option(min=0, help="The random seed. Default: 0.")]
Dev = Annotated[
    str | None,
    typer.Option(metavar="DATA", help="Validation data. Default: cross-validation or a holdout split of DATA."),
]
Encoder = Annotated[
    str | None, typer.Option(metavar="NAME_OR_DIR", help="A pretrained encoder: a Hugging Face name or a directory.")
]
Time = Annotated[str | None, typer.Option(metavar="DURATION", help="A time limit, such as 90s, 5m or 2h.")]
Config = Annotated[
    Path | None, typer.Option(metavar="FILE.toml", help="A settings file, such as a model's recipe.toml.")
]
Thesaurus = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Synonyms: a Cilin file, or one group on each line. Default: built-in."),
]
Vectors = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Word vectors. Nearest neighbors are used as synonyms.")
]
StopWords = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Filler words to insert, one on each line. Default: built-in.")
]
Set = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a setting. Repeatable.")]

#: Click keeps only the last value of a repeated scalar option. As a list, the library can refuse the repetition.
_LIST_OPTIONS = (*MULTI_COLUMN_OPTIONS, *SINGLE_COLUMN_OPTIONS)


def add_read_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the read options to a command's signature. Those that are set are passed in its ``**read_options``."""
    signature = inspect.signature(command, eval_str=True)
    parameters = [parameter for parameter in signature.parameters.values() if parameter.name != "read_options"]
    for name, description in READ_OPTION_DESCRIPTIONS.items():
        option = typer.Option(help=description, rich_help_panel="Reading the data")
        annotation = Annotated[list[str] | None, option] if name in _LIST_OPTIONS else Annotated[str | None, option]
        parameters.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation))

    @wraps(command)
    def run_command(**arguments: Any) -> None:
        for name in SINGLE_COLUMN_OPTIONS:
            if len(arguments.get(name) or ()) == 1:
                arguments[name] = arguments[name][0]
        unset_options = {name for name in READ_OPTION_DESCRIPTIONS if arguments.get(name) is None}
        command(**{name: value for name, value in arguments.items() if name not in unset_options})

    run_command.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command


def parse_setting_overrides(
    setting_assignments: list[str] | None, function: Callable[..., Any], **option_values: Any
) -> dict[str, Any]:
    """Return keywords for ``function`` from ``--set KEY=VALUE`` and from settings that have a dedicated option."""
    overrides = {key: value for key, value in option_values.items() if value is not None}
    for assignment in setting_assignments or ():
        key, separator, value = assignment.partition("=")
        key = key.strip().replace("-", "_")
        if not separator:
            raise WenleiError(f"--set {assignment}: expected KEY=VALUE, such as --set epochs=3.")
        if key in inspect.signature(function).parameters or key in READ_OPTION_DESCRIPTIONS:
            raise WenleiError(f"--set {assignment}: {key} is an option of the command, not a setting. See --help.")
        overrides[key] = value
    return overrides
