"""The HTML report of an audit, which is also the interface for reviewing its findings."""

from __future__ import annotations

from typing import TYPE_CHECKING

import polars as pl

from wenlei.io.column_types import cast_to_text
from wenlei.io.formats.formula_guards import guard_formulas
from wenlei.reports.html import render_template
from wenlei.tasks import get_task

if TYPE_CHECKING:
    from wenlei.data_quality.results import Audit


def render_audit_report(audit: Audit) -> str:
    cells = pl.DataFrame([cast_to_text(column).fill_null("") for column in audit.review])
    # The page displays `lines`. Its download uses `guarded_lines`, which a spreadsheet cannot evaluate as formulas.
    lines = cells.rows()
    guarded_lines = cells.with_columns(guard_formulas(pl.all())).rows()
    state = {
        "datasetId": audit.dataset_id,
        "columns": cells.columns,
        "lines": lines,
        "guardedLines": {index: line for index, line in enumerate(guarded_lines) if line != lines[index]},
        "actions": [entry.proposal.action for entry in audit.entries],
        "previews": {
            index: audit.previews[entry.proposal.value]
            for index, entry in enumerate(audit.entries)
            if entry.proposal.action == "strip"
        },
        "classes": list(map(str, audit.classes)),
        "isMultiLabel": get_task(audit.task).is_multilabel,
        "allowsEmptyLabels": audit.allows_empty_labels,
    }
    return render_template("audit.html", audit=audit, state=state)
