"""Streams as the frameworks' own datasets: which columns they give, and `convert` on a stream."""

from __future__ import annotations

import difflib
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from bridgecore._errors import NoRouteError, type_name
from bridgecore._graph.discovery import current_graph
from bridgecore._planning.request import dtype_name
from bridgecore._types import DataReader, Example


class Selection:
    """The `features` and `dtypes` of a dataset, checked at once as far as its source allows.

    Each batch is then `convert(selection.pick(batch), to, dtype=selection.dtype)`.

    Args:
        source: A `DataReader`, or any other stream. No batch is read.
        features: The columns to keep, in this order. None keeps all.
        dtypes: One dtype for the float columns, a mapping by name, or one for each feature.

    Attributes:
        features: The names, or None for all.
        dtype: What `convert` takes as `dtype=`.
    """

    def __init__(self, source: object, features: Iterable[str] | None, dtypes: object) -> None:
        self.features = None if features is None else _names(features)
        columns = tuple(source.read_schema()) if isinstance(source, DataReader) else None
        if isinstance(dtypes, (list, tuple)):
            dtypes = _by_name(self.features or columns, dtypes)
        if columns is not None:
            _check_known("features", self.features or (), columns)
            _check_known("dtypes", dtypes if isinstance(dtypes, Mapping) else (), columns)
        self.dtype: str | dict[Any, str] | None = None
        if isinstance(dtypes, Mapping):
            _check_known("dtypes", dtypes, self.features or dtypes)
            named = {name: item for name, item in dtypes.items() if item is not None}
            self.dtype = {name: dtype_name(current_graph(), item) for name, item in named.items()}
        elif dtypes is not None:
            self.dtype = dtype_name(current_graph(), dtypes)

    def pick(self, batch: Any) -> Any:
        """Return the batch with only the features. A table of any library becomes an Example."""
        if self.features is None:
            return batch
        if not isinstance(batch, Mapping):
            batch = _as_example(batch)
        _check_known("features", self.features, batch)
        columns = {name: batch[name] for name in self.features}
        if not isinstance(batch, Example):
            return columns
        return Example(columns, filter(None, map(batch.declared, columns)), batch.padding)


def _names(features: Iterable[str]) -> tuple[str, ...]:
    names = (features,) if isinstance(features, str) else features
    names = tuple(names) if isinstance(names, Iterable) else ()
    if not names or not all(isinstance(name, str) for name in names):
        raise NoRouteError(f"features={features!r} is no list of names. Pass one or more, or None.")
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise NoRouteError(f"features= names {twice!r} twice. List each one once.")
    return names


def _by_name(names: tuple[str, ...] | None, dtypes: Collection[object]) -> dict[str, object]:
    if names is None:
        raise NoRouteError(
            "dtypes= is a list, and this stream does not say what its columns are. "
            "Pass features= too, or a mapping by name."
        )
    if len(names) != len(dtypes):
        raise NoRouteError(
            f"dtypes= has {len(dtypes)} entries for {len(names)} features. "
            "Give one for each, with None to keep a dtype."
        )
    return dict(zip(names, dtypes, strict=True))


def _check_known(option: str, names: Iterable[Any], known: Collection[Any]) -> None:
    for name in names:
        if name not in known:
            close = difflib.get_close_matches(str(name), list(map(str, known)), n=1)
            listed = ", ".join(map(repr, list(known)[:20])) + ", ..." * (len(known) > 20)
            fix = f"Did you mean {close[0]!r}?" if close else f"Choose from {listed}."
            raise NoRouteError(f"{option}= names {name!r}, which is no feature here. {fix}")


def _as_example(batch: object) -> Example:
    from bridgecore._convert import convert

    kind = current_graph().leaf_kind(batch)
    if kind is None or kind.family != "table":
        raise NoRouteError(
            f"features= chooses by name, and a batch that is a {type_name(type(batch))} has no "
            "names. Drop features=, or map the batches to dicts."
        )
    return convert(batch, Example)
