"""Large Parquet row groups are decoded in threads, which change nothing but the time."""

import threading

import numpy as np
import pytest

from bridgecore import BridgeError
from bridgecore.streams import TableReader
from support.readers import write

pytestmark = pytest.mark.needs("arrow")
GROUP, ROWS = 40_000, 400_000
OPTIONS = {"row_group_size": GROUP, "compression": "none", "use_dictionary": False}


def decoders():
    return [t for t in threading.enumerate() if t.name.startswith("bridgecore-parquet")]


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr("bridgecore_arrow._pieces.usable_cpus", lambda: 2)
    yield write(tmp_path / "a.parquet", OPTIONS, id=np.arange(ROWS), x=np.arange(ROWS) / 2)
    assert not decoders()


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("shards", [1, 3])
def test_each_row_comes_once_in_writable_memory(path, shuffle, shards):
    seen = []
    for index in range(shards):
        for batch in TableReader(path, 999, shuffle=shuffle, shard=(index, shards)):
            assert np.array_equal(batch["x"] * 2, batch["id"])
            seen.append(batch["id"].copy())
            batch["id"][:] = batch["x"][:] = -1
    order = np.concatenate(seen)
    assert np.array_equal(np.sort(order) if shuffle else order, np.arange(ROWS))


def test_the_threads_end_with_the_loop(path):
    for _ in TableReader(path, 8):
        assert decoders()
        break
    assert not decoders()


@pytest.mark.parametrize("taken", [1, ROWS // GROUP])
def test_a_file_that_is_rewritten_is_refused(path, taken):
    batches = iter(TableReader(path, GROUP))
    for _ in range(taken):
        next(batches)
    write(path.with_name("new"), OPTIONS, id=-np.arange(ROWS), x=np.zeros(ROWS)).replace(path)
    with pytest.raises(BridgeError, match="has changed"):
        list(batches)


def test_a_damaged_row_group_raises_at_its_position(path):
    import pyarrow.parquet as pq

    with path.open("r+b") as file:
        file.seek(pq.read_metadata(path).row_group(2).column(0).data_page_offset)
        file.write(bytes(64))
    batches = iter(TableReader(path, GROUP))
    assert [next(batches)["id"][0] for _ in range(2)] == [0, GROUP]
    with pytest.raises(BridgeError, match=r"a\.parquet could not be read"):
        next(batches)


def test_forks_and_exit_in_the_middle_of_an_epoch(path, python):
    code = f"""
        import atexit, os, warnings
        from bridgecore import BridgeError
        from bridgecore.streams import TableReader
        from bridgecore_arrow import _pieces
        warnings.simplefilter("ignore")
        _pieces.usable_cpus = lambda: 2
        peeked = TableReader({str(path)!r}, {GROUP})
        batches = iter(TableReader({str(path)!r}, {GROUP}))
        peeked.peek_example(), next(batches)
        if not os.fork():
            try:
                next(batches)
            except BridgeError as error:
                print("before a fork" in str(error), len(list(peeked)), flush=True)
            os._exit(0)
        os.wait()
        atexit.register(lambda: print(sum(1 for _ in batches)))
    """
    assert python(code).split() == ["True", "10", "9"]
