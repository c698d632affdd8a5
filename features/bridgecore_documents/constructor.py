"""Writes out a document class's `__init__`, as dataclasses do. A loop over fields is far slower."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from bridgecore import BridgeError
from bridgecore_documents.fields import WholeField, in_field
from bridgecore_documents.shape import Shape
from bridgecore_documents.spec import DocumentSpec

_FILE = "<document>"
_TEMPLATE = """
def __init__(self, /, **values):
    if self._spec is not spec:  # A subclass has fields of its own.
        return super(cls, self).__init__(**values)
    if len(values) != {count}:
        values = constants | values
        if len(values) != {count}:
            spec.complete(values)
    name = None  # The last field whose value has needed its own check.
    try:
        {checks}
    except BridgeError as error:
        raise in_field(error, name) from error.__cause__
    except KeyError:
        spec.check_names(values)
        raise
    if {axes_may_differ}:
        spec.check_axes(values)
    spec.set_values(self, values)
"""
_CHECK = "if {is_unsure}: name = {name!r}; values[name] = spec.fields[name].check(value)"


def constructor(spec: DocumentSpec) -> Callable[..., None]:
    """Return the `__init__`. Its globals are such that cloudpickle can copy them."""
    scope: dict[str, Any] = {"cls": spec.cls, "spec": spec, "__name__": __name__}
    scope |= {"BridgeError": BridgeError, "in_field": in_field, "constants": spec.constants}
    checks, first_uses, differences = [], dict[str, str](), []
    for number, (name, field) in enumerate(spec.fields.items()):
        checks.append(f"value = values[{name!r}]")
        if not isinstance(field, WholeField):
            continue
        scope[f"classes_{number}"] = field.classes
        tests = [f"type(value) not in classes_{number}", *_misfits(field.shape, f"shape_{number}")]
        is_unsure, names = " or ".join(tests), field.shape.names if field.shape else []
        if field.optional and not names:
            is_unsure = f"value is not None and ({is_unsure})"
        checks.append(_CHECK.format(is_unsure=is_unsure, name=name))
        for at, axis in names:
            length = f"shape_{number}[{at}]"
            if first_uses.setdefault(axis, length) != length:
                differences.append(f"{length} != {first_uses[axis]}")
    source = _TEMPLATE.format(
        count=len(spec.fields),
        checks="\n        ".join(checks or ["pass"]),
        axes_may_differ=" or ".join(["name is not None", *differences]) if differences else False,
    )
    exec(compile(source, _FILE, "exec"), scope)
    function: Callable[..., None] = scope["__init__"]
    function.__qualname__ = f"{spec.cls.__qualname__}.__init__"
    function.__module__ = spec.cls.__module__
    return function


def _misfits(shape: Shape | None, variable: str) -> list[str]:
    """Return the tests for a `value` that may not fit. They leave its shape in the variable."""
    if shape is None:
        return []
    if len(shape.lengths) == len(shape.axes):
        return [f"not value.shape == {tuple(length for _, length in shape.lengths)}"]
    rank = f"len({variable} := value.shape) {'<' if ... in shape.axes else '!='} {shape.rank}"
    return [rank, *(f"{variable}[{at}] != {length}" for at, length in shape.lengths)]


def has_own_init(cls: type) -> bool:
    """Return whether the class itself has an `__init__` that was not written out here."""
    code = getattr(vars(cls).get("__init__"), "__code__", None)
    return "__init__" in vars(cls) and (code is None or code.co_filename != _FILE)
