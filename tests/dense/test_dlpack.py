"""Capsules, out and in."""

import ctypes
import gc
import weakref

import numpy as np
import pytest

from bridgecore import CopyRequiredError, LossError, NoRouteError, as_dlpack, convert, explain
from support.checks import refused
from support.frameworks import FRAMEWORKS, NAMES, aligned, make, read, same_bits

_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def field(capsule, kind, offset, name=b"dltensor"):
    return kind.from_address(_pointer(capsule, name) + offset)


@pytest.mark.parametrize("name", ["bool", "int32", "bfloat16"])
@pytest.mark.parametrize("target", NAMES)
@pytest.mark.parametrize("source", NAMES)
def test_through_a_capsule(source, target, name):
    x = make(source, [[1, 0, 1]], name)
    capsule = as_dlpack(x)
    assert '"dltensor"' in repr(capsule)
    assert explain(capsule, target, copy=False).zero_copy
    y = convert(capsule, target, copy=False)
    assert same_bits(read(y), read(x))
    FRAMEWORKS[source].overwrite(x)
    assert same_bits(read(y), read(x))
    refused(NoRouteError, "has been consumed", capsule, target)


@pytest.mark.needs("torch")
@pytest.mark.parametrize(
    "name", ["bool", "complex64", "bfloat16", "float8_e4m3fn", "float8_e8m0fnu"]
)
def test_torch_reads_our_capsules_and_we_read_its(name):
    import torch

    x = make("numpy", [[1, 2], [4, 1]], name).T
    assert same_bits(read(torch.from_dlpack(as_dlpack(x))), x)
    for version in (None, (1, 0)):
        capsule = make("torch", x).__dlpack__(max_version=version)
        assert same_bits(convert(capsule, "numpy", copy=False), x)


@pytest.mark.needs("torch")
def test_no_capsule_has_a_negative_stride():
    import torch

    x = np.arange(6).reshape(2, 3)
    with pytest.raises(CopyRequiredError, match="negative stride"):
        as_dlpack(x[::-1])
    assert torch.from_dlpack(convert(x[::-1], "dlpack")).tolist() == x[::-1].tolist()
    assert torch.from_dlpack(as_dlpack(x[:1][::-1])).tolist() == x[:1].tolist()


@pytest.mark.needs("torch", "tensorflow")
def test_a_capsule_never_opens_a_constant_tensor_to_writes():
    import tensorflow as tf
    import torch

    x = tf.constant([7.0])
    convert(tf.experimental.dlpack.to_dlpack(x), "torch").add_(1)
    torch.from_dlpack(convert(x, "dlpack")).add_(1)
    assert x.numpy().tolist() == [7]


@pytest.mark.without("mxnet")
@pytest.mark.parametrize("writable", [True, False])
def test_a_versioned_capsule_says_whether_it_may_be_written(writable):
    x = np.arange(3)
    x.flags.writeable = writable
    capsule = as_dlpack(x, (1, 0))
    assert "dltensor_versioned" in repr(capsule)
    y = convert(capsule, "numpy", copy=False)
    assert np.shares_memory(x, y)
    assert y.flags.writeable is writable


@pytest.mark.needs("mxnet")
def test_numpy_1_has_no_versioned_capsule():
    with pytest.raises(NoRouteError, match=r"NumPy 2\.1"):
        as_dlpack(np.arange(3), (1, 0))


@pytest.mark.parametrize("version", [1, "1.0", (1,), None])
def test_unknown_version(version):
    with pytest.raises(NoRouteError, match="not a DLPack version"):
        as_dlpack(np.arange(3), version)


@pytest.mark.parametrize("target", NAMES)
def test_byte_offset(target):
    capsule = aligned(np.arange(20, dtype="i4"))[:4].__dlpack__()
    field(capsule, ctypes.c_uint64, 40).value = 64
    assert read(convert(capsule, target, readonly=True)).tolist() == [16, 17, 18, 19]


def test_capsules_that_the_host_cannot_read():
    capsule = np.arange(4).__dlpack__()
    field(capsule, ctypes.c_uint16, 22).value = 4
    refused(LossError, "4 x 64 bits", capsule, "numpy")
    field(capsule, ctypes.c_int32, 8).value = 2
    refused(NoRouteError, "not in host memory", capsule, "numpy")


@pytest.mark.parametrize("consume", [True, False])
def test_a_capsule_releases_its_source(consume):
    x = np.arange(3)
    alive = weakref.ref(x)
    held = as_dlpack(x)
    held = convert(held, "numpy", copy=False) if consume else held
    del x
    gc.collect()
    assert alive() is not None
    del held
    assert alive() is None


def test_dropping_during_an_exception_and_at_exit(python):
    code = f"""
        import numpy as np
        from bridgecore import as_dlpack, convert
        def results():
            sources = [convert(np.ones(9), s, dtype="bfloat16") for s in {NAMES}]
            made = [as_dlpack(x) for x in sources]
            made += [convert(as_dlpack(x), t, readonly=True) for x in sources for t in {NAMES}]
            return made + [convert(x, t, readonly=True) for x in sources for t in {NAMES}]
        try:
            [results(), 1 / 0]
        except ZeroDivisionError:
            print("caught")
        kept = results()
        queued = [convert(np.ones(1 << 20, "f4"), t) * 2 for t in {NAMES}]
    """
    assert python(code) == "caught"


@pytest.mark.without("mxnet")
@pytest.mark.parametrize(("copy", "flags"), [(None, 0), (True, 2)])
def test_a_versioned_copy_is_flagged_as_one(copy, flags):
    capsule = convert(np.arange(3), "tensor").__dlpack__(max_version=(1, 0), copy=copy)
    assert field(capsule, ctypes.c_uint64, 24, b"dltensor_versioned").value == flags
