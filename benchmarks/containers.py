"""Containers of many small leaves."""

import jax
import numpy as np
import torch

from bridgecore import convert
from harness import Row, Table, race


def _row(job, tree, to="torch", leaf=torch.from_numpy):
    names = {"tree": tree, "to": to, "leaf": leaf, "convert": convert, "jax": jax}
    return Row(job, *race("convert(tree, to)", "jax.tree.map(leaf, tree)", **names))


def _flat(count):
    return {f"layers.{index}.weight": np.ones(16, "f4") for index in range(count)}


def small_leaves():
    table = Table(
        "1,000 small leaves",
        "`jax.tree.map`",
        [_row("one dict, numpy to torch", _flat(1000))],
        "no slower",
    )
    table.met = table.worst >= 1
    return table


def other_containers():
    nested = {
        f"layer{i}": {"weight": np.ones(16, "f4"), "bias": np.ones(4, "f4")} for i in range(500)
    }
    rows = [
        _row("10 leaves, numpy to torch", _flat(10)),
        _row("10,000 leaves, numpy to torch", _flat(10_000)),
        _row("500 dicts of two leaves, numpy to torch", nested),
        _row(
            "1,000 leaves, torch to numpy",
            convert(_flat(1000), "torch"),
            "numpy",
            torch.Tensor.numpy,
        ),
        _row("1,000 leaves, numpy to jax", _flat(1000), "jax", jax.device_put),
    ]
    return Table("Other containers", "`jax.tree.map`", rows)


BENCHMARKS = [small_leaves, other_containers]
