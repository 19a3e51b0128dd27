"""Under default settings, one sentence anywhere in a text or a pair can determine the label."""

import random

import numpy as np
import pytest
import samples
from encoders import create_tiny_encoder
from paths import MODEL_FIXTURES_DIRECTORY

import wenlei

POSITIONS = {"start": 0.0, "middle": 0.5, "end": 1.0}
CLAUSE = "足球冠军联赛教练进球"


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return create_tiny_encoder(tmp_path_factory.mktemp("encoder"), layers=1)


def generate_document(rng, sentence_count, clause=None, position=None):
    sentences = ["".join(rng.choices(samples.FILLERS["zh"], k=5)) for _ in range(sentence_count)]
    if clause:
        sentences[round((rng.random() if position is None else position) * (sentence_count - 1))] = clause
    return "。".join(sentences)


def generate_rows(row_count, seed, position=None, sentence_range=(4, 20), first_sentence_count=None):
    """Every other document contains ``CLAUSE``. With ``first_sentence_count``, the document is the second text."""
    rng, rows = random.Random(seed), []
    for row_index in range(row_count):
        label = ["absent", "present"][row_index % 2]
        document = generate_document(
            rng, rng.randint(*sentence_range), CLAUSE if label == "present" else None, position
        )
        if first_sentence_count:
            rows.append({"text": generate_document(rng, first_sentence_count), "pair": document, "label": label})
        else:
            rows.append({"text": document, "label": label})
    return rows


def compute_accuracy_by_position(model, **options):
    return {
        name: wenlei.evaluate(model, generate_rows(40, 1, position, **options)).to_dict()["accuracy"]
        for name, position in POSITIONS.items()
    }


@pytest.mark.parametrize("name", ["textcnn", "bert", "frozen"])
def test_default_model_detects_clause_in_texts_longer_than_in_training(name, encoder):
    settings = {
        "textcnn": {"model": "textcnn", "epochs": 6},
        "bert": {"model": "bert", "encoder": encoder, "epochs": 8, "learning_rate": 5e-3, "tune_embeddings": True},
        "frozen": {"model": "bert", "encoder": encoder, "freeze": "all"},
    }[name]
    model = wenlei.train(generate_rows(120, 0), max_length=24, **settings)
    accuracies = compute_accuracy_by_position(model, sentence_range=(100, 120))
    assert "documents.onnx" in model.files
    assert min(accuracies.values()) >= 0.9, accuracies


@pytest.mark.parametrize("aggregation", ["logsumexp", "mean", "max", "vote"])
@pytest.mark.parametrize("generate_samples", [samples.generate_single_label_rows, samples.generate_multi_label_rows])
def test_frozen_encoder_cross_validates_windowed_texts(aggregation, generate_samples, encoder):
    rows = [row | {"text": row["text"] * (1 + index % 4)} for index, row in enumerate(generate_samples(150))]
    model = wenlei.train(rows, "bert", encoder=encoder, freeze="all", max_length=32, combine=aggregation, int8=False)
    assert model.manifest.training_rows == model.manifest.held_out_rows == 150
    assert not model.manifest.history
    metric, score = next(iter(model.manifest.scores.items()))
    assert wenlei.evaluate(model, rows).to_dict()[metric] >= score > 0.6


@pytest.mark.parametrize("first_sentence_count", [1, 6])
def test_pair_model_detects_clause_in_long_second_text(first_sentence_count, encoder, caplog):
    options = {"first_sentence_count": first_sentence_count, "sentence_range": (6, 10)}
    settings = {"encoder": encoder, "max_length": 40, "freeze": "all", "pair_column": "pair"}
    model = wenlei.train(generate_rows(200, 0, **options), "bert", **settings)
    accuracies = compute_accuracy_by_position(model, **options)
    assert min(accuracies.values()) >= 0.85, accuracies
    assert "truncated" not in caplog.text


def compute_logit_change(model, position, in_pair=False):
    """Return how much the logits change when a clause replaces one sentence of a very long text."""
    documents = [
        generate_document(random.Random(0), 500, clause, position) for clause in (CLAUSE, "股票银行利率基金涨停")
    ]
    logits = (model.compute_logits(["今天"] * 2, documents) if in_pair else model.compute_logits(documents)).logits
    return np.abs(logits[0] - logits[1]).max()


@pytest.mark.parametrize(
    ("fixture", "row_count", "settings"), [("1-textcnn", 3, {}), ("1-textcnn", 300, {"epochs": 2}), ("1-bert", 3, {})]
)
def test_start_from_removes_format_1_default_truncation(fixture, row_count, settings, tmp_path):
    initial_model = wenlei.load(MODEL_FIXTURES_DIRECTORY / fixture)
    wenlei.train(
        samples.generate_single_label_rows(row_count, seed=5),
        start_from=initial_model,
        output=tmp_path / "model",
        **settings,
    )
    model = wenlei.load(tmp_path / "model")
    assert model.manifest.settings["long"] == "windows"
    assert compute_logit_change(initial_model, 0.5) < 1e-6 < compute_logit_change(model, 0.5)
    assert (
        wenlei.evaluate(model, samples.generate_single_label_rows(30, seed=6)).to_dict()["accuracy"]
        >= (wenlei.evaluate(initial_model, samples.generate_single_label_rows(30, seed=6)).to_dict()["accuracy"])
    )


def test_start_from_removes_format_1_pair_truncation():
    initial_model = wenlei.load(MODEL_FIXTURES_DIRECTORY / "1-pair")
    model = wenlei.train(samples.generate_pair_rows(3, seed=5), start_from=initial_model)
    assert (
        compute_logit_change(initial_model, 1.0, in_pair=True) < 1e-6 < compute_logit_change(model, 1.0, in_pair=True)
    )


def test_start_from_removes_default_truncation_of_ensemble_members():
    members = [wenlei.load(MODEL_FIXTURES_DIRECTORY / name) for name in ("1-textcnn", "1-dpcnn")]
    initial_model = wenlei.combine(members, samples.generate_single_label_rows(60, seed=7))
    model = wenlei.train(samples.generate_single_label_rows(3, seed=5), start_from=initial_model)
    assert [member.manifest.settings["long"] for member in model.predictor.members] == ["windows"] * 2
    assert compute_logit_change(initial_model, 0.5) < 1e-6 < compute_logit_change(model, 0.5)


def test_start_from_keeps_requested_truncation():
    rows = samples.generate_single_label_rows(300, seed=5)
    requested_now = wenlei.train(rows, start_from=MODEL_FIXTURES_DIRECTORY / "1-textcnn", long="head-tail", epochs=1)
    requested_earlier = wenlei.train(
        samples.generate_single_label_rows(300, seed=6), start_from=requested_now, epochs=1
    )
    assert requested_now.manifest.settings["long"] == requested_earlier.manifest.settings["long"] == "head-tail"
