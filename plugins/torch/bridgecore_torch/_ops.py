"""The calls into torch.

A result shares memory only through `.numpy()`, which locks the storage's size: any other export
would dangle after `resize_`. A view that ends with the call leaves the source resizable.
"""

from __future__ import annotations

import math
from collections.abc import Hashable
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, from_numpy

from bridgecore.plugin import NUMERIC, Choice, Traits, c_contiguous, device_name
from bridgecore_numpy import hub
from bridgecore_numpy.device.checks import Checker
from bridgecore_numpy.hub import Array, borrow_memory
from bridgecore_torch import DTYPES, EXTENDED, _cuda, detached, stored
from bridgecore_torch._compiler import hide_public_functions
from bridgecore_torch._storage import CAN_KEEP, keeper_of, reader_of

# A view of freed storage has its offset for an address, and no offset is this large.
_ANY_OFFSET = 1 << 40
_STRIDED = torch.strided
_ORDERED = frozenset({"float32", "float64", "bfloat16", "float16", "int32", "int64"})
# NumPy's flags for row-major and writable. The sign bit says "warn on write".
_ORDINARY = 0x401
_BITS = {1: torch.uint8, 2: torch.int16}
# Some of autograd's zeros have no memory. Without this non-public call, they are refused.
_is_zero_in_name = getattr(Tensor, "_is_zerotensor", lambda _: False)
_CANNOT_KEEP = "before torch 2.12, share_memory_() would free the memory under the result"
_SUBCLASS_FIXES = {
    "DTensor": "is spread over ranks. Call full_tensor() on every rank, or to_local(), first.",
    "ShardedTensor": "is spread over ranks. Call gather() or local_tensor() first.",
    "MaskedTensor": "has masked entries. Fill them with to_tensor(value) first.",
    "FakeTensor": "has a shape and no values. Convert a real tensor, outside the tracing.",
    "AsyncCollectiveTensor": "is still being received. Call wait() first.",
    "UninitializedTensorMixin": "has no values yet. Run its lazy module once first.",
}

hide_public_functions()


def signature(x: Tensor) -> Hashable:
    try:
        if x.layout is not _STRIDED:  # For some of these, `is_contiguous` raises, which is slow.
            if x.is_cpu and type(x) is Tensor:
                return x.layout, x.dtype, x.requires_grad, x.is_nested, not x.ndim
        elif x.is_contiguous() and not (x.is_neg() or x.is_nested):
            address = x.data_ptr()
            if address > _ANY_OFFSET or (address and not x.storage_offset()):
                if x.is_cpu and not x.requires_grad:
                    return x.dtype
                return x.dtype, x.requires_grad, x.is_cpu or x.device
    except RuntimeError:
        pass  # It has no strides or no storage.
    return x.layout, x.is_nested, traits(x)


def traits(x: Tensor) -> Traits:
    dtype, device = dtype_name(x.dtype), "cpu" if x.is_cpu else device_name(str(x.device))
    if opaque := _why_opaque(x):
        return Traits(dtype, device, opaque=opaque)
    described = Traits(
        dtype,
        device,
        protected=x.requires_grad,
        private="resize_ would free a CUDA tensor's memory under the result" if x.is_cuda else None,
        movable=_CANNOT_KEEP if x.is_cpu and not CAN_KEEP else None,
    )
    if x.layout is not torch.strided:
        return described
    contiguous = x.is_contiguous()
    repeats = not contiguous and any(
        n > 1 and not s for n, s in zip(x.shape, x.stride(), strict=True)
    )
    return described._replace(protected=x.requires_grad or repeats).meeting(
        {
            c_contiguous: contiguous,
            detached: not x.requires_grad,
            stored: not (x.is_neg() or _is_zero_in_name(x)),
        }
    )


