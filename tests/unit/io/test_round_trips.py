"""Property tests of the readers and writers."""

import csv
import io
import runpy
from contextlib import suppress
from pathlib import Path

import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from wenlei.errors import WenleiError
from wenlei.io.reader import read_dataset
from wenlei.io.writer import write_table

seeded = settings(
    max_examples=30, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
SPECIAL_STRINGS = [*"\"',;|\t\n\r =-@\\a1中😀\u2028\ufeff", "\r\n", "NA", "text", "__label__"]
texts = st.lists(st.sampled_from(SPECIAL_STRINGS), max_size=8).map("".join).filter(str.strip)
labels = st.sampled_from(["007", "1.0", "NA", "-1", "=x", "正面", "a,b", '"q"'])


def test_fuzz_case_writes_output(tmp_path):
    fuzzer = runpy.run_path(str(Path(__file__).with_name("fuzz_readers.py")))
    fuzzer["run_fuzz_case"](bytes(3) + fuzzer["SEEDS"][2].encode(), tmp_path)
    assert read_dataset(tmp_path / "output.jsonl").labels == [["a", "b"], ["c"]]


@pytest.mark.parametrize("suffix", ["csv", "tsv", "jsonl", "json", "parquet", "xlsx"])
@seeded
@given(rows=st.lists(st.tuples(texts, labels), min_size=1, max_size=6))
def test_written_table_round_trips(tmp_path, suffix, rows):
    write_table(pl.DataFrame(rows, ["text", "label"], orient="row"), tmp_path / f"a.{suffix}")
    dataset = read_dataset(tmp_path / f"a.{suffix}")
    assert list(zip(dataset.texts, dataset.labels, strict=True)) == rows


@pytest.mark.parametrize("separator", [",", ";", "\t"])
@seeded
@given(cells=st.lists(texts.filter(lambda text: text[0] != "'"), min_size=1, max_size=6))
def test_csv_module_output_round_trips(write_file, separator, cells):
    content = io.StringIO()
    csv.writer(content, delimiter=separator).writerows([("id", "text"), *enumerate(cells)])
    assert read_dataset(write_file(content.getvalue()), labeled=False).texts == cells


@settings(seeded, max_examples=200)
@given(
    fragments=st.lists(
        st.sampled_from([*SPECIAL_STRINGS, *"[]{}:", "label", '{"text":', '"label":', " O\n", " B-X\n", "null"])
    ),
    name=st.sampled_from(["a.csv", "a.txt", "a.json", "a.jsonl", "a.conll"]),
    labeled=st.booleans(),
)
def test_arbitrary_file_is_read_or_refused(write_file, fragments, name, labeled):
    with suppress(WenleiError):
        dataset = read_dataset(write_file("".join(fragments), name), labeled=labeled)
        assert len(dataset.texts) == len(dataset.table)
        assert all(isinstance(text, str) for text in dataset.texts)
