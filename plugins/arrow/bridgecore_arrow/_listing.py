"""Finds the data files in folders and patterns, without what their writers keep beside them."""

from __future__ import annotations

import glob
import os
import posixpath
import sys
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from importlib import import_module
from itertools import takewhile
from pathlib import PurePath
from typing import Any, NamedTuple

from pyarrow import fs

from bridgecore import ArgumentError, BridgeError

_LOCAL = fs.LocalFileSystem()
_ARROW_SCHEMES = ("file", "s3", "gs", "gcs", "hdfs", "viewfs", "abfs", "abfss")
_CHECKSUMS = (".crc", ".md5", ".sha1", ".sha256", ".sha512")
_NOT_DATA = (*_CHECKSUMS, ".tmp", ".temp", ".inprogress", "._COPYING_", "~", "_$folder$")
_LOGS = {
    "_delta_log": ("a Delta table", "deltalake.DeltaTable(path).to_pyarrow_dataset()"),
    ".hoodie": ("a Hudi table", "the Arrow batches that the hudi package reads from it"),
    "_spark_metadata": ("the output of a Spark stream", "a list of the files that the log names"),
    "metadata": ("an Iceberg table", "pyiceberg's table.scan().to_arrow_batch_reader"),
    "snapshot": ("a Paimon table", "the Arrow batches that pypaimon reads from it"),
}


class Found(NamedTuple):
    """A file.

    Attributes:
        folders: The names of those above it that may stand for columns.
        is_named: The caller gave its own path.
    """

    filesystem: Any
    path: str
    folders: list[str]
    is_named: bool

    def place(self, realpath: Callable[[str], str]) -> tuple[str, str, str]:
        """Return what is the same for all paths to it, also those through a link to its folder."""
        folder, name = posixpath.split(self.path)
        system = self.filesystem.type_name
        return system, realpath(folder) if system == "local" else folder, name


def _place_of(source: str, filesystem: Any) -> tuple[Any, str]:
    """Return a pyarrow filesystem, and the path as that filesystem's listings spell it."""
    scheme, is_url, rest = source.partition("://")
    if filesystem is None and is_url:
        if scheme in _ARROW_SCHEMES:
            filesystem, source = fs.FileSystem.from_uri(source)
        else:
            try:
                filesystem, source = import_module("fsspec.core").url_to_fs(source)
            except (ImportError, ValueError) as error:
                raise BridgeError(
                    f"{source} cannot be opened ({error}). Install fsspec and its package for "
                    f"{scheme}://, or pass filesystem=."
                ) from error
    elif is_url and isinstance(filesystem, fs.FileSystem):
        source = rest
    if filesystem is None or isinstance(filesystem, fs.LocalFileSystem):
        # A worker may run in another folder.
        return _LOCAL, os.path.abspath(os.path.expanduser(source)).replace(os.sep, "/")
    if isinstance(filesystem, getattr(sys.modules.get("fsspec"), "AbstractFileSystem", ())):
        filesystem = fs.PyFileSystem(fs.FSSpecHandler(filesystem))
    if not isinstance(filesystem, fs.FileSystem):
        raise ArgumentError(f"filesystem= takes one of pyarrow's or fsspec's; got {filesystem!r}.")
    if isinstance(handler := getattr(filesystem, "handler", None), fs.FSSpecHandler):
        source = handler.fs._strip_protocol(source)
    return filesystem, source


def files_in(source: str, filesystem: Any = None) -> list[Found]:
    """Return the files that a path, a URL or a pattern stands for."""
    if not source:
        raise ArgumentError('The path is empty. For the current folder, pass ".".')
    (filesystem, base), pattern = _place_of(source, filesystem), list[str]()
    base, kind = base.rstrip("/") or "/", filesystem.get_file_info(base).type
    if kind == fs.FileType.File:
        return [Found(filesystem, base, [], True)]
    matches = [base] if kind == fs.FileType.Directory else []
    if not matches and glob.escape(base) != base:
        fixed = [*takewhile(lambda part: glob.escape(part) == part, base.split("/"))]
        base, pattern = "/".join(fixed), base.split("/")[len(fixed) :]
        matches = [*_matching(filesystem, base, pattern)]
    if not matches:
        raise BridgeError(f"There is no file or folder {source}. Check the path.")

    paths: set[str] = set()
    folders: set[str] = set()
    for match in sorted(matches):
        # "**" matches a folder and also all that it holds.
        if posixpath.dirname(match) in folders and not pattern[-1].startswith(("_", ".")):
            folders.add(match)
        elif filesystem.get_file_info(match).type == fs.FileType.Directory:
            folders.add(match)
            paths.update(_walk(filesystem, match))
        else:
            paths.add(match)
    found = [
        Found(filesystem, path, names[:-1], False)
        for path in sorted(paths)
        if _is_data(names := path[len(base) :].strip("/").split("/"), pattern)
    ]
    _refuse_logs(filesystem, {posixpath.dirname(each.path) for each in found})
    return found


