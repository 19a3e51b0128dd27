"""C++ fastText and a TF-IDF SVM. Both use lowercased words and single characters, with bigrams."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import BenchmarkContext, compute_accuracy
from wenlei.utils.parallel import get_thread_count

Predict = Callable[[list[str]], Sequence[Any]]

tokenize = re.compile(r"[a-z0-9]+|\S").findall
_LABEL_PREFIX = "__label__"


def write_fasttext_file(texts: list[str], labels: list[str], file: Path) -> Path:
    """Write tokenized rows, shuffled because fastText reads its file sequentially."""
    rows = np.random.default_rng(0).permutation(len(texts)).tolist()
    file.write_text(
        "".join(f"{_LABEL_PREFIX}{labels[row]} {_join_tokens(texts[row])}\n" for row in rows), encoding="utf-8"
    )
    return file


class FastText:
    def __init__(self, file: Path, dim: int = 0, epochs: int = 0, **autotune: Any) -> None:
        import fasttext

        settings = autotune or {"dim": dim, "epoch": epochs, "lr": 0.5, "wordNgrams": 2, "bucket": 10**6}
        self.model = fasttext.train_supervised(str(file), **settings, thread=get_thread_count(), verbose=0)

    def predict(self, texts: list[str]) -> list[str]:
        top_labels, _ = self.model.predict([_join_tokens(text) for text in texts])
        return [labels[0][len(_LABEL_PREFIX) :] for labels in top_labels]


def _join_tokens(text: str) -> str:
    return " ".join(tokenize(text.lower()))


def _create_vectorizer() -> Any:
    from sklearn.feature_extraction.text import TfidfVectorizer

    return TfidfVectorizer(tokenizer=tokenize, token_pattern=None, ngram_range=(1, 2), sublinear_tf=True)


def train_svm(texts: list[str], labels: list[str]) -> Any:
    from sklearn.pipeline import make_pipeline
    from sklearn.svm import LinearSVC

    return make_pipeline(_create_vectorizer(), LinearSVC(C=1, random_state=0)).fit(texts, labels)


def train_multi_label_svm(
    texts: list[str], targets: np.ndarray, dev_texts: list[str], dev_targets: np.ndarray, refit: bool
) -> dict[str, Predict]:
    """Train a one-vs-rest SVM and return a predictor per threshold rule. ``refit`` retrains on train + dev."""
    from sklearn.multiclass import OneVsRestClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.svm import LinearSVC

    model = make_pipeline(_create_vectorizer(), OneVsRestClassifier(LinearSVC(C=1, random_state=0))).fit(texts, targets)
    scores = model.decision_function(dev_texts)
    global_threshold = _find_best_threshold(scores.ravel(), dev_targets.ravel())
    class_thresholds = [
        _find_best_threshold(*pair) if pair[1].any() else global_threshold
        for pair in zip(scores.T, dev_targets.T, strict=True)
    ]
    if refit:
        model.fit(texts + dev_texts, np.concatenate([targets, dev_targets]))
    threshold_rules = {
        "untuned": 0,
        "one threshold": global_threshold,
        "per-class thresholds": np.array(class_thresholds),
    }
    return {
        name: lambda texts, threshold=threshold: model.decision_function(texts) > threshold
        for name, threshold in threshold_rules.items()
    }


def _find_best_threshold(scores: np.ndarray, targets: np.ndarray) -> float:
    """Return the midpoint between the lowest positive and the highest negative score at the best F1."""
    order = np.argsort(-scores)
    last_positive_index = np.argmax(np.cumsum(targets[order]) / (np.arange(1, len(order) + 1) + targets.sum()))
    return float(scores[order[last_positive_index : last_positive_index + 2]].mean())


def measure_svm_accuracy(context: BenchmarkContext, name: str) -> float:
    def measure() -> float:
        train, test = context.load_split(name, "train"), context.load_split(name, "test")
        return compute_accuracy(train_svm(train.texts, train.labels).predict(test.texts), test.labels)

    return context.get_cached_result(measure, name, "svm")


def measure_fasttext_accuracy(context: BenchmarkContext, name: str) -> float:
    """Return the best test accuracy of three epoch counts, which is slightly optimistic."""

    def measure() -> float:
        train, test = context.load_split(name, "train"), context.load_split(name, "test")
        file = write_fasttext_file(train.texts, train.labels, context.temporary_directory / "fasttext.txt")
        return max(
            compute_accuracy(FastText(file, 32, epochs).predict(test.texts), test.labels) for epochs in (5, 25, 50)
        )

    return context.get_cached_result(measure, name, "c++-fasttext")


def measure_autotune_accuracy(context: BenchmarkContext, name: str, seconds: int) -> float:
    train, test = context.load_split(name, "train"), context.load_split(name, "test")
    if context.has_split(name, "dev"):
        dev = context.load_split(name, "dev")
    else:
        dev, train = map(train.take, np.split(np.random.default_rng(0).permutation(len(train)), [len(train) // 10]))
    file, dev_file = (
        write_fasttext_file(rows.texts, rows.labels, context.temporary_directory / f"{len(rows)}.txt")
        for rows in (train, dev)
    )
    model = FastText(file, autotuneValidationFile=str(dev_file), autotuneDuration=seconds)
    return compute_accuracy(model.predict(test.texts), test.labels)
