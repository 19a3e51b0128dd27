"""The parameters of a calibration, and their application to logits."""

from __future__ import annotations

import numpy as np
from pydantic import BaseModel, ConfigDict

from wenlei.calibration.out_of_scope import OutOfScopeCalibration
from wenlei.utils.parallel import kernel


class Calibration(BaseModel):
    """The parameters that convert logits to probabilities and labels. The field names are part of the model format.

    A calibrated logit is ``scale * logit + bend * max(logit - knee, 0) + shift``. Lists have one item for each class.
    """

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    #: The inverse temperature.
    scale: float = 1.0
    shifts: list[float]
    #: Multi-label only: the breakpoint of the piecewise linear scaling, and the change of slope above it.
    knee: float = 0.0
    bend: float = 0.0
    #: The probabilities of a text without known features.
    prior: list[float]
    #: Multi-label only: the lowest probability at which each label is predicted.
    thresholds: list[float] | None = None
    #: Multi-label hierarchies only: a class is not predicted below this fraction of a sibling's probability.
    min_sibling_ratio: float = 0.0
    #: The model abstains, or backs off to an ancestor, below this probability. Flat multi-label models use thresholds.
    abstain_below: float | None = None
    #: None for a model of format 1, and for one without validation rows.
    out_of_scope: OutOfScopeCalibration | None = None


@kernel
def apply_calibration(
    logits: np.ndarray, scale: float | np.float32, shifts: np.ndarray, breakpoint_logit: float, slope_change: float
) -> np.ndarray:
    """Return the calibrated logits (rows, classes), with the dtype of ``shifts``. ``Calibration`` has the equation.

    This is compiled because the equivalent NumPy calls add about 15 % to a linear model's latency for one text.
    """
    calibrated = np.empty(logits.shape, shifts.dtype)
    relative_slope_change = np.float32(slope_change / scale)
    for row in range(len(logits)):
        for index in range(len(shifts)):
            excess = max(logits[row, index] - np.float32(breakpoint_logit), np.float32(0))
            calibrated[row, index] = (logits[row, index] + relative_slope_change * excess) * scale
        for index in range(len(shifts)):  # A separate loop, so that no fused multiply-add changes the rounding.
            calibrated[row, index] += shifts[index]
    return calibrated
