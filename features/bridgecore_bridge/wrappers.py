"""Wrappers for bridged functions, which bind, copy and pickle like the original."""

from __future__ import annotations

import functools
import inspect
import sys
from operator import attrgetter
from types import MethodType
from typing import Any

from bridgecore import NoRouteError
from bridgecore.extend import type_name
from bridgecore.stored import reduced
from bridgecore_bridge.call import DISPATCH, Function
from bridgecore_bridge.target import Target

_LAZY = (inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction)


def wrap(target: Target, function: Any) -> Any:
    """Return the function, for callers from any framework."""
    if isinstance(function, (staticmethod, classmethod)):
        return type(function)(wrap(target, function.__func__))
    if not callable(function):
        raise NoRouteError(f"bridge decorates a function, not a {type_name(type(function))}.")
    if any(is_lazy(function) for is_lazy in _LAZY):
        raise NoRouteError(
            "A generator or coroutine runs after its call has returned, where bridge cannot "
            "convert its results. Bridge a plain function, and call that from it."
        )
    target = target.bound_to(function)._replace(repeated={})

    def bridged(*args: Any, **kwargs: Any) -> Any:
        run, args, kwargs = DISPATCH.function(target, function, args, kwargs)
        return run(*args, **kwargs)

    # The attributes of a module or a compiled function would not be bridged.
    updated = ["__dict__"] if inspect.isfunction(function) else []
    wrapper = bridged if _is_being_defined(function) else Bridged(target, function)
    return functools.update_wrapper(wrapper, function, updated=updated)


class Bridged:
    """Wraps a callable that keeps its own name in its module, where pickle looks it up."""

    def __init__(self, target: Target, function: Function) -> None:
        self._bridge = target, function

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        run, args, kwargs = DISPATCH.function(*self._bridge, args, kwargs)
        return run(*args, **kwargs)

    def __get__(self, instance: object, _owner: type | None = None) -> Function:
        function = self._bridge[1]
        binds = hasattr(type(function), "__get__") and not inspect.ismethod(function)
        return MethodType(self, instance) if binds and instance is not None else self

    @property
    def __signature__(self) -> inspect.Signature:
        # inspect takes any other object with __get__ for a builtin, which has none.
        try:
            return inspect.signature(self._bridge[1])
        except ValueError:
            return inspect.signature(self.__call__)

    def __reduce__(self) -> Any:
        if _namesake(self) is self:
            return vars(self)["__qualname__"]
        target, function = self._bridge
        options = target.dtype, target.vjp, target.vmap, target.keep
        return reduced("bridged", target.to, target.result_shapes, function, *options)

    def __repr__(self) -> str:
        return f"bridge({self._bridge[0].to!r})({self._bridge[1]!r})"


def restore_bridged(
    to: str | type, result_shapes: object, function: Function, *options: Any
) -> Any:
    """Return the bridged function that a pickle holds."""
    return wrap(Target.of(to, result_shapes, *options), function)


def _is_being_defined(function: Function) -> bool:
    original = inspect.unwrap(function)
    return inspect.isfunction(original) and inspect.unwrap(_namesake(original)) is not original


def _namesake(function: Any) -> Any:
    """Return what the function's module has under the function's name, or None."""
    try:
        return attrgetter(function.__qualname__)(sys.modules[function.__module__])
    except (AttributeError, KeyError):
        return None
