"""``wenlei pilot``"""

from __future__ import annotations

import re
from pathlib import Path
from typing import Annotated, Any

import typer

import wenlei
from wenlei.cli import options

_RECOMMENDATIONS = {
    True: "The label scheme needs revision: merge the confused classes, or write guidelines that distinguish them.",
    False: "The label scheme looks workable.",
    None: "There are too few answers to assess the label scheme. Repeat the command to continue.",
}


@options.add_read_options
def pilot(
    data: options.Data,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="The answer file, saved after each text.")
    ],
    labels: Annotated[str | None, typer.Option(metavar="A,B,C", help="The classes, if DATA has no labels.")] = None,
    several: Annotated[
        bool, typer.Option("--several", help="Allow several of --labels for one text (multi-label).")
    ] = False,
    size: Annotated[int, typer.Option(min=1, help="The number of texts to label.")] = 200,
    compare: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Another annotator's answer file, to measure agreement.")
    ] = None,
    report: Annotated[bool, typer.Option("--report", help="Report on the existing answers without labeling.")] = False,
    seed: options.Seed = None,
    as_json: options.AsJson = False,
    **read_options: Any,
) -> None:
    """Test a label scheme by labeling a timed sample with keyboard shortcuts."""
    from wenlei.cli.console import print_json, print_table
    from wenlei.cli.labeling_prompt import LabelingPrompt

    label_names = None if labels is None else [name.strip() for name in re.split("[,，]", labels) if name.strip()]
    pilot_options: dict[str, Any] = {"labels": label_names, "several": several, "size": size, "compare": compare}
    result = wenlei.pilot(
        data, output, ask=None if report else LabelingPrompt(), seed=seed or 0, **pilot_options, **read_options
    )
    if as_json:
        print_json(result.to_dict())
        return
    low, high = result.hard_interval
    print(
        f"{result.hard} of {result.rows} texts were hard: {result.hard_share:.0%} "
        f"(95% interval {low:.0%} to {high:.0%})."
    )
    for reference, agreement in (("the data's labels", result.with_data), ("the other annotator", result.with_other)):
        if agreement:
            kappa = "" if agreement["kappa"] is None else f", kappa {agreement['kappa']:.2f}"
            print(f"Agreement with {reference}: {agreement['agreement']:.0%} of {agreement['rows']} texts{kappa}.")
    if result.confused_pairs:
        print_table(
            ["Label", "Confused with", "Texts"], ([*pair["labels"], pair["rows"]] for pair in result.confused_pairs)
        )
    print(_RECOMMENDATIONS[result.needs_rethinking])
