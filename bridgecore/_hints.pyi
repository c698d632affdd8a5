"""The types in the overloads of `convert`. It is a stub, as the core imports no framework.

A library that is not installed is `Any` to them, and as a parameter's type it would match every
argument. So libraries are recognised by a method. Where that method's result is the type that
`convert` gives, the protocol is generic in it.
"""

from collections.abc import Mapping
from typing import Any, Protocol, TypeAlias, TypedDict, TypeVar

import jax
import torch
from numpy.typing import NDArray

from bridgecore._protocols import StridedTensor

HostArray: TypeAlias = NDArray[Any]
JaxArray: TypeAlias = jax.Array
TorchTensor: TypeAlias = torch.Tensor

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

class ArrayOptions(TypedDict, total=False):
    """The options that leave the result's type as it is."""

    copy: bool | None
    readonly: bool
    dtype: object
    device: object
    fill: object

class Options(ArrayOptions, total=False):
    """All options but `like=`."""

    layout: object
    pad: object
    keep: type | tuple[type, ...] | None
    schema: object

class _AnyAttribute(Protocol):
    """For mypy, a class with `__getattr__` matches this and every other protocol."""

    def no_such_method(self) -> None: ...

class Torch(Protocol[T_co]):
    """A torch tensor, which may also be sparse or nested."""

    def coalesce(self) -> T_co: ...

class _Jax(Protocol[T_co]):
    def addressable_data(self, index: int, /) -> T_co: ...

class _Frame(Protocol[T_co]):
    def corr(self) -> T_co: ...

class _DataArray(Protocol[T_co]):
    def drop_encoding(self) -> T_co: ...
    def to_masked_array(self) -> Any: ...

class _Table(Protocol):
    def head(self) -> Any: ...
    def to_numpy(self) -> Any: ...

class _Sparse(Protocol):
    def tocoo(self) -> Any: ...

Unknowable: TypeAlias = Mapping[Any, Any] | _AnyAttribute
"""Values that may look like an array and still be a container."""

_Numbers: TypeAlias = complex | list[int] | list[float] | list[list[int]] | list[list[float]]
Dense: TypeAlias = HostArray | StridedTensor | _Jax[Any] | _Numbers
Single: TypeAlias = Dense | Torch[Any] | _Table | _Sparse
"""Values that give one result, not a container of them."""

Model: TypeAlias = Torch[T] | _Jax[T] | _Frame[T] | _DataArray[T]
"""Values that give a `T` as `like=`."""
