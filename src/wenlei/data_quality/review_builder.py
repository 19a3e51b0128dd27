"""Conversion of check results to review entries, each with a proposed action."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from wenlei.augmentation.provenance import find_augmented_rows
from wenlei.data_quality.checks.duplicates import DuplicateClusters, find_first_occurrences
from wenlei.data_quality.checks.label_issues import LabelIssues
from wenlei.data_quality.checks.surface_features import PUNCTUATION_NAME_PREFIX
from wenlei.data_quality.pattern_search import PatternFindings
from wenlei.data_quality.review_file import SET_NAMES, Proposal, ReviewEntry, compute_file_hash, compute_row_hashes
from wenlei.data_quality.strip_preview import format_example
from wenlei.io.source_table import SourceTable
from wenlei.tasks import LabelSpace
from wenlei.text.fingerprints import compute_symbol_fingerprints
from wenlei.text.pattern_removal import remove_number_guard


@dataclass(frozen=True)
class ReviewBuilder:
    """Builds the entries of each finding. Row indices refer to the training rows followed by the test rows."""

    #: The training set and, optionally, the test set.
    sources: Sequence[SourceTable]
    texts: list[str]
    label_space: LabelSpace
    #: The labels as they are spelled in the files.
    original_targets: np.ndarray
    #: The labels in their canonical spelling.
    targets: np.ndarray

    def compute_dataset_id(self) -> str:
        """Hash the source names, row numbers, texts and labels. The report stores its decisions under this id."""
        digest = hashlib.sha256(np.ascontiguousarray(self.original_targets).data)
        digest.update(self._row_numbers.tobytes())
        source_names = [source.dataset.source for source in self.sources]
        for strings in (source_names, map(str, self.label_space.classes), self.texts):
            digest.update("\x1f".join(strings).encode(errors="replace"))
        return digest.hexdigest()[:24]

    def build_wrong_label_entries(self, issues: LabelIssues) -> list[ReviewEntry]:
        indices = _find_unequal_rows(issues.suggested_targets, self.targets)
        indices = indices[np.argsort(-issues.scores[indices], kind="stable")]
        return self._build_entries("wrong label", indices, issues.suggested_targets[indices], issues.scores[indices])

    def build_spelling_entries(self) -> list[ReviewEntry]:
        indices = _find_unequal_rows(self.original_targets, self.targets)
        return self._build_entries("spelling", indices, self.targets[indices])

    def build_garbled_entries(self, descriptions: dict[int, str]) -> list[ReviewEntry]:
        indices = np.array(sorted(descriptions), np.int64)
        return self._build_entries("garbled", indices, format_note=lambda index: f"The text {descriptions[index]}.")

    def build_empty_entries(self) -> Iterator[ReviewEntry]:
        """Yield an entry for each row of a source table that the reader skipped."""
        note = "The row has no text or no label, or repeats the header."
        for set_name, source in zip(SET_NAMES, self.sources, strict=False):
            dataset, table = source.dataset, source.table
            original_row_numbers = np.flatnonzero(~find_augmented_rows(table)) + 1
            row_numbers = np.setdiff1d(original_row_numbers, dataset.row_numbers, assume_unique=True)
            texts = table[dataset.columns.text[0]].gather(row_numbers - 1).to_list()
            row_hashes = compute_row_hashes(table, dataset.columns, row_numbers)
            for row_number, row_hash, text in zip(row_numbers.tolist(), row_hashes, texts, strict=True):
                text = str(text or "")
                yield ReviewEntry("empty", set_name, row_number, row_hash, Proposal("drop"), text=text, note=note)

    def build_leak_entries(self, clusters: DuplicateClusters) -> list[ReviewEntry]:
        """Propose to drop each training row that has a duplicate in the test set, which stays unchanged."""
        test_indices = np.flatnonzero(self._is_test)[::-1]  # Reversed, so that the first one is assigned last.
        test_index_by_cluster = np.full(len(self.texts), -1)
        test_index_by_cluster[clusters.near[test_indices]] = test_indices
        match_indices = test_index_by_cluster[clusters.near]
        indices = np.flatnonzero(~self._is_test & (match_indices >= 0))
        return self._build_entries("leak", indices, format_note=self._build_note_formatter(clusters, match_indices))

    def build_duplicate_entries(self, clusters: DuplicateClusters) -> list[ReviewEntry]:
        """Propose to drop each row that has an earlier duplicate with the same label in the same set."""
        cluster_and_set_ids = clusters.near * len(SET_NAMES) + self._is_test
        first_indices = _find_first_equal_pairs(cluster_and_set_ids, self._label_ids)
        indices = np.flatnonzero(first_indices != np.arange(len(first_indices)))
        indices = indices[np.argsort(first_indices[indices], kind="stable")]
        format_note = self._build_note_formatter(clusters, first_indices)
        return self._build_entries("duplicate", indices, format_note=format_note)

    def build_conflict_entries(
        self, group_ids: np.ndarray, clusters: DuplicateClusters, scores: np.ndarray
    ) -> list[ReviewEntry]:
        """Propose each group's majority label for its other rows. The lower label score breaks a tie."""
        # Near duplicates with different numbers or symbols can correctly have different labels.
        symbol_ids = find_first_occurrences(compute_symbol_fingerprints(self.texts))
        group_ids = _find_first_equal_pairs(group_ids, symbol_ids)
        subgroup_ids = _find_first_equal_pairs(group_ids, self._label_ids)
        # Within each group, the rows with the majority label come first.
        order = np.lexsort((scores, -np.bincount(subgroup_ids)[subgroup_ids], group_ids))
        majority_indices = order[np.searchsorted(group_ids[order], group_ids)]
        indices = order[(subgroup_ids != subgroup_ids[majority_indices])[order]]
        majority_targets = self.targets[majority_indices[indices]]
        format_note = self._build_note_formatter(clusters, majority_indices)
        return self._build_entries("conflict", indices, majority_targets, scores[indices], format_note)

    def build_pattern_entries(self, patterns: PatternFindings) -> Iterator[ReviewEntry]:
        """Each key stores the pattern without its number guard, which ``read_review`` adds."""
        file_hashes = "".join(compute_file_hash(source.table, source.dataset.columns) for source in self.sources)

        def build_entry(finding: str, guarded_pattern: str, note: str) -> ReviewEntry:
            pattern = remove_number_guard(guarded_pattern)
            if examples := patterns.previews[pattern]["examples"]:
                note += f" Example: {format_example(examples[0])}"
            return ReviewEntry(finding, "", None, file_hashes, Proposal("strip", pattern), text=pattern, note=note)

        for shortcut in patterns.shortcuts:
            # Punctuation inside a text is often meaningful, so it is proposed only if a model depends on it.
            is_punctuation = shortcut["name"].startswith(PUNCTUATION_NAME_PREFIX)
            is_proposed = shortcut["can_be_stripped"] and (shortcut["confirmed"] or not is_punctuation)
            if is_proposed and patterns.previews[remove_number_guard(shortcut["pattern"])]["examples"]:
                note = (
                    f"A text that {shortcut['name']} is “{shortcut['label']}” {shortcut['share_with']:.0%} of the "
                    f"time, compared with {shortcut['share_without']:.0%} for other texts."
                )
                yield build_entry("shortcut", shortcut["pattern"], note)
        for item in patterns.boilerplate:
            yield build_entry("boilerplate", item["pattern"], f"Found in {item['share']:.1%} of texts.")

    def _build_entries(
        self,
        finding: str,
        row_indices: np.ndarray,
        new_targets: np.ndarray | None = None,
        scores: np.ndarray | None = None,
        format_note: Callable[[int], str] = lambda row_index: "",
    ) -> list[ReviewEntry]:
        """Propose to relabel each row or, without ``new_targets``, to drop it.

        ``new_targets`` and ``scores`` are aligned with ``row_indices``.
        """
        task, classes = self.label_space.classification_task, self.label_space.classes
        row_numbers = self._row_numbers[row_indices]
        set_indices = self._is_test[row_indices].astype(np.int64)
        row_hashes = np.empty(len(row_indices), object)
        for set_index, source in enumerate(self.sources):
            is_in_set = set_indices == set_index
            row_hashes[is_in_set] = compute_row_hashes(source.table, source.dataset.columns, row_numbers[is_in_set])
        if new_targets is None:
            proposals = [Proposal("drop")] * len(row_indices)
        else:
            proposals = [Proposal("relabel", task.decode_target(target, classes)) for target in new_targets]
        return [
            ReviewEntry(
                finding=finding,
                set_name=SET_NAMES[set_indices[position]],
                row_number=int(row_numbers[position]),
                content_hash=row_hashes[position],
                proposal=proposals[position],
                score=None if scores is None else float(scores[position]),
                label=task.decode_target(self.original_targets[row_index], classes),
                text=self.texts[row_index],
                note=format_note(row_index),
            )
            for position, row_index in enumerate(row_indices.tolist())
        ]

    def _build_note_formatter(self, clusters: DuplicateClusters, match_indices: np.ndarray) -> Callable[[int], str]:
        """Return a function that describes the duplicate of a row, which is ``match_indices[row_index]``."""

        def format_note(row_index: int) -> str:
            match_index = match_indices[row_index]
            location = f"{SET_NAMES[int(self._is_test[match_index])]} row {self._row_numbers[match_index]}"
            if clusters.exact[row_index] == clusters.exact[match_index]:
                return f"Duplicate of {location}."
            return f"Near duplicate of {location}: {self.texts[match_index][:200]}"

        return format_note

    @cached_property
    def _is_test(self) -> np.ndarray:
        return np.arange(len(self.texts)) >= len(self.sources[0].dataset)

    @cached_property
    def _row_numbers(self) -> np.ndarray:
        return np.concatenate([source.dataset.row_numbers for source in self.sources])

    @cached_property
    def _label_ids(self) -> np.ndarray:
        """For each row, the index of the first row with the same label or label set."""
        if self.label_space.task.is_single_label:
            return find_first_occurrences(self.targets)
        packed_rows = np.ascontiguousarray(np.packbits(self.targets, axis=1))
        return find_first_occurrences(packed_rows.view(f"V{packed_rows.shape[1]}")[:, 0])


def _find_first_equal_pairs(first_ids: np.ndarray, second_ids: np.ndarray) -> np.ndarray:
    """Return each row's first row with the same two ids. ``second_ids`` must be less than the row count."""
    return find_first_occurrences(first_ids * len(first_ids) + second_ids)


def _find_unequal_rows(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.flatnonzero((first != second).reshape(len(first), -1).any(1))
