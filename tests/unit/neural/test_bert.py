import json
from pathlib import Path

import numpy as np
import pytest
import samples
import torch
import transformers
from encoders import MODEL_TYPES, create_tiny_encoder

import wenlei
from wenlei.inference.neural_predictor import NeuralPredictor
from wenlei.neural.architectures.bert import Bert
from wenlei.neural.architectures.longformer import Longformer, LongformerSettings, convert_to_longformer
from wenlei.neural.pretrained.loading import load_backbone
from wenlei.neural.torch_backend import TorchBackend

ROWS = samples.generate_single_label_rows(60)
TEXTS = ["足球", "股票银行" * 9, "a chip, 芯片" * 3, ""]
FAST_SETTINGS = {"epochs": 1, "bf16": False}


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return create_tiny_encoder(tmp_path_factory.mktemp("bert"), layers=3)


def build_inputs(lengths, vocabulary_size=100):
    torch.manual_seed(0)
    tokens = torch.randint(5, vocabulary_size, (len(lengths), max(lengths)))
    return torch.stack([tokens, torch.zeros_like(tokens)], 2), torch.tensor(lengths)


def build_network(directory, network_class=Bert, **settings):
    return network_class.create(network_class.Settings(encoder=directory, **{"pooling": "cls"} | settings), None).eval()


def compute_features(network, ids, lengths):
    return network.encode(network.embed(ids), ids, lengths)


@pytest.mark.parametrize("model_type", MODEL_TYPES)
def test_exported_model_matches_torch(model_type, tmp_path):
    model = wenlei.train(ROWS, "bert", encoder=create_tiny_encoder(tmp_path, model_type), **FAST_SETTINGS)
    assert ("pieces.onnx" in model.files) == (model_type != "xlnet")
    torch_predictor = NeuralPredictor(model.artifact, TorchBackend.from_artifact(model.artifact))
    unbatched = np.concatenate([torch_predictor.compute_logits([text], None).logits for text in TEXTS])
    np.testing.assert_allclose(model.compute_logits(TEXTS).logits, unbatched, atol=1e-4)


@pytest.mark.parametrize("model_type", ["bert", "roberta", "longformer"])
def test_bert_forward_matches_transformers(model_type, tmp_path):
    directory, (ids, lengths) = create_tiny_encoder(tmp_path, model_type), build_inputs([23, 3, 16])
    ids[:, 9:, 1] = 1
    attention_mask = torch.arange(23) < lengths[:, None]
    inputs = (
        {"global_attention_mask": (torch.arange(23) == 0).expand(3, -1).long()} if model_type == "longformer" else {}
    )
    expected = transformers.AutoModel.from_pretrained(directory)(
        input_ids=ids[..., 0], attention_mask=attention_mask.long(), token_type_ids=ids[..., 1], **inputs
    ).last_hidden_state
    network = build_network(directory)
    torch.testing.assert_close(
        network.compute_hidden_states(network.embed(ids), ids, lengths)[-1][attention_mask],
        expected[attention_mask],
        atol=1e-5,
        rtol=0,
    )
    torch.testing.assert_close(compute_features(network, ids, lengths), expected[:, 0], atol=1e-5, rtol=0)


@pytest.mark.parametrize("model_type", ["bert", "roberta"])
def test_converted_longformer_matches_source_on_short_input(model_type, tmp_path):
    directory, inputs = create_tiny_encoder(tmp_path, model_type), build_inputs([8, 5])
    longformer = build_network(directory, Longformer, max_length=200, window=16, pooling="mean")
    torch.testing.assert_close(
        compute_features(longformer, *inputs), compute_features(build_network(directory, pooling="mean"), *inputs)
    )
    assert compute_features(longformer, *build_inputs([200])).isfinite().all()


def test_longformer_limits_attention_to_window_and_cls(tmp_path):
    backbone = convert_to_longformer(
        load_backbone(Path(create_tiny_encoder(tmp_path, layers=1))), max_length=100, window_size=8
    )
    network, (ids, lengths) = Longformer(LongformerSettings(pooling="cls"), backbone).eval(), build_inputs([40])
    edited = ids.clone()
    edited[0, 20, 0] = 4
    before, after = (network.compute_hidden_states(network.embed(x), x, lengths)[-1][0] for x in (ids, edited))
    assert ((before - after).abs().amax(1) > 1e-6).nonzero().ravel().tolist() == [0, *range(16, 25)]


