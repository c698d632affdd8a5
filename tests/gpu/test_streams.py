"""Batches are uploaded beside the loop's own work, and are right when the loop uses them."""

from contextlib import nullcontext

import numpy as np
import pytest

from bridgecore import DeviceError
from bridgecore.streams import Stream
from support.gpus import GPUS

every = pytest.mark.parametrize("gpu", GPUS.values(), ids=GPUS)


def reusing(size, count=8):
    buffer = np.empty(size, "float32")
    for index in range(count):
        buffer[...] = index
        yield {"x": buffer, "index": index}


@every
@pytest.mark.parametrize("size", [3, 30_000_000])
def test_the_loop_waits_for_each_upload(gpu, size):
    stream = Stream(reusing(size)).convert(gpu.name).prefetch_to_device("cuda:0")
    with gpu.on_own_stream():
        sums = [(batch["x"][-1] + batch["x"][0]) for batch in stream]
        assert [float(gpu.read(total)) for total in sums] == list(range(0, 16, 2))


@every
@pytest.mark.parametrize("own_stream", [False, True])
def test_a_later_upload_spares_a_batch_that_is_still_read(gpu, own_stream):
    stream = Stream(reusing(1 << 20)).convert(gpu.name).prefetch_to_device("cuda", buffer_size=1)
    with gpu.on_own_stream() if own_stream else nullcontext():
        results = [gpu.slowly(batch["x"]) for batch in stream]
        assert [set(np.unique(gpu.read(x))) for x in results] == [{n} for n in range(1, 9)]


@every
def test_two_streams_upload_at_once(gpu):
    streams = [
        Stream(reusing(1 << 22, 30)).convert(gpu.name).prefetch_to_device("cuda") for _ in "ab"
    ]
    sums = [float(gpu.read(a["x"][-1] + b["x"][0])) for a, b in zip(*streams, strict=True)]
    assert sums == list(range(0, 60, 2))


def test_a_pinned_buffer_that_the_source_reuses():
    torch = GPUS["torch"].torch
    buffer = torch.empty(30_000_000, pin_memory=True)
    stream = Stream(buffer.fill_(index) for index in range(6)).prefetch_to_device("cuda:0")
    assert [batch.unique().tolist() for batch in stream] == [[index] for index in range(6)]


def test_uploads_do_not_wait_for_the_loop_s_kernels():
    torch = GPUS["torch"].torch
    stream = Stream([torch.ones(1 << 20)] * 4).copy_to_device("cuda:0")
    list(stream)
    torch.cuda.synchronize()
    torch.cuda._sleep(2_000_000_000)
    busy = torch.cuda.current_stream().record_event()
    batches = list(stream)
    assert not busy.query()
    assert all(batch.sum() == 1 << 20 for batch in batches)


def test_a_data_loader_feeds_every_framework():
    torch = GPUS["torch"].torch
    rows = torch.utils.data.TensorDataset(torch.arange(10.0), torch.arange(10))
    loader = torch.utils.data.DataLoader(rows, batch_size=4)
    for gpu in GPUS.values():
        stream = Stream(loader).convert(gpu.name).prefetch_to_device("cuda:0")
        assert np.concatenate([gpu.read(x) for x, _ in stream]).tolist() == list(range(10))


@every
def test_a_missing_gpu(gpu):
    with pytest.raises(DeviceError, match="cuda:63"):
        Stream([]).convert(gpu.name).prefetch_to_device("cuda:63")
