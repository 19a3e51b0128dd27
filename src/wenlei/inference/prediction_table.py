"""Predictions as a typed Polars frame, for files and for Spark."""

from __future__ import annotations

from collections.abc import Collection
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin

import polars as pl
from typing_extensions import get_type_hints

from wenlei.data.dataset import Label
from wenlei.inference.model import Model
from wenlei.inference.prediction_output import Ranking, compute_prediction_columns, get_output_schema
from wenlei.io.json_values import encode_json
from wenlei.tasks.outputs import Explanation

_SCALAR_DTYPES = {str: pl.String(), int: pl.Int64(), float: pl.Float64()}


class PredictionTableBuilder:
    """Predicts batches of texts. The schema depends only on the model, so it is the same for every batch."""

    def __init__(self, model: Model, top: int | None = None, explain: bool = False) -> None:
        self._model = model
        self._top = top
        self._explain = explain
        output_schema = get_output_schema(model, top, explain)
        label_dtype = pl.Series(model.classes_, strict=False).dtype
        absent_fields: Collection[str] = ()
        if explain:  # Only models with sentence attention have every field.
            sample = model.explain("A. B.", "A" if model.manifest.pairs else None)
            absent_fields = Explanation.__optional_keys__ - sample.keys()
        self.schema = pl.Schema(
            {name: _convert_to_dtype(cell, label_dtype, absent_fields) for name, cell in output_schema.items()}
        )

    def __call__(self, texts: list[str], pairs: list[str] | None) -> pl.DataFrame:
        if not texts:
            return self.schema.to_frame()
        columns = compute_prediction_columns(self._model, texts, pairs, self._top, self._explain)
        return pl.DataFrame([_build_series(name, values, self.schema[name]) for name, values in columns.items()])


def _convert_to_dtype(annotation: Any, label_dtype: pl.DataType, absent_fields: Collection[str]) -> pl.DataType:
    """Convert a scalar, ``Label``, optional, list or TypedDict annotation to a Polars type."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        alternatives = set(arguments) - {NoneType}  # Every Polars type is nullable.
        if alternatives == set(get_args(Label)):
            return label_dtype
        (alternative,) = alternatives
        return _convert_to_dtype(alternative, label_dtype, absent_fields)
    if origin is list:
        return pl.List(_convert_to_dtype(arguments[0], label_dtype, absent_fields))
    if annotation in _SCALAR_DTYPES:
        return _SCALAR_DTYPES[annotation]
    fields = {name: field for name, field in get_type_hints(annotation).items() if name not in absent_fields}
    return pl.Struct({name: _convert_to_dtype(field, label_dtype, absent_fields) for name, field in fields.items()})


def _build_series(name: str, values: Any, dtype: Any) -> pl.Series:
    if isinstance(values, Ranking):
        fields = {"label": values.labels.ravel().tolist(), "score": values.scores.ravel()}
        flat_series = pl.DataFrame(fields, dtype.inner.to_schema(), strict=False).to_struct(name)
        return flat_series.reshape(values.scores.shape).arr.to_list()
    if dtype.is_nested():  # Polars builds nested values far faster from JSON than from Python objects.
        return pl.Series(name, [encode_json(values)]).str.json_decode(pl.List(dtype))[0].alias(name)
    return pl.Series(name, values, dtype, strict=False)
