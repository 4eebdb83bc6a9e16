"""The docs' links lead somewhere, and what they quote or name is still in the code."""

import re
from collections import Counter
from urllib.parse import unquote

from harness.grpc_peer import messages
from support import ROOT

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
BLOCK = r"^```(\w*)\n(.*?)^```$"
LINK = r"\]\(([^)\s]+)\)"


def prose(page):
    return re.sub(BLOCK, "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    """As GitHub makes them, with a number for a heading that has come before."""
    seen = Counter()
    for heading in re.findall(r"^#+ (.*)", prose(page), re.MULTILINE):
        slug = re.sub(r"[^\w -]", "", re.sub(LINK, "", heading).lower()).replace(" ", "-")
        yield f"{slug}-{seen[slug]}" if seen[slug] else slug
        seen[slug] += 1


def resolves(page, link):
    path, _, anchor = unquote(link).partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def test_every_relative_link_and_anchor_resolves():
    links = [
        (page, link)
        for page in PAGES
        for link in re.findall(LINK, re.sub(r"`[^`\n]*`", "", prose(page)))
        if not re.match(r"\w+:", link)
    ]
    assert len(links) > len(PAGES)
    assert [f"{page.name}: {link}" for page, link in links if not resolves(page, link)] == []


def test_every_path_that_is_named_exists():
    path = r"`((?:client|docker|kernels|proto|server|tests)/[a-z0-9_./-]*)`"
    named = [(page, name) for page in PAGES for name in re.findall(path, prose(page))]
    assert named
    assert [f"{page.name}: {name}" for page, name in named if not (ROOT / name).exists()] == []


def test_the_contributors_page_quotes_the_file_that_it_last_linked():
    """A line of `...` stands between two quotations. White space may differ."""
    page = ROOT / "docs/contributing.md"
    source, quotations = None, []
    pattern = re.compile(f"{BLOCK}|{LINK}", re.DOTALL | re.MULTILINE)
    for language, code, link in pattern.findall(page.read_text()):
        if link.startswith("../") and ".md" not in link:
            source = page.parent / link
        elif code and language != "sh":
            quotations += [(source, part) for part in code.split("\n...\n")]
    assert quotations
    for source, part in quotations:
        assert " ".join(part.split()) in " ".join(source.read_text().split()), source.name


def test_each_design_note_is_where_the_table_says():
    text = (ROOT / "docs/architecture.md").read_text().partition("| Note | Header |")[2]
    rows = re.findall(r"^\| (.+?) \| `(.+?)` \|", text.partition("\n\n")[0], re.MULTILINE)
    assert rows
    assert [row for row in rows if f"Note [{row[0]}]:" not in (ROOT / row[1]).read_text()] == []


def test_the_protocols_page_has_every_method():
    table = (ROOT / "docs/protocol.md").read_text().partition("## Methods")[2].partition("###")[0]
    first_cells = "".join(re.findall(r"^\|(.*?)\|", table, re.MULTILINE))
    methods = {field.name for field in messages().SessionRequest.DESCRIPTOR.oneofs[0].fields}
    assert set(re.findall(r"`(\w+)`", first_cells)) == methods - {"reply"} | {"authenticate"}
