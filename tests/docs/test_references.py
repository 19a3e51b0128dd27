"""The manual's links and source paths exist, and its generated pages match the code."""

import re
import runpy

import pytest
from paths import REPOSITORY_DIRECTORY

PAGE_PATHS = [
    path for pattern in ("*.md", "docs/*.md", "examples/*.md") for path in sorted(REPOSITORY_DIRECTORY.glob(pattern))
]


def read_page(name):
    return (REPOSITORY_DIRECTORY / name).read_text(encoding="utf-8")


def list_anchors(page_path):
    headings = re.findall(r"^#+ (.*)", read_page(page_path).lower(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page_path", PAGE_PATHS, ids=lambda path: path.relative_to(REPOSITORY_DIRECTORY).as_posix())
def test_links_have_existing_targets(page_path):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", read_page(page_path)):
        target_path = page_path.parent / target if target else page_path
        assert target_path.is_file()
        assert not anchor or anchor in list_anchors(target_path)


@pytest.mark.parametrize("readme", ["README.md", "README.zh.md"])
def test_readme_links_every_page(readme):
    linked_names = set(re.findall(r"\(docs/([\w-]+\.md)\)", read_page(readme)))
    assert linked_names == {path.name for path in REPOSITORY_DIRECTORY.glob("docs/*.md")}


def test_architecture_page_names_existing_paths():
    paths = set(re.findall(r"`([\w/]+(?:/|\.py))`", read_page("docs/architecture.md"))) - {"bag.py"}
    roots = (REPOSITORY_DIRECTORY, REPOSITORY_DIRECTORY / "src" / "wenlei")
    assert paths
    assert [path for path in paths if not any((root / path).exists() for root in roots)] == []


def test_generated_pages_are_current():
    pages = runpy.run_path(str(REPOSITORY_DIRECTORY / "docs" / "write_reference.py"))["render_pages"]()
    assert [path.name for path, text in pages.items() if read_page(path) != text] == [], "Run `make reference`."
