"""Label cells in each supported layout."""

import random

import polars as pl
import pytest

import wenlei
from wenlei.data.dataset import Columns
from wenlei.errors import WenleiError
from wenlei.io.parsing.joined_labels import find_joined_label
from wenlei.io.parsing.label_formatting import format_label_cells
from wenlei.io.reader import read_dataset
from wenlei.tasks import find_classes

TOPICS = ["fern cactus rose orchid", "cake dough cream crust", "brake chain saddle tyre"]
CLASS_INDICES = [index % 3 for index in range(60)]


def read_cells(cells, **options):
    return read_dataset({"text": [f"text {index}" for index in range(len(cells))], "label": cells}, **options)


def make_rows(classes, seed=0):
    generator = random.Random(seed)
    texts = [
        f"{' '.join(generator.sample(TOPICS[index].split(), 2))} {generator.randrange(10**6)}"
        for index in CLASS_INDICES
    ]
    return {"text": texts, "label": [classes[index] for index in CLASS_INDICES]}


def make_hugging_face_dataset(labels):
    datasets = pytest.importorskip("datasets")
    class_label = datasets.ClassLabel(names=["garden", "baking", "cycling"])
    feature = datasets.Sequence(class_label) if isinstance(labels[0], list) else class_label
    features = datasets.Features({"text": datasets.Value("string"), "label": feature})
    return datasets.Dataset.from_dict({"text": make_rows("abc")["text"][: len(labels)], "label": labels}, features)


def make_indicator_table(names, **extra_columns):
    rows = [[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0]] * 5
    columns = {name: [row[position] for row in rows] for position, name in enumerate(names)}
    return pl.DataFrame({"text": [f"text {index}" for index in range(20)], **columns, **extra_columns})


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["[1, 0, 0]", "[0, 1, 1]", "[0, 0, 0]", ""], [[0], [1, 2], []]),
        ([[1.0, 0.0], [1.0, 1.0], None], [[0], [0, 1]]),
        (["[1 0 0]", "[0. 1. 1.]", "label"], [[0], [1, 2]]),
        ([[True, False], [False, True]], [0, 1]),
        (["[0,1]", "[1,0]"], [1, 0]),
        ([[0], [0, 1], [1]], [[0], [0, 1], [1]]),
        (["[0, 5]", "[2, 7]"], [[0, 5], [2, 7]]),
        (["[0,5]", "[5,10]", "10+"], ["[0,5]", "[5,10]", "10+"]),
        (["[0, 0.5]", "(0.5, 1]"], ["[0, 0.5]", "(0.5, 1]"]),
        (["a", '{"choices": ["a", "b"]}'], [["a"], ["a", "b"]]),
        ([{"a": 1.0, "b": 0.0}, {"a": 0.0, "b": 1.0}], ["a", "b"]),
        ([{"a": True}, {"b": True, "a": True}, {"b": False}], [["a"], ["a", "b"], []]),
        (["{'a': 0.9, 'b': 0.1}", "{'a': 0.2, 'b': 0.8}"], ["a", "b"]),
        (["1.0", "1.0", "1", "1.1", "1.10", "01"], ["1", "1", "1", "1.1", "1.10", "01"]),
    ],
)
def test_read_parses_label_layout(cells, expected):
    labels = read_cells(cells).labels
    assert [sorted(row) if isinstance(row, list) else row for row in labels] == expected


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([1.0, float("inf")], "'label' has the infinite label inf"),
        (pl.Series([[2.0], [float("-inf")]]), "infinite label -inf"),
        (["1.5", "-Inf"], "infinite label -inf"),
        (["1,0,0", "0,1"], "mixes 0/1 vectors"),
        (["[1, 0, 0]", "[0, 1]"], "mixes 0/1 vectors"),
        ([[0.1, 0.9], [0.7, 0.3]], "holds probabilities"),
        ([{"name": "a"}, {"name": "b"}], "no supported layout"),
    ],
)
def test_read_refuses_invalid_labels(cells, message):
    with pytest.raises(WenleiError, match=message):
        read_dataset(pl.DataFrame({"text": ["x", "y"], "label": cells}))


def test_label_separator_reads_ranges_as_lists():
    assert read_cells(["[0,5]", "[5,10]"], label_separator=",").labels == [[0, 5], [5, 10]]


