"""Serves the module paths that stored pickles of versions 0 and 1 name.

This file has the name of the first of them, so that pickle's own import finds it.
`bridgecore.documents` imports it for the others.
"""

import sys
from types import ModuleType

from bridgecore._convert import convert
from bridgecore._homes import offer

_MOVED = {
    "bridgecore._types.dense": {"bridgecore_numpy.tensors.dense": "_restore"},
    "bridgecore._bridge.call": {"bridgecore_bridge.target": "Target"},
    "bridgecore._bridge.wrappers": {"bridgecore_bridge.wrappers": "wrap"},
    "bridgecore._types.plan": {"bridgecore._plan": "Plan Step"},
    "bridgecore.documents._array": {"bridgecore_documents.array": "DocumentArray _typed"},
    "bridgecore.documents._document": {"bridgecore_documents.document": "trusted"},
    "bridgecore.documents._storage": {},
}

for path, homes in _MOVED.items():
    sys.modules[path] = module = ModuleType(path)
    offer(vars(module), homes)


def _dense_tensor(array: object) -> object:
    return convert(array, "tensor")


def _columns(*state: object) -> object:
    from bridgecore.stored import restore

    return restore(2, "columns", *state)


vars(sys.modules["bridgecore._types.dense"])["_unpickle"] = _dense_tensor
vars(sys.modules["bridgecore.documents._storage"])["_unpickle"] = _columns
