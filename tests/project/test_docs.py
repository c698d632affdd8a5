"""The docs' examples run, and their links lead somewhere."""

import doctest
import re

import pytest

from support.environment import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
WITH_CODE = [
    pytest.param(
        page, id=page.name, marks=pytest.mark.needs("mxnet" if page.stem == "mxnet" else "jax")
    )
    for page in PAGES
    if "```py" in page.read_text(encoding="utf-8")
]


@pytest.mark.usefixtures("sandbox")
@pytest.mark.parametrize("page", WITH_CODE)
def test_examples(page):
    names = {"__name__": "example"}
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    text = page.read_text(encoding="utf-8")
    for language, code in re.findall(r"^```(python|pycon)\n(.*?)^```", text, re.S | re.M):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        else:
            block = doctest.DocTestParser().get_doctest(code, names, page.name, page.name, 0)
            runner.run(block, clear_globs=False)
            names = block.globs
    assert runner.tries
    assert not runner.failures


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(encoding="utf-8"), flags=re.S)
    links = re.findall(r"\]\((?!http)([^)#]+)", prose)
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_ci_runs_the_readme_s_command():
    command = (ROOT / ".ci" / "run").read_text().splitlines()[-1]
    assert f"\n{command}\n" in (ROOT / "README.md").read_text(encoding="utf-8")
