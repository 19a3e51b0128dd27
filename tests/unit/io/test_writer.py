"""Writing tables in each format."""

import codecs
import csv
import json
import os
import zipfile
from datetime import datetime, timedelta

import polars as pl
import pytest

from wenlei.errors import WenleiError
from wenlei.io.originals import OutputBatch
from wenlei.io.reader import read_batches, read_dataset
from wenlei.io.writer import write_batches, write_table

FORMATS = ["csv", "tsv", "jsonl", "json", "parquet", "xlsx", "csv.gz", "json.gz"]
SPECIAL_TEXTS = [
    "=1+1",
    "+cmd|x",
    "-2+3",
    "@SUM(A1)",
    "\t=1",
    "'=already",
    "{=A1}",
    "<script>",
    "<r>x</r>",
    "_x000D_",
    "http://a",
]
TABLE = pl.DataFrame({"text": ["a b"], "label": ["x"]})


def read_csv_rows(path, separator=","):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file, delimiter=separator))


def test_parquet_writer_refuses_empty_struct(tmp_path):
    table = pl.DataFrame({"text": ["a"], "more": [{}]})
    with pytest.raises(WenleiError, match=r"Write a \.jsonl"):
        write_table(table, tmp_path / "rows.parquet")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("suffix", FORMATS)
def test_write_table_round_trips_special_values(tmp_path, suffix):
    table = pl.DataFrame({"text": SPECIAL_TEXTS}).with_columns(
        id=pl.lit(110101199003071234),
        label=pl.lit(["-a", "乙"]),
        top=pl.struct(label=pl.lit("x"), score=0.5),
        created=datetime(2024, 1, 2),
        duration=timedelta(seconds=1),
        raw=b"bytes",
        nothing=None,
    )
    write_table(table, tmp_path / f"a.{suffix}")
    result = read_dataset(tmp_path / f"a.{suffix}")
    assert (result.texts, result.labels) == (SPECIAL_TEXTS, [["-a", "乙"]] * len(SPECIAL_TEXTS))
    assert str(result.table["id"][0]) == "110101199003071234"
    top = result.table["top"][0]
    assert (json.loads(top) if isinstance(top, str) else top) == {"label": "x", "score": 0.5}


@pytest.mark.parametrize(("suffix", "separator"), [("csv", ","), ("tsv", "\t")])
def test_delimited_writer_guards_formulas_but_not_numbers(tmp_path, suffix, separator):
    path = tmp_path / f"a.{suffix}"
    write_table(pl.DataFrame({"=name": ["=1+1", "@a", "-1.5", "+86", "-2+3"], "n": [-1] * 5}), path)
    assert [row[0] for row in read_csv_rows(path, separator)] == ["'=name", "'=1+1", "'@a", "-1.5", "+86", "'-2+3"]
    assert read_csv_rows(path, separator)[1][1] == "-1"
    assert path.read_bytes().startswith(b"\xef\xbb\xbf") == (suffix == "csv")


def test_workbook_writer_emits_no_formula_or_link(tmp_path):
    write_table(pl.DataFrame({"text": [*SPECIAL_TEXTS, "<r><f>1</f></r>"], "n": -1.5}), tmp_path / "a.xlsx")
    with zipfile.ZipFile(tmp_path / "a.xlsx") as archive:
        sheet = archive.read("xl/worksheets/sheet1.xml").decode()
    assert "<f>" not in sheet
    assert "hyperlink" not in sheet
    assert "<v>-1.5</v>" in sheet


@pytest.mark.parametrize("suffix", FORMATS)
def test_write_batches_accepts_new_columns_in_later_batch(tmp_path, suffix):
    tables = [pl.DataFrame({"text": ["a"], "id": [None]}), pl.DataFrame({"note": ["n"], "id": ["x"], "text": ["b"]})]
    write_batches(map(OutputBatch, tables), tmp_path / f"a.{suffix}")
    result = read_dataset(tmp_path / f"a.{suffix}", labeled=False).table
    assert result.select("text", "id", "note").rows() == [("a", None, None), ("b", "x", "n")]


@pytest.mark.parametrize("suffix", FORMATS)
def test_write_table_accepts_empty_table(tmp_path, suffix):
    write_table(TABLE.clear(), tmp_path / f"a.{suffix}")
    assert read_dataset(tmp_path / f"a.{suffix}", labeled=False).texts == []


