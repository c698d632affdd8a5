"""Finds the fields of a container or a table that `pad=` and `layout=` mean, and serves them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from bridgecore import ArgumentError, BridgeError, LossError, NoRouteError, convert
from bridgecore.extend import HOST, Graph, Request, Walk, parse, structure_of, type_name
from bridgecore.plugin import NUMERIC, is_numbers
from bridgecore_documents.batches.uneven import Masked, with_masks
from bridgecore_ragged import HUB, LAYOUT
from bridgecore_ragged.job import changed
from bridgecore_ragged.options import request_for
from bridgecore_ragged.padding import Pad
from bridgecore_ragged.reading import AsRows, has_rows
from bridgecore_tables import builds
from bridgecore_tables.example import Example
from bridgecore_tables.records import columns_of, is_records
from bridgecore_trees import has_template

Serve = Callable[[Request, Any, Callable[[], str]], Any]
"""Converts or explains one field. The last argument gives its path."""


class Fields:
    """Replaces the fields that the two options mean, and leaves the others to `convert`.

    Attributes:
        rest: The options for that call.
    """

    def __init__(self, graph: Graph, to: Any, options: dict[str, Any], serve: Serve) -> None:
        self._graph, self._serve = graph, serve
        self.rest = dict(options)
        self._by_name: dict[Any, dict[str, Any]] = {}
        self._bare: dict[str, Any] = {}
        for option in ("pad", "layout"):
            given = self.rest.pop(option, None)
            if isinstance(given, Mapping):
                for name in (name for name in given if given[name] is not None):
                    self._by_name.setdefault(name, {})[option] = given[name]
            elif option == "layout" and given != LAYOUT:
                self.rest[option] = given
            elif given is not None:
                self._bare[option] = given
        like = options.get("like")
        is_built = builds(graph, to, like) or has_template(options)
        self._to: Any = HOST if is_built else to
        self._like: Any = None if is_built else like
        kinds = parse(graph, self._to, {"like": self._like}).kinds
        if kinds and kinds[0].name == HUB and not self._bare:
            raise NoRouteError("A container is no single RaggedTensor. Pass a list of rows.")
        # A table takes a padded field as a column of embeddings, and makes its own lists.
        self._for_table = bool(kinds and kinds[0].family.by_column)
        self._used: set[Any] = set()
        self._guessed: list[str] = []

    def served(self, value: Any) -> Any:
        """Return the container, or a table as an Example, with those fields replaced."""
        name = type_name(type(value))
        if self._for_table and is_records(value):
            value = columns_of(value)
        if not isinstance(value, Example) and self._graph.leaf_kind(value):
            if self._to is None and self._like is None:
                self.rest["like"], self._for_table = value, True
            value = _as_example(value)
            self._by_name = {str(key): options for key, options in self._by_name.items()}
        self._walk = Walk(self._graph, value)
        try:
            result = self._container(value)
        except BridgeError as error:
            raise self._walk.located(error) from error.__cause__
        for key in self._by_name.keys() - self._used:
            raise NoRouteError(
                f"{next(iter(self._by_name[key]))}= names {key!r}, which is no key or field in "
                f"this {name}. Correct or remove it."
            )
        if self._bare and len(self._guessed) != 1:
            option, given = next(iter(self._bare.items()))
            guesses = " or ".join(self._guessed[:5])
            raise ArgumentError(
                f"{option}= {f'could mean {guesses}' if guesses else 'finds no rows'} in this "
                f"{name}. Name the fields, as in {option}={{'input_ids': {given!r}}}."
                + " To make one batch of samples, call collate."
                * isinstance(value, list)
            )
        return result

    def _container(self, value: Any) -> Any:
        structure = structure_of(self._graph, dict if isinstance(value, Example) else type(value))
        assert structure
        keys, children, results = self._walk.descend(value, structure, self._child)
        if all(new is old for old, new in zip(children, results, strict=True)):
            return value
        items = dict(zip(*with_masks(value, keys, results), strict=True))
        if isinstance(value, Example):
            kept = (value.declared(name) for name in value if items[name] is value[name])
            return Example(items, filter(None, kept), value.padding)
        return structure.join(value, list(items), list(items.values()))

    def _child(self, child: Any) -> Any:
        if (key := self._walk.keys()[-1]) in self._by_name:
            self._used.add(key)
            return self._field(child, self._by_name[key])
        if self._bare and has_rows(self._graph, child):
            self._guessed.append(self._walk.path())
            return self._field(child, self._bare) if len(self._guessed) == 1 else child
        is_walked = isinstance(child, Example) or structure_of(self._graph, type(child))
        return self._container(child) if is_walked and not is_numbers(child) else child

    def _field(self, child: Any, own: dict[str, Any]) -> Any:
        if child is None:
            return None
        rest, pad = self.rest, own.get("pad")
        options = own | {"dtype": self._named("dtype"), "fill": self._named("fill")}
        options["copy"] = False if rest.get("copy") is False else None  # The later call copies.
        if self._for_table:
            to = "arrow.array" if own == {"layout": LAYOUT} else HOST
        else:
            to, options["like"] = self._to, self._like
            options |= {"readonly": rest.get("readonly"), "device": self._named("device")}
        request = request_for(self._graph, to, options)
        if request.dtype and not isinstance(rest.get("dtype"), Mapping):
            request = changed(request, floats_only=NUMERIC[request.dtype].is_float)
        result = self._serve(request, AsRows(child) if request.extra else child, self._walk.path)
        return Masked(*result) if isinstance(pad, Pad) and pad.mask else result

    def _named(self, option: str) -> object:
        """Return an option for the field being visited: the closest name wins."""
        given = self.rest.get(option)
        if not isinstance(given, Mapping):
            return given
        return next((given[key] for key in reversed(self._walk.keys()) if key in given), None)


def _as_example(table: Any) -> Example:
    """Return a table's own columns, by name."""
    if hasattr(type(table), "items"):  # pandas' columns may hold arrays that Arrow does not take.
        pairs = list(table.items())
    else:
        table = convert(table, "arrow.table", readonly=True)
        pairs = list(zip(table.column_names, table.columns, strict=True))
    columns = {}
    for name, column in pairs:
        if str(name) in columns:
            raise LossError(f"Two columns are named {str(name)!r}. Rename one of them.")
        columns[str(name)] = column
    return Example(columns)
