"""Apache Arrow for bridgecore, and every object that speaks its C data interface."""

from __future__ import annotations

from typing import Any

from bridgecore import convert
from bridgecore.plugin import STANDARD, Registry, deferred, hookimpl

__all__ = ["as_arrow", "to_arrow"]

ops = deferred("bridgecore_arrow._ops")


def speaks_arrow(value: object) -> bool:
    """Ask the class, as some tables answer any attribute name with a column or a query."""
    cls = type(value)
    # Images and labelled arrays speak it too, but lose their shape that way.
    if hasattr(cls, "__array_interface__") or hasattr(cls, "dims"):
        return False
    return hasattr(cls, "__arrow_c_stream__") or hasattr(cls, "__arrow_c_array__")


@hookimpl
def bridgecore_register(registry: Registry) -> None:
    """Declare Arrow's kinds and edges."""
    facts: dict[str, Any] = {
        "writable": False,
        "constant": True,
        "dtypes": STANDARD - {"complex64", "complex128"},
    }
    # Where two kinds would do as a result, the first by name is taken.
    for kind, cls, family, writer in (
        ("arrow.table", "Table", "table", ops.TABLE),
        ("arrow.table.batch", "RecordBatch", "table", ops.BATCH),
        ("arrow.array", "Array", "column", ops.ARRAY),
        ("arrow.array.chunked", "ChunkedArray", "column", ops.CHUNKED),
    ):
        registry.kind(kind, f"pyarrow:{cls}", family=family, **facts)
        registry.as_(kind, f"numpy.{family}", ops.describe)
        registry.build(f"numpy.{family}", kind, writer)
    registry.alias("pyarrow", "arrow")

    registry.kind(
        "arrow.stream", object, when=speaks_arrow, role="source", family="table", writable=False
    )
    registry.load("arrow.stream", "arrow.table", ops.load, strict=ops.load)


def as_arrow(x: object) -> Any:
    """Return a Table or Array that shares the memory of `x`, or raise `CopyRequiredError`."""
    return convert(x, "arrow", copy=False)


def to_arrow(x: object) -> Any:
    """Return a Table or Array that is an independent copy of `x`."""
    return convert(x, "arrow", copy=True)
