"""What is built on `convert` works on the GPU too."""

import json
import subprocess
import sys

import numpy as np
import pytest

from bridgecore import bridge, convert, trace
from bridgecore.documents import Document, DocumentArray
from bridgecore.streams import Stream, TableReader
from bridgecore_cupy import CupyArray
from support.gpus import GPUS

every = pytest.mark.parametrize("gpu", GPUS.values(), ids=GPUS)
torch = GPUS["torch"].torch
VALUES = np.float32([1, 2, 3])


@every
@pytest.mark.parametrize("shuffle", [False, True])
def test_a_reader_s_batches(gpu, shuffle):
    rows = np.arange(1000)
    reader = TableReader({"n": rows, "x": rows[:, None] * VALUES}, 64, shuffle=shuffle)
    stream = Stream(reader).convert(gpu.name, dtype="float32").prefetch_to_device("cuda")
    batches = [(gpu.read(batch["n"]), gpu.read(batch["x"])) for batch in stream]
    numbers, features = map(np.concatenate, zip(*batches, strict=True))
    assert sorted(numbers) == rows.tolist()
    assert (features == numbers[:, None] * VALUES).all()


@pytest.mark.needs("jax")
@pytest.mark.parametrize("compiled", [False, True])
def test_gradients_between_torch_and_jax(compiled):
    jax, read = GPUS["jax"].jax, GPUS["jax"].read
    wrap = jax.jit if compiled else lambda function: function

    x = GPUS["torch"].make(VALUES).requires_grad_()
    with trace() as traced:
        loss = bridge("jax")(wrap(lambda x: (x**2).sum()))(x)
        loss.backward()
    assert (loss.device, x.grad.device, x.grad.tolist()) == (x.device, x.device, [2, 4, 6])
    assert "moves from" not in str(traced)

    @bridge("torch")
    def cubes(x):
        assert compiled or x.is_cuda  # Compiled code calls back through the host.
        return (x**3).sum()

    assert read(wrap(jax.grad(cubes))(GPUS["jax"].make(VALUES))).tolist() == [3, 12, 27]


def test_a_cupy_function_from_torch():
    result = bridge("cupy")(GPUS["cupy"].cupy.cumsum)(GPUS["torch"].make(VALUES))
    assert GPUS["torch"].read(result).tolist() == [1, 3, 6]


@pytest.mark.needs("jax")
@pytest.mark.parametrize(("to", "device"), [("jax", "cpu"), ("numpy", None), ("torch", None)])
def test_a_column_major_jax_array(to, device):
    values = np.arange(6, dtype="float32").reshape(2, 3)
    x = GPUS["jax"].jax.dlpack.from_dlpack(GPUS["torch"].make(values).T)
    assert (convert(x, to, device=device) + 1).tolist() == (values.T + 1).tolist()


def test_documents():
    class Point(Document):
        place: CupyArray[3]

    points = DocumentArray[Point](Point(place=VALUES * n) for n in range(3))
    points.stack()
    points[0].place = VALUES
    assert points[[0, 2]].place.tolist() == [[1, 2, 3], [2, 4, 6]]


def test_the_doctor_finds_the_gpu():
    command = [sys.executable, "-m", "bridgecore", "doctor", "--json", *GPUS]
    report = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert all("cuda:0" in finding["round_trip"] for finding in report["plugins"])
