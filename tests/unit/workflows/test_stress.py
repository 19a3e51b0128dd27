import pytest
from samples import generate_multi_label_rows, generate_single_label_rows, get_column, write_jsonl

import wenlei
from wenlei.augmentation.edit_types import EDITS
from wenlei.augmentation.transforms import TextAugmenter
from wenlei.data.dataset import Dataset
from wenlei.evaluation.stress_results import Flip
from wenlei.reports.stress import compute_diff, render_stress_report
from wenlei.workflows.stress import count_flips

MARKUP = "<script>document.title='x'</script>"


@pytest.fixture(scope="module")
def punctuation_model(tmp_path_factory):
    """A model that predicts whether a text has punctuation, so the punctuation edit flips every plain text."""
    texts = get_column(generate_single_label_rows(120, "en"))
    rows = [
        {"text": text + suffix, "label": "<b>marked" if suffix else "plain"}
        for text in texts
        for suffix in ["", *".,!?;:"]
    ]
    model_directory = tmp_path_factory.mktemp("stress") / "model"
    wenlei.train(rows, model="ngram", output=model_directory, class_weight="balanced", cost=100, punctuation=3)
    return model_directory


@pytest.fixture
def unpunctuated_data(tmp_path):
    labels = ["plain"] * 30 + ["<b>marked"] * 10
    rows = [
        {"text": text, "label": label}
        for text, label in zip(get_column(generate_single_label_rows(40, "en", 1)), labels, strict=True)
    ]
    return write_jsonl(tmp_path / "test.jsonl", rows)


def test_count_flips_counts_only_changed_texts():
    class UppercaseClassifier:
        def predict(self, texts):
            return ["spam" if text.isupper() and "a" in text.lower() else "ham" for text in texts]

    labels = ["ham", "spam", "ham", "ham"] * 300
    dataset = Dataset(["a longer text", "ab", "xy", "汉字"] * 300)
    result = count_flips(UppercaseClassifier(), dataset, TextAugmenter(), ["case"], 2, labels)["case"]
    assert (result.edit_count, result.flip_count) == (1800, 1200)
    assert (result.correct_edit_count, result.correct_flip_count) == (1200, 600)
    assert [flip[1:] for flip in result.examples] == [
        ("ab", "AB", "ham", "spam"),
        ("a longer text", "A LONGER TEXT", "ham", "spam"),
    ]


def test_stress_command_reports_flips_of_sensitive_model(cli, punctuation_model, unpunctuated_data):
    edits = cli("stress", punctuation_model, unpunctuated_data, "--json").json["edits"]
    assert list(edits) == list(EDITS)
    assert edits["punctuation"]["flip_rate"] == edits["punctuation"]["flip_rate_of_correct"] == 1
    assert [edits[name]["flip_rate"] for name in ("width", "case", "spaces", "traditional")] == [0, 0, 0, None]
    example = edits["punctuation"]["examples"][0]
    assert wenlei.load(punctuation_model).predict([example["text"], example["edited"]]) == [
        example["before"],
        example["after"],
    ]
    assert cli("stress", punctuation_model, unpunctuated_data, "--json").json["edits"] == edits


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ([], 0, ""),
        (["--max-flip-rate", "0.5"], 1, "punctuation 1.0000"),
        (["--max-flip-rate", "0", "--edit", "case", "--edit", "width,spaces"], 0, ""),
        (["--max-flip-rate", "0", "--edit", "traditional"], 2, "change none of the texts"),
        (["--max-flip-rate", "nan"], 2, "Invalid value"),
        (["--max-flip-rate", "5"], 2, "Invalid value"),
        (["--edit", "typos"], 2, "Did you mean 'typo'"),
        (["--report", "page.txt"], 2, ".html"),
    ],
)
def test_stress_command_returns_expected_exit_status(
    cli, punctuation_model, unpunctuated_data, arguments, status, message
):
    result = cli("stress", punctuation_model, unpunctuated_data, *arguments)
    assert result.status == status
    assert message in result.stderr


def test_stress_keeps_row_numbers_of_sampled_texts(punctuation_model):
    texts = ["", *get_column(generate_single_label_rows(50, "en", 2))]
    result = wenlei.stress(punctuation_model, texts, edits="punctuation", rows=20, tries=3)
    statistics = result.to_dict()["edits"]["punctuation"]
    assert (result.row_count, result.total_row_count) == (20, 51)
    assert (statistics["edits"], statistics["flip_rate_of_correct"]) == (60, None)
    assert [texts[flip["row"] - 1] for flip in statistics["examples"]] == get_column(statistics["examples"])


def test_stress_rejects_empty_texts(punctuation_model):
    with pytest.raises(wenlei.WenleiError, match="no texts"):
        wenlei.stress(punctuation_model, ["", " "])


def test_stress_ignores_label_order():
    result = wenlei.stress(
        wenlei.train(generate_multi_label_rows(), model="ngram"), generate_multi_label_rows(100, seed=1), edits="filler"
    )
    assert result.flip_rate < 0.05
    assert result.edits["filler"].correct_edit_count > 90


def test_compute_diff_returns_changed_region_with_context():
    assert compute_diff("好好", "好好好") == ("好好", "", "好", "")
    diff = compute_diff("a" * 99 + "big" + "z" * 99, "a" * 99 + "large" + "z" * 99)
    assert diff == ("…" + "a" * 40, "big", "large", "z" * 40 + "…")


def test_stress_report_shows_rates_and_escapes_text(browser, punctuation_model, tmp_path):
    result = wenlei.stress(punctuation_model, ["stock bank fund"], report=tmp_path / "page.html")
    page = browser.new_page()
    page.goto((tmp_path / "page.html").as_uri())
    assert page.locator("#rates tbody tr").first.inner_text().split()[0] == "punctuation"
    assert page.locator("#punctuation + table ins").inner_text() in ".,!?;:"
    assert page.locator("#punctuation + table td").last.inner_text() == "<b>marked"

    result.edits["punctuation"].examples[0] = Flip(1, MARKUP, f"{MARKUP}!", None, [])
    page.set_content(render_stress_report(result))
    assert page.locator("#punctuation + table td").all_inner_texts() == ["1", f"{MARKUP}!", "(abstained)", "(no label)"]
