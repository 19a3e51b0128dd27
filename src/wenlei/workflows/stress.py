"""The ``stress`` workflow: measure how often label-preserving edits change a model's predictions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol, Unpack

import numpy as np

from wenlei.augmentation.edit_types import EDITS
from wenlei.augmentation.resources import create_augmenter
from wenlei.augmentation.segmentation import SegmentedText
from wenlei.augmentation.transforms import TextAugmenter, parse_edit_names
from wenlei.data.dataset import Dataset
from wenlei.data.examples import normalize_label
from wenlei.errors import WenleiError
from wenlei.evaluation.stress_results import ClassPrediction, EditResult, Flip, Stress
from wenlei.inference.model import Model, load
from wenlei.io.read_options import ReadOptions
from wenlei.io.reader import Source, read_dataset, read_optional_labels
from wenlei.progress import track_progress
from wenlei.reports.html import validate_report_path, write_report
from wenlei.reports.stress import render_stress_report
from wenlei.utils.atomic_write import AnyPath

_BATCH_SIZE = 500
_MAX_EXAMPLES = 10
#: An edit changes at least one word, so this fraction selects exactly one.
_SINGLE_WORD_FRACTION = 0.0


class SupportsPredict(Protocol):
    """The method that ``count_flips`` calls, so that benchmarks can pass other libraries' models."""

    @property
    def predict(self) -> Callable[..., list[Any]]: ...


def stress(
    model: AnyPath | Model,
    data: Source,
    *,
    edits: str | Sequence[str] = tuple(EDITS),
    rows: int = 2000,
    tries: int = 1,
    report: AnyPath | None = None,
    thesaurus: AnyPath | None = None,
    vectors: AnyPath | None = None,
    stop_words: AnyPath | None = None,
    seed: int = 0,
    **read_options: Unpack[ReadOptions],
) -> Stress:
    """Apply each type of edit to a sample of texts, and count the predictions that change ("flips").

    Args:
        model: A classification model, or its directory.
        data: Texts, in any form that ``predict`` accepts. If they have labels, the flip rate of correct predictions
            is also reported.
        edits: The edit types to apply: any of ``punctuation``, ``no-punctuation``, ``filler``, ``spaces``,
            ``width``, ``case``, ``emoji``, ``traditional``, ``delete``, ``synonym`` and ``typo``. Default: all.
        rows: The maximum number of texts to sample.
        tries: The number of edits of each type to apply to each text.
        report: The path of an HTML report to write. If ``None``, no report is written.
        thesaurus: A Cilin file, or a file with one synonym group on each line. Replaces the built-in synonyms.
        vectors: A word vector file, whose nearest neighbors replace the built-in synonyms.
        stop_words: A file with one filler word on each line. Replaces the built-in fillers.
        seed: The random seed for sampling and editing.
        **read_options: Options for reading ``data``, such as ``text_column``.

    Returns:
        The flip rate and examples for each edit type.

    Raises:
        WenleiError: If the model is not a classifier, ``data`` has no non-empty text, or an argument is invalid.

    Example:
        >>> import wenlei
        >>> model = wenlei.train([{"text": "Clean", "label": "好"}, {"text": "Broken", "label": "差"}], model="ngram")
        >>> wenlei.stress(model, ["Clean room", "Broken lamp"], edits="case,width").flip_rate
        0.0
    """
    edit_names = parse_edit_names(edits)
    inputs = [data, thesaurus, vectors, stop_words]
    for name, value, minimum in (("rows", rows, 1), ("tries", tries, 1), ("seed", seed, 0)):
        if value < minimum:
            raise WenleiError(f"`{name}` must be at least {minimum}, but is {value}.")
    if report is not None:
        validate_report_path(report, inputs)
    model = load(model)
    if not model.label_space.task.is_classification:
        raise WenleiError(f"stress requires a classification model, but this model's task is {model.task!r}.")

    dataset = read_dataset(
        data, labeled=False, default_columns=model.manifest.columns, keep_originals=False, **read_options
    )
    non_empty_indices = np.flatnonzero([bool(text.strip()) for text in dataset.texts])
    if not len(non_empty_indices):
        raise WenleiError(f"{dataset.source} has no texts to edit: every row is empty.")
    sample = dataset.take(np.sort(np.random.default_rng(seed).permutation(non_empty_indices)[:rows]))
    labels = read_optional_labels(sample, model.manifest.columns, read_options)
    augmenter = create_augmenter(sample.texts, seed, _SINGLE_WORD_FRACTION, thesaurus, vectors, stop_words)
    edit_results = count_flips(model, sample, augmenter, edit_names, tries, labels)
    result = Stress(model.manifest.model, dataset.source, len(sample), len(dataset), tries, edit_results)
    if report is not None:
        write_report(report, render_stress_report(result), inputs)
    return result


