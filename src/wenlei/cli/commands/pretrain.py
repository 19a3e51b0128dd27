"""``wenlei pretrain``"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

import wenlei
from wenlei.cli import options


@options.add_read_options
def pretrain(
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="The output directory for the encoder.")
    ],
    corpus: Annotated[str | None, typer.Argument(help="Unlabeled text, one document in each row.")] = None,
    tasks: Annotated[
        list[str] | None,
        typer.Option("--task", metavar="DATA", help="Labeled data for multi-task training. Repeatable."),
    ] = None,
    encoder: options.Encoder = None,
    time: options.Time = None,
    seed: options.Seed = None,
    setting_assignments: options.Set = None,
    config: options.Config = None,
    resume: options.Resume = False,
    overwrite: options.Overwrite = False,
    as_json: options.AsJson = False,
    **read_options: Any,
) -> None:
    """Continue pretraining an encoder on a corpus, on related labeled tasks, or on both."""
    from wenlei.cli.console import print_json, print_table
    from wenlei.utils.parallel import is_main_process

    settings = options.parse_setting_overrides(setting_assignments, wenlei.pretrain, encoder=encoder, seed=seed)
    result = wenlei.pretrain(
        corpus,
        output=output,
        tasks=tasks or (),
        time=time,
        config=config,
        resume=resume,
        overwrite=overwrite,
        **settings | read_options,
    )
    if not is_main_process():
        return
    if as_json:
        print_json(result.to_dict())
        return
    rows = [(name.replace("dev_", ""), value, result.after[name]) for name, value in result.before.items()]
    print_table(["Validation metric", "Before", "After"], rows)
    print(f"Saved the encoder to {output}. Pass it to wenlei train with --encoder.")
