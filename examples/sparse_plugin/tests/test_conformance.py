import sparse
from bridgecore.testing import Conformance, Native


def native(make):
    return Native(make=make, read=lambda x: x.todense(), overwrite=zero_entries)


def zero_entries(x):
    x.data.clear() if isinstance(x, sparse.DOK) else x.data.fill(0)


class TestSparse(Conformance):
    plugin = "sparse"
    natives = {
        "sparse.coo": native(sparse.COO.from_numpy),
        "sparse.csr": native(lambda a: sparse.GCXS.from_numpy(a, (0,))),
        "sparse.csc": native(lambda a: sparse.GCXS.from_numpy(a, (1,))),
        "sparse.gcxs": native(sparse.GCXS.from_numpy),
        "sparse.dok": native(sparse.DOK.from_numpy),
    }
