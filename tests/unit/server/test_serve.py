"""The server as a process, on a free port of the loopback interface."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

pytest.importorskip("fastapi")
httpx = pytest.importorskip("httpx")

API_KEY = "test-key"
SERVE_IN_EVENT_LOOP = """
import asyncio, logging, sys, wenlei

async def main():
    wenlei.serve(sys.argv[1], port=0)

logging.basicConfig(format="%(message)s")
logging.getLogger("wenlei").setLevel(logging.INFO)
try:
    asyncio.new_event_loop().run_until_complete(main())
except KeyboardInterrupt:
    print("interrupted", file=sys.stderr)
"""
SERVE_BLOCKING_MODEL = """
import sys, time, wenlei, wenlei.cli

def explain(self, text, *arguments, original=wenlei.Model.explain, **options):
    if text == "block":
        print("blocked", file=sys.stderr)
        time.sleep(600)
    return original(self, text, *arguments, **options)

wenlei.Model.explain = explain
wenlei.cli.main(["serve", sys.argv[1], "--port", "0", "--shutdown-timeout", "1"])
"""


@pytest.fixture(scope="module")
def model_directory(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("server") / "model"
    model.save(path)
    return path


@contextmanager
def start_server(*python_arguments):
    command, environment = [sys.executable, *python_arguments], os.environ | {"WENLEI_API_KEY": API_KEY}
    with subprocess.Popen(command, stderr=subprocess.PIPE, encoding="utf-8", env=environment) as process:
        try:
            yield process, ("127.0.0.1", int(process.stderr.readline().removeprefix("Serving on http://127.0.0.1:")))
        finally:
            process.kill()


def encode_request(payload, path="/predict", extra_headers=""):
    body = json.dumps(payload).encode()
    headers = f"Host: a\r\nX-API-Key: {API_KEY}\r\n{extra_headers}Content-Length: {len(body)}"
    return f"POST {path} HTTP/1.1\r\n{headers}\r\n\r\n".encode(), body


def test_sigterm_finishes_request_in_progress_without_logging_text(model_directory):
    head, body = encode_request({"texts": ["secret 足球"]}, "/predict?secret", "Expect: 100-continue\r\n")
    with (
        start_server("-m", "wenlei", "serve", model_directory, "--port", "0") as (process, address),
        socket.create_connection(address, 30) as client,
    ):
        client.sendall(head)
        assert b"100 Continue" in client.recv(1000)
        process.send_signal(signal.SIGTERM)
        with pytest.raises(ConnectionError):
            for _ in range(1000):
                socket.create_connection(address, 30).close()
                time.sleep(0.02)
        client.sendall(body)
        assert "体育" in client.makefile(encoding="utf-8").read()
        assert (process.wait(30), process.stderr.read()) == (0, "")


def test_shutdown_timeout_ends_stalled_client_and_blocked_model(model_directory):
    with (
        start_server("-c", SERVE_BLOCKING_MODEL, model_directory) as (process, address),
        socket.create_connection(address, 30) as stalled_client,
        socket.create_connection(address, 30) as blocked_client,
    ):
        # The response, about 13 MB, is larger than the socket buffers.
        stalled_client.sendall(b"".join(encode_request({"texts": ["足球" * 100_000], "explain": True})))
        assert b"200 OK" in stalled_client.recv(100)
        blocked_client.sendall(b"".join(encode_request({"texts": ["block"], "explain": True})))
        assert process.stderr.readline() == "blocked\n"
        process.send_signal(signal.SIGTERM)
        assert process.wait(30) == 0
        log = process.stderr.read()
    assert "2 running task" in log
    assert "Traceback" not in log


def test_serve_runs_inside_running_event_loop(model_directory):
    with start_server("-c", SERVE_IN_EVENT_LOOP, model_directory) as (process, (host, port)):
        with httpx.Client(base_url=f"http://{host}:{port}", trust_env=False, timeout=30) as client:
            assert client.get("/metrics").status_code == 401
            response = client.post("/predict", json={"texts": ["足球"]}, headers={"X-API-Key": API_KEY})
        assert response.json()["predictions"][0]["prediction"] == "体育"
        process.send_signal(signal.SIGINT)
        assert (process.wait(30), process.stderr.read()) == (0, "interrupted\n")


def test_serve_rejects_port_in_use(cli, model_directory):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        stderr = cli("serve", model_directory, "--port", listener.getsockname()[1]).stderr
    assert "Choose another --host or --port" in stderr


def test_serve_rejects_empty_api_key(cli, model_directory, monkeypatch):
    monkeypatch.setenv("WENLEI_API_KEY", "")
    assert "set but empty" in cli("serve", model_directory, "--port", 0).stderr
