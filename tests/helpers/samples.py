"""Seeded synthetic datasets with separable classes. Each text mixes topic keywords with neutral filler words."""

import json
import random

TOPICS = {
    "zh": {
        "体育": ["足球", "冠军", "联赛", "教练", "篮板", "进球"],
        "财经": ["股票", "银行", "利率", "基金", "涨停", "央行"],
        "科技": ["芯片", "手机", "软件", "算法", "电脑", "网络"],
    },
    "en": {
        "sport": ["football", "champion", "league", "coach", "rebound", "goal"],
        "money": ["stock", "bank", "interest", "fund", "profit", "loan"],
        "tech": ["chip", "phone", "software", "algorithm", "laptop", "network"],
    },
}
FILLERS = {
    "zh": ["今天", "昨晚", "消息", "据说", "我们", "已经", "可能", "关于", "最新", "这个", "还有", "一些"],
    "en": ["today", "the", "news", "said", "we", "about", "may", "latest", "this", "some", "of", "again"],
}


def get_chinese_characters():
    """Return every character of the Chinese topic names, keywords and fillers."""
    keywords = [keyword for topic_keywords in TOPICS["zh"].values() for keyword in topic_keywords]
    return "".join([*TOPICS["zh"], *keywords, *FILLERS["zh"]])


def generate_text(topics, language, rng):
    """Return three keywords per topic and three fillers, shuffled."""
    words = [word for topic in topics for word in rng.sample(TOPICS[language][topic], 3)]
    words += rng.sample(FILLERS[language], 3)
    rng.shuffle(words)
    return ("" if language == "zh" else " ").join(words)


def generate_single_label_rows(row_count=120, language="zh", seed=0):
    """Return rows whose labels cycle through the three topics."""
    rng, topics = random.Random(seed), list(TOPICS[language])
    labels = [topics[index % len(topics)] for index in range(row_count)]
    return [{"text": generate_text([label], language, rng), "label": label} for label in labels]


def generate_multi_label_rows(row_count=150, language="zh", seed=0):
    """Return rows labeled with one or two random topics."""
    rng = random.Random(seed)
    label_sets = [sorted(rng.sample(list(TOPICS[language]), rng.choice([1, 2]))) for _ in range(row_count)]
    return [{"text": generate_text(topics, language, rng), "label": topics} for topics in label_sets]


def generate_pair_rows(row_count=120, language="zh", seed=0):
    """Return text pairs labeled with the topic of the second text. Read them with ``pair_column="pair"``."""
    rng, topics = random.Random(seed), list(TOPICS[language])
    return [
        {"text": generate_text([rng.choice(topics)], language, rng), "pair": row["text"], "label": row["label"]}
        for row in generate_single_label_rows(row_count, language, seed + 1000)
    ]


def get_column(rows, name="text"):
    return [row[name] for row in rows]


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows), encoding="utf-8")
    return path
