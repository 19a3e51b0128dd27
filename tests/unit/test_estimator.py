import pickle

import numpy as np
import pandas as pd
import pytest
from samples import generate_multi_label_rows, generate_single_label_rows, get_column
from scipy.sparse import csr_matrix
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import get_scorer, roc_auc_score
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MultiLabelBinarizer
from sklearn.utils import estimator_checks

import wenlei
from wenlei import Classifier

TRAIN_TEXTS, TRAIN_LABELS = get_column(generate_single_label_rows()), get_column(generate_single_label_rows(), "label")
TEST_TEXTS, TEST_LABELS = (get_column(generate_single_label_rows(30, seed=1), name) for name in ("text", "label"))


def test_classifier_matches_train():
    np.testing.assert_array_equal(
        Classifier(cost=2).fit(TRAIN_TEXTS, TRAIN_LABELS).predict_proba(TEST_TEXTS),
        wenlei.train(generate_single_label_rows(), model="ngram", cost=2).predict_proba(TEST_TEXTS),
    )


def test_clone_keeps_settings_and_drops_fitted_state():
    original = Classifier("fasttext", epochs=3, class_weight={"体育": 2}).fit(TRAIN_TEXTS, TRAIN_LABELS)
    cloned = clone(original)
    assert cloned.get_params() == original.get_params()
    assert (cloned.model, cloned.epochs, cloned.class_weight) == ("fasttext", 3, {"体育": 2})
    with pytest.raises(NotFittedError):
        cloned.predict(TRAIN_TEXTS)
    cloned.set_params(epochs=9)
    assert original.get_params()["epochs"] == 3


def test_grid_search_over_pipeline_finds_best_setting():
    frame = pd.DataFrame({"body": ["dog bites man", "man bites dog"] * 15, "id": range(30)})
    pipeline = make_pipeline(FunctionTransformer(lambda table: table[["body"]]), Classifier())
    search = GridSearchCV(pipeline, {"classifier__ngrams": [1, 2]}, cv=2, error_score="raise").fit(frame, [0, 1] * 15)
    assert (search.best_params_, search.best_score_) == ({"classifier__ngrams": 2}, 1)


@pytest.mark.parametrize("class_names", [["b", "c", "a"], [10, 2, 7], [1.0, 3.0, 2.0], [True, False, False]])
def test_probability_columns_follow_classes_for_any_label_type(class_names):
    labels = np.array(class_names * 40)
    probabilities = cross_val_predict(Classifier(), pd.Series(TRAIN_TEXTS), labels, cv=2, method="predict_proba")
    np.testing.assert_array_equal(np.unique(labels)[probabilities.argmax(1)], labels)
    np.testing.assert_array_equal(Classifier().fit(TRAIN_TEXTS, labels).predict(TEST_TEXTS), labels[:30], strict=True)


@pytest.mark.parametrize("matrix_constructor", [np.array, csr_matrix])
def test_classifier_predicts_matrix_for_indicator_labels(matrix_constructor):
    rows = generate_multi_label_rows(180)
    indicator_matrix = MultiLabelBinarizer().fit_transform(get_column(rows, "label"))
    classifier = Classifier().fit(get_column(rows[:150]), matrix_constructor(indicator_matrix[:150]))
    assert classifier.score(get_column(rows[150:]), indicator_matrix[150:]) >= 0.95


def test_pickle_round_trip_preserves_probabilities():
    classifier = Classifier().fit(TRAIN_TEXTS, TRAIN_LABELS)
    unpickled = pickle.loads(pickle.dumps(classifier))
    np.testing.assert_array_equal(unpickled.predict_proba(TEST_TEXTS), classifier.predict_proba(TEST_TEXTS))


def test_sample_weights_resolve_conflicting_rows():
    incorrect_labels = TRAIN_LABELS[1:] + TRAIN_LABELS[:1]
    texts, labels = TRAIN_TEXTS * 2, TRAIN_LABELS + incorrect_labels
    weights = [10] * 120 + [1] * 120
    assert Classifier().fit(texts, labels, weights).score(TEST_TEXTS, TEST_LABELS) == 1
    assert Classifier().fit(texts, labels, weights[::-1]).score(TEST_TEXTS, TEST_LABELS) == 0


def test_classifier_does_not_abstain():
    classifier = Classifier(min_precision=0.9).fit(TRAIN_TEXTS, TRAIN_LABELS)
    assert classifier.model_.predict(["鑫"]) == [None]
    assert classifier.predict(["鑫"])[0] in TRAIN_LABELS


