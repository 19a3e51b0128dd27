import logging
import random

import numpy as np
import pytest
import samples
import torch
from encoders import create_tiny_encoder

import wenlei
from wenlei.errors import WenleiError
from wenlei.io.reader import read_dataset
from wenlei.model_selection import encoder_budget, search
from wenlei.model_selection.residual_cascade import build_residual_data
from wenlei.neural.devices import DeviceContext
from wenlei.neural.pretrained import bert_forward, hub
from wenlei.neural.pretrained.loading import load_backbone, load_config
from wenlei.registry import DEFAULT_ENCODERS
from wenlei.training.fit import RunOptions, fit_and_validate_model, parse_model_settings
from wenlei.training.training_data import TrainingData

pytestmark = pytest.mark.cpu

FILLERS = "天地玄黄宇宙洪荒"
TWO_CORE_FLOPS = 1.7e11


def generate_rows(row_count, seed):
    """In half of the rows a keyword is the label. In the others it is the XOR of two characters, which is nonlinear."""
    rng, rows = random.Random(seed), []
    for _ in range(row_count):
        fillers = "".join(rng.choices(FILLERS, k=rng.randint(4, 6)))
        first, last = rng.randrange(2), rng.randrange(2)
        if rng.random() < 0.5:
            rows.append({"text": "猫狗"[first] + fillers, "label": "ab"[first]})
        else:
            rows.append({"text": "东西"[first] + fillers + "南北"[last], "label": "ab"[first ^ last]})
    return rows


def build_data(rows, dev_rows=None):
    return TrainingData.from_dataset(read_dataset(rows), dev_rows and read_dataset(dev_rows))


TRAIN, DEV, TEST = generate_rows(1200, 0), generate_rows(300, 1), generate_rows(200, 2)
TRAIN.append({"text": "东" + FILLERS * 40 + "南", "label": "a"})  # Longer than one window.
TEXTS = samples.get_column(TEST)


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    directory = tmp_path_factory.mktemp("encoder")
    return create_tiny_encoder(directory, texts=samples.get_column(TRAIN), layers=2, width=128, positions=128)


def force_residual_encoder(monkeypatch):
    """A tiny encoder is otherwise fast enough for full fine-tuning."""
    plan = search.plan_residual_encoder
    monkeypatch.setattr(encoder_budget, "_FULL_FINE_TUNING_EPOCHS", np.inf)
    monkeypatch.setattr(search, "plan_residual_encoder", lambda *arguments: plan(*arguments) | {"learning_rate": 1e-3})


@pytest.fixture(scope="module")
def model_directory(encoder, tmp_path_factory):
    directory = tmp_path_factory.mktemp("cascade") / "model"
    with pytest.MonkeyPatch.context() as monkeypatch:
        force_residual_encoder(monkeypatch)
        wenlei.train(TRAIN, "auto", dev=DEV, encoder=encoder, output=directory)
    return directory


@pytest.fixture(scope="module")
def cascade(model_directory):
    return wenlei.load(model_directory)


def test_residual_cascade_corrects_ngram_errors(cascade):
    assert [trial.name for trial in cascade.manifest.trials] == ["ngram", "cascade"]
    assert wenlei.evaluate(cascade.predictor.members[0], TEST).to_dict()["accuracy"] < 0.85
    assert wenlei.evaluate(cascade, TEST).to_dict()["accuracy"] > 0.95


def test_residual_cascade_defers_only_uncertain_texts(cascade):
    _, exit_stages = cascade.predictor.route_texts(TEXTS, None)
    has_keyword = np.array([text[0] in "猫狗" for text in TEXTS])
    assert exit_stages[has_keyword].mean() < 0.1
    assert exit_stages[~has_keyword].mean() > 0.9
    assert cascade.predictor.members[1].predictor.backend.int8


def test_residual_cascade_validation_score_matches_saved_model(cascade):
    training_texts = set(samples.get_column(TRAIN))
    unseen_rows = [row for row in DEV if row["text"] not in training_texts]
    expected = wenlei.evaluate(cascade, unseen_rows).to_dict()["accuracy"]
    assert cascade.manifest.scores["accuracy"] == pytest.approx(expected, abs=0.005)


def test_residual_cascade_probabilities_are_independent_of_batch(cascade):
    single = np.concatenate([cascade.predict_proba([text]) for text in TEXTS[:20]])
    np.testing.assert_allclose(single, cascade.predict_proba(TEXTS)[:20], atol=5e-3)


def test_residual_encoder_reads_end_of_long_text(cascade):
    texts = [FILLERS * 40 + ending for ending in "南北"]
    first, second = cascade.predictor.members[1].compute_logits(texts).logits
    assert np.abs(first - second).max() > 1e-4


