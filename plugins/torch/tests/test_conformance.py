import numpy as np
import pytest
import torch

from bridgecore.testing import Conformance, Native
from support.frameworks import dtype
from support.natives import sparse

BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64, 16: torch.complex128}


def make(array):
    bits = torch.from_numpy(array.view(str(BITS[array.itemsize]).removeprefix("torch.")))
    return bits.view(getattr(torch, array.dtype.name)).clone()


def read(x):
    bits = x.detach().clone().cpu().view(BITS[x.itemsize])
    return bits.numpy().view(dtype(str(x.dtype).removeprefix("torch.")))


def tracked(x):
    return x.requires_grad_() if x.is_floating_point() or x.is_complex() else None


def tracked_too(native):
    return Native(**vars(native) | {"views": {**native.views, "requires grad": tracked}})


def blocked(array):
    return make(array).to_sparse_bsr((1, 1 + (array.shape[1] % 2 == 0)))


def read_blocks(x):
    """torch cannot make some dtypes dense."""
    blocks = read(x.values())
    _, height, width = blocks.shape
    grid = np.zeros((x.shape[0] // height, x.shape[1] // width, height, width), blocks.dtype)
    grid[np.repeat(np.arange(len(grid)), read(x.crow_indices().diff())), read(x.col_indices())] = (
        blocks
    )
    return grid.swapaxes(1, 2).reshape(tuple(x.shape))


class TestTorch(Conformance):
    plugin = "torch"
    # These edges exist to refuse; test_torch.py has their message.
    marks = {"*:torch.blocked->torch.c??": pytest.mark.without("torch")}
    natives = {
        "torch": Native(
            make=make,
            read=read,
            overwrite=lambda x: x.detach()[(0,) * x.ndim].zero_(),
            views={
                "transposed": lambda x: x.T,
                "stepped": lambda x: x[:, ::2],
                "sliced": lambda x: x[1:],
                "expanded": lambda x: x[:1].expand(3, -1),
                "conjugated": lambda x: x.conj() if x.is_complex() else None,
                "requires grad": tracked,
            },
        ),
        **{f"torch.{name}": tracked_too(sparse("torch", name)) for name in ("coo", "csr", "csc")},
        "torch.blocked": Native(
            make=blocked,
            read=read_blocks,
            overwrite=lambda x: x.detach().values().zero_(),
            views={"requires grad": tracked},
        ),
    }
