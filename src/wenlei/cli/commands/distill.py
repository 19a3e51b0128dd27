"""``wenlei distill``"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

import wenlei
from wenlei.cli import options


@options.add_read_options
def distill(
    data: options.Data,
    teacher: Annotated[list[Path], typer.Option(metavar="MODEL...", help="One or more saved teacher models.")],
    output: options.ModelOutput,
    # A Click option takes one value, so the rest of `--teacher a b c` is parsed as positional arguments.
    more_teachers: Annotated[list[Path] | None, typer.Argument(metavar="[MODEL]...", hidden=True)] = None,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="The student model. Default: dpcnn.")] = None,
    unlabelled: Annotated[
        str | None, typer.Option(metavar="DATA", help="Unlabeled texts for the teachers to label.")
    ] = None,
    dev: options.Dev = None,
    copies: Annotated[float, typer.Option(help="Synthetic (spliced) texts to generate for each input text.")] = 1.0,
    time: options.Time = None,
    encoder: options.Encoder = None,
    seed: options.Seed = None,
    setting_assignments: options.Set = None,
    config: options.Config = None,
    overwrite: options.Overwrite = False,
    as_json: options.AsJson = False,
    **read_options: Any,
) -> None:
    """Distill one or more teacher models into a smaller, faster student."""
    from wenlei.cli.console import print_model

    student = wenlei.distill(
        data,
        teacher + (more_teachers or []),
        model,
        unlabelled=unlabelled,
        dev=dev,
        copies=copies,
        time=time,
        output=output,
        config=config,
        overwrite=overwrite,
        **options.parse_setting_overrides(setting_assignments, wenlei.distill, encoder=encoder, seed=seed),
        **read_options,
    )
    print_model(student, output, as_json)
