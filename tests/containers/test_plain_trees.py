"""Plain trees are converted without the walk, and give its results."""

import collections

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bridgecore import BridgeError, LossError, NoRouteError, convert, trace
from bridgecore._planning import calls
from support.frameworks import NAMES

Pair = collections.namedtuple("Pair", "first second")
BASE = np.arange(24, dtype="f4").reshape(2, 3, 4)
TIED = np.ones(2, "f4")
ORDINARY = [lambda: BASE.copy(), lambda: np.arange(3, dtype="i2"), lambda: BASE.copy()[1]]
ODD = [
    lambda: np.ones((3, 1), "f4")[:, ::-1],
    lambda: np.ones((0, 2), "f4"),
    lambda: np.array(2, "f4"),
    lambda: BASE.copy()[::-1],
    lambda: BASE.astype(">f4"),
    lambda: np.broadcast_to(np.float32(1), 3),
    lambda: TIED,
    lambda: TIED[:],
]


def trees(makers):
    scalars = st.sampled_from([None, 1, "a", np.float32(1), ()])
    return st.recursive(
        st.sampled_from(makers).map(lambda make: make()) | scalars,
        lambda inner: st.one_of(
            st.lists(inner, max_size=3),
            st.lists(inner, max_size=3).map(tuple),
            st.builds(Pair, inner, inner),
            st.dictionaries(st.sampled_from("abc"), inner),
            st.dictionaries(st.sampled_from("abc"), inner).map(collections.OrderedDict),
        ),
        max_leaves=8,
    )


def outline(x, y, seen):
    """Return all that can be seen of a result: classes, keys, values, ties and sharing."""
    if isinstance(x, dict):
        return type(y), [(key, outline(x[key], y[key], seen)) for key in y]
    if isinstance(x, (list, tuple)):
        return type(y), [outline(*pair, seen) for pair in zip(x, y, strict=True)]
    if not hasattr(x, "shape") or isinstance(x, np.generic):
        return y
    old, new = (convert(each, "numpy", readonly=True) for each in (x, y))
    return type(y), new.dtype, new.tolist(), seen.setdefault(id(y), len(seen)), y is x, old.shape


@settings(max_examples=60)
@given(
    trees(ORDINARY) | trees(ORDINARY + ODD),
    st.sampled_from([0, 25]),
    st.sampled_from(NAMES),
    st.sampled_from([None, *NAMES]),
    st.sampled_from([{}, {"copy": True}, {"dtype": "float16"}, {"readonly": True}]),
)
def test_it_agrees_with_the_walk(tree, more, source, target, options):
    x = {"tree": tree, "rest": [np.full(2, number, "f4") for number in range(more)]}
    x = x if source == "numpy" else convert(x, source)
    y = convert(x, target, **options)
    with trace():  # A trace sees each leaf, so the call is walked.
        walked = convert(x, target, **options)
    assert (y is x, outline(x, y, {})) == (walked is x, outline(x, walked, {}))


@pytest.fixture
def large():
    return {f"layer{n}": {"w": np.full(2, n), "name": "a"} for n in range(30)}


def test_a_plain_tree_is_not_walked(large, monkeypatch):
    large["state"] = state = collections.OrderedDict(a=Pair(np.ones(1), ()), b=[np.ones(1), ()])
    state.move_to_end("a")
    state._metadata = {"": {"version": 1}}
    monkeypatch.setattr(calls, "Conversion", None)
    y = convert(large, dtype="int8")
    assert (y["layer29"]["w"].tolist(), y["state"]["a"].first.dtype) == ([29, 29], "i1")
    assert (list(y["state"]), y["state"]._metadata) == (["b", "a"], state._metadata)


def test_errors_have_their_paths(large):
    large["layer7"]["w"][0] = 300
    with pytest.raises(LossError, match=r"At \['layer7'\]\['w'\]"):
        convert(large, dtype="int8")
    large["layer8"]["up"] = large
    with pytest.raises(NoRouteError, match="holds itself"):
        convert(large, copy=True)


@pytest.mark.needs("jax")
def test_a_deleted_array_is_found(large):
    x = convert(large, "jax")
    x["layer3"]["w"].delete()
    with pytest.raises(BridgeError, match=r"At \['layer3'\].*deleted"):
        convert(x, "numpy")


@pytest.mark.needs("torch")
def test_torch_s_lazy_and_tracked_tensors_are_found():
    import torch

    plain = [torch.ones(1, dtype=torch.complex64) * 1j for _ in range(30)]
    y = convert([*plain, (plain[0] * 2).conj()], "numpy")
    assert (y[0].tolist(), y[-1].tolist()) == ([1j], [-2j])
    y = convert([*plain, (plain[0] * 2).requires_grad_()], "numpy")
    assert (y[-1].tolist(), y[0].flags.writeable) == ([2j], True)


def test_a_warm_call_tells_a_list_of_numbers_from_a_container():
    for _ in range(2):
        assert convert([np.ones(1), 2], dtype="int8")[0].dtype == "i1"
        assert convert(("a", np.ones(1)), dtype="int8")[1].dtype == "i1"
        assert convert([1, 2], dtype="int8").tolist() == [1, 2]
        assert convert(([1], [2]), dtype="int8").shape == (2, 1)


def test_a_warm_call_follows_a_mapping_of_dtypes_that_changes():
    x, named = {"a": np.ones(1), "b": {"a": np.ones(1)}}, {"a": "int8"}
    for value in (x, {"a": x["a"]}) * 2:
        assert convert(value, dtype=named)["a"].dtype == "i1"
    named["a"] = "int16"
    assert convert(x, dtype=named)["b"]["a"].dtype == "i2"
    assert convert(x, dtype={"a": "int8"})["b"]["a"].dtype == "i1"


def test_a_name_without_a_dtype_does_not_reach_later_calls():
    tied = np.ones(1)
    for _ in range(2):
        assert convert({"a": tied}, "tensor", dtype={"a": None}, readonly=True)["a"].dtype == "f8"
        assert list(convert({"b": tied, "c": tied}, "tensor", readonly=True)) == ["b", "c"]


def test_a_flat_batch_keeps_the_tie_between_an_array_and_its_view():
    array = np.ones((2, 3), order="F")
    for _ in range(2):
        first, second = convert((array, array[...]), dtype="float32")
        assert first is second
