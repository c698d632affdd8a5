"""Objects that hold arrays: they are converted, kept on request, or refused."""

import argparse
import collections
import dataclasses
import logging
import sys
import types

import numpy as np
import pytest

import bridgecore
from bridgecore import (
    ArgumentError,
    LossError,
    NoRouteError,
    collate,
    concat,
    convert,
    explain,
    stack,
)
from bridgecore.streams import Stream

pytestmark = pytest.mark.usefixtures("sandbox")


class Holder:
    def __init__(self, inner):
        self.inner = inner


class Slotted:
    __slots__ = ("inner", "unset")

    def __init__(self, inner):
        self.inner = inner


def ones(dtype="f8"):
    return np.ones(2, dtype)


def half(x, **options):
    return convert(x, dtype="float16", **options)


def prefetched(x, **options):
    return next(iter(Stream(iter([x])).convert(dtype="float16", **options).prefetch()))


CALLS = [
    half,
    prefetched,
    lambda x, **options: explain(x, dtype="float16", **options),
    *(lambda x, join=join, **options: join([x, x], **options) for join in (stack, concat, collate)),
]
HIDING_PLACES = [
    Holder,
    Slotted,
    lambda x: Holder({"a": [Slotted(collections.deque([(1, x)]))]}),
    lambda x: Holder(types.MappingProxyType({"a": x})),
    lambda x: Holder({Holder(x)}),
]


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("hide", HIDING_PLACES)
def test_an_unknown_object_with_an_array_is_refused(call, hide):
    hidden = hide(ones())
    name = type(hidden).__name__
    fixes = rf"A \w+\.{name} .*bridgecore.container\({name}\).*keep=\({name},\)"
    with pytest.raises(NoRouteError, match=rf"At \['a'\]\[1\]: {fixes}"):
        call({"x": ones(), "a": [3, hidden]})
    with pytest.raises(NoRouteError, match=fixes):
        call(hidden)
    for keep in (object, type(hidden), (int, type(hidden))):
        call({"x": ones(), "a": hidden}, keep=keep)


def test_keep_passes_the_same_object_and_converts_the_rest():
    x = {"x": ones(), "hidden": Holder(ones()), "space": types.SimpleNamespace(x=ones())}
    y = half(x, keep=object)
    assert (y["x"].dtype, y["hidden"], y["space"].x.dtype) == ("f2", x["hidden"], "f2")
    for _ in range(2):
        assert half(x, keep=(Holder, types.SimpleNamespace))["space"] is x["space"]
        assert half({"x": x["x"]}, keep=np.ndarray)["x"] is x["x"]
        assert half(x["space"], keep=types.SimpleNamespace) is x["space"]
    assert stack([x, x], keep=Holder)["hidden"] == [x["hidden"]] * 2
    with pytest.raises(ArgumentError, match="keep= takes a class"):
        half(x, keep=x["hidden"])


def test_prefetching_copies_what_keep_passes():
    source = ones()
    y = prefetched([types.SimpleNamespace(x=source)], keep=types.SimpleNamespace)
    assert (y[0].x.dtype, np.shares_memory(y[0].x, source)) == ("f8", False)


def test_an_object_passes_if_its_arrays_would_not_change():
    x = {"x": ones(), "hidden": Holder([np.arange(2), ones("f2"), np.float64(1), bytearray(1)])}
    assert half(x)["hidden"] is x["hidden"]
    assert convert(x, "numpy") is x
    with pytest.raises(NoRouteError, match="left behind"):
        convert(x, copy=True)


def test_code_is_not_searched():
    array = ones()

    def function():
        return array

    function.table = array
    others = [function, np, type("Class", (), {"table": array}), logging.getLogger("a"), array.sum]
    assert half([ones(), *others])[1:] == others


def test_the_search_runs_no_code_and_survives_cycles():
    calls = []

    class Trap:
        loud = property(calls.append)
        __dict__ = property(calls.append)
        __class__ = property(calls.append)

        def __getattr__(self, name):
            calls.append(name)

    class Lazy(collections.UserDict):
        __getitem__ = __iter__ = lambda *_: calls.append("read")

    class Guarded(Holder):
        loud = shape = __class__ = property(calls.append)

    class LazyModule(types.ModuleType):
        def __getattr__(self, name):
            calls.append(name)

    holder = Guarded([Trap(), Lazy()])
    holder.inner += [holder, holder.inner]
    half([ones(), Holder(None)])
    modules = set(sys.modules)
    assert half([ones(), holder, LazyModule("lazy")])[1] is holder
    holder.inner[1].data["x"] = ones()
    with pytest.raises(NoRouteError, match="left behind"):
        half([holder])
    assert (calls, set(sys.modules)) == ([], modules)


def test_the_search_is_bounded():
    words = Holder({str(number): number for number in range(300_000)})
    assert half([ones(), words])[1] is words
    huge = Holder([[] for _ in range(250_001)])
    with pytest.raises(NoRouteError, match=r"At \[1\].*over 250,000 objects.*keep="):
        half([ones(), huge])
    assert half([ones(), huge], keep=Holder)[1] is huge


