"""The corrections of a model's logits, which leave its weights unchanged.

A corrected text is recognized by its fingerprint, and its labels are enforced at prediction time, so no later update
of the weights or the calibration can undo them. A sparse linear model over the n-grams of the corrected texts extends
the corrections to similar texts. Its norm is bounded, so the model's accuracy and calibration carry over.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import safetensors.numpy

from wenlei.calibration.decision_rule import DecisionRule
from wenlei.data.dataset import take_items
from wenlei.linear.ngram_features import FEATURE_TYPE_MASK, PHRASE, WORD, NgramFeaturizer, SparseCounts
from wenlei.protocols import ModelFiles, ModelOutput
from wenlei.text.fingerprints import compute_fingerprints
from wenlei.text.function_words import FUNCTION_WORDS
from wenlei.text.normalization import CharacterNormalizer, get_default_normalizer
from wenlei.text.tokenization import Tokenizer, split_into_batches
from wenlei.utils.hash_index import MISSING, HashIndex
from wenlei.utils.parallel import kernel, thread_map

WEIGHTS_FILE, NORMALIZER_FILE, STOP_WORDS_FILE = RESIDUAL_FILES = (
    "residual.safetensors",
    "residual_folding.json",
    "residual_stop_words.txt",
)

# These three define the features of a saved residual: a change requires a new model format.
_NGRAM_ORDER = 3
_MAX_CHARACTERS = 512
_MIN_FEATURE_COUNT = 20  # Lower bound of the divisor, so that the few n-grams of a short text get small values.

#: Calibrated log-odds by which a corrected label exceeds its competitor, and the same for a row that was correct.
_CORRECTION_MARGIN, _ANCHOR_MARGIN = 1.0, 0.05
#: Bound on the Frobenius norm of the n-gram weights of all updates together, in calibrated log-odds. Errors are a
#: biased sample: unbounded weights learn to contradict the model on frequent words.
_MAX_WEIGHT_NORM = 5.0
_MAX_EPOCHS = 200
_MARGIN_TOLERANCE = 0.02  # Relative to the margin.


@dataclass(frozen=True)
class Residual:
    ngram_keys: np.ndarray
    #: (n-grams, classes)
    weights: np.ndarray
    #: The sorted fingerprints of the corrected texts.
    fingerprints: np.ndarray
    #: (fingerprints, classes) The indicator matrix of their labels.
    labels: np.ndarray
    normalizer: CharacterNormalizer = field(default_factory=get_default_normalizer)
    stop_words: str = FUNCTION_WORDS

    @classmethod
    def create_empty(cls, class_count: int) -> Residual:
        weights = np.zeros((0, class_count), np.float32)
        return cls(np.zeros(0, np.uint32), weights, np.zeros(0, np.uint64), weights.astype(np.bool_))

    @classmethod
    def from_files(cls, files: ModelFiles) -> Residual | None:
        if WEIGHTS_FILE not in files:
            return None
        arrays = safetensors.numpy.load(bytes(files[WEIGHTS_FILE]))
        normalizer = CharacterNormalizer.from_bytes(bytes(files[NORMALIZER_FILE]))
        return cls(**arrays, normalizer=normalizer, stop_words=bytes(files[STOP_WORDS_FILE]).decode())

    def to_files(self) -> dict[str, bytes]:
        arrays = {name: getattr(self, name) for name in ("ngram_keys", "weights", "fingerprints", "labels")}
        return {
            WEIGHTS_FILE: safetensors.numpy.save(arrays),
            NORMALIZER_FILE: self.normalizer.to_bytes(),
            STOP_WORDS_FILE: self.stop_words.encode(),
        }

    def apply(self, output: ModelOutput, texts: list[str], pairs: list[str] | None, rule: DecisionRule) -> ModelOutput:
        """Return ``output`` plus the n-gram weights, such that ``rule`` predicts the labels of each corrected text."""
        if not texts:
            return output
        logits = np.array(output.logits, np.float32, order="C")

        def add_ngram_weights(batch: slice) -> None:
            _add_weights(*self._extract_features(texts[batch]), self.weights, logits[batch])

        if len(self.ngram_keys):
            thread_map(add_ngram_weights, split_into_batches(texts))
        label_indices = _find_sorted(self.fingerprints, compute_fingerprints(texts, pairs))
        is_corrected = label_indices != MISSING
        if is_corrected.any():
            labels = self.labels[label_indices[is_corrected]]
            logits[is_corrected] = _enforce_labels(logits[is_corrected], labels, rule)
        # A corrected text is training data, so its probabilities must not shrink.
        novelty = None if output.novelty is None else output.novelty * ~is_corrected[:, None]
        return ModelOutput(logits, output.has_known_features | is_corrected, novelty)

    def affects(self, text: str, pair: str | None) -> bool:
        (fingerprint,) = compute_fingerprints([text], None if pair is None else [pair])
        return fingerprint in self.fingerprints or len(self._extract_features([text])[1]) > 0

    def pad_classes(self, class_count: int) -> Residual:
        padding = [(0, 0), (0, class_count - self.weights.shape[1])]
        return replace(self, weights=np.pad(self.weights, padding), labels=np.pad(self.labels, padding))

    def add_labels(self, texts: list[str], pairs: list[str] | None, labels: np.ndarray) -> Residual:
        """Return a residual that enforces the indicator matrix ``labels``. The last labels of a text replace others."""
        fingerprints = np.append(self.fingerprints, compute_fingerprints(texts, pairs))[::-1]
        fingerprints, row_indices = np.unique(fingerprints, return_index=True)
        return replace(self, fingerprints=fingerprints, labels=np.vstack([self.labels, labels])[::-1][row_indices])

    def fit_ngrams(
        self, texts: list[str], logits: np.ndarray, labels: np.ndarray, is_correction: np.ndarray, rule: DecisionRule
    ) -> Residual:
        """Return this residual after passive-aggressive updates (Crammer et al., 2006), projected onto the norm bound.

        ``logits`` include this residual, and ``labels`` is the indicator matrix of the targets. Only corrections add
        n-grams. The other rows are anchors, which should stay correct.
        """
        new_keys = self._featurize(take_items(texts, np.flatnonzero(is_correction))).features
        ngram_keys = HashIndex(np.append(self.ngram_keys, new_keys[_is_word_or_phrase(new_keys)])).keys
        features = replace(self, ngram_keys=ngram_keys)._extract_features(texts)
        margins = np.where(is_correction, _compute_correction_margin(rule), _ANCHOR_MARGIN / _get_slope(rule))
        offset_logits = (logits - rule.compute_decision_offsets()).astype(np.float32)
        weights = np.zeros((len(ngram_keys), logits.shape[1]), np.float32)
        _project_onto_margins(*features, offset_logits, labels, rule.is_multilabel, margins, weights)
        weights[: len(self.ngram_keys)] += self.weights
        weights /= max(1.0, float(np.linalg.norm(weights)) * _get_slope(rule) / _MAX_WEIGHT_NORM)
        is_used = weights.any(1)
        return replace(self, ngram_keys=ngram_keys[is_used], weights=weights[is_used])

    @cached_property
    def _featurizer(self) -> NgramFeaturizer:
        return NgramFeaturizer(Tokenizer(self.normalizer), _NGRAM_ORDER, subwords=False, function_words=self.stop_words)

    @cached_property
    def _ngram_index(self) -> HashIndex:
        return HashIndex(self.ngram_keys)

    def _featurize(self, texts: list[str]) -> SparseCounts:
        return self._featurizer([text[:_MAX_CHARACTERS] for text in texts])

    def _extract_features(self, texts: list[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the offsets and columns of each text's known n-grams, and the feature value of each text."""
        keys, _, offsets = self._featurize(texts)
        return _select_known_ngrams(keys, offsets, self._ngram_index.find(keys))


