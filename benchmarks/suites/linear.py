"""``ngram`` and ``fasttext`` against C++ fastText and a TF-IDF SVM."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import polars as pl

import wenlei
from benchmarks.harness import (
    WENLEI_EXECUTABLE,
    BenchmarkContext,
    Row,
    get_size_megabytes,
    measure_best_seconds,
    run_process,
)
from benchmarks.peers import linear as peers
from wenlei.tasks import find_classes, get_task

TITLES = "thucnews_titles"
DATASETS = (
    *(TITLES, "sogou_news", "chnsenticorp_hotel", "csl_titles", "massive_zh"),
    *("ag_news", "sst2", "banking77", "clinc150", "20newsgroups"),
)
#: File extension -> Polars reader and writer.
FILE_FORMATS = {
    "jsonl": (pl.read_ndjson, pl.DataFrame.write_ndjson),
    "csv": (pl.read_csv, pl.DataFrame.write_csv),
    "parquet": (pl.read_parquet, pl.DataFrame.write_parquet),
}
#: Settings for the speed cases: defaults for ``ngram``, and those of the C++ run for ``fasttext``.
SPEED_SETTINGS: dict[str, dict[str, Any]] = {"ngram": {}, "fasttext": {"width": 16, "epochs": 5, "subwords": False}}


def accuracy(context: BenchmarkContext) -> Iterator[Row]:
    """Test accuracy, %. wenlei's is the mean over seeds. C++ fastText (dim 32): best of 5, 25 and 50 epochs."""
    rows = []
    for name in context.filter_names(*DATASETS):
        row = {model: context.measure_mean_accuracy(name, model) for model in context.filter_names(*SPEED_SETTINGS)}
        row |= {
            "SVM": peers.measure_svm_accuracy(context, name),
            "C++ fastText": peers.measure_fasttext_accuracy(context, name),
        }
        for model_name, peer_name in (("ngram", "SVM"), ("fasttext", "C++ fastText")):
            if model_name in row:
                row[f"{model_name} - {peer_name}"] = row[model_name] - row[peer_name]
        rows.append(row)
        yield {"dataset": name} | row
    yield {"dataset": "mean"} | {column: fmean(row[column] for row in rows) for column in rows[0]}


def multi_label(context: BenchmarkContext) -> Iterator[Row]:
    """F1 on test, %. The SVM's thresholds are tuned on dev, or on a fifth of train that is then included in a refit."""
    for name in context.filter_names("goemotions", "duee_multilabel"):
        test = context.load_split(name, "test")
        runs = [
            wenlei.evaluate(context.train_model(name, "ngram", seed=seed).model, test).to_dict()
            for seed in range(context.seed_count)
        ]
        results = {"ngram": [100 * fmean(run[metric] for run in runs) for metric in ("micro_f1", "macro_f1")]}
        results |= context.get_cached_result(partial(_measure_multi_label_svm, context, name), name, "svm")
        for system, (micro, macro) in results.items():
            yield {"dataset": name, "system": system, "micro F1": micro, "macro F1": macro}


def training(context: BenchmarkContext) -> Iterator[Row]:
    """thucnews_titles, from file to model, best of three runs. wenlei also reads dev and calibrates on it.

    C++ fastText and wenlei's `fasttext` use dim 16, bigrams and 5 epochs. C++ fastText is timed from the same file and
    from a pretokenized one. "deterministic" is whether two runs gave identical probabilities.
    """
    tokenized_file = _write_titles_file(context, "pretokenized.txt")
    training_runs = {
        model: partial(context.train_model, TITLES, model, **settings) for model, settings in SPEED_SETTINGS.items()
    }
    texts = context.load_split(TITLES, "test").texts
    is_deterministic = {
        name: np.array_equal(*(run().model.predict_proba(texts) for _ in range(2)))
        for name, run in training_runs.items()
    }
    *seconds, peer_seconds, pretokenized_seconds = measure_best_seconds(
        *training_runs.values(),
        lambda: peers.FastText(_write_titles_file(context, "tokenized.txt"), 16, 5),
        lambda: peers.FastText(tokenized_file, 16, 5),
    )
    for name, elapsed_seconds in zip(training_runs, seconds, strict=True):
        yield {
            "system": name,
            "seconds": elapsed_seconds,
            "speed-up": peer_seconds / elapsed_seconds,
            "speed-up, pretokenized": pretokenized_seconds / elapsed_seconds,
            "deterministic": is_deterministic[name],
        }
    yield {"system": "C++ fastText", "seconds": peer_seconds}
    yield {"system": "C++ fastText, pretokenized", "seconds": pretokenized_seconds}


def training_formats(context: BenchmarkContext) -> Iterator[Row]:
    """A default `ngram` with a dev file against C++ fastText (dim 16, 5 epochs), from file to model, best of three.

    Up to 53,000 training rows. The time of C++ fastText includes reading with Polars and tokenization, but not dev.
    ``--only`` takes datasets and file extensions.
    """
    for name in context.filter_names(TITLES, "sogou_news", "chnsenticorp_hotel", "massive_zh", "clinc150"):
        splits = {split: context.load_split(name, split, 53_000) for split in ("train", "dev")}
        for extension in context.filter_names(*FILE_FORMATS):
            paths = {split: context.temporary_directory / f"{name}-{split}.{extension}" for split in splits}
            read_file, write_file = FILE_FORMATS[extension]
            for split, dataset in splits.items():
                write_file(pl.DataFrame({"text": dataset.texts, "label": dataset.labels}), paths[split])
            seconds, peer_seconds = measure_best_seconds(
                partial(wenlei.train, paths["train"], "ngram", dev=paths["dev"]),
                partial(_train_fasttext_from_file, read_file, paths["train"]),
            )
            timings = {"seconds": seconds, "C++ fastText": peer_seconds, "speed-up": peer_seconds / seconds}
            yield {"dataset": name, "format": extension} | timings


