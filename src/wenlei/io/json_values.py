"""Conversion between JSON text and Python values, without rounding any number."""

from __future__ import annotations

import json
import math
import sys
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from typing import Any

import numpy as np

#: Significant digits that a 64-bit float can need. A longer literal is not the text of a float.
MAX_FLOAT_DIGITS = 17


@dataclass(frozen=True)
class NumberLiteral:
    """The text of a JSON number that a Python number would change, such as ``1e400``."""

    text: str

    def __str__(self) -> str:
        return self.text


class _ContainsLiteralError(Exception):
    """The standard encoder cannot write a ``NumberLiteral``."""


def _parse_float(text: str) -> float | NumberLiteral:
    value = float(text)
    if len(text) <= MAX_FLOAT_DIGITS and sys.float_info.min <= abs(value) < math.inf:
        return value
    digits = Decimal(text.lower().partition("e")[0]).as_tuple().digits
    is_in_range = math.isfinite(value) and (value != 0 or not any(digits))
    return value if is_in_range and not any(digits[MAX_FLOAT_DIGITS:]) else NumberLiteral(text)


def _parse_verbatim(number_type: type, text: str) -> Any:
    value = number_type(text)
    return value if repr(value) == text else NumberLiteral(text)


def _convert_unsupported(value: Any) -> Any:
    if isinstance(value, NumberLiteral):
        raise _ContainsLiteralError
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else str(value)


_DELIMITER = "\0"
JSON_DECODER = json.JSONDecoder(parse_float=_parse_float, strict=False)
#: For an object that is encoded again: ``1.10`` and ``-0`` keep their text.
VERBATIM_JSON_DECODER = json.JSONDecoder(
    parse_float=partial(_parse_verbatim, float), parse_int=partial(_parse_verbatim, int), strict=False
)
_ENCODER = json.JSONEncoder(ensure_ascii=False, default=_convert_unsupported)


def encode_json(value: Any) -> str:
    try:
        return replace_surrogates(_ENCODER.encode(value))
    except _ContainsLiteralError:
        if isinstance(value, dict):
            return "{" + ", ".join(f"{encode_json(str(key))}: {encode_json(item)}" for key, item in value.items()) + "}"
        return str(value) if isinstance(value, NumberLiteral) else "[" + ", ".join(map(encode_json, value)) + "]"


def encode_json_values(values: list[Any]) -> list[str]:
    """``encode_json`` of each value. One encoder call for all of them is several times faster."""
    document = encode_json([item for value in values for item in (value, _DELIMITER)][:-1])
    parts = document[1:-1].split(f", {encode_json(_DELIMITER)}, ")
    return parts if values and len(parts) == len(values) else list(map(encode_json, values))


def replace_surrogates(text: str) -> str:
    """Replace each unpaired surrogate, as at the end of a truncated tweet, with U+FFFD. UTF-8 cannot encode one."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
