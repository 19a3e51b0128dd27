"""Recognition of dataset split names in file names, directory names and JSON keys."""

from __future__ import annotations

import re

_TRAIN_NAMES = "train(?:ing)?|训练"
_OTHER_NAMES = "test(?:ing)?|dev|e?val|valid(?:ation)?|测试|验证"
# A split name is a whole word, so "developer" and "训练营" can be classes. Chinese has no spaces before a word.
_SPLIT_NAME = re.compile(
    rf"(?:^|[\W_\d]|(?=..[集数]))({_TRAIN_NAMES}|{_OTHER_NAMES})(?:set|data|集|数据集?)?(?:$|[\W_\d])", re.IGNORECASE
)


def find_split_name(name: str) -> str | None:
    """Return the split name that ``name`` contains, in lower case.

    >>> [find_split_name(name) for name in ("Train-00001", "news_dev.txt", "新闻测试集", "developer", "训练营")]
    ['train', 'dev', '测试', None, None]
    """
    match = _SPLIT_NAME.search(name)
    return match[1].lower() if match else None


def is_train_split(name: str) -> bool:
    return re.fullmatch(_TRAIN_NAMES, find_split_name(name) or "") is not None
