import logging
import sys

import numpy as np
import pytest
import samples
import torch
from encoders import create_tiny_encoder

import wenlei
from wenlei.model_selection import ensemble_builder, search
from wenlei.model_selection.ensemble_builder import Candidate


@pytest.fixture(scope="module")
def encoder(tmp_path_factory, generate_keyword_rows):
    return create_tiny_encoder(
        tmp_path_factory.mktemp("encoder"), texts=samples.get_column(generate_keyword_rows(3000, 0)), layers=1
    )


def list_trial_names(model):
    return [trial.name.partition(" ")[0] for trial in model.manifest.trials]


def test_auto_stops_early_at_near_perfect_score(tmp_path, cli):
    result = cli(
        "train",
        samples.write_jsonl(tmp_path / "data.jsonl", samples.generate_single_label_rows()),
        "-o",
        tmp_path / "model",
    )
    assert "Stopped the search" in result.stderr
    assert "Texts per second" in result.stdout
    texts = samples.get_column(samples.generate_single_label_rows(20, seed=1))
    expected = wenlei.train(samples.generate_single_label_rows(), "ngram").predict_proba(texts)
    np.testing.assert_array_equal(wenlei.load(tmp_path / "model").predict_proba(texts), expected)


def test_auto_skips_neural_models_without_torch(generate_keyword_rows, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.delitem(sys.modules, "wenlei.neural.devices", raising=False)
    assert wenlei.train(generate_keyword_rows(200, 0)).manifest.model == "ngram"
    assert "Skipped" in caplog.text
    assert "[train]" in caplog.text


def test_auto_skips_missing_encoder(generate_keyword_rows, tmp_path, caplog):
    assert list_trial_names(wenlei.train(generate_keyword_rows(200, 0), "auto", encoder=str(tmp_path / "none"))) == [
        "ngram"
    ]
    assert "There is no directory" in caplog.text


def test_auto_skips_encoder_when_time_limit_is_short(generate_keyword_rows, caplog):
    caplog.set_level(logging.INFO, "wenlei")
    assert list_trial_names(wenlei.train(generate_keyword_rows(200, 0), time=5)) == ["ngram"]
    assert "too little of `time` remains" in caplog.text


@pytest.mark.parametrize(
    "allocate",
    [lambda: np.empty(2**60, np.uint8), lambda: torch.empty(2**60, dtype=torch.uint8)],
    ids=["numpy", "torch"],
)
def test_auto_continues_after_out_of_memory_error(allocate, generate_keyword_rows, monkeypatch, caplog):
    monkeypatch.setattr(search._ModelSearch, "fit_encoder", lambda self: allocate())
    assert list_trial_names(wenlei.train(generate_keyword_rows(200, 0))) == ["ngram"]
    assert "Skipped the encoders" in caplog.text


def test_auto_propagates_other_runtime_errors(generate_keyword_rows, monkeypatch):
    monkeypatch.setattr(search._ModelSearch, "fit_encoder", lambda self: torch.ones(2) @ torch.ones(3))
    with pytest.raises(RuntimeError, match="inconsistent tensor size"):
        wenlei.train(generate_keyword_rows(200, 0))


@pytest.mark.parametrize(
    ("fast_loss", "min_speed", "expected"),
    [
        (0.4, 0, "fast"),
        (0.509, 0, "fast"),
        (0.511, 0, "slow"),
        (0.9, 10, "slow"),
        (0.9, 11, "fast"),
        (0.9, 101, "fast"),
    ],
)
def test_select_best_candidate_prefers_speed_within_loss_margin(fast_loss, min_speed, expected):
    candidates = [Candidate("slow", speed=10, loss=0.5, score=1), Candidate("fast", speed=100, loss=fast_loss, score=0)]
    assert search.select_best_candidate(candidates, min_speed).model == expected


def test_select_best_candidate_measures_margin_among_eligible_candidates():
    candidates = [Candidate("too slow", 1, 0.1, 0), Candidate("slow", 10, 0.5, 0), Candidate("fast", 100, 0.6, 0)]
    assert search.select_best_candidate(candidates, min_speed=5).model == "slow"


@pytest.mark.parametrize(("row_count", "combined_names"), [(200, ["ensemble"]), (1100, ["ensemble", "cascade"])])
def test_auto_recipe_reproduces_combined_model(
    row_count, combined_names, generate_keyword_rows, encoder, tmp_path, monkeypatch
):
    monkeypatch.setattr(search, "select_best_candidate", lambda candidates, min_speed: candidates[-1])
    monkeypatch.setattr(search, "_EARLY_STOP_SCORE", 2)
    data, texts = generate_keyword_rows(row_count, 0), samples.get_column(generate_keyword_rows(50, 1))
    model = wenlei.train(data, "auto", encoder=encoder, output=tmp_path / "model")
    assert list_trial_names(model) == ["ngram", "bert", *combined_names]
    assert ("frozen" in model.manifest.trials[1].name) == (row_count == 200)
    assert model.manifest.model == combined_names[-1]
    reproduced = wenlei.train(data, config=tmp_path / "model" / "recipe.toml")
    np.testing.assert_array_equal(reproduced.predict_proba(texts), wenlei.load(tmp_path / "model").predict_proba(texts))
    wenlei.evaluate(model, generate_keyword_rows(20, 1), report=tmp_path / "report.html")
    assert "Texts per second" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_auto_fits_networks_when_no_encoder_is_affordable(generate_keyword_rows, monkeypatch):
    monkeypatch.setattr(search, "plan_encoder", lambda *_: None)
    monkeypatch.setattr(search, "_EARLY_STOP_SCORE", 2)
    monkeypatch.setattr("wenlei.neural.training.trainer.plan_steps", lambda *_: [np.arange(16)] * 2)
    assert list_trial_names(wenlei.train(generate_keyword_rows(1100, 0)))[:4] == ["ngram", "dpcnn", "rcnn", "textcnn"]


def test_auto_excludes_models_below_min_speed(generate_keyword_rows, encoder, monkeypatch):
    # The encoder is the slower model, and ngram the less accurate one.
    def evaluate_member(self, member):
        is_encoder = member.model.manifest.model == "bert"
        return Candidate(member.model, member.speed, loss=0.01 if is_encoder else 100, score=0)

    monkeypatch.setattr(ensemble_builder.EnsembleBuilder, "evaluate_member", evaluate_member)
    monkeypatch.setattr(ensemble_builder, "measure_speed", lambda model, _: 9 if model.manifest.model == "bert" else 99)
    model = wenlei.train(generate_keyword_rows(200, 0), "auto", encoder=encoder, min_speed=10)
    assert list_trial_names(model) == ["ngram", "bert", "ensemble"]
    assert model.manifest.model == "ngram"


def test_auto_uses_encoder_for_pairs(encoder):
    assert (
        wenlei.train(samples.generate_pair_rows(30), "auto", encoder=encoder, pair_column="pair").manifest.model
        == "bert"
    )
