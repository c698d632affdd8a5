import numpy as np

from bridgecore.testing import Conformance, Native
from support.frameworks import FRAMEWORKS
from support.natives import dense, sparse

OWN = FRAMEWORKS["tensorflow"]
tf = OWN.tf


def slices(array):
    """Return the rows that are not all zeros, last first."""
    rows = np.flatnonzero(array.astype(bool).any(tuple(range(1, array.ndim))))[::-1]
    return tf.IndexedSlices(OWN.make(array[rows]), tf.constant(rows), tf.constant(array.shape))


def read_slices(x):
    values = OWN.compute(x.values)
    array = np.zeros(x.dense_shape.numpy(), values.dtype)
    array[x.indices.numpy()] = values
    return array


class TestTensorFlow(Conformance):
    plugin = "tensorflow"
    natives = {
        "tensorflow": dense("tensorflow", views={"sliced": lambda x: x[1:]}),
        "tensorflow.variable": Native(
            make=lambda a: tf.Variable(OWN.make(a)), read=lambda x: OWN.compute(x.value())
        ),
        "tensorflow.coo": sparse("tensorflow", "coo"),
        "tensorflow.slices": Native(make=slices, read=read_slices),
        "tensorflow.ragged": Native(
            make=lambda a: tf.RaggedTensor.from_tensor(OWN.make(a)),
            read=lambda x: OWN.compute(x.to_tensor()),
        ),
    }
