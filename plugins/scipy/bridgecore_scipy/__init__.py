"""SciPy's sparse arrays and matrices for bridgecore."""

from __future__ import annotations

from operator import attrgetter
from typing import Any

from bridgecore import convert
from bridgecore.plugin import (
    STANDARD,
    Registry,
    deferred,
    has_rank,
    hookimpl,
    resolve,
)
from bridgecore_numpy import sparse

__all__ = ["to_coo_matrix", "to_tensor"]

ops = deferred("bridgecore_scipy._ops")
passes = deferred("bridgecore_scipy._sorting")

_DTYPES = STANDARD - {"float16"} | {"float128", "complex256"}
_OTHER_FORMATS = {"bsr": "csr", "lil": "csr", "dia": "csr", "dok": "coo"}


@hookimpl
def bridgecore_register(registry: Registry) -> None:
    """Declare SciPy's kinds and edges."""
    registry.api(2)
    registry.alias("scipy.sparse", "scipy")
    facts: dict[str, Any] = {"dtypes": _DTYPES, "traits": ops.traits, "read": ops.read}
    facts["signature"] = attrgetter("dtype")
    # scikit-learn rejects 64-bit indices.
    facts["buffers"] = sparse.Format(narrows=True, sparse=passes.compress, scatter=passes.scatter)
    for layout in ("csr", "coo", "csc"):
        # A CSR array can have rank 1, which the core holds as COO.
        shares = {"share": ops.read, "share_requires": [has_rank(2)] if layout == "csr" else []}
        own = {"family": layout, **shares, **facts}
        sparse.declare(
            registry, f"scipy.{layout}", f"scipy.sparse:{layout}_array", wrap=ops.to_array, **own
        )
        sparse.declare(
            registry,
            f"scipy.{layout}_matrix",
            f"scipy.sparse:{layout}_matrix",
            role="variant",
            wrap=ops.to_matrix,
            rank=2,
            **own,
        )
    for name, family in _OTHER_FORMATS.items():
        types = (f"scipy.sparse:{name}_array", f"scipy.sparse:{name}_matrix")
        sparse.declare(registry, f"scipy.{name}", *types, role="source", family=family, **facts)


def to_coo_matrix(x: object) -> Any:
    """Return a `coo_matrix` that is an independent copy of `x`. Rank 1 gives one row."""
    return resolve(ops.as_coo_matrix)(convert(x, "scipy", layout="coo", copy=True))


def to_tensor(x: object) -> Any:
    """Return one of the core's tensors that is an independent copy of `x`."""
    return convert(x, "tensor", copy=True)
