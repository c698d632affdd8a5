"""Arrays that stay on disk: memory maps, h5py's, zarr's, Dask's and AnnData's sparse ones."""

from __future__ import annotations

import math
import os
from bisect import bisect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import accumulate
from typing import Any

import numpy as np

from bridgecore import BridgeError, CsrTensor, NoRouteError
from bridgecore.extend import packages_of
from bridgecore_numpy.hub import Array
from bridgecore_streams.readers.references import Reference, mapped_status, portable, root_of
from bridgecore_streams.readers.rows import Positions, taken
from bridgecore_streams.readers.sizes import estimate, sizes_of

_KEPT_BYTES = 16 << 20
MEASURED_ROWS = 16


class DiskArray:
    """An array of h5py or zarr, which is read by slices of rows.

    Attributes:
        edges: The rows at which its chunks start, and then the end of the last.
        width: About how many bytes a row takes.
    """

    _status: os.stat_result | None = None

    def __init__(self, array: Any, *others: Any) -> None:
        self._arrays, self._process = [array, *others], os.getpid()
        self._kept: dict[int, Any] = {}
        self.edges, self.width = self._edges(), max(1, self._width())

    def __getstate__(self) -> dict[str, Any]:
        with _reading():
            arrays = [portable(array, self._status) for array in self._arrays]
        return vars(self) | {"_kept": {}, "_arrays": arrays}

    @property
    def array(self) -> Any:
        """The array. A worker opens it only now, as an error in unpickling would end it."""
        self._arrays = [a.open() if isinstance(a, Reference) else a for a in self._arrays]
        return self._arrays[0]

    def take(self, where: Positions) -> Any:
        """Return consecutive rows. NumPy's arrays are row-major, and the caller's own."""
        assert isinstance(where, range)
        with _reading():
            rows, is_new = self._rows(where.start, where.stop)
        if type(rows) is not np.ndarray:
            return rows
        return (
            np.ascontiguousarray(rows)
            if is_new and rows.flags.owndata
            else np.array(rows, order="C")
        )

    def _rows(self, start: int, stop: int) -> tuple[Any, bool]:
        """Keep the chunks that outlast a read, as labels' do beside images."""
        chunk = bisect(self.edges, start)
        low, high = self.edges[chunk - 1], self.edges[min(chunk, len(self.edges) - 1)]
        room = _KEPT_BYTES // (self.width * max(1, high - low))
        if not (room and start < stop <= high and 2 * (stop - start) <= high - low):
            return self._slice(start, stop), type(self) is DiskArray
        if (rows := self._kept.get(low)) is None:
            rows = self._slice(low, high)
            self._kept = dict([*self._kept.items(), (low, rows)][-room:])
        return rows[start - low : stop - low], False

    def _slice(self, start: int, stop: int) -> Any:
        return self.array[start:stop]

    def _edges(self) -> Sequence[int]:
        step = max(1, (getattr(self.array, "chunks", None) or (1,))[0])
        return range(0, max(1, self.array.shape[0]) + step, step)

    def _width(self) -> int:
        dtype, (count, *shape) = np.dtype(self.array.dtype), self.array.shape
        if dtype.kind not in "OT" or not count:
            return int(dtype.itemsize * math.prod(shape))
        first = np.asarray(self._slice(0, min(count, MEASURED_ROWS)), object)
        return estimate(sizes_of(first, "object").sum(), len(first))


class _Backed(DiskArray):
    """AnnData's sparse matrix, read from its three arrays. Its own slices hold all offsets."""

    def __init__(self, matrix: Any) -> None:
        if matrix.format != "csr":
            raise NoRouteError(
                "This sparse matrix is stored by column, so each batch would read all of it. "
                "Store it as CSR, or pass its to_memory()."
            )
        self._shape = matrix.shape
        super().__init__(*(matrix.group[name] for name in ("data", "indices", "indptr")))

    def _slice(self, start: int, stop: int) -> CsrTensor:
        data, (_, indices, offsets) = self.array, self._arrays
        offsets = offsets[start : stop + 1]
        entries, shape = slice(offsets[0], offsets[-1]), (len(offsets) - 1, self._shape[1])
        return CsrTensor(shape, data[entries], indices[entries], offsets - offsets[0], copy=False)

    def _edges(self) -> Sequence[int]:
        return range(self._shape[0] + 2)

    def _width(self) -> int:
        nbytes = sum(each.shape[0] * each.dtype.itemsize for each in self._arrays)
        return int(nbytes // max(1, self._shape[0]))


class _Graph(DiskArray):
    """A Dask array, or a labelled array that wraps one."""

    def _edges(self) -> Sequence[int]:
        if any(map(math.isnan, self.array.shape)):
            raise NoRouteError(
                "The chunks of this Dask array have unknown sizes. Call its compute_chunk_sizes()."
            )
        return [0, *accumulate(self.array.chunks[0])]

    def _slice(self, start: int, stop: int) -> Any:
        # A fork has none of the threads of Dask's scheduler, and would wait for them.
        options = {} if os.getpid() == self._process else {"scheduler": "synchronous"}
        return self.array[start:stop].compute(**options)


class MappedArray(DiskArray):
    """A memory map, or a view of one."""

    def __init__(self, array: Array) -> None:
        super().__init__(np.asarray(array))
        self._status = mapped_status(array)

    def take(self, where: Positions) -> Array:
        """Return any rows, in new memory."""
        if isinstance(array := self._arrays[0], Reference):
            with _reading():
                array = self.array
        return taken(array, where, array.dtype)


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (KeyError, OSError, RuntimeError, ValueError) as error:
        raise BridgeError(
            f"An array on disk could not be read ({error}). Keep its file open and unchanged "
            "while the reader is in use."
        ) from error


def is_in_memory(value: Any, least: int) -> bool:
    """Return True for lists, NumPy's arrays in memory, and maps of under `least` bytes."""
    if isinstance(value, np.ndarray):
        return value.base is None or value.nbytes < least or root_of(value) is None
    return type(value) is list


def disk_array(value: Any) -> DiskArray | None:
    """Return what reads the value by rows, if it is an array on disk."""
    if isinstance(value, np.ndarray):
        return MappedArray(value) if value.ndim and root_of(value) is not None else None
    own: type = type(value)
    cls = _reader_of(own)
    if cls is None or not getattr(value, "shape", None):
        return None
    return None if cls is _Graph and getattr(value, "chunks", None) is None else cls(value)


@lru_cache(maxsize=256)
def _reader_of(cls: type) -> type[DiskArray] | None:
    packages = packages_of(cls)
    if hasattr(cls, "__dask_graph__") and hasattr(cls, "chunks") and hasattr(cls, "dtype"):
        return _Graph
    if "anndata" in packages:
        return _Backed if hasattr(cls, "group") and hasattr(cls, "to_memory") else None
    return DiskArray if {"h5py", "zarr"} & {*packages} and hasattr(cls, "dtype") else None
