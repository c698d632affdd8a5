"""The public functions.

`convert` competes with native calls that take a few hundred nanoseconds, so its warm path is
written out here, and everything else is imported on the first miss.
"""

from __future__ import annotations

from sys import _getframe

from bridgecore._errors import ArgumentError, BridgeError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType
    from typing import Any, Literal, TypeVar, overload

    from typing_extensions import Unpack

    from bridgecore._hints import (
        ArrayOptions,
        Dense,
        HostArray,
        JaxArray,
        Model,
        Options,
        Single,
        Torch,
        TorchTensor,
        Unknowable,
    )
    from bridgecore._plan import Plan
    from bridgecore._planning.request import Request

    Observer = Callable[[Request, Callable[[], str]], Callable[[Any], Any]]

    Target = str | type | ModuleType | None
    T = TypeVar("T")


ROUTES: dict[object, Any] = {}
"""Compiled routes by the call's arguments, as they were typed. `_planning.calls` fills it."""

LIKE = object()
"""Starts the keys of `ROUTES` whose entry is `run(like, value)`, for a pair of classes."""

OBSERVERS: list[Observer] = []
"""The observer, if there is one. Only the cold path looks at it."""

_warm = ROUTES

if TYPE_CHECKING:
    # The first that matches counts. None may claim a type that some such call does not return.
    # fmt: off
    @overload
    def convert(x: Unknowable, to: Target = None, *, like: object = None, **options: Unpack[Options]) -> Any: ...
    @overload
    def convert(x: object, to: ModuleType, **options: Unpack[Options]) -> Any: ...
    @overload
    def convert(x: Single, to: Literal["torch"], **options: Unpack[ArrayOptions]) -> TorchTensor: ...
    @overload
    def convert(x: Single, *, like: Torch[T], **options: Unpack[ArrayOptions]) -> T: ...
    @overload
    def convert(x: Model[T], **options: Unpack[ArrayOptions]) -> T: ...
    # A nested torch tensor gives a RaggedTensor, and a sparse one may stay sparse.
    @overload
    def convert(x: Torch[Any], to: Literal["numpy"], **options: Unpack[ArrayOptions]) -> HostArray | Any: ...
    @overload
    def convert(x: Torch[Any], to: type[T], **options: Unpack[ArrayOptions]) -> T | Any: ...
    @overload
    def convert(x: Torch[Any], to: Target = None, *, like: object = None, **options: Unpack[Options]) -> Any: ...
    @overload
    def convert(x: Single, to: Literal["numpy"], **options: Unpack[ArrayOptions]) -> HostArray: ...
    @overload
    def convert(x: Dense, to: Literal["jax"], **options: Unpack[ArrayOptions]) -> JaxArray: ...
    @overload
    def convert(x: Single, to: type[T], **options: Unpack[ArrayOptions]) -> T: ...
    @overload
    def convert(x: HostArray, **options: Unpack[ArrayOptions]) -> HostArray: ...
    @overload
    def convert(x: Single, *, like: HostArray, **options: Unpack[ArrayOptions]) -> HostArray: ...
    @overload
    def convert(x: Single, *, like: Model[T], **options: Unpack[ArrayOptions]) -> T: ...
    @overload
    def convert(x: object, to: Target = None, *, like: object = None, **options: Unpack[Options]) -> Any: ...
    # fmt: on


def convert(x: object, to: object = None, *, dtype: Any = None, **options: Any) -> Any:
    """Return `x` in another framework with the same values, by the cheapest safe route.

    Args:
        x: An array, or a container of arrays. It is never changed.
        to: The target's name, module or type. Without `to` and `like`, `x` keeps its kind.
        **options: Any of the following.
        like: A value whose kind and device, but not dtype, the result takes. A container of
            arrays is a template, whose structure the result takes too.
        copy: `None` shares memory where that is safe, `True` always copies, and `False`
            shares or raises `CopyRequiredError`.
        readonly: A promise to write to neither side, which lets more routes share.
        dtype: A name, or any framework's dtype object. Only a float dtype allows rounding.
            For a container or a table, also a mapping by name, as for `fill`.
        device: `"cpu"`, `"cuda:0"`, `"cpu:1"`, a framework's device object or a JAX sharding.
            For a container, also a mapping by name.
        layout: `"dense"`, `"coo"`, `"csr"`, `"csc"` or `"ragged"`, which may also go by name.
        fill: The value that replaces every null.
        pad: Asks for uneven rows as one dense tensor: a value, a `Pad`, or a mapping by name.
        schema: A `Schema` that fixes a table's columns, their order, dtypes and codes.
        keep: Classes that pass through a container as they are. `object` stands for every class
            that is neither an array nor a container.

    Raises:
        BridgeError: With the cause and the fix, when there is no safe way.
    """
    try:
        if dtype is None and not options:
            signature, routes = _warm[to][type(x)]
            route = routes[signature(x)]
        elif not options and type(dtype) is not dict:
            signature, routes = _warm[to, dtype, ()][type(x)]
            route = routes[signature(x)]
        elif options.get("like") is None:
            name = (dict, *dtype.items()) if type(dtype) is dict else dtype
            signature, routes = _warm[to, name, tuple(options.items())][type(x)]
            route = routes[signature(x)]
        elif to is None and len(options) == 1:
            like = options["like"]  # AutoGraph warns about an assignment expression.
            # This binds its first argument.
            route = _warm[LIKE, type(x), type(like), dtype].__get__(like)
        else:
            route = None
    except Exception:
        route = None
    try:
        if route is not None:
            return route(x)
        return untraced(_cold, x, to, options if dtype is None else options | {"dtype": dtype})
    except BridgeError:
        raise
    except Exception as error:
        from bridgecore._graph.failures import diagnose

        raise diagnose(error, x) from error


