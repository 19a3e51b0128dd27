import json
import random
import re

import numpy as np
import pytest

import wenlei

NAMES = ["张三", "李小四", "王五", "赵六", "欧阳七七", "孙八", "周九", "吴十一"]
NEXT_LABEL = {"体育": "财经", "财经": "教育", "教育": "体育"}


def flip_labels(rows, interval=10):
    flipped_indices = set(range(0, len(rows), interval))
    return [
        row | {"label": NEXT_LABEL[row["label"]]} if index in flipped_indices else row for index, row in enumerate(rows)
    ], flipped_indices


def filter_review(result, finding):
    return result.review.filter(finding=finding)


@pytest.mark.parametrize("options", [{}, {"quick": True}, {"model": "fasttext"}])
def test_audit_ranks_flipped_labels_first(generate_headlines, options):
    original_rows = generate_headlines(600)
    rows, flipped_indices = flip_labels(original_rows)
    result = wenlei.audit(rows, **options)
    assert len(flipped_indices & set(np.argsort(-result.label_scores)[: len(flipped_indices)].tolist())) >= 0.9 * len(
        flipped_indices
    )
    flagged = filter_review(result, "wrong label")
    assert flagged["score"].is_sorted(descending=True)
    assert (
        sum(original_rows[row - 1]["label"] == label for row, label in flagged["row", "suggestion"].rows())
        >= len(flipped_indices) / 2
    )


def test_audit_scores_out_of_fold_unless_quick(generate_headlines):
    """Random labels can be predicted only by memorization."""
    rng = random.Random(0)
    rows = [row | {"label": rng.choice("ab")} for row in generate_headlines(400)]
    assert wenlei.audit(rows).label_scores.mean() == pytest.approx(0.5, abs=0.02)
    assert wenlei.audit(rows, quick=True, cost=10).label_scores.mean() < 0.3


def test_audit_keeps_duplicates_in_one_fold(generate_headlines):
    rows = generate_headlines(300)
    mislabeled_row = rows[0] | {"text": rows[0]["text"] + "甲乙丙丁戊己庚辛壬癸", "label": "财经"}
    rows += [
        mislabeled_row,
        mislabeled_row | {"text": mislabeled_row["text"] + "！"},
        *(mislabeled_row | {"text": mislabeled_row["text"] + suffix} for suffix in "子丑寅卯"),
    ]
    assert wenlei.audit(rows).label_scores[300:].min() > 0.9


def test_audit_checks_test_set_for_label_errors_and_leaks(generate_headlines):
    rows, test = generate_headlines(300), generate_headlines(90, seed=1)
    test[3]["label"] = "财经"
    test[10] = rows[20] | {"text": rows[20]["text"] + "。"}
    result = wenlei.audit(rows, test=test)
    assert result.test_label_scores.argmax() == 3
    assert filter_review(result, "leak")["set", "row", "note"].rows() == [("train", 21, "Duplicate of test row 11.")]
    assert result.summary()[0].startswith("Leaks: 1 test row")
    assert result.shift["auc"] < 0.65


def test_audit_finds_missing_and_extra_labels(generate_headlines):
    first_rows, second_rows = generate_headlines(400), generate_headlines(401, seed=1)[1:]
    rows = [{"text": row["text"], "label": [row["label"]]} for row in first_rows[:200]]
    rows += [
        {"text": first["text"] + second["text"], "label": [first["label"], second["label"]]}
        for first, second in zip(first_rows, second_rows, strict=True)
    ][200:]
    rows[0]["label"], rows[201]["label"] = ["体育", "教育"], ["体育"]
    result = wenlei.audit(rows)
    assert set(np.argsort(-result.label_scores)[:2]) == {0, 201}
    corrected_labels = wenlei.clean(rows, result.review, accept="wrong label").table["label"].to_list()
    assert corrected_labels[201] == ["体育", "财经"]


def test_audit_reports_malformed_rows(generate_headlines):
    rows = generate_headlines(300)
    rows[0]["text"], rows[1]["label"] = " ", None
    rows[2]["text"] = rows[2]["text"].encode().decode("latin-1")
    rows[3]["text"] = rows[3]["text"].encode("gbk").decode("latin-1")
    rows[4]["text"], rows[6]["label"], rows[7]["label"] = "？？？", "體 育", "天气"
    rows[8]["text"], rows[10]["label"] = "Crème brûlée à volonté, señor", "财经。"
    rows += [rows[9], rows[9], rows[9] | {"label": "教育"}]
    result = wenlei.audit(rows)
    assert filter_review(result, "empty")["row"].to_list() == [1, 2]
    assert filter_review(result, "garbled")["row"].to_list() == [3, 4, 5]
    assert filter_review(result, "spelling")["row", "suggestion"].rows() == [(7, "体育"), (11, "财经")]
    assert filter_review(result, "duplicate")["row"].to_list() == [301, 302]
    assert filter_review(result, "conflict")["row", "suggestion"].rows() == [(303, "体育")]
    assert result.rare_classes == [{"label": "天气", "rows": 1}]
    assert len(result.label_scores) == 303
    assert result.label_scores[[0, 1, 7]].tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    "credit",
    [
        "{}（责任编辑：NAME）",
        "{} 责任编辑：NAME",
        "{}本报记者NAME报道",
        "本报记者 NAME\n{}",
        "{}(文/NAME)",
        "新华社NAME5月3日电 {}",
    ],
)
def test_audit_finds_credit_with_variable_name(generate_headlines, credit):
    rng, rows = random.Random(0), generate_headlines(600)
    rows_with_credit = [
        row | {"text": credit.replace("NAME", rng.choice(NAMES)).format(row["text"])} if index % 4 == 0 else row
        for index, row in enumerate(rows)
    ]
    (result,) = wenlei.audit(rows_with_credit).boilerplate
    assert [re.sub(result["pattern"], "", row["text"]).strip() for row in rows_with_credit] == [
        row["text"] for row in rows
    ]
    assert re.sub(result["pattern"], "", credit.replace("NAME", "陈新").format("正文")).strip() == "正文"
    assert "陈新" not in re.sub(result["pattern"], "", credit.replace("NAME", "陈新").format("正文") + "。")


