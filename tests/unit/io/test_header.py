"""Detection of the header row."""

import pytest
from delimited_samples import LABELS, format_lines, get_rows

from wenlei.data.dataset import Columns
from wenlei.io.reader import read_dataset


def test_saved_column_name_identifies_header(write_file):
    assert read_dataset(write_file("xyz\n你好\n"), labeled=False, default_columns=Columns(("xyz",))).texts == ["你好"]


@pytest.mark.parametrize("first_text", ["快递有问题", "给个好的评价", "bad review"])
def test_text_that_ends_in_column_name_is_not_a_header(write_lines, first_text):
    lines = [first_text, "发票重开", "退货"]
    assert read_dataset(write_lines(lines), labeled=False).texts == lines


@pytest.mark.parametrize("name", ["问题", "评论内容", "Customer review", "hotel_review"])
def test_single_column_header_is_detected(write_lines, name):
    assert read_dataset(write_lines([name, "发票重开", "退货"]), labeled=False).texts == ["发票重开", "退货"]


@pytest.mark.parametrize("row_index", range(4))
def test_row_with_name_like_cells_is_not_a_header(write_lines, row_index):
    rows = [("快递还没到", "物流"), ("发票重开", "发票"), ("退货", "售后")]
    rows.insert(row_index, ("退款问题", "问题类型"))
    path = write_lines(f"A00{index},{text},{label}" for index, (text, label) in enumerate(rows))
    assert read_dataset(path, labeled=False).texts == [text for text, _ in rows]


def test_header_with_unknown_names_is_detected(write_file):
    dataset = read_dataset(write_file("Schlagzeile,Ressort\n" + format_lines("{text},{label}", 10)))
    assert (dataset.labels, dataset.columns.label) == (LABELS * 10, "Ressort")


@pytest.mark.parametrize(
    "first_line", ["How much is it?\tquestion", "great review\tpos", "question\tWhere is my card now?", "ok\tneg"]
)
def test_first_row_that_resembles_header_is_data(write_file, first_line):
    other_lines = ["this one is fine\tneg", "what does it cost now\tquestion", "nothing to add here\tpos"]
    expected = [tuple(line.split("\t")) for line in (first_line, *other_lines)]
    if first_line.startswith("question"):
        expected[0] = expected[0][::-1]
        other_lines = ["\t".join(reversed(line.split("\t"))) for line in other_lines]
    assert get_rows(read_dataset(write_file("\n".join([first_line, *other_lines]), "data.tsv"))) == expected


def test_repeated_header_is_skipped(write_file, caplog):
    assert get_rows(read_dataset(write_file("text,label\na b,x\ntext,label\nc d,y\n"))) == [("a b", "x"), ("c d", "y")]
    assert "1 row(s) that repeat the header" in caplog.text
