import numpy as np
import pytest
from samples import generate_single_label_rows

import wenlei
from wenlei.data.dataset import Dataset, Span
from wenlei.evaluation.error_analysis import build_excerpt
from wenlei.reports.html import write_report


@pytest.fixture
def open_report(browser, tmp_path):
    """Open an evaluation report, and check that it raises no error and makes no other request."""
    page, path, events = browser.new_page(), tmp_path / "report.html", []
    for event in ("console", "pageerror", "dialog", "request"):
        page.on(event, lambda payload: events.append(getattr(payload, "url", payload)))

    def evaluate_and_open(model, *datasets):
        wenlei.evaluate(model, *datasets, report=path)
        page.goto(path.as_uri())
        return page

    yield evaluate_and_open
    page.close()
    assert events == [path.as_uri()]


def test_report_shows_row_and_attribution_of_mistake(open_report):
    rows = [*generate_single_label_rows(30, seed=1), {"text": "据说今天足球冠军", "label": "财经"}]
    page = open_report(wenlei.train(generate_single_label_rows(), model="ngram"), rows)
    assert page.locator(".card").first.inner_text().split()[:2] == ["Accuracy", "96.8%"]
    assert page.locator(".mistake header").inner_text().split()[:6] == [
        "Row",
        "31",
        "Labelled",
        "财经",
        "Predicted",
        "体育",
    ]
    assert page.locator(".mistake p").inner_text() == "据说今天足球冠军"
    assert "足球冠军" in "".join(page.locator(".mistake mark:not(.against)").all_inner_texts())
    assert "财经 → 体育: 1 (9.1%)" in page.locator(".matrix title").all_text_contents()
    assert [page.locator(selector).count() for selector in (".reliability svg", ".by-length svg", "#training")] == [
        1,
        1,
        0,
    ]


def test_report_escapes_markup(open_report, build_stub_model):
    markup = "</title></svg><script>console.log(1)</script><u>"
    model = build_stub_model("single-label", [markup, "b"], {markup: [1, 0], "other": [0, 1]})
    data = Dataset([markup, "other"], ["b", markup + "!"], source=markup)
    page = open_report(model, data, data)
    assert (page.locator("script").count(), page.locator("u").count()) == (1, 0)
    assert markup in page.locator(".mistake p").all_inner_texts()


def test_report_shows_training_curves(open_report, build_stub_model):
    history = [
        {"step": step, "epoch": 1, "loss": 1 / step, "dev_loss": 2 / step, "dev_score": 0.5} for step in (1, 2, 3)
    ]
    page = open_report(build_stub_model("single-label", ["a", "b"], {"x": [1, 0]}, history), Dataset(["x"], ["a"]))
    assert [len(line.get_attribute("points").split()) for line in page.locator("#training polyline").all()] == [3, 3, 3]


