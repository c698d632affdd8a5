"""`convert` and `explain` on streams."""

import numpy as np
import pytest

from bridgecore import DeviceError, Example, NoRouteError, convert, explain, framework_of
from bridgecore.streams import Stream, TableReader
from support.checks import refused
from support.frameworks import NAMES

pytestmark = pytest.mark.needs("tensorflow", "torch", "pandas", "scipy")
X = np.arange(12, dtype="float32").reshape(6, 2)
WORDS = list("abcdef")


def source(kind):
    import tensorflow as tf
    import torch

    if kind == "tf.data":
        return tf.data.Dataset.from_tensor_slices({"x": X, "word": WORDS}).batch(4)
    if kind == "DataLoader":
        rows = [{"x": x, "word": word} for x, word in zip(X, WORDS, strict=True)]
        return torch.utils.data.DataLoader(rows, batch_size=4)
    reader = TableReader({"x": X, "word": WORDS}, 4)
    return reader if kind == "reader" else Stream(reader)


@pytest.mark.parametrize("target", NAMES)
@pytest.mark.parametrize("kind", ["tf.data", "DataLoader", "reader", "Stream"])
def test_any_stream_feeds_any_framework(kind, target):
    import tensorflow as tf
    import torch

    result = convert(source(kind), target, dtype="float16")
    own = {"tensorflow": tf.data.Dataset, "torch": torch.utils.data.IterableDataset}
    assert isinstance(result, own.get(target, Stream))
    assert len(result) == 2
    for _ in range(2):
        batches = list(result)
        assert {framework_of(batch["x"]) for batch in batches} == {target}
        x = np.concatenate([convert(batch["x"], "numpy") for batch in batches])
        assert (x.dtype, x.tolist()) == ("float16", X.tolist())
        assert [len(batch["word"]) for batch in batches] == [4, 2]


def test_names_aliases_and_types():
    import tensorflow as tf
    import torch

    reader = source("reader")
    for to in ("tf", tf.data.Dataset):
        assert isinstance(convert(reader, to), tf.data.Dataset)
    dataset = torch.utils.data.IterableDataset
    assert isinstance(convert(reader, dataset), dataset)
    assert type(next(iter(convert(reader, Stream)))) is Example
    # The type of a batch asks for batches of that type.
    for result in (convert(reader, torch.Tensor), convert(reader, like=torch.ones(1))):
        assert type(result) is Stream
        assert type(next(iter(result))["x"]) is torch.Tensor
    frames = convert(TableReader({"a": [1, 2, 3]}, 2), "pandas")
    assert [frame["a"].tolist() for frame in frames] == [[1, 2], [3]]


def test_a_stream_that_is_as_asked_comes_back():
    import tensorflow as tf
    import torch

    data, loader, reader, stream = map(source, ["tf.data", "DataLoader", "reader", "Stream"])
    made = convert(reader, "torch")
    for value, to in [
        (data, "tensorflow"),
        (data, tf.data.Dataset),
        (loader, torch.utils.data.DataLoader),
        (made, "torch"),
        (stream, Stream),
        (reader, None),
    ]:
        assert convert(value, to) is value
        assert explain(value, to).steps == ()


def test_without_a_target_a_dataset_keeps_its_framework():
    import tensorflow as tf

    assert convert(source("tf.data"), dtype="float64").element_spec["x"].dtype == tf.float64
    assert next(iter(convert(source("reader"), dtype="float64")))["x"].dtype == "float64"


def test_an_iterable_dataset_of_other_arrays_is_converted():
    import torch

    class Arrays(torch.utils.data.IterableDataset):
        def __iter__(self):
            yield X

    assert [type(batch) for batch in convert(Arrays(), "torch")] == [torch.Tensor]


@pytest.mark.parametrize("to", ["tensorflow", "torch", "numpy"])
def test_bad_options_raise_at_once(to):
    reader = source("reader")
    refused(NoRouteError, "float32", reader, to, dtype="flot32")
    refused(NoRouteError, "'y'", reader, to, dtype={"y": "int8"})
    refused(NoRouteError, "not a layout", reader, to, layout="diagonal")
    refused(DeviceError, "cuda:7", reader, to, device="cuda:7")
    with pytest.raises(NoRouteError, match="no option dtypes="):
        convert(reader, to, dtypes=None)


def test_bad_targets():
    import torch

    refused(NoRouteError, "Did you mean 'torch'", source("reader"), "troch")
    refused(NoRouteError, "No plugin makes", source("reader"), torch.utils.data.DataLoader)


@pytest.mark.parametrize("to", ["tensorflow", "torch", "numpy"])
def test_explain_reads_nothing(to):
    batches = iter([X, X])
    stream = Stream(batches)
    plan = explain(stream, to)
    assert plan.zero_copy is None
    assert "each batch" in str(plan)
    assert explain(stream, to, copy=True).zero_copy is False
    assert len(list(batches)) == 2


def test_sparse_features_leave_tf_data():
    import tensorflow as tf

    dataset = tf.data.Dataset.from_tensor_slices(tf.sparse.from_dense(X)).batch(6)
    assert [batch.toarray().tolist() for batch in convert(dataset, "scipy")] == [X.tolist()]


def test_training_cannot_write_into_a_dataset_s_memory():
    import tensorflow as tf

    dataset = tf.data.Dataset.from_tensors(X)
    for batch in convert(dataset, "torch"):
        batch.zero_()
    assert next(iter(dataset)).numpy().tolist() == X.tolist()
