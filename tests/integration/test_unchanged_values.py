"""Commands that write the user's rows return the other values unchanged."""

import csv
import io
import json
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import openpyxl
import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import wenlei
from wenlei.io.reader import read_dataset

seeded = settings(
    max_examples=25, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
TOPICS = {"物流": "快递还没到包裹丢了", "发票": "发票重开抬头写错"}
MIXED_MEMBERS = [
    '"id":110101199003077777,"big":12345678901234567890123,"amt":1,"mix":110101199003077777,'
    '"f":0.1234567890123456789,"meta":{"a":1},"z":"007","flag":true,"tags":[1,"a"],"note":null',
    '"id":110101199003077778,"big":5,"amt":2.5,"mix":1.5,"f":1e400,"meta":{"b":"x"},"z":7,"flag":0,"tags":[]',
]


def build_rows(row_count):
    labels = [list(TOPICS)[index // 2 % 2] for index in range(row_count)]
    return [
        {"text": f"【急】{TOPICS[label]}{chr(0x4E00 + 37 * index) * 9}", "label": label}
        for index, label in enumerate(labels)
    ]


def parse_exactly(line):
    """A comparable form in which 1, 1.0 and true differ, and no digit is rounded."""
    return json.loads(
        line, parse_int=lambda text: ("int", int(text)), parse_float=lambda text: ("float", Decimal(text))
    )


def read_json_lines(path):
    return [parse_exactly(line) for line in path.read_bytes().splitlines()]


def read_csv(path, separator=","):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file, delimiter=separator))


def drop_keys(row, *keys):
    return {key: value for key, value in row.items() if key not in keys}


@pytest.fixture(scope="module")
def model():
    return wenlei.train(build_rows(40), model="ngram")


@pytest.fixture
def mixed_path(tmp_path):
    lines = [
        f'{json.dumps(row)[:-1]},"row":{index},{MIXED_MEMBERS[index % 2]}}}\n'
        for index, row in enumerate(build_rows(120))
    ]
    (tmp_path / "mixed.jsonl").write_text("".join(lines))
    return tmp_path / "mixed.jsonl"


@pytest.mark.parametrize("block_bytes", [128, 1 << 20])
@pytest.mark.parametrize("command", ["predict", "clean", "split", "augment", "match"])
def test_commands_keep_json_values(model, mixed_path, tmp_path, monkeypatch, command, block_bytes):
    monkeypatch.setattr("wenlei.io.streams.BLOCK_BYTES", block_bytes)
    output = tmp_path / "out" / "train.jsonl"
    like = [row["text"].removeprefix("【急】") for row in build_rows(120)]
    {
        "predict": lambda: wenlei.predict(model, mixed_path, output),
        "clean": lambda: wenlei.clean(mixed_path, output=output, strip="【急】"),
        "split": lambda: wenlei.split(mixed_path, output.parent),
        "augment": lambda: wenlei.augment(mixed_path, output, edits="filler", copies=1, clean=False),
        "match": lambda: wenlei.match(mixed_path, like, output=output, labels={"物流": "配送"}),
    }[command]()
    source_rows, rows = read_json_lines(mixed_path), read_json_lines(output)
    assert len(rows) > 20
    edited_keys = ("text", "label", "prediction", "score", "parent_row", "edit_id")
    for row in rows:
        assert drop_keys(row, *edited_keys) == drop_keys(source_rows[row["row"][1]], *edited_keys)
    assert (command == "match") == any(row["label"] == "配送" for row in rows)
    if command == "clean":
        assert [row["text"] for row in rows] == like


def test_predict_keeps_json_values_on_standard_output(model, mixed_path, tmp_path, cli):
    model.save(tmp_path / "model")
    lines = cli("predict", tmp_path / "model", mixed_path).stdout.splitlines()
    assert [drop_keys(parse_exactly(line), "prediction", "score") for line in lines] == read_json_lines(mixed_path)


def test_predict_keeps_json_values_in_csv_and_frame(model, mixed_path, tmp_path):
    wenlei.predict(model, mixed_path, tmp_path / "out.csv")
    rows = read_csv(tmp_path / "out.csv")[:2]
    expected = {
        "big": ["12345678901234567890123", "5"],
        "amt": ["1", "2.5"],
        "mix": ["110101199003077777", "1.5"],
        "f": ["0.1234567890123456789", "1e400"],
        "meta": ['{"a": 1}', '{"b": "x"}'],
        "flag": ["true", "0"],
    }
    assert {name: [row[name] for row in rows] for name in expected} == expected
    frame = wenlei.predict(model, mixed_path)
    assert frame.columns == list(rows[0])
    assert frame.head(2).select("id", "amt", "mix").rows() == [
        (110101199003077777, 1, "110101199003077777"),
        (110101199003077778, 2.5, "1.5"),
    ]


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(max_size=4),
    lambda children: st.lists(children, max_size=2) | st.dictionaries(st.sampled_from("xy"), children, max_size=2),
    max_leaves=4,
)


