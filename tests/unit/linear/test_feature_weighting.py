import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.stats import entropy

from wenlei.data.examples import Examples
from wenlei.linear.feature_weighting import compute_feature_scales
from wenlei.linear.ngram_features import NgramFeaturizer
from wenlei.linear.training import count_features
from wenlei.tasks import LabelSpace, get_task
from wenlei.text.tokenization import Tokenizer

FEATURIZER = NgramFeaturizer(Tokenizer(), order=1, subwords=False, function_words="把")


def compute_scales(texts, labels, class_count):
    matrix, keys = count_features(FEATURIZER, texts)
    label_space = LabelSpace(get_task("single-label"), list(range(class_count)))
    examples = Examples(texts, labels, np.ones(len(texts), np.float32), label_space=label_space)
    return matrix, keys, compute_feature_scales(matrix, keys, np.arange(len(texts)), examples, punctuation_weight=0.2)


def test_word_scales_match_equations():
    generator = np.random.default_rng(0)
    labels = generator.choice(5, 80, p=[0.5, 0.3, 0.1, 0, 0.1])
    texts = [" ".join(f"word{index}" for index in generator.integers(60, size=4)) for _ in labels]
    matrix, _, scales = compute_scales(texts, labels, 5)

    is_present = csr_array((np.ones(len(matrix.features)), matrix.features, matrix.offsets)).toarray()[:, 1:]
    priors = np.bincount(labels) / len(labels)
    divergences = entropy(is_present.T @ np.eye(5)[labels] + 2 * priors, priors, axis=1) / entropy(priors)
    idf = np.log(81 / (1 + is_present.sum(0))) + 1
    np.testing.assert_allclose(scales, [0, *(1.1 * np.sqrt(idf) * (divergences + 0.01) ** 0.4)], rtol=1e-4)


@pytest.mark.parametrize(
    ("row_slice", "text_length", "expected_weight"),
    [
        pytest.param(slice(0, 400), 1, 0.1, id="frequent in all classes"),
        pytest.param(slice(0, 40, 20), 1, 0.1, id="rare in one class"),
        pytest.param(slice(0, 2000, 20), 1, 0.6, id="frequent in one class"),
        # The weight is then ten times the fraction of the label entropy that the word explains: 5 % of rows, 96 % each.
        pytest.param(slice(0, 2000, 20), 200, 0.48, id="frequent in one class of long texts"),
    ],
)
def test_function_word_weight_grows_with_evidence(row_slice, text_length, expected_weight):
    # 球 is a content character, of weight 0.8, in the same rows as the function word 把.
    texts = np.full(2000, " ".join(f"word{index}" for index in range(text_length)), object)
    texts[row_slice] += "把球"
    _, keys, scales = compute_scales(texts.tolist(), np.arange(2000) % 20, 20)
    function_word_scale, content_scale = (scales[keys == FEATURIZER([token]).features[1]].item() for token in "把球")
    assert 0.8 * function_word_scale / content_scale == pytest.approx(expected_weight, abs=0.01)
