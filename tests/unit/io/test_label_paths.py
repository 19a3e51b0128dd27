import pytest

from wenlei import WenleiError
from wenlei.data.dataset import Columns
from wenlei.io.reader import read_dataset
from wenlei.io.source_table import replace_labels
from wenlei.io.task_validation import validate_dataset_for_task
from wenlei.tasks import LabelSpace

LEVELS = {"label_column": ["top", "child"]}


def read_columns(options, **columns):
    row_count = len(next(iter(columns.values())))
    texts = [f"some words of text {index}" for index in range(row_count)]
    return read_dataset({"text": texts, **columns}, text_column="text", **options)


def test_level_columns_give_paths_of_unequal_depth():
    dataset = read_columns(
        {"label_column": ["top", "child", "leaf"]},
        top=["a", "a", "b", " b ", None],
        child=["x", "other", "other", "", None],
        leaf=[1.0, None, None, None, None],
    )
    assert dataset.task == "single-label"
    assert dataset.labels == ["a > x > 1", "a > other", "b > other", "b"]


def test_level_columns_skip_repeated_header():
    columns = {"text": ["one", "text", "two"], "top": ["a", "top", "b"], "child": ["x", "child", "y"]}
    assert read_dataset(columns, **LEVELS).labels == ["a > x", "b > y"]


@pytest.mark.parametrize(
    ("top", "child", "options"),
    [
        ([["a", "b"], ["a"]], [["x", "y"], ["x", "z"]], {}),
        (["a|b", "a|a"], ["x|y", "x|z"], {"label_separator": "|"}),
    ],
)
def test_level_lists_are_paired_by_index(top, child, options):
    assert read_columns(LEVELS | options, top=top, child=child).labels == [["a > x", "b > y"], ["a > x", "a > z"]]


@pytest.mark.parametrize("separator", ["##", "/", "-", " > ", "、", " "])
def test_paths_keep_their_spelling(separator):
    labels = [separator.join(path) for path in (["a"], ["b"], ["a", "b"], ["a", "b", "c"], ["b", "a"])]
    assert read_columns({"level_separator": separator.strip() or separator}, label=labels).labels == labels


@pytest.mark.parametrize(("option", "separator"), [("-", " - "), (" - ", " - "), ("/", " / "), ("/", "／")])
def test_other_separator_spelling_splits_only_after_known_parent(option, separator):
    symbol = option.strip()
    labels = [f"net{separator}Wi{symbol}Fi", f"net{separator}dns", f"net{separator}vpn", f"mail{separator}spam"]
    labels.append(f"e{symbol}book")
    assert read_columns({"level_separator": option}, label=[*labels, f"net{symbol}lan"]).labels == [
        *labels,
        f"net{separator}lan",
    ]


def test_leading_separator_of_most_paths_is_removed():
    assert read_columns({"level_separator": "/"}, label=["/a/x", "/b", "a/y"]).labels == ["a/x", "b", "a/y"]


@pytest.mark.parametrize("placeholder", ["-", "/", "——", "N/A", "NULL"])
def test_trailing_placeholder_ends_path(placeholder):
    dataset = read_columns(
        {"label_column": ["top", "child", "leaf"]},
        top=["a", "a", "b", "c"],
        child=["x", "y", placeholder, placeholder],
        leaf=["1", placeholder, placeholder, "1"],
    )
    assert dataset.labels == ["a > x > 1", "a > y", "b", f"c > {placeholder} > 1"]


def test_minus_sign_is_name_in_column_with_plus_sign():
    assert read_columns(LEVELS, top=["price", "price"], child=["+", "-"]).labels == ["price > +", "price > -"]


def test_saved_level_columns_allow_missing_deepest_column(caplog):
    saved = Columns(("text",), levels=("top", "child", "leaf"), level_separator=" > ")
    dataset = read_columns({"default_columns": saved}, top=["a", "b"], child=["x", "y"])
    assert dataset.labels == ["a > x", "b > y"]
    assert "no column 'leaf'" in caplog.text


def test_path_spellings_are_merged():
    dataset = read_columns({"level_separator": "/"}, label=["Alarm/set", "Alarm/set", "alarm / query", "ALARM/"])
    assert dataset.labels == ["Alarm/set", "Alarm/set", "Alarm/query", "Alarm"]


@pytest.mark.parametrize("options", [{}, {"label_separator": ","}])
def test_listed_parents_are_implied_by_their_children(options):
    options = options | {"level_separator": "##"}
    assert read_columns(options, label=["a,a##x", "b,b##y", "b"]).labels == ["a##x", "b##y", "b"]
    assert read_columns(options, label=["a,a##x,b,b##y", "a,b,b##y"]).labels == [["a##x", "b##y"], ["a", "b##y"]]


@pytest.mark.parametrize(
    ("options", "columns", "message"),
    [
        (
            LEVELS,
            {"top": ["a", None], "child": ["x", "y"]},
            "row 2: the label 'y' has no parent.*column 'top' is empty",
        ),
        (LEVELS, {"top": ["a", "a > b"], "child": ["x", "y"]}, "row 2: the name 'a > b' in the column 'top' contains"),
        (LEVELS, {"top": [["a", "b"]], "child": [["x"]]}, "row 1: the column 'child' has 1 label"),
        ({"label_column": "top,child"}, {"top": ["a"], "child": ["x"]}, "one `label_column` for each level"),
        ({"label_column": ["top", "TOP"]}, {"top": ["a"]}, "repeats a column"),
        ({"label_column": ["top", "text"]}, {"top": ["a"]}, "both the text and the label"),
        ({"level_separator": "/"}, {"label": ["a/x", "a/y", "/z"]}, "row 3: the label 'z' has no parent.*level 1"),
        ({"level_separator": "/"}, {"label": [["a/x"], ["a//z"]]}, "row 2: the label 'z' has no parent.*level 2"),
        ({"level_separator": "/"}, {"label": ["a", "a/" * 40]}, "row 2: the label has 40 levels"),
        ({"level_separator": "/"}, {"label": ["a/x", "b/y", "a/x;b/y"]}, "label_separator=';'"),
        ({"level_separator": "##", "label_separator": "#"}, {"label": ["a##x"]}, "would split"),
        ({"level_separator": ""}, {"label": ["a/x"]}, "`level_separator` is empty"),
    ],
)
def test_invalid_paths_are_refused(options, columns, message):
    with pytest.raises(WenleiError, match=message):
        read_columns(options, **columns)


def test_paths_are_converted_to_spelling_of_model():
    label_space = LabelSpace.from_dataset(read_columns(LEVELS, top=["Alarm", "b"], child=["set", "y"]))
    dataset = read_columns({"level_separator": "/"}, label=["alarm/new", "b/y"])
    assert validate_dataset_for_task(dataset, label_space, has_pairs=False).labels == ["Alarm > new", "b > y"]


@pytest.mark.parametrize(
    ("columns", "new_labels"),
    [
        ({"top": ["a", "a"], "child": ["x", "y"]}, ["b > z", "b"]),
        ({"top": [["a", "b"], ["a"]], "child": [["x", "y"], ["x"]]}, [["b > z"], ["a", "b > y"]]),
    ],
)
def test_replaced_paths_are_read_back(columns, new_labels):
    dataset = read_columns(LEVELS, **columns)
    table = replace_labels(dataset.table, dataset.columns, dict(enumerate(new_labels)))
    assert read_dataset(table, text_column="text", **LEVELS).labels == new_labels
