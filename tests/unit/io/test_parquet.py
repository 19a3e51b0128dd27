"""Parquet and Arrow."""

import polars as pl
import pyarrow as pa
import pytest
from pyarrow import feather

from wenlei.errors import WenleiError
from wenlei.io.reader import read_dataset

TABLE = pl.DataFrame({"text": ["很好", "太差", "一般"], "label": ["a", "b", "a"], "id": [2**62, 1, None]})


def test_read_accepts_arrow_objects_and_files(tmp_path):
    table = pa.Table.from_pylist(TABLE.to_dicts())
    feather.write_feather(table, tmp_path / "a.feather")
    TABLE.write_ipc_stream(tmp_path / "a.arrow")
    for data in (table, table.to_batches()[0], table.to_reader(), tmp_path / "a.feather", tmp_path / "a.arrow"):
        assert read_dataset(data).table.equals(TABLE)
    assert read_dataset(table["text"], labeled=False).texts == TABLE["text"].to_list()


def test_read_accepts_parquet_directory(tmp_path):
    TABLE[:2].write_parquet(tmp_path / "part-2.parquet")
    TABLE[2:].write_parquet(tmp_path / "part-10.parquet")
    (tmp_path / "_SUCCESS").touch()
    assert read_dataset(tmp_path).table.equals(TABLE)


def test_read_adds_partition_column(tmp_path):
    TABLE.to_pandas().to_parquet(tmp_path, partition_cols=["label"])
    dataset = read_dataset(tmp_path)
    assert sorted(zip(dataset.texts, dataset.labels, strict=True)) == sorted(TABLE.select("text", "label").rows())


def test_read_refuses_parquet_directory_of_splits(tmp_path):
    for split in ("train", "test"):
        TABLE.write_parquet(tmp_path / f"{split}-00000-of-00001.parquet")
    with pytest.raises(WenleiError, match="splits test, train"):
        read_dataset(tmp_path)
