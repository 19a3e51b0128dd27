import random

import numpy as np
import pytest
import samples
from paths import MODEL_FIXTURES_DIRECTORY

import wenlei
from wenlei import WenleiError


def generate_rows(row_count, seed, classes="abc"):
    """Each text has six words from overlapping class vocabularies, so that some errors are unavoidable."""
    rng, rows = random.Random(seed), []
    for label in rng.choices(classes, k=row_count):
        topics = [label if label == "d" or rng.random() < 0.45 else rng.choice("abc") for _ in range(6)]
        rows.append({"text": " ".join(f"{topic}{rng.randrange(400)}x" for topic in topics), "label": label})
    return rows


OLD_ROWS, BATCH, DEV = generate_rows(900, 0), generate_rows(1500, 1), generate_rows(600, 2)
TEST, NEW_CLASS_ROWS = generate_rows(4000, 3), generate_rows(100, 4, "d")


def predict_rows(model, rows):
    return model.predict(samples.get_column(rows))


def compute_accuracy(model, rows=TEST):
    return np.mean(np.array(predict_rows(model, rows)) == samples.get_column(rows, "label"))


def select_errors(model, rows=BATCH, row_count=50):
    return [row for row, label in zip(rows, predict_rows(model, rows), strict=True) if label != row["label"]][
        :row_count
    ]


def assert_calibrated(*models, max_error=0.05):
    assert np.mean([wenlei.evaluate(model, TEST).to_dict()["calibration_error"] for model in models]) < max_error


@pytest.fixture(scope="module")
def ngram():
    return wenlei.train(OLD_ROWS, "ngram")


@pytest.fixture(scope="module", params=["ngram", "fasttext", "ensemble", "cascade"])
def initial(request, ngram):
    if request.param == "ngram":
        return ngram
    fasttext = wenlei.train(OLD_ROWS, "fasttext")
    if request.param == "fasttext":
        return fasttext
    return wenlei.combine([ngram, fasttext], DEV, cascade=request.param == "cascade")


@pytest.mark.parametrize("dev", [None, DEV], ids=["no-dev", "dev"])
@pytest.mark.parametrize("old_rows", [[], OLD_ROWS], ids=["alone", "with-old-rows"])
def test_corrections_are_learned_and_preserve_accuracy_and_calibration(initial, old_rows, dev):
    corrections = select_errors(initial)
    model = wenlei.train(old_rows + corrections, start_from=initial, dev=dev)
    assert compute_accuracy(model, corrections) == 1
    assert compute_accuracy(model) > compute_accuracy(initial) - 0.01
    assert_calibrated(model)
    assert model.manifest.scores.get("accuracy") == (dev and pytest.approx(compute_accuracy(model, dev)))


@pytest.mark.parametrize("dev", [None, DEV], ids=["no-dev", "dev"])
def test_representative_batch_improves_accuracy(initial, dev):
    model = wenlei.train(BATCH, start_from=initial, dev=dev)
    assert compute_accuracy(model) > compute_accuracy(initial) + 0.03
    assert model.manifest.scores["accuracy"] == pytest.approx(compute_accuracy(model), abs=0.06)
    assert model.manifest.model == initial.manifest.model
    # An ensemble without dev is calibrated on 300 held-out rows, whose sampling error is about 0.025.
    seeds = [1, 2] if model.manifest.held_out_rows <= 300 else []
    assert_calibrated(model, *(wenlei.train(BATCH, start_from=initial, seed=seed) for seed in seeds))


def test_new_class_with_old_rows_preserves_existing_classes(initial):
    model = wenlei.train(OLD_ROWS + NEW_CLASS_ROWS, start_from=initial)
    assert model.classes_ == [*initial.classes_, "d"]
    assert compute_accuracy(model, generate_rows(200, 5, "d")) > 0.8
    assert compute_accuracy(model) > compute_accuracy(initial) - 0.01
    assert model.manifest.scores == {}
    # Without validation rows the new class's shift is not fitted, so fasttext gives it about 0.1 on other texts.
    assert_calibrated(model, max_error=0.08 if model.manifest.model == "fasttext" else 0.05)


