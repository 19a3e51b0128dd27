import logging
import random

import numpy as np
import pytest
import samples
from encoders import create_tiny_encoder

import wenlei
from wenlei.neural.architectures.textcnn import TextCNN
from wenlei.neural.heads.classification import ClassificationModel
from wenlei.neural.objectives.classification import ClassificationObjective


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return create_tiny_encoder(tmp_path_factory.mktemp("encoder"), layers=1)


def generate_documents(row_count, seed=0, filler_sentence_count=8):
    """Return rows in which one sentence, never among the first three, determines the label."""
    rng, rows = random.Random(seed), []
    for row in samples.generate_single_label_rows(row_count, seed=seed):
        sentences = ["".join(rng.choices(samples.FILLERS["zh"], k=4)) for _ in range(filler_sentence_count)]
        sentences.insert(rng.randint(3, filler_sentence_count), row["text"])
        rows.append(row | {"text": "。".join(sentences)})
    return rows


def compute_document_accuracy(model_name, settings, model_directory):
    settings = {"max_length": 24, "epochs": 10, "learning_rate": 5e-3} | settings
    wenlei.train(generate_documents(100), model_name, **settings).save(model_directory)
    return wenlei.evaluate(model_directory, generate_documents(60, seed=1)).to_dict()["accuracy"]


@pytest.mark.parametrize(
    ("model_name", "settings"),
    [
        ("textcnn", {"long": "windows", "combine": "max"}),
        ("textcnn", {"long": "sentences", "combine": "mean"}),
        ("textcnn", {"long": "head-keywords", "max_length": 27}),
        ("han", {}),
        ("bert", {"long": "windows", "combine": "max"}),
        ("bert-han", {}),
        ("longformer", {"max_length": 128, "window": 8}),
    ],
)
def test_long_text_strategy_detects_sentence_at_any_position(model_name, settings, encoder, tmp_path):
    if model_name not in ("textcnn", "han"):
        settings = settings | {"encoder": encoder, "tune_embeddings": True}
    assert compute_document_accuracy(model_name, settings, tmp_path / "model") > 0.85


def test_head_truncation_misses_later_sentence(tmp_path):
    assert compute_document_accuracy("textcnn", {"long": "head"}, tmp_path / "model") < 0.55


@pytest.mark.parametrize("aggregation", ["mean", "vote"])
def test_training_subsamples_chunks_of_very_long_text(aggregation, encoder, monkeypatch):
    batch_token_counts, build_batch = [], ClassificationObjective.build_batch

    def record_batch(self, *arguments):
        batch = build_batch(self, *arguments)
        batch_token_counts.append(sum(int(lengths.sum()) for _, lengths in batch.inputs))
        return batch

    monkeypatch.setattr(ClassificationObjective, "build_batch", record_batch)
    rows = [*samples.generate_multi_label_rows(30), {"text": "足球冠军。" * 8000, "label": ["体育"]}]
    settings = {"encoder": encoder, "long": "windows", "combine": aggregation, "epochs": 1}
    model = wenlei.train(rows, "bert", dev=samples.generate_multi_label_rows(10, seed=1), **settings)
    assert 5_000 < max(batch_token_counts) < 12_000
    assert "documents.onnx" in model.files
    assert wenlei.evaluate(model, rows).to_dict()["rows"] == 31


def test_chunk_subsampling_is_exact_under_max_aggregation(monkeypatch):
    rows, dev = generate_documents(12, filler_sentence_count=60), generate_documents(6, seed=1)
    settings = {"max_length": 24, "combine": "max", "epochs": 4, "batch_size": 12, "robust": False, "bf16": False}
    settings |= dict.fromkeys(["dropout", "token_dropout", "bigram_dropout", "embedding_dropout"], 0)
    texts = samples.get_column(dev)
    expected = wenlei.train(rows, "textcnn", dev=dev, **settings).compute_logits(texts).logits
    monkeypatch.setattr(TextCNN, "max_micro_batch_tokens", 48)  # Keeps four of about 25 chunks.
    actual = wenlei.train(rows, "textcnn", dev=dev, **settings).compute_logits(texts).logits
    np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_text_with_many_sentences_does_not_pad_others_in_training(monkeypatch):
    padded_chunk_counts, compute_outputs = [], ClassificationModel.compute_document_outputs

    def record_outputs(self, chunk_features, chunk_counts):
        padded_chunk_counts.append(chunk_features.shape[:2].numel())
        return compute_outputs(self, chunk_features, chunk_counts)

    monkeypatch.setattr(ClassificationModel, "compute_document_outputs", record_outputs)
    rows = [*samples.generate_single_label_rows(30), {"text": "足球冠军。" * 1500, "label": "体育"}]
    wenlei.train(rows, "han", dev=samples.generate_single_label_rows(9, seed=1), epochs=1, batch_size=64)
    assert 1500 <= max(padded_chunk_counts) <= 4500


