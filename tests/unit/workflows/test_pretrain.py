import signal

import numpy as np
import pytest
import samples
import tokenizers
import torch
import transformers
from encoders import create_tiny_encoder

import wenlei
from wenlei.neural.objectives.pretraining_corpus import IGNORE_INDEX, IS_NEXT, NOT_NEXT, TokenizedCorpus, TokenMasker
from wenlei.neural.torch_backend import TorchBackend
from wenlei.neural.training.trainer import Trainer
from wenlei.text.subword_encoder import SubwordEncoder

TITLES = samples.get_column(samples.generate_single_label_rows(200))
DOCUMENTS = ["。".join(TITLES[start : start + 12 : 3]) for start in range(60)]


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return create_tiny_encoder(tmp_path_factory.mktemp("encoder"))


def tokenize_corpus(texts, encoder):
    return TokenizedCorpus(
        texts,
        SubwordEncoder.from_tokenizer(tokenizers.Tokenizer.from_file(f"{encoder}/tokenizer.json"), 1, True),
        64,
        True,
    )


def test_mask_tokens_masks_whole_words_in_bert_proportions():
    rng, masker, counts = np.random.default_rng(0), TokenMasker(4, np.arange(5, 5000)), np.zeros(4)
    for _ in range(1000):
        words = np.concatenate([[-1], np.repeat(np.arange(100), rng.integers(1, 4, 100))[:100], [-1]])
        tokens = rng.integers(5, 5000, 102)
        input_ids, target_ids = masker.mask_tokens(tokens, words, rng)
        is_predicted = target_ids != IGNORE_INDEX
        assert not set(words[is_predicted]) & {-1, *words[~is_predicted]}
        assert (input_ids == tokens)[~is_predicted].all() and (target_ids == tokens)[is_predicted].all()
        counts += [
            is_predicted.sum(),
            (input_ids == 4).sum(),
            ((input_ids != 4) & (input_ids != tokens)).sum(),
            (input_ids == target_ids).sum(),
        ]
    assert counts[0] / 1e5 == pytest.approx(0.15, abs=0.005)
    np.testing.assert_allclose(counts[1:] / counts[0], [0.8, 0.1, 0.1], atol=0.015)
    assert (masker.mask_tokens(tokens[:3], np.array([-1, 0, -1]), rng)[1] != IGNORE_INDEX).tolist() == [
        False,
        True,
        False,
    ]


def test_corpus_segments_chinese_words(encoder):
    words = tokenize_corpus(["今天足球联赛", "chip芯片"], encoder).word_ids
    assert np.unique(words, return_counts=True)[1].tolist() == [2, 4, 4, 2]


def test_negative_segment_comes_from_another_document(encoder):
    corpus, rng = tokenize_corpus(DOCUMENTS, encoder), np.random.default_rng(0)
    document = np.repeat(range(60), list(map(len, DOCUMENTS)))
    segment_pairs = [corpus.sample_segment_pair(pack, rng) for pack in range(60) for _ in range(10)]
    for first, second, next_sentence_label in segment_pairs:
        assert (
            second[0] == first[-1] + 1 if next_sentence_label == IS_NEXT else document[second[0]] != document[first[0]]
        )
    assert np.mean([next_sentence_label == NOT_NEXT for *_, next_sentence_label in segment_pairs]) == pytest.approx(
        0.5, abs=0.06
    )


@pytest.mark.parametrize("kind", ["bert", "roberta", "albert", "distilbert", "electra", "modernbert"])
def test_pretrain_lowers_loss_and_saves_loadable_checkpoint(kind, tmp_path):
    source, output = create_tiny_encoder(tmp_path / "source", kind), tmp_path / "adapted"
    result = wenlei.pretrain(DOCUMENTS, encoder=source, output=output, learning_rate=3e-3, epochs=4)
    assert result.settings["next_sentence"]
    assert result.after["corpus dev_loss"] < result.before["corpus dev_loss"] - 0.3
    adapted = transformers.AutoModelForMaskedLM.from_pretrained(output)
    assert adapted.get_output_embeddings().weight is adapted.get_input_embeddings().weight
    inputs = transformers.AutoTokenizer.from_pretrained(output)("足球冠军[MASK]", return_tensors="pt")
    assert adapted(inputs.input_ids).logits[0, -2].argmax() > 100  # a Chinese character


