"""Casts of dense tensors. `n` counts elements."""

import math

import numpy as np

from wide.jobs import Job, floats, tensor, torch

COUNTS = (256, 2**20)
HALVES = ("float16", "bfloat16")


def weights(n):
    shapes = {"weight": (max(1, n // 16 // 256), 256), "bias": (256,)}
    return {f"{i}.{k}": tensor(floats(*shape)) for i in range(16) for k, shape in shapes.items()}


def finite(result):
    """Return a torch result once its sum shows that nothing overflowed."""
    assert math.isfinite(result.sum().item())
    return result


def bounded(source, dtype):
    """Return the cast of a torch tensor, once its norm shows that nothing overflows."""
    flat = source.view(-1)
    assert flat.dot(flat).item() < (1e9 if dtype is torch.float16 else 1e38)
    return source.to(dtype)


def strictly(array, dtype):
    with np.errstate(over="raise"):
        return array.astype(dtype)


def in_int32(array):
    """Return int64 values, once one pass shows that none is negative or too large."""
    bits = array.view("u8")
    assert bits.item(bits.argmax()) < 2**31
    return array


def _checked(as_torch, as_numpy, old, new):
    """Return the ways by torch and by NumPy that notice a value out of range."""
    if new == "int32":
        checked = f"in_int32({as_numpy})"
        return [f"torch.from_numpy({checked}).int()"], [f"{checked}.astype('i4')"]
    if "float" not in old:
        return [], []
    by_torch = [f"bounded({as_torch}, torch.{new})", f"finite({as_torch}.to(torch.{new}))"]
    return by_torch[: 1 if new == "float16" else 2], [f"strictly({as_numpy}, {new!r})"]


def _cast(source, old, target, new, narrows=False):
    values = "floats(n)" if "float" in old else "integers(n, below=256)"
    data = f"{values}.astype({old!r})" if source == "numpy" else f"tensor({values}).to(torch.{old})"
    as_torch, as_numpy = ("torch.from_numpy(x)", "x") if source == "numpy" else ("x", "x.numpy()")

    def ways(by_torch, by_numpy):
        by_torch = [] if source == target == "numpy" else by_torch
        by_numpy = [] if "bfloat16" in (old, new) else by_numpy
        if target == "numpy":
            return [*(f"{code}.numpy()" for code in by_torch), *by_numpy]
        return [*by_torch, *(f"torch.from_numpy({code})" for code in by_numpy)]

    peers = ways([f"{as_torch}.to(torch.{new})"], [f"{as_numpy}.astype({new!r})"])
    checked = ways(*_checked(as_torch, as_numpy, old, new)) if narrows else ()
    ours = f"convert(x, {target!r}, dtype={new!r})"
    name = f"{source} {old} to {target} {new}"
    return Job(name, data, ours, peers, narrows=narrows, checked=tuple(checked))


JOBS = [
    *(_cast("numpy", "float32", "torch", half, narrows=True) for half in HALVES),
    *(_cast("torch", "float32", "torch", half, narrows=True) for half in HALVES),
    *(_cast("torch", half, "numpy", "float32") for half in HALVES),
    _cast("torch", "float32", "numpy", "float16", narrows=True),
    _cast("torch", "bfloat16", "torch", "float32"),
    _cast("numpy", "float16", "torch", "float32"),
    _cast("numpy", "float64", "torch", "float32", narrows=True),
    _cast("numpy", "float64", "numpy", "float32", narrows=True),
    _cast("numpy", "float32", "numpy", "float16", narrows=True),
    _cast("torch", "float32", "numpy", "float64"),
    _cast("numpy", "int64", "torch", "int32", narrows=True),
    _cast("torch", "int64", "numpy", "int32", narrows=True),
    _cast("numpy", "int64", "torch", "float32", narrows=True),
    _cast("numpy", "int32", "torch", "int64"),
    _cast("numpy", "uint16", "torch", "int64"),
    _cast("numpy", "uint8", "torch", "float32"),
    Job(
        "uint8 images, channels first, to torch float32",
        "integers(n, 64, 64, 3, below=256, dtype='u1').transpose(0, 3, 1, 2)",
        "convert(x, 'torch', dtype='float32')",
        [
            "torch.from_numpy(x).to(torch.float32, memory_format=torch.contiguous_format)",
            "torch.from_numpy(x.astype('f4', order='C'))",
        ],
        (1, 64),
    ),
    Job(
        "a boolean mask to torch float32",
        "gaps(n)",
        "convert(x, 'torch', dtype='float32')",
        ["torch.from_numpy(x).float()", "torch.from_numpy(x.astype('f4'))"],
    ),
    *(
        Job(
            f"numpy {wide} to jax {narrow}",
            data,
            "convert(x, 'jax')",
            [f"jax.device_put({x}).block_until_ready()" for x in ("x", f"x.astype({narrow!r})")],
            narrows=True,
        )
        for wide, narrow, data in (
            ("float64", "float32", "floats(n, dtype='f8')"),
            ("int64", "int32", "integers(n)"),
        )
    ),
    Job(
        "a `state_dict` to bfloat16",
        "weights(n)",
        "convert(x, dtype='bfloat16')",
        ["{k: v.bfloat16() for k, v in x.items()}"],
        narrows=True,
        checked=(
            "{k: bounded(v, torch.bfloat16) for k, v in x.items()}",
            "{k: finite(v.bfloat16()) for k, v in x.items()}",
        ),
    ),
    Job(
        "a `state_dict` to numpy float16",
        "weights(n)",
        "convert(x, 'numpy', dtype='float16')",
        ["{k: v.half().numpy() for k, v in x.items()}"],
        narrows=True,
        checked=(
            "{k: bounded(v, torch.float16).numpy() for k, v in x.items()}",
            "{k: strictly(v.numpy(), 'f2') for k, v in x.items()}",
        ),
    ),
    Job(
        "a bfloat16 `state_dict` to numpy",
        "{k: v.bfloat16() for k, v in weights(n).items()}",
        "convert(x, 'numpy')",
        ["{k: v.float().numpy() for k, v in x.items()}"],
    ),
]
