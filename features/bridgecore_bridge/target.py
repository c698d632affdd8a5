"""The arguments of `bridge`, checked, and how they apply to one function's parameters."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Hashable
from typing import Any, NamedTuple

from bridgecore import ArgumentError
from bridgecore.extend import current_graph, parse, without_module
from bridgecore.plugin import NUMERIC
from bridgecore_bridge.arrays import Facts
from bridgecore_bridge.trees import OFFSETS, Path

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


class Target(NamedTuple):
    """A function's framework and options.

    Attributes:
        writable: Whether the framework can write to an array that it is given.
        dtype: One name, names by argument or key, or None.
        signature: The function's, if an option needs it and the function has one.
        takes_self: Whether the function is a method, whose first argument is never converted.
        repeated: The function's calls that can be repeated, by the signature of their arguments.
    """

    to: str | type
    framework: str
    writable: bool
    result_shapes: object
    dtype: str | dict[Hashable, str] | None = None
    vjp: Callable[..., Any] | None = None
    vmap: str = "rows"
    keep: tuple[type, ...] = ()
    signature: inspect.Signature | None = None
    takes_self: bool = False
    repeated: dict[Hashable, Any] | None = None

    @classmethod
    def of(
        cls,
        to: Any,
        result_shapes: object,
        dtype: object = None,
        vjp: Callable[..., Any] | None = None,
        vmap: str = "rows",
        keep: object = None,
    ) -> Target:
        """Return the target, without importing its framework."""
        if not (isinstance(vmap, str) and vmap in ("rows", "batched")):
            raise ArgumentError(f'vmap={vmap!r} is not understood. Pass "rows" or "batched".')
        if not (vjp is None or callable(vjp)):
            raise ArgumentError(
                f"vjp={vjp!r} is not a function. Pass one of (arguments, result, cotangent)."
            )
        to = without_module(current_graph(), to)
        request = parse(current_graph(), to, {"dtype": dtype, "keep": keep})
        assert request.kinds
        writable = any(kind.writable for kind in request.kinds if kind.family.is_dense)
        names = request.dtype or dict(request.dtypes) or None
        return cls(
            to, request.kinds[0].framework, writable, result_shapes, names, vjp, vmap, request.keep
        )

    def bound_to(self, function: Callable[..., Any]) -> Target:
        """Return the target with the function's signature. A module's is that of its `forward`."""
        is_needed = self.vjp or isinstance(self.dtype, dict)
        if not (is_needed or inspect.isfunction(function)):
            return self
        try:
            signature = inspect.signature(getattr(function, "forward", function))
        except (TypeError, ValueError):
            return self
        takes_self = next(iter(signature.parameters), None) == "self"
        return self._replace(signature=signature if is_needed else None, takes_self=takes_self)

    @property
    def positional(self) -> list[str]:
        """The names of the parameters that can be passed by position."""
        parameters = self.signature.parameters.values() if self.signature else ()
        return [each.name for each in parameters if each.kind in _POSITIONAL]

    def dtype_at(self, path: Path, facts: Facts) -> str | None:
        """Return the dtype that `dtype=` gives the array at this path, if it gives one."""
        if self.dtype is None or path[-1] is OFFSETS or facts.is_handle:
            return None
        if isinstance(self.dtype, str):
            is_spared = NUMERIC[self.dtype].is_float and not facts.is_float
            return None if facts.dtype and is_spared else self.dtype
        names = (*reversed(path[1:]), *self._aliases(path[0]))
        return next((self.dtype[name] for name in names if name in self.dtype), None)

    def check_names(self, keys: Collection[Hashable]) -> None:
        """Raise if `dtype=` has a name that is neither a parameter nor one of a call's keys."""
        parameters = self.signature.parameters if self.signature else {}
        for name in self.dtype if isinstance(self.dtype, dict) else ():
            if not (name in keys or name in parameters or name in range(len(self.positional))):
                known = ", ".join(map(repr, [*dict.fromkeys([*parameters, *keys])][:12]))
                raise ArgumentError(
                    f"dtype= names {name!r}, which is no parameter of the function, and no "
                    f"position or key in its arguments. Use one of: {known}."
                )

    def _aliases(self, argument: Any) -> list[Hashable]:
        """Return an argument's name and its position, whichever way it was passed."""
        names, parameters = self.positional, self.signature.parameters if self.signature else {}
        if argument in names:
            return [argument, names.index(argument)]
        if isinstance(argument, int) and argument < len(names):
            return [names[argument], argument]
        rest: object = inspect.Parameter.VAR_KEYWORD
        if isinstance(argument, int):
            rest = inspect.Parameter.VAR_POSITIONAL
        elif argument in parameters:
            return [argument]
        return [argument, *(each.name for each in parameters.values() if each.kind is rest)]
