"""Installs plugins as real distributions, in a folder to put on the path."""

import textwrap


def install(folder, name, source, module=None):
    """Write a module, and the metadata that makes it the entry point `name`."""
    module = module or f"{name}_plugin"
    (folder / f"{module}.py").write_text(textwrap.dedent(source), encoding="utf-8")
    info = folder / f"{module}-1.2.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {module}\nVersion: 1.2\n")
    (info / "entry_points.txt").write_text(f"[bridgecore]\n{name} = {module}\n", encoding="utf-8")
