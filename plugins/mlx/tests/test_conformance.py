import ml_dtypes
import mlx.core as mx
import numpy as np

from bridgecore.testing import Conformance, Native


def make(array):
    name = "bool_" if array.dtype == bool else array.dtype.name
    return mx.array(array, getattr(mx, name)) if hasattr(mx, name) else None


def read(x):
    x = mx.contiguous(mx.stack([x])[0])
    if x.dtype == mx.bfloat16:
        return np.array(x.view(mx.uint16)).view(ml_dtypes.bfloat16)
    return np.array(x)


class TestMlx(Conformance):
    plugin = "mlx"
    natives = {
        "mlx": Native(
            make=make,
            read=read,
            views={
                "transposed": lambda x: x.T,
                "reversed": lambda x: x[::-1],
                "every other column": lambda x: x[:, 1::2],
                "broadcast": lambda x: mx.broadcast_to(x[:1], x.shape),
            },
        )
    }
