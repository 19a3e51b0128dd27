"""The ``split`` command."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import Unpack

import numpy as np

from wenlei.augmentation.provenance import drop_augmented_rows, find_augmented_rows, find_parent_rows
from wenlei.data.dataset import Dataset
from wenlei.data_quality.checks.duplicates import find_duplicates
from wenlei.data_quality.results import Split
from wenlei.data_quality.split_strategies import (
    compute_group_end_times,
    encode_groups,
    shuffle_groups,
    split_in_order,
    split_stratified,
)
from wenlei.errors import WenleiError
from wenlei.io.detection.columns import resolve_column
from wenlei.io.parsing.timestamps import parse_times
from wenlei.io.read_options import ReadOptions
from wenlei.io.reader import Source, read_dataset
from wenlei.io.source_table import get_table, take_originals
from wenlei.io.writer import validate_table_path, write_table
from wenlei.tasks import find_classes, get_task
from wenlei.utils.atomic_write import AnyPath

logger = logging.getLogger(__name__)

_WRITABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".json", ".parquet", ".xlsx")
_SUFFIX_SUBSTITUTES = {".ndjson": ".jsonl", ".arrow": ".parquet", ".feather": ".parquet"}
_FILE_STEMS = {"train": "train", "dev": "dev", "online": "test_online", "ability": "test_ability"}


def split(
    data: Source,
    output: AnyPath | None = None,
    *,
    group: str | None = None,
    by: str | None = None,
    time_format: str | None = None,
    dev: float = 0.1,
    test: float = 0.1,
    balance: bool = False,
    format: str | None = None,
    seed: int = 0,
    overwrite: bool = False,
    **read_options: Unpack[ReadOptions],
) -> Split:
    """Split data into a training set, a validation set and two test sets, keeping the columns and the row order.

    The online test set has the original distribution, including duplicates, and estimates production accuracy. The
    ability test set is deduplicated and disjoint from the training set, and measures generalization.

    Args:
        data: A path, a list of dicts, a pandas or Polars frame, or a Hugging Face dataset.
        output: A directory for ``train``, ``dev``, ``test_online`` and ``test_ability``. If None, nothing is written.
        group: A column, such as a user id. Rows with the same value are assigned to the same set.
        by: A timestamp column. The latest rows become the test sets, and the preceding rows the validation set.
        time_format: The strftime format of ``by``, such as ``"%y/%m/%d"``. Required only for ambiguous dates.
        dev: The fraction of rows in the validation set.
        test: The fraction of rows in the online set, and of distinct texts in the ability set.
        balance: Give the ability set about the same number of rows for each class.
        format: The file extension. If None, that of ``data``; failing that, ``csv`` for single-label data and
            ``jsonl`` for other tasks.
        seed: The random seed.
        overwrite: Replace existing output files.
        **read_options: Read options, such as ``text_column``.

    Returns:
        The four sets, as Polars frames.

    Raises:
        WenleiError: If the fractions are invalid, the data is too small, or an output file exists.

    Example:
        >>> rows = [{"text": f"text {index}", "label": index % 2} for index in range(100)]
        >>> len(split(rows).online)
        10
    """
    if not (dev >= 0 and test > 0 and dev + 2 * test < 1):
        raise WenleiError(
            f"`dev={dev}` and `test={test}` must satisfy dev >= 0, test > 0 and dev + 2 * test < 1, because there "
            "are two test sets. Pass fractions such as 0.1."
        )
    if time_format is not None and by is None:
        raise WenleiError("`time_format` is the format of a timestamp column. Pass that column's name as `by`.")
    full_dataset = read_dataset(data, **read_options)
    dataset = drop_augmented_rows(full_dataset)
    table = get_table(dataset)
    paths = {} if output is None else _get_output_paths(Path(output).expanduser(), data, dataset, format, overwrite)

    task = get_task(dataset.task)
    rng = np.random.default_rng(seed)
    cluster_ids = find_duplicates(dataset.texts, None if task.has_queries else dataset.pairs).near
    strata = task.compute_strata(task.encode_targets(dataset.labels or [], find_classes(dataset)))
    group_ids = cluster_ids if task.has_queries else None  # Questions about one passage stay together.
    if group is not None:
        group_ids = encode_groups(table[resolve_column(group, table, dataset.source)])
    if by is not None:
        times = parse_times(table[resolve_column(by, table, dataset.source)], dataset, time_format)
        sort_keys = times if group_ids is None else compute_group_end_times(group_ids, times)
        masks = split_in_order(sort_keys, cluster_ids, strata, dev, test, balance, rng)
    elif group_ids is not None:
        masks = split_in_order(shuffle_groups(group_ids, test, rng), cluster_ids, strata, dev, test, balance, rng)
    else:
        masks = split_stratified(cluster_ids, strata, dev, test, balance, rng)

    if not masks["train"].any() or not masks["online"].any():
        raise WenleiError(f"{dataset.source} has too few distinct rows, groups or times to split. Add more data.")
    if not masks["ability"].any():
        logger.warning("The ability set is empty, because too few texts differ from the training texts.")
    if missing_class_count := len(np.setdiff1d(strata, strata[masks["train"]])):
        logger.warning("%d class(es) have no row in the training set.", missing_class_count)

    tables = {name: table.filter(mask) for name, mask in masks.items()}
    originals = {name: take_originals(dataset, mask) for name, mask in masks.items()}
    if dataset is not full_dataset:
        # An augmented row is kept only if its parent is in the training set, and is never held out.
        full_table = get_table(full_dataset)
        train_indices = np.flatnonzero(~find_augmented_rows(full_table))[masks["train"]]
        is_train = np.isin(find_parent_rows(full_table), train_indices)
        tables["train"] = full_table.filter(is_train)
        originals["train"] = take_originals(full_dataset, is_train)
    for name, path in paths.items():
        write_table(tables[name], path, originals=originals[name])
    held_out_count = int((masks["dev"] | masks["online"] | masks["ability"]).sum())
    return Split(
        **tables,
        online_seen=int(np.isin(cluster_ids[masks["online"]], cluster_ids[masks["train"]]).sum()),
        left_out=len(full_dataset) - len(tables["train"]) - held_out_count,
        files=paths,
    )


def _get_output_paths(
    output_directory: Path, source: Source, dataset: Dataset, extension: str | None, overwrite: bool
) -> dict[str, Path]:
    suffix = f".{extension.lstrip('.')}" if extension else _get_default_suffix(dataset)
    paths = {name: output_directory / f"{stem}{suffix}" for name, stem in _FILE_STEMS.items()}
    for path in paths.values():
        validate_table_path(path, inputs=[source])
        if path.exists() and not overwrite:
            raise WenleiError(f"{path} exists. Choose another `output`, or pass `overwrite=True` to replace it.")
    return paths


def _get_default_suffix(dataset: Dataset) -> str:
    source_suffix = Path(dataset.source.lower().removesuffix(".gz")).suffix
    if source_suffix in _WRITABLE_SUFFIXES:
        return source_suffix
    return _SUFFIX_SUBSTITUTES.get(source_suffix, ".csv" if get_task(dataset.task).is_single_label else ".jsonl")
