"""Two gloo ranks on loopback write down the rows that they see. test_torch_dataset.py runs it."""

import json
import os
import sys
from datetime import timedelta
from pathlib import Path

import torch
from torch import distributed
from torch.utils.data import DataLoader, DistributedSampler

from bridgecore.streams import Stream, TableReader
from bridgecore_torch import make_torch_dataset

sys.path.insert(0, str(Path(__file__).parents[1]))
from support.readers import SOURCES, Counting, ids, source_of


def reader(kind, last, **options):
    return TableReader(source_of(kind, 17), 4, shuffle=True, last_batch=last, **options)


def loader(dataset, start="fork", **options):
    return DataLoader(dataset, None, num_workers=2, multiprocessing_context=start, **options)


def jobs(rank, inherited):
    for kind in SOURCES:
        for last in ("short", "drop", "pad"):
            yield f"reader {kind} {last}", make_torch_dataset(reader(kind, last))
        yield f"reader {kind} pad, workers", loader(make_torch_dataset(reader(kind, "pad")))
    yield "the parent's reader, pad", loader(inherited)
    sharded = reader("memory", "pad", shard=(rank, 2))
    yield "sharded reader, pad", make_torch_dataset(sharded)
    yield "sharded reader in a reader", make_torch_dataset(TableReader(sharded, 3, columns="id"))
    yield "mapped reader, pad", make_torch_dataset(Stream(reader("memory", "pad")).map(dict))
    yield "nested reader, pad", make_torch_dataset(make_torch_dataset(reader("memory", "pad")))
    yield "a user's", loader(make_torch_dataset(Counting()))
    samples = [{"id": n} for n in range(10)]
    yield "sampled", make_torch_dataset(DataLoader(samples, 2, sampler=DistributedSampler(samples)))
    start = ("fork", "spawn")[rank]  # Spawning is slow, and the two must agree anyway.
    spawned = make_torch_dataset(reader("memory", "drop"))
    yield "reader drop, spawned", loader(spawned, start, persistent_workers=True)


def run(rank, folder, inherited):
    store, wait = f"file://{folder}/store", timedelta(seconds=120)
    distributed.init_process_group("gloo", store, wait, world_size=2, rank=rank)
    seen = {}
    for job, batches in jobs(rank, inherited):
        seen[job] = [[], []]
        for epoch in seen[job]:
            for batch in batches:
                epoch.append(ids(batch))
                if "pad" in job or "drop" in job:  # As a training step does.
                    distributed.all_reduce(torch.ones(1))
    Path(folder, f"{rank}.json").write_text(json.dumps(seen))
    distributed.barrier()
    distributed.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    arguments = (sys.argv[1], make_torch_dataset(reader("memory", "pad")))
    torch.multiprocessing.start_processes(run, arguments, 2, start_method="fork")
