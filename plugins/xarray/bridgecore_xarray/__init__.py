"""xarray for bridgecore. The array inside a labelled one crosses by its own framework's routes."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from bridgecore import convert
from bridgecore.plugin import ANY_DTYPE, Inspection, Registry, deferred, hookimpl

if TYPE_CHECKING:
    from bridgecore.extend import Graph

__all__ = ["as_xarray", "to_xarray"]

batches = deferred("bridgecore_xarray._batches")
datasets = deferred("bridgecore_xarray._datasets")
labels = deferred("bridgecore_xarray._labels")
ops = deferred("bridgecore_xarray._ops")


@hookimpl
def bridgecore_register(registry: Registry) -> None:
    """Declare `DataArray`, `Variable`, and the containers `Dataset` and `DataTree`."""
    registry.api(2)
    facts: dict[str, Any] = {
        "dtypes": ANY_DTYPE,
        "inspection": Inspection(traits=ops.traits, signature=ops.signature),
        "unwrap": ops.unwrap,
        "label": labels.label,
        "is_named": labels.is_named,
    }
    registry.kind("xarray", "xarray:DataArray", **facts)
    registry.kind("xarray.variable", "xarray:Variable", role="variant", **facts)
    # These edges are what `unwrap` does, for the picture and the conformance suite.
    for kind in ("xarray", "xarray.variable"):
        for source, target in ((kind, "numpy"), ("numpy", kind)):
            call = partial(convert, to=target)
            registry.load(source, target, call, strict=partial(call, copy=False))
    registry.shortcut("numpy", "xarray", labels.labelled_as)
    registry.batch("xarray", stack=batches.stack, concat=batches.concat)

    registry.kind("xarray.unread", ops.Unread, role="source", dtypes=ANY_DTYPE)
    registry.load("xarray.unread", "numpy", ops.read, strict=ops.refuse_to_share)

    registry.container(
        "xarray:Dataset", items=datasets.variables, rebuild=datasets.rebuild, join=datasets.join
    )
    registry.container("xarray:DataTree", rebuild=datasets.rebuild_tree)
    registry.handler(datasets.build, datasets.explain_build, target=_is_dataset)


def _is_dataset(_graph: Graph, cls: type) -> bool:
    from bridgecore.extend import loaded_type  # Discovery has no need of the rest of it.

    return cls is loaded_type("xarray:Dataset")


def as_xarray(x: object) -> Any:
    """Return a `DataArray` that shares the memory of `x`, or raise `CopyRequiredError`."""
    return convert(x, "xarray", copy=False)


def to_xarray(x: object) -> Any:
    """Return a `DataArray` that is an independent copy of `x`."""
    return convert(x, "xarray", copy=True)
