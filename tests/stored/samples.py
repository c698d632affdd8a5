"""The values that the stored pickles hold. Only calls that every version has may be used."""

import datetime
from contextlib import suppress

import ml_dtypes
import numpy as np

from bridgecore import Attribute, CooTensor, CscTensor, CsrTensor, DenseTensor, Example, Schema
from bridgecore.documents import Document, DocumentArray
from bridgecore_numpy import NdArray

# An environment may lack either plugin.
with suppress(ImportError):
    from bridgecore_jax import JaxArray
with suppress(ImportError):
    from bridgecore_torch import TorchTensor

MATRIX = [[0, 1, 0], [2, 0, 3]]


class Image(Document):
    pixels: NdArray[2]
    extra: NdArray | None


class Post(Document):
    image: Image
    score: NdArray[()]
    text: str


# Postponed, as a field's type imports its framework.
class TorchPost(Post):
    score: "TorchTensor[()]"


class JaxPost(Post):
    score: "JaxArray[()]"


POSTS = {"numpy": Post, "torch": TorchPost, "jax": JaxPost}


def post(cls, i):
    return cls(image=Image(pixels=np.float32([i, -i])), score=np.float32(i), text=f"t{i}")


def documents(framework):
    cls = POSTS[framework]
    rows = DocumentArray[cls](post(cls, i) for i in range(3))
    columns = rows.copy().stack()
    return {
        "document": post(cls, 1),
        "live row": columns[1],
        "rows": rows,
        "columns": columns,
        "slice": columns[1:],
        "empty": DocumentArray[cls](),
    }


def calls():
    """A bridged function is stored with a model that holds it."""
    from bridgecore import bridge, explain  # Version 0 has no bridge.

    return {"bridged": bridge("numpy")(abs), "plan": explain([1], "numpy")}


def options():
    from bridgecore import bridge  # Its options came with version 3.

    return bridge("numpy", dtype={0: "float32"}, vjp=max, vmap="batched")(abs)


def tensors():
    values = np.float32([1, 2, 3])
    return {
        "dense": DenseTensor((2, 3), np.int16(MATRIX)),
        "strided": DenseTensor((2, 3), np.int16([0, 2, 9, 1, 0, 9, 0, 3]), (1, 3)),
        "bfloat16": DenseTensor((2, 3), np.array(MATRIX, ml_dtypes.bfloat16)),
        "coo": CooTensor((2, 3), values, [[0, 1, 1], [1, 0, 2]]),
        "csr": CsrTensor((2, 3), values, [1, 0, 2], [0, 1, 3]),
        "csc": CscTensor((2, 3), values[[1, 0, 2]], [1, 0, 1], [0, 1, 2, 3]),
    }


def schema():
    return Schema(
        [
            Attribute("label", "int8", categories=["cat", "dog"], ordered=True),
            Attribute("time", "datetime64[s]", zone="UTC"),
            Attribute("dense", "float32", (3,)),
        ]
    )


def example():
    columns = {
        "label": np.int8([1, 0]),
        "time": np.array([datetime.datetime(2020, 1, 2)] * 2, "M8[s]"),
        "dense": np.float32(MATRIX),
        "nulls": np.ma.array([7, 8], mask=[0, 1]),
        "text": ["a", None],
        "sparse": tensors()["csr"],
    }
    return Example(columns, schema(), padding=1)


def core():
    return {"tensors": tensors(), "schema": schema(), "example": example()}


ROWS = [[1, 2], [], [3]]


class Text(Document):
    ids: NdArray


def ragged():
    from bridgecore import Pad, RaggedTensor  # They came with version 2.

    rows = RaggedTensor(np.int16([1, 2, 3]), [0, 2, 2, 3])
    return {
        "rows": rows,
        "nested": RaggedTensor(rows, [0, 1, 3]),
        "pad": Pad(-1, side="left", multiple=2, length=4, truncate=True, axis=-1, mask=True),
        "batch": DocumentArray[Text].collate((Text(ids=row) for row in rows), layout="ragged"),
    }


def open_schema():
    """It has each field of `Schema.to_dict`. `unknown` came with version 3."""
    return Schema(
        [
            *schema().values(),
            Attribute("city", "int64", categories=["Oslo", "Pärnu"], unknown="extra"),
            Attribute("key", "int64", categories=[b"\xff", 7, 0.5]),
            Attribute("ids", "int32", (None,)),
            Attribute("counts", "float32", (4,), sparse=True),
        ]
    )


def modules():
    import torch

    from bridgecore import bridge_module  # It came with version 3.

    linear = torch.nn.Linear(2, 1, bias=False)
    linear.weight.data = torch.tensor([[3.0, 4.0]])
    return bridge_module(linear, "torch"), bridge_module(linear, "jax")[2]
