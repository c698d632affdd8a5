"""The checks of one kind."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

import bridgecore
from bridgecore import CopyRequiredError, LossError
from bridgecore.extend import HOST, Interpreter, Kind, Request, dry_run, labeller
from bridgecore.plugin import Function, Traits, resolve
from bridgecore_documents.batches.rows import RowOps
from bridgecore_numpy.hub import address_of
from bridgecore_testing.inputs import Inputs
from bridgecore_testing.memory import host_buffers
from bridgecore_testing.progress import Failure
from bridgecore_testing.samples import Input, difference
from bridgecore_testing.values import Specimen, Values

_MODES: list[dict[str, Any]] = [{}, {"readonly": True}, {"copy": False}, {"copy": True}]


def traits(kind: Kind, values: Values) -> None:
    """Each declared dtype has values, and what the kind says of them is true."""
    inputs = _inputs(values, kind, kind)
    by_signature: dict[Hashable, tuple[Traits, Input]] = {}
    made = set()
    failure = values.progress.failure
    for recipe, (value, *_) in _each(values, kind, [*inputs.plain(), *inputs.odd()], "traits"):
        made.add(recipe.dtype)
        found = kind.describe(value)
        if found.dtype not in (None, recipe.dtype):
            raise failure(f"Its traits give the dtype {found.dtype!r}.")
        if kind.signature and not found.opaque:
            earlier, other = by_signature.setdefault(
                resolve(kind.signature)(value), (found, recipe)
            )
            if earlier != found:
                raise failure(
                    f"It has the signature of {other}, but other traits.",
                    "Put what tells them apart into the signature.",
                )
        for buffer in host_buffers(values.graph, value)[:1] if kind.address else ():
            if resolve(kind.address or "")(value) != address_of(buffer):
                raise failure(
                    "Its address= function gives the wrong address.",
                    "Return the address of the first element.",
                )
    if kind.dtypes is not None and (missing := set(inputs.dtypes) - made):
        raise Failure(
            f"{_title(kind)} could not be checked in {', '.join(sorted(missing))}.\n"
            f"{values.refusal or 'No such value was made.'}\nFix: Take those out of its dtypes=, "
            f"or correct the edges into it or the make function of natives[{kind.name!r}]."
        )


def convert(kind: Kind, values: Values) -> None:
    """Whole routes to and from the host give the same values, and share as `explain` says."""
    if kind.family.is_structured:
        hub = values.graph.hub_of(kind)
    else:
        text = values.graph.kinds[f"{HOST}.nonnumeric"]
        hub = (
            text
            if kind is text or kind.current_dtypes() == frozenset(["string"])
            else values.graph.host()
        )
    ends = [(kind, hub)]
    # Some kinds are targets only so that their values can stay as they are.
    if values.graph.can_make(kind):
        ends.append((hub, kind))
    for source, target in ends:
        inputs = _inputs(values, source, target)
        dtypes = {inputs.dtypes[0], "complex128"} if inputs.dtypes else set()
        recipes = [r for r in (*inputs.each_dtype(), *inputs.odd()) if r.dtype in dtypes]
        for options in _MODES:
            doing = f"conversion to {target.name!r} with the options {options}"
            for _, specimen in _each(values, source, recipes, doing):
                _follow(values, specimen, target, options)


def _follow(values: Values, source: Specimen, target: Kind, options: dict[str, Any]) -> None:
    if values.graph.kind_of(source.value).describe(source.value).opaque:
        return  # The planner refuses it, with the reason that its traits give.
    try:
        plan = dry_run(source.value, Request(values.graph, (target,), **options))
        result = values.convert(source.value, target, **options)
    except CopyRequiredError:
        if options.get("copy") is False:
            return
        raise
    failure = values.progress.failure
    if type(result).__name__ != "PyCapsule":  # It can be read only once.
        got = values.read(result)
        if wrong := difference(got, source.expected.astype(got.dtype)):
            raise failure(f"The result is wrong: {wrong}.")
    promised = plan.zero_copy if options.get("copy") is None else not options["copy"]
    shared = values.shares(source, result)
    if None not in (promised, shared) and shared is not promised:
        raise failure(
            f"The result is {'shared' if shared else 'a copy'}, against the plan:\n{plan}"
        )


def shortcut(start: str, end: str, function: Function, values: Values) -> None:
    """A shortcut gives the route's class, values, labels, traits and sharing, or else None."""
    source, target = values.graph.kinds[start], values.graph.kinds[end]
    request, inputs = Request(values.graph, (target,)), _inputs(values, source, target)
    recipes, served = [*inputs.plain(), *inputs.each_dtype("extreme"), *inputs.odd()], False

    def by_route(value: object, like: object) -> Any:
        result = Interpreter(request).run(value)
        return label(value, value, result) if (label := labeller(request, like)) else result

    for recipe, specimen in _each(values, source, recipes, f"shortcut to {end!r}"):
        for like in (None, _model(values, target, recipe)):
            # Finding out whether a result shares writes to its source, so each gets its own.
            fast, general = (values.make(source, recipe) or specimen for _ in "ab")
            if (result := resolve(function)(fast.value, like)) is None:
                continue
            served, expected = True, by_route(general.value, like)
            wrong = difference(values.read(result), values.read(expected))
            got, wanted = _facts(values, fast, result), _facts(values, general, expected)
            if wrong or got != wanted:
                raise values.progress.failure(
                    f"It differs from the route: {wrong or f'it gives {got}, not {wanted}'}.",
                    "Return None for such a value, or give what the route does.",
                )
    if not served:
        raise values.progress.failure("It returned None for every input.", "Mark this case.")