def _why_opaque(x: Tensor) -> str | None:
    if x.is_nested:
        return "A nested tensor has no single shape. Pad it with to_padded_tensor() first."
    if x.is_mkldnn or (x.is_sparse and not x.ndim):
        return f"This tensor's layout is {x.layout}, at rank {x.ndim}. Call to_dense() first."
    if x.is_quantized:
        return "A quantized tensor's values are not in its memory. Call dequantize() first."
    if type(x) is not Tensor and (reason := _why_class_is_opaque(type(x))):
        return reason
    if x.is_meta:
        return (
            "A meta tensor has a shape and no values. Load them first, as with "
            "load_state_dict(..., assign=True)."
        )
    if x.layout is not torch.strided:
        return None
    if dtype_name(x.dtype) not in DTYPES:
        return f"torch does not compute on {x.dtype}. View it as uint8, and unpack it."
    try:
        storage = x.untyped_storage()
        if not x.numel() or _is_zero_in_name(x) or (x.data_ptr() and storage.data_ptr()):
            return None
        if not storage.nbytes():
            return (
                "This tensor's storage has been freed, as FSDP does between passes. "
                "Convert it while it has its values, as from a full state_dict()."
            )
    except RuntimeError:
        pass
    return (
        "A tensor inside a torch.func transform has no data of its own. "
        "Convert it outside the transform."
    )


@cache
def _why_class_is_opaque(cls: type[Tensor]) -> str | None:
    """Return why a subclass that computes its own values cannot be read, with its fix."""
    for base in cls.__mro__:
        if base.__name__ in _SUBCLASS_FIXES:
            return f"A {cls.__name__} {_SUBCLASS_FIXES[base.__name__]}"
    if cls.__torch_dispatch__ is Tensor.__torch_dispatch__:
        return None
    fix = "dequantize()" if "dequantize" in vars(cls) else "its own method for that"
    return (
        f"A {cls.__name__} wraps other tensors, and has no data of its own. "
        f"Get a plain tensor from it first, with {fix}."
    )


def identity(x: Tensor) -> Hashable:
    try:
        if not x.requires_grad and (address := x.data_ptr()):
            return address, x.shape, x.stride(), x.dtype, x.device, x.is_conj(), x.is_neg()
    except RuntimeError:
        pass  # It has no strides or no storage.
    return id(x)


def survey(tensors: list[Tensor]) -> list[torch.dtype] | None:
    """Return the dtypes, if the tensors are ordinary, distinct and on the host."""
    try:
        addresses = {
            x.data_ptr()
            for x in tensors
            if x.is_cpu and x.is_contiguous() and not (x.requires_grad or x.is_neg() or x.is_nested)
        }
    except RuntimeError:  # One has no strides or no storage.
        return None
    are_ordinary = len(addresses) == len(tensors) and min(addresses) > _ANY_OFFSET
    return [x.dtype for x in tensors] if are_ordinary else None


def is_unconjugated(x: Tensor) -> bool:
    return not x.is_conj()


@cache
def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def devices() -> list[str]:
    accelerator = torch.accelerator.current_accelerator()
    # Without a driver, torch.accelerator.device_count() raises in torch 2.7.
    count = torch.get_device_module(accelerator).device_count() if accelerator else 0
    return ["cpu", *(f"{accelerator.type}:{i}" for i in range(count) if accelerator)]


def move(x: Tensor, device: str) -> Tensor:
    if x.layout is not torch.strided or x.is_nested:
        return x.to(device, copy=True)
    if _is_zero_in_name(x):
        return x.clone().to(device)
    _reader = reader_of(x)
    if device == "cpu" and x.is_cpu:
        return x.clone(memory_format=torch.contiguous_format)
    if x.is_cpu and device.startswith("cuda") and _is_plain(x):
        return _cuda.upload(x, device)
    if x.is_cuda and x.dtype is torch.bool:  # A plain copy would keep bytes other than 0 and 1.
        return x.view(torch.uint8).to(device, torch.bool, memory_format=torch.contiguous_format)
    return x.to(device, copy=True, memory_format=torch.contiguous_format)


def _is_plain(x: Tensor) -> bool:
    return type(x) is Tensor and not (x.requires_grad or _why_opaque(x))


