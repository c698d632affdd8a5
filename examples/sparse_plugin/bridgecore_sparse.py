"""pydata sparse for bridgecore. Its arrays meet the graph at the core's sparse types."""

from bridgecore.plugin import (
    SPARSE_IS_PRIVATE,
    STANDARD,
    CooTensor,
    CscTensor,
    CsrTensor,
    Requirement,
    Traits,
    canonical,
    hookimpl,
)


def traits(x):
    # Every other library takes an absent entry for zero, and has no sparse scalars.
    opaque = None
    if x.fill_value != 0 or not x.ndim:
        opaque = (
            f"This sparse array has fill_value {x.fill_value} and rank {x.ndim}, and other formats "
            "need fill_value 0 and at least one axis. Call its todense() first."
        )
    return Traits(x.dtype.name, opaque=opaque)


def share_coo(x):
    return CooTensor(x.shape, x.data, list(x.coords), copy=False)


def share_matrix(x):
    cls = CsrTensor if x.compressed_axes == (0,) else CscTensor
    return cls(x.shape, x.data, x.indices, x.indptr, copy=False)


def copy_entries(x):
    return share_coo(x.asformat("coo").copy())  # At rank 1, asformat shares.


def make_coo(tensor):
    import numpy as np

    import sparse

    coords, data = np.array(tensor.coords, np.intp), tensor.data.astype(tensor.dtype.name)
    return sparse.COO(coords, data, tensor.shape, has_duplicates=False, sorted=True)


def make_gcxs(tensor):
    return make_coo(tensor).asformat("gcxs")


def wrap_matrix(tensor):
    import sparse

    buffers = tensor.data, tensor.indices, tensor.indptr
    return sparse.GCXS(buffers, tensor.shape, (0,) if tensor.layout == "csr" else (1,))


def suits_numba(tensor):
    buffers = tensor.data, tensor.indices, tensor.indptr
    wide = tensor.indices.dtype == tensor.indptr.dtype and tensor.indices.dtype in ("i4", "i8")
    return wide and all(part.flags.carray and part.dtype.isnative for part in buffers)


plain = Requirement("its buffers are not plain, writable arrays", suits_numba, mendable=True)
no_matrix = Requirement("it is a matrix", lambda tensor: len(tensor.shape) != 2)


@hookimpl
def bridgecore_register(registry):
    registry.api(1)
    facts = {"traits": traits, "dtypes": STANDARD - {"float16"}, "private": SPARSE_IS_PRIVATE}
    one_array = "COO keeps all of its coordinates in one array"

    registry.kind("sparse.coo", "sparse:COO", family="coo", **facts)
    registry.as_("sparse.coo", "tensor.coo", share_coo)
    registry.to_("tensor.coo", "sparse.coo", make_coo, requires=[canonical], reason=one_array)

    # A GCXS matrix is CSR or CSC. At any other rank, only its entries are like anyone else's.
    for axis, layout in enumerate(["csr", "csc"]):
        kind, core = f"sparse.{layout}", f"tensor.{layout}"
        when = lambda x, axis=axis: x.ndim == 2 and x.compressed_axes == (axis,)  # noqa: E731
        registry.kind(kind, "sparse:GCXS", when=when, family=layout, **facts)
        registry.as_(kind, core, share_matrix)
        registry.as_(core, kind, wrap_matrix, requires=[canonical, plain])
    registry.kind("sparse.gcxs", "sparse:GCXS", family="coo", **facts)
    registry.to_("sparse.gcxs", "tensor.coo", copy_entries, reason="its axes are folded")
    registry.to_("tensor.coo", "sparse.gcxs", make_gcxs, requires=[canonical, no_matrix])

    registry.kind("sparse.dok", "sparse:DOK", role="source", family="coo", **facts)
    registry.to_("sparse.dok", "tensor.coo", copy_entries, reason="its entries are in a dict")