@pytest.mark.parametrize(
    ("labels", "separator"),
    [
        *((["a1", "b1", "c1", f"a1{separator}b1"], separator) for separator in ";|,，；、/ +#&\n"),
        (["joy", "love", "Joy / Love"], "/"),
        (["home,home##garden", "out,out##bike", "home,home##garden,out,out##bike"], ","),
        (["joy,love", "love,fear", "joy,fear"], ","),
        (["joy", "joy;love", "fear"], ";"),
    ],
)
def test_find_joined_label_names_separator(labels, separator):
    assert find_joined_label(labels).separator == separator


@pytest.mark.parametrize(
    "labels",
    [
        ["World", "Sports", "Sci/Tech", "Tech"],
        ["very negative", "negative", "neutral", "positive", "very positive"],
        ["C", "C++", "C#", "F#"],
        ["-1", "0", "1"],
        ["card", "fee", "card_fee", "card_arrival", "lost_card"],
        ["home/garden", "home/baking", "sport/bike", "home"],
        ["Yes", "Yes, often", "Yes, rarely", "No"],
        ["Payday loan", "Payday loan, title loan, or personal loan", "Mortgage"],
    ],
)
def test_find_joined_label_accepts_ordinary_names(labels):
    assert find_joined_label(labels) is None


def test_joined_cells_are_refused_with_options_that_work(tmp_path):
    rows = make_rows(["garden", "baking", "garden baking"])
    with pytest.raises(WenleiError, match=r"`label_separator='space'`.*`label_separator='none'`"):
        read_dataset(rows)
    assert read_dataset(rows, label_separator="space").labels[2] == ["garden", "baking"]
    wenlei.train(rows, "ngram", label_separator="none", output=tmp_path / "model")
    model = wenlei.load(tmp_path / "model")
    assert model.classes_ == ["baking", "garden", "garden baking"]
    assert model.manifest.columns.whole_labels
    assert wenlei.evaluate(model, make_rows(["garden", "baking", "garden baking"], 1)).accuracy == 1


def test_saved_model_reads_single_range_as_class(tmp_path):
    wenlei.train(make_rows(["[0,5]", "[5,10]", "[10,20]"]), "ngram", output=tmp_path / "model")
    assert wenlei.evaluate(tmp_path / "model", [("cake dough", "[5,10]")]).accuracy == 1


@pytest.mark.parametrize("trained", [["0", "1", "2"], [0.0, 1.0, 2.0]])
@pytest.mark.parametrize("other", [["0.0", "1.0", "2.0"], [0, 1, 2]])
def test_integer_matches_float_across_files(trained, other):
    model = wenlei.train(make_rows(trained), "ngram", dev=make_rows(other, 1))
    assert model.manifest.scores["accuracy"] == 1
    assert wenlei.evaluate(model, make_rows(other, 2)).accuracy == 1
    assert wenlei.train(make_rows(other, 3), start_from=model).classes_ == trained


def test_case_variants_with_different_texts_stay_separate(tmp_path):
    wenlei.train(make_rows(["IT", "it", "HR"]), "ngram", output=tmp_path / "model")
    assert wenlei.load(tmp_path / "model").classes_ == ["HR", "IT", "it"]
    rows = [("fern rose", "IT"), ("cactus orchid", "IT"), ("cake dough", "it")]
    assert wenlei.evaluate(tmp_path / "model", rows).accuracy == 1
    assert find_classes(read_dataset(make_rows(["IT", "it", "HR"])), ["HR", "IT"]) == ["HR", "IT", "it"]


@pytest.mark.parametrize("seed", range(10))
def test_case_variants_with_similar_texts_are_merged(seed):
    rows = make_rows(["IT", "HR", "PR"], seed)
    rows["label"][:27] = [label.replace("IT", "it") for label in rows["label"][:27]]
    assert set(read_dataset(rows).labels) == {"IT", "HR", "PR"}


def test_case_variants_of_every_class_are_merged():
    rows = make_rows(["good", "bad", "Good"])
    rows["label"][1] = "Bad"
    assert len(set(read_dataset(rows).labels)) == 2


def test_minus_one_is_class_with_warning(caplog):
    assert read_cells([-1, 0, 1]).labels == [-1, 0, 1]
    assert "label -1 is read as a class" in caplog.text


