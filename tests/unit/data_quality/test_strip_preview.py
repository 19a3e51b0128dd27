import polars as pl
import pytest

import wenlei
from wenlei.data_quality.review_file import Proposal, ReviewEntry, build_review_table, compute_file_hash
from wenlei.data_quality.strip_preview import preview_pattern
from wenlei.io.source_table import read_source_table


@pytest.fixture
def rows(generate_headlines):
    """Only "." predicts the label. It occurs inside a number and between words."""
    rows = generate_headlines(600)
    for index, row in enumerate(rows):
        text, period = row["text"], "." * (index % 2)
        row["text"] = f"{text[:4]}{period}{text[4:6]}{100 + index}{period}{index % 97}{text[6:]}"
        row["label"] = "财经" if period else "其他"
    return rows


def test_accepted_shortcut_keeps_numbers_and_is_previewed(rows, write_csv, browser, cli, tmp_path):
    data, audit_directory, output = write_csv(rows), tmp_path / "audit", tmp_path / "clean.csv"
    wenlei.audit(data, output=audit_directory)
    with browser.new_page() as page:
        page.goto((audit_directory / "report.html").as_uri())
        page.click("#kinds >> text=shortcut")
        preview = page.locator(".line", has_text="has the symbol .").locator(".preview")
        assert "about 300 texts" in preview.inner_text()
        assert preview.locator("del").all_inner_texts() == ["."] * 3

    arguments = ["clean", data, "--review", audit_directory / "review.csv", "--accept", "shortcut", "-o", output]
    expected = [row["text"].replace(".", "", 1) for row in rows]
    assert f"changed 300 text(s).\n  '{rows[1]['text'][:20]}" in cli(*arguments).stdout
    assert pl.read_csv(output)["text"].to_list() == expected
    (preview,) = cli(*arguments, "--json").json["previews"]
    assert preview["changed_texts"] == 300
    assert "101.1" in preview["examples"][0]["after"]


def test_clean_guards_pattern_of_format_1_review(rows):
    source = read_source_table(rows, {})
    entry = ReviewEntry(
        "shortcut", "", None, compute_file_hash(source.table, source.dataset.columns), Proposal("strip", r"\.")
    )
    cleaned = wenlei.clean(rows, build_review_table([entry]), accept="shortcut")
    assert cleaned.table["text"].to_list() == [row["text"].replace(".", "", 1) for row in rows]


def test_preview_shows_excerpt_around_removed_span():
    preview = preview_pattern("广告", ["正文", "前" * 50 + "广告" + "后" * 50])
    assert preview["changed_texts"] == 1
    assert preview["examples"] == [
        {"before": f"…{'前' * 20}广告{'后' * 20}…", "after": f"…{'前' * 20}{'后' * 20}…", "removed": [(21, 23)]}
    ]