def untraced(function: Callable[..., T], *arguments: object) -> T:
    """Call the function, out of sight of a compiler that is rewriting this code.

    A plugin hides the public functions from its compiler, but only once a call has loaded it.
    """
    if _getframe().f_code is not untraced.__code__:
        from bridgecore._planning.shields import Shielded

        function = Shielded(function).function
    return function(*arguments)


def _cold(x: object, to: object, options: dict[str, Any]) -> Any:
    """Import the planner, and leave it in this function's place: an import costs a microsecond."""
    from bridgecore._planning.calls import convert_cold

    globals()["_cold"] = convert_cold
    return convert_cold(x, to, options)


def explain(
    x: object,
    to: Target = None,
    *,
    like: object = None,
    copy: bool | None = None,
    readonly: bool = False,
    dtype: object = None,
    device: object = None,
    layout: object = None,
    fill: object = None,
    pad: object = None,
    schema: object = None,
    keep: type | tuple[type, ...] | None = None,
) -> Plan:
    """Return what `convert` does with the same arguments, or raise what it raises.

    It may scan data in memory, but never copies, loads or consumes `x`.
    """
    from bridgecore._graph.failures import diagnose
    from bridgecore._planning.explaining import explain_call

    options = {
        "like": like,
        "copy": copy,
        "readonly": readonly,
        "dtype": dtype,
        "device": device,
        "layout": layout,
        "fill": fill,
        "pad": pad,
        "keep": keep,
        "schema": schema,
    }
    try:
        return untraced(explain_call, x, to, options)
    except BridgeError:
        raise
    except Exception as error:
        raise diagnose(error, x) from error


# The keyword defaults would cost a fifth of a warm call; this shows them to help() and editors.
convert.__wrapped__ = lambda x, to=None, *, like=None, copy=None, readonly=False, dtype=None, device=None, layout=None, fill=None, pad=None, schema=None, keep=None: None  # type: ignore[attr-defined]  # fmt: skip


def framework_of(x: object) -> str | None:
    """Return the name of the framework that `x` belongs to, or None. No framework is imported."""
    return untraced(_framework_of, x)


def _framework_of(x: object) -> str | None:
    from bridgecore._containers.structures import framework_behind

    return framework_behind(x)


def as_dlpack(x: object, version: int | tuple[int, int] = 0x10) -> Any:
    """Return a DLPack capsule that shares the memory of `x`, or raise `CopyRequiredError`.

    `version=0x10` is DLPack 0.2, the unversioned capsule. `(1, 0)` and later give a versioned
    one, which can say that its memory is read-only.
    """
    match version:
        case 0x10 | (0, int()):
            return convert(x, "dlpack", copy=False)
        case (int(major), int()) if major >= 1:
            return convert(x, "dlpack.versioned", copy=False)
    raise ArgumentError(
        f"{version!r} is not a DLPack version. Pass 0x10 for the unversioned capsule, "
        "or (1, 0) for the versioned one."
    )


def register(plugin: object) -> None:
    """Add a plugin in this process: an object or module with a `bridgecore_register` hook.

    Raises:
        PluginError: If its declarations are wrong or clash with another's. Nothing is added.
    """
    from bridgecore._graph.discovery import add_plugin

    add_plugin(plugin)
    ROUTES.clear()


def observe(observer: Observer | None) -> None:
    """Have every conversion made by `observer(request, path)(value)`, or for None stop that."""
    global _warm
    OBSERVERS[:] = [observer] if observer else []
    # Every call must miss. Emptying ROUTES would race with a thread that is about to fill it.
    _warm = {} if observer else ROUTES
