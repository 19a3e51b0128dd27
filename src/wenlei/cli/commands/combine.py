"""``wenlei combine``"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

import wenlei
from wenlei.cli import options


@options.add_read_options
def combine(
    models: Annotated[list[Path], typer.Argument(metavar="MODEL...", help="Saved models with the same labels.")],
    dev: Annotated[str, typer.Option(metavar="DATA", help="Validation data that none of the models was trained on.")],
    output: options.ModelOutput,
    cascade: Annotated[
        bool,
        typer.Option("--cascade", help="Build a cascade: a text goes to a slower model only if confidence is low."),
    ] = False,
    max_loss: Annotated[float, typer.Option(help="The maximum accuracy loss of a cascade.")] = 0.002,
    min_precision: options.MinPrecision = None,
    setting_assignments: options.Set = None,
    overwrite: options.Overwrite = False,
    as_json: options.AsJson = False,
    **read_options: Any,
) -> None:
    """Combine saved models into an ensemble or a cascade."""
    from wenlei.cli.console import print_model

    settings = (
        options.parse_setting_overrides(setting_assignments, wenlei.combine, min_precision=min_precision) | read_options
    )
    model = wenlei.combine(
        models, dev, cascade=cascade, max_loss=max_loss, output=output, overwrite=overwrite, **settings
    )
    print_model(model, output, as_json)
