"""Console output: results go to standard output, and logs and progress go to standard error."""

from __future__ import annotations

import json
import logging
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from time import monotonic
from typing import TYPE_CHECKING, Any

from wenlei import progress
from wenlei.cli.flag_names import MessageTranslator
from wenlei.utils.parallel import is_main_process

if TYPE_CHECKING:
    from wenlei.inference.model import Model

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_PROGRESS_LOG_INTERVAL_SECONDS = 30
_NON_TERMINAL_WIDTH = 1000  # Wide enough that a path is not wrapped in a pipe.


def escape_control_characters(text: str) -> str:
    """Replace control characters, so that input data cannot inject terminal escape sequences."""
    return _CONTROL_CHARACTERS.sub("\ufffd", text)


def print_json(value: Any) -> None:
    print(json.dumps(value, ensure_ascii=False))


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]], title: str | None = None) -> None:
    """Print a table with right-aligned numbers and four decimal places. A Rich ``Text`` keeps its style."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    def format_cell(value: Any) -> Text:
        if isinstance(value, Text):
            return value
        if isinstance(value, float):
            return Text(f"{value:.4f}", justify="right")
        if isinstance(value, int) and not isinstance(value, bool):
            return Text(f"{value:,}", justify="right")
        return Text("" if value is None else escape_control_characters(str(value)))

    table = Table(title=title and format_cell(title), title_justify="left", box=box.SIMPLE_HEAD, show_edge=False)
    for name in header:
        table.add_column(format_cell(name), overflow="fold")
    for row in rows:
        table.add_row(*map(format_cell, row))
    Console(width=None if sys.stdout.isatty() else _NON_TERMINAL_WIDTH).print(table)


def print_model(model: Model, output_directory: object, as_json: bool) -> None:
    """Print the summary of a model that a command has saved."""
    manifest = model.manifest
    if as_json:
        fields = {"model", "task", "labels", "training_rows", "held_out_rows", "settings", "trials"}
        print_json({"output": str(output_directory), **manifest.model_dump(include=fields), **manifest.scores})
        return
    if manifest.trials:
        rows = [
            (trial.name, trial.score, round(trial.speed), round(trial.megabytes), "saved" if trial.chosen else "")
            for trial in manifest.trials
        ]
        print_table(["Candidate", "Score", "Texts per second", "MB", ""], rows)
    print(f"Saved {manifest.model} to {output_directory}: {manifest.task}, {manifest.training_rows:,} training rows.")
    if not manifest.scores:
        return
    metrics = ", ".join(f"{name.replace('_', ' ')} {value:.1%}" for name, value in manifest.scores.items())
    if manifest.cross_validated:
        print(f"Cross-validation (out-of-fold predictions for {manifest.held_out_rows:,} rows): {metrics}.")
    else:
        print(f"Validation set ({manifest.held_out_rows:,} held-out rows): {metrics}.")


@contextmanager
def show_logs_and_progress(translator: MessageTranslator) -> Iterator[None]:
    """Show the library's log messages and progress on standard error."""
    logger = logging.getLogger("wenlei")
    handler = _StderrHandler(translator)
    previous_level = logger.level
    logger.setLevel(logging.INFO if is_main_process() else logging.ERROR)
    logger.addHandler(handler)
    is_interactive = sys.stderr.isatty() and is_main_process()
    token = progress.progress_display.set(_show_progress_bar if is_interactive else _log_progress)
    try:
        yield
    finally:
        progress.progress_display.reset(token)
        logger.removeHandler(handler)
        logger.setLevel(previous_level)


class _StderrHandler(logging.Handler):
    def __init__(self, translator: MessageTranslator) -> None:
        super().__init__()
        self._translator = translator

    def emit(self, record: logging.LogRecord) -> None:
        message = escape_control_characters(self._translator.translate(record.getMessage()))
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        print(prefix + message, file=sys.stderr)


@contextmanager
def _show_progress_bar(description: str, total: float) -> Iterator[progress.ProgressCallback]:
    from rich.console import Console
    from rich.progress import Progress, TextColumn

    columns = (*Progress.get_default_columns(), TextColumn("{task.fields[note]}", markup=False))
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(description, total=total, note="")
        yield lambda completed, note: bar.update(task, completed=completed, note=note)


@contextmanager
def _log_progress(description: str, total: float) -> Iterator[progress.ProgressCallback]:
    """Log progress periodically, for output that is not a terminal and cannot redraw a bar."""
    start_time = last_log_time = monotonic()

    def report_progress(completed: float, note: str) -> None:
        nonlocal last_log_time
        if completed and monotonic() - last_log_time > _PROGRESS_LOG_INTERVAL_SECONDS:
            last_log_time = monotonic()
            remaining_seconds = (last_log_time - start_time) * (total - completed) / completed
            logging.getLogger(__name__).info(
                "%s: %.0f%%, %.0f s left. %s", description, 100 * completed / total, remaining_seconds, note
            )

    yield report_progress
