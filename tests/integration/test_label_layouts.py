"""Each command on files whose labels are not one scalar in each row."""

import csv
import json

import polars as pl
import pytest
import samples

import wenlei

ROWS = samples.generate_single_label_rows(90)
CLASSES = sorted({row["label"] for row in ROWS})
LAYOUTS = {
    "columns": lambda label: {name: int(name == label) for name in CLASSES},
    "vector": lambda label: {"labels": [int(name == label) for name in CLASSES]},
    "cats": lambda label: {"cats": {name: float(name == label) for name in CLASSES}},
}


def write_rows(path, rows):
    with path.open("w", encoding="utf-8", newline="") as file:
        if path.suffix == ".jsonl":
            file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
        else:
            writer = csv.DictWriter(file, rows[0])
            writer.writeheader()
            for row in rows:
                cells = {key: json.dumps(value, ensure_ascii=False) for key, value in row.items()}
                writer.writerow(cells | {"text": row["text"]})
    return path


def read_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(map(json.loads, file) if path.suffix == ".jsonl" else csv.DictReader(file))


@pytest.mark.parametrize("suffix", [".csv", ".jsonl"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_clean_writes_label_in_layout_of_file(tmp_path, layout, suffix):
    rows = [{"text": row["text"], **LAYOUTS[layout](row["label"])} for row in ROWS]
    expected = read_rows(write_rows(tmp_path / f"expected{suffix}", rows))
    rows[0] |= LAYOUTS[layout](ROWS[1]["label"])
    path = write_rows(tmp_path / f"data{suffix}", rows)
    review = wenlei.audit(path).review.filter(pl.col("row") == 1)
    wenlei.clean(path, review, accept="wrong label", output=tmp_path / f"clean{suffix}")
    assert read_rows(tmp_path / f"clean{suffix}") == expected


def test_indicator_columns_work_in_split_train_evaluate_and_stress(tmp_path):
    rows = [
        {"text": row["text"], **{name: int(name in row["label"]) for name in CLASSES}}
        for row in samples.generate_multi_label_rows(300)
    ]
    wenlei.split(write_rows(tmp_path / "data.csv", rows), tmp_path / "parts")
    train_path, test_path = tmp_path / "parts/train.csv", tmp_path / "parts/dev.csv"
    assert list(read_rows(test_path)[0]) == ["text", *CLASSES]
    wenlei.train(train_path, "ngram", output=tmp_path / "model")
    assert wenlei.load(tmp_path / "model").classes_ == CLASSES
    assert wenlei.evaluate(tmp_path / "model", test_path).accuracy > 0.9
    result = wenlei.stress(tmp_path / "model", test_path, edits=["punctuation"]).edits["punctuation"]
    assert result.correct_edit_count > 0.9 * result.edit_count


def test_audit_keeps_case_variants_with_different_texts():
    names = dict(zip(CLASSES, ["IT", "it", "HR"], strict=True))
    assert wenlei.audit([row | {"label": names[row["label"]]} for row in ROWS]).spellings == []


def test_token_lists_pass_through_predict_and_are_not_edited(tmp_path):
    rows = [{"tokens": list(row["text"]), "label": row["label"]} for row in ROWS]
    path = write_rows(tmp_path / "data.jsonl", rows)
    table = wenlei.predict(wenlei.train(path, "ngram"), path)
    assert table["tokens"].to_list() == [row["tokens"] for row in rows]
    assert table["prediction"].to_list() == [row["label"] for row in rows]
    for edit_texts in (
        wenlei.augment,
        lambda data: wenlei.clean(data, strip="a"),
        lambda data: wenlei.match(data, like=data),
    ):
        with pytest.raises(wenlei.WenleiError, match="cannot edit the token lists"):
            edit_texts(path)
