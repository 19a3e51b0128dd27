"""The out-of-scope score: detection, the effect of shrinkage on ordinary texts, and its cost."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

import wenlei
from benchmarks.harness import BenchmarkContext, Row
from wenlei.data.dataset import Dataset
from wenlei.io.reader import read_dataset
from wenlei.training.model_builder import update_manifest

_HELD_OUT_DOMAINS = ("cooking", "news", "transport", "weather")
_FROZEN_ENCODERS = {
    "clinc150": {"encoder": "sentence-transformers/all-MiniLM-L6-v2"},
    "massive_zh": {"encoder": "google-bert/bert-base-chinese", "layers": 4},
}
_CLASSIFICATION_DATASETS = (
    *("thucnews_titles", "sogou_news", "chnsenticorp_hotel", "massive_zh", "csl_titles", "duee_multilabel"),
    *("ag_news", "sst2", "banking77", "20newsgroups", "clinc150", "goemotions"),
)
_MIN_IN_SCOPE_ACCURACY = 0.93
_SMALL_TRAINING_ROWS, _HOLDOUT_ROWS = 300, 2000
_TIMING_REPEATS = 15


class _Split(NamedTuple):
    in_scope: Dataset
    out_of_scope: list[str]


def detection(context: BenchmarkContext) -> Iterator[Row]:
    """Detection of out-of-scope test texts, %. massive_zh has four domains held out.

    The examples are 100 out-of-scope training texts. The ensemble is `ngram` and a frozen encoder: all-MiniLM-L6-v2, or
    four layers of bert-base-chinese. `auto` has five minutes. Accuracy and recall are at `max_out_of_scope=0.95`.
    """
    for dataset_name in context.filter_names(*_FROZEN_ENCODERS):
        train, dev, test = (_load_split(context, dataset_name, split) for split in ("train", "dev", "test"))
        for model_name in context.filter_names("ngram", "ngram with examples", "ensemble", "auto"):
            model = _train_model(model_name, dataset_name, train, dev.in_scope)
            evaluation = wenlei.evaluate(model, test.in_scope, out_of_scope=test.out_of_scope)
            points = evaluation.threshold_curves["max_out_of_scope"]
            default_point = next(point for point in points if point["threshold"] == 0.95)
            recalls = [p["out_of_scope_recall"] for p in points if p["in_scope_accuracy"] >= _MIN_IN_SCOPE_ACCURACY]
            yield {
                "dataset": dataset_name,
                "model": model_name,
                "AUROC": 100 * evaluation.out_of_scope_auroc,
                "ordinary texts rejected": 100 * (1 - default_point["coverage"]),
                "in-scope accuracy": 100 * default_point["in_scope_accuracy"],
                "out-of-scope recall": 100 * default_point["out_of_scope_recall"],
                "recall at 93 % accuracy": 100 * max(recalls) if recalls else None,
            }


def shrinkage(context: BenchmarkContext) -> Iterator[Row]:
    """`ngram` with and without shrinkage, on the dev split or on 2,000 rows held out of train, %."""
    for name in context.filter_names(*_CLASSIFICATION_DATASETS):
        train = context.load_split(name, "train")
        train = train.take(np.random.default_rng(0).permutation(len(train)))
        if context.has_split(name, "dev"):
            dev = context.load_split(name, "dev")
        else:
            dev, train = (train.take(indices) for indices in np.array_split(np.arange(len(train)), [_HOLDOUT_ROWS]))
        for row_count in (_SMALL_TRAINING_ROWS, len(train)):
            model = wenlei.train(train.take(np.arange(row_count)), "ngram")
            without, shrunk = wenlei.evaluate(_remove_score(model), dev), wenlei.evaluate(model, dev)
            yield {
                "dataset": name,
                "rows": row_count,
                "change in micro F1": 100 * (shrunk.micro_f1 - without.micro_f1),
                "calibration error without": 100 * without.calibration_error,
                "calibration error with": 100 * shrunk.calibration_error,
                "rejected at 0.95": 100 * float((model.score_out_of_scope(dev.texts) > 0.95).mean()),
            }


def overhead(context: BenchmarkContext) -> Iterator[Row]:
    """CPU time of `ngram`'s `predict` on the test texts, relative to the same model without a score; the best of 15."""
    for name in context.filter_names("thucnews_titles", "clinc150"):
        model, texts = context.train_model(name, "ngram").model, context.load_split(name, "test").texts
        variants = (_remove_score(model), model, model.with_options(max_out_of_scope=0.95))
        runs = [[_measure_cpu_seconds(variant, texts) for variant in variants] for _ in range(_TIMING_REPEATS)]
        baseline_seconds, default_seconds, rejecting_seconds = np.min(runs, axis=0).tolist()
        yield {
            "dataset": name,
            "default": default_seconds / baseline_seconds,
            "with max_out_of_scope": rejecting_seconds / baseline_seconds,
        }


def _load_split(context: BenchmarkContext, dataset_name: str, split: str) -> _Split:
    dataset = read_dataset(context.get_split_path(dataset_name, split), label_column="label")
    if dataset_name == "clinc150":
        path = context.get_split_path(dataset_name, f"out_of_scope_{split}")
        return _Split(dataset, read_dataset(path, labeled=False).texts)
    is_held_out = dataset.table.select(pl.col("domain").is_in(_HELD_OUT_DOMAINS)).to_series().to_numpy()
    held_out_indices = np.random.default_rng(0).permutation(np.flatnonzero(is_held_out))
    return _Split(dataset.take(np.flatnonzero(~is_held_out)), dataset.take(held_out_indices).texts)


def _train_model(model_name: str, dataset_name: str, train: _Split, dev: Dataset) -> wenlei.Model:
    if model_name == "ngram with examples":
        return wenlei.train(train.in_scope, "ngram", dev=dev, out_of_scope=train.out_of_scope[:100])
    if model_name == "ensemble":
        members = [{"model": "ngram"}, {"model": "bert", "freeze": "all", **_FROZEN_ENCODERS[dataset_name]}]
        return wenlei.train(train.in_scope, dev=dev, members=members)
    return wenlei.train(train.in_scope, model_name, dev=dev)


def _remove_score(model: wenlei.Model) -> wenlei.Model:
    return update_manifest(model, calibration=model.manifest.calibration.model_copy(update={"out_of_scope": None}))


def _measure_cpu_seconds(model: wenlei.Model, texts: list[str]) -> float:
    start_time = time.process_time()
    model.predict(texts)
    return time.process_time() - start_time
