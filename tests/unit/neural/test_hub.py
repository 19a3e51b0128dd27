"""Downloads from a mock hub on 127.0.0.1."""

import hashlib
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import huggingface_hub
import pytest
import transformers
from encoders import create_tiny_encoder, write_sentence_config
from huggingface_hub import constants

from wenlei import WenleiError
from wenlei.neural.pretrained.hub import find_cached_encoder, find_encoder
from wenlei.neural.pretrained.loading import load_backbone, load_tokenizer
from wenlei.neural.pretrained.sentence_config import read_sentence_config

REPO_ID = "test/encoder"
COMMITS = {"main": "a" * 40, "v1": "b" * 40}


class MockHubHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, path = self.server, unquote(urlsplit(self.path).path)
        server.requested_paths.append(path)
        if REPO_ID not in path:
            return self.send_reply(401, {"X-Error-Code": "RepoNotFound"})
        endpoint, revision, filename = [*path.partition(REPO_ID)[2].split("/", 3)[1:], "", "", ""][:3]
        commit = COMMITS.get(revision or "main", revision)
        if commit not in COMMITS.values():
            return self.send_reply(404, {"X-Error-Code": "RevisionNotFound"})
        paths = (path for path in server.directory.rglob("*") if path.is_file())
        files = {path.relative_to(server.directory).as_posix(): path.read_bytes() for path in paths}
        if endpoint == "tree":
            entries = [{"type": "file", "path": name, "size": len(files[name]), "oid": name} for name in files]
            return self.send_reply(200, {}, json.dumps(entries).encode())
        if endpoint != "resolve":
            info = {"id": REPO_ID, "sha": commit, "siblings": [{"rfilename": name} for name in files]}
            return self.send_reply(200, {}, json.dumps(info).encode())
        if server.is_gated:
            return self.send_reply(401, {"X-Error-Code": "GatedRepo"})
        if filename == "model.safetensors" and server.error_statuses:
            return self.send_reply(server.error_statuses.pop(), {})
        if filename == "model.safetensors" and self.command == "GET" and server.stalled_reply_count:
            server.stalled_reply_count -= 1
            self.send_reply(200, {"Content-Length": len(files[filename])})
            return self.rfile.read(1)  # Blocks until the client times out and disconnects.
        if filename not in files:
            return self.send_reply(404, {})  # Like some mirrors, without the hub's X-Error-Code header.
        headers = {"X-Repo-Commit": commit, "ETag": hashlib.sha256(files[filename]).hexdigest()}
        return self.send_reply(200, headers, files[filename])

    def do_HEAD(self):
        self.do_GET()

    def send_reply(self, status, headers, content=b""):
        self.send_response(status)
        for name, value in ({"Content-Length": len(content)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    def log_message(self, *arguments):
        pass


def set_endpoint(monkeypatch, port):
    endpoint = f"http://127.0.0.1:{port}"
    monkeypatch.setattr(constants, "ENDPOINT", endpoint)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", endpoint + "/{repo_id}/resolve/{revision}/{filename}")


@pytest.fixture
def mock_hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), MockHubHandler) as server:
        server.directory, server.is_gated = tmp_path / "repository", False
        server.requested_paths, server.error_statuses, server.stalled_reply_count = [], [], 0
        create_tiny_encoder(server.directory)
        set_endpoint(monkeypatch, server.server_port)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", constants.DEFAULT_ETAG_TIMEOUT)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_find_encoder_downloads_one_weight_format_once(mock_hub):
    (mock_hub.directory / "pytorch_model.bin").write_bytes(b"unused")
    snapshot = find_encoder(REPO_ID)
    assert (snapshot / "model.safetensors").exists()
    assert not (snapshot / "pytorch_model.bin").exists()
    mock_hub.requested_paths.clear()
    assert find_encoder(REPO_ID) == snapshot
    assert mock_hub.requested_paths == []


@pytest.mark.parametrize("status", [429, 503])
def test_find_encoder_survives_transient_error(mock_hub, status):
    mock_hub.error_statuses = [status]
    assert (find_encoder(REPO_ID) / "model.safetensors").exists()
    assert mock_hub.error_statuses == []


