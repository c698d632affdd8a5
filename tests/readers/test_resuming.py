"""A resumed reader or stream gives what is left of an epoch, held against a plain list."""

import json
import pickle
from itertools import chain, islice, zip_longest

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bridgecore import ArgumentError, BridgeError, LossError
from bridgecore.streams import Stream, TableReader
from support.readers import SOURCES, Counting, Indexed, Pieces, column, ids, source_of, write

OPTIONS = st.fixed_dictionaries(
    {
        "batch_size": st.integers(1, 5),
        "last_batch": st.sampled_from(["short", "drop", "pad"]),
        "shuffle": st.booleans(),
        "seed": st.integers(0, 2),
        "window": st.sampled_from([None, 2, 7, 16]),
    }
)
STEPS = {
    "reader": lambda reader: reader,
    "map": lambda reader: Stream(reader).map(dict),
    "prefetch": lambda reader: Stream(reader).convert("numpy").prefetch(3).map(dict).prefetch(),
    "threads": lambda reader: Stream(reader).map(dict, workers=2),
}


def stored(state):
    text = json.dumps(state)
    assert len(text) < 4096
    return json.loads(text)


def listed(batches):
    return [ids(batch) for batch in batches]


def resumed(source, state):
    source.load_state_dict(stored(state))
    return source


def pieces(sizes):
    return Pieces([{"id": part} for part in np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])])


@settings(max_examples=200)
@given(
    st.sampled_from(SOURCES),
    st.integers(0, 40),
    OPTIONS,
    st.sampled_from([(0, 1), (0, 2), (2, 3)]),
    st.sampled_from([*STEPS]),
    st.integers(0, 2),
    st.lists(st.integers(0, 6), min_size=1, max_size=3),
)
def test_the_batches_are_those_that_would_have_come(
    kind, rows, options, shard, steps, epoch, stops
):
    def make():
        return STEPS[steps](TableReader(source_of(kind, rows), shard=shard, **options))

    unbroken, current = make(), make()
    *_, left, following = (listed(unbroken) for _ in range(epoch + 2))
    for _ in range(epoch):
        list(current)
    for stop in stops:
        batches, stop = iter(current), min(stop, len(left))
        assert listed(islice(batches, stop)) == left[:stop]
        current, left = resumed(make(), current.state_dict()), left[stop:]
    assert [listed(current), listed(current)] == [left, following]


def in_turn(reader, workers, state):
    """Return the batches as a loader does, which takes one from each worker in turn."""
    parts = [resumed(reader.split((0, 1), (n, workers), 0), state) for n in range(workers)]
    return [batch for batch in chain(*zip_longest(*map(listed, parts))) if batch is not None]


@settings(max_examples=300)
@given(
    st.sampled_from(["memory", "indexed", "pieces"]),
    st.lists(st.integers(0, 9), min_size=1, max_size=25),
    OPTIONS,
    st.lists(st.tuples(st.integers(1, 4), st.integers(1, 3), st.integers(0, 7)), min_size=2),
)
def test_no_row_is_lost_or_repeated_as_ranks_and_workers_change(kind, sizes, options, legs):
    rows, size, last = sum(sizes), options["batch_size"], options["last_batch"]
    source = pieces(sizes) if kind == "pieces" else source_of(kind, rows)
    first = TableReader(source, **options)
    first.set_epoch(3)
    state, left = first.state_dict(), [*range(rows)]
    for ranks, workers, steps in legs[:4]:
        readers = [TableReader(source, shard=(n, ranks), **options) for n in range(ranks)]
        parts = [in_turn(reader, workers, state) for reader in readers]
        seen = [*chain(*chain(*parts))]
        assert len(seen) == len(set(seen))
        assert set(seen) <= set(left)
        assert len(left) - len(seen) < (size * ranks if last == "drop" else 1)
        assert max(map(len, parts)) - min(map(len, parts)) <= (last == "short")
        assert all(len(batch) == size for part in parts for batch in part[:-1] if last != "pad")
        # This is the state that the parent of rank 0's workers makes.
        leader = resumed(readers[0].split((0, 1), (0, workers), 0), state)
        next(iter(leader), None)
        steps = min(steps, len(parts[0]))
        if steps:
            state = leader.state_dict(batches_taken=1) | {"workers": 1}
            state["legs"][-1] += steps - workers
        for row in chain(*(batch for part in parts for batch in part[:steps])):
            left.remove(row)
        assert [in_turn(each, workers, state) for each in readers] == [p[steps:] for p in parts]


