"""Each block between `<!-- bridgecore ARGUMENTS -->` and `<!-- end -->` is that command's output.

Set BRIDGECORE_WRITE_DOCS=1 to rewrite the blocks.
"""

import os
import re

import pytest

from support.environment import ROOT

BLOCK = re.compile(r"^<!-- bridgecore ([^\n]+) -->\n(.*?)^<!-- end -->$", re.M | re.S)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCES = {"matrix": "\n{}\n", "graph": "```mermaid\n{}```\n", "explain": "```text\n{}```\n"}


def _blocks():
    for page in PAGES:
        for line, _ in BLOCK.findall(page.read_text(encoding="utf-8")):
            names = line.partition(" --")[0].split()[1:]
            yield pytest.param(
                page, line, id=f"{page.name} {line}", marks=pytest.mark.needs(*names)
            )


@pytest.mark.parametrize(("page", "line"), list(_blocks()))
def test_block(command, page, line):
    result = command(*line.split())
    assert result.status == 0, result.err
    block = f"<!-- bridgecore {line} -->\n{FENCES[line.split()[0]].format(result.out)}<!-- end -->"
    text = page.read_text(encoding="utf-8")
    wanted = BLOCK.sub(lambda match: block if match[1] == line else match[0], text)
    if os.environ.get("BRIDGECORE_WRITE_DOCS"):
        page.write_text(wanted, encoding="utf-8")
    assert page.read_text(encoding="utf-8") == wanted


def test_no_marker_is_malformed():
    texts = [page.read_text(encoding="utf-8") for page in PAGES]
    blocks = [line for text in texts for line, _ in BLOCK.findall(text)]
    assert len(blocks) == sum(text.count("<!-- bridgecore") for text in texts)
    assert {line.split()[0] for line in blocks} >= {"matrix", "graph"}
