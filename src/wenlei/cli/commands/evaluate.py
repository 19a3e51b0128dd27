"""``wenlei evaluate``"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import wenlei
from wenlei.cli import options

if TYPE_CHECKING:
    from wenlei.evaluation.results import Evaluation

_MAX_CLASSES = 30
_MAX_CONFUSIONS = 5


@options.add_read_options
def evaluate(
    model: options.ModelDirectory,
    data: Annotated[
        list[str], typer.Argument(metavar="DATA...", help="Labeled test data. Several sets are compared side by side.")
    ],
    report: Annotated[
        Path | None,
        typer.Option(metavar="FILE.html", help="Also write an HTML report with charts and misclassified examples."),
    ] = None,
    out_of_scope: Annotated[
        str | None,
        typer.Option(metavar="DATA", help="Texts that belong to no class. Adds the AUROC and a table of thresholds."),
    ] = None,
    min_score: options.MinScore = None,
    max_out_of_scope: options.MaxOutOfScope = None,
    as_json: options.AsJson = False,
    **read_options: Any,
) -> None:
    """Evaluate a model on labeled data."""
    from wenlei.cli.console import escape_control_characters, print_json

    result = wenlei.evaluate(
        model,
        *data,
        report=report,
        out_of_scope=out_of_scope,
        min_score=min_score,
        max_out_of_scope=max_out_of_scope,
        **read_options,
    )
    if as_json:
        print_json(result.to_dict())
        return
    evaluations = result if len(data) > 1 else [result]
    _print_summary(evaluations)
    _print_classes(evaluations)
    for evaluation in evaluations:
        _print_confusions(evaluation)
        _print_threshold_curves(evaluation)
    if report:
        print(escape_control_characters(f"\nWrote {report}."))


def _print_summary(evaluations: list[Evaluation]) -> None:
    from rich.text import Text

    from wenlei.cli.console import print_table
    from wenlei.evaluation.results import build_summary_table

    def format_cell(value: Any) -> Any:
        return Text("{:.4f} to {:.4f}".format(*value), justify="right") if isinstance(value, tuple) else value

    rows = [[title, *map(format_cell, values)] for title, values in build_summary_table(evaluations).items()]
    print_table(["", *(evaluation.source for evaluation in evaluations)], rows)


def _print_classes(evaluations: list[Evaluation]) -> None:
    from wenlei.cli.console import print_table

    metrics_by_label: dict[Any, list[Any]] = {}
    if len(evaluations) == 1:
        header = ["F1", "Precision", "Recall", "Support"]
        for row in evaluations[0].classes:
            metrics_by_label[row["label"]] = [row["f1"], row["precision"], row["recall"], row["support"]]
    else:
        header = [f"F1, {evaluation.source}" for evaluation in evaluations]
        for index, evaluation in enumerate(evaluations):
            for row in evaluation.classes:
                metrics_by_label.setdefault(row["label"], [None] * len(header))[index] = row["f1"]
    # Sorted by F1 on the first set that contains the class.
    displayed_labels = sorted(
        metrics_by_label, key=lambda label: next(f1 for f1 in metrics_by_label[label] if f1 is not None)
    )[:_MAX_CLASSES]
    if displayed_labels:
        print()
        print_table(["Class", *header], ([label, *metrics_by_label[label]] for label in displayed_labels))
    if len(metrics_by_label) > len(displayed_labels):
        print(f" The {_MAX_CLASSES} of {len(metrics_by_label):,} classes with the lowest F1. See --json for all.")


def _print_threshold_curves(evaluation: Evaluation) -> None:
    from wenlei.cli.console import escape_control_characters, print_table
    from wenlei.evaluation.results import THRESHOLD_TITLES

    for option, points in (evaluation.threshold_curves or {}).items():
        print(escape_control_characters(f"\n The effect of --{option.replace('_', '-')} on {evaluation.source}"))
        rows = ([f"{point['threshold']:g}", *map(point.get, THRESHOLD_TITLES)] for point in points)
        print_table(["Threshold", *THRESHOLD_TITLES.values()], rows)


def _print_confusions(evaluation: Evaluation) -> None:
    from wenlei.cli.console import escape_control_characters, print_table

    if confusions := evaluation.confusions[:_MAX_CONFUSIONS]:
        print(escape_control_characters(f"\n Most frequent confusions in {evaluation.source}"))
        print_table(["True label", "Predicted", "Count"], (list(confusion.values()) for confusion in confusions))
