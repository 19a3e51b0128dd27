"""The guarantees of every model: each registry entry, each task, ensembles and cascades."""

import json
import multiprocessing
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest
import samples
from encoders import create_tiny_encoder
from pydantic import TypeAdapter

import wenlei
from wenlei.inference.prediction_output import compute_prediction_columns, convert_columns_to_rows
from wenlei.registry import MODELS, get_model_spec
from wenlei.task_names import SPAN_TASKS

TRAIN_ROWS, TEST_ROWS = samples.generate_single_label_rows(100), samples.generate_single_label_rows(60, seed=1)
TEXTS = [text[: 3 + index % 14] + "。今天" * (index % 3) for index, text in enumerate(samples.get_column(TEST_ROWS))]
EDGE_CASE_TEXTS = ["", " \n\t", "球", "😀😀", "\ud83d", "[SEP]", "。", "足球冠军，今天。" * 3000]

SINGLE_LABEL_CASES = [*MODELS, "ensemble", "cascade"]
CLASSIFICATION_CASES = [*SINGLE_LABEL_CASES, "multi-label ngram", "multi-label textcnn", "multi-label ensemble"]
ALL_CASES = [*CLASSIFICATION_CASES, *SPAN_TASKS]


def build_span_rows(task_name):
    """Annotate the topic words of each text. The answer is the first of them."""
    for row in TRAIN_ROWS:
        text, label = row["text"], row["label"]
        starts = sorted(text.index(word) for word in samples.TOPICS["zh"][label] if word in text)
        if task_name == "entities":
            yield {"text": text, "entities": [{"start": start, "end": start + 2, "label": label} for start in starts]}
        else:
            answer = {"text": text[starts[0] : starts[0] + 2], "answer_start": starts[0]}
            yield {"context": text, "question": label, "answers": [answer]}


@pytest.fixture(scope="module")
def train_model(tmp_path_factory):
    encoder = create_tiny_encoder(tmp_path_factory.mktemp("encoder"))

    def train(model_name, rows=TRAIN_ROWS, **settings):
        if "encoder" in get_model_spec(model_name).load_settings_class().model_fields:
            # A random encoder needs a higher learning rate than a pretrained one.
            settings |= {"encoder": encoder, "learning_rate": 3e-3, "tune_embeddings": True}
        return wenlei.train(rows, model_name, **settings)

    return train


@pytest.fixture(scope="module")
def get_model(train_model):
    @cache
    def get(case):
        if case in MODELS:
            return train_model(case)
        if case in SPAN_TASKS:
            return train_model("bert", list(build_span_rows(case)), epochs=4)
        if case in ("ensemble", "cascade"):
            dev_rows = samples.generate_single_label_rows(60, seed=2)
            return wenlei.combine([get("ngram"), get("textcnn")], dev_rows, cascade=case == "cascade")
        if case == "multi-label ensemble":
            members = [get("multi-label ngram"), get("multi-label textcnn")]
            return wenlei.combine(members, samples.generate_multi_label_rows(60, seed=2))
        return train_model(case.removeprefix("multi-label "), samples.generate_multi_label_rows(100))

    return get


@pytest.fixture
def model(get_model, case):
    return get_model(case)


def compute_accuracy(model):
    return np.mean(np.array(model.predict(samples.get_column(TEST_ROWS))) == samples.get_column(TEST_ROWS, "label"))


def get_tolerance(model):
    return 0.02 if any(name.endswith("_int8.onnx") for name in model.files) else 1e-4


def build_pairs(model, texts):
    return ["体育"] * len(texts) if model.manifest.pairs else None


def compute_scores(model, texts):
    """Return one row for each text: the class probabilities, or the total score and the offsets of its spans."""
    if model.label_space.task.is_classification:
        return model.predict_proba(texts)
    spans, scores = model.extract_spans(texts, build_pairs(model, texts))
    offset_totals = [sum(span.start + span.end for span in row) for row in spans]
    return np.column_stack([list(map(sum, scores)), offset_totals])


@pytest.mark.parametrize("case", SINGLE_LABEL_CASES)
def test_model_learns_easy_task_from_100_rows(model):
    assert compute_accuracy(model) >= 0.9


@pytest.mark.parametrize("case", ALL_CASES)
def test_prediction_is_independent_of_batch(model):
    expected = compute_scores(model, [*TEXTS, EDGE_CASE_TEXTS[-1][:700]])[:-1]
    one_by_one = np.concatenate([compute_scores(model, [text]) for text in TEXTS])
    assert expected.std(0).min() > 0
    np.testing.assert_allclose(one_by_one, expected, atol=get_tolerance(model))
    np.testing.assert_allclose(compute_scores(model, TEXTS[::-1])[::-1], expected, atol=get_tolerance(model))


@pytest.mark.parametrize("case", CLASSIFICATION_CASES)
def test_out_of_scope_score_is_higher_for_unrelated_text(model):
    scores = model.score_out_of_scope([*EDGE_CASE_TEXTS, "红烧肉要先焯水再炒糖色"])
    assert ((scores >= 0) & (scores <= 1)).all()
    assert scores[-1] >= 0.9 > np.median(model.score_out_of_scope(samples.get_column(TEST_ROWS)))


@pytest.mark.parametrize("case", ALL_CASES)
def test_prediction_matches_output_schema(model):
    if model.label_space.task.is_classification:
        model = model.with_options(max_out_of_scope=0.95)
    task, pairs = model.label_space.task, build_pairs(model, TEXTS)
    options = {"top": 2, "explain": True} if task.is_classification else {}
    rows = convert_columns_to_rows(compute_prediction_columns(model, TEXTS[:4], pairs and pairs[:4], **options))
    for name, cell_type in (task.output_schema | task.optional_output_schema).items():
        cells = samples.get_column(rows, name)
        assert TypeAdapter(list[cell_type]).validate_python(cells, strict=True) == cells
    table = wenlei.predict(model, list(zip(TEXTS, pairs, strict=True)) if pairs else TEXTS)
    assert table["prediction"].to_list() == model.predict(TEXTS, pairs)


