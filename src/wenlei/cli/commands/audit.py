"""``wenlei audit``"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

import wenlei
from wenlei.cli import options


@options.add_read_options
def audit(
    data: options.Data,
    output: Annotated[
        Path,
        typer.Option(
            "--output", "-o", metavar="DIR", help="The output directory for report.html, review.csv and findings.json."
        ),
    ],
    test: Annotated[
        str | None, typer.Option(metavar="DATA", help="A test set to audit too, and to compare with DATA.")
    ] = None,
    model: Annotated[str, typer.Option(metavar="NAME", help="The model that detects label errors.")] = "ngram",
    encoder: options.Encoder = None,
    quick: Annotated[
        bool, typer.Option("--quick", help="Train once for two epochs on all rows, instead of once for each fold.")
    ] = False,
    seed: options.Seed = None,
    setting_assignments: options.Set = None,
    overwrite: options.Overwrite = False,
    as_json: options.AsJson = False,
    **read_options: Any,
) -> None:
    """Find label errors, duplicates, leakage, boilerplate, shortcut features and distribution shift."""
    from wenlei.cli.console import escape_control_characters, print_json

    settings = options.parse_setting_overrides(setting_assignments, wenlei.audit, encoder=encoder, seed=seed)
    result = wenlei.audit(
        data, test=test, output=output, model=model, quick=quick, overwrite=overwrite, **settings, **read_options
    )
    if as_json:
        print_json(result.to_dict())
        return
    print(escape_control_characters("\n".join(result.summary())))
    print(f"\nRecord decisions in {output / 'review.csv'}, or in {output / 'report.html'}, which exports that file.")
    print("Then pass the file to wenlei clean with --review.")
