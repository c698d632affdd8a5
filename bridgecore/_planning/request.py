"""A call's arguments, checked and reduced to names."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from types import ModuleType
from typing import Any, NamedTuple

from bridgecore._devices import DeviceNameError, Placement, is_platform, is_spread, requested_name
from bridgecore._dtypes import NUMERIC
from bridgecore._errors import ArgumentError, DeviceError, NoRouteError, closest, type_name
from bridgecore._graph.graph import Graph
from bridgecore._graph.model import Kind
from bridgecore._graph.records import DENSE
from bridgecore._graph.references import resolve

OPTIONS = ("like", "copy", "readonly", "dtype", "device", "layout", "fill", "keep")
"""The names of `convert`'s options."""

HANDLED = ("pad", "schema")
"""The options that a handler serves, and takes out before the rest are parsed."""

_PYTHON_DTYPES = {bool: "bool", int: "int64", float: "float64", complex: "complex128"}


@dataclass(frozen=True)
class Request:
    """What the caller asked for.

    Attributes:
        kinds: The kinds that would do as a result. None means the source's own.
        borrow: The result is only read, and only during the call.
        floats_only: The float `dtype` is for float values alone, as it is in a container.
        dtypes: `dtype=` by column name.
        fills: `fill=` by column name.
        extra: What a handler adds, for the `unwrap` of its family.
        keep: The classes that pass through a container.
    """

    graph: Graph
    kinds: tuple[Kind, ...] | None
    copy: bool | None = None
    readonly: bool = False
    dtype: str | None = None
    device: str | None = None
    layout: str | None = None
    fill: Fill | None = None
    borrow: bool = False
    floats_only: bool = False
    dtypes: tuple[tuple[Hashable, str], ...] = ()
    fills: tuple[tuple[Hashable, Fill], ...] = ()
    extra: Hashable = None
    keep: tuple[type, ...] = ()

    @property
    def by_name(self) -> bool:
        """Whether an option names columns."""
        return bool(self.dtypes or self.fills)

    @cached_property
    def gatherers(self) -> list[Callable[..., Any]]:
        """The `from_container` functions of the target's families."""
        functions = dict.fromkeys(kind.family.from_container for kind in self.kinds or ())
        return [resolve(function) for function in functions if function]

    def as_one(self, container: object) -> Any:
        """Return the one value that the target takes the container for, or None."""
        found = (gather(self, container) for gather in self.gatherers)
        return next((value for value in found if value is not None), None)

    def current_device(self, goal: Kind) -> Callable[[], str] | None:
        """Return what names the calling thread's device, if the result depends on that."""
        if not (is_platform(self.device) if self.device else self.kinds and not goal.lives_on_host):
            return None
        hubs = (kind.current for kind in self.graph.kinds.values() if kind.hub)
        current = goal.current or next(filter(None, hubs), None)
        return partial(resolve(current), self.device) if current else lambda: f"{self.device}:0"

    def find_device(self, goal: Kind) -> str:
        """Return the device that is asked for, or else the current one. Raise if it is missing."""
        if isinstance(self.device, Placement):
            if goal.framework == self.device.framework:
                return self.device
            raise DeviceError(
                f"Only {self.device.framework} can spread a value in this way. Convert to it, or "
                f"pass one device for {goal.framework}."
            )
        current = self.current_device(goal)
        name = current() if current else self.device or "cpu"
        if (name == "cpu" and goal.lives_on_host) or name in (devices := goal.current_devices()):
            return name
        listing = ", ".join(devices[:8]) + (", ..." if len(devices) > 8 else "")
        if not devices:
            fix = "It has none at all. Check the GPU and its driver, or choose another target."
        elif goal.devices is None:
            fix = "It lives on 'cpu' alone. Convert to a framework that has the device."
        else:
            fix = f"Use one that it has: {listing}."
        raise DeviceError(f"{goal.framework} has no device {name!r} here. {fix}")

    def goals(self, source: Kind) -> tuple[tuple[Kind, ...], ...]:
        """Return the kinds to aim for, in tiers. A later tier serves if no route reaches one.

        The value keeps its family where the target has it. It enters a structured family, such
        as sparse, only if the target has no other.
        """
        kinds = self.kinds or _kinds_like(self.graph, source)
        if self.layout:
            if self.kinds is None and self.layout != source.layout:
                kinds = self.graph.named(kinds[0].framework)
            return (self._in_layout(kinds),)
        # A framework's name covers its tables too, until a dtype= asks for one array.
        is_own = source.framework == kinds[0].framework and kinds[0].role == "target"
        is_table = source.family.by_column and source.role == "variant" and not source.hub
        if is_own and is_table and self.dtype is None:
            return ((source,),)
        kinds = (
            tuple(kind for kind in kinds if kind.family is source.family)
            or tuple(kind for kind in kinds if not kind.family.is_structured)
            or kinds
        )
        if kinds[0].family.by_column:
            return (kinds,)  # The value's rank decides, by the shorter route.
        order = dict.fromkeys([source.layout, *(name for k in kinds for name in k.family.hubs)])
        return tuple(filter(None, (tuple(k for k in kinds if k.layout == name) for name in order)))

    def _in_layout(self, kinds: tuple[Kind, ...]) -> tuple[Kind, ...]:
        tables = tuple(kind for kind in kinds if kind.family.by_column and self.layout == DENSE)
        if matching := tables or tuple(kind for kind in kinds if kind.layout == self.layout):
            return matching
        layouts = dict.fromkeys(kind.layout for kind in kinds if not kind.family.by_column)
        raise ArgumentError(
            f"{kinds[0].name} has no {self.layout} layout. "
            f"Use one of: {', '.join(layouts) or 'no layout='}."
        )


