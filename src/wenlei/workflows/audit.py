"""The ``audit`` command."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from wenlei.augmentation.provenance import drop_augmented_rows
from wenlei.data_quality.auditor import run_audit
from wenlei.data_quality.results import FINDINGS_FILE, REPORT_FILE, REVIEW_FILE, Audit
from wenlei.data_quality.review_file import read_review
from wenlei.errors import WenleiError
from wenlei.io.reader import Source
from wenlei.io.source_table import read_source_table
from wenlei.registry import AUTO
from wenlei.training.fit import parse_model_settings
from wenlei.utils.atomic_write import AnyPath, validate_output_path
from wenlei.workflows.arguments import split_options


def audit(
    data: Source,
    *,
    test: Source | None = None,
    output: AnyPath | None = None,
    model: str = "ngram",
    quick: bool = False,
    overwrite: bool = False,
    **options: Any,
) -> Audit:
    """Find label errors, duplicates, test leakage, boilerplate, shortcuts, distribution shift and malformed rows.

    Args:
        data: Labeled data: a path, a list of dicts, a pandas or Polars frame, or a Hugging Face dataset.
        test: A test set. Its labels are checked too, and it is compared with ``data``.
        output: A directory for ``report.html``, ``review.csv`` and ``findings.json``. If None, nothing is written.
        model: The model whose out-of-fold predictions score the labels. A neural model is slower, and can be more
            accurate.
        quick: Train once, for two epochs on all rows, instead of cross-validating.
        overwrite: Replace an existing ``review.csv`` even if it contains decisions.
        **options: Read options, such as ``text_column``, and settings of ``model``, such as ``seed``.

    Returns:
        The findings. Pass their ``review`` table to ``clean``.

    Raises:
        WenleiError: If the data cannot be read, or ``output`` contains a review with decisions.

    Example:
        >>> rows = [("great room", "good"), ("rude staff", "bad"), ("Great room!", "good")]
        >>> audit(rows).counts["duplicate"]
        1
    """
    read_options, setting_overrides = split_options(options)
    model_name = model.lower()
    if model_name == AUTO:  # Model selection in every fold would be too slow.
        model_name = "ngram"
    seed = parse_model_settings(model_name, setting_overrides).seed
    if output is not None:
        _validate_output_directory(Path(output).expanduser(), [data, test], overwrite)
    sources = [read_source_table(data, read_options)]
    if test is not None:
        sources.append(read_source_table(test, read_options, sources[0].dataset.columns))
    # An augmented row inherits its parent's label, so it would leak that label across folds.
    sources = [source._replace(dataset=drop_augmented_rows(source.dataset)) for source in sources]
    result = run_audit(sources, model_name, setting_overrides, quick, seed)
    if output is not None:
        result.save(output)
    return result


def _validate_output_directory(output_directory: Path, inputs: list[Source | None], overwrite: bool) -> None:
    for file_name in (REPORT_FILE, REVIEW_FILE, FINDINGS_FILE):
        validate_output_path(output_directory / file_name, inputs)
    review_path = output_directory / REVIEW_FILE
    if review_path.exists() and not overwrite and _is_review_edited(review_path):
        raise WenleiError(
            f"{review_path} contains manual edits. Choose another `output`, or pass `overwrite=True` to replace it."
        )


def _is_review_edited(review_path: Path) -> bool:
    try:
        return any(entry.decision for entry in read_review(review_path))
    except WenleiError:
        return True
