"""Apache Arrow for bridgecore, and every object that speaks its C data interface."""

from __future__ import annotations

import os
import sys
from typing import Any

from bridgecore import convert, framework_of
from bridgecore.plugin import (
    IMMUTABLE,
    STANDARD,
    Registry,
    deferred,
    hookimpl,
    resolve,
)

__all__ = ["as_arrow", "to_arrow"]

ops = deferred("bridgecore_arrow._ops")
formats = deferred("bridgecore_arrow._formats")
parquet = deferred("bridgecore_arrow._parquet")
datasets = deferred("bridgecore_arrow._datasets")
hugging_face = deferred("bridgecore_arrow.hugging_face")
tensors = deferred("bridgecore_arrow._tensors")
streams = deferred("bridgecore_arrow._streams")
whole = deferred("bridgecore_streams.whole")


def speaks_arrow(value: object) -> bool:
    """Ask the class, as some tables answer any attribute name with a column or a query."""
    cls = type(value)
    # Images and labelled arrays speak it too, but lose their shape that way.
    if hasattr(cls, "__array_interface__") or hasattr(cls, "dims"):
        return False
    return hasattr(cls, "__arrow_c_stream__") or hasattr(cls, "__arrow_c_array__")


def _is_a(value: object, module: str, name: str) -> bool:
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name, ()))


def _is_file(value: object) -> bool:
    """Return whether it is a path, an open file or a Parquet or Arrow file's bytes."""
    if isinstance(value, (str, os.PathLike)) or _is_a(value, "pyarrow", "Buffer"):
        return True
    if isinstance(value, (bytes, bytearray, memoryview)):
        return memoryview(value).ndim == 1 and bytes(value[:6]).startswith((b"PAR1", b"ARROW1"))
    if _is_a(value, "fsspec.core", "OpenFile"):
        return True
    # Ask the class first, as some tables answer any attribute name. tempfile's wrappers do too.
    is_open = hasattr(type(value), "__enter__") and not speaks_arrow(value)
    return is_open and hasattr(value, "read") and hasattr(value, "seek")


def is_stored(_graph: object, cls: type) -> bool:
    """Return whether `convert` reads the class's values as a reader would, and takes all rows."""
    if cls is str or issubclass(cls, os.PathLike):
        return True
    stored = (
        ("pyarrow.dataset", "Dataset"),
        ("pyarrow.dataset", "Scanner"),
        ("pyarrow.parquet", "ParquetFile"),
    )
    return any(
        issubclass(cls, getattr(sys.modules.get(module), name, ())) for module, name in stored
    )


def lacks_plugin(graph: Any, cls: type) -> bool:
    """Return whether it is a Hugging Face class that `convert` takes only with another plugin."""
    return cls.__module__ == "datasets.arrow_dataset" and "datasets" not in graph.frameworks


def gives_batches(value: Any, item: object) -> bool | None:
    """Return whether a Hugging Face dataset's items are batches."""
    if _is_a(value, "datasets.iterable_dataset", "IterableDataset"):
        return resolve(hugging_face.gives_batches)(value)  # type: ignore[no-any-return]
    return False if _is_a(value, "datasets.arrow_dataset", "Dataset") else None


def adapt(value: Any, columns: tuple[str, ...] | None) -> Any:
    """Return what a TableReader reads in place of files, a dataset or an Arrow stream."""
    items = value if isinstance(value, (list, tuple)) and value else [value]
    if _is_a(items[0], "pyarrow", "Table") or _is_a(items[0], "pyarrow", "RecordBatch"):
        return resolve(streams.Listed)(value, columns) if items is value else None
    if type(items[0]) is dict or _is_a(value, "pyarrow", "ChunkedArray"):
        return None
    if all(map(_is_file, items)):
        return resolve(formats.of_files)(items, columns)
    if all(_is_a(item, "pyarrow.parquet", "ParquetFile") for item in items):
        return resolve(parquet.OpenRowGroups)(items, columns)
    if _is_a(value, "pyarrow.dataset", "Dataset"):
        return resolve(datasets.of_dataset)(value, columns)
    if _is_a(value, "pyarrow.dataset", "Scanner"):
        return resolve(streams.Scan)(value, columns)
    if _is_a(value, "datasets.arrow_dataset", "Dataset"):
        return resolve(hugging_face.Rows)(value, columns)
    if _is_a(value, "datasets.iterable_dataset", "IterableDataset"):
        return resolve(hugging_face.Streaming)(value, columns)
    if hasattr(type(value), "__arrow_c_stream__") and framework_of(value) == "arrow":
        return resolve(streams.of_producer)(value)
    return None


@hookimpl
def bridgecore_register(registry: Registry) -> None:
    """Declare Arrow's kinds and edges."""
    registry.api(2)
    facts: dict[str, Any] = {
        "memory": IMMUTABLE,
        "dtypes": STANDARD - {"complex64", "complex128"},
        "label": ops.label,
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
    registry.shortcut("numpy", "arrow.table", ops.labelled_copy)
    registry.shortcut("mapping", "arrow.table", tensors.from_mapping)
    registry.shortcut("arrow.table", "example", tensors.to_example)
    registry.alias("pyarrow", "arrow")
    registry.batch("arrow.table", concat="bridgecore_arrow._batches:concat")
    registry.spelling("pyarrow:DataType", ops.dtype_name)

    registry.kind(
        "arrow.stream", object, when=speaks_arrow, role="source", family="table", writable=False
    )
    registry.load("arrow.stream", "arrow.table", ops.load, strict=ops.load)
    registry.table_source(adapt)
    registry.stream("bridgecore_arrow._streams:Listed")
    registry.gives_batches(gives_batches)
    registry.handler(whole.convert_whole, whole.explain_whole, source=is_stored)
    registry.handler(hugging_face.refuse, hugging_face.refuse, source=lacks_plugin)


def as_arrow(x: object) -> Any:
    """Return a Table or Array that shares the memory of `x`, or raise `CopyRequiredError`."""
    return convert(x, "arrow", copy=False)


def to_arrow(x: object) -> Any:
    """Return a Table or Array that is an independent copy of `x`."""
    return convert(x, "arrow", copy=True)
