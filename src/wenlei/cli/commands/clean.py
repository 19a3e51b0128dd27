"""``wenlei clean``"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

import wenlei
from wenlei.cli import options


@options.add_read_options
def clean(
    data: options.Data,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The output file.")],
    review: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The review.csv from audit, with your decisions.")
    ] = None,
    accept: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FINDING", help="Accept all undecided findings of a type, such as duplicate or leak. Repeatable."
        ),
    ] = None,
    strip: Annotated[
        list[str] | None,
        typer.Option(metavar="REGEX", help="A regular expression to remove from every text. Repeatable."),
    ] = None,
    new_labels: Annotated[
        bool, typer.Option("--new-labels", help="Allow corrections to labels that DATA does not have.")
    ] = False,
    as_json: options.AsJson = False,
    **read_options: Any,
) -> None:
    """Apply the decisions in a review file, and write a cleaned copy of the data."""
    from wenlei.cli.console import print_json
    from wenlei.data_quality.strip_preview import format_example
    from wenlei.text.pattern_removal import remove_number_guard

    cleaned = wenlei.clean(
        data, review, output=output, accept=accept or (), strip=strip or (), new_labels=new_labels, **read_options
    )
    if as_json:
        print_json({"output": str(output), **cleaned.to_dict()})
        return
    print(
        f"Wrote {len(cleaned.table):,} rows to {output}: {cleaned.relabelled:,} relabelled, "
        f"{cleaned.dropped:,} dropped, {cleaned.stripped:,} stripped. {cleaned.undecided:,} finding(s) had no decision."
    )
    for preview in cleaned.previews:
        print(f"Pattern {remove_number_guard(preview['pattern'])} changed {preview['changed_texts']:,} text(s).")
        for example in preview["examples"]:
            print(f"  {format_example(example)}")
    if cleaned.patterns:
        print(f"Train with --config {cleaned.config}, so that prediction strips the same patterns.")