@pytest.mark.parametrize("kind", SOURCES)
@pytest.mark.parametrize("looker", [0, 1])
def test_rank_0_s_state_serves_a_rank_that_has_not_looked_as_it_has(kind, looker):
    def readers():
        return [TableReader(source_of(kind, 40), 2, shuffle=True, shard=(n, 2)) for n in range(2)]

    before = readers()
    next(iter(before[looker]))
    passes = [*map(iter, before)]
    for each in passes:
        list(islice(each, 3))
    state = before[0].state_dict()
    assert [listed(resumed(each, state)) for each in readers()] == [*map(listed, passes)]


@pytest.mark.parametrize("steps", STEPS)
def test_the_state_follows_the_loop(steps):
    def make():
        reader = TableReader(source_of("memory", 20), 2, shuffle=True)
        return reader, STEPS[steps](reader)

    (reader, stream), epochs = make(), make()[0]
    first, _, third = (listed(epochs) for _ in range(3))
    for count, _ in enumerate(stream, start=1):
        if count == 4:
            next(iter(stream))  # A sample is logged.
        assert reader.state_dict() == stream.state_dict()
        assert listed(resumed(make()[1], stream.state_dict())) == first[count:]
    assert listed(resumed(make()[1], stream.state_dict())) == third


def test_read_example_set_epoch_and_pickles():
    def make():
        return TableReader(source_of("pieces", 20), 3, shuffle=True)

    reader, whole = make(), listed(make())
    reader.read_example(), reader.read_example(), reader.peek_example()
    state = reader.state_dict()
    other = make()
    other.peek_example()
    assert resumed(other, state).state_dict() == state
    assert listed(pickle.loads(pickle.dumps(other))) == whole[2:]
    other.set_epoch(0)
    assert ids(other.peek_example()) == ids(other.read_example()) == whole[2]
    other.set_epoch(0)
    assert listed(other) == whole
    resumed(other, state).set_epoch(1)
    assert sorted(column(other, "id")) == [*range(20)]


def test_blocks_need_a_count():
    reader = TableReader(source_of("memory", 20), 3, shuffle=True)
    order = column(reader.blocks(), "id")
    with pytest.raises(BridgeError, match="batches_taken=n"):
        reader.state_dict()
    assert column(resumed(reader, reader.state_dict(batches_taken=2)), "id") == order[6:]
    reader.set_epoch(0)
    with pytest.raises(BridgeError, match="no iteration has begun"):
        reader.state_dict(batches_taken=2)


class Samples:
    """A map-style dataset that notes which rows it loads."""

    def __init__(self):
        self.loaded = []

    def __len__(self):
        return 11

    def __getitem__(self, index):
        self.loaded.append(index)
        return {"id": index}


class Epochal:
    epoch = 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        self.epoch += 1
        return ({"id": np.array([self.epoch, n])} for n in range(5))


@pytest.mark.parametrize(
    "make",
    [
        lambda: Stream(source_of("stream", 40)).prefetch(),
        lambda: Stream(lambda: iter(source_of("stream", 40))).map(dict),
        lambda: Stream(Samples()).batch(3).prefetch(),
        lambda: Stream(Samples()).map(dict, workers=2).batch(2, last_batch="drop"),
        lambda: Stream(Epochal()),
        lambda: Stream(Counting()).map(lambda batch: {"id": batch["id"] + 100 * batch["epoch"]}),
        lambda: TableReader(Epochal(), 3, shuffle=True),
        lambda: TableReader(Stream(TableReader(Indexed(20), 3, shuffle=True)).map(dict), 4),
    ],
)
@pytest.mark.parametrize("stop", [0, 1, 4])
def test_other_sources_are_read_again(make, stop):
    stream = make()
    list(stream)
    batches = iter(stream)
    list(islice(batches, stop))
    other = resumed(make(), stream.state_dict())
    assert [listed(other), listed(other)] == [listed(batches), listed(stream)]


