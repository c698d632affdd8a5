"""torch's casts, where the hub borrows them, against the hub's own."""

import itertools
import multiprocessing

import ml_dtypes
import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode

from bridgecore import LossError, convert
from support.frameworks import same_bits

HALVES = {"float16": np.dtype("f2"), "bfloat16": np.dtype(ml_dtypes.bfloat16)}


def on_host(tensor):
    return convert(tensor, "numpy", copy=False)


def finite_values(name):
    every = np.arange(2**16, dtype="u2").view(HALVES[name])
    return every[np.isfinite(every.astype("f4"))]


def around_ties(name, wide):
    """Return each midpoint between two of the dtype's values, and the floats on both sides."""
    values = np.unique(finite_values(name).astype("f8"))
    ties = ((values[1:] + values[:-1]) / 2).astype(wide)
    return np.concatenate(
        [ties, np.nextafter(ties, 0), np.nextafter(ties, np.copysign(np.inf, ties))]
    )


def agree(array, name):
    """Assert that a route with torch at either end gives what a route without it does."""
    array.flags.writeable = False
    expected = convert(array, dtype=name)
    assert same_bits(on_host(convert(array, "torch", dtype=name)), expected)
    assert same_bits(convert(convert(array, "torch"), "numpy", dtype=name), expected)


@pytest.mark.parametrize("wide", ["f4", "f8"])
@pytest.mark.parametrize("name", HALVES)
def test_rounding_is_the_same(name, wide):
    values = around_ties(name, wide)
    agree(values, name)
    agree(np.append(values, np.array([np.nan, -np.nan, np.inf, -np.inf], wide)), name)


@pytest.mark.parametrize("name", HALVES)
def test_every_value_is_widened_the_same(name):
    values = finite_values(name)
    for wide in ("float32", "float64"):
        agree(values, wide)
    for other in HALVES:
        agree(values[abs(values.astype("f4")) < 65000], other)
    for byte in ("u1", "i1"):
        agree(np.arange(2**14).astype(byte).reshape(-1, 1, 64), name)


@pytest.mark.parametrize("name", HALVES)
def test_views_and_their_nans_are_the_same(name):
    values = np.random.default_rng(0).normal(size=(700, 500)).astype("f4")
    values[values > 2], values[values < -2] = np.nan, -np.inf
    repeated = np.broadcast_arrays(values[0], values)[0]
    for view in (values, values.T, values[:, 3:90], values[::-1], values[:, None, ::2], repeated):
        assert same_bits(on_host(convert(view, "torch", dtype=name)), view.astype(HALVES[name]))


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(("name", "value"), [("float16", 65520), ("bfloat16", 3.4e38)])
def test_overflow_is_the_same_error(name, value, sign):
    values = np.linspace(-1, 1, 50_000, dtype="f4")
    values[[5, 6, 40_000]] = np.nan, sign * np.inf, sign * value
    clean = np.nan_to_num(values, posinf=0, neginf=0)
    for source in (values, clean, values.astype("f8"), torch.tensor(values), torch.tensor(clean)):
        for target in ("numpy", "torch"):
            with pytest.raises(LossError, match=r"at index \[40000\] does not survive"):
                convert(source, target, dtype=name)


PLAIN = ["uint8", "int8", "int16", "int32", "int64", "float32", "float64"]


def outcome(*arguments, **options):
    try:
        return on_host(convert(*arguments, copy=True, **options)).tobytes()
    except LossError as error:
        return str(error)


@pytest.mark.parametrize("old", PLAIN)
def test_large_casts_give_the_same_values_and_errors(old):
    random = np.random.default_rng(0)
    small = random.integers(0, 100, (8, 256, 256)).astype(old)
    anything = random.integers(0, 256, small.nbytes, "u1").view(old).reshape(small.shape)
    with np.errstate(all="ignore"):
        anything = np.where(anything == anything, anything, np.nan if "float" in old else 0)
    samples = [small, small.transpose(2, 0, 1), small[..., ::2], anything.astype(old)]
    for odd in (-1, 2**24 + 1, 2**53 + 1, np.nan, np.inf, 1e30, 1e39, 1e-40):
        with np.errstate(all="ignore"):
            samples.append(small.copy())
            samples[-1][5, 6, 7] = np.array(odd).astype(old)
    for sample, new in itertools.product(samples, PLAIN):
        assert outcome(sample, "torch", dtype=new) == outcome(sample, "numpy", dtype=new)


def test_modes_and_transforms_do_not_swallow_the_write():
    values = np.arange(2**14, dtype="f4") % 1000
    source, results = torch.tensor(values), []

    def cast(x):
        results.append(convert(source, "numpy", dtype="float16"))
        return x.sum()

    torch.func.functionalize(cast)(torch.ones(1))
    torch.func.grad(cast)(torch.ones(1))
    with FakeTensorMode(allow_non_fake_inputs=True):
        cast(torch.ones(1))
    assert all(same_bits(result, values.astype("f2")) for result in results)


def _cast_ones():
    assert on_host(convert(np.ones(2**20, "f4"), "torch", dtype="float16")).all()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_does_not_wait_for_its_parent_s_threads():
    _cast_ones()
    child = multiprocessing.get_context("fork").Process(target=_cast_ones, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


@pytest.mark.parametrize("count", [5, 2**17])
@pytest.mark.parametrize("old", ["bool", "int64", "float16", "bfloat16", "float32", "float64"])
def test_a_prepared_cast_is_the_general_one(old, count):
    for odd in (1, 6e4, -7e4, 3e9, 3.39e38, -3.4e38, 1e39, np.inf):
        wide = torch.ones(count, 2, dtype=torch.float64)
        wide[3] = odd
        strided = wide.to(getattr(torch, old))[:, 0]
        for new in ("float16", "bfloat16", "float32", "float64", "int32", "int64"):
            # A tensor that repeats its values takes the general way.
            expected = outcome(strided.expand(2, count), dtype=new)
            pair = torch.stack([strided, strided])
            assert outcome(pair, dtype=new) == outcome(pair.T.contiguous().T, dtype=new) == expected


def test_a_large_cast_gives_an_ordinary_tensor():
    source = torch.arange(2**23 + 1, dtype=torch.float32).bfloat16()
    result = convert(source, dtype="float32")
    assert torch.equal(result, source.float())
    assert result.untyped_storage().resizable()
