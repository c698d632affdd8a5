"""A planned join gives what the general one gives: the same bits, or the same error."""

import pickle
from collections import OrderedDict, defaultdict, namedtuple
from dataclasses import make_dataclass
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bridgecore import (
    BridgeError,
    LossError,
    SizeError,
    collate,
    concat,
    convert,
    framework_of,
    stack,
)
from bridgecore_documents.batches import calls, plans
from bridgecore_numpy.sparse import is_sparse
from support.frameworks import NAMES, make, read

DTYPES = ["bool", "uint8", "int32", "int64", "float16", "bfloat16", "float32", "float64"]
shapes = st.sampled_from([(), (1,), (0,), (2,), (1, 1), (2, 1), (1, 2), (0, 2), (3, 2)])


def outcome(join, items, **options):
    try:
        return described(join(items, **options))
    except BridgeError as error:
        return type(error), str(error)


def described(result):
    if isinstance(result, dict):
        return type(result), [(key, described(child)) for key, child in result.items()]
    if isinstance(result, (list, tuple)):
        return type(result), list(map(described, result))
    if framework_of(result) is None or isinstance(result, (str, int, float)):
        return result
    flags = (result.flags.writeable, result.flags.c_contiguous) if hasattr(result, "flags") else ()
    array = read(convert(result, layout="dense") if is_sparse(result) else result)
    return framework_of(result), flags, array.dtype, array.shape, array.tobytes()


def assert_both_agree(join, items, **options):
    def decline(*_):
        return NotImplemented

    planned = outcome(join, items, **options)
    with (
        patch.multiple(plans.Joiner, by_plan=decline, of_numbers=decline),
        patch.object(calls, "plain_join", lambda *_: defaultdict(lambda: decline)),
    ):
        assert planned == outcome(join, items, **options)
    return planned


@pytest.mark.parametrize("source", NAMES)
@settings(max_examples=200)
@given(data=st.data())
def test_generated_items(source, data):
    names = DTYPES if source != "jax" else [name for name in DTYPES if "64" not in name]
    sorts = st.tuples(shapes, st.sampled_from(names))
    sort = data.draw(sorts)
    odd = st.sampled_from([(data.draw(shapes), sort[1]), (sort[0], data.draw(sorts)[1])])
    value = data.draw(st.sampled_from([1, 100.5, 2**24 + 1]))
    with np.errstate(all="ignore"):
        arrays = [
            np.full(shape, value).astype("f8" if "float" in name else "i8").astype(name)
            for shape, name in [sort] * data.draw(st.integers(1, 3))
            + data.draw(st.lists(odd, max_size=1))
        ]
    assert_both_agree(
        data.draw(st.sampled_from([stack, concat])),
        [make(source, array) for array in arrays],
        to=data.draw(st.sampled_from([None, *NAMES])),
        dtype=data.draw(st.sampled_from([None, None, "int8", "float16", "float32"])),
    )


@pytest.mark.parametrize("join", [stack, concat])
@pytest.mark.parametrize("dtype", [None, "float32", "int8"])
@pytest.mark.parametrize(("count", "length"), [(3, 5), (3, 400_000), (3000, 400)])
def test_views_and_large_joins(join, dtype, count, length):
    block = (np.arange(count * length * 2, dtype="i4") % 100).reshape(count, length, 2)
    for rows in (block, block[:, ::-1], block.transpose(0, 2, 1), block.astype(">i4")):
        wanted = np.stack(rows) if join is stack else np.concatenate(rows)
        found = assert_both_agree(join, list(rows), dtype=dtype)
        assert found[-1] == wanted.astype(dtype or "i4").tobytes()
    with pytest.raises(LossError, match=f"Shape .* {count}"):
        join([*block, block[0].T], dtype=dtype)


@pytest.mark.needs("torch")
@pytest.mark.parametrize("join", [stack, concat])
@pytest.mark.parametrize("to", NAMES)
def test_torch_tensors_that_are_not_plain(join, to):
    import torch

    plain = torch.ones(2, 3, 4, 5)
    odd = [
        plain.clone().requires_grad_(),
        plain.contiguous(memory_format=torch.channels_last),
        torch.ones(()).expand(plain.shape),
        torch._neg_view(plain),
        plain.to_sparse(),
    ]
    for other in odd if to != "torch" else odd[-1:]:
        for items in ([plain, other], [other, plain], [other, other]):
            assert_both_agree(join, items, to=to)


@pytest.mark.parametrize("source", [name for name in NAMES if name in ("numpy", "torch")])
def test_a_small_first_batch_does_not_hide_a_huge_one(source):
    small = make(source, [1], "float32")
    huge = np.broadcast_to(small, 2**44) if source == "numpy" else small.expand(2**44)
    for to in (None, "numpy"):
        with pytest.raises(SizeError):
            concat([small, huge], to)


