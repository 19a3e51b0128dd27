"""The types of a model's predictions. The Polars, Spark and OpenAPI schemas are derived from them."""

from typing import Annotated, Any, NamedTuple, NotRequired

import numpy as np
from pydantic import Field
from typing_extensions import TypedDict  # Pydantic rejects typing.TypedDict before Python 3.12.

from wenlei.data.dataset import Label


class Answer(TypedDict):
    """`text` is the passage from `start` to `end` (exclusive). Offsets count Unicode code points."""

    text: str
    start: int
    end: int


class Entity(TypedDict):
    """`text` is the input from `start` to `end` (exclusive). Offsets count Unicode code points."""

    text: str
    label: Label
    start: int
    end: int


class Highlight(TypedDict):
    """`text` is the input from `start` to `end` (exclusive). Offsets count Unicode code points."""

    text: str
    start: int
    end: int
    weight: Annotated[float, Field(description="Positive values support the label, and negative values oppose it.")]


class Explanation(TypedDict):
    """The spans of a text that contribute most to the logit of `label`."""

    label: Label
    spans: list[Highlight]
    sentences: NotRequired[Annotated[list[Highlight], Field(description="Only from models with sentence attention.")]]


class LabelScore(TypedDict):
    """A label and its calibrated probability."""

    label: Label
    score: float


class Predictions(NamedTuple):
    """One item for each text, with the types of the task's ``output_schema``."""

    prediction: list[Any]
    #: Where a prediction is a list, its score is a list of the same length.
    score: np.ndarray | list[list[float]]
    #: (texts, classes). None for span tasks.
    probabilities: np.ndarray | None = None
    #: (texts,). None unless ``max_out_of_scope`` is set.
    out_of_scope: np.ndarray | None = None
    #: For a hierarchy, the columns ``level_1``, ``level_1_score``, ``level_2`` and so on.
    levels: dict[str, list[Any]] | None = None


#: Maps each output column to the type annotation of one of its cells.
OutputSchema = dict[str, Any]
