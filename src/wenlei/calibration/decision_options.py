"""The thresholds that are chosen at prediction time, rather than saved with the model."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Real

from wenlei.errors import WenleiError


@dataclass(frozen=True)
class DecisionOptions:
    """Conditions that a prediction must meet. None disables one. Apply them with ``Model.with_options``."""

    #: The lowest probability at which a label is predicted. For single-label data, it replaces ``abstain_below``.
    min_score: float | None = None
    #: A text with a higher out-of-scope score gets no label.
    max_out_of_scope: float | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and not (isinstance(value, Real) and 0 <= float(value) <= 1):
                raise WenleiError(f"`{name}` must be a number from 0 to 1, not {value!r}.")


DEFAULT_OPTIONS = DecisionOptions()
