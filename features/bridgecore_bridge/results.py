"""What a function returns, and how a tracing caller learns that before the function runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any, NamedTuple

from bridgecore import ShapeError
from bridgecore.extend import Graph, dtype_name, structure_of, type_name
from bridgecore_bridge.arrays import Facts, is_unsupported_text, result_facts, unwrap
from bridgecore_bridge.engine import Engine, Spec
from bridgecore_bridge.leftovers import Leftovers
from bridgecore_bridge.trees import Path, Template, carve, fill, spell

# An unknown input length is traced with both values. A result length that differs is unknown too.
_TRIAL_LENGTHS = (32, 224)


class ResultTree(NamedTuple):
    """Where the arrays are among a function's results.

    Attributes:
        whole: The results themselves, if there is no array among them.
        specs: What a tracing caller was told to expect at each path.
    """

    template: Template
    whole: Any
    specs: dict[Path, Spec]

    def build(self, arrays: Sequence[Any], levels: Sequence[Any]) -> Any:
        """Return the results, with these arrays in them. `levels` are the ragged arguments'."""
        return self.whole if self.template is None else fill(self.template, arrays, {}, levels)


Found = dict[Path, tuple[Any, Facts | None]]


def split(
    graph: Graph,
    caller: str,
    results: Any,
    expected: ResultTree | None,
    leftovers: Leftovers,
    *,
    each_path: bool = False,
    describe: bool = True,
) -> tuple[ResultTree, Found, dict[int, Any]]:
    """Return the results' tree, their arrays in the expected order, and all their parts by id.

    Unless it is to `describe` them, expected arrays get no facts, which are slow under `vmap`.
    """
    parts: dict[int, Any] = {}
    found: Found = {}

    def pick(value: Any, path: Path) -> int | None:
        parts[id(value)] = value
        value = unwrap(graph, value)
        if not describe and expected and path in expected.specs and hasattr(value, "shape"):
            found[path] = value, None
            return len(found) - 1
        facts = result_facts(graph, value)
        if facts and is_unsupported_text(graph, facts, caller):
            return None
        if facts is None and not (expected and path in expected.specs and _is_number(value)):
            leftovers.check(caller, value, path)
            return None
        found[path] = value, facts
        return len(found) - 1

    template = carve(
        graph, results, pick, each_path=each_path or expected is not None, keep=leftovers.keep
    )
    if expected is None:
        return ResultTree(template, results if template is None else None, {}), found, parts
    shapes = {path: tuple(getattr(value, "shape", ())) for path, (value, _) in found.items()}
    for path in {**shapes, **expected.specs}:
        shape, spec = shapes.get(path), expected.specs.get(path)
        if shape is None or spec is None or not _fits(shape, spec.shape):
            raise ShapeError(
                f"The result{spell(path)} has {_describe(shape)}, but the traced call expects "
                f"{_describe(spec and spec.shape)} there. Pass the right result_shapes= to bridge."
            )
    return expected, {path: found[path] for path in expected.specs}, parts


def declared(graph: Graph, declaration: object, default_dtype: str) -> ResultTree:
    """Return the tree that `result_shapes=` states."""
    specs: dict[Path, Spec] = {}

    def pick(value: Any, path: Path) -> int | None:
        if _is_shape(value):
            shape, dtype = value, default_dtype
        elif hasattr(value, "shape") and hasattr(value, "dtype"):
            shape, dtype = value.shape, value.dtype
        elif _is_pair(graph, value):
            shape, dtype = value
        elif value is None or structure_of(graph, type(value)):
            return None
        else:
            raise ShapeError(
                f"result_shapes{spell(path)} is a {type_name(type(value))}. Write a shape such as "
                '(2, 3), a pair such as ((2, 3), "float32"), or pass an array that is like it.'
            )
        name = "string" if dtype == "string" else dtype_name(graph, dtype)
        specs[path] = Spec(_lengths(shape), name)
        return len(specs) - 1

    return ResultTree(carve(graph, declaration, pick, each_path=True), None, specs)


def traced(
    graph: Graph,
    caller: str,
    engine: Engine,
    function: Callable[[Sequence[Any]], Any],
    inputs: Sequence[Spec],
    leftovers: Leftovers,
) -> ResultTree:
    """Return the tree that the function's own framework finds."""
    trials: list[ResultTree] = []

    def record(*arrays: Any) -> None:
        tree, found, _ = split(graph, caller, function(arrays), None, leftovers, each_path=True)
        for path, (array, facts) in found.items():
            tree.specs[path] = Spec(_lengths(array.shape), str(facts and facts.dtype))
        trials.append(tree)

    is_open = any(None in spec.shape for spec in inputs)
    for length in _TRIAL_LENGTHS[: 1 + is_open]:
        closed = [Spec(tuple(length if n is None else n for n in s), dtype) for s, dtype in inputs]
        engine.trace(record, closed)
    first, last = trials[0], trials[-1]
    for path, (shape, dtype) in last.specs.items():
        pairs = zip(shape, first.specs[path].shape, strict=True)
        last.specs[path] = Spec(tuple(n if n == other else None for n, other in pairs), dtype)
    return last


def _is_number(value: object) -> bool:
    return isinstance(value, (int, float, complex))


def _is_shape(value: object) -> bool:
    return isinstance(value, (tuple, list)) and all(
        n is None or isinstance(n, Integral) for n in value
    )


def _is_pair(graph: Graph, value: Any) -> bool:
    if not (isinstance(value, (tuple, list)) and len(value) == 2 and _is_shape(value[0])):
        return False
    return isinstance(value[1], (str, type)) or graph.spell(value[1]) is not None


def _lengths(shape: Any) -> tuple[int | None, ...]:
    return tuple(int(n) if isinstance(n, Integral) and int(n) >= 0 else None for n in shape)


def _fits(shape: tuple[int, ...], pattern: tuple[int | None, ...]) -> bool:
    return len(shape) == len(pattern) and all(
        wanted in (None, n) for n, wanted in zip(shape, pattern, strict=True)
    )


def _describe(shape: object) -> str:
    return "no array" if shape is None else f"shape {shape}"