@pytest.mark.parametrize("case", ALL_CASES)
def test_prediction_is_finite_for_edge_cases_and_every_length(model):
    texts = [*EDGE_CASE_TEXTS, *(("足球冠军。" * 14)[:length] for length in range(71))]
    scores = compute_scores(model, texts)
    assert len(scores) == len(texts)
    assert np.isfinite(scores).all()


@pytest.mark.parametrize("case", ALL_CASES)
def test_predict_returns_empty_list_for_no_texts(model):
    assert model.predict([], build_pairs(model, [])) == []


@pytest.mark.parametrize("case", SINGLE_LABEL_CASES)
def test_single_label_probabilities_are_normalized_and_match_prediction(model):
    probabilities = model.predict_proba(EDGE_CASE_TEXTS)
    np.testing.assert_allclose(probabilities.sum(1), np.ones(len(EDGE_CASE_TEXTS)), atol=1e-5)
    assert model.predict(EDGE_CASE_TEXTS) == [model.classes_[index] for index in probabilities.argmax(1)]
    np.testing.assert_allclose(probabilities[0], 1 / 3, atol=0.03)
    assert model.predict_proba([]).shape == (0, 3)


@pytest.mark.parametrize("case", CLASSIFICATION_CASES)
def test_probabilities_ignore_width_case_and_surrounding_spaces(model):
    expected, *variants = model.predict_proba(["足球 nba 2024", "  足球 ＮＢＡ ２０２４\u3000", "足球 NBA 2024\n"])
    np.testing.assert_allclose(variants, [expected, expected], atol=get_tolerance(model))


@pytest.mark.parametrize("case", CLASSIFICATION_CASES)
@pytest.mark.parametrize("text", ["  今天足球冠军。还有 ＮＢＡ！", "", "。"])
def test_explanation_offsets_index_original_text(model, text):
    explanation = model.explain(text)
    assert explanation["label"] == model.classes_[model.predict_proba(text).argmax()]
    assert all(text[span["start"] : span["end"]] == span["text"] for span in explanation["spans"])
    if "足球" in text:
        assert any(span["weight"] > 0 for span in explanation["spans"] if span["text"] in "足球冠军")


@pytest.mark.parametrize("case", ALL_CASES)
def test_moved_model_loads_in_new_process_without_torch(model, case, tmp_path):
    assert model.requires_torch == (case == "reformer")
    model.save(tmp_path / "saved")
    model_directory = shutil.move(tmp_path / "saved", tmp_path / "那里")
    blocked_modules = [] if model.requires_torch else ["torch", "transformers", "onnx"]
    script = f"""
import json, sys
sys.modules.update(dict.fromkeys({blocked_modules}))
import wenlei
prediction, score, probabilities, *_ = wenlei.load(sys.argv[1]).predict_with_scores(*json.load(sys.stdin))
print(json.dumps([prediction, None if probabilities is None else probabilities.tolist()]))
"""
    inputs = [TEXTS, build_pairs(model, TEXTS)]
    command = [sys.executable, "-c", script, model_directory]
    result = subprocess.run(command, input=json.dumps(inputs), capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    prediction, probabilities = json.loads(result.stdout)
    assert prediction == model.predict(*inputs)
    if model.label_space.task.is_classification:
        np.testing.assert_allclose(probabilities, model.predict_proba(TEXTS), atol=1e-6)


@pytest.mark.parametrize("case", ALL_CASES)
def test_model_is_thread_safe(model):
    with ThreadPoolExecutor(4) as executor:
        results = list(executor.map(compute_scores, [model] * 8, [TEXTS] * 8))
    np.testing.assert_array_equal(results, [compute_scores(model, TEXTS)] * 8)


@pytest.mark.parametrize("case", ALL_CASES)
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_model_predicts_after_fork(model):
    expected, context = compute_scores(model, TEXTS * 20), multiprocessing.get_context("fork")
    queue = context.Queue()
    child = context.Process(target=lambda: queue.put(compute_scores(model, TEXTS * 20)), daemon=True)
    child.start()
    np.testing.assert_allclose(queue.get(timeout=60), expected, atol=get_tolerance(model))
    child.join()


@pytest.mark.parametrize("case", ALL_CASES)
def test_pickled_model_gives_same_scores(model):
    restored = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(compute_scores(restored, TEXTS), compute_scores(model, TEXTS))


@pytest.mark.cpu
@pytest.mark.parametrize("case", MODELS)
def test_training_is_determined_by_seed(train_model, case):
    first, repeated, other = (train_model(case, epochs=1, seed=seed).predict_proba(TEXTS) for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, repeated)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize("case", MODELS)
def test_training_succeeds_on_rows_sorted_by_label(train_model, case):
    assert compute_accuracy(train_model(case, sorted(TRAIN_ROWS, key=lambda row: row["label"]))) >= 0.9


@pytest.mark.parametrize("case", MODELS)
def test_incremental_training_adds_class(model):
    new_rows = [
        {"text": f"{word}{filler}", "label": "天气"} for word in ("下雨", "晴天") for filler in samples.FILLERS["zh"]
    ]
    settings = {"learning_rate": 3e-3} if "encoder" in model.manifest.settings else {}
    updated = wenlei.train(TRAIN_ROWS[:45] + new_rows, start_from=model, **settings)
    assert updated.classes_ == [*model.classes_, "天气"]
    assert compute_accuracy(updated) >= 0.9
    assert updated.predict(["下雨今天"]) == ["天气"]