def test_class_label_column_gives_names(tmp_path):
    dataset = make_hugging_face_dataset([0, -1, 2])
    dataset.to_parquet(tmp_path / "data.parquet")
    assert read_dataset(dataset).labels == read_dataset(tmp_path / "data.parquet").labels == ["garden", "cycling"]
    assert read_dataset(dataset).table["label"].to_list() == [0, 2]
    assert read_dataset(make_hugging_face_dataset([[1, 2], [0]])).labels == [["baking", "cycling"], ["garden"]]


def test_class_label_names_match_indices_across_files():
    named, indexed = make_hugging_face_dataset(CLASS_INDICES), make_rows([0, 1, 2], 1)
    assert wenlei.evaluate(wenlei.train(named, "ngram"), indexed).accuracy == 1
    assert wenlei.evaluate(wenlei.train(indexed, "ngram"), named).accuracy == 1


@pytest.mark.parametrize("names", [["a", "b", "c"], ["a", "emotion", "c"]])
@pytest.mark.parametrize("dtype", [pl.Int8, pl.Float64, pl.Boolean, pl.String])
def test_indicator_columns_are_classes(names, dtype):
    data = read_dataset(make_indicator_table(names, id=range(20)).cast(dict.fromkeys(names, dtype)))
    assert data.labels[:4] == [[names[0]], [names[1]], [names[2]], names[:2]]


@pytest.mark.parametrize("names", [["a", "label", "c"], ["spam", "b"], ["spam", "has_link"]])
def test_ambiguous_indicator_columns_are_refused_with_options_that_work(names):
    table, option = make_indicator_table(names), ",".join(names)
    with pytest.raises(WenleiError, match=f"`label_column='{option}'`"):
        read_dataset(table)
    assert read_dataset(table, label_column=option).labels[3] == names[:2]
    assert read_dataset(table, label_column=names[0]).labels[:2] == [1, 0]


def test_flag_columns_beside_label_column_are_ignored():
    assert read_dataset(make_indicator_table(["label", "verified"])).columns.label == "label"
    assert read_dataset(make_indicator_table(["a", "b", "c"], category=["x", "y"] * 10)).columns.label == "category"


def test_saved_indicator_columns_are_read_from_small_file():
    saved = Columns(("text",), indicators=("a", "b", "c"))
    assert read_dataset(make_indicator_table("abc").head(1), default_columns=saved).labels == ["a"]


def test_indicator_column_with_other_value_is_refused():
    with pytest.raises(WenleiError, match="row 2: the class column 'b' must hold 0 or 1, not '2'"):
        read_dataset({"text": ["x", "y"], "a": [0, 1], "b": [1, 2]}, label_column="a,b")


def test_new_label_of_class_label_column_is_written_as_index():
    table, columns = pl.DataFrame({"label": [0, 1]}), Columns(label="label", class_names=("garden", "baking"))
    assert format_label_cells(table, columns, {0: "baking"}) == {"label": {0: 1}}
    assert format_label_cells(table, columns, {0: "plants", 1: "baking"}) == {"label": {0: "plants", 1: "baking"}}


def test_new_class_without_indicator_column_is_refused():
    with pytest.raises(WenleiError, match="none for 'd'"):
        format_label_cells(make_indicator_table("abc"), Columns(indicators=("a", "b", "c")), {0: ["a", "d"]})


@pytest.mark.parametrize("labels", [[1, 2, 7], [True, False, True], [0.5, 1.0, 0.5], ["a,b", "c/d", "[urgent]"]])
def test_scalar_labels_keep_their_type(labels):
    dataset = read_dataset(list(zip("xyz", labels, strict=True)))
    assert (repr(dataset.labels), dataset.task) == (repr(labels), "single-label")


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        ([["a", " b", "a"], ["c"], [], None], {}),
        ([["a", "b"], "c", [], None], {}),
        (['["a", "b"]', '["c"]', "[]", ""], {}),
        (["['a', 'b']", "['c']", "[]", None], {}),
        (["['a' 'b']", "['c']", "[]", None], {}),
        (["a| b|", "c", "|", ""], {"label_separator": "|"}),
        (["a|b", "c", "|", ""], {"default_columns": Columns(label_separator="|")}),
    ],
)
def test_label_lists_are_multi_label(cells, options):
    dataset = read_dataset({"text": list("wxyz"), "label": cells}, **options)
    assert (dataset.task, dataset.labels) == ("multi-label", [["a", "b"], ["c"], []])


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["Spam", "spam", "spam.", "ｓｐａｍ", "spam", "ham"], ["spam"] * 5 + ["ham"]),
        (["好评。", "好评", "好评", "A", "a"], ["好评", "好评", "好评", "A", "a"]),
        ([["Joy", "joy"], ["joy", "fear"], []], [["joy"], ["joy", "fear"], []]),
    ],
)
def test_label_spellings_are_merged(cells, expected, caplog):
    assert read_dataset({"text": ["some words"] * len(cells), "label": cells}).labels == expected
    assert "read the label" in caplog.text


