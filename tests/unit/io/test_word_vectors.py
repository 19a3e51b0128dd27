"""Word vector files."""

import gzip
import struct

import numpy as np
import pytest

from wenlei import WenleiError
from wenlei.io.word_vectors import read_vectors

VECTOR_TEXT = "酒店 0.5 -1 2e-1\nthe 1 2 3\n# 0 0 1\n2024 4 5 6\n"
WORDS = ["酒店", "the", "#", "2024"]
MATRIX = np.array([[0.5, -1, 0.2], [1, 2, 3], [0, 0, 1], [4, 5, 6]], np.float32)


@pytest.mark.parametrize(
    "content",
    [
        VECTOR_TEXT,
        VECTOR_TEXT.rstrip(),
        "4 3\n" + VECTOR_TEXT.replace("\n", " \n"),
        "\ufeff4 3\r\n" + VECTOR_TEXT.replace("\n", "\r\n\r\n"),
        VECTOR_TEXT.replace(" ", "\t"),
        VECTOR_TEXT.replace("the ", "the\t"),
        VECTOR_TEXT + "the 7 8 9\n",
        VECTOR_TEXT.replace("# 0", ". . . 1 1 1\n# name@domain.com 2 2 2\n# 0"),
        VECTOR_TEXT.encode() + "酒店".encode()[:-1] + b" 1 1 1\n",
        gzip.compress(f"4 3\n{VECTOR_TEXT}".encode()),
    ],
    ids=range(10),
)
def test_read_vectors_accepts_each_layout(write_file, content):
    words, matrix = read_vectors(write_file(content))
    assert words == WORDS
    assert matrix.dtype == np.float32
    np.testing.assert_array_equal(matrix, MATRIX)


def test_read_vectors_applies_word_filter(write_file):
    words, matrix = read_vectors(write_file(VECTOR_TEXT), {"2024", "the"}.__contains__)
    assert words == ["the", "2024"]
    np.testing.assert_array_equal(matrix, MATRIX[[1, 3]])
    assert read_vectors(write_file(VECTOR_TEXT), lambda word: False)[1].shape == (0, 3)


def test_read_vectors_reads_several_batches(write_file):
    words, matrix = read_vectors(write_file("".join(f"w{row} {row} 1\n" for row in range(9000))))
    assert words[-1] == "w8999"
    np.testing.assert_array_equal(matrix[:, 0], np.arange(9000))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "contains no vectors"),
        ("4 3\n", "contains no vectors"),
        (VECTOR_TEXT + "cut 1 2", "line 5: expected a word and 3 numbers"),
        (VECTOR_TEXT + "long 1 2 3 4\n", "line 5"),
        (VECTOR_TEXT + "alone\n", "line 5"),
        (VECTOR_TEXT + "odd 1 nan 3\n", "line 5"),
        ("Aa01A01= 人 士 人物\n", "line 1"),
        (b"1 3\nthe " + struct.pack("3f", 0.1, 0.2, 0.3), "saved as text"),
        ("酒店 1\n房间 2\n服务 3\n早餐 4\n干净 5\n".encode("gb18030"), "not UTF-8"),
        (gzip.compress(VECTOR_TEXT.encode())[:-12], "Cannot read"),
    ],
    ids=range(10),
)
def test_read_vectors_refuses_invalid_file(write_file, content, message):
    with pytest.raises(WenleiError, match=message):
        read_vectors(write_file(content))


def test_read_vectors_refuses_missing_file(tmp_path):
    with pytest.raises(WenleiError, match="No such file"):
        read_vectors(tmp_path / "absent.vec")