def _model(values: Values, kind: Kind, recipe: Input) -> Any:
    """Return a value of the recipe's shape for `like=`. A table's columns have names."""
    if kind.layout == "table" and len(recipe.shape) == 2:
        named = {f"name {at}": np.zeros(recipe.shape[0]) for at in range(recipe.shape[1])}
        return values.convert(bridgecore.Example(named), kind)
    model = values.make(kind, recipe._replace(layout=None))
    return model and model.value


def _facts(values: Values, source: Specimen, result: Any) -> dict[str, object]:
    kind = values.graph.kind_of(result)
    with np.errstate(all="ignore"):
        shown = re.sub(" at 0x[0-9a-f]+", "", repr(result))
    facts = {"kind": kind.name, "repr": shown, "protected": kind.describe(result).protected}
    return {**facts, "shares": values.shares(source, result)}


def columns(kind: Kind, values: Values) -> None:
    """A table keeps each column's name, dtype, text and nulls, or refuses with `LossError`."""
    ids = np.array([2**53 + 1, -1], np.int64)
    numbers: dict[str, Any] = {"id": ids, "é b": np.array([0.5, 2], "f4"), "on": ids > 0}
    text = {"words": np.array(["日本", ""])}
    nulls = {"count": np.ma.MaskedArray(ids, [False, True])}
    for given in (numbers, numbers | text, numbers | nulls):
        values.progress.step(
            f"{_title(kind)}, given the columns {list(given)}.",
            "Make its edges keep each column's name, dtype, values and nulls.",
        )
        try:
            table = values.convert(bridgecore.Example(given), kind, copy=not kind.hub or None)
        except LossError:
            if given is numbers:
                raise
            continue
        back = values.convert(table, values.graph.kinds["example"])
        got, expected = ({name: _listed(t[name]) for name in t} for t in (back, given))
        if list(got.items()) != list(expected.items()):
            raise values.progress.failure(f"They came back as {got}, not {expected}.")


def _listed(column: Any) -> tuple[str, list[Any]]:
    array = np.ma.asarray(column)
    return "text" if array.dtype.kind in "OTU" else array.dtype.name, array.tolist()


def batch(name: str, operations: Mapping[str, Function], values: Values) -> None:
    """The framework's own batch operations agree with NumPy's."""
    kind = values.graph.kinds[name]
    inputs, rows = _inputs(values, kind, kind), RowOps(values.graph, kind)
    trials: dict[str, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
        "stack": (lambda x: bridgecore.stack([x, x]), lambda a: np.stack([a, a])),
        "concat": (lambda x: bridgecore.concat([x, x]), lambda a: np.concatenate([a, a])),
        "row": (lambda x: rows.row(x, 1), lambda a: a[1]),
        "rows": (lambda x: rows.rows(x)[2], lambda a: a[2]),
        "take": (lambda x: rows.take(rows.take(x, slice(1, 4, 2)), [1, 0]), lambda a: a[[3, 1]]),
        "put": (lambda x: rows.prepare_put(x, 0, rows.row(x, 3))(), lambda a: a[[3, 1, 2, 3]]),
        "trim": (rows.trim, lambda a: a),
    }
    trials["plan"] = trials["stack"]
    for operation in operations:
        theirs, ours = trials[operation]
        recipes = inputs.each_dtype()
        for _, specimen in _each(values, kind, recipes, f"batch operation {operation!r}"):
            if wrong := difference(values.read(theirs(specimen.value)), ours(specimen.expected)):
                raise values.progress.failure(f"The result is wrong: {wrong}.")


def _inputs(values: Values, source: Kind, target: Kind) -> Inputs:
    values.progress.step(
        f"{_title(source)}: a first value was being made, to become a {target.name!r}.",
        "Check the kind's classes and functions, the edges into it, and its Native.",
    )
    inputs = Inputs(values, source, target)
    inputs.lead_with(lambda recipe: all(values.make(end, recipe) for end in {source, target}))
    return inputs


def _each(
    values: Values, kind: Kind, recipes: Iterable[Input], subject: str
) -> Iterator[tuple[Input, Specimen]]:
    """Yield the values that can be made. If there is none, the case fails."""
    made = False
    fix = f"Correct the kind's {subject}. If an edge's case fails too, start with that one."
    for recipe in recipes:
        doing = f"{_title(kind)}, in its {subject}, given {recipe}."
        if specimen := values.make_for(doing, kind, recipe):
            made = True
            values.progress.step(doing, fix)
            yield recipe, specimen
    if not made:
        raise Failure(
            f"{_title(kind)} could not be checked.\n"
            f"{values.refusal or 'No value was made.'}\n"
            f"Fix: Give natives[{kind.name!r}] a make function, or mark this case."
        )


def _title(kind: Kind) -> str:
    return f"The kind {kind.name!r} ({kind.site})"
