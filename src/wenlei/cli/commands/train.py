"""``wenlei train``"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

import wenlei
from wenlei.cli import options
from wenlei.registry import MODELS


@options.add_read_options
def train(
    data: options.Data,
    output: options.ModelOutput,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help=f"One of: auto (the default), {', '.join(MODELS)}.")
    ] = None,
    dev: options.Dev = None,
    out_of_scope: Annotated[
        str | None,
        typer.Option(metavar="DATA", help="Examples of texts that belong to no class, for the out-of-scope score."),
    ] = None,
    encoder: options.Encoder = None,
    time: options.Time = None,
    seed: options.Seed = None,
    min_precision: options.MinPrecision = None,
    min_speed: Annotated[
        float | None, typer.Option(help="For auto: the minimum prediction speed, in texts per second.")
    ] = None,
    setting_assignments: options.Set = None,
    config: options.Config = None,
    start_from: Annotated[
        Path | None,
        typer.Option("--from", metavar="MODEL", help="A saved model to continue training from (incremental training)."),
    ] = None,
    resume: options.Resume = False,
    overwrite: options.Overwrite = False,
    as_json: options.AsJson = False,
    **read_options: Any,
) -> None:
    """Train a model on labeled data, and save it."""
    from wenlei.cli.console import print_model
    from wenlei.utils.parallel import is_main_process

    option_values = {"encoder": encoder, "seed": seed, "min_precision": min_precision, "min_speed": min_speed}
    trained_model = wenlei.train(
        data,
        model,
        dev=dev,
        out_of_scope=out_of_scope,
        output=output,
        time=time,
        config=config,
        start_from=start_from,
        resume=resume,
        overwrite=overwrite,
        **options.parse_setting_overrides(setting_assignments, wenlei.train, **option_values),
        **read_options,
    )
    if is_main_process():
        print_model(trained_model, output, as_json)
