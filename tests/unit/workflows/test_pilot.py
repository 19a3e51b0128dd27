import io

import polars as pl
import pytest

import wenlei
from wenlei.data_quality.pilot_annotations import Answer


def test_pilot_counts_slow_answers_as_hard(generate_headlines, tmp_path):
    rows, now = generate_headlines(300), [0.0]
    labels_by_text = {row["text"]: row["label"] for row in rows}

    def ask(question):
        now[0] += len(question.text) / 8 + (1.5 if question.number <= 40 else 0.5)
        return Answer([labels_by_text[question.text]])

    result = wenlei.pilot(rows, tmp_path / "a.csv", ask=ask, clock=lambda: now[0])
    assert (result.rows, result.hard_share, result.needs_rethinking) == (200, 0.2, False)
    assert result.hard_interval == pytest.approx((0.150, 0.261), abs=1e-3)
    assert result.with_data["kappa"] == 1
    assert wenlei.pilot(rows, tmp_path / "a.csv").hard == 40


def test_pilot_reports_annotator_disagreement(generate_headlines, tmp_path):
    texts = [row["text"] for row in generate_headlines(80)]
    for name, answers in {"a.csv": "y" * 25 + "n" * 25, "b.xlsx": "y" * 20 + "n" * 5 + "y" * 10 + "n" * 15}.items():
        responses = iter(answers)
        wenlei.pilot(
            texts,
            tmp_path / name,
            labels=["y", "n"],
            size=50,
            ask=lambda _, responses=responses: Answer([next(responses)]),
        )
    result = wenlei.pilot(texts, tmp_path / "a.csv", labels=["y", "n"], compare=tmp_path / "b.xlsx")
    assert result.with_other == {"rows": 50, "agreement": 0.7, "kappa": pytest.approx(0.4)}
    assert result.confused_pairs == [{"labels": ["n", "y"], "rows": 15}]
    assert result.needs_rethinking


def test_pilot_resumes_from_saved_answers(generate_headlines, write_csv, tmp_path, cli, monkeypatch):
    data, answers = write_csv(generate_headlines(30)), tmp_path / "answers.csv"
    monkeypatch.setattr("sys.stdin", io.StringIO("19z2\x7f3?12 "))
    assert cli("pilot", data, "-o", answers, "--size", 5, "--json").json["hard"] == 2
    monkeypatch.setattr("sys.stdin", io.StringIO("?2\n1111"))
    assert "3 of 5 texts were hard" in cli("pilot", data, "-o", answers, "--size", 5).stdout
    table = pl.read_csv(answers).fill_null("")
    assert table["label", "runner_up"].rows() == [("体育", ""), ("财经", ""), ("体育", "教育"), ("", ""), ("教育", "")]
    assert table["row"].n_unique() == 5


def test_pilot_accepts_multiple_two_key_codes(generate_headlines, write_csv, tmp_path, cli, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("11211212\n"))
    labels = ",".join(f"c{index}" for index in range(40))
    assert (
        cli(
            "pilot", write_csv(generate_headlines(9)), "-o", tmp_path / "a.jsonl", "--labels", labels, "--several"
        ).status
        == 0
    )
    assert pl.read_ndjson(tmp_path / "a.jsonl")["label"].to_list() == ['["c0", "c36"]']


def test_pilot_rejects_unrelated_output_file(generate_headlines, write_csv, tmp_path):
    wenlei.pilot(generate_headlines(9), tmp_path / "a.csv", ask=lambda _: Answer(["体育"]))
    for path, message in {tmp_path / "a.csv": "other data", write_csv(generate_headlines(9)): "not a pilot's"}.items():
        with pytest.raises(wenlei.WenleiError, match=message):
            wenlei.pilot(generate_headlines(9, seed=1), path, ask=lambda _: Answer(["体育"]))