def prediction(context: BenchmarkContext) -> Iterator[Row]:
    """Raw headlines to labels, with tokenization, best of three runs: all of train in a batch, and 2,000 singly."""
    texts, single_text_batches = (
        context.load_split(TITLES, "train").texts,
        [[text] for text in context.load_split(TITLES, "test", 2000).texts],
    )
    models = {model: context.train_model(TITLES, model, **settings).model for model, settings in SPEED_SETTINGS.items()}
    for name, model in models.items():
        model.save(context.temporary_directory / f"prediction-{name}")
    peer = models["C++ fastText"] = peers.FastText(_write_titles_file(context, "pretokenized.txt"), 16, 5)
    peer.model.save_model(str(context.temporary_directory / "prediction-C++ fastText"))
    batch_timings = measure_best_seconds(*(partial(model.predict, texts) for model in models.values()))
    single_timings = measure_best_seconds(
        *(lambda model=model: list(map(model.predict, single_text_batches)) for model in models.values())
    )
    for name, batch_seconds, single_seconds in zip(models, batch_timings, single_timings, strict=True):
        yield {
            "system": name,
            "texts/s": len(texts) / batch_seconds,
            "speed-up": batch_timings[-1] / batch_seconds,
            "one text, µs": 1e6 * single_seconds / len(single_text_batches),
            "on disk, MB": get_size_megabytes(context.temporary_directory / f"prediction-{name}"),
        }


def start_up(context: BenchmarkContext) -> Iterator[Row]:
    """The whole process, the best of five runs, with an `ngram` model of thucnews_titles."""
    model = context.temporary_directory / "start-up"
    context.train_model(TITLES, "ngram").model.save(model)
    commands = {"--help": ["--help"], "predict MODEL --text": ["predict", model, "--text", "央行宣布降准"]}
    for name, arguments in commands.items():
        usage = min(run_process(WENLEI_EXECUTABLE, *arguments) for _ in range(5))
        yield {"command": f"`wenlei {name}`", "seconds": usage.seconds, "peak MB": usage.peak_megabytes}


def scale(context: BenchmarkContext) -> Iterator[Row]:
    """`wenlei train --model ngram` with `--dev`, timed as a whole process.

    Each headline joins halves of two real headlines of one class, so rows are distinct and add new n-grams.
    """
    dataset, rng = context.load_split(TITLES, "train"), np.random.default_rng(0)
    original_rows = pl.DataFrame({"text": dataset.texts, "label": dataset.labels}).sort("label", maintain_order=True)
    _, starts, classes, sizes = np.unique(
        original_rows["label"].to_numpy(), return_index=True, return_inverse=True, return_counts=True
    )
    half = pl.col("text").str.len_chars() // 2
    halves = original_rows.select("label", head=pl.col("text").str.head(half), tail=pl.col("text").str.slice(half))
    context.train_model(TITLES, "ngram", row_count=1000)  # Numba compiles on the first run.
    for row_count in (size * (context.max_rows or 250_000) for size in (1, 2, 4)):
        head_rows = rng.integers(len(original_rows), size=row_count)
        tail_rows = starts[classes[head_rows]] + rng.integers(sizes[classes[head_rows]])
        file = context.temporary_directory / "headlines.jsonl"
        pl.DataFrame(
            {"text": halves["head"][head_rows] + halves["tail"][tail_rows], "label": original_rows["label"][head_rows]}
        ).write_ndjson(file)
        output, dev = context.temporary_directory / f"scale-{row_count}", context.get_split_path(TITLES, "dev")
        seconds, peak_megabytes = run_process(
            WENLEI_EXECUTABLE, "train", file, "-o", output, "--model", "ngram", "--dev", dev
        )
        yield {"rows": row_count, "seconds": seconds, "µs/row": 1e6 * seconds / row_count, "peak MB": peak_megabytes}


def _train_fasttext_from_file(read_file: Callable[[Path], pl.DataFrame], path: Path) -> peers.FastText:
    table = read_file(path)
    file = peers.write_fasttext_file(table["text"].to_list(), table["label"].to_list(), path.with_suffix(".txt"))
    return peers.FastText(file, 16, 5)


def _write_titles_file(context: BenchmarkContext, name: str) -> Path:
    dataset = context.load_split(TITLES, "train")
    return peers.write_fasttext_file(dataset.texts, dataset.labels, context.temporary_directory / name)


def _measure_multi_label_svm(context: BenchmarkContext, name: str) -> dict[str, list[float]]:
    from sklearn.metrics import f1_score

    train, test, needs_holdout = (
        context.load_split(name, "train"),
        context.load_split(name, "test"),
        not context.has_split(name, "dev"),
    )
    classes, order = find_classes(train), np.random.default_rng(0).permutation(len(train))
    dev, train = (
        map(train.take, np.split(order, [len(order) // 5]))
        if needs_holdout
        else (context.load_split(name, "dev"), train)
    )
    targets, dev_targets, test_targets = (
        get_task(dataset.task).encode_targets(dataset.labels, classes) for dataset in (train, dev, test)
    )
    return {
        f"SVM, {rule}": [
            100 * f1_score(test_targets, predict(test.texts), average=average, zero_division=0)
            for average in ("micro", "macro")
        ]
        for rule, predict in peers.train_multi_label_svm(
            train.texts, targets, dev.texts, dev_targets, refit=needs_holdout
        ).items()
    }
