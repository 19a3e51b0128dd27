"""Every operation on inputs that each differ from a base in one dimension. ``--only`` takes operations, models, inputs.

The base is 20,000 sentences of sogou_news in two classes. `long` joins them into texts of 40 sentences, `English` uses
20newsgroups, and `1,000 classes` labels each sentence by its article. Encoders have one layer and 1/100 of the rows, at
least 20 and two per class. Networks train for one epoch. To limit each cell to about a minute, `rcnn`, `han`,
`pretrain` and `distill dpcnn` use 1/4 of the rows, and `reformer` 1/40.
"""

from __future__ import annotations

import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

import wenlei
from benchmarks.harness import WENLEI_EXECUTABLE, BenchmarkContext, Row, run_process, time_call
from benchmarks.peers.linear import train_svm
from benchmarks.suites.bert import CHINESE_ENCODER, ENGLISH_ENCODER
from wenlei.registry import MODELS
from wenlei.text.sentences import find_sentence_spans


class InputSpec(NamedTuple):
    row_count: int = 20_000
    corpus: str = "sogou_news"
    sentences_per_text: int = 1
    class_count: int = 2


INPUTS = {
    "200": InputSpec(row_count=200),
    "20,000": InputSpec(),
    "200,000": InputSpec(row_count=200_000),
    "English": InputSpec(corpus="20newsgroups"),
    "long": InputSpec(row_count=500, sentences_per_text=40),
    "1,000 classes": InputSpec(class_count=1000),
}
_ENCODERS = ("bert", "bert-han", "longformer")
_LINEAR = ("ngram", "fasttext")


class Invocation(NamedTuple):
    """One operation with its arguments, runnable through the Python API or the CLI."""

    operation: str
    arguments: list[Any]
    options: dict[str, Any]
    settings: dict[str, Any] = {}  # noqa: RUF012 - a field's default

    def run(self) -> Any:
        return getattr(wenlei, self.operation)(*self.arguments, **self.options, **self.settings)

    @property
    def command(self) -> list[str]:
        arguments = [argument for item in self.arguments for argument in (item if isinstance(item, list) else [item])]
        options = [argument for key, value in self.options.items() for argument in (f"--{key}", value)]
        settings = [argument for key, value in self.settings.items() for argument in ("--set", f"{key}={value}")]
        return list(map(str, [WENLEI_EXECUTABLE, self.operation, *arguments, *options, *settings]))


def python(context: BenchmarkContext) -> Iterator[Row]:
    """Seconds in a warm process, from a CSV file to the result, saved.

    `Classifier` and its peer, the SVM, fit and predict on lists. `explain` uses a tenth of the texts.
    """
    inputs = context.filter_names(*INPUTS)
    for operation, model in _list_operations(context, "Classifier", "explain", "SVM"):
        _create_callable(context, operation, model, INPUTS["200"])()
        yield {"operation": f"{operation} {model}"} | {
            name: time_call(_create_callable(context, operation, model, INPUTS[name]))[1] for name in inputs
        }


def commands(context: BenchmarkContext) -> Iterator[Row]:
    """Seconds and peak memory of the whole process, and how both grow from 20,000 rows to 200,000."""
    for operation, model in _list_operations(context):
        tiny, base, large = (
            run_process(*_create_invocation(context, operation, model, INPUTS[name]).command)
            for name in list(INPUTS)[:3]
        )
        yield {
            "operation": f"{operation} {model}",
            "200": tiny.seconds,
            "20,000": base.seconds,
            "200,000": large.seconds,
            "peak MB": round(large.peak_megabytes),
            "time ratio": large.seconds / base.seconds,
            "memory ratio": large.peak_megabytes / base.peak_megabytes,
        }


def _list_operations(context: BenchmarkContext, *extra_operations: str) -> list[tuple[str, str]]:
    """Return (operation, model) pairs. Other operations than train and predict need only one model per family."""
    operations = [(operation, model) for model in MODELS if model != "auto" for operation in ("train", "predict")]
    operations += [(operation, model) for operation in ("evaluate", "stress") for model in ("ngram", "dpcnn", "bert")]
    operations += [("distill", "ngram"), ("distill", "dpcnn"), ("pretrain", "bert"), ("audit", "ngram")]
    operations += [
        (operation, "") for operation in ("combine", "clean", "split", "match", "augment", *extra_operations)
    ]
    return [pair for pair in operations if set(pair) & set(context.name_filter)] or operations


