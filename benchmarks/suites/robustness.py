"""Flip rates with and without `robust`, the training techniques, and the speed of the edits."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from statistics import fmean, pstdev
from typing import Any

import numpy as np

import wenlei
from benchmarks.harness import BenchmarkContext, Row, compute_accuracy, measure_best_seconds, time_call
from benchmarks.peers.linear import FastText, write_fasttext_file
from wenlei.augmentation import word_lists
from wenlei.augmentation.edit_types import EDITS
from wenlei.augmentation.segmentation import HAN_SEQUENCE, PROTECTED, SegmentedText, get_segment_role
from wenlei.augmentation.transforms import TextAugmenter
from wenlei.data.dataset import Dataset
from wenlei.io.word_vectors import read_vectors
from wenlei.settings import DEFAULT_EDITS
from wenlei.text.function_words import FUNCTION_WORDS
from wenlei.workflows.stress import count_flips

TITLES = "thucnews_titles"
DATASETS = (TITLES, "chnsenticorp_hotel")
TECHNIQUES: dict[str, dict[str, Any]] = {
    "none": {},
    "augmentation": {"augment": True, "augment_check": False},
    "fgm": {"adversarial": "fgm"},
    "pgd": {"adversarial": "pgd"},
    "contrastive": {"contrastive": 0.2},
    "rdrop": {"rdrop": 1.0},
}

# No edit inserts these. The function word weights of `ngram` were selected with them, on validation data.
PUNCTUATION = "… ～ — · 、 / | ＊"
FILLERS = """
    说实话 说真的 实际上 事实上 基本上 顺便说 另外 当然 毕竟 总而言之 话又说回来 你知道 我觉得 换句话说 依我看
    哎呦 哇塞 哈哈 是呗 对啦
