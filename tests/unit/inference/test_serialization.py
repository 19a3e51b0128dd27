import errno
import json
import mmap
import multiprocessing
import os
import random
import shutil
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from itertools import count, cycle

import pytest
import samples

import wenlei
from wenlei.inference.serialization import compute_manifest_checksum


@pytest.fixture(scope="module")
def other_model():
    return wenlei.train(samples.generate_single_label_rows(language="en"), model="ngram")


@pytest.fixture
def copied_directory(model_directory, tmp_path):
    return shutil.copytree(model_directory, tmp_path / "copy")


def compute_outputs(model):
    return model.classes_, model.predict_proba(["足球 stock"]).tolist()


def rewrite_manifest(model_directory, **changes):
    fields = json.loads((model_directory / "model.json").read_bytes()) | changes
    del fields["checksum"]
    (model_directory / "model.json").write_text(json.dumps(fields | {"checksum": compute_manifest_checksum(fields)}))


@pytest.mark.parametrize("name", ["model.json", "weights-*", "folding-*", "fingerprints-*"])
@pytest.mark.parametrize("damage", ["missing", "empty", "truncated", "changed"])
def test_load_names_damaged_file(copied_directory, name, damage):
    (file,) = copied_directory.glob(name)
    content = file.read_bytes()
    file.unlink()
    if damage != "missing":
        file.write_bytes(
            {"empty": b"", "truncated": content[:-9], "changed": content[:-9].replace(b"2", b"3") + b"1" * 9}[damage]
        )
    with pytest.raises(wenlei.WenleiError, match=file.name):
        wenlei.load(copied_directory)


def test_manifest_checksum_covers_values_but_not_line_endings(copied_directory, model):
    manifest = copied_directory / "model.json"
    manifest.write_bytes(manifest.read_bytes().replace(b"\n", b"\r\n"))
    assert compute_outputs(wenlei.load(copied_directory)) == compute_outputs(model)
    manifest.write_bytes(manifest.read_bytes().replace("体育".encode(), b"sport"))
    with pytest.raises(wenlei.WenleiError, match="checksum"):
        wenlei.load(copied_directory)


@pytest.mark.parametrize("changes", [{"format": 99}, {"scorer": "os:system"}])
def test_load_asks_for_upgrade_for_newer_model(copied_directory, changes):
    rewrite_manifest(copied_directory, **changes)
    with pytest.raises(wenlei.WenleiError, match="newer wenlei"):
        wenlei.load(copied_directory)


@pytest.mark.parametrize(
    "files",
    [{name: "0" * 64} for name in ("../a.bin", "/a.bin", "..\\a.bin", "c:a.bin", "0/../../a.bin", "a.bin\n")]
    + [{"a.bin": "/../../" + "0" * 57}],
)
def test_load_rejects_path_traversal(copied_directory, files):
    rewrite_manifest(copied_directory, files=files)
    with pytest.raises(wenlei.WenleiError, match="invalid value for files"):
        wenlei.load(copied_directory)


def test_save_rejects_symbolic_link(copied_directory, other_model, model, tmp_path):
    (tmp_path / "notes").write_text("mine")
    (copied_directory / "README.md").unlink()
    (copied_directory / "README.md").symlink_to(tmp_path / "notes")
    with pytest.raises(wenlei.WenleiError, match="is a link"):
        other_model.save(copied_directory, overwrite=True)
    assert (tmp_path / "notes").read_text() == "mine"
    assert compute_outputs(wenlei.load(copied_directory)) == compute_outputs(model)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_killed_save_leaves_old_or_new_model(copied_directory, model, other_model):
    def save_forever(started):
        started.set()
        for saved_model in cycle([other_model, model]):
            saved_model.save(copied_directory, overwrite=True)

    start_time = time.perf_counter()
    for saved_model in (other_model, model):
        saved_model.save(copied_directory, overwrite=True)
    save_seconds, expected_files = time.perf_counter() - start_time, sorted(copied_directory.iterdir())
    context, rng, interrupted_count = multiprocessing.get_context("fork"), random.Random(0), 0
    for _ in range(50):
        saver = context.Process(target=save_forever, args=[started := context.Event()])
        saver.start()
        started.wait(30)
        time.sleep(rng.uniform(0, 2 * save_seconds))
        saver.kill()
        saver.join()
        assert saver.exitcode == -9
        assert compute_outputs(wenlei.load(copied_directory)) in (compute_outputs(model), compute_outputs(other_model))
        interrupted_count += len(list(copied_directory.iterdir())) > len(expected_files)
    assert interrupted_count
    model.save(copied_directory, overwrite=True)
    assert sorted(copied_directory.iterdir()) == expected_files


