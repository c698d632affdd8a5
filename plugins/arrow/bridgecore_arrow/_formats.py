"""Lists the files that a reader was given, and picks their format by the first one's bytes."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Any

from bridgecore import BridgeError
from bridgecore.streams import PathOn
from bridgecore_arrow import _ipc, _keys
from bridgecore_arrow._files import File, of_object
from bridgecore_arrow._listing import files_in
from bridgecore_arrow._parquet import RowGroups
from bridgecore_arrow._streams import reading

_OPENED_BY_OTHERS = {
    b"FEA1": ("Feather version 1", "pyarrow.feather.read_table({})"),
    b"\x89HDF": ("HDF5", "h5py.File({}), or a mapping of its datasets"),
    b"\x93NUMPY": ("a NumPy array", '{{"x": numpy.load({}, mmap_mode="r")}}'),
}


def of_files(sources: Sequence[Any], columns: tuple[str, ...] | None) -> object:
    """Return what a reader reads for paths, folders, patterns, open files and bytes."""
    if not (files := [*_files(sources)]):
        raise BridgeError("There are no Parquet files or Arrow files there. Check the path.")
    start = files[0].start()
    if start.startswith((b"ARROW1", b"\xff\xff\xff\xff")):
        for file in files:
            file.format = "Arrow IPC"
        return (_ipc.RecordBatches if start.startswith(b"A") else _ipc.Streams)(files, columns)
    for magic, (what, line) in _OPENED_BY_OTHERS.items():
        if start.startswith(magic):
            raise BridgeError(
                f"{files[0].path} is {what}, which a reader does not open. "
                f"Pass {line.format(repr(files[0].path))}."
            )
    if not start.startswith(b"PAR"):
        files[0].refuse_text()
    return RowGroups(files, columns)


def _files(sources: Iterable[Any]) -> Iterator[File]:
    """Yield each file once, unless its own path is given several times."""
    is_named: dict[object, bool] = {}
    realpath = cache(os.path.realpath)
    for source in sources:
        if not isinstance(source, (str, os.PathLike)):
            yield of_object(source)
            continue
        filesystem = source.filesystem if isinstance(source, PathOn) else None
        with reading(f"{os.fspath(source)} could not be listed", "Check the path."):
            listed = files_in(os.fsdecode(source), filesystem)
        for found in listed:
            place = found.place(realpath)
            if place not in is_named or (found.is_named and is_named[place]):
                is_named[place] = found.is_named
                file = File(found.filesystem, found.path)
                file.keys = _keys.keys_in(found.folders)
                yield file
