import itertools
import random
import re

import numpy as np
import pytest
import samples
import torch
from encoders import create_tiny_encoder

import wenlei
from wenlei.data.dataset import Dataset, Span
from wenlei.neural.objectives.crf import compute_crf_loss
from wenlei.tasks.entity_decoding import build_transition_penalties, decode_viterbi

ENTITY_NAMES = {"sport": ["足球", "冠军联赛", "篮"], "device": ["iPhone15", "芯片"]}
SETTINGS = {"learning_rate": 5e-3, "tune_embeddings": True, "dropout": 0, "layers": 1}
QUESTION = "关于体育？"


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return create_tiny_encoder(tmp_path_factory.mktemp("encoder"), positions=32)


def generate_filler(rng, word_count):
    return "".join(rng.choices(samples.FILLERS["zh"], k=word_count))


def generate_sentence(rng, entity_count):
    text, spans = generate_filler(rng, rng.randint(0, 2)), []
    for label in rng.choices(list(ENTITY_NAMES), k=entity_count):
        name = rng.choice(ENTITY_NAMES[label])
        spans.append(Span(len(text), len(text + name), label))
        text += name + generate_filler(rng, rng.randint(1, 3))
    return text or "今天", spans


def generate_passage(rng, answer):
    prefix = generate_filler(rng, rng.randint(0, 25))
    spans = [Span(len(prefix), len(prefix + answer))] if answer else []
    return prefix + answer + generate_filler(rng, rng.randint(0, 25)) + "。", spans


def compute_path_score(emissions, transitions, tags):
    emission_score = sum(emissions[position, tag] for position, tag in enumerate(tags))
    return emission_score + sum(transitions[tag_pair] for tag_pair in itertools.pairwise(tags))


def test_crf_loss_matches_brute_force():
    torch.manual_seed(0)
    emissions, transitions, tags = torch.randn(5, 5, 3), torch.randn(3, 3), torch.randint(3, (5, 5))
    lengths = torch.arange(1, 6)
    losses = compute_crf_loss(emissions, transitions, tags, lengths)
    for row_index, length in enumerate(lengths.tolist()):
        paths = itertools.product(range(3), repeat=length)
        scores = torch.stack([compute_path_score(emissions[row_index], transitions, path) for path in paths])
        target_score = compute_path_score(emissions[row_index], transitions, tags[row_index, :length].tolist())
        torch.testing.assert_close(losses[row_index], scores.logsumexp(0) - target_score)


@pytest.mark.parametrize("seed", range(5))
def test_viterbi_matches_brute_force_over_valid_paths(seed):
    rng, tag_letters = np.random.default_rng(seed), "OBIESbies"
    emissions, transitions = 3 * rng.standard_normal((4, 9), np.float32), rng.standard_normal((9, 9), np.float32)

    def is_valid(path):
        return re.fullmatch("(O|S|s|BI*E|bi*e)*", "".join(tag_letters[tag] for tag in path))

    def compute_score_between_outside_tags(path):
        return compute_path_score(emissions, transitions, path) + transitions[0, path[0]] + transitions[path[-1], 0]

    expected = max(filter(is_valid, itertools.product(range(9), repeat=4)), key=compute_score_between_outside_tags)
    offsets = np.array([0, 4, 4, 8])
    decoded = decode_viterbi(np.tile(emissions, (2, 1)), offsets, transitions + build_transition_penalties(9))
    assert decoded.tolist() == [*expected, *expected]


@pytest.mark.parametrize("crf", [False, True])
def test_entity_offsets_refer_to_original_text_of_any_length(encoder, crf, tmp_path):
    rng = random.Random(0)
    texts, spans = zip(*(generate_sentence(rng, rng.choice([0, 1, 2, 2, 9])) for _ in range(150)), strict=True)
    dataset = Dataset(list(texts), list(spans), "entities")
    wenlei.train(dataset, "bert", encoder=encoder, crf=crf, epochs=6, **SETTINGS).save(tmp_path / "model")
    model = wenlei.load(tmp_path / "model")
    long_text, expected_spans = generate_sentence(rng, 60)
    unnormalized_entities, empty_entities, long_entities = model.predict(["  今天 足球 据说 ｉPhone15", "", long_text])
    assert unnormalized_entities == [
        {"text": "足球", "label": "sport", "start": 5, "end": 7},
        {"text": "ｉPhone15", "label": "device", "start": 11, "end": 19},
    ]
    assert empty_entities == []
    assert [Span(entity["start"], entity["end"], entity["label"]) for entity in long_entities] == expected_spans
    assert model.predict(["", " "]) == [[], []]
    assert wenlei.evaluate(model, dataset).to_dict()["f1"] > 0.98


def test_answer_is_found_in_any_window_or_reported_absent(encoder):
    rng = random.Random(0)
    texts, spans = zip(*(generate_passage(rng, rng.choice(["足球", "冠军联赛", ""])) for _ in range(120)), strict=True)
    dataset = Dataset(list(texts), list(spans), "answers", pairs=[QUESTION] * 120)
    model = wenlei.train(dataset, "bert", encoder=encoder, epochs=4, **SETTINGS)
    long_text = "  " + generate_filler(rng, 200) + "冠军联赛" + generate_filler(rng, 30)
    answers = model.predict([long_text, generate_filler(rng, 50), ""], [QUESTION] * 3)
    assert answers == [{"text": "冠军联赛", "start": 402, "end": 406}, None, None]
    assert wenlei.evaluate(model, dataset).to_dict()["exact_match"] > 0.95
