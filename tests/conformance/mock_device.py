"""A framework that lives only on "cuda:0", and a hub there. The host cannot see their memory."""

import os
from dataclasses import dataclass
from typing import Any

from bridgecore.plugin import Traits, hookimpl


@dataclass(eq=False)
class Array:
    hidden: Any


@dataclass(eq=False)
class Handle:
    hidden: Any


def devices():
    return os.environ["MOCK_DEVICES"].split()


def export(x):
    return Handle(x.hidden.copy() if os.environ.get("MOCK_EXPORT_COPIES") else x.hidden)


@hookimpl
def bridgecore_register(registry):
    facts = {
        "host": False,
        "devices": devices,
        "dtypes": ["float32", "bool"],
        "traits": lambda x: Traits(x.hidden.dtype.name, "cuda:0"),
    }
    registry.kind("mock", Array, **facts)
    registry.kind("mockhub", Handle, role="source", hub=True, **facts)
    registry.native("mock", move=lambda x, _: Array(x.hidden.copy()))
    registry.transfer("numpy", "mock", lambda array, _: Array(array.copy()))
    registry.transfer("mockhub", "numpy", lambda x, _: x.hidden.copy())
    registry.as_("mock", "mockhub", export)
    registry.as_("mockhub", "mock", lambda x: Array(x.hidden))
