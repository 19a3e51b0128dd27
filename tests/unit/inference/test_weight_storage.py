import numpy as np
import pytest
import safetensors.numpy
import samples
from encoders import create_tiny_encoder

import wenlei
from wenlei.inference.backends import OnnxBackend
from wenlei.inference.neural_predictor import NeuralPredictor
from wenlei.inference.weight_storage import WeightReader
from wenlei.neural.torch_backend import TorchBackend

pytestmark = pytest.mark.cpu

TEXTS = samples.get_column(samples.generate_single_label_rows(30, seed=1))


@pytest.fixture(scope="module")
def encoder_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("encoder")
    create_tiny_encoder(directory, width=256, layers=1, vocab_size=1000)
    return directory


@pytest.fixture(scope="module")
def frozen_model(encoder_directory):
    """The encoder is frozen, so the saved weights should equal those of the checkpoint."""
    model = wenlei.train(samples.generate_single_label_rows(), "bert", encoder=str(encoder_directory), freeze="all")
    assert model.predictor.backend.int8
    return model


@pytest.fixture(scope="module")
def prediction_only_model(frozen_model, tmp_path_factory):
    directory = tmp_path_factory.mktemp("model")
    frozen_model.save(directory, prediction_only=True)
    return wenlei.load(directory)


def count_weight_bytes(model):
    return sum(len(content) for name, content in model.files.items() if name.endswith(".safetensors"))


def count_parameters(model):
    return sum(weight.size for weight in WeightReader(model.files).values())


@pytest.mark.parametrize(("model_name", "tolerance"), [("frozen_model", 5e-4), ("prediction_only_model", 0.03)])
def test_weight_reader_recovers_checkpoint_weights(model_name, tolerance, encoder_directory, request):
    checkpoint = safetensors.numpy.load_file(encoder_directory / "model.safetensors")
    weights = WeightReader(request.getfixturevalue(model_name).files)
    for name, expected in checkpoint.items():
        if not name.startswith("pooler"):
            error = np.abs(weights[f"network.backbone.{name}"] - expected).max()
            assert error <= tolerance * np.abs(expected).max(), name


def test_saved_encoder_takes_about_two_bytes_per_parameter(frozen_model):
    assert count_weight_bytes(frozen_model) < 2.2 * count_parameters(frozen_model)


def test_prediction_only_copy_takes_about_one_byte_per_parameter(prediction_only_model):
    assert count_weight_bytes(prediction_only_model) < 1.2 * count_parameters(prediction_only_model)


def test_prediction_only_copy_keeps_predictions_and_int8_graph(frozen_model, prediction_only_model):
    assert prediction_only_model.predictor.backend.int8
    np.testing.assert_allclose(prediction_only_model.predict_proba(TEXTS), frozen_model.predict_proba(TEXTS), atol=0.1)


@pytest.mark.parametrize("model_name", ["frozen_model", "prediction_only_model"])
def test_float_graph_equals_torch_on_compressed_weights(model_name, request):
    artifact = request.getfixturevalue(model_name).artifact
    onnx_logits, torch_logits = (
        NeuralPredictor(artifact, backend).compute_logits(TEXTS, None).logits
        for backend in (OnnxBackend(artifact, int8=False), TorchBackend.from_artifact(artifact, "cpu"))
    )
    np.testing.assert_allclose(onnx_logits, torch_logits, atol=1e-3)


def test_prediction_only_copy_compresses_ensemble_members(frozen_model, model, tmp_path):
    ensemble = wenlei.combine([model, frozen_model], samples.generate_single_label_rows(60, seed=2))
    ensemble.save(tmp_path, prediction_only=True)
    copy = wenlei.load(tmp_path)
    assert count_weight_bytes(ensemble) - count_weight_bytes(copy) > 0.9 * count_parameters(frozen_model)
    np.testing.assert_allclose(copy.predict_proba(TEXTS), ensemble.predict_proba(TEXTS), atol=0.1)