def test_classifier_starts_from_adapted_encoder_and_original_pooler(encoder, tmp_path, cli):
    (tmp_path / "titles.txt").write_text("\n".join(TITLES), encoding="utf-8")
    command = [
        "pretrain",
        tmp_path / "titles.txt",
        "--encoder",
        encoder,
        "-o",
        tmp_path / "adapted",
        "--set",
        "epochs=1",
    ]
    assert not cli(*command, "--json").json["settings"]["next_sentence"]
    assert "--overwrite" in cli(*command).stderr
    assert "single sentence" in cli(*command, "--overwrite", "--set", "next_sentence=true").stderr
    model = wenlei.train(
        samples.generate_single_label_rows(30), encoder=str(tmp_path / "adapted"), freeze="all", pooling="pooler"
    )
    network = TorchBackend.from_artifact(model.artifact).model.cpu().network
    source, adapted = (
        transformers.AutoModel.from_pretrained(directory) for directory in (encoder, tmp_path / "adapted")
    )
    assert all(weight.equal(adapted.get_parameter(name)) for name, weight in network.backbone.named_parameters())
    assert not adapted.embeddings.word_embeddings.weight.equal(source.embeddings.word_embeddings.weight)
    assert network.pooler.weight.equal(source.pooler.dense.weight)


def test_pretrain_resumes_to_identical_weights(encoder, tmp_path, monkeypatch):
    wenlei.pretrain(TITLES, encoder=encoder, output=tmp_path / "whole", epochs=1)
    with monkeypatch.context() as patch:
        step = Trainer._run_step
        patch.setattr(
            Trainer, "_run_step", lambda self: step(self) or self.state.step != 3 or signal.raise_signal(signal.SIGINT)
        )
        wenlei.pretrain(TITLES, encoder=encoder, output=tmp_path / "cut", epochs=1)
    wenlei.pretrain(TITLES, encoder=encoder, output=tmp_path / "cut", epochs=1, resume=True)
    assert len({(tmp_path / name / "model.safetensors").read_bytes() for name in ("whole", "cut")}) == 1


def test_pretrain_shares_encoder_between_task_heads(encoder, tmp_path, monkeypatch):
    sampled_task_indices, step = [], Trainer._run_step

    def run_checked_step(self):
        kind = self.objective.task_indices[self.batches[self.state.step][0]]
        parts = [self.model.network.backbone.encoder, *(head.output for head in self.model.heads)]
        before = [torch.nn.utils.parameters_to_vector(part.parameters()) for part in parts]
        step(self)
        is_updated = [
            not old.equal(torch.nn.utils.parameters_to_vector(part.parameters()))
            for old, part in zip(before, parts, strict=True)
        ]
        assert is_updated == [True, kind == 0, kind == 1]
        sampled_task_indices.extend([kind] * len(self.batches[self.state.step - 1]))

    monkeypatch.setattr(Trainer, "_run_step", run_checked_step)
    tasks = [samples.generate_multi_label_rows(100), samples.generate_single_label_rows(900)]
    result = wenlei.pretrain(tasks=tasks, encoder=encoder, output=tmp_path / "shared", learning_rate=3e-3, epochs=5)
    assert np.mean(sampled_task_indices) == pytest.approx(0.75, abs=0.02)
    assert result.after["task 2 dev_score"] > 0.9 > result.before["task 2 dev_score"]


def test_pretrain_refuses_to_overwrite_foreign_directory(encoder):
    with pytest.raises(wenlei.WenleiError, match="did not write"):
        wenlei.pretrain(TITLES, encoder=encoder, output=encoder, overwrite=True)
