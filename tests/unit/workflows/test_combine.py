import pickle

import numpy as np
import pytest
import samples
from scipy.special import softmax

import wenlei
from wenlei.model_selection import ensemble_builder


@pytest.fixture(scope="module")
def weak_model(generate_keyword_rows):
    return wenlei.train(generate_keyword_rows(2000, 0, range(210)), "ngram")


@pytest.fixture(scope="module")
def strong_model(generate_keyword_rows):
    """Its classes are in another order."""
    initial_model = wenlei.train([row for row in generate_keyword_rows(60, 1) if row["label"] != "a"], "ngram")
    return wenlei.train(generate_keyword_rows(3000, 2), start_from=initial_model)


def compute_accuracy(model, rows):
    return wenlei.evaluate(model, rows).to_dict()["accuracy"]


def test_ensemble_outperforms_members_with_different_vocabularies(generate_keyword_rows, weak_model, tmp_path, cli):
    weak_model.save(tmp_path / "low")
    wenlei.train(generate_keyword_rows(2000, 1, range(90, 300)), "fasttext").save(tmp_path / "high")
    dev, test = (
        samples.write_jsonl(tmp_path / "dev.jsonl", generate_keyword_rows(400, 3)),
        generate_keyword_rows(400, 4),
    )
    summary = cli("combine", tmp_path / "low", tmp_path / "high", "--dev", dev, "-o", tmp_path / "both", "--json").json
    assert [trial["chosen"] for trial in summary["trials"]] == [False, False, True]
    assert compute_accuracy(weak_model, test) < 0.85 < 0.95 < compute_accuracy(tmp_path / "both", test)
    model, texts = wenlei.load(tmp_path / "both"), samples.get_column(test)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(texts), model.predict_proba(texts))
    assert max(model.explain(texts[0])["spans"], key=lambda span: span["weight"])["text"] >= "\u5000"
    assert model.predict([]) == []


def test_cascade_defers_only_texts_unknown_to_first_member(
    generate_keyword_rows, weak_model, strong_model, monkeypatch
):
    monkeypatch.setattr(ensemble_builder, "measure_speed", lambda model, rows: 1000 if model is weak_model else 10)
    assert strong_model.classes_ != weak_model.classes_
    dev, test = generate_keyword_rows(1500, 3), generate_keyword_rows(1500, 4)
    model, texts = (
        wenlei.combine([strong_model, weak_model], dev, cascade=True, max_loss=0.005),
        samples.get_column(test),
    )
    assert compute_accuracy(model, dev) >= compute_accuracy(strong_model, dev) - 0.005
    assert compute_accuracy(model, test) >= compute_accuracy(strong_model, test) - 0.015
    exit_stages, probabilities = model.predictor.route_texts(texts, None)[1], model.predict_proba(texts)
    assert 0.25 < exit_stages.mean() < 0.4  # 30 % of the keywords are unknown to the first member.
    assert model.predict(texts) == [model.classes_[class_index] for class_index in probabilities.argmax(1)]
    is_correct = np.array(model.predict(texts)) == samples.get_column(test, "label")
    for stage, member in enumerate([weak_model, strong_model]):
        assert probabilities.max(1)[exit_stages == stage].mean() == pytest.approx(
            is_correct[exit_stages == stage].mean(), abs=0.04
        )
        text = texts[np.flatnonzero(exit_stages == stage)[0]]
        assert model.explain(text) == member.explain(text, label=model.predict(text)[0])


def test_ensemble_is_weighted_sum_of_log_probabilities(generate_keyword_rows, weak_model, strong_model):
    model, texts = (
        wenlei.combine([weak_model, strong_model], generate_keyword_rows(300, 3)),
        samples.get_column(generate_keyword_rows(20, 4)),
    )
    first, second = model.predictor.stages[0].weights
    strong_probabilities = strong_model.predict_proba(texts)[
        :, [strong_model.classes_.index(label) for label in weak_model.classes_]
    ]
    expected = softmax(
        first * np.log(weak_model.predict_proba(texts) + 1e-7) + second * np.log(strong_probabilities + 1e-7), 1
    )
    output_without_shrinkage = model.compute_logits(texts)._replace(novelty=None)
    np.testing.assert_allclose(model.decision_rule.compute_probabilities(output_without_shrinkage), expected, atol=1e-4)