def test_a_state_at_a_short_last_batch_loads():
    def make():
        return Stream([{"id": n} for n in range(9)]).batch(4)

    stream = make()
    list(islice(stream, 3))
    assert listed(resumed(make(), stream.state_dict())) == []


def test_no_step_and_no_dataset_sees_the_rows_that_are_passed_over():
    stream, samples, mapped = Stream(Samples()).batch(3), Samples(), []
    list(islice(stream, 2))
    list(resumed(Stream(samples).map(mapped.append).map(lambda _: 0).batch(3), stream.state_dict()))
    assert samples.loaded == [row["id"] for row in mapped] == [6, 7, 8, 9, 10]


@pytest.mark.parametrize("wrap", [Stream, lambda source: TableReader(source, 2)])
def test_a_stream_that_differs_raises(wrap):
    def make(numbers):
        return wrap(lambda: ({"id": np.array([n, n])} for n in numbers))

    stream = make(range(9))
    list(islice(stream, 5))
    with pytest.raises(LossError, match=r"begins with other data.*seed"):
        next(iter(resumed(make(range(9)[::-1]), stream.state_dict())))
    with pytest.raises(LossError, match="ended after 4 items, and its state has taken 5"):
        list(resumed(make(range(4)), stream.state_dict()))


def test_a_reader_of_a_stream_says_that_it_is_not_elastic():
    def make(ranks):
        return TableReader(source_of("stream", 40), 2, shard=(0, ranks))

    reader = make(2)
    list(islice(reader, 2))
    with pytest.raises(ArgumentError, match=r"saved on 2 ranks.*cannot resume on 3"):
        make(3).load_state_dict(reader.state_dict())
    list(reader)
    assert listed(resumed(make(3), reader.state_dict())) == listed(make(3))


@pytest.mark.parametrize("wrap", [Stream, lambda source: TableReader(source, 3)])
def test_a_source_that_was_one_of_several_shards_is_not_taken_for_the_whole(wrap):
    class Shard:
        def __init__(self, count):
            self.batches = source_of("stream", 40)[: 6 // count]

        def __len__(self):
            return len(self.batches)

        def __iter__(self):
            return iter(self.batches)

    with pytest.raises(ArgumentError, match="items is 3 in the state and 6 here"):
        wrap(Shard(1)).load_state_dict(wrap(Shard(2)).state_dict())


@pytest.mark.needs("torch")
def test_a_stream_s_checksum_reads_tensors_and_leaves_them_alone():
    import torch

    def make(start):
        return Stream(lambda: (tensors[n] for n in range(start, start + 3)))

    tensors = [torch.full([2], n) for n in range(4)]
    stream = make(0)
    next(iter(stream)).resize_(1000)
    with pytest.raises(LossError, match="other data"):
        list(resumed(make(1), stream.state_dict()))


TABLE = {"id": np.arange(50), "x": np.ones(50), "word": ["a", "b"] * 25}


@pytest.mark.parametrize(
    ("source", "options", "named"),
    [
        (
            {name: values[1:] for name, values in TABLE.items()},
            {},
            "rows is 50 in the state and 49",
        ),
        (TABLE | {"id": np.arange(50)[::-1]}, {}, "data is"),
        (TABLE | {"word": ["b", "a"] * 25}, {}, "data is"),
        (TABLE | {"y": np.ones(50)}, {}, "batch_columns is.*y: float64"),
        ([TABLE | {"word": np.array(TABLE["word"])}], {}, "source is 'table' in the state"),
        (TABLE, {"batch_size": 5}, "batch_size is 4 in the state and 5 here"),
        (TABLE, {"seed": 1}, "seed is 0 in the state and 1 here"),
        (TABLE, {"shuffle": False}, "shuffle is True"),
        (TABLE, {"last_batch": "drop"}, "last_batch is 'short'"),
        (TABLE, {"columns": ["id"]}, "columns is"),
        (TABLE, {"dtype": "float32"}, "dtype is"),
        (TABLE, {"fill": {"x": 0}}, "fill is"),
        (TABLE, {"categories": {"word": ["b", "a"]}}, "categories is"),
    ],
)
def test_a_state_of_other_data_or_options_names_the_difference(source, options, named):
    usual = {"batch_size": 4, "shuffle": True}
    other, untouched = (TableReader(source, **usual | options) for _ in range(2))
    reader = TableReader(TABLE, **usual)
    list(islice(reader, 3))
    with pytest.raises(ArgumentError, match=named):
        other.load_state_dict(reader.state_dict())
    assert listed(other) == listed(untouched)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "format version 2.*reads version 1. Upgrade"),
        ({"version": None}, "has no version"),
        ({"legs": [1, 1]}, "damaged"),
        ({"legs": [0, 1, 1]}, "damaged"),
        ({"legs": [1, 1, -1]}, "damaged"),
        ({"legs": [10**9, 1, 1]}, "damaged"),
        ({"legs": [1, 1, 1] * 1000}, "damaged"),
        ({"epoch": "1"}, "damaged"),
        ({"workers": 2, "legs": [1, 1, 3]}, "one of 2 workers"),
        ({"numpy_random_numbers": 1}, "numpy_random_numbers is 1"),
    ],
)
def test_a_damaged_or_newer_state(change, message):
    reader = TableReader(TABLE, 4, shuffle=True)
    with pytest.raises(ArgumentError, match=message):
        reader.load_state_dict(reader.state_dict() | change)
    with pytest.raises(ArgumentError, match="no version"):
        reader.load_state_dict(None)