@pytest.mark.parametrize("dev", [None, DEV, generate_rows(50, 6, "d")], ids=["no-dev", "dev", "new-class-dev"])
@pytest.mark.parametrize(("old_row_count", "batch_row_count"), [(0, 0), (20, 0), (0, 400)])
def test_new_class_without_enough_old_rows_is_refused(ngram, old_row_count, batch_row_count, dev):
    rows = OLD_ROWS[:old_row_count] + BATCH[:batch_row_count] + NEW_CLASS_ROWS
    with pytest.raises(WenleiError, match=rf"Cannot add 'd'.*Add the 900 rows.*the data has {old_row_count}\.$"):
        wenlei.train(rows, start_from=ngram, dev=dev)


def test_dev_of_errors_gives_no_score(ngram, caplog):
    errors = select_errors(ngram, row_count=100)
    model = wenlei.train(errors[:50], start_from=ngram, dev=errors[50:])
    assert "Ignoring `dev`" in caplog.text
    assert (model.manifest.scores, model.manifest.calibration) == ({}, ngram.manifest.calibration)


def test_many_corrections_preserve_accuracy_and_calibration(initial):
    corrections = select_errors(initial, generate_rows(8000, 7), 1100)
    model = wenlei.train(corrections, start_from=initial)
    assert compute_accuracy(model, corrections) == 1
    assert compute_accuracy(model) > compute_accuracy(initial) - 0.01
    assert_calibrated(model)


@pytest.mark.parametrize("is_multilabel", [False, True])
@pytest.mark.parametrize("dev_source", ["cross-validation", "holdout"])
def test_old_rows_alone_leave_the_model_unchanged(is_multilabel, dev_source, tmp_path):
    rows = [row | {"label": [row["label"]]} for row in OLD_ROWS] if is_multilabel else OLD_ROWS
    initial = wenlei.train(
        rows, "fasttext" if dev_source == "cross-validation" else "textcnn", epochs=1, output=tmp_path
    )
    assert select_errors(initial, rows)
    model, texts = wenlei.train(rows, start_from=tmp_path), samples.get_column(rows + DEV)
    np.testing.assert_array_equal(model.predict_proba(texts), initial.predict_proba(texts))
    assert model.manifest.scores == initial.manifest.scores


def test_residual_that_lowers_the_dev_score_changes_only_the_corrected_texts(ngram):
    dev = [row | {"text": f"{row['text']} refund request form"} for row in DEV]
    corrections = [{"text": f"{row['text']} refund request form", "label": "c"} for row in generate_rows(60, 8)]
    assert compute_accuracy(wenlei.train(corrections, start_from=ngram), dev) < compute_accuracy(ngram, dev) - 0.01
    model = wenlei.train(corrections, start_from=ngram, dev=dev)
    assert predict_rows(model, dev) == predict_rows(ngram, dev)
    assert compute_accuracy(model, corrections) == 1


def test_new_class_that_lowers_the_dev_score_is_refused(ngram):
    indistinguishable_rows = [row | {"label": "d"} for row in generate_rows(600, 9, "a")]
    with pytest.raises(WenleiError, match=r"lowers the score.*Train without `start_from`.*900 rows"):
        wenlei.train(OLD_ROWS + indistinguishable_rows, start_from=ngram, dev=DEV)


def test_corrections_persist_through_fine_tuning_and_a_new_class(initial):
    corrections = select_errors(initial, DEV)
    model = wenlei.train(BATCH, start_from=wenlei.train(corrections, start_from=initial))
    assert compute_accuracy(model, corrections) == 1
    model = wenlei.train(OLD_ROWS + BATCH + NEW_CLASS_ROWS, start_from=model)
    assert compute_accuracy(model, corrections) == 1


def test_relabeled_text_can_return_to_its_first_label(ngram):
    model, text = ngram, next(row["text"] for row in OLD_ROWS if row["label"] == "a")
    for label in "bab":
        model = wenlei.train([{"text": text, "label": label}], start_from=model)
        assert model.predict(text) == [label]


@pytest.mark.parametrize("old_rows", [[], OLD_ROWS], ids=["alone", "with-old-rows"])
def test_relabeled_training_text_gets_its_last_label(initial, old_rows):
    relabeled = [row | {"label": "b"} for row in OLD_ROWS if row["label"] == "a"][:5]
    assert predict_rows(wenlei.train(old_rows + relabeled, start_from=initial), relabeled) == ["b"] * 5


