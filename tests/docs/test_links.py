"""Every relative link in the Markdown files, and every page that the code names, leads somewhere."""

import re
from collections import Counter
from functools import cache
from itertools import pairwise
from pathlib import Path
from urllib.parse import unquote, urlsplit

from markdown_it import MarkdownIt

ROOT = Path(__file__).resolve().parents[2]
CODE = ("assay", "benchmarks", "flows", "scripts", "storage", "tasks", "tests")
FOLDERS = (*CODE, ".ci", "configs", "docs", "examples", "infra")
SOURCES = {"", ".py", ".pyi", ".md", ".toml", ".in", ".sh", ".yml", ".yaml", ".html", ".js"}


@cache
def files():
    below = (path for folder in FOLDERS for path in (ROOT / folder).rglob("*"))
    paths = (path for path in (*ROOT.iterdir(), *below) if path.suffix in SOURCES and path.is_file())
    return [path for path in paths if not path.is_relative_to(ROOT / "tests/fixtures")]


@cache
def tokens_of(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))


def links_of(page):
    inline = (child for token in tokens_of(page) for child in token.children or ())
    links = (urlsplit(link) for token in inline if (link := token.attrGet("href") or token.attrGet("src")))
    return [link for link in links if not link.scheme]


@cache
def anchors_of(page):
    """As GitHub makes them from the headings."""
    tokens, seen, anchors = tokens_of(page), Counter(), set()
    for opening, heading in pairwise(tokens):
        if opening.type == "heading_open":
            words = "".join(child.content for child in heading.children).lower()
            anchor = re.sub(r"[^\w\- ]", "", words).replace(" ", "-")
            anchors.add(f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor)
            seen[anchor] += 1
    return anchors


def target_of(page, link):
    return (page.parent / unquote(link.path)).resolve() if link.path else page


def broken_links(page):
    for link in links_of(page):
        target = target_of(page, link)
        if not target.exists() or (link.fragment and link.fragment not in anchors_of(target)):
            yield link.geturl()


def test_a_missing_file_and_a_missing_heading_are_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# A bundle's `private/`\n[a](#a-bundles-private) [b](page.md#gone) ![c](gone.png) `[d](code)`"
    )
    assert list(broken_links(page)) == ["page.md#gone", "gone.png"]


def test_every_relative_link_resolves():
    pages = [path for path in files() if path.suffix == ".md"]
    assert ROOT / "README.md" in pages
    assert [f"{page.relative_to(ROOT)}: {link}" for page in pages for link in broken_links(page)] == []


def test_every_page_that_a_file_names_exists():
    named = {
        (str(path.relative_to(ROOT)), page)
        for path in files()
        for page in re.findall(r"\bdocs/[\w/-]+\.md", path.read_text(encoding="utf-8", errors="replace"))
    }
    assert named
    assert {(path, page) for path, page in named if not (ROOT / page).is_file()} == set()
