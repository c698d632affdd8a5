"""Documents, beside DocArray and tensordict's tensorclass. The faster of the two is the peer."""

import docarray
import docarray.typing
import numpy as np
import tensordict
import torch

from bridgecore.documents import Document, DocumentArray
from bridgecore_numpy import NdArray
from bridgecore_torch import TorchTensor
from harness import Row, Table, race


class Ours(Document):
    pixels: TorchTensor[3, 8, 8]
    embedding: TorchTensor[16]
    caption: str


class Theirs(docarray.BaseDoc):
    pixels: docarray.typing.TorchTensor[3, 8, 8]
    embedding: docarray.typing.TorchTensor[16]
    caption: str


@tensordict.tensorclass
class Dense:
    pixels: torch.Tensor
    embedding: torch.Tensor
    caption: str


JOBS = {
    "build": [f"[{cls}(**fields) for fields in samples]" for cls in ("Ours", "Theirs", "Dense")],
    "stack": ["DocumentArray(docs[0]).stack()", "DocVec(docs[1])", "torch.stack(docs[2])"],
    "unstack": ["batches[0].copy().unstack()", "batches[1].to_doc_list()", "batches[2].unbind(0)"],
    "one row's tensor": [f"batches[{i}][7].pixels" for i in range(3)],
    "one slice": [f"batches[{i}][10:42]" for i in range(3)],
    "iterate over a tensor": [f"for row in batches[{i}]: row.pixels" for i in range(3)],
}


def _small(count):
    def sample(index):
        return {"pixels": torch.rand(3, 8, 8), "embedding": torch.rand(16), "caption": str(index)}

    # DocArray changes the class of the tensors that it is given, so it gets its own.
    docs = [[cls(**sample(index)) for index in range(count)] for cls in (Ours, Theirs, Dense)]
    vector = docarray.DocVec[Theirs]
    names = globals() | {"docs": docs, "DocVec": vector}
    rows = []
    for job, statements in JOBS.items():
        batches = [DocumentArray(docs[0]).stack(), vector(docs[1]), torch.stack(docs[2])]
        if job == "unstack":  # DocArray's takes the columns out of its batch.
            statements = [statements[0], "batches[1][:].to_doc_list()", statements[2]]
        times = [
            race(
                statement, rounds=5, **names, batches=batches, samples=[*map(sample, range(count))]
            )[0]
            for statement in statements
        ]
        peer = "DocArray" if times[1] < times[2] else "tensorclass"
        rows.append(Row(f"{job}, {count:,}", times[0], min(times[1:]), peer))
    return rows


def small_documents():
    table = Table(
        "Documents with small tensors",
        "the faster peer",
        _small(100) + _small(10_000),
        "5x each",
        note="peer",
    )
    table.met = table.worst >= 5
    return table


def large_documents():
    rows = []
    for name, field, module in (("torch", TorchTensor, torch), ("numpy", NdArray, np)):
        cls = type("Image", (Document,), {"__annotations__": {"pixels": field[3, 224, 224]}})
        tensors = [module.ones((3, 224, 224), dtype=module.float32) for _ in range(128)]
        names = {"docs": [cls(pixels=x) for x in tensors], "tensors": tensors, "module": module}
        times = race(
            "DocumentArray(docs).stack()",
            "module.stack(tensors)",
            DocumentArray=DocumentArray,
            **names,
        )
        rows.append(Row(f"128 images, {name}", *times))
    table = Table("Stacking large tensors", "the framework's `stack`", rows, "no slower, within 3%")
    table.met = table.worst >= 0.97
    return table


BENCHMARKS = [small_documents, large_documents]