def test_report_with_thousand_classes_is_small_and_interactive(open_report, build_stub_model, tmp_path):
    labels, texts = [f"商品类目{index}" for index in range(1000)], list(map(str, range(3000)))
    logits = np.eye(1000, dtype=np.float32)[np.arange(3000) % 1000]
    expected_labels = [labels[row % 1000 if row < 2000 else row * 7 % 990] for row in range(3000)]
    page = open_report(
        build_stub_model("single-label", labels, dict(zip(texts, logits, strict=True))), Dataset(texts, expected_labels)
    )
    assert (tmp_path / "report.html").stat().st_size < 400_000
    assert "The 50 most confused of 1,000 classes" in page.locator(".matrix p").inner_text()
    page.click("input")
    page.keyboard.type("类目99")
    page.click("th >> text=Class")
    assert page.locator(".sortable tbody tr:visible .name").all_inner_texts() == [labels[99], *labels[990:]]
    page.set_viewport_size({"width": 400, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 400


def get_example_rows(page):
    return [int(header.split()[1].replace(",", "")) for header in page.locator(".example header").all_inner_texts()]


def test_selecting_class_pair_or_cell_shows_its_rows(open_report, build_stub_model):
    labels = ["card_not_working", "card_arrival", "top_up"]
    expected, predicted = np.random.default_rng(0).integers(3, size=(2, 60))
    texts = [f"text {index}" for index in range(60)]
    model = build_stub_model("single-label", labels, dict(zip(texts, np.eye(3)[predicted], strict=True)))
    page = open_report(model, Dataset(texts, [labels[index] for index in expected]))

    def assert_rows(mask):
        assert sorted(get_example_rows(page)) == (np.flatnonzero(mask) + 1).tolist()
        assert page.locator("#example-title small").inner_text() == f"{mask.sum()} of {mask.sum()}"

    for row, column in np.ndindex(3, 3):
        page.locator(".matrix g[data-count]", has_text=f"{labels[row]} → {labels[column]}").click()
        assert_rows((expected == row) & (predicted == column))
    assert page.locator(".pairs tbody").count() == 6
    for pair in page.locator(".pairs tbody").all():
        row, column = map(labels.index, pair.locator("td").all_inner_texts()[:2])
        mask = (expected == row) & (predicted == column)
        assert mask[texts.index(pair.locator("q").first.text_content())]
        pair.click()
        assert_rows(mask)
    page.keyboard.press("Escape")
    assert page.locator("#examples").is_hidden()

    page.click("input")
    page.keyboard.type("Card not")
    assert page.locator(".sortable tbody tr:visible .name").all_inner_texts() == ["card_not_working"]
    page.locator(".sortable tbody tr:visible button").press("Enter")
    assert_rows((expected == 0) | (predicted == 0))


def test_multi_label_cell_shows_rows_with_that_confusion(open_report, build_stub_model):
    logits = {"one": [-5, 5, 5], "two": [5, 5, -5], "three": [-5, -5, -5]}
    data = Dataset(list(logits), [["a", "c"], ["a"], ["a"]], "multi-label")
    page = open_report(build_stub_model("multi-label", ["a", "b", "c"], logits, thresholds=[0.5] * 3), data)
    page.locator(".matrix g[data-count]", has_text="a → b").click()
    assert get_example_rows(page) == [1]
    page.locator(".sortable tbody").get_by_role("button", name="a").click()
    assert sorted(get_example_rows(page)) == [1, 2, 3]


def test_entity_cell_shows_span(open_report, build_stub_model):
    model = build_stub_model("entities", ["LOC", "PER"], {"李四去上海": [Span(0, 2, "PER"), Span(3, 5, "PER")]})
    page = open_report(model, Dataset(["李四去上海"], [[Span(0, 2, "PER"), Span(3, 5, "LOC")]], "entities"))
    page.locator(".pairs tbody").click()
    assert page.locator(".example p").all_inner_texts() == ["李四去⟦上海⟧"]


def test_large_report_is_bounded_and_has_example_for_rare_cell(open_report, build_stub_model, tmp_path):
    texts = [f"{index} {'长' * 400}" for index in range(12_000)]
    model = build_stub_model("single-label", ["a", "b", "c"], {text: [1, 0, 0] for text in texts})
    page = open_report(model, Dataset(texts, ["a", "b"] * 5_999 + ["b", "c"]))
    assert (tmp_path / "report.html").stat().st_size < 1_700_000
    page.locator(".matrix g[data-count]", has_text="c → a").click()
    assert get_example_rows(page) == [12_000]
    page.locator(".pairs tbody").first.click()
    page.click("#more-examples")
    assert len(set(get_example_rows(page))) == 100
    assert page.locator("#example-title small").inner_text().endswith("of 6,000")


def test_excerpt_surrounds_strongest_span():
    text = "水" * 5000 + "足球" + "水" * 5000
    pieces = build_excerpt(text, [{"text": "足球", "start": 5000, "end": 5002, "weight": 3.0}])
    assert [piece for piece in pieces if piece.strength] == [("足球", 1)]
    assert sum(len(piece.text) for piece in pieces) < 400


def test_write_report_rejects_link_to_input(tmp_path):
    (source := tmp_path / "data.csv").write_text("kept")
    (link := tmp_path / "page.html").symlink_to(source)
    with pytest.raises(wenlei.WenleiError, match="is also the input"):
        write_report(link, "<p>", [[{"text": "rows"}], "-", source])
    assert source.read_text() == "kept"
