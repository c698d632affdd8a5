"""The calls into torch for sparse tensors. torch does not check indices, so the hub reads them."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

from bridgecore import CooTensor, CscTensor, CsrTensor, LossError, NoRouteError, explain
from bridgecore_numpy.hub import Array
from bridgecore_numpy.hub.sparse import Sparse, buffers, check, coords_block, expand_blocks
from bridgecore_torch._ops import from_host, peek, to_host

_NO_COMPLEX_GRADIENT = (
    "torch carries no gradient of complex values to or from a sparse layout. Detach the tensor."
)
_NO_GRADIENT = (
    "torch carries no gradient from dense blocks to this layout. Detach the tensor, or pass "
    'layout="dense" first.'
)
_BLOCKED = (torch.sparse_bsr, torch.sparse_bsc)
_COMPRESSED = {"csr": torch.sparse_csr, "csc": torch.sparse_csc}
_CPU = torch.device("cpu")
_BY_ROWS = (torch.sparse_csr, torch.sparse_bsr)


def is_coo(x: Tensor) -> bool:
    return x.layout is torch.sparse_coo


def is_csr(x: Tensor) -> bool:
    return x.layout is torch.sparse_csr


def is_csc(x: Tensor) -> bool:
    return x.layout is torch.sparse_csc


def is_blocked(x: Tensor) -> bool:
    return x.layout in _BLOCKED


def has_single_entries(x: Tensor) -> bool:
    return not x.dense_dim() and (x.is_sparse or (x.ndim == 2 and x.layout not in _BLOCKED))


def read(x: Tensor) -> Sparse:
    """Return the buffers. Every route checks their bounds before it relies on them."""
    return _buffers(x.detach() if x.requires_grad else x, peek)


def share(x: Tensor) -> Sparse:
    return _buffers(x.detach(), to_host)


def _buffers(x: Tensor, view: Callable[[Tensor], Array]) -> Sparse:
    def host(buffer: Tensor) -> Array:
        is_lazy = buffer.is_neg() or buffer.is_conj()
        return view(buffer.resolve_conj().resolve_neg() if is_lazy else buffer)

    if not is_coo(x):
        pointers, indices = _compressed(x)
        if has_single_entries(x):
            cls = CsrTensor if is_csr(x) else CscTensor
            parts = buffers(host(x.values()), [host(indices), host(pointers)], False)
            return cls.unchecked(tuple(x.shape), *parts)
        x = _checked(x).to_sparse_coo()
    indices, entries = _stored(x)
    if not x.dense_dim():
        block = host(indices)
        coords = [block[axis] for axis in range(len(block))]
        return CooTensor.unchecked(tuple(x.shape), *buffers(host(entries), coords, False))
    return expand_blocks(x.shape, list(host(indices)), host(entries))


def _stored(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return a COO tensor's buffers. torch's public calls refuse one that is not coalesced."""
    if x.is_coalesced():
        return x.indices(), x.values()
    try:
        return x._indices(), x._values()
    except AttributeError:
        raise NoRouteError(
            "This release of torch does not show the entries of a tensor that is not coalesced. "
            "Call its coalesce() first."
        ) from None


def _compressed(x: Tensor) -> tuple[Tensor, Tensor]:
    if x.layout in _BY_ROWS:
        return x.crow_indices(), x.col_indices()
    return x.ccol_indices(), x.row_indices()


def _checked(x: Tensor) -> Tensor:
    """Return a tensor with batches or blocks, once torch has checked what it will index with."""
    try:
        return torch.sparse_compressed_tensor(
            *_compressed(x), x.values(), x.shape, layout=x.layout, check_invariants=True
        )
    except RuntimeError as error:
        raise LossError(
            f"This sparse tensor is not valid ({error}). Correct its indices."
        ) from error


def wrap(tensor: Sparse) -> Tensor:
    data = from_host(tensor.data)
    if isinstance(tensor, CooTensor):
        block = coords_block(tensor, "rows")
        assert block is not None  # The edge requires it.
        return torch.sparse_coo_tensor(
            from_host(block),
            data,
            tensor.shape,
            device=_CPU,
            is_coalesced=True,
            check_invariants=False,
        )
    return torch.sparse_compressed_tensor(
        from_host(tensor.indptr),
        from_host(tensor.indices),
        data,
        tensor.shape,
        layout=_COMPRESSED[tensor.layout],
        device=_CPU,
        check_invariants=False,
    )


def needs_torch(x: Tensor) -> bool:
    """Return whether only torch's own cast will do, as the hub has no gradients and no GPU."""
    return x.requires_grad or not x.is_cpu


def values(x: Tensor) -> Tensor:
    _check(x)
    return _summed(x.detach(), torch.float64).values() if is_coo(x) else x.values()


def move(x: Tensor, device: str) -> Tensor:
    return x.to(device, copy=True)


def cast(x: Tensor, dtype: str) -> Tensor:
    target: torch.dtype = getattr(torch, dtype)
    return (_summed(x, target) if is_coo(x) else x).to(target, copy=True)


def _summed(x: Tensor, also_holding: torch.dtype) -> Tensor:
    """Return a COO tensor coalesced, in a dtype in which its sums do not wrap."""
    exact = x.is_floating_point() or x.is_complex()
    wide = torch.promote_types(x.dtype, also_holding) if exact else torch.int64
    summed: Tensor = x if x.is_coalesced() or x.dtype is torch.bool else x.to(wide)
    return summed.coalesce()


def to_dense(x: Tensor) -> Tensor:
    _check(x, sums=True)
    return (x if is_blocked(x) else to_coo(x)).to_dense(masked_grad=False)


def to_coo(x: Tensor) -> Tensor:
    _check(x, sums=True)
    if is_blocked(x):
        raise NoRouteError(_NO_GRADIENT)
    if x.is_complex():
        raise NoRouteError(_NO_COMPLEX_GRADIENT)
    coo = x.to_sparse_coo().coalesce()
    # torch calls it coalesced even if a compressed source was out of order, and shares its values.
    parts = coo.indices().clone(), coo.values().clone(), coo.shape
    fresh: Tensor = torch.sparse_coo_tensor(*parts, check_invariants=False).coalesce()
    return fresh


def to_csr(x: Tensor) -> Tensor:
    return _matrix(x).to_sparse_csr()


def to_csc(x: Tensor) -> Tensor:
    return _matrix(x).to_sparse_csc()


def _matrix(x: Tensor) -> Tensor:
    coo = to_coo(x)
    if coo.dense_dim():
        raise NoRouteError(_NO_GRADIENT)
    return coo


def _check(x: Tensor, *, sums: bool = False) -> None:
    """Have the hub refuse bad indices, and perhaps sums that overflow, before torch meets them."""
    if x.layout is not torch.strided and x.is_cpu:
        check(tensor := read(x))
        if sums:
            explain(tensor, copy=True)
