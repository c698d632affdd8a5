"""Plugins with one fault each, and a sound one. The tests give each an entry point."""

import ctypes
import os
import time
from dataclasses import replace
from types import SimpleNamespace

from bridgecore.plugin import (
    CooTensor,
    Preview,
    Traits,
    c_contiguous,
    canonical,
    hookimpl,
)

PLUGINS = {}
KEPT = []


def plugin(
    name,
    out=None,
    into=None,
    *,
    edge="as_",
    requires=(c_contiguous,),
    more=None,
    speaks=(),
    **facts,
):
    """Add a plugin whose class holds a row-major array, with whichever part is given in place."""
    cls = type("Box", (SimpleNamespace,), dict(speaks))

    @hookimpl
    def bridgecore_register(registry):
        registry.kind(name, cls, dtypes=["float32", "int64"], **facts)
        getattr(registry, edge)(name, "numpy", out or (lambda box: box.values))
        wrap = into or (lambda array: {"values": array})
        registry.as_("numpy", name, lambda array: cls(**wrap(array)), requires=requires)
        if more:
            more(registry)

    PLUGINS[name] = globals()[name] = SimpleNamespace(
        bridgecore_register=bridgecore_register, cls=cls
    )


def at_address(array):
    """Return a view that ignores the array's strides, and does not keep it alive."""
    import numpy as np

    memory = (ctypes.c_char * array.nbytes).from_address(array.ctypes.data)
    return np.ndarray(array.shape, array.dtype, memory) if array.size else array


def ignore_strides(array):
    return {"values": at_address(array) if array.flags.f_contiguous else array, "owner": array}


def freeze(array):
    array.flags.writeable = False
    return {"values": array}


def leak_bytes(box):
    KEPT.append(box.values.tobytes())
    return box.values


def abort_if_unaligned(array):
    if array.ctypes.data % 64 == 32:
        os.abort()
    return {"values": array}


def hang_on_scalars(box):
    time.sleep(0 if box.values.ndim else 600)
    return box.values


def only_its_own(box):
    if box.values.dtype not in ("float32", "int64"):
        raise TypeError("No such dtype.")
    return box.values


def unchecked_cast(registry):
    def cast(box, rules):
        return box.values.astype(rules.requested or box.values.dtype)

    registry.cast("lossy", "numpy", cast, preview=lambda *_: Preview("int8", 0))


def sparse_plugin(name, wrap, requires):
    cls = type("Entries", (SimpleNamespace,), {})

    @hookimpl
    def bridgecore_register(registry):
        registry.kind(name, cls, family="coo", dtypes=["float32"])
        registry.as_(name, "tensor.coo", lambda x: x.tensor)
        registry.as_("tensor.coo", name, lambda t: cls(tensor=wrap(t)), requires=requires)

    PLUGINS[name] = globals()[name] = SimpleNamespace(bridgecore_register=bridgecore_register)


plugin("sound", speaks={"__dlpack__": lambda box, **options: box.values.__dlpack__(**options)})
plugin("rounding", lambda box: box.values.astype("f4").astype(box.values.dtype), edge="to_")
plugin("copying", lambda box: box.values.copy())
plugin("sharing", edge="to_")
plugin("careless", into=ignore_strides, requires=[])
plugin("freezing", into=freeze)
plugin("dangling", into=lambda array: {"values": at_address(array)})
plugin("hoarding", into=lambda array: KEPT.append(array) or {"values": array})
plugin("leaking", leak_bytes)
plugin("crashing", into=abort_if_unaligned)
plugin("hanging", hang_on_scalars)
plugin("misspelt", "broken_plugins:no_such_function")
plugin("lying", traits=lambda _: Traits("float32"))
plugin("forgetful", traits=lambda box: Traits(box.values.dtype.name), signature=lambda _: 0)
plugin("lossy", more=unchecked_cast)
ARRAY = {"__array__": lambda box, dtype=None, copy=None: box.values}
plugin("narrowing", only_its_own, speaks=ARRAY)
plugin("slowing", lambda box: box.values.copy(), edge="to_", speaks=ARRAY)
plugin("garbling", lambda box: box.values.view(f"i{box.values.itemsize}"), speaks=ARRAY)
plugin("clumsy", more=lambda registry: registry.batch("clumsy", row=lambda box, _: box))
plugin("hasty", more=lambda r: r.shortcut("hasty", "numpy", lambda box, _: box.values.copy()))
plugin("unmakeable", more=lambda registry: registry.kind("unmakeable.raw", set, role="source"))
sparse_plugin("unsorted", lambda tensor: tensor, [])
sparse_plugin(
    "halfway",
    lambda t: CooTensor(t.shape, t.data, [axis.copy() for axis in t.coords], copy=False),
    [canonical],
)


class Matrix(SimpleNamespace):
    """A table that keeps its columns, and forgets their names."""

    @staticmethod
    @hookimpl
    def bridgecore_register(registry):
        registry.kind("nameless", Matrix, family="table")
        registry.to_("numpy.table", "nameless", Matrix.of)
        registry.as_("nameless", "numpy.table", lambda matrix: matrix.table)

    @staticmethod
    def of(table):
        from bridgecore_numpy.tables import Table

        return Matrix(table=Table(None, [replace(c, name=i) for i, c in enumerate(table.columns)]))


nameless = Matrix
