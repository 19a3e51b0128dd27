"""``train`` with the linear models."""

import random
import tracemalloc

import numpy as np
import pytest
from samples import (
    FILLERS,
    generate_multi_label_rows,
    generate_pair_rows,
    generate_single_label_rows,
    generate_text,
    get_column,
)

import wenlei
from wenlei import WenleiError

UNSEEN_ROWS = generate_single_label_rows(60, seed=1)


@pytest.fixture(params=["ngram", "fasttext"])
def train(request):
    return lambda rows, **options: wenlei.train(rows, model=request.param, **options)


def compute_accuracy(model, rows):
    return np.mean(
        [predicted == row["label"] for predicted, row in zip(model.predict(get_column(rows)), rows, strict=True)]
    )


def filter_by_class(rows, *classes):
    return [row for row in rows if row["label"] in classes]


def generate_ambiguous_rows(yes_count, no_count, **no_row_fields):
    """All texts have one topic, so only the class counts and weights determine the probabilities."""
    rows = generate_single_label_rows(3 * (yes_count + no_count))[::3]
    no_fields = {"label": "no", **no_row_fields}
    return [row | ({"label": "yes"} if index < yes_count else no_fields) for index, row in enumerate(rows)]


def test_train_with_dev_uses_all_training_rows(train):
    model = train(generate_single_label_rows(33), dev=UNSEEN_ROWS[:40])
    assert (model.manifest.training_rows, model.manifest.held_out_rows) == (33, 40)
    assert not model.manifest.cross_validated
    assert model.has_seen(get_column(generate_single_label_rows(33))).all()


def test_train_without_dev_cross_validates_all_rows(train):
    manifest = train(generate_single_label_rows(90)).manifest
    assert (manifest.training_rows, manifest.held_out_rows) == (90, 90)
    assert manifest.cross_validated


def test_train_holds_out_duplicates_together(train):
    rng = random.Random(0)
    noise = [{"text": f"x{rng.random()}".replace(".", ""), "label": rng.choice("ab")} for _ in range(60)]
    assert train(noise * 4, epochs=20).manifest.scores["accuracy"] < 0.7


def test_model_gives_probabilities_for_every_text_length(train):
    probabilities = train(generate_single_label_rows()).predict_proba(
        [("足球 goal，" * 9)[:length] for length in range(71)]
    )
    np.testing.assert_allclose(probabilities.sum(1), np.ones(71), atol=1e-6)


def test_train_learns_and_reports_single_row_class(train, caplog):
    assert train([*generate_single_label_rows(), {"text": "暴雨橙色预警", "label": "天气"}]).predict(
        "暴雨橙色预警"
    ) == ["天气"]
    assert "one row, too few to validate: '天气'" in caplog.text


def test_train_reports_classes_missing_from_dev_or_training(train, caplog):
    model = train(
        generate_single_label_rows(),
        dev=[*filter_by_class(UNSEEN_ROWS, "体育", "财经"), {"text": "暴雨", "label": "天气"}],
    )
    assert compute_accuracy(model, UNSEEN_ROWS) == 1
    assert "cannot validate them: '科技'" in caplog.text
    assert "training data lacks: '天气'" in caplog.text


def test_train_drops_dev_rows_that_duplicate_training_rows(train, caplog):
    assert train(
        generate_single_label_rows(), dev=UNSEEN_ROWS + generate_single_label_rows(9)
    ).manifest.held_out_rows == len(UNSEEN_ROWS)
    assert "9 row(s) that are also in the training data" in caplog.text


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (filter_by_class(UNSEEN_ROWS, "体育"), {}, "only one class, '体育'"),
        ([], {}, "no rows"),
        ([{"text": "好", "label": f"id{row}"} for row in range(300)], {}, "300 different labels"),
        (generate_pair_rows(), {"pair_column": "pair"}, "cannot compare a pair"),
        (UNSEEN_ROWS, {"dev": generate_single_label_rows(9, "en")}, "shares no label"),
        (UNSEEN_ROWS, {"max_labels": 1}, "does not apply to single-label"),
        (generate_multi_label_rows(), {"min_labels": 3, "max_labels": 2}, "min_labels=3 exceeds"),
        (UNSEEN_ROWS, {"epoch": 3}, "no setting 'epoch'. Did you mean 'epochs'"),
        (UNSEEN_ROWS, {"epochs": 0}, "epochs=0: .* greater than or equal to 1"),
        (UNSEEN_ROWS, {"min_precision": 98}, "min_precision=98: .* less than 1"),
        (UNSEEN_ROWS, {"class_weight": "体育:-1"}, "greater than 0"),
        (UNSEEN_ROWS, {"class_weight": "体育新闻:2"}, "no class '体育新闻'. Did you mean '体育'"),
        (UNSEEN_ROWS, {"time": "soon"}, "not a duration"),
        (UNSEEN_ROWS, {"resume": True}, "requires the `output` directory"),
    ],
)
def test_train_rejects_invalid_input(rows, options, message):
    with pytest.raises(WenleiError, match=message):
        wenlei.train(rows, model="ngram", **options)


