import asyncio
import json
import threading

import pytest

import wenlei

pytest.importorskip("fastapi")
httpx = pytest.importorskip("httpx")

from fastapi import FastAPI  # noqa: E402
from fastapi.testclient import TestClient  # noqa: E402

from wenlei.server import Limits, create_app  # noqa: E402

API_KEY = "test-key"


@pytest.fixture(scope="module")
def client(model):
    limits = Limits(max_body_bytes=200_000, max_texts=50, max_text_characters=1_000, max_explained_characters=500)
    with TestClient(create_app(model, limits=limits)) as test_client:
        yield test_client


def create_async_client(app):
    return httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://test")


def post_concurrently(app, bodies):
    """Return the responses, and the metrics after the last one."""

    async def send_requests():
        async with create_async_client(app) as client:
            responses = await asyncio.gather(*(client.post("/predict", json=body) for body in bodies))
            return responses, (await client.get("/metrics")).text

    return asyncio.run(send_requests())


def predict_rows(model, texts, **options):
    return wenlei.predict(model, texts, **options).drop("text").to_dicts()


def call_predict(app, body, send):
    """Call the ASGI application as a client that disconnects after sending ``body``."""
    messages = [{"type": "http.request", "body": json.dumps(body).encode()}]

    async def receive():
        return messages.pop() if messages else {"type": "http.disconnect"}

    return app({"type": "http", "method": "POST", "path": "/predict", "headers": []}, receive, send)


@pytest.mark.parametrize("options", [{}, {"top": 2, "explain": True}, {"top": 10**30}])
def test_predict_matches_library(client, model, texts, options):
    inputs = [*texts[:5], "", "😀"]
    response = client.post("/predict", json={"texts": inputs, **options})
    assert response.json() == {"predictions": predict_rows(model, inputs, **options)}


def test_predict_accepts_empty_list(client):
    assert client.post("/predict", json={"texts": []}).json() == {"predictions": []}


def test_predict_accepts_integral_float_as_top(client):
    assert len(client.post("/predict", json={"texts": ["a"], "top": 2.0}).json()["predictions"][0]["top"]) == 2


def test_predict_preserves_lone_surrogate(client):
    response = client.post("/predict", content=json.dumps({"texts": ["足球 a\ud83db"], "explain": True}))
    assert response.json()["predictions"][0]["explanation"]["spans"][-1]["text"] == "a\ud83db"


