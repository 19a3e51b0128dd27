"""``wenlei predict``"""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import wenlei
from wenlei.cli import options
from wenlei.errors import WenleiError


@options.add_read_options
def predict(
    model: options.ModelDirectory,
    data: Annotated[
        str | None, typer.Argument(metavar="[DATA]", help="A file or directory of texts. Default: standard input.")
    ] = None,
    texts: Annotated[
        list[str] | None, typer.Option("--text", help="A text to use instead of DATA. Repeatable.")
    ] = None,
    pairs: Annotated[
        list[str] | None, typer.Option("--pair", help="The second text, or the question, for each --text.")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="A .csv, .tsv, .jsonl, .parquet or .xlsx file. Default: standard output.",
        ),
    ] = None,
    top: Annotated[int | None, typer.Option(min=1, metavar="K", help="Add the K most probable labels.")] = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Add the text spans that contributed most to each prediction.")
    ] = False,
    min_score: options.MinScore = None,
    max_out_of_scope: options.MaxOutOfScope = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON Lines even on a terminal.")] = False,
    **read_options: Any,
) -> None:
    """Predict labels for a file, standard input or --text values."""
    from wenlei.cli import predictions

    input_columns = _parse_text_options(data, texts, pairs, read_options)
    if not input_columns and data is None and sys.stdin.isatty():
        print("Enter one text on each line. Press Ctrl-D to finish.", file=sys.stderr)
    as_json = as_json or not sys.stdout.isatty()
    thresholds: dict[str, Any] = {"min_score": min_score, "max_out_of_scope": max_out_of_scope}
    if output:
        column_options = (
            {"text_column": "text", "pair_column": "text_pair" if pairs else None} if input_columns else read_options
        )
        wenlei.predict(model, input_columns or data or "-", output, top, explain, **thresholds, **column_options)
        print(f"Wrote {output}.", file=sys.stderr)
    elif input_columns:
        predictions.print_text_predictions(
            wenlei.load(model).with_options(**thresholds), input_columns, top, explain, as_json
        )
    else:
        predictions.print_file_predictions(
            wenlei.load(model).with_options(**thresholds), data or "-", top, explain, as_json, read_options
        )


def _parse_text_options(
    data: str | None, texts: list[str] | None, pairs: list[str] | None, read_options: dict[str, Any]
) -> dict[str, list[str]]:
    """Return the input columns from ``--text`` and ``--pair``, or an empty dict if the input is ``data``."""
    if not texts:
        if pairs:
            raise WenleiError("--pair requires --text. For a file, name the second column with --pair-column.")
        if data and data != "-" and not os.path.exists(os.path.expanduser(data)):  # noqa: PTH110, PTH111 - `data` can be arbitrary text
            raise WenleiError(f"There is no file {data}. Check the path, or give a text with --text.")
        return {}
    if data is not None:
        raise WenleiError(f"Give DATA or --text, not both. If {data!r} is part of the text, put the text in quotes.")
    if read_options:
        raise WenleiError(f"--{min(read_options).replace('_', '-')} applies only to DATA. Remove it when using --text.")
    if not pairs:
        return {"text": texts}
    if len(texts) not in (1, len(pairs)):
        raise WenleiError(f"Got {len(texts)} --text and {len(pairs)} --pair values. Give one for each.")
    return {"text": texts * (len(pairs) // len(texts)), "text_pair": pairs}
