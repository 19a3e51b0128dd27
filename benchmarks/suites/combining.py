"""Cascades, ensembles, distillation, pretraining and `auto`. Trained models are cached and shared between cases."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from statistics import fmean, pstdev

import numpy as np

import wenlei
from benchmarks.harness import BenchmarkContext, Row, compute_accuracy, compute_score, measure_best_seconds, time_call
from benchmarks.peers.linear import (
    FastText,
    measure_autotune_accuracy,
    measure_svm_accuracy,
    train_svm,
    write_fasttext_file,
)
from benchmarks.suites.bert import CHINESE_ENCODER, TITLES
from benchmarks.suites.linear import DATASETS
from wenlei.data.dataset import Dataset
from wenlei.reports.charts import Axis, Point, draw_scatter_plot

_ROWS_PER_CLASS = 16


def titles(context: BenchmarkContext) -> Iterator[Row]:
    """thucnews_titles: single and combined models, and the peers. Writes the README's plot to the `--keep` directory.

    Throughput is on the raw test headlines, or on 512 for models that always run BERT; the best of two runs. The
    speed-up is over ONNX Runtime's dynamic int8 on length-sorted batches.
    """
    from benchmarks.peers.inference import create_int8_predictor

    train, dev, test = (context.load_split(TITLES, split) for split in ("train", "dev", "test"))
    small_models = {
        name: wenlei.load(context.get_cached_model_path(TITLES, name)) for name in ("ngram", "textcnn", "dpcnn", "rcnn")
    }
    bert = wenlei.load(context.get_cached_model_path(TITLES, "bert", encoder=CHINESE_ENCODER))
    peers = {
        "C++ fastText": FastText(
            write_fasttext_file(train.texts, train.labels, context.temporary_directory / "fasttext.txt"), 16, 5
        ),
        "TF-IDF SVM": train_svm(train.texts, train.labels),
    }
    models = peers | {
        "ngram": small_models["ngram"],
        "dpcnn": small_models["dpcnn"],
        "distilled ngram": _get_distilled_model(context, bert, "ngram"),
        "distilled dpcnn": _get_distilled_model(context, bert, "dpcnn"),
        "small ensemble": wenlei.combine(list(small_models.values()), dev),
        "cascade": wenlei.combine([small_models["ngram"], small_models["dpcnn"], bert], dev, cascade=True),
        "bert": bert,
        "ensemble": wenlei.combine([small_models["ngram"], small_models["dpcnn"], bert], dev),
    }
    sample = context.load_split(TITLES, "test", 512).texts
    texts = {name: sample if name in ("bert", "ensemble") else test.texts for name in models}
    int8_predictor = create_int8_predictor(
        CHINESE_ENCODER, 12, len(bert.classes_), context.cache_directory / "dynamic-int8-12-layers.onnx"
    )
    runs = (partial(model.predict, texts[name]) for name, model in models.items())
    peer_seconds, *seconds = measure_best_seconds(partial(int8_predictor, sample), *runs, repeats=2)
    points = []
    for (name, model), elapsed_seconds in zip(models.items(), seconds, strict=True):
        throughput, test_accuracy = (
            len(texts[name]) / elapsed_seconds,
            compute_accuracy(model.predict(test.texts), test.labels),
        )
        points.append(Point(name, throughput, test_accuracy / 100, "Peers" if name in peers else "wenlei"))
        yield {
            "model": name,
            "accuracy, %": test_accuracy,
            "texts/s": throughput,
            "speed-up": throughput * peer_seconds / len(sample),
        }
    plot = draw_scatter_plot(
        points, Axis("Headlines per second", log=True), Axis("Accuracy on thucnews_titles", percent=True)
    )
    (context.cache_directory / "speed.svg").write_text(plot, encoding="utf-8")


def auto(context: BenchmarkContext) -> Iterator[Row]:
    """`auto` with a five-minute budget, one run on each dataset. Test accuracy, %."""
    for name in context.filter_names(*DATASETS):
        test = context.load_split(name, "test")
        model, seconds, export_seconds = context.train_model(name, "auto")
        yield {
            "dataset": name,
            "auto": compute_score(model, test),
            "seconds": seconds + export_seconds,
            "saved": next(trial.name for trial in model.manifest.trials if trial.chosen),
            "ngram": compute_score(context.train_model(name, "ngram").model, test),
            "SVM": measure_svm_accuracy(context, name),
        }


def autotune(context: BenchmarkContext) -> Iterator[Row]:
    """C++ fastText's autotune with a five-minute budget, on dev or a tenth of train. Test accuracy, %."""
    for name in context.filter_names(*DATASETS):
        yield {"dataset": name, "autotune": measure_autotune_accuracy(context, name, seconds=300)}


