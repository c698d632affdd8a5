"""One file, on a filesystem or in memory."""

from __future__ import annotations

import io
import os
import platform
import re
import sys
import zlib
from contextlib import AbstractContextManager, suppress
from time import time_ns
from typing import Any

import pyarrow as pa
from pyarrow import fs

from bridgecore import BridgeError
from bridgecore_arrow._chunks import Leaf
from bridgecore_arrow._streams import reading

_TAIL_BYTES = 1 << 16
_TICK_NS = 50_000_000
_FIX = (
    'Restore the file, or leave it out with a pattern such as "folder/*.parquet". For CSV, pass '
    "lambda: pyarrow.csv.open_csv(path), and for other formats or encrypted files a "
    "pyarrow.dataset.dataset."
)
_TEXT = re.compile(r"\.(csv|tsv|json|jsonl|ndjson)(\.(gz|bz2|lz4|zst))?$", re.IGNORECASE)


class File:
    """A file that can be opened in any process, and tells whether it has changed.

    Attributes:
        keys: The columns that its folders' names stand for.
        names: The stored columns that are read.
        groups: The row groups that are read. None stands for all.
        leaves: Parquet's own columns in it.
        longest: What `chunks` has found out about its dictionaries.
    """

    format = "Parquet"

    def __init__(self, filesystem: Any, path: str, buffer: Any = None) -> None:
        self._filesystem, self.path, self._buffer = filesystem, path, buffer
        self.keys: dict[str, Any] = {}
        self.names: list[str] = []
        self.groups: list[int] | None = None
        self.leaves: list[Leaf] = []
        self.longest: dict[tuple[int, int], int] = {}
        self._first: tuple[Any, ...] = ()
        self._settled: tuple[int, ...] | None = None  # Its stamp, when it was last found unchanged.
        self._host = platform.node()

    def reading(self) -> AbstractContextManager[None]:
        """Raise Arrow's errors as ours."""
        return reading(f"{self.path} could not be read as {self.format}", _FIX)

    def start(self) -> bytes:
        """Return its first bytes, which tell its format."""
        with self.reading(), self.open() as handle:
            return bytes(handle.read(8))

    def refuse_text(self) -> None:
        """Raise with the line that opens it, if it is named as CSV or JSON."""
        if not (match := _TEXT.search(self.path)):
            return
        kind, path = match[1].lower(), repr(self.path)
        is_local = isinstance(self._filesystem, fs.LocalFileSystem)
        if "json" in kind:
            where = "" if is_local else ", filesystem=filesystem"
            line = f'pyarrow.dataset.dataset({path}, format="json"{where}) for one record a line, '
            line += "or else pandas.read_json(path)"
        else:
            path = path if is_local else f"filesystem.open_input_stream({path})"
            tabs = ', parse_options=pyarrow.csv.ParseOptions(delimiter="\\t")' * (kind == "tsv")
            line = f"lambda: pyarrow.csv.open_csv({path}{tabs}) or, for many files, a "
            line += 'pyarrow.dataset.dataset with format="csv"'
        raise BridgeError(
            f"{self.path} is text, and a reader opens only Parquet and Arrow files. Pass {line}."
        )

    def open(self) -> Any:
        """Return a handle of its own."""
        if self._buffer is not None:
            return pa.BufferReader(self._buffer)
        if isinstance(handler := getattr(self._filesystem, "handler", None), fs.FSSpecHandler):
            return pa.PythonFile(_Ranges(handler.fs, self.path), "r")
        return self._filesystem.open_input_file(self.path)

    def version(self, handle: Any) -> tuple[Any, ...]:
        """Return what a write changes. A copy can keep the time, so the footer counts too."""
        if self._buffer is not None:
            return ()
        stamp = None
        if isinstance(self._filesystem, fs.LocalFileSystem):  # This is several times faster.
            status = os.stat(self.path)
            size, time = status.st_size, status.st_mtime_ns
            if (stamp := _stamp(status)) and stamp == self._settled:
                return self._first
        else:
            info = self._filesystem.get_file_info(self.path)
            size, time = info.size, info.mtime_ns
        tail = min(handle.size(), _TAIL_BYTES)
        found = size, zlib.crc32(handle.read_at(tail, handle.size() - tail)), time
        self._first = self._first or found
        if self._host != platform.node():  # Another machine's copy has a time of its own.
            self._first, self._host = (*self._first[:2], time), platform.node()
        self._settled = stamp if found == self._first else None
        return found

    def contents(self) -> tuple[Any, ...]:
        """Return its size and a checksum of its end, which are the same on every machine."""
        if self._buffer is None:
            return self._first[:2]
        return len(self._buffer), zlib.crc32(self._buffer[-_TAIL_BYTES:])

    def check(self, handle: Any) -> None:
        """Raise if the file is not the one that was first opened."""
        if self.version(handle) != self._first:
            raise self.changed()

    def is_other_than(self, version: tuple[Any, ...], handle: Any) -> bool:
        """Return whether it has been written to since then, which may have cut it short."""
        try:
            return self.version(handle) != version
        except (pa.ArrowException, OSError):
            return False

    def changed(self) -> BridgeError:
        """Return the error for a file that has been written to."""
        return BridgeError(f"{self.path} has changed since the reader was made. Make a new one.")


