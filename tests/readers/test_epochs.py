"""Which rows a reader gives, in what order, and how shards and workers divide them."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from bridgecore import ArgumentError, BridgeError, DataReader, Example, NoRouteError
from bridgecore.streams import TableReader
from support.readers import SOURCES, ids, source_of

LAST = st.sampled_from(["short", "drop", "pad"])


class AgainstAList(RuleBasedStateMachine):
    @initialize(
        kind=st.sampled_from(SOURCES),
        rows=st.integers(0, 20),
        size=st.integers(1, 6),
        last=LAST,
        shuffle=st.booleans(),
    )
    def make(self, kind, rows, size, last, shuffle):
        self.source, self.rows, self.size, self.last = source_of(kind, rows), rows, size, last
        self.options = {"shuffle": shuffle, "seed": 3, "window": 8}
        self.reader = TableReader(self.source, size, last_batch=last, **self.options)
        self.epoch, self.left = 0, None

    def batches(self):
        """The epoch's order comes from a new reader, a row at a time, and is cut here."""
        order = list(range(self.rows))
        if self.options["shuffle"]:
            single = TableReader(self.source, 1, **self.options)
            single.set_epoch(self.epoch)
            order = [row for batch in single for row in ids(batch)]
            assert sorted(order) == list(range(self.rows))
        cut = [order[at : at + self.size] for at in range(0, self.rows, self.size)]
        return [rows for rows in cut if len(rows) == self.size or self.last != "drop"]

    def start(self):
        batches = self.batches()
        self.epoch += 1
        return batches

    def check(self, batch, rows):
        assert (None if batch is None else ids(batch)) == rows
        if batch is not None:
            assert batch.schema == self.reader.read_schema()
            assert batch.num_rows == (self.size if self.last == "pad" else len(rows))

    @rule()
    def read(self):
        self.left = self.start() if self.left is None else self.left
        batch = self.reader.read_example()
        self.check(batch, self.left.pop(0) if self.left else None)
        if batch is not None:
            batch["id"][:] = -1

    @rule()
    def peek(self):
        left = self.batches() if self.left is None else self.left
        self.check(self.reader.peek_example(), left[0] if left else None)

    @rule()
    def reset(self):
        self.reader.reset()
        self.left = None

    @rule()
    def iterate(self):
        for batch, rows in zip(self.reader, self.start(), strict=True):
            self.check(batch, rows)
        self.left = []

    @rule()
    def break_off(self):
        batches = self.start()
        self.check(next(iter(self.reader), None), batches[0] if batches else None)
        self.left = None if batches else []

    @rule(epoch=st.integers(0, 3))
    def set_epoch(self, epoch):
        self.reader.set_epoch(epoch)
        self.epoch, self.left = epoch, None

    @rule()
    def travel(self):
        self.reader, self.left = pickle.loads(pickle.dumps(self.reader)), None


TestAgainstAList = AgainstAList.TestCase
TestAgainstAList.settings = settings(max_examples=100, stateful_step_count=15)


@settings(max_examples=250)
@given(
    st.sampled_from(SOURCES),
    st.integers(0, 40),
    st.integers(1, 5),
    LAST,
    st.booleans(),
    st.integers(1, 4),
    st.integers(1, 3),
)
def test_ranks_and_workers_see_each_row_once(kind, rows, size, last, shuffle, ranks, workers):
    source, seen, counts = source_of(kind, rows), [], []
    for rank in range(ranks):
        options = {"shuffle": shuffle, "last_batch": last, "shard": (rank, ranks), "window": 6}
        reader = TableReader(source, size, **options)
        batches = [b for w in range(workers) for b in reader.split((0, 1), (w, workers), 5)]
        seen += [row for batch in batches for row in ids(batch)]
        counts.append(len(batches))
        assert sum(batch.num_rows != size for batch in batches) <= (last == "short")
        if kind != "stream":
            assert len(reader) == len(batches)
    assert len(seen) == len(set(seen))
    assert len(seen) == (rows - rows % (size * ranks) if last == "drop" else rows)
    assert last == "short" or len(set(counts)) == 1


