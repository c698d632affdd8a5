"""Each public name has a docstring."""

import importlib
import inspect

import pytest

from support.environment import ROOT

# MXNet's environment has its plugin, and JAX's has all the others.
PLUGINS = [
    pytest.param(f"bridgecore_{name}", marks=pytest.mark.needs(name if name == "mxnet" else "jax"))
    for name in sorted(folder.name for folder in (ROOT / "plugins").iterdir())
]
PARTS = [f"bridgecore.{name}" for name in ("documents", "plugin", "streams", "testing")]


@pytest.mark.parametrize("name", ["bridgecore", *PARTS, *PLUGINS])
def test_docstrings(name):
    module = importlib.import_module(name)
    public = {name: module} | {n: getattr(module, n) for n in getattr(module, "__all__", ())}
    for owner, cls in list(public.items()):
        if inspect.isclass(cls):
            public |= {f"{owner}.{n}": item for n, item in vars(cls).items() if n[0] != "_"}
    kinds = (inspect.isclass, inspect.isfunction, inspect.ismodule, lambda x: type(x) is property)
    described = {n: item for n, item in public.items() if any(test(item) for test in kinds)}
    assert [n for n, item in described.items() if not item.__doc__] == []
