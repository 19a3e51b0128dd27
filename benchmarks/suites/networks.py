"""The small networks against baseline PyTorch implementations and the SVM. ``--only`` takes networks and datasets."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import wenlei
from benchmarks.harness import BenchmarkContext, Row, compute_score, measure_best_seconds, time_call
from benchmarks.peers.linear import measure_svm_accuracy
from wenlei.tasks import find_classes, get_task

TITLES, ARTICLES = "thucnews_titles", "sogou_news"
BASELINE_MODELS = ("dpcnn", "textcnn", "rcnn")


def titles(context: BenchmarkContext) -> Iterator[Row]:
    """thucnews_titles, default settings, one run, from file to model. Each model is cached for `prediction`.

    The baseline run is 300,000 training texts and 24 dev evaluations. Its time is extrapolated from 20 training steps
    and from predicting 2,560 texts.
    """
    from benchmarks.peers.baseline_networks import DEV_EVALUATION_COUNT, TRAINING_TEXT_COUNT, BaselineClassifier

    train, dev, test = (
        context.load_split(TITLES, "train", 3000),
        context.load_split(TITLES, "dev"),
        context.load_split(TITLES, "test"),
    )
    classes, vocabulary_texts, sample = find_classes(train), context.load_split(TITLES, "train").texts, dev.texts[:2560]
    for name in context.filter_names(*BASELINE_MODELS):
        baseline = BaselineClassifier(name, vocabulary_texts, len(classes))
        baseline_throughput = baseline.measure_training_throughput(
            train.texts, get_task(train.task).encode_targets(train.labels, classes).tolist(), steps=20
        )
        dev_seconds = time_call(partial(baseline.predict, sample))[1] * len(dev) / len(sample)
        baseline_seconds = TRAINING_TEXT_COUNT / baseline_throughput + DEV_EVALUATION_COUNT * dev_seconds
        model, seconds, export_seconds = context.train_model(TITLES, name, cache=True)
        yield {
            "model": name,
            "accuracy, %": compute_score(model, test),
            "seconds": seconds,
            "export, s": export_seconds,
            "baseline, texts/s": baseline_throughput,
            "baseline run, s": baseline_seconds,
            "speed-up": baseline_seconds / seconds,
        }


def prediction(context: BenchmarkContext) -> Iterator[Row]:
    """Raw headlines to labels, best of three runs. wenlei predicts all of test, and the baseline its first 1,280."""
    from benchmarks.peers.baseline_networks import BaselineClassifier

    texts = context.load_split(TITLES, "test").texts
    sample = texts[:1280]
    for name in context.filter_names(*BASELINE_MODELS):
        model = wenlei.load(context.get_cached_model_path(TITLES, name))
        baseline = BaselineClassifier(name, texts, len(model.classes_))
        wenlei_seconds, baseline_seconds = measure_best_seconds(
            partial(model.predict, texts), partial(baseline.predict, sample)
        )
        wenlei_throughput, baseline_throughput = len(texts) / wenlei_seconds, len(sample) / baseline_seconds
        yield {
            "model": name,
            "texts/s": wenlei_throughput,
            "baseline, texts/s": baseline_throughput,
            "speed-up": wenlei_throughput / baseline_throughput,
        }


def han_batching(context: BenchmarkContext) -> Iterator[Row]:
    """One epoch of `han` on 256 articles with 8 dev rows, excluding export, after a warm-up run.

    "unbatched" is the same network and training loop with `batch_size=1`, so it also updates after every article.
    """
    train, dev = context.load_split(ARTICLES, "train", 256), context.load_split(ARTICLES, "dev", 8)

    def measure_throughput(row_count: int, **settings: int) -> float:
        dataset, run_settings = (
            train.take(range(min(row_count, len(train)))),
            context.settings | settings | {"epochs": 1},
        )
        model, seconds = time_call(lambda: wenlei.train(dataset, model="han", dev=dev, **run_settings))
        return len(dataset) / (seconds - model.timings["export"])

    measure_throughput(16)
    batched_throughput, unbatched_throughput = measure_throughput(256), measure_throughput(256, batch_size=1)
    yield {
        "documents/s": batched_throughput,
        "unbatched": unbatched_throughput,
        "speed-up": batched_throughput / unbatched_throughput,
    }


def small_sets(context: BenchmarkContext) -> Iterator[Row]:
    """Test accuracy, %, with no pretrained vectors: the mean over seeds."""
    for name in context.filter_names("chnsenticorp_hotel", "banking77"):
        svm_accuracy = measure_svm_accuracy(context, name)
        for model in context.filter_names(*BASELINE_MODELS, "han"):
            wenlei_accuracy = context.measure_mean_accuracy(name, model)
            yield {
                "dataset": name,
                "model": model,
                "accuracy": wenlei_accuracy,
                "SVM": svm_accuracy,
                "difference": wenlei_accuracy - svm_accuracy,
            }
