import pytest

from wenlei import WenleiError
from wenlei.settings import Settings
from wenlei.training.fit import parse_model_settings


def test_parse_converts_strings_to_typed_values():
    strings = {"cost": "0.5", "words": "true", "class_weight": "a:b:2, 7:3", "epochs": "none"}
    values = {"cost": 0.5, "words": True, "class_weight": {"a:b": 2, 7: 3}}
    assert parse_model_settings("ngram", strings) == parse_model_settings("ngram", values)


@pytest.mark.parametrize(
    ("key", "value", "supported_task", "unsupported_task"),
    [
        ("min_labels", 1, "multi-label", "single-label"),
        ("max_labels", 2, "multi-label", "single-label"),
        ("min_precision", 0.9, "single-label", "entities"),
        ("strip", "[0-9]+", "multi-label", "answers"),
        ("augment", "true", "single-label", "entities"),
    ],
)
def test_validate_task_rejects_only_unsupported_tasks(key, value, supported_task, unsupported_task):
    settings = Settings.parse({key: value}, "test")
    settings.validate_task(supported_task)
    with pytest.raises(WenleiError, match=f"{key} does not apply to {unsupported_task}"):
        settings.validate_task(unsupported_task)
