import logging

import numpy as np
import pytest
import samples
import torch
from encoders import create_tiny_encoder

import wenlei
from wenlei.neural.devices import disable_tf32
from wenlei.neural.torch_backend import TorchBackend

ROWS = samples.generate_single_label_rows(100)


def test_network_predicts_multiple_labels():
    model = wenlei.train(samples.generate_multi_label_rows(), "textcnn", epochs=15)
    predicted = model.predict(["足球冠军联赛股票银行利率", "今天芯片手机软件"])
    assert list(map(sorted, predicted)) == [["体育", "财经"], ["科技"]]


def test_network_recalls_class_with_one_percent_of_rows():
    rows = samples.generate_single_label_rows(3000)
    majority_rows, minority_rows = [row for row in rows if row["label"] == "体育"][:990], rows[1:30:3]
    model = wenlei.train(majority_rows + minority_rows, "textcnn")
    minority_texts = samples.get_column(samples.generate_single_label_rows(60, seed=1)[1::3])
    assert model.predict(minority_texts).count("财经") >= 18


def test_words_setting_segments_chinese_after_reload(tmp_path):
    wenlei.train(ROWS, "textcnn", words=True, epochs=10).save(tmp_path / "model")
    model = wenlei.load(tmp_path / "model")
    assert model.predictor.pipeline.token_encoder(["足球冠军"]).lengths.tolist() == [2]
    assert model.predict(["足球冠军", "股票基金"]) == ["体育", "财经"]


@pytest.mark.parametrize("freeze_vectors", [True, False])
def test_pretrained_vectors_generalize_to_words_outside_training_data(freeze_vectors, tmp_path):
    topics = samples.TOPICS["en"] | {"money": [*samples.TOPICS["en"]["money"], "Dividend"]}
    one_hot_vectors = ["1 0 0", "0 1 0", "0 0 1"]
    lines = [
        f"{word} {vector}" for words, vector in zip(topics.values(), one_hot_vectors, strict=True) for word in words
    ]
    vectors_path = tmp_path / "vectors.txt"
    vectors_path.write_text("\n".join(lines))
    settings = {"vectors": str(vectors_path), "freeze_vectors": freeze_vectors, "epochs": 20}
    model = wenlei.train(samples.generate_single_label_rows(100, "en"), "textcnn", **settings)
    assert model.predict(["dividend dividend"]) == ["money"]
    assert model.manifest.settings["embedding"] == 3
    embeddings = TorchBackend.from_artifact(model.artifact).model.network.token_embedding.weight
    stock_vector, bank_vector = embeddings[model.predictor.pipeline.token_encoder(["stock bank"]).ids[:, 0]]
    assert stock_vector.equal(bank_vector) == freeze_vectors


def test_vectors_setting_accepts_encoder_directory(tmp_path, caplog):
    with caplog.at_level(logging.INFO, "wenlei"):
        model = wenlei.train(ROWS, "textcnn", vectors=create_tiny_encoder(tmp_path, width=24), epochs=1)
    token_count = len(set("".join(samples.get_column(ROWS))))
    assert model.manifest.settings["embedding"] == 24
    assert f"{token_count} of the data's {token_count} tokens" in caplog.text


@pytest.mark.parametrize("model_name", ["ngram", "textcnn"])
def test_incremental_training_validates_only_on_unseen_rows(model_name):
    rng = np.random.default_rng(0)
    rows = [{"text": "".join(map(chr, rng.integers(0x4E00, 0x6000, 9))), "label": index % 2} for index in range(400)]
    initial_model = wenlei.train(rows[:300], model_name, epochs=4)
    continued = wenlei.train(rows, start_from=initial_model, epochs=4)
    assert continued.manifest.scores.get("accuracy", 0) < 0.7  # No score if the fine-tuning was discarded.


def test_int8_setting_exports_quantized_embedding_network():
    assert "pieces_int8.onnx" in wenlei.train(ROWS, "textcnn", int8=True, epochs=10).files


@pytest.mark.parametrize(
    ("model_name", "settings", "expected_warning"),
    [
        ("han", {"combine": "max"}, "combine=max has no effect"),
        ("textcnn", {"combine": "vote", "long": "head"}, "combine=vote has no effect"),
        ("bert", {"freeze": "all", "rdrop": 1}, "rdrop=1.0 has no effect"),
        ("bert", {"freeze": "all", "combine": "max"}, None),
    ],
)
def test_training_warns_only_about_ignored_settings(model_name, settings, expected_warning, tmp_path, caplog):
    if model_name == "bert":
        settings = settings | {"encoder": create_tiny_encoder(tmp_path, layers=1)}
    wenlei.train(samples.generate_single_label_rows(30), model_name, epochs=1, **settings)
    if expected_warning:
        assert expected_warning in caplog.text
    else:
        assert "no effect" not in caplog.text


def test_disable_tf32_restores_previous_precision():
    previous_precision = torch.backends.cudnn.rnn.fp32_precision
    with disable_tf32(torch.device("cuda")):
        assert torch.backends.cudnn.rnn.fp32_precision == "ieee" != previous_precision
    assert torch.backends.cudnn.rnn.fp32_precision == previous_precision
