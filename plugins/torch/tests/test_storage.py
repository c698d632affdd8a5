"""Views of a tensor outlive a move of its storage to shared memory."""

import copy
import gc
import pickle
import weakref
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest
import torch
import torch.multiprocessing

from bridgecore import convert
from support.frameworks import TORCH_COPIES

KEEPS = pytest.mark.skipif(TORCH_COPIES, reason="a view outlives a move from torch 2.12 on")
# A block this large is unmapped when it is freed, so a stale view crashes the child.
PRELUDE = """
    import numpy as np, torch, torch.multiprocessing as mp
    from bridgecore import convert
    N = 10_000_000
"""


@KEEPS
def test_views_survive_every_move(python):
    code = """
    def by_queue(t):
        queue = mp.Queue()
        queue.put(t)
        assert queue.get().sum() == N

    def by_other_strategy(t):
        mp.set_sharing_strategy("file_system")
        t.share_memory_()
        t.untyped_storage()._share_filename_cpu_()
        mp.set_sharing_strategy("file_descriptor")

    sources = [
        lambda: torch.ones(N),
        lambda: torch.ones(N + 5)[5:],
        lambda: torch.ones(N, dtype=torch.float64).share_memory_(),
        lambda: torch.from_numpy(np.ones(N)),
        lambda: convert(np.ones(N), "torch"),
    ]
    views = [
        lambda t: convert(t, "numpy"),
        lambda t: convert(t, "tensor"),
        lambda t: convert({"t": t.view(2, -1).T}, "numpy")["t"][:],
        lambda t: convert(t, np.ma.MaskedArray),
        lambda t: convert(t, "example", copy=False)["0"],
    ]
    for index, source in enumerate(sources):
        for move in (torch.Tensor.share_memory_, by_queue, by_other_strategy):
            t = source()
            view = views[index](t)
            move(t)
            del t
            assert np.asarray(view).sum() == N
    print("valid")
    """
    assert python(PRELUDE + code) == "valid"


@KEEPS
def test_a_conversion_beside_a_queue_s_feeder_thread(python):
    code = """
    import time
    queue = mp.Queue()
    for turn in range(8):
        t = torch.ones(N)
        queue.put(t)
        time.sleep(turn // 2 * 0.002)
        result = convert(t, "numpy", copy=bool(turn % 2))
        queue.get()
        assert result.sum() == N
    print("valid")
    """
    assert python(PRELUDE + code) == "valid"


@pytest.mark.parametrize("can_keep", [True, False])
def test_a_move_that_starts_while_a_call_reads(python, can_keep):
    code = f"""
    import threading
    if not {can_keep}:
        torch.UntypedStorage._swap_data_ptr_ = None
    calls = [
        dict(to="numpy", copy=True), dict(to="numpy", dtype="int32"), dict(to="numpy"),
        dict(copy=True), dict(dtype="float64"), dict(dtype="bfloat16"),
    ]
    for options in calls * 3:
        t = torch.ones(N)
        convert(t[:2], **options)
        move = threading.Timer(0.001, t.share_memory_)
        move.start()
        result = convert(t, **options)
        move.join()
        assert t.is_shared() and (result == 1).all()

    t = torch.full([N], 0.5)
    try:
        convert(t, "numpy", dtype="int32")
    except ValueError as error:  # Its traceback holds a view, which no call reads.
        move = threading.Thread(target=t.share_memory_)
        move.start()
        move.join()
    print(t.is_shared())
    """
    assert python(PRELUDE + code) == "True"


def test_a_spawned_data_loader(python):
    code = """
    t = torch.ones(N)
    view = convert(t, "numpy")
    dataset = torch.utils.data.TensorDataset(t.view(2, -1))
    loader = torch.utils.data.DataLoader(dataset, num_workers=1, multiprocessing_context="spawn")
    print(len(list(loader)), int(view.sum()))
    """
    assert python(PRELUDE + code) == "2 10000000"


@pytest.mark.needs("scipy")
@KEEPS
def test_sparse_buffers_and_extended_dtypes(python):
    code = """
    half = torch.ones(N, dtype=torch.bfloat16)
    matrix = torch.sparse_csr_tensor(torch.tensor([0, N]), torch.arange(N), torch.ones(N), (1, N))
    bits, shared = convert(half, "numpy", copy=False), convert(matrix, "scipy", copy=False)
    for t in (half, matrix.values(), matrix.col_indices()):
        t.share_memory_()
    print(int(bits.astype("float32").sum()), int(shared.data.sum()), shared.indices[-1] + 1)
    """
    assert python(PRELUDE + code).split() == ["10000000"] * 3


@KEEPS
def test_the_old_block_goes_with_the_last_view():
    memory = np.ones(8)
    t, alive = torch.from_numpy(memory), weakref.ref(memory)
    view = convert(t, "numpy")
    del memory
    gc.disable()
    try:
        t.share_memory_()
        assert alive() is not None
        del view
        assert alive() is None
    finally:
        gc.enable()


@KEEPS
def test_a_new_view_shares_the_moved_storage():
    t = torch.zeros(4)
    before = convert(t, "numpy")
    after = convert(t.share_memory_(), "numpy")
    t += 1
    assert (before.tolist(), after.tolist()) == ([0] * 4, [1] * 4)


@KEEPS
def test_a_shared_storage_stays_shared_with_other_processes():
    t = torch.zeros(4).share_memory_()
    address, view = t.data_ptr(), convert(t, "numpy")
    pickle.loads(ForkingPickler.dumps(t)).add_(1)
    assert (t.data_ptr(), t.is_shared(), view.tolist()) == (address, True, [1] * 4)


@pytest.mark.parametrize("size", [0, 3])
def test_a_viewed_tensor_copies_and_pickles(size):
    t = torch.arange(size)
    view = convert(t, "numpy")
    for twin in (copy.deepcopy(t), pickle.loads(pickle.dumps(t)), t.share_memory_()):
        assert twin.tolist() == view.tolist()


def test_without_the_private_call_results_are_copies(python):
    code = """
    torch.UntypedStorage._swap_data_ptr_ = None
    t = torch.ones(N)
    results = [convert(t, "numpy"), convert(t, "numpy", readonly=True)]
    print(np.shares_memory(convert(t, "numpy", copy=False), t.numpy()))
    t.share_memory_()
    print(*(int(result.sum()) for result in results))
    """
    assert python(PRELUDE + code).split() == ["True", "10000000", "10000000"]
