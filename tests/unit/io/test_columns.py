"""Detection of the text and label columns."""

import polars as pl
import pytest

from wenlei.data.dataset import Columns
from wenlei.errors import WenleiError
from wenlei.io.reader import read_dataset

ROW_INDICES = range(40)
VALUES = {
    "P": [f"this is sentence number {row} of the file" for row in ROW_INDICES],
    "S": [f"headline number {row}" for row in ROW_INDICES],
    "C": [("red", "green")[row % 2] for row in ROW_INDICES],
    "N": [row % 3 for row in ROW_INDICES],
    "I": [f"T-{row:030}" for row in ROW_INDICES],
    "D": [f"2024-01-0{row % 2 + 1}" for row in ROW_INDICES],
}
COMPLAINTS = [f"包裹{index}号到现在还没有送到" for index in range(30)]
COMPLAINT_LABELS = ["物流", "发票", "售后"] * 10


def build_table(layout):
    """``name:kind`` for each column: Prose, Short prose, Classes, Numbered classes, Ids, Dates."""
    return pl.DataFrame({name: VALUES[kind] for name, kind in (column.split(":") for column in layout.split())})


@pytest.fixture
def write_csv(tmp_path):
    def write(lines, encoding="utf-8"):
        path = tmp_path / "data.csv"
        path.write_bytes("\n".join(lines).encode(encoding))
        return path

    return write


@pytest.mark.parametrize(
    ("layout", "text", "label"),
    [
        ("id:I text:P label:C", "text", "label"),
        ("a:I b:P c:C d:D", "b", "c"),
        ("user_id:N body:P stars:N", "body", "stars"),
        ("id:C a:P b:N", "a", "b"),
        ("title:S text:P category:C label:N", "text", "label"),
        ("text:P label:N label_text:C", "text", "label"),
        ("reviewText:P hotel:S city:C Sentiment:N", "reviewText", "Sentiment"),
        ("序号:I 工单内容:P 问题类型:C", "工单内容", "问题类型"),
        ("sentence:P class_id:N", "sentence", "class_id"),
    ],
)
def test_find_columns_detects_text_and_label(layout, text, label):
    assert read_dataset(build_table(layout)).columns == Columns((text,), label=label)


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        ("title:S content:P label:C", "'title', 'content'.*`text_column`"),
        ("title:S story:P label:C", "'title', 'story'.*`text_column`"),
        ("sentence1:P sentence2:P label:C", "`pair_column`"),
        ("a:P b:S c:C", "'a', 'b'.*`text_column`"),
        ("text:P topic:C sentiment:N", "'topic', 'sentiment'.*`label_column`"),
        ("text:P a:C b:N", "'a', 'b'.*`label_column`"),
        ("id:N text:P", "no label column"),
        ("a:I text:P", "no label column"),
        ("id:S label:C", "no text column"),
    ],
)
def test_find_columns_refuses_ambiguous_table(layout, message):
    with pytest.raises(WenleiError, match=message):
        read_dataset(build_table(layout))


def test_column_option_accepts_any_case_or_position():
    dataset = read_dataset(build_table("title:S body:P a:C b:N"), text_column=["TITLE", "body"], label_column="4")
    assert dataset.columns == Columns(("title", "body"), label="b")
    assert dataset.texts[0] == "headline number 0\nthis is sentence number 0 of the file"


def test_column_option_refuses_unknown_name():
    with pytest.raises(WenleiError, match=r"no column 'body'.*'text', 'label'"):
        read_dataset(build_table("text:P label:C"), text_column="body", default_columns=Columns(("text",)))


def test_saved_columns_are_used_when_present():
    saved_columns = Columns(("a",), pair="b", label="c")
    assert (
        read_dataset(build_table("text:P a:S b:P c:N label:C"), default_columns=saved_columns).columns == saved_columns
    )
    assert read_dataset(build_table("text:P label:C"), default_columns=saved_columns).columns == Columns(
        ("text",), label="label"
    )