def _get_slope(rule: DecisionRule) -> float:
    """Return the largest change of calibrated log-odds per unit of logit."""
    return rule.calibration.scale + max(rule.calibration.bend, 0)


def _compute_correction_margin(rule: DecisionRule) -> float:
    """Return the margin in units of logits."""
    margin = _CORRECTION_MARGIN
    if threshold := rule.calibration.abstain_below:  # Even if all other classes tie, the probability must reach it.
        margin += max(0.0, np.log(threshold / max(1 - threshold, 1e-6) * (len(rule.calibration.prior) - 1)))
    return margin / _get_slope(rule)


def _enforce_labels(logits: np.ndarray, labels: np.ndarray, rule: DecisionRule) -> np.ndarray:
    offsets, margin = rule.compute_decision_offsets(), _compute_correction_margin(rule)
    if rule.is_multilabel:
        return np.where(labels, np.maximum(logits, offsets + margin), np.minimum(logits, offsets - margin))
    competitors = np.where(labels, -np.inf, logits - offsets).max(1, keepdims=True)
    return np.where(labels, np.maximum(logits, competitors + offsets + margin), logits)


@kernel
def _find_sorted(sorted_values: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the index of each of ``values`` in ``sorted_values``, or ``MISSING``."""
    indices = np.searchsorted(sorted_values, values)
    for position, index in enumerate(indices):
        if index == len(sorted_values) or sorted_values[index] != values[position]:
            indices[position] = MISSING
    return indices


@kernel
def _is_word_or_phrase(keys: np.ndarray) -> np.ndarray:
    """The other feature types, such as characters and stop words, occur in too many unrelated texts."""
    feature_types = keys & FEATURE_TYPE_MASK
    return (feature_types == WORD) | (feature_types == PHRASE)


@kernel
def _select_known_ngrams(
    keys: np.ndarray, offsets: np.ndarray, columns: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Compact ``columns`` in place."""
    known_offsets, values = np.zeros(len(offsets), np.int64), np.empty(len(offsets) - 1, np.float32)
    known_count = 0
    for row in range(len(values)):
        ngram_count = 0
        for entry in range(offsets[row], offsets[row + 1]):
            ngram_count += _is_word_or_phrase(keys[entry])
            columns[known_count] = columns[entry]
            known_count += columns[entry] != MISSING
        known_offsets[row + 1], values[row] = known_count, max(ngram_count, _MIN_FEATURE_COUNT) ** -0.5
    return known_offsets, columns[:known_count], values


@kernel
def _add_weights(
    offsets: np.ndarray, columns: np.ndarray, values: np.ndarray, weights: np.ndarray, logits: np.ndarray
) -> None:
    for row in range(len(values)):
        for column in columns[offsets[row] : offsets[row + 1]]:
            for class_index in range(weights.shape[1]):
                logits[row, class_index] += values[row] * weights[column, class_index]


@kernel
def _project_onto_margins(
    offsets: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    base_logits: np.ndarray,
    labels: np.ndarray,
    is_multilabel: bool,
    margins: np.ndarray,
    weights: np.ndarray,
) -> None:
    """Apply the smallest update that satisfies each violated margin, until none is violated.

    An update changes ``weights`` and the row's own ``base_logits``, which serve as its slack variables.
    """
    step = np.zeros(base_logits.shape[1], np.float32)
    for _ in range(_MAX_EPOCHS):
        converged = True
        for row in range(len(base_logits)):
            logits, row_columns = base_logits[row].copy(), columns[offsets[row] : offsets[row + 1]]
            for column in row_columns:
                logits += values[row] * weights[column]
            if not is_multilabel:
                target = labels[row].argmax()
                target_logit, logits[target] = logits[target], -1e30
                competitor = logits.argmax()
                step[:] = 0
                step[target] = max(margins[row] - target_logit + logits[competitor], 0) / 2
                step[competitor] = -step[target]
            else:
                for class_index in range(len(step)):
                    sign = 1 if labels[row, class_index] else -1
                    step[class_index] = sign * max(margins[row] - sign * logits[class_index], 0)
            if np.abs(step).max() > _MARGIN_TOLERANCE * margins[row]:
                converged = False
                step /= np.float32(1 + len(row_columns) * values[row] ** 2)
                base_logits[row] += step
                for column in row_columns:
                    weights[column] += values[row] * step
        if converged:
            break
