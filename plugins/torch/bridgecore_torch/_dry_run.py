"""Runs a function on fake tensors, for its result shapes, and leaves its own tensors as they are.

Meta tensors would not mix with the parameters that it closes over. `FakeTensorMode` alone would
fill its caches with fakes, and would really run `steps += 1`.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from bridgecore.plugin import Spec
from bridgecore_torch._attributes import IN_DRY_RUN


class _DryRun(TorchDispatchMode):
    """Really runs what needs no fake tensor, unless that writes to an older tensor."""

    def __init__(self, fakes: FakeTensorMode) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._fakes = fakes
        self._made: set[int] = set()

    def __torch_dispatch__(self, op: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        written = kwargs.get("out", args[:1]) if op._schema.is_mutable else ()
        if not _addresses(written) <= self._made:
            args, kwargs = tree_map_only(Tensor, self._fake, (args, kwargs))
        result = op(*args, **kwargs)
        self._made |= _addresses(result) - _addresses((args, kwargs))
        return result

    def _fake(self, x: Tensor) -> Tensor:
        return x if isinstance(x, FakeTensor) else self._fakes.from_tensor(x)


def _addresses(tree: Any) -> set[int]:
    real = (x for x in tree_leaves(tree) if isinstance(x, Tensor) and not isinstance(x, FakeTensor))
    return {x.untyped_storage().data_ptr() for x in real if x.layout is torch.strided}


def dry_run(function: Callable[..., None], inputs: Sequence[Spec]) -> None:
    with FakeTensorMode(allow_non_fake_inputs=True) as fakes:
        arrays = [torch.empty(shape, dtype=getattr(torch, dtype)) for shape, dtype in inputs]  # type: ignore[arg-type]
    with _DryRun(fakes), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Accessing the data pointer of FakeTensor")
        token = IN_DRY_RUN.set(True)
        try:
            function(*arrays)
        finally:
            IN_DRY_RUN.reset(token)
