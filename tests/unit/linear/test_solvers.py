import numpy as np
import pytest
from samples import generate_multi_label_rows, generate_single_label_rows, get_column
from scipy.sparse import csr_matrix
from scipy.special import expit, softmax
from sklearn.svm import LinearSVC

import wenlei
from wenlei.data.examples import Examples
from wenlei.linear import fasttext
from wenlei.linear.fasttext import FastText
from wenlei.linear.ngram_features import NgramFeaturizer, SparseCounts
from wenlei.linear.svm import NgramSVM
from wenlei.protocols import FitRequest
from wenlei.tasks import LabelSpace, get_task
from wenlei.text.tokenization import Tokenizer
from wenlei.utils.hash_index import HashIndex
from wenlei.utils.simd import pack_simd_blocks, unpack_simd_blocks

CLASS_COUNT = 19  # More than one SIMD block.


def build_count_matrix(texts):
    keys, counts, offsets = NgramFeaturizer(Tokenizer(), 2, True)(texts)
    index = HashIndex(keys)
    return SparseCounts(index.find(keys), counts, offsets), index.keys


def build_label_space(task):
    return LabelSpace(get_task(task), list(range(CLASS_COUNT)))


def build_random_targets(task, row_count):
    random = np.random.default_rng(0)
    if task == "single-label":
        return random.permutation(row_count) % CLASS_COUNT
    return random.random((row_count, CLASS_COUNT)) < 0.2


@pytest.mark.parametrize(("task", "cost"), [("single-label", 1.0), ("multi-label", 0.3)])
def test_svm_weights_match_liblinear(task, cost):
    texts = get_column(generate_single_label_rows(40, "zh") + generate_single_label_rows(40, "en"))
    targets, row_weights = build_random_targets(task, 80), np.linspace(0.3, 2, 80, dtype=np.float32)
    matrix, keys = build_count_matrix(texts)
    settings = NgramSVM.Settings(cost=cost, epochs=200, punctuation=1)
    label_space = build_label_space(task)
    examples = Examples(texts, targets, row_weights, label_space=label_space)
    request = FitRequest(model_name="ngram", task=task, classes=label_space.classes, settings=settings, train=examples)
    weights = NgramSVM.fit_weights(matrix, keys, np.arange(80), request, None)

    features = csr_matrix(
        (NgramSVM.compute_feature_values(matrix, weights.scales), matrix.features, matrix.offsets)
    ).toarray()
    reference = LinearSVC(C=cost, fit_intercept=False, tol=1e-7, random_state=0)
    expected = [
        reference.fit(features, indicators, row_weights).coef_[0]
        for indicators in label_space.build_indicator_matrix(targets).T
    ]
    np.testing.assert_allclose(unpack_simd_blocks(weights.table, CLASS_COUNT).T, expected, atol=1e-3)
    np.testing.assert_allclose(
        NgramSVM.apply_weights(matrix, weights).logits, features @ np.transpose(expected), atol=1e-3
    )


def test_svm_feature_values_are_normalized_sublinear_counts():
    matrix, keys = build_count_matrix(["好好好差"])
    scales = np.arange(len(keys), dtype=np.float32)
    expected = ((1 + np.log(matrix.counts)) * scales)[1:]
    np.testing.assert_allclose(
        NgramSVM.compute_feature_values(matrix, scales)[1:], expected / np.linalg.norm(expected), rtol=1e-5
    )


