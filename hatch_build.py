"""Writes the extras, so that pip finds the plugins without asking an index for their names.

None of those names is published, and an index could answer with a stranger's package. An extra
therefore points at where this build's own plugins are:

- in a checkout, their folders;
- in pip's temporary clone of a git URL, which is gone by then, that URL and commit;
- in a release build, exact versions, to be installed from the wheels built beside it.
"""

import os
import subprocess
from pathlib import Path
from typing import Any

from hatchling.metadata.plugin.interface import MetadataHookInterface


class Extras(MetadataHookInterface):
    """Expands the table `tool.hatch.metadata.hooks.custom.extras`."""

    def update(self, metadata: dict[str, Any]) -> None:
        """Set the optional dependencies."""
        root = Path(self.root).resolve()
        extras = self.config["extras"]

        def expand(name: str) -> list[str]:
            extra = extras[name]
            plugins = [
                _plugin(root, plugin, metadata["version"]) for plugin in extra.get("plugins", ())
            ]
            included = [item for other in extra.get("extras", ()) for item in expand(other)]
            return list(dict.fromkeys([*included, *plugins, *extra.get("packages", ())]))

        metadata["optional-dependencies"] = {name: expand(name) for name in extras}


def _plugin(root: Path, plugin: str, version: str) -> str:
    name = f"bridgecore-{plugin}"
    if os.environ.get("BRIDGECORE_RELEASE") == "1":
        return f"{name}=={version}"
    temporary = any(folder.name.startswith("pip-") for folder in (root, root.parent))
    if not (temporary and (root / ".git").exists()):
        return f"{name} @ {(root / 'plugins' / plugin).as_uri()}"
    remote, commit = _git(root, "remote", "get-url", "origin"), _git(root, "rev-parse", "HEAD")
    if "://" not in remote:
        remote = Path(remote).as_uri()
    # pip 23 rejects a requirement whose URL has no host.
    remote = remote.replace("file:///", "file://localhost/").replace(" ", "%20")
    return f"{name} @ git+{remote}@{commit}#subdirectory=plugins/{plugin}"


def _git(root: Path, *arguments: str) -> str:
    return subprocess.check_output(["git", *arguments], cwd=root, text=True).strip()
