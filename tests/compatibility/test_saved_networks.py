"""Released networks load on the torch backend, and training continues from their weights.

ONNX Runtime never reads ``nn.Module`` attribute names, so only these tests detect a renamed layer.
"""

import json

import numpy as np
import pytest
import safetensors.numpy
import samples
from paths import MODEL_FIXTURES_DIRECTORY

import wenlei
from wenlei.inference.neural_predictor import NeuralPredictor
from wenlei.neural.architectures.parameter_names import migrate_parameter_name
from wenlei.neural.torch_backend import TorchBackend

NETWORK_DIRECTORIES = [
    path.parent
    for path in sorted(MODEL_FIXTURES_DIRECTORY.glob("*/model.json"))
    if json.loads(path.read_bytes())["scorer"] == "network"
]
pytestmark = pytest.mark.parametrize("model_directory", NETWORK_DIRECTORIES, ids=lambda directory: directory.name)


def load_weights(model):
    """Return the saved weights by their current parameter names. A rename without a migration leaves a stale key."""
    weights = safetensors.numpy.load(bytes(model.files["weights.safetensors"]))
    return {migrate_parameter_name(name): weight for name, weight in weights.items()}


def build_training_rows(model):
    rows = samples.generate_single_label_rows(60)  # The texts that the fixtures were trained on.
    if model.task == "entities":
        return [{"text": row["text"], "entities": [{"start": 0, "end": 2, "label": row["label"]}]} for row in rows]
    if model.task == "answers":
        return [
            {
                "context": row["text"],
                "question": row["label"],
                "answers": [{"text": row["text"][:2], "answer_start": 0}],
            }
            for row in rows
        ]
    return samples.generate_pair_rows(60, seed=3) if model.manifest.pairs else rows


def test_torch_backend_reproduces_released_predictions(model_directory):
    expected = list(map(json.loads, (model_directory / "expected.jsonl").read_bytes().splitlines()))
    model = wenlei.load(model_directory)
    backend = TorchBackend.from_artifact(model.artifact)
    assert {name for name, _ in backend.model.named_parameters()} == load_weights(model).keys()
    model.predictor = NeuralPredictor(model.artifact, backend)
    inputs = [(row["text"], row["text_pair"]) if model.manifest.pairs else row["text"] for row in expected]
    table = wenlei.predict(model, inputs)
    assert table["prediction"].to_list() == [row["prediction"] for row in expected]
    for score, row in zip(table["score"].to_list(), expected, strict=True):
        assert score == pytest.approx(row["score"], abs=1e-3)


def test_incremental_training_starts_from_released_weights(model_directory):
    released = wenlei.load(model_directory)
    options = {"epochs": 1, "learning_rate": 1e-7}
    updated = wenlei.train(build_training_rows(released), start_from=released, **options)
    updated_weights = load_weights(updated)
    assert updated.classes_ == released.classes_
    assert updated_weights.keys() == load_weights(released).keys()
    for name, weight in load_weights(released).items():
        # Embedding tables grow, and have their own learning rate.
        if "token_embedding" not in name and "bigram_embedding" not in name:
            np.testing.assert_allclose(updated_weights[name], weight, atol=0.01, err_msg=name)
