"""``wenlei match``"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

import wenlei
from wenlei.cli import options


@options.add_read_options
def match(
    data: Annotated[str, typer.Argument(metavar="SOURCE", help="Labeled data from another domain.")],
    like: Annotated[str, typer.Option(metavar="DATA", help="Texts from the target domain. Labels are not needed.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The output file.")],
    weights: Annotated[
        bool, typer.Option("--weights", help="Add a column of importance weights instead of dropping rows.")
    ] = False,
    labels: Annotated[
        list[str] | None,
        typer.Option("--map", metavar="OLD=NEW", help="Rename a source label. OLD= drops its rows. Repeatable."),
    ] = None,
    like_column: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The text column of --like. Default: detected.")
    ] = None,
    seed: options.Seed = None,
    as_json: options.AsJson = False,
    **read_options: Any,
) -> None:
    """Adapt data from another domain to the target's length, punctuation and noise."""
    from wenlei.cli.console import print_json, print_table

    if malformed := [entry for entry in labels or () if "=" not in entry]:
        raise wenlei.WenleiError(f"--map {malformed[0]}: expected OLD=NEW, or OLD= to drop that label.")
    label_map = {old.strip(): new.strip() or None for old, new in (entry.split("=", 1) for entry in labels or ())}
    result = wenlei.match(
        data,
        like,
        output=output,
        weights=weights,
        labels=label_map,
        like_column=like_column,
        seed=seed or 0,
        **read_options,
    )
    if as_json:
        print_json({"output": str(output), **result.to_dict()})
        return
    print(f"Wrote {len(result.table):,} of {result.borrowed_rows:,} rows to {output}.")
    if result.weight_column:
        print(
            f"Effective sample size: {result.effective_rows:,.0f}. Train with --weight-column {result.weight_column}."
        )
    print(
        f"Domain classifier AUC: {result.auc_before:.2f} before, "
        f"{result.auc_normalised:.2f} after normalization, and {result.auc_after:.2f} after matching (0.5 is chance)."
    )
    print("The sets now match." if result.matched else "The match failed: the sets still differ.")
    if result.changes:
        print_table(["Normalized feature", "Rows"], result.changes.items())
    if features := result.signs_before if result.matched else result.signs_after:
        rows = ([feature["name"], *(f"{fraction:.0%}" for fraction in feature["shares"])] for feature in features)
        print_table(
            ["Feature", "Source", "Target"],
            rows,
            "Differences before matching" if result.matched else "Remaining differences",
        )