def test_random_columns_of_an_indexed_source_do_not_count_as_other_data():
    class Noisy(Indexed):
        def __getitem__(self, positions):
            noise = np.random.default_rng().random(len(positions))
            return super().__getitem__(positions) | {"noise": noise}

    reader = TableReader(Noisy(9), 3)
    next(iter(reader))
    assert listed(resumed(TableReader(Noisy(9), 3), reader.state_dict())) == [[3, 4, 5], [6, 7, 8]]


def test_the_state_stays_small():
    names = [f"é{n:0100}" for n in range(500)]
    table, options = dict.fromkeys(names, np.arange(1000)), dict.fromkeys(names, 0)
    reader = TableReader(table, 1, columns=names, fill=options, dtype=dict.fromkeys(names, "int32"))
    state = reader.state_dict()
    assert stored(state | {"legs": [8192, 16, 100_000] * 100})


@pytest.mark.needs("arrow")
def test_parquet_is_known_by_its_contents_and_not_by_its_path(tmp_path):
    def reader(name, numbers, **options):
        path = write(tmp_path / name, {"row_group_size": 7}, id=numbers, text=[*map(str, numbers)])
        return TableReader(path, 4, shuffle=True, **options)

    first = reader("a", np.arange(100))
    batches = iter(first)
    list(islice(batches, 9))
    state = first.state_dict()
    assert listed(resumed(reader("b", np.arange(100)), state)) == listed(batches)
    with pytest.raises(ArgumentError, match="data is"):
        resumed(reader("c", np.arange(100)[::-1]), state)
    with pytest.raises(ArgumentError, match="window is 131072 in the state and 50 here"):
        resumed(reader("d", np.arange(100), window=50), state)


@pytest.mark.parametrize("sizes", [[3000] * 10, [1000] * 19, [2000] * 10 + [3], [400] * 150])
@pytest.mark.parametrize("window", [None, 500, 6000])
def test_each_batch_of_sorted_data_draws_on_ten_pieces(sizes, window):
    reader, ends = TableReader(pieces(sizes), 48, shuffle=True, window=window), np.cumsum(sizes)
    for _ in range(3):
        *batches, _ = (batch["id"] for batch in reader)
        assert min(len({*ends.searchsorted(batch, "right")}) for batch in batches) >= 10


def test_a_resume_reads_only_the_pieces_that_are_left():
    source, read = pieces([100] * 200), []
    reader = TableReader(source, 10, shuffle=True, window=500)
    batches = iter(reader)
    list(islice(batches, 1800))
    state, left = reader.state_dict(), listed(batches)
    source.read = lambda piece: read.append(piece) or Pieces.read(source, piece)
    assert listed(resumed(reader, state)) == left
    assert len(read) == len(set(read)) == 20