def cast(x: Tensor, dtype: str) -> Tensor:
    target = getattr(torch, dtype)
    if x.is_complex() and not target.is_complex:
        x = x.real
    if opaque := _why_opaque(x):
        from bridgecore_torch._traced import check_cast  # It registers an operator.

        check_cast(x, dtype_name(x.dtype), dtype)
    if x.layout is not torch.strided or x.is_nested:
        return x.to(target, copy=True)
    _reader = opaque or reader_of(x)
    narrow = target.is_floating_point and target.itemsize < 4
    if narrow and x.dtype is torch.float64 and x.numel() and not opaque:
        x = _clamped(x, torch.finfo(target).max)
    return x.to(target, copy=True, memory_format=torch.contiguous_format)


def _clamped(x: Tensor, limit: float) -> Tensor:
    """Return the values with those that round to the limit set to it, and the same gradient.

    torch rounds twice, by way of float32, which takes the largest of them to infinity or NaN.
    """
    low, high = x.detach().aminmax()
    if -limit <= low and high <= limit:
        return x
    x = x.clone()
    values = x.detach()
    values.copy_(torch.where(values.isfinite(), values.clamp(-limit, limit), values))
    return x


CHECKER = Checker(torch, cast, orders_unsigned=False)


def fits(x: Tensor, source: str, choice: Choice) -> bool:
    x = x.detach() if x.requires_grad else x
    if not x.is_cpu:
        return CHECKER.fits(x, source, choice)
    # Where the range is all that matters, torch finds it in one pass. The hub scans the rest.
    rounds = choice.rounds and not choice.spares_integers
    if not (rounds and source in _ORDERED and x.numel() and x.is_contiguous()):
        return False
    limits, _reader = NUMERIC[choice.dtype], reader_of(x)
    if source in ("float32", "float64") and limits.low < 0:
        # No value exceeds the norm, which takes half as long to find as the range.
        flat = x if x.ndim == 1 else x.view(-1)
        if 2 * math.sqrt(flat.dot(flat).item()) <= limits.high:
            return True
    low, high = x.aminmax()
    return bool(limits.low <= low.item() and high.item() <= limits.high)


def plain_to_host(x: Tensor) -> Array:
    keeper = keeper_of(x.untyped_storage())
    array = x.numpy()
    array.base.keeper = keeper  # type: ignore[union-attr]  # The base is a tensor of its own.
    return array


def to_host(x: Tensor) -> Array:
    name, x = dtype_name(x.dtype), x.detach()
    if name in EXTENDED:
        return plain_to_host(x.view(_BITS[x.itemsize])).view(hub.dtype_of(name))
    return plain_to_host(x)


def peek(x: Tensor) -> Array:
    storage, dtype = x.untyped_storage(), _host_dtype(x.dtype)
    owner, address = (storage, keeper_of(storage).reader()), x.data_ptr()
    if address and x.is_contiguous():
        return borrow_memory(address, x.shape, dtype, owner)
    strides = [step * x.itemsize for step in x.stride()]
    return hub.view_memory(address, x.shape, dtype, owner, strides)


@cache
def _host_dtype(dtype: torch.dtype) -> hub.NumpyDType:
    return hub.dtype_of(dtype_name(dtype))


def from_host(array: Array) -> Tensor:
    bits, dtype = _carrier(array.dtype)
    flags = array.flags.num
    if flags < 0 or flags & _ORDINARY != _ORDINARY or 1 in array.shape or not array.size:
        array = hub.alias(array)
    return from_numpy(array) if bits is None else from_numpy(array.view(bits)).view(dtype)


@cache
def _carrier(dtype: hub.NumpyDType) -> tuple[Any, torch.dtype]:
    """Return the dtype in which values cross, if they need another, and torch's for them."""
    name = hub.name_of(dtype)
    bits = np.dtype("u1" if dtype.itemsize == 1 else "i2") if name in EXTENDED else None
    # torch refuses one of NumPy's two classes for uint64.
    return np.dtype("i8") if name == "uint64" else bits, getattr(torch, name)


def numbered(items: Any) -> dict[int, Any]:
    return dict(enumerate(items))


def parameter_list(_original: object, items: dict[int, Any]) -> list[Any]:
    return list(items.values())
