import json

import polars as pl
import pytest

import wenlei

MARKUP_INJECTION = '=1+1</script><img src=x onerror="document.title=1">"\n'


@pytest.fixture
def opened_report(browser, generate_headlines, write_csv, tmp_path):
    rows = generate_headlines(300)
    for row in rows[:15:3]:
        row["label"] = "财经"
    rows[0]["text"] = MARKUP_INJECTION + rows[0]["text"]
    data = write_csv([*rows, rows[50]])
    result = wenlei.audit(data, output=tmp_path / "audit")
    page, errors = browser.new_page(), []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: request.url.startswith(("file:", "blob:", "data:")) or errors.append(request))
    page.goto((tmp_path / "audit" / "report.html").as_uri())
    yield page, data, result
    page.close()
    assert errors == []


def test_keyboard_review_is_applied_by_clean(opened_report, tmp_path):
    page, data, result = opened_report
    first, second, third, fourth = (row - 1 for row in result.review["row"][:4])
    assert any(text.startswith(MARKUP_INJECTION) for text in page.locator(".line .text").all_text_contents())
    assert page.locator("img").count() == 0
    page.keyboard.type("aakuj")  # Clears the second decision.
    page.keyboard.type("dc")
    page.keyboard.insert_text("没有")
    page.keyboard.press("Enter")
    assert page.locator("dialog").is_visible()
    page.keyboard.press("Control+a")
    page.keyboard.type("教")
    page.keyboard.press("Enter")
    page.reload()
    assert page.locator("#progress").text_content().startswith("3 of")
    page.keyboard.type("ha")
    with page.expect_download() as download:
        page.keyboard.press("w")
    download.value.save_as(review := tmp_path / "decided.csv")

    expected = pl.read_csv(data, infer_schema=False).to_dicts()[:300]
    expected[first]["label"], expected[fourth]["label"] = "体育", "教育"
    assert expected[second]["label"] == "财经"
    del expected[third]
    assert wenlei.clean(data, review).table.to_dicts() == expected
    for path in (review, tmp_path / "audit" / "review.csv"):
        assert path.read_bytes().startswith(b"\xef\xbb\xbf")
        assert pl.read_csv(path)["text"].str.starts_with("'=1+1").sum() == 1


@pytest.fixture
def open_page(browser):
    """Open an audit directory in a new tab. All tabs share local storage."""
    errors = []
    with browser.new_context() as context:

        def open_report(audit_directory):
            page = context.new_page()
            page.on("pageerror", lambda error: errors.append(error))
            page.goto((audit_directory / "report.html").as_uri())
            return page

        yield open_report
    assert errors == []


@pytest.fixture(scope="module")
def audit_directory(generate_headlines, tmp_path_factory):
    """Five wrong labels, one of them in a row that has a duplicate, and 2,100 other duplicates."""
    directory, rows = tmp_path_factory.mktemp("audit"), generate_headlines(300)
    for row in rows[:15:3]:
        row["label"] = "财经"
    pl.DataFrame([*rows, rows[0], *rows[100:300] * 10, *rows[100:200]]).write_csv(directory / "data.csv")
    counts = wenlei.audit(directory / "data.csv", output=directory).counts
    assert {finding: count for finding, count in counts.items() if count} == {"wrong label": 6, "duplicate": 2101}
    return directory


def download_review(page):
    with page.expect_download() as download:
        page.keyboard.press("w")
    return pl.read_csv(download.value.path(), infer_schema=False).fill_null("")


def get_decisions(page):
    return page.locator(".line .decision").all_text_contents()


def get_decided_count(page):
    return int(page.locator("#progress").text_content().split()[0].replace(",", ""))


def test_accept_rest_covers_every_page_and_download_has_every_line(open_page, audit_directory):
    page = open_page(audit_directory)
    page.keyboard.press("l")
    page.click("#all")
    review = download_review(page)
    assert review["key"].to_list() == pl.read_csv(audit_directory / "review.csv")["key"].to_list()
    assert wenlei.clean(audit_directory / "data.csv", review).dropped == 2101


def test_undo_reverts_accept_rest_after_reload_and_keeps_earlier_decisions(open_page, audit_directory):
    page = open_page(audit_directory)
    page.keyboard.type("s")
    expected = get_decisions(page)
    page.click("#all")
    assert get_decisions(page) == ["keep", *["accept"] * 5]
    page.reload()
    page.click("#undo")
    assert get_decisions(page) == expected
    page.keyboard.press("Control+z")
    assert get_decided_count(page) == 0


@pytest.mark.parametrize("key", ["Space", "Enter"])
def test_key_does_not_activate_last_clicked_button(open_page, audit_directory, key):
    page = open_page(audit_directory)
    page.locator(".line").first.get_by_text("drop").click()
    page.keyboard.type("ks")
    page.keyboard.press(key)
    assert get_decisions(page)[:2] == ["keep", ""]


def test_key_scrolls_to_off_screen_line_without_deciding(open_page, audit_directory):
    page = open_page(audit_directory)
    page.keyboard.press("l")
    page.mouse.wheel(0, 2500)
    while page.evaluate("scrollY") < 2500:
        page.wait_for_timeout(20)
    page.keyboard.press("d")
    assert get_decided_count(page) == 0
    page.keyboard.press("d")
    assert get_decisions(page)[0] == "drop"


