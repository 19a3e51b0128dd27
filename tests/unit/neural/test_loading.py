import json
import re

import numpy as np
import pytest
import safetensors.torch
import samples
import sentencepiece
import torch
import transformers
from encoders import create_tiny_decoder, create_tiny_encoder

import wenlei
from wenlei.neural.architectures.bert import Bert
from wenlei.neural.architectures.encoder_settings import BertSettings
from wenlei.neural.pretrained.loading import compute_max_length, load_backbone, load_config, load_tokenizer
from wenlei.text.pipeline import TextPipeline

ROWS = samples.generate_single_label_rows(30, "en")
TEXTS = ["the goal", "a bank, a stock and a chip", "芯片"]
FAST_SETTINGS = {"epochs": 1, "int8": False}


def compute_features(model, texts):
    return model.predictor.encode_chunks(model.predictor.pipeline(texts))


@pytest.mark.parametrize(
    "model_type", ["data2vec-text", "xlm-roberta-xl", "roberta-prelayernorm", "mpnet", "camembert", "modernbert"]
)
def test_backbone_matches_transformers_at_max_length(model_type, tmp_path):
    directory = create_tiny_encoder(tmp_path, model_type)
    max_length = compute_max_length(load_config(tmp_path))
    ids = torch.zeros(1, max_length + 1, 2, dtype=torch.long)
    ids[..., 0] = torch.arange(5, max_length + 6)
    reference = transformers.AutoModel.from_pretrained(directory)
    if model_type != "modernbert":  # Rotary embeddings have no table to overflow.
        with pytest.raises((IndexError, RuntimeError)):
            reference(ids[..., 0])
    ids = ids[:, :max_length]
    network = Bert.create(BertSettings(encoder=directory, pooling="cls"), None).eval()
    actual = network.compute_hidden_states(network.embed(ids), ids, torch.tensor([max_length]))[-1]
    torch.testing.assert_close(actual, reference(ids[..., 0]).last_hidden_state, atol=1e-5, rtol=0)


@pytest.mark.parametrize("model_type", ["gpt2", "qwen2", "qwen3"])
def test_decoder_pools_last_token(model_type, tmp_path):
    directory = create_tiny_decoder(tmp_path, model_type)
    model = wenlei.train(ROWS, "bert", encoder=directory, freeze="all", **FAST_SETTINGS)
    assert "pieces.onnx" in model.files
    tokenizer, reference = load_tokenizer(tmp_path), transformers.AutoModel.from_pretrained(directory)
    token_ids = [*tokenizer(TEXTS).input_ids, [tokenizer.eos_token_id]]
    expected = [reference(torch.tensor([ids])).last_hidden_state[0, -1].detach() for ids in token_ids]
    np.testing.assert_allclose(compute_features(model, [*TEXTS, ""]), np.stack(expected), atol=1e-4)
    assert np.isfinite(model.predict_proba([""])).all()


def test_decoder_separates_pair_with_end_token(tmp_path):
    directory = create_tiny_decoder(tmp_path, "gpt2")
    model = wenlei.train(
        samples.generate_pair_rows(20), "bert", encoder=directory, pair_column="pair", layers=1, **FAST_SETTINGS
    )
    expected = load_tokenizer(tmp_path)("a bank<|endoftext|>a goal").input_ids
    assert model.predictor.pipeline(["a bank"], ["a goal"]).ids[:, 0].tolist() == expected
    assert model.manifest.settings["pooling"] == "last"

    format_1_config = model.artifact.config["pipeline"] | {"lexicon": {"kind": "subwords", "unknown": -1}}
    expected.remove(0)
    assert TextPipeline.load(format_1_config, model.files)(["a bank"], ["a goal"]).ids[:, 0].tolist() == expected


def test_decoder_refuses_first_token_pooling(tmp_path):
    with pytest.raises(wenlei.WenleiError, match="pooling='last'"):
        wenlei.train(ROWS, "bert", encoder=create_tiny_decoder(tmp_path, "gpt2"), pooling="cls")


def test_freeze_applies_to_gpt2_layers(tmp_path):
    settings = BertSettings(encoder=create_tiny_decoder(tmp_path, "gpt2"), pooling="last", freeze=1)
    trainable = [
        name for name, weight in Bert.create(settings, None).backbone.named_parameters() if weight.requires_grad
    ]
    assert {re.match(r"h\.\d|\w+", name)[0] for name in trainable} == {"h.1", "ln_f"}


def edit_weights(directory, added=(), removed=()):
    weights = safetensors.torch.load((directory / "model.safetensors").read_bytes())
    weights = {key: weights[key] for key in weights.keys() - removed} | {key: torch.ones(127, 16) for key in added}
    safetensors.torch.save_file(weights, directory / "model.safetensors", {"format": "pt"})


def test_load_backbone_refuses_relative_key_weights(tmp_path):
    create_tiny_encoder(tmp_path, position_embedding_type="relative_key")
    edit_weights(tmp_path, added=["encoder.layer.0.attention.self.distance_embedding.weight"])
    with pytest.raises(wenlei.WenleiError, match=r"relative_key.*distance_embedding"):
        load_backbone(tmp_path)


def test_load_backbone_refuses_missing_weights(tmp_path):
    create_tiny_encoder(tmp_path, "modernbert")
    edit_weights(tmp_path, removed=["layers.1.attn.Wo.weight"])
    with pytest.raises(wenlei.WenleiError, match=r"layers\.1\.attn\.Wo\.weight is missing"):
        load_backbone(tmp_path)


def test_load_backbone_ignores_heads_and_constant_buffers(tmp_path):
    create_tiny_encoder(tmp_path)
    edit_weights(tmp_path, ["cls.predictions.bias", "embeddings.position_ids"], ["pooler.dense.weight"])
    assert len(load_backbone(tmp_path).encoder.layer) == 2


def test_sentencepiece_only_tokenizer_matches_sentencepiece(tmp_path):
    directory = create_tiny_encoder(tmp_path, "deberta-v2", type_vocab_size=0)
    for path in [*tmp_path.glob("tokenizer*"), *tmp_path.glob("vocab.txt")]:
        path.unlink()
    special_tokens = {"pad": "[PAD]", "bos": "[CLS]", "eos": "[SEP]", "unk": "[UNK]"}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(samples.get_column(ROWS)),
        model_prefix=str(tmp_path / "spm"),
        vocab_size=60,
        hard_vocab_limit=False,
        minloglevel=2,
        **{f"{name}_id": token_id for token_id, name in enumerate(special_tokens)},
        **{f"{name}_piece": token for name, token in special_tokens.items()},
    )
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"do_lower_case": False, "vocab_type": "spm"}))
    model = wenlei.train(ROWS, "bert", encoder=directory, **FAST_SETTINGS)
    text = ROWS[0]["text"]
    expected = sentencepiece.SentencePieceProcessor(str(tmp_path / "spm.model")).encode(text)
    assert model.predictor.pipeline([text]).ids[:, 0].tolist() == [1, *expected, 2]
    assert "pieces.onnx" in model.files
