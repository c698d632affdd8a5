"""What a user's type checker sees, and that the calls return what it says."""

import json
import os
import re
import subprocess
import sys

import pytest

pytestmark = [pytest.mark.needs("torch", "jax", "ecosystem"), pytest.mark.new_process]

SETUP = """
import collections
from typing import Annotated, Any
import jax
import numpy as np
import polars as pl
import torch
import xarray as xr
from typing_extensions import reveal_type
from bridgecore import DenseTensor, Example, Pad, RaggedTensor, convert, explain
from bridgecore.documents import Document, DocumentArray, Shape
from bridgecore_torch import TorchTensor, to_torch

class Image(Document):
    tensor: Annotated[TorchTensor, Shape(3, "n")]

a: np.typing.NDArray[np.float32] = np.ones((2, 2), np.float32)
t, j, frame = torch.ones(2, 2), jax.numpy.ones((2, 2)), pl.DataFrame({"x": [1, 2]})
parameter, labelled = torch.nn.Parameter(t), xr.DataArray(a)
nested: torch.Tensor = torch.nested.nested_tensor([t[0], t[0, :1]], layout=torch.jagged)
sparse: torch.Tensor = t.to_sparse()
ragged: RaggedTensor = RaggedTensor.of([[1], [2, 3]])
images = DocumentArray[Image]([Image(tensor=torch.ones(3, 1))]).stack()
unknown: object = {"x": a}
"""
# The class that the checkers must name. With None, they must allow any.
CALLS = {
    'convert(a, "torch")': "Tensor",
    'convert(j, "torch", dtype="int8", copy=True)': "Tensor",
    'convert(nested, "torch")': "Tensor",
    'convert(frame, "torch")': "Tensor",
    'convert([[1, 2]], "torch")': "Tensor",
    "convert([1], to=torch.Tensor)": "Tensor",
    'convert([1], like=t, dtype="int8")': "Tensor",
    "convert(t, like=parameter)": "Tensor",
    'convert(parameter, dtype="float16")': "Tensor",
    'convert(j, "numpy")': "ndarray",
    'convert(frame, "numpy")': "ndarray",
    'convert(a, dtype="int8")': "ndarray",
    "convert(j, like=a)": "ndarray",
    'convert(a, "jax")': "Array",
    "convert(a, like=j)": "Array",
    "convert(a, like=frame)": "DataFrame",
    "convert([1], DenseTensor)": "DenseTensor",
    "convert(frame, Example)": "Example",
    "to_torch(a)": "Tensor",
    "images[0].tensor": "Tensor",
    'explain([1], "torch").steps': "tuple",
    'convert({"x": a}, "torch")': None,
    "convert([a, a], torch.Tensor)": None,
    "convert((a, a), like=t)": None,
    'convert(collections.deque([1]), "torch")': None,
    'convert(labelled.to_dataset(name="x"), "torch")': None,
    'convert(Example({"x": a}), "torch")': None,
    'convert(images, "numpy")': None,
    "convert(unknown, torch.Tensor)": None,
    'convert(nested, "numpy")': None,
    "convert(nested, np.ndarray)": None,
    "convert(nested, like=a)": None,
    'convert(sparse, "jax")': None,
    "convert(ragged, np.ndarray)": None,
    'convert(a, "jax", layout="coo")': None,
    'convert([[1]], "numpy", layout="ragged")': None,
    'convert([[1]], "torch", pad=Pad(mask=True))': None,
    "convert(a, like=[1])": None,
    "convert(a, like=frame.lazy())": None,
    "convert(a, torch)": None,
}
MISTAKES = ['convert([1], "torch", copy="yes")', "convert(a, t)", "Image(tesnor=t)"]
LINES = [*SETUP.splitlines(), *(f"reveal_type({call})" for call in CALLS), *MISTAKES]


def by_mypy(file):
    command = [sys.executable, "-m", "mypy", "--strict", file.name]
    output = subprocess.run(command, cwd=file.parent, capture_output=True, text=True).stdout
    errors = re.findall(rf"^{file.name}:(\d+): error", output, re.M)
    return re.findall('Revealed type is "(.*)"', output), set(map(int, errors))


def by_pyright(file):
    command = [sys.executable, "-m", "pyright", "--outputjson", "--pythonpath", sys.executable]
    quiet = os.environ | {"PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"}  # It would look for a new release.
    run = subprocess.run([*command, file], cwd=file.parent, capture_output=True, env=quiet)
    found = json.loads(run.stdout)["generalDiagnostics"]
    errors = {each["range"]["start"]["line"] + 1 for each in found if each["severity"] == "error"}
    return re.findall('^Type of .* is "(.*)"', "\n".join(e["message"] for e in found), re.M), errors


def class_named(text):
    while (bare := re.sub(r"\[[^][]*\]", "", text)) != text:
        text = bare
    names = {
        option.rpartition(".")[2].replace("NDArray", "ndarray") for option in text.split(" | ")
    }
    return None if names & {"Any", "Unknown"} else " | ".join(sorted(names))


@pytest.mark.parametrize("check", [by_mypy, by_pyright])
def test_what_the_checkers_see(check, tmp_path):
    (file := tmp_path / "program.py").write_text("\n".join(LINES))
    revealed, errors = check(file)
    assert dict(zip(CALLS, map(class_named, revealed), strict=True)) == CALLS
    assert [LINES[line - 1] for line in sorted(errors)] == MISTAKES


def test_the_calls_return_what_the_checkers_see():
    import jax

    exec(SETUP, names := {"__name__": __name__})
    for call, expected in CALLS.items():
        result = eval(call, names)
        classes = [jax.Array] if isinstance(result, jax.Array) else type(result).__mro__
        assert expected in (None, *(cls.__name__.rpartition(".")[2] for cls in classes)), call
