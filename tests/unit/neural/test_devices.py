import pickle
import sys

import pytest
import samples
import torch
from encoders import create_tiny_encoder

import wenlei
from wenlei.inference.backends import OnnxBackend
from wenlei.neural import devices

ROWS = samples.generate_single_label_rows(30)


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    encoder, directory = create_tiny_encoder(tmp_path_factory.mktemp("encoder")), tmp_path_factory.mktemp("model")
    wenlei.train(ROWS, "bert", encoder=encoder, epochs=1, device="auto", output=directory)
    return directory


@pytest.mark.parametrize("package", ["torch", "transformers"])
def test_load_uses_onnx_when_gpu_is_present_without_package(package, model_directory, monkeypatch):
    monkeypatch.setattr("shutil.which", lambda name: f"/usr/bin/{name}")
    monkeypatch.setattr(devices, "has_gpu", lambda: True)
    monkeypatch.setitem(sys.modules, package, None)
    monkeypatch.delitem(
        sys.modules, "wenlei.neural.torch_backend" if package == "torch" else "wenlei.neural.architectures.bert"
    )
    assert isinstance(wenlei.load(model_directory).predictor.backend, OnnxBackend)


def test_load_with_cpu_device_ignores_gpu(model_directory, monkeypatch):
    monkeypatch.setattr("shutil.which", lambda name: f"/usr/bin/{name}")
    monkeypatch.setattr(devices, "has_gpu", lambda: True)
    model = pickle.loads(pickle.dumps(wenlei.load(model_directory, device="cpu")))
    assert isinstance(model.predictor.backend, OnnxBackend)


@pytest.mark.cpu
def test_unavailable_device_is_refused(model_directory):
    with pytest.raises(wenlei.WenleiError, match="`device='cuda'` is unavailable"):
        wenlei.load(model_directory, device="cuda")
    with pytest.raises(wenlei.WenleiError, match="`device='cuda'` is unavailable"):
        wenlei.train(ROWS, "textcnn", device="cuda")
    with pytest.raises(wenlei.WenleiError, match="not 'gpu'"):
        wenlei.load(model_directory, device="gpu")


def test_autocast_restores_cudnn_attention_flag():
    device_context = devices.DeviceContext("cpu", bf16=False)
    device_context.device = torch.device("cuda")
    with device_context.autocast():
        assert not torch.backends.cuda.cudnn_sdp_enabled()
    assert torch.backends.cuda.cudnn_sdp_enabled()


@pytest.mark.parametrize(("value", "expected_call_count"), [("", 0), ("1", 1)])
def test_device_context_tunes_allocator_only_on_request(value, expected_call_count, monkeypatch):
    calls = []
    monkeypatch.setattr(devices, "_retain_freed_memory", lambda: calls.append(None))
    monkeypatch.setenv("WENLEI_RETAIN_MEMORY", value)
    devices.DeviceContext("cpu")
    assert len(calls) == expected_call_count


def test_auto_passes_device_to_neural_members():
    members = [{"model": "ngram"}, {"model": "textcnn", "epochs": 1}]
    model = wenlei.train(samples.generate_single_label_rows(), "auto", members=members, device="cpu")
    assert [member["settings"].get("device") for member in model.manifest.config["members"]] == [None, "cpu"]
