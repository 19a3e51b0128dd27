"""A dataset: texts, and their labels if it has any."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from wenlei.errors import WenleiError
from wenlei.task_names import TaskName

if TYPE_CHECKING:
    import polars as pl

Label = str | int | float | bool

_Item = TypeVar("_Item")

MAX_TEXT_CHARACTERS = 10_000_000


class Span(NamedTuple):
    """An entity or an answer: ``text[start:end]`` and, for an entity, its type."""

    start: int
    end: int
    label: str = ""


@dataclass(frozen=True)
class Columns:
    """The role of each source column. Unset roles are detected. The field names are part of the model format."""

    text: tuple[str, ...] = ()
    pair: str | None = None
    label: str | None = None
    weight: str | None = None
    label_separator: str | None = None
    #: The 0/1 column of each class. ``label`` is then None.
    indicators: tuple[str, ...] = ()
    #: Each label cell is one class, even if it looks like a list or joins other classes.
    whole_labels: bool = False
    #: Labels that stay separate classes although they differ only in case.
    distinct_labels: tuple[str, ...] = ()
    #: The name of each integer label, from a Hugging Face ``ClassLabel`` column.
    class_names: tuple[str, ...] = ()
    #: The label column of each level of a hierarchy, from the top. ``label`` is then None.
    levels: tuple[str, ...] = ()
    #: Joins the names in each label, which is then a path in a hierarchy. None for flat labels.
    level_separator: str | None = None

    @property
    def label_columns(self) -> tuple[str, ...]:
        return self.indicators or self.levels or ((self.label,) if self.label else ())


@dataclass(frozen=True)
class Dataset:
    """Texts in source order.

    Each item of ``labels`` is a label, a list of labels, or a list of spans, according to ``task``. For answers,
    ``texts`` are the passages and ``pairs`` the questions.
    """

    texts: list[str]
    labels: list[Any] | None = None
    task: TaskName = "single-label"
    pairs: list[str] | None = None
    weights: np.ndarray | None = None
    columns: Columns = field(default_factory=Columns)
    source: str = "the data"
    #: Every column of the source, one row for each text.
    table: pl.DataFrame | None = None
    #: Each text's 1-based row number in the source. None if no row was dropped.
    positions: np.ndarray | None = None
    #: ``table`` as it was read, with the metadata that writers need to return its cells unchanged.
    originals: pl.DataFrame | None = field(default=None, repr=False)

    def __len__(self) -> int:
        return len(self.texts)

    @property
    def row_numbers(self) -> np.ndarray:
        return np.arange(1, len(self) + 1) if self.positions is None else self.positions

    def take(self, row_indices: Sequence[int] | np.ndarray) -> Dataset:
        """Return the rows at ``row_indices``, in that order."""
        row_indices = np.asarray(row_indices, dtype=np.int64)
        return replace(
            self,
            texts=take_items(self.texts, row_indices),
            labels=None if self.labels is None else take_items(self.labels, row_indices),
            pairs=None if self.pairs is None else take_items(self.pairs, row_indices),
            weights=None if self.weights is None else self.weights[row_indices],
            table=None if self.table is None else self.table[row_indices],
            positions=self.row_numbers[row_indices],
            originals=None if self.originals is None else self.originals[row_indices],
        )


def validate_text_lengths(texts: list[str], row_prefix: str = "Row", first_row_number: int = 1) -> None:
    """Reject a text longer than ``MAX_TEXT_CHARACTERS``. An item that is not a string raises ``TypeError``."""
    if max(map(str.__len__, texts), default=0) > MAX_TEXT_CHARACTERS:
        row_index = next(index for index, text in enumerate(texts) if len(text) > MAX_TEXT_CHARACTERS)
        raise WenleiError(
            f"{row_prefix} {first_row_number + row_index}: "
            f"the text is over {MAX_TEXT_CHARACTERS:,} characters long. Shorten or split it."
        )


def is_pair(row: object) -> bool:
    return isinstance(row, tuple | list) and len(row) == 2


def take_items(items: Sequence[_Item], indices: np.ndarray) -> list[_Item]:
    return [items[index] for index in indices.tolist()]
