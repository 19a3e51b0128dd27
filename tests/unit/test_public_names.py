import pytest

import wenlei


@pytest.mark.parametrize("name", sorted(set(dir(wenlei)) - {"__version__", "spark_udf"}))
def test_public_name_is_importable(name):
    assert getattr(wenlei, name).__name__ == name
