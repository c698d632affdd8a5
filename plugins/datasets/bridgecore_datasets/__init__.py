"""Hugging Face datasets for bridgecore: a `Dataset` is a table, and a `Column` is a column."""

from typing import Any

from bridgecore.plugin import ANY_DTYPE, Registry, deferred, hookimpl

ops = deferred("bridgecore_datasets._ops")


@hookimpl
def bridgecore_register(registry: Registry) -> None:
    """Declare the datasets' kinds and edges."""
    registry.api(2)
    facts: dict[str, Any] = {"role": "source", "dtypes": ANY_DTYPE, "writable": False}
    # Many projects have a package of their own named `datasets`, which has no such modules.
    for name, cls, family in (("table", "Dataset", "table"), ("column", "Column", "column")):
        registry.kind(f"datasets.{name}", f"datasets.arrow_dataset:{cls}", family=family, **facts)
        registry.load(f"datasets.{name}", f"numpy.{family}", ops.load, strict=ops.share)
    streaming = "datasets.iterable_dataset:IterableColumn"
    registry.kind("datasets.streaming", streaming, family="column", **facts)
    refuse = "bridgecore_streams.whole:refuse_sharing"
    registry.load("datasets.streaming", "numpy.column", ops.load_streaming, strict=refuse)
    registry.stream("datasets.iterable_dataset:IterableDataset")
