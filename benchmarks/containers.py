"""Containers of many small leaves."""

import numpy as np
import torch

import by_hand
from bridgecore import convert
from harness import Table, compare, sized

NAMES = by_hand.NAMES | by_hand.jax_names() | {"convert": convert}
NAMES |= {"from_numpy": torch.from_numpy, "to_numpy": torch.Tensor.numpy}


def _flat(count):
    return {f"layers.{i}.weight": np.full(16, i, "f4") for i in range(sized(count, 10))}


def _mapped(leaf):
    return {
        "a comprehension": f"{{key: {leaf}(value) for key, value in x.items()}}",
        "`dict(zip(x, map(...)))`": f"dict(zip(x, map({leaf}, x.values())))",
        "`jax.tree.map`": f"jax.tree.map({leaf}, x)",
    }


def _row(job, x, target, peers, **options):
    return compare(job, f"convert(x, {target!r})", peers, NAMES | {"x": x}, **options)


def small_leaves():
    rows = [
        _row(f"{count:,} leaves, numpy to torch", _flat(count), "torch", _mapped("from_numpy"))
        for count in (10, 1000, 10_000)
    ]
    nested = {name: {"weight": leaf, "bias": leaf[:4].copy()} for name, leaf in _flat(500).items()}
    peers = {
        "a comprehension": "{n: {k: from_numpy(v) for k, v in d.items()} for n, d in x.items()}",
        "`jax.tree.map`": "jax.tree.map(from_numpy, x)",
    }
    rows.append(_row("500 dicts of two leaves, numpy to torch", nested, "torch", peers))

    arrays = _flat(1000)

    def tensors():
        return {name: torch.tensor(leaf) for name, leaf in arrays.items()}

    for which, fresh in (("the same tensors", None), ("fresh tensors each call", tensors)):
        job = f"1,000 leaves, torch to numpy, {which}"
        rows.append(_row(job, tensors(), "numpy", _mapped("to_numpy"), fresh=fresh))

    peers = {
        "`device_put` of copies": "jax.device_put({k: v.copy() for k, v in x.items()})",
        "a jitted copy of each leaf": "{k: jit_copy(v) for k, v in x.items()}",
        "one jitted copy of the dict": "jit_tree(x)",
    }
    peers = {name: f"jax.block_until_ready({code})" for name, code in peers.items()}
    jax = NAMES["jax"]
    NAMES["jit_tree"] = jax.jit(lambda tree: jax.tree.map(jax.numpy.copy, tree))
    rows.append(_row("1,000 leaves, numpy to jax", arrays, "jax", peers, source=arrays))
    return Table("Dicts of small leaves", rows, target=1)


def trees():
    leaves = _flat(1000)
    layers = {
        f"block{i}": {
            f"layer{j}": {"w": np.ones((4, 4), "f4"), "b": np.ones(4, "f4")} for j in range(5)
        }
        for i in range(sized(100, 2))
    }
    shapes = {
        "a flat dict": leaves,
        "a list": list(leaves.values()),
        "500 dicts of two": {n: {"w": w, "b": w[:4].copy()} for n, w in _flat(500).items()},
        "three levels of dicts": layers,
    }
    jobs = [
        ("numpy", "torch", "from_numpy"),
        ("torch", "numpy", "to_numpy"),
        ("jax", "numpy", "np.asarray"),
    ]
    rows = [
        _row(
            f"{shape}, {source} to {target}",
            convert(tree, source, copy=True) if source != "numpy" else tree,
            target,
            {"`jax.tree.map`": f"jax.tree.map({native}, x)"},
        )
        for source, target, native in jobs
        for shape, tree in shapes.items()
    ]
    return Table("1,000 leaves, beside an unchecked map", rows, target=0.8)


BENCHMARKS = [small_leaves, trees]
