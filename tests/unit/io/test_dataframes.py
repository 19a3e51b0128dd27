"""Frames and other Python objects."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from wenlei.errors import WenleiError
from wenlei.io.reader import read_dataset

RECORDS = [{"id": 110101199003071234, "text": "很好", "label": 1}, {"id": 2, "text": "NA", "label": 7}]
COLUMNS = pl.DataFrame(RECORDS).to_dict(as_series=False)


@pytest.mark.parametrize(
    "data",
    [
        RECORDS,
        COLUMNS,
        [("很好", np.int64(1)), ("NA", np.int64(7))],
        pl.DataFrame(RECORDS),
        pl.LazyFrame(RECORDS),
        pd.DataFrame(RECORDS),
        pd.DataFrame({"text": ["很好", "NA", "lost"], "label": pd.array([1, 7, None], dtype="Int64")}),
        pd.DataFrame(RECORDS).astype("category"),
    ],
)
def test_python_objects_give_same_rows(data):
    dataset = read_dataset(data)
    assert (dataset.texts, repr(dataset.labels)) == (["很好", "NA"], "[1, 7]")
    assert read_dataset(dataset) is dataset


def test_hugging_face_dataset_is_read_by_split():
    datasets = pytest.importorskip("datasets")
    data = datasets.Dataset.from_list(RECORDS).select([1, 0])
    assert read_dataset(data).labels == [7, 1]
    with pytest.raises(WenleiError, match="splits train"):
        read_dataset(datasets.DatasetDict(train=data))


@pytest.mark.parametrize("container", [list, tuple, iter, pd.Series, lambda texts: np.array(texts, dtype=object)])
def test_text_collection_gives_one_text_per_item(container):
    assert read_dataset(container(["a, b", None, float("nan"), 42]), labeled=False).texts == ["a, b", "", "", "42"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (None, "type NoneType"),
        (3, "type int"),
        (b"text", "type bytes"),
        ([("a", 1), "b"], "row 2: cannot read 'b'"),
        ([("a", 1, 2)], r"row 1: cannot read \('a', 1, 2\)"),
        ({"text": "a"}, "columns of equal length"),
        ([{"text": [1]}], "'text' holds lists or objects"),
    ],
)
def test_unsupported_object_is_refused(data, message):
    with pytest.raises(WenleiError, match=message):
        read_dataset(data, labeled=False)


def test_irregular_objects_are_not_the_text_column():
    rows = [
        {"content": f"房间很干净{index}", "extra": {f"key{index}": ["a long note", "\0", index]}} for index in range(30)
    ]
    dataset = read_dataset(rows, labeled=False)
    assert dataset.columns.text == ("content",)
    assert list(map(json.loads, dataset.table["extra"])) == [row["extra"] for row in rows]


def test_read_refuses_duplicate_column_names():
    names = ["text", "label", "label"]
    for data in (pd.DataFrame([["a", "b", "c"]], columns=names), pa.table([["a"], ["b"], ["c"]], names=names)):
        with pytest.raises(WenleiError, match="more than one column named 'label'"):
            read_dataset(data)
