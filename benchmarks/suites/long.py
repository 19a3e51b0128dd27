"""Long documents. ``--only`` takes the names in each table's first column, and ``--set encoder=…`` another encoder."""

from __future__ import annotations

import pickle
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import wenlei
from benchmarks.harness import BenchmarkContext, Row, compute_score, measure_best_seconds, run_process, time_call
from wenlei.data.dataset import Dataset
from wenlei.text.sentences import find_sentence_spans

ARTICLES = "sogou_news"
ENCODER = {"encoder": "google-bert/bert-base-chinese", "layers": 3}
MODEL_CONFIGS: dict[str, dict[str, Any]] = {
    **{name: {"model": name} for name in ("ngram", "fasttext", "textcnn", "dpcnn", "han")},
    "dpcnn, head": {"model": "dpcnn", "long": "head", "max_length": 256},
    "dpcnn, windows, max": {"model": "dpcnn", "long": "windows", "combine": "max", "max_length": 256},
    "bert, default": {"model": "bert", **ENCODER},
    **{
        f"bert, {strategy}": {"model": "bert", "long": strategy, "combine": "mean", **ENCODER}
        for strategy in ("head", "head-tail", "head-keywords", "sentences", "windows")
    },
    "bert, windows, max": {"model": "bert", "long": "windows", "combine": "max", **ENCODER},
    "bert-han": {"model": "bert-han", **ENCODER},
    "longformer": {"model": "longformer", **ENCODER},
    "reformer": {"model": "reformer"},
}
CLAUSES = {"renews": "本合同期满后自动续签一年。", "ends": "本协议到期即告终止，不再顺延。"}
_DOCUMENT_LENGTH, _ENCODER_ROWS = 3000, 1000

_TRAINING_SCRIPT = """
import pickle, sys, time, wenlei
rows, settings = pickle.load(open(sys.argv[1], "rb"))
for _ in range(2):  # the first run warms up
    start_time = time.perf_counter()
    model = wenlei.train(rows, dev=rows.take([0]), **settings)
    seconds = time.perf_counter() - start_time - model.timings["export"]
open(sys.argv[2], "w").write(str(seconds))
"""


def planted(context: BenchmarkContext) -> Iterator[Row]:
    """The label depends on one of two clauses, inserted at a sentence boundary in 3,000 characters of news.

    400 training and 200 test rows. Truncation to the first 256 or 512 tokens limits accuracy to 54 or 58 %.
    """
    train, test = _generate_clause_dataset(context, "train", 400), _generate_clause_dataset(context, "test", 200)
    names = ["dpcnn, head", "ngram", "han", "dpcnn, windows, max", "bert, windows, max", "bert-han", "longformer"]
    for name in context.filter_names(*names):
        model, seconds = time_call(lambda name=name: wenlei.train(train, **MODEL_CONFIGS[name] | context.settings))
        yield {"model": name, "accuracy, %": compute_score(model, test), "seconds": seconds}


def articles(context: BenchmarkContext) -> Iterator[Row]:
    """sogou_news, as the mean of ``--seeds`` runs. An encoder has three layers and a fixed 1,000 rows."""
    test = context.load_split(ARTICLES, "test")
    for name in context.filter_names(*MODEL_CONFIGS):
        row_count = _ENCODER_ROWS if "encoder" in MODEL_CONFIGS[name] else None
        runs = (
            context.train_model(ARTICLES, row_count=row_count, seed=seed, **MODEL_CONFIGS[name])
            for seed in range(context.seed_count)
        )
        scores = [compute_score(run.model, test) for run in runs]
        yield {"model": name, "accuracy, %": np.mean(scores), "lowest": min(scores), "highest": max(scores)}


def speed(context: BenchmarkContext) -> Iterator[Row]:
    """The models of `articles`, on 16 articles for an encoder, 64 for `reformer` and 1,000 for the others.

    Training time is scaled to 1,000 articles and excludes export. It is one epoch, or a linear model's full run.
    """
    for name in context.filter_names(*MODEL_CONFIGS):
        settings = MODEL_CONFIGS[name] | ({} if name in ("ngram", "fasttext") else {"epochs": 1}) | context.settings
        row_count = 16 if "encoder" in settings else 64 if name == "reformer" else 1000
        train, texts = (
            context.load_split(ARTICLES, "train", row_count),
            context.load_split(ARTICLES, "test", row_count).texts,
        )
        dev = context.load_split(ARTICLES, "dev", 1)
        model, seconds = time_call(partial(wenlei.train, train, dev=dev, **settings))
        seconds -= model.timings.get("export", 0)
        (prediction_seconds,) = measure_best_seconds(partial(model.predict, texts), repeats=2)
        yield {"model": name, "training, s": seconds * 1000 / row_count, "articles/s": row_count / prediction_seconds}


def growth(context: BenchmarkContext) -> Iterator[Row]:
    """One training epoch on 8 texts, at two lengths that differ by a factor of ten, each in a separate process.

    Time excludes export. Memory is the peak of the process, including imported libraries.
    """
    corpus_text = "".join(context.load_split(ARTICLES, "train", 400).texts)
    for name in context.filter_names(
        "dpcnn", "han", "dpcnn, windows, max", "bert, windows", "bert-han", "longformer", "reformer"
    ):
        measurements, max_length = [], 4000 if name in ("longformer", "reformer") else 10_000
        for length in (max_length // 10, max_length):
            dataset = Dataset([corpus_text[row * length : (row + 1) * length] for row in range(8)], ["a", "b"] * 4)
            length_settings = {"max_length": 16_384} if name == "dpcnn" else {}
            input_path, result_path = (
                context.temporary_directory / "input.pickle",
                context.temporary_directory / "seconds.txt",
            )
            input_path.write_bytes(
                pickle.dumps(
                    (dataset, MODEL_CONFIGS[name] | length_settings | {"epochs": 1, "int8": False} | context.settings)
                )
            )
            peak_megabytes = run_process(sys.executable, "-c", _TRAINING_SCRIPT, input_path, result_path).peak_megabytes
            measurements.append((float(result_path.read_text()), peak_megabytes))
        time_ratio, memory_ratio = np.divide(measurements[1], measurements[0])
        yield {
            "model": name,
            "characters": max_length,
            "seconds": measurements[1][0],
            "time ratio": time_ratio,
            "memory ratio": memory_ratio,
        }


def _generate_clause_dataset(context: BenchmarkContext, split: str, row_count: int) -> Dataset:
    articles, rng = context.load_split(ARTICLES, split).texts, np.random.default_rng(0)
    texts, labels = [], [list(CLAUSES)[row % 2] for row in range(min(row_count, context.max_rows or row_count))]
    for label in labels:
        text = ""
        while len(text) < _DOCUMENT_LENGTH:
            text += articles[rng.integers(len(articles))]
        text = text[:_DOCUMENT_LENGTH]
        offset = rng.choice([start for start, _ in find_sentence_spans(text)])
        texts.append(text[:offset] + CLAUSES[label] + text[offset:])
    return Dataset(texts, labels)