"""
# These share no character with the function words, so `robust` does not cover them in `ngram`.
UNSEEN_FILLERS = "欸 唔 噫 唷 啧啧 等等 云云 据悉 索性 横竖 干脆 拜托"
_INSERTIONS_PER_RATE = 10_000


def ngram(context: BenchmarkContext) -> Iterator[Row]:
    """Flip rate on test after one insertion, %, over 10,000 insertions per column. wenlei's is the mean over seeds.

    "mean flip rate" averages punctuation and fillers, none of which the built-in edits insert. Most of those fillers
    contain function words; "unseen fillers" share no character with them. "stop words" are the Chinese entries of
    zh_stopwords, except negations and numbers. C++ fastText uses dim 32, and the better on dev of 5 and 25 epochs.
    """
    for name in context.filter_names(*DATASETS):
        seeds = range(context.seed_count)
        runs = {
            system: [
                _measure_robustness(context, name, context.train_model(name, "ngram", seed=seed, robust=robust).model)
                for seed in seeds
            ]
            for system, robust in (("ngram", True), ("robust=false", False))
        }
        yield from _compare_systems(context, name, {system: _average_rows(rows) for system, rows in runs.items()})


def dpcnn(context: BenchmarkContext) -> Iterator[Row]:
    """The columns of `robustness.ngram`, for one run of `dpcnn` with and without `robust`. Models are cached."""
    for name in context.filter_names(*DATASETS):
        directories = {
            "dpcnn": context.get_cached_model_path(name, "dpcnn"),
            "robust=false": context.get_cached_model_path(name, "dpcnn", robust=False),
        }
        yield from _compare_systems(
            context,
            name,
            {key: _measure_robustness(context, name, wenlei.load(directory)) for key, directory in directories.items()},
        )


def forms(context: BenchmarkContext) -> Iterator[Row]:
    """`wenlei stress` of a default `ngram` on all of test: the flip rate of each edit, %."""
    results = {
        name: wenlei.stress(
            context.train_model(name, "ngram").model, context.load_split(name, "test"), rows=10_000
        ).edits
        for name in context.filter_names(*DATASETS, "sst2")
    }
    for edit in EDITS:
        rates = {name: result[edit].flip_rate for name, result in results.items()}
        yield {"edit": edit} | {name: rate and 100 * rate for name, rate in rates.items()}


def techniques(context: BenchmarkContext) -> Iterator[Row]:
    """`dpcnn` on part of thucnews_titles: mean ± deviation over seeds. ``--only`` takes techniques, 2000 and 20000.

    The flip rate is the mean of `robustness.ngram`. Time excludes export and the unaugmented comparison run.
    """
    context.train_model(
        TITLES, "dpcnn", 64, max_steps=2, augment=True, augment_check=False
    )  # imports, and Numba's cache
    for row_count in map(int, context.filter_names("2000", "20000")):
        for technique in context.filter_names(*TECHNIQUES):
            yield _measure_technique(context, "dpcnn", row_count, technique, context.seed_count)


def bert(context: BenchmarkContext) -> Iterator[Row]:
    """The columns of `robustness.techniques` for one run of bert-base-chinese on 2,000 rows, tested on 2,000."""
    for technique in [name for name in TECHNIQUES if name in context.name_filter] or ["none", "fgm"]:
        yield _measure_technique(context, "bert", 2000, technique, 1, 2000, encoder="google-bert/bert-base-chinese")


def fgm_step(context: BenchmarkContext) -> Iterator[Row]:
    """Step time of `dpcnn` at batch 128: a 120-step run minus a 20-step run, so that fixed costs cancel."""
    train, dev = context.load_split(TITLES, "train", 20_000), context.load_split(TITLES, "dev", 32)

    def measure_seconds(steps: int, adversarial: str) -> float:
        settings = {"max_steps": steps, "batch_size": 128, "patience": 1000, "adversarial": adversarial}
        model, elapsed_seconds = time_call(
            lambda: wenlei.train(train, model="dpcnn", dev=dev, **settings | context.settings)
        )
        return elapsed_seconds - model.timings["export"]

    measure_seconds(5, "fgm")
    baseline_seconds, fgm_seconds = (
        (measure_seconds(120, method) - measure_seconds(20, method)) / 100 for method in ("none", "fgm")
    )
    yield {
        "baseline step, ms": 1e3 * baseline_seconds,
        "FGM step, ms": 1e3 * fgm_seconds,
        "time ratio": fgm_seconds / baseline_seconds,
    }


def edits(context: BenchmarkContext) -> Iterator[Row]:
    """Throughput of each edit on raw test headlines, on one core, including word segmentation; best of three runs.

    The last row is `wenlei.augment` from file to table, including its cleaning, in augmented rows per second.
    """
    texts, augmenter = context.load_split(TITLES, "test").texts, TextAugmenter(edit_fraction=0.1)

    def edit_all(name: str) -> list[str]:
        return [augmenter.apply_edit(SegmentedText(text), name) for text in texts]

    for name, seconds in zip(EDITS, measure_best_seconds(*(partial(edit_all, name) for name in EDITS)), strict=True):
        yield {"edit": name, "texts/s": len(texts) / seconds}
    wenlei.augment(context.load_split(TITLES, "test", 200))
    result, seconds = time_call(partial(wenlei.augment, context.get_split_source(TITLES, "train")))
    yield {"edit": f"augment: {', '.join(DEFAULT_EDITS)}", "texts/s": result.to_dict()["copies"] / seconds}


def vectors(context: BenchmarkContext) -> Iterator[Row]:
    """Time to load 1 % of the words from a text file of 300-dimensional vectors, with a warm page cache."""
    vector_text = " ".join(f"{value:.6f}" for value in np.random.default_rng(0).standard_normal(300))
    words, path = (
        [f"词{index}" for index in range(context.max_rows or 350_000)],
        context.temporary_directory / "vectors.txt",
    )
    with path.open("w", encoding="utf-8") as file:
        file.writelines(f"{word} {vector_text}\n" for word in words)
    (seconds,) = measure_best_seconds(partial(read_vectors, path, set(words[::100]).__contains__), repeats=2)
    yield {"MB": path.stat().st_size / 1e6, "seconds": seconds}


def _measure_technique(
    context: BenchmarkContext,
    model: str,
    row_count: int,
    technique: str,
    seed_count: int,
    test_rows: int | None = None,
    **settings: Any,
) -> Row:
    test, runs = context.load_split(TITLES, "test", test_rows), []
    for seed in range(seed_count):
        trained = context.train_model(TITLES, model, row_count, seed=seed, **settings | TECHNIQUES[technique])
        flips = _measure_flip_rates(trained.model, test, {"fillers": FILLERS.split()}, attempt_count=1)
        runs.append(
            {"accuracy, %": flips["accuracy"], "flip rate, %": flips["mean flip rate"], "seconds": trained.seconds}
        )
    columns = {key: [run[key] for run in runs] for key in runs[0]}
    cells = {key: f"{fmean(values):.2f}" for key, values in columns.items()}
    if seed_count > 1:
        cells = {key: f"{cells[key]} ± {pstdev(values):.2f}" for key, values in columns.items()}
    return {"model": model, "rows": row_count, "technique": technique} | cells


def _measure_robustness(context: BenchmarkContext, name: str, model: Any) -> Row:
    assert not set(UNSEEN_FILLERS.replace(" ", "")) & set(FUNCTION_WORDS)
    list_paths = sorted((context.data_directory / "zh_stopwords").glob("*.txt"))
    entries = sorted({word for path in list_paths for word in path.read_text(encoding="utf-8").split()})
    stop_words = [word for word in entries if HAN_SEQUENCE.fullmatch(word) and get_segment_role(word) != PROTECTED]
    fillers = {"fillers": FILLERS.split(), "unseen fillers": UNSEEN_FILLERS.split(), "stop words": stop_words}
    test = context.load_split(name, "test")
    attempt_count = math.ceil((context.max_rows or _INSERTIONS_PER_RATE) / len(test))
    return _measure_flip_rates(model, test, fillers, attempt_count)


def _measure_flip_rates(model: Any, test: Dataset, fillers: dict[str, list[str]], attempt_count: int) -> Row:
    def measure_flip_rate(edit: str, words: list[str]) -> float:
        unlisted = [
            word for word in words if word not in (*word_lists.FILLERS.chinese, *word_lists.PUNCTUATION_MARKS.chinese)
        ]
        insertions = word_lists.WordsByLanguage(unlisted, unlisted)
        augmenter = TextAugmenter(fillers=insertions, punctuation=insertions)
        return 100 * count_flips(model, test, augmenter, [edit], attempt_count, None)[edit].flip_rate

    rates = {"punctuation": measure_flip_rate("punctuation", PUNCTUATION.split())}
    rates |= {column: measure_flip_rate("filler", words) for column, words in fillers.items() if words}
    mean_rate = (rates["punctuation"] + rates["fillers"]) / 2
    return {"accuracy": compute_accuracy(model.predict(test.texts), test.labels), "mean flip rate": mean_rate} | rates


def _compare_systems(context: BenchmarkContext, name: str, systems: dict[str, Row]) -> Iterator[Row]:
    """Yield a row per system, with the flip rate of the first (wenlei's default) relative to that system's."""
    systems["C++ fastText"] = context.get_cached_result(
        partial(_measure_fasttext_robustness, context, name), name, "c++-fasttext-flip-rates"
    )
    wenlei_row = next(iter(systems.values()))
    for system, row in systems.items():
        ratio = (
            None
            if row is wenlei_row or not row["mean flip rate"]
            else wenlei_row["mean flip rate"] / row["mean flip rate"]
        )
        yield {"dataset": name, "system": system} | row | {"wenlei / system": ratio}


def _measure_fasttext_robustness(context: BenchmarkContext, name: str) -> Row:
    train, dev = context.load_split(name, "train"), context.load_split(name, "dev")
    file = write_fasttext_file(train.texts, train.labels, context.temporary_directory / "fasttext.txt")
    models = (FastText(file, 32, epochs) for epochs in (5, 25))
    return _measure_robustness(
        context, name, max(models, key=lambda model: compute_accuracy(model.predict(dev.texts), dev.labels))
    )


def _average_rows(rows: list[Row]) -> Row:
    return {key: fmean(row[key] for row in rows) for key in rows[0]}
