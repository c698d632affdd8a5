"""Tables and their columns, written once for every table plugin.

A plugin describes its frame as a `Table` of `Column`s, which copies nothing. From there `gather`
makes a tensor, and each target's `Writer` makes its own frame. Only the `arrow` package imports
pyarrow, and this one does not import NumPy.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from bridgecore.plugin import (
    ANY_DTYPE,
    NUMERIC,
    Family,
    Inspection,
    Registry,
    Requirement,
    Traits,
    deferred,
    hookimpl,
    resolve,
)
from bridgecore_numpy import HOST_DTYPES, sparse, uniform

if TYPE_CHECKING:
    from bridgecore.extend import Graph

_calls = deferred("bridgecore_tables.calls")
_containers = deferred("bridgecore_tables.containers")
_example = deferred("bridgecore_tables.example")
_gather = deferred("bridgecore_tables.gather")
_labels = deferred("bridgecore_tables.labels")
_sources = deferred("bridgecore_tables.sources")
_table = deferred("bridgecore_tables.table")
_targets = deferred("bridgecore_tables.targets")

one_array = Requirement("its columns are not one array of numbers in memory")
has_entries = Requirement("it has no sparse columns")

CATEGORY = "category"
"""What a plugin's spelling answers for a categorical dtype."""
_BY_COLUMN = ("datetime64", "timedelta64", CATEGORY)
_GUARDED = (Traits(protected=True), Traits(protected=True, constant=True))


@hookimpl
def bridgecore_register(registry: Registry) -> None:
    """Declare the table family, its hubs, and the tables that NumPy arrays make up."""
    registry.api(2)
    _declare_hubs(registry)
    _declare_examples(registry)
    registry.build("numpy.table", "numpy.records", _targets.RECORDS)
    registry.handler(_containers.build, _containers.explain_build, target=builds)
    registry.handler(_calls.convert_held, _calls.explain_held, options=asks_for_columns)


def asks_for_columns(options: Mapping[str, Any]) -> bool:
    """Return whether a call has `schema=`, or a `dtype=` that is categorical or a unit of time."""
    if options.get("schema") is not None:
        return True
    if (dtype := options.get("dtype")) is None:
        return False
    return any(map(column_dtype, dtype.values() if isinstance(dtype, Mapping) else [dtype]))


def column_dtype(dtype: Any) -> str | None:
    """Return "category" or the name of a dtype of time, and None for any other dtype."""
    try:
        return _column_dtype(dtype)
    except TypeError:  # It is unhashable.
        return None


@lru_cache(maxsize=64, typed=True)
def _column_dtype(dtype: Any) -> str | None:
    from bridgecore.extend import current_graph

    if dtype is None or (isinstance(dtype, str) and dtype in NUMERIC):
        return None
    name = current_graph().spell(dtype) or dtype
    return name if isinstance(name, str) and name.startswith(_BY_COLUMN) else None


def builds(graph: Graph, to: object, like: object = None) -> bool:
    """Return whether the target is a container that is made from a table."""
    cls = to if like is None else type(like) if to is None else None
    declared = graph.container(cls) if isinstance(cls, type) else None
    return bool(declared and declared.from_example)


def _declare_hubs(registry: Registry) -> None:
    family = Family(
        "table",
        {"table": "numpy.table", "column": "numpy.column"},
        to_dense=_gather.gather,
        preview=_gather.preview,
        join="bridgecore_tables.joins:join",
        by_column=True,
        from_container=_containers.as_table,
        is_named=_labels.is_named,
    )
    registry.family(family)
    for (layout, kind), cls in zip(family.hubs.items(), (_table.Table, _table.Vector), strict=True):
        registry.kind(
            kind,
            cls,
            role="variant",
            family=layout,
            hub=True,
            dtypes=ANY_DTYPE,
            inspection=Inspection(
                traits=_table.traits, signature=_table.signature, nulls=_table.hides_nulls
            ),
        )
        registry.as_(kind, "numpy", _table.share, peek=_table.peek, requires=[one_array])
        registry.as_(kind, "numpy.masked", _table.share_masked, requires=[one_array])
        registry.cast(kind, "numpy.masked", _gather.gather_masked, preview=_gather.preview_masked)
    registry.as_("numpy.column", "numpy.table", _sources.widen)
    registry.as_("numpy.table", "numpy.column", _sources.narrow)

    # These give a table or a column by the value's rank, and planning resumes with what they give.
    for kind in ("numpy", "numpy.masked", "numpy.nonnumeric", "numpy.records"):
        registry.as_(kind, "numpy.table", _sources.from_tensor)
    registry.as_("python", "numpy.table", _sources.from_uniform, requires=[uniform])
    registry.as_("python", "numpy.table", _sources.from_python)
    for layout, hub in sparse.HUBS.items():
        registry.cast(
            "numpy.table",
            hub,
            _by_entries(sparse.kernels.copy, layout),
            preview=_by_entries(sparse.kernels.preview, layout),
            requires=[has_entries],
            reason="its columns are joined",
        )


def _by_entries(kernel: str, layout: str) -> Callable[[Any, Any], Any]:
    read = "bridgecore_tables.entries:read"
    return lambda table, cast: resolve(kernel)(resolve(read)(table, cast), layout, cast)


def _declare_examples(registry: Registry) -> None:
    registry.kind(
        "example",
        _example.Example,
        family="table",
        dtypes=HOST_DTYPES,
        seal=lambda value, *_: value,  # Each column that shares memory is made read-only.
        label=_labels.label_example,
        parts=_containers.columns_of,
    )
    registry.as_("example", "numpy.table", _example.as_table)
    registry.build("numpy.table", "example", _targets.EXAMPLE)
    # A mapping's columns may come from anywhere, so none is written and any may change.
    registry.kind(
        "mapping", _example.ColumnMap, _table.Held, role="source", family="table", traits=_guarded
    )
    registry.as_("mapping", "numpy.table", _sources.from_mapping)


def _guarded(value: object) -> Traits:
    return _GUARDED[getattr(value, "is_constant", False)]
