"""The base of ``ngram`` and ``fasttext``: a weight table with one row for each n-gram, and a weighted sum of rows."""

from __future__ import annotations

from abc import abstractmethod
from typing import TYPE_CHECKING, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np
import safetensors.numpy
from pydantic import Field

from wenlei.linear.ngram_features import NgramFeaturizer, SparseCounts, count_keys
from wenlei.protocols import Attribution, ModelArtifact, ModelOutput, NoveltySignal, Predictor
from wenlei.settings import ArchitectureSetting, Settings
from wenlei.text.normalization import CharacterNormalizer
from wenlei.text.tokenization import Tokenizer, split_into_batches
from wenlei.utils.hash_index import HashIndex
from wenlei.utils.parallel import kernel, thread_map
from wenlei.utils.prefetch import prefetch
from wenlei.utils.simd import (
    LANES,
    add_scaled,
    convert_from_float16,
    convert_to_float16,
    pack_simd_blocks,
    unpack_simd_blocks,
)

if TYPE_CHECKING:
    from wenlei.protocols import FitRequest

#: Logits are clipped to this magnitude before ``exp``, which keeps float32 results finite and normal.
MAX_EXPONENT = 30
_WEIGHTS_FILE = "weights.safetensors"
_NORMALIZER_FILE = "folding.json"
_SIGNAL_COUNT, _UNKNOWN_FRACTION_COLUMN = len(NoveltySignal), int(NoveltySignal.UNKNOWN_FRACTION)
_PREFETCH_DISTANCE = 24  # In CSR entries.


class LinearSettings(Settings):
    """Linear models: `ngram` and `fasttext`"""

    ngrams: ArchitectureSetting[int] = Field(2, ge=1, le=8)
    """Maximum n-gram length, in tokens."""
    subwords: ArchitectureSetting[bool] = True
    """Add the character 4-grams of alphabetic words as features, which helps with inflections and typos."""
    words: ArchitectureSetting[bool] = False
    """Segment Chinese into words instead of characters."""
    robust: ArchitectureSetting[bool] = True
    """Reduce the effect of inserted punctuation, emoji and, in `ngram`, uninformative function words."""
    epochs: int | None = Field(None, ge=1)
    """Number of epochs. If unset, smaller datasets get more: 4 to 20 for `ngram`, 5 to 200 for `fasttext`."""
    max_features: int | None = Field(None, ge=2)
    """Keep only this many of the most frequent features. If unset, the limit is 2 million features or 512 MB."""


SettingsT = TypeVar("SettingsT", bound=LinearSettings)


class LinearWeights(NamedTuple):
    #: (features,) The factor of each feature's count. It is 0 for a feature that no training row has.
    scales: np.ndarray
    #: A (features, column_count) matrix, split by columns into SIMD blocks: (blocks, features, LANES).
    table: np.ndarray
    #: (classes, column_count) Projects a sum of table rows to logits. None if the columns are the classes.
    output: np.ndarray | None
    column_count: int


