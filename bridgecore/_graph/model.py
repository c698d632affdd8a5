"""The records that declarations become. `Registry` documents each field."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

from bridgecore._graph.records import Devices, DTypes, Family, Inspection, Memory
from bridgecore._graph.references import Function, TypeRef, resolve
from bridgecore._graph.requirements import Requirement

Role = Literal["target", "variant", "source"]


class Traits(NamedTuple):
    """Everything about one value that can change its route. Plans are cached by it.

    Attributes:
        dtype: The dtype's name, or None if only a conversion can tell.
        device: The device's name, as `device_name` gives it.
        met: Requirements that it is known to meet.
        unmet: Requirements that it is known to fail.
        protected: Others must not write it, although its kind is writable.
        constant: Its owner never writes it, although its kind is writable.
        opaque: Why its data cannot be read, and the fix. It can still stay in its framework.
        private: Why this value is not shared by default. `readonly=True` still shares it.
        movable: Why its memory may be freed under a result, even if nobody writes to it. Only
            `copy=False` shares it.
    """

    dtype: str | None = None
    device: str = "cpu"
    met: frozenset[Requirement] = frozenset()
    unmet: frozenset[Requirement] = frozenset()
    protected: bool = False
    constant: bool = False
    opaque: str | None = None
    private: str | None = None
    movable: str | None = None

    def meeting(self, outcomes: Mapping[Requirement, bool]) -> Traits:
        """Return the same traits, with the outcome of each of these requirements."""
        met = frozenset(need for need, outcome in outcomes.items() if outcome)
        return self._replace(met=self.met | met, unmet=self.unmet | (outcomes.keys() - met))


class Preview(NamedTuple):
    """What a casting edge would produce, and why its dtype is not the source's."""

    dtype: str
    nbytes: int
    reason: str | None = None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Kind(Memory, DTypes, Devices, Inspection):
    """A node of the graph: one representation of data. `site` is its "file:line"."""

    plugin: str
    site: str
    name: str
    types: tuple[TypeRef, ...]
    when: Function | None
    role: Role
    layout: str
    family: Family
    hub: bool
    leaf: bool
    label: Function | None
    parts: Function | None
    unwrap: Function | None
    is_named: Function | None
    dtypes: frozenset[str] | Function | None = None
    exports_require: tuple[Requirement, ...] = ()
    results_require: tuple[Requirement, ...] = ()
    narrowed_to: str | None = None

    @property
    def title(self) -> str:
        """Who has its dtypes, for messages: "torch", or "torch on mps:0"."""
        return f"{self.framework} on {self.narrowed_to}" if self.narrowed_to else self.framework

    @cached_property
    def framework(self) -> str:
        """The name up to its first dot."""
        return self.name.partition(".")[0]

    @property
    def lives_on_host(self) -> bool:
        """Whether it can live in host memory on this machine."""
        return self.host if isinstance(self.host, bool) else bool(resolve(self.host)())

    def of_family(self, family: Family) -> Kind:
        """Return the kind as a member of that family."""
        if family is self.family:
            return self
        kind = object.__new__(Kind)
        vars(kind).update(vars(self), family=family)  # `replace` takes ten times as long.
        return kind

    def lacking(self, device: str) -> frozenset[str]:
        """Return the dtypes that it has, but not on that device."""
        return frozenset(resolve(self.lacks)(device) if self.lacks and device != "cpu" else ())

    def narrowed(self, device: str) -> Kind:
        """Return the kind with only the dtypes that it has on the device, for the value rules."""
        lacking, held = self.lacking(device), self.current_dtypes()
        if held is None or held.isdisjoint(lacking):
            return self
        return replace(
            self,
            dtypes=held - lacking,
            rounds={old: new for old, new in self.rounds.items() if old not in held},
            dtype_fix="Pass another device=, or a dtype= that it has. A float one allows rounding.",
            narrowed_to=device,
        )

    def current_dtypes(self) -> frozenset[str] | None:
        """Return the dtypes that it can hold now, or None for any."""
        if self.dtypes is None or isinstance(self.dtypes, frozenset):
            return self.dtypes
        return frozenset(resolve(self.dtypes)())

    def current_devices(self) -> tuple[str, ...]:
        """Return the devices that it can live on here."""
        return ("cpu",) if self.devices is None else tuple(resolve(self.devices)())

    def describe(self, value: object) -> Traits:
        """Return the value's traits, as far as the kind can tell."""
        return Traits() if self.traits is None else resolve(self.traits)(value)


class Container(NamedTuple):
    """How to take a container apart, and how to make one like it."""

    items: Function
    rebuild: Function
    join: Function | None
    to_columns: Function | None
    from_example: Function | None
    plan: Function | None


class Dataset(NamedTuple):
    """A framework's own kind of stream: the function that makes one, and its class."""

    make: Function
    cls: str


class Handler(NamedTuple):
    """Calls that a plugin serves in place of a route."""

    convert: Function
    explain: Function
    source: Function | None
    options: Function | None
    target: Function | None


class HostCalls(NamedTuple):
    """What the planner asks of the hub for host memory."""

    check_size: Function
    dlpack_traits: Function
    declare_library: Function


class Action(enum.Enum):
    """What an edge does with memory."""

    SHARE = enum.auto()
    LOAD = enum.auto()
    CAST = enum.auto()
    COPY = enum.auto()
    BUILD = enum.auto()
    NATIVE_CAST = enum.auto()
    NATIVE_MOVE = enum.auto()

    @property
    def copies(self) -> bool | None:
        """Whether the result is new memory. None if only the source knows."""
        return None if self in (Action.LOAD, Action.BUILD) else self is not Action.SHARE


@dataclass(eq=False, repr=False, slots=True)
class Edge:
    """One conversion between two kinds."""

    plugin: str
    site: str
    source: str
    target: str
    action: Action
    function: Function
    requires: tuple[Requirement, ...] = ()
    ensures: tuple[Requirement, ...] = ()
    dtypes: frozenset[str] | None = None
    reason: str | None = None
    peek: Function | None = None
    preview: Function | None = None
    strict: Function | None = None
    fits: Function | None = None
    prepare: Function | None = None

    def takes(self, dtype: str | None) -> bool:
        """Return whether it serves the dtype. An unknown dtype is assumed to be served."""
        return dtype is None or self.dtypes is None or dtype in self.dtypes
