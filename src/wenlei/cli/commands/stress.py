"""``wenlei stress``"""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import wenlei
from wenlei.augmentation.edit_types import EDITS
from wenlei.cli import options

if TYPE_CHECKING:
    from wenlei.evaluation.stress_results import Stress

_MAX_EXAMPLES_PER_EDIT = 2


@options.add_read_options
def stress(
    model: options.ModelDirectory,
    data: Annotated[
        str, typer.Argument(metavar="DATA", help="Texts that the model was not trained on. Labels are optional.")
    ],
    edits: Annotated[
        list[str] | None,
        typer.Option("--edit", metavar="NAME", help=f"An edit type: {', '.join(EDITS)}. Repeatable. Default: all."),
    ] = None,
    rows: Annotated[int, typer.Option(min=1, help="The maximum number of texts to sample.")] = 2000,
    tries: Annotated[int, typer.Option(min=1, max=100, help="Edits of each type for each text.")] = 1,
    max_flip_rate: Annotated[
        float | None,
        typer.Option(min=0, max=1, help="Exit with status 1 if the flip rate of any edit type exceeds this fraction."),
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Also write an HTML report with examples.")
    ] = None,
    thesaurus: options.Thesaurus = None,
    vectors: options.Vectors = None,
    stop_words: options.StopWords = None,
    seed: options.Seed = None,
    as_json: options.AsJson = False,
    **read_options: Any,
) -> None:
    """Measure how often label-preserving edits change (flip) a prediction."""
    from wenlei.cli.console import escape_control_characters, print_json

    result = wenlei.stress(
        model,
        data,
        edits=edits or list(EDITS),
        rows=rows,
        tries=tries,
        report=report,
        thesaurus=thesaurus,
        vectors=vectors,
        stop_words=stop_words,
        seed=seed or 0,
        **read_options,
    )
    if as_json:
        print_json(result.to_dict())
    else:
        _print_rates(result)
        _print_examples(result)
        if report:
            print(escape_control_characters(f"\nWrote {report}."))
    if max_flip_rate is not None and result.flip_rate is None:
        raise wenlei.WenleiError("These edits change none of the texts, so there is no flip rate to check.")
    if max_flip_rate is not None and (failed := result.find_edits_above(max_flip_rate)):
        rates = ", ".join(f"{edit.name} {edit.flip_rate:.4f}" for edit in failed)
        print(f"Above --max-flip-rate {max_flip_rate:g}: {rates}.", file=sys.stderr)
        raise typer.Exit(1)


def _print_rates(result: Stress) -> None:
    from wenlei.cli.console import print_table

    print_table(
        ["Edit", "Edits", "Flips", "Flip rate", "Of correct predictions"],
        (
            [edit.name, edit.edit_count, edit.flip_count, edit.flip_rate, edit.flip_rate_of_correct]
            for edit in result.rank_edits()
        ),
        f"{result.row_count:,} of {result.total_row_count:,} texts",
    )


def _print_examples(result: Stress) -> None:
    from wenlei.cli.console import print_table
    from wenlei.reports.stress import compute_diff, format_prediction

    rows = []
    for edit in result.rank_edits():
        for flip in edit.examples[:_MAX_EXAMPLES_PER_EDIT]:
            diff = compute_diff(flip.text, flip.edited)
            removed = f"[-{diff.removed}-]" if diff.removed else ""
            added = f"[+{diff.added}+]" if diff.added else ""
            text = diff.prefix + removed + added + diff.suffix
            rows.append([edit.name, flip.row, text, format_prediction(flip.before), format_prediction(flip.after)])
    if rows:
        print()
        print_table(["Edit", "Row", "Text", "Before", "After"], rows, "Shortest texts whose prediction changed")
