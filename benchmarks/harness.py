"""Shared benchmark utilities: datasets, model cache, timing, memory measurement and table formatting."""

from __future__ import annotations

import json
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple, TypeVar

import numpy as np

import wenlei
from wenlei.data.dataset import Dataset
from wenlei.io.reader import read_dataset

Result = TypeVar("Result")
Row = dict[str, Any]

#: The CLI of the running Python environment.
WENLEI_EXECUTABLE = Path(sys.executable).with_name("wenlei")


class TrainingRun(NamedTuple):
    model: Any
    #: Reading, tokenizing, training and calibrating.
    seconds: float
    export_seconds: float


@dataclass(frozen=True)
class BenchmarkContext:
    data_directory: Path
    #: Deleted when the run ends.
    temporary_directory: Path
    cache_directory: Path
    seed_count: int = 3
    max_rows: int | None = None
    name_filter: Sequence[str] = ()
    #: Overrides for the settings of every wenlei model.
    settings: dict[str, Any] = field(default_factory=dict)

    def filter_names(self, *names: str) -> list[str]:
        """Return the ``names`` that ``--only`` selects, or all of them if it selects none."""
        return [name for name in names if name in self.name_filter] or list(names)

    def has_split(self, dataset_name: str, split: str) -> bool:
        return any((self.data_directory / dataset_name).glob(f"{split}.*"))

    def get_split_path(self, dataset_name: str, split: str) -> Path:
        if not self.has_split(dataset_name, split):
            raise SystemExit(f"{self.data_directory / dataset_name} has no {split} file.")
        return min((self.data_directory / dataset_name).glob(f"{split}.*"))

    def load_split(self, dataset_name: str, split: str, row_count: int | None = None) -> Dataset:
        """Load a split, or a seeded random sample of ``row_count`` rows."""
        dataset = read_dataset(self.get_split_path(dataset_name, split), keep_originals=False)
        row_count = min(limit for limit in (row_count, self.max_rows, len(dataset)) if limit)
        if row_count == len(dataset):
            return dataset
        return dataset.take(np.random.default_rng(0).permutation(len(dataset))[:row_count])

    def get_split_source(self, dataset_name: str, split: str, row_count: int | None = None) -> Path | Dataset | None:
        """Return the path of a split, so that reading is timed, or a sample if rows are limited. None if absent."""
        if not self.has_split(dataset_name, split):
            return None
        if row_count or self.max_rows:
            return self.load_split(dataset_name, split, row_count)
        return self.get_split_path(dataset_name, split)

    def train_model(
        self, dataset_name: str, model: str, row_count: int | None = None, cache: bool = False, **settings: Any
    ) -> TrainingRun:
        """Train a wenlei model, with the dev split if there is one. With ``cache``, save it to the cache."""
        train = self.get_split_source(dataset_name, "train", row_count)
        dev = self.get_split_source(dataset_name, "dev", row_count and row_count // 4)
        trained_model, seconds = time_call(
            lambda: wenlei.train(train, model=model, dev=dev, **settings | self.settings)
        )
        if cache:
            directory = self._get_model_path(dataset_name, model, row_count, settings)
            shutil.rmtree(directory, ignore_errors=True)
            trained_model.save(directory)
        export_seconds = trained_model.timings.get("export", 0.0)
        return TrainingRun(trained_model, seconds - export_seconds, export_seconds)

    def measure_mean_accuracy(self, dataset_name: str, model: str) -> float:
        """Return the test accuracy averaged over ``seed_count`` runs."""
        test = self.load_split(dataset_name, "test")
        return fmean(
            compute_score(self.train_model(dataset_name, model, seed=seed).model, test)
            for seed in range(self.seed_count)
        )

    def get_cached_model_path(
        self, dataset_name: str, model: str, row_count: int | None = None, **settings: Any
    ) -> Path:
        """Return the directory of the cached model, training it on a cache miss."""
        directory = self._get_model_path(dataset_name, model, row_count, settings)
        if not (directory / "model.json").exists():
            self.train_model(dataset_name, model, row_count, cache=True, **settings)
        return directory

    def get_cached_result(self, measure: Callable[[], Result], *names: str, **settings: Any) -> Result:
        """Return the cached JSON result of ``measure``. Never cache timings: they compare only within a run."""
        path = Path(f"{self.get_cache_path(*names, **settings)}.json")
        if not path.exists():
            path.write_text(json.dumps(measure()), encoding="utf-8")
        return json.loads(path.read_text(encoding="utf-8"))

    def get_cache_path(self, *names: str, **settings: Any) -> Path:
        settings["trial"] = self.max_rows
        parts = [*names, *(f"{key}={value}" for key, value in sorted(settings.items()) if value is not None)]
        return self.cache_directory / re.sub(r"[^\w=.-]", "_", "-".join(parts))

    def _get_model_path(self, dataset_name: str, model: str, row_count: int | None, settings: dict[str, Any]) -> Path:
        return self.get_cache_path(dataset_name, model, rows=row_count, **settings | self.settings)


def compute_score(model: Any, dataset: Dataset, metric: str = "accuracy") -> float:
    """Return ``metric`` as a percentage."""
    return 100 * wenlei.evaluate(model, dataset).to_dict()[metric]


def compute_accuracy(predicted: Iterable[Any], labels: Iterable[Any]) -> float:
    """Return the accuracy as a percentage. Labels are compared as strings."""
    return 100 * float(
        np.mean([str(prediction) == str(label) for prediction, label in zip(predicted, labels, strict=True)])
    )


def time_call(function: Callable[[], Result]) -> tuple[Result, float]:
    start = time.perf_counter()
    return function(), time.perf_counter() - start


def measure_best_seconds(*functions: Callable[[], Any], repeats: int = 3) -> list[float]:
    """Return each function's minimum time. Runs are interleaved, so that speed drift affects all equally."""
    return np.min([[time_call(function)[1] for function in functions] for _ in range(repeats)], axis=0).tolist()


class ProcessUsage(NamedTuple):
    seconds: float
    peak_megabytes: float


# A child process inherits its parent's peak memory, so a small intermediate process launches the command.
_MONITOR_SCRIPT = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def run_process(*command: str | Path) -> ProcessUsage:
    """Return the wall time and peak resident memory of ``command``. Raises if it fails."""
    seconds, max_rss = map(float, subprocess.check_output([sys.executable, "-c", _MONITOR_SCRIPT, *command]).split())
    return ProcessUsage(seconds, max_rss * (1 if sys.platform == "darwin" else 1024) / 1e6)


def get_size_megabytes(path: Path) -> float:
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file()) / 1e6


def format_markdown_table(rows: Sequence[Row]) -> str:
    """Format ``rows`` as one table with a column per key."""

    def format_cell(value: Any) -> str:
        if isinstance(value, bool) or not isinstance(value, int | float | np.number):
            return "" if value is None else str(value)
        omit_decimals = isinstance(value, int | np.integer) or abs(value) >= 1000
        if omit_decimals:
            return f"{value:,.0f}"
        return f"{value:.3f}" if abs(value) < 1 else f"{value:.2f}"

    columns = list(dict.fromkeys(key for row in rows for key in row))
    lines = [columns, ["---"] * len(columns), *([format_cell(row.get(key)) for key in columns] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
