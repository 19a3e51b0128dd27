"""Incremental training: the effect of each kind of update on a model's accuracy and calibration."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

import wenlei
from benchmarks.harness import BenchmarkContext, Row
from wenlei.data.dataset import Dataset

_INITIAL_ROWS, _BATCH_ROWS, _DEV_ROWS, _TEST_ROWS = 3_000, 1_500, 1_000, 5_000
_CORRECTION_ROWS, _NEW_CLASS_ROWS = 50, 100
_ENCODERS = {
    "bert": {"encoder": "sentence-transformers/all-MiniLM-L6-v2", "layers": 2},
    "frozen": {"encoder": "sentence-transformers/all-MiniLM-L6-v2", "layers": 2, "freeze": "all"},
}


def updates(context: BenchmarkContext) -> Iterator[Row]:
    """Update a model of 3,000 rows that lack the most frequent class, without and with `dev`.

    All rows are disjoint random samples of the training split. The score (accuracy or micro F1, %) and the calibration
    error are on up to 5,000 rows of the existing classes. "Learned" is the percentage of the corrections that are
    predicted, or the recall of the new class. The encoders are English, and run on ag_news only.
    """
    for dataset_name in context.filter_names("thucnews_titles", "ag_news", "duee_multilabel", "goemotions"):
        dataset = context.load_split(dataset_name, "train", 16_000)
        for model_name in context.filter_names("ngram", "fasttext", "ensemble", "textcnn", *_ENCODERS):
            if dataset_name == "ag_news" or model_name not in _ENCODERS:
                for row in _run_scenarios(dataset, model_name, context.settings):
                    yield {"dataset": dataset_name, "model": model_name} | row


def _run_scenarios(dataset: Dataset, model_name: str, settings: dict[str, Any], with_dev: bool = True) -> Iterator[Row]:
    dataset = dataset.take(np.random.default_rng(0).permutation(len(dataset)))
    labels = [np.atleast_1d(label) for label in dataset.labels]
    classes, counts = np.unique(np.concatenate(labels), return_counts=True)
    new_class = classes[counts.argmax()].item()
    is_new = np.array([new_class in row_labels for row_labels in labels])
    sections = np.cumsum([_INITIAL_ROWS, _BATCH_ROWS, _DEV_ROWS, _TEST_ROWS])
    old_rows, batch_rows, dev_rows, test_rows, _ = np.split(np.flatnonzero(~is_new), sections)
    new_rows, new_test_rows, _ = np.split(np.flatnonzero(is_new), [_NEW_CLASS_ROWS, 1_000])
    dev, test = dataset.take(dev_rows), dataset.take(test_rows)

    initial_model = _train_initial_model(dataset.take(old_rows), dev, model_name, settings)
    errors = batch_rows[_find_errors(initial_model, dataset.take(batch_rows))]
    corrections = errors[:_CORRECTION_ROWS]
    scenarios = {
        "corrections": [corrections],
        "corrections of the whole batch": [errors],
        "old rows + corrections": [old_rows, corrections],
        "new class": [new_rows],
        "half of the old rows + new class": [old_rows[: _INITIAL_ROWS // 2], new_rows],
        "old rows + new class": [old_rows, new_rows],
        "batch": [batch_rows],
    }
    yield {"update": "none", "dev": False} | _measure_model(initial_model, test)
    for scenario, parts in scenarios.items():
        for validation in [None, dev][: 1 + with_dev]:
            row = {"update": scenario, "dev": validation is not None}
            try:
                model = wenlei.train(dataset.take(np.concatenate(parts)), start_from=initial_model, dev=validation)
            except wenlei.WenleiError:
                yield row | {"score, %": "refused"}
                continue
            row |= _measure_model(model, test)
            if "corrections" in scenario:
                row["learned, %"] = 100 - 100 * _find_errors(model, dataset.take(parts[-1])).mean()
            elif "new class" in scenario:
                predictions = model.predict(dataset.take(new_test_rows).texts)
                row["learned, %"] = 100 * np.mean([new_class in np.atleast_1d(labels) for labels in predictions])
            yield row


def _find_errors(model: wenlei.Model, dataset: Dataset) -> np.ndarray:
    targets, task = model.label_space.encode_dataset(dataset).targets, model.label_space.classification_task
    return task.find_errors(model.decision_rule, model.compute_logits(dataset.texts), targets)


def _train_initial_model(train: Dataset, dev: Dataset, model_name: str, settings: dict[str, Any]) -> wenlei.Model:
    if model_name == "ensemble":
        return wenlei.combine([wenlei.train(train, name, **settings) for name in ("ngram", "fasttext")], dev)
    if model_name in _ENCODERS:
        return wenlei.train(train, "bert", **_ENCODERS[model_name] | settings)
    return wenlei.train(train, model_name, **settings)


def _measure_model(model: wenlei.Model, test: Dataset) -> Row:
    metrics = wenlei.evaluate(model, test).to_dict()
    metric_value = metrics["accuracy" if model.task == "single-label" else "micro_f1"]
    error = metrics.get("calibration_error")
    return {
        "score, %": 100 * metric_value,
        "calibration error": "" if error is None else f"{error:.3f}",
        "learned, %": "",
    }
