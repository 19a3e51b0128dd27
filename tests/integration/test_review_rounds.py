"""One command's output as the next one's input."""

import tomllib

import polars as pl
import pytest

import wenlei


def test_clean_applies_parent_decision_to_augmented_rows(generate_headlines, tmp_path):
    rows = generate_headlines(300)
    rows[0]["label"] = "财经"
    rows.append(rows[1] | {"id": "again"})
    augmented_table = wenlei.augment(rows, tmp_path / "more.csv", edits="delete,filler", clean=False).table
    result, baseline = wenlei.audit(tmp_path / "more.csv"), wenlei.audit(rows)
    compared_columns = ["finding", "text", "suggestion"]
    assert result.review.select(compared_columns).equals(baseline.review.select(compared_columns))
    cleaned = wenlei.clean(tmp_path / "more.csv", result.review, accept=["wrong label", "duplicate"]).table
    assert cleaned.filter(id=rows[0]["id"])["label"].to_list() == ["体育"] * len(augmented_table.filter(parent_row=1))
    assert len(augmented_table.filter(id="again")) > 1
    assert cleaned["text"].to_list() == augmented_table.filter(pl.col("id") != "again")["text"].to_list()


def test_clean_config_lists_exactly_applied_patterns(generate_headlines, write_csv, tmp_path):
    data, first_output, second_output = write_csv(generate_headlines(30)), tmp_path / "once.csv", tmp_path / "twice.csv"
    wenlei.clean(data, strip="今天", output=first_output)
    config = wenlei.clean(first_output, strip="最新", output=second_output).config
    assert sorted(tomllib.loads(config.read_text(encoding="utf-8"))["strip"]) == ["今天", "最新"]
    wenlei.clean(data, wenlei.audit(data).review, output=second_output)
    assert tomllib.loads(config.read_text(encoding="utf-8")) == {"strip": []}


def test_clean_rejects_accept_without_review(generate_headlines):
    with pytest.raises(wenlei.WenleiError, match="`review`"):
        wenlei.clean(generate_headlines(30), strip="今天", accept="duplicate")


def test_clean_logs_no_redundant_warning(cli, tmp_path):
    (data := tmp_path / "data.csv").write_text("Reviews of May\ntext,label\ngood x,a\nbad,b\nodd,\n")
    result = cli("clean", data, "--strip", " x", "-o", tmp_path / "out.csv")
    assert (result.stderr.count("above the header"), "left out" in result.stderr) == (1, False)
    assert "Wrote 3 rows" in result.stdout


@pytest.mark.parametrize("is_multilabel", [False, True])
def test_label_variant_in_another_file_maps_to_same_class(generate_headlines, caplog, is_multilabel):
    def rename_labels(rows, *names):
        names = dict(zip(("体育", "财经", "教育"), names, strict=True))
        return [row | {"label": [names[row["label"]]] if is_multilabel else names[row["label"]]} for row in rows]

    canonical_names, variant_names = ("Sport", "Money", "School"), ("sport", "ＭＯＮＥＹ", "School.")
    model = wenlei.train(
        rename_labels(generate_headlines(150), *canonical_names),
        dev=rename_labels(generate_headlines(30, 1), *variant_names),
        model="ngram",
    )
    assert (sorted(model.classes_), model.manifest.held_out_rows) == (sorted(canonical_names), 30)
    canonical_rows, variant_rows = (
        rename_labels(generate_headlines(30, 2), *names) for names in (canonical_names, variant_names)
    )
    assert wenlei.evaluate(model, variant_rows).to_dict() == wenlei.evaluate(model, canonical_rows).to_dict()
    assert wenlei.stress(model, variant_rows).to_dict() == wenlei.stress(model, canonical_rows).to_dict()
    assert not caplog.messages


def test_predict_rejects_split_directory(generate_headlines, tmp_path):
    wenlei.split(generate_headlines(60), tmp_path)
    with pytest.raises(wenlei.WenleiError, match=r"directory of tables.*dev\.csv"):
        wenlei.predict(wenlei.train(generate_headlines(60), model="ngram"), tmp_path)


def test_clean_reports_missing_label_separator(generate_headlines):
    rows = [row | {"label": row["label"] + ";首都" * ("北京" in row["text"])} for row in generate_headlines(300)]
    rows[0]["label"] = "财经;教育"
    review = wenlei.audit(rows, label_separator=";").review
    with pytest.raises(wenlei.WenleiError, match="label_separator=';'"):
        wenlei.clean(rows, review, accept="wrong label")
