"""Generated trees of dense values, where every leaf is held to the rules for one value."""

import dataclasses
from collections import OrderedDict, defaultdict, deque, namedtuple
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st

from bridgecore import BridgeError, DenseTensor, NoRouteError, convert, explain, framework_of
from generated.dense_calls import DTYPE_OPTIONS, FILL_OPTIONS, attempt, calls, same_refusal
from generated.dense_rules import check_result, fingerprint, is_foreseeable, promise
from generated.dense_sources import HOLDS, build, recipes
from generated.exact_numbers import FORMATS, Complex, Float, is_float
from support.frameworks import tf
from support.generated import run_cases

NAMES = ("a", "b", "c")
Triple = namedtuple("Triple", NAMES)
OTHERS = (3, 0.5, "text", b"bytes", None, [1, 2], (0.5, None), object())


@dataclasses.dataclass(frozen=True)
class Fields:
    a: object
    b: object
    c: object


def with_attribute(items):
    mapping = OrderedDict(items)
    mapping._metadata = "kept"
    return mapping


MAPPINGS = {
    "dict": dict,
    "ordered": with_attribute,
    "default": lambda items: defaultdict(list, items),
    "proxy": MappingProxyType,
}
RECORDS = {"named tuple": Triple, "dataclass": Fields}
SEQUENCES = {"list": list, "tuple": tuple, "deque": deque}


class Leaf(NamedTuple):
    """One place in the tree: `names` are the keys above it."""

    number: int
    path: str
    names: tuple


def grow(tree, values, leaves, path="", names=()):
    """Return the container that the tree describes, and note where its arrays are."""
    if isinstance(tree, int):
        if tree < 0:
            return OTHERS[tree]
        leaves.append(Leaf(tree % len(values), path, names))
        return values[tree % len(values)]
    sort, branches = tree
    if sort in SEQUENCES:
        items = [grow(b, values, leaves, f"{path}[{i}]", names) for i, b in enumerate(branches)]
        return SEQUENCES[sort](items)
    step = ".{}" if sort in RECORDS else "[{!r}]"
    keys = NAMES if sort in RECORDS else NAMES[::-1]
    items = {
        key: grow(branch, values, leaves, path + step.format(key), (*names, key))
        for key, branch in zip(keys, branches, strict=False)
    }
    return (
        RECORDS[sort](**dict.fromkeys(NAMES) | items) if sort in RECORDS else MAPPINGS[sort](items)
    )


def children(container):
    if isinstance(container, (Fields, Triple)):
        return {name: getattr(container, name) for name in NAMES}
    return dict(container if hasattr(container, "keys") else enumerate(container))


def arrays_in(tree, original, result):
    """Yield what the result has in place of each array, and check all that lies around them."""
    if isinstance(tree, int):
        if tree >= 0:
            yield result
        else:
            assert (type(result), result) == (type(original), original)
        return
    assert type(result) is type(original)
    for name in ("_metadata", "default_factory"):
        assert getattr(result, name, None) == getattr(original, name, None)
    old, new = children(original), children(result)
    assert list(old) == list(new)
    for branch, key in zip(tree[1], old, strict=False):
        yield from arrays_in(branch, old[key], new[key])


def keys_in(tree):
    if isinstance(tree, int):
        return set()
    sort, branches = tree
    own = NAMES if sort in RECORDS else NAMES[::-1][: len(branches) * (sort in MAPPINGS)]
    return set(own).union(*map(keys_in, branches))


def without_named_lists(tree, named, key=None):
    """Return the tree with tuples for the lists that `dtype=` names, as those may be arrays."""
    if isinstance(tree, int):
        return tree + (key in named and tree < 0 and type(OTHERS[tree]) is list)
    sort, branches = tree
    keys = NAMES if sort in RECORDS else NAMES[::-1] if sort in MAPPINGS else [None] * len(branches)
    below = [without_named_lists(b, named, k) for b, k in zip(branches, keys, strict=False)]
    return "tuple" if sort == "list" and key in named else sort, below


def call_for(leaf, source, call):
    """Return the call as it applies to one leaf."""

    def closest(option):
        return next((option[name] for name in leaf.names[::-1] if name in option), None)

    dtype, fill = call.dtype, call.fill
    if isinstance(dtype, dict):
        dtype = closest(dtype)
    elif dtype and is_float(dtype):
        touched = (Float, Complex) if dtype.startswith("complex") else Float
        dtype = dtype if isinstance(FORMATS[source.recipe.dtype], touched) else None
    return call._replace(dtype=dtype, fill=closest(fill) if isinstance(fill, dict) else fill)


