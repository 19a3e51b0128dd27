"""Detection of the text encoding."""

import pytest
from delimited_samples import LABELS, TEXTS, format_lines, get_rows

from wenlei.errors import WenleiError
from wenlei.io.reader import read_dataset


@pytest.mark.parametrize("repeat_count", [1, 50])
@pytest.mark.parametrize(
    ("encoding", "texts"),
    [
        ("cp1252", ["the pie crust is soggy for å£3", "my saddle is too high for å£11"]),
        ("cp949", ["택배가 아직 안 왔어요", "영수증을 다시 발급해 주세요"]),
        ("cp932", ["荷物がまだ届きません", "領収書を再発行してください"]),
        ("euc_jp", ["荷物がまだ届きません", "領収書を再発行してください"]),
        ("cp1251", ["Плохое качество товара", "Очень быстрая доставка"]),
        ("cp1250", ["Zła jakość i przesyłka spóźniona", "Příliš žluťoučký kůň"]),
        ("cp1253", ["Πολύ κακή ποιότητα", "Γρήγορη παράδοση"]),
        ("big5", ["包裹到現在還沒有送到", "請重新開立發票"]),
        ("gb18030", ["包裹到现在还没有送到", "请重新开发票"]),
    ],
)
def test_encoding_is_detected(write_lines, encoding, texts, repeat_count):
    path = write_lines(["text,label", *(f"{text},a" for text in texts * repeat_count)], encoding)
    assert read_dataset(path, labeled=False).texts == texts * repeat_count


@pytest.mark.parametrize("repeat_count", [1, 100])
@pytest.mark.parametrize("line_ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "gb18030", "utf-16", "utf-16-le"])
def test_encoding_and_line_ending_do_not_change_rows(write_file, encoding, line_ending, repeat_count):
    content = ("文本,标签\n" + format_lines("{text},{label}", repeat_count)).rstrip().replace("\n", line_ending)
    dataset = read_dataset(write_file(content, encoding=encoding))
    assert (dataset.texts, dataset.labels) == (TEXTS * repeat_count, LABELS * repeat_count)
    assert dataset.table.columns == ["文本", "标签"]


@pytest.mark.parametrize(
    ("encoding", "text"), [("big5", "房間太小了"), ("cp1252", "it’s a “naïve” café"), ("cp1252", "déjà vu")]
)
def test_legacy_code_page_is_detected(write_file, encoding, text):
    assert read_dataset(write_file(f"text,label\n{text},a\nok,b\n", encoding=encoding)).texts == [text, "ok"]


def test_invalid_bytes_are_refused_with_line_number(write_file, small_blocks):
    with pytest.raises(WenleiError, match=r"line 301: .*`encoding`"):
        read_dataset(write_file(format_lines("{text}\t{label}", 100).encode() + b"\xff\xfe\ta\n"))


@pytest.mark.parametrize(
    ("header", "labels", "encoding"),
    [
        ("文本,标签", ["good", "bad"], "gb18030"),
        ("text,label", ["正面", "负面"], "gb18030"),
        ("text,label", ["正面", "負面"], "big5"),
        ("text,label", ["café", "won’t"], "cp1252"),
        ("text,label", ["£5", "“so”"], "cp1252"),
    ],
)
def test_encoding_is_detected_from_few_non_ascii_cells(write_file, header, labels, encoding):
    expected = [(f"The parcel with order {row} has not arrived at my door", labels[row % 2]) for row in range(100)]
    assert (
        get_rows(read_dataset(write_file("\n".join([header, *map(",".join, expected)]), encoding=encoding))) == expected
    )


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize(
    ("text", "labels"),
    [
        *(("a quiet film", labels) for labels in (["差评", "好评"], ["坏", "好"], ["差", "ok"], ["优", "良", "差"])),
        *(("a café full of clichés", labels) for labels in (["差评", "好评"], ["否", "是"])),
    ],
)
def test_gbk_labels_of_english_texts_are_detected(write_file, labels, step, text):
    expected = [(f"{text} {index}", label) for index, label in enumerate(labels[::step] * 20)]
    content = "".join(f'"{text}",{label}\r\n' for text, label in [("text", "label"), *expected])
    assert get_rows(read_dataset(write_file(content, encoding="gbk"))) == expected


@pytest.mark.parametrize("text", ["It’s a café", "£5", "快递没到"])
@pytest.mark.parametrize("row_index", [0, 60])
def test_utf8_with_one_invalid_byte_is_refused_with_line_number(write_file, text, row_index):
    lines = [f"{text} {index},a\n".encode() for index in range(60)]
    lines.insert(row_index, b"caf\xe9,b\n")
    with pytest.raises(WenleiError, match=rf"line {row_index + 2}: .*`encoding`"):
        read_dataset(write_file(b"text,label\n" + b"".join(lines)))


@pytest.mark.parametrize("encoding", ["utf-8", "gb18030"])
@pytest.mark.parametrize("padding", ["", "x", "xx"])
def test_encoding_is_detected_from_chunk_that_ends_inside_character(write_file, small_blocks, encoding, padding):
    expected = [padding + "包裹到现在还没有送到请重新开发票" * 20, "请重新开发票"]
    path = write_file("\n".join(["text", *expected]), encoding=encoding)
    assert read_dataset(path, labeled=False).texts == expected