def test_combine_accepts_multi_label_models():
    models = [wenlei.train(samples.generate_multi_label_rows(), name) for name in ("ngram", "fasttext")]
    dev = samples.generate_multi_label_rows(seed=1)
    assert sorted(wenlei.combine(models, dev).predict("足球冠军联赛股票银行利率")[0]) == ["体育", "财经"]


def test_cascade_rejects_multi_label_models():
    model = wenlei.train(samples.generate_multi_label_rows(), "ngram")
    with pytest.raises(wenlei.WenleiError, match="requires single-label models"):
        wenlei.combine([model, model], samples.generate_multi_label_rows(seed=1), cascade=True)


def test_single_label_file_is_accepted_for_multi_label_model():
    models = [wenlei.train(samples.generate_multi_label_rows(), name) for name in ("ngram", "fasttext")]
    single_label_rows = samples.generate_single_label_rows(seed=1)
    label_list_rows = [row | {"label": [row["label"]]} for row in single_label_rows]
    for build_model in (
        lambda rows: wenlei.combine(models, rows),
        lambda rows: wenlei.train(rows, start_from=models[0]),
        lambda rows: wenlei.distill(rows, models[0], "ngram"),
    ):
        texts = samples.get_column(single_label_rows)
        np.testing.assert_array_equal(
            build_model(single_label_rows).predict_proba(texts), build_model(label_list_rows).predict_proba(texts)
        )


def test_joined_known_labels_require_label_separator():
    models = [wenlei.train(samples.generate_multi_label_rows(), name) for name in ("ngram", "fasttext")]
    joined = [row | {"label": "|".join(row["label"])} for row in samples.generate_multi_label_rows(seed=1)]
    for run_workflow in (
        lambda: wenlei.combine(models, joined),
        lambda: wenlei.train(joined, start_from=models[0]),
        lambda: wenlei.train(samples.generate_multi_label_rows(), "ngram", dev=joined),
        lambda: wenlei.evaluate(models[0], joined),
    ):
        with pytest.raises(wenlei.WenleiError, match=r"label_separator='\|'"):
            run_workflow()


def test_combine_rejects_different_classes(generate_keyword_rows, weak_model):
    with pytest.raises(wenlei.WenleiError, match="different labels"):
        wenlei.combine(
            [weak_model, wenlei.train(samples.generate_single_label_rows(), "ngram")], generate_keyword_rows(50, 3)
        )


def test_combine_rejects_dev_of_training_rows(generate_keyword_rows, weak_model, strong_model):
    with pytest.raises(wenlei.WenleiError, match="was trained on"):
        wenlei.combine([weak_model, strong_model], generate_keyword_rows(2000, 0, range(210)))


@pytest.mark.parametrize("cascade", [False, True])
def test_combine_matches_integer_and_float_labels(cascade):
    def relabel_rows(labels, seed):
        mapping = dict(zip(["体育", "财经", "科技"], labels, strict=True))
        return [row | {"label": mapping[row["label"]]} for row in samples.generate_single_label_rows(seed=seed)]

    # Sorted as strings, the second model's classes are in another order.
    models = [wenlei.train(relabel_rows(labels, 0), "ngram") for labels in ([1, 2, 10], ["1.0", "2.0", "10.0"])]
    assert list(map(str, models[0].classes_)) != list(map(str, models[1].classes_))
    model, test_rows = wenlei.combine(models, relabel_rows([1, 2, 10], 1), cascade=cascade), relabel_rows([1, 2, 10], 2)
    assert model.predict(samples.get_column(test_rows)) == samples.get_column(test_rows, "label")
    assert min(trial.score for trial in model.manifest.trials) > 0.95
    assert model.explain(test_rows[0]["text"])["spans"]


def test_cascade_validation_scores_match_its_predictions(generate_keyword_rows, weak_model, strong_model, monkeypatch):
    monkeypatch.setattr(ensemble_builder, "measure_speed", lambda model, rows: 1000 if model is weak_model else 10)
    dev = generate_keyword_rows(300, 3) + [{"text": f"zq{'x' * count}", "label": "a"} for count in range(30)]
    dev = [row for row in dev if not any(model.has_seen(row["text"])[0] for model in (weak_model, strong_model))]
    model = wenlei.combine([weak_model, strong_model], dev, cascade=True, max_loss=0.1)
    exit_stages = model.predictor.route_texts(samples.get_column(dev), None)[1]
    assert exit_stages[-30:].all()
    assert model.manifest.scores["passed_on"] == pytest.approx(exit_stages.mean(), abs=1.5 / len(dev))
