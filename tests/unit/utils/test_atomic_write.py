import pytest

from wenlei.errors import WenleiError
from wenlei.utils.atomic_write import atomic_write, open_output_file, validate_output_path


@pytest.fixture(params=["file", "symlink"])
def read_only_path(request, tmp_path):
    path = tmp_path / "output.csv"
    path.write_text("original")
    path.chmod(0o444)
    if request.param == "file":
        return path
    (tmp_path / "link.csv").symlink_to(path)
    return tmp_path / "link.csv"


def test_validate_output_path_rejects_read_only_file(read_only_path):
    with pytest.raises(WenleiError, match="is read-only"):
        validate_output_path(read_only_path)


def test_open_output_file_preserves_read_only_file(read_only_path):
    with pytest.raises(WenleiError, match="is read-only"), open_output_file(read_only_path) as file:
        file.write(b"replacement")
    assert read_only_path.read_text() == "original"


def test_atomic_write_sets_default_or_existing_permissions(tmp_path):
    default_file, private_file = tmp_path / "default", tmp_path / "private"
    default_file.touch()
    private_file.write_text("old")
    private_file.chmod(0o600)
    for path in (tmp_path / "new", private_file):
        with atomic_write(path) as file:
            file.write(b"new")
            assert not path.exists() or path.read_text() == "old"
        assert path.read_text() == "new"
    assert (tmp_path / "new").stat().st_mode == default_file.stat().st_mode
    assert private_file.stat().st_mode & 0o777 == 0o600
