"""Quotes in delimited files."""

import re
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import wenlei
from wenlei.io.formats.csv_quoting import normalize_quoting
from wenlei.io.reader import read_dataset
from wenlei.io.streams import Block

seeded = settings(
    max_examples=30, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)


def get_rows(dataset):
    return list(zip(dataset.texts, dataset.labels, strict=True))


@pytest.mark.parametrize(
    ("separator", "lines", "texts"),
    [
        (",", ['"two\nlines",a', "next,b"], ["two\nlines", "next"]),
        ("\t", ['"two\nlines"\ta', "next\tb"], ["two\nlines", "next"]),
        (",", ['"say ""hi"", then",a', "next,b"], ['say "hi", then', "next"]),
        ("\t", ['"unclosed\ta', "next\tb"], ['"unclosed', "next"]),
        ("\t", ['"unclosed\ta', "next\tb", 'a 5"\ta'], ['"unclosed', "next", 'a 5"']),
        (",", ['"unclosed,a', "next,b", '"x, y",a'], ['"unclosed', "next", "x, y"]),
        (",", ['a 5" disk,a', "next,b", 'a 3" disk,a'], ['a 5" disk', "next", 'a 3" disk']),
        ("\t", ['"Up" and "Cars"\ta', "next\tb"], ['"Up" and "Cars"', "next"]),
        ("\t", ["one\u2028row\x85still\x0c\ta", "next\tb"], ["one\u2028row\x85still\x0c", "next"]),
        (",", ["\x1b[0m red,a", "next,b"], ["\x1b[0m red", "next"]),
    ],
)
def test_quotes_do_not_merge_or_split_rows(write_file, separator, lines, texts):
    assert read_dataset(write_file("\n".join([f"text{separator}label", *lines]))).texts == texts


def test_quoted_cell_can_follow_space(write_file):
    dataset = read_dataset(write_file('id, text, label\n1, "good, very", pos\n2, "bad", neg\n3,a "fine" one, pos\n'))
    assert get_rows(dataset) == [("good, very", "pos"), ("bad", "neg"), ('a "fine" one', "pos")]


@settings(seeded, max_examples=300)
@given(lines=st.lists(st.text('",a', max_size=5), max_size=6))
def test_normalize_quoting_is_independent_of_block_boundaries(lines):
    blocks = [Block(f"{line}\n".encode(), line_number) for line_number, line in enumerate(lines, 1)]
    single_block = Block(b"".join(block.data for block in blocks), 1)
    assert b"".join(block.data for block in normalize_quoting(blocks, b",")) == b"".join(
        block.data for block in normalize_quoting([single_block], b",")
    )


def test_possessive_groups_in_source_are_atomic():
    """Python 3.11.2 matches the others wrongly, and the suite may be running on a later one."""
    lines = [
        line for file in Path(wenlei.__file__).parent.rglob("*.py") for line in file.read_text("utf-8").split("\n")
    ]
    possessive = [line for line in lines if re.search(r"\)[*+?]\+", line)]
    assert possessive
    assert [line for line in possessive if "(?>" not in line] == []
