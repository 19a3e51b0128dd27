"""What a typed table cannot hold about its source rows, so that writers can return them unchanged.

A reader adds metadata columns to its table. ``drop_metadata`` gives the table that workflows use. The table with its
metadata is called ``originals``: a writer compares the two to find the cells that a workflow did not change.
"""

from __future__ import annotations

from typing import NamedTuple

import polars as pl

from wenlei.io.column_types import cast_to_text

_METADATA_PREFIX = "\0"
#: The JSON text of the source object.
RECORD_COLUMN = "\0record"
#: One column for each field of ``DelimitedStyle``.
_STYLE_COLUMNS = ("\0suffix", "\0separator", "\0line_ending", "\0has_byte_order_mark")
#: Followed by a column name. The cells of a delimited source, before their formula guards were removed.
GUARDED_PREFIX = "\0guarded:"
#: Followed by a column name. The header cell of a delimited source, if it is blank, padded or a duplicate.
HEADER_PREFIX = "\0header:"
#: Followed by a column name. For a column of mixed types, the ``column_types.CellType`` of each cell.
TYPE_PREFIX = "\0type:"


class DelimitedStyle(NamedTuple):
    """How a CSV or TSV file is written. A copy in the same format has the style of its source."""

    #: ".csv" or ".tsv".
    suffix: str
    separator: str
    line_ending: str
    has_byte_order_mark: bool

    def to_metadata(self) -> list[pl.Expr]:
        return [pl.lit(value).alias(name) for name, value in zip(_STYLE_COLUMNS, self, strict=True)]


#: Without a byte-order mark, Excel decodes a CSV in the local code page.
CSV_STYLE = DelimitedStyle(".csv", ",", "\n", has_byte_order_mark=True)
TSV_STYLE = DelimitedStyle(".tsv", "\t", "\n", has_byte_order_mark=False)


class OutputBatch(NamedTuple):
    """Rows to write, with the source rows that they were derived from."""

    table: pl.DataFrame
    #: The source row of each row of ``table``. None if the rows were not read from a source.
    originals: pl.DataFrame | None = None

    def get_metadata(self, name: str) -> pl.Series | None:
        return None if self.originals is None else self.originals.get_column(name, default=None)

    def get_source_style(self, suffix: str) -> DelimitedStyle | None:
        """The style of the source, if it is a delimited file of the format that ``suffix`` names."""
        if self.originals is None or _STYLE_COLUMNS[0] not in self.originals or self.originals.is_empty():
            return None
        style = DelimitedStyle(*(self.originals[name][0] for name in _STYLE_COLUMNS))
        return style if style.suffix == suffix else None

    def get_header_cell(self, name: str) -> str:
        cells = self.get_metadata(HEADER_PREFIX + name)
        return name if cells is None or cells[0] is None else cells[0]

    def find_unchanged(self, name: str) -> pl.Series:
        """A mask of the cells of column ``name`` that equal those of the source."""
        column, original = self.table[name], self.get_metadata(name)
        if original is None:
            return pl.repeat(False, len(column), eager=True)
        if column.dtype != original.dtype or column.dtype == pl.Object:
            column, original = cast_to_text(column), cast_to_text(original)
        return column.eq_missing(original)

    def get_cell_metadata(self, prefix: str, name: str) -> pl.Series | None:
        """The metadata of column ``name``, with null for each changed cell."""
        metadata = self.get_metadata(prefix + name)
        return None if metadata is None else metadata.set(~self.find_unchanged(name), None)


def drop_metadata(originals: pl.DataFrame) -> pl.DataFrame:
    names = [name for name in originals.columns if not name.startswith(_METADATA_PREFIX)]
    return originals if len(names) == originals.width else originals[names]
