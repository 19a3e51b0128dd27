"""The command-line interface. Each command wraps the Python function of the same name."""

from __future__ import annotations

import atexit
import gc
import importlib
import os
import sys
from typing import Annotated

import typer

import wenlei
from wenlei.cli.flag_names import MessageTranslator
from wenlei.cli.help_format import Command, Group
from wenlei.cli.termination import exit_on_termination_signal

#: Command names by help panel. Each command is the function ``commands.<name>.<name>``.
COMMANDS = {
    "Models": ["train", "predict", "evaluate", "serve"],
    "Data": ["audit", "clean", "split", "pilot", "match"],
    "Robustness": ["stress", "augment"],
    "Pretraining, distillation and ensembles": ["pretrain", "distill", "combine"],
}
#: Start-up and exit are a large part of these commands' run time.
_SHORT_COMMANDS = ("predict", "audit")


def build_app() -> typer.Typer:
    app = typer.Typer(
        cls=Group,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_initialize_command)
    for panel, names in COMMANDS.items():
        for name in names:
            module = importlib.import_module(f"wenlei.cli.commands.{name}")
            app.command(cls=Command, rich_help_panel=panel)(getattr(module, name))
    return app


def _show_version(is_requested: bool) -> None:
    if is_requested:
        print(f"wenlei {wenlei.__version__}")
        raise typer.Exit


def _initialize_command(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Train, evaluate and deploy text classifiers for Chinese and English."""
    from wenlei.cli.console import show_logs_and_progress

    if context.invoked_subcommand in _SHORT_COMMANDS:
        gc.set_threshold(50_000)  # Imports allocate many objects and no garbage.
        atexit.register(gc.freeze)  # Skip the collection of Numba's objects at exit.
    translator: MessageTranslator = context.obj
    translator.register_command(context.command.commands[context.invoked_subcommand])  # type: ignore[attr-defined]
    context.with_resource(show_logs_and_progress(translator))


def main(arguments: list[str] | None = None) -> None:
    """Run the CLI with ``arguments``, or with ``sys.argv``. A ``WenleiError`` exits with status 2."""
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    os.environ.setdefault("WENLEI_RETAIN_MEMORY", "1")  # The CLI owns the process, so it may tune the allocator.
    translator = MessageTranslator()  # The subcommand is registered once it has been parsed.
    try:
        with exit_on_termination_signal():
            # On Windows, Typer would expand wildcards and %VARIABLES% in every argument, including --text.
            build_app()(arguments, prog_name="wenlei", obj=translator, windows_expand_args=False)
    except wenlei.WenleiError as error:
        from wenlei.cli.console import escape_control_characters

        print(f"Error: {escape_control_characters(translator.translate(str(error)))}", file=sys.stderr)
        sys.exit(2)
