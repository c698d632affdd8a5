"""A call whose only option is `like=` gives what the general route does, which a trace follows."""

import gc
import weakref

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from bridgecore import PluginError, convert, register, trace
from bridgecore.plugin import hookimpl

VALUES = np.array([[0, 1], [2, 3], [4, 5]])
FRAME = pd.DataFrame(VALUES, pd.Index(list("xyz"), name="id"), ["a", "b"])
MODELS = [
    FRAME,
    FRAME[:2],
    FRAME.set_axis(["a", "a"], axis=1).set_axis(pd.MultiIndex.from_frame(FRAME)),
    FRAME.reset_index(drop=True),
    FRAME["a"],
    FRAME.index,
    pl.DataFrame(VALUES, ["", "b"], orient="row"),
    pa.table(FRAME),
    pa.table(FRAME.to_dict("list")),
]
ARRAYS = [VALUES.astype(dtype) for dtype in ("?", "u1", "i8", ">i4", "f2", "f4")]
ARRAYS += [VALUES[::-1], VALUES[:, 0], VALUES[:0], np.where(VALUES > 2, np.nan, VALUES)]


def both_ways(*arguments, **options):
    with trace():
        general = convert(*arguments, **options)
    convert(*arguments, **options)
    return convert(*arguments, **options), general


@pytest.mark.filterwarnings("ignore:overflow encountered in cast")  # When pandas prints float16.
@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_an_array_to_a_table(model):
    for values in ARRAYS:
        source = np.array(values, order="K")
        fast, general = both_ways(source, like=model)
        source[...] = 1
        assert type(fast) is type(general)
        assert repr(fast) == repr(general)
        assert convert(fast, "numpy").dtype == convert(general, "numpy").dtype


def test_the_result_has_labels_of_its_own():
    model = FRAME.copy(deep=True)
    for result in both_ways(VALUES, like=model):
        result.index.name = result.columns.name = "changed"
        result.iloc[0, 0] = 9
    assert (model.index.name, model.columns.name, VALUES[0, 0]) == ("id", None, 0)


@pytest.mark.parametrize("pick", [lambda x: x, lambda x: x[0], lambda x: x.iloc[::-1, ::-1]])
def test_a_frame_to_an_array(pick):
    for values in (array for array in ARRAYS if array.ndim == 2 and array.dtype.isnative):
        x = pick(pd.DataFrame(values)).copy()
        fast, general = both_ways(x, "numpy")
        facts = [(a.dtype, a.shape, a.flags.writeable, a.tobytes()) for a in (fast, general)]
        assert facts[0] == facts[1]
        part = fast[::2]
        before = part.tobytes()
        del fast, general
        gc.collect()
        x.iloc[:] = values.dtype.type(1)
        assert part.tobytes() == before


def test_neither_value_is_kept_alive():
    values, model = VALUES.copy(), FRAME.copy()
    watched = [weakref.ref(values), weakref.ref(model)]
    both_ways(values, like=model)
    del values, model
    gc.collect()
    assert [reference() for reference in watched] == [None, None]


@pytest.mark.usefixtures("sandbox")
def test_a_plugins_shortcut_serves_only_plain_calls():
    class Box:
        def __init__(self, values, way="route"):
            self.values, self.way = values, way

    class Plugin:
        @hookimpl
        def bridgecore_register(self, registry):
            registry.kind("box", Box)
            registry.as_("box", "numpy", lambda box: box.values)
            registry.as_("numpy", "box", Box)
            registry.shortcut("numpy", "box", lambda x, _: Box(x, "shortcut") if x.size else None)

    register(Plugin())
    calls = [(VALUES, {}), (VALUES[:0], {}), (VALUES, {"copy": True}), (VALUES, {"dtype": "i1"})]
    ways = [convert(x, "box", **options).way for x, options in calls]
    assert ways == ["shortcut", "route", "route", "route"]


def test_a_shortcut_between_the_kinds_of_others_is_refused():
    class Plugin:
        @hookimpl
        def bridgecore_register(self, registry):
            registry.shortcut("numpy", "polars.series", lambda x, _: x)

    with pytest.raises(PluginError, match="no end that is its own"):
        register(Plugin())