@pytest.mark.needs("tensorflow")
@pytest.mark.parametrize("steps", ["reader", "map"])
def test_tf_data_resumes_and_keeps_its_cardinality(steps):
    import tensorflow as tf

    from bridgecore_tensorflow import make_tf_dataset

    def make():
        return STEPS[steps](TableReader(source_of("memory", 20), 3, shuffle=True))

    def epoch(dataset):
        return [batch["id"].numpy().tolist() for batch in dataset]

    source = make()
    dataset = make_tf_dataset(source)
    first = epoch(dataset)
    state, last = (source.state_dict(batches_taken=count) for count in (2, 7))
    second = epoch(dataset)
    other = make_tf_dataset(resumed(make(), state))
    assert (len(other), epoch(other), epoch(other)) == (7, first[2:], second)
    at_end = make_tf_dataset(resumed(make(), last))
    assert (epoch(at_end), epoch(at_end)) == ([], second)
    source.load_state_dict(state)
    with pytest.raises(tf.errors.InvalidArgumentError, match="older than the loaded state"):
        epoch(dataset)


@pytest.mark.needs("tensorflow")
@pytest.mark.parametrize("steps", ["reader", "map"])
def test_tf_data_follows_a_later_set_epoch(steps):
    from bridgecore_tensorflow import make_tf_dataset

    reader = TableReader(source_of("memory", 20), 3, shuffle=True)
    dataset = make_tf_dataset(STEPS[steps](reader))
    reader.set_epoch(5)
    found = [batch["id"].numpy().tolist() for batch in dataset]
    reader.set_epoch(5)
    assert found == [batch["id"].tolist() for batch in reader]


def on_disk(kind, folder):
    numbers = np.arange(20_000)
    wide = np.repeat(numbers, 100).reshape(-1, 100)
    if kind == "memmap":
        np.save(folder / "wide.npy", wide)
        return {"id": numbers, "x": np.load(folder / "wide.npy", mmap_mode="r")}
    if kind == "zarr":
        import zarr

        return {"id": numbers, "x": zarr.create_array(folder / "x", data=wide, chunks=(700, 100))}
    if kind == "h5py":
        import h5py

        file = h5py.File(folder / "a.h5", "w")
        file["id"] = numbers
        file.create_dataset("x", data=wide, chunks=(700, 100))
        return file
    import pyarrow as pa
    import pyarrow.parquet as pq
    from pyarrow import feather

    table = pa.table({"id": numbers, "x": pa.FixedSizeListArray.from_arrays(wide.ravel(), 100)})
    if kind == "feather":
        feather.write_feather(table, folder / "a.feather", chunksize=1500)
        return folder / "a.feather"
    # One row group is too large for one chunk.
    with pq.ParquetWriter(folder / "a.parquet", table.schema) as writer:
        writer.write_table(table[:12_000])
        writer.write_table(table[12_000:], 700)
    return folder / "a.parquet" if kind == "parquet" else pq.ParquetFile(folder / "a.parquet")


@pytest.mark.needs("arrow", "ecosystem")
@pytest.mark.parametrize("kind", ["memmap", "zarr", "h5py", "feather", "parquet", "ParquetFile"])
def test_files_and_arrays_on_disk_resume_on_any_number_of_shards(tmp_path, kind):
    def shards(count):
        options = {"shuffle": True, "window": 3000, "columns": {"id": "id", "features": "x"}}
        return [TableReader(source, 64, shard=(n, count), **options) for n in range(count)]

    source = on_disk(kind, tmp_path)
    first = shards(2)
    passes = [*map(iter, first)]
    seen = [row for each in passes for row in column(islice(each, 100), "id")]
    state = first[0].state_dict()
    assert [listed(resumed(each, state)) for each in shards(2)] == [*map(listed, passes)]
    for batch in chain.from_iterable(resumed(each, state) for each in shards(3)):
        assert np.array_equal(batch["features"][:, 99], batch["id"])
        seen += ids(batch)
    assert sorted(seen) == [*range(20_000)]
