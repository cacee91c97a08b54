"""Every relative link in the README and the manual leads to a file, and to a heading if it names one."""

import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def parse(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def link_addresses(page):
    """Return the address of each link and picture on a page."""
    addresses = []
    for block in parse(page):
        for token in block.children or []:
            if token.type == "link_open":
                addresses.append(token.attrs["href"])
            elif token.type == "image":
                addresses.append(token.attrs["src"])
    return addresses


def heading_anchors(page):
    """Return the anchors that GitHub gives to a page's headings."""
    blocks = parse(page)
    anchors = set()
    for position, block in enumerate(blocks):
        if block.type == "heading_open":
            heading = blocks[position + 1].content
            without_punctuation = re.sub(r"[^\w\- ]", "", heading)
            anchors.add(without_punctuation.lower().replace(" ", "-"))
    return anchors


def is_broken(address, page):
    parts = urlsplit(address)
    if parts.scheme:
        return False
    target = page.parent / unquote(parts.path) if parts.path else page
    if not target.exists():
        return True
    if parts.fragment:
        return unquote(parts.fragment) not in heading_anchors(target)
    return False


def broken_links(page):
    return [address for address in link_addresses(page) if is_broken(address, page)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_relative_link_resolves(page):
    assert broken_links(page) == []


def test_a_missing_file_or_heading_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# A host's page\n\n[good](#a-hosts-page) [bad](#other) [bad](other.md) ![bad](plot.png)\n")
    assert broken_links(page) == ["#other", "other.md", "plot.png"]