def test_model_preserves_label_types(train):
    integer_labels = {"体育": 7, "财经": 1, "科技": 2}
    model = train([row | {"label": integer_labels[row["label"]]} for row in generate_single_label_rows()])
    assert (model.classes_, model.predict(get_column(UNSEEN_ROWS[:3]))) == ([1, 2, 7], [7, 1, 2])


def test_train_recalls_rare_class(train):
    def generate_rows(common_count, rare_count, seed):
        rng = random.Random(seed)
        topics = [rng.choice(["体育", "科技"]) for _ in range(common_count)] + ["财经"] * rare_count
        return [{"text": generate_text([topic], "zh", rng), "label": topic == "财经"} for topic in topics]

    model = train(generate_rows(990, 10, 0), epochs=20)
    assert compute_accuracy(model, generate_rows(0, 50, 1)) >= 0.9
    assert compute_accuracy(model, generate_rows(500, 0, 1)) >= 0.99


@pytest.mark.parametrize(
    ("rows", "options", "expected_no_probability"),
    [
        (generate_ambiguous_rows(160, 40), {}, 0.2),
        (generate_ambiguous_rows(160, 40), {"class_weight": "balanced"}, 0.5),
        (generate_ambiguous_rows(160, 40), {"class_weight": "no：16，yes : 1"}, 0.8),
        (generate_ambiguous_rows(160, 40, w=16), {"weight_column": "w"}, 0.8),
        (generate_ambiguous_rows(196, 4), {}, 1 / 11),
        (generate_ambiguous_rows(196, 4), {"class_weight": "none"}, 0.02),
        (generate_ambiguous_rows(160, 40, w=4), {"weight_column": "w", "class_weight": "balanced"}, 0.5),
    ],
)
def test_weights_shift_probabilities_like_repeated_rows(rows, options, expected_no_probability):
    model = wenlei.train(rows, model="ngram", cost=0.1, **options)
    texts = get_column(generate_single_label_rows(300, seed=1)[::3])
    assert model.predict_proba(texts)[:, 0].mean() == pytest.approx(expected_no_probability, rel=0.35)


def test_train_ignores_zero_weight_rows(train):
    mislabeled_rows = [
        row | {"label": "财经", "w": 0} for row in filter_by_class(generate_single_label_rows(600, seed=2), "体育")
    ]
    assert (
        compute_accuracy(
            train(generate_single_label_rows() + mislabeled_rows, weight_column="w", epochs=30), UNSEEN_ROWS
        )
        == 1
    )


def test_words_setting_segments_chinese_after_loading(train, tmp_path):
    train(generate_single_label_rows(), words=True, output=tmp_path / "model")
    model = wenlei.load(tmp_path / "model")
    assert compute_accuracy(model, UNSEEN_ROWS) == 1
    assert [span["text"] for span in model.explain("足球冠军")["spans"]] == ["足球", "冠军"]


def test_strip_applies_in_training_and_prediction(train):
    model = train(
        [row | {"text": f"【{row['label']}】{row['text']}"} for row in generate_single_label_rows()], strip="【.*?】"
    )
    np.testing.assert_array_equal(*model.predict_proba(["【财经】足球冠军", "足球冠军"]))
    assert not model.compute_logits("财").has_known_features[0]


def test_start_from_adds_class_without_forgetting(train):
    first = train(
        [*filter_by_class(generate_single_label_rows(), "财经", "科技"), *[{"text": "量子纠缠", "label": "科技"}] * 5]
    )
    second = wenlei.train(generate_single_label_rows(seed=2), start_from=first)
    assert second.classes_ == ["科技", "财经", "体育"]
    assert compute_accuracy(second, UNSEEN_ROWS) == 1
    assert second.predict("量子纠缠") == ["科技"]
    assert second.has_seen("量子纠缠")[0]


