"""Each framework's own way to make, read and locate an array on the first GPU."""

import ctypes

import numpy as np

from support.environment import ASKED
from support.frameworks import FRAMEWORKS, PLAIN

CYCLES = 200_000_000  # About a tenth of a second.


class Torch:
    name, writable = "torch", True

    def __init__(self):
        self.host = FRAMEWORKS["torch"]
        self.torch, self.type, self.dtypes = self.host.torch, self.host.type, self.host.dtypes

    def make(self, values):
        return self.host.make(values).cuda()

    def read(self, x):
        assert x.is_cuda
        return self.host.read(x.cpu())

    def address(self, x):
        return x.data_ptr()

    def on_own_stream(self):
        return self.torch.cuda.stream(self.torch.cuda.Stream())

    def slowly(self, x):
        """Return `x + 1`, which is computed long after the call returns."""
        self.torch.cuda._sleep(CYCLES)
        return x + 1


class CuPy:
    name, writable, dtypes = "cupy", True, (*PLAIN, "bfloat16")

    def __init__(self):
        import cupy

        self.cupy, self.type = cupy, cupy.ndarray
        spin = f"long long end = clock64() + {CYCLES}LL; while (clock64() < end) {{}}"
        self.spin = cupy.RawKernel(f'extern "C" __global__ void spin() {{ {spin} }}', "spin")

    def make(self, values):
        return self.cupy.array(values, blocking=True)

    def read(self, x):
        return x.get()

    def address(self, x):
        return x.data.ptr

    def on_own_stream(self):
        self.stream = self.cupy.cuda.Stream(non_blocking=True)
        return self.stream

    def slowly(self, x):
        self.spin((1,), (1,), ())
        return x + 1


class Jax:
    name, writable = "jax", False

    def __init__(self):
        host = FRAMEWORKS["jax"]
        self.jax, self.type = host.jax, host.type
        self.dtypes = [name for name in host.dtypes if name in Torch().dtypes]

        def slowly(x, square):
            for _ in range(40):
                square = square @ square
            return x + 1 + square[0, 0].astype(x.dtype)

        self._slowly, self._square = self.jax.jit(slowly), self.jax.numpy.zeros((8192, 8192))

    def make(self, values):
        return self.jax.device_put(values, self.jax.devices("gpu")[0]).block_until_ready()

    def read(self, x):
        assert x.device.platform == "gpu"
        return np.array(x)

    def address(self, x):
        return x.unsafe_buffer_pointer()

    def on_own_stream(self):
        return self.jax.default_device(self.jax.devices("gpu")[0])

    def slowly(self, x):
        return self._slowly(x, self._square)


class TensorFlow:
    name, writable = "tensorflow", False
    dtypes = (*(name for name in PLAIN if name != "int32"), "bfloat16")

    def __init__(self):
        self.host = FRAMEWORKS["tensorflow"]
        self.tf, self.type = self.host.tf, self.host.type

    def make(self, values):
        with self.on_own_stream():
            return self.tf.identity(self.host.make(values))

    def read(self, x):
        assert "GPU" in x.device
        return np.array(x.numpy())

    def address(self, x):
        capsule = self.tf.experimental.dlpack.to_dlpack(x)
        prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        struct = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        return ctypes.c_size_t.from_address(struct).value

    def on_own_stream(self):
        return self.tf.device("gpu:0")

    def slowly(self, x):
        square = self.tf.zeros((8192, 8192))
        for _ in range(40):
            square = square @ square
        return x + 1 + self.tf.cast(square[0, 0], x.dtype)


GPUS = {cls.name: cls() for cls in (Torch, CuPy, Jax, TensorFlow) if cls.name in ASKED}
