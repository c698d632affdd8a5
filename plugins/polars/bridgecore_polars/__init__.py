"""Polars for bridgecore. Its data comes and goes as Arrow, so it needs pyarrow."""

from __future__ import annotations

import os
import sys
from typing import Any

from bridgecore import BridgeError, convert
from bridgecore.plugin import (
    IMMUTABLE,
    STANDARD,
    Registry,
    deferred,
    hookimpl,
    resolve,
)

__all__ = ["as_polars", "to_polars"]

read = deferred("bridgecore_polars._read")
write = deferred("bridgecore_polars._write")
whole = deferred("bridgecore_streams.whole")


def adapt(value: object, columns: tuple[str, ...] | None) -> Any:
    """Return what a TableReader reads in place of a LazyFrame."""
    is_lazy = isinstance(value, getattr(sys.modules.get("polars"), "LazyFrame", ()))
    if is_lazy and _forks:
        raise BridgeError(
            "Polars hangs on a query in a process made by fork. Start workers with "
            "multiprocessing_context='spawn', or pass the LazyFrame's collect()."
        )
    return resolve(read.Query)(value, columns) if is_lazy else None


def _note_fork() -> None:
    if "polars" in sys.modules:  # Its threads are gone, and it would wait for them.
        _forks.append(os.getpid())


_forks: list[int] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


@hookimpl
def bridgecore_register(registry: Registry) -> None:
    """Declare Polars' kinds and edges."""
    registry.api(2)
    facts: dict[str, Any] = {
        "memory": IMMUTABLE,
        "dtypes": STANDARD - {"complex64", "complex128", "float16"},
        "label": read.label,
    }
    registry.kind("polars.frame", "polars:DataFrame", family="table", **facts)
    registry.kind("polars.series", "polars:Series", family="column", **facts)
    registry.shortcut("numpy", "polars.frame", read.labelled_copy)
    registry.shortcut("polars.frame", "arrow.table", read.shared_table)
    registry.shortcut("arrow.table", "polars.frame", write.shared_frame)
    registry.kind("polars.lazy", "polars:LazyFrame", role="source", family="table", writable=False)
    registry.load("polars.lazy", "numpy.table", whole.described, strict=whole.refuse_sharing)

    registry.as_("polars.frame", "numpy.table", read.Frame)
    registry.as_("polars.series", "numpy.column", read.Series)
    registry.build("numpy.table", "polars.frame", write.FRAME)
    registry.build("numpy.column", "polars.series", write.SERIES)
    for cls in ("polars:DataType", "polars:datatypes.DataTypeClass"):
        registry.spelling(cls, read.dtype_name)
    registry.batch("polars.frame", concat="bridgecore_polars._batches:concat")
    registry.table_source(adapt)


def as_polars(x: object) -> Any:
    """Return a frame or Series that shares the memory of `x`, or raise `CopyRequiredError`."""
    return convert(x, "polars", copy=False)


def to_polars(x: object) -> Any:
    """Return a frame or Series that is an independent copy of `x`."""
    return convert(x, "polars", copy=True)
