"""Time limits, on a simulated clock that advances only when a model does work."""

import sys

import numpy as np
import pytest
import samples
from encoders import create_tiny_encoder

import wenlei
import wenlei.neural.training.fit
import wenlei.workflows.distill
import wenlei.workflows.train
from wenlei.inference.neural_predictor import NeuralPredictor
from wenlei.neural.training.trainer import Trainer

SECONDS_PER_WINDOW = 0.1


class FakeClock:
    now = 1000.0

    @property
    def elapsed(self):
        return self.now - FakeClock.now


@pytest.fixture
def clock(monkeypatch, tmp_path):
    """Inference on one window and one training step each take ``SECONDS_PER_WINDOW``."""
    fake_clock, encode_chunks, run_step = FakeClock(), NeuralPredictor.encode_chunks, Trainer._run_step
    for name, module in list(sys.modules.items()):
        if name.startswith("wenlei.") and "monotonic" in vars(module):
            monkeypatch.setattr(module, "monotonic", lambda: fake_clock.now)

    def encode_timed_chunks(self, chunks):
        if self.config["model"] != "textcnn":
            fake_clock.now += SECONDS_PER_WINDOW * (len(chunks.offsets) - 1)
        return encode_chunks(self, chunks)

    def run_timed_step(self):
        fake_clock.now += SECONDS_PER_WINDOW
        run_step(self)

    monkeypatch.setattr(NeuralPredictor, "encode_chunks", encode_timed_chunks)
    monkeypatch.setattr(Trainer, "_run_step", run_timed_step)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return fake_clock


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return create_tiny_encoder(tmp_path_factory.mktemp("encoder"), layers=1)


@pytest.fixture(scope="module")
def teacher(encoder):
    return wenlei.train(
        samples.generate_single_label_rows(300, seed=9), "bert", encoder=encoder, freeze="all", int8=False
    )


def sort_by_label(rows):
    return sorted(rows, key=lambda row: row["label"])


@pytest.mark.parametrize(("model_name", "dev_row_count"), [("bert", 0), ("bert", 3000), ("bert-han", 3000)])
def test_frozen_encoder_samples_rows_to_meet_time_limit(model_name, dev_row_count, encoder, clock, caplog):
    rows = sort_by_label(samples.generate_single_label_rows(3000))
    dev = sort_by_label(samples.generate_single_label_rows(dev_row_count, seed=1)) or None
    model = wenlei.train(rows, model_name, dev=dev, encoder=encoder, freeze="all", time=100)
    assert 50 < clock.elapsed <= 100
    assert 300 < model.manifest.training_rows < 1000
    assert 32 <= model.manifest.held_out_rows < 1000
    assert f"read only {model.manifest.training_rows} of 3000 training rows" in caplog.text
    accuracy = wenlei.evaluate(model, samples.generate_single_label_rows(90, seed=2)).to_dict()["accuracy"]
    assert min(accuracy, model.manifest.scores["accuracy"]) > 0.8


def test_frozen_encoder_is_unchanged_by_sufficient_time(encoder, clock):
    rows = samples.generate_single_label_rows(200)
    limited, unlimited = (wenlei.train(rows, "bert", encoder=encoder, freeze="all", time=time) for time in (500, None))
    texts = samples.get_column(samples.generate_single_label_rows(20, seed=1))
    np.testing.assert_array_equal(limited.predict_proba(texts), unlimited.predict_proba(texts))
    assert limited.manifest.training_rows == limited.manifest.held_out_rows == 200


def test_frozen_encoder_learns_every_class_when_time_has_expired(encoder, clock):
    rows = [*samples.generate_single_label_rows(900), {"text": "今天昨晚消息", "label": "rare"}]
    model = wenlei.train(rows, "bert", encoder=encoder, freeze="all", time=0.1, class_weight="balanced")
    assert model.manifest.training_rows < 200
    assert not model.manifest.settings["int8"]
    assert model.classes_[model.compute_logits(["今天昨晚消息"]).logits.argmax()] == "rare"


def test_auto_compares_models_on_rows_that_frozen_encoder_scored(encoder, clock, monkeypatch):
    monkeypatch.setattr("wenlei.model_selection.search._EARLY_STOP_SCORE", 2)
    model = wenlei.train(sort_by_label(samples.generate_single_label_rows(900)), "auto", encoder=encoder, time=60)
    assert "frozen" in model.manifest.trials[1].name
    assert min(trial.score for trial in model.manifest.trials) > 0.8


@pytest.mark.parametrize(("student", "settings"), [("ngram", []), ("textcnn", ["--set", "epochs=30"])])
def test_distill_meets_time_limit(student, settings, teacher, clock, cli, tmp_path):
    teacher.save(tmp_path / "teacher")
    train_path, dev_path = (
        samples.write_jsonl(tmp_path / f"{seed}.jsonl", samples.generate_single_label_rows(600, seed=seed))
        for seed in (1, 2)
    )
    options = ["--teacher", tmp_path / "teacher", "--dev", dev_path, "--model", student, "--time", "60s", "--json"]
    result = cli("distill", train_path, "-o", tmp_path / "student", *options, *settings)
    assert 30 < clock.elapsed <= 60
    assert "the teachers scored only" in result.stderr
    assert min(result.json[key] for key in ("accuracy", "teacher_accuracy", "plain_student_accuracy")) > 0.8


def test_distill_scores_unlabelled_texts_first(teacher, clock):
    unlabelled = samples.get_column(samples.generate_single_label_rows(100, seed=3))
    options = {"dev": samples.generate_single_label_rows(30, seed=2), "unlabelled": unlabelled, "time": 30}
    student = wenlei.distill(samples.generate_single_label_rows(600, seed=1), teacher, "ngram", **options)
    assert clock.elapsed <= 30
    assert student.has_seen(unlabelled).all()
