import re
from itertools import pairwise
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from markdown_it import MarkdownIt

from demur.config.settings import Settings

ROOT = Path(__file__).parents[2]
PAGES = [
    ROOT / "README.md",
    ROOT / "CHANGELOG.md",
    ROOT / "models/README.md",
    *sorted(ROOT.glob("docs/**/*.md")),
]


def tokens_of(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def links_in(page):
    inline = (child for token in tokens_of(page) for child in token.children or ())
    return [link for child in inline if (link := child.attrGet("href") or child.attrGet("src"))]


def anchors_in(page):
    pairs = pairwise(tokens_of(page))
    titles = (title.content for opening, title in pairs if opening.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def resolves(link, page):
    url = urlsplit(link)
    target = page.parent / url.path if url.path else page
    return target.exists() and (not url.fragment or url.fragment in anchors_in(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_relative_link_and_anchor_resolves(page):
    assert [link for link in links_in(page) if not urlsplit(link).scheme and not resolves(link, page)] == []


def test_every_setting_has_a_row_in_a_table_of_settings():
    text = "\n".join(page.read_text(encoding="utf-8") for page in PAGES)
    tables = "".join(re.findall(r"^\| Setting \|.*\n((?:\|.*\n)+)", text, re.MULTILINE))
    first_cells = "".join(re.findall(r"^\|([^|]*)", tables, re.MULTILINE))
    assert set(re.findall(r"`(\w+)`", first_cells)) == set(Settings.model_fields)


def test_the_architecture_page_names_only_files_that_exist():
    paths = re.findall(r"`(\w+/[\w/]+\.py)`", (ROOT / "docs/architecture.md").read_text(encoding="utf-8"))
    assert len(paths) > 10
    assert [path for path in paths if not (ROOT / "app/demur" / path).exists()] == []