def container(case):
    tree, leaf_recipes, call, by_name = case
    tree = without_named_lists(tree, by_name["dtype"])
    call = call._replace(**{option: named for option, named in by_name.items() if named})
    sources, leaves = list(map(build, leaf_recipes)), []
    value = {"root": grow(tree, [source.value for source in sources], leaves)}
    before, arguments = list(map(fingerprint, sources)), call.arguments()
    with call.settings():
        plan, result = attempt(explain, value, arguments), attempt(convert, value, arguments)
    assert list(map(fingerprint, sources)) == before
    own = [(sources[leaf.number], call_for(leaf, sources[leaf.number], call)) for leaf in leaves]
    promises = [promise(*each) for each in own]
    unknown = {name for named in by_name.values() for name in named or ()} - keys_in(tree)
    if isinstance(result, BridgeError):
        assert same_refusal(plan, result) or not all(map(is_foreseeable, sources))
        check_refusal(result, leaves, promises, unknown, call, own)
        return "refused"
    assert not unknown
    assert not any(promised.must_fail for promised in promises)
    results = list(arrays_in(tree, value["root"], result["root"]))
    tied = {}
    for leaf, (source, leaf_call), promised, array in zip(
        leaves, own, promises, results, strict=True
    ):
        check_result(source, leaf_call, promised, array)
        first = tied.setdefault(leaf.number, (leaf, array))
        if first[0] is not leaf and not any(by_name.values()):
            check_tie(source, call, promised, first[1], array)
    memories = {promised.memory for promised in promises}
    assert (result is value) == (memories <= {"same"} and not call.copy)
    assert plan.zero_copy is ("copied" not in memories)
    return "converted"


def is_writable(value):
    """Return whether a value can be written in place, or None if only its owner knows."""
    if isinstance(value, (np.ndarray, DenseTensor)):
        return np.asarray(value).flags.writeable
    if tf and isinstance(value, tf.Variable):
        return True
    return {"torch": True, "mxnet": True, "jax": False, "tensorflow": False}.get(
        framework_of(value)
    )


def check_tie(source, call, promised, first, second):
    """Check the two results of a leaf that is in the tree twice."""
    before, after = is_writable(source.value), is_writable(first)
    if isinstance(source.value, DenseTensor) and source.protected:
        before = False  # `np.asarray` makes a writable copy of a broadcast one.
    if before or after is False or call.readonly or call.copy is False:
        assert first is second
    elif before is False and after and promised.memory == "copied":
        assert first is not second


def check_refusal(error, leaves, promises, unknown, call, own):
    if unknown and "no key or field" in str(error):
        assert type(error) is NoRouteError
        return
    for leaf, promised, (source, leaf_call) in zip(leaves, promises, own, strict=True):
        # A dtype that the target lacks is an error even for a leaf that it would not touch.
        whole = call if isinstance(call.dtype, str) else leaf_call
        lacked = promise(source, leaf_call._replace(dtype=whole.dtype))
        if str(error).startswith(f"At ['root']{leaf.path}: "):
            assert type(error) in promised.errors | (
                lacked.errors if lacked.dtype is None else set()
            )
            return
        assert not promised.must_fail, error
    raise AssertionError(error)


def _branches(inner):
    return st.tuples(
        st.sampled_from([*MAPPINGS, *RECORDS, *SEQUENCES]), st.lists(inner, max_size=3)
    )


def _named(options):
    return st.sampled_from([0, 0, 0, 1]).flatmap(
        lambda most: st.dictionaries(
            st.sampled_from(NAMES), options.filter(bool), max_size=2 * most
        )
    )


_ENDS = st.sampled_from([*range(-len(OTHERS), 0), *[0, 1, 2] * 6])
# A capsule can be consumed only once, and only converting shows what a variable does.
_KINDS = st.sampled_from([kind for kind in HOLDS if kind not in ("dlpack", "variable")])
CASES = st.tuples(
    _branches(_ENDS | _branches(_ENDS | _branches(_ENDS))),
    st.lists(recipes(_KINDS), min_size=1, max_size=3),
    calls(),
    st.fixed_dictionaries({"dtype": _named(DTYPE_OPTIONS), "fill": _named(FILL_OPTIONS)}),
)


def test_containers():
    endings = run_cases(container, CASES, quick=300, share=0.15)
    assert endings["converted"] > endings["refused"] > 0