def few_rows(context: BenchmarkContext) -> Iterator[Row]:
    """`auto` on one draw of 16 rows per class, with no dev. Accuracy, %, on 1,000 test rows."""
    for name in context.filter_names("banking77", TITLES, "sst2"):
        train, test = (
            _sample_rows_per_class(context.load_split(name, "train"), seed=0),
            context.load_split(name, "test", 1000),
        )
        model, seconds = time_call(partial(wenlei.train, train, "auto", **context.settings))
        wenlei_accuracy, peer_accuracy = (
            compute_score(model, test),
            compute_accuracy(train_svm(train.texts, train.labels).predict(test.texts), test.labels),
        )
        yield {
            "dataset": name,
            "auto": wenlei_accuracy,
            "SVM": peer_accuracy,
            "difference": wenlei_accuracy - peer_accuracy,
            "seconds": seconds,
        }


def pretraining(context: BenchmarkContext) -> Iterator[Row]:
    """Three layers of bert-base-chinese on 16 headlines per class, scored on 2,000: mean ± deviation over seeds.

    The domain is 10,000 other headlines, for one epoch. The tasks are 3,000 rows each of duee_multilabel and of
    sogou_news, truncated to 32 tokens, for one epoch. Each encoder is pretrained once.
    """
    common_settings = {"encoder": CHINESE_ENCODER, "layers": 3, "epochs": 1, "max_length": 32}
    encoders = {
        "none": CHINESE_ENCODER,
        "domain": context.get_cache_path("domain"),
        "multi-task": context.get_cache_path("multi-task"),
    }
    if not encoders["domain"].exists():
        wenlei.pretrain(context.load_split(TITLES, "train", 10_000).texts, output=encoders["domain"], **common_settings)
    if not encoders["multi-task"].exists():
        tasks = [context.load_split(name, "train", 3000) for name in ("duee_multilabel", "sogou_news")]
        wenlei.pretrain(tasks=tasks, output=encoders["multi-task"], long="head", **common_settings)
    train, test = context.load_split(TITLES, "train"), context.load_split(TITLES, "test", 2000)
    for name, encoder in encoders.items():
        settings = {"encoder": str(encoder), "layers": 3} | context.settings
        scores = [
            compute_score(wenlei.train(_sample_rows_per_class(train, seed), seed=seed, **settings), test)
            for seed in range(context.seed_count)
        ]
        yield {"pre-training": name, "accuracy, %": f"{fmean(scores):.2f} ± {pstdev(scores):.2f}"}


def _get_distilled_model(context: BenchmarkContext, teacher: wenlei.Model, name: str) -> wenlei.Model:
    if not (directory := context.get_cache_path(TITLES, "distilled", name)).exists():
        wenlei.distill(
            context.load_split(TITLES, "train"), teacher, name, dev=context.load_split(TITLES, "dev"), output=directory
        )
    return wenlei.load(directory)


def _sample_rows_per_class(dataset: Dataset, seed: int) -> Dataset:
    order = np.random.default_rng(seed).permutation(len(dataset))
    labels = np.array(dataset.labels)[order]
    return dataset.take(np.concatenate([order[labels == label][:_ROWS_PER_CLASS] for label in np.unique(labels)]))