def test_audit_finds_english_credit(generate_headlines):
    rng, rows = random.Random(0), generate_headlines(300)
    for row in rows[::3]:
        row["text"] += (
            f" (Reporting by {rng.choice(['Ann', 'Bo', 'Carlos', 'Di'])} {rng.choice(['Li', 'Smith', 'Oz'])})"
        )
    assert re.sub(wenlei.audit(rows).boilerplate[0]["pattern"], "", "Up. (Reporting by Al Roe)").strip() == "Up."


def test_audit_finds_shortcuts_that_clean_removes(generate_headlines, write_csv, tmp_path, cli):
    rng, rows = random.Random(0), generate_headlines(900, topic_word_count=1)
    for row in rows:
        row["text"] += "。" * (rng.random() < (0.95 if row["label"] == "体育" else 0.05))
        row["text"] = "请问一下" * (rng.random() < (0.6 if row["label"] == "财经" else 0.02)) + row["text"]
        row["text"] += f"（编辑：{rng.choice(NAMES)}）" * (rng.random() < (0.95 if row["label"] == "教育" else 0.05))
    data, audit_directory = write_csv(rows), tmp_path / "audit"
    assert "Shortcuts" in cli("audit", data, "-o", audit_directory).stdout
    shortcuts = json.loads((audit_directory / "findings.json").read_text(encoding="utf-8"))["shortcuts"]
    for sample, label in {"正文。": "体育", "请问一下正文": "财经", "正文（编辑：陈新）": "教育"}.items():
        assert any(re.sub(item["pattern"], "", sample) == "正文" and item["label"] == label for item in shortcuts[:4])
    assert any(item["confirmed"] for item in shortcuts[:3])
    assert not any(word in item["name"] for item in shortcuts for word in ("球", "股", "学"))

    first_output, second_output = tmp_path / "once.csv", tmp_path / "twice.csv"
    summary = cli(
        "clean", data, "--review", audit_directory / "review.csv", "--accept", "shortcut", "-o", first_output, "--json"
    ).json
    assert wenlei.clean(first_output, strip=summary["patterns"], output=second_output).stripped == 0
    model = wenlei.train(first_output, model="ngram", config=summary["config"])
    texts = [row["text"] for row in generate_headlines(200, seed=1, topic_word_count=0)]
    assert model.predict_proba([text + "。（编辑：陈新）" for text in texts]) == pytest.approx(
        model.predict_proba(texts)
    )


def test_audit_reports_nothing_for_clean_data(generate_headlines):
    assert wenlei.audit(generate_headlines(600), test=generate_headlines(300, seed=1)).summary() == ["No issues found."]


def test_audit_reports_shifted_features(generate_headlines):
    shift = wenlei.audit(
        generate_headlines(300), test=[row | {"text": row["text"] + "！"} for row in generate_headlines(90, seed=1)]
    ).shift
    assert shift["auc"] > 0.95
    assert {"name": "ends with an exclamation mark", "shares": (0.0, 1.0)} in shift["features"]


@pytest.mark.parametrize("texts", [["好", "差"], ["同一句话", "同一句话"], ["!", "?"], ["长" * 20_000, "短"]])
def test_audit_accepts_two_rows(texts, tmp_path):
    result = wenlei.audit(list(zip(texts, [1, 2], strict=True)), output=tmp_path)
    assert result.label_scores.tolist() == [0, 0]


def test_audit_skips_only_label_check_for_pairs(generate_headlines, caplog):
    rows = [row | {"text_pair": "另一句"} for row in generate_headlines(30)]
    assert wenlei.audit([*rows, rows[0]]).counts["duplicate"] == 1
    assert "`model='bert'`" in caplog.text


def test_audit_does_not_overwrite_review_with_decisions(generate_headlines, write_csv, tmp_path, cli):
    data, review = write_csv(flip_labels(generate_headlines(150))[0]), tmp_path / "out" / "review.csv"
    assert cli("audit", data, "-o", review.parent).status == cli("audit", data, "-o", review.parent).status == 0
    review.write_bytes(edited_content := review.read_bytes().replace(b"\n,", b"\nkeep,", 1))
    assert "--overwrite" in cli("audit", data, "-o", review.parent).stderr
    assert review.read_bytes() == edited_content
