"""CoNLL files."""

import pytest

from wenlei.data.dataset import Span
from wenlei.errors import WenleiError
from wenlei.io.reader import read_dataset


def get_entities(dataset):
    assert dataset.task == "entities"
    rows = zip(dataset.texts, dataset.labels, strict=True)
    return [(text, [(text[start:end], label) for start, end, label in spans]) for text, spans in rows]


def read_rows(path, **options):
    dataset = read_dataset(path, **options)
    return list(zip(dataset.texts, dataset.labels, strict=True))


@pytest.mark.parametrize(
    "tags",
    [
        "B-PER I-PER I-PER B-PER O B-ORG I-ORG",
        "B-PER I-PER E-PER S-PER O B-ORG E-ORG",
        "B-PER M-PER E-PER S-PER O B-ORG E-ORG",
        "I-PER I-PER I-PER B-PER O I-ORG I-ORG",
    ],
)
def test_conll_tag_schemes_give_same_entities(write_file, tags):
    content = "".join(f"{token} {tag}\n" for token, tag in zip("张小三李在HP", tags.split(), strict=True))
    assert get_entities(read_dataset(write_file(content, "a.txt"))) == [
        ("张小三李在HP", [("张小三", "PER"), ("李", "PER"), ("HP", "ORG")])
    ]


def test_conll_skips_comments_and_extra_columns(write_file):
    content = (
        "-DOCSTART- -X- -X- O\n\nNew NNP B-NP B-LOC\nYork NNP I-NP I-LOC\n# SYM O O\n\n\n"
        "# id = 2\n我们\tO\n用\tO\niPhone\tB-THING\nPro\tI-THING\n拍照\tO\n\nNothing O"
    )
    assert get_entities(read_dataset(write_file(content.replace("\n", "\r\n"), "a.txt"))) == [
        ("New York #", [("New York", "LOC")]),
        ("我们用iPhone Pro拍照", [("iPhone Pro", "THING")]),
        ("Nothing", []),
    ]


def test_conll_token_can_be_space(write_file):
    assert get_entities(read_dataset(write_file("a B-X\n  I-X\nb I-X\n\u3000 O\n", "a.bio"))) == [
        ("a b\u3000", [("a b", "X")])
    ]


def test_conll_line_without_tag_is_refused(write_file):
    with pytest.raises(WenleiError, match=r"a\.conll, line 3: 'York'"):
        read_dataset(write_file("in O\nNew B-LOC\nYork\n", "a.conll"))


@pytest.mark.parametrize("labels", [("O", "B"), ("S", "M"), ("B-grade", "S-grade")])
def test_classes_that_resemble_tags_are_not_conll(write_file, labels):
    dataset = read_dataset(
        write_file("".join(f"text number {index}\t{label}\n" for index, label in enumerate(labels * 3)), "a.txt")
    )
    assert dataset.labels == list(labels * 3)


@pytest.mark.parametrize(
    ("content", "text", "spans"),
    [
        ("小0\tB-PER\n禾1\tI-PER\n住0\tO\n30\tO\n楼1\tO\n", "小禾住3楼", [Span(0, 2, "PER")]),
        ("0\tAna\tB-PER\n1\tleft\tO\n2\t7\tO\n", "Ana left 7", [Span(0, 3, "PER")]),
        ("# id = 4\n4 1 Ana NNP B-PER\n4 2 left VBD O\n", "Ana left", [Span(0, 3, "PER")]),
        ("12 CD O\nA4 NN B-SIZE\n", "12 A4", [Span(3, 5, "SIZE")]),
        ("A4\tB-SIZE\nB5\tO\n", "A4 B5", [Span(0, 2, "SIZE")]),
    ],
)
def test_conll_tokens_exclude_indices_and_positions(write_file, content, text, spans):
    assert read_rows(write_file(content, "data.conll")) == [(text, spans)]
