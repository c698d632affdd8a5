"""Hugging Face datasets for bridgecore: a `Dataset` is a table, and a `Column` is a column."""

from typing import Any

from bridgecore.plugin import ANY_DTYPE, IMMUTABLE, STANDARD, Registry, deferred, hookimpl

ops = deferred("bridgecore_datasets._ops")
target = deferred("bridgecore_datasets._target")


@hookimpl
def bridgecore_register(registry: Registry) -> None:
    """Declare the datasets' kinds and edges."""
    registry.api(2)
    facts: dict[str, Any] = {"role": "source", "dtypes": ANY_DTYPE, "writable": False}
    # Many projects have a package of their own named `datasets`, which has no such modules.
    registry.kind(
        "datasets.table",
        "datasets.arrow_dataset:Dataset",
        role="variant",
        family="table",
        memory=IMMUTABLE,
        dtypes=STANDARD - {"complex64", "complex128"},
        label=target.label,
    )
    registry.kind("datasets.column", "datasets.arrow_dataset:Column", family="column", **facts)
    for family in ("table", "column"):
        registry.load(f"datasets.{family}", f"numpy.{family}", ops.load, strict=ops.share)
    registry.alias("datasets", "datasets.table")
    registry.build("numpy.table", "datasets.table", target.WRITER)
    streaming = "datasets.iterable_dataset:IterableColumn"
    registry.kind("datasets.streaming", streaming, family="column", **facts)
    refuse = "bridgecore_streams.whole:refuse_sharing"
    registry.load("datasets.streaming", "numpy.column", ops.load_streaming, strict=refuse)
    registry.stream("datasets.iterable_dataset:IterableDataset")
