"""The server's page in Chromium, with real key presses and clicks."""

import json

import pytest
from paths import MODEL_FIXTURES_DIRECTORY

pytest.importorskip("fastapi")
expect = pytest.importorskip("playwright.sync_api").expect

from fastapi.testclient import TestClient  # noqa: E402

from wenlei.server import Limits, create_app  # noqa: E402

PHONE_VIEWPORT = {"width": 375, "height": 667}


@pytest.fixture
def open_page(browser):
    """Open the page of ``create_app(...)``. The browser has no network, so its requests are passed to a TestClient."""
    context = browser.new_context(viewport=PHONE_VIEWPORT, permissions=["clipboard-read", "clipboard-write"])

    def open_app_page(*arguments, **options):
        client = TestClient(create_app(*arguments, **options))

        def forward_request(route, request):
            headers = {name: value.encode() for name, value in request.headers.items()}
            response = client.request(request.method, request.url, content=request.post_data_buffer, headers=headers)
            route.fulfill(status=response.status_code, headers=dict(response.headers), body=response.content)

        page = context.new_page()
        page.route("**", forward_request)
        page.goto("http://127.0.0.1/")
        return page

    yield open_app_page
    context.close()


def paste_text(page, selector, text):
    page.click(selector)
    page.evaluate("text => navigator.clipboard.writeText(text)", text)
    page.keyboard.press("ControlOrMeta+A")
    page.keyboard.press("ControlOrMeta+V")


def submit_and_wait(page):
    page.keyboard.press("Control+Enter")
    page.wait_for_selector("#result")


def test_page_accepts_typing_and_renders_markup_as_text(open_page, model):
    page = open_page(model)
    page.click("#text")
    page.keyboard.type("😀<img src=x>!")
    page.keyboard.press("Backspace")
    page.keyboard.press("Enter")
    page.keyboard.type("足球冠军")
    submit_and_wait(page)
    assert page.input_value("#text") == page.inner_text("#highlighted-text") == "😀<img src=x>\n足球冠军"
    assert page.inner_text("#prediction") == "体育"
    assert page.locator("#highlighted-text [title]").all_inner_texts()[-4:] == list("足球冠军")
    assert page.locator("img").count() == 0


def test_page_shows_no_label_for_blank_text(open_page, model):
    page = open_page(model)
    paste_text(page, "#text", "足球")
    submit_and_wait(page)
    paste_text(page, "#text", " \u3000\n")
    page.click("#send")
    expect(page.locator("#error")).to_have_text("Enter the text.")
    assert page.is_hidden("#result")


def test_page_hides_previous_result_while_request_is_pending(open_page, model):
    page = open_page(model)
    paste_text(page, "#text", "足球")
    submit_and_wait(page)
    pending_routes = []
    page.route("**/predict", lambda route: pending_routes.append(route))
    paste_text(page, "#text", "股票银行")
    with page.expect_request("**/predict"):
        page.click("#send")
    assert page.is_visible("#pending")
    assert page.is_hidden("#result")
    pending_routes[0].fallback()
    expect(page.locator("#prediction")).to_have_text("财经")
    assert page.is_hidden("#pending")


def test_page_shows_scores_above_long_text_with_bounded_span_count(open_page, model):
    page, text = open_page(model), "足球冠军，" * 20_000
    paste_text(page, "#text", text)
    submit_and_wait(page)
    assert page.text_content("#highlighted-text") == text
    assert page.locator("#highlighted-text span").count() == 1000
    assert "1,000 strongest of" in page.inner_text("#legend")
    assert page.locator("#scores").bounding_box()["y"] < PHONE_VIEWPORT["height"]
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE_VIEWPORT["width"]


def test_page_predicts_without_explanation_above_limit(open_page, model):
    page = open_page(model, limits=Limits(max_explained_characters=3))
    paste_text(page, "#text", "足球冠军")
    submit_and_wait(page)
    assert page.inner_text("#prediction") == "体育"
    assert page.inner_text("#legend") == "Explanations are limited to 3 characters."


def test_page_sends_non_latin_api_key(open_page, model):
    page = open_page(model, "密钥加")  # The last UTF-8 byte is 0xA0, a space in Latin-1.
    paste_text(page, "#text", "足球")
    paste_text(page, "#key", "错误")
    page.click("#send")
    expect(page.locator("#error")).to_have_text("The API key is missing or incorrect.")
    paste_text(page, "#key", "密钥加")
    page.keyboard.press("Enter")
    expect(page.locator("#prediction")).to_have_text("体育")


def test_page_reports_status_of_non_json_response(open_page, model):
    page = open_page(model)
    page.route("**/predict", lambda route: route.fulfill(status=502, body="<h1>Bad Gateway</h1>"))
    paste_text(page, "#text", "足球")
    page.click("#send")
    expect(page.locator("#error")).to_contain_text("HTTP 502")


@pytest.mark.parametrize("name", ["1-answers", "1-entities", "1-han", "1-multi-label", "1-pair"])
def test_page_renders_each_task(open_page, name):
    lines = (MODEL_FIXTURES_DIRECTORY / name / "expected.jsonl").read_text(encoding="utf-8").splitlines()
    row = next(row for row in map(json.loads, lines) if row["prediction"] and row["text"].strip())
    page = open_page(MODEL_FIXTURES_DIRECTORY / name)
    paste_text(page, "#text", row["text"])
    if "text_pair" in row:
        paste_text(page, "#pair", row["text_pair"])
    submit_and_wait(page)
    prediction = row["prediction"][0] if isinstance(row["prediction"], list) else row["prediction"]
    assert (prediction["text"] if isinstance(prediction, dict) else prediction) in page.inner_text("#scores")
    assert page.text_content("#highlighted-text") == row["text"]
