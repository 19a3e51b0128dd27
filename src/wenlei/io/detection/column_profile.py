"""Statistics of a column's values that indicate its role."""

from __future__ import annotations

from functools import cached_property

import polars as pl

from wenlei.io.column_types import cast_to_text

SAMPLE_ROWS = 1000
#: Below this many values, a class column need not have a repeated value.
MIN_VALUES_FOR_REPEATS = 10
_MAX_CLASS_DISTINCT_FRACTION = 0.5
_MIN_MATCHING_FRACTION = 0.8
_MIN_PROSE_BYTES = 15

_CODE = r"^(?:[-+]?[\d.,:/ TZ+-]+|[A-Za-z0-9_#-]*[0-9][A-Za-z0-9_#-]*|https?://\S+|\S+@\S+)$"
_DATE = r"^\d{4}[-/.年]\d\d?[-/.月]\d\d?|^\d\d?[-/.]\d\d?[-/.]\d{4}"
_DATE_AND_TIME = f"(?:{_DATE}).{{0,10}}$"
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
#: "March 3, 2024", "3 Mar 2024 9:05 PM", "Mon Apr 06 22:19:45 PDT 2009" or "2024年3月5日 下午3时20分".
_DATE_WITH_WORDS = (
    rf"(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?:\d\d?[- ])?{_MONTH}[-., ]+\d"
    r"(?:[\d:,.+ -]|st|nd|rd|th|at|[ap]m|[a-z]{2}t|utc)*$"
    r"|^\d+[年月][\d年月日号上下午时点分秒:： ]+$"
)
#: Objects or lists that share no type are stored as JSON text.
_JSON_TEXT = r'^(?:\{(?:".*": .*)?\}|\[(?:[\["{0-9-].*(?:["\]}0-9]|true|false|null))?\])$'


class ColumnProfile:
    """Statistics of an evenly spaced sample of one column."""

    def __init__(self, column: pl.Series) -> None:
        self.column = column
        self.name = column.name

    @cached_property
    def cells(self) -> pl.Series:
        """The sample as strings. The same rows are sampled in each column of a table."""
        # An odd step avoids sampling one class of alternating rows.
        return cast_to_text(self.column.gather_every(len(self.column) // SAMPLE_ROWS | 1)).str.strip_chars()

    @cached_property
    def values(self) -> pl.Series:
        """The non-blank cells."""
        return self.cells.filter(self.cells != "")

    @cached_property
    def distinct_count(self) -> int:
        return self.values.n_unique()

    @cached_property
    def mean_bytes(self) -> float:
        """In UTF-8, which weights Chinese and English about equally."""
        return int(self.values.str.len_bytes().sum()) / max(len(self.values), 1)

    @property
    def has_repeats(self) -> bool:
        return not self._is_varied or self.distinct_count <= min(len(self.values) - 1, MIN_VALUES_FOR_REPEATS)

    @property
    def is_date(self) -> bool:
        return self._matches_most_values(f"{_DATE}|{_DATE_WITH_WORDS}")

    @cached_property
    def is_date_or_code(self) -> bool:
        """Whether the values are dates, numbers, identifiers, URLs or email addresses."""
        return any(map(self._matches_most_values, (_CODE, _DATE_AND_TIME, _DATE_WITH_WORDS)))

    @cached_property
    def has_words(self) -> bool:
        """Whether the values are strings other than numbers, codes, addresses, dates and JSON."""
        is_string = self.column.dtype in (pl.String, pl.Categorical, pl.Enum)
        return (
            is_string
            and self.distinct_count > 0
            and not self.is_date_or_code
            and not self._matches_most_values(_JSON_TEXT)
        )

    @property
    def is_prose(self) -> bool:
        is_long_and_varied = self._is_varied and self.mean_bytes >= _MIN_PROSE_BYTES
        return self.has_words and is_long_and_varied and self.values.str.contains(r"[^!-~]").any()

    def is_determined_by(self, other: ColumnProfile) -> bool:
        """Whether ``other`` has classes, and this column has exactly one value for each."""
        if not other.has_repeats or other.distinct_count <= 1 or self.distinct_count <= 1:
            return False
        pairs = pl.DataFrame({"value": self.cells, "key": other.cells}).filter(pl.all_horizontal(pl.all() != ""))
        return pairs.n_unique() == pairs["key"].n_unique() < len(pairs)

    @property
    def _is_varied(self) -> bool:
        return self.distinct_count > _MAX_CLASS_DISTINCT_FRACTION * len(self.values)

    def _matches_most_values(self, pattern: str) -> bool:
        return self.values.str.contains(pattern).sum() > _MIN_MATCHING_FRACTION * len(self.values)
