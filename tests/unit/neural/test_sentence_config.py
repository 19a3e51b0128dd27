import numpy as np
import pytest
import samples
import transformers
from encoders import create_tiny_decoder, create_tiny_encoder, write_sentence_config

import wenlei
from wenlei.neural.pretrained.sentence_config import read_sentence_config

ROWS = samples.generate_single_label_rows(30, "en")
PROMPTS = {"query": "query: ", "passage": "passage: "}


@pytest.mark.parametrize(
    ("pooling_config", "expected"),
    [
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, "cls"),
        ({"pooling_mode_cls_token": False, "pooling_mode_mean_tokens": True}, "mean"),
        ({"pooling_mode_max_tokens": True}, "max"),
        ({"pooling_mode_lasttoken": True}, "last"),
        ({"pooling_mode": "lasttoken"}, "last"),
        ({"pooling_mode": ["cls"]}, "cls"),
    ],
)
def test_read_sentence_config_returns_pooling_mode(pooling_config, expected, tmp_path):
    write_sentence_config(tmp_path, pooling_config)
    assert read_sentence_config(tmp_path) == (expected, "")


@pytest.mark.parametrize(
    ("prompt_config", "expected"),
    [
        ({"prompts": PROMPTS, "default_prompt_name": None}, ""),
        ({"prompts": PROMPTS, "default_prompt_name": "passage"}, "passage: "),
        ({"prompts": PROMPTS | {"Classification": "classify: "}, "default_prompt_name": "query"}, "classify: "),
    ],
)
def test_read_sentence_config_selects_prompt(prompt_config, expected, tmp_path):
    write_sentence_config(tmp_path, {}, **prompt_config)
    assert read_sentence_config(tmp_path).prompt == expected


@pytest.mark.parametrize(("pooling_mode", "token_index"), [("cls", 0), ("lasttoken", -1)])
def test_saved_model_applies_pooling_and_prompt(pooling_mode, token_index, tmp_path):
    directory = tmp_path / "encoder"
    create_tiny_encoder(directory) if pooling_mode == "cls" else create_tiny_decoder(directory, "gpt2")
    write_sentence_config(directory, {"pooling_mode": pooling_mode}, prompts=PROMPTS, default_prompt_name="query")
    wenlei.train(ROWS, "bert", encoder=str(directory), freeze="all", int8=False, output=tmp_path / "model")
    text = ROWS[0]["text"]
    input_ids = transformers.AutoTokenizer.from_pretrained(directory)(f"query: {text}", return_tensors="pt").input_ids
    expected = transformers.AutoModel.from_pretrained(directory)(input_ids).last_hidden_state[:, token_index]
    predictor = wenlei.load(tmp_path / "model").predictor
    np.testing.assert_allclose(predictor.encode_chunks(predictor.pipeline([text])), expected.detach(), atol=1e-4)
    spans = predictor.pipeline.token_encoder([text, ""], True).spans
    assert "".join(text[start:end] for start, end in spans).replace(" ", "") == text.replace(" ", "")


def test_train_refuses_prompt_longer_than_max_length(tmp_path):
    with pytest.raises(wenlei.WenleiError, match="`prompt` leaves no tokens"):
        wenlei.train(ROWS, "bert", encoder=create_tiny_encoder(tmp_path), prompt="classify this text: ", max_length=8)


def test_pretrain_preserves_pooling_and_prompt(tmp_path):
    source_directory, output_directory = tmp_path / "source", tmp_path / "output"
    encoder = create_tiny_encoder(source_directory, layers=1)
    write_sentence_config(source_directory, {"pooling_mode": "max"}, prompts=PROMPTS, default_prompt_name="query")
    corpus = samples.write_jsonl(tmp_path / "corpus.jsonl", ROWS)
    wenlei.pretrain(corpus, encoder=encoder, output=output_directory, epochs=1)
    assert read_sentence_config(output_directory) == ("max", "query: ")
