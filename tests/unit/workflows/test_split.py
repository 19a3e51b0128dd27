import polars as pl
import pytest

import wenlei

SET_NAMES = ("train", "dev", "online", "ability")


@pytest.mark.parametrize("seed", range(3))
def test_split_keeps_duplicates_in_online_set_but_not_in_ability_set(generate_headlines, seed):
    rows = generate_headlines(1000)
    rows += [rows[0] | {"text": rows[0]["text"] + "！" * (index % 2)} for index in range(1000)]
    result = wenlei.split(rows, seed=seed)
    texts = {name: getattr(result, name)["text"].str.strip_chars("！").to_list() for name in SET_NAMES}
    assert len(texts["online"]) == 200
    assert texts["online"].count(rows[0]["text"]) == pytest.approx(100, abs=15)
    assert len(texts["ability"]) == len(set(texts["ability"])) == pytest.approx(100, abs=10)
    assert not set(texts["ability"]) & set(texts["train"] + texts["dev"])
    assert not set(texts["dev"]) & set(texts["train"])
    assert sum(map(len, texts.values())) + result.left_out == 2000
    assert wenlei.split(rows, seed=seed).ability.equals(result.ability)


def test_split_writes_stratified_partition_of_input(generate_headlines, write_csv, tmp_path, cli):
    data = write_csv([*generate_headlines(300), {"id": "1", "text": "独一无二", "label": "天气"}])
    summary = cli("split", data, "-o", tmp_path / "out", "--json").json
    tables = {name: pl.read_csv(path, infer_schema=False) for name, path in summary["files"].items()}
    assert pl.concat(tables.values()).sort("id").equals(pl.read_csv(data, infer_schema=False).sort("id"))
    assert tables["online"]["label"].value_counts()["count"].to_list() == [10, 10, 10]
    assert "天气" in tables["train"]["label"]


def test_split_does_not_overwrite_files(generate_headlines, write_csv, tmp_path, cli):
    data = write_csv(generate_headlines(60))
    wenlei.split(data, tmp_path / "out")
    assert "--overwrite" in cli("split", data, "-o", tmp_path / "out").stderr
    assert "test_ability.xlsx" in cli("split", data, "-o", tmp_path / "out", "--format", "xlsx").stdout


def test_split_balances_ability_set(generate_headlines):
    rows = [row for index, row in enumerate(generate_headlines(1800)) if row["label"] == "体育" or index < 300]
    assert wenlei.split(rows, balance=True).ability["label"].value_counts()["count"].n_unique() == 1


@pytest.mark.parametrize("user_count", [3, 60])
def test_split_keeps_group_in_one_set(generate_headlines, user_count):
    result = wenlei.split(
        [row | {"User": index * user_count // 600} for index, row in enumerate(generate_headlines(600))], group="user"
    )
    train, dev, online, ability = (set(getattr(result, name)["User"]) for name in SET_NAMES)
    assert len(train) + len(dev) + len(online) == user_count
    assert len(dev) == len(online) == max(1, user_count // 10)
    assert ability == online


def test_split_holds_out_latest_rows(generate_headlines):
    rows = [row | {"when": f"2024/{index % 10 + 3}/5"} for index, row in enumerate(generate_headlines(300))]
    result = wenlei.split(rows, by="when")
    assert [set(table["when"]) for table in (result.dev, result.online)] == [{"2024/11/5"}, {"2024/12/5"}]


@pytest.mark.parametrize("options", [{}, {"group": "id"}])
def test_split_assigns_augmented_rows_only_to_train(generate_headlines, tmp_path, options):
    rows = generate_headlines(200)
    augmented_table = wenlei.augment(rows, tmp_path / "more.csv", edits="delete,filler", clean=False).table
    result, baseline = wenlei.split(tmp_path / "more.csv", **options), wenlei.split(rows, **options)
    for name in SET_NAMES[1:]:
        assert getattr(result, name)["text"].to_list() == getattr(baseline, name)["text"].to_list()
    assert (
        result.train["text"].to_list()
        == augmented_table.filter(pl.col("id").is_in(list(baseline.train["id"])))["text"].to_list()
    )
    assert (
        result.left_out
        == len(augmented_table) - len(result.train) - (len(rows) - len(baseline.train)) + baseline.left_out
    )


def test_split_rejects_file_as_output_directory(generate_headlines, write_csv):
    data = write_csv(generate_headlines(60))
    with pytest.raises(wenlei.WenleiError, match=r"data\.csv is a file"):
        wenlei.split(data, data)
