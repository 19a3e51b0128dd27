"""``wenlei split``"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

import wenlei
from wenlei.cli import options

_SPLIT_DESCRIPTIONS = {
    "train": "training set",
    "dev": "validation set, for early stopping and calibration",
    "online": "test set with the natural distribution, including duplicates",
    "ability": "deduplicated test set, disjoint from train",
}


@options.add_read_options
def split(
    data: options.Data,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="The output directory for the four splits.")
    ],
    group: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Keep rows with the same value in this column in one split.")
    ] = None,
    by: Annotated[
        str | None,
        typer.Option(metavar="TIME_COLUMN", help="Split by time: hold out the latest rows. Default: a random split."),
    ] = None,
    time_format: Annotated[
        str | None, typer.Option(metavar="FORMAT", help="The strftime format of --by, such as %y/%m/%d.")
    ] = None,
    dev: Annotated[float, typer.Option(metavar="FRACTION", help="The fraction of rows for validation.")] = 0.1,
    test: Annotated[float, typer.Option(metavar="FRACTION", help="The fraction of rows for each test set.")] = 0.1,
    balance: Annotated[bool, typer.Option("--balance", help="Balance the classes of the ability test set.")] = False,
    format: Annotated[
        str | None,
        typer.Option(metavar="EXT", help="The output format, such as csv, jsonl or xlsx. Default: that of DATA."),
    ] = None,
    seed: options.Seed = None,
    overwrite: options.Overwrite = False,
    as_json: options.AsJson = False,
    **read_options: Any,
) -> None:
    """Split data into train, dev, and two test sets: online (natural distribution) and ability (deduplicated)."""
    from wenlei.cli.console import print_json, print_table

    result = wenlei.split(
        data,
        output,
        group=group,
        by=by,
        time_format=time_format,
        dev=dev,
        test=test,
        balance=balance,
        format=format,
        seed=seed or 0,
        overwrite=overwrite,
        **read_options,
    )
    summary = result.to_dict()
    if as_json:
        print_json(summary)
        return
    print_table(
        ["File", "Rows", ""],
        (
            [summary["files"][name], summary["rows"][name], description]
            for name, description in _SPLIT_DESCRIPTIONS.items()
        ),
    )
    print(f"{summary['online_seen']:,} online row(s) have a duplicate in train.", end=" ")
    print(f"{summary['left_out']:,} row(s) were excluded as duplicates of held-out rows.")