def test_corrections_generalize_to_texts_with_the_same_phrase(ngram):
    rows = [{"text": f"{row['text']} refund request form", "label": "c"} for row in generate_rows(160, 8)]
    model = wenlei.train(rows[:60], start_from=ngram)
    assert compute_accuracy(model, rows[60:]) > compute_accuracy(ngram, rows[60:]) + 0.3


def test_corrections_persist_through_saving_and_a_second_update(ngram, tmp_path):
    first_corrections = select_errors(ngram)
    wenlei.train(first_corrections, start_from=ngram, output=tmp_path)
    second_corrections = select_errors(wenlei.load(tmp_path), DEV)
    wenlei.train(second_corrections, start_from=tmp_path, output=tmp_path, overwrite=True)
    model = wenlei.load(tmp_path)
    assert compute_accuracy(model, first_corrections + second_corrections) == 1
    assert model.has_seen(samples.get_column(OLD_ROWS[:1] + first_corrections + second_corrections)).all()


def test_corrections_exceed_the_abstention_threshold():
    initial = wenlei.train(OLD_ROWS, "ngram", min_precision=0.9)
    corrections = select_errors(initial)
    assert None in predict_rows(initial, corrections)
    assert compute_accuracy(wenlei.train(corrections, start_from=initial), corrections) == 1


def test_ensemble_members_may_order_classes_differently(ngram):
    without_a = wenlei.train([row for row in OLD_ROWS if row["label"] != "a"], "fasttext")
    reordered = wenlei.train(OLD_ROWS, start_from=without_a)
    assert reordered.classes_ != ngram.classes_
    model = wenlei.train(BATCH, start_from=wenlei.combine([ngram, reordered], DEV))
    assert all(compute_accuracy(member) > compute_accuracy(ngram) for member in model.predictor.members)


@pytest.mark.parametrize("name", ["ngram", "fasttext"])
def test_multi_label_corrections_add_and_remove_labels(name):
    initial, test = (
        wenlei.train(samples.generate_multi_label_rows(), name),
        samples.generate_multi_label_rows(200, seed=1),
    )
    corrections = [
        {"text": "足球冠军联赛的门票", "label": ["财经"]},
        {"text": "芯片软件公司上市", "label": ["科技", "财经"]},
    ]
    model = wenlei.train(corrections, start_from=initial)
    assert [set(labels) for labels in predict_rows(model, corrections)] == [{"财经"}, {"科技", "财经"}]
    assert (
        wenlei.evaluate(model, test).to_dict()["micro_f1"] > wenlei.evaluate(initial, test).to_dict()["micro_f1"] - 0.01
    )


@pytest.mark.parametrize("name", ["ngram", "fasttext", "dpcnn", "bert", "ensemble"])
def test_format_1_model_learns_a_correction(name, tmp_path):
    initial, text = wenlei.load(MODEL_FIXTURES_DIRECTORY / f"1-{name}"), "足球冠军联赛门票涨价"
    label = initial.classes_[initial.predict_proba(text).argmin()]
    wenlei.train([{"text": text, "label": label}], start_from=initial, output=tmp_path)
    model = wenlei.load(tmp_path)
    assert (model.predict(text), model.manifest.format) == ([label], 2)
    np.testing.assert_allclose(model.predict_proba("股票银行利率"), initial.predict_proba("股票银行利率"), atol=1e-6)


def test_entity_corrections_alone_are_refused():
    initial = wenlei.load(MODEL_FIXTURES_DIRECTORY / "1-entities")
    rows = [{"text": "今天张三来了", "entities": [{"start": 2, "end": 4, "label": initial.classes_[0]}]}]
    with pytest.raises(WenleiError, match="not a representative sample"):
        wenlei.train(rows, start_from=initial)


def test_new_label_for_multi_label_ensemble_without_validation_is_refused():
    old_rows, dev, new_rows = (
        [row | {"label": [row["label"]]} for row in rows] for rows in (OLD_ROWS, DEV, NEW_CLASS_ROWS)
    )
    initial = wenlei.combine([wenlei.train(old_rows, "ngram", ngrams=order) for order in (1, 2)], dev)
    with pytest.raises(WenleiError, match=r"invalidates its thresholds.*Train without `start_from`"):
        wenlei.train(old_rows + new_rows, start_from=initial)
