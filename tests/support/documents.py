"""The same document classes for each framework, and records to compare them with."""

from __future__ import annotations

import importlib
import types
from typing import Optional

import numpy as np

from bridgecore.documents import Document
from support.frameworks import NAMES, read

FIELD_TYPES = {
    "numpy": "NdArray",
    "torch": "TorchTensor",
    "tensorflow": "TensorFlowTensor",
    "mxnet": "MXNetArray",
    "jax": "JaxArray",
}
WRITABLE = ("numpy", "torch", "mxnet")


def classes(name):
    field = getattr(importlib.import_module(f"bridgecore_{name}"), FIELD_TYPES[name])

    class Image(Document):
        tensor: field[2]
        index: int = 0
        extra: Optional[field]  # noqa: UP045

    class Post(Document):
        img: Image
        score: field[()]
        text: str

    for cls in (Image, Post):  # So that pickle finds them.
        cls.__qualname__ = f"{cls.__name__}_{name}"
        globals()[cls.__qualname__] = cls
    return types.SimpleNamespace(name=name, field=field, Image=Image, Post=Post)


SUITES = {name: classes(name) for name in NAMES}


def f4(values):
    return np.array(values, "f4")


def post(fw, i):
    return fw.Post(img=fw.Image(tensor=f4([i, -i]), index=i), score=f4(i), text=f"t{i}")


def records(batch):
    return [
        (read(p.img.tensor).tolist(), p.img.index, read(p.score).tolist(), p.text) for p in batch
    ]


def expected(*rows):
    return [([i, -i], i, i, f"t{i}") for i in rows]
