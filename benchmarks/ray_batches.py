"""A table as torch batches, beside Ray Data. Ray runs in a network namespace, as in the tests."""

import json
import sys
from pathlib import Path

from harness import Row, Table, race

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support import local_ray

BATCHES = {64: 1000, 4096: 100}


def measure():
    """Yield each job's name and times. Ray's dataset is in its object store beforehand."""
    import numpy as np
    import pyarrow as pa
    import ray
    import torch

    from bridgecore.streams import TableReader
    from bridgecore_torch import make_torch_dataset

    for size, count in BATCHES.items():
        rows, random = size * count, np.random.default_rng(0)
        features = pa.FixedShapeTensorArray.from_numpy_ndarray(random.random((rows, 32), "float32"))
        table = pa.table({"x": features, "weight": random.random(rows), "y": np.arange(rows)})
        dataset = ray.data.from_arrow(table).materialize()
        for shuffle in (False, True):
            ours = make_torch_dataset(TableReader(table, size, shuffle=shuffle, seed=0))
            window = {"local_shuffle_buffer_size": rows} if shuffle else {}
            peer = dataset.iter_torch_batches(batch_size=size, **window)
            for batches in (ours, peer):
                assert (
                    torch.cat([batch["y"] for batch in batches]).sort()[0].equal(torch.arange(rows))
                )
            epochs = ("for _ in ours: pass", "for _ in peer: pass")
            job = f"{count:,} batches of {size:,}, {'shuffled' if shuffle else 'in order'}"
            yield job, *race(*epochs, rounds=3, ours=ours, peer=peer)


def torch_batches_beside_ray():
    rows = [Row(*job) for job in json.loads(local_ray.run(__file__).splitlines()[-1])]
    table = Table("A table to torch batches, beside Ray", "iter_torch_batches", rows, "2x for each")
    table.met = table.worst >= 2
    return table


BENCHMARKS = [torch_batches_beside_ray]

if __name__ == "__main__":
    with local_ray.cluster():
        results = list(measure())
    print(json.dumps(results))
