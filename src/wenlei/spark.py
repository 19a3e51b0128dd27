"""A model as a Spark user-defined function."""

from __future__ import annotations

from collections.abc import Callable

import polars as pl
import pyarrow as pa
from pyspark.sql import Column, SparkSession
from pyspark.sql.functions import arrow_udf
from pyspark.sql.pandas.types import from_arrow_type, to_arrow_type

from wenlei.errors import WenleiError
from wenlei.inference.inputs import convert_to_texts
from wenlei.inference.model import Model, load
from wenlei.inference.prediction_table import PredictionTableBuilder
from wenlei.utils.atomic_write import AnyPath


def spark_udf(
    model: AnyPath | Model,
    *,
    score: bool = False,
    top: int | None = None,
    explain: bool = False,
    min_score: float | None = None,
    max_out_of_scope: float | None = None,
) -> Callable[..., Column]:
    """Create a Spark UDF that predicts a column of texts, with a second column if the model takes pairs.

    For a model of several text columns, pass them as one struct, such as ``struct("title", "body")``.

    Only the driver reads the model directory. The model is broadcast, and each Python worker loads it once.

    Args:
        model: A Model, or its directory.
        score: Add ``score``.
        top: Add ``top``: this many of the most probable labels, with their scores.
        explain: Add ``explanation``: the spans that support or oppose the label.
        min_score: Predict no label whose probability is below this.
        max_out_of_scope: Predict no label for a text whose out-of-scope score is above this. 0.95 rejects about 5 %
            of ordinary texts. A struct then has the field ``out_of_scope``.

    Returns:
        A UDF whose result is the prediction. With ``score``, ``top`` or ``explain``, the result is a struct of the
        columns that ``wenlei.predict`` adds.

    Raises:
        WenleiError: If there is no active session, or it is a Spark Connect session.

    Example:
        >>> frame.withColumn("prediction", spark_udf("models/news")("text"))  # doctest: +SKIP
    """
    model = load(model).with_options(min_score=min_score, max_out_of_scope=max_out_of_scope)
    build_table = PredictionTableBuilder(model, top, explain)
    text_columns = model.manifest.columns
    session = SparkSession.getActiveSession()
    if not hasattr(session, "sparkContext"):
        raise WenleiError("Start a SparkSession first. Spark Connect is not supported: it cannot broadcast the model.")
    broadcast = session.sparkContext.broadcast(build_table)
    returns_struct = bool(score or top or explain)

    def convert_to_arrow(table: pl.DataFrame) -> pa.Array:
        return (table.to_struct() if returns_struct else table["prediction"]).to_arrow()

    spark_type = from_arrow_type(convert_to_arrow(build_table([], None)).type)
    arrow_type = to_arrow_type(spark_type)

    def wenlei_predict(*columns: pa.Array) -> pa.Array:  # Spark uses this name for the result column.
        texts, *pair_columns = (convert_to_texts(column.to_pylist(), text_columns) for column in columns)
        if len(pair_columns) > 1:
            raise WenleiError(
                "Pass one column of texts, and at most one of pairs. Pass several text columns as a struct."
            )
        return convert_to_arrow(broadcast.value(texts, pair_columns[0] if pair_columns else None)).cast(arrow_type)

    return arrow_udf(wenlei_predict, spark_type)
