import pytest

from wenlei import WenleiError
from wenlei.workflows.arguments import parse_duration, split_options


@pytest.mark.parametrize(
    ("duration", "expected"), [("90", 90), (2.5, 2.5), ("1h 30m", 5400), ("5 Minutes", 300), (".5h", 1800)]
)
def test_parse_duration_accepts_common_spellings(duration, expected):
    assert parse_duration(duration) == expected


@pytest.mark.parametrize("duration", ["soon", "5 days", 0, -5])
def test_parse_duration_rejects_invalid_values(duration):
    with pytest.raises(WenleiError, match="is not a duration"):
        parse_duration(duration)


def test_split_options_separates_read_options_from_settings():
    assert split_options({"text_column": "title", "seed": 1}) == ({"text_column": "title"}, {"seed": 1})