def test_integer_label_can_exceed_64_bits(tmp_path):
    (path := tmp_path / "rows.jsonl").write_text(f'{{"text": "a", "label": 2}}\n{{"text": "b", "label": {2**64}}}')
    assert read_dataset(path).labels == [2, 2**64]


@pytest.mark.parametrize("has_separator_option", [False, True])
@pytest.mark.parametrize(
    ("template", "separator"),
    [("{},{},{}", ","), ("{} {} {}", "space"), ("({}, {}, {})", ","), ("{}.0;{}.0;{}.0", ";"), ("[{} {} {}]", "space")],
)
def test_delimited_vector_has_one_class_for_each_position(template, separator, has_separator_option):
    cells = [template.format(*vector) for vector in ([1, 0, 1], [0, 1, 0], [0, 0, 0])]
    dataset = read_cells(cells, **({"label_separator": separator} if has_separator_option else {}))
    assert dataset.labels == [[0, 2], [1], []]
    assert format_label_cells(dataset.table, dataset.columns, {0: [1, 2]}) == {"label": {0: template.format(0, 1, 1)}}


@pytest.mark.parametrize("cells", [["0,1", "1,0"], ["0,1", "1"], ["0,1", "1,2"]])
def test_class_id_lists_are_not_vectors(cells):
    assert read_cells(cells, label_separator=",").labels == [cell.split(",") for cell in cells]


@pytest.mark.parametrize(
    "names", [["target", "has_url"], ["target", "b"], ["sentiment", "verified_purchase", "recommended"]]
)
def test_binary_label_column_beside_flags_is_selected(names):
    dataset = read_dataset(make_indicator_table(names))
    assert (dataset.columns.label, dataset.labels[:4]) == (names[0], [1, 0, 0, 1])


def test_two_one_hot_columns_are_classes():
    assert read_dataset({"text": ["x y", "z w"], "spam": [1, 0], "ham": [0, 1]}).labels == ["spam", "ham"]


@pytest.mark.parametrize("options", [{}, {"label_column": "a,b,c"}])
@pytest.mark.parametrize(("negative", "positive"), [("No", "Yes"), ("n", "y"), ("否", "是")])
def test_yes_no_columns_are_classes(negative, positive, options):
    table = make_indicator_table("abc").with_columns(pl.col(*"abc").replace_strict({0: negative, 1: positive}))
    dataset = read_dataset(table, **options)
    assert dataset.labels[:4] == [["a"], ["b"], ["c"], ["a", "b"]]
    cells = format_label_cells(table, dataset.columns, {0: ["b"]})
    assert cells == {"a": {0: negative}, "b": {0: positive}, "c": {0: negative}}


@pytest.mark.parametrize(("separator", "option"), [("@@", "@"), (" and ", " and "), ("~", "~"), ("和", "和")])
def test_joined_labels_are_refused_with_option_that_works(separator, option):
    cells = ["体育", "科技", f"体育{separator}科技"]
    with pytest.raises(WenleiError, match=f"`label_separator='{option}'`"):
        read_cells(cells)
    assert read_cells(cells, label_separator=option).labels[2] == ["体育", "科技"]


def test_number_with_plus_sign_is_same_class():
    assert read_cells(["1", "+1", "1", "-1", "A+"]).labels == ["1", "1", "1", "-1", "A+"]


def test_inf_among_words_is_class():
    assert read_cells(["inf", "ger", "1"]).labels == ["inf", "ger", "1"]
