"""Reading the ``out_of_scope`` argument of ``train`` and ``evaluate``."""

from __future__ import annotations

import numpy as np

from wenlei.data.dataset import Dataset
from wenlei.errors import WenleiError
from wenlei.io.read_options import ReadOptions
from wenlei.io.reader import Source, read_unlabeled_dataset
from wenlei.task_names import CLASS_TASKS


def read_out_of_scope_dataset(source: Source, in_scope: Dataset, read_options: ReadOptions) -> Dataset:
    """Return the non-empty texts of ``source``, whose columns default to those of ``in_scope``. Labels are ignored."""
    if in_scope.task not in CLASS_TASKS:
        raise WenleiError(f"`out_of_scope` applies only to classification, but the task is {in_scope.task}.")
    dataset = read_unlabeled_dataset(source, in_scope, read_options)
    dataset = dataset.take(np.flatnonzero([bool(text.strip()) for text in dataset.texts]))
    if not len(dataset):
        raise WenleiError(f"`out_of_scope`: {dataset.source} has no texts.")
    return dataset
