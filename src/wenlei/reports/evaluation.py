"""The HTML report of ``evaluate``."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from markupsafe import Markup

from wenlei.evaluation.alignment import AlignedPredictions
from wenlei.evaluation.confusion_examples import ConfusionExample, sample_confusion_examples
from wenlei.evaluation.error_analysis import find_confident_mistakes
from wenlei.evaluation.hierarchy_scoring import classify_confusions
from wenlei.evaluation.results import (
    CONFUSION_KIND_TITLES,
    METRIC_TITLES,
    THRESHOLD_TITLES,
    Evaluation,
    build_summary_table,
)
from wenlei.evaluation.scoring import count_confusions
from wenlei.reports import charts
from wenlei.reports.charts import Axis, Bar, Point
from wenlei.reports.confusion_matrix import draw_confusion_matrix, order_classes
from wenlei.reports.html import render_template

if TYPE_CHECKING:
    from wenlei.inference.manifest import Trial
    from wenlei.inference.model import Model

_MAX_CLASSES_LISTED = 1_000
_MAX_PAIRS_LISTED = 12
_EXAMPLES_PER_PAIR = 2
_MAX_NAME_LENGTH = 80
_MAX_CURVE_POINTS = 400
_MIN_BIN_COUNT = 5  # The accuracy of a smaller bin is mostly noise.
_UNIT_INTERVAL = (0, 1)


def render_evaluation_report(model: Model, evaluations: list[Evaluation], alignments: list[AlignedPredictions]) -> str:
    """``evaluations`` and ``alignments`` have one item for each test set."""
    metric_title = METRIC_TITLES[evaluations[0].primary_metric]
    return render_template(
        "evaluation.html",
        manifest=model.manifest,
        metric_titles=METRIC_TITLES,
        metric_title=metric_title,
        threshold_titles=THRESHOLD_TITLES,
        confusion_kind_titles=CONFUSION_KIND_TITLES,
        summary=build_summary_table(evaluations),
        sections=[
            _build_section_context(model, evaluation, alignment, metric_title)
            for evaluation, alignment in zip(evaluations, alignments, strict=True)
        ],
        training_charts=_draw_training_curves(model.manifest.history, metric_title),
        trial_chart=_draw_trials(model.manifest.trials, metric_title),
    )


def _build_section_context(
    model: Model, evaluation: Evaluation, alignment: AlignedPredictions, metric_title: str
) -> dict[str, Any]:
    """Return the template variables for one test set."""
    context = {
        "evaluation": evaluation,
        "classes": [],
        "tree": (evaluation.tree or [])[:_MAX_CLASSES_LISTED],
        "example_data": None,
        "reliability": _draw_reliability_diagram(evaluation),
        "threshold_chart": _draw_threshold_curves(evaluation),
        "by_length": _draw_length_chart(evaluation, metric_title),
        "mistakes": find_confident_mistakes(model, alignment),
    }
    return context | _build_class_context(evaluation, alignment) if evaluation.classes else context


def _build_class_context(evaluation: Evaluation, alignment: AlignedPredictions) -> dict[str, Any]:
    """Return the template variables for the class table, the confusion matrix and their examples."""
    expected, predicted = alignment.expected, alignment.predicted
    class_indices = {label: index for index, label in enumerate(alignment.classes)}
    class_rows = sorted(evaluation.classes, key=lambda row: (row["f1"], -row["support"]))[:_MAX_CLASSES_LISTED]
    listed_classes = [class_indices[row["label"]] for row in class_rows]
    confusions = count_confusions(alignment)
    matrix_classes = order_classes(np.union1d(predicted.class_indices, expected.class_indices).tolist(), confusions)
    selectable_classes = sorted({*listed_classes, *matrix_classes})
    pairs_by_title = _select_listed_pairs(alignment, confusions)
    examples = sample_confusion_examples(alignment, matrix_classes, selectable_classes)
    named_classes = {index for example in examples for index in (*example.expected, *example.predicted)}
    # A class is selected with its true positives, false negatives and false positives.
    class_counts = np.bincount(np.append(expected.class_indices, predicted.class_indices[~predicted.is_matched]))
    return {
        "classes": list(zip(listed_classes, class_rows, strict=True)),
        "matrix": _draw_matrix(alignment, matrix_classes, confusions),
        "classes_in_matrix": len(matrix_classes),
        "pairs_by_title": {
            title: [(*pair, _find_pair_examples(examples, *pair[:2])) for pair in pairs.tolist()]
            for title, pairs in pairs_by_title.items()
        },
        "class_names": alignment.classes,
        "example_data": {
            "classNames": {index: str(alignment.classes[index])[:_MAX_NAME_LENGTH] for index in sorted(named_classes)},
            "classCounts": {index: int(class_counts[index]) for index in selectable_classes},
            "examples": examples,
        },
    }


def _select_listed_pairs(alignment: AlignedPredictions, confusions: np.ndarray) -> dict[str, np.ndarray]:
    """Return the most frequent confusions by table title. A hierarchy has one table for each kind of confusion."""
    if alignment.hierarchy is None:
        return {"Most confused": confusions[:_MAX_PAIRS_LISTED]} if len(confusions) else {}
    return {
        f"Most confused: {CONFUSION_KIND_TITLES[kind].lower()}": pairs[: _MAX_PAIRS_LISTED // 2]
        for kind, pairs in classify_confusions(alignment.hierarchy, confusions).items()
        if len(pairs)
    }


def _find_pair_examples(examples: list[ConfusionExample], expected: int, predicted: int) -> list[ConfusionExample]:
    return [
        example
        for example in examples
        if expected in set(example.expected).difference(example.predicted)
        and predicted in set(example.predicted).difference(example.expected)
    ][:_EXAMPLES_PER_PAIR]


def _draw_matrix(alignment: AlignedPredictions, class_indices: list[int], confusions: np.ndarray) -> Markup:
    expected = alignment.expected
    totals, true_positive_counts = (
        np.bincount(classes, minlength=len(alignment.classes))[class_indices].tolist()
        for classes in (expected.class_indices, expected.class_indices[expected.is_matched])
    )
    positions = {class_index: position for position, class_index in enumerate(class_indices)}
    counts = {(position, position): count for position, count in enumerate(true_positive_counts) if count}
    for label, predicted, count in confusions[np.isin(confusions[:, :2], class_indices).all(1)].tolist():
        counts[positions[label], positions[predicted]] = count
    return draw_confusion_matrix(
        [str(alignment.classes[index]) for index in class_indices], class_indices, counts, totals
    )


def _draw_reliability_diagram(evaluation: Evaluation) -> Markup | None:
    bins = evaluation.reliability
    if not bins:
        return None
    min_count = min(_MIN_BIN_COUNT, max(item["count"] for item in bins))
    points = [(item["confidence"], item["right"]) for item in bins if item["count"] >= min_count]
    x_axis = Axis("Confidence", percent=True, include=_UNIT_INTERVAL)
    y_axis = Axis("Accuracy", percent=True, include=_UNIT_INTERVAL)
    return charts.draw_line_chart({"": points}, x_axis, y_axis, diagonal=True)


def _draw_threshold_curves(evaluation: Evaluation) -> Markup | None:
    if not evaluation.threshold_curves:
        return None
    series = {
        option: [(point["coverage"], point["precision"]) for point in points if point["precision"] is not None]
        for option, points in evaluation.threshold_curves.items()
    }
    return charts.draw_line_chart(series, Axis("Coverage", percent=True, include=(1,)), Axis("Precision", percent=True))


def _draw_length_chart(evaluation: Evaluation, metric_title: str) -> Markup:
    bars = []
    for bucket in evaluation.by_length:
        shortest, longest = bucket["shortest"], bucket["longest"]
        label = f"{shortest:,}" if shortest == longest else f"{shortest:,}–{longest:,}"
        bars.append(Bar(label, bucket["score"], f"{bucket['rows']:,} rows"))
    return charts.draw_bar_chart(bars, Axis("Characters"), Axis(metric_title, percent=True, include=_UNIT_INTERVAL))


def _draw_trials(trials: list[Trial], metric_title: str) -> Markup | None:
    if not trials:
        return None
    points = [Point(trial.name, trial.speed, trial.score, "Saved" if trial.chosen else "Tried") for trial in trials]
    return charts.draw_scatter_plot(points, Axis("Texts per second", log=True), Axis(metric_title, percent=True))


def _draw_training_curves(history: list[dict[str, float]], metric_title: str) -> list[Markup]:
    def get_points(key: str) -> list[tuple[float, float]]:
        points = [(entry["step"], entry[key]) for entry in history if key in entry]
        return points[:: len(points) // _MAX_CURVE_POINTS + 1]

    series_by_axis = {
        Axis("Loss", include=(0,)): {"Training": get_points("loss"), "Validation": get_points("dev_loss")},
        Axis(metric_title, percent=True): {"Validation": get_points("dev_score")},
    }
    x_axis = Axis("Step", include=(0,))
    return [
        charts.draw_line_chart(series, x_axis, y_axis)
        for y_axis, series in series_by_axis.items()
        if any(series.values())
    ]
