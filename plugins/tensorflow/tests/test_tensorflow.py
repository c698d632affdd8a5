import numpy as np
import pytest

from bridgecore import CooTensor, CopyRequiredError, LossError, NoRouteError, convert
from bridgecore_tensorflow import to_tf
from support.checks import refused
from support.frameworks import FRAMEWORKS, NAMES, read

tf = FRAMEWORKS["tensorflow"].tf
OTHERS = [name for name in NAMES if name != "tensorflow"]


@pytest.mark.needs("torch")
def test_cached_constants_stay_constant():
    convert(tf.constant(7.0), "torch").add_(1)
    assert float(tf.constant(7.0)) == 7


def test_a_bfloat16_view_is_read_only():
    assert not convert(tf.ones(2, tf.bfloat16), "numpy", copy=False).flags.writeable


@pytest.mark.parametrize("target", NAMES)
def test_variables(target):
    variable = tf.Variable([1.0, 2.0])
    results = [convert(variable, target), convert(variable, target, readonly=True)]
    variable.assign_add([1, 1])
    variable.scatter_nd_add([[0]], [1.0])
    assert all(isinstance(y, FRAMEWORKS[target].type) for y in results)
    assert all(read(y).tolist() == [1, 2] for y in results)


@pytest.mark.parametrize("source", NAMES)
def test_a_variable_as_the_target(source):
    x = FRAMEWORKS[source].make(np.float32([1, 2]))
    variable = convert(x, like=tf.Variable(0))
    variable.assign_add([1, 1])
    assert (variable.numpy().tolist(), read(x).tolist()) == ([2, 3], [1, 2])
    assert convert(variable) is variable


@pytest.mark.without("mxnet")  # Keras's own __array__ needs NumPy 2.
def test_keras_variables():
    import keras

    variable = keras.Variable(np.float32([1, 2]))
    assert convert(variable, "numpy").tolist() == [1, 2]


def test_gradients_and_graphs_survive_within_tensorflow():
    def slope(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = convert(convert(x, "tf", dtype="float16"), copy=True)
        return tape.gradient(y, x)

    for x in (tf.ones(2), tf.Variable([1.0, 1.0])):
        assert slope(x).numpy().tolist() == tf.function(slope)(x).numpy().tolist() == [1, 1]
    assert float(tf.function(lambda: convert(np.float32(2), "tf") * 2)()) == 4


def test_graph_tensors_do_not_leave():
    @tf.function(autograph=False)
    def traced(x):
        refused(NoRouteError, "no values yet", x, "numpy")
        refused(LossError, "cannot be read", x, dtype="int8")
        return x

    assert float(traced(tf.constant(1.0))) == 1


def test_text_keeps_its_bytes():
    texts = ["é\0x", "", "日本"]
    encoded = [text.encode() for text in texts]
    for array in (np.array(texts), np.array(texts, object), np.array(encoded)):
        assert convert(array, "tf").numpy().tolist() == encoded
    raw = tf.constant([[b"\xff\0"]])
    assert convert(raw, "numpy").tolist() == [[b"\xff\0"]]
    assert convert(convert(raw, "numpy"), "tf").numpy().tolist() == [[b"\xff\0"]]
    assert convert(tf.constant("é"), "numpy").shape == ()
    assert convert(np.array("é"), "tf").shape == ()
    assert convert(np.empty((0, 2), "U1"), "tf").dtype == tf.string
    assert convert(np.array([1, 2], object), "tf").dtype == tf.int64
    refused(CopyRequiredError, "strings", raw, "numpy", copy=False)


@pytest.mark.parametrize("target", [*(name for name in OTHERS if name != "numpy"), "dlpack"])
def test_text_is_refused_where_there_is_none(target):
    refused(LossError, "string", tf.constant(["a"]), target)


@pytest.mark.parametrize("target", [*OTHERS, "dlpack"])
def test_handles_are_refused(target):
    variable = tf.Variable(1.0)
    refused(NoRouteError, "resource", variable.handle, target)
    refused(NoRouteError, "qint8", tf.constant([1], tf.qint8), target)


def test_the_pairing_that_crashes_is_refused(monkeypatch):
    monkeypatch.setattr(tf, "__version__", "2.22.0")
    monkeypatch.setattr(np, "__version__", "1.26.4")
    with pytest.raises(NoRouteError, match=r"tensorflow<2\.22"):
        convert(np.array(["a"]), "tf")


def test_a_cast_keeps_subnormals():
    tiny = np.float32([1e-40])
    assert convert(tf.constant(tiny), dtype="float64").numpy().tolist() == tiny.tolist()


def test_a_variable_that_is_copied_on_every_read_is_not_called_shared():
    variable = tf.Variable(tf.ones((4, 2)))
    assert np.shares_memory(*(convert(variable, "numpy", copy=False) for _ in range(2)))
    tf.nn.embedding_lookup(variable, [0])
    with pytest.raises(CopyRequiredError, match="each time"):
        convert(variable, "numpy", copy=False)


def test_empty_text_stays_text():
    assert convert(convert(tf.constant([], tf.string), "numpy"), "tf").dtype == tf.string
    assert convert(np.str_("é"), "tf").numpy() == "é".encode()


def test_sparse_tensors_keep_their_gradient_and_their_graph():
    def slope(values):
        with tf.GradientTape() as tape:
            tape.watch(values)
            y = convert(tf.SparseTensor([[0], [2]], values, [3]), dtype="float64").values
        return tape.gradient(y, values)

    assert (
        slope(tf.ones(2)).numpy().tolist()
        == tf.function(slope)(tf.ones(2)).numpy().tolist()
        == [1, 1]
    )
    assert isinstance(to_tf(CooTensor((3,), [1.0], [[1]])), tf.SparseTensor)
    refused(LossError, "string", tf.SparseTensor([[0]], ["a"], [1]), "tensor")


def test_a_tensor_is_where_its_memory_is():
    @tf.function
    def elsewhere(x):
        with tf.device("cpu:1"):
            return x + 1

    y = elsewhere(tf.ones(2))
    assert y.backing_device != y.device
    assert convert(y, device="cpu").backing_device.endswith("CPU:0")
    assert convert(np.ones(2), like=y).backing_device.endswith("CPU:1")


def test_indexed_slices_are_a_sparse_source():
    table = tf.Variable(tf.ones((4, 2)))
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(tf.gather(table, [3, 1, 3]) * [1.0, 2.0])
    slices, expected = tape.gradient(loss, table), [[0, 0], [1, 2], [0, 0], [2, 4]]
    assert isinstance(slices, tf.IndexedSlices)
    assert convert({"table": slices}, "numpy")["table"].tolist() == expected
    assert tf.sparse.to_dense(convert(slices, dtype="float16")).numpy().tolist() == expected
    assert convert(slices, "tensor", layout="csr").indptr.tolist() == [0, 0, 2, 2, 4]
    for indices, shape, message in [
        ([0], None, "dense_shape="),
        ([4], [4, 2], "Correct the indices"),
        ([-1], [4, 2], "Correct the indices"),
        ([0], [4, 3], "one whole row"),
    ]:
        with pytest.raises((NoRouteError, LossError), match=message):
            convert(tf.IndexedSlices(tf.ones((1, 2)), tf.constant(indices), shape), "numpy")
