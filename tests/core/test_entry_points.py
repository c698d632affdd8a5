"""The core finds the entry points that `importlib.metadata` does."""

import sys
import zipfile
from importlib import metadata

import pytest

from bridgecore._graph.entry_points import entry_points

TEXT = "[other]\na = b\n\n[acme]\n# c = d\n one=x.y:z.w [p, q]\r\ntwo = x\n[acme.more]\ne = f\n"


def add(folder, name, text=None):
    (folder / name).mkdir(parents=True)
    for file in ("METADATA", "PKG-INFO"):
        (folder / name / file).write_text(f"Name: {name.partition('-')[0].removesuffix('.egg')}\n")
    if text:
        (folder / name / "entry_points.txt").write_text(text)


@pytest.mark.parametrize("has_archive", [False, True])
def test_they_are_the_same(tmp_path, monkeypatch, has_archive):
    add(tmp_path / "first", "Hidden.Name-2.dist-info")
    add(tmp_path / "second", "hidden_name-1.dist-info", "[acme]\nhidden = x\n")
    add(tmp_path / "second", "plain-1.dist-info", TEXT)
    add(tmp_path / "second", "old.egg-info", "[acme]\nold = y\n")
    (tmp_path / "second" / "file-1.egg-info").write_text("Name: file\n")
    if has_archive:
        with zipfile.ZipFile(tmp_path / "third", "w") as archive:
            archive.writestr("packed-1.dist-info/METADATA", "Name: packed\n")
            archive.writestr("packed-1.dist-info/entry_points.txt", "[acme]\npacked = z\n")
    folders = [str(tmp_path / name) for name in ("first", "second", "third")]
    monkeypatch.setattr(sys, "path", folders + sys.path)
    for group in ("acme", "bridgecore"):
        expected = [(point.name, point.value) for point in metadata.entry_points(group=group)]
        assert sorted(entry_points(group)) == sorted(expected)
    assert len(entry_points("acme")) == 3 + has_archive
