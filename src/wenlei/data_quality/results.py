"""The return types of ``audit``, ``clean``, ``split``, ``match`` and ``pilot``."""

from __future__ import annotations

import json
from collections import Counter
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
import polars as pl

from wenlei.data.dataset import Label
from wenlei.data_quality.audit_summary import summarize_audit
from wenlei.data_quality.checks.agreement import Agreement
from wenlei.data_quality.checks.boilerplate import Boilerplate
from wenlei.data_quality.checks.distribution_shift import MAX_UNSHIFTED_AUC, FeatureShift
from wenlei.data_quality.checks.shortcuts import Shortcut
from wenlei.data_quality.review_file import FINDINGS, ReviewEntry, build_review_table
from wenlei.data_quality.strip_preview import StripPreview
from wenlei.io.writer import write_table
from wenlei.reports.audit import render_audit_report
from wenlei.reports.html import write_report
from wenlei.task_names import TaskName
from wenlei.utils.atomic_write import AnyPath, open_output_file

REPORT_FILE = "report.html"
REVIEW_FILE = "review.csv"
FINDINGS_FILE = "findings.json"


class RareClass(TypedDict):
    label: Label
    rows: int


class Shift(TypedDict):
    #: The ROC AUC of a classifier that separates the training set from the test set.
    auc: float
    #: Frequencies are those of the training set and of the test set.
    features: list[FeatureShift]
    labels: list[FeatureShift]


class ConfusedPair(TypedDict):
    labels: list[str]
    rows: int


@dataclass(frozen=True)
class Audit:
    """The findings of ``wenlei.audit``.

    Attributes:
        sources: The names of the training set and, if there is one, the test set.
        dataset_id: A hash of the audited data.
        task: ``"single-label"`` or ``"multi-label"``.
        allows_empty_labels: Whether some row of multi-label data has no label.
        classes: The labels, including misspelled ones.
        label_scores: A score from 0 to 1 for each source row. Higher means more likely mislabeled.
        test_label_scores: The same for the test set, or None without one.
        entries: The entries of the review file.
        leaked_test_rows: The number of test rows that have a duplicate in the training set.
        boilerplate: Repeated fragments, each with a regular expression under ``"pattern"``.
        shortcuts: Surface features that predict a class, strongest first.
        previews: The estimated effect of each removable pattern, keyed by the pattern without its number guard.
        shift: The difference between the two sets. None without a test set, or with too few rows.
        rare_classes: The classes with few training rows, smallest first.
        spellings: Pairs of a label variant and its canonical spelling.
    """

    sources: list[str]
    dataset_id: str = field(repr=False)
    task: TaskName
    allows_empty_labels: bool = field(repr=False)
    classes: list[Label] = field(repr=False)
    label_scores: np.ndarray = field(repr=False)
    test_label_scores: np.ndarray | None = field(repr=False)
    entries: list[ReviewEntry] = field(repr=False)
    leaked_test_rows: int = field(repr=False)
    boilerplate: list[Boilerplate] = field(repr=False)
    shortcuts: list[Shortcut] = field(repr=False)
    previews: dict[str, StripPreview] = field(repr=False)
    shift: Shift | None = field(repr=False)
    rare_classes: list[RareClass] = field(repr=False)
    spellings: list[tuple[Label, Label]] = field(repr=False)

    @cached_property
    def review(self) -> pl.DataFrame:
        """The contents of ``review.csv``. Fill in ``decision`` or ``new_label``, and pass it to ``clean``."""
        return build_review_table(self.entries)

    @property
    def counts(self) -> dict[str, int]:
        """The number of review entries of each finding."""
        return dict.fromkeys(FINDINGS, 0) | Counter(entry.finding for entry in self.entries)

    def summary(self) -> list[str]:
        """Return one line for each type of finding, most important first."""
        return list(summarize_audit(self)) or ["No issues found."]

    def to_dict(self) -> dict[str, Any]:
        """Return the contents of ``findings.json``."""
        return {
            "task": self.task,
            "rows": len(self.label_scores),
            "test_rows": None if self.test_label_scores is None else len(self.test_label_scores),
            "summary": self.summary(),
            "counts": self.counts,
            "boilerplate": self.boilerplate,
            "shortcuts": self.shortcuts,
            "shift": self.shift,
            "rare_classes": self.rare_classes,
            "spellings": [{"label": variant, "usual": canonical} for variant, canonical in self.spellings],
            "leaked_test_rows": self.leaked_test_rows,
            "wrong_labels": self._list_flagged_rows("wrong label"),
            "leaks": self._list_flagged_rows("leak"),
            "conflicts": self._list_flagged_rows("conflict"),
            "duplicates": self._list_flagged_rows("duplicate"),
            "garbled": self._list_flagged_rows("garbled"),
            "empty": self._list_flagged_rows("empty"),
        }

    def to_html(self) -> str:
        """Return the contents of ``report.html``, a self-contained page."""
        return render_audit_report(self)

    def save(self, output_directory: AnyPath) -> None:
        """Write ``report.html``, ``review.csv`` and ``findings.json``, replacing existing files."""
        output_directory = Path(output_directory).expanduser()
        write_report(output_directory / REPORT_FILE, self.to_html())
        write_table(self.review, output_directory / REVIEW_FILE)
        with open_output_file(output_directory / FINDINGS_FILE) as file:
            file.write(json.dumps(self.to_dict(), ensure_ascii=False).encode(errors="replace"))

    def _list_flagged_rows(self, finding: str) -> list[dict[str, Any]]:
        records = []
        for entry in self.entries:
            if entry.finding == finding:
                record = {"set": entry.set_name, "row": entry.row_number, "label": entry.label}
                if entry.proposal.action == "relabel":
                    record |= {"suggestion": entry.proposal.value, "score": entry.score}
                records.append(record)
        return records


