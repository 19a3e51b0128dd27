"""Data quality: ``audit`` against cleanlab, injected defects, scaling, and the gains from ``clean`` and ``match``."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np
import polars as pl
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.metrics import average_precision_score

import wenlei
from benchmarks.harness import WENLEI_EXECUTABLE, BenchmarkContext, Row, compute_accuracy, run_process, time_call
from benchmarks.peers.label_errors import compute_cleanlab_scores
from benchmarks.peers.linear import tokenize
from wenlei.data.dataset import Dataset
from wenlei.data_quality.checks.duplicates import find_duplicates

TITLES = "thucnews_titles"


def _to_table(dataset: Dataset) -> pl.DataFrame:
    return pl.DataFrame({"text": dataset.texts, "label": dataset.labels})


def _add_label_noise(dataset: Dataset, noise_type: str, seed: int = 0) -> tuple[Dataset, np.ndarray]:
    """Change 5 % of labels, to a "random" class or to the "similar" class with the nearest TF-IDF centroid."""
    classes, targets = np.unique(dataset.labels, return_inverse=True)
    rng = np.random.default_rng(seed)
    is_mislabeled = rng.permutation(len(dataset)) < 0.05 * len(dataset)
    noisy_targets = (targets + rng.integers(1, len(classes), len(dataset))) % len(classes)
    if noise_type == "similar":
        vectors = TfidfVectorizer(tokenizer=tokenize, token_pattern=None).fit_transform(dataset.texts)
        centroids = np.vstack([np.asarray(vectors[targets == label].mean(0)) for label in range(len(classes))])
        centroids /= np.linalg.norm(centroids, axis=1, keepdims=True)
        noisy_targets = (centroids @ centroids.T - 2 * np.eye(len(classes))).argmax(1)[targets]
    return replace(dataset, labels=classes[np.where(is_mislabeled, noisy_targets, targets)].tolist()), is_mislabeled


def _measure_cleanlab_precision(dataset: Dataset, is_mislabeled: np.ndarray) -> float:
    return max(
        average_precision_score(is_mislabeled, scores)
        for scores in compute_cleanlab_scores(dataset.texts, dataset.labels).values()
    )


def speed(context: BenchmarkContext) -> Iterator[Row]:
    """thucnews_titles with 5 % random label noise. wenlei's time is the full audit, including file input and output.

    cleanlab starts from texts in memory, ranks labels only, and is scored by the best of its three methods.
    """
    dataset, is_mislabeled = _add_label_noise(context.load_split(TITLES, "train"), "random")
    _to_table(dataset).write_csv(path := context.temporary_directory / "titles.csv")
    wenlei.audit(
        _to_table(dataset).sample(2000, seed=0, with_replacement=True), output=context.temporary_directory / "warm-up"
    )
    audit_result, wenlei_seconds = time_call(lambda: wenlei.audit(path, output=context.temporary_directory / "audit"))
    command_seconds = run_process(
        WENLEI_EXECUTABLE, "audit", path, "-o", context.temporary_directory / "command"
    ).seconds
    peer_precision, peer_seconds = time_call(lambda: _measure_cleanlab_precision(dataset, is_mislabeled))
    precision = average_precision_score(is_mislabeled, audit_result.label_scores)
    yield {
        "system": "wenlei.audit",
        "average precision": precision,
        "seconds": wenlei_seconds,
        "speed-up": peer_seconds / wenlei_seconds,
    }
    yield {
        "system": "the command, with start-up",
        "seconds": command_seconds,
        "speed-up": peer_seconds / command_seconds,
    }
    yield {"system": "cleanlab", "average precision": peer_precision, "seconds": peer_seconds}


def wrong_labels(context: BenchmarkContext) -> Iterator[Row]:
    """Average precision with 5 % label noise. cleanlab is scored by the best of its three methods."""
    noise_types = {TITLES: ["similar"], "chnsenticorp_hotel": ["random"]}
    for name in context.filter_names(TITLES, "ag_news", "chnsenticorp_hotel", "banking77"):
        for noise_type in noise_types.get(name, ["random", "similar"]):
            dataset, is_mislabeled = _add_label_noise(context.load_split(name, "train"), noise_type)
            peer_precision = context.get_cached_result(
                partial(_measure_cleanlab_precision, dataset, is_mislabeled), name, "cleanlab", noise_type
            )
            wenlei_scores, quick = (
                wenlei.audit(_to_table(dataset), quick=quick).label_scores for quick in (False, True)
            )
            yield {
                "dataset": name,
                "noise type": noise_type,
                "wenlei": average_precision_score(is_mislabeled, wenlei_scores),
                "wenlei --quick": average_precision_score(is_mislabeled, quick),
                "cleanlab": peer_precision,
            }


def _score_test_labels_with_cleanlab(train: Dataset, test: Dataset) -> list[float]:
    scores = compute_cleanlab_scores(train.texts + test.texts, train.labels + test.labels)
    return scores["self_confidence"][len(train) :].tolist()


def verified_errors(context: BenchmarkContext) -> Iterator[Row]:
    """The 82 errors that people verified in the 20newsgroups test set. Both systems use train and test.

    Only rows that confident learning had flagged were checked, so the list favors cleanlab.
    """
    train, test = context.load_split("20newsgroups", "train"), context.load_split("20newsgroups", "test")
    verified_rows = pl.read_ndjson(context.get_split_path("20newsgroups", "test_label_errors"))
    is_mislabeled = np.isin(test.row_numbers - 1, verified_rows.filter("is_error")["row"])
    peer_scores = context.get_cached_result(
        partial(_score_test_labels_with_cleanlab, train, test), "20newsgroups", "cleanlab"
    )
    wenlei_scores = wenlei.audit(_to_table(train), test=_to_table(test)).test_label_scores
    for system, scores in {"wenlei": wenlei_scores, "cleanlab": np.array(peer_scores)}.items():
        ranked = is_mislabeled[np.argsort(-scores)]
        top_k_counts = {f"in the top {k}": int(ranked[:k].sum()) for k in (100, 300)}
        yield {"system": system, "average precision": average_precision_score(is_mislabeled, scores)} | top_k_counts


def planted_patterns(context: BenchmarkContext) -> Iterator[Row]:
    """Inject a credit line into 95 % of one class and a final period into 95 % of another, each into 5 % of the rest.

    The flip rate is the % of test predictions that an added period changes. `clean` strips only those two patterns.
    """
    credits = {TITLES: ("（责任编辑：{}）", "。"), "ag_news": (" (Editing by {})", ".")}
    for name in context.filter_names(*credits):
        (credit, period), dataset, rng = credits[name], context.load_split(name, "train"), np.random.default_rng(0)
        given_names, family_names = (
            ("伟 芳 小军 静 丽华 强", "王 李 张 刘 欧阳") if name == TITLES else ("Ann Bo Carl Di", "Li Roe Oz")
        )
        names = [
            last + first if name == TITLES else f"{first} {last}"
            for last in family_names.split()
            for first in given_names.split()
        ]
        classes, texts = sorted(set(dataset.labels)), []
        for text, label in zip(dataset.texts, dataset.labels, strict=True):
            has_credit, has_period = (
                rng.random() < (0.95 if label == injected_class else 0.05) for injected_class in classes[:2]
            )
            texts.append(text.rstrip(".。 ") + credit.format(rng.choice(names)) * has_credit + period * has_period)
        rows = _to_table(replace(dataset, texts=texts))
        audit_result = wenlei.audit(rows)
        row: Row = {"dataset": name}
        patterns = []
        for kind, substring in {"boilerplate": credit.format(names[0]), "shortcuts": period}.items():
            pattern_matches = [
                re.sub(item["pattern"], "", f"x{substring}").strip() == "x" for item in getattr(audit_result, kind)
            ]
            row[f"rank in {kind}"] = pattern_matches.index(True) + 1
            patterns.append(getattr(audit_result, kind)[pattern_matches.index(True)]["pattern"])
        cleaned = wenlei.clean(rows, strip=patterns)
        test = [text.rstrip(".。 ") for text in context.load_split(name, "test").texts]
        runs = {"before": (rows, []), "cleaned": (cleaned.table, []), "with --config": (cleaned.table, patterns)}
        for stage, (table, strip) in runs.items():
            model = wenlei.train(table, model="ngram", strip=strip)
            row[f"flip rate {stage}"] = 100 - compute_accuracy(
                model.predict(test), model.predict([text + period for text in test])
            )
        yield row


def real_boilerplate(context: BenchmarkContext) -> Iterator[Row]:
    """The 12 highest-ranked boilerplate patterns in unmodified sogou_news."""
    source = context.get_split_source("sogou_news", "train")
    if isinstance(source, Dataset):  # A sample from --rows. `audit` takes only a file or a frame.
        source = _to_table(source)
    for item in wenlei.audit(source).boilerplate[:12]:
        yield {"rows": item["rows"], "example": " ".join(item["examples"][0].split())[:40]}


def near_duplicates(context: BenchmarkContext) -> Iterator[Row]:
    """Recall of pairs with a trigram Jaccard of 0.8 or more, by brute force on a sample, when all rows are searched.

    Half of the sample rows are duplicated with one to four characters or words changed.
    """
    for name, size in ((TITLES, 6000), ("chnsenticorp_hotel", 2000), ("ag_news", 2000)):
        texts, rng = context.load_split(name, "train").texts, np.random.default_rng(0)
        texts = [" ".join(re.findall(r"[^\W_]+", text.lower())) for text in rng.permutation(np.array(texts, object))]
        edited = []
        for text in texts[: size // 2]:
            text_tokens = tokenize(text)
            for index in rng.integers(len(text_tokens), size=rng.integers(1, 5)) if text_tokens else ():
                text_tokens[index] = rng.choice(text_tokens)
            edited.append(" ".join(text_tokens))
        texts = edited + texts
        sample = [text.replace(" ", "") for text in texts[: size + len(edited)]]
        trigrams = CountVectorizer(analyzer="char", ngram_range=(3, 3), binary=True).fit_transform(sample)
        intersections, sizes = (trigrams @ trigrams.T).tocoo(), trigrams.getnnz(1)
        first_rows, second_rows = intersections.row, intersections.col
        is_near_duplicate = (first_rows < second_rows) & (
            intersections.data >= 0.8 * (sizes[first_rows] + sizes[second_rows] - intersections.data)
        )
        is_near_duplicate &= intersections.data < np.maximum(sizes[first_rows], sizes[second_rows])
        groups = find_duplicates(texts).near
        yield {
            "dataset": name,
            "pairs": is_near_duplicate.sum(),
            "recall": (groups[first_rows[is_near_duplicate]] == groups[second_rows[is_near_duplicate]]).mean(),
        }


def million(context: BenchmarkContext) -> Iterator[Row]:
    """The `audit` command on 1M headlines, each spliced from two of one class, with 5 % label noise."""
    titles, size = _to_table(context.load_split(TITLES, "train")), context.max_rows or 10**6
    rows = titles.sample(size, seed=0, with_replacement=True)
    suffix = pl.col("text").shuffle(1).over("label").str.slice(10)
    label = pl.when(pl.int_range(size) % 20 == 0).then(pl.col("label").shuffle(2)).otherwise("label")
    rows.select(text=pl.col("text").str.head(10) + suffix, label=label).write_csv(
        path := context.temporary_directory / "million.csv"
    )
    usage = run_process(WENLEI_EXECUTABLE, "audit", path, "-o", context.temporary_directory / "million")
    yield {"rows": size, "seconds": usage.seconds, "peak MB": usage.peak_megabytes}


def _measure_test_accuracy(context: BenchmarkContext, table: pl.DataFrame, test: Dataset, **options: Any) -> float:
    models = (wenlei.train(table, model="ngram", seed=seed, **options) for seed in range(context.seed_count))
    return fmean(compute_accuracy(model.predict(test.texts), test.labels) for model in models)


def fixing(context: BenchmarkContext) -> Iterator[Row]:
    """`ngram` test accuracy, %, with 5 % label noise, and after each strategy for the flagged rows."""
    for name in context.filter_names(TITLES, "ag_news", "banking77"):
        original, test = context.load_split(name, "train"), context.load_split(name, "test")
        rows = _to_table(_add_label_noise(original, "random")[0])
        review = wenlei.audit(rows).review.filter(finding="wrong label")
        reviews = {
            "suggestions accepted": review.with_columns(decision=pl.lit("accept")),
            "dropped": review.with_columns(decision=pl.lit("drop")),
            "relabeled correctly": review.with_columns(new_label=pl.Series(original.labels).gather(review["row"] - 1)),
        }
        tables = {"unmodified": rows} | {
            strategy: wenlei.clean(rows, decisions).table for strategy, decisions in reviews.items()
        }
        scores = {
            strategy: _measure_test_accuracy(context, table, test)
            for strategy, table in (tables | {"no errors": _to_table(original)}).items()
        }
        yield {"dataset": name, "flagged": len(review)} | scores


def matching(context: BenchmarkContext) -> Iterator[Row]:
    """`ngram` accuracy on the target test set, %, when trained on source rows. `match` uses the target dev texts."""
    hotel = "chnsenticorp_hotel"
    html_texts = [f"<p>{' '.join(text)}</p>" for text in context.load_split(hotel, "train").texts]
    articles = context.load_split("sogou_news", "train")
    label_mapping = {"sports": "sports", "finance": "finance", "it": "science"}
    short_reviews = {split: context.load_split(hotel, split) for split in ("dev", "test")}
    short_reviews = {
        split: dataset.take(np.flatnonzero([len(text) < 60 for text in dataset.texts]))
        for split, dataset in short_reviews.items()
    }
    titles = {split: context.load_split(TITLES, split) for split in ("dev", "test")}
    titles = {
        split: dataset.take(np.flatnonzero(np.isin(dataset.labels, [*label_mapping.values()])))
        for split, dataset in titles.items()
    }
    scenarios = {
        "all reviews, with markup and spaces → short reviews": (
            _to_table(context.load_split(hotel, "train")).with_columns(text=pl.Series(html_texts)),
            short_reviews,
        ),
        "articles → headlines": (
            _to_table(articles)
            .filter(pl.col("label").is_in(list(label_mapping)))
            .with_columns(pl.col("label").replace(label_mapping)),
            titles,
        ),
    }
    for name, (source, target) in scenarios.items():
        row: Row = {"source → target": name, "unmodified": _measure_test_accuracy(context, source, target["test"])}
        for strategy in ("resampled", "weighted"):
            result = wenlei.match(source, target["dev"].texts, weights=strategy == "weighted")
            row[strategy] = _measure_test_accuracy(
                context, result.table, target["test"], weight_column=result.weight_column
            )
            row |= {"AUC before": result.auc_before, f"AUC {strategy}": result.auc_after}
        yield row
