import polars as pl
import pytest

import wenlei


def test_match_keeps_identically_distributed_data_unchanged(generate_headlines):
    rows = generate_headlines(1200)
    result = wenlei.match(rows[:600], rows[600:])
    assert result.auc_before == pytest.approx(0.5, abs=0.06)
    assert result.table.to_dicts() == rows[:600]


@pytest.mark.parametrize("weights", [False, True])
def test_match_corrects_length_and_punctuation_shift(generate_headlines, weights):
    source = [row | {"text": f"<p>{row['text']}。</p>"} for row in generate_headlines(2400)]
    target = [row["text"] for row in generate_headlines(1500, seed=1) if len(row["text"]) <= 16]
    result = wenlei.match(source, target, weights=weights)
    assert result.auc_before > 0.9 > result.auc_normalised > 0.7
    assert result.matched
    assert not result.table["text"].str.contains("[<。]").any()
    assert result.table["id"].is_unique().all()
    if weights:
        assert len(result.table) == 2400
        assert result.effective_rows == pytest.approx(
            result.table["weight"].sum() ** 2 / (result.table["weight"] ** 2).sum(), 1e-3
        )


def test_match_reports_failure_for_disjoint_sets(generate_headlines, write_csv, tmp_path, cli):
    target = write_csv([row for row in generate_headlines(600, seed=1) if row["label"] == "体育"], "target.csv")
    source = write_csv([row for row in generate_headlines(600) if row["label"] != "体育"])
    assert "failed" in cli("match", source, "--like", target, "-o", tmp_path / "out.csv").stdout
    assert len(pl.read_csv(tmp_path / "out.csv")) == 400


def test_match_applies_label_mapping(generate_headlines, write_csv, tmp_path, cli):
    data, like, output = (
        write_csv(generate_headlines(300)),
        write_csv(generate_headlines(300, seed=1), "like.csv"),
        tmp_path / "out.csv",
    )
    summary = cli(
        "match", data, "--like", like, "-o", output, "--map", "体育=sport", "--map", "教育=", "--weights", "--json"
    ).json
    assert pl.read_csv(output)["label"].to_list() == ["sport", "财经"] * 100
    assert wenlei.train(output, model="ngram", weight_column=summary["weight_column"]).classes_ == ["sport", "财经"]