@dataclass(frozen=True)
class Cleaned:
    """The result of ``wenlei.clean``.

    Attributes:
        table: The cleaned data, with every original column.
        relabelled: The number of rows whose label was changed.
        dropped: The number of rows that were removed.
        stripped: The number of rows from which a pattern was removed.
        undecided: The number of review entries without a decision.
        patterns: The removed patterns. Pass them to ``train`` as ``strip``, so that prediction removes them too.
        config: A TOML file with that setting, written next to the output. None if there is no such file.
        previews: For each pattern, the number of texts that it changes, with examples.
    """

    table: pl.DataFrame = field(repr=False)
    relabelled: int
    dropped: int
    stripped: int
    undecided: int
    patterns: list[str]
    config: Path | None
    previews: list[StripPreview] = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        """Return a JSON-serializable summary, without the table."""
        names = ("relabelled", "dropped", "stripped", "undecided", "patterns", "previews")
        attributes = {name: getattr(self, name) for name in names}
        return {"rows": len(self.table), **attributes, "config": str(self.config) if self.config else None}


@dataclass(frozen=True)
class Split:
    """The result of ``wenlei.split``.

    Attributes:
        train: The training set.
        dev: The validation set.
        online: A test set with the original distribution, including duplicates.
        ability: A deduplicated test set, none of whose texts has a duplicate in ``train`` or ``dev``.
        online_seen: The number of ``online`` rows with a duplicate in ``train``. ``evaluate`` scores them separately.
        left_out: The number of rows in no set: duplicates of ``ability`` rows, and augmentations of held-out rows.
        files: The path of each set that was written.
    """

    train: pl.DataFrame = field(repr=False)
    dev: pl.DataFrame = field(repr=False)
    online: pl.DataFrame = field(repr=False)
    ability: pl.DataFrame = field(repr=False)
    online_seen: int
    left_out: int
    files: dict[str, Path]

    def to_dict(self) -> dict[str, Any]:
        """Return a JSON-serializable summary, without the tables."""
        row_counts = {name: len(getattr(self, name)) for name in ("train", "dev", "online", "ability")}
        files = {name: str(path) for name, path in self.files.items()}
        return {"rows": row_counts, "online_seen": self.online_seen, "left_out": self.left_out, "files": files}


@dataclass(frozen=True)
class Matched:
    """The result of ``wenlei.match``. Each AUC is that of a new domain classifier; 0.5 means indistinguishable.

    Attributes:
        table: The normalized source rows, resampled or weighted.
        borrowed_rows: The number of source rows before resampling.
        effective_rows: The effective sample size of ``table``.
        auc_before: The AUC for the original texts.
        auc_normalised: The AUC after normalization.
        auc_after: The AUC after normalization and resampling or weighting.
        changes: The number of rows that each normalization rule changed.
        signs_before: The features whose frequencies differ most between the original source and the target.
        signs_after: The same after matching.
        weight_column: The name of the column of weights, or None without ``weights=True``.
    """

    table: pl.DataFrame = field(repr=False)
    borrowed_rows: int
    effective_rows: float
    auc_before: float
    auc_normalised: float
    auc_after: float
    changes: dict[str, int]
    signs_before: list[FeatureShift] = field(repr=False)
    signs_after: list[FeatureShift] = field(repr=False)
    weight_column: str | None

    @property
    def matched(self) -> bool:
        """Whether ``auc_after`` is at most 0.6."""
        return self.auc_after <= MAX_UNSHIFTED_AUC

    def to_dict(self) -> dict[str, Any]:
        """Return a JSON-serializable summary, without the table."""
        attributes = {name: value for name, value in vars(self).items() if name != "table"}
        return {"rows": len(self.table), "matched": self.matched, **attributes}


@dataclass(frozen=True)
class Pilot:
    """The result of ``wenlei.pilot``.

    Attributes:
        rows: The number of annotated texts.
        hard: The number of texts for which the annotator was slow or unsure, or found no class.
        hard_share: ``hard`` divided by ``rows``.
        hard_interval: The 95 % Wilson interval of ``hard_share``.
        median_seconds: The median response time.
        confused_pairs: The most frequently confused pairs of labels.
        with_data: The agreement with the dataset's labels, or None for unlabeled data.
        with_other: The agreement with the annotator of ``compare``, or None without one.
        needs_rethinking: Whether ``hard_share`` is above 0.2 or the annotators' kappa is below 0.6. None with fewer
            than 30 annotations.
    """

    rows: int
    hard: int
    hard_share: float
    hard_interval: tuple[float, float]
    median_seconds: float
    confused_pairs: list[ConfusedPair]
    with_data: Agreement | None
    with_other: Agreement | None
    needs_rethinking: bool | None

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes as a JSON-serializable dict."""
        return asdict(self)
