"""The manual's commands and examples run as written, on small files with the names that they use."""

import doctest
import gzip
import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
import samples
from encoders import create_tiny_encoder
from paths import REPOSITORY_DIRECTORY

import wenlei
from wenlei import registry
from wenlei.io import sources
from wenlei.io.reader import read_dataset
from wenlei.io.writer import write_table

READMES = ["README.md", "README.zh.md"]
PAGES = [
    *(path.relative_to(REPOSITORY_DIRECTORY).as_posix() for path in sorted(REPOSITORY_DIRECTORY.glob("docs/*.md"))),
    "examples/README.md",
]
PAGES_WITH_DEDICATED_TESTS = ["docs/architecture.md", "docs/deployment.md"]
#: These commands install packages, build an image, run the tests or benchmarks, or write fixtures into the repository.
SKIPPED_COMMAND_PREFIXES = ("pip ", "make ", "docker ", "PYTHONPATH=tests/helpers ")
HUB_NAMES = ["google-bert/bert-base-chinese", "hfl/chinese-roberta-wwm-ext"]
LABELED_FILE_STEMS = ["train", "dev", "test", "data", "new", "online", "ability", "contracts", "intents", "sentiment"]


def extract_code_blocks(page, *languages):
    text = (REPOSITORY_DIRECTORY / page).read_text(encoding="utf-8")
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    return [code for language, code in blocks if language in languages]


def extract_commands(page):
    lines = "".join(extract_code_blocks(page, "", "sh")).replace("\\\n", " ").splitlines()
    return [line for line in lines if not line.startswith(SKIPPED_COMMAND_PREFIXES)]


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


@pytest.fixture(scope="module")
def template_directory(tmp_path_factory):
    """The files that the examples name. Tiny encoders in directories with Hub names prevent downloads."""
    directory = tmp_path_factory.mktemp("manual")
    shutil.copytree(REPOSITORY_DIRECTORY / "examples", directory / "examples")
    for seed, stem in enumerate(LABELED_FILE_STEMS):
        rows = samples.generate_single_label_rows(150 if stem == "train" else 60, seed=seed)
        write_table(pl.DataFrame(rows), directory / f"{stem}.csv")
    with (directory / "train.csv").open("a", encoding="utf-8") as file:
        file.writelines(
            f"{row['text']}（记者 张三）,{row['label']}\n" for row in samples.generate_single_label_rows(30, seed=20)
        )
    taxonomy = pl.DataFrame(samples.generate_single_label_rows(60, seed=22)).rename({"label": "二级分类"})
    write_table(taxonomy.with_columns(一级分类=pl.lit("新闻")), directory / "taxonomy.csv")
    texts = samples.get_column(samples.generate_single_label_rows(60, seed=21))
    for name in ("headlines.csv", "headlines.xlsx", "huge.jsonl.gz"):
        write_table(pl.DataFrame({"text": texts}), directory / name)
    for name in ("more.txt", "unrelated.txt", "reviews.txt"):
        (directory / name).write_text("\n".join(texts), encoding="utf-8")
    (directory / "headlines.txt.gz").write_bytes(gzip.compress("\n".join(texts).encode()))
    (directory / "glove.6B.100d.txt").write_text("球 0.1 0.2 0.3\n股 -0.3 0.2 0.1\n", encoding="utf-8")
    for name in HUB_NAMES:
        create_tiny_encoder(directory / name, layers=6, width=16)
    settings_by_model = {"NGRAM": {}, "DPCNN": {"epochs": 2}, "BERT": {"encoder": str(directory / HUB_NAMES[0])}}
    for name, settings in settings_by_model.items():
        wenlei.train(directory / "train.csv", name.lower(), output=directory / name, **settings)
    for name in ("MODEL", "news"):
        shutil.copytree(directory / "NGRAM", directory / name)
    return directory


@pytest.fixture
def working_directory(template_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(template_directory, tmp_path / "work"))
    monkeypatch.setenv("PATH", os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]))
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def run_command(line, cli):
    arguments = shlex.split(line, comments=True)
    if arguments[0] != "wenlei":
        result = subprocess.run(["bash", "-o", "pipefail", "-c", line], capture_output=True, encoding="utf-8")
        assert (result.returncode, bool(result.stdout)) == (0, True), (line, result.stderr)
        return result.stdout
    if arguments[1] == "serve":  # It would block. test_server_example_returns_documented_fields runs a server.
        (model_directory,) = arguments[2:]
        assert wenlei.load(model_directory).classes_
        return None
    output_path = Path(arguments[arguments.index("-o") + 1]) if "-o" in arguments else None
    if output_path:  # Consecutive examples reuse output names.
        shutil.rmtree(output_path, ignore_errors=True)
    result = cli(*arguments[1:])
    assert result.status == 0, (line, result.stderr)
    assert output_path.exists() if output_path else result.stdout, line
    if arguments[1] == "audit":
        accept_all_findings(output_path / "review.csv")
    return result.stdout


