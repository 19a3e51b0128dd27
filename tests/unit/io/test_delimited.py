"""CSV, TSV and plain lines."""

import pytest
from delimited_samples import LABELS, TEXTS, format_lines, get_rows

from wenlei.errors import WenleiError
from wenlei.io.reader import read_dataset


@pytest.mark.parametrize("repeat_count", [1, 30])
@pytest.mark.parametrize(
    ("preamble", "template"),
    [
        ("", "{text}\t{label}"),
        ("", "{label}\t{text}"),
        ("", "{text},{label}"),
        ("", "__label__{label} {text}"),
        ("", "{text}\t__label__{label}"),
        ("文本,标签\n", "{text},{label}"),
        ("Review;Sentiment\n", "{text};{label}"),
        ("TEXT | LABEL\n", "{text}| {label} "),
        ("text, label\n", "{text}, {label}"),
        ("评论内容\t情感类别\n", "{text}\t{label}"),
        ("三月工单导出\ntext,label\n", "{text},{label}"),
        ("Export, March 2024\n\ntext,label\n", "{text},{label}"),
        ("Tickets,\n,\ntext,label\n", "{text},{label}\n,"),
        ("sep=;\ntext;label\n", "{text};{label}"),
        ("\n\ntext,label\n\n", "{text},{label}\n"),
        ("text,label\n", "{text},{label},"),
        (",text,label,\n", ",{text},{label},"),
        ('"text","label"\n', '"{text}","{label}"'),
    ],
)
def test_delimited_layout_is_detected(write_file, preamble, template, repeat_count):
    dataset = read_dataset(write_file(preamble + format_lines(template, repeat_count), "data.txt"))
    assert (dataset.texts, dataset.labels) == (TEXTS * repeat_count, LABELS * repeat_count)


def test_extra_tab_is_refused_with_line_number(write_file, small_blocks):
    content = 'text\tlabel\n"two\nlines"\ta\n' + "fine\ta\n" * 100 + "one\ttoo many\tb\n"
    with pytest.raises(WenleiError, match=r"data\.tsv, line 104: 3 cells where 2"):
        read_dataset(write_file(content, "data.tsv"))


def test_cells_are_not_converted(write_file):
    cells = ["NA", "null", "007", "1.0", "None", "nan"]
    assert get_rows(read_dataset(write_file("text,label\n" + "".join(f"{cell},{cell}\n" for cell in cells)))) == [
        (cell, cell) for cell in cells
    ]


def test_unlabeled_read_keeps_every_cell(write_file):
    dataset = read_dataset(write_file("id,text,score\n110101199003071234,好,0.50\n007,,\n"), labeled=False)
    assert (dataset.texts, dataset.labels) == (["好", ""], None)
    assert dataset.table.rows() == [("110101199003071234", "好", "0.50"), ("007", None, None)]


@pytest.mark.parametrize("name", ["data.txt", "data.csv", "data"])
@pytest.mark.parametrize(
    "lines",
    [
        ["Well, it works", "No, it does not"],
        ["No, thanks"],
        ["good review, bad title"],
        ["你好,世界", "没有逗号", "", "一,二,三"],
        ["[视频] 国足输球", "{sic} so; what | next"],
        ["", "x^2 is a square"],
    ],
)
def test_plain_lines_are_not_split(write_file, name, lines):
    assert read_dataset(write_file("\n".join(lines) + "\n", name), labeled=False).texts == lines


def test_single_column_file_supports_header_and_quotes(write_file):
    dataset = read_dataset(write_file('review\n"one, two"\n\nthree, four\n'), labeled=False)
    assert (dataset.texts, dataset.columns.text) == (["one, two", "", "three, four"], ("review",))
