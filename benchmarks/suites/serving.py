"""The server under load, and ``predict`` on a very large file. Requires wrk. Requests go only to the loopback."""

from __future__ import annotations

import asyncio
import json
import re
import socket
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path
from statistics import median

import numpy as np
import polars as pl

import wenlei
from benchmarks.harness import WENLEI_EXECUTABLE, BenchmarkContext, Row, run_process
from benchmarks.peers import linear as peers

TITLES = "thucnews_titles"
ENCODER = "google-bert/bert-base-chinese"
_PEER_COMMAND = (sys.executable, "-m", "benchmarks.peers.servers")
_WRK_SCRIPT = """
local requests, index = {}, 0
function init(args)
  for body in io.lines(args[1]) do
    requests[#requests + 1] = wrk.format("POST", nil, {["Content-Type"] = "application/json"}, body)
  end
end
function request() index = index % #requests + 1; return requests[index] end
"""
# fastText's `test` reads and predicts entirely in C++ and writes nothing, so it is its fastest path.
_FASTTEXT_SCRIPT = "import fasttext, sys; fasttext.load_model(sys.argv[1]).test(sys.argv[2])"


def ngram(context: BenchmarkContext) -> Iterator[Row]:
    """wrk sends one test headline per request; median of three 2 s runs. The empty endpoint does not read the body."""
    with (
        _run_server(
            WENLEI_EXECUTABLE, "serve", context.get_cached_model_path(TITLES, "ngram"), "--port"
        ) as wenlei_port,
        _run_server(*_PEER_COMMAND) as empty_server_port,
    ):
        for connection_count in (32, 1):
            repeats = [
                [_measure_request_rate(context, port, connection_count, 2) for port in (wenlei_port, empty_server_port)]
                for _ in range(3)
            ]
            rate, empty_server_rate = map(median, zip(*repeats, strict=True))
            yield {
                "connections": connection_count,
                "requests/s": rate,
                "empty FastAPI": empty_server_rate,
                "ratio": rate / empty_server_rate,
            }


def bert(context: BenchmarkContext) -> Iterator[Row]:
    """bert-base-chinese, one test headline per request, 32 connections for 7 s.

    The peer is FastAPI around Transformers' `pipeline`, called one request at a time and on FastAPI's threads.
    `--set served=DIR,DIR` takes 12-layer models that are already trained.
    """
    directories = context.settings.get("served") or context.get_cached_model_path(TITLES, "bert", 2000, encoder=ENCODER)
    rates, peer_rates = {}, {}
    for directory in str(directories).split(","):
        with _run_server(WENLEI_EXECUTABLE, "serve", directory, "--port") as port:
            precision = "int8" if any(Path(directory).glob("*int8*")) else "float"
            rates[f"wenlei, {Path(directory).name}, {precision}"] = _measure_request_rate(context, port, 32, 7)
    with _run_server(*_PEER_COMMAND, ENCODER, "12", "10") as port:
        for name, path in {"pipeline": "predict", "pipeline, threads": "threads"}.items():
            _send_request(port, f"/{path}", '{"texts": ["warm"]}')  # Also drains the previous run's requests.
            peer_rates[name] = _measure_request_rate(context, port, 32, 7, path)
    for name, rate in (rates | peer_rates).items():
        yield {"server": name, "requests/s": rate, "speed-up": rate / max(peer_rates.values())}


