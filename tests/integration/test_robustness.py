import random

import numpy as np
import pytest
from samples import generate_single_label_rows, get_column

import wenlei

EQUIVALENT_TEXTS = [
    "ＮＢＡ　Ｇａｍｅ７联赛，银行",
    "nba GAME7联赛,银行",
    " \tNBA Game7联赛，银行\u3000\n",
    "NBA Game7聯賽，銀行",
]
PREDICTIVE_ENDINGS = [("zh", "。？！"), ("en", ["", "?"]), ("en", [" :)", " :("])]


def compute_mean_logit_shift(model, texts, insertion):
    """Return the mean absolute change of the logits when ``insertion`` is added inside each text."""
    edited = [text[:6] + insertion + text[6:] for text in texts]
    return np.abs(model.compute_logits(edited).logits - model.compute_logits(texts).logits).mean()


@pytest.mark.parametrize("name", ["ngram", "fasttext"])
def test_predictions_are_invariant_to_width_case_spaces_and_script(name):
    model = wenlei.train([*generate_single_label_rows(), {"text": EQUIVALENT_TEXTS[0], "label": "体育"}], model=name)
    np.testing.assert_array_equal(
        model.predict_proba(EQUIVALENT_TEXTS), model.predict_proba(["NBA Game7联赛，银行"] * 4)
    )


@pytest.mark.parametrize("name", ["ngram", "fasttext"])
def test_robust_model_ignores_unknown_punctuation_and_emoji(name):
    texts = get_column(generate_single_label_rows(30, seed=1))
    for robust in (True, False):
        model = wenlei.train(generate_single_label_rows(), model=name, robust=robust)
        assert [compute_mean_logit_shift(model, texts, insertion) > 0 for insertion in "※🙂"] == [not robust] * 2


@pytest.mark.parametrize("insertion", ["！", "其实", "嗯"])
def test_robust_model_is_less_sensitive_to_known_punctuation_and_fillers(insertion, tmp_path):
    rows = generate_single_label_rows()
    for row in rows[0:15:3]:  # A spurious correlation with one class, in too few rows to be evidence.
        row["text"] += insertion
    texts = get_column(generate_single_label_rows(60, seed=1))
    wenlei.train(rows, model="ngram", output=tmp_path / "model")
    non_robust_model = wenlei.train(rows, model="ngram", robust=False)
    assert (
        compute_mean_logit_shift(wenlei.load(tmp_path / "model"), texts, insertion)
        < compute_mean_logit_shift(non_robust_model, texts, insertion) / 2
    )


@pytest.mark.parametrize(
    ("name", "language", "endings"),
    [("ngram", "zh", ["", "呢"]), *((name, *case) for name in ("ngram", "fasttext") for case in PREDICTIVE_ENDINGS)],
)
def test_model_learns_predictive_punctuation_and_particles(name, language, endings):
    def build_rows(count, seed):
        rng = random.Random(seed)
        text_endings = [
            (text, rng.choice(endings)) for text in get_column(generate_single_label_rows(count, language, seed))
        ]
        return [{"text": text + ending, "label": f"<{ending}>"} for text, ending in text_endings]

    test_rows = build_rows(200, 1)
    predicted = wenlei.train(build_rows(100, 0), model=name).predict(get_column(test_rows))
    assert np.mean(np.array(predicted) == get_column(test_rows, "label")) > 0.97


def test_bigram_attribution_excludes_skipped_filler():
    rows = [{"text": "red car", "label": "a"}, {"text": "car red", "label": "b"}] * 2
    model = wenlei.train(rows, model="ngram", subwords=False)
    assert model.predict(["red um car", "car you know red"]) == ["a", "b"]
    assert {span["text"] for span in model.explain("red um car")["spans"] if span["weight"]} == {"red", "car"}


def test_punctuation_forms_bigrams_with_adjacent_words():
    rows = [{"text": "red, car", "label": "a"}, {"text": "red car,", "label": "b"}] * 2
    model = wenlei.train(rows, model="ngram")
    assert model.predict(["red, van", "old car,"]) == ["a", "b"]
    weights = [span["weight"] for span in model.explain("red, van")["spans"]]
    assert (min(weights[:2]) > 0, weights[2]) == (True, 0)
