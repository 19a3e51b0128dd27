"""JSON documents and JSON Lines."""

import json

import polars as pl
import pytest

from wenlei.errors import WenleiError
from wenlei.io.formats.json import MAX_NESTING_DEPTH
from wenlei.io.reader import read_dataset

RECORDS = [{"id": 110101199003071234, "text": "很好", "label": 1}, {"id": 2, "text": "NA", "label": 7}]
COLUMNS = pl.DataFrame(RECORDS).to_dict(as_series=False)
LINES = "\n".join(map(json.dumps, RECORDS))
TABLE = pl.DataFrame({"text": ["很好", "太差", "一般"], "label": ["a", "b", "a"], "id": [2**62, 1, None]})


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", LINES),
        ("a.json", LINES),
        ("a.txt", "\n" + LINES.replace("\n", "\r\n\r\n")),
        ("a.json", json.dumps(RECORDS)),
        ("a.jsonl", json.dumps(RECORDS)),
        ("a", json.dumps(RECORDS, indent=2)),
        ("a.json", "[" + LINES.replace("\n", ",\n") + "]"),
        ("a.json", json.dumps({"version": 1, "data": RECORDS})),
        ("a.json", json.dumps(COLUMNS)),
    ],
)
def test_json_layouts_give_same_table(write_file, name, content):
    dataset = read_dataset(write_file(content, name))
    assert (dataset.texts, repr(dataset.labels)) == (["很好", "NA"], "[1, 7]")
    assert dataset.table.to_dicts() == RECORDS


@pytest.mark.parametrize("preceding_row_count", [30, 15])
def test_json_lines_keeps_key_of_later_block(write_file, small_blocks, preceding_row_count):
    content = '{"text":"a"}\n' * preceding_row_count + '{"text":"b","note":"late"}\n'
    assert read_dataset(write_file(content, "a.jsonl"), labeled=False).table["note"].to_list() == [
        None
    ] * preceding_row_count + ["late"]


def test_json_lines_keeps_key_after_schema_sample(write_file):
    content = '{"text":"a \\": b","x":1}\n' * 200 + '{"text":"b","note":"late"}\n'
    assert read_dataset(write_file(content, "a.jsonl"), labeled=False).table["note"][-1] == "late"


@pytest.mark.parametrize(
    ("first_label", "last_label", "labels"),
    [("1", '"x"', ("1", "x")), ('"x"', '["x","y"]', (["x"], ["x", "y"])), ("[]", '["y"]', ([], ["y"]))],
)
@pytest.mark.parametrize("block_count", ["one", "many"])
def test_json_lines_labels_can_change_type(write_file, request, block_count, first_label, last_label, labels):
    if block_count == "many":
        request.getfixturevalue("small_blocks")
    content = f'{{"text":"a","label":{first_label}}}\n' * 200 + f'{{"text":"b","label":{last_label}}}\n' * 30
    assert read_dataset(write_file(content, "a.jsonl")).labels == [labels[0]] * 200 + [labels[1]] * 30


def test_json_lines_accepts_nan_and_unpaired_surrogate(write_file):
    content = '{"text":"cut \\ud83d","label":"a"}\n{"text":"lost","label":NaN}\n'
    assert read_dataset(write_file(content, "a.jsonl")).texts == ["cut \ufffd"]


@pytest.mark.parametrize(
    ("name", "content", "line"),
    [("a.jsonl", LINES + '\n\n{"text": "cut', 4), ("a.json", '[\n{"text": "a"},\n{text}]', 3)],
)
def test_invalid_json_is_refused_with_line_number(write_file, name, content, line):
    with pytest.raises(WenleiError, match=f"{name}, line {line}, column"):
        read_dataset(write_file(content, name))


@pytest.mark.parametrize("name", ["a.jsonl", "a.txt"])
@pytest.mark.parametrize("comment", ["```json\n", "# exported today\n\n", "// one\n// two\n"])
def test_json_after_comment_is_not_read_as_csv(write_file, name, comment):
    with pytest.raises(WenleiError, match="line 1, column 1: this is not valid JSON"):
        read_dataset(write_file(comment + LINES, name))


@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
@pytest.mark.parametrize(("opening", "closing"), [("[", "]"), ('{"k":', "}")])
def test_json_depth_is_limited(tmp_path, name, opening, closing):
    def read_nested(depth):
        row = f'{{"text":"\\"{"[" * 200}","value":{opening * (depth - 1)}1{closing * (depth - 1)}}}'
        (tmp_path / name).write_text(f"[{row}]" if name == "a.json" else f"{row}\n{row}\n")
        return read_dataset(tmp_path / name, labeled=False)

    assert read_nested(MAX_NESTING_DEPTH - 1).texts[0] == '"' + "[" * 200
    for depth in (MAX_NESTING_DEPTH + 1, 5000):
        with pytest.raises(WenleiError, match="line 1: lists and objects are nested more than 100"):
            read_nested(depth)


@pytest.mark.parametrize("separator", ["\n", "", ",\n"])
def test_json_reads_indented_objects_in_sequence(tmp_path, separator):
    (tmp_path / "a.json").write_text(separator.join(json.dumps(row, indent=1) for row in TABLE.to_dicts()))
    assert read_dataset(tmp_path / "a.json").table.equals(TABLE)


@pytest.mark.parametrize(
    ("common", "late", "expected"),
    [
        ("0.5", "123456789012345678", "123456789012345678"),
        ("0.5", "1e-400", "1e-400"),
        ("0.5", "12345.12345678901234", "12345.12345678901234"),
        ("1", "true", "true"),
        ('["a"]', '["a", 1]', '["a", 1]'),
        ("[]", "[1]", [1]),
        ('{"a":1}', '{"a": 1, "b": 2}', '{"a": 1, "b": 2}'),
        ('"a"', '"\\ud83d"', "\ufffd"),
    ],
)
@pytest.mark.parametrize("block_bytes", [1024, 1 << 20])
def test_json_lines_keeps_late_value(tmp_path, monkeypatch, block_bytes, common, late, expected):
    monkeypatch.setattr("wenlei.io.streams.BLOCK_BYTES", block_bytes)
    (tmp_path / "a.jsonl").write_text("".join(f'{{"text":"a","v":{value}}}\n' for value in [common] * 600 + [late]))
    assert read_dataset(tmp_path / "a.jsonl", labeled=False).table["v"].to_list()[-1] == expected


@pytest.mark.parametrize(
    "last_line",
    [
        '{"text": "b", "label": 2, "weight": 3}',
        '{"text": "b", "label": "x"}',
        '{"text": ["b"], "label": [1, 2]}',
        '{"text": "b \\ud83d", "label": 2}',
        '{"text": "b\\\\", "label": 2.5}',
        '{"text": "b", "label": null}',
    ],
)
def test_json_lines_without_originals_gives_same_rows(write_file, last_line):
    path = write_file('{"text": "a", "label": 1}\n' * 600 + last_line, "a.jsonl")
    expected, actual = read_dataset(path), read_dataset(path, keep_originals=False)
    assert (actual.texts, repr(actual.labels), actual.originals) == (expected.texts, repr(expected.labels), None)
    assert actual.table.equals(expected.table)
