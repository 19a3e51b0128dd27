"""Directories of text files."""

import pytest

from wenlei.errors import WenleiError
from wenlei.io.reader import read_dataset

TEXTS_BY_LABEL = {
    "garden": ["the cactus gets no sun", "my roses turned yellow", "weeds, weeds and more weeds", "is the fern dry?"],
    "baking": ["the cream will not whip", "help: the cake sank", "pie crust is soggy, again", "my dough is flat"],
    "cycling": ["my brakes squeal", 'a 26" wheel wobbles', "the chain keeps slipping", "gears skip under load"],
}
ROWS = [(text, label) for label, texts in TEXTS_BY_LABEL.items() for text in texts]


def read_rows(path, **options):
    dataset = read_dataset(path, **options)
    return list(zip(dataset.texts, dataset.labels, strict=True))


def test_directory_uses_subdirectory_as_label(write_file, tmp_path, caplog):
    write_file("央行宣布\n降准\n", "news/财经/1.txt", "gb18030")
    write_file("国足输球", "news/体育/2024/1.txt")
    write_file(b"\0\xff", "news/体育/.DS_Store")
    write_file("About this data", "news/README")
    dataset = read_dataset(tmp_path / "news")
    assert (dataset.texts, dataset.labels) == (["国足输球", "央行宣布\n降准"], ["体育", "财经"])
    assert dataset.table["file"].to_list() == ["体育/2024/1.txt", "财经/1.txt"]
    assert "1 row(s) that have no label" in caplog.text


@pytest.mark.parametrize("file_name", ["{label}.txt", "forum.{label}"])
def test_directory_with_file_per_class_has_one_text_per_line(write_file, tmp_path, file_name):
    for label, texts in TEXTS_BY_LABEL.items():
        write_file("\r\n\r\n".join(texts), file_name.format(label=label))
    write_file("About\nthis data\n", "README.md")
    assert sorted(read_rows(tmp_path)) == sorted(ROWS)


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        (["train/a/1.txt", "train/b/2.txt", "test/a/3.txt"], r"splits.*such as .*train\.$"),
        (["news-train/a/1.txt", "news-test/a/3.txt", "vocabulary.txt"], r"splits.*such as .*news-train\.$"),
        (["train/a/1.txt", "train/b/2.txt"], r"splits.*such as .*train\.$"),
        (["class.txt", "dev.txt", "test.txt", "train.txt"], r"splits.*such as .*train\.txt"),
        (["doc1.txt", "doc2.txt"], "no row has both"),
        (["model.json", "weights.safetensors"], "is a model directory"),
    ],
)
def test_directory_without_classes_is_refused(write_file, tmp_path, paths, message):
    for path in paths:
        write_file("first line\nsecond line\n", path)
    with pytest.raises(WenleiError, match=message):
        read_dataset(tmp_path)


def test_directory_can_have_class_named_train(write_file, tmp_path):
    for label in ("bus", "train"):
        write_file(f"the {label} is late", f"{label}/1.txt")
    assert read_rows(tmp_path) == [("the bus is late", "bus"), ("the train is late", "train")]
