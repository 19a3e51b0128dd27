"""Parsing a column of dates and times into numbers that sort in time order."""

from __future__ import annotations

import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from itertools import product

import numpy as np
import polars as pl

from wenlei.data.dataset import Dataset
from wenlei.errors import WenleiError
from wenlei.io.column_types import cast_to_text
from wenlei.io.streams import describe_error

# The formats apply after _REPLACEMENTS, and after the date is split from the time at the first space.
_REPLACEMENTS = {
    r"\s+": " ",
    r"^([A-Z]{3})[A-Z]*\.? (\d+),? (\d{4}),?": "$2-$1-$3",
    r"^(\d+)[-/ ]([A-Z]{3})[A-Z]*[-/ ,]+(\d+)": "$1-$2-$3",
    r"^(\d+) ?[-/.年] ?(\d+) ?[-/.月] ?(\d+) ?[月日号]?[T ]*": "$1-$2-$3 ",
    r"^(\d+) ?[-/.年] ?(\d+)(?:[月日][T ]*|[T ]+|$)": "$1-$2 ",
    r"[：时分]": ":",
    r"秒": "",
    r":(\D|$)": "$1",
    r"上午 ?([\d:.]+)": "${1}AM",
    r"下午 ?([\d:.]+)": "${1}PM",
    r"\b0?0(:[\d:.]+ ?[AP]M)": "12$1",
    r"\b((?:1[3-9]|2[0-3]):[\d:.]+) ?PM": "$1",
    r"(?:Z|UTC|GMT)$": "+00",
}
_UNAMBIGUOUS_DATE_FORMATS = ("%Y-%m-%d", "%Y-%m", "%m-%Y", "%d-%b-%Y", "%d-%b-%y")
#: The formats of each order of day, month and year. A column uses one order.
_DATE_ORDERS = (("%y-%m-%d",), ("%d-%m-%Y", "%d-%m-%y"), ("%m-%d-%Y", "%m-%d-%y"))
_TIME_FORMATS = tuple(
    f"%F {time_of_day}{zone}"
    for zone, time_of_day in product(("", "%#z"), ("%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f%p", "%I:%M%p"))
)
#: Polars accepts any number of digits for a year.
_YEAR_PATTERNS = {"%Y": r"\d{4}", "%y": r"\d\d"}
_YEAR_AND_MONTH_PATTERNS = {
    "%Y.%m": r"^(?:19|20)[0-9]{2}\.(?:0?[1-9]|1[0-2])$",
    "%y.%m": r"^[0-9]{2}\.(?:0?[1-9]|1[0-2])$",
}
#: Among ambiguous date orders, one that gives dates further in the future is implausible.
_MAX_FUTURE_OFFSET = timedelta(days=366)


def parse_times(column: pl.Series, dataset: Dataset, time_format: str | None = None) -> np.ndarray:
    """Sort keys for a ``column`` of numbers or dates. Raises ``WenleiError`` if their order is ambiguous."""
    location = f"{dataset.source}, column {column.name!r}"
    if column.dtype.is_temporal():
        times = column.to_physical()
    else:
        cells = cast_to_text(column).str.strip_chars()
        values = cells.unique().drop_nulls()
        if time_format is None:
            keys = _infer_times(values, location, is_float=column.dtype.is_float())
        else:
            keys = _apply_time_format(values, time_format)
        times = cells.replace_strict(values, keys.to_physical(), default=None)
    if times.has_nulls():
        row_index = times.is_null().arg_true()[0]
        reason = f"does not match `time_format={time_format!r}`" if time_format else "is not a recognized time"
        raise WenleiError(
            f"{dataset.source}, row {dataset.row_numbers[row_index]}: {str(column[row_index] or '')[:40]!r} in "
            f"{column.name!r} {reason}. Write times as 2024-03-31 or 2024-03-31 18:05, or as numbers, "
            "or pass their strftime format as `time_format`."
        )
    return times.to_numpy()


def _apply_time_format(values: pl.Series, time_format: str) -> pl.Series:
    try:
        return _to_datetime(values, time_format)
    except pl.exceptions.PolarsError as error:
        reason = describe_error(error)
        raise WenleiError(f"`time_format={time_format!r}` is not a valid strftime format: {reason}") from None