def test_start_from_inherits_settings():
    first = wenlei.train(generate_single_label_rows(), model="ngram", min_precision=0.9)
    assert wenlei.train(UNSEEN_ROWS, start_from=first).manifest.calibration.abstain_below > 0
    assert wenlei.train(UNSEEN_ROWS, start_from=first, min_precision="none").manifest.calibration.abstain_below is None


def test_start_from_rejects_incompatible_changes():
    first = wenlei.train(generate_single_label_rows(), model="ngram")
    with pytest.raises(WenleiError, match="ngrams=2, which cannot change"):
        wenlei.train(UNSEEN_ROWS, start_from=first, ngrams=3)
    with pytest.raises(WenleiError, match="is a ngram, not a fasttext"):
        wenlei.train(UNSEEN_ROWS, model="fasttext", start_from=first)
    with pytest.raises(WenleiError, match="holds multi-label data, but the model's task is single-label"):
        wenlei.train(generate_multi_label_rows(), start_from=first)


def test_saved_recipe_reproduces_model(train, tmp_path):
    first = train(
        generate_single_label_rows(),
        seed=5,
        ngrams=3,
        class_weight={"体育": 2},
        strip=[r"\d+"],
        output=tmp_path / "model",
    )
    recipe = tmp_path / "model" / "recipe.toml"
    reproduced, overridden = (
        wenlei.train(generate_single_label_rows(), config=recipe),
        wenlei.train(generate_single_label_rows(), config=recipe, seed=6),
    )
    np.testing.assert_array_equal(
        reproduced.predict_proba(get_column(UNSEEN_ROWS)), first.predict_proba(get_column(UNSEEN_ROWS))
    )
    assert overridden.manifest.recipe == first.manifest.recipe | {"seed": 6}


def test_unknown_text_gets_prior_and_abstention(train):
    model = train(generate_single_label_rows() + filter_by_class(UNSEEN_ROWS, "体育"), min_precision=0.9)
    np.testing.assert_allclose(model.predict_proba(["鑫淼", ""]), [[3 / 7, 2 / 7, 2 / 7]] * 2)
    assert model.predict(["鑫淼", "足球冠军联赛教练进球"]) == [None, "体育"]
    assert model.manifest.scores["precision"] >= 0.9


@pytest.mark.parametrize("language", ["zh", "en"])
def test_train_accepts_label_lists_and_separated_labels(train, language):
    rows, test_rows = generate_multi_label_rows(language=language), generate_multi_label_rows(50, language, seed=1)
    predictions = train(rows).predict(get_column(test_rows))
    assert (
        np.mean([sorted(predicted) == row["label"] for predicted, row in zip(predictions, test_rows, strict=True)])
        >= 0.95
    )
    joined = [row | {"label": " | ".join(row["label"])} for row in rows]
    assert train(joined, label_separator="|").predict(get_column(test_rows)) == predictions


def test_multi_label_threshold_can_be_below_half(train):
    rng = random.Random(0)
    rows = [row | {"label": [row["label"]] * (rng.random() < 0.35)} for row in generate_single_label_rows(900)]
    results = train(rows, epochs=5).predict_with_scores(get_column(UNSEEN_ROWS))
    assert np.mean(results.probabilities.max(1) < 0.5) > 0.8
    assert (
        np.mean([predicted == [row["label"]] for predicted, row in zip(results.prediction, UNSEEN_ROWS, strict=True)])
        > 0.6
    )


def test_label_count_limits_bound_predictions(train):
    texts = ["鑫淼", FILLERS["zh"][0], "足球冠军联赛股票银行利率芯片手机软件"]
    assert list(map(len, train(generate_multi_label_rows(), min_labels=1, max_labels=1).predict(texts))) == [1, 1, 1]


def test_repeated_predictions_use_bounded_memory():
    model = wenlei.train(generate_single_label_rows(), model="ngram")
    model.predict("足球")
    tracemalloc.start()
    try:
        for index in range(2000):
            model.predict(f"足球 {index}")
        allocated_bytes, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert allocated_bytes < 50_000
