"""`Stream.batch` collates single rows, from any iterable or a map-style dataset."""

import pickle

import numpy as np
import pytest

from bridgecore import ArgumentError, BridgeError, LossError
from bridgecore.streams import Stream, TableReader
from support.readers import column


class Samples:
    """A map-style dataset, which writes each row over the last."""

    def __init__(self, count):
        self.count, self.buffer = count, np.zeros(2)

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        if index >= self.count:
            raise IndexError(index)
        self.buffer[:] = index
        return {"x": self.buffer, "id": index, "name": str(index), "ids": [1] * (index // 8 + 1)}


@pytest.mark.parametrize(("last_batch", "sizes"), [("short", [3, 3, 1]), ("drop", [3, 3])])
def test_rows_become_batches(last_batch, sizes):
    stream = Stream(Samples(7)).batch(3, last_batch=last_batch, dtype="float32").prefetch()
    assert repr(stream).endswith(".batch(3).prefetch(2)")
    for epoch in (stream, stream, pickle.loads(pickle.dumps(stream))):
        batches = list(epoch)
        assert len(epoch) == len(sizes)
        assert [len(batch["name"]) for batch in batches] == sizes
        assert column(batches, "x") == [[n, n] for n in range(sum(sizes))]
        assert (batches[0]["x"].dtype, batches[0]["id"].dtype) == ("float32", "int64")


def test_tuples_batches_of_batches_and_no_rows():
    ((x, y),) = Stream([(np.ones(2), 0), (np.ones(2), 1)]).batch(5)
    assert (x.shape, y.tolist()) == ((2, 2), [0, 1])
    twice = Stream(range(9)).batch(2, last_batch="drop").batch(3)
    assert (len(twice), [batch.shape for batch in twice]) == (2, [(3, 2), (1, 2)])
    assert list(Stream([]).batch(2)) == []


def test_uneven_rows_are_padded_or_refused():
    (batch,) = Stream(Samples(9)).batch(9, pad={"ids": 0})
    assert batch["ids"][-2:].tolist() == [[1, 0], [1, 1]]
    with pytest.raises(LossError, match=r"In batch\(9\).*ids.*pad="):
        list(Stream(Samples(9)).batch(9))


def test_wrong_options_raise_at_once():
    for options in ({"size": 0}, {"size": 2, "last_batch": "pad"}):
        with pytest.raises(ArgumentError):
            Stream([]).batch(**options)
    for options in ({"to": "nmupy"}, {"dtype": "flaot32"}):
        with pytest.raises(BridgeError):
            Stream([]).batch(2, **options)


def test_a_reader_takes_the_batches():
    words = Stream([{"word": word} for word in "abcde"]).batch(2)
    assert column(TableReader(words, 3), "word") == list("abcde")


@pytest.mark.needs("tensorflow")
def test_tf_data_leaves_the_padded_axis_open():
    from bridgecore import convert

    dataset = convert(Stream(Samples(10)).batch(2, pad={"ids": 0}), "tensorflow")
    assert len(dataset) == 5
    assert [batch["ids"].shape[1] for batch in dataset] == [1, 1, 1, 1, 2]


@pytest.mark.parametrize("last_batch", ["short", "drop"])
@pytest.mark.parametrize("taken", [1, 3, 4])
def test_it_resumes_behind_workers(last_batch, taken):
    def make():
        rows = Stream(range(14)).map(Samples(14).__getitem__).map(dict, workers=2)
        return rows.batch(3, last_batch=last_batch, pad={"ids": 0}).map(dict, workers=2)

    batches, resumed = iter(stream := make()), make()
    for _ in range(taken):
        next(batches)
    resumed.load_state_dict(stream.state_dict())
    rest = [*range(3 * taken, 14 if last_batch == "short" else 12)]
    assert column(resumed, "id") == column(batches, "id") == rest
    assert column(resumed, "id")[:3] == [0, 1, 2]


@pytest.mark.needs("datasets")
def test_a_hugging_face_dataset_gives_its_rows():
    from datasets import Dataset

    rows = Dataset.from_dict({"id": range(5)})
    assert [batch["id"].tolist() for batch in Stream(rows).batch(3)] == [[0, 1, 2], [3, 4]]