@pytest.mark.parametrize(
    ("rows", "settings", "expected_strategy", "expected_message"),
    [
        (samples.generate_single_label_rows(30), {"max_length": 9}, "windows", "reads 100%"),
        (
            samples.generate_single_label_rows(30),
            {"max_length": 9, "long": "head-tail"},
            "head-tail",
            "reads 75.0% of the text",
        ),
        (samples.generate_single_label_rows(30), {"max_length": 9, "combine": "max"}, "windows", "reads 100%"),
        (generate_documents(30), {"max_length": 9}, "windows", "reads 100%"),
        (samples.generate_single_label_rows(30), {}, "windows", "reads 100%"),
        (samples.generate_single_label_rows(60) + generate_documents(2), {"max_length": 16}, "windows", "reads 100%"),
    ],
    ids=["slightly too long", "requested truncation", "max", "much too long", "all short", "few too long"],
)
def test_training_defaults_to_windows_and_logs_fraction_read(
    rows, settings, expected_strategy, expected_message, caplog
):
    with caplog.at_level(logging.INFO, "wenlei"):
        model = wenlei.train(
            rows, "textcnn", dev=samples.generate_single_label_rows(9, seed=1), epochs=1, robust=False, **settings
        )
    assert model.manifest.settings["long"] == expected_strategy
    assert expected_message in caplog.text


@pytest.mark.parametrize("model_name", ["textcnn", "reformer"])
def test_model_trained_on_short_texts_uses_middle_of_long_text(model_name):
    model = wenlei.train(samples.generate_single_label_rows(30), model_name, epochs=1, robust=False)
    texts = ["今天" * 3000 + middle * 20 + "今天" * 3000 for middle in ("足球", "股票")]
    first_logits, second_logits = model.compute_logits(texts).logits
    assert np.abs(first_logits - second_logits).max() > 1e-5


def test_prediction_warns_about_truncation_once(encoder, caplog):
    trained = wenlei.train(samples.generate_pair_rows(30), encoder=encoder, epochs=1, long="head", pair_column="pair")
    caplog.clear()
    trained.predict(["足球"], ["股票"])
    assert not caplog.text
    for texts, pairs, expected_warning in [
        (["足" * 120], ["股"], "long=head reads 50.0% of the text, since 1 of 1 texts are over 64 tokens"),
        (["足"], ["股" * 120], "1 of 1 pairs have a truncated second text"),
    ]:
        model = wenlei.Model(trained.manifest, trained.files)
        model.predict(texts, pairs)
        model.predict(texts, pairs)
        assert caplog.text.count(expected_warning) == 1


def test_distilled_student_defaults_to_windows():
    teacher = wenlei.train(generate_documents(60, seed=1), "ngram")
    student = wenlei.distill(
        generate_documents(60), teacher, "textcnn", copies=3, max_length=38, epochs=1, robust=False
    )
    assert student.manifest.settings["long"] == "windows"


def test_han_attribution_sign_depends_on_label():
    model = wenlei.train(samples.generate_single_label_rows(), "han")
    for label, expected_signs in {"体育": [1, -1], "财经": [-1, 1]}.items():
        spans = model.explain("足球冠军联赛。股票银行利率。", label=label)["spans"]
        assert [np.sign(span["weight"]) for span in spans if span["text"] in "足股"] == expected_signs


def test_longformer_checkpoint_keeps_its_window_in_reproducible_recipe(tmp_path):
    rows = samples.generate_single_label_rows(30)
    model = wenlei.train(rows, "longformer", encoder=create_tiny_encoder(tmp_path, "longformer", layers=1), epochs=1)
    assert np.ravel(model.manifest.config["blueprint"]["attention_window"]).tolist() == [8]
    assert wenlei.train(rows, **model.manifest.recipe).manifest.settings == model.manifest.settings
