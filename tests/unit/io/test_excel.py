"""Excel workbooks."""

import openpyxl
import polars as pl
import pytest
import xlsxwriter

from wenlei.errors import WenleiError
from wenlei.io.reader import read_dataset
from wenlei.io.writer import write_table


@pytest.fixture
def write_workbook(tmp_path):
    def write_sheets(**sheets):
        with xlsxwriter.Workbook(tmp_path / "a.xlsx") as workbook:
            for name, rows in sheets.items():
                sheet = workbook.add_worksheet(name)
                for row_index, row in enumerate(rows):
                    sheet.write_row(row_index, 1, row)
        return tmp_path / "a.xlsx"

    return write_sheets


def test_workbook_skips_title_and_empty_rows(write_workbook):
    rows = [
        [],
        ["三月导出"],
        [],
        ["编号", "文本", "标签", "分"],
        ["110101199003071234", "NA", 1, 0.5],
        [],
        ["007", 42, 7, 2],
    ]
    dataset = read_dataset(write_workbook(Sheet1=rows))
    assert (dataset.texts, repr(dataset.labels)) == (["NA", "42"], "[1, 7]")
    assert dataset.table.select("编号", "分").rows() == [("110101199003071234", 0.5), ("007", 2)]


def test_workbook_keeps_na_among_numbers(write_workbook):
    assert read_dataset(write_workbook(Sheet1=[["text", "label"], ["a", 1], ["b", "NA"]])).labels == ["1", "NA"]


def test_workbook_selects_sheet_by_header_or_option(write_workbook, caplog):
    path = write_workbook(
        Notes=[["read me"]], Train=[["text", "label"], ["a", "x"]], Test=[["text", "label"], ["b", "y"]]
    )
    assert read_dataset(path).texts == ["a"]
    assert "read the sheet Train and not Notes, Test" in caplog.text
    assert read_dataset(path, sheet="Test").texts == read_dataset(path, sheet=3).texts == ["b"]
    with pytest.raises(WenleiError, match="Its sheets are Notes, Train, Test"):
        read_dataset(path, sheet="Dev")


def test_workbook_skips_hidden_sheet(tmp_path):
    workbook = openpyxl.Workbook()
    for sheet in (workbook.active, workbook.create_sheet("new")):
        sheet.append(["text"])
        sheet.append([sheet.title])
    workbook["Sheet"].sheet_state = "hidden"
    workbook.save(path := tmp_path / "a.xlsx")
    assert read_dataset(path, labeled=False).texts == ["new"]
    assert read_dataset(path, labeled=False, sheet="Sheet").texts == ["Sheet"]


def test_workbook_fills_merged_cells_and_keeps_errors(tmp_path):
    workbook = openpyxl.Workbook()
    rows = [[], ["三月导出"], ["label", "text", "note"], ["a", "t0", "#NAME?"], [None, "t1"], ["b", "t2"], [None, "t3"]]
    for row in rows:
        workbook.active.append([None, *row] if row else [])
    for cell_range in ("B2:D2", "B4:B5", "B6:B7"):
        workbook.active.merge_cells(cell_range)
    workbook.save(tmp_path / "a.xlsx")
    expected = [("a", "t0", "#NAME?"), ("a", "t1", None), ("b", "t2", None), ("b", "t3", None)]
    assert read_dataset(tmp_path / "a.xlsx").table.rows() == expected


def test_workbook_cell_limit_counts_utf16_units(tmp_path):
    text = "😀" * 16_383 + "a"
    write_table(pl.DataFrame({"text": [text]}), tmp_path / "a.xlsx")
    assert read_dataset(tmp_path / "a.xlsx", labeled=False).texts == [text]
    with pytest.raises(WenleiError, match="32,767"):
        write_table(pl.DataFrame({"text": [text + "a"]}), tmp_path / "a.xlsx")
