from bridgecore.testing import Conformance, Native
from support.frameworks import FRAMEWORKS
from support.natives import dense, sparse

OWN = FRAMEWORKS["mxnet"]
mx = OWN.mx


def parameter(array):
    if not (array.ndim and array.size):
        return None
    values = OWN.make(array)
    result = mx.gluon.Parameter("weight", "null", array.shape, values.dtype)
    result._load_init(values, mx.cpu())
    return result


def row_sparse(array):
    return OWN.make(array).tostype("row_sparse") if array.ndim > 1 and array.size else None


class TestMXNet(Conformance):
    plugin = "mxnet"
    natives = {
        "mxnet": dense("mxnet", views={"sliced": lambda x: x[1:]}),
        "mxnet.np": dense("mxnet", make=lambda a: OWN.make(a).as_np_ndarray()),
        "mxnet.parameter": Native(make=parameter, read=lambda x: OWN.compute(x.data())),
        "mxnet.csr": sparse("mxnet", "csr", views={}),
        "mxnet.row_sparse": Native(make=row_sparse, read=lambda x: x.asnumpy()),
    }
