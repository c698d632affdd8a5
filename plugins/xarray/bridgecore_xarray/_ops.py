"""Takes the array out of a labelled one, and puts labels around the result."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
import xarray as xr

from bridgecore import convert, framework_of
from bridgecore.extend import HOST, Request, Unwrapped, is_host
from bridgecore.plugin import NUMERIC, Cast, Traits, cannot_share, traits_of
from bridgecore_numpy import hub
from bridgecore_xarray import _labels

LABELLED = (xr.DataArray, xr.Variable)


@dataclass
class Unread:
    """Values that are on disk or in a task graph, and the function that reads them."""

    read: Callable[[], Any]


def read(value: Unread) -> Any:
    return value.read()


def refuse_to_share(_value: Unread) -> Any:
    raise cannot_share("This xarray value is not in memory, so there is nothing to share")


def in_memory(x: Any) -> Any:
    """Return the array inside, or None if reading it may be slow. xarray has no public way."""
    variable = getattr(x, "variable", x)
    held = getattr(variable, "_data", None)
    if type(held) is np.ndarray:
        return held
    if isinstance(variable, xr.IndexVariable):  # A write would corrupt the index.
        values = variable.values.view()
        values.flags.writeable = False
        return values
    if getattr(variable, "_in_memory", False):
        return variable.data
    # A task graph may be an array API library's array too, and is still unread.
    return held if variable.chunks is None and framework_of(held) else None


def signature(x: Any) -> Hashable:
    values = in_memory(x)
    return x.dtype if values is None or type(values) is np.ndarray else traits(x)


def traits(x: Any) -> Traits:
    if (values := in_memory(x)) is not None and type(values) is not np.ndarray:
        inner = traits_of(values)
        return Traits(inner.dtype, inner.device)
    name = hub.name_of(x.dtype) if isinstance(x.dtype, np.dtype) else None
    return Traits(name if name in NUMERIC else None)


def unwrap(request: Request, value: Any) -> Unwrapped:
    """Return the values to convert, and what makes the result of them."""
    is_labelled = isinstance(value, LABELLED)
    goal = request.kinds[0] if request.kinds else request.graph.kind_of(value)
    if goal.framework != "xarray":
        if goal.family.by_column and goal.framework != "pandas":
            return Unwrapped(_values(value, request, _labels.named_columns), request, _same, "")
        wrap = partial(_labels.onto_pandas, value) if goal.framework == "pandas" else _same
        return Unwrapped(_values(value, request), request, wrap, "")
    cls = xr.DataArray if goal.role == "target" else xr.Variable
    if not is_labelled:
        stays = not is_host(request.device or "cpu")
        inner = _aimed(request, stays=stays)
        return Unwrapped(value, inner, partial(_labels.around, cls, value), goal.name)
    values = _values(value, request)
    if isinstance(values, Unread) and not _has_work(value, request):
        values, request = np.empty(0), Request(request.graph, None)
    inner = _aimed(request, stays=not (isinstance(values, Unread) or np.ma.isMaskedArray(values)))

    def rewrap(result: Any) -> Any:
        same = value if result is values else _labels.with_values(value, result, bool(request.copy))
        return same if isinstance(same, cls) else _labels.as_class(cls, same)

    return Unwrapped(values, inner, rewrap, goal.name)


@lru_cache(maxsize=256)
def _aimed(request: Request, *, stays: bool) -> Request:
    """Return the request for the array inside, which stays in its framework or becomes NumPy."""
    return replace(request, kinds=None if stays else request.graph.named(HOST))


def _has_work(x: Any, request: Request) -> bool:
    """Return whether the request asks for more than a lazy value already is."""
    host, dtype = request.graph.host(), traits(x).dtype
    is_cast = Cast(request, host, host).requested_for(dtype) not in (None, dtype)
    is_moved = request.device not in (None, "cpu") or request.layout not in (None, "dense")
    return bool(is_cast or is_moved or request.copy or request.fill or request.by_name)


def _values(x: Any, request: Request, finish: Callable[[Any, Any], Any] | None = None) -> Any:
    """Return the array inside, now or when it is read. NaN is xarray's null."""

    def prepare(values: Any) -> Any:
        if request.fill and getattr(x.dtype, "kind", None) in ("f", "c"):
            host = convert(values, np.ma.MaskedArray, readonly=True)
            if (nulls := np.isnan(host.data)).any():
                values = np.ma.MaskedArray(host, nulls)
        return finish(x, values) if finish else values

    if (values := in_memory(x)) is None:
        return Unread(lambda: prepare(getattr(x, "variable", x).compute().data))
    return prepare(values)


def _same(result: Any) -> Any:
    return result