def test_xlnet_pools_last_token(tmp_path, monkeypatch):
    directory, (ids, lengths) = create_tiny_encoder(tmp_path, "xlnet"), build_inputs([12, 5])
    network, source = build_network(directory), transformers.AutoModel.from_pretrained(directory)
    unbatched = [
        source(ids[row : row + 1, :size, 0], token_type_ids=ids[:1, :size, 1]) for row, size in enumerate(lengths)
    ]
    expected = torch.cat([output.last_hidden_state[:, -1] for output in unbatched])
    torch.testing.assert_close(compute_features(network, ids, lengths), expected, atol=1e-5, rtol=0)


def test_xlnet_attends_to_earlier_segments(tmp_path, monkeypatch):
    network, (ids, lengths) = build_network(create_tiny_encoder(tmp_path, "xlnet")), build_inputs([12, 5])
    expected = compute_features(network, ids, lengths)
    monkeypatch.setattr("wenlei.neural.architectures.bert._XLNET_SEGMENT_LENGTH", 6)
    edited = ids.clone()
    edited[0, 2, 0] = 4
    assert (compute_features(network, ids, lengths) - compute_features(network, edited, lengths))[0].abs().max() > 1e-5
    torch.testing.assert_close(compute_features(network, ids, lengths)[1], expected[1], atol=1e-5, rtol=0)


@pytest.mark.parametrize("settings", [{"pool_layers": 4}, {"layers": 4}, {"freeze": 4}, {"max_length": 65}])
def test_train_rejects_settings_beyond_encoder_limits(encoder, settings):
    with pytest.raises(wenlei.WenleiError, match=next(iter(settings))):
        wenlei.train(ROWS, "bert", encoder=encoder, **settings)


def test_train_updates_only_unfrozen_layers_of_truncated_encoder(encoder):
    model = wenlei.train(ROWS, "bert", encoder=encoder, layers=2, freeze=1, pooling="pooler-cls", **FAST_SETTINGS)
    trained = TorchBackend.from_artifact(model.artifact).model.cpu().network.backbone
    source = transformers.AutoModel.from_pretrained(encoder)
    changed = {name for name, weight in trained.named_parameters() if not weight.equal(source.get_parameter(name))}
    assert len(trained.encoder.layer) == 2
    assert changed
    assert all(".layer.1." in name for name in changed)


@pytest.mark.cpu
def test_forked_child_replaces_fork_unsafe_backend(encoder, monkeypatch):
    model = wenlei.train(ROWS, "bert", encoder=encoder, **FAST_SETTINGS)
    parent_backend, expected = model.predictor.backend, model.predict_proba(["足球冠军"])
    parent_backend.is_fork_safe = False
    assert model.predictor.backend is parent_backend
    monkeypatch.setattr("os.getpid", lambda: -1)
    assert model.predictor.backend is not parent_backend
    np.testing.assert_array_equal(model.predict_proba(["足球冠军"]), expected)


def test_layer_decay_scales_learning_rate_by_depth(encoder):
    network = build_network(encoder, layer_decay=0.5)
    names = [f"backbone.encoder.layer.{layer}.output.dense.weight" for layer in range(3)]
    factors = [network.get_learning_rate_factor(name) for name in ["backbone.embeddings.LayerNorm.bias", *names]]
    assert factors == [0.125, 0.25, 0.5, 1]


def test_gradual_freezing_leaves_only_last_layer_trainable(encoder):
    network = build_network(encoder, freeze_gradually=True)
    names = [f"backbone.encoder.layer.{layer}.output.dense.weight" for layer in range(3)]
    network.set_training_progress(0.99)
    assert [network.get_parameter(name).requires_grad for name in names] == [False, False, True]


@pytest.mark.parametrize("name", ["bert", "bert-han"])
@pytest.mark.cpu
def test_frozen_encoder_encodes_each_row_once(name, tmp_path, monkeypatch):
    original_encode, batch_sizes = Bert.encode, []
    monkeypatch.setattr(
        Bert, "encode", lambda self, x, *rest: batch_sizes.append(len(x)) or original_encode(self, x, *rest)
    )
    model = wenlei.train(
        samples.generate_single_label_rows(),
        name,
        encoder=create_tiny_encoder(tmp_path, width=96),
        freeze="all",
        epochs=40,
    )
    assert 120 <= sum(batch_sizes) < 150  # The export encodes a few more rows.
    assert model.manifest.scores["accuracy"] > 0.8


