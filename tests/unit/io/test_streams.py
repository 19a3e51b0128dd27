"""Pipes and compressed streams."""

import gzip
import io
import os
import sys
import threading
import zlib

import pytest

from wenlei.io.reader import read_batches, read_dataset

TEXTS = ["央行宣布降准", "国足客场输球", "股市今日大涨"]
LABELS = ["财经", "体育", "财经"]


def format_lines(template, repeat_count=1):
    return (
        "".join(template.format(text=text, label=label) + "\n" for text, label in zip(TEXTS, LABELS, strict=True))
        * repeat_count
    )


@pytest.mark.parametrize(
    "content", ["你好, 世界\n\nbye".encode("gb18030"), gzip.compress("你好, 世界\n\nbye".encode(), mtime=0)]
)
def test_standard_input_is_decoded(monkeypatch, content):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    assert read_dataset("-", labeled=False).texts == ["你好, 世界", "", "bye"]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("one, 1\n", "二, 2\n"),
        ('{"text": "one, 1"}\n', '{"text": "二, 2"}\n'),
        ('id,text\n1,"one, 1"\n', '2,"二, 2"\n'),
    ],
)
@pytest.mark.parametrize("is_gzipped", [False, True])
def test_slow_pipe_yields_each_line_immediately(monkeypatch, first, second, is_gzipped):
    compressor = zlib.compressobj(wbits=31)
    read_descriptor, write_descriptor = os.pipe()
    with os.fdopen(read_descriptor) as stdin, os.fdopen(write_descriptor, "wb", buffering=0) as writer:
        monkeypatch.setattr(sys, "stdin", stdin)
        timeout_timer = threading.Timer(10, writer.close)  # Makes a blocked read fail the test.
        timeout_timer.start()
        batches = read_batches("-")
        for line, text in ((first, "one, 1"), (second, "二, 2")):
            writer.write(
                compressor.compress(line.encode()) + compressor.flush(zlib.Z_SYNC_FLUSH)
                if is_gzipped
                else line.encode()
            )
            assert next(batches).texts == [text]
        assert not writer.closed
        timeout_timer.cancel()


def test_concatenated_gzip_members_are_read(write_file, small_blocks):
    compressed = gzip.compress(format_lines("{text}\t{label}", 50).encode())
    assert read_dataset(write_file(compressed + compressed + b"\0\0", "data.tsv.gz")).texts == TEXTS * 100