def test_residual_encoder_is_not_planned_for_long_texts():
    data = build_data([row | {"text": row["text"] * 30} for row in TRAIN])
    assert encoder_budget.plan_residual_encoder(data, TWO_CORE_FLOPS, 300) is None


def test_residual_cascade_recipe_reproduces_model(cascade, model_directory):
    reproduced = wenlei.train(TRAIN, dev=DEV, config=model_directory / "recipe.toml")
    np.testing.assert_allclose(reproduced.predict_proba(TEXTS), cascade.predict_proba(TEXTS), atol=1e-3)


def test_residual_cascade_recipe_rejects_multi_label_data(model_directory):
    with pytest.raises(WenleiError, match="residual_rows requires"):
        wenlei.train(samples.generate_multi_label_rows(), config=model_directory / "recipe.toml")


def test_residual_cascade_supports_incremental_training(cascade):
    updated = wenlei.train(generate_rows(600, 3), start_from=cascade)
    assert wenlei.evaluate(updated, TEST).to_dict()["accuracy"] > 0.9


def test_residual_encoder_uses_prefixes_when_time_runs_out(encoder, cascade, monkeypatch):
    force_residual_encoder(monkeypatch)
    monkeypatch.setattr("wenlei.neural.training.residual_encoder.split_deadline", lambda *_: 0.0)
    monkeypatch.setattr(search, "select_best_candidate", lambda candidates, min_speed: candidates[-1])
    manifest = wenlei.train(TRAIN, "auto", dev=generate_rows(900, 1), encoder=encoder).manifest
    training_count, validation_count = manifest.settings["residual_rows"]
    assert 32 <= training_count < 300
    assert manifest.held_out_rows < 600
    # The sample must keep the proportion of deferred rows.
    expected_fraction = cascade.manifest.settings["residual_rows"][1] / cascade.manifest.held_out_rows
    assert validation_count / manifest.held_out_rows == pytest.approx(expected_fraction, abs=0.1)


def test_auto_uses_substitute_when_default_encoder_cannot_be_downloaded(encoder, monkeypatch, caplog):
    def find_encoder(name):
        if name == DEFAULT_ENCODERS["chinese"]:
            raise WenleiError("The hub is unavailable.")

    recipes = []
    monkeypatch.setattr(hub, "find_encoder", find_encoder)
    monkeypatch.setattr(DeviceContext, "measure_flops", lambda self: TWO_CORE_FLOPS / 10)
    monkeypatch.setattr(search._ModelSearch, "_fit_residual_recipe", lambda self, _, recipe: recipes.append(recipe))
    with caplog.at_level(logging.WARNING, "wenlei"):
        wenlei.train(TRAIN, dev=DEV)
    assert [recipe["encoder"] for recipe in recipes] == ["google-bert/bert-base-multilingual-cased"]
    assert "The hub is unavailable." in caplog.text


def test_build_residual_data_orders_uncertain_rows_first():
    data, settings = build_data(TRAIN, DEV), parse_model_settings("ngram", {})
    first_stage = fit_and_validate_model(data, "ngram", settings, RunOptions())
    train = build_residual_data(data, first_stage, settings).data.train
    has_keyword = np.array([text[0] in "猫狗" for text in train.texts])
    assert sorted(train.texts) == sorted(data.train.texts)
    assert has_keyword[:300].mean() < 0.35 < 0.65 < has_keyword[-300:].mean()
    assert (train.base_logits.argmax(1) == train.targets)[has_keyword].all()


def test_plan_residual_encoder_spends_more_time_on_more_layers():
    data = build_data(generate_rows(20_000, 0))
    plans = [encoder_budget.plan_residual_encoder(data, TWO_CORE_FLOPS, seconds) for seconds in (2, 30, 150, 900, 9000)]
    assert plans[0] is None
    assert plans[-1] is None  # Full fine-tuning.
    shallow, frozen, deep = ((plan["layers"], plan["layers"] - plan["freeze"]) for plan in plans[1:-1])
    assert shallow[0] < deep[0] <= frozen[0]
    assert shallow[1] == frozen[1] < deep[1]


def test_plan_residual_encoder_skips_english():
    assert (
        encoder_budget.plan_residual_encoder(build_data(samples.generate_single_label_rows(3000, "en")), 1e10, 300)
        is None
    )


def test_compute_cls_state_equals_transformers_layer(encoder):
    backbone = load_backbone(hub.find_encoder(encoder), load_config(hub.find_encoder(encoder))).eval()
    layer, lengths = backbone.encoder.layer[0], torch.tensor([7, 3])
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(0)
        layer.attention.self.key.bias.normal_()
        layer.attention.self.value.bias.normal_()
        x = torch.randn(2, 7, 128)
        expected = torch.cat([layer(x[index : index + 1, :length])[:, 0] for index, length in enumerate(lengths)])
        actual = bert_forward.compute_cls_state(backbone, layer, x, lengths)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)
