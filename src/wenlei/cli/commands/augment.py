"""``wenlei augment``"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

import wenlei
from wenlei.cli import options


@options.add_read_options
def augment(
    data: options.Data,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="The output file, for original and augmented rows.")
    ],
    edits: Annotated[
        list[str] | None,
        typer.Option(
            "--edit",
            metavar="NAME",
            help="An edit type, as listed by stress. Repeatable. Default: punctuation, filler, delete, synonym.",
        ),
    ] = None,
    copies: Annotated[int, typer.Option(min=1, max=100, help="Augmented copies of each row, before filtering.")] = 4,
    clean: Annotated[
        bool, typer.Option(help="Drop copies whose label probability is under half that of their original.")
    ] = True,
    dev: Annotated[
        str | None, typer.Option(metavar="DATA", help="Validation data. Copies that duplicate it are dropped.")
    ] = None,
    thesaurus: options.Thesaurus = None,
    vectors: options.Vectors = None,
    stop_words: options.StopWords = None,
    seed: options.Seed = None,
    as_json: options.AsJson = False,
    **read_options: Any,
) -> None:
    """Augment training data with edited copies of each row."""
    from wenlei.cli.console import escape_control_characters, print_json
    from wenlei.settings import DEFAULT_EDITS

    summary = wenlei.augment(
        data,
        output,
        edits=edits or DEFAULT_EDITS,
        copies=copies,
        clean=clean,
        dev=dev,
        thesaurus=thesaurus,
        vectors=vectors,
        stop_words=stop_words,
        seed=seed or 0,
        **read_options,
    ).to_dict()
    if as_json:
        print_json({"output": str(output), **summary})
        return
    edit_counts = "".join(f", {count:,} by {name}" for name, count in summary["edits"].items())
    print(
        escape_control_characters(
            f"Wrote {summary['rows']:,} rows and {summary['copies']:,} copies to {output}{edit_counts}."
        )
    )
    print(
        "Dropped {repeated:,} duplicate copies and {doubtful:,} whose label may have changed.".format(
            **summary["dropped"]
        )
    )
