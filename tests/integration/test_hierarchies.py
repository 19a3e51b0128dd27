"""Label hierarchies through every workflow and interface."""

import random
from functools import cache

import polars as pl
import pytest
from samples import FILLERS, TOPICS, get_column, write_jsonl

import wenlei
from wenlei import WenleiError

LEVELS = {"label_column": ["top", "child"]}
#: Every parent has the same child names. Its first two keywords are shared, and each child has two of its own.
PATHS = [(top, child) for top in TOPICS["zh"] for child in ("甲", "乙")]
AMBIGUOUS_TEXT = "今天足球冠军"


def generate_rows(row_count=120, seed=0, paths=PATHS):
    rng, rows = random.Random(seed), []
    for index in range(row_count):
        top, child = paths[index % len(paths)]
        keywords = TOPICS["zh"][top]
        words = [*keywords[:2], *(keywords[2:4] if child == "甲" else keywords[4:]), *rng.sample(FILLERS["zh"], 3)]
        rows.append({"text": "".join(rng.sample(words, len(words))), "top": top, "child": child})
    return rows


def get_paths(rows):
    return [f"{row['top']} > {row['child']}" for row in rows]


TRAIN_ROWS, DEV_ROWS, TEST_ROWS = generate_rows(), generate_rows(60, seed=1), generate_rows(30, seed=2)
TEXTS = get_column(TEST_ROWS)


@cache
def get_model(case):
    if case in ("ensemble", "cascade"):
        return wenlei.combine([get_model("ngram"), get_model("fasttext")], DEV_ROWS, cascade=case == "cascade")
    if case == "student":
        return wenlei.distill(TRAIN_ROWS, get_model("fasttext"), "ngram", dev=DEV_ROWS)
    return wenlei.train(TRAIN_ROWS, case, **LEVELS)


@pytest.mark.parametrize("case", ["ngram", "fasttext", "textcnn", "ensemble", "cascade", "student"])
def test_saved_model_predicts_paths_with_level_columns(case, tmp_path):
    get_model(case).save(tmp_path / "model")
    model = wenlei.load(tmp_path / "model")
    table = wenlei.predict(model, TEXTS)
    assert table.columns == ["text", "prediction", "score", "level_1", "level_1_score", "level_2", "level_2_score"]
    assert table["prediction"].to_list() == model.predict(TEXTS) == get_paths(TEST_ROWS)
    assert table.select("level_1", "level_2").rows() == [(row["top"], row["child"]) for row in TEST_ROWS]
    assert (table["level_1_score"] >= table["level_2_score"]).all()
    evaluation = wenlei.evaluate(model, TEST_ROWS).to_dict()
    assert [level["accuracy"] for level in evaluation["levels"]] == [1, 1]
    assert evaluation["hierarchical_f1"] == 1
    assert model.predict([]) == []


def test_uncertain_child_backs_off_to_parent():
    row = wenlei.predict(get_model("ngram"), [AMBIGUOUS_TEXT]).row(0, named=True)
    min_score = (row["level_1_score"] + row["level_2_score"]) / 2
    table = wenlei.predict(get_model("ngram"), [AMBIGUOUS_TEXT, ""], min_score=min_score, explain=True)
    assert table.select("prediction", "level_1", "level_2").rows() == [("体育", "体育", None), (None, None, None)]
    assert table["explanation"][0]["label"].startswith("体育 > ")


def test_rows_labeled_only_to_parent_do_not_hide_children():
    rows = [row | {"child": None} if index % 5 < 3 else row for index, row in enumerate(generate_rows(300))]
    model = wenlei.train(rows, "ngram", **LEVELS)
    assert model.predict(TEXTS) == get_paths(TEST_ROWS)
    assert model.manifest.held_out_rows <= sum(row["child"] is not None for row in rows)
    assert wenlei.distill(rows, model, "ngram", dev=DEV_ROWS).predict(TEXTS) == get_paths(TEST_ROWS)
    evaluation = wenlei.evaluate(model, rows)
    assert (evaluation.accuracy, evaluation.unknown_labels) == (1, [])
    assert "wrong label" not in wenlei.audit(rows, **LEVELS).review["finding"]


