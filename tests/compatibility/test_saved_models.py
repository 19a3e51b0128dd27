"""Models saved by earlier releases give the same predictions through the Python API and the server."""

import json

import pytest
from paths import MODEL_FIXTURES_DIRECTORY

import wenlei
from wenlei.registry import MODELS

MODEL_DIRECTORIES = sorted(path.parent for path in MODEL_FIXTURES_DIRECTORY.glob("*/expected.jsonl"))


def build_approximation(value, tolerance):
    if isinstance(value, dict):
        return {key: build_approximation(item, tolerance) for key, item in value.items()}
    if isinstance(value, list):
        return [build_approximation(item, tolerance) for item in value]
    return pytest.approx(value, abs=tolerance) if isinstance(value, float) else value


@pytest.fixture(params=MODEL_DIRECTORIES, ids=lambda directory: directory.name)
def saved_model(request):
    """Return a fixture model, its inputs as a request body, and the expected predictions."""
    rows = list(map(json.loads, (request.param / "expected.jsonl").read_bytes().splitlines()))
    request_body = {"texts": [row.pop("text") for row in rows]}
    if "text_pair" in rows[0]:
        request_body["pairs"] = [row.pop("text_pair") for row in rows]
    if "top" in rows[0]:
        request_body["top"] = len(rows[0]["top"])
    model = wenlei.load(request.param)
    return model, request_body, build_approximation(rows, 0.02 if any("int8" in name for name in model.files) else 1e-4)


def test_fixtures_cover_every_model_and_task():
    kinds = [*MODELS, "multi-label", "pair", "entities", "answers", "ensemble"]
    expected = {f"{version}-{kind}" for version in (1, 2) for kind in kinds} | {"2-hierarchy", "2-corrections"}
    assert expected <= {directory.name for directory in MODEL_DIRECTORIES}


def test_predict_reproduces_saved_predictions(saved_model):
    model, request_body, expected = saved_model
    data = (
        list(zip(request_body["texts"], request_body["pairs"], strict=True))
        if "pairs" in request_body
        else request_body["texts"]
    )
    assert wenlei.predict(model, data, top=request_body.get("top")).select(*expected[0]).to_dicts() == expected


def test_server_reproduces_saved_predictions(saved_model):
    testclient = pytest.importorskip("fastapi.testclient")
    from wenlei.server import create_app
    from wenlei.server.schemas import build_response_schema

    model, request_body, expected = saved_model
    response = testclient.TestClient(create_app(model)).post("/predict", json=request_body)
    assert response.json() == {"predictions": expected}
    build_response_schema(model).model_validate_json(response.content, strict=True)