@pytest.mark.parametrize("base", [Holder, Slotted])
def test_a_declared_class_is_converted_without_its_constructor(base):
    class Parent(base):
        def __setattr__(self, name, value):
            assert not hasattr(self, name)
            super().__setattr__(name, value)

    class Child(Parent):
        pass

    x = Child({"w": ones()})
    x.name = "a"
    with pytest.raises(NoRouteError, match="left behind"):
        half(x)
    assert bridgecore.container(bridgecore.container(Parent)) is Parent
    y = half(x)
    assert (type(y), y.inner["w"].dtype, y.name, x.inner["w"].dtype) == (Child, "f2", "a", "f8")
    assert convert(x, "numpy") is x
    assert [step.path for step in explain(x, dtype="float16").steps] == [".inner['w']"]
    joined = stack([x, x])
    assert (joined.inner["w"].shape, joined.name) == ((2, 2), ["a", "a"])


@pytest.mark.parametrize("cls", [Holder(1), object, np.ndarray, dict, set, type("A", (int,), {})])
def test_container_refuses_what_is_not_made_of_attributes(cls):
    with pytest.raises(ArgumentError):
        bridgecore.container(cls)


@pytest.mark.parametrize("cls", [types.SimpleNamespace, argparse.Namespace])
def test_namespaces(cls):
    x = cls(x=ones(), inner=cls(y=ones()), rate=0.1)
    y = convert(x, dtype={"y": "int8"})
    assert (type(y), y.x is x.x, y.inner.y.dtype, y.rate) == (cls, True, "i1", 0.1)
    assert concat([x, x]).inner.y.shape == (4,)


@pytest.mark.needs("ecosystem")
@pytest.mark.parametrize("slots", [True, False])
def test_attrs_classes(slots):
    import attrs

    @attrs.frozen(slots=slots)
    class Point:
        _x = attrs.field(converter=lambda x: np.asarray(x, "f8"))
        name = attrs.field(default="a")

    y = half(Point([1, 2]))
    assert (type(y), y._x.dtype, y.name) == (Point, "f2", "a")
    assert stack([Point([1]), Point([2])])._x.tolist() == [[1], [2]]


@dataclasses.dataclass
class Record:
    x: object


@pytest.mark.parametrize("build", [Record, lambda x: collections.OrderedDict(x=x)])
def test_arrays_in_a_container_s_other_attributes_are_converted(build):
    x = build(np.arange(2))
    x.scale, x.parent = {"a": np.ones(3)}, (whole := [x])
    (y,) = half(whole)
    assert (y.scale["a"].dtype, x.scale["a"].dtype) == ("f2", "f8")
    assert ".scale['a']" in [step.path for step in explain(whole, dtype="f2").steps][-1]
    x.parent = None
    assert stack([x, x], dtype="float16").scale["a"].dtype == "f2"
    x.scale = Holder(ones())
    with pytest.raises(NoRouteError, match=r"At \.scale: .*Holder"):
        half(x)


def test_a_join_refuses_arrays_in_only_some_items():
    with pytest.raises(LossError, match=r"At \['a'\]: .*only some"):
        stack([{"a": None}, {"a": {"x": ones()}}])


def test_a_list_that_dtype_names_is_an_array():
    x = {"ids": [3, 4], "sizes": [5], "inner": {"ids": [[1], [2]]}}
    y = convert(x, dtype={"ids": "int8"})
    assert (y["ids"].dtype, y["sizes"], y["inner"]["ids"].shape) == ("i1", [5], (2, 1))
    with pytest.raises(LossError, match=r"At \['ids'\]"):
        convert({"ids": [300]}, dtype={"ids": "int8"})


@pytest.mark.parametrize("hide", [lambda x: {Holder(x)}, lambda x: {0: x}.values(), ValueError])
def test_container_is_not_offered_for_a_class_that_it_refuses(hide):
    hidden = hide(ones())
    with pytest.raises(NoRouteError, match=r"behind\. Put its arrays in a list, or pass keep="):
        half({"a": hidden})
    with pytest.raises(ArgumentError, match="not in attributes"):
        bridgecore.container(type(hidden))


@dataclasses.dataclass
class Noted:
    x: object


def noted(note):
    value = Noted(ones())
    value.note = note(value.x)
    return value


def test_an_attribute_that_shows_an_item_hides_no_array():
    y = half(noted(lambda x: [x, ones()]))
    assert (y.note[0] is y.x, y.note[1].dtype) == (True, "f2")
    hidden = noted(Holder)
    with pytest.raises(NoRouteError, match=r"At \.note: .*Holder holds"):
        half(hidden)
    assert half(hidden, keep=Holder).note is hidden.note
    assert convert(hidden, "numpy") is hidden
    bridgecore.container(Holder)
    y = half(hidden)
    assert (y.note.inner is y.x, hidden.note.inner.dtype) == (True, "f8")


@pytest.mark.parametrize("call", [convert, explain])
def test_a_template_s_attributes_give_no_values(call):
    like = noted(lambda x: x * 2)
    assert convert(noted(lambda x: x * 3), like=like).note.tolist() == [3, 3]
    call(noted(lambda x: x * 3), like=like)
    with pytest.raises(ArgumentError, match="lacks 'note'"):
        call({"x": ones()}, like=like)
    assert convert({"x": ones() * 5}, like=noted(lambda x: [x])).note[0].tolist() == [5, 5]
