import polars as pl
import pytest

import wenlei
from wenlei.data.dataset import Dataset
from wenlei.io.parsing.timestamps import parse_times


def parse_values(values, time_format=None):
    return parse_times(pl.Series("when", values), Dataset([""] * len(values)), time_format).tolist()


@pytest.mark.parametrize(
    "values",
    [
        ["9", "10", "1e3"],
        ["2024.25", "2024.5", "2024.75"],
        ["20240930", "20241001"],
        ["2024.1", "2024.9", "2024.10", "2024.11", "2025.1"],
        [2024.09, 2024.1, 2024.11],
        ["2024.09", "2024.1", "2024.11"],
        ["24.5", "24.9", "24.10", "24.12", "25.1"],
        ["24.25", "24.5", "24.75"],
        ["2023-12", "2024-1", "2024年2月", "2024/10"],
        ["12/2023", "1/2024"],
        [
            "2024年9月30日",
            "2024年10月1日 9:05",
            "2024年10月1日 下午1:00",
            "2024年10月1日13时5分",
            "2024年10月1日 13时5分1秒",
        ],
        ["2024/1/1 上午12:10", "2024/1/1 0:20 am", "2024/1/1 上午 9：05", "2024.1.1 1:00:01.5pm", "2024-1-1 14:00 PM"],
        ["31/01/2024", "01/02/2024", "2024-02-05", "13.02.2024 08:00"],
        ["1/31/2024 12:30 AM", "1/31/2024 9:00 AM", "1/31/2024 12:10 PM"],
        ["12/31/23", "1/13/24", "3/5/24"],
        ["31/12/23", "13/1/24", "5/3/24"],
        ["23/12/5", "24/3/28", "24/10/1"],
        ["01/02/2024", "01/03/2024"],
        ["2024-01-01T09:00:00+08:00", "2024-01-01T02:00:00.5Z", "2024-01-01 03:00 UTC", "2023-12-31T23:00:00-0500"],
        ["2024-01-02 +08", "2024-01-02Z", "2024-01-02t00:00:00.123456789z"],
        ["Sep 30, 2024", "1 October 2024", "02-Oct-24", "November 3, 2024 1:00 PM"],
    ],
)
def test_parse_times_sorts_in_time_order(values):
    keys = parse_values(values)
    assert keys == sorted(set(keys))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["01/02/2024", "02/01/2024"], "ambiguous"),
        (["24/03/18", "24/04/02", "23/12/20"], "ambiguous"),
        (["13/01/2024", "01/13/2024"], "another order"),
        ([2024.1, 2024.9, 2024.11], "January or October"),
        ([24.1, 24.9, 24.11], "January or October"),
        (["2024-1-1", "soon"], "row 2"),
        (["1", "2", None], "row 3"),
        ([None, None], "row 1"),
        (["2024-02-28", "2024-02-30"], "row 2"),
    ],
)
def test_parse_times_refuses_and_names_time_format(values, message):
    with pytest.raises(wenlei.WenleiError, match=f"{message}.*`time_format"):
        parse_values(values)


@pytest.mark.parametrize(("time_format", "latest"), [("%y/%m/%d", "24/04/02"), ("%d/%m/%y", "23/12/20")])
def test_split_applies_time_format(time_format, latest):
    dates = ["24/03/18", "24/04/02", "23/12/20"]
    rows = [{"text": f"ticket {index}", "label": index % 2, "when": dates[index % 3]} for index in range(30)]
    assert set(wenlei.split(rows, by="when", time_format=time_format).online["when"]) == {latest}


@pytest.mark.parametrize("time_format", ["%d.%m.%Y", "%Q", "%H"])
def test_parse_times_refuses_wrong_time_format(time_format):
    with pytest.raises(wenlei.WenleiError, match="time_format="):
        parse_values(["24/03/18"], time_format)


def test_parse_times_applies_month_format_to_numbers():
    january, september, november = parse_values([2024.1, 2024.9, 2024.11], "%Y.%m")
    assert january < september < november
