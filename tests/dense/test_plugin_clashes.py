"""No declaration of one plugin takes over what another has."""

import types
from collections import OrderedDict

import numpy as np
import pytest

from bridgecore import ArgumentError, PluginError, convert, explain, framework_of, register
from bridgecore.plugin import Family, hookimpl
from bridgecore.streams import TableReader
from support.plugin_runs import declare_entry_points

pytestmark = pytest.mark.usefixtures("sandbox")


class Acme:
    pass


def plugin(declare, name="rival"):
    def hook(registry):
        registry.kind("acme", Acme)
        declare(registry)

    return types.SimpleNamespace(__name__=name, bridgecore_register=hookimpl(hook))


def never(_value):
    return False


def with_torch(*declarations):
    return [pytest.param(item, "torch", marks=pytest.mark.needs("torch")) for item in declarations]


@pytest.mark.parametrize(
    ("declare", "owner"),
    [
        *with_torch(
            lambda r: r.container("torch.nn:ParameterDict"),
            lambda r: r.container("torch:Tensor"),
            lambda r: r.stream("torch.nn:ParameterList"),
            lambda r: r.stream("torch.utils.data:DataLoader"),
            lambda r: r.dataset("torch", print, "builtins:list"),
            lambda r: r.gradients("torch", "acme:ENGINE"),
            lambda r: r.spelling("torch:dtype", str),
            lambda r: r.thread_settings("torch", list),
            lambda r: r.kind("acme.tensor", "torch:Tensor"),
            lambda r: r.kind("torch.acme", type("Other", (), {})),
        ),
        pytest.param(
            lambda r: r.alias("pyarrow", "acme"), "arrow", marks=pytest.mark.needs("arrow")
        ),
        pytest.param(lambda r: r.kind("pyarrow", set), "arrow", marks=pytest.mark.needs("arrow")),
        (lambda r: r.alias("numpy", "acme"), "numpy"),
        (lambda r: r.alias("numpy.masked", "acme"), "numpy"),
        (lambda r: r.batch("numpy", row=print), "numpy"),
        (lambda r: r.host(check_size=print, dlpack_traits=print, declare_library=print), "numpy"),
        (lambda r: r.family(Family("acme", {"csr": "numpy"})), "numpy"),
        (lambda r: r.kind("acme.cube", np.ndarray, when=never), "numpy"),
        (lambda r: r.kind("acme.any", object), "\\w+"),
        (lambda r: r.container(np.ndarray), "numpy"),
        (lambda r: r.container(dict), "bridgecore"),
        (lambda r: r.stream(OrderedDict), "bridgecore"),
        (lambda r: r.stream(TableReader), "streams"),
        (lambda r: r.kind("acme.list", list, when=never), "bridgecore"),
    ],
)
@pytest.mark.parametrize("name", ["rival", "numpy"])
def test_a_clash_names_both_plugins_and_adds_nothing(declare, owner, name):
    line = declare.__code__.co_firstlineno
    with pytest.raises(PluginError, match=f"'{owner}' and '{name}' both declare .*py:{line}\\."):
        register(plugin(declare, name))
    assert framework_of(Acme()) is None


@pytest.mark.parametrize(
    "declare",
    [
        lambda r: r.kind("acme.any", object, when=never, role="source"),
        lambda r: r.kind("acme.list", list, when=never, role="source", leaf=False),
        lambda r: r.kind("numpy.acme", type("Sub", (np.ndarray,), {}), role="variant"),
        lambda r: r.container(type("Sub", (dict,), {})),
        lambda r: r.alias("pyarrow", "arrow"),
        lambda r: r.spelling(str, {"real": "float32"}.get),
    ],
)
def test_what_plugins_can_share(declare):
    register(plugin(declare))
    assert convert({"x": np.ones(1), "y": [np.ones(1)]}, dtype="f4")["y"][0].dtype == "float32"


def test_two_readings_of_one_spelling():
    register(plugin(lambda registry: registry.spelling(str, {"f4": "int8", "real": "float32"}.get)))
    assert convert([1], dtype="real").dtype == "float32"
    with pytest.raises(PluginError, match="'numpy' as 'float32' and 'rival' as 'int8'"):
        convert([1], dtype="f4")


@pytest.mark.needs("pandas")
@pytest.mark.parametrize("method", ["container", "stream"])
def test_a_base_class_does_not_take_a_declared_class_along(method):
    import pandas as pd

    register(plugin(lambda registry: getattr(registry, method)(pd.DataFrame.__mro__[1])))
    assert convert(pd.DataFrame({"a": [1]}), "numpy").tolist() == [[1]]


INSTALLED = """
from bridgecore.plugin import hookimpl

@hookimpl
def bridgecore_register(registry):
    registry.kind("aaa", "numpy.ma.core:MaskedArray")
    registry.alias("dlpack", "aaa")
    registry.batch("numpy", row=print)
    registry.handler(print, print, source=lambda graph, cls: cls.__name__ == "Stream")
"""


def test_an_installed_plugin_s_clash_fails_just_the_calls_that_meet_it(tmp_path, python):
    (tmp_path / "plug_aaa.py").write_text(INSTALLED)
    declare_entry_points(tmp_path, {"aaa": "plug_aaa"})
    code = """
        import numpy as np
        from bridgecore import PluginError, convert, stack
        from bridgecore.streams import Stream
        print(convert(np.arange(2), dtype="float32"))
        for call in (
            lambda: convert(np.ma.ones(2), "numpy"),
            lambda: convert(np.ones(2), "dlpack"),
            lambda: stack([np.ones(2)]),
            lambda: convert(Stream([]), "numpy"),
        ):
            try:
                call()
            except PluginError as error:
                print(str(error).partition("both declare ")[2].partition(",")[0])
    """
    assert python(code).splitlines() == [
        "[0. 1.]",
        "the class 'numpy.ma.core:MaskedArray'",
        "the name 'dlpack'",
        "the batch operations of 'numpy'",
        "a handler for a bridgecore.Stream. Remove one of them.",
    ]


@pytest.mark.parametrize("call", [convert, explain])
@pytest.mark.parametrize(
    "options",
    [
        {"to": "nmupy"},
        {"to": "numpy", "like": np.ones(1)},
        {"copy": "yes"},
        {"readonly": 2},
        {"dtype": "float33"},
        {"dtype": {"x": "float32"}},
        {"layout": "cube"},
        {"layout": np.ones(2)},
        {"to": "numpy", "layout": "csr"},
        {"device": "cuda:-1"},
    ],
    ids=str,
)
def test_a_senseless_option_is_an_argument_error(call, options):
    with pytest.raises(ArgumentError):
        call(np.ones(1), **options)