def endurance(context: BenchmarkContext) -> Iterator[Row]:
    """`ngram` with `--max-queue 100`: 100,000 requests on 32 connections, then a burst on 500.

    Each response's label and score are compared with the library's prediction for the same text.
    """
    directory, texts = context.get_cached_model_path(TITLES, "ngram"), context.load_split(TITLES, "test").texts
    expected = wenlei.predict(directory, texts).drop("text").to_dicts()

    async def run_client(port: int, rows: range, outcomes: Counter[str]) -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for row in (row % len(texts) for row in rows):
            body = json.dumps({"texts": [texts[row]]})
            writer.write(f"POST /predict HTTP/1.1\r\nHost: a\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
            headers = (await reader.readuntil(b"\r\n\r\n")).decode()
            response = json.loads(await reader.readexactly(int(re.findall(r"content-length: (\d+)", headers)[0])))
            is_correct = response == {"predictions": [expected[row]]}
            outcomes["correct" if is_correct else "503" if headers.split()[1] == "503" else "other"] += 1
        writer.close()

    async def send_requests(port: int, connection_count: int, request_count: int) -> Counter[str]:
        outcomes = Counter({"correct": 0, "503": 0, "other": 0})
        await asyncio.gather(
            *(
                run_client(port, range(index, request_count, connection_count), outcomes)
                for index in range(connection_count)
            )
        )
        return outcomes

    with _run_server(WENLEI_EXECUTABLE, "serve", directory, "--max-queue", "100", "--port") as port:
        for connection_count, request_count in [(32, context.max_rows or 25_000)] * 4 + [(500, 10_000)]:
            outcomes = asyncio.run(send_requests(port, connection_count, request_count))
            memory = re.findall(r"\nprocess_resident_memory_bytes (\S+)", _send_request(port, "/metrics"))
            yield {
                "connections": connection_count,
                "requests": request_count,
                **outcomes,
                "resident MB": float(memory[0]) / 1e6,
            }


def large_file(context: BenchmarkContext) -> Iterator[Row]:
    """10 million headlines (train's, repeated), each a whole process, with an `ngram` model.

    wenlei reads raw lines and writes a file. C++ fastText (dim 16, bigrams) reads tokenized lines and writes nothing.
    """
    dataset, row_count = context.load_split(TITLES, "train"), context.max_rows or 10_000_000
    tokenized_path = peers.write_fasttext_file(
        dataset.texts, dataset.labels, context.temporary_directory / "tokenized.txt"
    )
    peers.FastText(tokenized_path, 16, 5).model.save_model(
        str(peer_model_path := context.temporary_directory / "fasttext.bin")
    )
    raw_path, order = context.temporary_directory / "headlines.txt", np.arange(row_count) % len(dataset)
    for path, lines in (
        (tokenized_path, tokenized_path.read_text(encoding="utf-8").split("\n")),
        (raw_path, dataset.texts),
    ):
        pl.DataFrame({"line": lines})[order].write_csv(path, include_header=False, quote_style="never")
    peer_usage = run_process(sys.executable, "-c", _FASTTEXT_SCRIPT, peer_model_path, tokenized_path)
    for suffix in context.filter_names("jsonl", "csv", "parquet"):
        output = context.temporary_directory / f"labeled.{suffix}"
        seconds, peak_megabytes = run_process(
            WENLEI_EXECUTABLE, "predict", context.get_cached_model_path(TITLES, "ngram"), raw_path, "-o", output
        )
        yield {
            "system": f"wenlei, to .{suffix}",
            "seconds": seconds,
            "speed-up": peer_usage.seconds / seconds,
            "peak MB": peak_megabytes,
        }
        output.unlink()
    yield {"system": "C++ fastText", "seconds": peer_usage.seconds, "peak MB": peer_usage.peak_megabytes}


@contextmanager
def _run_server(*command: str | Path) -> Iterator[int]:
    """Run ``command`` with a free port as its last argument, and kill it on exit."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    with subprocess.Popen([*command, str(port)]) as process:
        try:
            while process.poll() is None:
                with suppress(ConnectionError):
                    _send_request(port, "/health")
                    break
                time.sleep(0.1)
            yield port
        finally:
            process.kill()


def _send_request(port: int, path: str, body: str | None = None) -> str:
    connection = HTTPConnection("127.0.0.1", port, timeout=60)
    connection.request("POST" if body else "GET", path, body, {"Content-Type": "application/json"})
    return connection.getresponse().read().decode()


def _measure_request_rate(
    context: BenchmarkContext, port: int, connection_count: int, seconds: int, path: str = "predict"
) -> float:
    script, bodies = context.temporary_directory / "wrk.lua", context.temporary_directory / "bodies.jsonl"
    if not script.exists():
        script.write_text(_WRK_SCRIPT, encoding="utf-8")
        pl.DataFrame({"texts": [[text] for text in context.load_split(TITLES, "test", 9_999).texts]}).write_ndjson(
            bodies
        )
    options = ["-t1", f"-c{connection_count}", f"-d{seconds}s", "--timeout", "60s", "-s", script]
    report = subprocess.check_output(["wrk", *options, f"http://127.0.0.1:{port}/{path}", "--", bodies], text=True)
    if "Non-2xx" in report or "Socket errors" in report:
        raise SystemExit(f"Some requests failed:\n{report}")
    return float(re.findall(r"Requests/sec:\s+(\S+)", report)[0])
