"""Data and model fixtures that tests of several packages share. ``conftest.py`` loads this as a plugin."""

import random

import numpy as np
import polars as pl
import pytest
import samples

import wenlei
from wenlei.calibration.parameters import Calibration
from wenlei.inference.manifest import Manifest
from wenlei.inference.model import Model
from wenlei.protocols import ModelOutput

HEADLINE_TOPICS = {
    "体育": "球队 比赛 冠军 教练 联赛 进球 主场 球迷 决赛 前锋 裁判 赛季",
    "财经": "股市 基金 利率 银行 投资 涨停 债券 汇率 财报 期货 融资 央行",
    "教育": "高考 学生 大学 招生 考研 老师 课程 留学 校园 试卷 志愿 毕业",
}
HEADLINE_FILLERS = "今天 最新 表示 已经 可能 全国 北京 上海 明年 继续 正式 开始 多个 再次 关注 调整 发布 出现 成为 首次"


@pytest.fixture(scope="session")
def generate_headlines():
    """``generate_headlines(600)`` returns distinct, linearly separable rows of three classes."""

    def generate(row_count, seed=0, topic_word_count=4):
        rng, rows = random.Random(seed), []
        for index in range(row_count):
            label = list(HEADLINE_TOPICS)[index % 3]
            words = rng.sample(HEADLINE_TOPICS[label].split(), topic_word_count)
            words += rng.sample(HEADLINE_FILLERS.split(), rng.randint(3, 8))
            rng.shuffle(words)
            rows.append({"id": f"{10**17 + index}", "text": "".join(words), "label": label})
        return rows

    return generate


@pytest.fixture(scope="session")
def generate_keyword_rows():
    """One of 300 keywords determines each label, so a model is correct only on keywords that it was trained on."""

    def generate(row_count, seed, words=range(300)):
        rng, rows = random.Random(seed), []
        for word in rng.choices(words, k=row_count):
            tokens = [chr(0x5000 + 40 * word), *rng.sample(samples.FILLERS["en"], 4)]
            rows.append({"text": " ".join(rng.sample(tokens, 5)), "label": "abc"[word % 3]})
        return rows

    return generate


@pytest.fixture
def write_csv(tmp_path):
    def write_rows(rows, name="data.csv"):
        pl.DataFrame(rows).write_csv(tmp_path / name)
        return tmp_path / name

    return write_rows


@pytest.fixture(scope="session")
def model():
    return wenlei.train(samples.generate_single_label_rows(), model="ngram")


@pytest.fixture(scope="session")
def model_directory(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "model"
    wenlei.train(samples.generate_single_label_rows(), model="ngram", output=path)
    return path


@pytest.fixture(scope="session")
def texts():
    return samples.get_column(samples.generate_single_label_rows(300, seed=5))


class StubPredictor:
    """Returns fixed logits or spans for each input, so that a test controls every error."""

    def __init__(self, outputs):
        self.outputs = outputs

    def _look_up(self, texts, pairs):
        return [self.outputs.get(key, 0) for key in (zip(texts, pairs, strict=True) if pairs else texts)]

    def compute_logits(self, texts, pairs):
        class_count = len(next(iter(self.outputs.values())))
        logits = np.float32([np.zeros(class_count) + row for row in self._look_up(texts, pairs)])
        return ModelOutput(logits, np.ones(len(texts), bool))

    def compute_attribution(self, *_):
        return None

    def extract_spans(self, texts, pairs):
        spans = self._look_up(texts, pairs)
        return spans, [[0.9] * (len(row) or bool(pairs)) for row in spans]


@pytest.fixture
def build_stub_model():
    """Build a Model with the given logits or spans for each text, or for each (text, pair)."""

    def build_model(task, labels, outputs, history=(), **calibration):
        uniform = {"shifts": [0] * len(labels), "prior": [1 / len(labels)] * len(labels)}
        manifest = Manifest(
            model="scripted",
            task=task,
            labels=labels,
            pairs=isinstance(next(iter(outputs)), tuple),
            scorer="scripted",
            config={},
            calibration=Calibration(**uniform, **calibration) if task.endswith("label") else None,
            history=history,
            versions={},
        )
        model = Model(manifest, {})
        model.predictor = StubPredictor(outputs)
        return model

    return build_model