@pytest.mark.parametrize(
    "cls", [dict, OrderedDict, namedtuple("Pair", "a b"), make_dataclass("Pair", ["a", "b"])]
)
def test_containers_are_joined_by_name(cls):
    joined = stack([cls(a=np.ones(1), b="x"), cls(b="y", a=np.zeros(1))])
    a, b = joined.values() if isinstance(joined, dict) else (joined.a, joined.b)
    assert (type(joined), a.tolist(), b) == (cls, [[1], [0]], ["x", "y"])


Pair = namedtuple("Pair", "a b")


def records(leaves):
    def around(children):
        pairs = st.tuples(children, children)
        return st.one_of(
            st.dictionaries(st.sampled_from("abc"), children, max_size=3),
            *(pairs.map(make) for make in (tuple, list, Pair._make)),
        )

    return around(st.recursive(leaves, around, max_leaves=4))


@pytest.mark.parametrize("source", [name for name in NAMES if name in ("numpy", "torch")])
@settings(max_examples=150)
@given(data=st.data())
def test_generated_records(source, data):
    arrays = [np.ones(2, "f4"), np.ones((2, 1), "i8"), np.array(2**24 + 1, "i4"), np.ones(2, "i1")]
    others = ["a", 1, 0.5, None, [1, 2], ["a"], (), np.float32(2)]
    sorts = records(st.sampled_from([make(source, array) for array in arrays] + others))
    items = [data.draw(sorts)] * data.draw(st.integers(1, 2))
    assert_both_agree(
        data.draw(st.sampled_from([stack, concat, collate])),
        items + data.draw(st.lists(sorts, max_size=1)),
        to=data.draw(st.sampled_from([None, "numpy", source])),
        dtype=data.draw(st.sampled_from([None, None, "float16", "int8"])),
    )


@pytest.mark.parametrize("join", [stack, concat])
@pytest.mark.parametrize("dtype", ["int32", "float32", "bool"])
def test_arrays_of_any_origin(join, dtype):
    plain = np.arange(6).reshape(2, 3).astype(dtype)
    unaligned = np.frombuffer(b"." + plain.tobytes(), dtype, offset=1).reshape(2, 3)
    odd = [np.asfortranarray(plain), plain[::-1], pickle.loads(pickle.dumps(plain)), unaligned]
    for other in [*odd, np.broadcast_to(plain[0], (2, 3)), plain[:1], plain[:0], plain.T.copy()]:
        for items in ([plain, other], [other, plain], [other, other]):
            assert_both_agree(join, items)


@pytest.mark.needs("torch")
@pytest.mark.parametrize("join", [stack, concat])
def test_a_large_torch_result_is_an_ordinary_tensor(join):
    import torch

    native = torch.stack if join is stack else torch.cat
    items = [torch.full((2, 1 << 22), value, dtype=torch.bfloat16) for value in (1, 2)]
    result = join(items)
    assert torch.equal(result, native(items))
    result.untyped_storage().resize_(0)
    items[1].requires_grad_()
    assert join(items).requires_grad
    wide = [torch.ones(1 << 22, dtype=torch.int32), torch.full((1 << 22,), 2**40)]
    assert join(wide).max() == 2**40


@pytest.mark.parametrize("other", [{"a": 1}, {"a": 1, "c": 2}, {"a": 1, "b": 2, "c": 3}])
def test_keys_must_match(other):
    with pytest.raises(LossError, match=r"At \[0\]: Items 0 and 1 differ"):
        stack([({"a": 1, "b": 2},), (other,)])


INTEGERS = st.integers(-2, 300) | st.sampled_from([2**53 + 1, 2**63, 2**70])
FLOATS = st.sampled_from([0.1, 1e300, 2.0**24 + 1, float("nan")])
NUMBERS = [INTEGERS, FLOATS, st.booleans(), INTEGERS | FLOATS | st.none()]
NUMBERS += [st.integers(0, 200).map(cls) for cls in (np.uint8, np.float16, np.float64, complex)]


@given(
    st.sampled_from([stack, concat]),
    st.one_of(
        st.lists(row, min_size=1, max_size=3)
        for number in NUMBERS
        for row in (number, st.lists(number, max_size=2), st.tuples(number, number))
    ),
    st.sampled_from([None, *NAMES]),
    st.sampled_from([None, "int8", "float32"]),
)
def test_generated_numbers(join, rows, to, dtype):
    assert_both_agree(join, rows, to=to, dtype=dtype)
