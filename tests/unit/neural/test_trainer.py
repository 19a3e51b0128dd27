import json
import os
import socket
import subprocess
import sys

import numpy as np
import pytest
import samples

import wenlei
import wenlei.workflows.train
from wenlei.neural.objectives.classification import ClassificationObjective
from wenlei.neural.training.trainer import Trainer

ROWS = samples.generate_single_label_rows(100)
WEIGHTS_FILE = "weights.safetensors"
DETERMINISTIC_SETTINGS = {"dropout": 0, "token_dropout": 0, "bigram_dropout": 0, "embedding_dropout": 0, "bf16": False}

#: Runs the CLI, and records this rank's training examples and the number of times that it saved a model.
RECORDING_SCRIPT = """
import json, os, sys
from wenlei.cli import main
from wenlei.inference.model import Model
from wenlei.neural.objectives.classification import ClassificationObjective

record = {"example_indices": [], "save_count": 0}
build_batch, save = ClassificationObjective.build_batch, Model.save

def record_batch(self, example_indices, rng):
    record["example_indices"] += example_indices.tolist()
    return build_batch(self, example_indices, rng)

def record_save(self, *args, **kwargs):
    record["save_count"] += 1
    return save(self, *args, **kwargs)

ClassificationObjective.build_batch, Model.save = record_batch, record_save
try:
    main(sys.argv[1:])
finally:
    with open(f"rank{os.environ['RANK']}.json", "w") as file:
        json.dump(record, file)
"""


def train_textcnn(rows=ROWS, **options):
    return wenlei.train(rows, "textcnn", **options)


def test_trainer_uses_each_row_once_in_each_epoch(monkeypatch):
    trained_indices, build_batch = [], ClassificationObjective.build_batch

    def record_batch(self, example_indices, rng):
        trained_indices.extend(example_indices)
        return build_batch(self, example_indices, rng)

    monkeypatch.setattr(ClassificationObjective, "build_batch", record_batch)
    model = train_textcnn(ROWS[:33], dev=samples.generate_single_label_rows(40, seed=1), batch_size=32, epochs=2)
    assert np.bincount(trained_indices).tolist() == [2] * 33
    assert model.manifest.held_out_rows == 40


def test_early_stopping_ends_after_patience_evaluations():
    wrong_labels = {"体育": "财经", "财经": "科技", "科技": "体育"}
    dev = [row | {"label": wrong_labels[row["label"]]} for row in samples.generate_single_label_rows(30, seed=1)]
    model = train_textcnn(dev=dev, epochs=10, patience=2)
    losses = [evaluation["dev_loss"] for evaluation in model.manifest.history]
    assert len(losses) == np.argmin(losses) + 3 < 10


def test_trainer_restores_weights_of_best_evaluation(monkeypatch):
    scores, snapshots = iter([1.0, 3.0, 2.0, 0.0]), []

    def compute_scripted_metrics(self):
        snapshots.append(self.model.output.weight.detach().cpu().numpy().tobytes())
        return next(scores), {}

    monkeypatch.setattr(ClassificationObjective, "compute_validation_metrics", compute_scripted_metrics)
    saved_weights = bytes(train_textcnn(epochs=4).files[WEIGHTS_FILE])
    assert [snapshot in saved_weights for snapshot in snapshots] == [False, True, False, False]


def test_time_limited_run_is_reproduced_by_its_recipe(tmp_path, monkeypatch):
    elapsed_seconds, run_step = 0, Trainer._run_step

    def run_one_second_step(self):
        nonlocal elapsed_seconds
        run_step(self)
        elapsed_seconds += 1

    monkeypatch.setattr(Trainer, "_run_step", run_one_second_step)
    for name, module in list(sys.modules.items()):
        if name.startswith("wenlei.") and "monotonic" in vars(module):
            monkeypatch.setattr(module, "monotonic", lambda: elapsed_seconds)
    time_limited = train_textcnn(epochs=30, time="1m", output=tmp_path / "model")
    assert 40 < elapsed_seconds <= 60
    reproduced = wenlei.train(ROWS, config=tmp_path / "model" / "recipe.toml")
    assert reproduced.files[WEIGHTS_FILE] == time_limited.files[WEIGHTS_FILE]


def test_gradient_accumulation_matches_single_batch():
    expected, actual = (
        train_textcnn(accumulation=count, epochs=1, **DETERMINISTIC_SETTINGS).compute_logits(samples.get_column(ROWS))
        for count in (1, 3)
    )
    np.testing.assert_allclose(actual.logits, expected.logits, atol=1e-3)


@pytest.mark.cpu
def test_two_processes_split_each_epoch_and_match_one_process(tmp_path):
    dev = samples.generate_single_label_rows(30, seed=1)
    samples.write_jsonl(tmp_path / "train.jsonl", ROWS)
    samples.write_jsonl(tmp_path / "dev.jsonl", dev)
    (tmp_path / "record.py").write_text(RECORDING_SCRIPT)
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    launcher = f"torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port} record.py"
    command = "train train.jsonl --dev dev.jsonl -o model --model textcnn --set epochs=2 --set batch_size=8"
    setting_flags = [f"--set={key}={value}" for key, value in DETERMINISTIC_SETTINGS.items()]
    arguments = [sys.executable, "-m", *launcher.split(), *command.split(), *setting_flags]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else None
    result = subprocess.run(arguments, cwd=tmp_path, env=environment, capture_output=True)
    assert result.returncode == 0, result.stderr.decode()

    first, second = (json.loads((tmp_path / f"rank{rank}.json").read_text()) for rank in (0, 1))
    assert np.bincount(first["example_indices"] + second["example_indices"]).tolist() == [2] * 100
    assert len(first["example_indices"]) == 100
    assert (first["save_count"], second["save_count"]) == (1, 0)
    texts = samples.get_column(dev)
    expected = train_textcnn(dev=dev, epochs=2, batch_size=16, **DETERMINISTIC_SETTINGS).compute_logits(texts)
    np.testing.assert_allclose(wenlei.load(tmp_path / "model").compute_logits(texts).logits, expected.logits, atol=2e-3)
