"""Checks of JAX's shardings. test_sharding.py runs them in a process with four CPU devices."""

import os

import jax
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, SingleDeviceSharding
from jax.sharding import PartitionSpec as P

from bridgecore import (
    CopyRequiredError,
    DeviceError,
    Example,
    LossError,
    Schema,
    bridge,
    concat,
    convert,
    explain,
    stack,
)
from bridgecore.streams import Stream, TableReader
from bridgecore_numpy.hub import allocate

MESH = Mesh(np.reshape(jax.devices(), (2, 2)), ("data", "model"))
ROWS, GRID, EVERYWHERE = (NamedSharding(MESH, P(*a)) for a in (["data"], ["data", "model"], []))


def numbers(*shape):
    return np.arange(np.prod(shape), dtype="f4").reshape(shape)


def check_every_source_reaches_every_sharding():
    x, alone = numbers(4, 6), NamedSharding(Mesh(jax.devices()[3:], ("data",)), P("data"))
    places = [ROWS, GRID, EVERYWHERE, alone, SingleDeviceSharding(jax.devices()[2])]
    sources = [x, x.astype(">f4"), np.asfortranarray(x), x.tolist(), jax.numpy.asarray(x)]
    for source in [*sources, *(jax.device_put(x, place) for place in places)]:
        for place in places:
            for options in ({"device": place}, {"like": place}, {"device": place, "dtype": "f2"}):
                y = convert(source, **options)
                assert (y.sharding, y.tolist()) == (place, x.tolist()), (source, options)


def check_a_move_is_a_copy_and_no_move_is_none():
    x = numbers(64, 64)
    writable = allocate(x.shape, x.dtype)  # It is aligned, so that JAX could share it.
    for place in (ROWS, EVERYWHERE):
        writable[:] = x
        y = convert(writable, device=place)
        writable[:] = -1
        assert [shard.data.min() >= 0 for shard in y.addressable_shards] == [True] * 4
        assert convert(y, device=place) is convert(y, like=y) is y
        assert (explain(y, device=place).zero_copy, explain(x, device=place).copies) == (True, True)
        for source in (y, jax.numpy.array(x)):
            copied = convert(source, device=EVERYWHERE, copy=True)
            assert not pointers(copied) & pointers(source), (place, source.sharding)


def pointers(x):
    return {shard.data.unsafe_buffer_pointer() for shard in x.addressable_shards}


def check_refusals():
    with pytest.raises(DeviceError, match=r"At \['step'\]: Shape \(\) does not divide"):
        convert({"x": numbers(4), "step": np.array(1)}, device=ROWS)
    with pytest.raises(DeviceError, match=r"Shape \(3,\) does not divide"):
        convert(numbers(3), device=ROWS)
    with pytest.raises(DeviceError, match="Only jax"):
        convert(numbers(4), "numpy", device=ROWS)
    with pytest.raises(DeviceError, match="has no devices"):
        convert(numbers(4), device=NamedSharding(MESH.abstract_mesh, P()))
    with pytest.raises(DeviceError, match="by name only in a container"):
        convert(numbers(4), device={"x": ROWS})
    with pytest.raises(CopyRequiredError):
        convert(numbers(4), device=ROWS, copy=False)
    with pytest.raises(LossError):
        convert(np.full(4, 2**40), device=ROWS)


def check_an_array_as_like_gives_way_to_other_shapes():
    like = jax.device_put(numbers(4, 4), GRID)
    for shape, spec in [
        ((2, 6), GRID.spec),
        ((3, 2), P(None, "model")),
        ((2,), P("data")),
        ((), P()),
    ]:
        assert convert(np.ones(shape, "f4"), like=like).sharding == NamedSharding(MESH, spec)


def check_names_templates_and_keys():
    x = {"params": {"w": numbers(4, 4)}, "step": np.array(1), "key": jax.random.key(0)}
    places = {"params": {"w": GRID}, "step": EVERYWHERE, "key": EVERYWHERE}
    placed = convert(x, device={"params": GRID, "step": EVERYWHERE, "key": EVERYWHERE})
    planned = jax.tree.map(
        lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=a.sharding), placed
    )
    for y in (placed, *(convert(x, like=like) for like in (placed, places, planned))):
        assert jax.tree.map(lambda leaf: leaf.sharding, y) == places
    assert convert(x, like=places, device="cpu:3")["step"].devices() == {jax.devices()[3]}
    keys = convert(jax.random.split(x["key"], 4), device=ROWS)
    assert convert(keys, device="cpu").devices() == {jax.devices()[0]}
    traced = jax.jit(lambda a: convert(a + 1, device=ROWS))(placed["params"]["w"])
    assert traced.sharding.is_equivalent_to(ROWS, 2)


def check_a_schema_with_a_sharding():
    table = {"size": ["S", "L", "L", "S"]}
    schema = Schema.of(table)
    for y in (
        convert(table, schema=schema, device=ROWS)["size"],
        convert(np.array(table["size"]), schema=schema, device=ROWS),
    ):
        assert (y.sharding, y.tolist()) == (ROWS, [1, 0, 0, 1])


def check_streams_and_joins():
    table = Example({"x": numbers(8, 2), "y": np.arange(8)})
    batches = [{name: table[name][start : start + 4] for name in table} for start in (0, 4)]
    named, like = {"x": GRID, "y": ROWS}, convert(batches[0], device={"x": GRID, "y": ROWS})
    for source in (TableReader(table, 4), lambda: iter(batches)):
        for stream, place in [
            (Stream(source).prefetch_to_device(ROWS), ROWS),
            (Stream(source).convert("jax").prefetch_to_device(named), GRID),
            (convert(Stream(source), like=like).prefetch(), GRID),
            (Stream(source).convert(like=ROWS), ROWS),
        ]:
            found = [(b["x"].sharding, b["y"].sharding, b["y"].tolist()) for b in stream]
            assert found == [(place, ROWS, [0, 1, 2, 3]), (place, ROWS, [4, 5, 6, 7])]
    assert stack([numbers(2)] * 2, device=GRID).sharding == GRID
    assert stack([numbers(2)] * 2, "jax", device=GRID).sharding == GRID
    assert concat(batches, device=named)["x"].sharding == GRID


def check_bridge():
    x = jax.device_put(numbers(4, 4), GRID)
    doubled, total = bridge("numpy")(lambda x: (x * 2, x.sum()))(x)
    assert (doubled.sharding, total.sharding, total) == (GRID, EVERYWHERE, 120)
    assert (doubled + total).sharding.device_set == GRID.device_set
    if "torch" in os.environ["FRAMEWORKS"].split():
        slope = jax.grad(bridge("torch")(lambda x: (x * x).sum()))(x)
        assert (slope.sharding, slope.tolist()) == (GRID, (x * 2).tolist())


def check_explicit_meshes():
    mesh = jax.make_mesh((4,), ("data",), axis_types=(jax.sharding.AxisType.Explicit,))
    place = NamedSharding(mesh, P("data"))
    with jax.set_mesh(mesh):
        y = convert(numbers(4), device=place)
        assert (y + convert(numbers(4), like=y)).sharding == place
        assert convert(convert(y, device=ROWS), "numpy").tolist() == [0, 1, 2, 3]


if __name__ == "__main__":
    for name, check in list(globals().items()):
        if name.startswith("check_"):
            check()
            print(name)
