"""Coverage-guided fuzzing of the readers and writers. Anything but a table or a WenleiError is a failure.

pip install atheris
python tests/unit/io/fuzz_readers.py -max_total_time=120 -rss_limit_mb=2048 -timeout=10
"""

import gzip
import json
import logging
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

SUFFIXES = (".txt", ".csv", ".tsv", ".jsonl", ".json", ".conll")
OUTPUT_SUFFIXES = (".jsonl", ".csv", ".parquet", ".json", ".tsv", ".xlsx", None, None)
OPTIONS = ({}, {}, {}, {"label_separator": "|"}, {"text_column": "1"}, {"weight_column": "3"}, {"separator": " "})
SQUAD = {"context": "张三在北京", "qas": [{"question": "谁", "answers": [{"text": "张三", "answer_start": 0}]}]}
SEEDS = [
    'title\n\nid,text,label\n1,"a ""b""\nc",x\r\n2,=好,"[""x"",""y""]"\n',
    '"很好\t1\t2\n太差\t0\t.5\n',
    "__label__a __label__b some text\n__label__c more\n",
    '{"text": "a", "label": ["x"], "more": {"b": [1, 2.5, null]}}\n{"text": 1, "label": [], "more": true}\n',
    '{"text": "ab", "entities": [{"start": 0, "end": 1, "label": "P"}]}\n{"text": "c", "entities": [[0, 1, "Q"]]}\n',
    '{"context": "ab", "question": "c", "answers": {"text": ["a"], "answer_start": [0]}}\n',
    '[{"text": "a", "label": 1}, {"text": "b", "label": 2.5}]',
    '{"text": ["a", "b"], "label": [true, "x"]}',
    json.dumps({"data": [{"title": "t", "paragraphs": [SQUAD]}]}),
    "-DOCSTART- O\n\n张 B-PER\n三 E-PER\n在 O\n\nParis S-LOC\n",
]
#: Tokens that the fuzzer inserts into its inputs.
DICTIONARY_TOKENS = [
    *(
        "null",
        "true",
        "NaN",
        "1e999",
        "-1",
        "9" * 40,
        "[]",
        "{}",
        "[[]]",
        "[null]",
        '""',
        '"":1,',
        "\\ud83d",
        "\\u0000",
    ),
    *("text", "label", "text_pair", "entities", "answers", "answer_start", "start", "data", "^a$", "*", "²", "\ufeff"),
]


def run_fuzz_case(data, directory):
    """The first three bytes choose the file's name, the options and the output."""
    from wenlei import WenleiError
    from wenlei.io.originals import OutputBatch
    from wenlei.io.reader import read_batches, read_dataset
    from wenlei.io.writer import write_batches

    suffix, options, output = (
        choices[byte % len(choices)]
        for choices, byte in zip((SUFFIXES, OPTIONS, OUTPUT_SUFFIXES), data.ljust(3), strict=False)
    )
    (path := directory / f"input{suffix}").write_bytes(data[3:])
    with suppress(WenleiError):
        dataset = read_dataset(path, **options)
        assert len(dataset.labels) == len(dataset.texts) == len(dataset.table)
    with suppress(WenleiError):
        batches = [OutputBatch(batch.table, batch.originals) for batch in read_batches(path, **options)]
        if output:
            write_batches(batches, directory / f"output{output}")


def main():
    import atheris

    with atheris.instrument_imports(include=["wenlei"]):
        import wenlei.io.reader
        import wenlei.io.writer  # noqa: F401

    logging.disable()
    with tempfile.TemporaryDirectory() as temporary_directory:
        (corpus := Path(temporary_directory, "corpus")).mkdir()
        seeds = [*map(str.encode, SEEDS), SEEDS[0].encode("utf-16"), SEEDS[1].encode("gb18030")]
        for index, seed in enumerate([*seeds, gzip.compress(seeds[0])]):
            (corpus / str(index)).write_bytes(bytes([0, 0, index]) + seed)
        entries = ("".join(f"\\x{byte:02x}" for byte in token.encode()) for token in DICTIONARY_TOKENS)
        (dictionary_path := Path(temporary_directory, "dictionary_path")).write_text(
            "".join(f'"{entry}"\n' for entry in entries)
        )
        atheris.Setup(
            [*sys.argv, f"-dict={dictionary_path}", str(corpus)],
            lambda data: run_fuzz_case(data, Path(temporary_directory)),
        )
        atheris.Fuzz()


if __name__ == "__main__":
    main()
