"""The core's types cross process boundaries: whole, out of band, and as safe as they were."""

import copy
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bridgecore
from bridgecore import (
    Attribute,
    CooTensor,
    CscTensor,
    CsrTensor,
    DenseTensor,
    Example,
    Schema,
    convert,
    explain,
)
from bridgecore.documents import Document, DocumentArray
from bridgecore_numpy import NdArray, as_tensor
from support.frameworks import NAMES, make, same_bits

pytestmark = pytest.mark.needs("torch")
DTYPES = ["float32", "bfloat16", "bool", "complex64"]
SMALL = 1500


def out_of_band(value, carry=lambda buffer: buffer):
    """Return the loaded value, and the bytes that went in and out of band."""
    buffers = []
    data = pickle.dumps(value, 5, buffer_callback=buffers.append)
    loaded = pickle.loads(data, buffers=map(carry, buffers))
    return loaded, len(data), sum(buffer.raw().nbytes for buffer in buffers)


def grid(dtype):
    return make("numpy", (np.arange(64 * 64).reshape(64, 64) % 2).tolist(), dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("view", [np.asarray, np.transpose, lambda x: x[8:40]])
def test_dense_memory_goes_out_of_band_with_no_copy(dtype, view):
    array = view(grid(dtype))
    tensor = as_tensor(array)
    loaded, inside, outside = out_of_band(tensor)
    assert inside < SMALL
    assert outside == array.nbytes
    assert (loaded.dtype, loaded.strides) == (dtype, tensor.strides)
    assert same_bits(np.asarray(loaded), array)
    assert np.shares_memory(np.asarray(loaded), array)


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 9)), max_size=3), st.integers(0, 5))
def test_any_view_survives_and_takes_only_its_own_elements(axes, protocol):
    shape, strides = [length for length, _ in axes], [step for _, step in axes]
    tensor = DenseTensor(shape, np.arange(100), strides)
    loaded = pickle.loads(pickle.dumps(tensor, protocol))
    assert same_bits(np.asarray(loaded), np.asarray(tensor))
    assert set(loaded.data.tolist()) == set(np.asarray(tensor).ravel().tolist())


def test_a_broadcast_axis_takes_no_room():
    tensor = DenseTensor((10**9, 2), np.arange(1000), strides=(0, 999))
    loaded, inside, outside = out_of_band(tensor)
    assert (inside < SMALL, outside) == (True, 16)
    assert np.asarray(loaded)[-1].tolist() == [0, 999]


@pytest.mark.parametrize("protocol", [4, 5, "out of band"])
@pytest.mark.parametrize("source", [*NAMES, "parameter"])
def test_it_shares_as_its_source_would(source, protocol):
    x = make("torch" if source == "parameter" else source, [1, 2], "float32")
    tensor = as_tensor(x.requires_grad_() if source == "parameter" else x)
    if protocol == "out of band":
        loaded = out_of_band(tensor)[0]
    else:
        loaded = pickle.loads(pickle.dumps(tensor, protocol))
    assert loaded.data.flags.writeable is tensor.data.flags.writeable
    for target in ("numpy", "torch", "arrow"):
        assert explain(loaded, target).zero_copy is explain(tensor, target).zero_copy


def test_a_read_only_buffer_is_never_written():
    loaded = out_of_band(as_tensor(np.ones(4)), bytes)[0]
    convert(loaded, "torch").zero_()
    assert loaded.data.tolist() == [1] * 4


@pytest.mark.parametrize("cls", [DenseTensor, CsrTensor])
def test_a_buffer_may_arrive_at_any_address(cls):
    def shifted(buffer):
        return memoryview(bytearray(b"-" + bytes(buffer)))[1:]

    loaded = out_of_band(convert(np.eye(3), cls), shifted)[0]
    assert convert(loaded, "torch", layout="dense").tolist() == np.eye(3).tolist()


def test_a_deep_copy_is_the_caller_s_own():
    tensor = as_tensor(make("torch", [1, 2], "float32").requires_grad_())
    twin = copy.deepcopy(tensor)
    twin.data[:] = 0
    assert tensor.data.tolist() == [1, 2]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("cls", [CooTensor, CsrTensor, CscTensor])
def test_sparse_buffers_go_out_of_band(cls, dtype):
    tensor = convert(as_tensor(grid(dtype)), cls)
    loaded, inside, _ = out_of_band(tensor)
    assert inside < SMALL
    assert (type(loaded), loaded.dtype) == (cls, dtype)
    assert np.shares_memory(loaded.data, tensor.data)
    assert same_bits(np.asarray(convert(loaded, DenseTensor)), grid(dtype))


@pytest.mark.parametrize("cls", [CooTensor, CsrTensor])
def test_sparse_copies(cls):
    tensor = convert(np.eye(3), cls)
    assert np.shares_memory(copy.copy(tensor).data, tensor.data)
    assert not np.shares_memory(copy.deepcopy(tensor).data, tensor.data)


def test_sparse_views_leave_the_rest_behind():
    block = np.arange(30_000).reshape(-1, 30) % 7
    tensor = CooTensor((7, 7), block[:, 0], [block[:, 1], block[:, 2]], copy=False)
    loaded, inside, outside = out_of_band(tensor)
    assert (inside < SMALL, outside) == (True, 3 * block[:, 0].nbytes)
    assert np.array_equal(convert(loaded, "numpy"), convert(tensor, "numpy"))


@pytest.mark.parametrize("protocol", [2, 5])
def test_descriptions(protocol):
    schema = Schema([Attribute("c", "int64", categories=("a", "b"), ordered=True)])
    for value in (schema, schema["c"], explain({"x": np.ones(3)[::-1]}, "torch")):
        assert pickle.loads(pickle.dumps(value, protocol)) == value


@pytest.mark.parametrize("name", [name for name in bridgecore.__all__ if name.endswith("Error")])
def test_errors(name):
    error = pickle.loads(pickle.dumps(getattr(bridgecore, name)("cause and fix"), 5))
    assert (type(error).__name__, str(error)) == (name, "cause and fix")


def test_an_example():
    columns = {"x": grid("float32"), "s": convert(grid("float32"), CsrTensor), "c": [0, 1] * 32}
    example = Example(columns, [Attribute("c", "int64", categories=("a", "b"))], padding=3)
    loaded, inside, _ = out_of_band(example)
    assert inside < 2 * SMALL
    assert (loaded.schema, loaded.padding) == (example.schema, 3)
    assert np.shares_memory(loaded["x"], example["x"])


class Picture(Document):
    pixels: NdArray[64]


def test_documents():
    batch = DocumentArray[Picture]([Picture(pixels=row) for row in grid("float32")])
    batch.stack()
    loaded, inside, outside = out_of_band(batch[:32])
    assert (inside < SMALL, outside) == (True, batch.pixels.nbytes // 2)
    assert loaded == batch[:32]
