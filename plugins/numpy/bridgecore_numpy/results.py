"""Turns values that were read from a list or a column into a cast's result."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, partial

from bridgecore.plugin import Cast, Traits
from bridgecore_numpy.hub import Array, NumpyDType, address_of, name_of
from bridgecore_numpy.hub.kernel import copy, job_for, prepare

__all__ = ["adopter", "copier"]


@lru_cache(maxsize=1024)
def copier(dtype: NumpyDType, cast: Cast) -> Callable[[Array], Array]:
    """Return `hub.copy` for arrays of the dtype."""
    general = partial(copy, cast=cast)
    return prepare(Traits(name_of(dtype)), cast, general) if dtype.isnative else general


@lru_cache(maxsize=1024)
def adopter(dtype: NumpyDType, cast: Cast) -> Callable[[Array], Array]:
    """Return a `copier` for new row-major arrays, which keeps one that is already as asked."""
    copied, alignment = copier(dtype, cast), cast.alignment
    if job_for(dtype, cast).dtype != dtype:
        return copied
    return lambda values: copied(values) if address_of(values) % alignment else values
