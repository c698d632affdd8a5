import cupy

from bridgecore.testing import Conformance, Native
from bridgecore_numpy.device.arrays import download


class TestCuPy(Conformance):
    plugin = "cupy"
    natives = {
        "cupy": Native(
            make=lambda array: cupy.array(array, blocking=True),
            read=lambda x: x.copy().get(),
            overwrite=lambda x: x.fill(0),
            views={
                "transposed": lambda x: x.T,
                "stepped": lambda x: x[:, ::2],
                "reversed": lambda x: x[::-1],
                "broadcast": lambda x: cupy.broadcast_to(x[:1], x.shape),
            },
        ),
        "dlpack.device": Native(read=download),
    }
