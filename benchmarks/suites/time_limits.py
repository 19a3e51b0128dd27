"""`auto` under a time limit on Chinese data. Run it on an idle machine, since the clock determines the results."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

import wenlei
from benchmarks.harness import BenchmarkContext, Row, compute_accuracy, compute_score, time_call
from benchmarks.suites.bert import CHINESE_ENCODER, TITLES
from wenlei.reports.charts import Axis, Point, draw_scatter_plot

_CHINESE_DATASETS = (TITLES, "massive_zh", "csl_titles", "chnsenticorp_hotel", "sogou_news")
_TIME_LIMITS = (30, 60, 300, 1200)
_TRAINER_BATCH_SIZE, _TIMED_STEP_COUNT = 16, 8
_CURVE_TEST_ROWS = 3000


def chinese(context: BenchmarkContext) -> Iterator[Row]:
    """The default `auto`, one run on each dataset, and its prediction-only copy. Test accuracy, %."""
    import torch

    for name in context.filter_names(*_CHINESE_DATASETS):
        test = context.load_split(name, "test")
        model, seconds, export_seconds = context.train_model(name, "auto")
        copy_directory = context.cache_directory / f"auto-{name}-prediction-only"
        model.save(copy_directory, overwrite=True, prediction_only=True)
        copy = wenlei.load(copy_directory)
        model.predict(test.texts[:8])  # Loads the graphs.
        predicted, prediction_seconds = time_call(partial(model.predict, test.texts))
        yield {
            "dataset": name,
            "ngram": compute_score(context.train_model(name, "ngram").model, test),
            "auto": compute_accuracy(predicted, test.labels),
            "seconds": seconds + export_seconds,
            "texts/s": len(test) / prediction_seconds,
            "MB": sum(map(len, model.files.values())) / 1e6,
            "prediction-only": compute_score(copy, test),
            "prediction-only MB": sum(map(len, copy.files.values())) / 1e6,
            "CPU": torch.backends.cpu.get_cpu_capability(),
        }


def curve(context: BenchmarkContext) -> Iterator[Row]:
    """thucnews_titles by time limit. Accuracy, %, on 3,000 test rows. The plot goes to `--keep`.

    `Trainer` fine-tunes bert-base-chinese with its best flags, on as many rows as its measured throughput allows in the
    limit. Its loading and tokenizing are not counted.
    """
    from benchmarks.peers.trainer import fine_tune, get_best_training_arguments

    train, test = context.load_split(TITLES, "train"), context.load_split(TITLES, "test", _CURVE_TEST_ROWS)
    train = train.take(np.random.default_rng(0).permutation(len(train)))
    arguments = get_best_training_arguments() | {"batch_size": _TRAINER_BATCH_SIZE, "num_train_epochs": 1}
    timing_rows = train.take(np.arange(min(len(train), _TIMED_STEP_COUNT * _TRAINER_BATCH_SIZE)))
    texts_per_second = fine_tune(timing_rows, CHINESE_ENCODER, **arguments).texts_per_second
    points = []
    for time_limit in _TIME_LIMITS:
        model, seconds, export_seconds = context.train_model(TITLES, "auto", time=time_limit)
        peer_rows = train.take(np.arange(min(len(train), int(time_limit * texts_per_second))))
        peer = fine_tune(peer_rows, CHINESE_ENCODER, **arguments)
        scores = {"auto": compute_score(model, test), "Trainer": compute_accuracy(peer.predict(test), test.labels)}
        points += [Point(f"{time_limit} s", time_limit, score / 100, system) for system, score in scores.items()]
        yield {"limit, s": time_limit, "auto, s": seconds + export_seconds, **scores}
    plot = draw_scatter_plot(points, Axis("Seconds", log=True), Axis("Accuracy on thucnews_titles", percent=True))
    (context.cache_directory / "time.svg").write_text(plot, encoding="utf-8")