def _matching(filesystem: Any, folder: str, pattern: list[str]) -> Iterator[str]:
    """Yield the files and folders below the folder that fit the pattern, which is in parts."""
    if filesystem is _LOCAL:
        found = glob.glob("/".join([folder, *pattern]), recursive=True)
        yield from (PurePath(each).as_posix() for each in found)
        return
    part, *rest = pattern
    if part == "**":
        yield from _matching(filesystem, folder, rest or ["*"])
    for info in filesystem.get_file_info(fs.FileSelector(folder, allow_not_found=True)):
        if part != "**" and not rest and fnmatchcase(info.base_name, part):
            yield info.path.rstrip("/")
        elif rest and info.type == fs.FileType.Directory and fnmatchcase(info.base_name, part):
            yield from _matching(filesystem, info.path, pattern if part == "**" else rest)


def _walk(filesystem: Any, folder: str, above: tuple[str, ...] = ()) -> Iterator[str]:
    if filesystem.type_name != "local":
        infos = filesystem.get_file_info(fs.FileSelector(folder, recursive=True))
        yield from (info.path for info in infos if info.is_file)
    elif not above or os.path.realpath(folder) not in above:
        # pyarrow would pass over a link whose file is missing.
        for entry in list(os.scandir(folder)):
            path = posixpath.join(folder, entry.name)
            if not entry.is_dir():
                yield path
            elif not _is_hidden(entry.name):
                yield from _walk(filesystem, path, (*above, os.path.realpath(folder)))


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _is_data(names: list[str], pattern: list[str]) -> bool:
    """Return False if a name in the path marks a writer's own file, unless that is asked for."""
    asked = [part for part in pattern if part.startswith(("_", "."))]
    *folders, name = names
    if any(_is_hidden(n) and not any(fnmatchcase(n, part) for part in asked) for n in folders):
        return False
    is_marked = name.startswith(("_", ".")) or name.endswith(_NOT_DATA)
    # A pattern that spells out a start or an ending asks for those files.
    last = pattern[-1] if pattern else "*"
    is_asked = last.startswith(("_", ".")) or last.endswith((".parquet", *_NOT_DATA))
    return not is_marked or (is_asked and fnmatchcase(name, last))


def _refuse_logs(filesystem: Any, folders: set[str]) -> None:
    """Raise if a log says which of the files count. The others hold deleted or repeated rows."""
    checked = set()
    for first in sorted(folders):
        folder = first
        while folder not in checked:
            checked.add(folder)
            parent, name = posixpath.split(folder)
            # A table's log lies above its partitions.
            if "=" not in name and (log := _log_in(filesystem, folder)):
                what, reader = _LOGS[log]
                raise BridgeError(
                    f"{folder} is {what}, whose log in {log} says which of its files count. Pass "
                    f"{reader}. To read the files as they are, pass a list of them."
                )
            folder = parent or folder


def _log_in(filesystem: Any, folder: str) -> str | None:
    paths = [f"{folder.rstrip('/')}/{name}" for name in _LOGS]
    if filesystem is _LOCAL and not any(os.access(path, os.F_OK) for path in paths):
        return None  # This is several times faster than asking pyarrow.
    # Others use these two names too.
    telling = {"metadata": "*.metadata.json*", "snapshot": "snapshot-[0-9]*"}
    try:
        for name, info in zip(_LOGS, filesystem.get_file_info(paths), strict=True):
            if info.type == fs.FileType.Directory:
                inside = filesystem.get_file_info(fs.FileSelector(info.path))
                if name not in telling or any(
                    fnmatchcase(each.base_name, telling[name]) for each in inside
                ):
                    return name
    except OSError:  # A folder above the data may be closed to this user.
        pass
    return None
