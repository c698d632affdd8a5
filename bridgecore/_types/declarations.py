"""The core's own types join the graph as any plugin's do."""

from __future__ import annotations

from bridgecore._dtypes import NUMERIC
from bridgecore._graph.hooks import hookimpl
from bridgecore._graph.model import Traits
from bridgecore._graph.registry import Registry
from bridgecore._graph.requirements import forward_strides
from bridgecore._known import HOST
from bridgecore._types.dense import DenseTensor, service, wrap
from bridgecore._types.example import ColumnMap, Example
from bridgecore._types.sparse import PRIVATE, CooTensor, CscTensor, CsrTensor, canonical

_DTYPES = NUMERIC.keys() - {"complex32"}


def _traits(tensor: DenseTensor) -> Traits:
    traits: Traits = service("traits")(tensor._array)
    protected = traits.protected or tensor._protected
    return traits._replace(protected=protected, constant=tensor._constant)


def _seal(tensor: DenseTensor, protected: bool, constant: bool) -> DenseTensor:
    # Its arrays are read-only even if the owner may write, as they do not carry these facts.
    return wrap(service("seal")(tensor._array, protected, True), protected, constant)


@hookimpl
def bridgecore_register(registry: Registry) -> None:
    """Declare the tensors and Example. The host hub declares the copies between them."""
    registry.kind("tensor", DenseTensor, dtypes=_DTYPES, traits=_traits, seal=_seal)
    # Each side gets its own view, so that reshaping one in place leaves the other alone.
    registry.as_("tensor", HOST, lambda tensor: tensor._array.view())
    # It exports DLPack, and a negative stride there aborts some consumers.
    registry.as_(
        HOST, "tensor", lambda array: wrap(service("view")(array)), requires=[forward_strides]
    )
    # Its columns are made read-only one by one, where they share memory.
    registry.kind("example", Example, family="table", dtypes=_DTYPES, seal=lambda value, *_: value)
    # Its columns may come from anywhere, so the worst is assumed of all of them.
    guarded = Traits(protected=True)
    registry.kind("mapping", ColumnMap, role="source", family="table", traits=lambda _: guarded)
    for name in ("convert", "explain"):
        registry.service(f"stream.{name}", f"bridgecore.streams._datasets:{name}_stream")
    registry.stream("bridgecore.streams:Stream")
    for cls in (CooTensor, CsrTensor, CscTensor):
        registry.kind(
            f"tensor.{cls.layout}",
            cls,
            family=cls.layout,
            hub=True,
            private=PRIVATE,
            dtypes=_DTYPES,
            results_require=[canonical],
            traits=lambda tensor: Traits(tensor.dtype.name),
        )