@pytest.mark.parametrize(
    ("body", "status_code", "message"),
    [
        (b"", 422, "not JSON"),
        (b'{"texts": ["\xff"]}', 422, "not JSON"),
        (b"[" * 100_000, 422, "not JSON"),
        (b'{"texts": "secret"}', 422, "texts: Input should be a valid list"),
        (b'{"texts": ["secret", null]}', 422, "texts.1"),
        (b'{"texts": ["secret"], "pairs": ["secret"]}', 422, "pairs"),
        (b'{"texts": ["secret"], "top": 0}', 422, "top"),
        (b'{"texts": ["secret"], "\\ud83d": 0}', 422, "unicode"),
        (json.dumps({"texts": ["secret"]} | {f"field{index}": 0 for index in range(100)}), 422, "field0"),
        (json.dumps({"texts": ["secret"] * 51}), 422, "at most 50"),
        (json.dumps({"texts": ["secret"] * 33, "explain": True}), 422, "at most 32"),
        (json.dumps({"texts": ["secret" * 167]}), 413, "1,002 normalized characters, and the limit is 1,000"),
        (json.dumps({"texts": ["secret" * 42] * 2, "explain": True}), 413, "the limit with explain is 500"),
        (json.dumps({"texts": ["\ufdfa" * 56]}), 413, "1,008 normalized characters, and the limit is 1,000"),
        (json.dumps({"texts": ["\ufdfa" * 28], "explain": True}), 413, "504 normalized characters"),
        (b" " * 200_001, 413, "200,000 bytes"),
        ([b" " * 150_000] * 2, 413, "200,000 bytes"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_error_response_names_cause_without_input_text(client, body, status_code, message):
    response = client.post("/predict", content=body)
    assert response.status_code == status_code
    assert message in response.json()["detail"]
    assert "secret" not in response.text


def test_default_limits_reject_explanation_of_9_mb_text(model):
    response = TestClient(create_app(model)).post("/predict", json={"texts": ["a " * 4_500_000], "explain": True})
    assert response.status_code == 413


def test_default_limits_reject_texts_that_expand_beyond_body_limit(model):
    response = TestClient(create_app(model)).post("/predict", json={"texts": ["\ufdfa" * 50_000] * 12})
    assert response.status_code == 413
    assert "10,800,000 normalized characters" in response.json()["detail"]


def test_predict_accepts_non_ascii_text_at_character_limit(client):
    assert client.post("/predict", json={"texts": ["中，한😀𠮷" * 200]}).status_code == 200


def test_predict_rejects_oversized_response(client, texts, monkeypatch):
    monkeypatch.setattr("wenlei.server.service.MAX_RESPONSE_BYTES", 1_000)
    response = client.post("/predict", json={"texts": texts[:50], "top": 3})
    assert response.status_code == 413
    assert "response exceeds 1,000 bytes" in response.json()["detail"]


@pytest.mark.parametrize(
    ("headers", "status_code"),
    [
        ({}, 401),
        ({"Authorization": "Bearer"}, 401),
        ({"Authorization": f"Bearer {API_KEY[:-1]}"}, 401),
        ({"X-API-Key": b"\xe9"}, 401),
        ({"Authorization": f"bearer {API_KEY}"}, 200),
        ({"X-API-Key": API_KEY}, 200),
    ],
)
def test_api_key_protects_predict_and_metrics(model, headers, status_code):
    client = TestClient(create_app(model, API_KEY), headers=headers)
    assert client.post("/predict", json={"texts": ["a"]}).status_code == status_code
    assert client.get("/metrics").status_code == status_code


@pytest.mark.parametrize("path", ["/health", "/", "/openapi.json"])
def test_public_routes_expose_no_key_or_labels(model, path):
    content = TestClient(create_app(model, API_KEY)).get(path).raise_for_status().text
    assert not any(secret in content for secret in [API_KEY, *model.classes_])


@pytest.mark.parametrize(("headers", "status_code"), [({}, 401), ({"X-API-Key": API_KEY}, 200)])
def test_mounted_app_checks_api_key(model, headers, status_code):
    parent_app = FastAPI()
    parent_app.mount("/news", create_app(model, API_KEY))
    response = TestClient(parent_app).post("/news/predict", json={"texts": ["a"]}, headers=headers)
    assert response.status_code == status_code


def test_batched_requests_receive_their_own_results(model, texts):
    options = [{}, {"top": 1}, {}, {"top": 3}, {}, {}, {"explain": True}]
    bodies = [{"texts": texts[3 * index : 3 * index + 1 + index % 3], **options[index % 7]} for index in range(70)]
    responses, metrics = post_concurrently(create_app(model), bodies)
    actual = [response.json()["predictions"] for response in responses]
    assert actual == [predict_rows(model, **body) for body in bodies]
    # One call for each value of top, and one for each of the 19 explained texts.
    assert "wenlei_batch_texts_count 22.0" in metrics
    assert 'wenlei_requests_total{status="200"} 70.0' in metrics


def test_large_request_is_split_and_keeps_row_order(model, texts):
    long_texts = [text * 30 for text in texts]
    (response,), metrics = post_concurrently(create_app(model), [{"texts": long_texts, "top": 100}])
    assert response.json()["predictions"] == predict_rows(model, long_texts, top=100)
    assert "wenlei_batch_texts_count 1.0" not in metrics


def test_full_queue_returns_503(model, texts):
    app = create_app(model, limits=Limits(max_queue=10))
    responses, metrics = post_concurrently(app, [{"texts": [text]} for text in texts[:40]])
    assert [response.status_code for response in responses] == [200] * 10 + [503] * 30
    assert [response.json()["predictions"][0] for response in responses[:10]] == predict_rows(model, texts[:10])
    assert responses[-1].headers["Retry-After"] == "1"
    assert "wenlei_queued_texts 0.0" in metrics


def test_model_error_fails_one_request_and_logs_no_text(model, texts, monkeypatch, caplog):
    app, original_results = create_app(model), model.predict_with_scores

    def predict_or_fail(texts, pairs):
        if "secret" in texts:
            raise RuntimeError(texts)
        return original_results(texts, pairs)

    monkeypatch.setattr(model, "predict_with_scores", predict_or_fail)
    responses, _ = post_concurrently(app, [{"texts": [text]} for text in (texts[0], "secret", texts[1])])
    assert [response.status_code for response in responses] == [200, 500, 200]
    assert "RuntimeError" in caplog.text
    assert "secret" not in caplog.text + responses[1].text


@pytest.mark.parametrize(
    "slow_body", [{"texts": ["slow"], "explain": True}, {"texts": ["slow" * 20_000]}], ids=["explain", "long text"]
)
def test_slow_requests_do_not_block_small_request(model, monkeypatch, slow_body):
    app, original_results = create_app(model, limits=Limits(max_queue=3)), model.predict_with_scores
    started, released = threading.Event(), threading.Event()

    def block_on_slow_text(texts, pairs):
        if texts[0].startswith("slow"):
            started.set()
            assert released.wait(30)
        return original_results(texts, pairs)

    async def send_requests():
        async with create_async_client(app) as client:
            slow_requests = asyncio.gather(*(client.post("/predict", json=slow_body) for _ in range(3)))
            await asyncio.to_thread(started.wait, 30)
            responses = [await client.get("/health"), await client.post("/predict", json={"texts": ["足球"]})]
            released.set()
            return [response.status_code for response in responses + await slow_requests]

    monkeypatch.setattr(model, "predict_with_scores", block_on_slow_text)
    assert asyncio.run(send_requests()) == [200] * 5


def test_short_explanation_finishes_before_earlier_long_ones(model):
    app, completion_order = create_app(model), []

    async def request_explanations(text_count):
        async with create_async_client(app) as client:
            await client.post("/predict", json={"texts": ["足球"] * text_count, "explain": True})
        completion_order.append(text_count)

    async def send_requests():
        await asyncio.gather(*map(request_explanations, [32, 32, 32, 1]))

    asyncio.run(send_requests())
    assert completion_order[0] == 1


def test_disconnect_cancels_remaining_jobs(model):
    app = create_app(model)
    asyncio.run(call_predict(app, {"texts": ["足球"] * 32, "explain": True}, lambda message: asyncio.sleep(0)))
    assert "wenlei_batch_texts_sum 1.0" in TestClient(app).get("/metrics").text


def test_stalled_body_returns_408(model, monkeypatch):
    async def generate_stalled_body():
        yield b"{"
        await asyncio.sleep(30)

    async def send_request():
        async with create_async_client(create_app(model)) as client:
            return await client.post("/predict", content=generate_stalled_body())

    monkeypatch.setattr("wenlei.server.buffers.READ_TIMEOUT_SECONDS", 0.01)
    assert asyncio.run(send_request()).status_code == 408


def test_unread_responses_reject_only_large_requests_until_write_timeout(model, monkeypatch):
    monkeypatch.setattr("wenlei.server.service.MAX_RESPONSE_BYTES", 100_000)
    app = create_app(model, limits=Limits(max_body_bytes=10_000))
    large_body = {"texts": ["足球" * 650], "explain": True}
    write_timeouts = []

    def record_timeout(seconds, create_timeout=asyncio.timeout):
        write_timeouts.append(create_timeout(seconds))
        return write_timeouts[-1]

    async def send_requests():
        stalled = asyncio.Queue()

        async def stall_response(message):
            stalled.put_nowait(write_timeouts[-1])
            await asyncio.Event().wait()

        async with create_async_client(app) as client:
            tasks, stalled_timeouts = [], []
            while (await client.post("/predict", json=large_body)).status_code == 200 and len(tasks) < 10:
                tasks.append(asyncio.create_task(call_predict(app, large_body, stall_response)))
                stalled_timeouts.append(await stalled.get())
            assert (await client.post("/predict", json=large_body)).status_code == 503
            assert (await client.post("/predict", json={"texts": ["足球"]})).status_code == 200
            for timeout in stalled_timeouts:
                timeout.reschedule(0)
            await asyncio.gather(*tasks)
            assert (await client.post("/predict", json=large_body)).json()["predictions"][0]["prediction"] == "体育"

    monkeypatch.setattr(asyncio, "timeout", record_timeout)
    asyncio.run(send_requests())
