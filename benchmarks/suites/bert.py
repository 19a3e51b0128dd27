"""Fine-tuned encoders against Transformers and ONNX Runtime. ``--set layers=3`` applies to both systems."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import wenlei
from benchmarks.harness import BenchmarkContext, Row, compute_accuracy, compute_score, measure_best_seconds, time_call
from wenlei.data.dataset import Dataset, Span
from wenlei.metrics import compute_answer_metrics
from wenlei.registry import DEFAULT_ENCODERS

CHINESE_ENCODER, ENGLISH_ENCODER = DEFAULT_ENCODERS["chinese"], DEFAULT_ENCODERS["english"]
TITLES = "thucnews_titles"
_QUICK_SETTINGS = {
    "encoder": CHINESE_ENCODER,
    "epochs": 1,
    "batch_size": 32,
    "skip_easy": 0.4,
    "freeze_gradually": True,
}
#: Dataset name -> (encoder, Trainer batch size)
_COMPARISON_SETTINGS = {
    "lcqmc": (CHINESE_ENCODER, 32),
    "sst2": (ENGLISH_ENCODER, 32),
    "cmrc2018": (CHINESE_ENCODER, 16),
}


def titles(context: BenchmarkContext) -> Iterator[Row]:
    """bert-base-chinese on all of thucnews_titles, default settings. The model is cached."""
    model = wenlei.load(context.get_cached_model_path(TITLES, "bert", encoder=CHINESE_ENCODER))
    yield {"accuracy, %": compute_score(model, context.load_split(TITLES, "test"))}


def entities(context: BenchmarkContext) -> Iterator[Row]:
    """bert-base-chinese on all of resume_ner, default settings. The model is cached."""
    model = wenlei.load(context.get_cached_model_path("resume_ner", "bert", encoder=CHINESE_ENCODER))
    yield {"entity F1, %": compute_score(model, context.load_split("resume_ner", "test"), "f1")}


def training_speed(context: BenchmarkContext) -> Iterator[Row]:
    """Headlines per second. wenlei's time is one epoch on 1,280 rows, with loading and 64 dev rows, excluding export.

    Trainer uses its defaults at batch 32, timed over five steps after one warm-up step, without loading or dev.
    """
    from benchmarks.peers.trainer import fine_tune, has_bf16

    train, dev = context.load_split(TITLES, "train", 1280), context.load_split(TITLES, "dev", 64)
    peer_throughput = fine_tune(train, CHINESE_ENCODER, _get_layer_count(context), steps=6).texts_per_second
    settings = {"encoder": CHINESE_ENCODER, "epochs": 1} | context.settings
    model, seconds = time_call(lambda: wenlei.train(train, model="bert", dev=dev, **settings))
    wenlei_throughput = len(train) * int(settings["epochs"]) / (seconds - model.timings["export"])
    yield {
        "wenlei, texts/s": wenlei_throughput,
        "Trainer, texts/s": peer_throughput,
        "speed-up": wenlei_throughput / peer_throughput,
        "CPU has bf16": has_bf16(),
    }


def quick_accuracy(context: BenchmarkContext) -> Iterator[Row]:
    """20,000 headlines and 1,000 dev rows: wenlei's quick settings against one Trainer epoch at its best settings."""
    wenlei_model, peer_model = (train() for train in _create_quick_runs(context, 20_000))
    for split in ("dev", "test"):
        rows = context.load_split(TITLES, split)
        yield {
            "split": split,
            "wenlei, %": compute_score(wenlei_model, rows),
            "Trainer, %": compute_accuracy(peer_model.predict(rows), rows.labels),
        }


def quick_time(context: BenchmarkContext) -> Iterator[Row]:
    """`quick_accuracy` on a tenth of the rows, with loading and tokenization. wenlei includes dev, excludes export."""
    (model, seconds), (_, peer_seconds) = map(time_call, _create_quick_runs(context, 2000))
    wenlei_seconds = seconds - model.timings["export"]
    yield {"wenlei, s": wenlei_seconds, "Trainer, s": peer_seconds, "speed-up": peer_seconds / wenlei_seconds}


def gpu(context: BenchmarkContext) -> Iterator[Row]:
    """On a GPU, all of thucnews_titles: wenlei's defaults against two Trainer epochs at its best settings, batch 64.

    Training time includes loading, tokenization and wenlei's dev evaluation, but not export. `pipeline` uses batch 256.
    Both systems predict in fp32.
    """
    from benchmarks.peers.inference import create_pipeline_predictor
    from benchmarks.peers.trainer import fine_tune, get_best_training_arguments

    train, test = context.load_split(TITLES, "train"), context.load_split(TITLES, "test")
    model, wenlei_seconds, _ = context.train_model(TITLES, "bert", cache=True, encoder=CHINESE_ENCODER)
    peer, peer_seconds = time_call(
        lambda: fine_tune(
            train, CHINESE_ENCODER, _get_layer_count(context), 64, num_train_epochs=2, **get_best_training_arguments()
        )
    )
    pipeline_predictor = create_pipeline_predictor(
        CHINESE_ENCODER, _get_layer_count(context), len(model.classes_), batch_size=256
    )
    seconds = measure_best_seconds(
        partial(model.predict, test.texts), partial(pipeline_predictor, test.texts), repeats=2
    )
    accuracies = compute_score(model, test), compute_accuracy(peer.predict(test), test.labels)
    for name, test_accuracy, training_seconds, elapsed_seconds in zip(
        ("wenlei", "Transformers"), accuracies, (wenlei_seconds, peer_seconds), seconds, strict=True
    ):
        yield {
            "system": name,
            "accuracy, %": test_accuracy,
            "training, s": training_seconds,
            "texts/s": len(test) / elapsed_seconds,
        }


