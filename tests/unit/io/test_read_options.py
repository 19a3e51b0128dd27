"""Validation and precedence of the read options."""

import subprocess
import sys

import pytest

from wenlei.errors import WenleiError
from wenlei.io.reader import read_dataset

COMPLAINTS = [f"包裹{index}号到现在还没有送到" for index in range(30)]
COMPLAINT_LABELS = ["物流", "发票", "售后"] * 10


def get_rows(dataset):
    return list(zip(dataset.texts, dataset.labels, strict=True))


@pytest.mark.parametrize("parameter", ["pair_column", "weight_column"])
def test_list_for_single_column_option_is_refused(parameter):
    with pytest.raises(WenleiError, match=f"`{parameter}` takes one column"):
        read_dataset({"text": COMPLAINTS, "a": COMPLAINT_LABELS, "b": COMPLAINT_LABELS}, **{parameter: ["a", "b"]})


def test_options_override_detection(write_file):
    path = write_file("a~b\n联通~1\n移动~2\n", encoding="gb18030")
    assert get_rows(read_dataset(path, separator="~", encoding="gbk", text_column="a")) == [
        ("联通", "1"),
        ("移动", "2"),
    ]


def test_read_options_module_imports_no_array_library():
    code = "import sys, wenlei.io.read_options; sys.exit(bool({'numpy', 'polars'} & sys.modules.keys()))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
