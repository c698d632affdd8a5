import scipy.sparse

from bridgecore.testing import Conformance, Native
from support.natives import sparse


def built(name):
    cls = getattr(scipy.sparse, name)
    return Native(make=lambda a: cls(a) if a.ndim == 2 else None, read=lambda x: x.toarray())


class TestSciPy(Conformance):
    plugin = "scipy"
    natives = {
        **{f"scipy.{name}": sparse("scipy", name) for name in ("coo", "csr", "csc")},
        **{f"scipy.{name}_matrix": built(f"{name}_matrix") for name in ("coo", "csr", "csc")},
        **{f"scipy.{name}": built(f"{name}_array") for name in ("bsr", "lil", "dia", "dok")},
    }
