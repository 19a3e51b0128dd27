"""fastText files."""

import pytest

from wenlei.io.reader import read_dataset


def read_rows(path, **options):
    dataset = read_dataset(path, **options)
    return list(zip(dataset.texts, dataset.labels, strict=True))


def test_fasttext_detects_multi_label_in_later_block(write_file, small_blocks):
    dataset = read_dataset(
        write_file("__label__a one, two\n" * 40 + "no label\n__label__a __label__b three\n", "a.txt")
    )
    assert dataset.task == "multi-label"
    assert (dataset.texts, dataset.labels) == (["one, two"] * 40 + ["three"], [["a"]] * 40 + [["a", "b"]])


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('__label__a,"one, ""two"""\n__label__b,three\n', [('one, "two"', "a"), ("three", "b")]),
        ("__label__a,__label__b one\n__label__b two\n", [("one", ["a", "b"]), ("two", ["b"])]),
        ("__label__a,__label__b,one\n__label__b,two\n", [("one", ["a", "b"]), ("two", ["b"])]),
        ("__label__Food,Drink one\n__label__b two\n", [("one", "Food,Drink"), ("two", "b")]),
    ],
)
def test_fasttext_distinguishes_separator_from_comma_in_label(write_file, content, expected):
    assert read_rows(write_file(content, "data.txt")) == expected
