"""Classification of columns by their names."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable

#: These take priority over every other name.
PLAIN_TEXT_NAMES = frozenset({"text", "文本"})
PLAIN_LABEL_NAMES = frozenset({"label", "labels", "标签", "標籤", "entities"})

_TEXT = (
    "text|sentence|content|review|comment|body|message|document|title|headline|description|question|query|utterance|"
    "tweet|abstract|summary|feedback|subject|article|passage|context|"
    "文本|内容|內容|正文|句子|评论|評論|评价|評價|标题|標題|描述|问题|問題|摘要|留言|反馈|语料"
)
_LABEL = (
    "label|class|classes|category|categories|cats|target|sentiment|intent|topic|tag|polarity|emotion|type|entities|span|"
    "标签|標籤|类别|類別|分类|分類|类型|類型|类目|情感|情绪|意图|意圖|主题|主題"
)
_ID = "id|idx|index|uid|uuid|guid|qid|key|no|row|#|unnamed 0|编号|編號|序号|序號|单号"
_DATE = "date|time|datetime|timestamp|created|updated|(?:created|updated|posted) (?:at|on)|日期|时间|時間"
#: Names of 0/1 metadata.
_FLAG = r"^(?:is|has|was|contains) |\b(?:verified|recommended|retweet(?:ed)?|edited|deleted|flag)\b|是否|有无"
#: Text names that are also used for the description of a class.
_DESCRIPTION = "description|summary|subject|title|描述|摘要|标题|標題"
#: Words that precede a name in a header, and rarely make a text together with it.
_QUALIFIER = (
    "user|customer|client|ticket|news|email|sms|post|product|raw|clean|cleaned|full|original|input|source|true|gold|"
    "用户|客户|顾客|工单|新闻|文章|邮件|短信|微博|对话|投诉|咨询|原始|输入|一级|二级|三级"
)


def normalize_name(name: str) -> str:
    """``reviewText`` and ``Review_Text`` both give ``review text``."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", name))
    return " ".join(re.split(r"[\s_.:-]+", spaced.casefold())).strip()


def _ends_with_word(words: str, name: str) -> bool:
    return re.search(rf"(?<![a-z])(?:{words})s? ?[0-9ab]?$", normalize_name(name)) is not None


def is_label_name(name: str) -> bool:
    return _ends_with_word(rf"(?:{_LABEL})(?: (?:id|index|name|text|desc)|名称)?", name)


def is_text_name(name: str) -> bool:
    return _ends_with_word(_TEXT, name) and not is_label_name(name)


def is_id_name(name: str) -> bool:
    return _ends_with_word(_ID, name) and not is_label_name(name)


def is_date_name(name: str) -> bool:
    return _ends_with_word(_DATE, name)


def is_flag_name(name: str) -> bool:
    return re.search(_FLAG, normalize_name(name)) is not None


def is_description_name(name: str) -> bool:
    return _ends_with_word(_DESCRIPTION, name)


def is_common_name(name: str) -> bool:
    """Whether ``name`` is a text, label or id name without a prefix."""
    return re.fullmatch(rf"(?:{_TEXT}|{_LABEL}|{_ID})s? ?[0-9ab]?", normalize_name(name)) is not None


def is_compound_name(name: str) -> bool:
    """Whether ``name`` is unlikely to be a text: it has only header words, or it is an identifier that ends in one.

    >>> [is_compound_name(name) for name in ("评论内容", "Customer review", "hotel_review", "快递有问题", "bad review")]
    [True, True, True, False, False]
    """
    known = f"{_TEXT}|{_LABEL}|{_ID}"
    if re.fullmatch(r"[A-Za-z0-9]+_\w+|[A-Za-z][a-z]+[A-Z]\w+", name, re.ASCII):
        return _ends_with_word(known, name)
    pattern = rf"(?:(?:{_TEXT}|{_LABEL}|{_QUALIFIER}) ?){{1,2}}(?:{known})s?"
    return re.fullmatch(pattern, normalize_name(name)) is not None


def is_positional(name: str) -> bool:
    """Whether ``name`` was generated for a column without a header."""
    return re.fullmatch(r"column_\d+", name) is not None


def build_column_names(header: Iterable[str]) -> list[str]:
    """Return distinct names: ``column_<position>`` for a blank cell, and ``<name>_<position>`` for a duplicate."""
    names: dict[str, None] = {}
    for position, cell in enumerate(header, 1):
        name = cell.strip() or f"column_{position}"
        while name in names:
            name = f"{name}_{position}"
        names[name] = None
    return list(names)
