"""Declares sparse kinds, so that a plugin says only how to read its buffers and wrap ours."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

from bridgecore.plugin import (
    DTypes,
    Family,
    Function,
    Memory,
    Registry,
    Requirement,
    Traits,
    deferred,
    has_rank,
    resolve,
)
from bridgecore_numpy.hints import Kernels

__all__ = ["HUBS", "SPARSE_IS_PRIVATE", "Format", "canonical", "declare", "is_sparse"]

kernels = deferred("bridgecore_numpy.hub.sparse")

HUBS = {layout: f"tensor.{layout}" for layout in ("csr", "coo", "csc")}
"""The kind at which each layout's routes meet."""

SPARSE_IS_PRIVATE = (
    "sparse libraries tidy their buffers in place, which would scramble the other side"
)

canonical = Requirement(
    "its entries are not sorted and distinct", kernels.is_canonical, mendable=True
)
"""For an edge that needs sorted entries without duplicates."""

_ALL = (*HUBS, "dense")


@dataclass(frozen=True)
class Format(Kernels):
    """The buffers that a framework wraps without copying. All are contiguous.

    It also takes the keywords of `Kernels`.

    Attributes:
        indices: The index dtypes that it takes, narrowest first, or a function that returns them.
        coords: How COO indices lie: "apart", as the "rows" of one array, or as its "columns".
        alignment: The boundary of each buffer, in bytes.
        narrows: Whether a copy gets the narrowest index dtype that fits, not the source's.
        bytes_per_column: What it needs for each column of a matrix, even an empty one.
    """

    indices: tuple[str, ...] | Function = ("int32", "int64")
    coords: Literal["apart", "rows", "columns"] = "apart"
    alignment: int = 1
    narrows: bool = False
    bytes_per_column: int = 0

    def index_dtypes(self) -> tuple[str, ...]:
        """Return the index dtypes that it takes now."""
        return self.indices if isinstance(self.indices, tuple) else tuple(resolve(self.indices)())


def declare(
    registry: Registry,
    name: str,
    *types: str | type,
    family: str,
    read: Function,
    rank: int | None = None,
    share: Function | None = None,
    share_requires: Iterable[Requirement] = (),
    wrap: Function | None = None,
    wrap_requires: Iterable[Requirement] = (),
    wrap_copies: str | None = None,
    buffers: Format | None = None,
    dtypes: DTypes | Collection[str] | Function,
    **facts: Any,
) -> None:
    """Declare a sparse kind, and its edges to every layout.

    Args:
        registry: The plugin's registry.
        name: The kind's name.
        *types: Its classes.
        family: "coo", "csr" or "csc".
        read: Returns the value as any of the hub's sparse types, for use during the call.
        rank: The rank of all its values, if they have only one.
        share: Returns it as the hub's type of its own family, over the same buffers.
        share_requires: What `share` needs of the value.
        wrap: Returns the framework's value over a canonical tensor of its family.
        wrap_requires: What else `wrap` needs of the tensor.
        wrap_copies: Why `wrap` copies, if it does.
        buffers: What `wrap` needs of the buffers.
        dtypes: The dtypes that its values can have.
        **facts: The other arguments of `Registry.kind`.
    """
    buffers = buffers or Format()
    registry.kind(
        name,
        *types,
        family=family,
        private=SPARSE_IS_PRIVATE,
        hints=buffers,
        dtypes=dtypes,
        **facts,
    )
    registry.uses(read)
    _declare_copies(registry, name, read, _ALL if rank in (None, 2) else ("coo", "dense"))
    hub = f"tensor.{family}"
    if share is not None:
        registry.as_(name, hub, share, requires=share_requires, peek=read)
    if wrap is not None:
        fits = Requirement(
            f"its buffers are not laid out as {name} needs",
            lambda tensor: resolve(kernels.fits)(tensor, buffers),
            mendable=True,
        )
        needs = [*wrap_requires, *([] if rank is None else [has_rank(rank)]), canonical, fits]
        if wrap_copies:
            registry.to_(hub, name, wrap, requires=needs, reason=wrap_copies)
        else:
            registry.as_(hub, name, wrap, requires=needs)


def declare_hub(registry: Registry, dtypes: Collection[str]) -> None:
    """Declare the sparse family, its hubs, and the copies between them."""
    registry.family(
        Family(
            "sparse",
            HUBS,
            size=_size,
            to_dense=_reading(kernels.copy, None, "dense"),
            preview=_reading(kernels.preview, None, "dense"),
            join="bridgecore_numpy.hub.sparse.joins:join",
        )
    )
    for layout, hub in HUBS.items():
        registry.kind(
            hub,
            f"bridgecore_numpy.tensors.sparse:{layout.title()}Tensor",
            family=layout,
            hub=True,
            memory=Memory(private=SPARSE_IS_PRIVATE, results_require=[canonical]),
            dtypes=dtypes,
            traits=lambda tensor: Traits(tensor.dtype.name),
        )
        _declare_copies(registry, hub, None, HUBS)
    _declare_copies(registry, "numpy", None, HUBS)


def is_sparse(value: object) -> bool:
    """Return whether the value is a sparse tensor of any framework."""
    from bridgecore.extend import current_graph  # Discovery has no need of the planner.

    kind = current_graph().leaf_kind(value)
    return kind is not None and kind.layout in HUBS


def _size(tensor: Any) -> int:
    indices = tensor.coords if tensor.layout == "coo" else (tensor.indices, tensor.indptr)
    return sum(array.nbytes for array in (tensor.data, *indices))


def _declare_copies(
    registry: Registry, name: str, read: Function | None, layouts: Iterable[str]
) -> None:
    for layout in layouts:
        registry.cast(
            name,
            "numpy" if layout == "dense" else f"tensor.{layout}",
            _reading(kernels.copy, read, layout),
            preview=_reading(kernels.preview, read, layout),
            requires=[has_rank(2)] if layout in ("csr", "csc") else [],
        )


def _reading(kernel: str, read: Function | None, layout: str) -> Callable[[Any, Any], Any]:
    functions = cache(lambda: (resolve(kernel), read and resolve(read)))

    def run(value: Any, cast: Any) -> Any:
        function, reader = functions()
        return function(reader(value) if reader else value, layout, cast)

    return run