def test_parent_with_distinct_texts_stays_class():
    other_rows = [{"text": f"{filler}足球冠军彩票", "top": "体育", "child": None} for filler in FILLERS["zh"]]
    assert wenlei.train(TRAIN_ROWS + other_rows, "ngram", **LEVELS).predict(["足球彩票", TEXTS[0]]) == [
        "体育",
        "体育 > 甲",
    ]


def test_ngram_learns_parent_keywords_from_siblings():
    """Only the rows of 体育 > 甲 have 足球, which a flat model would count against 体育 > 乙."""
    labeled_texts = {"体育/甲": "足球 联赛", "体育/乙": "篮板 查询", "财经/甲": "股票 利率", "财经/乙": "基金 查询"}
    rows = [{"text": f"{text} {index}", "label": label} for label, text in labeled_texts.items() for index in range(9)]

    def compute_odds(**options):
        model = wenlei.train(rows, "ngram", **options)
        logits = dict(zip(model.classes_, model.compute_logits("足球").logits[0], strict=True))
        return logits["体育/乙"] - logits["财经/乙"]

    assert compute_odds(level_separator="/") > max(compute_odds(), 0) + 0.1


def test_multiple_paths_are_predicted_without_their_parents(tmp_path):
    def join_rows(rows):
        for first, second in zip(rows, random.Random(0).sample(rows, len(rows)), strict=True):
            paths = sorted({f"{row['top']}##{row['child']}" for row in (first, second)})
            yield first["text"] + second["text"], paths

    lines = [
        f"{text}\t" + ",".join(f"{path[:2]},{path}" for path in paths) for text, paths in join_rows(generate_rows(600))
    ]
    (tmp_path / "train.txt").write_text("\n".join(lines), encoding="utf-8")
    model = wenlei.train(tmp_path / "train.txt", "ngram", level_separator="##")
    texts, expected = zip(*join_rows(TEST_ROWS), strict=True)
    table = wenlei.predict(model, list(texts))
    assert list(map(sorted, table["prediction"].to_list())) == list(expected)
    assert table["level_1"].to_list() == [[path[:2] for path in paths] for paths in table["prediction"]]


def test_start_from_adds_child_and_parent():
    initial = wenlei.train(generate_rows(paths=PATHS[:3]), "ngram", **LEVELS)
    model = wenlei.train(generate_rows(paths=PATHS[:3]) + generate_rows(seed=3, paths=PATHS[3:]), start_from=initial)
    assert wenlei.predict(model, TEXTS).select("level_1", "level_2").rows() == PATHS * 5


@pytest.mark.parametrize("child", ["乙", None])
def test_start_from_applies_correction(child):
    model = wenlei.train([{"text": TEXTS[0], "top": "财经", "child": child}], start_from=get_model("ngram"))
    assert model.predict(TEXTS[0])[0].startswith(f"财经 > {child or ''}")


def test_split_stratifies_by_path():
    rows = generate_rows(600)
    counts = wenlei.split(rows, **LEVELS).online.group_by("top", "child").len()["len"]
    assert len(counts) == len(PATHS)
    assert counts.max() - counts.min() <= 2


def test_clean_writes_corrected_path_to_level_columns():
    rows = [TRAIN_ROWS[0] | {"top": "财经", "child": "乙"}, *TRAIN_ROWS[1:]]
    review = wenlei.audit(rows, **LEVELS).review
    assert wenlei.clean(rows, review, accept="wrong label", **LEVELS).table.to_dicts() == TRAIN_ROWS


