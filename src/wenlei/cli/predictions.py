"""Predictions on standard output: a table on a terminal, and JSON Lines anywhere else."""

from __future__ import annotations

import os
import stat
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from wenlei.cli.console import escape_control_characters, print_json, print_table
from wenlei.errors import WenleiError
from wenlei.inference.prediction_output import compute_prediction_columns, convert_columns_to_rows, get_output_schema

if TYPE_CHECKING:
    from rich.text import Text

    from wenlei.inference.model import Model
    from wenlei.tasks.outputs import Explanation, OutputSchema

_ROWS_PER_TABLE = 200
# A span is colored, or highlighted, if its weight is at least this fraction of the largest absolute weight.
_MIN_COLORED_WEIGHT, _MIN_HIGHLIGHTED_WEIGHT = 0.15, 0.5
_MAX_BAR_LENGTH = 5


def print_text_predictions(
    model: Model, input_columns: dict[str, list[str]], top: int | None, explain: bool, as_json: bool
) -> None:
    """Print predictions for ``--text`` values without Polars, whose import takes longer than the prediction."""
    texts, pairs = input_columns["text"], input_columns.get("text_pair")
    rows = convert_columns_to_rows(input_columns | compute_prediction_columns(model, texts, pairs, top, explain))
    with _handle_stdout_errors():
        if as_json:
            for row in rows:
                print_json(row)
        else:
            _print_rows(rows, texts, get_output_schema(model, top, explain))


def print_file_predictions(
    model: Model, data: str, top: int | None, explain: bool, as_json: bool, read_options: dict[str, Any]
) -> None:
    """Stream predictions for a file, a directory or standard input."""
    from wenlei.io.serialization import encode_json_lines
    from wenlei.workflows.predict import predict_batches

    _validate_stdout_is_not_input(data)
    output_schema = get_output_schema(model, top, explain)
    with _handle_stdout_errors():
        for batch, texts in predict_batches(model, data, top, explain, **read_options):
            if as_json:
                sys.stdout.buffer.write(encode_json_lines(batch))
            else:
                for start in range(0, len(batch.table), _ROWS_PER_TABLE):
                    _print_rows(batch.table.slice(start, _ROWS_PER_TABLE).to_dicts(), texts[start:], output_schema)
            sys.stdout.flush()


@contextmanager
def _handle_stdout_errors() -> Iterator[None]:
    try:
        yield
        sys.stdout.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes again at exit.
        if not isinstance(error, BrokenPipeError):  # A consumer such as `head` may close the pipe early.
            raise WenleiError(f"Cannot write to standard output: {error.strerror}.") from None


def _validate_stdout_is_not_input(data: str) -> None:
    """Reject appending to the input file: the results would be read as input until the disk is full."""
    with suppress(OSError):
        input_stat = os.fstat(sys.stdin.fileno()) if data == "-" else Path(data).stat()
        if stat.S_ISREG(input_stat.st_mode) and os.path.samestat(input_stat, os.fstat(sys.stdout.fileno())):
            raise WenleiError("Standard output is also the input. Write to another file.")


def _print_rows(rows: list[dict[str, Any]], texts: Sequence[str], output_schema: OutputSchema) -> None:
    """Print rows that consist of the input columns, followed by the columns of ``output_schema``."""
    header, explain = list(rows[0]), "explanation" in output_schema
    prediction_end = len(header) - 1 if explain else len(header)
    prediction_start = len(header) - len(output_schema)

    def format_row(row: dict[str, Any], text: str) -> list[Any]:
        values = list(row.values())
        cells: list[Any] = [None if value is None else str(value) for value in values[:prediction_start]]
        cells += map(_format_value, values[prediction_start:prediction_end])
        if explain:
            cells.append(_highlight_explanation(text, values[-1]))
        return cells

    print_table(header, map(format_row, rows, texts))


def _format_value(value: Any) -> str:
    if value is None:
        return "(none)"
    if isinstance(value, list):
        return "\n".join(map(_format_value, value))
    if isinstance(value, dict):
        return " ".join(_format_value(value[key]) for key in ("text", "label", "score") if key in value)
    return f"{value:.4f}" if isinstance(value, float) and 0 < value < 1 else str(value)


def _highlight_explanation(text: str, explanation: Explanation) -> Text:
    """Color positive spans green and negative spans red. With sentence weights, show a bar before each sentence."""
    from rich.text import Text

    styled_text = Text(escape_control_characters(text))
    max_weight = max((abs(span["weight"]) for span in explanation["spans"]), default=0) or 1
    for span in explanation["spans"]:
        relative_weight = abs(span["weight"]) / max_weight
        color = "green" if span["weight"] > 0 else "red"
        if relative_weight >= _MIN_COLORED_WEIGHT:
            style = f"{color} reverse" if relative_weight >= _MIN_HIGHLIGHTED_WEIGHT else color
            styled_text.stylize(style, span["start"], span["end"])
    sentences = explanation.get("sentences")
    if not sentences:
        return styled_text

    max_weight = max(abs(sentence["weight"]) for sentence in sentences) or 1
    bar_lengths = [round(_MAX_BAR_LENGTH * abs(sentence["weight"]) / max_weight) for sentence in sentences]
    bars = [Text(("█" * length).ljust(_MAX_BAR_LENGTH + 1), "blue") for length in bar_lengths]
    lines = styled_text.divide(sentence["start"] for sentence in sentences[1:])
    for line in lines:
        line.rstrip()
    return Text("\n").join(map(Text.assemble, bars, lines))