class LinearPredictor(Predictor, Generic[SettingsT]):
    """A bag-of-n-grams classifier. Subclasses define the feature values and the solver."""

    Settings: ClassVar[type[LinearSettings]]
    #: Whether feature types have different weights. Only then are function words and weak phrases distinguished.
    uses_feature_type_weights = False

    def __init__(self, artifact: ModelArtifact) -> None:
        arrays = safetensors.numpy.load(bytes(artifact.files[_WEIGHTS_FILE]))
        normalizer = CharacterNormalizer.from_bytes(bytes(artifact.files[_NORMALIZER_FILE]))
        tokenizer = Tokenizer(normalizer, artifact.config["words"])
        self.featurizer = NgramFeaturizer.from_config(tokenizer, artifact.config["ngrams"])
        self.index = HashIndex(arrays["keys"])
        table = arrays["table"]
        scales = arrays["scales"].astype(np.float32)
        self.weights = LinearWeights(scales, convert_from_float16(table), arrays.get("output"), table.shape[1])

    @classmethod
    def build_artifact(
        cls, model_name: str, featurizer: NgramFeaturizer, keys: np.ndarray, weights: LinearWeights
    ) -> ModelArtifact:
        table = convert_to_float16(weights.table, weights.column_count)
        arrays = {"keys": keys, "scales": weights.scales.astype(np.float16), "table": table}
        if weights.output is not None:
            arrays["output"] = weights.output
        config = {"words": featurizer.tokenizer.words, "ngrams": featurizer.to_config()}
        files = {
            _WEIGHTS_FILE: safetensors.numpy.save(arrays),
            _NORMALIZER_FILE: featurizer.tokenizer.normalizer.to_bytes(),
        }
        return ModelArtifact(model_name, config, files)

    @staticmethod
    @abstractmethod
    def resolve_defaults(settings: SettingsT, request: FitRequest) -> SettingsT:
        """Return ``settings`` with the data-dependent defaults applied."""

    @staticmethod
    @abstractmethod
    def compute_feature_values(matrix: SparseCounts, scales: np.ndarray) -> np.ndarray:
        """Return the value of each entry of ``matrix``. It is 0 for an unknown feature."""

    @classmethod
    @abstractmethod
    def fit_weights(
        cls,
        matrix: SparseCounts,
        keys: np.ndarray,
        row_indices: np.ndarray,
        request: FitRequest[SettingsT],
        initial_weights: LinearWeights | None,
    ) -> LinearWeights:
        """Fit on the rows ``row_indices`` of ``request.train``. ``keys`` has the key of each column of ``matrix``."""

    @classmethod
    def apply_weights(cls, matrix: SparseCounts, weights: LinearWeights) -> ModelOutput:
        values = cls.compute_feature_values(matrix, weights.scales)
        row_sums, has_known_features, novelty = _multiply_sparse_dense(
            matrix.features, values, matrix.offsets, weights.table
        )
        return ModelOutput(_project_to_logits(row_sums, weights), has_known_features, novelty)

    def compute_logits(self, texts: list[str], pairs: list[str] | None) -> ModelOutput:
        def predict_batch(batch: slice) -> ModelOutput:
            keys, counts, offsets = self.featurizer(texts[batch])
            return self.apply_weights(SparseCounts(self.index.find(keys), counts, offsets), self.weights)

        return concatenate_outputs(thread_map(predict_batch, split_into_batches(texts)))

    def compute_attribution(self, text: str, pair: str | None, class_index: int, is_single_label: bool) -> Attribution:
        """Exact: the weights and the bias sum to the logit, minus the mean logit for a single-label model."""
        tokens = self.featurizer.tokenizer([text])
        occurrences, offsets, token_ranges = self.featurizer.list_occurrences(tokens, return_token_ranges=True)
        keys, counts, offsets = count_keys(occurrences, offsets)
        features = self.index.find(keys)
        feature_logits = _project_to_logits(np.hstack(list(self.weights.table[:, features])), self.weights)
        coefficients = feature_logits[:, class_index]
        if is_single_label:
            coefficients = coefficients - feature_logits.mean(1)
        values = self.compute_feature_values(SparseCounts(features, counts, offsets), self.weights.scales)
        contributions = (coefficients * values / counts)[HashIndex(keys).find(occurrences)]
        # Occurrence 0 is the bias. Each other one is split equally between its first and last token.
        token_weights = np.bincount(
            token_ranges[1:].ravel(), np.repeat(contributions[1:] / 2, 2), minlength=len(tokens.hashes)
        )
        return Attribution(tokens.get_original_spans(), token_weights)


def build_weight_table(feature_count: int, column_count: int, initial: LinearWeights | None) -> np.ndarray:
    """Return a zero ``LinearWeights.table`` whose first rows and columns are copied from ``initial``."""
    matrix = unpack_simd_blocks(initial.table, initial.column_count) if initial else np.zeros((0, 0))
    return pack_simd_blocks(matrix, feature_count, column_count)


def concatenate_outputs(outputs: list[ModelOutput]) -> ModelOutput:
    if len(outputs) == 1:
        return outputs[0]
    return ModelOutput(*map(np.concatenate, zip(*outputs, strict=True)))


def _project_to_logits(row_sums: np.ndarray, weights: LinearWeights) -> np.ndarray:
    row_sums = row_sums[:, : weights.column_count]  # Removes the SIMD padding.
    return row_sums if weights.output is None else row_sums @ weights.output.T


@kernel
def _multiply_sparse_dense(
    features: np.ndarray, values: np.ndarray, offsets: np.ndarray, table: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the product of a CSR matrix and ``table``, (rows, blocks * LANES), and the other ``ModelOutput`` fields.

    They come from counting the known features, which costs almost nothing in the same loop.
    """
    row_count, block_count = len(offsets) - 1, len(table)
    row_sums = np.zeros((row_count * block_count, LANES), np.float32)
    has_known_features = np.zeros(row_count, np.bool_)
    novelty = np.zeros((row_count, _SIGNAL_COUNT), np.float32)
    for block_index in range(block_count):
        block = table[block_index]
        for row in range(row_count):
            nonzero_count = 0
            for entry in range(offsets[row], offsets[row + 1]):
                prefetch(block, features[min(entry + _PREFETCH_DISTANCE, len(features) - 1)])
                # An unknown feature has index -1 and value 0, so it can read row 0 instead of branching.
                add_scaled(row_sums, row * block_count + block_index, block, max(features[entry], 0), values[entry])
                nonzero_count += values[entry] != 0
            # The bias is always nonzero, and is not counted as a feature.
            has_known_features[row] = nonzero_count > 1
            feature_count = max(offsets[row + 1] - offsets[row] - 1, 1)
            novelty[row, _UNKNOWN_FRACTION_COLUMN] = 1 - (nonzero_count - 1) / feature_count
    return row_sums.reshape(row_count, block_count * LANES), has_known_features, novelty