@pytest.mark.parametrize(
    ("labels", "message"),
    [(["a/x", "a"], "only one leaf, 'a/x'"), (["a-x", "b-y"], "no label contains `level_separator='/'`")],
)
def test_train_refuses_degenerate_hierarchy(labels, message):
    with pytest.raises(WenleiError, match=message):
        wenlei.train({"text": ["one text", "another text"], "label": labels}, "ngram", level_separator="/")


def test_commands_read_repeated_label_column(cli, tmp_path):
    train, test = write_jsonl(tmp_path / "train.jsonl", TRAIN_ROWS), write_jsonl(tmp_path / "test.jsonl", TEST_ROWS)
    model, columns = tmp_path / "model", ["--label-column", "top", "--label-column", "child"]
    assert cli("train", train, "-o", model, "--model", "ngram", *columns).status == 0
    assert "Level 2 accuracy" in cli("evaluate", model, test).stdout
    assert cli("predict", model, test, "-o", tmp_path / "output.csv").status == 0
    assert pl.read_csv(tmp_path / "output.csv")["level_2"].to_list() == get_column(TEST_ROWS, "child")


def test_server_returns_level_fields():
    client_class = pytest.importorskip("fastapi.testclient").TestClient
    from wenlei.server import create_app

    texts, model = [TEXTS[0], AMBIGUOUS_TEXT], get_model("ngram")
    with client_class(create_app(model)) as client:
        predictions = client.post("/predict", json={"texts": texts, "min_score": 0.9}).json()["predictions"]
        assert "level_2_score" in client.get("/openapi.json").json()["components"]["schemas"]["Result"]["required"]
    assert predictions == wenlei.predict(model, texts, min_score=0.9).drop("text").to_dicts()


def test_spark_returns_level_fields(spark):
    from pyspark.sql import functions

    udf = wenlei.spark_udf(get_model("ngram"), score=True)
    result = spark.range(1).select(udf(functions.lit(TEXTS[0]))).first()[0]
    assert [result.asDict()] == wenlei.predict(get_model("ngram"), TEXTS[:1]).drop("text").to_dicts()


def test_report_shows_tree_and_kinds_of_confusion(browser, tmp_path):
    rows = [TEST_ROWS[0] | {"child": "乙"}, TEST_ROWS[1] | {"top": "<b>"}, *TEST_ROWS[2:]]
    wenlei.evaluate(get_model("ngram"), rows, report=tmp_path / "report.html")
    page = browser.new_page()
    page.goto((tmp_path / "report.html").as_uri())
    assert page.locator(".tree td.name").all_inner_texts()[:5] == ["<b>", "乙", "体育", "乙", "甲"]
    assert page.locator(".confusion-kinds b").all_inner_texts() == ["1", "1", "0"]
    page.locator("h3:text('within a parent') + table button").click()
    assert rows[0]["text"] in page.locator("#example-list").inner_text()


def test_train_warns_only_about_reversed_level_columns(caplog):
    wenlei.train(TRAIN_ROWS, "ngram", **LEVELS)
    assert "appears to hold the parents" not in caplog.text
    rows = [row | {"child": row["top"] + row["child"]} for row in TRAIN_ROWS]
    wenlei.train(rows, "ngram", label_column=["child", "top"])
    assert "the column 'top' appears to hold the parents of 'child'" in caplog.text


@pytest.mark.parametrize(("separator", "child"), [(">", "乙"), ("＞", "乙"), (" >", "new")])
def test_clean_splits_typed_path_into_level_columns(separator, child, tmp_path):
    rows, top = [TRAIN_ROWS[0] | {"top": PATHS[-1][0]}, *TRAIN_ROWS[1:]], TRAIN_ROWS[0]["top"]
    review = wenlei.audit(rows, **LEVELS).review.filter(pl.col("row") == 1)
    review = review.with_columns(new_label=pl.lit(top + separator + child))
    wenlei.clean(rows, output=tmp_path / "clean.csv", review=review, new_labels=child == "new", **LEVELS)
    assert pl.read_csv(tmp_path / "clean.csv").row(0)[1:] == (top, child)
