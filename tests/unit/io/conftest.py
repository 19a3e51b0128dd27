import pytest


@pytest.fixture
def write_file(tmp_path):
    """A function that writes text or bytes without newline translation, and returns the path."""

    def write_content(content, name="data.csv", encoding="utf-8"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
        return path

    return write_content


@pytest.fixture
def small_blocks(monkeypatch):
    """Read files in blocks of 256 bytes, so that a short file has many batches."""
    monkeypatch.setattr("wenlei.io.streams.BLOCK_BYTES", 256)


@pytest.fixture
def write_lines(tmp_path):
    def write(lines, encoding="utf-8"):
        path = tmp_path / "data.csv"
        path.write_bytes("\n".join(lines).encode(encoding))
        return path

    return write