@pytest.mark.parametrize("kind", SOURCES)
def test_the_order_depends_on_seed_and_epoch_alone(kind):
    def orders(seed, epochs):
        reader = TableReader(source_of(kind, 100), 7, shuffle=True, seed=seed)
        return [tuple(row for batch in reader for row in ids(batch)) for _ in range(epochs)]

    np.random.seed(1)
    first = orders(0, 3)
    np.random.seed(2)
    assert orders(0, 3) == first
    assert len({*first, *orders(1, 3)}) == 6


def test_the_order_does_not_depend_on_a_stream_s_chunks():
    def order(chunk):
        tables = [{"id": np.arange(at, at + chunk)} for at in range(0, 60, chunk)]
        return [ids(batch) for batch in TableReader(tables, 4, shuffle=True, window=16)]

    assert order(1) == order(5) == order(60)


@pytest.mark.parametrize("kind", SOURCES)
def test_other_rows_are_dropped_in_each_epoch(kind):
    reader = TableReader(source_of(kind, 7), 4, shuffle=True, last_batch="drop")
    assert {row for _ in range(20) for batch in reader for row in ids(batch)} == set(range(7))


@pytest.mark.parametrize("rows", [65_537, 300_000])
def test_a_large_table_is_shuffled_evenly_and_keeps_its_rows_together(rows):
    number = np.arange(rows)
    columns = {"id": number, "b": number % 2 == 0, "f": number.astype("f4"), "v": number[:, None]}
    columns |= {"t": number.astype("M8[s]"), "m": np.ma.masked_equal(number, 5), "i": number + 1}
    reader = pickle.loads(pickle.dumps(TableReader(columns, 1000, shuffle=True)))
    batches = list(reader)
    order = np.concatenate([batch["id"] for batch in batches])
    assert np.array_equal(np.sort(order), number)
    for name, column in columns.items():
        got = np.ma.concatenate([batch[name] for batch in batches])
        assert (got.dtype, got.tolist()) == (column.dtype, column[order].tolist())
    coarse = order * 16 // rows
    for one, other in [
        (coarse[1:], coarse[:-1]),
        (order % 16, number % 16),
        (coarse, np.sort(coarse)),
    ]:
        counts = np.bincount(one * 16 + other, minlength=256)
        assert 130 < ((counts - counts.mean()) ** 2).sum() / counts.mean() < 340  # About 225.


def test_a_stream_is_read_no_further_than_its_window():
    pulled = []

    def tables():
        for at in range(0, 10_000, 10):
            pulled.append(at)
            yield {"id": np.arange(at, at + 10)}

    assert max(ids(next(iter(TableReader(tables, 10, shuffle=True, window=100))))) < 100
    assert len(pulled) == 10


def test_two_iterations_do_not_disturb_each_other():
    reader = TableReader(source_of("memory", 6), 2)
    pairs = [(ids(one), ids(other)) for one, other in zip(reader, reader, strict=True)]
    assert pairs == [(rows, rows) for rows in ([0, 1], [2, 3], [4, 5])]


@pytest.mark.parametrize("kind", SOURCES)
@pytest.mark.parametrize("last", ["short", "drop", "pad"])
def test_blocks_cut_into_the_batches(kind, last):
    one, other = (TableReader(source_of(kind, 23), 4, shuffle=True, last_batch=last) for _ in "ab")
    cut = [b["id"][at : at + 4].tolist() for b in one.blocks() for at in range(0, b.num_rows, 4)]
    assert cut == [batch["id"].tolist() for batch in other]


