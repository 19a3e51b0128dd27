"""The out-of-scope score and the prediction-time thresholds, through each interface."""

import json
import random
from pathlib import Path

import numpy as np
import pytest
import samples
from fastapi.testclient import TestClient
from sklearn.metrics import roc_auc_score

import wenlei
from wenlei.server import create_app
from wenlei.training.model_builder import update_manifest

TRAIN_ROWS = samples.generate_single_label_rows(600)
DEV_ROWS, TEST_ROWS = (samples.generate_single_label_rows(600, seed=seed) for seed in (1, 2))
TEXTS = samples.get_column(TEST_ROWS)
#: Each has one keyword of a class, which alone gives a confident prediction.
UNRELATED_TEXTS = ["红烧肉要放足球吗先焯水再炒糖色", "周末去爬山看日出记得带银行", "春眠不觉晓处处闻啼鸟芯片"]
EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="module")
def model():
    return wenlei.train(TRAIN_ROWS, "ngram")


def assert_score_separates_unrelated_texts(model):
    assert 0.01 < (model.score_out_of_scope(TEXTS) > 0.95).mean() < 0.1
    assert model.predict(UNRELATED_TEXTS, max_out_of_scope=0.95) == [None] * len(UNRELATED_TEXTS)


@pytest.mark.parametrize("model_name", ["ngram", "fasttext"])
def test_score_rejects_five_percent_of_ordinary_texts_after_reload(model_name, tmp_path):
    wenlei.train(TRAIN_ROWS, model_name, dev=DEV_ROWS, output=tmp_path / "model")
    assert_score_separates_unrelated_texts(wenlei.load(tmp_path / "model"))


def test_confidence_of_unrelated_text_falls_to_prior(model):
    output = model.compute_logits(UNRELATED_TEXTS)
    assert model.decision_rule.compute_probabilities(output._replace(novelty=None)).max(1).min() > 0.8
    assert model.predict_proba(UNRELATED_TEXTS).max() < 0.5


@pytest.mark.parametrize(
    ("language", "texts"),
    [("zh", ["qwe123!!!", "红烧肉怎么做"]), ("en", ["the weather is lovely today", "how do I bake a chocolate cake"])],
)
def test_example_model_is_unconfident_on_unrelated_text(language, texts):
    model = wenlei.train(EXAMPLES_DIRECTORY / f"tickets_{language}.csv", "ngram")
    assert model.predict_proba(texts).max() < 0.5


def test_score_survives_distillation(model):
    assert_score_separates_unrelated_texts(wenlei.distill(TRAIN_ROWS, model, "ngram", dev=DEV_ROWS, copies=1))


def test_score_survives_incremental_training(model):
    assert_score_separates_unrelated_texts(wenlei.train(DEV_ROWS, start_from=model))


def test_corrected_text_is_exempt_from_shrinkage(model):
    updated = wenlei.train([{"text": UNRELATED_TEXTS[0], "label": "财经"}], start_from=model)
    assert updated.predict(UNRELATED_TEXTS[:2], min_score=0.5) == ["财经", None]


@pytest.mark.parametrize("cascade", [False, True])
def test_score_survives_combination(model, cascade):
    combined = wenlei.combine([model, wenlei.train(TRAIN_ROWS, "fasttext")], DEV_ROWS, cascade=cascade)
    assert_score_separates_unrelated_texts(combined)
    assert combined.predict_proba(UNRELATED_TEXTS).max() < 0.5


def test_cascade_defers_novel_text_at_any_confidence(model):
    predictor = wenlei.combine([model, wenlei.train(TRAIN_ROWS, "fasttext")], DEV_ROWS, cascade=True).predictor
    predictor.stages[0] = predictor.stages[0]._replace(threshold=0.0)
    _, exit_stages = predictor.route_texts([*UNRELATED_TEXTS, TRAIN_ROWS[0]["text"]], None)
    assert exit_stages.tolist() == [1, 1, 1, 0]


def test_out_of_scope_examples_raise_score_of_similar_texts(model, cli, tmp_path):
    rng = random.Random(0)
    # These have only familiar words, in a pattern that no training text has.
    examples = [samples.generate_text(["体育"], "zh", rng) + "据说据说据说" for _ in range(80)]
    train_path = samples.write_jsonl(tmp_path / "train.jsonl", TRAIN_ROWS)
    example_path = samples.write_jsonl(tmp_path / "other.jsonl", [{"text": text} for text in examples[:40]])
    result = cli("train", train_path, "--model", "ngram", "--out-of-scope", example_path, "-o", tmp_path / "model")
    assert result.status == 0
    informed = wenlei.load(tmp_path / "model")
    assert (model.score_out_of_scope(examples[40:]) < 0.95).mean() > 0.2
    for candidate in (informed, wenlei.train(DEV_ROWS, start_from=informed)):
        assert candidate.score_out_of_scope(examples[40:]).min() > 0.95
        assert_score_separates_unrelated_texts(candidate)
    assert informed.predict(TEXTS) == model.predict(TEXTS)


def test_min_score_abstains_below_threshold(model):
    texts = [*TEXTS[:3], *UNRELATED_TEXTS]
    assert model.predict(texts, min_score=0.6) == [*model.predict(TEXTS[:3]), None, None, None]
    assert None not in model.predict(texts)