def test_find_encoder_survives_timeout(mock_hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_DOWNLOAD_TIMEOUT", 0.5)
    mock_hub.stalled_reply_count = 1
    assert (find_encoder(REPO_ID) / "model.safetensors").exists()
    assert mock_hub.stalled_reply_count == 0


def test_find_encoder_downloads_shards_and_added_tokens(mock_hub):
    directory = mock_hub.directory
    expected, tokenizer = transformers.AutoModel.from_pretrained(directory), load_tokenizer(directory)
    expected.save_pretrained(directory, max_shard_size="20KB")
    for filename in ("model.safetensors", "tokenizer.json", "tokenizer_config.json"):
        (directory / filename).unlink(missing_ok=True)
    (directory / "vocab.txt").write_text("\n".join(tokenizer.convert_ids_to_tokens(range(100))), "utf-8")
    (directory / "added_tokens.json").write_text(json.dumps({"covid": 100}))
    snapshot = find_encoder(REPO_ID)
    assert load_tokenizer(snapshot).encode("covid", add_special_tokens=False) == [100]
    assert all(
        weight.equal(expected.get_parameter(name)) for name, weight in load_backbone(snapshot).named_parameters()
    )

    min(snapshot.glob("model-*.safetensors")).unlink()
    assert find_cached_encoder(REPO_ID) is None


@pytest.mark.parametrize("revision", ["v1", COMMITS["v1"]])
def test_find_encoder_uses_pinned_revision(mock_hub, revision):
    assert find_encoder(REPO_ID).name == COMMITS["main"]
    assert find_encoder(f"{REPO_ID}@{revision}").name == COMMITS["v1"]


@pytest.mark.parametrize("uncached_patterns", [["modules.json", "1_*", "config_*"], ["1_*"], ["config_*"]])
def test_find_encoder_completes_partially_cached_sentence_config(mock_hub, uncached_patterns):
    write_sentence_config(mock_hub.directory, {"pooling_mode": "max"}, prompts={"classification": "topic: "})
    huggingface_hub.snapshot_download(REPO_ID, ignore_patterns=uncached_patterns)
    assert read_sentence_config(find_encoder(REPO_ID)) == ("max", "topic: ")


def test_find_encoder_uses_cache_from_transformers_in_offline_mode(mock_hub, monkeypatch, caplog):
    snapshot = huggingface_hub.snapshot_download(REPO_ID)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert str(find_encoder(REPO_ID)) == snapshot
    assert "sentence-transformers pooling" in caplog.text


def test_find_encoder_reports_offline_mode(mock_hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(WenleiError, match="Unset HF_HUB_OFFLINE"):
        find_encoder(REPO_ID)


def test_find_encoder_reports_gated_repository(mock_hub):
    mock_hub.is_gated = True
    with pytest.raises(WenleiError, match=r"gated repository.*HF_TOKEN"):
        find_encoder(REPO_ID)


def test_find_encoder_reports_unwritable_cache(mock_hub, monkeypatch):
    # Unlike permission bits, a regular file in the path also stops the root user.
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(mock_hub.directory / "config.json" / "cache"))
    with pytest.raises(WenleiError, match="Set HF_HUB_CACHE to a writable directory"):
        find_encoder(REPO_ID)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("test/absent", "no directory or accessible hub repository"),
        ("./absent/directory", "There is no directory ./absent"),
        (f"{REPO_ID}@v2", "no revision 'v2'"),
    ],
)
def test_find_encoder_reports_unknown_name(mock_hub, name, expected):
    with pytest.raises(WenleiError, match=expected):
        find_encoder(name)


def test_find_encoder_reports_missing_weights(mock_hub):
    (mock_hub.directory / "model.safetensors").unlink()
    with pytest.raises(WenleiError, match=r"has no model\.safetensors"):
        find_encoder(REPO_ID)


def test_find_encoder_reports_unreachable_hub(mock_hub, monkeypatch):
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        set_endpoint(monkeypatch, unlistening_socket.getsockname()[1])
        with pytest.raises(WenleiError, match=r"Cannot download test/encoder.*HF_ENDPOINT"):
            find_encoder(REPO_ID)
