"""pandas for bridgecore. It needs pyarrow only for columns that are already in Arrow."""

from __future__ import annotations

from typing import Any

from bridgecore import convert
from bridgecore.plugin import Registry, deferred, hookimpl
from bridgecore_numpy import HOST_DTYPES, WIDER

__all__ = ["as_pandas", "to_pandas"]

read = deferred("bridgecore_pandas._read")
write = deferred("bridgecore_pandas._write")


@hookimpl
def bridgecore_register(registry: Registry) -> None:
    """Declare pandas' kinds and edges."""
    facts: dict[str, Any] = {
        "constant": True,
        "owns": "users write to pandas objects, so each gets its own memory",
        "dtypes": HOST_DTYPES,
        "prefers": WIDER,
        "traits": read.traits,
        "label": write.label,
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


def as_pandas(x: object) -> Any:
    """Return a frame or Series that shares the memory of `x`, or raise `CopyRequiredError`."""
    return convert(x, "pandas", copy=False)


def to_pandas(x: object) -> Any:
    """Return a frame or Series that is an independent copy of `x`."""
    return convert(x, "pandas", copy=True)