def test_full_disk_leaves_old_or_new_model(copied_directory, model, other_model, monkeypatch):
    fsync, files, surviving_models = os.fsync, len(list(copied_directory.iterdir())), []
    unchanged_count = len(
        list(copied_directory.glob("folding-*"))
    )  # Both models have this file, so it is not written again.
    for fsync_limit in range(2 * (files - unchanged_count) - 1):
        model.save(copied_directory, overwrite=True)

        def fsync_until_full(descriptor, calls=count(), fsync_limit=fsync_limit):  # noqa: B008
            if next(calls) >= fsync_limit:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            fsync(descriptor)

        with monkeypatch.context() as patch, pytest.raises(wenlei.WenleiError, match="No space left"):
            patch.setattr(os, "fsync", fsync_until_full)
            other_model.save(copied_directory, overwrite=True)
        surviving_models.append(
            [compute_outputs(model), compute_outputs(other_model)].index(compute_outputs(wenlei.load(copied_directory)))
        )
        assert len(list(copied_directory.iterdir())) == files
    assert surviving_models == sorted(surviving_models) and set(surviving_models) == {0, 1}


def test_concurrent_saves_and_loads_return_intact_model(copied_directory, model, other_model):
    def save_and_load(saved_model):
        saved_model.save(copied_directory, overwrite=True)
        return compute_outputs(wenlei.load(copied_directory))

    with ThreadPoolExecutor(4) as pool:
        assert all(
            outputs in (compute_outputs(model), compute_outputs(other_model))
            for outputs in pool.map(save_and_load, [model, other_model] * 15)
        )


@pytest.fixture
def windows_file_locking(monkeypatch):
    """Simulate Windows, where a memory-mapped file cannot be replaced or deleted."""
    inodes, real_mmap, real_replace, real_unlink = weakref.WeakKeyDictionary(), mmap.mmap, os.replace, os.unlink

    def map_file(descriptor, *arguments, **options):
        mapping = real_mmap(descriptor, *arguments, **options)
        inodes[mapping] = os.fstat(descriptor).st_ino
        return mapping

    def check_not_mapped(path):
        if path.exists() and path.stat().st_ino in inodes.values():
            raise PermissionError(errno.EACCES, "Access is denied")

    monkeypatch.setattr(mmap, "mmap", map_file)
    monkeypatch.setattr(os, "replace", lambda source, target: check_not_mapped(target) or real_replace(source, target))
    monkeypatch.setattr(os, "unlink", lambda path: check_not_mapped(path) or real_unlink(path))
    return inodes


def test_save_overwrites_a_model_whose_files_are_mapped(copied_directory, model, other_model, windows_file_locking):
    file_count = len(list(copied_directory.iterdir()))
    loaded_model = wenlei.load(copied_directory)
    loaded_model.save(copied_directory, overwrite=True)
    other_model.save(copied_directory, overwrite=True)
    assert compute_outputs(wenlei.load(copied_directory)) == compute_outputs(other_model)
    assert compute_outputs(loaded_model) == compute_outputs(model)
    assert len(list(copied_directory.iterdir())) > file_count

    windows_file_locking.clear()
    other_model.save(copied_directory, overwrite=True)
    assert len(list(copied_directory.iterdir())) == file_count


def test_save_repairs_a_corrupt_file_with_the_same_name(copied_directory, model):
    next(copied_directory.glob("weights-*")).write_bytes(b"corrupt")
    model.save(copied_directory, overwrite=True)
    assert compute_outputs(wenlei.load(copied_directory)) == compute_outputs(model)


@pytest.mark.parametrize("name", ["model.json", "README.md"])
def test_save_rejects_a_read_only_file_before_changing_the_model(copied_directory, model, other_model, name):
    (copied_directory / name).chmod(0o444)
    with pytest.raises(wenlei.WenleiError, match=f"{name} is read-only"):
        other_model.save(copied_directory, overwrite=True)
    assert compute_outputs(wenlei.load(copied_directory)) == compute_outputs(model)
