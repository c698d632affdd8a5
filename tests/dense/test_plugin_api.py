"""A third party's framework, declared through `bridgecore.plugin` alone."""

import itertools
import types

import numpy as np
import pytest

from bridgecore import (
    BridgeError,
    CopyRequiredError,
    LossError,
    NoRouteError,
    PluginError,
    convert,
    explain,
    framework_of,
    register,
)
from bridgecore.plugin import Requirement, aligned, c_contiguous, hookimpl
from support.checks import refused
from support.frameworks import NAMES, make, read

pytestmark = pytest.mark.usefixtures("sandbox")


class Acme:
    def __init__(self, values):
        self.values = values


def plugin(name, declare):
    return types.SimpleNamespace(
        __name__=name, bridgecore_register=hookimpl(lambda registry: declare(registry))
    )


def install(requires=(c_contiguous,), more=lambda registry: None, **facts):
    def declare(registry):
        registry.kind("acme", Acme, **facts)
        registry.as_("acme", "numpy", lambda x: x.values)
        registry.as_("numpy", "acme", Acme, requires=requires)
        more(registry)

    register(plugin("acme", declare))


@pytest.mark.parametrize("other", NAMES)
def test_three_declarations_reach_every_framework(other):
    install()
    x = Acme(np.float32([[1, 2], [3, 4]]).T)
    assert framework_of(x) == "acme"
    assert read(convert(x, other)).tolist() == [[1, 3], [2, 4]]
    assert read(convert(x, other, dtype="int8")).dtype == "int8"
    source = make(other, [1, 2], "bfloat16")
    result = convert(source, "acme")
    assert (result.values.dtype, result.values.tolist()) == ("float32", [1, 2])
    assert explain(x, other).zero_copy is (other in ("numpy", "torch"))


def test_within_a_framework_that_has_no_operations():
    install()
    x = Acme(np.float32([1, 2]))
    assert convert(x, "acme") is x
    assert not np.shares_memory(convert(x, copy=True).values, x.values)
    assert convert(x, dtype="int8").values.dtype == "int8"
    assert explain(x, dtype="float32").zero_copy


@pytest.mark.parametrize(
    "values",
    [
        np.arange(8)[::2],
        np.arange(4, dtype=">i4"),
        np.zeros(33, "u1")[1:].view("i8"),
        np.arange(5)[1:],
    ],
)
def test_an_edge_never_sees_what_it_did_not_allow(values):
    install([c_contiguous, aligned(16)])
    result = convert(values, "acme").values
    assert result.tolist() == values.tolist()
    assert result.flags.carray
    assert result.ctypes.data % 64 == 0
    refused(CopyRequiredError, "copy=False", values, "acme", copy=False)


def test_a_requirement_on_the_data_is_checked_on_every_call():
    install([Requirement("it has a negative value", lambda array: array.min() >= 0)])
    values = np.arange(3)
    assert convert(values, "acme").values is values
    values[0] = -1
    refused(NoRouteError, "negative value", values, "acme")
    refused(NoRouteError, "negative value", values[::-1], "acme", copy=True)


def test_declared_facts_are_followed():
    install(writable=False, constant=True, dtypes=["int32", "float32"])
    values = np.int32([1, 2])
    result = convert(values, "acme")
    assert not np.shares_memory(result.values, values)
    assert not convert(result, "numpy").flags.writeable
    assert result.values.flags.writeable
    assert convert(np.uint8([1]), "acme").values.dtype == "int32"
    refused(LossError, "acme has no float64", np.float64([0.1]), "acme")


def test_a_copying_edge_is_the_one_copy():
    def declare(registry):
        registry.kind("acme", Acme)
        registry.to_("acme", "numpy", lambda x: x.values.copy())

    register(plugin("acme", declare))
    x = Acme(np.arange(3))
    assert [step.copies for step in explain(x, "numpy", copy=True).steps] == [True]
    refused(CopyRequiredError, "no edge from acme to numpy shares", x, "numpy", copy=False)
    assert convert(x, "numpy", dtype="int8").dtype == "int8"


@pytest.mark.needs("torch")
def test_a_direct_edge_obeys_the_sharing_rules():
    import torch

    direct = lambda registry: registry.as_("acme", "torch", lambda x: torch.from_numpy(x.values))  # noqa: E731
    install(more=direct, writable=False)
    x = Acme(np.ones(2))
    assert len(explain(x, "torch", readonly=True).steps) == 1
    convert(x, "torch").zero_()
    assert x.values.tolist() == [1, 1]


def test_installing_a_plugin_changes_no_route():
    def plans():
        pairs = itertools.product(NAMES, NAMES)
        return [explain(make(source, [1], "float32"), target) for source, target in pairs]

    def shortcuts(registry):
        for source, target in itertools.permutations(NAMES[1:], 2):
            registry.as_(source, target, print)

    before = plans()
    install(more=shortcuts)
    assert plans() == before


def test_registering_clears_the_cache():
    class Loadable(Acme):
        def __array__(self, dtype=None, copy=None):
            return np.zeros(1)

    x = Loadable(np.ones(1))
    assert convert(x, "numpy").tolist() == [0]
    install()
    assert convert(x, "numpy").tolist() == [1]


def test_two_plugins_for_one_edge():
    install()
    with pytest.raises(PluginError, match="'acme' and 'rival' both declare the edge"):
        register(plugin("rival", lambda registry: registry.as_("acme", "numpy", print)))
    assert convert(Acme(np.ones(1)), "numpy").tolist() == [1]


def test_a_converter_that_raises_is_not_routed_around():
    def declare(registry):
        registry.kind("acme", Acme)
        registry.as_("acme", "numpy", lambda x: 1 / 0)
        registry.to_("acme", "numpy", lambda x: x.values.copy())

    register(plugin("acme", declare))
    with pytest.raises(BridgeError, match="ZeroDivisionError") as raised:
        convert(Acme(np.ones(1)), "numpy")
    assert isinstance(raised.value.__cause__, ZeroDivisionError)


def test_a_requirement_that_nothing_decides_is_not_met():
    install([Requirement("it is not blessed")])
    refused(NoRouteError, "not blessed", np.ones(2), "acme")


def test_copies_are_aligned_for_the_strictest_edge():
    install([aligned(64)], alignment=16)
    results = [convert(np.ones(length), "acme", copy=True) for length in range(1, 30)]
    assert {result.values.ctypes.data % 64 for result in results} == {0}


def test_no_plugin_takes_over_a_name_or_a_class():
    def grab(registry):
        registry.alias("numpy", "acme")
        registry.kind("acme.cube", np.ndarray, when=lambda x: x.ndim == 3)

    install(more=grab)
    cube = np.ones((1, 1, 1))
    assert convert(cube, "numpy") is cube