@pytest.mark.parametrize("source_kind", ["lines", "array", "indented", "python"])
@seeded
@given(members=st.lists(st.dictionaries(st.sampled_from("ab"), json_values), min_size=2, max_size=4))
def test_json_round_trip_keeps_values(model, tmp_path, source_kind, members):
    rows = [{"text": "快递", **row} for row in members]
    contents = {
        "lines": "\n".join(map(json.dumps, rows)),
        "array": json.dumps(rows),
        "indented": "\n".join(json.dumps(row, indent=1) for row in rows),
    }
    (tmp_path / "in.json").write_text(contents.get(source_kind, ""))
    wenlei.predict(model, rows if source_kind == "python" else tmp_path / "in.json", tmp_path / "out.json")
    actual = [
        drop_keys(row, "prediction", "score") for row in parse_exactly((tmp_path / "out.json").read_text("utf-8"))
    ]
    assert actual == parse_exactly(json.dumps(rows))


@pytest.mark.parametrize(("suffix", "separator"), [("csv", ","), ("tsv", "\t")])
@seeded
@given(
    cells=st.lists(st.text("+-@'\" ,\t\n07a中", max_size=5), min_size=1, max_size=5),
    line_ending=st.sampled_from(["\n", "\r\n"]),
)
def test_delimited_round_trip_keeps_cells(model, tmp_path, suffix, separator, cells, line_ending):
    content = io.StringIO()
    rows = [("text", "+note"), *(("快递", cell) for cell in cells)]
    csv.writer(content, delimiter=separator, lineterminator=line_ending).writerows(rows)
    (tmp_path / f"in.{suffix}").write_bytes(content.getvalue().encode())
    wenlei.predict(model, tmp_path / f"in.{suffix}", output := tmp_path / f"out.{suffix}")
    assert [row["+note"] for row in read_csv(output, separator)] == cells
    assert output.read_bytes().count(b"\r\n") == (len(rows) if line_ending == "\r\n" else 0)


@seeded
@given(
    cells=st.lists(
        st.one_of(
            st.booleans(),
            st.integers(-(10**14), 10**14),
            st.sampled_from([1.23e-10, 2.5, "007", "NA", time(9, 30), datetime(2024, 3, 5, 18, 5, 1), None]),
        ),
        min_size=1,
        max_size=4,
    )
)
def test_workbook_round_trip_keeps_cells(model, tmp_path, cells):
    workbook = openpyxl.Workbook()
    for row in [("text", "value"), *(("快递", cell) for cell in cells)]:
        workbook.active.append(row)
    workbook.save(tmp_path / "in.xlsx")
    wenlei.predict(model, tmp_path / "in.xlsx", tmp_path / "out.xlsx")
    actual = [row[1] for row in openpyxl.load_workbook(tmp_path / "out.xlsx").active.values][1:]
    assert list(map(repr, actual)) == list(map(repr, cells))