def count_flips(
    model: SupportsPredict,
    dataset: Dataset,
    augmenter: TextAugmenter,
    edit_names: list[str],
    tries: int,
    labels: Sequence[ClassPrediction] | None,
) -> dict[str, EditResult]:
    """Apply each named edit ``tries`` times to every text, and return the flip statistics by edit name."""
    results = {name: EditResult(name) for name in edit_names}
    with track_progress("Editing", len(dataset)) as report_progress:
        for start in range(0, len(dataset), _BATCH_SIZE):
            end = min(start + _BATCH_SIZE, len(dataset))
            batch_labels = None if labels is None else labels[start:end]
            _count_batch_flips(model, dataset.take(range(start, end)), batch_labels, augmenter, results, tries)
            report_progress(end, "")
    return results


def _count_batch_flips(
    model: SupportsPredict,
    batch: Dataset,
    labels: Sequence[ClassPrediction] | None,
    augmenter: TextAugmenter,
    results: dict[str, EditResult],
    tries: int,
) -> None:
    """Add the flips of one batch to ``results``, in place."""
    segmented_texts = list(map(SegmentedText, batch.texts))
    row_numbers = batch.row_numbers.tolist()
    original_predictions = _predict_rows(model, batch.texts, batch.pairs, range(len(batch)))
    original_label_sets = list(map(_to_label_set, original_predictions))
    is_correct = [
        labels is not None and predicted == _to_label_set(labels[index])
        for index, predicted in enumerate(original_label_sets)
    ]
    for result in list(results.values()) * tries:
        edited_texts = [augmenter.apply_edit(text, result.name) for text in segmented_texts]
        changed_indices = [index for index, text in enumerate(batch.texts) if edited_texts[index] != text]
        predictions = _predict_rows(model, edited_texts, batch.pairs, changed_indices)
        flips = {
            index: Flip(row_numbers[index], batch.texts[index], edited_texts[index], original_predictions[index], after)
            for index, after in zip(changed_indices, predictions, strict=True)
            if _to_label_set(after) != original_label_sets[index]
        }
        result.edit_count += len(changed_indices)
        result.flip_count += len(flips)
        result.correct_edit_count += sum(is_correct[index] for index in changed_indices)
        result.correct_flip_count += sum(is_correct[index] for index in flips)
        flip_by_text = {flip.text: flip for flip in [*flips.values(), *result.examples]}
        result.examples = sorted(flip_by_text.values(), key=lambda flip: (len(flip.text), flip.row))[:_MAX_EXAMPLES]


def _predict_rows(
    model: SupportsPredict, texts: list[str], pairs: list[str] | None, row_indices: Sequence[int]
) -> list[ClassPrediction]:
    if not row_indices:
        return []
    selected_texts = [texts[index] for index in row_indices]
    if pairs is None:
        return model.predict(selected_texts)
    return model.predict(selected_texts, [pairs[index] for index in row_indices])


def _to_label_set(prediction: ClassPrediction) -> frozenset[str]:
    """Return a value that compares equal for the same labels, regardless of their order, type and case."""
    if prediction is None:
        return frozenset()
    return frozenset(map(normalize_label, prediction if isinstance(prediction, list) else [prediction]))
