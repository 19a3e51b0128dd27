"""Schemathesis generates valid and invalid requests from the OpenAPI document, and validates each response."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

schemathesis = pytest.importorskip("schemathesis")

AUTH_HEADERS = {"Authorization": "Bearer test-key"}


@pytest.fixture(scope="module")
def api_schema(model):
    from wenlei.server import create_app

    return schemathesis.openapi.from_asgi("/openapi.json", create_app(model, "test-key"))


@pytest.mark.parametrize("mode", schemathesis.GenerationMode)
@settings(max_examples=40, suppress_health_check=list(HealthCheck))
@given(data=st.data())
def test_predict_conforms_to_openapi_schema(api_schema, mode, data):
    data.draw(api_schema["/predict"]["POST"].as_strategy(generation_mode=mode)).call_and_validate(headers=AUTH_HEADERS)


@pytest.mark.parametrize("headers", [{}, AUTH_HEADERS])
def test_metrics_conform_to_openapi_schema(api_schema, headers):
    case = api_schema["/metrics"]["GET"].Case()
    case.call_and_validate(headers=headers, checks=[schemathesis.checks.content_type_conformance])