@pytest.mark.parametrize(
    ("labels", "weights", "message"),
    [
        (TRAIN_LABELS[1:], None, "inconsistent numbers"),
        (np.linspace(0, 1, 120), None, "continuous"),
        (TRAIN_LABELS, [-1] * 120, "sample_weight"),
        (TRAIN_LABELS, [np.nan] * 120, "sample_weight"),
        (TRAIN_LABELS, [0] * 120, "sample_weight"),
    ],
)
def test_fit_raises_value_error_for_invalid_arguments(labels, weights, message):
    with pytest.raises(ValueError, match=message):
        Classifier().fit(TRAIN_TEXTS, labels, weights)


def test_classifier_exposes_settings_as_attributes():
    classifier = Classifier(cost=2)
    assert (classifier.cost, classifier.seed) == (2, 0)
    classifier.seed = 7
    assert clone(classifier).fit(TRAIN_TEXTS, TRAIN_LABELS).model_.manifest.settings["seed"] == 7
    assert repr(classifier) == "Classifier(model='ngram', cost=2, seed=7)"
    assert not hasattr(classifier, "unknown_parameter")


def test_get_params_lists_defaults_of_the_model():
    parameters = Classifier().get_params()
    assert parameters.items() >= {"model": "ngram", "time": None, "seed": 0, "class_weight": "auto"}.items()
    assert "cost" in parameters and "cost" not in Classifier("fasttext").get_params()
    np.testing.assert_array_equal(
        Classifier(**parameters).fit(TRAIN_TEXTS, TRAIN_LABELS).predict_proba(TEST_TEXTS),
        Classifier().fit(TRAIN_TEXTS, TRAIN_LABELS).predict_proba(TEST_TEXTS),
    )


@pytest.mark.parametrize("parameters", [{"unknown_parameter": 1}, {"model": "fasttext", "cost": 1}])
def test_set_params_rejects_unknown_name(parameters):
    classifier = Classifier()
    with pytest.raises(ValueError, match="has no parameter"):
        classifier.set_params(**parameters)
    assert classifier.model == "ngram"


def test_invalid_model_fails_only_in_fit():
    classifier = clone(Classifier("unknown-model"))
    with pytest.raises(ValueError, match="no model named"):
        classifier.fit(TRAIN_TEXTS, TRAIN_LABELS)


@pytest.mark.parametrize("check_name", ["check_get_params_invariance", "check_set_params", "check_estimator_cloneable"])
def test_classifier_passes_parameter_checks_of_scikit_learn(check_name):
    getattr(estimator_checks, check_name)("Classifier", Classifier(cost=2))


def test_grid_search_varies_the_model():
    grid = [{"cost": [1]}, {"model": ["fasttext"], "epochs": [5]}]
    search = GridSearchCV(Classifier(), grid, cv=2, error_score="raise").fit(TRAIN_TEXTS, TRAIN_LABELS)
    assert search.cv_results_["mean_test_score"].min() > 0.9


def test_classifier_fits_auto_model():
    assert Classifier("auto", time=5).fit(TRAIN_TEXTS, TRAIN_LABELS).score(TEST_TEXTS, TEST_LABELS) == 1


def test_predict_preserves_signed_indicator_encoding():
    rows = generate_multi_label_rows(180)
    texts, matrix = get_column(rows), MultiLabelBinarizer().fit_transform(get_column(rows, "label"))
    expected = 2 * Classifier().fit(texts[:150], matrix[:150]).predict(texts[150:]) - 1
    np.testing.assert_array_equal(Classifier().fit(texts[:150], 2 * matrix[:150] - 1).predict(texts[150:]), expected)


@pytest.mark.parametrize("label_columns", [0, slice(2), slice(3)])
def test_roc_auc_scorer_uses_every_label(label_columns):
    rows = generate_multi_label_rows(180)
    texts, targets = get_column(rows), MultiLabelBinarizer().fit_transform(get_column(rows, "label"))[:, label_columns]
    classifier = Classifier().fit(texts[:150], targets[:150])
    probabilities = classifier.predict_proba(texts[150:])
    expected = roc_auc_score(targets[150:], probabilities if targets.ndim == 2 else probabilities[:, 1])
    assert get_scorer("roc_auc")(classifier, texts[150:], targets[150:]) == expected
    assert cross_val_score(Classifier(), texts, targets, cv=2, scoring="roc_auc", error_score="raise").min() > 0.95
    assert len(cross_val_predict(Classifier(), texts, targets, cv=2, method="predict_proba")) == len(texts)
