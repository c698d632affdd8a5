"""What a user's type checker sees."""

import re
import subprocess
import sys

import pytest

CODE = """
import numpy as np
import torch
from bridgecore import DenseTensor, convert, explain
from bridgecore_torch import to_torch

reveal_type(convert([1], to=torch.Tensor))
reveal_type(convert([1], like=torch.ones(1), dtype="int8"))
reveal_type(to_torch(np.ones(1)))
reveal_type(convert([1], DenseTensor).shape)
reveal_type(explain([1], "torch").zero_copy)
convert([1], "torch", copy="yes")

from typing import Annotated
from bridgecore.documents import Document, DocumentArray, Shape
from bridgecore_torch import TorchTensor

class Image(Document):
    tensor: Annotated[TorchTensor, Shape(3, "n")]

reveal_type(DocumentArray[Image]([Image(tensor=torch.ones(3, 1))]).stack()[0].tensor)
Image(tesnor=torch.ones(3, 1))
"""


@pytest.mark.needs("torch", "jax")
def test_return_types(tmp_path):
    command = [sys.executable, "-m", "mypy", "--strict", "-c", CODE]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    revealed = [text.replace("builtins.", "") for text in re.findall('type is "(.*)"', output)]
    tensor = "torch._tensor.Tensor"
    assert revealed == [tensor, tensor, tensor, "tuple[int, ...]", "bool | None", tensor], output
    assert re.findall(r":(\d+): error", output) == ["12", "22"]