@pytest.mark.parametrize("suffix", FORMATS)
def test_write_batches_keeps_existing_file_on_failure(write_file, suffix):
    def iter_tables():
        yield TABLE
        raise KeyboardInterrupt

    path = write_file("old", f"a.{suffix}")
    with pytest.raises(KeyboardInterrupt):
        write_batches(map(OutputBatch, iter_tables()), path)
    assert (list(path.parent.iterdir()), path.read_text()) == ([path], "old")


@pytest.mark.parametrize("name", ["a.docx", "a", "a.gz", "a.xlsx.gz"])
def test_write_batches_refuses_unknown_extension_before_iterating(tmp_path, name):
    tables = iter([TABLE])
    with pytest.raises(WenleiError, match=r"\.csv"):
        write_batches(map(OutputBatch, tables), tmp_path / name)
    assert next(tables) is TABLE


@pytest.mark.parametrize("link", [None, os.link, os.symlink])
def test_write_table_refuses_to_overwrite_input(write_file, tmp_path, link):
    source = target = write_file("text\nmine\n")
    if link:
        link(source, target := tmp_path / "link.csv")
    with pytest.raises(WenleiError, match="also the input"):
        write_table(TABLE, target, inputs=[["not a path"], str(source)])
    assert source.read_text() == "text\nmine\n"


def test_workbook_writer_refuses_long_text(tmp_path):
    with pytest.raises(WenleiError, match="row 2"):
        write_table(pl.DataFrame({"text": ["a", "字" * 40_000]}), tmp_path / "a.xlsx")
    assert not list(tmp_path.iterdir())


def test_write_table_refuses_unwritable_path(write_file):
    with pytest.raises(WenleiError, match="Cannot write"):
        write_table(TABLE, write_file("a file") / "a.csv")
    with pytest.raises(WenleiError, match="Cannot write"):
        write_table(TABLE, write_file("a file").with_name("a" * 300 + ".csv"))


def copy_file(source, output):
    write_batches((OutputBatch(batch.table, batch.originals) for batch in read_batches(source)), output)
    return output.read_bytes()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("text", ["late", "快递没到"])
@pytest.mark.parametrize(("suffix", "separator"), [("csv", ","), ("csv", ";"), ("csv", "|"), ("tsv", "\t")])
def test_same_format_copy_is_byte_identical(write_file, tmp_path, suffix, separator, text, encoding):
    content = f'text/amount\r\n"{text}/ again"/1.5\r\n{text}/2\r\n'.replace("/", separator)
    source = write_file(content, f"in.{suffix}", encoding)
    assert copy_file(source, tmp_path / f"out.{suffix}") == source.read_bytes()


def test_copy_of_legacy_encoding_gains_byte_order_mark(write_file, tmp_path, small_blocks):
    content = "text;label\n" + "late;a\n" * 100 + "包裹到现在还没有送到;b\n"
    source = write_file(content, encoding="gb18030")
    assert copy_file(source, tmp_path / "out.csv") == codecs.BOM_UTF8 + content.encode()


def test_conversion_to_csv_uses_default_style(write_file, tmp_path):
    source = write_file("text;label\nlate;a\n", "data.txt")
    assert copy_file(source, tmp_path / "out.csv") == codecs.BOM_UTF8 + b"text,label\nlate,a\n"


def copy_with_new_text(source, output):
    dataset = read_dataset(source, labeled=False)
    write_table(dataset.table.with_columns(text=pl.lit("new")), output, originals=dataset.originals)
    return output.read_text(encoding="utf-8")


def test_changed_json_row_keeps_number_literals(write_file, tmp_path):
    line = '{"text": "old", "a": 1.10, "b": -0, "c": [1E5, {"d": 2.50}], "e": 7}\n'
    assert copy_with_new_text(write_file(line, "a.jsonl"), tmp_path / "b.jsonl") == line.replace("old", "new")


def test_csv_copy_keeps_blank_and_duplicate_header_cells(write_file, tmp_path):
    content = ",text,a,a,\n1,old,2,3,4\n"
    assert copy_with_new_text(write_file(content), tmp_path / "b.csv") == content.replace("old", "new")


def test_csv_to_json_keeps_apostrophe_before_number(write_file, tmp_path):
    line = copy_with_new_text(write_file("text,phone\nold,'+86\n"), tmp_path / "b.jsonl")
    assert json.loads(line) == {"text": "new", "phone": "'+86"}


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv"])
def test_binary_value_is_written_with_escape_sequences(tmp_path, name):
    write_table(pl.DataFrame({"text": ["x"], "data": [b"a\xff\xfe"]}), tmp_path / name)
    assert read_dataset(tmp_path / name, labeled=False).table["data"][0] == r"a\xff\xfe"
