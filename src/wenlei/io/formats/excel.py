"""Excel workbooks."""

from __future__ import annotations

import io
import logging
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import polars as pl

from wenlei.errors import WenleiError
from wenlei.io.column_types import MAX_EXACT_INTEGER, format_value
from wenlei.io.detection.column_names import build_column_names
from wenlei.io.detection.header import SAMPLE_ROWS, find_header, find_named_header, log_skipped_titles
from wenlei.io.formats.base import InputFile
from wenlei.io.formats.dataframes import build_table_from_columns
from wenlei.io.read_options import ReadRequest
from wenlei.io.streams import describe_error

if TYPE_CHECKING:
    from python_calamine import CalamineSheet, CalamineWorkbook

logger = logging.getLogger(__name__)

_MAGIC_NUMBERS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0\xa1\xb1")


def is_workbook(file: InputFile) -> bool:
    return file.prefix.startswith(_MAGIC_NUMBERS)


def read_workbook(file: InputFile) -> Iterator[pl.DataFrame]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        sheet = _select_sheet(CalamineWorkbook.from_filelike(io.BytesIO(file.read_bytes())), file.request)
    except CalamineError as error:
        raise WenleiError(
            f"{file.request.source} cannot be opened as a workbook ({describe_error(error)}). "
            "Unpack it if it is an archive, or save it again as .xlsx with no password."
        ) from None
    sample = _read_sample(sheet)
    header_index = find_header(sample, file.request.expected_names)
    file.detected.sheet, file.detected.has_header = sheet.name, header_index is not None
    if header_index is not None:
        log_skipped_titles(sample, header_index, file.request.source)
    names = build_column_names([""] * sheet.width if header_index is None else sample[header_index])
    first_data_index = 0 if header_index is None else header_index + 1
    rows = _read_rows(sheet)
    _fill_merged_cells(rows, sheet, first_data_index)
    rows = [row for row in rows[first_data_index:] if len(row) == 1 or row.count(None) < len(row)]
    yield build_table_from_columns({name: [row[index] for row in rows] for index, name in enumerate(names)})


def _select_sheet(workbook: CalamineWorkbook, request: ReadRequest) -> CalamineSheet:
    """The requested sheet, or else the first visible sheet with a known header, or else the longest visible one."""
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    names = workbook.sheet_names
    if (option := request.options.get("sheet")) is not None:
        names_by_position = {str(position): name for position, name in enumerate(names, 1)}
        name = str(option) if str(option) in names else names_by_position.get(str(option))
        if name is None:
            raise WenleiError(f"{request.source} has no sheet {option!r}. Its sheets are {', '.join(names)}.")
        names, hidden_names = [name], []
    else:
        worksheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        names = [sheet.name for sheet in worksheets if sheet.visible == SheetVisibleEnum.Visible]
        hidden_names = [sheet.name for sheet in worksheets if sheet.name not in names]
    sheets = [sheet for name in names if (sheet := _load_sheet(workbook, name)).height]
    if not sheets:
        advice = f"Select a hidden sheet with `sheet`: {', '.join(hidden_names)}." if hidden_names else ""
        raise WenleiError(f"{request.source} has no rows. {advice or 'Check that it is the right file and sheet.'}")
    with_header = (
        sheet for sheet in sheets if find_named_header(_read_sample(sheet), request.expected_names) is not None
    )
    selected = next(with_header, max(sheets, key=lambda sheet: sheet.height))
    if other_names := ", ".join(sheet.name for sheet in sheets if sheet is not selected):
        logger.warning(
            "%s: read the sheet %s and not %s. Choose with `sheet`.", request.source, selected.name, other_names
        )
    return selected


def _load_sheet(workbook: CalamineWorkbook, name: str) -> CalamineSheet:
    from python_calamine import MergedCellsNotSupported

    try:
        return workbook.get_sheet_by_name(name, load_merged_cells=True)
    except MergedCellsNotSupported:  # OpenDocument
        return workbook.get_sheet_by_name(name, load_merged_cells=False)


def _read_rows(sheet: CalamineSheet, row_count: int | None = None) -> list[list[Any]]:
    """The cell values, with an error as its text, such as "#N/A". Excel stores every number as a float."""
    from python_calamine import CellError

    def convert_cell(value: Any) -> Any:
        if type(value) is float and value.is_integer() and abs(value) < MAX_EXACT_INTEGER:
            return int(value)
        if type(value) is CellError:
            return value.value
        return None if value == "" else value

    return [list(map(convert_cell, row)) for row in sheet.to_python(nrows=row_count, preserve_errors=True)]


def _read_sample(sheet: CalamineSheet) -> list[list[str]]:
    return [["" if value is None else format_value(value) for value in row] for row in _read_rows(sheet, SAMPLE_ROWS)]


def _fill_merged_cells(rows: list[list[Any]], sheet: CalamineSheet, first_data_index: int) -> None:
    """Copy the value of each merged cell below the header to all of its rows."""
    from python_calamine import MergedCellsNotLoaded, MergedCellsNotSupported

    try:
        merged_ranges = sheet.merged_cell_ranges
    except (MergedCellsNotLoaded, MergedCellsNotSupported):
        return
    row_offset, column_offset = sheet.start or (0, 0)
    for (top, left), (bottom, _) in merged_ranges:
        row_index, column_index = top - row_offset, left - column_offset
        if first_data_index <= row_index < len(rows) and 0 <= column_index < sheet.width:
            for row in rows[row_index + 1 : bottom - row_offset + 1]:
                row[column_index] = rows[row_index][column_index]
