"""Three labeled rows, for tests that write them in different layouts."""

TEXTS = ["央行宣布降准", "国足客场输球", "股市今日大涨"]
LABELS = ["财经", "体育", "财经"]


def format_lines(template, repeat_count=1):
    return (
        "".join(template.format(text=text, label=label) + "\n" for text, label in zip(TEXTS, LABELS, strict=True))
        * repeat_count
    )


def get_rows(dataset):
    return list(zip(dataset.texts, dataset.labels, strict=True))
