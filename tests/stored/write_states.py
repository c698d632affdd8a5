"""Writes the states of one format version: `python tests/stored/write_states.py VERSION`.

Each is stored with the batches that it has left. A change to a state's keys, to a checksum or to
the order of an epoch gets the next version, and earlier files are never written again.
"""

import json
import sys
from itertools import islice
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
if __name__ == "__main__":
    sys.path.insert(0, str(HERE.parent))

from bridgecore import Pad  # noqa: E402
from bridgecore.streams import Stream, TableReader  # noqa: E402
from support.readers import Indexed, Pieces, ids, source_of  # noqa: E402

TABLE = {
    "id": np.arange(60),
    "price": [None, 1.5, 2.0] * 20,
    "size": ["S", "L"] * 30,
    "tokens": [[7], [8, 9]] * 30,
}
COLUMNS = {
    "dtype": "float32",
    "fill": {"price": 0},
    "categories": {"size": ["S", "L"]},
    "pad_values": {"tokens": Pad(0, multiple=2)},
}
LARGE = Pieces([{"id": part} for part in np.split(np.arange(300_000), 15)])
SOURCES = {
    "table": lambda shard: TableReader(TABLE, 4, shuffle=True, seed=1, shard=shard, **COLUMNS),
    "large": lambda shard: TableReader(Indexed(70_000), 4, shuffle=True, shard=shard),
    "pieces": lambda shard: TableReader(LARGE, 4, shuffle=True, seed=2, shard=shard),
    "parquet": lambda shard: TableReader(
        HERE / "states" / "rows.parquet", 4, shuffle=True, window=16, last_batch="pad", shard=shard
    ),
    "stream": lambda _: TableReader(source_of("stream", 60), 4, shuffle=True, window=16),
    "rows": lambda _: Stream([{"id": n} for n in range(60)]).batch(4),
}


def first_batches(source):
    return [ids(batch) for batch in islice(source, 5)]


def written(make):
    """Take two steps of the second epoch on two shards and one on three, and go on with one."""
    first, second, last = make((0, 2)), make((0, 3)), make(None)
    list(first), list(islice(first, 2))
    second.load_state_dict(first.state_dict())
    next(iter(second))
    last.load_state_dict(state := second.state_dict())
    return {"state": state, "batches": first_batches(last)}


if __name__ == "__main__":
    with open(HERE / "states" / f"version{int(sys.argv[1])}.json", "x") as file:
        lines = (f'"{name}": {json.dumps(written(make))}' for name, make in SOURCES.items())
        print("{", ",\n".join(lines), "}", sep="\n", file=file)
