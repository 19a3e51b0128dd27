import polars as pl
import pytest

from wenlei.data_quality.domain_normalization import normalize_to_target


@pytest.mark.parametrize(
    ("source", "target", "expected"),
    [
        ("房間 很 乾淨,ＷＩＦＩ 快 http://a.cn/x 😀", "好，wifi快。", "房间很干净，wifi快。"),
        ("Good<br />film &amp; cast @bob.", "fine, thanks", "good film & cast"),
        ("12:30到:好", "他说：好", "12:30到：好"),
        ("😀", "好", "😀"),
        ("Keep <b>ALL</b> 😀!", "Mine <i>too</i> 😀!", "Keep <b>ALL</b> 😀!"),
    ],
)
def test_normalize_to_target_applies_target_style(source, target, expected):
    assert normalize_to_target(pl.Series([source]), pl.Series([target]), 0)[0].to_list() == [expected]
