"""Makes a `Structure` of the functions by which a framework takes its pytrees apart."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from bridgecore import LossError
from bridgecore.extend import Structure, refusal


def pytree(
    flatten: Callable[[Any], tuple[Sequence[Any], list[Any], Any]],
    unflatten: Callable[[Any, list[Any]], Any],
) -> Structure:
    """Return the structure of the classes in a framework's registry.

    Args:
        flatten: Returns one level of a value: its keys, its children and the static rest. A key
            that has a `name`, `key` or `idx` stands for that.
        unflatten: `unflatten(rest, children)` returns a new value.
    """

    def split(value: object) -> tuple[Sequence[Any], list[Any]]:
        keys, children, _ = flatten(value)
        return list(map(_name, keys)), children

    def join(value: object, _keys: Sequence[Any], children: list[Any]) -> Any:
        try:
            built = unflatten(flatten(value)[2], children)
            held = flatten(built)[1]
        except Exception as error:
            raise refusal(
                type(value), f"is a pytree that refuses its new children ({error!r:.200})"
            ) from error
        if list(map(_sort, held)) != list(map(_sort, children)):
            raise refusal(type(value), "is a pytree that converts its children when it is rebuilt")
        return built

    def merge(_how: str, values: Sequence[Any], keys: Sequence[Any], children: list[Any]) -> Any:
        first = flatten(values[0])[2]
        for index, value in enumerate(values[1:], 1):
            if flatten(value)[2] != first:
                raise LossError(f"Items 0 and {index} differ in static data. Give all the same.")
        return join(values[0], keys, children)

    return Structure(split, join, ".{}", merge)


def _name(key: Any) -> Any:
    return next((getattr(key, n) for n in ("name", "key", "idx") if hasattr(key, n)), key)


def _sort(child: object) -> object:
    """Return an array's class and dtype. A pytree may well wrap its other children anew."""
    return hasattr(type(child), "dtype") and (type(child), getattr(child, "dtype", None))
