"""pandas for bridgecore. It needs pyarrow only for columns that are already in Arrow."""

from __future__ import annotations

from typing import Any

from bridgecore import convert
from bridgecore.plugin import (
    STANDARD,
    DTypes,
    Inspection,
    Memory,
    Registry,
    deferred,
    hookimpl,
)
from bridgecore_numpy import HOST_DTYPES, WIDER, sparse

__all__ = ["as_pandas", "to_pandas"]

labels = deferred("bridgecore_pandas._labels")
read = deferred("bridgecore_pandas._read")
shortcuts = deferred("bridgecore_pandas._shortcuts")
sparse_ops = deferred("bridgecore_pandas._sparse")
write = deferred("bridgecore_pandas._write")

# Each column of a sparse frame is an array and a block of its own.
BUFFERS = sparse.Format(("int32",), bytes_per_column=1024)


@hookimpl
def bridgecore_register(registry: Registry) -> None:
    """Declare pandas' kinds and edges."""
    registry.api(2)
    facts: dict[str, Any] = {
        "memory": Memory(
            constant=True, owns="users write to pandas objects, so each gets its own memory"
        ),
        "dtypes": DTypes(HOST_DTYPES, prefers=WIDER),
        "inspection": Inspection(traits=read.traits, signature=sparse_ops.signature),
        "label": labels.label,
    }
    registry.kind("pandas.frame", "pandas:DataFrame", family="table", **facts)
    registry.kind("pandas.series", "pandas:Series", family="column", **facts)
    arrays = ("pandas:Index", "pandas:api.extensions.ExtensionArray")
    # Copy-on-write does not cover these, so their owner may write to them.
    registry.kind("pandas.array", *arrays, role="source", family="column")

    registry.as_("pandas.frame", "numpy.table", read.Frame)
    registry.as_("pandas.series", "numpy.column", read.Series)
    registry.as_("pandas.array", "numpy.column", read.Series)
    registry.build("numpy.table", "pandas.frame", write.FRAME)
    registry.build("numpy.column", "pandas.series", write.SERIES)
    registry.shortcut("pandas.frame", "numpy", shortcuts.to_array)
    registry.shortcut("pandas.series", "numpy", shortcuts.to_array)
    registry.shortcut("numpy", "pandas.frame", shortcuts.to_frame)
    registry.shortcut("numpy", "pandas.series", shortcuts.to_series)
    registry.spelling("pandas:api.extensions.ExtensionDtype", read.dtype_name)
    _declare_sparse(registry, "pandas.sparse_frame", "DataFrame", "csc", read.Frame)
    _declare_sparse(registry, "pandas.sparse_series", "Series", "coo", read.Series)
    for kind in ("frame", "series", "sparse_frame", "sparse_series"):
        registry.batch(f"pandas.{kind}", concat="bridgecore_pandas._batches:concat")


def _declare_sparse(registry: Registry, name: str, cls: str, family: str, table: str) -> None:
    is_frame = cls == "DataFrame"
    sparse.declare(
        registry,
        name,
        f"pandas:{cls}",
        when=sparse_ops.is_sparse,
        family=family,
        read=sparse_ops.read,
        wrap=sparse_ops.wrap,
        rank=2 if is_frame else 1,
        buffers=BUFFERS,
        dtypes=STANDARD - {"float16"},
        traits=sparse_ops.traits,
        signature=sparse_ops.signature,
        nulls=sparse_ops.refuse_nulls,
        label=labels.label,
    )
    registry.cast(name, name, sparse_ops.copy, preview=sparse_ops.preview)
    registry.as_(name, "numpy.table" if is_frame else "numpy.column", table)


def as_pandas(x: object) -> Any:
    """Return a frame or Series that shares the memory of `x`, or raise `CopyRequiredError`."""
    return convert(x, "pandas", copy=False)


def to_pandas(x: object) -> Any:
    """Return a frame or Series that is an independent copy of `x`."""
    return convert(x, "pandas", copy=True)