def accept_all_findings(review_path):
    """Simulate the reviewer between ``audit`` and ``clean``."""
    write_table(pl.read_csv(review_path, infer_schema=False).with_columns(decision=pl.lit("accept")), "review.csv")


@pytest.mark.parametrize("page", READMES)
def test_readme_examples_succeed(page, working_directory, cli):
    results = doctest.testfile(str(REPOSITORY_DIRECTORY / page), module_relative=False, encoding="utf-8")
    assert (results.failed, results.attempted) == (0, 4)
    for line in extract_commands(page):
        run_command(line, cli)


@pytest.mark.parametrize(
    "page",
    [
        page
        for page in PAGES
        if page not in PAGES_WITH_DEDICATED_TESTS and (extract_commands(page) or extract_code_blocks(page, "python"))
    ],
)
def test_page_examples_succeed(page, working_directory, cli):
    for line in extract_commands(page):
        run_command(line, cli)
    namespace = {"wenlei": wenlei, "model": wenlei.load("MODEL")}
    for code in extract_code_blocks(page, "python"):
        if '.save("MODEL")' in code:
            shutil.rmtree("MODEL")
        exec(code, namespace)


def test_csv_example_logs_documented_summary(tmp_path, monkeypatch, caplog):
    (table,), (summary,) = (extract_code_blocks("docs/data.md", language) for language in ("csv", "text"))
    monkeypatch.chdir(tmp_path)
    Path("reviews.csv").write_text(table, encoding="utf-8")
    with caplog.at_level("INFO", "wenlei"):
        assert read_dataset("reviews.csv").labels == ["好评", "差评"]
    assert caplog.messages == [summary.strip()]


def test_network_example_trains_after_registration(working_directory, monkeypatch, request):
    module_code, registration_code, _ = extract_code_blocks("docs/architecture.md", "python")
    Path("bag.py").write_text(module_code, encoding="utf-8")
    monkeypatch.syspath_prepend(Path.cwd())
    request.addfinalizer(lambda: (registry.MODELS.pop("bag", None), sys.modules.pop("bag", None)))
    namespace = {}
    exec(registration_code, namespace)
    assert namespace["model"].predict(["足球冠军联赛"]) == ["体育"]


def test_file_format_example_reads_xml(tmp_path, monkeypatch):
    namespace = {}
    exec(extract_code_blocks("docs/architecture.md", "python")[-1], namespace)
    monkeypatch.setattr(sources, "FILE_FORMATS", (namespace["XML_FORMAT"], *sources.FILE_FORMATS))
    path = tmp_path / "reviews.xml"
    rows = '<row text="很干净" label="好评"/><row text="太吵了" label="差评"/>'
    path.write_text(f'<?xml version="1.0"?><rows>{rows}</rows>', encoding="utf-8")
    dataset = read_dataset(path)
    assert (dataset.texts, dataset.labels) == (["很干净", "太吵了"], ["好评", "差评"])


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_server_example_returns_documented_fields(working_directory, cli):
    serve_command, curl_command, _ = extract_commands("docs/deployment.md")
    with subprocess.Popen([*serve_command.split(), "--port", "0"], stderr=subprocess.PIPE, encoding="utf-8") as server:
        try:
            address = server.stderr.readline().split()[-1]
            response = json.loads(run_command(curl_command.replace("http://127.0.0.1:8000", address), cli))
        finally:
            server.terminate()
    documented_response = json.loads(*extract_code_blocks("docs/deployment.md", "json"))
    assert response["predictions"][0].keys() == documented_response["predictions"][0].keys()
    assert response["predictions"][0]["prediction"] == "财经"


def test_spark_example_predicts(working_directory, spark):
    namespace = {"wenlei": wenlei, "frame": spark.createDataFrame([("央行宣布降准",)], ["text"])}
    exec(*extract_code_blocks("docs/deployment.md", "python"), namespace)
    (row,) = namespace["frame"].select(namespace["label"]("text"), namespace["result"]("text")).collect()
    assert (row[0], row[1].prediction, len(row[1].top)) == ("财经", "财经", 3)


@pytest.mark.cpu
def test_torchrun_example_trains_on_two_nodes(working_directory, monkeypatch):
    """Both nodes run on this machine, with one process each."""
    shutil.rmtree("news")
    if sys.platform == "linux":
        monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    line = extract_commands("docs/deployment.md")[-1].replace("FIRST_MACHINE", "127.0.0.1")
    line = line.replace("29500", find_free_port()).replace("--nproc-per-node 4", "--nproc-per-node 1")
    nodes = [subprocess.Popen(line.replace("--node-rank 0", f"--node-rank {rank}").split()) for rank in (0, 1)]
    try:
        assert [node.wait(240) for node in nodes] == [0, 0]
    finally:
        for node in nodes:
            node.terminate()
    assert wenlei.load("news").manifest.model == "bert"