def test_padding():
    columns = {"id": [1, 2, 3], "text": ["a", "b", "c"], "image": np.ones((3, 2, 2), "u1")}
    reader = TableReader(columns, 2, last_batch="pad")
    first, last = reader
    assert (first.padding, first["valid"].tolist()) == (0, [True, True])
    assert (last.padding, last["valid"].tolist()) == (1, [True, False])
    assert (last["id"].tolist(), last["text"].tolist()) == ([3, 0], ["c", ""])
    assert last["image"].sum(axis=(1, 2)).tolist() == [4, 0]
    assert reader.read_schema()["valid"].dtype == "bool"
    assert [ids(batch) for batch in TableReader(reader, 5)] == [[1, 2, 3]]


def test_a_source_with_one_pass_raises_on_its_second_epoch():
    reader = TableReader(iter(source_of("stream", 5)), 2)
    assert list(reader.read_schema()) == ["id"]
    assert ids(reader.peek_example()) == [0, 1]
    assert [ids(batch) for batch in reader] == [[0, 1], [2, 3], [4]]
    with pytest.raises(BridgeError, match=r"only once.*function that opens"):
        list(reader)
    with pytest.raises(BridgeError, match="another process"):
        pickle.dumps(reader)


def test_a_function_that_returns_a_used_stream_raises():
    tables = iter(source_of("stream", 9))
    same = TableReader(lambda: tables, 2)
    next(iter(same))
    with pytest.raises(BridgeError, match="only once"):
        list(same)
    wrapped = TableReader(lambda: (table for table in tables), 2)
    assert list(wrapped)
    for _ in range(2):
        with pytest.raises(BridgeError, match="now has none"):
            list(wrapped)


def test_a_failed_epoch_does_not_look_finished():
    def tables():
        yield {"id": np.arange(2)}
        raise KeyError("lost")

    reader = TableReader(tables, 2)
    assert ids(reader.read_example()) == [0, 1]
    with pytest.raises(KeyError):
        reader.read_example()
    with pytest.raises(BridgeError, match=r"lost.*reset"):
        reader.read_example()
    reader.reset()
    assert ids(reader.read_example()) == [0, 1]


def test_a_failed_peek_can_be_tried_again():
    attempts = iter([iter([{"id": 1}]), [{"id": np.array([7])}]])
    reader = TableReader(lambda: next(attempts), 2)
    with pytest.raises(NoRouteError):
        reader.peek_example()
    assert [ids(batch) for batch in reader] == [[7]]


def test_breaking_off_closes_the_source():
    closed = []

    def tables():
        try:
            yield from source_of("stream", 100)
        finally:
            closed.append(True)

    reader = TableReader(tables, 2)
    for _ in reader:
        break
    assert closed


def test_len_is_known_or_a_type_error():
    reader = TableReader(source_of("stream", 5), 2)
    with pytest.raises(TypeError, match="no len"):
        len(reader)
    assert reader
    assert isinstance(reader, DataReader)
    assert all(isinstance(batch, Example) for batch in reader)


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 0},
        {"batch_size": 2.0},
        {"batch_size": True},
        {"last_batch": "keep"},
        {"shard": (2, 2)},
        {"shard": 1},
        {"shuffle": 100},
        {"shuffle": np.ones(2)},
        {"batch_size": np.arange(2)},
        {"seed": -1, "shuffle": True},
        {"seed": None, "shuffle": True},
        {"window": 0},
        {"columns": []},
        {"columns": ["id", "id"]},
        {"columns": ["di"]},
        {"dtype": "flaot32"},
        {"dtype": {"di": "int8"}},
        {"fill": {"di": 0}},
        {"fill": [0]},
        {"categories": ["a"]},
        {"categories": {"id": {1, 2}}},
        {"categories": {"di": [1]}},
        {"pad_values": 0},
        {"pad_values": {"di": 0}},
    ],
    ids=str,
)
def test_a_wrong_argument_is_named(options):
    with pytest.raises(NoRouteError, match=next(iter(options))) as caught:
        TableReader({"id": [1]}, **{"batch_size": 2, **options})
    # `convert` reads these two.
    assert isinstance(caught.value, ArgumentError) or next(iter(options)) in ("dtype", "fill")
