"""Dense tensors. Every bridgecore call has default arguments unless its row says otherwise."""

import itertools
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import tensorflow as tf
import torch
from arraybridge import convert_memory
from arraybridge.devices import HostDevice

from bridgecore import convert
from bridgecore_numpy import as_numpy, to_numpy
from bridgecore_torch import as_torch, to_torch
from harness import Row, Table, peak_bytes, race

KIB, MIB, GIB = 2**10, 2**20, 2**30
MAKERS = {"numpy": np.ones, "torch": torch.ones, "tensorflow": tf.ones, "jax": jnp.ones}
NAMES = {
    **{"np": np, "torch": torch, "tf": tf, "jax": jax, "convert": convert},
    **{"as_numpy": as_numpy, "to_numpy": to_numpy, "as_torch": as_torch, "to_torch": to_torch},
}
random = np.random.default_rng(0).random


def ones(framework, nbytes):
    if framework == "numpy":
        return np.ones(nbytes // 4, "f4")
    return jax.block_until_ready(MAKERS[framework](nbytes // 4))


def small_pairs():
    rows = []
    for source, target in itertools.permutations(MAKERS, 2):
        times = race(
            f"convert(x, to={target!r})",
            f"convert_memory(x, {source!r}, {target!r}, host)",
            x=ones(source, KIB),
            host=HostDevice(),
            convert=convert,
            convert_memory=convert_memory,
        )
        rows.append(Row(f"{source} to {target}", *times))
    table = Table("1 KiB, every pair", "arraybridge", rows, "a mean of 4x, and no pair slower")
    table.met = table.mean >= 4 and table.worst >= 1
    return table


def beside_native():
    rows = []
    for label, nbytes in (("1 KiB", KIB), ("64 MiB", 64 * MIB)):
        times = race(
            'convert(x, to="torch")', "torch.from_numpy(x)", x=ones("numpy", nbytes), **NAMES
        )
        rows.append(Row(f"numpy to torch, {label}", *times))
        times = race('convert(x, to="numpy")', "x.numpy()", x=ones("torch", nbytes), **NAMES)
        rows.append(Row(f"torch to numpy, {label}", *times))
    table = Table(
        "NumPy and torch", "`from_numpy`, `.numpy()`", rows, "at most twice the time (0.5x)"
    )
    table.met = table.worst >= 0.5
    return table


def sharing_at_scale():
    rows, peaks = [], []
    pairs = [("numpy", "torch"), ("torch", "numpy"), ("tensorflow", "jax"), ("jax", "tensorflow")]
    for source, target in [*pairs, ("tensorflow", "numpy"), ("jax", "numpy")]:
        large, small = ones(source, GIB), ones(source, KIB)
        statements = [f"convert({name}, to={target!r})" for name in ("large", "small")]
        times = race(*statements, large=large, small=small, **NAMES)
        peaks.append(peak_bytes(lambda: convert(large, target)))  # noqa: B023
        rows.append(Row(f"{source} to {target}", *times, f"{peaks[-1]:,} bytes"))
    target = "the same time within 15%, and no buffer allocated"
    table = Table("Sharing 1 GiB", "the same at 1 KiB", rows, target, note="peak memory")
    table.met = table.worst >= 0.85 and max(peaks) < 16 * KIB
    return table


def _copies(title, side, jobs_target=None):
    square = random((side, side), "f4")
    images = (random((side * side // 50176 * 4 // 3, 224, 224, 3), "f4") * 255).astype("u1")
    doubles = random((side // 2, side))
    jobs = [
        ("plain to tensorflow", square, "tensorflow", {}, "tf.convert_to_tensor(x)"),
        ("plain to jax", square, "jax", {}, "jax.device_put(x).block_until_ready()"),
        ("transposed to tensorflow", square.T, "tensorflow", {}, "tf.convert_to_tensor(x)"),
        (
            "channels reversed to torch",
            images[..., ::-1],
            "torch",
            {},
            "torch.from_numpy(x.copy())",
        ),
        (
            "byte-swapped to torch",
            square.astype(">f4"),
            "torch",
            {},
            "torch.from_numpy(x.astype('f4'))",
        ),
        (
            "float64 to float32 torch",
            doubles,
            "torch",
            {"dtype": "float32"},
            "torch.from_numpy(x.astype('f4'))",
        ),
    ]
    rows, peaks = [], []
    for job, x, target, options, native in jobs:
        times = race("convert(x, to, **options)", native, x=x, to=target, options=options, **NAMES)
        nbytes = x.size * (4 if options else x.itemsize)
        peaks.append(peak_bytes(lambda: convert(x, target, **options)) / nbytes)  # noqa: B023
        rows.append(Row(job, *times, f"{peaks[-1]:.2f}x"))
    table = Table(title, "the usual call", rows, jobs_target, note="peak memory / result")
    table.met = table.mean >= 3 and table.worst >= 1 and max(peaks) <= 1.1
    return table


def copies():
    target = "a mean of 3x, none slower, and at most 1.1x the result's memory"
    return _copies("64 MiB that must be copied", 4096, target)


def small_copies():
    return _copies("The same at 2 MiB, with odd sides", 731)


def large_copies():
    return _copies("The same at 640 MiB, with odd sides", 12953)


def other_calls():
    a, t, big = ones("numpy", KIB), ones("torch", KIB), torch.from_numpy(random(16 * MIB, "f4"))
    shapes = itertools.cycle([np.ones(length, "f4") for length in range(1, 5001)])
    jobs = [
        ("`as_torch`, 1 KiB", "as_torch(a)", "torch.from_numpy(a)"),
        ("`to_torch`, 1 KiB", "to_torch(a)", "torch.tensor(a)"),
        ("`as_numpy`, 1 KiB", "as_numpy(t)", "t.numpy()"),
        ("`to_numpy`, 1 KiB", "to_numpy(t)", "t.numpy().copy()"),
        ("`like=`, 1 KiB", "convert(a, like=t)", "torch.as_tensor(a, device=t.device)"),
        ("`dtype=`, 1 KiB", "convert(a, 'torch', dtype='float16')", "torch.from_numpy(a).half()"),
        (
            "to jax, 5,000 shapes in turn",
            "convert(next(shapes), 'jax')",
            "jax.device_put(next(shapes))",
        ),
        (
            "a list of 100,000 floats",
            "convert(floats, 'torch')",
            "torch.tensor(floats, dtype=torch.double)",
        ),
        ("torch to bfloat16 torch, 1 KiB", "convert(t, dtype='bfloat16')", "t.bfloat16()"),
        ("torch to bfloat16 torch, 64 MiB", "convert(big, dtype='bfloat16')", "big.bfloat16()"),
        ("bfloat16 torch to numpy, 32 MiB", "convert(half, 'numpy')", "half.float().numpy()"),
    ]
    values = {"a": a, "t": t, "big": big, "half": big.bfloat16(), "shapes": shapes}
    values["floats"] = random(100_000).tolist()
    rows = [Row(job, *race(ours, peer, **values, **NAMES)) for job, ours, peer in jobs]
    return Table("Other calls", "the unchecked native call", rows)


def importing():
    def seconds(module):
        code = (
            f"import time; t = time.perf_counter(); import {module}; print(time.perf_counter() - t)"
        )
        return float(subprocess.check_output([sys.executable, "-I", "-c", code]))

    rounds = [(seconds("bridgecore"), seconds("narwhals")) for _ in range(9)]
    row = Row("`import`", *map(min, zip(*rounds, strict=True)))
    return Table("Importing", "narwhals", [row], "2x", row.speedup >= 2)


BENCHMARKS = [
    small_pairs,
    beside_native,
    sharing_at_scale,
    copies,
    small_copies,
    large_copies,
    other_calls,
    importing,
]
