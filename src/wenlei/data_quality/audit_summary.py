"""The text summary of an audit."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from wenlei.data_quality.checks.distribution_shift import MAX_UNSHIFTED_AUC, FeatureShift

if TYPE_CHECKING:
    from wenlei.data_quality.results import Audit

_MAX_LISTED_ITEMS = 5


def summarize_audit(audit: Audit) -> Iterator[str]:
    """Yield one line for each type of finding: first those that bias a test score, then those that harm training."""
    counts = audit.counts
    if audit.leaked_test_rows:
        yield f"Leaks: {audit.leaked_test_rows:,} test row(s) have a duplicate in the training set."
    if confirmed_shortcuts := [shortcut for shortcut in audit.shortcuts if shortcut["confirmed"]]:
        strongest = confirmed_shortcuts[0]
        flip_rate = max(strongest["flips_when_added"] or 0, strongest["flips_when_removed"] or 0)
        yield (
            f"Shortcuts: {len(confirmed_shortcuts)} confirmed. A text that {strongest['name']} is "
            f"“{strongest['label']}” {strongest['share_with']:.0%} of the time, and this feature alone flips "
            f"{flip_rate:.0%} of predictions."
        )
    if counts["wrong label"]:
        test_count = sum(entry.finding == "wrong label" and entry.set_name == "test" for entry in audit.entries)
        detail = f", {test_count:,} in the test set" if test_count else ""
        yield f"Wrong labels: {counts['wrong label']:,} suspected{detail}."
    if audit.shift and audit.shift["auc"] > MAX_UNSHIFTED_AUC:
        features = audit.shift["features"]
        detail = f" Largest difference: {_format_shift(features[0])}." if features else ""
        yield f"Shift: a classifier separates train from test with an AUC of {audit.shift['auc']:.2f}.{detail}"
    if audit.shift and audit.shift["labels"]:
        yield f"Class frequencies differ between train and test: {_format_shift(audit.shift['labels'][0])}."
    if counts["conflict"]:
        yield f"Conflicts: {counts['conflict']:,} row(s) have a duplicate with a different label."
    if audit.spellings:
        pairs = [f"“{variant}” and “{canonical}”" for variant, canonical in audit.spellings]
        yield f"Labels spelled two ways: {_format_list(pairs)}."
    if audit.boilerplate:
        example = " ".join(audit.boilerplate[0]["examples"][0].split())[:60]
        yield f"Boilerplate: {len(audit.boilerplate)} pattern(s), such as “{example}”."
    if counts["duplicate"]:
        yield f"Duplicates: {counts['duplicate']:,} row(s) are exact or near duplicates of an earlier row."
    if counts["empty"] or counts["garbled"]:
        yield f"Unusable: {counts['empty']:,} row(s) have no text or no label; {counts['garbled']:,} are garbled."
    if audit.rare_classes:
        rare_classes = [f"“{item['label']}” ({item['rows']})" for item in audit.rare_classes]
        yield f"Rare classes: {_format_list(rare_classes)}."


def _format_shift(feature: FeatureShift) -> str:
    train_frequency, test_frequency = feature["shares"]
    return f"{train_frequency:.0%} versus {test_frequency:.0%} for “{feature['name']}”"


def _format_list(items: list[str]) -> str:
    listed = ", ".join(items[:_MAX_LISTED_ITEMS])
    return f"{listed} and {len(items) - _MAX_LISTED_ITEMS} more" if len(items) > _MAX_LISTED_ITEMS else listed