def test_thresholds_remove_multi_label_predictions_despite_min_labels():
    model = wenlei.train(samples.generate_multi_label_rows(), "ngram", min_labels=1)
    assert all(model.predict(UNRELATED_TEXTS))
    assert not any(model.predict(UNRELATED_TEXTS, max_out_of_scope=0.95))
    assert not any(model.predict(UNRELATED_TEXTS, min_score=0.9))


@pytest.mark.parametrize("value", [-0.1, 95, float("nan"), "0.5"])
def test_invalid_threshold_is_rejected(model, value):
    with pytest.raises(wenlei.WenleiError, match="`max_out_of_scope` must be a number from 0 to 1"):
        model.predict(TEXTS, max_out_of_scope=value)


def test_model_without_score_explains_how_to_get_one(model):
    old_model = update_manifest(model, calibration=model.manifest.calibration.model_copy(update={"out_of_scope": None}))
    with pytest.raises(wenlei.WenleiError, match="train it again"):
        old_model.score_out_of_scope(TEXTS)
    with pytest.raises(wenlei.WenleiError, match="train it again"):
        wenlei.evaluate(old_model, TEST_ROWS, out_of_scope=UNRELATED_TEXTS)


def test_predict_command_adds_out_of_scope_column(model, cli, tmp_path):
    model.save(tmp_path / "model")
    texts = [TRAIN_ROWS[0]["text"], UNRELATED_TEXTS[0]]
    data_path = samples.write_jsonl(tmp_path / "texts.jsonl", [{"text": text} for text in texts])
    result = cli("predict", tmp_path / "model", data_path, "--max-out-of-scope", "0.99")
    rows = list(map(json.loads, result.stdout.splitlines()))
    assert samples.get_column(rows, "prediction") == [TRAIN_ROWS[0]["label"], None]
    assert samples.get_column(rows, "out_of_scope") == pytest.approx(model.score_out_of_scope(texts))


def test_request_thresholds_override_those_of_server(model):
    client = TestClient(create_app(model.with_options(max_out_of_scope=0.95)))

    def predict(**fields):
        response = client.post("/predict", json={"texts": UNRELATED_TEXTS[:1], **fields})
        return response.json()["predictions"][0]["prediction"]

    assert predict() is None
    assert predict(max_out_of_scope=1) == "体育"
    assert predict(max_out_of_scope=1, min_score=0.6) is None
    assert client.post("/predict", json={"texts": ["a"], "min_score": 2}).status_code == 422


@pytest.mark.parametrize("option", ["min_score", "max_out_of_scope"])
def test_evaluation_matches_predictions_at_each_threshold(model, option):
    rows = [row | {"text": row["text"][:5]} for row in TEST_ROWS]
    texts, labels = samples.get_column(rows), np.array(samples.get_column(rows, "label"))
    other_texts = [*UNRELATED_TEXTS, "足球股票", "今天消息"]
    evaluation = wenlei.evaluate(model, rows, out_of_scope=other_texts)
    is_other = np.arange(len(texts) + len(other_texts)) >= len(texts)
    assert evaluation.out_of_scope_auroc == roc_auc_score(is_other, model.score_out_of_scope(texts + other_texts))
    for point in evaluation.threshold_curves[option]:
        predicted = np.array(model.predict(texts + other_texts, **{option: point["threshold"]}), object)
        is_answered, correct_count = predicted.astype(bool), (predicted[~is_other] == labels).sum()
        assert point["coverage"] == is_answered[~is_other].mean()
        assert point["precision"] == (correct_count / is_answered.sum() if is_answered.any() else None)
        assert point["in_scope_accuracy"] == correct_count / len(texts)
        assert point["out_of_scope_recall"] == pytest.approx(1 - is_answered[is_other].mean())


def test_evaluate_command_prints_and_plots_thresholds(model, cli, browser, tmp_path):
    model.save(tmp_path / "model")
    data_path = samples.write_jsonl(tmp_path / "test.jsonl", TEST_ROWS)
    other_path = samples.write_jsonl(tmp_path / "other.jsonl", [{"text": text} for text in UNRELATED_TEXTS])
    options = ["--out-of-scope", other_path, "--max-out-of-scope", "0.95", "--report", tmp_path / "report.html"]
    result = cli("evaluate", tmp_path / "model", data_path, *options)
    assert "Out-of-scope AUROC" in result.stdout
    assert "The effect of --min-score" in result.stdout
    page = browser.new_page()
    page.goto((tmp_path / "report.html").as_uri())
    assert page.get_by_role("img", name="Precision by Coverage").locator("polyline").count() == 2
    assert page.locator(".card", has_text="Out-of-scope recall").locator("b").inner_text() == "100.0%"


@pytest.mark.parametrize(
    "suffix", [" https://item.example.com/p/5f3a9c?from=share&lang=zh", " someone.else@mail.example.com AB20270108-77x"]
)
def test_identifiers_do_not_make_ordinary_text_out_of_scope(model, suffix):
    texts = [text + suffix for text in TEXTS]
    assert (model.score_out_of_scope(texts) > 0.95).mean() < 0.1
    assert model.predict_proba(texts).max(1).mean() > model.predict_proba(TEXTS).max(1).mean() - 0.05
    assert model.predict([suffix, UNRELATED_TEXTS[0] + suffix], max_out_of_scope=0.95) == [None, None]
