"""``predict``: a table with the model's predictions appended as columns."""

from __future__ import annotations

import logging
import os
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from time import monotonic
from typing import NamedTuple, Unpack

import polars as pl

from wenlei.data.dataset import Dataset, is_pair
from wenlei.inference.model import Model, load
from wenlei.inference.prediction_table import PredictionTableBuilder
from wenlei.inference.serialization import MANIFEST_FILE
from wenlei.io.column_types import concatenate_tables
from wenlei.io.originals import OutputBatch
from wenlei.io.read_options import ReadOptions
from wenlei.io.reader import Source, read_batches
from wenlei.io.writer import write_batches
from wenlei.linear.base import LinearPredictor
from wenlei.utils.atomic_write import AnyPath
from wenlei.utils.parallel import Item, Result

logger = logging.getLogger(__name__)

#: Bounds the memory of a linear model's batch if it has thousands of classes.
_MAX_BATCH_PROBABILITIES = 2_000_000
#: One entry of the ``top`` column takes about as much memory as this many probabilities.
_PROBABILITIES_PER_TOP_ENTRY = 8
#: The batch size for networks and for explanations, small enough that output appears steadily.
_SLOW_BATCH_ROWS = 2048
#: Threads that run a linear model while the main thread reads and writes.
_LINEAR_WORKER_COUNT = 2
_LOG_INTERVAL_SECONDS = 30


class _InputBatch(NamedTuple):
    table: pl.DataFrame
    originals: pl.DataFrame | None
    texts: list[str]
    pairs: list[str] | None
    #: Maps each prediction column to a name that ``table`` does not use.
    output_names: dict[str, str]


def predict(
    model: AnyPath | Model,
    data: Source,
    output: AnyPath | None = None,
    top: int | None = None,
    explain: bool = False,
    *,
    min_score: float | None = None,
    max_out_of_scope: float | None = None,
    **read_options: Unpack[ReadOptions],
) -> pl.DataFrame | None:
    """Append the columns ``prediction`` and ``score`` to the rows of ``data``, keeping their order.

    No input column is replaced: if ``data`` has a ``score``, the model's is named ``wenlei_score``.

    Args:
        model: A Model, or its directory.
        data: A path, "-" for standard input, a list of texts or dicts, a frame, or a Hugging Face dataset.
        output: A file to stream the rows to, in the format of its extension.
        top: Add ``top``: this many of the most probable labels, with their scores.
        explain: Add ``explanation``: the spans that support or oppose the label.
        min_score: Predict no label whose probability is below this.
        max_out_of_scope: Predict no label for a text whose out-of-scope score is above this. 0.95 rejects about 5 %
            of ordinary texts. It adds the column ``out_of_scope``.
        **read_options: Options for reading the data, such as ``text_column``.

    Returns:
        A Polars frame, or None if ``output`` is set.

    Raises:
        WenleiError: If the data cannot be read, or ``top`` or ``explain`` is set for entities or answers.

    Example:
        >>> import wenlei
        >>> model = wenlei.train([{"text": "很干净", "label": "好"}, {"text": "坏了", "label": "差"}], model="ngram")
        >>> predict(model, [{"id": 7, "text": "干净"}]).select("id", "prediction").rows()
        [(7, '好')]
    """
    loaded_model = load(model).with_options(min_score=min_score, max_out_of_scope=max_out_of_scope)
    batches = (batch for batch, _ in predict_batches(loaded_model, data, top, explain, **read_options))
    if output is None:
        return concatenate_tables([batch.table for batch in batches])
    write_batches(batches, output, inputs=[data] if isinstance(model, Model) else [data, Path(model, MANIFEST_FILE)])
    return None


def predict_batches(
    model: Model, data: Source, top: int | None = None, explain: bool = False, **read_options: Unpack[ReadOptions]
) -> Iterator[tuple[OutputBatch, list[str]]]:
    """Yield the rows of ``predict`` in batches, each with its texts. The prediction columns are last."""
    if model.manifest.pairs and isinstance(data, list) and all(map(is_pair, data)):
        data = [dict(zip(("text", "text_pair"), row, strict=True)) for row in data]
        read_options = {"text_column": "text", "pair_column": "text_pair"}
    build_table = PredictionTableBuilder(model, top, explain)
    batch_size, worker_count = _SLOW_BATCH_ROWS, 0
    if isinstance(model.predictor, LinearPredictor) and not explain:
        class_count = model.label_space.class_count
        row_cost = class_count + _PROBABILITIES_PER_TOP_ENTRY * min(top or 0, class_count)
        batch_size = max(1, _MAX_BATCH_PROBABILITIES // row_cost)
        # Reading ahead from a pipe would delay each prediction until the next lines arrive.
        if isinstance(data, str | os.PathLike) and os.path.isfile(data):  # noqa: PTH113
            worker_count = _LINEAR_WORKER_COUNT

    def predict_batch(batch: _InputBatch) -> tuple[OutputBatch, list[str]]:
        predictions = build_table(batch.texts, batch.pairs).rename(batch.output_names)
        return OutputBatch(batch.table.hstack(predictions), batch.originals), batch.texts

    datasets = read_batches(data, default_columns=model.manifest.columns, **read_options)
    input_batches = _split_into_input_batches(datasets, batch_size, build_table.schema)
    row_count, last_log_time = 0, monotonic()
    for output_batch, texts in _map_in_background(predict_batch, input_batches, worker_count):
        yield output_batch, texts
        row_count += len(texts)
        if monotonic() - last_log_time > _LOG_INTERVAL_SECONDS and len(texts) > 1:
            last_log_time = monotonic()
            logger.info("Predicted %s rows.", f"{row_count:,}")


def _split_into_input_batches(
    datasets: Iterable[Dataset], batch_size: int, prediction_columns: Iterable[str]
) -> Iterator[_InputBatch]:
    output_names: dict[str, str] = {}
    for dataset in datasets:
        table = pl.DataFrame({"text": dataset.texts}, {"text": pl.String}) if dataset.table is None else dataset.table
        output_names = output_names or _resolve_name_conflicts(prediction_columns, table.columns, "wenlei_", "model")
        # In JSON, a column can first appear after the output names have been written.
        conflicts = [name for name in table.columns if name in output_names.values()]
        used_names = [*table.columns, *output_names.values()]
        table = table.rename(_resolve_name_conflicts(conflicts, used_names, "input_", "data"))
        for start in range(0, len(dataset) or 1, batch_size):  # An empty dataset still yields its columns.
            rows = slice(start, start + batch_size)
            originals = None if dataset.originals is None else dataset.originals[rows]
            pairs = dataset.pairs and dataset.pairs[rows]
            yield _InputBatch(table[rows], originals, dataset.texts[rows], pairs, output_names)


def _map_in_background(
    function: Callable[[Item], Result], items: Iterable[Item], worker_count: int
) -> Iterator[Result]:
    """Like ``map``, with up to ``worker_count`` calls running on other threads while this one iterates."""
    if not worker_count:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(worker_count) as executor:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(executor.submit(function, item))
            if len(pending) > worker_count:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def _resolve_name_conflicts(
    names: Iterable[str], used_names: Collection[str], prefix: str, owner: str
) -> dict[str, str]:
    """Map each name to an unused one by repeating ``prefix``. The warning says that the column is ``owner``'s."""
    new_names = {}
    for name in names:
        new_name = name
        while new_name in used_names:
            new_name = prefix + new_name
        if new_name != name:
            logger.warning("The data has a column %r too, so the %s's becomes %r.", name, owner, new_name)
        new_names[name] = new_name
    return new_names
