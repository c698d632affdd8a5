"""Shards fit together with no word between them, and checksums see every row."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridgecore import ArgumentError, LossError, NoRouteError
from bridgecore.streams import Selection, Stream, TableReader
from bridgecore_streams.readers import contents
from support.readers import SOURCES, ids, source_of


@given(
    st.sampled_from(SOURCES),
    st.integers(24, 60),
    st.lists(st.tuples(st.integers(0, 3), st.integers(0, 2)), min_size=2, max_size=4),
)
def test_seeds_and_looks_may_differ_between_shards(kind, rows, shards):
    readers = [
        TableReader(source_of(kind, rows), 3, shuffle=True, seed=seed, shard=(index, len(shards)))
        for index, (seed, _) in enumerate(shards)
    ]
    for _ in range(2):
        for reader, (_, looks) in zip(readers, shards, strict=True):
            for _ in range(looks):
                next(iter(reader))
        seen = [row for reader in readers for batch in reader for row in ids(batch)]
        assert sorted(seen) == list(range(rows))


def test_each_seed_has_its_own_order_which_no_look_changes():
    """Otherwise the state of a rank that has looked alone would not fit the others."""

    def reader(seed):
        return TableReader(source_of("memory", 400), 20, shuffle=True, seed=seed, shard=(0, 2))

    firsts = [{tuple(ids(next(iter(each)))) for _ in range(3)} for each in map(reader, range(3))]
    assert [*map(len, firsts), len(set.union(*firsts))] == [1, 1, 1, 3]


def test_a_loop_that_only_looks_is_refused():
    reader = TableReader(source_of("memory", 400), 20, shuffle=True, shard=(0, 2))
    for _ in reader:  # Within an epoch, any number of looks is fine.
        for _ in range(20):
            next(iter(reader))
    for _ in range(100):
        next(iter(reader))
    with pytest.raises(LossError, match="Keep one iterator"):
        next(iter(reader))
    reader.set_epoch(1)
    assert len(next(iter(reader))["id"]) == 20


def summary(table, cut):
    tables = [{n: c[start : start + cut] for n, c in table.items()} for start in range(0, 30, cut)]
    reports = []
    chunks = (
        TableReader(part, 1, pad_values={"runs": 0})._source.take(range(len(part["n"])))
        for part in tables
    )
    list(contents.witnessed_rows(lambda count, seen: reports.append((count, seen.key)), chunks))
    return reports


@given(st.integers(1, 30), st.integers(0, 28), st.sampled_from(["n", "text", "runs", "masked"]))
def test_a_checksum_follows_the_rows_and_not_their_chunks(cut, row, name):
    table = {
        "n": np.arange(30.0),
        "text": np.array([f"é{n}" * (n % 4 + 1) for n in range(30)], object),
        "runs": [[n] * (1 + n % 3) for n in range(30)],
        "masked": np.ma.MaskedArray(np.arange(30), np.arange(30) % 2),
    }
    before = summary(table, 30)
    assert summary(table, cut) == before
    order = [*range(row), row + 1, row, *range(row + 2, 30)]
    column = table[name]
    table[name] = [column[n] for n in order] if name == "runs" else column[order]
    assert summary(table, cut)[-1] != before[-1]


@pytest.mark.needs("scipy", "arrow", "pandas")
def test_a_checksum_sees_into_every_kind_of_batch():
    import datetime
    from types import SimpleNamespace

    import pandas as pd
    import pyarrow as pa
    from scipy import sparse

    for make in (
        lambda n: [0] * 100 + [n],
        lambda n: {"a": (np.array(["x"] * 100 + [str(n)], object),)},
        lambda n: sparse.csr_array(np.eye(3)[[n]]),
        lambda n: pa.table({"a": [[1], [2, n]], "b": ["x", "y"]}),
        lambda n: pd.DataFrame({"a": [1.5], "b": [str(n)]}),
        lambda n: SimpleNamespace(x=np.arange(n, n + 2), other=object()),
        lambda n: [datetime.date(2020, 1, n)],
        lambda n: np.array([n], "datetime64[s]"),
    ):
        one, same, other = (contents.of_batches([make(n)]).key for n in (1, 1, 2))
        assert one == same != other, make(1)


@pytest.mark.parametrize(
    "call",
    [
        lambda: Stream([]).prefetch(0),
        lambda: Stream([]).prefetch(True),
        lambda: Stream([]).prefetch_to_device("cpu", -1),
        lambda: Selection([], [], None),
        lambda: Selection([], ["a", "a"], None),
        lambda: Selection([], ["a", "b"], ["float32"]),
    ],
)
def test_senseless_arguments(call):
    with pytest.raises(ArgumentError) as caught:
        call()
    assert isinstance(caught.value, ValueError)
    assert isinstance(caught.value, NoRouteError)


def test_shards_with_their_own_seeds_resume_only_on_as_many():
    def shard(index, count):
        return TableReader({"id": range(60)}, 4, shuffle=True, seed=index, shard=(index, count))

    readers = [shard(index, 3) for index in range(3)]
    passes = [iter(reader) for reader in readers]
    seen = [row for batches in passes for _ in range(2) for row in ids(next(batches))]
    states = [reader.state_dict() for reader in readers]
    with pytest.raises(ArgumentError, match="seed is 0 in the state and 1 here"):
        shard(1, 2).load_state_dict(states[0])
    with pytest.raises(ArgumentError, match="shard 1's own state"):
        shard(1, 2).load_state_dict(states[1])
    for index, state in enumerate(states):
        reader = shard(index, 3)
        reader.load_state_dict(state)
        seen += [row for batch in reader for row in ids(batch)]
    assert sorted(seen) == [*range(60)]
