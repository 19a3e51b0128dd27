"""Checking that a dataset matches the task of a model or of its training data."""

from __future__ import annotations

from wenlei.data.dataset import Dataset
from wenlei.errors import WenleiError
from wenlei.io.parsing.label_paths import convert_paths_to_hierarchy
from wenlei.io.parsing.labels import convert_labels_to_task
from wenlei.tasks import LabelSpace


def validate_dataset_for_task(dataset: Dataset, label_space: LabelSpace, *, has_pairs: bool) -> Dataset:
    """Return ``dataset`` with its labels converted to the task of ``label_space``.

    Raises:
        WenleiError: The labels belong to another task, or the presence of pairs differs from ``has_pairs``.
    """
    task = label_space.task
    dataset = convert_labels_to_task(dataset, task.name, label_space.classes)
    if dataset.task != task.name:
        raise WenleiError(
            f"{dataset.source} holds {dataset.task} data, but the model's task is {task.name}. "
            "Pass data in the layout of the training data, or select the labels with `label_column`."
        )
    if task.hierarchy is not None:
        dataset = convert_paths_to_hierarchy(dataset, task.hierarchy)
    if has_pairs and dataset.pairs is None:
        raise WenleiError(
            f"{dataset.source} holds single texts, but the model needs a {task.pair_description} for each text. "
            "Select it with `pair_column`."
        )
    if not has_pairs and dataset.pairs is not None:
        raise WenleiError(
            f"{dataset.source} holds text pairs, but the model takes single texts. "
            "Pass data in the layout of the training data, or select one column with `text_column`."
        )
    return dataset
