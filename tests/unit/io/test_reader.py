"""Datasets, batches, skipped rows and weights."""

import gzip
import subprocess
import sys

import polars as pl
import pytest

from wenlei.data.dataset import MAX_TEXT_CHARACTERS
from wenlei.errors import WenleiError
from wenlei.io.reader import read_batches, read_dataset
from wenlei.io.writer import write_table

MULTILINE_TEXTS = [f'第{row}行, "引号"\n下一行' if row % 3 else "" for row in range(150)]


def get_rows(dataset):
    return list(zip(dataset.texts, dataset.labels, strict=True))


@pytest.mark.parametrize("suffix", ["csv", "tsv", "jsonl", "parquet", "csv.gz", "jsonl.gz"])
def test_read_batches_yields_rows_of_read_dataset(tmp_path, small_blocks, monkeypatch, suffix):
    monkeypatch.setattr("wenlei.io.formats.base.BATCH_ROWS", 40)
    path = tmp_path / f"a.{suffix}"
    write_table(pl.DataFrame({"id": range(150), "text": MULTILINE_TEXTS}), path)
    batches, dataset = list(read_batches(path)), read_dataset(path, labeled=False)
    assert len(batches) > 1
    assert [text for batch in batches for text in batch.texts] == dataset.texts == MULTILINE_TEXTS
    assert [row_number for batch in batches for row_number in batch.row_numbers] == list(range(1, 151))
    assert pl.concat(batch.table for batch in batches).equals(dataset.table)


def test_read_batches_yields_columns_of_empty_source(write_file):
    (batch,) = read_batches(write_file("id,text\n"))
    assert (batch.texts, batch.table.columns) == ([], ["id", "text"])


def test_dataset_module_does_not_import_polars():
    code = "import sys, wenlei.data.dataset, wenlei.utils.atomic_write; sys.exit('polars' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_weights_stay_aligned_with_rows(write_file):
    path = write_file("text,label,w\none,a,2\nlost,,x\ntwo,b,\nthree,b,0.5\n")
    assert read_dataset(path, weight_column="w").weights.tolist() == [2, 1, 0.5]
    assert read_dataset(path).weights is None


@pytest.mark.parametrize("weight", ["-1", "heavy", "inf", "nan"])
def test_invalid_weight_is_refused_with_row_number(write_file, weight):
    with pytest.raises(WenleiError, match=f"row 2: the weight '{weight}'"):
        read_dataset(write_file(f"text,label,w\none,a,1\ntwo,b,{weight}\n"), weight_column="w")


def test_rows_without_text_or_label_are_skipped_with_warning(write_file, caplog):
    dataset = read_dataset(write_file("id,text,label\n1,good,a\n2,lost,\n3, ,b\n4,lost too, \n5,bad,b\n"))
    assert get_rows(dataset) == [("good", "a"), ("bad", "b")]
    assert dataset.row_numbers.tolist() == [1, 5]
    assert dataset.table["id"].to_list() == ["1", "5"]
    assert "2 row(s) that have no label: 2, 4" in caplog.text
    assert "1 row(s) that have no text: 3" in caplog.text


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "has no rows"),
        ("text,label\n", {}, "has no rows"),
        ("text,label\na,\n", {}, "no row has both"),
        ("only a text\nand another\n", {}, "no label column"),
        ("text,label\na,b\n", {"encoding": "klingon"}, "`encoding='klingon'` is not a text encoding"),
        ("text,label\na,b\n", {"encoding": "base64"}, "`encoding='base64'` is not a text encoding"),
        ("text,label\na,b\n", {"encoding": "utf-16"}, "`encoding`"),
        ("text,label\na,b\n", {"separator": "\n"}, "cannot contain a quotation mark or a line break"),
        ("text,label\na,b\n", {"txt_column": "a"}, "no option 'txt_column'"),
        (gzip.compress(b"text,label\na,b\n", mtime=0)[:-9], {}, "ended before.*Check that it is complete"),
        (b"PK\x03\x04 not a workbook", {}, "cannot be opened as a workbook"),
        (b"PAR1\x15 not parquet", {}, "Cannot read"),
    ],
)
def test_invalid_input_is_refused(write_file, content, options, message):
    with pytest.raises(WenleiError, match=message):
        read_dataset(write_file(content), **options)


def test_missing_file_is_refused_with_path(tmp_path):
    with pytest.raises(WenleiError, match=r"no file .*gone\.csv"):
        read_dataset(tmp_path / "gone.csv")


def test_text_over_limit_is_refused_with_row_number():
    assert len(read_dataset(["字" * MAX_TEXT_CHARACTERS], labeled=False).texts[0]) == MAX_TEXT_CHARACTERS
    with pytest.raises(WenleiError, match="row 2"):
        read_dataset(["short", "a" * (MAX_TEXT_CHARACTERS + 1)], labeled=False)


@pytest.mark.parametrize("row", [{"^a$": "好"}, {"text": "好", "^.*$": "x"}])
def test_column_named_like_regex_is_refused(row):
    with pytest.raises(WenleiError, match="cannot be named"):
        read_dataset([row], labeled=False)