def _infer_times(values: pl.Series, location: str, *, is_float: bool) -> pl.Series:
    numbers = values.cast(pl.Float64, strict=False).fill_nan(None)
    for month_format, pattern in _YEAR_AND_MONTH_PATTERNS.items():
        if not values.str.contains(pattern).all():
            continue
        # A number has no trailing zero, so October is 2024.1. That sorts correctly only beside 2024.01 to 2024.09.
        has_unpadded_months = values.str.contains(r"\.[2-9]$").any()
        if is_float and has_unpadded_months and values.str.contains(r"\.1[12]$").any():
            raise WenleiError(
                f"{location}: the values are numbers, so the month .1 can be January or October. Store them as text, "
                f"or pass `time_format={month_format!r}` to read it as January."
            )
        if is_float or (not has_unpadded_months and values.str.contains(r"\.0[1-9]$").any()):
            return numbers
        years, months = values.str.splitn(".", 2).struct.unnest().cast(pl.Int32)
        return 12 * years + months
    if not numbers.has_nulls():
        return numbers
    dates = _parse_dates(values, location)
    return dates if dates.null_count() <= numbers.null_count() else numbers


def _parse_dates(values: pl.Series, location: str) -> pl.Series:
    normalized = values.str.normalize("NFKC").str.to_uppercase()
    for pattern, replacement in _REPLACEMENTS.items():
        normalized = normalized.str.replace_all(pattern, replacement)
    dates, times_of_day = normalized.str.splitn(" ", 2).struct.unnest()
    times_of_day = times_of_day.fill_null("").str.replace_all(" ", "").str.replace(r"^([-+]|$)", "00:00$1")
    time_offsets = _try_formats("1970-01-01 " + times_of_day, _TIME_FORMATS) - datetime(1970, 1, 1)
    candidates = [
        _try_formats(dates, (*_UNAMBIGUOUS_DATE_FORMATS, *formats)) + time_offsets for formats in _DATE_ORDERS
    ]
    complete = [times for times in candidates if not times.has_nulls()]
    if not complete:
        best = min(candidates, key=pl.Series.null_count)
        if pl.select(pl.coalesce(*candidates)).to_series().has_nulls():
            return best
        raise WenleiError(
            f"{location}: {values.filter(best.is_null()).sort()[0]!r} has another order of day, month and year than "
            "other rows. Use one order, and pass it as `time_format` if it is ambiguous."
        )
    limit = datetime.now(UTC).replace(tzinfo=None) + _MAX_FUTURE_OFFSET
    first, *others = [times for times in complete if (times <= limit).all()] or complete
    if conflicting := [times for times in others if not times.rank("dense").equals(first.rank("dense"))]:
        example = values.filter(first != conflicting[0]).sort()[0]
        raise WenleiError(
            f"{location}: the order of day, month and year in dates such as {example!r} is ambiguous. "
            "Pass `time_format`, for example '%y/%m/%d', '%d/%m/%Y' or '%m/%d/%Y %H:%M'."
        )
    return first


def _try_formats(values: pl.Series, formats: Sequence[str]) -> pl.Series:
    """Each of ``values`` as a UTC time in the first of ``formats`` that it matches, or null."""
    distinct = values.unique()
    times = pl.repeat(None, len(distinct), dtype=pl.Datetime("us"), eager=True)
    for time_format in formats:
        is_candidate = times.is_null()
        if "%F" not in time_format:
            pattern = "-".join(_YEAR_PATTERNS.get(field, r"\w{1,3}") for field in time_format.split("-"))
            is_candidate &= distinct.str.contains(f"^{pattern}$")
        if is_candidate.any():
            times = times.fill_null(_to_datetime(distinct.set(~is_candidate, None), time_format))
    return values.replace_strict(distinct, times, return_dtype=times.dtype).cast(times.dtype)


def _to_datetime(values: pl.Series, time_format: str) -> pl.Series:
    if re.search(r"%-?[mbB]", time_format) and not re.search(r"%-?[de]", time_format):  # A month needs a day.
        values, time_format = values + "|01", time_format + "|%d"
    return values.str.to_datetime(time_format, time_unit="us", strict=False).dt.replace_time_zone(None)
