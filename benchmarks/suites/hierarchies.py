"""Label hierarchies: a hierarchical `ngram` model against flat ones that are each trained for one level."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np

import wenlei
from benchmarks.harness import BenchmarkContext, Row
from wenlei.data.dataset import Columns, Dataset
from wenlei.io.read_options import ReadOptions
from wenlei.io.reader import read_dataset
from wenlei.tasks import get_classification_task

_READ_OPTIONS: dict[str, ReadOptions] = {
    "massive_zh": {"label_column": ["domain", "label"]},
    "clinc150": {"label_column": ["domain", "label"]},
    "duee_multilabel": {"level_separator": "-"},
}
_ROWS_PER_CLASS = 10


def levels(context: BenchmarkContext) -> Iterator[Row]:
    """Test metrics (%) at each level, after training on all rows, or on 10 rows of each leaf (the mean over seeds).

    No dev set is used. For multi-label data, a row is correct if all its labels at the level are. An invalid path is a
    predicted child whose parent is not predicted.
    """
    for dataset_name in context.filter_names(*_READ_OPTIONS):
        train, test = (
            read_dataset(context.get_split_path(dataset_name, split), **_READ_OPTIONS[dataset_name])
            for split in ("train", "test")
        )
        samples = [_sample_rows_per_class(train, seed) for seed in range(context.seed_count)]
        for size, datasets in (("all", [train]), (f"{_ROWS_PER_CLASS} a leaf", samples)):
            runs = [_compare_models(dataset, test, context.settings) for dataset in datasets]
            for name, metrics in runs[0].items():
                means = {metric: fmean(run[name][metric] for run in runs) for metric in metrics}
                yield {"dataset": dataset_name, "training rows": size, "model": name} | means


def _compare_models(train: Dataset, test: Dataset, settings: dict[str, Any]) -> dict[str, Row]:
    """Return the metrics of one flat model for each level, and of the hierarchical model."""
    flat, flat_predictions = {}, []
    for depth in (1, 2):
        flat_model = wenlei.train(_truncate_paths(train, depth), "ngram", **settings)
        flat |= _format_metrics(depth, wenlei.evaluate(flat_model, _truncate_paths(test, depth)).to_dict())
        flat_predictions.append(flat_model.predict(test.texts))
    flat["invalid paths"] = _count_invalid_paths(test, *flat_predictions)

    model, hierarchical = wenlei.train(train, "ngram", **settings), {}
    for scores in wenlei.evaluate(model, test).to_dict()["levels"]:
        hierarchical |= _format_metrics(scores["level"], scores)
    table = wenlei.predict(model, test.texts)
    hierarchical["invalid paths"] = _count_invalid_paths(
        test, table["level_1"].to_list(), table["prediction"].to_list()
    )
    return {"flat": flat, "hierarchical": hierarchical}


def _format_metrics(depth: int, scores: dict[str, Any]) -> Row:
    titles = {"accuracy": "accuracy", "micro_f1": "micro F1", "macro_f1": "macro F1"}
    return {f"level {depth} {title}": 100 * scores[metric] for metric, title in titles.items()}


def _truncate_paths(dataset: Dataset, depth: int) -> Dataset:
    """Return flat labels: the first ``depth`` levels of each path."""
    separator = dataset.columns.level_separator

    def truncate(label: str) -> str:
        return separator.join(label.split(separator)[:depth])

    labels = [sorted(set(map(truncate, row))) if isinstance(row, list) else truncate(row) for row in dataset.labels]
    return replace(dataset, labels=labels, columns=Columns(whole_labels=True))


def _count_invalid_paths(dataset: Dataset, parents: list[Any], children: list[Any]) -> int:
    list_labels, separator = get_classification_task(dataset.task).list_row_labels, dataset.columns.level_separator
    return sum(
        child.split(separator)[0] not in list_labels(row_parents)
        for row_parents, row_children in zip(parents, children, strict=True)
        for child in list_labels(row_children)
    )


def _sample_rows_per_class(dataset: Dataset, seed: int) -> Dataset:
    """Take each row, in random order, that has a class with fewer than ``_ROWS_PER_CLASS`` rows so far."""
    list_labels = get_classification_task(dataset.task).list_row_labels
    class_counts: Counter[str] = Counter()
    row_indices = []
    for row_index in np.random.default_rng(seed).permutation(len(dataset)):
        labels = list_labels(dataset.labels[row_index])
        if any(class_counts[label] < _ROWS_PER_CLASS for label in labels):
            class_counts.update(labels)
            row_indices.append(row_index)
    return dataset.take(row_indices)
