import logging

import numpy as np
import pytest
import samples
from encoders import create_tiny_encoder

import wenlei
from wenlei.inference.backends import OnnxBackend
from wenlei.inference.neural_predictor import NeuralPredictor

TEXTS = ["足球", "股票银行" * 9, "a chip, 芯片" * 3, ""]


@pytest.fixture(scope="module")
def quantized_model(tmp_path_factory):
    directory = create_tiny_encoder(tmp_path_factory.mktemp("wide"), width=128, layers=1)
    return wenlei.train(
        samples.generate_single_label_rows(), "bert", encoder=directory, learning_rate=1e-3, tune_embeddings=True
    )


@pytest.mark.cpu
def test_int8_logits_are_close_to_float_logits(quantized_model):
    assert quantized_model.predictor.backend.int8
    batched = quantized_model.compute_logits(TEXTS).logits
    float_predictor = NeuralPredictor(quantized_model.artifact, OnnxBackend(quantized_model.artifact, int8=False))
    float_logits = float_predictor.compute_logits(TEXTS, None).logits
    assert 1e-5 < np.abs(batched - float_logits).max() < 0.2


@pytest.mark.cpu
def test_int8_logits_are_independent_of_batch(quantized_model):
    batched = quantized_model.compute_logits(TEXTS).logits
    np.testing.assert_allclose(
        np.concatenate([quantized_model.compute_logits(text).logits for text in TEXTS]), batched, atol=5e-3
    )


@pytest.mark.cpu
def test_load_uses_float_graph_when_int8_reference_differs(quantized_model, monkeypatch, caplog):
    run_graph = OnnxBackend.run_graph

    def run_with_doubled_int8(self, *arguments):
        return [2 * output if self.int8 else output for output in run_graph(self, *arguments)]

    monkeypatch.setattr(OnnxBackend, "run_graph", run_with_doubled_int8)
    assert not NeuralPredictor(quantized_model.artifact).backend.int8
    assert "float weights" in caplog.text


def test_export_omits_int8_graph_when_predictions_disagree(quantized_model, monkeypatch, caplog):
    run_graph = OnnxBackend.run_graph

    def run_with_negated_int8(self, graph, *inputs):
        return [-x if self.int8 and graph == "pieces" else x for x in run_graph(self, graph, *inputs)]

    monkeypatch.setattr(OnnxBackend, "run_graph", run_with_negated_int8)
    with caplog.at_level(logging.INFO, "wenlei"):
        model = wenlei.train(samples.generate_single_label_rows(), **quantized_model.manifest.recipe)
    assert not [name for name in model.files if "int8" in name]
    assert "Keeping the float graph" in caplog.text
