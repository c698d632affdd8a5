"""Sends an array on disk to another process as its file's path, where that leads to its values."""

from __future__ import annotations

import mmap
import os
import platform
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from bridgecore.extend import packages_of
from bridgecore_numpy.hub import Array, address_of

_COMPARED_ROWS = 64


class Reference(NamedTuple):
    """A file as it was on one machine, and the call that opens an array in it."""

    path: str
    status: os.stat_result
    host: str
    function: Callable[..., Any]
    arguments: tuple[object, ...]

    def open(self) -> Any:
        """Return the array, or raise OSError. Another machine has a copy of the file."""
        status = os.stat(self.path)
        is_moved = self.host == platform.node() and not os.path.samestat(status, self.status)
        if is_moved or status.st_size != self.status.st_size:
            raise OSError(f"{self.path} has been replaced")
        return self.function(self.path, *self.arguments)


def root_of(array: Any) -> Any:
    """Return the memory map that the array is a view of. A subclass may add a mask or a unit."""
    while type(array) in (np.ndarray, np.memmap):
        if type(array) is np.memmap and isinstance(array.base, mmap.mmap):
            return array
        array = array.base
    return None


def mapped_status(array: Array) -> os.stat_result | None:
    """Return the status of the file that a map's path leads to now. A map keeps no handle."""
    root = root_of(array)
    with suppress(OSError):
        return os.stat(root.filename) if root.filename and root.mode != "c" else None
    return None


def portable(array: Any, status: os.stat_result | None) -> object:
    """Return what to pickle: a `Reference`, or else the values. `status` is a map's first."""
    if isinstance(array, np.ndarray):
        return (status and _to_map(array, status)) or array
    if "h5py" not in packages_of(type(array)):
        return array
    is_named = isinstance(array, sys.modules["h5py"].Dataset) and array.name
    # Another process cannot open a file that is being written.
    if is_named and array.file.driver == "sec2" and array.file.mode == "r":
        path, status = (
            os.path.abspath(array.file.filename),
            os.fstat(array.file.id.get_vfd_handle()),
        )
        with suppress(OSError):
            if os.path.samestat(status, os.stat(path)):
                return Reference(path, status, platform.node(), _hdf5, (array.name,))
    return array[:]


def _to_map(array: Array, status: os.stat_result) -> Reference | None:
    if (root := root_of(array)) is None:
        return None
    start = root.offset + address_of(array) - address_of(root)
    layout = array.shape, array.dtype, start, array.strides
    found = Reference(os.fspath(root.filename), status, platform.node(), _mapped, layout)
    # The file may have been replaced before its status was first taken.
    rows = slice(None, None, 1 + len(array) // _COMPARED_ROWS)
    with suppress(OSError, TypeError, ValueError):
        return found if found.open()[rows].tobytes() == array[rows].tobytes() else None
    return None


def _mapped(path: str, shape: Any, dtype: Any, start: int, strides: Any) -> Array:
    return np.ndarray(shape, dtype, np.memmap(path, np.uint8, "r"), start, strides)


def _hdf5(path: str, name: str) -> Any:
    return import_module("h5py").File(path, "r")[name]
