import errno
import io
import signal
from contextlib import nullcontext

import pytest
import samples
import torch

import wenlei
from wenlei.neural.training.checkpointing import CheckpointManager
from wenlei.neural.training.trainer import Trainer

ROWS = samples.generate_single_label_rows(100)
WEIGHTS_FILE = "weights.safetensors"


def train_textcnn(rows=ROWS, **options):
    return wenlei.train(rows, "textcnn", epochs=4, **options)


def call_before_step(monkeypatch, step, callback):
    run_step = Trainer._run_step

    def run_step_with_callback(self):
        if self.state.step == step:
            callback()
        run_step(self)

    monkeypatch.setattr(Trainer, "_run_step", run_step_with_callback)


@pytest.fixture(scope="module")
def uninterrupted_model():
    return train_textcnn()


@pytest.fixture
def checkpoints(tmp_path):
    return CheckpointManager(tmp_path, "digest", torch.nn.Linear(1, 1))


def test_resume_after_crash_matches_uninterrupted_run(uninterrupted_model, tmp_path, monkeypatch):
    def raise_memory_error():
        raise MemoryError

    monkeypatch.setattr(CheckpointManager, "is_save_due", True)
    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        call_before_step(patch, 15, raise_memory_error)
        train_textcnn(output=tmp_path / "model")
    with pytest.raises(wenlei.WenleiError, match="different data, settings"):
        train_textcnn(ROWS[1:], output=tmp_path / "model", resume=True)
    call_before_step(monkeypatch, 3, lambda: pytest.fail("Training restarted instead of resuming."))
    resumed = train_textcnn(output=tmp_path / "model", resume=True)
    assert resumed.files[WEIGHTS_FILE] == uninterrupted_model.files[WEIGHTS_FILE]
    assert resumed.manifest.history == uninterrupted_model.manifest.history
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_keyboard_interrupt_saves_model_that_can_be_resumed(uninterrupted_model, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        call_before_step(patch, 14, lambda: signal.raise_signal(signal.SIGINT))
        train_textcnn(output=tmp_path / "model")
    assert wenlei.load(tmp_path / "model").manifest.history[-1]["step"] == 15
    resumed = train_textcnn(output=tmp_path / "model", resume=True)
    assert resumed.files[WEIGHTS_FILE] == uninterrupted_model.files[WEIGHTS_FILE]


@pytest.mark.parametrize("byte_count", [0, 1, 3, 100, -1])
def test_load_rejects_truncated_checkpoint(byte_count, checkpoints, tmp_path):
    checkpoints.save({"model": torch.zeros(8)})
    path = tmp_path / "state.pt"
    path.write_bytes(path.read_bytes()[:byte_count])
    with pytest.raises(wenlei.WenleiError, match=r"corrupt.*`resume=True`"):
        checkpoints.load()


@pytest.mark.parametrize("free_byte_count", [0, 100, 2000, 40_100])
def test_save_only_warns_when_disk_is_full(free_byte_count, checkpoints, monkeypatch, caplog):
    class SmallFile(io.BytesIO):
        def write(self, content):
            if self.tell() + len(content) > free_byte_count:
                raise OSError(errno.ENOSPC, "No space left on device")
            return super().write(content)

    monkeypatch.setattr("wenlei.neural.training.checkpointing.atomic_write", lambda path: nullcontext(SmallFile()))
    checkpoints.save({"model": torch.zeros(10_000)})
    assert "No space left on device" in caplog.text


def test_save_propagates_errors_other_than_io(checkpoints):
    class Unserializable:
        def __reduce__(self):
            raise RuntimeError("a defect")

    with pytest.raises(RuntimeError, match="a defect"):
        checkpoints.save({"model": Unserializable()})