def _stamp(status: os.stat_result) -> tuple[int, ...] | None:
    """Return what any write changes. No program can set the time of a file's last change.

    A second write within one tick of the clock keeps that time, so it must be exact and past.
    """
    changed = status.st_ctime_ns
    is_settled = os.name == "posix" and changed % 10**6 and time_ns() - changed > _TICK_NS
    return (status.st_ino, status.st_size, status.st_mtime_ns, changed) if is_settled else None


class _Ranges(io.RawIOBase):
    """An fsspec file with a position of its own. `memory://` gives all who open a file the same."""

    def __init__(self, filesystem: Any, path: str) -> None:
        self._filesystem, self._path = filesystem, path
        self._size, self._position = int(filesystem.size(path)), 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        start = self._position
        stop = self._size if size < 0 else min(self._size, start + size)
        data = self._filesystem.cat_file(self._path, start=start, end=stop) if stop > start else b""
        self._position += len(data)
        return data


def of_object(value: Any) -> File:
    """Return the file for bytes or an open file. Workers cannot share a handle's position."""
    name = f"This {type(value).__name__}"
    if isinstance(value, (bytes, bytearray, memoryview, pa.Buffer)):
        return File(None, name, pa.py_buffer(value))
    fsspec = sys.modules.get("fsspec")
    if fsspec and isinstance(value, fsspec.core.OpenFile) and value.mode == "rb":
        if value.compression is None:
            return File(fs.PyFileSystem(fs.FSSpecHandler(value.fs)), value.path)
        with value as unpacked:
            return of_object(unpacked)
    if fsspec and isinstance(value, fsspec.spec.AbstractBufferedFile) and value.mode == "rb":
        return File(fs.PyFileSystem(fs.FSSpecHandler(value.fs)), value.path)
    try:
        is_seekable = getattr(value, "seekable", lambda: True)()
        position = value.tell() if is_seekable else 0
        if not isinstance(value.read(0), bytes):
            raise BridgeError(
                f'{name} is open as text. Open a Parquet file with "rb". For CSV, pass '
                "lambda: pyarrow.csv.open_csv(path)."
            )
        if path := _path_of(value):
            return File(fs.LocalFileSystem(), path)
        if is_seekable:
            value.seek(0)
        data = value.read()
        if is_seekable:
            value.seek(position)
    except BridgeError:
        raise
    except (AttributeError, OSError, ValueError) as error:
        raise BridgeError(
            f'{name} could not be read ({error}). Pass its path, or a file that is open with "rb".'
        ) from error
    return File(None, name, pa.py_buffer(data))


def _path_of(value: Any) -> str | None:
    """Return the path of a plain file that is open only for reading, if that still leads to it."""
    is_plain = isinstance(getattr(value, "raw", value), io.FileIO) and not value.writable()
    if is_plain and isinstance(value.name, str):
        with suppress(OSError):
            if os.path.isfile(value.name) and os.path.samestat(
                os.stat(value.name), os.fstat(value.fileno())
            ):
                return os.path.abspath(value.name)
    return None