def test_pair_model_distinguishes_segments(encoder):
    settings = {"learning_rate": 3e-3, "tune_embeddings": True, "epochs": 15, "dropout": 0}
    model = wenlei.train(
        samples.generate_pair_rows(300), "bert", encoder=encoder, pair_column="pair", layers=1, **settings
    )
    assert model.predict([("足球冠军教练", "股票银行利率"), ("股票银行利率", "足球冠军教练")]) == ["财经", "体育"]
    assert model.predictor.pipeline(["足球"], ["股"]).ids[:, 1].tolist() == [0, 0, 0, 0, 1, 1]
    with pytest.raises(wenlei.WenleiError, match="second text"):
        model.predict(["足球"])


def test_legacy_checkpoint_matches_current_layout(encoder, tmp_path):
    directory = tmp_path / "chinese-roberta-wwm"
    directory.mkdir()
    source = transformers.AutoModel.from_pretrained(encoder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(encoder)
    weights = {
        f"bert.{name}".replace("Norm.weight", "Norm.gamma"): value for name, value in source.state_dict().items()
    }
    torch.save(weights, directory / "pytorch_model.bin")
    config = {key: value for key, value in source.config.to_dict().items() if key != "model_type"}
    (directory / "config.json").write_text(json.dumps(config))
    (directory / "vocab.txt").write_text("\n".join(tokenizer.convert_ids_to_tokens(range(len(tokenizer)))), "utf-8")
    old, new = (wenlei.train(ROWS, "bert", encoder=str(path), **FAST_SETTINGS) for path in (directory, encoder))
    np.testing.assert_allclose(old.predict_proba(TEXTS), new.predict_proba(TEXTS), atol=1e-6)
    token_encoder = new.predictor.pipeline.token_encoder
    assert token_encoder.unknown_id not in token_encoder(["NBA“足球”—ＯＫ…‘x’"]).ids[:, 0]


def test_train_never_runs_checkpoint_code(tmp_path):
    directory = create_tiny_encoder(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    config |= {"model_type": "custom", "auto_map": {"AutoConfig": "own.Config", "AutoModel": "own.Model"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(wenlei.WenleiError, match="requires custom code"):
        wenlei.train(ROWS, "bert", encoder=directory)
    assert not (tmp_path / "ran").exists()


@pytest.mark.hub
@pytest.mark.parametrize(
    "name",
    [
        "google-bert/bert-base-chinese",
        "FacebookAI/roberta-base",
        "albert/albert-base-v2",
        "distilbert/distilbert-base-uncased",
    ],
)
def test_hub_checkpoint_learns_sample_task(name):
    language = "zh" if "chinese" in name else "en"
    model = wenlei.train(samples.generate_single_label_rows(100, language), "bert", encoder=name, layers=2, epochs=4)
    assert "pieces.onnx" in model.files
    assert wenlei.evaluate(model, samples.generate_single_label_rows(60, language, seed=1)).to_dict()["accuracy"] > 0.9
    token_encoder = model.predictor.pipeline.token_encoder
    assert token_encoder.unknown_id not in token_encoder(["NBA ‘Finals’ — 2024…"]).ids[:, 0]


def test_linear_probe_retains_class_absent_from_new_rows(tmp_path):
    first = wenlei.train(
        samples.generate_single_label_rows(), encoder=create_tiny_encoder(tmp_path, width=96), freeze="all"
    )
    rows = samples.generate_single_label_rows(90, seed=1)
    continued = wenlei.train([row for row in rows if row["label"] != "体育"], start_from=first)
    assert continued.predict(samples.get_column(rows[::3])).count("体育") >= 20


def test_train_logs_truncated_pairs(encoder, caplog):
    rows = [row | {"pair": row["pair"] * 9} for row in samples.generate_pair_rows(20)]
    wenlei.train(
        rows,
        encoder=encoder,
        pair_column="pair",
        dev=samples.generate_pair_rows(5, seed=1),
        long="head",
        **FAST_SETTINGS,
    )
    assert "20 of 20 pairs have a truncated second text" in caplog.text