def prediction(context: BenchmarkContext) -> Iterator[Row]:
    """Raw headlines to labels, with the cached model of `titles`; the best of two runs.

    512 texts, of which `pipeline` predicts the first 128. Peers use batch 32, sorted by length for ONNX Runtime.
    """
    from benchmarks.peers.inference import create_int8_predictor, create_pipeline_predictor

    model = wenlei.load(context.get_cached_model_path(TITLES, "bert", encoder=CHINESE_ENCODER))
    texts, layer_count, class_count = (
        context.load_split(TITLES, "test", 512).texts,
        _get_layer_count(context),
        len(model.classes_),
    )
    graph_path = context.cache_directory / f"dynamic-int8-{layer_count}-layers.onnx"
    runs = {
        "wenlei": (model.predict, texts),
        "pipeline": (create_pipeline_predictor(CHINESE_ENCODER, layer_count, class_count), texts[:128]),
        "ONNX Runtime, dynamic int8": (
            create_int8_predictor(CHINESE_ENCODER, layer_count, class_count, graph_path),
            texts,
        ),
    }
    seconds = measure_best_seconds(*(partial(*run) for run in runs.values()), repeats=2)
    rates = [len(inputs) / elapsed_seconds for (_, inputs), elapsed_seconds in zip(runs.values(), seconds, strict=True)]
    for name, rate in zip(runs, rates, strict=True):
        yield {"system": name, "texts/s": rate, "wenlei speed-up": rates[0] / rate}


def against_trainer(context: BenchmarkContext) -> Iterator[Row]:
    """The same rows and encoder for both systems: wenlei's defaults against three epochs of Trainer at 3e-5.

    Accuracy, or for cmrc2018 the F1 of characters. The margin is that of the paired difference at 95 %.
    """
    from benchmarks.peers.trainer import fine_tune, get_best_training_arguments

    for name in context.filter_names(*_COMPARISON_SETTINGS):
        (encoder, batch_size), train, test = (
            _COMPARISON_SETTINGS[name],
            context.load_split(name, "train"),
            context.load_split(name, "test"),
        )
        peer = fine_tune(
            train,
            encoder,
            _get_layer_count(context),
            batch_size,
            num_train_epochs=3,
            learning_rate=3e-5,
            **get_best_training_arguments(),
        )
        peer_scores = _compute_row_scores(peer.predict(test), test)
        wenlei_scores = _compute_row_scores(
            context.train_model(name, "bert").model.predict(test.texts, test.pairs), test
        )
        yield {
            "dataset": name,
            "wenlei, %": wenlei_scores.mean(),
            "Trainer, %": peer_scores.mean(),
            "difference": (wenlei_scores - peer_scores).mean(),
            "margin": 1.96 * (wenlei_scores - peer_scores).std() / np.sqrt(len(test)),
        }


def _create_quick_runs(context: BenchmarkContext, row_count: int) -> tuple[Callable[[], Any], Callable[[], Any]]:
    from benchmarks.peers.trainer import fine_tune, get_best_training_arguments

    train, dev = context.load_split(TITLES, "train", row_count), context.load_split(TITLES, "dev", row_count // 20)
    return (
        partial(wenlei.train, train, "bert", dev=dev, **_QUICK_SETTINGS | context.settings),
        partial(
            fine_tune,
            train,
            CHINESE_ENCODER,
            _get_layer_count(context),
            num_train_epochs=1,
            **get_best_training_arguments(),
        ),
    )


def _get_layer_count(context: BenchmarkContext) -> int:
    return int(context.settings.get("layers", 12))


def _compute_row_scores(predicted: list[Any], dataset: Dataset) -> np.ndarray:
    """Return each row's score from 0 to 100, computed identically for both systems."""
    if dataset.task != "answers":
        return 100.0 * np.array(
            [str(prediction) == str(label) for prediction, label in zip(predicted, dataset.labels, strict=True)]
        )
    row_scores = []
    for answer, text, accepted_spans in zip(predicted, dataset.texts, dataset.labels, strict=True):
        answer_text = answer["text"] if isinstance(answer, dict) else answer or ""
        start = text.index(answer_text)
        row_scores.append(
            100 * compute_answer_metrics([text], [[Span(start, start + len(answer_text))]], [accepted_spans])["f1"]
        )
    return np.array(row_scores)
