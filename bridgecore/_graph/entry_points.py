"""Reads a group's entry points. `importlib.metadata` takes ten times as long, with its import."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from importlib.machinery import PathFinder


def entry_points(group: str) -> list[tuple[str, str]]:
    """Return the names and values, as `importlib.metadata` finds them."""
    folders = [folder or "." for folder in sys.path]
    is_usual = all(f is PathFinder or not hasattr(f, "find_distributions") for f in sys.meta_path)
    if is_usual and not any(map(_is_packed, folders)):
        return [point for path in _distributions(folders) for point in _read(path, group)]
    from importlib import metadata

    return [(point.name, point.value) for point in metadata.entry_points(group=group)]


def _is_packed(folder: object) -> bool:
    return not isinstance(folder, str) or folder.lower().endswith(".egg") or os.path.isfile(folder)


def _distributions(folders: list[str]) -> list[str]:
    """Return each distribution's folder of metadata. The first of a name hides the others."""
    found: dict[str, str] = {}
    for folder in folders:
        with suppress(OSError):
            for child in os.listdir(folder):
                if (lower := child.lower()).endswith((".dist-info", ".egg-info")):
                    name = lower.rpartition(".")[0].partition("-")[0].replace(".", "_")
                    found.setdefault(name, f"{folder}{os.sep}{child}")
    return list(found.values())


def _read(path: str, group: str) -> list[tuple[str, str]]:
    name, heading = f"{path}{os.sep}entry_points.txt", f"[{group}]"
    if not os.access(name, os.R_OK):
        return []
    with open(name, "rb", buffering=0) as file:
        text = file.read().decode(errors="replace")
    points, section = [], None
    for line in map(str.strip, text.splitlines()) if heading in text else ():
        if line.startswith("[") and line.endswith("]"):
            section = line
        elif section == heading and "=" in line and not line.startswith("#"):
            key, _, value = line.partition("=")
            points.append((key.strip(), value.strip()))
    return points