@pytest.mark.parametrize("task", ["single-label", "multi-label"])
def test_fasttext_epoch_matches_equations(task):
    random, row_count, embedding_size = np.random.default_rng(0), 30, 20
    matrix, keys = build_count_matrix(get_column(generate_single_label_rows(row_count, "en")))
    targets, is_multilabel = build_random_targets(task, row_count), task == "multi-label"
    table, output = (random.normal(0, 0.3, (size, embedding_size)) for size in (len(keys), CLASS_COUNT))
    order, rates = random.permutation(row_count), np.linspace(0.5, 0.1, row_count, dtype=np.float32)
    mask, mask_offsets = random.choice(np.float32([0, 2]), 500), random.integers(100, size=row_count)

    actual = pack_simd_blocks(table), pack_simd_blocks(output)
    values = FastText.compute_feature_values(matrix, np.ones(len(keys), np.float32))
    if is_multilabel:
        kernel_targets = np.zeros(0, np.int64), np.float32(targets)
    else:
        kernel_targets = targets, np.zeros((0, 0), np.float32)
    fasttext._run_sgd_epoch(
        matrix.features,
        values,
        matrix.offsets,
        order,
        rates,
        mask,
        mask_offsets,
        *kernel_targets,
        is_multilabel,
        *actual,
    )

    indicators = build_label_space(task).build_indicator_matrix(targets)
    activate = expit if is_multilabel else softmax
    for row, rate, mask_offset in zip(order, rates, mask_offsets, strict=True):
        features, counts = (part[matrix.offsets[row] : matrix.offsets[row + 1]] for part in matrix[:2])
        frequencies = counts / counts.sum() * mask[mask_offset : mask_offset + len(counts)]
        hidden = frequencies @ table[features]
        error = indicators[row] - activate(output @ hidden)
        table[features] += rate * np.outer(frequencies, error @ output)
        output += rate * np.outer(error, hidden)
    np.testing.assert_allclose(unpack_simd_blocks(actual[0], embedding_size), table, atol=1e-4)
    np.testing.assert_allclose(unpack_simd_blocks(actual[1], embedding_size), output, atol=1e-4)


def test_fasttext_logits_project_mean_embedding():
    rows = generate_single_label_rows(language="en")
    predictor = wenlei.train(rows, model="fasttext", epochs=5).predictor
    text = rows[0]["text"] + " " + rows[0]["text"]
    features = predictor.index.find(predictor.featurizer.list_occurrences(predictor.featurizer.tokenizer([text]))[0])
    embeddings = unpack_simd_blocks(predictor.weights.table, predictor.weights.column_count)[features[features >= 0]]
    expected = predictor.weights.output @ embeddings.mean(0)
    np.testing.assert_allclose(predictor.compute_logits([text], None).logits[0], expected, atol=1e-4)


@pytest.mark.parametrize("name", ["ngram", "fasttext"])
def test_word_order_affects_logits_only_with_bigrams(name):
    rows = [{"text": "dog bites man", "label": "usual"}, {"text": "man bites dog", "label": "news"}] * 10
    texts = get_column(rows[:2])
    assert wenlei.train(rows, model=name, ngrams=2).predict(texts) == ["usual", "news"]
    np.testing.assert_allclose(*wenlei.train(rows, model=name, ngrams=1).compute_logits(texts).logits, atol=1e-5)


@pytest.mark.parametrize("name", ["ngram", "fasttext"])
@pytest.mark.parametrize("build_rows", [generate_single_label_rows, generate_multi_label_rows])
def test_attribution_plus_bias_equals_logit(name, build_rows):
    model = wenlei.train(build_rows(language="zh") + build_rows(language="en"), model=name, ngrams=3, epochs=5)
    text, predictor, is_single_label = (
        "據說足球，足球的冠军 Banks and the stock 龘!",
        model.predictor,
        build_rows is generate_single_label_rows,
    )
    keys, counts, offsets = predictor.featurizer([text])
    bias_value = predictor.compute_feature_values(
        SparseCounts(predictor.index.find(keys), counts, offsets), predictor.weights.scales
    )[0]
    bias = bias_value * unpack_simd_blocks(predictor.weights.table, predictor.weights.column_count)[0]
    logits = model.compute_logits(text).logits[0] - (bias if name == "ngram" else predictor.weights.output @ bias)
    for label, logit in zip(model.classes_, logits - is_single_label * logits.mean(), strict=True):
        spans = model.explain(text, label=label)["spans"]
        assert sum(span["weight"] for span in spans) == pytest.approx(logit, abs=1e-4)
        assert all(text[span["start"] : span["end"]] == span["text"] for span in spans)
