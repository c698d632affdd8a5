"""Adds the README, the changelog and the examples to the site, and points links at them there."""

import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]
PAGES = {"README.md": "index.md", "CHANGELOG.md": "changelog.md"}


def on_files(files: Any, config: Any) -> None:
    """Add the files that live outside this folder."""
    examples = [path.relative_to(ROOT).as_posix() for path in ROOT.glob("examples/**/*.py")]
    for source in [*PAGES, *examples]:
        name = PAGES.get(source, source)
        files.append(File.generated(config, name, abs_src_path=str(ROOT / source)))


def on_page_markdown(markdown: str, **_: Any) -> str:
    """Rewrite links, which are written for the repository."""
    return re.sub(
        r"\]\((?:docs/|\.\./)?([^)#:]+)", lambda link: f"]({PAGES.get(link[1], link[1])}", markdown
    )
