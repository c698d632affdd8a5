"""Arrays of more than 2^31 elements. They are zeros, which take no memory, but for a few marks."""

import numpy as np
import pytest

from bridgecore import BridgeError, LossError, convert
from bridgecore_numpy.hub import allocate
from support.checks import refused
from support.frameworks import FRAMEWORKS, NAMES

LENGTH = 2**31 + 128
MARKS = {0: 1, 2**31 - 2: 2, 2**31 - 1: 3, 2**31: 4, 2**31 + 2: 5, LENGTH - 1: 6}
LARGE = [name for name in NAMES if name != "mxnet"]


def marked(marks=MARKS, dtype="uint8", length=LENGTH):
    array = allocate((length,), np.dtype(dtype), new=np.zeros)
    array[list(marks)] = list(marks.values())
    return array


def native(name, array):
    """Share by the framework's own call."""
    framework = FRAMEWORKS[name]
    if name == "tensorflow":
        return framework.tf.experimental.dlpack.from_dlpack(array.__dlpack__())
    if name == "jax":
        return framework.jax.device_put(array)
    return framework.torch.from_numpy(array) if name == "torch" else array


def marks_of(x):
    """Return every value that is not zero, by its row-major position."""
    flat, found = np.asarray(x).reshape(-1), {}
    assert flat.size == LENGTH
    for start in range(0, LENGTH, 1 << 24):
        if np.count_nonzero(part := flat[start : start + (1 << 24)]):
            found |= {start + int(at): int(part[at]) for at in np.flatnonzero(part)}
    return found


@pytest.mark.parametrize("target", LARGE)
@pytest.mark.parametrize("source", LARGE)
def test_shared(source, target):
    array = marked()
    result = np.asarray(convert(native(source, array), target, readonly=True, copy=False))
    assert (result.shape, result.ctypes.data) == (array.shape, array.ctypes.data)
    assert result[list(MARKS)].tolist() == list(MARKS.values())


@pytest.mark.long
@pytest.mark.parametrize("options", [{"copy": True}, {"dtype": "int8"}], ids=str)
@pytest.mark.parametrize("target", LARGE)
@pytest.mark.parametrize("source", LARGE)
def test_copied_and_cast(source, target, options):
    array = marked()
    result = convert(native(source, array), target, **options)
    array[list(MARKS)] = 0
    assert np.asarray(result).dtype == options.get("dtype", "uint8")
    assert marks_of(result) == MARKS


@pytest.mark.long
@pytest.mark.parametrize("view", ["reversed", "stepped", "transposed"])
@pytest.mark.parametrize("target", LARGE)
def test_strided(target, view):
    array = marked({}, length=LENGTH * (1 + (view == "stepped")))
    x = {"reversed": array[::-1], "stepped": array[::2], "transposed": array.reshape(128, -1).T}
    x[view].flat[list(MARKS)] = list(MARKS.values())
    assert marks_of(convert(x[view], target, copy=True)) == MARKS


@pytest.mark.long
@pytest.mark.parametrize("source", LARGE)
def test_a_loss_beyond_2_to_the_31_is_found(source):
    x = native(source, marked({2**31 + 2: 200}))
    refused(LossError, r"200 at index \[2147483650\]", x, dtype="int8")


@pytest.mark.needs("mxnet")
@pytest.mark.parametrize("options", [{}, {"readonly": True}, {"copy": True}, {"dtype": "int8"}])
@pytest.mark.parametrize("source", LARGE)
def test_mxnet_refuses(source, options):
    refused(
        BridgeError, "more elements than this MXNet", native(source, marked()), "mxnet", **options
    )