class Fill(NamedTuple):
    """The value of `fill=`. Its repr is compared too, as 1 == True and 0.0 == -0.0."""

    value: object
    text: str


def parse(graph: Graph, to: object, options: dict[str, Any]) -> Request:
    """Return the request that `convert(x, to, **options)` makes."""
    for name in options:
        if name not in OPTIONS and not (name in HANDLED and options[name] is None):
            raise NoRouteError(f"There is no option {name}=. Use {', '.join(OPTIONS + HANDLED)}.")
    like, copy, readonly, dtype, device, layout, fill, keep = map(options.get, OPTIONS)
    for name, flag in (("copy", copy), ("readonly", readonly)):
        if not (flag is None or (isinstance(flag, Hashable) and flag in (True, False))):
            raise ArgumentError(f"{name}={flag!r} is not understood. Pass True or False.")
    if like is None:
        kinds = _kinds_for(graph, to)
    elif to is not None:
        raise ArgumentError("to= and like= both choose the target. Pass only one.")
    else:
        model = graph.kind_of(like)
        graph.check_can_keep(model, like)
        kinds = _kinds_like(graph, model)
        if layout is None:
            kinds = tuple(kind for kind in kinds if kind.layout == model.layout) or kinds
        if device is None and model in kinds:
            place = model.describe(like).device
            device = None if is_spread(place) and not isinstance(place, Placement) else place
    if layout is not None and not (isinstance(layout, str) and layout in graph.layouts()):
        raise ArgumentError(f"layout={layout!r} is not a layout. Use {', '.join(graph.layouts())}.")
    device = None if device is None else _device_name(graph, device)
    if isinstance(device, Placement):
        kinds = kinds or graph.named(device.framework)
        device = device if is_spread(device) else requested_name(device.lower())
    dtypes, dtype = (dtype, None) if isinstance(dtype, Mapping) else ({}, dtype)
    fills, fill = (fill, None) if isinstance(fill, Mapping) else ({}, fill)
    return Request(
        graph,
        kinds,
        None if copy is None else bool(copy),
        bool(readonly),
        None if dtype is None else dtype_name(graph, dtype),
        device,
        layout,
        None if fill is None else _fill(fill),
        dtypes=tuple(
            (n, dtype_name(graph, item)) for n, item in dtypes.items() if item is not None
        ),
        fills=tuple((name, _fill(item)) for name, item in fills.items() if item is not None),
        keep=() if keep is None else _classes(keep),
    )


def _classes(keep: object) -> tuple[type, ...]:
    classes = tuple(keep) if isinstance(keep, (tuple, list, set, frozenset)) else (keep,)
    for item in classes:
        if not isinstance(item, type):
            raise ArgumentError(
                f"keep= takes a class or a tuple of them, and got a {type_name(type(item))}. "
                "Pass the class of the values to keep."
            )
    return classes


def without_module(graph: Graph, to: Any) -> Any:
    """Return `to=` in a form that pickles: a module becomes the name that it stands for."""
    return graph.name_of(to) if isinstance(to, ModuleType) else to


def _kinds_for(graph: Graph, to: object) -> tuple[Kind, ...] | None:
    if to is None:
        return None
    if isinstance(to := without_module(graph, to), str):
        return graph.named(to)
    if isinstance(to, type):
        return graph.typed(to)
    raise NoRouteError(
        f"to= takes a name, a module or a type, not a {type_name(type(to))}. "
        "To match a value that you have, pass it as like=."
    )


def _kinds_like(graph: Graph, model: Kind) -> tuple[Kind, ...]:
    if model.role == "source":
        own = any(
            k.framework == model.framework for k in graph.kinds.values() if k.role == "target"
        )
        return graph.named(model.framework if own else graph.host().framework)
    exact = model.role == "variant" or model.family.by_column
    return (model,) if exact else graph.named(model.framework)


def dtype_name(graph: Graph, dtype: object) -> str:
    """Return the name of a numeric dtype in any framework's spelling, or raise."""
    if isinstance(dtype, str) and dtype in NUMERIC:
        return dtype
    name = (_PYTHON_DTYPES.get(dtype) if isinstance(dtype, type) else None) or graph.spell(dtype)
    if name is not None and name in NUMERIC:
        return name
    close = closest(str(name or dtype), NUMERIC)
    raise ArgumentError(
        f"dtype={dtype!r} is not a numeric dtype. "
        + (f"Did you mean {close!r}?" if close else "Use a name such as 'float32'.")
    )


def _device_name(graph: Graph, device: object) -> str:
    text = device if isinstance(device, str) else graph.spell(device)
    if isinstance(text, Placement):
        return text
    if isinstance(device, Mapping):
        raise DeviceNameError(
            "device= goes by name only in a container, and the mapping cannot be nested. "
            "Pass one device, or a whole tree of shardings as like=."
        )
    if text is None:
        raise DeviceNameError(
            f"device={device!r} is not a device. Pass 'cpu', 'cuda:0' or a device object."
        )
    return requested_name(text)


def _fill(value: Any) -> Fill:
    if getattr(value, "shape", None) == () and hasattr(value, "item"):
        value = value.item()
    if not isinstance(value, (int, float, complex, str, bytes)):
        raise NoRouteError(
            "fill= takes one number or string, or a dict of them by name, "
            f"not a {type_name(type(value))}."
        )
    return Fill(value, repr(value))
