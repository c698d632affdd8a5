import numpy as np
import pytest

from bridgecore import CooTensor, LossError, NoRouteError, convert
from support.checks import refused
from support.frameworks import FRAMEWORKS, NAMES, read, same_bits

mx = FRAMEWORKS["mxnet"].mx
OTHERS = [name for name in NAMES if name != "mxnet"]


def test_the_import_leaves_numpy_as_it_was():
    assert "bool" not in vars(np)


def test_all_the_frameworks_of_this_environment_run_together():
    import pandas as pd
    import scipy.sparse

    x = pd.DataFrame(scipy.sparse.eye(2).toarray()).to_numpy()
    for target in NAMES:
        x = convert(x, target)
    assert (x + 1).asnumpy().tolist() == [[2, 1], [1, 2]]


def test_both_kinds_of_array():
    x = np.float32([1, 2])
    modern = convert(x, mx.np.ndarray)
    assert (
        type(modern)
        is type(convert(x, like=modern))
        is type(convert(x, "mxnet.np"))
        is mx.np.ndarray
    )
    assert type(convert(modern, dtype="int32")) is type(convert(modern, copy=True)) is mx.np.ndarray
    classic = convert(modern, "mxnet")
    assert type(classic) is mx.nd.NDArray
    classic += 1
    assert modern.asnumpy().tolist() == [2, 3]
    assert x.tolist() == [1, 2]


def test_dtypes_that_it_lacks():
    assert same_bits(read(convert(np.uint16([65535]), "mxnet")), np.int32([65535]))
    refused(LossError, "mxnet has no uint64", np.uint64([2**63]), "mxnet")
    refused(LossError, "mxnet has no complex64", np.complex64([1j]), "mxnet")
    refused(LossError, "mxnet has no int16", [1], "mxnet", dtype="int16")


def test_a_later_write_does_not_reach_a_queued_op():
    for _ in range(20):
        x = np.ones(1 << 20, "f4")
        y = convert(x, "mxnet") * 2
        x[:] = 0
        assert y.asnumpy().min() == 2


@pytest.mark.parametrize("options", [{}, {"copy": False}])
def test_an_export_waits_for_queued_ops(options):
    for _ in range(5):
        x = mx.nd.ones((500, 500))
        x[:] = mx.nd.dot(x, x)
        reader = mx.nd.dot(x, x)
        array = convert(x, "numpy", **options)
        assert array.min() == 500
        array[:] = 0
        assert reader.asnumpy().min() > 1e8


@pytest.mark.parametrize("options", [{}, {"readonly": True}])
@pytest.mark.parametrize("target", OTHERS)
def test_a_convolution_s_output(target, options):
    data, weight = (
        mx.nd.random.uniform(shape=(2, 16, 8, 8)),
        mx.nd.random.uniform(shape=(32, 16, 3, 3)),
    )

    def output():
        return mx.nd.Convolution(data, weight, no_bias=True, kernel=(3, 3), num_filter=32)

    assert same_bits(read(convert(output(), target, **options)), output().asnumpy())


def test_gradients_survive_within_mxnet():
    x = mx.nd.ones(2)
    x.attach_grad()
    with mx.autograd.record():
        y = convert(convert(x, dtype="float64"), copy=True) * 3
    y.backward()
    assert x.grad.asnumpy().tolist() == [3, 3]


def test_its_own_capsules(python):
    code = """
        from bridgecore import CooTensor, LossError, NoRouteError, convert
        from bridgecore_mxnet import import_mxnet
        mx = import_mxnet()
        print(convert(mx.nd.ones(2).astype("bool").to_dlpack_for_read(), "numpy"))
        try:
            convert((mx.nd.ones(2) / 2).to_dlpack_for_read(), "numpy", dtype="int8")
        except LossError:
            print("refused")
    """
    assert python(code).split("\n") == ["[ True  True]", "refused"]


@pytest.mark.parametrize("attempt", range(4))
def test_exit_with_queued_ops_on_imported_memory(python, attempt):
    code = """
        import numpy as np
        from bridgecore import convert
        kept = convert(np.ones(1 << 22, "f4"), "mxnet")
        queued = [convert(np.ones(1 << 22, "f4"), "mxnet") * kept for _ in range(5)]
        print("end")
    """
    assert python(code) == "end"


def test_bfloat16_is_rounded_and_spelt_as_mxnet_spells_it():
    half = convert(mx.nd.array([32767]), dtype="bfloat16")
    assert read(half).tolist() == [32768]
    assert convert([1], "numpy", dtype=half.dtype).dtype.name == "bfloat16"


def test_row_sparse():
    values = np.float32([[0, 0], [1, 0], [0, 0], [2, 3]])
    x = mx.nd.array(values).tostype("row_sparse")
    assert convert(x, "mxnet") is x
    assert convert(x, copy=True).stype == "row_sparse"
    assert convert(x, "scipy").nnz == 4
    assert convert(x, "numpy").tolist() == values.tolist()
    assert convert(convert(x, "scipy"), "mxnet").stype == "csr"
    assert convert(mx.nd.sparse.zeros("row_sparse", (3, 2, 2)), "numpy").shape == (3, 2, 2)


def test_sparse_shapes_that_it_cannot_hold():
    with pytest.raises(NoRouteError, match="more elements than this MXNet build"):
        convert(CooTensor((10**6, 10**6), [1.0], [[0], [0]]), "mxnet")
    refused(NoRouteError, "rank is not 2", CooTensor((2,), [1.0], [[0]]), "mxnet")


@pytest.mark.parametrize("context", ["cpu", "cpu_shared", "cpu_pinned"])
def test_casts_round_once_in_every_host_context(context):
    x = mx.nd.array([65519.999, 1.007], mx.Context(context), "float64")
    assert read(convert(x, dtype="float16"))[0] == 65504
    assert read(convert(x, dtype="bfloat16"))[1] == 1.0078125


def test_a_parameter_stays_on_its_device():
    parameter = mx.gluon.Parameter("weight", shape=(2,))
    parameter.initialize(ctx=mx.cpu(1))
    assert convert(parameter, "mxnet").ctx == mx.cpu(1)
