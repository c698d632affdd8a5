"""`stack` and `concat` of arrays and containers. `n` counts items."""

from collections import namedtuple
from operator import attrgetter, countOf

import numpy as np

from wide.jobs import Job, Lazy, floats, integers, tensor, torch

COUNTS = (4, 256)
loading = Lazy("torch.utils.data")
Step = namedtuple("Step", "x ids")
_dtype = attrgetter("dtype")


def samples(n, make=tensor, rows=()):
    pairs = zip(floats(n, *rows, 64), integers(n, *rows, 16), strict=True)
    return [{"x": make(x.copy()), "ids": make(ids.copy())} for x, ids in pairs]


def arrays(n, rows=()):
    return samples(n, lambda array: array, rows)


def by_key(join, items):
    return {key: join([item[key] for item in items]) for key in items[0]}


def checked(join, tensors):
    """Join, and refuse a mix of dtypes that torch would round, which it cannot do to integers."""
    dtype = tensors[0].dtype
    if dtype.is_floating_point and countOf(map(_dtype, tensors), dtype) != len(tensors):
        raise TypeError
    return join(tensors)


def checked_stack(tensors):
    return checked(torch.stack, tensors)


def checked_cat(tensors):
    """Also refuse a result that cannot fit, for which Linux would kill the process."""
    if sum(map(torch.Tensor.numel, tensors)) > 1 << 34:
        raise MemoryError
    return checked(torch.cat, tensors)


def checked_array(arrays):
    """Stack, and refuse a mix of dtypes, as NumPy would round integers among floats."""
    if countOf(map(_dtype, arrays), arrays[0].dtype) != len(arrays):
        raise TypeError
    return np.array(arrays)


def by_all_keys(join, items):
    """Also refuse an item with a key that the first lacks, which would be dropped."""
    if countOf(map(len, items), len(items[0])) != len(items):
        raise KeyError
    return by_key(join, items)


def _job(name, data, ours, *peers, counts=None, floor=None):
    return Job(name, data, ours, list(peers), counts, checked=(floor,) if floor else ())


COLLATE = "loading.default_collate(x)"
TO_TORCH = "stack(x, to='torch')"
JOBS = [
    _job(
        "stack tensors",
        "[tensor(row) for row in floats(n, 64)]",
        "stack(x)",
        "torch.stack(x)",
        floor="checked_stack(x)",
    ),
    _job(
        "stack arrays",
        "[row.copy() for row in floats(n, 64)]",
        "stack(x)",
        "np.array(x)",
        floor="checked_array(x)",
    ),
    _job(
        "stack images to torch",
        "[row.copy() for row in floats(n, 3, 64, 64)]",
        TO_TORCH,
        "torch.from_numpy(np.array(x))",
        "torch.stack(list(map(torch.from_numpy, x)))",
        counts=(2, 64),
    ),
    _job(
        "stack uint8 images to torch float32",
        "[row.copy() for row in integers(n, 64, 64, 3, below=256, dtype='u1')]",
        "stack(x, to='torch', dtype='float32')",
        "torch.from_numpy(np.array(x, 'f4'))",
        "torch.from_numpy(np.array(x)).float()",
        counts=(2, 64),
    ),
    _job(
        "stack dicts of tensors",
        "samples(n)",
        "stack(x)",
        "by_key(torch.stack, x)",
        COLLATE,
        floor="by_all_keys(checked_stack, x)",
    ),
    _job(
        "stack dicts of arrays",
        "arrays(n)",
        "stack(x)",
        "by_key(np.array, x)",
        floor="by_all_keys(checked_array, x)",
    ),
    _job(
        "stack dicts of arrays to torch",
        "arrays(n)",
        TO_TORCH,
        "by_key(lambda c: torch.from_numpy(np.array(c)), x)",
        COLLATE,
        floor="by_all_keys(lambda c: torch.from_numpy(checked_array(c)), x)",
    ),
    _job(
        "stack dicts of tensors to numpy",
        "samples(n)",
        "stack(x, to='numpy')",
        "by_key(lambda c: torch.stack(c).numpy(), x)",
        floor="by_all_keys(lambda c: checked_stack(c).numpy(), x)",
    ),
    _job(
        "stack dicts with text",
        "[item | {'name': name} for item, name in zip(samples(n), words(n))]",
        "stack(x)",
        COLLATE,
        floor="by_all_keys(lambda c: c if type(c[0]) is str else checked_stack(c), x)",
    ),
    _job(
        "stack nested dicts",
        "[{'seen': a, 'next': b} for a, b in zip(samples(n), samples(n))]",
        "stack(x)",
        "by_key(lambda c: by_key(torch.stack, c), x)",
        COLLATE,
        floor="by_all_keys(lambda c: by_all_keys(checked_stack, c), x)",
    ),
    _job(
        "stack tuples of tensors",
        "[tuple(item.values()) for item in samples(n)]",
        "stack(x)",
        "tuple(map(torch.stack, zip(*x)))",
        COLLATE,
        floor="tuple(map(checked_stack, zip(*x, strict=True)))",
    ),
    _job(
        "stack named tuples of arrays",
        "[Step(**item) for item in arrays(n)]",
        "stack(x)",
        "Step(*map(np.array, zip(*x)))",
        floor="Step(*map(checked_array, zip(*x)))",
    ),
    _job(
        "concat tensors",
        "[tensor(part) for part in floats(n, 32, 10)]",
        "concat(x)",
        "torch.cat(x)",
        floor="checked_cat(x)",
    ),
    _job(
        "concat tensors to numpy",
        "[tensor(part) for part in floats(n, 32, 384)]",
        "concat(x, to='numpy')",
        "torch.cat(x).numpy()",
        "np.concatenate([part.numpy() for part in x])",
        counts=(2, 100),
        floor="checked_cat(x).numpy()",
    ),
    _job(
        "concat dicts of tensors",
        "samples(n, rows=[8])",
        "concat(x)",
        "by_key(torch.cat, x)",
        floor="by_all_keys(checked_cat, x)",
    ),
    _job("concat dicts of arrays", "arrays(n, [8])", "concat(x)", "by_key(np.concatenate, x)"),
    _job(
        "concat dicts of tensors to numpy",
        "samples(n, rows=[8])",
        "concat(x, to='numpy')",
        "by_key(lambda c: torch.cat(c).numpy(), x)",
        floor="by_all_keys(lambda c: checked_cat(c).numpy(), x)",
    ),
    _job(
        "concat tuples of tensors",
        "[tuple(item.values()) for item in samples(n, rows=[8])]",
        "concat(x)",
        "tuple(map(torch.cat, zip(*x)))",
        floor="tuple(map(checked_cat, zip(*x, strict=True)))",
    ),
]
