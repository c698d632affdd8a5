"""A block's memory is used again, but never while anything still refers to it."""

import numpy as np
import pytest

from bridgecore import convert
from bridgecore.streams import TableReader
from support.frameworks import NAMES

ROWS = 300_000


@pytest.mark.parametrize("target", NAMES)
def test_batches_that_are_kept_keep_their_values(target):
    batches = convert(TableReader({"id": np.arange(ROWS, dtype="int32")}, 1024), target)
    kept = {index: batch["id"] for index, batch in enumerate(batches) if index % 100 == 0}
    for _ in TableReader({"id": np.zeros(ROWS, "int32")}, 1024):
        pass
    for index, ids in kept.items():
        assert convert(ids, "numpy").tolist() == [*range(index * 1024, (index + 1) * 1024)]


@pytest.mark.parametrize("dtype", ["float64", "datetime64[us]"])
def test_blocks_in_used_memory_have_their_own_values(dtype):
    values, start = np.arange(ROWS).astype(dtype), 0
    for block in TableReader({"x": values}, 1024).blocks():
        assert block["x"].dtype == dtype
        assert np.array_equal(block["x"], values[start : start + block.num_rows])
        start += block.num_rows
    assert start == ROWS