@seeded
@given(rows=st.lists(st.tuples(st.integers(-(2**63), 2**63 - 1), st.floats(), st.binary(), st.dates()), min_size=1))
def test_parquet_round_trip_keeps_values(model, tmp_path, rows):
    table = pl.DataFrame(rows, ["a", "b", "c", "d"], orient="row").with_columns(text=pl.lit("快递"), e=pl.struct("a"))
    table.write_parquet(tmp_path / "in.parquet")
    wenlei.predict(model, tmp_path / "in.parquet", tmp_path / "out.parquet")
    assert pl.read_parquet(tmp_path / "out.parquet").drop("prediction", "score").equals(table)


def test_predict_keeps_workbook_values_in_text_formats(model, tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["text", "amount", "start", "duration", "day", "price"])
    workbook.active.append(["快递", 1.23e-10, time(9, 30), timedelta(hours=36), date(2024, 3, 5), 2])
    workbook.active.append(["发票", "无", time(18, 5), timedelta(hours=6), "待定", 0.5])
    workbook.save(tmp_path / "in.xlsx")
    wenlei.predict(model, tmp_path / "in.xlsx", tmp_path / "out.csv")
    wenlei.predict(model, tmp_path / "in.xlsx", tmp_path / "out.jsonl")
    assert list(read_csv(tmp_path / "out.csv")[0].values())[1:6] == [
        "1.23e-10",
        "09:30:00",
        "36:00:00",
        "2024-03-05",
        "2",
    ]
    assert [(row["amount"], row["price"]) for row in read_json_lines(tmp_path / "out.jsonl")] == [
        (("float", Decimal("1.23e-10")), ("int", 2)),
        ("无", ("float", Decimal("0.5"))),
    ]


def test_clean_guards_only_executable_and_edited_cells(tmp_path, caplog):
    harmless = ["+86 138", "@me", "-2+3", "'+86 138", "'=1+1", "a=(1)"]
    executable = ["=1+1", "  =1", "＝1", "+SUM(A1)", " -cmd|x", "＠SUM（A1）", "@a\n(1)"]
    with (tmp_path / "in.csv").open("w", encoding="utf-8", newline="") as file:
        rows = [("+1 快递", "a", cell) for cell in harmless] + [("【急】+1 发票", "b", cell) for cell in executable]
        csv.writer(file).writerows([("text", "label", "note"), *rows])
    for name in ("out.csv", "out.tsv"):
        wenlei.clean(tmp_path / "in.csv", output=tmp_path / name, strip="【急】", text_column="text")
    rows = read_csv(tmp_path / "out.csv")
    assert [row["note"] for row in rows] == harmless + ["'" + cell for cell in executable]
    assert [row["text"] for row in rows] == ["+1 快递"] * len(harmless) + ["'+1 发票"] * len(executable)
    assert f"before {len(executable)} cell(s)" in caplog.text
    assert read_csv(tmp_path / "out.tsv", "\t")[1]["note"] == "'@me"
    assert read_dataset(tmp_path / "out.csv").table["note"].to_list()[len(harmless) :] == executable


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
@pytest.mark.parametrize("is_nested", [True, False])
def test_predict_output_is_linear_for_sparse_keys(model, tmp_path, is_nested, suffix):
    members = [{f"sku{index}": 1} for index in range(4000)]
    rows = [{"text": "快递", **({"meta": member} if is_nested else member)} for member in members]
    (source := tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, rows)))
    wenlei.predict(model, source, output := tmp_path / f"out.{suffix}")
    assert output.stat().st_size < 3 * source.stat().st_size
    assert read_dataset(source, labeled=False).originals.estimated_size() < 3 * source.stat().st_size
    if suffix == "jsonl":
        assert [drop_keys(json.loads(line), "prediction", "score") for line in output.read_bytes().splitlines()] == rows
    else:
        table = read_dataset(output, labeled=False).table
        assert list(map(json.loads, table["meta" if is_nested else "other_fields"])) == members
