"""Streams as the frameworks' own datasets: `convert` on a stream, and a dataset's columns."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple

from bridgecore import ArgumentError, NoRouteError, Plan, Step, convert
from bridgecore.extend import (
    OPTIONS,
    current_graph,
    dtype_name,
    packages_of,
    type_name,
    without_module,
)
from bridgecore.plugin import resolve
from bridgecore_streams import arguments, epoch_of
from bridgecore_streams.data_reader import DataReader
from bridgecore_streams.readers.items import has_columns
from bridgecore_streams.steps import Convert, Keep, Pick
from bridgecore_streams.stream import Stream
from bridgecore_streams.whole import convert_whole, explain_whole, is_one_table
from bridgecore_tables import column_dtype
from bridgecore_tables.example import Example

_check_known = partial(arguments.check_known, noun="feature")


def convert_stream(value: object, to: Any, options: dict[str, Any]) -> Any:
    """Return the framework's own dataset where it has one, and otherwise a `Stream`."""
    if is_one_table(value, to, options):
        return convert_whole(value, to, options)
    goal = _goal(value, to, options)
    if goal is None:
        return value
    if goal.framework is None:
        return goal.stream
    return resolve(current_graph().datasets[goal.framework].make)(value, **_given(options))


def explain_stream(value: object, to: Any, options: dict[str, Any]) -> Plan:
    """Return the plan for a stream. Only its batches could tell what they copy."""
    if is_one_table(value, to, options):
        return explain_whole(value, to, options)
    source, goal = type_name(type(value)), _goal(value, to, options)
    if goal is None:
        return Plan(source, ())
    target = type_name(Stream) if goal.framework is None else f"{goal.framework}.dataset"
    copy = options.get("copy")
    reason = "each batch is converted as it is read" if copy is None else f"copy={copy}"
    size = 0 if copy is False else None
    return Plan(source, (Step(source, target, copy, reason, size),))


class _Goal(NamedTuple):
    """The converted batches, and the framework whose dataset is to give them, if any."""

    stream: Stream
    framework: str | None


def _goal(value: object, to: Any, options: dict[str, Any]) -> _Goal | None:
    """Check the call without reading a batch. None means that the value is as asked."""
    graph, given = current_graph(), _given(options)
    to, framework = without_module(graph, to), None
    if isinstance(to, type) and epoch_of(graph, to):
        if isinstance(value, to) and not given:
            return None
        to = framework = None if to is Stream else _maker_of(to)
    elif isinstance(to, str):
        kinds = graph.named(to)
        if kinds[0].role == "target" and kinds == graph.named(kinds[0].framework):
            framework = kinds[0].framework if _dataset_class(kinds[0].framework) else None
    elif to is None and "like" not in given:
        if not given:
            return None
        to = framework = _owner(type(value))
    stream = Stream(value).convert(to, **given) if to is not None or given else Stream(value)
    if isinstance(value, DataReader):
        for option in ("dtype", "fill", "pad", "layout"):
            if isinstance(given.get(option), Mapping):
                _check_known(option, given[option], value.read_schema())
    if framework and not given and _owner(type(value)) == framework:
        return None
    return _Goal(stream, framework)


def _given(options: dict[str, Any]) -> dict[str, Any]:
    """Return the options without those that are as their defaults."""
    defaults = dict.fromkeys(OPTIONS) | {"readonly": False, "pad": None, "schema": None}
    return {n: o for n, o in options.items() if n not in defaults or o is not defaults[n]}


def _dataset_class(framework: str) -> type | None:
    dataset = current_graph().datasets.get(framework)
    return dataset and resolve(dataset.cls)  # type: ignore[return-value]


def _owner(cls: type) -> str | None:
    """Return the framework whose datasets the class's values are. None is imported to find out."""
    for package in packages_of(cls):
        if (made := _dataset_class(package)) and issubclass(cls, made):
            return package
    return None


def _maker_of(cls: type) -> str:
    """Return the framework whose datasets are of this class."""
    for package in packages_of(cls):
        if (made := _dataset_class(package)) and issubclass(made, cls):
            return package
    raise NoRouteError(
        f"No plugin makes a {type_name(cls)}. "
        "Convert to a framework's name, and build one from the result."
    )


class Selection:
    """The `features` and `dtypes` of a dataset, checked at once as far as its source allows.

    Args:
        source: A `DataReader`, or any other stream. No batch is read.
        features: The columns to keep, in this order. None keeps all.
        dtypes: One dtype for the float columns, a mapping by name, or one for each feature.

    Attributes:
        features: The names, or None for all.
        dtype: What `convert` takes as `dtype=`.
    """

    __module__ = "bridgecore.streams"

    def __init__(self, source: object, features: Iterable[str] | None, dtypes: object) -> None:
        self.features = arguments.names("features", features)
        schema = source.read_schema() if isinstance(source, DataReader) else None
        if schema is not None:
            _check_known("features", self.features or (), schema)
        names = self.features or schema
        self._by_position = names is None and isinstance(dtypes, (list, tuple))
        if isinstance(dtypes, (list, tuple)):
            dtypes = _one_each(range(len(dtypes)) if names is None else names, dtypes)
        graph = current_graph()
        self.dtype: str | dict[Any, Any] | None = None
        if isinstance(dtypes, Mapping):
            _check_known("dtypes", dtypes, names or dtypes)
            text = {n for n, a in (schema or {}).items() if a.dtype in ("string", "bytes")}
            self.dtype = {
                name: item if column_dtype(item) else dtype_name(graph, item)
                for name, item in dtypes.items()
                if item is not None and not (name in text and _is_text(item))
            }
        elif dtypes is not None:
            self.dtype = dtype_name(graph, dtypes)

    def stream(self, source: object, to: str, /, *, picks: bool = True, **options: Any) -> Stream:
        """Return the picked and converted batches, each in memory that is not reused.

        Without `picks`, batches are converted as they are. `options` are those of `convert`.
        """
        step = Pick(Stream(source)._last, self.pick if picks else None)
        return Stream._then(Keep(Convert(step, to, options)))

    def pick(self, batch: Any) -> Any:
        """Return the batch with only the features. A table of any library becomes an Example."""
        if not isinstance(batch, Mapping) and has_columns(batch):
            batch = convert(batch, Example)
        if self._by_position and isinstance(batch, Mapping):
            raise NoRouteError(
                "dtypes= is a list, and these batches have names. "
                "Pass features= too, or a mapping by name."
            )
        if self.features is None:
            return batch
        if not isinstance(batch, Mapping):
            raise NoRouteError(
                f"features= chooses by name, and a batch that is a {type_name(type(batch))} has "
                "no names. Drop features=, or map the batches to dicts."
            )
        _check_known("features", self.features, list(batch.keys()))  # A TensorDict iterates rows.
        columns = {name: batch[name] for name in self.features}
        if not isinstance(batch, Example):
            return columns
        return Example(columns, filter(None, map(batch.declared, columns)), batch.padding)


def _is_text(dtype: object) -> bool:
    return dtype in (str, bytes) or (current_graph().spell(dtype) or dtype) == "string"


def _one_each(names: Collection[Any], dtypes: Collection[object]) -> dict[Any, object]:
    if len(names) != len(dtypes):
        raise ArgumentError(
            f"dtypes= has {len(dtypes)} entries for {len(names)} features. "
            "Give one for each, with None to keep a dtype."
        )
    return dict(zip(names, dtypes, strict=True))
