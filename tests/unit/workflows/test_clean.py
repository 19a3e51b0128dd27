import csv

import polars as pl
import pytest
from paths import REVIEW_FIXTURES_DIRECTORY

import wenlei
from wenlei import WenleiError

NUMERIC_LABELS = {"体育": "1.1", "财经": "1.10", "教育": "007"}


@pytest.fixture(scope="module")
def audit_directory(generate_headlines, tmp_path_factory):
    """Rows 1, 2 and 3 have wrong labels, row 4 has none, and row 5 of the test file is wrong."""
    directory, datasets = (
        tmp_path_factory.mktemp("audited"),
        {"data.csv": generate_headlines(300), "test.csv": generate_headlines(60, seed=1)},
    )
    rows, test = datasets.values()
    for row in rows + test:
        row["label"] = NUMERIC_LABELS[row["label"]]
    for row, label in zip([*rows[:4], test[4]], ["007", "007", "1.1", "", "007"], strict=True):
        row["label"] = label
    rows[1]["text"] = f"={rows[1]['text']}😀"
    for name, content in datasets.items():
        pl.DataFrame(content).write_csv(directory / name)
    wenlei.audit(directory / "data.csv", test=directory / "test.csv", output=directory)
    return directory


def write_decided_review(directory, output_path, decisions, encoding="utf-8", **options):
    """Simulate a spreadsheet round trip, which sorts the entries, reformats numbers and corrupts texts."""
    with (directory / "review.csv").open(encoding="utf-8-sig", newline="") as file:
        records = sorted(csv.DictReader(file), key=lambda record: record["text"])
    for record in records:
        record.update(decisions.get((record["set"], record["row"]), {}), text="???")
        record["suggestion"] = {"1.10": "1.1", "007": "7"}.get(record["suggestion"], record["suggestion"])
    with output_path.open("w", encoding=encoding, newline="") as file:
        writer = csv.DictWriter(file, records[0], **options)
        writer.writeheader()
        writer.writerows(records)
    return output_path


DECISIONS = {
    ("train", "1"): {"decision": "删除"},
    ("train", "2"): {"decision": " Ａccept."},
    ("train", "3"): {"new_label": "7"},
    ("test", "5"): {"decision": "accept"},
}


@pytest.mark.parametrize(("encoding", "delimiter"), [("gb18030", ","), ("utf-16", "\t"), ("utf-8", ";")])
def test_clean_reads_review_saved_by_spreadsheet(audit_directory, tmp_path, cli, encoding, delimiter):
    review = write_decided_review(audit_directory, tmp_path / "review.csv", DECISIONS, encoding, delimiter=delimiter)
    original_content = (audit_directory / "data.csv").read_bytes()
    summary = cli(
        "clean", audit_directory / "data.csv", "--review", review, "-o", tmp_path / "out.jsonl", "--json"
    ).json
    expected = pl.read_csv(original_content, infer_schema=False).to_dicts()[1:]
    expected[0]["label"], expected[1]["label"] = "1.10", "007"
    assert pl.read_ndjson(tmp_path / "out.jsonl").to_dicts() == expected
    assert (summary["relabelled"], summary["dropped"]) == (2, 1)
    assert (audit_directory / "data.csv").read_bytes() == original_content


def test_clean_applies_review_to_test_set(audit_directory, tmp_path):
    cleaned = wenlei.clean(
        audit_directory / "test.csv", write_decided_review(audit_directory, tmp_path / "review.csv", DECISIONS)
    )
    assert (len(cleaned.table), cleaned.relabelled, cleaned.table["label"][4]) == (60, 1, "1.10")


def test_clean_requires_unchanged_audited_rows(audit_directory, tmp_path):
    review, table = (
        write_decided_review(audit_directory, tmp_path / "review.csv", DECISIONS),
        pl.read_csv(audit_directory / "data.csv", infer_schema=False),
    )
    for other_table in (table.reverse(), table[1:], table[:2]):
        with pytest.raises(WenleiError, match=r"another file|is not the row"):
            wenlei.clean(other_table, review)
    with pytest.raises(WenleiError, match="Row 2 of the data is not the row"):
        wenlei.clean(table.with_columns(pl.col("text").str.replace("😀", "")), review)
    assert len(wenlei.clean(pl.concat([table, table]), review).table) == 599


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"decision": "maybe"}, "not a decision"),
        ({"new_label": "tennis"}, "`new_labels=True`"),
        ({"decision": "keep", "new_label": "007"}, "disagree"),
        ({"decision": "accept", "suggestion": "1.1", "key": "x"}, "key"),
        ({"key": "v2.ab.cd"}, "newer wenlei"),
    ],
)
def test_clean_rejects_invalid_review_entry(audit_directory, tmp_path, cells, message):
    with pytest.raises(WenleiError, match=message):
        wenlei.clean(
            audit_directory / "data.csv",
            write_decided_review(audit_directory, tmp_path / "review.csv", {("train", "3"): cells}),
        )


def test_clean_rejects_input_as_output(audit_directory, cli):
    data = audit_directory / "data.csv"
    assert "also the input" in cli("clean", data, "--review", audit_directory / "review.csv", "-o", data).stderr


def test_clean_preserves_label_format(generate_headlines):
    rows = [{"text": row["text"], "label": index % 3} for index, row in enumerate(generate_headlines(150))]
    rows[0]["label"] = 2
    assert wenlei.clean(rows, wenlei.audit(rows).review, accept="wrong-labels").table["label"][0] == 0
    rows = [row | {"label": f"{row['label']};all"} for row in rows]
    review = wenlei.audit(rows, label_separator=";").review.with_columns(new_label=pl.lit("0;all")).filter(row=1)
    assert wenlei.clean(rows, review, label_separator=";").table["label"][0] == "0;all"


def test_clean_prefers_new_label_to_spelling_correction(generate_headlines):
    rows = generate_headlines(150)
    rows[0]["label"] = "財 經"
    cleaned = wenlei.clean(rows, wenlei.audit(rows).review, accept=["spelling", "wrong label"])
    assert cleaned.table["label"][0] == "体育"


def test_clean_reads_format_1_review():
    cleaned = wenlei.clean(REVIEW_FIXTURES_DIRECTORY / "data_v1.csv", REVIEW_FIXTURES_DIRECTORY / "review_v1.csv")
    assert cleaned.table.rows() == [
        ("房间很干净", "good"),
        ("空调坏了", "bad"),
        ("早餐不错", "good"),
        ("前台很慢", "bad"),
        ("位置方便", "good"),
        ("隔音太差", "bad"),
        ("很满意", "good"),
    ]
