"""Every pair of dense frameworks, at odd shapes, beside the fastest call that is as safe.

MXNet needs an environment of its own. Run there as a script, this pickles MXNet's table to a file.
"""

import itertools
import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf
import torch

from bridgecore import convert, explain
from harness import Row, Table, race

SHAPES = {"tiny": (3, 7), "usual": (67, 3, 57, 59), "ten times that": (671, 3, 57, 59)}
# Each peer shares where the sharing rules do, and copies where they do.
PEERS = {
    ("numpy", "torch"): ["torch.from_numpy(x)"],
    ("numpy", "tensorflow"): ["tf.convert_to_tensor(x)"],
    ("numpy", "jax"): ["jax.device_put(x.copy()).block_until_ready()"],
    ("torch", "numpy"): ["x.numpy()"],
    ("torch", "tensorflow"): ["tf.convert_to_tensor(x.numpy())", "to_tf(from_torch(x.clone()))"],
    ("torch", "jax"): ["jax.dlpack.from_dlpack(x.clone())", "jax.device_put(x.clone().numpy())"],
    ("tensorflow", "numpy"): ["np.asarray(x)"],
    ("tensorflow", "torch"): [
        "torch.from_numpy(x.numpy())",
        "torch.from_dlpack(from_tf(x)).clone()",
    ],
    ("tensorflow", "jax"): ["jax.dlpack.from_dlpack(x)", "jax.device_put(np.asarray(x))"],
    ("jax", "numpy"): ["np.asarray(x)"],
    ("jax", "torch"): ["torch.from_numpy(np.array(x))", "torch.from_dlpack(x).clone()"],
    ("jax", "tensorflow"): ["to_tf(x.__dlpack__())"],
}
MXNET_PEERS = {
    ("numpy", "mxnet"): ["mx.nd.array(x).wait_to_read()"],
    ("torch", "mxnet"): [
        "mx.nd.array(x.numpy()).wait_to_read()",
        "mx.nd.from_dlpack(from_torch(x.clone()))",
    ],
    ("tensorflow", "mxnet"): ["mx.nd.array(np.asarray(x)).wait_to_read()"],
    ("mxnet", "numpy"): ["x.asnumpy()"],
    ("mxnet", "torch"): ["torch.from_numpy(x.asnumpy())"],
    ("mxnet", "tensorflow"): ["tf.convert_to_tensor(x.asnumpy())"],
}
NAMES = {
    **{"np": np, "tf": tf, "torch": torch, "convert": convert, "explain": explain},
    "from_torch": torch.utils.dlpack.to_dlpack,
    "from_tf": tf.experimental.dlpack.to_dlpack,
    "to_tf": tf.experimental.dlpack.from_dlpack,
}


def sample(framework, shape):
    return convert(np.random.default_rng(0).random(shape, "float32"), framework, copy=True)


def timed(title, peers, sizes, **names):
    rows = []
    for size, ((source, target), calls) in itertools.product(sizes, peers.items()):
        x = sample(source, SHAPES[size])
        ours, *others = race(f"convert(x, {target!r})", *calls, rounds=7, x=x, **NAMES, **names)
        rows.append(Row(f"{source} to {target}, {size}", ours, min(others)))
    return Table(title, "the fastest safe call", rows)


def every_pair():
    import jax

    return timed("Every pair, at 84 bytes, 2.6 MiB and 26 MiB", PEERS, SHAPES, jax=jax)


def mxnet_pairs():
    """Run this file in the Python that BRIDGECORE_MXNET_PYTHON names."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table")
        subprocess.run([os.environ["BRIDGECORE_MXNET_PYTHON"], __file__, path], check=True)
        return pickle.loads(path.read_bytes())


def explaining():
    rows = []
    for size, shape in SHAPES.items():
        for job, arguments in (("a copy", "'jax'"), ("a checked cast", "'torch', dtype='float16'")):
            calls = [f"{function}(x, {arguments})" for function in ("explain", "convert")]
            rows.append(Row(f"{job}, {size}", *race(*calls, x=sample("numpy", shape), **NAMES)))
    return Table("`explain`", "`convert` itself", rows)


def first_calls():
    def seconds(setup, call):
        code = (
            "import time, numpy as np, torch; x = np.ones(256, 'f4'); start = time.perf_counter()\n"
            f"{setup}; {call}; print(time.perf_counter() - start)"
        )
        return float(subprocess.check_output([sys.executable, "-I", "-c", code]))

    ours = ("from bridgecore import convert", "convert(x, 'torch')")
    peer = (
        "from arraybridge import convert_memory; from arraybridge.devices import HostDevice",
        "convert_memory(x, 'numpy', 'torch', HostDevice())",
    )
    rounds = [(seconds(*ours), seconds(*peer)) for _ in range(5)]
    row = Row("import, find the plugins, plan and convert", *map(min, zip(*rounds, strict=True)))
    return Table("The first call of a process", "arraybridge", [row])


BENCHMARKS = [every_pair, mxnet_pairs, explaining, first_calls]

if __name__ == "__main__":
    from bridgecore_mxnet import import_mxnet

    table = timed("MXNet, at the same sizes", MXNET_PEERS, SHAPES, mx=import_mxnet())
    Path(sys.argv[1]).write_bytes(pickle.dumps(table))
