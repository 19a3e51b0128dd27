"""Detection of the column separator."""

import pytest

from wenlei.errors import WenleiError
from wenlei.io.reader import read_batches, read_dataset

TEXTS_BY_LABEL = {
    "garden": ["the cactus gets no sun", "my roses turned yellow", "weeds, weeds and more weeds", "is the fern dry?"],
    "baking": ["the cream will not whip", "help: the cake sank", "pie crust is soggy, again", "my dough is flat"],
    "cycling": ["my brakes squeal", 'a 26" wheel wobbles', "the chain keeps slipping", "gears skip under load"],
}
ROWS = [(text, label) for label, texts in TEXTS_BY_LABEL.items() for text in texts]


def format_rows(template, line_ending="\n"):
    return "".join(template.format(text=text, label=label) + line_ending for text, label in ROWS)


def read_rows(path, **options):
    dataset = read_dataset(path, **options)
    return list(zip(dataset.texts, dataset.labels, strict=True))


def test_unknown_separator_error_names_option(write_file):
    with pytest.raises(WenleiError, match="`separator`"):
        read_dataset(write_file("内容，类别\n房间很干净，好评\n空调坏了，差评\n"))


@pytest.mark.parametrize("line_ending", ["\n", "\r\n", "\n\n"])
@pytest.mark.parametrize(
    ("header", "template"),
    [
        ("", "{text}_!_{label}"),
        ("", "7_!_{label}_!_{text}_!_"),
        ("", "{label}|||{text}"),
        ("", "{label}\x01{text}"),
        ("text::label\n", "{text}::{label}"),
        ("", "{label} {text}"),
        ("", "{label}   {text}"),
        ("", "{text} {label}"),
        ("label text\n", "{label} {text}"),
        ("", "__label__{label},{text}"),
        ("", "__label__{label} , {text}"),
        ("", "__label__{label}\t{text}"),
        ("", "__label__{label} {text}"),
        ("Forum export\n", "__label__{label} {text}"),
    ],
)
def test_read_detects_separator(write_file, header, template, line_ending):
    assert read_rows(write_file(header + format_rows(template, line_ending), "data.txt")) == ROWS


@pytest.mark.parametrize(
    ("option", "separator"), [("<SEP>", "<SEP>"), ("，", "，"), ("\\t\\t", "\t\t"), ("space", " ")]
)
def test_separator_option_accepts_any_string(write_file, option, separator):
    path = write_file(format_rows(f"{{label}}{separator}{{text}}"), "data.txt")
    assert read_rows(path, separator=option) == ROWS


@pytest.mark.parametrize("prefix", ["home::", "home->", "__label__"])
def test_symbols_in_every_label_are_not_the_separator(write_file, prefix):
    expected = [(text, prefix + label) for text, label in ROWS if "," not in text]
    assert read_rows(write_file("\n".join(map(",".join, expected)), "data.txt")) == expected


def test_multi_character_separator_applies_to_prediction(write_file):
    (batch,) = read_batches(write_file(format_rows("{text}_!_{label}"), "data.txt"))
    assert batch.table.rows() == ROWS


def test_extra_multi_character_separator_is_refused_with_line_number(write_file):
    with pytest.raises(WenleiError, match="line 13: 3 cells where 2"):
        read_dataset(write_file(format_rows("{text}_!_{label}") + "one_!_two_!_garden\n", "data.txt"))


def test_first_or_last_word_of_prose_is_not_a_label(write_file):
    content = "".join(
        f"{opening}{text}\n" for opening in ("", "today ", "lately ") for text in TEXTS_BY_LABEL["baking"]
    )
    with pytest.raises(WenleiError, match="no label column"):
        read_dataset(write_file(content, "data.txt"))


@pytest.mark.parametrize("header", ["", "text，label\n"])
@pytest.mark.parametrize("separator", ["，", " ，"])
def test_full_width_comma_before_label_is_detected(write_file, header, separator):
    dataset = read_dataset(
        write_file(header + "".join(f"{text}{separator}{label}\n" for text, label in ROWS), "data.txt")
    )
    assert list(zip(dataset.texts, dataset.labels, strict=True)) == ROWS
