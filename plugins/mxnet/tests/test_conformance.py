from bridgecore.testing import Conformance, Native
from support.frameworks import FRAMEWORKS
from support.natives import dense

OWN = FRAMEWORKS["mxnet"]
mx = OWN.mx


def parameter(array):
    if not (array.ndim and array.size):
        return None
    values = OWN.make(array)
    result = mx.gluon.Parameter("weight", "null", array.shape, values.dtype)
    result._load_init(values, mx.cpu())
    return result


def stored_as(stype):
    return lambda array: OWN.make(array).tostype(stype) if array.ndim > 1 and array.size else None


def read_sparse(x):
    with mx.np_shape(0 in x.shape):
        return x.asnumpy()


def square(x):
    mx.nd.sparse.square(x, out=x).wait_to_read()


class TestMXNet(Conformance):
    plugin = "mxnet"
    natives = {
        "mxnet": dense("mxnet", views={"sliced": lambda x: x[1:]}),
        "mxnet.np": Native(
            make=lambda a: OWN.make(a).as_np_ndarray(),
            read=lambda x: OWN.compute(x.as_nd_ndarray()),
        ),
        "mxnet.parameter": Native(make=parameter, read=lambda x: OWN.compute(x.data())),
        "mxnet.csr": Native(make=stored_as("csr"), read=read_sparse, overwrite=square),
        "mxnet.row_sparse": Native(
            make=stored_as("row_sparse"), read=read_sparse, overwrite=square
        ),
    }
