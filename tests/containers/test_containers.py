"""Containers, converted leaf by leaf."""

import collections
import dataclasses
import types
from collections.abc import MutableMapping

import numpy as np
import pytest
from PIL import Image

from bridgecore import CopyRequiredError, LossError, NoRouteError, convert, explain, framework_of
from support.checks import refused
from support.frameworks import NAMES, make, read

pytestmark = pytest.mark.parametrize("target", [name for name in NAMES if name != "numpy"])

Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass(frozen=True, slots=True)
class Record:
    first: object
    second: object

    def __post_init__(self):
        assert isinstance(self.first, np.ndarray)


class Wrapper(MutableMapping):
    """A mapping whose default copy would share its storage."""

    def __init__(self, items):
        self.inner = dict(items)

    def __getitem__(self, key):
        return self.inner[key]

    def __setitem__(self, key, value):
        self.inner[key] = value

    def __delitem__(self, key):
        del self.inner[key]

    def __iter__(self):
        return iter(self.inner)

    def __len__(self):
        return len(self.inner)


class Tagged(list):
    pass


def children(container):
    if isinstance(container, Record):
        return [container.first, container.second]
    return list(container.values() if hasattr(container, "values") else container)


def ones(dtype="f4"):
    return np.ones(2, dtype)


MAPPINGS = [dict, collections.OrderedDict, collections.UserDict, types.MappingProxyType, Wrapper]
BUILDERS = [
    *(lambda a, b, cls=cls: cls({"z": a, 3: b}) for cls in MAPPINGS),
    *(lambda a, b, cls=cls: cls([a, b]) for cls in (list, tuple, collections.deque, Tagged)),
    lambda a, b: collections.defaultdict(list, z=a, y=b),
    Pair,
    Record,
]


@pytest.mark.parametrize("build", BUILDERS)
def test_type_and_order_are_kept(build, target):
    leaf = ones()
    x = build(leaf, "label")
    y = convert(x, target)
    assert type(y) is type(x)
    first, second = children(y)
    assert (framework_of(first), read(first).tolist(), second) == (target, [1, 1], "label")
    assert children(x)[0] is leaf
    assert convert(y, target) is y
    assert explain(x, target).zero_copy is explain(leaf, target).zero_copy


def test_attributes_are_kept(target):
    state = collections.OrderedDict(w=ones())
    state._metadata = {"": {"version": 1}}
    assert convert(state, target)._metadata == state._metadata
    assert convert(collections.defaultdict(list, w=ones()), target).default_factory is list


def test_what_is_no_array_passes_through(target):
    others = [
        [0, 1],
        (0.9, 0.999),
        1e-3,
        None,
        "text",
        b"bytes",
        np.float64(2),
        np.dtype("f4"),
        len,
        {1},
    ]
    y = convert({"others": others, "image": Image.new("L", (2, 2)), "empty": []}, target)
    assert y["others"] == others
    assert [type(item) for item in y["others"]] == [type(item) for item in others]
    assert (framework_of(y["image"]), y["empty"]) == (target, [])


def test_a_list_is_an_array_only_if_it_holds_nothing_but_numbers(target):
    for _ in range(2):
        assert read(convert([[1, 2], [3, 4]], target)).shape == (2, 2)
        number, (array,) = convert([1, [ones()]], target)
        assert (number, framework_of(array)) == (1, target)
    assert convert(Pair(1, 2), target) == Pair(1, 2)


def test_the_same_view_is_converted_once(target):
    whole = np.ones((2, 2), "f4")
    inner = [whole[0]]
    x = [whole, whole, whole[:], whole.T, whole.view("i4"), whole[0], whole[1], inner, inner]
    y = convert(x, target, copy=True)
    assert y[0] is y[1] is y[2]
    assert y[5] is y[7][0]
    assert y[7] is y[8]
    assert len({id(leaf) for leaf in y[2:7]}) == 5
    assert explain(x, target, copy=True).bytes_copied == 3 * 16 + 2 * 8


def test_a_float_dtype_touches_only_floats(target):
    x = {"w": ones("f8"), "n": ones("i4"), "flag": ones("?"), "image": Image.new("L", (2, 2))}
    names = [read(leaf).dtype.name for leaf in convert(x, target, dtype="float16").values()]
    assert names == ["float16", "int32", "bool", "uint8"]
    assert {read(leaf).dtype.name for leaf in convert(x, target, dtype="int8").values()} == {"int8"}


def test_options_by_name(target):
    shared, masked = ones("i4"), np.ma.array([1, 2], mask=[0, 1], dtype="i4")
    x = {"a": shared, "b": {"c": shared, "d": Pair(shared, masked)}}
    y = convert(x, target, dtype={"b": "float16", "first": "int8"}, fill={"second": 7})
    assert [read(leaf).dtype.name for leaf in (y["a"], y["b"]["c"], y["b"]["d"].first)] == [
        "int32",
        "float16",
        "int8",
    ]
    assert read(y["b"]["d"].second).tolist() == [1, 7]
    refused(NoRouteError, "names 'bb'", x, target, dtype={"bb": "int8"}, fill=0)


def test_errors_give_the_path(target):
    x = {"ok": ones(), "encoder": [Pair(ones(), np.float32([0.5]))]}
    refused(
        LossError, r"^At \['encoder'\]\[0\]\.second: The float32 value 0.5", x, target, dtype="int8"
    )
    refused(CopyRequiredError, r"^At \[\"it's\"\]", {"it's": ones(">f4")}, target, copy=False)
    refused(NoRouteError, "Did you mean", {}, target[1:])
    assert "['encoder'][0].second numpy" in str(explain(x, target))


def test_cycles_and_depth(target):
    loop = {"w": ones(), "more": []}
    loop["more"].append(loop)
    refused(NoRouteError, r"At \['more'\]\[0\]: .*cycle", loop, target)
    deep = ones()
    for _ in range(100):
        deep = {"k": deep}
    assert "k" in convert(deep, target)
    for _ in range(5000):
        deep = [deep]
    refused((NoRouteError, LossError), "deep", deep, target)


def test_repeated_containers_do_not_multiply(target):
    x = ones()
    for _ in range(60):
        x = [x, x]
    y = convert(x, target)
    assert y[0] is y[1]


def test_a_file_of_arrays_gives_a_dict(tmp_path, target):
    np.savez(tmp_path / "a.npz", **{f"a{i}": np.float32([i]) for i in range(20)})
    with np.load(tmp_path / "a.npz") as file:
        y = convert({"file": file}, target)["file"]
    assert [read(leaf).item() for leaf in y.values()] == list(range(20))


def test_leaves_from_every_framework(target):
    y = convert(
        {name: make(name, [1], "int8") for name in NAMES}, like=make(target, [0], "float32")
    )
    assert {framework_of(leaf) for leaf in y.values()} == {target}


def test_names_with_one_dtype_keep_leaves_tied(target):
    x = ones()
    y = convert({"a": x, "b": x}, target, dtype={"a": "float16", "b": "float16"})
    assert y["a"] is y["b"]
