"""strace also traces the system calls of native libraries, and makes every connect fail, so nothing is sent."""

import importlib.util
import os
import shutil
import subprocess
import sys

import pytest
import samples

pytestmark = pytest.mark.skipif(
    not shutil.which("strace") or not importlib.util.find_spec("fastapi"), reason="needs strace and the serve extra"
)

SCRIPT = """
import os, signal, socket, sys, threading, time
import wenlei

data, model_directory, name = sys.argv[1:]
wenlei.train(data, model=name, output=model_directory, epochs=1)
wenlei.predict(model_directory, data, f"{model_directory}.csv", top=2)

from fastapi.testclient import TestClient
from wenlei.server import create_app

TestClient(create_app(model_directory)).post("/predict", json={"texts": ["a"], "explain": True}).raise_for_status()

def stop_once_serving():
    while signal.getsignal(signal.SIGTERM) is ignore:
        time.sleep(0.05)
    time.sleep(0.2)
    os.kill(os.getpid(), signal.SIGTERM)

signal.signal(signal.SIGTERM, ignore := lambda *_: None)
threading.Thread(target=stop_once_serving, daemon=True).start()
wenlei.serve(model_directory, port=0)

# A positive control: this connection must appear in the trace.
with socket.create_server(("127.0.0.1", 0)) as listener, socket.socket() as client:
    client.connect_ex(listener.getsockname())
    print(listener.getsockname()[1])
"""


def test_training_predicting_and_serving_open_no_connection(tmp_path):
    name = "textcnn" if importlib.util.find_spec("torch") else "ngram"
    data, trace_path = (
        samples.write_jsonl(tmp_path / "rows.jsonl", samples.generate_single_label_rows(60)),
        tmp_path / "calls",
    )
    trace = ["strace", "-f", "--seccomp-bpf", "-o", trace_path, "-e", "trace=connect,sendto,sendmsg,sendmmsg"]
    # The product must disable ONNX Runtime's telemetry itself.
    environment = {key: value for key, value in os.environ.items() if key != "ORT_DISABLE_TELEMETRY"}
    command = [*trace, "-e", "inject=connect:error=ENETUNREACH", sys.executable, "-c", SCRIPT]
    process = subprocess.run(
        [*command, data, tmp_path / "model", name], env=environment, capture_output=True, text=True, timeout=300
    )
    assert process.returncode == 0, process.stderr
    calls = [line for line in trace_path.read_text().splitlines() if "AF_INET" in line]
    assert len(calls) == 1 and f"htons({int(process.stdout)})" in calls[0], calls