def _create_callable(context: BenchmarkContext, operation: str, model: str, spec: InputSpec) -> Callable[[], Any]:
    if model or operation in ("combine", "clean", "split", "match", "augment"):
        return _create_invocation(context, operation, model, spec).run
    texts, labels = (column.to_list() for column in pl.read_csv(_get_input_file(context, spec)))
    if operation == "Classifier":
        return lambda: wenlei.Classifier().fit(texts, labels).predict(texts)
    if operation == "explain":
        return partial(wenlei.predict, _get_model_path(context, "ngram", spec), texts[: len(texts) // 10], explain=True)
    return lambda: train_svm(texts, labels).predict(texts)


def _create_invocation(context: BenchmarkContext, operation: str, model: str, spec: InputSpec) -> Invocation:
    is_expensive = operation == "pretrain" or (operation, model) == ("distill", "dpcnn")
    scaled_spec = _scale_input(spec._replace(row_count=spec.row_count // 4) if is_expensive else spec, model)
    train_file, test_file, directory = (
        _get_input_file(context, scaled_spec),
        _get_input_file(context, scaled_spec, "test"),
        context.temporary_directory / "output",
    )
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir()
    table_option, output = {"output": directory / "rows.csv"}, {"output": directory / "saved"}
    match operation:
        case "train":
            shutil.rmtree(model_directory := _get_temporary_path(context, model, spec), ignore_errors=True)
            return Invocation(
                operation, [train_file], {"model": model, "output": model_directory}, _get_settings(model, spec)
            )
        case "predict":
            return Invocation(operation, [_get_model_path(context, model, spec), test_file], table_option)
        case "evaluate" | "stress":
            return Invocation(
                operation, [_get_model_path(context, model, spec), test_file], {"report": directory / "report.html"}
            )
        case "distill":
            options = {
                "teacher": _get_model_path(context, "fasttext", spec),
                "model": model,
                "dev": _get_dev_file(context, spec),
            }
            return Invocation(operation, [train_file], options | output, _get_settings(model, spec))
        case "pretrain":
            return Invocation(operation, [train_file], output, _get_settings(model, spec))
        case "combine":
            return Invocation(
                operation,
                [[_get_model_path(context, name, spec) for name in _LINEAR]],
                {"dev": _get_dev_file(context, spec)} | output,
            )
        case "audit":
            return Invocation(operation, [train_file], {"output": _get_temporary_path(context, "audit", spec)})
        case "clean":
            if not (review := _get_temporary_path(context, "audit", spec) / "review.csv").exists():
                wenlei.audit(train_file, output=review.parent)
            return Invocation(operation, [train_file], {"review": review, "accept": "duplicate"} | table_option)
        case "match":
            return Invocation(operation, [train_file], {"like": _get_dev_file(context, spec)} | table_option)
    return Invocation(operation, [train_file], output if operation == "split" else table_option)


def _get_settings(model: str, spec: InputSpec) -> dict[str, Any]:
    encoder = {"encoder": CHINESE_ENCODER if spec.corpus == "sogou_news" else ENGLISH_ENCODER, "layers": 1}
    return {} if model in _LINEAR else {"epochs": 1} | (encoder if model in _ENCODERS else {})


def _scale_input(spec: InputSpec, model: str) -> InputSpec:
    divisor = 100 if model in _ENCODERS else {"rcnn": 4, "han": 4, "reformer": 40}.get(model, 1)
    return spec._replace(row_count=max(spec.row_count // divisor, 20, 2 * spec.class_count))


def _get_temporary_path(context: BenchmarkContext, name: str, spec: InputSpec) -> Path:
    return context.temporary_directory / "-".join(map(str, (name, *spec)))


def _get_model_path(context: BenchmarkContext, model: str, spec: InputSpec) -> Path:
    if not (directory := _get_temporary_path(context, model, spec)).exists():
        wenlei.train(
            _get_input_file(context, _scale_input(spec, model)), model, output=directory, **_get_settings(model, spec)
        )
    return directory


def _get_dev_file(context: BenchmarkContext, spec: InputSpec) -> Path:
    return _get_input_file(context, spec._replace(row_count=spec.row_count // 10), "dev")


def _get_input_file(context: BenchmarkContext, spec: InputSpec, split: str = "train") -> Path:
    """Generate the split on first use. Each sentence joins two halves from one class, so that rows are distinct."""
    if (file := _get_temporary_path(context, split, spec).with_suffix(".csv")).exists():
        return file
    corpus, rng = context.load_split(spec.corpus, "train"), np.random.default_rng(list(split.encode()))
    articles = [(text, label) for text, label in zip(corpus.texts, corpus.labels, strict=True) if len(text) > 600]
    topics, pools = sorted(set(corpus.labels)), [[] for _ in range(spec.class_count)]
    for article_index, (text, label) in enumerate(articles):
        spans = find_sentence_spans(text := " ".join(text.split()))
        pool = pools[(topics.index(label) if spec.class_count == 2 else article_index) % spec.class_count]
        pool += [text[start:end][:200] for start, end in spans]

    def generate_sentence(pool: list[str]) -> str:
        first, second = (pool[index] for index in rng.integers(len(pool), size=2))
        return first[: len(first) // 2 + 1] + second[len(second) // 2 :]

    labels = rng.permutation(spec.row_count) % spec.class_count
    texts = [" ".join(generate_sentence(pools[label]) for _ in range(spec.sentences_per_text)) for label in labels]
    pl.DataFrame({"text": texts, "label": [f"class {label}" for label in labels]}).write_csv(file)
    return file
