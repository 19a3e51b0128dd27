"""The result types of ``stress``."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from wenlei.data.dataset import Label
from wenlei.metrics import compute_confidence_interval

#: One label, the labels of a multi-label model, or ``None`` if the model abstained.
ClassPrediction = Label | list[Label] | None


class Flip(NamedTuple):
    """An edit that changed a prediction.

    Attributes:
        row: The text's row number in the data, starting at 1.
        text: The original text.
        edited: The edited text.
        before: The prediction for the original text.
        after: The prediction for the edited text.
    """

    row: int
    text: str
    edited: str
    before: ClassPrediction
    after: ClassPrediction


@dataclass
class EditResult:
    """The flip statistics of one edit type.

    Attributes:
        name: The name of the edit type.
        edit_count: The number of edits that changed their text.
        flip_count: The number of edits that changed the prediction.
        correct_edit_count: ``edit_count``, restricted to texts whose original prediction was correct.
        correct_flip_count: ``flip_count``, restricted in the same way.
        examples: The flips of the shortest texts.
    """

    name: str
    edit_count: int = 0
    flip_count: int = 0
    correct_edit_count: int = 0
    correct_flip_count: int = 0
    examples: list[Flip] = field(default_factory=list)

    @property
    def flip_rate(self) -> float | None:
        """The fraction of edits that changed the prediction, or ``None`` if no text was edited."""
        return _compute_rate(self.flip_count, self.edit_count)

    @property
    def flip_rate_of_correct(self) -> float | None:
        """The flip rate of correct predictions, or ``None`` if there are none or the data has no labels."""
        return _compute_rate(self.correct_flip_count, self.correct_edit_count)

    def to_dict(self) -> dict[str, Any]:
        """Return the statistics as JSON-serializable values."""
        return {
            "edits": self.edit_count,
            "flips": self.flip_count,
            "flip_rate": self.flip_rate,
            "flip_rate_of_correct": self.flip_rate_of_correct,
            "examples": [example._asdict() for example in self.examples],
        }


@dataclass(frozen=True)
class Stress:
    """The result of ``wenlei.stress``.

    Attributes:
        model: The model's name, such as ``ngram``.
        source: The name of the data.
        row_count: The number of sampled texts.
        total_row_count: The number of rows in the data.
        tries: The number of edits of each type that were applied to each text.
        edits: The statistics of each edit type, by name.
    """

    model: str
    source: str
    row_count: int
    total_row_count: int
    tries: int
    edits: dict[str, EditResult]

    @property
    def flip_rate(self) -> float | None:
        """The flip rate over all edit types, or ``None`` if no text was edited."""
        results = self.edits.values()
        return _compute_rate(sum(edit.flip_count for edit in results), sum(edit.edit_count for edit in results))

    def find_edits_above(self, max_flip_rate: float) -> list[EditResult]:
        """Return the edit types whose flip rate exceeds ``max_flip_rate``."""
        return [edit for edit in self.edits.values() if (edit.flip_rate or 0) > max_flip_rate]

    def rank_edits(self) -> list[EditResult]:
        """Return the edit types by descending flip rate. Those that changed no text come last."""
        return sorted(self.edits.values(), key=lambda edit: (edit.edit_count == 0, -(edit.flip_rate or 0)))

    def compute_interval(self, edit: EditResult) -> tuple[float, float] | None:
        """Return the 95 % confidence interval of the flip rate of ``edit``.

        The tries on one text count as one observation, since they are not independent.
        """
        if not edit.edit_count:
            return None
        return compute_confidence_interval(edit.flip_count / self.tries, edit.edit_count / self.tries)

    def to_dict(self) -> dict[str, Any]:
        """Return the result as JSON-serializable values."""
        edits = {name: edit.to_dict() | {"interval": self.compute_interval(edit)} for name, edit in self.edits.items()}
        return {"rows": self.row_count, "total_rows": self.total_row_count, "flip_rate": self.flip_rate, "edits": edits}


def _compute_rate(count: int, total_count: int) -> float | None:
    return count / total_count if total_count else None