def test_keys_do_not_overwrite_last_line(open_page, audit_directory):
    page = open_page(audit_directory)
    page.keyboard.type("aaaaasddu")
    assert get_decisions(page) == [*["accept"] * 5, "keep"]
    page.keyboard.type("kd")
    assert get_decisions(page)[-1] == "drop"


def test_row_in_two_lists_has_one_decision(open_page, audit_directory):
    page = open_page(audit_directory)
    line = page.locator(".line", has_text="train 301")

    def download_decisions():
        return download_review(page).filter(row="301").select("decision", "new_label").rows()

    line.get_by_role("button", name="accept").click()
    page.keyboard.press("l")
    page.click("#all")
    assert download_decisions() == [("accept", ""), ("change", "体育")]
    cleaned = wenlei.clean(audit_directory / "data.csv", download_review(page))
    assert (cleaned.relabelled, cleaned.dropped) == (1, 2100)
    line.get_by_role("button", name="accept").click()
    assert download_decisions() == [("drop", ""), ("accept", "")]


def test_two_tabs_share_decisions(open_page, audit_directory):
    first_tab, second_tab = open_page(audit_directory), open_page(audit_directory)
    first_tab.keyboard.type("d")
    second_tab.locator(".line[data-decision=drop]").wait_for()
    second_tab.keyboard.type("jjs")
    first_tab.locator(".line[data-decision=keep]").wait_for()
    for page in (first_tab, second_tab):
        assert download_review(page)["decision"][:3].to_list() == ["drop", "", "keep"]


def test_decisions_apply_only_to_audits_of_same_data(open_page, generate_headlines, write_csv, tmp_path):
    rows = generate_headlines(60)
    rows.append(rows[0])

    def audit_and_open(rows):
        wenlei.audit(write_csv(rows), output=tmp_path / "audit")
        return open_page(tmp_path / "audit")

    audit_and_open(rows).keyboard.type("a")
    assert get_decided_count(audit_and_open(rows)) == 1
    assert get_decided_count(audit_and_open([*rows, *generate_headlines(3, seed=1)])) == 0


def test_reload_restores_list_page_and_line(open_page, audit_directory):
    page = open_page(audit_directory)
    page.keyboard.press("l")
    page.click("#next-page")
    page.keyboard.type("jj")
    expected = page.locator(".current").inner_text()
    page.reload()
    assert page.locator(".current").inner_text() == expected
    assert page.locator("#page-range").inner_text() == "101–200 of 2,101"


def test_decisions_are_downloadable_when_storage_is_full(open_page, audit_directory):
    page = open_page(audit_directory)
    page.evaluate("() => { Storage.prototype.setItem = () => { throw new DOMException('', 'QuotaExceededError'); }; }")
    page.keyboard.type("ds")
    assert page.locator("#storage-warning").is_visible()
    assert download_review(page)["decision"][:2].to_list() == ["drop", "keep"]


def test_multi_label_dialog_accepts_full_width_separator_and_keeps_change(open_page, generate_headlines, tmp_path):
    rows = [
        {"text": row["text"], "label": [row["label"].replace("教育", "教|育"), "新闻"]}
        for row in generate_headlines(60)
    ]
    rows.append(rows[0])
    wenlei.audit(rows, output=tmp_path)
    page = open_page(tmp_path)
    assert page.locator(".line .labels").inner_text() == "体育 | 新闻 → (drop)"
    page.keyboard.type("c｜财\n")
    assert get_decisions(page) == ["change 体育 | 新闻 | 财经"]
    page.keyboard.type("kc|教\n")
    page.keyboard.type("kc\n")
    review = download_review(page)
    assert json.loads(review["new_label"][0]) == ["体育", "新闻", "财经", "教|育"]
    assert wenlei.clean(rows, review).table["label"][-1].to_list() == ["体育", "新闻", "财经", "教|育"]
    page.keyboard.type("kc")
    page.keyboard.press("Control+a")
    page.keyboard.press("Delete")
    page.keyboard.press("Enter")
    assert page.locator("dialog").is_visible()


@pytest.mark.parametrize("label", ["-1", "=x"])
def test_formula_like_label_survives_download(open_page, generate_headlines, tmp_path, label):
    rows = [row | {"label": row["label"].replace("教育", label)} for row in generate_headlines(60)]
    rows.append(rows[0])
    wenlei.audit(rows, output=tmp_path)
    page = open_page(tmp_path)
    page.keyboard.type(f"c{label}\n")
    with page.expect_download() as download:
        page.click("#download")
    download.value.save_as(review := tmp_path / "decided.csv")
    assert wenlei.clean(rows, review).table["label"][-1] == label


def test_label_can_be_changed_on_phone_viewport(open_page, audit_directory):
    page = open_page(audit_directory)
    page.set_viewport_size({"width": 375, "height": 667})
    page.locator(".line").first.get_by_text("change").click()
    page.keyboard.type("教")
    page.get_by_text("Save", exact=True).click()
    assert get_decisions(page)[0] == "change 教育"
    assert page.evaluate("document.documentElement.scrollWidth") <= 375


def test_audit_without_findings_has_no_review_section(open_page, generate_headlines, tmp_path):
    wenlei.audit(generate_headlines(60), output=tmp_path)
    page = open_page(tmp_path)
    page.keyboard.type("al")
    assert page.locator("#bar").count() == 0