def test_saved_position_does_not_select_id_as_text(write_file):
    path = write_file("1001\tthe first text\n1002\tthe second text\n", "data.tsv")
    dataset = read_dataset(path, labeled=False, default_columns=Columns(("column_1",), label="column_2"))
    assert dataset.texts == ["the first text", "the second text"]


def test_pair_column_is_detected_only_by_name_text_pair():
    assert read_dataset(build_table("text:P text_pair:S label:C")).pairs == VALUES["S"]
    assert read_dataset(build_table("text:P other:S label:C")).pairs is None
    assert read_dataset(build_table("text:P other:S label:C"), pair_column="other").pairs == VALUES["S"]


@pytest.mark.parametrize("description_name", ["类别描述", "description", "text"])
@pytest.mark.parametrize("options", [{}, {"label_column": "类别"}, {"labeled": False}])
def test_label_description_is_not_the_text(description_name, options):
    descriptions = [f"与{label}有关的咨询、投诉和其他各种问题" for label in COMPLAINT_LABELS]
    assert (
        read_dataset(
            {"用户原话": COMPLAINTS, "类别": COMPLAINT_LABELS, description_name: descriptions}, **options
        ).texts
        == COMPLAINTS
    )


def test_sparse_columns_are_not_candidates(write_csv):
    lines = [f"{label},{text},,," for text, label in zip(COMPLAINTS, COMPLAINT_LABELS, strict=True)]
    lines[3] = lines[3].replace(",,,", ",then it rained all week long,and nobody came to help us,")
    dataset = read_dataset(write_csv(["v1,v2,,,", *lines]))
    assert (dataset.texts, dataset.labels) == (COMPLAINTS, COMPLAINT_LABELS)


@pytest.mark.parametrize("header", ["title,详情", "标题,内容"])
def test_missing_joined_text_column_is_refused(write_csv, header):
    with pytest.raises(WenleiError, match=r"no column .*'body'"):
        read_dataset(write_csv([header, "你好,快递没到"]), labeled=False, default_columns=Columns(("title", "body")))


@pytest.mark.parametrize(
    ("lines", "expected"), [(["Body,TITLE", "快递没到,你好"], "你好\n快递没到"), (["text", "快递没到"], "快递没到")]
)
def test_joined_text_columns_match_complete_text(write_csv, lines, expected):
    assert read_dataset(write_csv(lines), labeled=False, default_columns=Columns(("title", "body"))).texts == [expected]


DATE_TEMPLATES = [
    "2024-03-{:02}",
    "March {}, 2024",
    "{} Mar 2024 9:05 PM",
    "Mon Apr {:02} 22:19:45 PDT 2009",
    "2024年3月{}日 下午3时20分15秒",
]


@pytest.mark.parametrize("text_name", ["text", "content", "评论"])
@pytest.mark.parametrize("other_template", [*DATE_TEMPLATES, "customer {}"])
@pytest.mark.parametrize("row_count", [4, 28])
def test_text_column_with_one_value_per_label_stays_text(text_name, other_template, row_count):
    texts = ["很好", "太差"] * (row_count // 2)
    other_cells = [other_template.format(day) for day in range(1, row_count + 1)]
    assert read_dataset({"other": other_cells, text_name: texts, "label": ["a", "b"] * (row_count // 2)}).texts == texts


@pytest.mark.parametrize(
    ("name", "template"),
    [*(("when", template) for template in DATE_TEMPLATES), ("order", "T-100{}"), ("created_at", "day {} of the month")],
)
@pytest.mark.parametrize("labeled", [True, False])
def test_date_or_id_column_is_not_selected_as_text(name, template, labeled):
    table = {name: [template.format(day) for day in range(1, 21)], "label": ["a", "b"] * 10}
    with pytest.raises(WenleiError, match=r"no text column.*`text_column`"):
        read_dataset(table, labeled=labeled)
    assert read_dataset(table, labeled=labeled, text_column=name).texts == table[name]


def test_saved_position_of_id_column_is_refused_without_text(write_file):
    path = write_file("1001\t2024-03-01\n1002\t2024-03-02\n", "data.tsv")
    with pytest.raises(WenleiError, match="no text column"):
        read_dataset(path, labeled=False, default_columns=Columns(("column_1",), label="column_2"))
