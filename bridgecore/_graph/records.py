"""The records that a plugin fills in to describe a kind, or a family of kinds."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field

from bridgecore._dtypes import STANDARD
from bridgecore._graph.references import Function
from bridgecore._graph.requirements import MAX_ALIGNMENT, Requirement

DENSE = "dense"


@dataclass(frozen=True, eq=False, kw_only=True)
class Memory:
    """Who may write a kind's memory, and how that memory must be laid out.

    Attributes:
        writable: Whether its values can be written in place.
        constant: Whether it assumes that its data never changes.
        private: The reason to copy by default, both to and from this kind.
        owns: The reason to copy when converting to this kind. Converting from it may still share.
        alignment: The boundary, in bytes, of copies that are made for it.
        exports_require: Requirements of every edge from it into another framework.
        results_require: Requirements of a value that a route ends with.
        seal: `seal(value, protected, constant)` marks a shared result with its source's traits.
            A kind that has it may share memory that must not be written.
        hints: Handed to the casting edges that make copies for it, as `cast.hints`.
    """

    writable: bool = True
    constant: bool = False
    private: str | None = None
    owns: str | None = None
    alignment: int = MAX_ALIGNMENT
    exports_require: Iterable[Requirement] = ()
    results_require: Iterable[Requirement] = ()
    seal: Function | None = None
    hints: object = None


@dataclass(frozen=True, eq=False)
class DTypes:
    """The dtypes that a kind holds, and what becomes of the others.

    Attributes:
        dtypes: Their names, None for any, or a function that returns a frozenset of them if a
            setting can change them.
        rounds: Dtypes that the framework's own settings round to another while it lacks them.
        prefers: Dtypes that it holds, but as a final target takes in a wider one.
        dtype_fix: A sentence on how to get a dtype that it lacks.
    """

    dtypes: Collection[str] | Function | None = STANDARD
    _: KW_ONLY
    rounds: Mapping[str, str] = field(default_factory=dict)
    prefers: Mapping[str, str] = field(default_factory=dict)
    dtype_fix: str | None = None


@dataclass(frozen=True, eq=False)
class Devices:
    """Where a kind's values can live.

    Attributes:
        devices: Returns the devices' names. Default: "cpu" alone.
        host: Whether it can live in host memory, or a function that tells.
        current: `current(platform)` names the device that the calling thread uses on a platform
            such as "cuda", or for None on any. Default: what the device hub says.
        lacks: `lacks(device)` returns the dtypes that the kind has, but not on that device.
    """

    devices: Function | None = None
    _: KW_ONLY
    host: bool | Function = True
    current: Function | None = None
    lacks: Function | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Inspection:
    """The functions that look at one value of a kind. None of them may change it.

    Attributes:
        traits: Returns the value's `Traits`. Default: those of its view at the hub.
        signature: A faster cache key. Equal keys must mean equal `traits` and `when`, except
            for opaque values on which every edge raises.
        address: Returns the address of the first element, for `aligned`.
        tidy: Returns a view with ordinary strides on axes of length 0 or 1. It precedes each
            edge with a requirement on strides, unless the traits meet `tidy_strides`.
        identity: Returns a key that is equal for the same view of the same memory, so that a
            container converts it once. Such values must have equal signatures. Default: `id`.
        survey: A faster look at many leaves of one class. It returns a key for each, and equal
            keys mean equal signatures. It returns None unless all differ in identity.
        nulls: Returns whether the value has nulls, where only a scan shows that. It is asked
            only when `fill=` is given.
    """

    traits: Function | None = None
    signature: Function | None = None
    address: Function | None = None
    tidy: Function | None = None
    identity: Function | None = None
    survey: Function | None = None
    nulls: Function | None = None


MUTABLE = Memory()
"""Memory that its owner writes in place, as in NumPy and torch. It is the default."""

IMMUTABLE = Memory(writable=False, constant=True)
"""Memory that nobody writes, as in JAX and Arrow."""

ANY_DTYPE = DTypes(None)
"""For a kind whose values may have any dtype."""

CPU = Devices()
"""Host memory alone. It is the default."""


@dataclass(frozen=True, eq=False)
class Family:
    """Kinds that store data in one way, such as dense, sparse or as a table.

    A value keeps its family where the target has it, and otherwise becomes dense. The functions
    get values of the family's hubs.

    Attributes:
        name: What messages call it.
        hubs: For each layout, the kind at which its routes meet. The preferred layout is first.
            A kind names its layout as `family=`, and users choose one by `layout=`.
        size: Returns the bytes that a copy of the value takes, for `explain` and `trace`.
        to_dense: Returns the value as a new host array.
        preview: With it, `to_dense` is a casting edge. See `Registry.cast`.
        join: `join(how, values)` returns one value for "stack" or "concat". Without it, they
            refuse the family. Dense values are joined by their kinds' batch operations.
        by_column: Whether each column has its own dtype and memory. Such a family's layouts
            follow from a value's rank, and `layout=` applies to its columns.
        from_container: `from_container(request, container)` returns the one value that a target
            of this family takes the container for, or None to convert it leaf by leaf.
        unwrap: For a family whose values wrap a dense tensor of any framework, and so need no
            route of their own. `unwrap(request, value)` returns an `Unwrapped`.
        is_named: `is_named(kind, value)` says whether a value has names that `like=` must keep.
    """

    name: str
    hubs: Mapping[str, str]
    _: KW_ONLY
    size: Function | None = None
    to_dense: Function | None = None
    preview: Function | None = None
    join: Function | None = None
    by_column: bool = False
    from_container: Function | None = None
    unwrap: Function | None = None
    is_named: Function | None = None

    @property
    def is_dense(self) -> bool:
        """Whether it is the family of plain arrays, which every other can become."""
        return self.name == DENSE

    @property
    def is_structured(self) -> bool:
        """Whether it keeps one tensor in several buffers, as sparse tensors do."""
        return not (self.is_dense or self.by_column)
